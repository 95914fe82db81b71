"""A batch that passes for a list of items, and that torch's default collate takes back whole."""

import collections
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.utils.data import get_worker_info
from torch.utils.data._utils.collate import collate, default_collate_fn_map

from ._shared import Parcel


def plain(nest: Any, function: Callable[[Any], Any], sequence: type = tuple) -> Any:
    """A nest of `function(leaf)`. A tuple's None becomes empty, as torch could not collate it."""
    if isinstance(nest, dict):
        return {key: plain(part, function, sequence) for key, part in nest.items()}
    if isinstance(nest, tuple | None):
        return sequence(plain(part, function, sequence) for part in nest or ())
    return function(nest)


def text_as_lists(leaf: Any) -> Any:
    return leaf.tolist() if isinstance(leaf, np.ndarray) else leaf


class _First(dict[str, Any]):
    """Torch chooses how to collate by the type of the first item."""

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class Rows(collections.UserList[dict[str, Any]]):
    """The items of `fields`, whose leaves each have `count` rows. They are made when asked for."""

    def __init__(self, fields: Any, count: int | None = None) -> None:
        if count is None:  # UserList makes a slice or a sum from a list
            super().__init__(fields)
        self.fields, self._count = fields, count or 0
        self._first: _First | None = None

    def _item(self, row: int) -> Any:
        return plain(self.fields, lambda leaf: text_as_lists(leaf[row]))

    @functools.cached_property
    def data(self) -> list[dict[str, Any]]:  # type: ignore[override]
        first = [] if self._first is None else [self._first]
        return [*first, *map(self._item, range(len(first), self._count))]

    def __len__(self) -> int:
        return len(self.data) if "data" in vars(self) else self._count

    def __getitem__(self, row: Any) -> Any:
        if row == 0 and self._count and self._first is None and "data" not in vars(self):
            self._first = _First(self._item(0))
            return self._first
        return self.data[row]

    def __iter__(self) -> Any:
        return iter(self.data)

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (self.data,)

    def copy(self) -> Any:
        return self.data.copy()

    __copy__ = copy


def _collate_rows(items: Any, *, collate_fn_map: Any = None) -> Any:
    # Torch has asked for the first item. Had anyone else asked for one, it might have been changed.
    if type(items) is not Rows or "data" in vars(items):
        return collate([dict(item) for item in items], collate_fn_map=collate_fn_map)

    def whole(leaf: Any) -> Any:
        if isinstance(leaf, torch.Tensor):
            return leaf
        return collate(text_as_lists(leaf), collate_fn_map=collate_fn_map)

    batch = plain(items.fields, whole, list)
    return batch if get_worker_info() is None else Parcel(batch)


default_collate_fn_map[_First] = _collate_rows
