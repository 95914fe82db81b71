"""The one importer. An episode is a dict of arrays with a time axis, from the user or a dataset."""

import contextlib
import functools
import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor, as_completed
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .. import _progress
from ..ring._ring import Ring, attachment_of
from ..ring._writer import Writer
from ..values import _nests, _schema
from ..values._convert import NO_ROWS, as_numpy
from ..values._nests import Path, dotted
from ..values._spaces import Array, Bounds
from . import _filling, _signals
from ._faults import warn
from ._pictures import Pictures, Resizer, cores, height_axis, is_named_mask

Episodes: TypeAlias = Iterable[tuple[int, Mapping[str, Any]]]  # each with its number
Rows: TypeAlias = Mapping[int, Iterable[Any]]  # of an episode, by field

SCALARS = ("reward", "terminated", "truncated")
_GIVE_A_DICT = "Give a dict with 'obs' and 'action'."
NOTHING = "there is no step to import. Choose a dataset, or episodes, with some."


class Source(NamedTuple):
    lanes: Sequence[Episodes]  # several are written side by side, so their indices interleave
    spaces: Mapping[str, Any]  # of "obs", "action" and each extra
    metadata: Mapping[str, Any]
    steps: int | None


@contextlib.contextmanager
def naming(number: int) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError) as error:
        if type(error) not in (TypeError, ValueError):
            raise
        raise type(error)(f"episode {number}: {error}").with_traceback(
            error.__traceback__
        ) from None


def _count_rows(rows: Any) -> int | None:
    try:
        return None if isinstance(rows, str) else len(rows)
    except TypeError:
        return None


def measure(number: int, episode: Any) -> tuple[dict[Path, Any], int, bool]:
    """Its arrays, its number of steps, and whether it lacks an observation after the last."""
    if not isinstance(episode, Mapping):
        raise ValueError(f"episode {number} is {episode!r:.80}. {_GIVE_A_DICT}")
    try:
        keys, arrays = list(episode), dict(_nests.walk(episode))
        # Actions come first and observations last, as the first array says how long the others are.
        order = sorted(arrays, key=lambda path: (path[0] == "obs", path[0] != "action"))
        counts = {path: _count_rows(arrays[path]) for path in order}
    except (ValueError, RuntimeError) as error:
        raise ValueError(
            f"episode {number} cannot be read ({error!s:.200}). If it lies in a file, keep that "
            "open until the import ends."
        ) from error
    if "obs" not in keys or "action" not in keys:
        raise ValueError(f"episode {number} has the keys {keys}. {_GIVE_A_DICT}")
    lengths = {path: count for path, count in counts.items() if count is not None}
    for path in (path for path in counts if path not in lengths):
        raise ValueError(
            f"episode {number}: {dotted(path)} has no time axis. Give a row for each step."
        )
    leader, steps = next(iter(lengths.items()), ((), 0))
    seen = next((count for path, count in lengths.items() if path[0] == "obs"), steps)
    for path, count in lengths.items():
        if count != (seen if path[0] == "obs" and seen == steps + 1 else steps):
            raise ValueError(
                f"episode {number}: {dotted(path)} has {count} rows, and {dotted(leader)} has "
                f"{steps}. Give every array as many, or each of obs one more."
            )
    return arrays, steps, seen == steps


def import_source(source: Source, options: Mapping[str, Any]) -> Ring:
    """With options that check_options() has passed."""
    if source.steps == 0:
        raise ValueError(NOTHING)
    options = dict(options)
    into, resize = options.pop("into", None), options.pop("resize", None)
    observation, resizers = _resized(source.spaces["obs"], resize)
    spaces = {**source.spaces, "obs": observation}
    with (
        _filling.new_ring(spaces, source.metadata, source.steps, len(source.lanes), options)
        if into is None
        else contextlib.nullcontext(into) as ring,
        _progress.Bar("importing", source.steps or 0) as bar,
    ):
        _Importer(ring, source, resizers, bar, appends=into is not None).run()
    return ring


def _resized(observation: Any, resize: Any) -> tuple[Any, dict[Path, Resizer]]:
    if resize is None:
        return observation, {}
    schema = _schema.from_spaces(observation, {})
    sizes = schema.assign("resize", resize)
    if not isinstance(resize, Mapping) and len(sizes) > 1:
        _refuse_guesses({field: schema.fields[field] for field in sizes}, schema.doubtful)
    arrays, resizers = dict(_nests.walk(observation, ("obs",))), {}
    spaces = {}
    for path, field in _nests.walk(schema.observation, ("obs",)):
        spaces[field] = array = arrays[path]
        if sizes.get(field) is not None:
            resizers[path] = resizer = Resizer(dotted(path), array.shape, sizes[field])
            old = array.bounds
            bounds = old and Bounds(old.kind, old.low.min(), old.high.max())
            spaces[field] = Array(resizer.shape, array.dtype, image=True, bounds=bounds)
    return _nests.build(schema.observation, spaces), resizers


def _refuse_guesses(images: Mapping[int, _schema.Field], doubtful: Collection[int]) -> None:
    """Beside a colour picture, depth and masks are known by having its height and width."""
    sides = {field: each.shape[height_axis(each.shape) :][:2] for field, each in images.items()}
    planes = {f for f, each in images.items() if math.prod(each.shape) == math.prod(sides[f])}
    colour = {sides[field] for field in images if field not in planes and field not in doubtful}
    for field, each in images.items():
        is_grey = each.dtype == "uint8" and field in planes and len(planes) < len(images)
        if is_grey and not is_named_mask(each.name):
            raise ValueError(
                f"{each.name} may be a mask, whose labels resize would blend. If it is one, put "
                "'mask' in its name. If not, give resize as a dict by key."
            )
        if (is_grey or field in doubtful) and sides[field] not in colour:
            raise ValueError(
                f"{each.name} may be a table and no picture. Give resize as a dict by key."
            )


class _Importer:
    def __init__(
        self,
        ring: Ring,
        source: Source,
        resizers: Mapping[Path, Resizer],
        bar: _progress.Bar,
        appends: bool,
    ) -> None:
        self._ring, self._source, self._resizers, self._bar = ring, source, resizers, bar
        self._appends, self._is_stopped = appends, False
        self._repeats: bool | None = None  # as the first episode does
        stats = ring.stats()
        self._capacity, self._oldest = stats["capacity"], stats["written"] - stats["steps"]
        schema, self._converter = attachment_of(ring).schema, attachment_of(ring).converter
        for name in ring.extras.keys() - source.spaces.keys() - {*ring.mutable}:
            raise ValueError(
                f"the dataset has no values for the extra {name!r}. Make the ring with "
                f"mutable=[{name!r}], so that it starts at zero."
            )
        extras = {name: tree for name, tree in schema.extras.items() if name in source.spaces}
        scalars = {name: self._converter.plans[name] for name in SCALARS}
        self._observation = schema.observation
        self._rest: Any = {"action": schema.action, **scalars, **extras}
        self._fields = dict(_nests.walk({"obs": self._observation, **self._rest}))

    def run(self) -> None:
        lanes = self._source.lanes
        _filling.check_capacity(self._ring, self._capacity, self._source.steps or 0)
        with ThreadPoolExecutor(max(cores(), len(lanes)), "pixring-import") as pool:
            if len(lanes) == 1:
                self._write_all(lanes[0], pool if cores() > 1 else None)
                return
            try:
                for done in as_completed([pool.submit(self._write_all, lane) for lane in lanes]):
                    done.result()
            finally:
                self._is_stopped = True

    def _write_all(self, episodes: Episodes, pool: Executor | None = None) -> None:
        with self._ring.writer() as writer:
            for number, episode in episodes:
                arrays, steps, repeats = measure(number, episode)
                if not steps:
                    continue
                if self._source.steps is None:
                    _filling.check_capacity(self._ring, self._capacity, steps)
                with naming(number):
                    rows = self._rows(arrays, steps, repeats, pool)
                    (self._append if self._appends else self._fill)(writer, rows, steps)
                if self._is_stopped:
                    return

    def _fill(self, writer: Writer, rows: Rows, steps: int) -> None:
        for index in self._written(writer, rows, steps):
            self._bar.update()
            self._check_kept(index)

    def _append(self, writer: Writer, rows: Rows, steps: int) -> None:
        """What is added to a ring cannot be taken back, so nothing may stop it halfway."""
        made = {field: list(each) for field, each in rows.items()}
        _filling.check_memory(
            self._ring, writer, steps, lambda trial: list(self._written(trial, made, steps))
        )
        last = -1
        with _signals.held():
            for last in self._written(writer, made, steps):  # noqa: B007
                self._bar.update()
        self._check_kept(last)

    def _rows(
        self, arrays: dict[Path, Any], steps: int, repeats: bool, pool: Executor | None
    ) -> Rows:
        """For each field, its rows as the ring stores them. Only Pictures can still fail."""
        if self._repeats is None:
            self._repeats = repeats
            if repeats and self._ring.metadata.get("final_obs") != "repeated":
                warn(
                    "obs has no row after the last action, so its last row stands in for that. "
                    "This ring's offsets give it as a final observation. To have it padded "
                    "instead, make the ring with metadata={'final_obs': 'repeated'}."
                )
        if repeats != self._repeats:
            raise ValueError(
                f"obs has {steps + (not repeats)} rows for {steps} steps, unlike that of the first "
                "episode. Give every episode an observation after its last action, or none."
            )
        arrays.setdefault(("reward",), np.zeros(steps, np.float32))
        ended = arrays.setdefault(("terminated",), np.zeros(steps, bool))
        if ("truncated",) not in arrays:
            ended = self._converter.convert(self._fields["terminated",], ended, steps)
            arrays["truncated",] = (np.arange(steps) == steps - 1) & ~ended
        if more := [dotted(path) for path in arrays if path not in self._fields]:
            raise ValueError(
                f"it has {more}, which the ring lacks. Leave that out, as exclude= does."
            )
        if lacking := [dotted(path) for path in self._fields if path not in arrays]:
            raise ValueError(
                f"it lacks {lacking}, which the ring has. Give every episode the same keys."
            )
        rows: dict[int, Iterable[Any]] = {}
        for path, field in self._fields.items():
            values = arrays[path]
            if resizer := self._resizers.get(path):
                is_lazy = isinstance(values, Pictures)
                values = Pictures.of(resizer, values if is_lazy else as_numpy(values, dotted(path)))
            if isinstance(values, Pictures):
                target = self._converter.targets[field]
                exact = functools.partial(self._converter.convert, field, rows=NO_ROWS)
                size = math.prod(target.shape) * target.dtype.itemsize
                rows[field] = Pictures.of(exact, values).made(pool, size)
            else:
                if hasattr(values, "asstr"):  # HDF5 cannot give text of fixed width as objects
                    values = values[:]
                rows[field] = self._converter.convert(field, values, len(values))
        return rows

    def _written(self, writer: Writer, rows: Rows, steps: int) -> Iterator[int]:
        """Writes an episode, and gives each step's index."""
        observations, others = (_nested(tree, rows) for tree in (self._observation, self._rest))
        observation, has_ended = next(observations), True
        for t, step in zip(range(steps), others, strict=False):
            _signals.check()
            if self._is_stopped:
                break
            if has_ended and t:
                warn(
                    "an episode goes on after it is terminated or truncated, so the ring starts a "
                    "new episode there. Every step and flag is kept."
                )
            if has_ended:
                writer.reset(observation)
            if not (self._repeats and t == steps - 1):
                observation = next(observations)
            yield writer.step(obs=observation, **step)
            has_ended = step["terminated"] or step["truncated"]

    def _check_kept(self, index: int) -> None:
        if len(self._ring) <= index - self._oldest:
            steps = None if self._appends else self._source.steps  # it is not all of the ring
            raise _filling.ran_out(self._ring, self._bar.done, steps)


def _nested(tree: _nests.Tree, rows: Rows) -> Iterator[Any]:
    own = {field: iter(rows[field]) for field in _nests.leaves(tree)}
    while True:
        yield _nests.build(tree, {field: next(each) for field, each in own.items()})
