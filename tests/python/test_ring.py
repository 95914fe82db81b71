"""Spaces, batches, statistics and snapshots."""

import copy
import io
import pickle
import sys
import warnings

import gymnasium as gym
import numpy as np
import pytest
import torch
from support import FRAME, NUMBER, frame, in_thread, numbers, play, unique_name

import pixring
from pixring import Array, _core
from pixring.ring import _ring_options
from pixring.ring._ring import attachment_of, wrap
from pixring.values import _schema


def test_gymnasium_spaces_become_arrays_with_the_same_nesting(make_ring):
    spaces = gym.spaces
    pair = spaces.Tuple([spaces.MultiBinary([2, 3]), spaces.MultiDiscrete([4, 5])])
    ring = make_ring(
        spaces.Dict(image=spaces.Box(0, 1, (20, 30, 1)), pair=pair),
        spaces.Discrete(3),
        extras={"state": {"h": Array(8, torch.float16)}},
    )
    assert ring.observation_space == {
        "image": Array((20, 30, 1), "float32"),
        "pair": (Array((2, 3), "int8"), Array((2,), "int64")),
    }
    assert (ring.action_space, ring.extras) == (NUMBER, {"state": {"h": Array(8, "float16")}})
    names = [field.name for field in attachment_of(ring).schema.fields]
    assert names == ["obs.image", "obs.pair.0", "obs.pair.1", "action", "state.h"]


def test_image_options_touch_only_images_and_image_overrides_the_shape(make_ring):
    space = {
        "big": FRAME,
        "table": Array((16, 16), "uint8", image=False),
        "tiny": Array((4, 4), "uint8", image=True),
        "thin": Array((15, 99), "uint8"),
    }
    ring = make_ring(space)
    obs = {key: np.full(array.shape, 255, np.uint8) for key, array in space.items()}
    batch = ring.gather(ring.writer().add(obs, 0, 0, obs), image_dtype=np.float32)
    assert [array.max() for array in batch.obs.values()] == [1, 255, 1, 255]
    assert [array.image for array in ring.observation_space.values()] == [True, False, True, False]


def test_frame_stack_on_a_dict_means_its_images_or_the_keys_given(make_ring):
    space = {"image": Array((16, 16, 4), "uint8"), "more": {"v": Array((4, 2), "float32")}}

    def stacks(**options):
        fields = attachment_of(make_ring(space, **options)).schema.fields
        return [(field.frame_stack, field.stack_axis) for field in fields[:2]]

    assert stacks(frame_stack=4, stack_axis=2) == [(4, -1), (1, 0)]
    assert stacks(frame_stack={"more.v": 4}) == [(1, 0), (4, 0)]
    assert stacks(frame_stack={"image": 1, "more": {"v": 2}}, stack_axis=1) == [(1, 0), (2, -1)]


def test_a_codec_can_be_chosen_for_each_key(make_ring):
    space = {"a": Array((64, 64), "uint8"), "b": Array((128, 128), "uint8"), "n": NUMBER}
    obs = {key: np.ones(array.shape, array.dtype) for key, array in space.items()}

    def bytes_per_step(codec):
        ring = make_ring(space, codec=codec)
        writer = ring.writer()
        index = [writer.add(obs, 0, 0, obs) for _ in range(500)]
        assert all(part.all() for part in ring.gather(index).obs.values())
        return ring.stats()["bytes_used"] / 500

    assert bytes_per_step({"b": "zstd"}) < 64**2 < bytes_per_step({"a": "raw"}) < 128**2
    assert bytes_per_step({"obs.b": "raw", "a": "zstd"}) > 128**2
    for codec, words in [({"c": "raw"}, "'c'"), ({"a": "lz4"}, "lz4"), ({"n": "raw"}, r"obs\.n")]:
        with pytest.raises(ValueError, match=words):
            make_ring(space, codec=codec)


def test_any_keys_work_even_when_their_names_collide(make_ring):
    obs = {
        "a.b": 1,
        "a": {"b": 2},
        "": 3,
        "\0\n\ud800": 4,
        "é" * 300: 5,
        "é" * 301: 6,
        0: 7,
        "0": 8,
    }
    space = {key: {"b": NUMBER} if key == "a" else NUMBER for key in obs}
    with pixring.Ring.open(make_ring(space).name) as ring:
        read = ring.gather(ring.writer().add(obs, 0, 0, obs)).obs
    assert read == obs and list(read) == list(obs)


def make_as_c_would(metadata):
    fields = [
        ("rgb", "obs", "uint8", (16, 16)),
        ("depth", "obs", "int64", ()),
        ("move", "action", "int64", ()),
    ]
    schema = _schema.Schema([_schema.Field(*field) for field in fields], "")
    schema.metadata = metadata
    return wrap(pixring.Ring, _ring_options.create(schema, {"capacity": 9}))


@pytest.mark.parametrize("metadata", ["", "notes of a C program", '{"trees": 1}'])
def test_a_ring_made_from_c_has_bare_fields_or_dicts_by_name(metadata):
    with make_as_c_would(metadata) as ring:
        assert ring.observation_space == {"rgb": FRAME, "depth": NUMBER}
        assert (ring.action_space, ring.extras) == (NUMBER, {})


@pytest.mark.parametrize(
    "trees",
    [
        '[[0, 0], 2, {"dict": []}]',
        '[[0, 1, 99], 2, {"dict": []}]',
        '[[0, 2], 1, {"dict": []}]',
        '[[0, true], 2, {"dict": []}]',
        '[{"dict": [[null, 0], ["a", 1]]}, 2, {"dict": []}]',
        '[[0, 1], 2, {"dict": [["__class__", []]]}]',
        "[[0, 1], 2, []]",
        "[[0, 1], 2",
        "[" * 100_000,
    ],
    ids=lambda trees: trees[:40],
)
def test_damaged_nesting_is_corrupt(trees):
    with pytest.raises(pixring.Corrupt, match="nesting"):
        make_as_c_would(f'{{"pixring.python":1,"trees":{trees}}}')


@pytest.mark.parametrize("capacity", [1e4, "10k", "10_000", "1e4", np.int32(10_000)])
def test_counts_work_as_people_type_them(make_ring, capacity):
    assert make_ring(capacity=capacity).capacity == 10_000


@pytest.mark.parametrize("memory", ["4MiB", "4 m", "4.194304 MB", 2.0**22])
def test_sizes_work_as_people_type_them(make_ring, memory):
    assert make_ring(memory=memory).stats()["bytes_limit"] == pytest.approx(2**22, rel=0.05)


def test_running_out_of_memory_before_capacity_warns_once(make_ring):
    ring = make_ring(Array((64, 64), "uint8"), capacity=5000, memory="1MiB", streams=1)
    images = np.random.default_rng(0).integers(0, 256, (1000, 64, 64), np.uint8)
    writer = ring.writer()
    writer.reset(images[0])
    with warnings.catch_warnings(record=True, action="always") as caught:
        for image in images:
            writer.step(0, image, 0)
    assert [(w.category, w.filename) for w in caught] == [(RuntimeWarning, __file__)]
    assert "memory" in str(caught[0].message)
    assert len(ring) < 256 and ring.stats()["memory_limited"] is True


def test_stats_count_steps_episodes_and_streams(make_ring):
    ring = make_ring(capacity=5, codec="zstd")
    assert ring and len(ring) == 0
    with ring.writer() as gone:
        play(gone, range(3), terminated=True)
    writer = ring.writer()
    play(writer, range(6))
    expected = {"steps": 5, "written": 7, "episodes": 1, "writers": 1, "writers_died": 0}
    expected |= {"codec": "zstd", "mode": "replay", "replay_ratio": None}
    assert expected.items() <= ring.stats().items()
    (stream,) = ring.streams()
    assert (stream["stream"], stream["steps"], stream["last_index"]) == (writer.stream, 5, 6)
    assert writer.stream != gone.stream
    ring.clear()
    assert (len(ring), writer.step(0, frame(6), 0), len(ring)) == (0, 7, 1)


def test_a_loader_reports_its_memory_and_stops_at_shutdown(make_ring):
    ring = make_ring()
    play(ring.writer(), range(9))
    loader = ring.transitions(4)
    next(loader)
    stats = loader.stats()
    assert (stats["feed"], stats["device_bytes"], stats["batches"]) == ("map", 0, 1)
    assert stats["host_bytes"] > 0 and stats["staged_bytes"] > 0
    ring.shutdown()
    assert list(loader) == []


def test_a_batch_reads_by_attribute_and_by_key_and_explains_what_it_lacks(make_ring):
    ring = make_ring(extras={"values": NUMBER})
    ring.writer().add(frame(1), 2, 3, frame(4), values=5)
    batch = ring.gather([0, 0], fields=["obs", "values"])
    assert batch.obs is batch["obs"] and batch.values.tolist() == [5, 5]
    assert (list(batch), len(batch), "reward" in batch) == (["obs", "values"], 2, False)
    assert repr(batch) == "Batch(obs=uint8[2, 16, 16], values=int64[2])"
    with pytest.raises(AttributeError, match=r"'reward', only obs, values.*fields="):
        _ = batch.reward
    with pytest.raises(KeyError, match="sequences"):
        batch["mask"]
    for clone in (pickle.loads(pickle.dumps(batch)), copy.deepcopy(batch)):
        np.testing.assert_equal(dict(clone), dict(batch))
        assert len(clone) == 2


def test_fields_can_name_parts_of_a_nest(make_ring):
    ring = make_ring({"a": NUMBER, "b": (NUMBER, NUMBER)})
    index = ring.writer().add({"a": 1, "b": (2, 3)}, 0, 0, {"a": 4, "b": (5, 6)})
    batch = ring.gather(index, fields="obs.a, next_obs.b.1")
    assert dict(batch) == {"obs": {"a": 1}, "next_obs": {"b": (None, 6)}}


@pytest.mark.parametrize(
    "index", [[], 3, [[1, 2], [3, 1]], np.zeros((0, 2), int), torch.tensor([[4], [0]]).int()]
)
def test_gather_has_the_shape_of_its_index(make_ring, index):
    ring = make_ring()
    play(ring.writer(), range(9))
    batch = ring.gather(index)
    assert batch.obs.shape == (*np.shape(index), 16, 16)
    assert numbers(batch.obs) == batch.index.tolist() == np.asarray(index).tolist()


@pytest.mark.parametrize(("calls", "rows"), [(100, 50), (3000, 2)])
def test_gather_is_safe_from_many_threads_with_many_options(make_ring, calls, rows):
    ring = make_ring()
    play(ring.writer(), range(100))

    def gather(seed):
        for index in np.random.default_rng(seed).integers(0, 90, (calls, rows)):
            n_step = index[0] % 7 + 1
            assert numbers(ring.gather(index, n_step).next_obs) == (index + n_step).tolist()

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        for done in [in_thread(gather, seed) for seed in range(4)]:
            done.result(60)
    finally:
        sys.setswitchinterval(interval)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_cpu_tensors_go_in_and_come_out_as_torch_would_convert_them(make_ring, dtype):
    ring = make_ring()
    image = torch.arange(256, dtype=torch.uint8).reshape(16, 16)
    reward = torch.tensor(0.5, requires_grad=True)
    ring.writer().add(image, torch.tensor([3]), reward, image.T, torch.tensor(True))
    batch = next(ring.transitions(2, device=torch.device("cpu"), image_dtype=dtype))
    torch.testing.assert_close(batch.next_obs[1], (image.T / 255).to(dtype), rtol=0, atol=0)
    assert (batch.reward.tolist(), batch.terminated.dtype) == ([0.5, 0.5], torch.bool)


def test_add_starts_an_episode_only_where_the_last_ended_or_does_not_join(make_ring):
    ring = make_ring()
    writer = ring.writer()
    for obs, next_obs, ends in [(1, 2, False), (2, 3, True), (3, 4, False), (9, 10, False)]:
        writer.add(frame(obs), 0, 0, frame(next_obs), ends, False)
    batch = ring.gather(range(4))
    assert batch.first.tolist() == [True, False, True, True]
    assert batch.last.tolist() == [False, True, True, False]


def test_a_snapshot_keeps_tickets_priorities_and_options(make_ring, tmp_path, capsys):
    ring = make_ring(capacity=5, codec="zstd")
    index = play(ring.writer(), range(9))[-5:]
    ring.update_priorities(index, [1, 2, 3, 4, 5])
    ring.save(tmp_path / "snapshot")
    name = unique_name()
    with pixring.Ring.load(tmp_path / "snapshot", name=name, ring_path=tmp_path / "ring") as loaded:
        assert (loaded.name, loaded.path, loaded.capacity) == (name, str(tmp_path / "ring"), 5)
        assert numbers(loaded.gather(index).obs) == index
        assert loaded.priorities(index).tolist() == [1, 2, 3, 4, 5]
        assert play(loaded.writer(), range(2)) == [8]
    assert capsys.readouterr().err == ""


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_a_terminal_shows_progress(make_ring, tmp_path, monkeypatch):
    ring = make_ring()
    play(ring.writer(), range(9))
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    ring.save(tmp_path / "snapshot")
    pixring.Ring.load(tmp_path / "snapshot").close()
    assert "saving: 100%" in terminal.getvalue() and "loading: 100%" in terminal.getvalue()


def test_an_interrupted_save_keeps_the_earlier_snapshot_and_a_cut_one_is_refused(
    make_ring, tmp_path, monkeypatch
):
    ring = make_ring(Array((512, 512), "uint8"), codec="raw", capacity=200, streams=1)
    writer, image, path = ring.writer(), np.zeros((512, 512), np.uint8), tmp_path / "snapshot"
    writer.add(image, 0, 0, image)
    ring.save(path)
    for _ in range(120):
        writer.step(0, image, 0)

    def interrupt(size):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(sys, "stderr", Terminal())
        patch.setattr(_core, "format_size", interrupt)
        ring.save(path)
    assert list(tmp_path.iterdir()) == [path]
    with pixring.Ring.load(path) as loaded:
        assert len(loaded) == 1
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(pixring.Corrupt):
        pixring.Ring.load(path)
