"""Sorts steps, in whatever order they come, back into streams, so that frames are stored once."""

import zlib
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

from ..buffers._store import Steps
from ..ring._ring import Ring
from ..ring._writer import Writer
from . import _layout


def _fingerprint(obs: Mapping[str, Any]) -> int:
    checksum = 0
    for part in obs.values():
        checksum = zlib.crc32(part, checksum)
    return checksum


class Lanes:
    """Sends each step to the writer that it continues, by its trajectory or else its observation.

    The writer itself compares the observations, so a wrong choice only costs memory.
    """

    def __init__(self, most: int, ring: Ring) -> None:
        self._ring = ring
        self._unopened = min(most, ring.stats()["writers_max"])
        self._free: list[Writer] = []
        self._marks: OrderedDict[Writer, int] = OrderedDict()  # the longest unused first
        self._waiting: dict[int, list[Writer]] = {}

    def __call__(self, steps: Steps) -> None:
        ids = _layout.trajectory_ids(steps)
        for row in range(len(steps.terminated)):
            step = _layout.take(steps, row)
            writer = self._claim(_fingerprint(step.obs) if ids is None else int(ids[row]))
            self._free.append(writer)
            _layout.add(writer, step)
            if not (step.terminated or step.truncated):
                mark = _fingerprint(step.next_obs) if ids is None else int(ids[row])
                self._marks[self._free.pop()] = mark
                self._waiting.setdefault(mark, []).append(writer)

    def _claim(self, mark: int) -> Writer:
        if mark not in self._waiting:
            if self._free:
                return self._free.pop()
            if self._unopened or not self._marks:
                writer = self._ring.writer()
                self._unopened = max(self._unopened - 1, 0)
                return writer
            mark = next(iter(self._marks.values()))
        writer = self._waiting[mark].pop(0)
        if not self._waiting[mark]:
            del self._waiting[mark]
        del self._marks[writer]
        return writer
