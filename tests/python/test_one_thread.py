"""One thread that both writes and reads is told when it waits for itself, and loses nothing."""

import numpy as np
import pytest
from support import frame, numbers, play

import pixring


def frames(*values):
    return np.stack([frame(value) for value in values])


def step_with_two_endings(ring):
    writer = ring.vector_writer(4, "next_step")
    writer.reset(frames(0, 0, 0, 0))
    for t in range(128):
        writer.step([0] * 4, frames(t, t, t, t), [0] * 4, [False, t == 50, False, t in (9, 70)])
    return writer


@pytest.mark.parametrize("prefetch", [0, 1])
def test_short_rows_that_only_the_reader_could_fill_are_a_deadlock(make_ring, prefetch):
    ring = make_ring(mode="queue")
    writer = step_with_two_endings(ring)
    loader = ring.rollouts(4, 128, per_stream=True, prefetch=prefetch, timeout=30)
    with pytest.raises(pixring.Deadlock, match=r"128, 127, 128, 126\. Call flush\(\).*same-step"):
        next(loader)
    writer.flush()
    assert next(loader).mask.sum(axis=1).tolist() == [128, 127, 128, 126]


def test_a_wait_that_another_process_could_end_says_whose_thread_it_needs(make_ring):
    ring = make_ring(mode="queue", capacity=4)
    writer, loader = ring.writer(0), ring.rollouts(1, 4, timeout=0)
    play(writer, range(4))
    with pytest.raises(TimeoutError, match=r"lacks 1 steps\. Its own thread"):
        next(loader)
    with pytest.raises(TimeoutError, match="Its own thread"):
        play(writer, range(3))


@pytest.fixture
def half_written(make_ring):
    """A queue with room for one of the two steps of the call that has just timed out."""
    ring = make_ring(mode="queue", capacity=3)
    writer = ring.vector_writer(2, "next_step", timeout=0)
    writer.reset(frames(0, 10))
    writer.step([0, 0], frames(1, 11), [0, 0])
    call = {"actions": [1, 1], "obs": frames(2, 12), "rewards": [0, 0], "terminated": [False] * 2}
    with pytest.raises(TimeoutError):
        writer.step(*call.values())
    loader = ring.rollouts(1, 2, fields=["obs", "next_obs"], timeout=0)
    assert numbers(next(loader).next_obs) == [[1, 2]]
    loader.release()
    return writer, call, loader


@pytest.mark.parametrize(
    "change",
    [{"actions": [2, 1]}, {"obs": frames(2, 13)}, {"rewards": [1, 0]}, {"terminated": [True] * 2}],
    ids=lambda change: next(iter(change)),
)
def test_a_vector_step_that_timed_out_is_finished_only_by_the_same_data(half_written, change):
    writer, call, loader = half_written
    with pytest.raises(ValueError, match=r"1 of 2 environments.*other data"):
        writer.step(*{**call, **change}.values())
    assert writer.step(*call.values()).tolist() == [2, 3]
    assert numbers(next(loader).next_obs) == [[11, 12]]


def test_a_vector_reset_that_failed_must_be_repeated(make_ring):
    ring = make_ring()
    writer = ring.vector_writer(2, "disabled")
    writer.reset(frames(0, 10))
    ring.shutdown()
    with pytest.raises(pixring.Closed):
        writer.reset(frames(5, 15), [False, True])
    ring.resume()
    with pytest.raises(ValueError, match=r"environment 1 .* Repeat that reset"):
        writer.step([0, 0], frames(1, 16), [0, 0])
    writer.reset(frames(5, 15), [False, True])
    assert numbers(ring.gather(writer.step([0, 0], frames(1, 16), [0, 0])).obs) == [0, 15]
