"""A ring keeps the user's JSON, and the bounds of its spaces."""

import json
import pickle

import numpy as np
import pytest
from gymnasium import spaces
from support import FRAME, NUMBER

import pixring
from pixring.ring._ring import attachment_of

NOTES = {"tasks": ['say "hi"\n', "décroche \0 \ud800"], "seed": 2**64 - 1, "deep": [{"a": None}]}


def reloaded(ring, folder):
    ring.save(folder / "saved")
    return pixring.Ring.load(folder / "saved")


def test_metadata_reaches_other_handles_and_snapshots(make_ring, tmp_path):
    ring = make_ring(metadata=NOTES | {"mean": np.float32([0.5]), "count": np.int64(3)})
    expected = NOTES | {"mean": [0.5], "count": 3}
    ring.metadata["tasks"].clear()
    assert ring.metadata == pickle.loads(pickle.dumps(ring)).metadata == expected
    assert reloaded(ring, tmp_path).metadata == expected
    assert make_ring().metadata == {}
    assert pixring.connect(FRAME, NUMBER, capacity=9, metadata=NOTES).metadata == NOTES


def test_a_ring_that_exists_keeps_its_own_metadata_and_bounds(make_ring):
    first = make_ring(action_space=spaces.Discrete(3), metadata={"run": 1})
    again = make_ring(name=first.name, exist_ok=True, metadata={"run": 2})
    assert again.metadata == {"run": 1} and again.action_space.bounds.high == 2


def test_megabytes_of_task_texts_fit_and_more_is_refused_with_the_limit(make_ring):
    tasks = [
        f"Put the marker number {i} into the bowl on the left of the sink" for i in range(50_000)
    ]
    assert make_ring(metadata={"tasks": tasks}).metadata == {"tasks": tasks}
    with pytest.raises(ValueError, match=r"limit is 1.* MiB once compressed"):
        make_ring(metadata={"noise": np.random.default_rng(0).bytes(2**20).hex()})


@pytest.mark.parametrize("metadata", ["text", {"a": {1}}, {"a": float("nan")}, {(1, 2): 3}])
def test_what_is_not_json_is_refused(make_ring, metadata):
    with pytest.raises((TypeError, ValueError), match=r"^metadata (must be a dict|is not JSON)"):
        make_ring(metadata=metadata)


def test_spaces_keep_their_bounds_in_snapshots_and_in_rings_made_like_them(make_ring, tmp_path):
    high = np.broadcast_to(np.uint8([255, 9, 1]), (480, 640, 3))
    observation = {
        "image": spaces.Box(0, high, dtype=np.uint8),
        "state": spaces.Box(np.float32([-np.inf, 0.1]), np.float32([0.3, np.inf])),
        "plain": NUMBER,
    }
    action = (spaces.Discrete(3, start=-1), spaces.MultiDiscrete([2, 5]), spaces.MultiBinary(2))
    loaded = reloaded(make_ring(observation, action, capacity=4), tmp_path)
    ring = make_ring(loaded.observation_space, loaded.action_space, capacity=4)
    for key in ("image", "state"):
        kind, low, high = ring.observation_space[key].bounds
        assert kind == "Box" and low.dtype == observation[key].dtype
        assert np.array_equal([low, high], [observation[key].low, observation[key].high])
    assert ring.observation_space["plain"].bounds is None
    assert [(k, a.tolist(), b.tolist()) for k, a, b in (x.bounds for x in ring.action_space)] == [
        ("Discrete", -1, 1),
        ("MultiDiscrete", [0, 0], [1, 4]),
        ("MultiBinary", [0, 0], [1, 1]),
    ]
    record = attachment_of(ring).schema.metadata
    assert len(record) < 1000
    json.loads(record, parse_constant=pytest.fail)  # a C program's parser knows no Infinity


def test_bounds_too_large_to_keep_are_reported_and_the_ring_is_made(make_ring):
    space = spaces.Box(0, np.random.default_rng(0).random(150_000), dtype=np.float64)
    with pytest.warns(RuntimeWarning, match="bounds are not kept"):
        ring = make_ring(space, capacity=2, metadata=NOTES)
    assert ring.observation_space.bounds is None and ring.metadata == NOTES
