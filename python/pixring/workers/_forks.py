"""Making a fork of the keeper as good as a process that imported the script itself."""

import contextlib
import fcntl
import gc
import os
import random
import stat
import sys
import sysconfig
from collections.abc import Collection, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

_GPUS = ("/dev/nvidia", "/dev/dri/", "/dev/kfd", "/dev/dxg")
_DEEPEST = 4  # from a module's globals to a generator in an object or a class


def open_files(passed_on: bool) -> Iterator[int]:
    """Those that a process was started with, or else those that it has opened."""
    for fd in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):
            if os.get_inheritable(fd) == passed_on:
                yield fd


def _users_random() -> bool:
    """Nothing tells whether a random.Random was given a seed. A library's is taken to have none."""
    installed = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
    modules = (each for each in list(sys.modules.values()) if type(each) is ModuleType)
    found: list[Any] = [
        value
        for module in modules
        if not (vars(module).get("__file__") or installed[0]).startswith(installed)
        for value in vars(module).values()
    ]
    for _ in range(_DEEPEST):
        if any(type(each) is random.Random for each in found):
            return True
        holders = {id(each): each for each in found if type(each) is not ModuleType}
        # isinstance() would ask each object for its class, of which some of torch's complain.
        found = gc.get_referents(
            *(e for e in holders.values() if issubclass(type(e), type) or not callable(e))
        )
    return False


def why_not(own_files: Collection[int]) -> str | None:
    """What the imports have done that forks could not share."""
    for task in Path("/proc/self/task").iterdir():
        with contextlib.suppress(OSError):
            name = (task / "comm").read_text().strip()
            if int(task.name) != os.getpid() and name != "jemalloc_bg_thd":  # which survives forks
                return f"starts a thread, {name!r}"
    if any(os.path.realpath(fd).startswith(_GPUS) for fd in Path("/proc/self/fd").iterdir()):
        return "opens a GPU"
    if any(stat.S_ISSOCK(os.fstat(fd).st_mode) for fd in {*open_files(False)} - {*own_files}):
        return "opens a socket"
    return "makes a random.Random" if _users_random() else None


def _is_unseeded(value: Any) -> bool:
    kind = type(value)
    if issubclass(kind, np.random.BitGenerator):
        entropy = getattr(getattr(value, "seed_seq", None), "entropy", 0)
        return isinstance(entropy, int) and entropy >> 96 > 0  # people give far fewer bits
    return kind is random.Random


class Shared:
    """Generators that nobody seeded, and files that are being read. Each fork needs its own."""

    def __init__(self) -> None:
        gc.unfreeze()
        self._generators = list(filter(_is_unseeded, gc.get_objects()))
        self._files = [
            fd
            for fd in open_files(False)
            if stat.S_ISREG(os.fstat(fd).st_mode)
            and fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY
        ]

    def separate(self) -> None:
        """In the fork."""
        for each in self._generators:
            if isinstance(each, random.Random):
                each.seed()
            else:
                each.state = type(each)().state
        for fd in self._files:
            with contextlib.suppress(OSError), open(f"/proc/self/fd/{fd}", "rb", 0) as own:
                own.seek(os.lseek(fd, 0, os.SEEK_CUR))
                os.dup2(own.fileno(), fd, inheritable=False)
