"""The arrays of each batch: their shapes, and their nesting."""

import math
from collections.abc import Callable
from typing import Any

from . import _arrays, _core, _schema
from ._read_options import Read


class Outputs:
    """Expands a loader's staged batches into fresh arrays, one buffer for each field."""

    def __init__(self, loader: _core.Loader, schema: _schema.Schema, read: Read) -> None:
        read.maker.check()
        self._loader = loader
        self._maker = read.maker
        described = loader.outputs()
        keys = [(output["part"], output["field"]) for output in described]
        places = {key: i for i, key in enumerate(filter(read.wants, keys))}
        self._outputs = [(described[keys.index(key)], _core.Pool()) for key in places]
        # For each of the library's outputs, its place among those that are made. None if all are.
        self._places = None if len(places) == len(keys) else [places.get(key) for key in keys]
        self._trees = {
            name: placed
            for name, (part, tree) in schema.batch_trees().items()
            if (placed := _place(tree, part, places)) is not None
        }
        self._shaped_for: tuple[tuple[int, ...], tuple[int, ...]] | None = None
        self._specs: list[_arrays.Spec] = []

    def _shape(self, leading: tuple[int, ...], row_leading: tuple[int, ...]) -> None:
        self._shaped_for = None  # in case an exception leaves the list half made
        self._specs = []
        for output, pool in self._outputs:
            front = row_leading if output["per_row"] else leading
            size = math.prod(front) * output["item_bytes"]
            self._specs.append(
                self._maker.spec(front + output["shape"], output["dtype"], size, pool)
            )
        self._shaped_for = leading, row_leading

    def expand(
        self,
        leading: tuple[int, ...],
        row_leading: tuple[int, ...],
        fill: Callable[[list[Any], int], None] | None = None,
    ) -> dict[str, Any]:
        """The staged batch, by name. `row_leading` is the leading shape of last_obs.

        `fill` takes the place of the loader's expand(), for a batch that is staged in pieces.
        """
        if self._shaped_for != (leading, row_leading):
            self._shape(leading, row_leading)
        arrays, pointers = self._maker.allocate(self._specs)
        if self._places:
            pointers = [None if place is None else pointers[place] for place in self._places]
        (fill or self._loader.expand)(pointers, self._maker.stream())
        return {
            name: arrays[tree] if type(tree) is int else _schema.build(tree, arrays)
            for name, tree in self._trees.items()
        }

    def idle_bytes(self) -> int:
        return sum(pool.idle_bytes() for _, pool in self._outputs)

    def close(self) -> None:
        for _, pool in self._outputs:
            pool.close()


def _place(tree: _schema.Tree, part: str, places: dict[tuple[str, int], int]) -> Any:
    """The tree over outputs. What was not asked for is left out of dicts, and None in tuples."""
    if isinstance(tree, int):
        return places.get((part, tree))
    placed = {key: _place(child, part, places) for key, child in _schema.children(tree)}
    kept = {key: child for key, child in placed.items() if child is not None}
    if not kept:
        return None
    return kept if isinstance(tree, dict) else tuple(placed.values())
