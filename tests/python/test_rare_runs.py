"""Sequences from a ring in which few episodes are long enough."""

import collections
import contextlib

import numpy as np
import pytest
from gymnasium import spaces

import pixring

LENGTH = 8
OBS = np.zeros(1, np.float32)


@pytest.fixture
def ring():
    with pixring.Ring(spaces.Box(0, 1, (1,)), spaces.Discrete(2), capacity=6000) as made:
        yield made


def episode(writer, steps, ends=True):
    writer.reset(OBS)
    return [writer.step(0, OBS, 0.0, ends and i == steps - 1) for i in range(steps)]


def starts_of(index):
    return index[: max(len(index) - LENGTH + 1, 0)]


def assert_uniform(loader, starts):
    """Each start is drawn 400 times on average, give or take 20."""
    drawn = collections.Counter()
    for _ in range(4 * len(starts)):
        drawn.update(next(loader).index[:, 0].tolist())
    assert sorted(drawn) == sorted(starts)
    assert all(300 < count < 500 for count in drawn.values())


def test_rare_runs_stay_uniform_as_they_are_written_and_evicted(ring):
    writer, slow = ring.writer(), ring.writer()
    starts = []
    with ring.sequences(100, LENGTH, pad=False, seed=0, timeout=0) as loader:
        for _ in range(8):
            growing = episode(slow, LENGTH - 2, ends=False)
            starts += starts_of(episode(writer, LENGTH + 1))
            for _ in range(500):
                head = episode(writer, 4)[-1] + 1
            assert_uniform(loader, [i for i in starts if i >= head - len(ring)])
            for _ in range(3):
                growing.append(slow.step(0, OBS, 0.0))
                held = [i for i in starts + starts_of(growing) if i > growing[-1] - len(ring)]
                assert_uniform(loader, held)
            starts += starts_of(growing)


def test_a_clear_takes_the_rare_runs_too(ring):
    writer = ring.writer()
    with ring.sequences(100, LENGTH, pad=False, seed=0, timeout=0) as loader:
        for _ in range(2):
            for _ in range(500):
                episode(writer, 4)
            with pytest.raises(TimeoutError, match="a run of 8 steps"):
                next(loader)
            assert_uniform(loader, starts_of(episode(writer, LENGTH + 1)))
            ring.clear()


@pytest.mark.parametrize("prefetch", [0, 2])
@pytest.mark.parametrize(
    "end", [lambda w: w.close(), lambda w: w.reset(OBS)], ids=["close", "reset"]
)
def test_a_window_that_ends_with_no_new_step_is_drawn_by_a_waiting_loader(ring, end, prefetch):
    writer = ring.writer()
    episode(writer, 2, ends=False)
    loader = ring.transitions(64, n_step=3, prefetch=prefetch, timeout=0.05, seed=0)
    for _ in range(3):
        with pytest.raises(TimeoutError):
            next(loader)
    end(writer)
    for _ in range(200):
        with contextlib.suppress(TimeoutError):
            assert set(next(loader).index.tolist()) == {0, 1}
            return
    pytest.fail("the loader never noticed")
