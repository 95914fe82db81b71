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

from .. import _core, _options
from ..read._batch import Batch
from ..read._read_options import Read, resolve
from ..ring import _ring_options
from ..ring._ring import Ring, attachment_of, gatherer_of
from ..values._convert import as_numpy
from ..values._schema import Schema
from . import _saved, _stacking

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


Write: TypeAlias = Callable[[Any], int]  # takes Steps, and returns how many there were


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


def as_batch_size(value: Any) -> int:
    """Before the other library draws that many indices."""
    return _options.count("batch_size", value, 0, _core.MAX_BATCH)


def as_directory(directory: _options.Path | None) -> str | None:
    """In full, as the working directory may change before the ring is made."""
    if directory is None:
        return None
    return os.path.abspath(os.fsdecode(_options.path("directory", directory)))


class Store:
    """A replay ring that finds its own frame stacking.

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
        directory: str | None,
        **options: Any,
    ) -> None:
        self._spaces = observation, action
        self._open_writer = open_writer
        self._directory, self._options = directory, options
        self._detector: _stacking.Detector | None = _stacking.Detector(observation)
        self._stacking = self._detector.options()
        self._journal: list[Steps] = []
        self._journal_bytes = 0
        self._priorities: tuple[Any, Any] | None = None  # tickets and values, for the next ring
        self._rewards: tuple[Any, Any] | None = None  # the same, if they are mutable
        self._ring: Ring | None = None
        self._write: Write | None = None
        self.head = 0  # the next ticket

    @property
    def options(self) -> dict[str, Any]:
        return self._options | {"directory": self._directory}

    def check(self, **instead: Any) -> None:
        """Refuse now the options that no machine could serve."""
        _ring_options.check(*self._spaces, **self._stacking | self._options | instead)

    @property
    def current(self) -> Ring:
        """The ring for now. If making it is interrupted, the journal is there for the next try."""
        if self._ring is None:
            path = self._directory and _new_path(self._directory)
            ring = Ring(*self._spaces, path=path, keep=False, **self._stacking | self._options)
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

    @property
    def is_settled(self) -> bool:
        return self._detector is None

    def write(self, steps: Any) -> None:
        """`steps` are Steps or, once the store is settled, whatever its writer takes."""
        ring, head = self._ring, self.head
        if ring is None or self._write is None:
            ring = self.current
            self._write = self._write or self._open_writer(ring)
        try:
            self.head = head + self._write(steps)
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

    def _can_stack(self, stacking: dict[str, Any]) -> bool:
        """Four channels that are no stack could have no quality. They stay four grey frames."""
        try:
            self.check(**stacking)
        except ValueError:
            return False
        return True

    def _detect(self, detector: _stacking.Detector, steps: Steps) -> None:
        detector.watch(steps.obs, steps.next_obs)
        if (stacking := detector.options()) != self._stacking and self._can_stack(stacking):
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

    def _unmet(self, stats: dict[str, Any]) -> dict[str, Any]:
        """The options here that a loaded ring lacks. Of the defaults, only no loss counts."""
        unmet = {}
        if self._options["memory"] not in (None, stats["bytes_limit"]):
            unmet["memory"] = self._options["memory"]
        for name, default in (("codec", "auto"), ("max_error", 0), ("quality", None)):
            given = self._options.get(name, default)
            if name == "quality" and given and not isinstance(given, Mapping):
                if stats[name] != given:  # by key, some images would refuse it
                    unmet[name] = given
                continue
            for key in _stacking.images(self._spaces[0]):
                wanted = given.get(key, default) if isinstance(given, Mapping) else given
                if wanted not in ("auto", stats["fields"].get(f"obs.{key}", {}).get(name)):
                    unmet.setdefault(name, {})[key] = wanted
        if "codec" not in unmet and unmet.keys() & {"max_error", "quality"}:
            unmet["codec"] = self._options["codec"]  # as the saved one may take no loss
        return unmet

    def _loaded(self, path: _options.Path, **changes: Any) -> Ring:
        load = functools.partial(Ring.load, path, keep=False, **changes)
        try:
            return load(ring_path=self._directory and _new_path(self._directory))
        except OSError as error:
            # The snapshot fixes the ring's size, and may come from a larger machine.
            if self._directory is not None or error.errno not in (errno.ENOMEM, errno.ENOSPC):
                raise
            return load(ring_path=_new_path(None))

    def load(self, path: _options.Path, as_saved: bool = False) -> None:
        """Take a snapshot's steps in place of these. A bad snapshot changes nothing."""
        ring = self._loaded(path)
        if not as_saved and (unmet := self._unmet(ring.stats())):
            ring.close()
            ring = self._loaded(path, **unmet)
        if ring.path and self._directory is None:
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

    def for_pickle(self) -> Any:
        """A snapshot for restore(), if there are steps."""
        if not self.head:
            return None
        snapshot = self.snapshot()
        return snapshot if self._directory is None else _saved.Pieces(snapshot, self._directory)

    def restore(self, snapshot: Any, as_saved: bool = True) -> None:
        """By way of a file with no name, which not even a kill leaves behind."""
        if snapshot is None:
            return
        is_spool = isinstance(snapshot, _saved.Spool)
        folder = os.path.dirname(_new_path(self._directory))
        with snapshot.file if is_spool else tempfile.TemporaryFile(dir=folder) as file:
            if not is_spool:
                file.write(snapshot.data)
            file.flush()
            self.load(f"/proc/self/fd/{file.fileno()}", as_saved)
