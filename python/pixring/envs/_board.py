"""The memory that a vector env shares with its workers, apart from the ring."""

import math
import mmap
import os
from multiprocessing.connection import Connection

import numpy as np

from .. import _core
from ..values import _schema
from ..values._convert import AnyArray

_LINE = 64
_INFO_ROOM = 1 << 32  # for each info, in a sparse file


def new_file() -> Connection:
    """A nameless file, so never left behind. multiprocessing can pass on a Connection."""
    return Connection(os.memfd_create("pixring-board"))


class Board:
    """The extension's part, then a column for each action and extra, then long infos."""

    def __init__(self, file: Connection, schema: _schema.Schema, envs: int, workers: int) -> None:
        self._file = file
        starts, end = {}, _core.board_bytes(envs, workers)
        for index, field in enumerate(schema.fields):
            if field.role != "obs":
                starts[index] = end + -end % _LINE
                end = starts[index] + envs * math.prod(field.shape) * np.dtype(field.dtype).itemsize
        if os.fstat(file.fileno()).st_size == 0:
            os.ftruncate(file.fileno(), end)
        self.memory = np.frombuffer(mmap.mmap(file.fileno(), end), np.uint8)
        self.columns: list[AnyArray | None] = [
            np.ndarray((envs, *field.shape), field.dtype, self.memory, starts[index])
            if index in starts
            else None
            for index, field in enumerate(schema.fields)
        ]

    def _offset(self, env: int, kind: int) -> int:
        return len(self.memory) + (2 * env + kind) * _INFO_ROOM

    def write_info(self, env: int, kind: int, packed: bytes) -> None:
        if os.pwrite(self._file.fileno(), packed, self._offset(env, kind)) != len(packed):
            raise ValueError(f"an info of {len(packed)} bytes is too large. Return less in it.")

    def read_info(self, env: int, kind: int, size: int) -> bytes:
        return os.pread(self._file.fileno(), size, self._offset(env, kind))
