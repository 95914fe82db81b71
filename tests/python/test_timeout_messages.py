"""A loader that times out says what it waits for, and what to do."""

import pytest
from support import frame, play


def test_a_loader_of_an_empty_ring_waits_for_one_step(make_ring):
    with pytest.raises(TimeoutError, match=r"for 1 step, of which it has 0\. .* no writer"):
        next(make_ring().transitions(4, timeout=0))


def test_transitions_wait_for_a_step_and_not_for_a_run(make_ring):
    ring = make_ring()
    with ring.writer() as writer:
        writer.reset(frame(0))
        writer.step(0, frame(1), 0)
        with pytest.raises(TimeoutError, match="for a step that it can draw in a finished episode"):
            next(ring.transitions(4, future=["obs"], timeout=0))


def test_a_loader_held_back_by_the_ratio_is_told_that_there_is_no_writer(make_ring):
    ring = make_ring()
    with ring.writer() as writer:
        play(writer, range(10))
    ring.replay_ratio = 1
    with pytest.raises(TimeoutError, match=r"replay_ratio=1\. The ring has no writer: start one"):
        list(zip(range(100), ring.transitions(4, timeout=0), strict=False))
