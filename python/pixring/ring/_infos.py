"""What a vector writer takes from infos: final observations, and the extras that were not given.

An info is one dict for the batch, where `_key` says which rows have `key`, or a list of dicts.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ..values._convert import AnyArray, Converter, Plan, as_numpy

FINAL_KEYS = ("final_obs", "final_observation", "terminal_observation")


def find_final(info: Any) -> Any:
    """A batch of observations, or one or None for each row. None if the info has none."""
    if type(info) is dict or isinstance(info, Mapping):
        for key in FINAL_KEYS:
            if key in info:
                return info[key]
        return None
    each = list(map(find_final, info)) if isinstance(info, list | tuple) else []
    return each if any(one is not None for one in each) else None


def is_whole(info: Any, name: str, ended: AnyArray, resets_at_once: bool) -> bool:
    """Whether the info has this extra as one array of numbers that holds for every row."""
    if type(info) is not dict or type(given := info.get(name)) is not np.ndarray:
        return False
    if given.dtype.kind == "O" or given.shape[:1] != ended.shape:
        return False
    if resets_at_once and "final_info" in info and np.count_nonzero(ended):
        return False
    if (mask := info.get(f"_{name}")) is None:
        return True
    return type(mask) is np.ndarray and len(ended) == mask.size == np.count_nonzero(mask)


def sources(name: str, info: Any, was_reset: AnyArray) -> list[tuple[Any, AnyArray]]:
    """Each info with the rows that it speaks for. After a reset, the step's is in final_info."""
    rows = np.arange(len(was_reset))
    if isinstance(info, Mapping):
        if (final := info.get("final_info")) is None:
            return [(info, rows)]
        final = final if isinstance(final, Mapping) else _listed(name, final, len(rows))
        return [(info, rows[~was_reset]), (final, rows[was_reset])]
    if info is None:
        return []
    pairs = zip(_listed(name, info, len(rows)), was_reset, strict=True)
    return [([own.get("final_info", own) if was else own for own, was in pairs], rows)]


def _listed(name: str, infos: Any, count: int) -> list[Mapping[str, Any]]:
    if _length(infos) == count and all(own is None or isinstance(own, Mapping) for own in infos):
        return [own or {} for own in infos]
    raise ValueError(
        f'field "{name}" was not given, and cannot be taken from the info {infos!r:.80}. Pass one '
        f"dict for all {count} environments, or a list with a dict for each."
    )


def _length(column: Any) -> int | None:
    has_rows = isinstance(column, list | tuple) or bool(getattr(column, "ndim", 0))
    return len(column) if has_rows else None


def _check_column(label: str, column: Any, count: int) -> None:
    if _length(column) != count:
        raise ValueError(
            f'the info has {column!r:.80} for "{label}", which needs an entry for each of the '
            f"{count} environments. Pass the info that envs.step() returned."
        )


def fill(
    converter: Converter, name: str, info: Any, rows: AnyArray, arrays: Mapping[int, AnyArray]
) -> AnyArray:
    """Put an extra into those of these rows for which the info has it, and return them."""
    plan, count = converter.plans["extras"][name], len(next(iter(arrays.values())))
    if not isinstance(info, Mapping):
        rows = np.array([row for row in rows if name in (info[row] or ())], int)
        for row in rows:
            converter.store_row(plan, info[row][name], arrays, row)
        return rows
    rows = _unmasked_rows(info, name, rows, count) if name in info else rows[:0]
    for field, column in _columns(converter, plan, info[name]) if len(rows) else ():
        _check_column(converter.targets[field].name, column, count)
        taken = [column[row] for row in rows] if isinstance(column, list | tuple) else column[rows]
        arrays[field][rows] = converter.convert(field, taken, len(rows))
    return rows


def _keys(info: Mapping[Any, Any]) -> list[Any]:
    """Those that are not masks."""
    masks = {f"_{key}" for key in info}
    return [key for key in info if key not in masks]


def _unmasked_rows(info: Mapping[Any, Any], key: Any, rows: AnyArray, count: int) -> AnyArray:
    """A row has a nested value only if the masks of all its parts say so."""
    if (mask := info.get(f"_{key}")) is not None:
        _check_column(f"_{key}", mask, count)
        rows = rows[as_numpy(mask, f"_{key}").reshape(count, -1)[rows].all(1)]
    for part in _keys(info[key]) if isinstance(info[key], Mapping) else ():
        rows = _unmasked_rows(info[key], part, rows, count)
    return rows


def _columns(converter: Converter, plan: Plan, value: Any) -> Iterator[tuple[int, Any]]:
    if isinstance(plan, int):
        yield plan, value
        return
    if isinstance(value, Mapping):
        value = {key: value[key] for key in _keys(value)}
    for child_plan, child in zip(plan[2], converter.children(plan, value), strict=True):
        yield from _columns(converter, child_plan, child)
