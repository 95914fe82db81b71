"""A job is killed outright, and `pixring run` starts it again on its kept ring."""

import contextlib
import fcntl
import json
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
from launcher_support import (
    await_line,
    binary,
    cli,
    job_fixture,  # noqa: F401
    python,
    python_line,
    wait_until,
)

import pixring

FRAME = pixring.Array((2,), "uint8")
ACTION = pixring.Array((), "int64")

# Each side makes the calls that wait for the other. In the second job, the side that is early must
# see one of them time out, as on a first start, before the other side so much as connects.
SIDE = """
import itertools, time, numpy as np, pixring
from pathlib import Path
side, mode, early = {side!r}, {mode!r}, {early!r}
while early not in (None, side) and not Path("waited").exists():
    time.sleep(0.01)
options = {{"queue": {{"mode": "queue"}}, "ratio": {{"replay_ratio": 1}}}}.get(mode, {{}})
spaces = pixring.Array((2,), "uint8"), pixring.Array((), "int64")
ring = pixring.connect(*spaces, capacity=8 if mode == "queue" else 100, keep=True, **options)

def patiently(call):
    while not Path("stepped").exists():
        try:
            return call()
        except TimeoutError:
            Path("waited").touch()

def collect():
    writer, model = ring.writer(timeout=0.3), {{"w": np.zeros(1)}}
    patiently(lambda: writer.reset([0, 0]))
    if mode == "weights":
        ring.pull(model)
        patiently(lambda: ring.pull(model, wait=True, timeout=0.3))
    for count in itertools.count(1):
        action = patiently(writer.act) if mode == "server" else 0
        patiently(lambda: writer.step(action, [1, 1], 0.0))
        if count == 20:
            Path("waited").touch()  # in some modes, nothing makes a writer wait
            Path("stepped" if early else "running").touch()
            time.sleep(100)

def learn():
    if mode == "server":
        loader = ring.server(1, timeout=0.3)
    elif mode == "queue":
        loader = ring.rollouts(1, 2, timeout=0.3)
    else:
        least = 21 if early else 1  # the first job wrote 20
        loader = ring.transitions(2, timeout=0.3, min_steps=least if mode == "replay" else 1)
    while not Path("stepped").exists():
        if mode == "weights":
            ring.publish({{"w": np.ones(1)}})
            Path("waited").touch()  # nor does a publisher wait
            time.sleep(0.01)
        elif mode == "server":
            patiently(lambda: next(loader).reply([1]))
        else:
            patiently(lambda: next(loader))

collect() if side == "collector" else learn()
"""


def sides(mode, early=None):
    learner, collector = (
        SIDE.format(side=side, mode=mode, early=early) for side in ("learner", "collector")
    )
    return ["-n", 1, "--grace", 0.2, "--learner", python_line(learner), "--", *python(collector)]


def kill_every_process(job):
    """As a scheduler does. They are stopped first, so that none sees another die."""
    victims = [job.process.pid, *job.descendants()]
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in victims:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)
    job.process.communicate()
    wait_until(lambda: not job.descendants())


@pytest.mark.parametrize("early", ["collector", "learner"])
@pytest.mark.parametrize("mode", ["replay", "ratio", "queue", "server", "weights"])
def test_killed_job_restarts_as_if_it_were_the_first(job, tmp_path, mode, early):
    process = job.start(*sides(mode), cwd=tmp_path)
    wait_until(lambda: (tmp_path / "running").exists() or process.poll() is not None)
    kill_every_process(job)
    (tmp_path / "waited").unlink(missing_ok=True)

    result = job.json(*sides(mode, early), cwd=tmp_path)
    assert (result["restarts"], result["written"]) == (0, 20)
    cli("rm", job.name)


KEPT = """
import os, pixring
ring = pixring.connect(pixring.Array((2,), "uint8"), pixring.Array((), "int64"), keep=True, {})
with ring.writer() as writer:
    writer.add([0, 0], 0, 0.0, [1, 1], False, False)
"""


def test_restart_waits_for_the_old_jobs_processes_to_go(job):
    with pixring.Ring(FRAME, ACTION, memory="16MiB", name=job.name, keep=True):
        process = job.start("--json", "-n", 1, "--", *python(KEPT.format("")))
        assert "waiting" in process.stderr.readline()
    output, errors = process.communicate()
    assert process.returncode == 0, errors
    assert json.loads(output)["written"] == 1
    cli("rm", job.name)


def test_restart_at_once_after_the_launchers_group_is_killed(job):
    lingering = "import signal, time; signal.signal(signal.SIGTERM, signal.SIG_IGN); time.sleep(99)"
    process = job.start("-n", 1, "--", *python(KEPT.format("") + "print('written')\n" + lingering))
    await_line(process.stdout, "written")
    os.killpg(process.pid, signal.SIGKILL)
    assert job.json("-n", 1, "--", *python(KEPT.format("")))["steps"] == 2
    cli("rm", job.name)


def test_ring_on_disk_that_was_left_shut_down_goes_on_in_another_node(job, tmp_path):
    path = str(tmp_path / "kept.ring")
    with pixring.Ring(FRAME, ACTION, memory="16MiB", name=job.name, keep=True, path=path) as ring:
        ring.writer().add([0, 0], 0, 0.0, [1, 1], False, False)
        ring.shutdown()
    Path(f"/dev/shm/pixring.{job.name}").unlink()  # the new node has never seen its name
    result = job.json("-n", 2, "--", *python(KEPT.format(f"path={path!r}")))
    assert (result["written"], result["steps"], result["restarts"]) == (2, 3, 0)
    cli("rm", job.name)


def test_the_name_of_a_ring_whose_folder_became_a_file_is_swept(job, tmp_path):
    (folder := tmp_path / "node").mkdir()
    with pixring.Ring(FRAME, ACTION, memory="16MiB", name=job.name, path=folder / "ring"):
        shutil.rmtree(folder)
        folder.touch()
    pixring.Ring(FRAME, ACTION, capacity=8).close()
    assert not job.has_segment()


def test_a_kept_ring_is_removed_while_another_process_sweeps_the_idle_rings(job):
    pixring.Ring(FRAME, ACTION, memory="16MiB", name=job.name, keep=True).close()
    with open(f"/dev/shm/pixring.{job.name}", "r+b") as segment:
        fcntl.lockf(segment, fcntl.LOCK_EX, 1)  # as a sweep does
        removal = subprocess.Popen([binary(), "rm", job.name])
        time.sleep(0.1)
    assert removal.wait() == 0
