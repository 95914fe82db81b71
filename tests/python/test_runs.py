"""Offsets, future steps and the options of runs: known answers, chances and refusals."""

import os

import numpy as np
import pytest
from scipy.stats import chisquare
from support import NUMBER, frame, numbers, play, python

import pixring
from pixring import Array


@pytest.fixture
def ring(make_ring):
    """Two episodes: steps 0 to 3 through frames 10 to 14, and 4 and 5 through 20 to 22."""
    ring = make_ring()
    with ring.writer() as writer:
        play(writer, range(10, 15), terminated=True)
        play(writer, range(20, 23), truncated=True)
    return ring


def starts(batch):
    return batch.index.reshape(len(batch), -1)[:, 0]


@pytest.mark.parametrize(
    ("edge", "obs", "action"),
    [
        ("clamp", [[10, 10, 11, 12], [12, 13, 14, 14]], [[10, 11], [13, 13]]),
        ("zero", [[0, 10, 11, 12], [12, 13, 14, 0]], [[10, 11], [13, 0]]),
        ("inside", [[0, 10, 11, 12], [12, 13, 14, 0]], [[10, 11], [13, 0]]),
    ],
)
def test_offsets_end_at_the_final_observation_and_the_last_action(ring, edge, obs, action):
    batch = ring.gather([0, 3], offsets={"obs": range(-1, 3), "action": [0, 1]}, edge=edge)
    assert (numbers(batch.obs), batch.action.tolist()) == (obs, action)
    assert batch.padded["obs"].tolist() == [[1, 0, 0, 0], [0, 0, 0, 1]]
    assert batch.padded["action"].tolist() == [[0, 0], [0, 1]]


def test_offsets_may_name_one_part_of_a_nest_and_read_only_its_frames(make_ring):
    ring = make_ring({"image": Array((64, 64), "uint8"), "joint": NUMBER}, codec="raw")
    writer = ring.writer()
    writer.reset({"image": np.zeros((64, 64)), "joint": 0})
    for time in range(1, 60):
        writer.step(time, {"image": np.full((64, 64), time), "joint": time}, 0)
    offsets = {"obs.joint": range(50), "obs.image": [0, 49]}
    loader = ring.transitions(1, offsets=offsets, fields=["obs", "padded"])
    batch = next(loader)
    assert numbers(batch.obs["image"]) == batch.obs["joint"][:, ::49].tolist()
    assert list(batch.padded) == list(offsets)
    assert 2 * 64 * 64 < loader.stats()["staged_bytes"] < 3 * 64 * 64


def test_the_arrival_layout_gives_a_final_observation_its_own_position(make_ring):
    ring = make_ring()
    writer = ring.writer()
    for first in (10, 20):
        writer.reset(frame(first))
        for time in (first + 1, first + 2):
            writer.step(time - 1, frame(time), time, terminated=time == 12)
    batch = next(ring.sequences(50, 4, layout="arrival", gamma=0.5, seed=0))
    row = {name: value[starts(batch).tolist().index(1)] for name, value in batch.items()}
    assert numbers(row.pop("obs")) == [11, 12, 20, 21]
    wanted = {
        "reward": [11, 12, 0, 21],
        "action": [11, 0, 20, 21],
        "index": [1, -1, 2, 3],
        "first": [1, 0, 1, 0],
        "last": [0, 1, 0, 0],
        "terminated": [0, 1, 0, 0],
        "discount": [0.5, 0, 0.5, 0.5],
        "mask": [1, 1, 1, 1],
    }
    assert {name: row[name].tolist() for name in wanted} == wanted


def test_n_step_and_gamma_can_be_set(ring):
    loader = ring.transitions(
        40, offsets={"next_obs": [1]}, edge="inside", prioritized=True, seed=0
    )
    assert (loader.n_step, loader.gamma, set(next(loader).index)) == (1, 0.99, {0, 1, 2, 4})
    loader.n_step, loader.gamma = 3, 0.5
    batch = next(loader)
    assert (set(batch.index), set(batch.reward), set(batch.discount)) == ({0}, {1.75}, {0.125})
    loader.n_step = 1
    assert set(next(loader).index) == {0, 1, 2, 4}


def test_each_row_may_have_its_own_n_step(ring):
    loader = ring.sequences(2, 3, n_step=[1, 2], gamma=1, stride=4, pad=False)
    assert loader.n_step.tolist() == [1, 2]
    assert numbers(next(loader).next_obs) == [[11, 12, 13], [12, 13, 14]]
    assert ring.gather([[0, 0]], [[1, 3]], 1).reward.tolist() == [[1, 3]]
    assert ring.gather([0, 0, 0], [2, 9, 1], 1).reward.tolist() == [2, 4, 1]
    assert ring.gather([], []).reward.shape == (0,)
    assert "next_obs" not in next(ring.sequences(1, 2))


def test_a_forked_child_keeps_what_was_set(ring):
    loader = ring.transitions(1, offsets={"obs": [4]}, edge="inside")
    loader.n_step, loader.gamma = 2, 0.5
    if not (child := os.fork()):
        os._exit(int(4 * next(loader).reward[0]))
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 6


def test_a_gather_pads_runs_and_the_index_of_none(ring):
    batch = ring.gather([2, -1], length=3, pad=True)
    assert batch.index.tolist() == [[2, 3, -1], [-1, -1, -1]]
    assert (numbers(batch.last_obs), "next_obs" in batch) == ([14, 0], False)
    assert ring.gather([-1, 5], pad=True).mask.tolist() == [False, True]
    for index, pad in [(-1, False), (-2, True), (6, True)]:
        with pytest.raises(IndexError):
            ring.gather([index], pad=pad)


def test_a_dead_writer_ends_its_episode(make_ring):
    ring = make_ring()
    loader = ring.transitions(20, future=["obs"], future_gamma=1, timeout=0, seed=0)
    code = """
import sys, numpy as np, pixring
writer = pixring.Ring.open(sys.argv[1]).writer()
writer.reset(np.zeros((16, 16)))
print([writer.step(0, np.full((16, 16), time), 0) for time in (1, 2)], flush=True)
sys.stdin.read()
"""
    with python(code, ring.name) as process:
        assert process.stdout.readline() == "[0, 1]\n"
        with pytest.raises(TimeoutError, match="in a finished episode"):
            next(loader)
    assert ring.stats()["writers_died"] == 1
    assert set(numbers(next(loader).future)) == {1, 2}
    assert numbers(next(ring.sequences(1, 3, layout="arrival", timeout=0)).obs) == [[0, 1, 2]]
    assert next(ring.sequences(1, 3, pad=True, stride=2, timeout=0)).mask.tolist() == [[1, 1, 0]]


def test_tensors_mixes_and_refills_carry_the_added_fields(ring):
    options = {"offsets": {"obs": [-1, 0]}, "edge": "clamp", "future": ["obs"], "seed": 1}
    wanted = next(ring.transitions(3, **options))
    mixed = pixring.mix(ring.transitions(3, **options), ring.transitions(2, **options))
    batch = next(mixed)
    np.testing.assert_equal(batch.future[:3], wanted.future)
    np.testing.assert_equal(batch.padded["obs"][:3], wanted.padded["obs"])
    assert mixed.next(out=batch).obs.shape == (5, 2, 16, 16)
    torch = pytest.importorskip("torch")
    tensors = next(ring.transitions(3, device="cpu", **options))
    assert torch.equal(tensors.padded["obs"], torch.from_numpy(wanted.padded["obs"]))


def test_a_future_observation_is_shifted_apart_and_offsets_together(make_ring):
    ring = make_ring()
    writer = ring.writer()
    dot = frame(0)
    dot[8, 8] = 255
    writer.reset(dot)
    writer.step(0, dot, 0, terminated=True)
    batch = next(ring.transitions(50, offsets={"obs": [0, 1]}, future=["obs"], shift=2, seed=0))
    assert np.array_equal(batch.obs[:, 0], batch.obs[:, 1])
    assert not np.array_equal(batch.future, batch.obs[:, 0])
    assert not np.array_equal(batch.future, batch.next_obs)


# Chances


@pytest.fixture
def long_ring(make_ring):
    """Two streams take turns through many blocks. Gives each step's position, and those after."""
    ring = make_ring(Array((8,), "float32"), memory="1MiB", streams=64)
    writer = ring.vector_writer(2, "disabled")
    state = np.zeros((2, 8), np.float32)
    lengths = [3, 300, 12, 1]
    for length in lengths:
        writer.reset(state)
        for time in range(length):
            writer.step([0, 0], state, [0, 0], [time + 1 == length] * 2, [False] * 2)
    assert ring.stats()["bytes_used"] > 4 * ring.stats()["block_bytes"]
    positions = np.concatenate([np.arange(length) for length in lengths]).repeat(2)
    return ring, positions, np.repeat(lengths, lengths).repeat(2) - positions - 1


def assert_proportional(values, chances):
    counts = np.bincount(values, minlength=len(chances))
    assert not counts[chances == 0].any()
    counts, chances = counts[chances > 0], chances[chances > 0]
    assert chisquare(counts, chances / chances.sum() * counts.sum()).pvalue > 1e-3


@pytest.mark.parametrize("prioritized", [False, True])
@pytest.mark.parametrize(
    ("options", "can_start"),
    [
        ({"offsets": {"action": [-5, 200]}}, lambda before, after: (before >= 5) & (after >= 200)),
        ({"offsets": {"action": [-5, 200]}, "edge": "zero"}, lambda before, _: before >= 0),
        ({"future": ["obs"]}, lambda before, _: before >= 0),
        ({"length": 4, "stride": 7, "pad": False}, lambda at, after: (at % 7 == 0) & (after >= 3)),
        ({"length": 4}, lambda before, after: (before == 0) | (after >= 3)),
        ({"length": 8, "stride": 2, "pad": True}, lambda before, _: before % 2 == 0),
        ({"length": 3, "layout": "arrival", "pad": False}, lambda at, _: np.arange(len(at)) < 630),
        ({"length": 3, "layout": "arrival"}, lambda before, _: before >= 0),
    ],
)
def test_every_start_that_is_allowed_has_its_chance(long_ring, options, can_start, prioritized):
    ring, before, after = long_ring
    priorities = np.random.default_rng(0).uniform(0.5, 3, len(ring))
    ring.update_priorities(np.arange(len(ring)), priorities)
    read = ring.sequences if "length" in options else ring.transitions
    fields = ["index", "action"]
    loader = read(2000, **options, prioritized=prioritized, alpha=1, fields=fields, seed=0)
    drawn = np.concatenate([starts(next(loader)) for _ in range(8)])
    assert_proportional(drawn, can_start(before, after) * priorities**prioritized)


@pytest.mark.parametrize("gamma", [None, 0.98, 0])
def test_a_future_step_is_uniform_or_geometric_up_to_the_end(long_ring, gamma):
    ring, _, after = long_ring
    loader = ring.transitions(20_000, future="obs", future_gamma=gamma, fields=["index"], seed=0)
    batch = next(loader)
    assert (batch.future_steps <= after[batch.index]).all()
    distances = np.arange(300)
    chances = (1.0 if gamma is None else gamma) ** distances * (distances <= after[:, None])
    chances = (chances / chances.sum(1, keepdims=True)).sum(0)
    if gamma == 0:
        assert not batch.future_steps.any()
    else:
        assert_proportional(
            np.minimum(batch.future_steps, 150), [*chances[:150], sum(chances[150:])] * np.ones(151)
        )


# New runs first


@pytest.mark.parametrize(
    "options",
    [{}, {"pad": True}, {"cross_episodes": True}, {"layout": "arrival"}, {"prioritized": True}],
    ids=str,
)
def test_fresh_runs_tile_each_stream_once_before_random_ones(make_ring, options):
    ring = make_ring(capacity=100)
    loader = ring.sequences(2, 4, fresh_first=True, **{"pad": False} | options, timeout=0, seed=0)
    writers = [ring.writer() for _ in range(3)]
    rng = np.random.default_rng(0)
    unserved = [[] for _ in writers]  # each stream's positions: an index, or -1 after an episode
    crosses = options.keys() & {"cross_episodes", "layout"}

    def take_whole_runs(row):
        while True:
            if not crosses and -1 in row[:5]:
                end = row.index(-1)
                if end == 4 or (end and "pad" in options):
                    yield row[:end] + [-1] * (4 - end)
                del row[: end + 1]
            elif row[:1] == [-1]:
                del row[0]
            elif len(row) >= 4:
                yield row[:4]
                del row[:4]
            else:
                return

    for writer in writers:
        writer.reset(frame(0))
    for _ in range(12):
        for which in rng.integers(3, size=25):
            ends = rng.random() < 0.12
            unserved[which].append(writers[which].step(0, frame(0), 0, ends))
            if ends:
                writers[which].reset(frame(0))
                unserved[which] += [] if "cross_episodes" in options else [-1]
        fresh = [run for row in unserved for run in take_whole_runs(row)]
        served = [run for _ in range(len(fresh) // 2 + 1) for run in next(loader).index.tolist()]
        assert sorted(served[: len(fresh)]) == sorted(fresh)
    assert len({starts(next(loader))[0] for _ in range(20)}) > 5


def test_steps_that_are_evicted_or_loaded_are_not_fresh(make_ring, tmp_path):
    ring = make_ring(capacity=20)
    loader = ring.sequences(5, 4, fresh_first=True, seed=0)
    play(writer := ring.writer(), range(7))
    assert starts(next(loader))[0] == 0
    for _ in range(50):
        writer.step(0, frame(0), 0)
    assert starts(next(loader)).tolist() == [36, 40, 44, 48, 52]
    ring.save(tmp_path / "ring")
    with pixring.Ring.load(tmp_path / "ring") as loaded:
        play(loaded.writer(), range(9))
        assert starts(next(loaded.sequences(2, 4, fresh_first=True))).tolist() == [56, 60]


# Refusals

ARRIVAL = {"length": 2, "layout": "arrival"}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"offsets": [0, 1]}, "offsets must be a dict"),
        ({"offsets": {"speed": [0]}}, "offsets names 'speed'"),
        ({"offsets": {"obs": []}}, "one or more steps"),
        ({"offsets": {"obs": 3}}, "one or more steps"),
        ({"offsets": {"obs": [0.5]}}, "whole numbers"),
        ({"offsets": {"obs": [2**40]}}, "past the limit"),
        ({"offsets": {"obs": [-(2**25)]}, "edge": "zero"}, "past the limit"),
        ({"offsets": {"action": [-500, 500]}}, "need 1001 steps of one episode"),
        ({"offsets": {"weight": [0]}}, '"weight" belongs to no one step'),
        ({"offsets": {"obs": [0]}, "fields": ["next_obs"]}, "leaves out"),
        ({"offsets": {"reward": [0]}, "fields": ["obs"]}, "leaves out"),
        ({"offsets": {"mask": [0]}}, 'no field "mask"'),
        ({"offsets": {"obs": [0]}, "edge": "wrap"}, "edge must be one of"),
        ({"edge": "clamp"}, "edge has no meaning without offsets"),
        ({"future": ["goal"]}, "future names 'goal'"),
        ({"future": []}, "future is empty"),
        ({"future": ["obs"], "future_gamma": 2}, "future_gamma=2 is out of range"),
        ({"future_gamma": 0.9}, "no meaning without future"),
        ({"n_step": [1, 2, 3]}, "3 values, for 2 rows"),
        ({"length": 2, "n_step": 0}, "n_step must be at least 1"),
        ({"length": 2, "n_step": 2**24}, "n_step=16777216 is out of range"),
        ({"length": 2, "stride": 0}, "stride must be at least 1"),
        ({"length": 2, "layout": "sideways"}, "layout must be one of"),
        ({**ARRIVAL, "n_step": 2}, "n_step has no meaning with layout"),
        ({**ARRIVAL, "offsets": {"obs": [0]}}, "offsets has no meaning with layout"),
        ({**ARRIVAL, "fields": ["next_obs"]}, "next_obs has no meaning with layout"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_read_with_no_meaning_is_refused_by_name(ring, options, words):
    with pytest.raises((ValueError, TypeError), match=words):
        (ring.sequences if "length" in options else ring.transitions)(2, **options)


def test_a_refused_setting_changes_nothing(ring, make_ring):
    loader = ring.transitions(2, 2, 0.5, offsets={"obs": [4]}, edge="inside")
    for name, value in [("n_step", 0), ("n_step", [1, 1, 1]), ("gamma", 1.5)]:
        with pytest.raises(ValueError, match=name):
            setattr(loader, name, value)
    assert (loader.n_step, loader.gamma, next(loader).reward.tolist()) == (2, 0.5, [1.5, 1.5])
    with pytest.raises(ValueError, match="n_step has no meaning for rollouts"):
        make_ring(mode="queue").rollouts(1, 1).n_step = 2
    with pytest.raises(ValueError, match=r"shape \(3,\), and index \(2,\)"):
        ring.gather([0, 1], [1, 2, 3])


@pytest.mark.parametrize("name", ["padded", "future", "future_steps"])
def test_an_extra_keeps_its_name_until_a_read_needs_it(make_ring, name):
    ring = make_ring(extras={name: NUMBER})
    writer = ring.writer()
    writer.reset(frame(0))
    writer.step(0, frame(1), 0, True, **{name: 7})
    assert next(ring.transitions(1))[name] == ring.gather([0], fields=[name])[name] == [7]
    options = {"offsets": {"obs": [0]}, "future": ["obs"]}
    with pytest.raises(ValueError, match=f"batch.{name}, and the ring has an extra"):
        ring.transitions(1, **options)
    batch = next(ring.transitions(1, **options, fields=["obs"]))
    assert set(batch) == {"obs", "padded", "future", "future_steps"}
