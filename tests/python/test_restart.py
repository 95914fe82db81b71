"""A job that is killed whole starts again on its kept ring, as if for the first time."""

import contextlib
import os
import signal
from pathlib import Path

import pytest
from support import FRAME, NUMBER, frame, in_thread, numbers, play, python, unique_name, wait_until

import pixring

OLD_JOB = """
import os, sys, time
import numpy as np
import pixring

ring = pixring.Ring.open(path=sys.argv[1])
ready, tell = os.pipe()
if os.fork() == 0:
    writers = [ring.writer() for _ in range(2)]
    for writer in writers:
        writer.reset(np.zeros((16, 16), np.uint8))
        writer.step(0, np.zeros((16, 16), np.uint8), 0.0)
    os.write(tell, b"x")
    time.sleep(100)
os.read(ready, 1)
queue = ring.stats()["mode"] == "queue"
readers = [ring.rollouts(2, 1) if queue else ring.transitions(1), ring.server(1)]
next(readers[0])
ring.publish({"w": np.zeros(1)})
print("running", flush=True)
time.sleep(100)
"""

SHORT = 0.15  # longer than a slice of a wait, so that each looks for its peer
MODES = {"replay": {}, "ratio": {"replay_ratio": 1}, "queue": {"mode": "queue"}}


@pytest.fixture
def kept(tmp_path):
    """Opens or creates kept rings on disk, and drops their names after the test."""
    rings = []

    def open_or_create(file="ring", **options):
        options = {"capacity": 8, "keep": True, "exist_ok": True, **options}
        rings.append(pixring.Ring(FRAME, NUMBER, path=tmp_path / file, **options))
        names.add(rings[-1].name)
        return rings[-1]

    names = set()
    yield open_or_create
    for ring in rings:
        ring.close()
    for name in names:
        forget_name(name)


def forget_name(name):
    """What another node sees: the file, and nothing in /dev/shm."""
    with contextlib.suppress(FileNotFoundError):
        os.unlink(f"/dev/shm/pixring.{name}")


def run_and_kill_a_job(path):
    with python(OLD_JOB, path, start_new_session=True) as job:
        assert job.stdout.readline() == "running\n"
        os.killpg(job.pid, signal.SIGKILL)
        assert job.stdout.read() == ""
    # The pipe may close before the ring does.
    wait_until(lambda: not has_live_member(job.pid))


def has_live_member(group):
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            state, _, process_group = stat.read_text().rpartition(")")[2].split()[:3]
            if int(process_group) == group and state not in "ZX":
                return True
    return False


@pytest.fixture(params=["reopened", "resumed by an onlooker"])
def restarted(request, kept):
    def restart(mode):
        ring = kept(**MODES[mode])
        path = ring.path
        if request.param == "reopened":
            ring.close()
        run_and_kill_a_job(path)
        if request.param == "reopened":
            return kept(**MODES[mode])
        ring.resume()
        return ring

    return restart


@pytest.mark.parametrize("mode", MODES)
def test_a_learner_that_starts_first_waits_for_its_collectors(restarted, mode):
    ring = restarted(mode)
    if mode == "queue":
        loader = ring.rollouts(1, 4, timeout=SHORT)
        assert [next(loader).mask.sum() for _ in range(2)] == [1, 1]  # never released
    else:
        loader = ring.transitions(1, min_steps=4, timeout=SHORT)
    for waiting in loader, ring.server(1, timeout=SHORT):
        with pytest.raises(TimeoutError):
            next(waiting)
    in_thread(play, ring.writer(), range(5 if mode == "queue" else 3)).result(20)
    assert len(next(loader)) == 1


@pytest.mark.parametrize("mode", MODES)
def test_a_collector_that_starts_first_waits_for_its_learner(restarted, mode):
    ring = restarted(mode)
    writer = ring.writer(SHORT)
    writer.reset(frame(0))
    model = {}
    assert ring.pull(model) == 1
    with pytest.raises(TimeoutError):
        ring.pull(model, wait=True, timeout=SHORT)
    with pytest.raises(TimeoutError):
        writer.act()
    with pytest.raises(TimeoutError) if mode == "queue" else contextlib.suppress(TimeoutError):
        play(writer, range(20))


def test_writers_run_free_until_the_new_job_has_a_loader(kept):
    with kept(replay_ratio=1) as ring:
        path = ring.path
    run_and_kill_a_job(path)
    assert len(play(kept(replay_ratio=1).writer(0), range(50))) == 49


@pytest.mark.parametrize("restart", ["reopen", "load"])
def test_per_stream_waits_for_every_stream_of_the_new_job(kept, tmp_path, restart):
    with kept(mode="queue") as old:
        old.vector_writer(2, "disabled").close()
        old.save(tmp_path / "snapshot")
    with (
        kept(mode="queue")
        if restart == "reopen"
        else pixring.Ring.load(tmp_path / "snapshot") as ring
    ):
        loader = ring.rollouts(2, 2, per_stream=True, timeout=0)
        first = ring.writer()
        play(first, range(3))
        with pytest.raises(TimeoutError):
            next(loader)
        play(ring.writer(), range(3))
        assert next(loader).mask.all()


def test_a_death_within_the_new_job_is_still_reported(kept):
    ring = kept()
    run_and_kill_a_job(ring.path)
    with pytest.raises(pixring.WriterDied):
        next(kept().transitions(1, min_steps=4))


def held(ring):
    return numbers(ring.gather(range(len(ring))).obs)


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize("another_node", [False, True])
def test_exist_ok_opens_the_file_at_its_path(kept, named, another_node):
    name = unique_name() if named else None
    with kept(name=name) as ring:
        play(ring.writer(), [5, 6, 7])
        first_name = ring.name
    if another_node:
        forget_name(first_name)
    ring = kept(name=name)
    assert held(ring) == [5, 6]
    with pixring.Ring.open(first_name) as by_name:
        assert by_name.path == ring.path


def test_the_path_decides_which_ring_a_name_means(kept, tmp_path):
    name = unique_name()
    for file, first in ("a", 1), ("b", 2):
        with kept(file, name=name) as ring:
            assert len(ring) == 0
            play(ring.writer(), [first, 9])
    for file, first in ("a", 1), ("b", 2):
        with kept(file, name=name) as ring, pixring.Ring.open(name) as by_name:
            assert held(ring) == held(by_name) == [first]


def test_a_name_in_use_at_another_path_is_refused(kept, tmp_path):
    name = unique_name()
    kept("b").close()
    in_use = kept("a", name=name)
    for file in "b", "c":
        with pytest.raises(FileExistsError, match=name):
            kept(file, name=name)
    assert sorted(os.listdir(tmp_path)) == ["a", "b"]
    with pixring.Ring.open(name) as by_name:
        assert by_name.path == in_use.path


def test_exist_ok_checks_the_spaces_of_the_file(kept, tmp_path):
    kept().close()
    with pytest.raises(ValueError, match="same spaces"):
        pixring.Ring(NUMBER, NUMBER, capacity=8, path=tmp_path / "ring", keep=True, exist_ok=True)
