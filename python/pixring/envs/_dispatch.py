"""The side of a board that sends actions, and takes observations without copying them."""

import os
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import _core
from ..read._arrays import NUMPY
from ..values import _nests, _text
from ..values._convert import AnyArray
from ._board import BUFFERS, Board

REPEAT, RESET, RESET_AS_TOLD = range(3)  # what a reset does with each environment
COPIED = 0  # in place of a buffer to lend
_INT64, _BOOL = np.dtype(np.int64), np.dtype(bool)

_open: "weakref.WeakSet[Dispatch]" = weakref.WeakSet()


def _before_fork() -> None:
    for each in _open:
        each.keep_lent()


os.register_at_fork(before=_before_fork)


class Dispatch:
    """Steppers write into a buffer that the caller then holds. It is used again once dropped.

    Observations are copied instead if a batch is only some of the envs, if the caller holds every
    buffer, or if `may_lend` is off because the last ones must outlast a worker.
    """

    def __init__(self, board: Board, batch_size: int, may_lend: bool = True) -> None:
        self._board, self._size = board, batch_size
        self.core = _core.Dispatcher(board.core, batch_size)
        lent = range(_core.FIRST_LENT_BUFFER, BUFFERS)
        lends = may_lend and batch_size == board.layout.envs
        self._holders: dict[int, Callable[[], Any]] = dict.fromkeys(
            lent if lends else (), lambda: None
        )
        self._finals = board.arrays(board.buffer(_core.FINAL_BUFFER), board.observed)
        self._copies = [
            NUMPY.spec(
                (batch_size, *a.shape[1:]), a.dtype.str, batch_size * a[:1].nbytes, _core.Pool()
            )
            for a in self._finals.values()
        ]
        self.texts = [i for i in board.observed if board.schema.fields[i].is_text]
        _open.add(self)

    def keep_lent(self) -> None:
        """A fork may hold them too, and would see them change."""
        self._holders = {n: holder for n, holder in self._holders.items() if holder() is None}

    def free_buffer(self) -> int:
        for number, holder in self._holders.items():
            if holder() is None:
                return number
        return COPIED

    def send(self, env_id: AnyArray, buffer: int, version: int, actions: Any, extras: Any) -> None:
        priority = None
        if "priority" in extras:
            priority = (extras := dict(extras)).pop("priority")
        self.core.send(env_id, buffer, version, actions, priority, extras)

    def outcomes(self) -> tuple[Any, ...]:
        """Observations by field, env_id, rewards, both flags, and the rows that have infos."""
        size, empty = self._size, np.empty
        rest = empty(size, _INT64), empty(size), empty(size, _BOOL), empty(size, _BOOL)
        buffer, infos = self.core.outcomes(*rest)
        if buffer == COPIED:
            obs = dict(zip(self._finals, NUMPY.allocate(self._copies)[0], strict=True))
            for field, array in obs.items():
                self.core.copy(field, array)
        else:
            memory = self._board.buffer(buffer)
            self._holders[buffer] = weakref.ref(memory)
            obs = self._board.arrays(memory, self._finals)
        for field in self.texts:
            obs[field] = _text.decode(obs[field])
        return obs, *rest, infos

    def finals(self, envs: list[int]) -> Any:
        """A batch of copies of these environments' final observations."""
        rows = {field: _text.decode(array[envs]) for field, array in self._finals.items()}
        return _nests.build(self._board.schema.observation, rows)
