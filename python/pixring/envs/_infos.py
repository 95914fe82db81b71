"""Infos: from a worker to the learner as bytes, and into the batched form of Gymnasium."""

import marshal
import pickle
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from .. import _core
from ..workers import _serving
from ._board import Board

Info: TypeAlias = dict[Any, Any]

_NUMBERS = (int, float, bool)
_PLAIN = frozenset({*_NUMBERS, str, type(None)})  # what marshal gives back as it was


def _encode(value: Any) -> Any:
    """Plain values, dicts, (dtype, shape or None, bytes) for NumPy's, and bytes for a pickle."""
    kind = type(value)
    if kind in _PLAIN:
        return value
    if kind is dict and _PLAIN.issuperset(map(type, value)):
        return {key: _encode(item) for key, item in value.items()}
    if (kind is np.ndarray or isinstance(value, np.generic)) and value.dtype.kind in "biufc":
        return value.dtype.str, value.shape if kind is np.ndarray else None, value.tobytes()
    return _serving.packer.pack(value)


def _decode(value: Any) -> Any:
    kind = type(value)
    if kind is dict:
        return {key: _decode(item) for key, item in value.items()}
    if kind is tuple:
        dtype, shape, data = value
        flat = np.frombuffer(data, dtype)
        return flat[0] if shape is None else flat.reshape(shape).copy()
    return pickle.loads(value) if kind is bytes else value


def pack(board: Board, env: int, kind: int, info: Any) -> bytes:
    """A plain dict as it is, any other in a list, or None for one that is in the board's file."""
    if not isinstance(info, dict):
        raise TypeError(f"info must be a dict, not {info!r:.80}.")
    if type(info) is dict and _PLAIN.issuperset(map(type, (*info, *info.values()))):
        packed = marshal.dumps(info)
    else:
        packed = marshal.dumps([_encode(info)])
    if len(packed) <= _core.INFO_BYTES:
        return packed
    board.write(kind, env, packed)
    return marshal.dumps(None)


def unpack(board: Board, env: int, kind: int, packed: bytes) -> Info:
    value = marshal.loads(packed) if packed else {}
    if value is None:
        value = marshal.loads(board.read(kind, env))
    info: Info = value if type(value) is dict else _decode(value[0])
    return info


def merge(rows: Sequence[int], infos: Sequence[Info], size: int) -> Info:
    """Each key gets an array with a row for each env, and `_key` says which rows have a value."""
    columns: dict[Any, tuple[list[int], list[Any]]] = {}
    for row, info in zip(rows, infos, strict=True):
        for key, value in info.items():
            if (column := columns.get(key)) is None:
                column = columns[key] = [], []
            column[0].append(row)
            column[1].append(value)
    merged = {}
    for key, (given, values) in columns.items():
        merged[key] = _column(key, given, values, size)
        merged[f"_{key}"] = mask = np.zeros(size, bool)
        mask[given] = True
    return merged


def _column(key: Any, rows: list[int], values: list[Any], size: int) -> Any:
    """The first value decides the dtype."""
    first = None if key == "final_obs" else values[0]
    if isinstance(first, dict):
        return merge(rows, values, size)
    if type(first) in _NUMBERS or isinstance(first, np.number):
        column = np.zeros(size, type(first))
    elif isinstance(first, np.ndarray):
        column = np.zeros((size, *first.shape), first.dtype)
    else:
        column = np.full(size, None)
    for row, value in zip(rows, values, strict=True):
        column[row] = value
    return column
