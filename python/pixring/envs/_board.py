"""The memory between a dispatcher and its steppers. ext/board.h has the protocol."""

import math
import mmap
import os
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import numpy as np

from .. import _core
from ..values._convert import AnyArray, Converter
from ..values._schema import Schema

BUFFERS = _core.FIRST_LENT_BUFFER + 8  # a page costs nothing until it is used
# The kinds of parcel. The first three are an environment's, and the others a worker's.
LATEST_INFO, FINAL_INFO, RESET_ARGUMENTS, CALL, ANSWER = _KINDS = range(5)

_BYTE = np.dtype(np.uint8)
_LINE = 64
_PARCEL_ROOM = 1 << 32  # in a sparse file
_SIZE_BYTES = 8


class Layout(NamedTuple):
    schema: Schema  # the environments' own observation and action, and the ring's extras
    envs: int
    workers: int
    autoreset: str

    def envs_of(self, rank: int) -> range:
        return share(self.envs, self.workers, rank)


def share(envs: int, workers: int, rank: int) -> range:
    return range(rank * envs // workers, (rank + 1) * envs // workers)


def new_file() -> Connection:
    """A nameless file, so never left behind. multiprocessing can pass on a Connection."""
    return Connection(_core.memory_file())


class Board:
    """The extension's part, each action and extra, the buffers of observations, then parcels."""

    def __init__(self, file: Connection, layout: Layout) -> None:
        self._file, self.layout, self.schema = file, layout, layout.schema
        fields = layout.schema.fields
        self._forms = [each.form(layout.envs) for each in fields]
        self._cell_bytes = [math.prod(shape[1:]) * dtype.itemsize for shape, dtype in self._forms]
        self.observed = [i for i, field in enumerate(fields) if field.role == "obs"]
        self._starts: dict[int, int] = {}
        head = _core.board_bytes(layout.envs, layout.workers, len(fields))
        self._first_buffer = self._place(
            [i for i in range(len(fields)) if i not in self.observed], head
        )
        self._buffer_bytes = self._place(self.observed, 0)
        size = self._first_buffer + BUFFERS * self._buffer_bytes
        if os.fstat(file.fileno()).st_size == 0:
            os.ftruncate(file.fileno(), size)
        self._memory = mmap.mmap(file.fileno(), size)
        self.cells = self.arrays(self._memory, self._starts.keys() - self.observed)
        self.converter = Converter(layout.schema, for_envs=True, reward="float64")
        columns = [
            (self._starts[i] + self._first_buffer * (i in self.observed), each, i in self.observed)
            for i, each in enumerate(self._cell_bytes)
        ]
        counts = layout.envs, layout.workers, _core.AUTORESETS[layout.autoreset]
        self.core = _core.Board(self._memory, self.converter, columns, self._buffer_bytes, *counts)

    def _place(self, fields: list[int], end: int) -> int:
        for index in fields:
            self._starts[index] = end + -end % _LINE
            end = self._starts[index] + self.layout.envs * self._cell_bytes[index]
        return end + -end % mmap.PAGESIZE

    def buffer(self, number: int) -> AnyArray:
        """A new array of its bytes, which lives for as long as any view of it does."""
        start = self._first_buffer + number * self._buffer_bytes
        return np.ndarray(self._buffer_bytes, _BYTE, self._memory, start)

    def arrays(self, memory: Any, indices: Any) -> dict[int, AnyArray]:
        """These fields of a buffer, with a row for each environment."""
        arrays = {}
        for index in indices:
            shape, dtype = self._forms[index]
            arrays[index] = np.ndarray(shape, dtype, memory, self._starts[index])
        return arrays

    def _offset(self, kind: int, number: int) -> int:
        return len(self._memory) + (len(_KINDS) * number + kind) * _PARCEL_ROOM

    def write(self, kind: int, number: int, packed: bytes) -> None:
        parts = len(packed).to_bytes(_SIZE_BYTES), packed
        if os.pwritev(self._file.fileno(), parts, self._offset(kind, number)) < sum(
            map(len, parts)
        ):
            raise ValueError(f"{len(packed)} bytes are too many for a worker. Send less than 2 GB.")

    def read(self, kind: int, number: int) -> bytes:
        offset = self._offset(kind, number)
        size = int.from_bytes(os.pread(self._file.fileno(), _SIZE_BYTES, offset))
        return os.pread(self._file.fileno(), size, offset + _SIZE_BYTES)
