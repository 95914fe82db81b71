"""A replay ratio that is set, changed or dropped while a ring is in use."""

import pytest
from support import FRAME, frame, in_thread, play, wait_until

import pixring


def batches_allowed(loader):
    for count in range(1000):
        try:
            next(loader)
        except (TimeoutError, pixring.Deadlock):
            return count
    return None


def steps_allowed(writer):
    for count in range(1000):
        try:
            writer.step(0, frame(0), 0)
        except (TimeoutError, pixring.Deadlock):
            return count
    return None


def test_a_ratio_counts_from_when_it_is_set_for_loaders_that_are_open(make_ring):
    ring = make_ring()
    writer, loader = ring.writer(0), ring.transitions(4, timeout=0)
    play(writer, range(100))
    assert batches_allowed(loader) is None
    for ratio in (2, 8, 0.5):
        ring.replay_ratio = ratio
        assert ring.replay_ratio == ring.stats()["replay_ratio"] == ratio
        batches, steps = batches_allowed(loader), 0
        assert batches == 2
        while steps < 200:
            steps += steps_allowed(writer)
            batches += batches_allowed(loader)
        assert abs(4 * batches - ratio * steps) <= 8
    ring.replay_ratio = None
    assert ring.replay_ratio is batches_allowed(loader) is steps_allowed(writer) is None


def test_a_ratio_set_early_still_lets_writers_reach_min_steps(make_ring):
    ring = make_ring()
    writer = ring.writer(0)
    play(writer, range(5))
    ring.replay_ratio = 1
    with ring.transitions(4, min_steps=100):
        assert 96 <= steps_allowed(writer) <= 110


def test_dropping_the_ratio_wakes_a_waiting_writer(make_ring):
    ring = make_ring(replay_ratio=1)
    with ring.transitions(4):
        writing = in_thread(lambda: play(ring.writer(20), range(100)))
        wait_until(lambda: ring.stats()["writers_waiting"])
        with pixring.Ring.open(ring.name) as other:
            other.replay_ratio = None
        assert len(writing.result(20)) == 99


@pytest.mark.parametrize("ratio", [3, None])
def test_a_snapshot_has_the_ratio_in_force(make_ring, tmp_path, ratio):
    ring = make_ring(replay_ratio=1)
    play(ring.writer(), range(5))
    ring.replay_ratio = ratio
    ring.save(tmp_path / "saved")
    with pixring.Ring.load(tmp_path / "saved") as loaded:
        assert loaded.replay_ratio == ratio


def test_bad_settings_change_nothing(make_ring):
    ring = make_ring(replay_ratio=2)
    for ratio in (0, -1, float("nan"), 1e10):
        with pytest.raises(ValueError, match="replay_ratio"):
            ring.replay_ratio = ratio
    with pytest.raises(AttributeError, match="no setting 'replay_ration'"):
        ring.replay_ration = 4
    assert ring.replay_ratio == 2
    with pytest.raises(ValueError, match="queue mode"):
        make_ring(mode="queue").replay_ratio = 1


@pytest.mark.parametrize("name", ["writers", "metadata", "codec"])
def test_an_attribute_that_is_no_setting_is_refused(make_ring, name):
    with pytest.raises(AttributeError, match=name):
        setattr(make_ring(), name, 5)


def test_a_subclass_has_attributes_of_its_own():
    with type("Noted", (pixring.Ring,), {})(FRAME, FRAME, capacity=10) as noted:
        noted.writers = 5
        assert noted.writers == 5
