"""Helpers for the tests that drive the real `pixring` binary."""

import contextlib
import json
import os
import pty
import shlex
import shutil
import signal
import subprocess
import sys
import time
import uuid
from pathlib import Path

import pytest


def binary():
    found = os.environ.get("PIXRING_LAUNCHER") or shutil.which("pixring")
    if not found:
        pytest.fail("no pixring binary: put it on PATH, or set PIXRING_LAUNCHER")
    return os.path.abspath(found)


def environment(extra=None):
    ours = {"PIXRING_PYTHON": sys.executable, "OMP_NUM_THREADS": "1"}
    if "PYTHONPATH" in os.environ:  # some tests run in another folder
        folders = os.environ["PYTHONPATH"].split(os.pathsep)
        ours["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, folders))
    return {**os.environ, **ours, **(extra or {})}


def cli(*words, env=None, status=0, **options):
    done = subprocess.run(
        [binary(), *map(str, words)],
        env=environment(env),
        capture_output=True,
        text=True,
        timeout=100,
        **options,
    )
    assert done.returncode == status, done.stderr
    return done


def cli_json(command, *words, **options):
    return json.loads(cli(command, "--json", *words, **options).stdout)


def on_terminal(*words):
    """What the command writes to a terminal of its own."""
    ours, theirs = pty.openpty()
    with subprocess.Popen(
        [binary(), *map(str, words)],
        env=environment({"TERM": "xterm"}),
        stdin=theirs,
        stdout=theirs,
        stderr=theirs,
    ) as process:
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError):  # a terminal's end of file is EIO
            while chunk := os.read(ours, 65536):
                shown += chunk
    os.close(ours)
    assert process.returncode == 0, shown
    return shown.decode()


def python(code):
    return [sys.executable, "-c", code]


def python_line(code):
    return shlex.join(python(code))


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


class Job:
    """A `pixring run` under a name of its own, by which its processes can be found."""

    def __init__(self):
        self.name = f"test-{uuid.uuid4().hex[:12]}"
        self.process = None

    def words(self, words):
        return ["--name", self.name, "--memory", "16MiB", *map(str, words)]

    def run(self, *words, **options):
        return cli("run", *self.words(words), **options)

    def json(self, *words, **options):
        return cli_json("run", *self.words(words), **options)

    def start(self, *words):
        self.process = subprocess.Popen(
            [binary(), "run", *self.words(words)],
            env=environment(),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            process_group=0,
        )
        return self.process

    def descendants(self, called=None):
        found = []
        for folder in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                is_ours = (
                    f"PIXRING_NAME={self.name}\0".encode() in (folder / "environ").read_bytes()
                )
                if is_ours and called in (None, (folder / "comm").read_text().strip()):
                    found.append(int(folder.name))
        return found

    def has_segment(self):
        return any(self.name in entry for entry in os.listdir("/dev/shm"))

    def writers(self):
        return cli_json("info", self.name)["writers"] if self.has_segment() else 0

    def is_gone(self):
        return not self.descendants() and not self.has_segment()


@pytest.fixture(name="job")
def job_fixture():
    """A job that must leave no process and no segment."""
    job = Job()
    yield job
    was_clean = job.is_gone()
    for pid in job.descendants():
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    if job.process:
        job.process.kill()
        job.process.wait()
        job.process.stdout.close()
        job.process.stderr.close()
    if job.has_segment():
        subprocess.run([binary(), "rm", "--force", job.name], check=False)
    assert was_clean
