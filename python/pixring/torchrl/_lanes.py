"""Sorts steps, in whatever order they come, back into streams, so that frames are stored once."""

import zlib
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

from ..buffers._store import Steps
from ..ring._ring import Ring
from ..ring._writer import Writer, add_run
from . import _layout


def _mark(ids: list[int] | None, obs: Mapping[str, Any], row: int) -> int:
    if ids is not None:
        return int(ids[row])
    checksum = 0
    for part in obs.values():
        checksum = zlib.crc32(part[row], checksum)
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

    def __call__(self, steps: Steps) -> int:
        rows, row = len(steps.terminated), 0
        ids, ends = None, [rows]
        if (column := _layout.trajectory_ids(steps)) is not None:
            ids = column.tolist()
            ends = [*((column[1:] != column[:-1]).nonzero()[0] + 1).tolist(), rows]
        for end in ends:
            while row < end:
                writer = self._claim(_mark(ids, steps.obs, row))
                self._free.append(writer)
                row = add_run(writer, steps, rows, row, end)
                if not (steps.terminated[row - 1] or steps.truncated[row - 1]):
                    mark = self._marks[self._free.pop()] = _mark(ids, steps.next_obs, row - 1)
                    self._waiting.setdefault(mark, []).append(writer)
        return rows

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
