"""What a vector writer takes from infos: final observations, and the extras that were not given.

An info is one dict for the batch, where `_key` says which rows have `key`, or a list of dicts.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..values import _nests
from ..values._convert import AnyArray, Converter

FINAL_KEYS = ("final_obs", "final_observation", "terminal_observation")


def find_final(info: Any) -> Any:
    """A batch of observations, or one or None for each row. None if the info has none."""
    if isinstance(info, Mapping):
        return next((info[key] for key in FINAL_KEYS if key in info), None)
    each = list(map(find_final, info)) if isinstance(info, list | tuple) else []
    return each if any(one is not None for one in each) else None


def sources(info: Any, was_reset: AnyArray) -> list[tuple[Any, AnyArray]]:
    """Each info with the rows that it speaks for. After a reset, the step's is in final_info."""
    rows = np.arange(len(was_reset))
    if isinstance(info, Mapping):
        if "final_info" in info:
            return [(info, rows[~was_reset]), (info["final_info"], rows[was_reset])]
    elif isinstance(info, list | tuple):
        info = [
            own.get("final_info", own) if was else own
            for own, was in zip(info, was_reset, strict=True)
        ]
    return [] if info is None else [(info, rows)]


def fill(
    converter: Converter, name: str, info: Any, rows: AnyArray, arrays: Mapping[int, AnyArray]
) -> AnyArray:
    """Put an extra into those of these rows for which the info has it, and return them."""
    plan = converter.plans["extras"][name]
    if not isinstance(info, Mapping):
        rows = np.array([row for row in rows if name in (info[row] or ())], int)
        for row in rows:
            converter.store_row(plan, info[row][name], arrays, row)
    elif name not in info:
        rows = rows[:0]
    else:
        if f"_{name}" in info:
            rows = rows[np.asarray(info[f"_{name}"].tolist(), bool)[rows]]
        if len(rows):
            values = _nests.take(_unmasked(info[name]), rows)
            for field, value in converter.convert_all(plan, values, len(rows)).items():
                arrays[field][rows] = value
    return rows


def _unmasked(value: Any) -> Any:
    if not isinstance(value, Mapping):
        return np.asarray(value) if isinstance(value, list) else value
    masks = {f"_{key}" for key in value}
    return {key: _unmasked(part) for key, part in value.items() if key not in masks}
