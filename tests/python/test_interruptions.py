"""An exception at any point of a call loses no step and no request, and doubles none."""

import _thread
import contextlib
import copy
import itertools
import os
import pickle
import signal
import subprocess
import sys
import warnings

import numpy as np
import pytest
from support import frame, in_thread, numbers, open_relay, play, python

import pixring


class Interrupt(BaseException):
    pass


def is_ours(code_frame):
    return code_frame.f_globals.get("__name__", "").startswith("pixring.")


def traced(point, call, action):
    """Run `action` before that bytecode of pixring's, as a signal could. False if it has fewer."""
    passed = itertools.count()

    def trace(code_frame, event, _):
        if not is_ours(code_frame):
            return None
        code_frame.f_trace_opcodes = True
        if event == "opcode" and next(passed) == point:
            action()
        return trace

    previous = sys.gettrace()
    sys._getframe().f_trace_opcodes = True  # Python 3.12 looks for this when tracing starts
    sys.settrace(trace)
    try:
        call()
    finally:
        sys.settrace(previous)
    return next(passed) > point


def interrupt(point, call):
    def action():
        raise Interrupt

    with contextlib.suppress(Interrupt):
        return traced(point, call, action)
    return True


def starve(point, call):
    """Fail that allocation of Python's. Some failures are absorbed, so it goes well past them."""
    hooks = pytest.importorskip("_testcapi", reason="this Python cannot fail its allocations")
    # NumPy reports some failed allocations as other errors.
    with contextlib.suppress(MemoryError, SystemError, TypeError):
        try:
            hooks.set_nomemory(point, point + 1)
            call()
        finally:
            hooks.remove_mem_hooks()
    return point < 150


every_fault = pytest.mark.parametrize("fault", [interrupt, starve])


def taker(loader, batches):
    """A call that stores one batch, with no step of its own that could fail after taking it."""
    place = len(batches)
    batches.append(None)

    def take():
        batches[place] = next(loader)

    return take


def steps_of(batches):
    return [i for batch in batches if batch is not None for i in batch.index[batch.mask].tolist()]


@every_fault
@pytest.mark.parametrize("prefetch", [0, 2])
@pytest.mark.parametrize("read", ["rollouts", "episodes"])
def test_every_queue_step_arrives_once_wherever_next_fails(make_ring, fault, read, prefetch):
    ring = make_ring(mode="queue")
    writer = ring.writer()
    loader = getattr(ring, read)(*(1, 2) * (read == "rollouts"), prefetch=prefetch, timeout=5)
    for point in itertools.count():
        # Episodes of two lengths, so that the shape of a batch changes too.
        written = play(writer, range(3), True) + play(writer, range(5), True)
        batches = []
        reached = fault(point, taker(loader, batches))
        while written[-1] not in steps_of(batches):
            batches.append(next(loader))
        assert steps_of(batches) == written
        assert all(numbers(b.obs) == b.action.tolist() for b in batches if b is not None)
        if not reached:
            break
    assert point > 100 and ring.stats()["delivered"] == ring.stats()["written"]


@every_fault
def test_every_step_of_two_mixed_queues_arrives_once_wherever_next_fails(make_ring, fault):
    rings = make_ring(mode="queue"), make_ring(mode="queue")
    writers = [ring.writer() for ring in rings]
    mixed = pixring.mix(*[ring.rollouts(1, 2, fields="index,mask", timeout=5) for ring in rings])
    for point in itertools.count():
        written, _ = (play(writer, range(3), True) for writer in writers)
        batches = []
        reached = fault(point, taker(mixed, batches))
        assert steps_of([batches[0] or next(mixed)]) == written * 2
        if not reached:
            break
    assert point > 100


@pytest.mark.parametrize("release", ["auto", "manual"])
@pytest.mark.parametrize("then", ["release", "close", "close in the handler"])
def test_a_batch_that_was_not_handed_over_goes_to_the_next_consumer(make_ring, release, then):
    ring = make_ring(mode="queue")
    writer = ring.writer()
    for point in itertools.count(0, 7):
        written, batches = play(writer, range(5)), []
        with ring.rollouts(1, 2, release=release) as loader:
            if then == "close in the handler":
                with contextlib.suppress(pixring.Closed):
                    reached = True
                    reached = traced(point, taker(loader, batches), loader.close)
            else:
                reached = interrupt(point, taker(loader, batches))
                getattr(loader, then)()
        with ring.rollouts(1, 2, timeout=0) as loader, pytest.raises(TimeoutError):
            batches.extend(loader)
        assert steps_of(batches) == written
        if not reached:
            break


def test_a_clear_drops_the_batch_that_was_not_handed_over(make_ring):
    ring = make_ring(mode="queue")
    writer, loader = ring.writer(), ring.rollouts(1, 2)
    play(writer, range(3))
    assert interrupt(100, lambda: next(loader))
    ring.clear()
    assert play(writer, range(3)) == steps_of([next(loader)])


def test_an_interrupted_sampler_keeps_its_seeded_order(make_ring):
    ring = make_ring()
    play(ring.writer(), range(100))
    calm, disturbed = ring.transitions(8, seed=1), ring.transitions(8, seed=1)
    for point in itertools.count():
        if not interrupt(point, lambda: next(disturbed)):
            break
        assert next(disturbed).index.tolist() == next(calm).index.tolist()


def test_a_gather_is_right_after_one_of_another_shape_was_interrupted(make_ring):
    ring = make_ring()
    play(ring.writer(), range(9))
    for point in itertools.count(0, 5):
        assert numbers(ring.gather([3]).obs) == [3]
        if not interrupt(point, lambda: ring.gather([1, 2])):
            break


@every_fault
def test_no_request_is_lost_wherever_next_fails(make_ring, fault):
    ring = make_ring()
    writer, server = ring.writer(), ring.server(1, timeout=5)
    for point in itertools.count():
        writer.reset(frame(point))
        with pytest.raises(TimeoutError):
            writer.act(0)
        requests = []
        reached = fault(point, taker(server, requests))
        request = requests[0] or next(server)
        request.reply(numbers(request.obs))
        assert writer.act(5) == point % 256
        if not reached:
            break


def test_a_new_server_gets_an_unanswered_request_and_a_second_reply_is_ignored(make_ring):
    ring = make_ring()
    writer = ring.writer()
    writer.reset(frame(0))
    with pytest.raises(TimeoutError):
        writer.act(0)
    with ring.server(1, timeout=5) as server:
        next(server)
    request = next(ring.server(1, timeout=5))
    request.reply([1])
    request.reply([2])
    assert writer.act(5) == 1


@pytest.mark.parametrize("how", ["for", "next"])
def test_every_queue_step_arrives_once_under_real_signals(make_ring, how):
    ring = make_ring(mode="queue", capacity=20_000)
    written = play(ring.writer(), range(20_001))
    ring.shutdown()
    loader, batches, caught, armed = ring.rollouts(1, 1, fields=["index", "mask"]), [], 0, False

    def handler(*_):
        nonlocal armed
        if armed:
            armed = False
            raise Interrupt

    pester = "import os, signal, sys, time\nprint(flush=True)\nwhile True:\n"
    pester += "    os.kill(int(sys.argv[1]), signal.SIGUSR1); time.sleep(1e-4)"
    previous = signal.signal(signal.SIGUSR1, handler)
    try:
        with python(pester, os.getpid()) as process:
            process.stdout.readline()
            while len(ring) or not caught:
                try:
                    armed = True
                    for batch in loader if how == "for" else ():
                        batches.append(batch)
                    with contextlib.suppress(StopIteration):
                        while True:
                            batches += [next(loader)]
                    armed = False
                except Interrupt:
                    caught += 1
    finally:
        signal.signal(signal.SIGUSR1, previous)
    assert steps_of(batches) == written and ring.stats()["delivered"] == len(written)


def lose_to_a_signal(loader):
    """The signal comes after the loader's call has ended, and is handled before the store."""
    with pytest.raises(KeyboardInterrupt):
        _ = next(zip(loader, map(_thread.interrupt_main, [signal.SIGINT]), strict=False))


@pytest.mark.parametrize("release", ["auto", "manual"])
@pytest.mark.parametrize("then", ["next", "release", "close"])
def test_a_batch_that_a_signal_took_before_the_assignment_comes_again(queue, release, then):
    loader = queue.rollouts(1, 2, release=release)
    next(loader)
    lose_to_a_signal(loader)
    assert queue.stats()["delivered"] == 2
    if then != "next":
        getattr(loader, then)()
    loader = queue.rollouts(1, 2) if loader.closed else loader
    batch = next(loader)
    assert (steps_of([batch]), queue.stats()["delivered"]) == ([2, 3], 4)
    for twin in (copy.deepcopy(batch), pickle.loads(pickle.dumps(batch))):
        assert steps_of([twin]) == [2, 3]


def test_a_request_that_a_signal_took_before_the_assignment_comes_again(make_ring):
    ring = make_ring()
    writer, server = ring.writer(), ring.server(1, timeout=5)
    writer.reset(frame(0))
    with pytest.raises(TimeoutError):
        writer.act(0)
    lose_to_a_signal(server)
    next(server).reply([7])
    assert writer.act(5) == 7


def test_a_batch_that_its_user_failed_on_does_not_come_again(queue):
    loader = queue.rollouts(1, 2)
    with pytest.raises(TypeError):
        int(next(loader))
    assert steps_of([next(loader)]) == [2, 3]


@every_fault
@pytest.mark.parametrize("kind", ["single", "next_step", "same_step"])
def test_a_writer_tells_whether_a_failed_call_stored_its_step(make_ring, fault, kind):
    ring = make_ring(capacity=10_000)
    single = kind == "single"
    writer = ring.writer() if single else ring.vector_writer(2, kind)
    obs = frame(0).tolist() if single else np.stack([frame(0)] * 2)
    writer.reset(obs)
    for point in itertools.count():
        arguments = (point, obs, 0) if single else ([point] * 2, obs, [0, 0])
        reached = fault(point, lambda: writer.step(*arguments))  # noqa: B023
        if writer.completed == point:
            writer.step(*arguments)
        if not reached:
            break
    actions = ring.gather(range(len(ring))).action
    assert actions.tolist() == np.arange(point + 1).repeat(1 if single else 2).tolist()


@pytest.mark.parametrize("vector", [False, True])
def test_a_warning_that_is_an_error_comes_before_the_step_is_stored(make_ring, vector):
    ring = make_ring(capacity=20_000, memory="1MiB", codec="raw", streams=1)
    writer = ring.vector_writer(1, "next_step") if vector else ring.writer()
    obs, zero = (frame(0)[None], [0]) if vector else (frame(0), 0)
    writer.reset(obs)
    with warnings.catch_warnings(action="error"), pytest.raises(RuntimeWarning, match="memory"):
        for stored in range(20_000):  # noqa: B007
            writer.step(zero, obs, zero)
    assert ring.stats()["written"] == stored


def test_a_relayed_packet_is_written_whole_when_warnings_are_errors(make_ring):
    source = make_ring(mode="queue", capacity=10_000)
    target = make_ring(capacity=20_000, memory="1MiB", codec="raw", streams=1)
    play(source.writer(), range(10_001))
    exporter, importer = open_relay(source, target)
    with warnings.catch_warnings(action="error"):
        assert importer.write(exporter.next()) == 10_000
    with pytest.warns(RuntimeWarning, match="memory"):
        target.stats()


def test_a_packet_that_found_no_memory_is_offered_again(make_ring):
    source, target = make_ring(mode="queue"), make_ring()
    writer, (exporter, importer) = source.writer(), open_relay(source, target)
    for point in range(8):
        play(writer, range(3))
        packets = [None]

        def take(packets=packets):
            packets[0] = exporter.next(1, 0)

        starve(point, take)
        assert importer.write(packets[0] or exporter.next(1, 0)) == 2


def test_an_interrupted_pull_is_finished_by_the_next(make_ring):
    ring, weights = make_ring(), {"w": np.zeros(1)}
    for point in itertools.count():
        version = ring.publish({"w": np.full(1, point)})
        reached = interrupt(point, lambda: ring.pull(weights))
        ring.pull(weights)
        assert (ring.version, weights["w"][0]) == (version, point)
        if not reached:
            break


def test_a_loader_that_failed_to_open_does_not_keep_the_queue(make_ring, monkeypatch):
    ring = make_ring(mode="queue")
    with monkeypatch.context() as patch, pytest.raises(TypeError) as kept:
        patch.setattr("pixring.read._loader.Outputs", None)
        ring.rollouts(1, 2)
    ring.rollouts(1, 2).close()
    assert kept.traceback


def test_a_vector_step_that_timed_out_takes_only_the_same_data(make_ring):
    ring = make_ring(mode="queue", capacity=3)
    writer = ring.vector_writer(2, "same_step", timeout=0)
    obs, info = np.stack([frame(1)] * 2), {"final_obs": [None, frame(9)]}
    in_thread(lambda: (writer.reset(obs), writer.step([0, 1], obs, [0, 0]))).result(20)
    with pytest.raises(TimeoutError):
        writer.step([2, 3], obs, [0, 0], [False, True], None, info)
    with ring.rollouts(1, 1) as loader:
        actions = [next(loader).action.item() for _ in range(3)]
        loader.release()
        with pytest.raises(ValueError, match=r"[Rr]epeat"):
            writer.step([4, 5], obs, [0, 0])
        # Equal values are the same call, though they are in other arrays.
        index = writer.step(np.array([2, 3]), obs.copy(), (0, 0), [0, 1], None, info)
        last = next(loader)
    assert (index.tolist(), writer.completed) == ([2, 3], 2)
    assert ([*actions, last.action.item()], numbers(last.last_obs)) == ([0, 1, 2, 3], [9])


# release="manual"


@pytest.fixture
def queue(make_ring):
    ring = make_ring(mode="queue")
    play(ring.writer(), range(7))
    return ring


def hold_second_batch(ring):
    loader = ring.rollouts(1, 2, release="manual")
    next(loader)
    loader.release()
    next(loader)
    return loader


def next_consumers_first_step(ring):
    with ring.rollouts(1, 2, timeout=20) as loader:
        return next(loader).index[0, 0]


@pytest.mark.parametrize("block", ["loader", "ring"])
@pytest.mark.parametrize("exception", [RuntimeError, KeyboardInterrupt, SystemExit])
def test_an_exception_that_leaves_a_block_keeps_unreleased_steps(queue, block, exception):
    ring = pixring.Ring.open(queue.name)
    loader = hold_second_batch(ring)
    with pytest.raises(exception), loader if block == "loader" else ring:
        raise exception
    assert loader.closed and next_consumers_first_step(queue) == 2


def test_a_loader_that_is_dropped_keeps_unreleased_steps(queue):
    hold_second_batch(queue)
    assert next_consumers_first_step(queue) == 2


@pytest.mark.parametrize("what", ["loader", "ring"])
@pytest.mark.parametrize("how", ["with", "close", "finally"])
def test_a_clean_or_explicit_close_releases(queue, what, how):
    ring = pixring.Ring.open(queue.name)
    loader = hold_second_batch(ring)
    closed = loader if what == "loader" else ring
    with contextlib.suppress(Interrupt), closed if how == "with" else contextlib.closing(closed):
        if how == "finally":
            raise Interrupt
    assert next_consumers_first_step(queue) == 4


CONSUME = """
import ctypes, multiprocessing, signal, sys, pixring

def consume():
    global loader
    loader = pixring.Ring.open(sys.argv[1]).rollouts(1, 2, release="manual")
    next(loader), loader.release(), next(loader), print("held", flush=True)
    exec(sys.argv[3])

if sys.argv[2] == "script":
    consume()
else:
    multiprocessing.get_context("fork").Process(target=consume).start()
"""


@pytest.mark.parametrize(
    ("how", "ending"),
    [
        ("script", "sys.exit(1)"),
        ("script", "signal.raise_signal(signal.SIGINT)"),
        ("script", "ctypes.pythonapi.Py_IncRef(ctypes.py_object(loader))"),
        ("fork", "sys.exit()"),
        ("fork", "raise KeyboardInterrupt"),
    ],
)
def test_the_end_of_a_process_keeps_unreleased_steps(queue, how, ending):
    with python(CONSUME, queue.name, how, ending, stderr=subprocess.DEVNULL) as process:
        assert process.stdout.read() == "held\n"
        process.wait()
    assert next_consumers_first_step(queue) == 2


@pytest.mark.parametrize("read", ["epochs", "rollouts"])
def test_a_lost_batch_comes_again_as_it_was_before_the_caller_changed_it(make_ring, read):
    ring = make_ring(mode="queue")
    play(ring.writer(), range(9))
    loader = ring.rollouts(1, 4) if read == "rollouts" else ring.transitions(4, epochs=1)
    seen = []

    def spoil(batch):
        seen.append(batch.index.tolist())
        batch.index[...] = -5
        return batch

    with pytest.raises(ZeroDivisionError):
        print(spoil(next(loader)), 1 / 0)
    assert next(loader).index.tolist() == seen[0]
