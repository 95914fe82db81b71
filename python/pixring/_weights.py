"""Weights as bytes, without pickle.

The bytes are an 8-byte little-endian length, a JSON header of that length, and each entry's data
from the next multiple of 64. The header lists [name, "torch" or "numpy", dtype, shape].
"""

import copy
import json
import math
import weakref
from collections.abc import Collection, Mapping, MutableMapping
from typing import Any

import numpy as np

from ._arrays import import_torch
from ._convert import AnyArray, is_tensor
from ._errors import Corrupt

_ALIGNMENT = 64
_LENGTH_BYTES = 8
_NUMBERS = "biufc"
_COMPILED = "_orig_mod"  # where torch.compile keeps the module that it wraps
_PARALLEL = "module"  # the same for DistributedDataParallel and DataParallel


def _padding(length: int) -> int:
    return -length % _ALIGNMENT


def _flatten(name: Any, value: Any) -> tuple[list[Any], AnyArray]:
    if not isinstance(name, str):
        raise TypeError(f"the keys of a state dict must be text, not {name!r}.")
    if is_tensor(value):
        torch = import_torch("publish")
        if value.layout != torch.strided or value.is_quantized or value.is_meta:
            raise TypeError(f"{name!r} is a sparse, quantized or meta tensor. Publish a dense one.")
        dense = value.detach().cpu().resolve_conj().resolve_neg().contiguous()
        data = dense.as_strided((dense.numel(),), (1,)).view(torch.uint8).numpy()
        return [name, "torch", str(value.dtype).removeprefix("torch."), list(value.shape)], data
    array = np.asarray(value)
    if array.dtype.kind not in _NUMBERS:
        raise TypeError(
            f"{name!r} is {value!r:.60}, and only tensors and arrays of numbers can be published. "
            "Leave it out; for a nested dict, join its keys, as in 'actor.weight'."
        )
    return [name, "numpy", array.dtype.str, list(array.shape)], array.ravel().view(np.uint8)


def pack(state: Any) -> tuple[Any, ...]:
    """Buffers whose concatenation is the packed form. Host data is not copied."""
    if hasattr(state, "state_dict") and not isinstance(state, Mapping):
        state = state.state_dict()
    if not isinstance(state, Mapping):
        raise TypeError(f"publish takes a dict of tensors or arrays, not {state!r:.80}.")
    flat = [_flatten(name, value) for name, value in state.items()]
    header = json.dumps([entry for entry, _ in flat]).encode()
    parts: list[Any] = [len(header).to_bytes(_LENGTH_BYTES, "little") + header]
    for _, data in flat:
        parts += [bytes(_padding(len(parts[-1]))), data]
    return tuple(parts)


def _view(packed: AnyArray, offset: int, kind: str, dtype: str, shape: list[int]) -> Any:
    if any(type(axis) is not int or axis < 0 for axis in shape):
        raise ValueError("a shape is not one")
    if kind == "numpy":
        if np.dtype(dtype).kind not in _NUMBERS:
            raise ValueError("a dtype is not a number's")
        return np.frombuffer(packed, dtype, math.prod(shape), offset).reshape(shape)
    torch = import_torch("pulling torch weights")
    torch_dtype = vars(torch).get(dtype)
    if not isinstance(torch_dtype, torch.dtype):
        raise ValueError(f"this torch has no dtype {dtype!r}")
    if not math.prod(shape):
        return torch.empty(shape, dtype=torch_dtype)
    data = np.frombuffer(packed, np.uint8, math.prod(shape) * torch_dtype.itemsize, offset)
    return torch.from_numpy(data).view(torch_dtype).reshape(shape)


def unpack(packed: AnyArray) -> dict[str, Any]:
    """Tensors and arrays that view `packed`, which any process may have written."""
    try:
        offset = _LENGTH_BYTES + int.from_bytes(packed[:_LENGTH_BYTES].tobytes(), "little")
        if offset > len(packed):
            raise ValueError("the header is cut short")
        state = {}
        for name, *description in json.loads(packed[_LENGTH_BYTES:offset].tobytes()):
            offset += _padding(offset)
            state[name] = _view(packed, offset, *description)
            offset += state[name].nbytes
        return state
    except (ValueError, TypeError, OverflowError, RuntimeError, SyntaxError) as error:
        raise Corrupt(
            f"the ring's weights cannot be read ({error}). Publish them with ring.publish(), or "
            "pull them with the program that matches their publisher."
        ) from None


def is_shared(tensors: Collection[Any]) -> bool:
    """Whether loading into these would also write to another process's."""
    return any(each.is_cpu and each.is_shared() for each in tensors)


def is_module(model: Any) -> bool:
    if isinstance(model, MutableMapping):
        return False
    if not (hasattr(model, "state_dict") and hasattr(model, "load_state_dict")):
        raise TypeError(f"pull takes a torch module or a dict, not {model!r:.80}.")
    return True


def _spellings(names: Collection[str]) -> list[list[str]]:
    """These names as they are, and with more and more wrappers left out.

    A model's own layer may be called "module" too, so that is left out last.
    """

    def without(*wrappers: str) -> list[str]:
        paths = (name.split(".") for name in names)
        return [".".join([*(p for p in path if p not in wrappers), leaf]) for *path, leaf in paths]

    outer = uncompiled = without(_COMPILED)
    while outer and all(name.startswith(f"{_PARALLEL}.") for name in outer):
        outer = [name.partition(".")[2] for name in outer]
    return [list(names), uncompiled, outer, without(_COMPILED, _PARALLEL)]


def rename_for(state: dict[str, Any], own: Mapping[Any, Any]) -> dict[str, Any]:
    """`state` under the names that `own` has for its entries, whatever wraps either model."""
    if state.keys() <= own.keys():
        return state
    names = [name for name in own if isinstance(name, str)]
    best: dict[str, str] = {}
    for theirs, ours in zip(_spellings(state), _spellings(names), strict=True):
        given, wanted = dict(zip(theirs, state, strict=True)), dict(zip(ours, names, strict=True))
        matches = {given[name]: wanted[name] for name in given.keys() & wanted.keys()}
        is_clear = len(given) == len(state) and len(wanted) == len(names)
        if is_clear and len(matches) > len(best):
            best = matches
    return {best.get(name, name): value for name, value in state.items()}


def check_fits(state: dict[str, Any], current: Mapping[str, Any], same_keys: bool) -> None:
    """load_state_dict() copies what fits before it complains, which would mix two versions."""
    remedy = "Pull into a model like the one that was published."
    if same_keys and state.keys() != current.keys():
        raise ValueError(
            f"the published weights and the model differ in their keys: "
            f"{sorted(state.keys() ^ current.keys())[:8]}. {remedy}"
        )
    for name, value in state.items():
        own: Any = current.get(name)
        is_lazy = type(own).__name__.startswith("Uninitialized")
        if _is_writable(own) and not is_lazy and tuple(own.shape) != tuple(value.shape):
            raise ValueError(
                f"{name!r} was published with shape {tuple(value.shape)}, but has "
                f"{tuple(own.shape)} in the model. {remedy}"
            )


def _is_writable(value: Any) -> bool:
    return is_tensor(value) or (isinstance(value, np.ndarray) and value.flags.writeable)


def _as_tensor(value: Any) -> Any:
    if is_tensor(value):
        return value
    native = value.astype(value.dtype.newbyteorder("="), copy=False)
    return import_torch("pull").from_numpy(native)


def load(packed: AnyArray, model: Any) -> None:
    """Load into a module, or into a dict: in place where it has an array of that dtype."""
    state = unpack(packed)
    if is_module(model):
        # Its own dict carries the format versions that torch's layers look for.
        current = copy.copy(model.state_dict())
        state = rename_for(state, current)
        check_fits(state, current, same_keys=True)
        for name, value in state.items():
            current[name] = _as_tensor(value) if is_tensor(current[name]) else value
        model.load_state_dict(current)
        return
    state = rename_for(state, model)
    check_fits(state, model, same_keys=False)
    for name, value in state.items():
        own = model.get(name)
        if is_tensor(own):
            own.detach().copy_(_as_tensor(value))
            continue
        if is_tensor(value) and isinstance(own, np.ndarray):
            value = (value.float() if "bfloat" in str(value.dtype) else value).numpy()
        if _is_writable(own) and np.can_cast(value.dtype, own.dtype, "same_kind"):
            own[...] = value
        else:
            model[name] = value.clone() if is_tensor(value) else value.copy()


class Versions:
    """The version that each model last pulled, forgotten when the model dies."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[weakref.ref[Any], int]] = {}

    @staticmethod
    def _anchor(model: Any) -> Any:
        """A dict cannot be referred to weakly, so it is known by its first array."""
        if is_module(model):
            return model
        return next(filter(_is_writable, model.values()), None)

    def get(self, model: Any) -> int:
        return self._known.get(id(self._anchor(model)), (None, 0))[1]

    def set(self, model: Any, version: int) -> None:
        anchor = self._anchor(model)
        key, known = id(anchor), self._known
        if type(anchor).__weakrefoffset__:
            known[key] = weakref.ref(anchor, lambda _: known.pop(key, None)), version
