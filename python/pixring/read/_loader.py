"""Loaders: iterators of batches."""

import copy
import errno
import functools
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NoReturn, Self, TypeVar

import numpy as np

from .. import _core, _options, _process
from ..values._attachment import Attachment
from ..values._convert import as_index
from . import _run_options, _state
from ._arrays import Fill
from ._batch import Batch, Request
from ._outputs import Outputs, Shape
from ._read_options import Read, check_prioritized, shares_seed

_CACHED_GATHERS = 4
# Their shape is known ahead, but for the last batch of an epoch, and a lost batch can be made anew.
_BUILT_IN_PLACE = ("transitions", "sequences")
_USUAL_BETA = 0.4  # of PXR_READ_OPTIONS_INIT
_Result = TypeVar("_Result")


class Loader(_core.Batches):
    """An iterator of batches, made by one of Ring's reads.

    An exception in next() loses no batch: it comes from the next call, or goes to the next consumer
    after close(). That holds too if a signal handler raises before the result is assigned, except
    that a loader that draws with replacement then skips that draw.
    """

    __module__ = "pixring"
    # So that setting an option that cannot change, such as `alpha`, is an error.
    __slots__ = (
        "__weakref__", "_born", "_handle", "_kind", "_lineage", "_members", "_n_step", "_outputs",
        "_read", "_resumed", "_ring", "_stopped", "_usual",
    )  # fmt: skip

    def __init__(self, ring: Attachment, read: Read) -> None:
        self._ring = ring
        self._read = read
        self._members = read.members.copy()
        self._kind: str = read.members["read"]
        self._n_step: int | _run_options.RowSteps | None = read.runs.n_steps  # if set after opening
        self._stopped = self._resumed = False  # since it was last iterated
        self._born = _process.moment()
        self._open(self._members)

    def _staging(self, call: Callable[..., _Result], *arguments: Any) -> _Result:
        """Make a call that allocates staging, again if the array maker could free some memory."""
        try:
            return call(*arguments)
        except OSError as error:
            if error.errno != errno.ENOMEM or not self._read.maker.free_cache():
                raise
        return call(*arguments)

    def _open(self, members: dict[str, Any]) -> None:
        ring, read = self._ring, self._read
        handle = self._staging(
            _core.Loader, ring.handle, ring.converter, members, read.images, read.runs.offsets
        )
        try:
            if self._n_step is not None:
                handle.set_n_step(np.uint32(self._n_step).tobytes())
            self._outputs = Outputs(handle, ring.schema, read)
            handle.warn(_process.callers_level())
        except BaseException:
            handle.close()
            raise
        self._handle = handle
        self._lineage = _process.lineage
        # On the host, arrays of the usual shape are made first, and the batch is built in them.
        self._usual: tuple[Shape, Shape, Fill] | None = None
        if self._kind in _BUILT_IN_PLACE and read.maker.device == _core.HOST:
            rows, length = members["batch_size"], members.get("length", 1)
            fill = functools.partial(handle.peek_into, read.timeout, rows, length)
            self._usual = *self._leading(rows, length), fill

    def _own_handle(self) -> _core.Loader:
        """A loader that only samples is opened anew after a fork. The others refuse to work."""
        if self._lineage is not _process.lineage and not self._handle.closed:
            if self._kind not in ("transitions", "sequences", "gather"):
                raise ValueError(
                    f"this {self._kind} loader was inherited through fork, and belongs to the "
                    "parent. Pass the ring instead, and make the loader in the child."
                )
            members = self._members.copy()
            if "seed" in members and not shares_seed(members):
                members["seed"] = _process.digest(members["seed"], _process.forks_since(self._born))
            self._open(members)
        return self._handle

    def _own_handles(self) -> tuple[_core.Loader, ...]:
        return (self._own_handle(),)

    def __iter__(self) -> Iterator[Batch]:
        # Not self, or islice() and the like would start the passes again as they end.
        return iter(self.__next__, None) if self._begin(self._stopped) else self

    def _begin(self, stopped: bool) -> bool:
        """Start finished epochs again. False if it has none."""
        if "epochs" not in self._members:
            return False
        # A loop that was saved in its last turn has yet to end.
        if stopped or not self._resumed:
            self._own_handle().restart()
        self._stopped = self._resumed = False
        return True

    def __len__(self) -> int:
        if "epochs" not in self._members:
            raise TypeError(
                f"this loader of {self._kind} has no length. Read transitions or sequences with "
                "epochs=, or take some of its batches with itertools.islice()."
            )
        return min(self._own_handle().length(), sys.maxsize)

    def __bool__(self) -> bool:
        return True

    def _stage(self) -> tuple[int, int, bytes | None]:
        """The next batch's rows, length and requests. It comes again until it is handed over."""
        try:
            staged = self._staging(self._handle.peek, self._read.timeout)
        except StopIteration:
            self._stopped = True
            raise
        self._handle.warn(3)
        return staged

    def _leading(self, rows: int, length: int) -> tuple[Shape, Shape]:
        """The leading shape of a batch, and of its fields that have one item for each row."""
        if self._kind == "episodes":
            return (length,), ()
        return (rows,) if self._kind == "transitions" else (rows, length), (rows,)

    def _peek(self, out: Batch | None) -> Batch:
        """The next batch, for the extension to hand over."""
        if out is None and self._usual:
            try:
                fields = self._outputs.expand(*self._usual)
            except (BufferError, StopIteration):
                pass
            else:
                self._handle.warn(2)
                return Batch(fields, self._usual[0])
        rows, length, _ = self._stage()
        leading, row_leading = self._leading(rows, length)
        if out is not None:
            return self._outputs.refill(out, leading, row_leading)
        return Batch(self._outputs.expand(leading, row_leading), leading)

    def release(self) -> None:
        """Queue mode: free every step delivered so far, to make room for writers."""
        self._own_handle().release()

    @property
    def beta(self) -> float:
        """The exponent of the importance weights. Setting it affects batches not yet staged."""
        return float(self._members.get("beta", _USUAL_BETA))

    @beta.setter
    def beta(self, beta: float) -> None:
        beta = _options.real("beta", beta)
        check_prioritized("beta", self._members)
        self._own_handle().set_beta(beta)
        self._members["beta"] = beta

    @property
    def gamma(self) -> float:
        """The discount of one step. Setting it affects batches not yet staged."""
        return float(self._members.get("gamma", 0.0))

    @gamma.setter
    def gamma(self, gamma: float) -> None:
        gamma = _options.real("gamma", gamma)
        self._own_handle().set_gamma(gamma)
        self._members["gamma"] = gamma

    @property
    def n_step(self) -> Any:
        """The steps of each return, or an array of them by row. It can be set, like gamma."""
        if self._n_step is None:
            return self._members.get("run_n_step", self._members.get("n_step", 1))
        return copy.copy(self._n_step)

    @n_step.setter
    def n_step(self, n_step: Any) -> None:
        n_step = _run_options.n_step(n_step)
        self._own_handle().set_n_step(np.uint32(n_step).tobytes())
        self._n_step = n_step

    def state_dict(self) -> dict[str, Any]:
        """Where it is, after the last batch that it gave, as plain data for JSON or torch.save."""
        state = _state.pack(self._own_handle().save_state())
        return state | {"stopped": True} if self._stopped and "epochs" in self._members else state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from a state of the same read. With the ring as it was, so are the batches."""
        beta, gamma, n_steps = self._own_handle().load_state(_state.unpack(state))
        self._members.update(beta=beta, gamma=gamma)
        self._stopped, self._resumed = bool(state.get("stopped")), True
        if self._kind != "episodes":
            values = np.frombuffer(n_steps, np.uint32)
            self._n_step = _run_options.n_step(values if len(values) > 1 else int(values[0]))

    def stats(self) -> dict[str, Any]:
        """Its memory, its work so far, and what it uses.

        host_bytes, device_bytes: its staging.
        pool_bytes: buffers of dropped batches, kept for the next ones, up to four for each field.
        batches, staged_bytes, redrawn: so far. A sample that is overwritten in a read is redrawn.
        feed, prefetch, threads: in use.
        expand: the decoder in use, which is "cuda", "avx512", "avx2" or "portable".
        fallback: each one taken and why, or "". Any that matters is also a RuntimeWarning, once.
        """
        return self._own_handle().stats() | {"pool_bytes": self._outputs.idle_bytes()}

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
        self._handle.__exit__(*exception)
        self.close()

    def __reduce__(self) -> NoReturn:
        self._handle.__reduce__()

    def __repr__(self) -> str:
        closed = ", closed" if self.closed else ""
        return f"<pixring.{type(self).__name__} of {self._kind}{closed}>"


class Server(Loader):
    """An iterator of requests for actions, made by Ring.server()."""

    __module__ = "pixring"
    __slots__ = ()

    if TYPE_CHECKING:

        def __next__(self) -> Request: ...

        def next(self, out: Batch | None = None) -> Request: ...

    def _peek(self, out: Batch | None) -> Request:
        if out is not None:
            raise ValueError(
                "a server takes no out=, as the number of requests varies. Copy request.obs "
                "into the rows of your own array."
            )
        rows, _, tokens = self._stage()
        return Request(self._outputs.expand((rows,), (rows,)), rows, self._handle, tokens or b"")


class _GatherLoader(Loader):
    def serves(self, read: Read) -> bool:
        return (self._read is read or self._read == read) and not self._handle.closed

    def gather(self, index: Any, n_steps: _run_options.RowSteps | None, seed: int | None) -> Batch:
        handle = self._own_handle()
        if seed is not None:
            handle.set_seed(seed)
        if n_steps is not None:
            handle.set_n_step(n_steps.tobytes() or np.uint32(1).tobytes())
        length = self._members.get("gather_length")
        leading = (*index.shape, length) if length else index.shape
        fill = functools.partial(handle.gather_into, index, length or 1)
        try:
            fields = self._staging(self._outputs.expand, leading, index.shape, fill)
        except MemoryError:
            fill([None] * len(self._outputs.paths()), 0)  # raises if the batch could never fit
            raise
        handle.warn(4)
        return Batch(fields, leading)


class Gatherer:
    """Keeps the last few loaders that gather() used. A thread takes one out while it uses it."""

    def __init__(self, ring: Attachment) -> None:
        self._ring = ring
        # Only atomic list operations touch it. A lock could be inherited, held, through fork.
        self._idle: list[_GatherLoader] = []

    def _take(self, read: Read) -> _GatherLoader:
        for loader in self._idle.copy():
            if loader.serves(read):
                try:
                    self._idle.remove(loader)
                except ValueError:  # another thread was first
                    continue
                return loader
        return _GatherLoader(self._ring, read)

    def gather(self, index: Any, read: Read, seed: int | None = None) -> Batch:
        """A `seed` takes the place of the read's, and stays with the loader that is kept."""
        if type(index) is not np.ndarray or index.size > _core.MAX_BATCH:
            index = _run_options.limited("index", index, _core.MAX_BATCH)
        index = as_index(index)
        n_steps = read.runs.n_steps
        if n_steps is not None:
            if n_steps.size != 1 and n_steps.shape != index.shape:
                raise ValueError(
                    f"n_step has the shape {n_steps.shape}, and index {index.shape}. Give one "
                    "number, or one for each index."
                )
            read = read._replace(
                runs=read.runs._replace(n_steps=None)
            )  # one loader serves them all
        loader = self._take(read)
        try:
            return loader.gather(index, n_steps, seed)
        finally:
            self._idle.append(loader)
            del self._idle[:-_CACHED_GATHERS]

    def close(self) -> None:
        self._idle.clear()
