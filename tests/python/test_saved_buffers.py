"""Saved SB3 and TorchRL buffers are plain data with a version, and leave no file behind."""

import copy
import functools
import io
import json
import multiprocessing
import os
import pickle
import signal
import sys
import tempfile
from pathlib import Path

import pytest
import torch
from pickles_support import PUBLIC, assert_plain
from sb3_support import assert_equal_buffers, numbered
from tensordict import TensorDict
from torchrl import data as rl
from torchrl_support import need_torchrls_priorities

import pixring.sb3
import pixring.torchrl


def frames(count=6):
    pixels = torch.arange((count + 1) * 256).reshape(-1, 16, 16).mul(7).byte()
    done = torch.arange(count)[:, None] % 3 == 2
    entries = {"pixels": pixels[:-1], ("next", "pixels"): pixels[1:], ("next", "done"): done}
    return TensorDict(entries, [count])


def filled(count=6, **options):
    buffer = pixring.torchrl.ReplayBuffer(8, batch_size=2, **options)
    if count:
        buffer.extend(frames(count))
        buffer.sample()
    return buffer


def transfer(source, target, way, folder):
    if way == "dumps":
        source.dumps(folder)
        target.loads(folder)
    else:
        torch.save(source.state_dict(), file := io.BytesIO())
        target.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    return target


def test_the_names_that_pickles_hold_are_public_and_documented():
    page = (Path(__file__).parents[2] / "docs/migrating.md").read_text()
    page += (Path(__file__).parents[2] / "docs/torchrl.md").read_text()
    for module, names in PUBLIC.items():
        assert names <= set(sys.modules[module].__all__)
        assert all(f"{name}`" in page for name in names)


@pytest.mark.parametrize("steps", [0, 11])
@pytest.mark.parametrize("on_disk", [False, True])
def test_a_pickle_names_only_public_classes(steps, on_disk, tmp_path):
    options = {"directory": tmp_path} if on_disk else {}
    assert_plain(pickle.dumps(numbered(pixring.sb3.ReplayBuffer, steps, as_dict=True, **options)))
    assert_plain(pickle.dumps(filled(steps, prioritized=True, **options)))


@pytest.mark.parametrize(
    "sampler",
    [
        functools.partial(rl.PrioritizedSampler, 8, 1, 1),
        functools.partial(rl.SliceSampler, slice_len=2),
        rl.SamplerWithoutReplacement,
    ],
    ids=["prioritized", "slices", "once"],
)
def test_the_users_sampler_is_pickled_without_pixrings_methods(sampler):
    need_torchrls_priorities()
    saved = pickle.dumps(filled(sampler=sampler()))
    assert_plain(saved)
    assert_plain(pickle.dumps(loaded := pickle.loads(saved)))
    assert len(loaded.sample()) == 2


class WithHandle(pixring.sb3.ReplayBuffer):
    def __getstate__(self):
        return {name: value for name, value in vars(self).items() if name != "handle"}


def test_a_subclass_may_leave_attributes_out_as_sb3s_own_does():
    buffer = numbered(WithHandle, 11)
    buffer.handle, buffer.note = sys.stdout, 5
    assert_plain(pickle.dumps([buffer, pixring.sb3.ReplayBuffer]))
    for other in (pickle.loads(pickle.dumps(buffer)), copy.deepcopy(buffer)):
        assert other.note == 5 and not hasattr(other, "handle")
        assert_equal_buffers(other, buffer)


def test_a_newer_format_is_refused_by_name(tmp_path, monkeypatch):
    buffer = filled(prioritized=True)
    with monkeypatch.context() as patch:
        patch.setattr("pixring.buffers._saved.FORMAT", 99)
        pickles = [pickle.dumps(each) for each in (buffer, numbered(pixring.sb3.ReplayBuffer, 3))]
        state = buffer.state_dict()
        buffer.dumps(tmp_path)
    loads = [functools.partial(pickle.loads, each) for each in pickles]
    loads += [lambda: buffer.load_state_dict(state), lambda: buffer.loads(tmp_path)]
    for load in loads:
        with pytest.raises(ValueError, match=r"format 99.*upgrade pixring"):
            load()
    assert json.loads((tmp_path / "sampler").read_text())["format"] == 99


@pytest.mark.parametrize("way", ["state_dict", "dumps"])
def test_a_checkpoint_takes_the_options_of_the_buffer_that_loads_it(way, tmp_path):
    lossy = filled(11, max_error=4, prioritized=True)
    lossy.update_priority([0, 1], [5.0, 7.0])
    loaded = transfer(lossy, filled(0, prioritized=True), way, tmp_path)
    assert torch.equal(loaded[:]["pixels"], lossy[:]["pixels"])
    assert loaded.ring.priorities([8, 9]).tolist() == [5, 7]
    assert torch.equal(loaded[loaded.extend(frames())]["pixels"], frames()["pixels"])

    loaded = transfer(filled(codec="zstd"), filled(0, codec="raw", memory="2MiB"), way, tmp_path)
    stats = loaded.ring.stats()
    assert (stats["fields"]["obs.pixels"]["codec"], stats["bytes_limit"]) == ("raw", 2 << 20)
    assert torch.equal(loaded[:]["pixels"], frames()["pixels"])


@pytest.mark.parametrize("way", ["state_dict", "dumps"])
@pytest.mark.parametrize("quality", [None, 50, {"pixels": 50}])
def test_a_lossy_checkpoint_loses_nothing_more(way, quality, tmp_path):
    lossy = filled(11, quality=50)
    loaded = transfer(lossy, filled(0, quality=quality), way, tmp_path)
    assert torch.equal(loaded[:]["pixels"], lossy[:]["pixels"])
    assert loaded.ring.stats()["fields"]["obs.pixels"]["quality"] == (quality and 50)


@pytest.mark.parametrize("loss", [{"quality": 50}, {"max_error": 4}])
def test_a_checkpoint_whose_codec_takes_no_loss_loads_into_a_lossy_buffer(loss, tmp_path):
    loaded = transfer(filled(codec="delta"), filled(0, **loss), "dumps", tmp_path)
    assert loaded.ring.stats()["fields"]["obs.pixels"].items() >= loss.items()


@pytest.mark.parametrize("way", ["state_dict", "dumps"])
def test_a_checkpoint_without_priorities_is_refused_by_a_buffer_with_them(way, tmp_path):
    with pytest.raises(ValueError, match="another kind of buffer"):
        transfer(filled(), filled(0, prioritized=True), way, tmp_path)


@pytest.mark.parametrize(
    "name", ["writer", "sampler", "storage/storage.json", "storage/steps.pixring"]
)
@pytest.mark.parametrize("text", ["notes", '{"mine": 1}'])
def test_dumps_replaces_only_its_own_files(name, text, tmp_path):
    buffer = filled(prioritized=True)
    for _ in range(2):
        buffer.dumps(tmp_path)
    (tmp_path / name).write_text(text)
    with pytest.raises(FileExistsError, match=name):
        buffer.dumps(tmp_path)
    assert (tmp_path / name).read_text() == text


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def assert_killed(work):
    child = multiprocessing.get_context("fork").Process(target=work, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == -signal.SIGKILL


@pytest.mark.parametrize("on_disk", [False, True])
def test_a_kill_while_loading_leaves_no_file(on_disk, tmp_path, monkeypatch):
    options = {"directory": tmp_path} if on_disk else {}
    saved = pickle.dumps(numbered(pixring.sb3.ReplayBuffer, 11, **options))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(pixring.Ring, "load", lambda *_, **__: die())
    assert_killed(lambda: pickle.loads(saved))
    assert not list(tmp_path.iterdir())


def test_the_files_of_killed_buffers_go_when_another_ring_is_made(tmp_path):
    def work():
        buffer = numbered(pixring.sb3.ReplayBuffer, 11, directory=tmp_path)
        _loaded = pickle.loads(pickle.dumps(buffer))
        if len(list(tmp_path.iterdir())) == 2:
            die()

    assert_killed(work)
    numbered(pixring.sb3.ReplayBuffer, 1)
    assert not list(tmp_path.iterdir())
