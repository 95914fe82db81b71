"""Loading published weights into a model."""

import contextlib
import copy
import itertools
import sys
import weakref
from collections.abc import Callable, Collection, Mapping, MutableMapping
from typing import Any, TypeAlias

import numpy as np

from .. import _core, _options
from ..read._arrays import import_torch
from ..values import _nests
from ..values._convert import AnyArray, cast, is_jax_array, is_tensor
from ..values._nests import Path, dotted, open_pytree
from ..values._spaces import dtype_name, is_bfloat16, numpy_dtype
from ._weight_bytes import unpack, unpack_paths

Pulled: TypeAlias = tuple[int, AnyArray] | None  # a version of the weights, and their packed form

_COMPILED = "_orig_mod"  # where torch.compile keeps the module that it wraps
_PARALLEL = "module"  # the same for DistributedDataParallel and DataParallel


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
    by_address: dict[tuple[Any, ...], str] = {}
    for name, value in state.items():
        own: Any = current.get(name)
        is_lazy = type(own).__name__.startswith("Uninitialized")
        if _is_array(own) and not is_lazy and tuple(own.shape) != tuple(value.shape):
            raise ValueError(
                f"{name!r} was published with shape {tuple(value.shape)}, but has "
                f"{tuple(own.shape)} in the model. {remedy}"
            )
        if is_lazy or not is_tensor(own):
            continue
        if own.is_meta:
            raise ValueError(f"{name!r} is a meta tensor in the model. Call to_empty() first.")
        if type(own).__name__ in ("Tensor", "Parameter") and not own.is_sparse and own.numel():
            tied = by_address.setdefault((own.data_ptr(), own.shape, own.stride()), name)
            if tied != name and _bytes_of(value) != _bytes_of(state[tied]):
                raise ValueError(f"{tied!r} and {name!r} are tied only in the model. {remedy}")


def _bytes_of(value: Any) -> Any:
    return _as_tensor(value).flatten().view(sys.modules["torch"].uint8).numpy().tobytes()


def _is_writable(value: Any) -> bool:
    return is_tensor(value) or (isinstance(value, np.ndarray) and value.flags.writeable)


def _is_array(value: Any) -> bool:
    return _is_writable(value) or is_jax_array(value)


def _as_tensor(value: Any) -> Any:
    if is_tensor(value):
        return value
    torch = import_torch("pull")
    if is_bfloat16(value.dtype):
        return torch.from_numpy(value.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(value.astype(value.dtype.newbyteorder("="), copy=False))


def _as_array(value: Any) -> Any:
    if not is_tensor(value):
        return value
    return (value.float() if "bfloat" in str(value.dtype) else value).numpy()


def _in_dtype_of(own: Any, name: str, value: Any) -> Any:
    """By the rule for steps. A dtype that no step can have is left to its own library."""
    if not _is_array(own) or own.dtype == value.dtype:
        return value
    given, wanted = dtype_name(value.dtype), dtype_name(own.dtype)
    if given == wanted or not {given, wanted} <= _core.DTYPES.keys():
        return value
    try:
        return cast(value, numpy_dtype(wanted), name)
    except ValueError:
        raise ValueError(
            f"{name!r} was published as {given}, with values that the model's {wanted} cannot "
            "hold. Pull into a model like the one that was published."
        ) from None


def _as_jax(value: Any, own: Any) -> Any:
    """A new array with the dtype and the devices of `own`."""
    sharding = own.sharding if own.committed else None
    return sys.modules["jax"].device_put(_as_array(value).astype(own.dtype), sharding)


def _copied(value: Any) -> Any:
    return value.clone() if is_tensor(value) else value.copy()


def _loaded(own: Any, value: Any) -> Any:
    """`own` with the new values, if it can take them, or else a copy of them."""
    if is_tensor(own):
        own.detach().copy_(_as_tensor(value))
        return own
    if isinstance(own, np.ndarray):
        value = _as_array(value)
    if _is_writable(own) and np.can_cast(value.dtype, own.dtype, "same_kind"):
        own[...] = value
        return own
    return _copied(value)


def _own_leaves(model: Mapping[Any, Any], published: dict[Path, Any]) -> dict[Path, Any]:
    """The model's leaves. Where it has a list of JAX arrays, a published array is split up."""
    own: dict[Path, Any] = {}
    for key, node in model.items():
        found = dict(_nests.walk(node, (key,), open_pytree))
        if (key,) in published and (key,) not in found:
            if not isinstance(node, list | tuple) or not any(map(is_jax_array, found.values())):
                found = {(key,): node}
            else:
                published |= _rows(key, published.pop((key,)), found)
        own |= found
    return own


def _rows(key: str, array: Any, paths: Collection[Path]) -> dict[Path, Any]:
    with contextlib.suppress(IndexError, TypeError):
        rows = {path: array[(*path[1:], ...)] for path in paths}
        if sum(row.nbytes for row in rows.values()) == array.nbytes:
            return rows
    raise ValueError(
        f"{key!r} was published with shape {tuple(array.shape)}, which does not make the model's "
        f"{len(paths)} arrays. Pull into a model like the one that was published."
    )


def _added(model: Mapping[Any, Any], lacked: dict[Path, Any]) -> dict[Any, Any]:
    """New keys for a dict. A nest that it has cannot grow, as it may be of any class."""
    filled = (
        {key for key, node in model.items() if any(_nests.walk(node, (), open_pytree))}
        if lacked
        else ()
    )
    if inside := [dotted(path) for path in lacked if path[0] in filled]:
        raise ValueError(
            f"the published weights have {inside[:8]}, which the model's nests lack. Pull into a "
            "model like the one that was published, or into an empty dict."
        )
    return dict(_nests.grown({path: _copied(value) for path, value in lacked.items()}))


def fits(packed: AnyArray, model: Any) -> bool:
    """Whether the model has a place of the right shape for each entry, and a module no others."""
    module = is_module(model)
    leaves = _nests.walk(model.state_dict() if module else model, (), open_pytree)
    current = {dotted(path): leaf for path, leaf in leaves}
    state = rename_for(unpack(packed), current)
    with contextlib.suppress(ValueError):
        check_fits(state, current, same_keys=module)
        return state.keys() <= current.keys()
    return False


def load(packed: AnyArray, model: Any) -> None:
    """Load into a module, or into a dict: in place where it has an array that can be changed."""
    module = is_module(model)
    # A module's own dict carries the format versions that torch's layers look for.
    target = copy.copy(model.state_dict()) if module else model
    published = unpack_paths(packed)
    own = _own_leaves(target, published)
    # A key with dots in it goes before a nest that spells the same name.
    paths = {dotted(path): path for path in sorted(own, key=len, reverse=True)}
    current = {name: own[path] for name, path in paths.items()}
    state = rename_for({dotted(path): value for path, value in published.items()}, current)
    check_fits(state, current, same_keys=module)
    lacked = {dotted(path): path for path in published}
    added = _added(
        target, {lacked[name]: state.pop(name) for name in [*state] if name not in paths}
    )
    # A cast can be refused, so they all come before anything is changed.
    state = {name: _in_dtype_of(current[name], name, value) for name, value in state.items()}
    new = {
        paths[name]: _as_jax(state.pop(name), current[name])
        for name in [*state]
        if is_jax_array(current[name])
    }
    for name, value in state.items():
        if module:
            new[paths[name]] = _as_tensor(value) if is_tensor(current[name]) else value
        elif (loaded := _loaded(current[name], value)) is not current[name]:
            new[paths[name]] = loaded
    changed = {path[0] for path in new}
    target.update({key: _nests.replaced(target[key], (key,), new) for key in changed} | added)
    if module:
        model.load_state_dict(target)


class Puller:
    """Knows the version that each model last pulled from a ring, until the model dies."""

    def __init__(self, handle: _core.Ring) -> None:
        self._handle = handle
        self._known: dict[int, tuple[weakref.ref[Any], int]] = {}

    @staticmethod
    def _anchor(model: Any) -> Any:
        """A dict cannot be referred to weakly, so it is known by its first array."""
        if is_module(model):
            return model
        nested = (leaf for node in model.values() for _, leaf in _nests.walk(node, (), open_pytree))
        return next(filter(_is_array, itertools.chain(model.values(), nested)), None)

    def is_current(self, model: Any) -> bool:
        """Whether it has pulled the newest weights. Collectors ask this before every step."""
        known = self._known.get(id(model)) or self._known.get(id(self._anchor(model)))
        return self._handle.published() <= (known[1] if known else 0)

    def newest(self, after: int = 0, wait: bool = False, timeout: float | None = None) -> Pulled:
        """The newest version above `after`. The stamp on steps stays as it is."""
        wait = _options.flag("wait", wait)
        capacity = self._handle.await_weights(after, wait, _options.seconds(timeout))
        if capacity is None:
            return None
        buffer = np.empty(capacity, np.uint8)
        version, size = self._handle.pull(buffer)
        return version, buffer[:size]

    def pull(self, model: Any, newest: Callable[[int], Pulled]) -> int | None:
        """Load into `model` what `newest` has above the version that it last pulled."""
        pulled = newest(self._known.get(id(self._anchor(model)), (None, 0))[1])
        if pulled is None:
            return None
        version, packed = pulled
        load(packed, model)
        self._handle.set_version(version)
        self._remember(model, version)  # last, so that an interrupted pull is made again
        return version

    def _remember(self, model: Any, version: int) -> None:
        anchor = self._anchor(model)
        key, known = id(anchor), self._known
        if type(anchor).__weakrefoffset__:
            known[key] = weakref.ref(anchor, lambda _: known.pop(key, None)), version
