"""Array makers: one small class for each kind of array that a batch can hold."""

import errno
import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from .. import _adapter, _core
from ..values._spaces import is_bfloat16, numpy_dtype

# Below this, malloc reuses memory by itself. Above it, it maps and unmaps pages for each batch.
POOLED_BYTES = 32 << 10

Spec: TypeAlias = tuple[Any, ...]
Fill: TypeAlias = Callable[[list[Any], int], None]  # takes a pointer to each array, and a stream


@functools.cache
def import_torch(user: str) -> Any:
    with _adapter.needs("torch", user):
        import torch
    return torch


def as_tensor(array: Any) -> Any:
    """A tensor, which shares a NumPy array's memory. Text is left as it is."""
    torch = import_torch("batch.to()")
    if isinstance(array, torch.Tensor):
        return array
    array = np.require(array, requirements="W")  # JAX's must not change
    if is_bfloat16(array.dtype):
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return array if array.dtype == object else torch.from_numpy(array)


class Maker:
    """Makes NumPy arrays. The other makers override what differs."""

    device = _core.HOST  # as the library numbers it
    name = "NumPy arrays"
    memory_errors: tuple[type[Exception], ...] = (MemoryError,)

    def spec(self, shape: tuple[int, ...], dtype: str, size: int, pool: _core.Pool) -> Spec:
        """What allocate() needs for one array of `size` bytes. It is kept while the shape is."""
        return shape, numpy_dtype(dtype), pool.take if size >= POOLED_BYTES else None, size

    def plan(self, specs: list[Spec], paths: Sequence[Any]) -> Any:
        """What make() needs for all of a batch's arrays. `paths` name them in errors."""
        return specs

    def make(self, plan: Any, fill: Fill, sources: Sequence[int] = ()) -> list[Any]:
        """New arrays, filled. With `sources`, the last one is for number_rows()."""
        arrays, pointers = self.allocate(plan)
        fill(pointers, self.stream())
        if sources:
            # NumPy's view of a tensor on the host is the faster one to write to.
            self.number_rows(pointers[-1] if self.device == _core.HOST else arrays[-1], sources)
        return arrays

    def allocate(self, specs: Sequence[Spec]) -> tuple[list[Any], list[Any]]:
        """New arrays, and a pointer to each: a buffer on the host, or an address on a GPU."""
        ndarray, empty = np.ndarray, np.empty
        arrays: list[Any] = [
            ndarray(shape, dtype, take(size)) if take else empty(shape, dtype)
            for shape, dtype, take, size in specs
        ]
        return arrays, arrays

    def misfit(self, array: Any, shape: tuple[int, ...], dtype: str) -> str | None:
        """Why this array cannot be refilled as one of that shape and dtype, if it cannot."""
        if not isinstance(array, np.ndarray):
            return f"is a {type(array).__name__}, and this loader gives {self.name}"
        if array.shape != shape or array.dtype != dtype:
            return _differs(array, shape, dtype)
        return None if array.flags.carray else "is not contiguous, aligned and writable"

    def reuse(self, arrays: list[Any]) -> list[Any]:
        """Pointers to arrays that fit, and are about to be overwritten."""
        return arrays

    def to_host(self, array: Any) -> Any:
        """One that it has made, in NumPy. It waits for the device."""
        return np.asarray(array)

    def number_rows(self, array: Any, counts: Sequence[int]) -> None:
        """Fill it with counts[0] zeros, then counts[1] ones, and so on."""
        first = 0
        for number, count in enumerate(counts):
            array[first : first + count] = number
            first += count

    def stream(self) -> int:
        """The CUDA stream to fill them on."""
        return 0

    def check(self) -> None:
        """Raise if the library can use this device and the maker cannot."""

    def free_cache(self) -> bool:
        """Give unused memory back to the device, where staging comes from. False if it has none."""
        return False


def _differs(array: Any, shape: tuple[int, ...], dtype: str) -> str:
    own = str(array.dtype).removeprefix("torch.")
    return f"is {own}{list(array.shape)}, and the next batch has {dtype}{list(shape)}"


class _Torch(Maker):
    def __init__(self, place: str) -> None:
        self._torch = import_torch("device=")
        self._place = self._torch.device(place)
        self.name = f"torch tensors on {place}"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), () if self.device == _core.HOST else (self.device,)

    def misfit(self, array: Any, shape: tuple[int, ...], dtype: str) -> str | None:
        if not isinstance(array, self._torch.Tensor):
            return f"is a {type(array).__name__}, and this loader gives {self.name}"
        if not self.holds(array):
            return f"is on {array.device}, and this loader gives {self.name}"
        if array.shape != shape or array.dtype is not getattr(self._torch, dtype):
            return _differs(array, shape, dtype)
        dense = array.layout is self._torch.strided and array.is_contiguous()
        return None if dense and not array.is_neg() else "is not contiguous"

    def to_host(self, array: Any) -> Any:
        return array.numpy(force=True)

    def holds(self, tensor: Any) -> bool:
        return bool(tensor.device == self._place)

    def reuse(self, arrays: list[Any]) -> list[Any]:
        """As after any change in place, autograd then refuses a graph that needs the old values."""
        for tensor in arrays:
            if not tensor.is_inference():
                self._torch.autograd.graph.increment_version(tensor)
        return [tensor.data_ptr() for tensor in arrays]


class TorchCpu(_Torch):
    """Tensors over NumPy's arrays, so that they are pooled too."""

    def __init__(self) -> None:
        super().__init__("cpu")

    def spec(self, shape: tuple[int, ...], dtype: str, size: int, pool: _core.Pool) -> Spec:
        """torch does not know NumPy's bfloat16, so int16 carries it."""
        if dtype == "bfloat16":
            return super().spec(shape, "int16", size, pool), self._as_bfloat16
        return super().spec(shape, dtype, size, pool), self._torch.from_numpy

    def _as_bfloat16(self, array: Any) -> Any:
        return self._torch.from_numpy(array).view(self._torch.bfloat16)

    def allocate(self, specs: Sequence[Spec]) -> tuple[list[Any], list[Any]]:
        arrays, pointers = super().allocate([spec for spec, _ in specs])
        return [wrap(arrays[i]) for i, (_, wrap) in enumerate(specs)], pointers


class TorchGpu(_Torch):
    """torch must own the tensors, or it would not order their reuse after its streams' work."""

    def __init__(self, number: int) -> None:
        super().__init__(f"cuda:{number}")
        self.device = number
        self.memory_errors = (MemoryError, self._torch.cuda.OutOfMemoryError)

    def spec(self, shape: tuple[int, ...], dtype: str, size: int, pool: _core.Pool) -> Spec:
        return shape, getattr(self._torch, dtype)

    def allocate(self, specs: Sequence[Spec]) -> tuple[list[Any], list[Any]]:
        empty = self._torch.empty
        tensors = [empty(shape, dtype=dtype, device=self._place) for shape, dtype in specs]
        return tensors, [tensor.data_ptr() for tensor in tensors]

    def stream(self) -> int:
        return int(self._torch.cuda.current_stream(self._place).cuda_stream)

    def check(self) -> None:
        try:
            self.stream()
        except (AssertionError, RuntimeError) as error:
            raise OSError(
                errno.ENODEV,
                f"torch cannot use {self._place} ({error}). Install a build of torch with CUDA, "
                "or pass device='cpu'.",
            ) from error

    def free_cache(self) -> bool:
        self._torch.cuda.empty_cache()
        return True


NUMPY = Maker()
