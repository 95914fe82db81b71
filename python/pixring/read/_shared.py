"""How a DataLoader's worker hands batches over: large fields in shared memory, the rest by value.

New shared pages cost more than decoding into them does, so a worker uses its own again. Each loan
locks a new open file description, which goes wherever torch sends the tensor. So the kernel keeps
the lock until the last process has dropped it, however that process forks or ends.
"""

import collections
import contextlib
import fcntl
import mmap
import os
from collections.abc import Sequence
from typing import Any

import torch

from .. import _core
from ._arrays import Spec, TorchCpu

_BY_VALUE_BYTES = 128 << 10  # less goes through a pipe sooner than a descriptor is passed
_MOST_KEPT = 16  # for each field
# It keeps a copy of the descriptor, which is what torch sends of a shared tensor.
_map_shared = torch.UntypedStorage._new_shared_fd_cpu  # type: ignore[attr-defined]  # noqa: SLF001


class Pages:
    """Shared memory that is lent to one tensor at a time."""

    def __init__(self, size: int) -> None:
        self._file = os.fdopen(_core.memory_file(), "r+b", buffering=0)
        self._file.truncate(size)
        _core.prefer_huge_pages(self._file.fileno(), size)
        self.memory = memoryview(mmap.mmap(self._file.fileno(), size))

    def lend(self, size: int) -> torch.Tensor:
        """Its first bytes. BlockingIOError while the last loan is alive, in any process."""
        with open(f"/proc/self/fd/{self._file.fileno()}", "r+b", buffering=0) as loan:
            fcntl.flock(loan, fcntl.LOCK_EX | fcntl.LOCK_NB)
            storage = _map_shared(loan.fileno(), size)
        return torch.empty(0, dtype=torch.uint8).set_(storage)

    def __del__(self) -> None:
        with contextlib.suppress(AttributeError):  # if there was no descriptor to be had
            self._file.close()


def _take(kept: list[Pages], size: int) -> tuple[torch.Tensor, memoryview]:
    for pages in kept:
        if len(pages.memory) >= size:
            with contextlib.suppress(BlockingIOError):
                return pages.lend(size), pages.memory[:size]
    pages = Pages(size)
    kept[:] = [pages, *(each for each in kept if len(each.memory) >= size)][:_MOST_KEPT]
    return pages.lend(size), pages.memory


class SharedMaker(TorchCpu):
    """Batches are decoded straight into the memory that the main process will read."""

    def __init__(self) -> None:
        super().__init__()
        self._kept: dict[_core.Pool, list[Pages]] = collections.defaultdict(list)

    def spec(self, shape: tuple[int, ...], dtype: str, size: int, pool: _core.Pool) -> Spec:
        if size <= _BY_VALUE_BYTES:
            return None, super().spec(shape, dtype, size, pool)
        return self._kept[pool], (shape, getattr(torch, dtype), size)

    def allocate(self, specs: Sequence[Spec]) -> tuple[list[Any], list[Any]]:
        tensors, pointers = super().allocate([spec for kept, spec in specs if kept is None])
        for place, (kept, spec) in enumerate(specs):
            if kept is not None:
                shape, dtype, size = spec
                data, memory = _take(kept, size)
                tensors.insert(place, data.view(dtype).view(shape))
                pointers.insert(place, memory)
        return tensors, pointers


class _ByValue:
    def __init__(self, tensor: torch.Tensor) -> None:
        self._array = tensor.numpy()

    def __reduce__(self) -> tuple[Any, ...]:
        return torch.from_numpy, (self._array,)


def _packed(value: Any) -> Any:
    if type(value) is torch.Tensor:
        with contextlib.suppress(TypeError, RuntimeError):  # it is one that NumPy cannot view
            return _ByValue(value) if value.nbytes <= _BY_VALUE_BYTES else value
    elif type(value) is dict:
        return {key: _packed(part) for key, part in value.items()}
    elif type(value) is list:
        return [_packed(part) for part in value]
    return value


class Parcel(dict[str, Any]):
    """A collated batch in a worker. It arrives as a plain dict."""

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (_packed(dict(self)),)

    def __copy__(self) -> "Parcel":
        return Parcel(self)
