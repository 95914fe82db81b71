"""The options that say which steps around each sample a read gives: offsets, future and n_step."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt

from .. import _core, _options
from ..values import _nests, _schema
from ..values._convert import as_numpy

Offsets: TypeAlias = Mapping[str, Sequence[int] | npt.NDArray[np.integer[Any]]]
RowSteps: TypeAlias = npt.NDArray[np.uint32]

NAMES = frozenset({"offsets", "future", "future_gamma", "n_step", "stride"})
_MAX_AXES = 64  # NumPy's


class RunOptions(NamedTuple):
    offsets: tuple[tuple[int, int, bytes], ...] = ()  # part, field or -1, and int32 steps
    trees: tuple[tuple[str, _nests.Tree], ...] = ()  # the parts that they add to a batch
    n_steps: RowSteps | None = None  # one for each row


_PLAIN = RunOptions()


def resolve(schema: _schema.Schema, own: Mapping[str, Any], members: dict[str, Any]) -> RunOptions:
    """Add these options' members of the library's struct, and return the rest."""
    found = _PLAIN
    if "stride" in own:
        members["stride"] = _options.count("stride", own["stride"])
    if own.get("n_step") is not None or ("n_step" in own and own["read"] != "sequences"):
        steps = n_step(own["n_step"])
        if isinstance(steps, int):
            members["run_n_step" if own["read"] == "sequences" else "n_step"] = steps
        else:
            # The loader is given the rows' own once it is open.
            longest = 1 if own["read"] == "gather" else int(steps.max(initial=1))
            members["n_step" if own["read"] == "transitions" else "run_n_step"] = longest
            found = found._replace(n_steps=steps)
    if own.get("offsets") is not None:
        rules, padded = _offsets(schema, own["offsets"])
        found = found._replace(offsets=rules, trees=(("padded", padded),) if rules else ())
        if _repeats_final_obs(schema):
            members["no_final_obs"] = True
    if own.get("future") is not None:
        members["future_mask"] = _future_mask(schema, own["future"])
        goal = ("future", schema.observation), ("future_steps", -1)
        found = found._replace(trees=found.trees + goal)
    if own.get("future_gamma") is not None:
        if "future_mask" not in members:
            raise ValueError("future_gamma has no meaning without future=[...]. Leave it out.")
        members["future_gamma"] = _options.real("future_gamma", own["future_gamma"])
    return found


@functools.lru_cache(maxsize=16)
def _repeats_final_obs(schema: _schema.Schema) -> bool:
    """Cached for gather(), as metadata can be long."""
    return schema.user_metadata().get("final_obs") == "repeated"


def limited(name: str, value: Any, most: int) -> Any:
    """Refuse more than `most` numbers before any are made: a range or a view may hold billions."""
    count, inner = 1, value
    for _ in range(_MAX_AXES):
        if not isinstance(inner, list | tuple) or not inner:
            break
        count, inner = count * len(inner), inner[0]
    if isinstance(inner, range):
        count *= -((inner.start - inner.stop) // inner.step)  # len() overflows
    elif isinstance(shape := getattr(inner, "shape", None), tuple):
        count *= math.prod(shape)
    if count > most:
        raise ValueError(f"{name} has {count} values, past the limit of {most}. Give fewer.")
    if isinstance(value, range) and max(map(abs, (value.start, value.stop, value.step))) < 2**52:
        return np.arange(value.start, value.stop, value.step)  # asarray() would make a list first
    return value


def n_step(value: Any) -> int | RowSteps:
    """One for all rows, or an array with one for each."""
    if not isinstance(value, list | tuple) and not getattr(value, "ndim", 0):
        return _options.count("n_step", value)
    return _whole_numbers("n_step", value, 1, _options.INT32_MAX).astype(np.uint32)


def _whole_numbers(name: str, value: Any, low: int, high: int) -> npt.NDArray[Any]:
    numbers = as_numpy(limited(name, value, _core.MAX_BATCH), name)
    if numbers.size and numbers.dtype.kind not in "iu":
        raise TypeError(f"{name} must be whole numbers, not {value!r:.80}.")
    for extreme in (numbers.min(), numbers.max()) if numbers.size else ():
        _options.count(name, int(extreme), low, high)
    return numbers


def _offsets(
    schema: _schema.Schema, offsets: Any
) -> tuple[tuple[tuple[int, int, bytes], ...], _nests.Tree]:
    """A rule for each array, and by each name given the number of its first rule."""
    if not isinstance(offsets, Mapping):
        raise TypeError(f"offsets must be a dict such as {{'obs': [-1, 0]}}, not {offsets!r:.80}.")
    rules: list[tuple[int, int, bytes]] = []
    padded: dict[_nests.Key, _nests.Tree] = {}
    for name, given in offsets.items():
        part, tree = schema.find_in_batch("offsets", name)
        steps = _whole_numbers(f"offsets[{name!r}]", given, -_options.INT32_MAX, _options.INT32_MAX)
        if steps.ndim != 1 or not steps.size:
            raise ValueError(
                f"offsets[{name!r}] must be a list of one or more steps, such as [-1, 0], not "
                f"{given!r:.80}."
            )
        packed = steps.astype(np.int32).tobytes()
        for field in _nests.leaves(tree):
            padded.setdefault(name, len(rules))
            rules.append((_core.PARTS[part], field, packed))
    return tuple(rules), padded


def _future_mask(schema: _schema.Schema, names: Any) -> bytes:
    names = [names] if isinstance(names, str) else names
    if not np.iterable(names) or isinstance(names, Mapping | bytes):
        raise TypeError(f"future must be a list of names, such as ['obs'], not {names!r:.80}.")
    whole: _nests.Tree = dict.fromkeys(("obs", "next_obs"), schema.observation)
    fields: set[int] = set()
    for name in names:
        if not isinstance(name, str | int):
            raise TypeError(f"future must be a list of names, and {name!r:.80} is none.")
        found = _nests.find(schema.observation, name)
        found = _nests.find(whole, name) if found is None else found
        if found is None:
            keys = "".join(f", {key!r}" for key, _ in _nests.children(schema.observation))
            raise ValueError(
                f"future names {name!r}, which is no part of the observation. Choose from "
                f"'obs'{keys}."
            )
        fields.update(_nests.leaves(found))
    if not fields:
        raise ValueError("future is empty. Name a part of the observation, or leave it out.")
    return bytes(index in fields for index in range(len(schema.fields)))
