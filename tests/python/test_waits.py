"""Every wait releases the GIL, times out, answers Ctrl-C and close(), and says when it is long."""

import logging
import os
import signal
import threading
import time

import pytest
from support import frame, in_thread, play, wait_until

import pixring
from pixring import _errors


def fill(ring):
    """From another thread, so that nothing suggests that only the caller could make room."""
    in_thread(lambda: play(ring.writer(), range(5))).result(20)


def blocked_step(make_ring, timeout):
    ring = make_ring(mode="queue", capacity=4)
    writer = ring.writer(timeout)
    writer.reset(frame(0))
    fill(ring)
    return ring, lambda: writer.step(0, frame(1), 0)


def blocked_add(make_ring, timeout):
    ring = make_ring(mode="queue", capacity=4)
    fill(ring)
    writer = ring.writer(timeout)
    return ring, lambda: writer.add(frame(0), 0, 0, frame(1))


def blocked_vector_step(make_ring, timeout):
    ring = make_ring(mode="queue", capacity=4)
    writer = ring.vector_writer(2, "next_step", timeout)
    writer.reset([frame(0)] * 2)
    fill(ring)
    return ring, lambda: writer.step([0, 0], [frame(1)] * 2, [0, 0])


def act(make_ring, timeout):
    ring = make_ring()
    writer = ring.writer()
    writer.reset(frame(0))
    return ring, lambda: writer.act(timeout)


def vector_act(make_ring, timeout):
    ring = make_ring()
    writer = ring.vector_writer(2, "next_step", timeout)
    writer.reset([frame(0)] * 2)
    return ring, writer.act


def pull(make_ring, timeout):
    ring = make_ring()
    return ring, lambda: ring.pull({}, wait=True, timeout=timeout)


def read(name, *arguments, mode="replay", **options):
    def prepare(make_ring, timeout):
        ring = make_ring(mode=mode)
        return ring, getattr(ring, name)(*arguments, timeout=timeout, **options).__next__

    return pytest.param(prepare, id="-".join([name, *options]))


@pytest.fixture
def has_begun(monkeypatch):
    """An event that is set from inside the first wait, which logs at once."""
    event, logger = threading.Event(), logging.getLogger("pixring")
    monkeypatch.setattr(_errors, "LONG_WAIT_SECONDS", 0)
    monkeypatch.setattr(logger, "filters", [lambda _: event.set()])
    return event


every_wait = pytest.mark.parametrize(
    "prepare",
    [
        blocked_step,
        blocked_add,
        blocked_vector_step,
        act,
        vector_act,
        pull,
        read("transitions", 4),
        read("transitions", 4, prefetch=2),
        read("sequences", 4, 4, prioritized=True),
        read("rollouts", 2, 2, mode="queue"),
        read("episodes", mode="queue"),
        read("server", 4),
    ],
)


@every_wait
def test_a_wait_times_out_and_can_be_repeated(make_ring, prepare):
    _, wait = prepare(make_ring, 0.03)
    for _ in range(2):
        started = time.monotonic()
        with pytest.raises(TimeoutError, match=r"\w+ \w+"):
            wait()
        assert time.monotonic() - started >= 0.03


@every_wait
def test_ctrl_c_raises_one_keyboard_interrupt_within_a_second(make_ring, prepare, has_begun):
    _, wait = prepare(make_ring, None)
    sent = []

    def interrupt():
        assert has_begun.wait(20)
        sent.append(time.monotonic())
        os.kill(os.getpid(), signal.SIGINT)

    in_thread(interrupt)  # it can only go on if the wait releases the GIL
    with pytest.raises(KeyboardInterrupt):
        wait()
    assert time.monotonic() - sent[0] < 1


@every_wait
def test_closing_the_ring_ends_a_wait_in_another_thread(make_ring, prepare, has_begun):
    ring, wait = prepare(make_ring, None)
    waiting = in_thread(wait)
    assert has_begun.wait(20)
    ring.close()
    assert isinstance(waiting.exception(20), pixring.Closed)
    assert "closed" in str(waiting.exception())


@pytest.mark.parametrize("prepare", [blocked_step, read("transitions", 4, min_steps=77)])
def test_a_long_wait_logs_once_what_it_waits_for(make_ring, prepare, caplog, monkeypatch):
    _, wait = prepare(make_ring, 0.9)
    assert _errors.LONG_WAIT_SECONDS == 30
    monkeypatch.setattr(_errors, "LONG_WAIT_SECONDS", 0.1)
    with caplog.at_level(logging.WARNING, "pixring"), pytest.raises(TimeoutError) as timeout:
        wait()
    assert [record.name for record in caplog.records] == ["pixring"]
    assert str(timeout.value) in caplog.records[0].getMessage()


def test_a_second_thread_is_refused_while_a_writer_waits(make_ring):
    ring, wait = blocked_step(make_ring, None)
    waiting = in_thread(wait)
    wait_until(lambda: ring.stats()["writers_waiting"])
    with pytest.raises(RuntimeError, match="of its own"):
        wait()
    next(loader := ring.rollouts(1, 4))
    loader.release()
    assert waiting.result(20) == 4


def test_a_second_thread_is_refused_while_a_loader_waits(make_ring):
    ring = make_ring()
    loader = ring.transitions(4)
    waiting = in_thread(next, loader)
    wait_until(lambda: ring.stats()["reader_wait_ns"])
    with pytest.raises(RuntimeError, match="of its own"):
        next(loader)
    play(ring.writer(), range(2))
    assert waiting.result(20).index.tolist() == [0] * 4


def test_a_signal_handler_can_close_the_ring_that_is_being_waited_on(make_ring, has_begun):
    ring = make_ring()
    loader = ring.transitions(4)
    previous = signal.signal(signal.SIGUSR1, lambda *_: ring.close())
    try:
        in_thread(lambda: has_begun.wait(20) and os.kill(os.getpid(), signal.SIGUSR1))
        with pytest.raises(pixring.Closed):
            next(loader)
    finally:
        signal.signal(signal.SIGUSR1, previous)
