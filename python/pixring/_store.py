"""The ring behind an adapter's replay buffer."""

import copy
import functools
import os
import tempfile
import uuid
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np
import numpy.typing as npt

from . import _options, _stacking
from ._batch import Batch
from ._convert import as_numpy
from ._loader import GATHER
from ._read_options import Read, ReadOptions, resolve
from ._ring import Ring
from ._schema import Schema

# How much is kept, at most, for writing again into a ring with other stacking.
_JOURNAL_BYTES = 32 << 20
_JOURNAL_WRITES = 1024


class Steps(NamedTuple):
    """Transitions, one to a row, in the order of VectorWriter.add's parameters."""

    obs: Mapping[str, Any]
    action: Any
    reward: Any
    next_obs: Mapping[str, Any]
    terminated: Any
    truncated: Any
    extras: Mapping[str, Any]


Write: TypeAlias = Callable[[Steps], object]


def choose_device(device: Any) -> Any:
    """What to read with, for tensors on `device`. Other kinds of device go by way of the CPU."""
    return device if device.type == "cuda" else "cpu"


@functools.lru_cache(maxsize=32)
def _checked_read(schema: Schema, n_step: int = 1, gamma: float = 0.99, **options: Any) -> Read:
    """Checking options anew each time would be a large part of the cost of a small batch."""
    return resolve(schema, GATHER, {"n_step": n_step, "gamma": gamma}, cast(ReadOptions, options))


class Store:
    """A replay ring that finds its own frame stacking, and that pickles as its contents.

    A ring's stacking is fixed when it is made, so it starts with a guess. The first writes are
    also kept in a journal. If they show the guess to be wrong, they are repeated into a new ring.

    `open_writer` gives, for a ring, the function that stores each row in turn.
    """

    def __init__(
        self,
        observation: Mapping[str, Any],
        action: Any,
        open_writer: Callable[[Ring], Write],
        directory: _options.Path | None,
        **options: Any,
    ) -> None:
        self._spaces = observation, action
        self._open_writer = open_writer
        self._directory = None if directory is None else os.path.abspath(os.fsdecode(directory))
        self._options = options
        self._detector: _stacking.Detector | None = _stacking.Detector(observation)
        self._journal: list[Steps] = []
        self._journal_bytes = 0
        self.head = 0  # the next ticket
        self._create(self._detector.options())

    def _create(self, stacking: dict[str, Any]) -> None:
        self._stacking = stacking
        self._write: Write | None = None
        observation, action = self._spaces
        options = stacking | self._options
        self.current = Ring(observation, action, path=self._new_path(), **options)

    def _new_path(self) -> str | None:
        """Never a fixed name, because a buffer is often loaded beside the one it replaces."""
        if self._directory is None:
            return None
        os.makedirs(self._directory, exist_ok=True)
        return os.path.join(self._directory, f"pixring-{uuid.uuid4().hex}.ring")

    @property
    def ring(self) -> Ring:
        """The ring, for users to hold. From here on it is never replaced."""
        self._settle()
        return self.current

    def _settle(self) -> None:
        self._detector = None
        self._journal = []

    def __len__(self) -> int:
        return len(self.current)

    def write(self, steps: Steps) -> None:
        self._append(steps)
        if self._detector is None:
            return
        self._detector.watch(steps.obs, steps.next_obs)
        stacking = self._detector.options()
        if stacking != self._stacking:
            self._restack(stacking, [*self._journal, steps])
        self._journal_bytes += 2 * sum(
            as_numpy(part, key).nbytes for key, part in steps.obs.items()
        )
        is_long = self._journal_bytes > _JOURNAL_BYTES or len(self._journal) == _JOURNAL_WRITES
        if self._detector.sure or is_long:
            self._settle()
        else:
            self._journal.append(copy.deepcopy(steps))

    def _append(self, steps: Steps) -> None:
        if self._write is None:
            self._write = self._open_writer(self.current)
        try:
            self._write(steps)
            self.head += len(steps.terminated)
        except BaseException:
            # Ctrl-C can come between two rows, and the journal would lack those before it.
            written = self.current.stats()["written"]
            if written != self.head:
                self.head = written
                self._settle()
            raise

    def _restack(self, stacking: dict[str, Any], writes: list[Steps]) -> None:
        held = np.arange(self.head - len(self), self.head)
        priorities = self.current.priorities(held)
        self.current.close()
        self._create(stacking)
        self.head = 0
        for steps in writes:
            self._append(steps)
        self.current.update_priorities(held, priorities)

    def gather(self, tickets: Any, **options: Any) -> Batch:
        """As Ring.gather, but options must be hashable."""
        ring = self.current
        return ring._gatherer.gather(tickets, _checked_read(ring._schema, **options))

    def clear(self) -> None:
        if self.head:
            self._settle()
        self.current.clear()

    def save(self, path: _options.Path) -> None:
        self.current.save(path)

    def load(self, path: _options.Path) -> None:
        """Take a snapshot's steps in place of these. A bad snapshot changes nothing."""
        self.current = Ring.load(path, ring_path=self._new_path())
        self.head = self.current.stats()["written"]
        self._write = None
        self._settle()

    def snapshot(self) -> npt.NDArray[np.uint8]:
        """A map of a deleted file, so that saving takes no private memory."""
        with tempfile.TemporaryDirectory(dir=self._directory) as folder:
            path = os.path.join(folder, "snapshot")
            self.save(path)
            return np.asarray(np.memmap(path, np.uint8, "c"))

    def restore(self, snapshot: npt.NDArray[np.uint8]) -> None:
        self._new_path()  # makes the directory
        with tempfile.NamedTemporaryFile(dir=self._directory) as file:
            file.write(snapshot.data)
            file.flush()
            self.load(file.name)

    def __getstate__(self) -> dict[str, Any]:
        return {
            "spaces": self._spaces,
            "open_writer": self._open_writer,
            "directory": self._directory,
            "options": self._options,
            "snapshot": self.snapshot() if self.head else None,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["snapshot"] is None:
            observation, action = state["spaces"]
            arguments = observation, action, state["open_writer"], state["directory"]
            Store.__init__(self, *arguments, **state["options"])
            return
        self._spaces, self._open_writer = state["spaces"], state["open_writer"]
        self._directory, self._options = state["directory"], state["options"]
        self.restore(state["snapshot"])
