"""The arrays of each batch: their shapes, and their nesting."""

import functools
import math
from collections.abc import Sequence
from typing import Any, TypeAlias

from .. import _core
from ..values import _nests, _schema, _text
from ..values._nests import Path, dotted
from ._arrays import NUMPY, Fill, Spec
from ._batch import Batch
from ._read_options import Read

Shape: TypeAlias = tuple[int, ...]

_REFILL_REMEDY = (
    "Pass an unchanged batch of the same shape, or call next() without out=. No batch was lost."
)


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
            for name, (part, tree) in read.trees(schema).items()
            if (placed := _place(tree, part, places)) is not None
        }
        self._paths = dict(_nests.walk(self._trees))
        # Text is made as bytes, like any array, and then decoded on the host.
        self._texts = [i for i, (each, _) in enumerate(self._outputs) if each["dtype"] == "text"]
        self._planned: tuple[Any, Any] = None, None  # the last leading shapes, and the maker's plan
        self._sources: Sequence[int] = ()  # in a mix, the rows from each loader

    def describe(self) -> dict[Path, tuple[str, Shape]]:
        """The dtype of each array, and its shape after the leading axes."""
        outputs = {path: self._outputs[place][0] for path, place in self._paths.items()}
        return {path: (output["dtype"], output["shape"]) for path, output in outputs.items()}

    def paths(self) -> list[Path | None]:
        """Where each of the library's outputs goes in a batch. None if it was not asked for."""
        by_place = self._ordered_paths()
        return [None if p is None else by_place[p] for p in self._places or range(len(by_place))]

    def _ordered_paths(self) -> list[Path]:
        return sorted(self._paths, key=self._paths.__getitem__)

    def _spec(self, place: int, leading: Shape, row_leading: Shape) -> Spec:
        output, pool = self._outputs[place]
        front = row_leading if output["per_row"] else leading
        size = math.prod(front) * output["item_bytes"]
        dtype = "uint8" if place in self._texts else output["dtype"]
        return self._maker.spec(front + output["shape"], dtype, size, pool)

    def _plan(self, leading: Shape, row_leading: Shape) -> Any:
        specs = [self._spec(place, leading, row_leading) for place in range(len(self._outputs))]
        return self._maker.plan(specs, self._ordered_paths())

    def _decoded(self, array: Any) -> Any:
        data = self._maker.to_host(array)
        return _text.decode(data.view((bytes, data.shape[-1]))[..., 0])

    def _fill(self, expand: Fill, pointers: list[Any], stream: int) -> None:
        if self._places:
            pointers = [None if place is None else pointers[place] for place in self._places]
        expand(pointers, stream)

    def expand(
        self, leading: Shape, row_leading: Shape, fill: Fill | None = None
    ) -> dict[str, Any]:
        """The staged batch, by name. `row_leading` is the leading shape of last_obs.

        `fill` takes the place of the loader's expand(), for a batch that is not staged yet.
        """
        shapes, plan = self._planned
        if shapes != (leading, row_leading):
            plan = self._plan(leading, row_leading)
            self._planned = (leading, row_leading), plan
        write = fill or self._loader.expand
        if self._places or self._sources:
            write = functools.partial(self._fill, write)
        try:
            arrays = self._maker.make(plan, write, self._sources)
        except self._maker.memory_errors as error:
            place = max(self._paths.values(), key=lambda at: self._outputs[at][0]["item_bytes"])
            error.add_note(
                f"pixring was making a batch of shape {leading}, whose largest field is "
                f"{dotted(self._ordered_paths()[place])}. Lower batch_size, or read less with "
                "fields=[...]."
            )
            raise
        for place in self._texts:
            arrays[place] = self._decoded(arrays[place])
        fields = self._trees.copy()
        for name, tree in self._trees.items():
            fields[name] = arrays[tree] if type(tree) is int else _nests.build(tree, arrays)
        return fields

    def refill(self, out: Batch, leading: Shape, row_leading: Shape) -> Batch:
        """Put the staged batch into the arrays of `out`. If they do not fit, nothing changes."""
        if not isinstance(out, Batch):
            raise TypeError(f"out must be an earlier batch, not {out!r:.80}.")
        given = dict(_nests.walk(vars(out)))
        if given.keys() != self._paths.keys():
            odd = ", ".join(sorted(map(dotted, given.keys() ^ self._paths.keys())))
            raise ValueError(f"out and this loader's batches differ in {odd}. {_REFILL_REMEDY}")
        arrays: list[Any] = [None] * len(self._outputs)
        for path, place in self._paths.items():
            output = self._outputs[place][0]
            front = row_leading if output["per_row"] else leading
            arrays[place] = given[path]
            if place in self._texts:
                problem = NUMPY.misfit(given[path], front, "object")
            else:
                problem = self._maker.misfit(given[path], front + output["shape"], output["dtype"])
            if problem:
                raise ValueError(f"out.{dotted(path)} {problem}. {_REFILL_REMEDY}")
        if len(set(map(id, arrays))) < len(arrays):
            raise ValueError(f"two fields of out are the same array. {_REFILL_REMEDY}")
        texts = {place: arrays[place] for place in self._texts}
        for place in texts:
            (arrays[place],), _ = self._maker.allocate([self._spec(place, leading, row_leading)])
        self._fill(self._loader.expand, self._maker.reuse(arrays), self._maker.stream())
        for place, text in texts.items():
            text[...] = self._decoded(arrays[place])
        if self._sources:
            self._maker.number_rows(arrays[-1], self._sources)
        return out

    def idle_bytes(self) -> int:
        return sum(pool.idle_bytes() for _, pool in self._outputs)

    def close(self) -> None:
        self._planned = None, None
        for _, pool in self._outputs:
            pool.close()


class JoinedOutputs(Outputs):
    """Arrays of which each of several loaders fills its own rows, and `source`."""

    def __init__(
        self, loader: _core.Loader, schema: _schema.Schema, read: Read, parts: Sequence[Outputs]
    ) -> None:
        super().__init__(loader, schema, read)
        self._part_places = [
            [None if path is None else self._paths[path] for path in part.paths()] for part in parts
        ]
        self._trees["source"] = self._paths["source",] = len(self._outputs)
        source = {"per_row": True, "shape": (), "dtype": "int64", "item_bytes": 8}
        self._outputs.append((source, _core.Pool()))
        self._staged: Sequence[_core.Loader] = ()

    def join(self, staged: Sequence[_core.Loader], rows: Sequence[int]) -> None:
        """Say what the next batch is made of."""
        self._staged, self._sources = staged, rows

    def _fill(self, expand: Fill, pointers: list[Any], stream: int) -> None:
        first, total = 0, sum(self._sources)
        for loader, rows, places in zip(
            self._staged, self._sources, self._part_places, strict=True
        ):
            targets = [None if place is None else pointers[place] for place in places]
            loader.expand(targets, stream, first, total)
            first += rows


def _place(tree: _nests.Tree, part: str, places: dict[tuple[str, int], int]) -> Any:
    """The tree over outputs, without what was not asked for."""
    return _nests.pruned(lambda _, field: places.get((part, field)), tree)
