"""Finding and ending what a worker left running, however far it went: each bears its mark."""

import contextlib
import os
import resource
import secrets
import signal
from collections.abc import Callable, Iterator
from pathlib import Path

# Linux enforces no such limit, but it is inherited through fork, exec and setsid.
_MARK = 10  # RLIMIT_LOCKS


def new_mark() -> int:
    return secrets.randbits(62)


def take_mark(mark: int) -> None:
    with contextlib.suppress(ValueError):  # under a lower hard limit, orphans end with the keeper
        resource.setrlimit(_MARK, (mark, resource.getrlimit(_MARK)[1]))


def mark_of(pid: int) -> int | None:
    with contextlib.suppress(OSError):
        return resource.prlimit(pid, _MARK)[0]
    return None


def _running() -> Iterator[tuple[int, int]]:
    """Each process with its parent."""
    for pid in filter(str.isdecimal, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            state, parent = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2].split()[:2]
            if state != b"Z":
                yield int(pid), int(parent)


def end(is_orphan: Callable[[int, int | None], bool]) -> None:
    """`is_orphan` takes a process's parent and its mark. This goes on until none is left."""
    is_done = False
    while not is_done:
        is_done = True
        for pid, parent in _running():
            if is_orphan(parent, mark_of(pid)):
                with contextlib.suppress(OSError):  # it has ended, or runs as another user
                    os.kill(pid, signal.SIGKILL)
                    is_done = False
