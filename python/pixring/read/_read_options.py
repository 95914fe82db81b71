"""From the options of a read, as users give them, to what the extension takes."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, TypedDict

import numpy as np
import numpy.typing as npt

from .. import _core, _options, _process
from ..values import _nests, _schema
from ..values._convert import as_index
from . import _arrays, _devices, _image_options, _run_options

_CHECKS = _options.checks_for(_core.READ_OPTIONS)
# Those that are no member as they stand.
_OWN = {"release", "among", "epochs", "shard", *_run_options.NAMES}
_OPTIONAL = {"edge", "pad", "prioritized", "alpha", "beta"}  # None leaves them to the library
_MAX_AMONG = 1 << 28
_PLAIN = frozenset({type(None), bool, int, float, str})
_GATHER_OPTIONS = "n_step", "gamma", "length", "pad", "offsets", "edge"
_GATHERS_KEPT = 32
_gathers: dict[tuple[Any, ...], "Read"] = {}


class ReadOptions(TypedDict, total=False):
    """The options of every read.

    A `seed` gives the same batches for any `threads`, `feed` and `codec`. RANK is mixed into it,
    except for a gather or a shard.
    """

    device: Any
    image_dtype: Any
    normalize: Any
    channels_first: bool
    shift: int | Mapping[Any, Any]
    crop: tuple[int, int] | Mapping[Any, Any] | None
    shift_each_step: bool
    fields: Iterable[str] | None
    seed: int | None
    min_steps: _options.Count
    timeout: float | None
    prefetch: int | None
    threads: int
    feed: str


class Read(NamedTuple):
    """Checked options. Equal ones make equal loaders."""

    members: dict[str, Any]  # of the library's pxr_read_options
    images: _image_options.Images
    maker: _arrays.Maker
    wanted: frozenset[tuple[str, int]] | None  # (part, field or -1), or None for all
    timeout: float
    runs: _run_options.RunOptions

    def wants(self, output: tuple[str, int]) -> bool:
        for part, tree in self.runs.trees:
            if part == output[0]:
                return output[1] in _nests.leaves(tree)
        return self.wanted is None or output in self.wanted

    def trees(self, schema: _schema.Schema) -> dict[str, tuple[str, _nests.Tree]]:
        """The part and the tree of each name that its batches may have."""
        return schema.batch_trees() | {part: (part, tree) for part, tree in self.runs.trees}


def resolve(schema: _schema.Schema, own: Mapping[str, Any], options: Mapping[str, Any]) -> Read:
    """`own` holds the kind of read and its own options.

    An option that is a member of the library's struct, as it stands, needs no code here.
    """
    members = {
        name: _CHECKS[name](name, value)
        for name, value in own.items()
        if name not in _OWN and (value is not None or name not in _OPTIONAL)
    }
    for name in ("alpha", "beta"):
        if name in members:
            check_prioritized(name, members)
    members |= _starts(own.get("among"), own.get("epochs"), own.get("shard"))
    runs = _run_options.resolve(schema, own, members)
    if "release" in own:
        release = _options.choice("release", own["release"], ("auto", "manual"))
        members["manual_release"] = release == "manual"
    maker, wanted, timeout = _arrays.NUMPY, None, _options.FOREVER
    for name, value in options.items():
        if name not in ReadOptions.__annotations__:
            raise TypeError(
                f"{name!r} is not an option of this read. Every read takes "
                f"{', '.join(ReadOptions.__annotations__)}."
            )
        if value is None or name in _image_options.BY_KEY:
            continue
        if name == "device":
            maker = _devices.maker_for(value)
            members[name] = maker.device
        elif name == "fields":
            wanted = _wanted(schema, value, runs)
            if own["read"] == "sequences" and "pad" not in members:
                wanted |= {("mask", -1)}  # padding that was not asked for is never unmarked
            used = {field for _, field in wanted}
            members["parts"] = sum({_core.PARTS[part] for part, _ in wanted})
            members["field_mask"] = bytes(index in used for index in range(len(schema.fields)))
        elif name == "seed":
            members.update(has_seed=True, seed=_seed(value, members))
        elif name == "timeout":
            timeout = _options.seconds(value)
        elif name == "prefetch":
            members[name] = _options.count(name, value, 0)  # the library's -1 is None here
        else:
            members[name] = _CHECKS[name](name, value)
    images = _image_options.resolve(schema, options, members)
    if runs.trees:
        _check_added_names(schema, runs, wanted)
    return Read(members, images, maker, wanted, timeout, runs)


def resolve_gather(
    schema: _schema.Schema, own: tuple[Any, ...], options: Mapping[str, Any]
) -> Read:
    """`own` holds the values of _GATHER_OPTIONS. Plain ones cannot change, and are remembered."""
    values = list(own)
    for name, value in options.items():
        values += (
            (name, len(value), *value) if type(value) in (list, tuple) else (name, None, value)
        )
    types = tuple(map(type, values))
    key = schema, types, *values
    # "cuda" is whichever GPU is current.
    is_plain = _PLAIN.issuperset(types) and options.get("device") != "cuda"
    if is_plain and (read := _gathers.get(key)):
        return read
    given = dict(zip(_GATHER_OPTIONS, own, strict=True), read="gather")
    if (length := given.pop("length")) is not None:
        given["gather_length"] = _options.count("length", length)
    read = resolve(schema, given, options)
    if is_plain:
        if len(_gathers) >= _GATHERS_KEPT:
            _gathers.clear()
        _gathers[key] = read
    return read


def check_prioritized(name: str, members: Mapping[str, Any]) -> None:
    """`prioritized=False` is allowed, as in a script that has a switch for it."""
    if "prioritized" not in members:
        raise ValueError(
            f"{name} has no effect on a read that is not prioritized. Pass prioritized=True to "
            f"transitions or sequences, or leave {name} out."
        )


def shares_seed(members: Mapping[str, Any]) -> bool:
    """A gather is a function of its index in every process, and shards need the same shuffles."""
    return members["read"] == "gather" or "shard_count" in members


def _seed(value: Any, members: Mapping[str, Any]) -> int:
    """Each rank of a job gets its own."""
    seed, rank = _options.seed(value), os.environ.get("RANK", "")
    if shares_seed(members) or not rank.isdecimal() or not int(rank):
        return seed
    # Not seed + rank, under which runs with neighbouring seeds would share samples.
    return _process.digest(seed, int(rank))


def _check_added_names(
    schema: _schema.Schema, runs: _run_options.RunOptions, wanted: frozenset[tuple[str, int]] | None
) -> None:
    for name, _ in runs.trees:
        fields = _nests.leaves(schema.extras.get(name, ()))
        if any(wanted is None or ("extras", field) in wanted for field in fields):
            raise ValueError(
                f"this read gives batch.{name}, and the ring has an extra of that name. Leave the "
                "extra out with fields=[...]."
            )
    asked = {(_core.PARTS[part], field) for part, field in wanted or ()}
    for part, field, _ in runs.offsets:
        if field >= 0 and wanted is not None and (part, field) not in asked:
            raise ValueError(
                f"offsets names {schema.fields[field].name!r} in a part that this read leaves out. "
                "Add it to fields=."
            )


def among_index(among: Any) -> npt.NDArray[np.int64]:
    return as_index(_run_options.limited("among", among, _MAX_AMONG), "among")


def _starts(among: Any, epochs: Any, shard: Any) -> dict[str, Any]:
    members: dict[str, Any] = {}
    if among is not None:
        index = among_index(among)
        members.update(among=index.tobytes(), among_count=index.size)
    if epochs is not None:
        members["epochs"] = _options.count("epochs", epochs)
    if shard is not None:
        if not isinstance(shard, tuple | list) or len(shard) != 2:
            raise TypeError(f"shard must be (rank, world), not {shard!r:.80}.")
        members["shard_rank"] = _options.count("shard's rank", shard[0], 0)
        members["shard_count"] = _options.count("shard's world", shard[1])
    return members


def _wanted(
    schema: _schema.Schema, fields: Any, runs: _run_options.RunOptions
) -> frozenset[tuple[str, int]]:
    added = [name for name, _ in runs.trees]
    trees = schema.batch_trees()
    if isinstance(fields, str):
        fields = [fields] if fields in trees else fields.replace(",", " ").split()
    if not np.iterable(fields) or isinstance(fields, Mapping | bytes):
        raise TypeError(f"fields must be a list of names, not {fields!r}.")
    wanted: set[tuple[str, int]] = set()
    for field in fields:
        is_added = isinstance(field, str) and field in added
        part, found = (field, -1) if is_added else schema.find_in_batch("fields", field)
        wanted.update((part, index) for index in _nests.leaves(found))
    if not wanted:
        raise ValueError("fields is empty. Name at least one field, or pass None for all.")
    return frozenset(wanted)
