"""pixring.Collectors. Most cases fork, which costs no imports."""

import gc
import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from support import exists, frame, is_running, play, python, unique_name, wait_until

import pixring

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def forked(ring, collect, n=1, *args, **options):
    return pixring.Collectors(ring, collect, n, args, start_method="fork", **options)


def told(name):
    return int(os.environ[f"PIXRING_{name}"])


def write_for_ever(ring):
    writer = ring.writer()
    while True:
        writer.add(frame(0), os.getpid(), 0, frame(1), True)


def writing_pids(ring, count):
    wait_until(lambda: len(ring.streams()) == count, 60)
    return [stream["pid"] for stream in ring.streams()]


@pytest.mark.parametrize("start_method", ["spawn", "forkserver", "fork"])
def test_each_collector_runs_a_closure_and_returns_its_result(make_ring, monkeypatch, start_method):
    pytest.importorskip("cloudpickle")
    for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    ring, image = make_ring(), frame(3)

    def collect(ring, base):
        rank = int(os.environ["PIXRING_RANK"])
        ring.writer().add(image, base + rank, 0, image, True)
        return rank, os.environ["PIXRING_WORKERS"], os.environ["OMP_NUM_THREADS"]

    with pixring.Collectors(ring, collect, 2, (10,), start_method=start_method) as collectors:
        assert collectors.join(60) == [(0, "2", "1"), (1, "2", "1")]
    assert sorted(ring.gather([0, 1]).action) == [10, 11]
    assert collectors.stats()[1] == {
        "rank": 1,
        "state": "finished",
        "relayed": False,
        "steps_relayed": 0,
        "bytes_relayed": 0,
        "restarts": 0,
        "error": None,
    }
    assert "PIXRING_RANK" not in os.environ


@pytest.mark.parametrize("ending", ["close", "shutdown", "drop"])
def test_workers_that_wait_for_room_end_with_no_death(make_ring, caplog, ending):
    ring = make_ring(mode="queue", capacity=10)
    collectors = forked(ring, write_for_ever, 2)
    pids = writing_pids(ring, 2)
    with pytest.raises(TimeoutError, match="collector 0 is still running"):
        collectors.join(0)
    if ending == "close":
        collectors.close()
    elif ending == "shutdown":
        ring.shutdown()
        assert collectors.join(60) == [None, None]
    else:
        del collectors
        gc.collect()
    assert not any(map(is_running, pids))
    stats = ring.stats()
    assert (stats["writers"], stats["writers_died"]) == (0, 0)
    assert stats["shut_down"] == (ending == "shutdown")
    assert ("was dropped" in caplog.text) == (ending == "drop")


def test_an_interrupted_join_can_be_repeated(make_ring):
    ring = make_ring(mode="queue", capacity=10)
    with forked(ring, write_for_ever) as collectors:
        writing_pids(ring, 1)
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
            collectors.join()
        with pytest.raises(TimeoutError):
            collectors.join(0)
    assert collectors.stats()[0]["error"] is None


def test_a_forked_collector_can_start_collectors_of_its_own(make_ring):
    with forked(make_ring(), lambda ring: forked(ring, lambda _: 7).join(30)) as collectors:
        assert collectors.join(30) == [[7]]


def test_close_kills_a_worker_that_ignores_the_ring(make_ring):
    ring = make_ring()
    with forked(ring, lambda ring: (ring.writer(), time.sleep(600))):
        pids = writing_pids(ring, 1)
    assert not any(map(is_running, pids))


def fail_after_a_step(ring):
    play(ring.writer(), [told("RESTARTS"), 9], terminated=True)
    raise KeyError("no such level")


def test_the_learner_gets_the_error_when_no_collector_is_left(make_ring):
    ring = make_ring(mode="queue", capacity=100)
    collectors = forked(ring, fail_after_a_step, 2, max_restarts=1)
    assert sorted(step.action[0] for step in ring.episodes(timeout=60)) == [0, 0, 1, 1]
    with pytest.raises(pixring.WriterDied, match=r"(?s)2 of 2.*fail_after_a_step.*no such level"):
        collectors.close()
    assert [(each["state"], each["restarts"]) for each in collectors.stats()] == [("failed", 1)] * 2


def test_the_others_go_on_when_some_collectors_fail_and_close_says_so(make_ring):
    ring = make_ring(mode="queue", capacity=10)
    collectors = forked(ring, lambda r: os._exit(3) if told("RANK") else write_for_ever(r), 4)
    with pytest.raises(pixring.WriterDied, match="3 of 4 collectors failed"), collectors:
        wait_until(lambda: [each["state"] for each in collectors.stats()].count("failed") == 3)
        assert len(list(zip(range(30), ring.episodes(timeout=60), strict=False))) == 30
        assert "exited with status 3" in collectors.stats()[1]["error"]
        assert "__main__" not in collectors.stats()[1]["error"]


def test_a_read_waits_for_a_killed_collector_to_restart(make_ring):
    def die_once(ring):
        play(writer := ring.writer(), [told("RESTARTS"), 9], terminated=True)
        if writer.stream == 0:
            os.kill(os.getpid(), signal.SIGKILL)

    ring = make_ring(mode="queue", capacity=100)
    with forked(ring, die_once, max_restarts=-1) as collectors:
        episodes = ring.episodes(timeout=60)
        assert [next(episodes).action[0] for _ in range(2)] == [0, 1]
        collectors.join(60)
    assert (ring.stats()["writers_died"], collectors.stats()[0]["restarts"]) == (1, 1)
    assert "signal 9" in collectors.stats()[0]["error"]


LEARNER = """
import os, sys, time, pixring
number = pixring.Array((), "int64")
ring = pixring.Ring(number, number, mode="queue", capacity=5, name=sys.argv[1])
def collect(ring):
    writer = ring.writer()
    while True:
        writer.add(0, 0, 0, 0)
collectors = pixring.Collectors(ring, collect, 2, start_method=sys.argv[2])
while len(ring.streams()) < 2:
    time.sleep(0.01)
print(*(stream["pid"] for stream in ring.streams()), flush=True)
exec(input())
"""


@pytest.mark.parametrize(
    ("ending", "start_method", "status"),
    [
        ("pass", "fork", 0),
        ("raise KeyError", "fork", 1),
        ("os.killpg(0, 2); time.sleep(60)", "spawn", -signal.SIGINT),
        ("os.kill(os.getpid(), 9)", "spawn", -signal.SIGKILL),
        ("os.kill(os.getpid(), 9)", "fork", -signal.SIGKILL),
    ],
)
def test_nothing_outlives_a_learner_that_never_closes_them(ending, start_method, status):
    pytest.importorskip("cloudpickle")
    name = unique_name()
    with python(LEARNER, name, start_method, process_group=0, stderr=subprocess.PIPE) as learner:
        pids = list(map(int, learner.stdout.readline().split()))
        errors = learner.communicate(ending + "\n", timeout=60)[1]
    assert (learner.returncode, len(pids)) == (status, 2)
    assert errors.count("Traceback") == (status in (1, -signal.SIGINT)) and "dropped" not in errors
    wait_until(lambda: not any(map(is_running, pids)))
    assert not [entry for entry in os.listdir("/dev/shm") if name in entry] and not exists(name)


def test_a_script_with_no_main_guard_is_told_to_add_one(tmp_path):
    (tmp_path / "script.py").write_text("""
import pixring
number = pixring.Array((), "int64")
pixring.Collectors(pixring.Ring(number, number, capacity=5), print, 1).join()
""")
    done = subprocess.run([sys.executable, tmp_path / "script.py"], capture_output=True, timeout=60)
    assert done.returncode == 1 and b"__name__ == '__main__'" in done.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("change", "kind", "message"),
    [
        ({"ring": "name"}, TypeError, "ring must be"),
        ({"collect": None}, TypeError, "collect must be"),
        ({"args": "Pong"}, TypeError, "args must be a tuple"),
        ({"args": [threading.Lock()]}, TypeError, "cannot be sent to a worker"),
        ({"n": 0}, ValueError, "n must"),
        ({"n": 5000}, ValueError, "n=5000"),
        ({"max_restarts": -2}, ValueError, "max_restarts"),
        ({"start_method": "thread"}, ValueError, "start_method"),
    ],
)
def test_bad_arguments_are_refused_by_name(make_ring, change, kind, message):
    with pytest.raises(kind, match=message):
        pixring.Collectors(**{"ring": make_ring(), "collect": print, "n": 2} | change)


def test_stats_average_the_last_hundred_finished_episodes(make_ring):
    def means():
        return [
            ring.stats()[key] for key in ("recent_episodes", "episode_return", "episode_length")
        ]

    ring = make_ring()
    writer, other = ring.writer(), ring.vector_writer(2, "next_step")
    play(writer, range(9))  # cut short by the next reset, so its return is not known
    assert means() == [0, None, None]
    play(writer, range(3), terminated=True)
    play(writer, range(5), truncated=True)
    assert means() == [2, 3, 3]
    frames = np.stack([frame(0)] * 2)
    other.reset(frames)
    for _ in range(100):  # every other step is a reset, whose reward belongs to no episode
        other.step([0, 0], frames, [-1, -4], [True, True])
    assert means() == [100, -2.5, 1]
    writer.add(frame(0), 0, 0.0, frame(1), True)
    assert means() == [100, pytest.approx(-2.49), 1]


def test_a_forked_worker_never_finalizes_its_parents_garbage(make_ring):
    finalized = []

    class Cycle:
        def __del__(self):
            finalized.append(os.getpid())

    def collect(ring):
        gc.collect()
        return gc.isenabled(), finalized

    gc.collect()
    cycle = Cycle()
    cycle.itself = cycle
    gc.collect()  # into the oldest generation, where it stays until the worker looks
    del cycle
    with forked(make_ring(), collect) as collectors:
        assert collectors.join(20) == [(True, [])]
