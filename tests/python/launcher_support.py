"""Helpers for the tests that drive the real `pixring` binary."""

import contextlib
import ctypes
import errno
import json
import os
import pty
import shlex
import shutil
import signal
import struct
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


def on_terminal(*words, until=None):
    """What the command writes to a terminal of its own. It is stopped once `until` appears."""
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
                if until and until.encode() in shown:
                    process.terminate()
    os.close(ours)
    assert process.returncode == (128 + signal.SIGTERM if until else 0), shown
    return shown.decode()


def python(code):
    return [sys.executable, "-c", code]


def python_line(code):
    return shlex.join(python(code))


def refusing(call):
    """A preexec_fn after which this x86-64 system call fails, as under a container's filter."""
    load, jump_if, give, allow, fail = 0x20, 0x15, 0x06, 0x7FFF0000, 0x50000 | errno.EPERM
    rules = [(load, 0, 0, 0), (jump_if, 0, 1, call), (give, 0, 0, fail), (give, 0, 0, allow)]
    program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
    prctl, word = ctypes.CDLL(None).prctl, ctypes.c_ulong
    no_new_privileges, set_seccomp, filtered = 38, 22, 2

    def install():
        header = struct.pack("HP", len(rules), ctypes.addressof(program))
        assert prctl(no_new_privileges, word(1), word(0), word(0), word(0)) == 0
        assert prctl(set_seccomp, word(filtered), header) == 0

    if os.uname().machine != "x86_64":
        pytest.skip("the system call's number is x86-64's")
    return install


def await_line(pipe, phrase):
    return next(line for line in pipe if phrase in line)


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

    def start(self, *words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options):
        self.process = subprocess.Popen(
            [binary(), "run", *self.words(words)],
            env=environment(),
            stdout=stdout,
            stderr=stderr,
            text=True,
            process_group=0,
            **options,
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
        for pipe in filter(None, [job.process.stdin, job.process.stdout, job.process.stderr]):
            pipe.close()
    if job.has_segment():
        subprocess.run([binary(), "rm", "--force", job.name], check=False)
    assert was_clean
