"""What a side offers, and the one timing loop."""

import ctypes
import re
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

SETTLE = 0.04  # seconds after a thaw, in which caches are cold and pollers have dozed off
closing = ExitStack()  # what a side leaves here is closed when its process ends


@dataclass
class Work:
    call: Callable[[], Any]
    count: int | Callable[[], int]  # units in one call, or a running total that others keep
    check: Callable[[Any], object]  # raises unless this result of `call` is right

    def turn(self, seconds: float, wall: bool, settle: bool) -> float:
        """Units a second, of wall time or else of this process's CPU time."""
        clock = time.perf_counter if wall else time.process_time
        self._repeat(SETTLE * settle)
        before, start = self._done(0), clock()
        calls = self._repeat(seconds)
        return (self._done(calls) - before) / (clock() - start)

    def _done(self, calls: int) -> int:
        return self.count() if callable(self.count) else calls * self.count

    def _repeat(self, seconds: float) -> int:
        call, now, calls = self.call, time.perf_counter, 0
        end = now() + seconds
        while not calls or now() < end:
            call()
            calls += 1
        return calls


def expect(holds: object, what: str) -> None:
    if not holds:
        raise AssertionError(f"it is not true that {what}")


def keep_freed_memory() -> None:
    """For peers: glibc would return each large batch to the kernel, and fault it in again."""
    trim_threshold, mmap_max = -1, -4
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(mmap_max, 0)
    mallopt(trim_threshold, 2**31 - 1)


def memory(key: str = "RssAnon") -> int:
    """Bytes, by a key of /proc/self/status."""
    return int(re.findall(rf"{key}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) << 10
