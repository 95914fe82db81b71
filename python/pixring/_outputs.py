"""The arrays or tensors of each batch: their memory, and their nesting."""

import errno
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from . import _core, _read_options, _schema
from ._spaces import DTYPE_CODES, DTYPES

# Below this, malloc reuses memory by itself. Above it, it maps and unmaps pages for each batch.
POOLED_BYTES = 32 << 10

_BFLOAT16 = DTYPE_CODES["bfloat16"]
_Result = TypeVar("_Result")


def allocate_on_gpu(
    device: Any, specs: Sequence[tuple[tuple[int, ...], Any]]
) -> tuple[list[Any], list[int], int]:
    """Tensors of these shapes and torch dtypes, their addresses, and the stream to fill them on.

    torch must own them, or it would not order their reuse after the work on its streams.
    """
    import torch

    tensors = [torch.empty(shape, dtype=dtype, device=device) for shape, dtype in specs]
    addresses = [tensor.data_ptr() for tensor in tensors]
    return tensors, addresses, torch.cuda.current_stream(device).cuda_stream


def retry_if_gpu_is_full(device: Any, stage: Callable[..., _Result], *arguments: Any) -> _Result:
    """Staging comes from the driver, which cannot give out what torch has freed but still keeps."""
    try:
        return stage(*arguments)
    except OSError as error:
        if error.errno != errno.ENOMEM or device is None or device.type != "cuda":
            raise
    import torch

    torch.cuda.empty_cache()
    return stage(*arguments)


class _Output(NamedTuple):
    position: int  # among the library's outputs
    dtype: np.dtype[Any]  # int16 carries bfloat16
    torch_dtype: Any
    shape: tuple[int, ...]
    per_row: bool
    item_bytes: int
    pool: _core.Pool


class Outputs:
    """Expands a loader's staged batches into fresh arrays, one buffer for each field."""

    def __init__(
        self, loader: _core.Loader, schema: _schema.Schema, read: _read_options.Read
    ) -> None:
        self._loader = loader
        self._device = read.device
        self._on_gpu = read.device is not None and read.device.type == "cuda"
        self._torch = None if read.device is None else _read_options.import_torch("device=")
        self._outputs: list[_Output] = []
        places: dict[tuple[int, int], int] = {}
        described = loader.outputs()
        for position, (part, field, code, shape, per_row, item_bytes) in enumerate(described):
            if read.wanted is None or (part, field) in read.wanted:
                places[part, field] = len(self._outputs)
                dtype = np.dtype(np.int16) if code == _BFLOAT16 else DTYPES[code]
                torch_dtype = self._torch and getattr(self._torch, _core.dtype_name(code) or "")
                self._outputs.append(
                    _Output(position, dtype, torch_dtype, shape, per_row, item_bytes, _core.Pool())
                )
        self._count = len(described)
        self._bfloat16 = [places[d[:2]] for d in described if d[2] == _BFLOAT16 and d[:2] in places]
        self._trees = {
            name: placed
            for name, (part, tree) in _read_options.trees_by_name(schema).items()
            if (placed := _place(tree, part, places)) is not None
        }
        self._shaped_for: tuple[tuple[int, ...], tuple[int, ...]] | None = None
        self._specs: list[tuple[Any, ...]] = []
        if self._on_gpu:
            self._check_torch_has_gpu()

    def _check_torch_has_gpu(self) -> None:
        try:
            allocate_on_gpu(self._device, [])
        except (AssertionError, RuntimeError) as error:
            raise OSError(
                errno.ENODEV,
                f"torch cannot use {self._device} ({error}). Install a build of torch with CUDA, "
                "or pass device='cpu'.",
            ) from error

    def _shape(self, leading: tuple[int, ...], row_leading: tuple[int, ...]) -> None:
        self._shaped_for = None  # in case an exception leaves the list half made
        self._specs = []
        for output in self._outputs:
            front = row_leading if output.per_row else leading
            size = math.prod(front) * output.item_bytes
            if self._on_gpu:
                self._specs.append((front + output.shape, output.torch_dtype))
            else:
                take = output.pool.take if size >= POOLED_BYTES else None
                self._specs.append((front + output.shape, output.dtype, take, size))
        self._shaped_for = leading, row_leading

    def expand(self, leading: tuple[int, ...], row_leading: tuple[int, ...]) -> dict[str, Any]:
        """The staged batch, by name. `row_leading` is the leading shape of last_obs."""
        if self._shaped_for != (leading, row_leading):
            self._shape(leading, row_leading)
        targets: list[Any]
        if self._on_gpu:
            arrays, targets, stream = allocate_on_gpu(self._device, self._specs)
        else:
            ndarray = np.ndarray
            stream = 0
            arrays = targets = [
                ndarray(shape, dtype, take(size)) if take else ndarray(shape, dtype)
                for shape, dtype, take, size in self._specs
            ]
        if len(targets) != self._count:
            placed = {o.position: target for o, target in zip(self._outputs, targets, strict=True)}
            targets = [placed.get(position) for position in range(self._count)]
        self._loader.expand(targets, stream)
        if self._torch and not self._on_gpu:
            arrays = list(map(self._torch.from_numpy, arrays))
            for place in self._bfloat16:
                arrays[place] = arrays[place].view(self._torch.bfloat16)
        return {
            name: arrays[tree] if type(tree) is int else _fill(tree, arrays)
            for name, tree in self._trees.items()
        }

    def idle_bytes(self) -> int:
        return sum(output.pool.idle_bytes() for output in self._outputs)

    def close(self) -> None:
        for output in self._outputs:
            output.pool.close()


def _place(tree: _schema.Tree, part: int, places: dict[tuple[int, int], int]) -> Any:
    """The tree over outputs. What was not asked for is left out of dicts, and None in tuples."""
    if isinstance(tree, int):
        return places.get((part, tree))
    placed = {key: _place(child, part, places) for key, child in _schema.children(tree)}
    kept = {key: child for key, child in placed.items() if child is not None}
    if not kept:
        return None
    return kept if isinstance(tree, dict) else tuple(placed.values())


def _fill(tree: Any, arrays: list[Any]) -> Any:
    if type(tree) is int:
        return arrays[tree]
    if type(tree) is dict:
        return {key: _fill(child, arrays) for key, child in tree.items()}
    return tree and tuple(_fill(child, arrays) for child in tree)
