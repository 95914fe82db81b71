"""The ring behind an adapter's replay buffer."""

import contextlib
import copy
import errno
import functools
import os
import tempfile
import uuid
import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt

from . import _options
from .buffers import _stacking
from .read._batch import Batch
from .read._read_options import Read, resolve
from .ring._ring import Ring, attachment_of, gatherer_of
from .values._convert import as_numpy
from .values._schema import Schema

# How much is kept, at most, for writing again into a ring with other stacking.
_JOURNAL_BYTES = 32 << 20
_JOURNAL_WRITES = 1024

_TINY_BYTES = 4 << 20
_PIECE_BYTES = 1024  # pickle's oldest protocols write an integer in digits, and allow 4,300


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
    return resolve(schema, {"read": "gather", "n_step": n_step, "gamma": gamma}, options)


def _new_path(directory: str | None) -> str:
    """Never a fixed name, because a buffer is often loaded beside the one it replaces."""
    folder = directory or tempfile.gettempdir()
    try:
        os.makedirs(folder, exist_ok=True)
    except OSError as error:
        raise OSError(
            error.errno,
            f"cannot make directory={folder!r}: {error.strerror}. Give the buffer another. A "
            "saved Stable-Baselines3 model takes it as load(path, replay_buffer_kwargs=...).",
        ) from None
    return os.path.join(folder, f"pixring-{uuid.uuid4().hex}.ring")


def usable_directory(directory: str | None) -> str | None:
    """A pickle's directory, unless it is of no use on this machine."""
    if directory is not None:
        try:
            os.makedirs(directory, exist_ok=True)
            tempfile.TemporaryFile(dir=directory).close()
        except OSError as error:
            warnings.warn(
                f"this buffer was saved with directory={directory!r}, which cannot be used here "
                f"({error.strerror}), so it is loaded without one.",
                RuntimeWarning,
                stacklevel=2,
            )
            return None
    return directory


class _Pieces:
    """Pickles a snapshot of any size in constant memory, and unpickles as a _Spool.

    Pickle holds on to all the bytes that pass through it, but not to integers. They are slower.
    """

    def __init__(self, snapshot: npt.NDArray[np.uint8], directory: str) -> None:
        self._data, self._directory = snapshot.data, directory

    def __reduce__(self) -> tuple[Any, ...]:
        starts = range(0, len(self._data), _PIECE_BYTES)
        pieces = (int.from_bytes(self._data[at : at + _PIECE_BYTES], "little") for at in starts)
        return _Spool, (self._directory, len(self._data), _PIECE_BYTES), None, pieces


class _Spool:
    """The file that a snapshot's pieces are put together in. Pickles name this class."""

    def __init__(self, directory: str, size: int, piece_bytes: int) -> None:
        self.directory = usable_directory(directory)
        self.file = tempfile.NamedTemporaryFile(dir=self.directory)  # noqa: SIM115
        self._left, self._piece_bytes = size, piece_bytes

    def append(self, piece: int) -> None:
        self._left -= self.file.write(piece.to_bytes(min(self._piece_bytes, self._left), "little"))


class Store:
    """A replay ring that finds its own frame stacking, and that pickles as its contents.

    The ring is made when it is first needed, so an unused store asks nothing of the machine.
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
        self._directory = (
            None
            if directory is None
            else os.path.abspath(os.path.expanduser(os.fsdecode(directory)))
        )
        self._options = options
        self._detector: _stacking.Detector | None = _stacking.Detector(observation)
        self._stacking = self._detector.options()
        self._journal: list[Steps] = []
        self._journal_bytes = 0
        self._priorities: tuple[Any, Any] | None = None  # tickets and values, for the next ring
        self._rewards: tuple[Any, Any] | None = None  # the same, if they are mutable
        self._ring: Ring | None = None
        self._write: Write | None = None
        self.head = 0  # the next ticket

    def check(self, inspect: Callable[[Ring], object]) -> None:
        """Refuse now the options that no machine could serve, and inspect the ring if it is tiny.

        Any other is given a path that cannot exist, so it fails once its options have passed.
        """
        memory = self._options.get("memory")
        is_tiny = memory is not None and _options.size("memory", memory) <= _TINY_BYTES
        path = None if is_tiny else os.path.join(os.devnull, "ring")
        options = self._stacking | self._options
        with contextlib.suppress(OSError), Ring(*self._spaces, path=path, **options) as ring:
            inspect(ring)

    @property
    def current(self) -> Ring:
        """The ring for now. If making it is interrupted, the journal is there for the next try."""
        if self._ring is None:
            path = self._directory and _new_path(self._directory)
            ring = Ring(*self._spaces, path=path, **self._stacking | self._options)
            try:
                write = self._open_writer(ring)
                for steps in self._journal:
                    write(steps)
                if self._priorities is not None:
                    ring.update_priorities(*self._priorities)
                if self._rewards is not None:
                    ring.update(self._rewards[0], reward=self._rewards[1])
            except BaseException:
                ring.close()
                raise
            self._ring, self._write, self._priorities, self._rewards = ring, write, None, None
        return self._ring

    @property
    def ring(self) -> Ring:
        """The ring, for users to hold. From here on it is never replaced."""
        self._settle()
        return self.current

    def _settle(self) -> None:
        _ = self.current  # which may need the journal
        self._detector, self._journal = None, []

    def __len__(self) -> int:
        return len(self.current) if self.head else 0

    def write(self, steps: Steps) -> None:
        ring, head = self.current, self.head
        if self._write is None:
            self._write = self._open_writer(ring)
        try:
            self._write(steps)
            self.head += len(steps.terminated)
            if self._detector is not None:
                self._journal.append(copy.deepcopy(steps))
        except BaseException:
            # Ctrl-C can come between two rows, or before the journal has them.
            self.head = ring.stats()["written"]
            if self.head != head:
                self._settle()
            raise
        if self._detector is not None:
            self._detect(self._detector, steps)

    def _detect(self, detector: _stacking.Detector, steps: Steps) -> None:
        detector.watch(steps.obs, steps.next_obs)
        if (stacking := detector.options()) != self._stacking:
            ring, held = self.current, np.arange(self.head - len(self), self.head)
            priorities = held, ring.priorities(held)
            if "reward" in ring.mutable:
                self._rewards = held, ring.gather(held, fields=["reward"]).reward
            self._ring, self._stacking, self._priorities = None, stacking, priorities
            ring.close()  # first, as there may not be `memory` for both
        self._journal_bytes += 2 * sum(
            as_numpy(part, key).nbytes for key, part in steps.obs.items()
        )
        is_long = self._journal_bytes > _JOURNAL_BYTES or len(self._journal) > _JOURNAL_WRITES
        if detector.sure or is_long:
            self._settle()

    def gather(self, tickets: Any, **options: Any) -> Batch:
        """As Ring.gather, but options must be hashable."""
        ring = self.current
        return gatherer_of(ring).gather(
            tickets, _checked_read(attachment_of(ring).schema, **options)
        )

    def clear(self) -> None:
        if self.head:
            self.ring.clear()

    def save(self, path: _options.Path) -> None:
        self.current.save(path)

    def load(self, path: _options.Path) -> None:
        """Take a snapshot's steps in place of these. A bad snapshot changes nothing."""
        try:
            ring = Ring.load(path, ring_path=self._directory and _new_path(self._directory))
        except OSError as error:
            # The snapshot fixes the ring's size, and may come from a larger machine.
            if self._directory is not None or error.errno not in (errno.ENOMEM, errno.ENOSPC):
                raise
            ring = Ring.load(path, ring_path=_new_path(None))
            warnings.warn(
                f"this buffer does not fit in memory here, so it is kept in {ring.path!r}. Set "
                "TMPDIR to choose the disk.",
                RuntimeWarning,
                stacklevel=2,
            )
        self._ring, self._write, self.head = ring, None, ring.stats()["written"]
        self._settle()

    def snapshot(self) -> npt.NDArray[np.uint8]:
        """A shared map of a deleted file. A private one would be charged as memory.

        The file has no folder of its own, which NFS could not remove while the map lasts.
        """
        path = _new_path(self._directory)
        try:
            self.save(path)
            return np.asarray(np.memmap(path, np.uint8, "r+"))
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)

    def restore(self, snapshot: npt.NDArray[np.uint8]) -> None:
        with tempfile.NamedTemporaryFile(dir=os.path.dirname(_new_path(self._directory))) as file:
            file.write(snapshot.data)
            file.flush()
            self.load(file.name)

    def __getstate__(self) -> dict[str, Any]:
        snapshot: Any = self.snapshot() if self.head else None
        if snapshot is not None and self._directory is not None:
            snapshot = _Pieces(snapshot, self._directory)
        return {
            "spaces": self._spaces,
            "open_writer": self._open_writer,
            "directory": self._directory,
            "options": self._options,
            "snapshot": snapshot,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        (observation, action), snapshot = state["spaces"], state["snapshot"]
        is_spooled = isinstance(snapshot, _Spool)
        directory = snapshot.directory if is_spooled else usable_directory(state["directory"])
        Store.__init__(
            self, observation, action, state["open_writer"], directory, **state["options"]
        )
        if is_spooled:
            with snapshot.file as file:
                file.flush()
                self.load(file.name)
        elif snapshot is not None:
            self.restore(snapshot)
