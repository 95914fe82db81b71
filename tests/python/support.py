"""Shared by the core tests. A number stands for a frame filled with that number."""

import contextlib
import subprocess
import sys
import threading
import time
import uuid
from concurrent.futures import Future
from pathlib import Path

import numpy as np

import pixring
from pixring import _core
from pixring.ring._ring import attachment_of

FRAME = pixring.Array((16, 16), "uint8")
NUMBER = pixring.Array((), "int64")


def frame(number):
    return np.full(FRAME.shape, number % 256, np.uint8)


def numbers(frames):
    """The number that each frame is filled with."""
    frames = np.asarray(frames)
    assert (frames == frames[..., :1, :1]).all()
    return frames[..., 0, 0].tolist()


def play(writer, frames, terminated=False, truncated=False):
    """One episode through these frames. Each action is the frame that it was taken at."""
    frames = list(frames)
    writer.reset(frame(frames[0]))
    index = []
    for i in range(1, len(frames)):
        ends = i == len(frames) - 1
        flags = terminated and ends, truncated and ends
        index.append(writer.step(frames[i - 1], frame(frames[i]), 1.0, *flags))
    return index


def unique_name():
    return f"test-{uuid.uuid4().hex[:12]}"


def exists(name):
    try:
        pixring.Ring.open(name).close()
    except FileNotFoundError:
        return False
    return True


def open_relay(source, target):
    """An exporter of one ring and an importer into another, as the Ray adapter makes them."""
    exporter = _core.open_exporter(attachment_of(source).handle)
    return exporter, _core.open_importer(attachment_of(target).handle)


def in_thread(function, *arguments):
    """A future of the call. Its thread is a daemon, so that a failed test cannot hang the run."""
    future = Future()

    def run():
        try:
            future.set_result(function(*arguments))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def wait_until(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.005)


@contextlib.contextmanager
def python(code, *arguments, **options):
    """A Python process with pipes, killed when the block ends."""
    command = [sys.executable, "-c", code, *map(str, arguments)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, **options}
    with subprocess.Popen(command, text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def run_python(code, *arguments, **options):
    """The output of a Python process that must succeed."""
    with python(code, *arguments, **options) as process:
        output = process.stdout.read()
        assert process.wait() == 0
        return output


def is_running(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    return False
