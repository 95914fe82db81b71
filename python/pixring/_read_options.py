"""From the options of a read, as users give them, to what the extension takes."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypedDict

import numpy as np

from . import _arrays, _core, _options, _schema
from ._convert import as_numpy
from ._spaces import dtype_name

_IMAGE_DTYPES = ("float32", "float16", "bfloat16")
_MIN_IMAGE_SIDE = 16  # a shorter last axis holds colours
_CHECKS = _options.checks_for(_core.READ_OPTIONS)


class ReadOptions(TypedDict, total=False):
    """The options of every read."""

    device: Any
    image_dtype: Any
    normalize: Any
    channels_first: bool
    shift: int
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
    normalize: tuple[tuple[int, bytes, bytes], ...]
    maker: _arrays.Maker
    wanted: frozenset[tuple[str, int]] | None  # (part, field or -1), or None for all
    timeout: float
    doubts: tuple[str, ...]  # to warn of when a loader is made

    def wants(self, output: tuple[str, int]) -> bool:
        return self.wanted is None or output in self.wanted


def resolve(schema: _schema.Schema, own: Mapping[str, Any], options: Mapping[str, Any]) -> Read:
    """`own` holds the kind of read and its own options.

    An option that is a member of the library's struct, as it stands, needs no code here.
    """
    members = {name: _CHECKS[name](name, value) for name, value in own.items() if name != "release"}
    if "release" in own:
        release = _options.choice("release", own["release"], ("auto", "manual"))
        members["manual_release"] = release == "manual"
    maker, wanted, timeout = _arrays.NUMPY, None, _options.FOREVER
    normalize: tuple[tuple[int, bytes, bytes], ...] = ()
    for name, value in options.items():
        if name not in ReadOptions.__annotations__:
            raise TypeError(
                f"{name!r} is not an option of this read. Every read takes "
                f"{', '.join(ReadOptions.__annotations__)}."
            )
        if value is None:
            continue
        if name == "device":
            maker = _arrays.maker_for(value)
            members[name] = maker.device
        elif name == "image_dtype":
            members[name] = check_image_dtype(value, options.get("device"))
        elif name == "normalize":
            normalize = tuple(_norm(*each) for each in schema.assign(name, value).items())
        elif name == "fields":
            wanted = _wanted(schema, value)
            used = {field for _, field in wanted}
            members["parts"] = sum({_core.PARTS[part] for part, _ in wanted})
            members["field_mask"] = bytes(index in used for index in range(len(schema.fields)))
        elif name == "seed":
            members.update(has_seed=True, seed=_options.seed(value))
        elif name == "timeout":
            timeout = _options.seconds(value)
        elif name == "prefetch":
            members[name] = _options.count(name, value, 0)  # the library's -1 is None here
        else:
            members[name] = _CHECKS[name](name, value)
    doubts = tuple(_doubts(schema, members, options.get("normalize"))) if schema.doubtful else ()
    return Read(members, normalize, maker, wanted, timeout, doubts)


def _doubts(schema: _schema.Schema, members: dict[str, Any], normalize: Any) -> Iterator[str]:
    """A warning for each field that an image option changes, though it may be no image."""
    for index in schema.doubtful:
        field = schema.fields[index]
        changes = {
            "shift": members.get("shift"),
            "image_dtype": members.get("image_dtype", field.dtype) != field.dtype,
            "normalize": normalize is not None and not isinstance(normalize, Mapping),
            "channels_first": members.get("channels_first") and field.shape[-1] < _MIN_IMAGE_SIDE,
        }
        options = [name for name, applies in changes.items() if applies]
        if options and ("field_mask" not in members or members["field_mask"][index]):
            yield (
                f"{field.name!r} was taken for an image by its shape, so it is changed by "
                f"{' and '.join(options)}. If it is none, declare it as pixring.Array("
                f"{field.shape}, {field.dtype!r}, image=False). If it is one, "
                "image=True ends this warning."
            )


def check_image_dtype(value: Any, device: Any) -> str:
    name = value if isinstance(value, str) and value in _IMAGE_DTYPES else dtype_name(value)
    if name not in _IMAGE_DTYPES:
        raise ValueError(
            f"image_dtype must be 'float32', 'float16', 'bfloat16', or None to keep the stored "
            f"dtype, not {value!r}."
        )
    if name == "bfloat16" and device is None:
        raise ValueError(
            "NumPy has no bfloat16. Pass device='cpu' for torch tensors, or use 'float16'."
        )
    return name


def _norm(field: int, pair: Any) -> tuple[int, bytes, bytes]:
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise TypeError(
            f"normalize must be (mean, std), or a dict of such pairs, not {pair!r:.80}."
        )
    mean, std = (as_numpy(part, "normalize").astype(np.float32).ravel() for part in pair)
    if not (mean.size and std.size) or (mean.size != std.size and 1 not in (mean.size, std.size)):
        raise ValueError(
            f"normalize has {mean.size} means and {std.size} deviations. Give one of each, or one "
            "for each channel."
        )
    mean, std = np.broadcast_arrays(mean, std)
    return field, mean.tobytes(), std.tobytes()


def _wanted(schema: _schema.Schema, fields: Any) -> frozenset[tuple[str, int]]:
    trees = schema.batch_trees()
    if isinstance(fields, str):
        fields = [fields] if fields in trees else fields.replace(",", " ").split()
    if not np.iterable(fields) or isinstance(fields, Mapping | bytes):
        raise TypeError(f"fields must be a list of names, not {fields!r}.")
    wanted: set[tuple[str, int]] = set()
    for field in fields:
        part, found = _find_field(trees, field)
        wanted.update((part, index) for index in _schema.leaves(found))
    if not wanted:
        raise ValueError("fields is empty. Name at least one field, or pass None for all.")
    return frozenset(wanted)


def _find_field(trees: dict[str, tuple[str, _schema.Tree]], field: Any) -> tuple[str, _schema.Tree]:
    if isinstance(field, str) and field in trees:
        return trees[field]
    for name, (part, tree) in trees.items():
        found = _schema.find({name: tree}, str(field))
        if found is not None:
            return part, found
    raise ValueError(
        f"fields names {field!r}, which batches of this ring do not have. Choose from "
        f"{', '.join(trees)}, or one part of a nest, as in 'obs.image'."
    )
