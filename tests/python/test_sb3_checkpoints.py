"""Saved models and buffers, on other machines and from earlier versions."""

import gc
import os
import pickle
import re
import resource
import shutil
import sys
import tempfile
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from sb3_support import (
    FRAMES,
    TWO,
    add_numbered,
    assert_equal_buffers,
    assert_same,
    learn,
    numbered,
)
from stable_baselines3 import DQN
from stable_baselines3.common import buffers
from stable_baselines3.common.env_util import make_vec_env

from pixring import Ring
from pixring.sb3 import ReplayBuffer


def mapped_bytes():
    return int(re.search(r"VmSize:\s*(\d+)", Path("/proc/self/status").read_text())[1]) << 10


def block(folder):
    """Leave a file where a folder was."""
    gc.collect()
    shutil.rmtree(folder, ignore_errors=True)
    folder.touch()


def saved_model(path, **options):
    env = make_vec_env("CartPole-v1")
    model = learn(DQN, "MlpPolicy", env, ReplayBuffer, 8, replay_buffer_kwargs=options)
    model.save(path)
    return model.policy.state_dict()


def test_a_model_loads_where_its_directory_cannot_be_made(tmp_path):
    weights = saved_model(tmp_path / "model", directory=tmp_path / "scratch" / "rings")
    block(tmp_path / "scratch")
    model = DQN.load(tmp_path / "model", make_vec_env("CartPole-v1"))
    assert_same(model.policy.state_dict(), weights)
    assert model.replay_buffer.size() == model.replay_buffer.rewards.sum() == 0
    with pytest.raises(NotADirectoryError, match=r"directory=.*replay_buffer_kwargs"):
        model.learn(8)
    model = DQN.load(tmp_path / "model", model.env, replay_buffer_kwargs={})
    assert model.learn(8).replay_buffer.size() == 8


def test_a_loaded_model_takes_no_memory_until_a_step_is_added(tmp_path):
    saved_model(tmp_path / "model", memory="256MiB")
    gc.collect()
    before = mapped_bytes()
    model = DQN.load(tmp_path / "model", make_vec_env("CartPole-v1"))
    model.replay_buffer.reset()
    model.save_replay_buffer(tmp_path / "buffer")
    model.load_replay_buffer(tmp_path / "buffer")
    assert mapped_bytes() - before < 128 << 20
    assert model.learn(8).replay_buffer.ring.stats()["bytes_reserved"] > 250 << 20


def test_a_model_loads_with_more_memory_than_the_machine_has(tmp_path):
    saved_model(tmp_path / "model")
    model = DQN.load(tmp_path / "model", replay_buffer_kwargs={"memory": "16TiB"})
    assert model.predict(np.zeros(4, np.float32))[0] in (0, 1)


def test_a_model_loads_without_pixring_as_the_manual_says(tmp_path, monkeypatch):
    weights = saved_model(tmp_path / "model", memory="1MiB", n_steps=3, gamma=0.9)
    page = (Path(__file__).parents[2] / "docs" / "migrating.md").read_text()
    code = next(code for code in page.split("```") if "custom_objects=" in code)
    for name in ("pixring", "pixring.sb3"):
        monkeypatch.setitem(sys.modules, name, None)
    monkeypatch.chdir(tmp_path)
    exec(code.removeprefix("python"), names := {"DQN": DQN})
    assert type(names["model"].replay_buffer) is buffers.ReplayBuffer
    assert_same(names["model"].policy.state_dict(), weights)


@pytest.mark.parametrize("steps", [0, 11])
def test_a_buffer_loads_where_its_directory_cannot_be_made(tmp_path, steps):
    saved = pickle.dumps(numbered(ReplayBuffer, steps, directory=tmp_path / "scratch" / "rings"))
    block(tmp_path / "scratch")
    with pytest.warns(RuntimeWarning, match="directory=.*cannot be used here") as caught:
        buffer = pickle.loads(saved)
    assert len(caught) == 1
    assert_equal_buffers(add_numbered(buffer, range(steps, 14)), numbered(buffers.ReplayBuffer, 14))


def test_a_buffer_whose_memory_this_machine_lacks_loads_to_disk(tmp_path, monkeypatch):
    saved, load = pickle.dumps(numbered(ReplayBuffer, 11, memory="1MiB")), Ring.load

    def on_a_small_machine(path, **options):
        return load(path, **options) if options["ring_path"] else Ring(TWO, TWO, memory="16TiB")

    monkeypatch.setattr(Ring, "load", on_a_small_machine)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with pytest.warns(RuntimeWarning, match="does not fit in memory"):
        buffer = pickle.loads(saved)
    assert Path(buffer.ring.path).parent == tmp_path
    assert_equal_buffers(add_numbered(buffer, range(11, 14)), numbered(buffers.ReplayBuffer, 14))


def test_a_directory_may_start_with_a_tilde(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    buffer = numbered(ReplayBuffer, 1, directory="~/rings")
    assert Path(buffer.ring.path).parent == tmp_path / "home" / "rings"


@pytest.mark.parametrize("protocol", [4, 5])
def test_a_buffer_on_disk_is_saved_and_loaded_in_less_memory_than_it_holds(tmp_path, protocol):
    buffer = ReplayBuffer(2400, FRAMES, TWO, "cpu", 100, directory=tmp_path / "rings")
    noise = np.random.default_rng(0).integers(0, 256, (25, 100, *FRAMES.shape), np.uint8)
    for step in range(24):
        buffer.add(noise[step], noise[step + 1], *np.zeros((3, 100), int), [{}] * 100)
    allowed = noise.nbytes // 2
    private = int(re.search(r"VmData:\s*(\d+)", Path("/proc/self/status").read_text())[1]) << 10
    limits = resource.getrlimit(resource.RLIMIT_DATA)
    with (tmp_path / "buffer").open("w+b") as file:
        tracemalloc.start()
        resource.setrlimit(resource.RLIMIT_DATA, (private + allowed, limits[1]))
        try:
            pickle.dump(buffer, file, protocol)
            file.seek(0)
            loaded = pickle.load(file)
        finally:
            resource.setrlimit(resource.RLIMIT_DATA, limits)
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
    assert peak < allowed
    assert_same(loaded.next_observations, noise[1:])
    assert len(list((tmp_path / "rings").iterdir())) == 2


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_saving_removes_no_folder_that_holds_a_mapped_file(tmp_path, monkeypatch, protocol):
    rmdir = os.rmdir

    def as_on_nfs(path, **options):
        assert os.fspath(path) not in Path("/proc/self/maps").read_text(), "Directory not empty"
        rmdir(path, **options)

    monkeypatch.setattr(os, "rmdir", as_on_nfs)
    saved = pickle.dumps(numbered(ReplayBuffer, 11, directory=tmp_path), protocol)
    assert_equal_buffers(pickle.loads(saved), numbered(buffers.ReplayBuffer, 11))
    gc.collect()
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(np.__version__.startswith("1."), reason="NumPy 2 pickled the file")
def test_buffers_that_version_0_1_pickled_load_whole_and_go_on():
    """The file holds three numbered() buffers: empty, full, and with Dict observations."""
    saved = pickle.loads((Path(__file__).parent / "sb3_buffers_0.1.pkl").read_bytes())
    kinds = buffers.ReplayBuffer, buffers.ReplayBuffer, buffers.DictReplayBuffer
    for ours, kind, steps in zip(saved, kinds, (0, 11, 5), strict=True):
        theirs = numbered(kind, steps, as_dict=kind is buffers.DictReplayBuffer)
        assert_same(ours.observations, theirs.observations)
        for buffer in (ours, theirs):
            add_numbered(buffer, range(steps, steps + 4))
        assert_equal_buffers(ours, theirs)
        assert_equal_buffers(pickle.loads(pickle.dumps(ours)), theirs)
