"""Finding the models that a policy uses, through closures, partials and plain objects."""

import functools
import inspect
import sys
import types
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ..values import _nests
from ..values._convert import is_jax_array, is_tensor
from ..workers._parcels import names_in

_DEEPEST = 12


def is_torch_module(value: Any) -> bool:
    return isinstance(value, getattr(getattr(sys.modules.get("torch"), "nn", None), "Module", ()))


def _is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) or is_tensor(value) or is_jax_array(value)


def _is_model(value: Any) -> bool:
    """Something that ring.pull() takes."""
    if isinstance(value, dict):
        leaves = _nests.walk(value, (), _nests.open_pytree)
        return any(_is_array(leaf) for _, leaf in leaves)
    has_state = hasattr(value, "state_dict") and hasattr(value, "load_state_dict")
    return has_state and not isinstance(value, type) and not hasattr(value, "param_groups")


def _attributes(code: Any) -> frozenset[str]:
    function = inspect.unwrap(getattr(code, "__func__", code))
    is_python = isinstance(function, types.FunctionType)
    return frozenset(names_in(function.__code__, attributes=True) if is_python else ())


def _parts(value: Any, names: frozenset[str]) -> Iterator[tuple[Any, frozenset[str]]]:
    """What a value leads to. Of an object, that is only the attributes that code has named."""
    if isinstance(value, types.FunctionType):
        names = _attributes(value)
        used = inspect.getclosurevars(value).nonlocals.values()
        scope = map(value.__globals__.get, names_in(value.__code__))
        defaults = *(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()
        yield from ((part, names) for part in (*used, *scope, *defaults))
    elif isinstance(value, types.MethodType):
        yield from ((value.__self__, _attributes(value)), (value.__func__, names))
    elif isinstance(value, functools.partial):
        parts = value.func, *value.args, *value.keywords.values()
        yield from ((part, _attributes(value.func)) for part in parts)
    elif isinstance(value, list | tuple | Mapping):
        parts = tuple(value.values() if isinstance(value, Mapping) else value)
        yield from ((part, names) for part in parts)
    elif not isinstance(value, type | types.ModuleType) and not _is_array(value):
        for name in (*names, "__call__", "__wrapped__"):
            part = inspect.getattr_static(value, name, None)
            if isinstance(part, types.FunctionType) and name not in getattr(value, "__dict__", ()):
                part = types.MethodType(part, value)
            elif isinstance(part, property) and part.fget:
                part = types.MethodType(part.fget, value)
            elif isinstance(part, types.MemberDescriptorType):
                part = getattr(value, name, None)
            if part is not None and not inspect.ismethoddescriptor(part):
                yield part, names


def models_in(policy: Any) -> list[Any]:
    """Those nearest to the policy come first."""
    models: dict[int, Any] = {}
    level: list[tuple[Any, frozenset[str]]] = [(policy, frozenset())]
    seen: dict[tuple[int, frozenset[str]], Any] = {}  # which also keeps their ids from being reused
    for _ in range(_DEEPEST):
        below: list[tuple[Any, frozenset[str]]] = []
        for value, names in level:
            if (id(value), names) not in seen:
                seen[id(value), names] = value
                if _is_model(value):
                    models[id(value)] = value
                if is_torch_module(value):  # the weights may be those of one part
                    below += [(part, names) for n, part in value.named_children() if n in names]
                elif id(value) not in models:
                    below += _parts(value, names)
        level = below
    return list(models.values())


def outermost(models: list[Any]) -> list[Any]:
    inner = {id(p) for m in filter(is_torch_module, models) for p in m.modules() if p is not m}
    return [model for model in models if id(model) not in inner]
