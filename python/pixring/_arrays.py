"""Array makers: one small class for each kind of array that a batch can hold."""

import errno
import functools
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from . import _core

# Below this, malloc reuses memory by itself. Above it, it maps and unmaps pages for each batch.
POOLED_BYTES = 32 << 10

Spec: TypeAlias = tuple[Any, ...]


def import_torch(purpose: str) -> Any:
    try:
        import torch
    except ImportError as error:
        raise ImportError(f"{purpose} needs torch. Run: pip install 'pixring[torch]'") from error
    return torch


class Maker:
    """Makes NumPy arrays. The other makers override what differs."""

    device = _core.HOST  # as the library numbers it

    def spec(self, shape: tuple[int, ...], dtype: str, size: int, pool: _core.Pool) -> Spec:
        """What allocate() needs for one array of `size` bytes. It is kept while the shape is."""
        return shape, np.dtype(dtype), pool.take if size >= POOLED_BYTES else None, size

    def allocate(self, specs: Sequence[Spec]) -> tuple[list[Any], list[Any]]:
        """New arrays, and a pointer to each: a buffer on the host, or an address on a GPU."""
        ndarray = np.ndarray
        arrays: list[Any] = [
            ndarray(shape, dtype, take(size)) if take else ndarray(shape, dtype)
            for shape, dtype, take, size in specs
        ]
        return arrays, arrays

    def stream(self) -> int:
        """The CUDA stream to fill them on."""
        return 0

    def check(self) -> None:
        """Raise if the library can use this device and the maker cannot."""

    def free_cache(self) -> bool:
        """Give unused memory back to the device, where staging comes from. False if it has none."""
        return False


class TorchCpu(Maker):
    """Tensors over NumPy's arrays, so that they are pooled too."""

    def __init__(self) -> None:
        self._torch = import_torch("device=")

    def spec(self, shape: tuple[int, ...], dtype: str, size: int, pool: _core.Pool) -> Spec:
        """NumPy has no bfloat16, so int16 carries it."""
        if dtype == "bfloat16":
            return super().spec(shape, "int16", size, pool), self._as_bfloat16
        return super().spec(shape, dtype, size, pool), self._torch.from_numpy

    def _as_bfloat16(self, array: Any) -> Any:
        return self._torch.from_numpy(array).view(self._torch.bfloat16)

    def allocate(self, specs: Sequence[Spec]) -> tuple[list[Any], list[Any]]:
        arrays, pointers = super().allocate([spec for spec, _ in specs])
        return [wrap(arrays[i]) for i, (_, wrap) in enumerate(specs)], pointers


class TorchGpu(Maker):
    """torch must own the tensors, or it would not order their reuse after its streams' work."""

    def __init__(self, number: int) -> None:
        self._torch = import_torch("device=")
        self.device, self._place = number, self._torch.device("cuda", number)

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
_torch_cpu, _torch_gpu = functools.cache(TorchCpu), functools.cache(TorchGpu)


def maker_for(value: Any) -> Maker:
    """The maker for a `device=` other than None. A device always gets the same one."""
    torch = import_torch("device=")
    try:
        device = torch.device(value)
    except (RuntimeError, TypeError, ValueError):
        device = None
    if device is None or device.type not in ("cpu", "cuda"):
        raise ValueError(
            f"device must be None, 'cpu', 'cuda', 'cuda:N' or such a torch.device, not {value!r}."
        )
    if device.type == "cpu":
        return _torch_cpu()
    index = device.index
    # torch keeps the number in 8 bits, and would take "cuda:256" for "cuda:0".
    number = value.partition(":")[2] if isinstance(value, str) else str(value)
    if number.isdecimal() and int(number) != index:
        raise ValueError(
            f"device={value!r} is past the GPUs that torch can number. Use a lower one."
        )
    if index is None:
        index = torch.cuda.current_device() if torch.cuda.is_initialized() else 0
    return _torch_gpu(index)
