"""Loaders: iterators of batches."""

import contextlib
import warnings
from typing import TYPE_CHECKING, Any, NoReturn, Self

from . import _core, _options, _process, _schema
from ._batch import Batch, Request
from ._convert import Converter, as_index
from ._outputs import Outputs, retry_if_gpu_is_full
from ._read_options import FEEDS, Read

TRANSITIONS, SEQUENCES, ROLLOUTS, EPISODES, GATHER, REQUESTS = range(6)

_NAMES = ("transitions", "sequences", "rollouts", "episodes", "gather", "requests")
_CACHED_GATHERS = 4


class Loader(_core.Batches):
    """An iterator of batches, made by one of Ring's reads. An exception in next() loses none."""

    __module__ = "pixring"

    def __init__(
        self, ring: _core.Ring, schema: _schema.Schema, converter: Converter, read: Read
    ) -> None:
        self._ring = ring
        self._schema = schema
        self._converter = converter
        self._read = read
        self._native = dict(read.native)
        self._kind: int = self._native["read"]
        self._born = _process.moment()
        for doubt in read.doubts:
            warnings.warn(doubt, RuntimeWarning, stacklevel=_process.callers_level())
        self._open(self._native)

    def _open(self, native: dict[str, Any]) -> None:
        handle = retry_if_gpu_is_full(
            self._read.device, lambda: _core.Loader(self._ring, self._converter, **native)
        )
        try:
            self._outputs = Outputs(handle, self._schema, self._read)
            handle.warn(_process.callers_level())
        except BaseException:
            handle.close()
            raise
        self._handle = handle
        self._lineage = _process.lineage

    def _own_handle(self) -> _core.Loader:
        """A loader that only samples is opened anew after a fork. The others refuse to work."""
        if self._lineage is not _process.lineage and not self._handle.closed:
            if self._kind not in (TRANSITIONS, SEQUENCES, GATHER):
                raise ValueError(
                    f"this loader of {_NAMES[self._kind]} was inherited through fork, and belongs "
                    "to the parent. Pass the ring instead, and make the loader in the child."
                )
            native = self._native.copy()
            # A seeded gather is a function of its index, in every process.
            if "seed" in native and self._kind != GATHER:
                native["seed"] = _process.digest(native["seed"], _process.forks_since(self._born))
            self._open(native)
        return self._handle

    def __iter__(self) -> Self:
        return self

    def _peek(self) -> Batch:
        """The next batch. It comes again until __next__, in the extension, has handed it over."""
        staged = retry_if_gpu_is_full(self._read.device, self._handle.peek, self._read.timeout)
        self._handle.warn(2)
        return self._deliver(*staged)

    def _deliver(self, rows: int, length: int, tokens: bytes | None) -> Batch:
        leading: tuple[int, ...]
        if self._kind == EPISODES:
            return Batch(self._outputs.expand((length,), ()), (length,))
        leading = (rows,) if self._kind == TRANSITIONS else (rows, length)
        return Batch(self._outputs.expand(leading, (rows,)), leading)

    def _gather(self, index: Any) -> Batch:
        handle = self._own_handle()
        retry_if_gpu_is_full(self._read.device, handle.gather, index)
        handle.warn(4)
        return Batch(self._outputs.expand(index.shape, index.shape), index.shape)

    def release(self) -> None:
        """Queue mode: free every step delivered so far, to make room for writers."""
        self._own_handle().release()

    @property
    def beta(self) -> float:
        """The exponent of the importance weights. Setting it affects batches not yet staged."""
        return float(self._native.get("beta", 0.0))

    @beta.setter
    def beta(self, beta: float) -> None:
        beta = _options.real("beta", beta)
        self._own_handle().set_beta(beta)
        self._native["beta"] = beta

    def stats(self) -> dict[str, Any]:
        """Memory held, bytes staged so far, and the feed and any fallback in use."""
        stats = self._own_handle().stats()
        stats["feed"] = FEEDS[stats["feed"]]
        stats["pool_bytes"] = self._outputs.idle_bytes()
        return stats

    @property
    def closed(self) -> bool:
        """Whether it, or its ring, was closed."""
        return self._handle.closed

    def close(self) -> None:
        """Free its staging and, in queue mode, the steps it delivered. Batches stay valid."""
        self._handle.close()
        self._outputs.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if exception and exception[0] is not None:
            self._handle._keep_steps()
        self.close()

    def __reduce__(self) -> NoReturn:
        self._handle.__reduce__()

    def __repr__(self) -> str:
        closed = ", closed" if self.closed else ""
        return f"<pixring.{type(self).__name__} of {_NAMES[self._kind]}{closed}>"


class Server(Loader):
    """An iterator of requests for actions, made by Ring.server()."""

    __module__ = "pixring"

    if TYPE_CHECKING:

        def __next__(self) -> Request: ...

    def _deliver(self, rows: int, length: int, tokens: bytes | None) -> Request:
        request = Request(self._outputs.expand((rows,), (rows,)), (rows,))
        request._loader = self._handle
        request._tokens = tokens or b""
        return request


class Gatherer:
    """Keeps the last few loaders that gather() used. A thread takes one out while it uses it."""

    def __init__(self, ring: _core.Ring, schema: _schema.Schema, converter: Converter) -> None:
        self._ring = ring
        self._schema = schema
        self._converter = converter
        # Only atomic list operations touch it. A lock could be inherited, held, through fork.
        self._idle: list[Loader] = []

    def _take(self, read: Read) -> Loader:
        for loader in self._idle.copy():
            if loader._read == read and not loader.closed:
                with contextlib.suppress(ValueError):  # another thread was first
                    self._idle.remove(loader)
                    return loader
        return Loader(self._ring, self._schema, self._converter, read)

    def gather(self, index: Any, read: Read) -> Batch:
        tickets = as_index(index)
        loader = self._take(read)
        try:
            return loader._gather(tickets)
        finally:
            self._idle.append(loader)
            del self._idle[:-_CACHED_GATHERS]

    def close(self) -> None:
        self._idle.clear()
