"""Weights as bytes, without pickle.

The bytes are an 8-byte little-endian length, a JSON header of that length, and each entry's data
from the next multiple of 64. The header lists [name, "torch" or "numpy", dtype, shape], where the
name of a leaf in nested parameters is a list of keys.
"""

import contextlib
import json
import math
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._errors import Corrupt
from ..read._arrays import import_torch
from ..values import _nests
from ..values._convert import AnyArray, is_tensor
from ..values._nests import Path, dotted, open_pytree
from ..values._spaces import is_bfloat16, numpy_dtype

_ALIGNMENT = 64
_LENGTH_BYTES = 8
_NUMBERS = "biufc"


def _padding(length: int) -> int:
    return -length % _ALIGNMENT


def _entries(key: Any, value: Any) -> list[tuple[Path, Any]]:
    """The leaves under one key of a state dict. A list that makes one array is one leaf."""
    if not isinstance(key, str):
        raise TypeError(f"the keys of a state dict must be text, not {key!r}.")
    if isinstance(value, list | tuple):
        with contextlib.suppress(ValueError, TypeError, RuntimeError):
            if (array := np.asarray(value)).dtype.kind in _NUMBERS:
                return [((key,), array)]
    return [((key,), value)] if value is None else list(_nests.walk(value, (key,), open_pytree))


def _flatten(path: Path, value: Any) -> tuple[list[Any], AnyArray]:
    name = dotted(path)
    label = name if len(path) == 1 else path
    if is_tensor(value):
        torch = import_torch("publish")
        if value.layout != torch.strided or value.is_quantized or value.is_meta:
            raise TypeError(f"{name!r} is a sparse, quantized or meta tensor. Publish a dense one.")
        dense = value.detach().cpu().resolve_conj().resolve_neg().contiguous()
        data = dense.as_strided((dense.numel(),), (1,)).view(torch.uint8).numpy()
        return [label, "torch", str(value.dtype).removeprefix("torch."), list(value.shape)], data
    array = np.asarray(value)
    if array.dtype.kind not in _NUMBERS and not is_bfloat16(array.dtype):
        raise TypeError(
            f"{name!r} is {value!r:.60}, and only tensors and arrays of numbers can be published. "
            "Leave it out."
        )
    dtype = "bfloat16" if is_bfloat16(array.dtype) else array.dtype.str
    return [label, "numpy", dtype, list(array.shape)], array.ravel().view(np.uint8)


def pack(state: Any) -> tuple[Any, ...]:
    """Buffers whose concatenation is the packed form. Host data is not copied."""
    if hasattr(state, "state_dict") and not isinstance(state, Mapping):
        state = state.state_dict()
    if not isinstance(state, Mapping):
        raise TypeError(f"publish takes a dict of tensors or arrays, not {state!r:.80}.")
    entries = [entry for key, value in state.items() for entry in _entries(key, value)]
    for name, count in Counter(dotted(path) for path, _ in entries).most_common(1):
        if count > 1:
            raise ValueError(f"two entries are named {name!r} once keys are joined. Rename one.")
    flat = [_flatten(path, value) for path, value in entries]
    header = json.dumps([entry for entry, _ in flat]).encode()
    parts: list[Any] = [len(header).to_bytes(_LENGTH_BYTES, "little") + header]
    for _, data in flat:
        parts += [bytes(_padding(len(parts[-1]))), data]
    return tuple(parts)


def _view(packed: AnyArray, offset: int, kind: str, dtype: str, shape: list[int]) -> Any:
    if any(type(axis) is not int or axis < 0 for axis in shape):
        raise ValueError("a shape is not one")
    if kind == "numpy":
        stored = numpy_dtype(dtype)
        if stored.kind not in _NUMBERS and not is_bfloat16(stored):
            raise ValueError("a dtype is not a number's")
        return np.frombuffer(packed, stored, math.prod(shape), offset).reshape(shape)
    torch = import_torch("pulling torch weights")
    torch_dtype = vars(torch).get(dtype)
    if not isinstance(torch_dtype, torch.dtype):
        raise ValueError(f"this torch has no dtype {dtype!r}")
    if not math.prod(shape):
        return torch.empty(shape, dtype=torch_dtype)
    data = np.frombuffer(packed, np.uint8, math.prod(shape) * torch_dtype.itemsize, offset)
    return torch.from_numpy(data).view(torch_dtype).reshape(shape)


def unpack(packed: AnyArray) -> dict[str, Any]:
    """Tensors and arrays that view `packed`, by name. Nested keys are joined with dots."""
    return {dotted(path): value for path, value in unpack_paths(packed).items()}


def unpack_paths(packed: AnyArray) -> dict[Path, Any]:
    """Any process may have written it."""
    try:
        offset = _LENGTH_BYTES + int.from_bytes(packed[:_LENGTH_BYTES].tobytes(), "little")
        if offset > len(packed):
            raise ValueError("the header is cut short")
        state = {}
        for name, *description in json.loads(packed[_LENGTH_BYTES:offset].tobytes()):
            offset += _padding(offset)
            path = tuple(name) if isinstance(name, list) else (name,)
            if not path or not all(isinstance(key, str | int) for key in path):
                raise ValueError("a name is not one")
            state[path] = value = _view(packed, offset, *description)
            offset += value.nbytes
        return state
    except (ValueError, TypeError, OverflowError, RuntimeError, SyntaxError) as error:
        raise Corrupt(
            f"the ring's weights cannot be read ({error}). Publish them with ring.publish(), or "
            "pull them with the program that matches their publisher."
        ) from None
