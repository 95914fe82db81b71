"""The slow path of writing: whatever the extension cannot take as it is comes here.

Nothing is rounded, wrapped or cut, except that a float may go into a narrower float.
"""

import contextlib
import functools
import math
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt

from .. import _core
from .._options import INT64_MAX
from . import _nests, _schema, _text
from ._spaces import is_bfloat16

AnyArray: TypeAlias = npt.NDArray[Any]

# A field's number, or (label, keys or None for a tuple, plans). The extension walks these.
Plan: TypeAlias = "int | tuple[str, tuple[_nests.Key, ...] | None, tuple[Plan, ...]]"

NO_ROWS = -1

# What comes before a field's own axes: one of this length, NO_ROWS, or the shape of an index.
Rows: TypeAlias = int | tuple[int, ...]


class _Target(NamedTuple):
    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...] = ()
    rounds: bool = False  # even integers


_PRIORITY = _Target("priority", np.dtype(np.float32), rounds=True)
# What a call carries beside the schema's fields and the reward.
_SCALARS = (
    _PRIORITY,
    *(_Target(name, np.dtype(bool)) for name in ("terminated", "truncated", "mask")),
)


def is_tensor(value: Any) -> bool:
    """Without importing torch, which another thread may also be halfway through."""
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def is_jax_array(value: Any) -> bool:
    """Without importing JAX."""
    return isinstance(value, getattr(sys.modules.get("jax"), "Array", ()))


def as_numpy(value: Any, name: str) -> AnyArray:
    """Numbers of any dtype, from an array, a tensor on any device, a scalar or a list."""
    try:
        if is_tensor(value):
            if value.is_floating_point() and value.element_size() < 4:
                value = value.float()  # NumPy has no bfloat16
            value = value.numpy(force=True)
        array = np.asarray(value)
        if is_bfloat16(array.dtype):
            array = array.astype(np.float32)
        if array.dtype.kind == "O" and array.size and not _holds_numbers(array):
            array = np.array(array.tolist())
    except (ValueError, TypeError, RuntimeError) as error:
        if isinstance(value, tuple) and isinstance(value[-1], dict):
            raise ValueError(f"{name} looks like (obs, info). Pass env.reset()[0].") from None
        raise ValueError(f"{name} is not an array of numbers: {error}") from None
    if array.dtype.kind not in "biuf" and not _holds_numbers(array):
        raise TypeError(
            f"{name} must be an array, a tensor, a number or a list of real numbers, not "
            f"{value!r:.80}."
        )
    return array


def _holds_numbers(array: AnyArray) -> bool:
    """NumPy keeps integers past 64 bits as objects."""
    return array.dtype.kind == "O" and all(isinstance(item, int | float) for item in array.flat)


def as_index(value: Any, name: str = "index") -> npt.NDArray[np.int64]:
    """Indices of steps, contiguous and in their own shape."""
    if type(value) is np.ndarray and value.dtype == np.int64 and value.flags.carray:
        return value
    index = as_numpy(value, name)
    if index.size and index.dtype.kind not in "iuO":
        raise TypeError(f"{name} must hold integers, such as batch.index, not {index.dtype}.")
    try:
        return _cast(index, _Target(name, np.dtype(np.int64)))
    except ValueError as error:
        raise IndexError(f"{error} No step has such an index.") from None


def as_env_id(value: Any, envs: int) -> AnyArray:
    """Numbers of environments, in any integer dtype."""
    ids = value if type(value) is np.ndarray else as_numpy(value, "env_id")
    if ids.ndim != 1 or (ids.size and ids.dtype.kind not in "iu"):
        raise TypeError(f"env_id must be a list of environments' numbers, not {value!r:.80}.")
    listed = ids.tolist()  # faster than NumPy's reductions on a batch's worth
    if listed and not 0 <= min(listed) <= max(listed) < envs:
        raise ValueError(f"env_id is out of range in {listed!r:.80}. Use 0 to {envs - 1}.")
    return ids


def as_priorities(value: Any, shape: tuple[int, ...]) -> npt.NDArray[np.float32]:
    """One priority for each index, or one for all."""
    priorities = _cast(as_numpy(value, "priority"), _PRIORITY)
    if priorities.ndim == 0:
        return np.full(shape, priorities, np.float32)
    if priorities.shape != shape and priorities.squeeze().shape != _squeezed(shape):
        raise ValueError(
            f"index has shape {shape}, but the priorities have {priorities.shape}. Give one "
            "priority for each index; for sequences, pass batch.index[:, 0]."
        )
    return priorities


def _squeezed(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(axis for axis in shape if axis != 1)


@functools.cache
def _exact_range(dtype: np.dtype[Any]) -> tuple[int, int]:
    """The dtype holds every integer from the first of these to the second."""
    if is_bfloat16(dtype):
        return -256, 256
    if dtype.kind == "f":
        limit = 2 ** (np.finfo(dtype).nmant + 1)
        return -limit, limit
    return (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def _holds(target: _Target, number: Any) -> bool:
    """The rule for every cast. _cast() and the extension only take short cuts that are sure."""
    if target.dtype.kind != "f":
        low, high = _exact_range(target.dtype)
        return bool(low <= number <= high and number == int(number))
    try:
        with np.errstate(all="ignore", over="raise"):
            held = float(target.dtype.type(number))
    except (OverflowError, FloatingPointError):
        return False
    return held == number or target.rounds or not isinstance(number, int)


def _cast(array: AnyArray, target: _Target) -> AnyArray:
    kind, dtype = array.dtype.kind, target.dtype
    if array.dtype == dtype or not array.size:
        return array.astype(dtype, order="C", copy=not array.flags.aligned)
    low, high = _exact_range(dtype)
    if kind == dtype.kind == "f":
        with contextlib.suppress(FloatingPointError), np.errstate(all="ignore", over="raise"):
            return array.astype(dtype, order="C")
    elif kind != "O" and low <= array.min().item() and array.max().item() <= high:
        cast = array.astype(dtype, order="C")
        if kind != "f" or (cast == array).all():
            return cast
    for place, number in enumerate(array.ravel().tolist()):
        if not _holds(target, number):
            raise _cannot_hold(target, array, place)
    return array.astype(dtype, order="C")


def _cannot_hold(target: _Target, array: AnyArray, place: int) -> ValueError:
    position = [int(i) for i in np.unravel_index(place, array.shape)]
    where = f" at {position}" if position else ""
    return ValueError(
        f"{target.name} is {target.dtype.name}, which cannot hold the value "
        f"{array.item(place)!r:.40}{where}. Convert the value first, or declare a wider dtype."
    )


def cast(value: Any, dtype: np.dtype[Any], name: str) -> AnyArray:
    """Any array or tensor in this dtype, or a ValueError that names a value that it cannot hold."""
    target = _Target(name, dtype)
    return _cast(_values_for(target, value), target)


def _values_for(target: _Target, value: Any) -> AnyArray:
    """Torch rounds a tensor to 16 bits: it is faster, and only half as much leaves a GPU."""
    if target.dtype.kind == "S":
        return _text.encode(value, target.dtype, target.name)
    wants_bfloat16 = is_bfloat16(target.dtype)
    if (
        (wants_bfloat16 or target.dtype == np.float16)
        and is_tensor(value)
        and value.is_floating_point()
    ):
        torch = sys.modules["torch"]
        # Torch would round a float64 twice on its way to float16.
        if wants_bfloat16 or value.dtype != torch.float64:
            with contextlib.suppress(TypeError, RuntimeError):  # as_numpy() says why
                rounded = value.detach().to(getattr(torch, target.dtype.name))
                if value.dtype == rounded.dtype or all(map(math.isfinite, rounded.aminmax())):
                    bits: AnyArray = rounded.view(torch.int16).numpy(force=True)
                    return bits.view(target.dtype)
    return _as_bfloat16(value, target) if wants_bfloat16 else as_numpy(value, target.name)


def _as_bfloat16(value: Any, target: _Target) -> AnyArray:
    if getattr(value, "dtype", None) is target.dtype:
        return np.asarray(value, target.dtype)
    array = as_numpy(value, target.name)
    with np.errstate(all="ignore"):
        wide = np.asarray(np.clip(array, -1e39, 1e39) if array.dtype.kind == "O" else array, "f")
        narrow: AnyArray = wide.astype(target.dtype)
    if array.dtype.kind == "f":
        lost = np.isinf(narrow) & np.isfinite(array)
    else:  # as objects, because NumPy would compare large integers as floats
        lost = narrow.astype(np.float32) != array.astype(object)
    if np.any(lost):
        raise _cannot_hold(target, array, int(np.argmax(lost)))
    return narrow


def _for_extension(target: _Target) -> tuple[Any, ...]:
    """It stores an integer in this range, or an array of this dtype, without asking. Never text."""
    if target.dtype.kind == "S":
        return _core.DTYPES["text"], 1, 0, (target.dtype.itemsize,), None
    low, high = _exact_range(target.dtype)
    return _core.DTYPES[target.dtype.name], low, min(high, INT64_MAX), target.shape, target.dtype


class Converter:
    """Turns users' values into exact contiguous arrays for one schema, or says why it cannot.

    One `for_envs` lets pass what Gymnasium does: keys that a space lacks, and axes of length 1.
    """

    # The extension reads these arrays' structs, which only a new major version may change.
    array_type = np.ndarray if int(np.__version__.split(".")[0]) <= 2 else None

    def __init__(
        self, schema: _schema.Schema, for_envs: bool = False, reward: str = "float32"
    ) -> None:
        self._for_envs, self._count = for_envs, len(schema.fields)
        scalars = _Target("reward", np.dtype(reward), rounds=True), *_SCALARS
        fields = (
            _Target(field.name, *field.form()[::-1], rounds=field.role == "reward")
            for field in schema.fields
        )
        self.targets = (*fields, *scalars)
        self.ranges = tuple(map(_for_extension, self.targets))
        self.plans: dict[str, Any] = {
            "obs": _plan(schema.observation, "obs"),
            "action": _plan(schema.action, "action"),
            "extras": {name: _plan(tree, str(name)) for name, tree in schema.extras.items()},
            **{each.name: index for index, each in enumerate(scalars, len(schema.fields))},
        }
        self._mutable = {name: _plan(tree, name) for name, tree in schema.mutable().items()}

    def convert(self, index: int, value: Any, rows: Rows, prefix: str = "") -> AnyArray:
        """The value of one field. A refusal puts `prefix` before its name."""
        target = self.targets[index]
        is_exact = type(value) is np.ndarray and value.dtype == target.dtype and value.flags.carray
        if is_exact and value.shape == (rows, *target.shape) and value.dtype.kind != "S":
            return value  # type: ignore[no-any-return]
        if prefix:
            target = target._replace(name=prefix + target.name)
        array = _values_for(target, value)
        leading = rows if isinstance(rows, tuple) else () if rows == NO_ROWS else (rows,)
        shape = leading + target.shape
        if array.shape != shape:
            # A lone number may come with or without axes of length 1.
            is_loose = self._for_envs or not _squeezed(target.shape)
            if not is_loose or _squeezed(array.shape) != _squeezed(shape):
                if isinstance(rows, tuple):
                    raise ValueError(
                        f"{target.name} has shape {array.shape}, but must have {shape}: the shape "
                        f"of index, {rows}, and then its own, {target.shape}. Give one value for "
                        "each index."
                    )
                each = f": {rows} rows of {target.shape}" if leading else ""
                raise ValueError(
                    f"{target.name} has shape {array.shape}, but must have {shape}{each}. Reshape "
                    "it, or make the ring from this environment's spaces."
                )
            array = array.reshape(shape)
        if isinstance(value, list | tuple) and array.dtype.kind == "f" != target.dtype.kind:
            # NumPy rounds a list's large integers when there is a float among them.
            exact = np.array(value, dtype=object).reshape(shape)
            array = exact if _holds_numbers(exact) else array
        return _cast(array, target)

    def children(self, plan: Plan, value: Any, prefix: str = "") -> tuple[Any, ...]:
        """The parts of a nested value, in the plan's order."""
        assert not isinstance(plan, int)
        label, keys, plans = prefix + plan[0], plan[1], plan[2]
        if keys is None:
            is_array = isinstance(value, np.ndarray) or is_tensor(value)
            if not (isinstance(value, tuple | list) or (is_array and value.ndim)):
                raise TypeError(f"{label} must be a tuple of {len(plans)}, not {value!r:.80}.")
            if len(value) != len(plans):
                raise ValueError(f"{label} must be a tuple of {len(plans)}, not of {len(value)}.")
            return tuple(value)
        if not isinstance(value, Mapping):
            raise TypeError(f"{label} must be a dict of {list(keys)}, not {value!r:.80}.")
        given = list(value.keys())
        for key in keys:
            if key not in given:
                raise ValueError(f"{label} lacks the key {key!r}. It needs all of {list(keys)}.")
        for key in () if self._for_envs else given:
            if key not in keys:
                raise ValueError(
                    f"{label} has the key {key!r}, which is not among the ring's {list(keys)}. "
                    "Leave it out, or add it to the space."
                )
        return tuple(value[key] for key in keys)

    def convert_all(self, plan: Plan, value: Any, rows: Rows) -> dict[int, AnyArray]:
        """Each field of a nested value, by its number."""
        if isinstance(plan, int):
            return {plan: self.convert(plan, value, rows)}
        fields: dict[int, AnyArray] = {}
        for child_plan, child in zip(plan[2], self.children(plan, value), strict=True):
            fields |= self.convert_all(child_plan, child, rows)
        return fields

    def convert_update(self, given: Mapping[str, Any], shape: tuple[int, ...]) -> list[Any]:
        """For each field of the schema, its new values or None."""
        fields: dict[int, AnyArray] = {}
        for name, value in given.items():
            if name not in self._mutable:
                raise ValueError(
                    f"{name!r} is not mutable. This ring's mutable fields are "
                    f"{list(self._mutable)}. Only extras and 'reward' can be, by "
                    "Ring(mutable=[...])."
                )
            fields |= self.convert_all(self._mutable[name], value, shape)
        return [fields.get(index) for index in range(self._count)]

    def store_row(self, plan: Plan, value: Any, arrays: Mapping[int, AnyArray], row: int) -> None:
        """Put one environment's nested value into that row of each field's array."""
        if isinstance(plan, int):
            arrays[plan][row] = self.convert(plan, value, NO_ROWS)
            return
        for child_plan, child in zip(plan[2], self.children(plan, value), strict=True):
            self.store_row(child_plan, child, arrays, row)


def _plan(tree: _nests.Tree, label: str) -> Plan:
    if isinstance(tree, int):
        return tree
    plans = tuple(_plan(child, f"{label}.{key}") for key, child in _nests.children(tree))
    return label, tuple(tree) if isinstance(tree, dict) else None, plans
