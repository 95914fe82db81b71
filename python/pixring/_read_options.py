"""From the options of a read, as users give them, to what the extension takes."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypedDict

import numpy as np

from . import _core, _options, _schema
from ._convert import as_numpy
from ._schema import PARTS
from ._spaces import DTYPE_CODES, dtype_name

FEEDS = ("auto", "uring", "map", "pread")
_IMAGE_DTYPES = ("float32", "float16", "bfloat16")
_MIN_IMAGE_SIDE = 16  # a shorter last axis holds colours

EXTRAS_PART = 1 << 2
_OWN_CHECKS: dict[str, Callable[[str, Any], Any]] = {
    **dict.fromkeys(("batch_size", "length", "n_step"), _options.count),
    **dict.fromkeys(("gamma", "alpha", "beta", "max_wait"), _options.real),
    **dict.fromkeys(("cross_episodes", "per_stream", "prioritized"), _options.flag),
    "release": lambda name, value: _options.choice(name, value, ("auto", "manual")),
}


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
    """Checked options. Equal ones make equal loaders, so this can key a cache."""

    native: tuple[tuple[str, Any], ...]  # keywords for the extension
    device: Any  # a torch.device, or None for NumPy
    wanted: frozenset[tuple[int, int]] | None  # (part, field or -1), or None for all
    timeout: float
    doubts: tuple[str, ...] = ()  # to warn of when a loader is made


def resolve(schema: _schema.Schema, read: int, own: dict[str, Any], options: ReadOptions) -> Read:
    """`own` holds the options of this one kind of read."""
    native = {name: _OWN_CHECKS[name](name, value) for name, value in own.items()}
    native["read"] = read
    device = wanted = None
    timeout = _options.FOREVER
    value: Any
    for name, value in options.items():
        if name not in ReadOptions.__annotations__:
            raise TypeError(
                f"{name!r} is not an option of this read. Every read takes "
                f"{', '.join(ReadOptions.__annotations__)}."
            )
        if value is None:
            continue
        if name == "device":
            device, native[name] = _device(value)
        elif name == "image_dtype":
            native[name] = _image_dtype(value, options.get("device"))
        elif name == "normalize":
            assigned = schema.assign(name, value).items()
            native[name] = tuple(_norm(index, pair) for index, pair in assigned)
        elif name == "channels_first":
            native[name] = _options.flag(name, value)
        elif name == "fields":
            wanted = _wanted(schema, value)
            used = {field for _, field in wanted}
            native["parts"] = sum({part for part, _ in wanted})
            native["field_mask"] = bytes(index in used for index in range(len(schema.fields)))
        elif name == "seed":
            native["has_seed"] = True
            native[name] = _options.count(name, value, -(2**63), 2**64 - 1) % 2**64
        elif name == "min_steps":
            native[name] = _options.count(name, value, 0, _options.INT64_MAX)
        elif name == "timeout":
            timeout = _options.seconds(value)
        elif name == "feed":
            native[name] = _options.choice(name, value, FEEDS)
        else:
            native[name] = _options.count(name, value, 1 if name == "threads" else 0)
    doubts = tuple(_doubts(schema, native, options.get("normalize"))) if schema.doubtful else ()
    return Read(tuple(sorted(native.items())), device, wanted, timeout, doubts)


def _doubts(schema: _schema.Schema, native: dict[str, Any], normalize: Any) -> Iterator[str]:
    """A warning for each field that an image option changes, though it may be no image."""
    for index in schema.doubtful:
        field = schema.fields[index]
        changes = {
            "shift": native.get("shift"),
            "image_dtype": native.get("image_dtype", field.dtype) != field.dtype,
            "normalize": normalize is not None and not isinstance(normalize, Mapping),
            "channels_first": native.get("channels_first") and field.shape[-1] < _MIN_IMAGE_SIDE,
        }
        options = [name for name, applies in changes.items() if applies]
        if options and ("field_mask" not in native or native["field_mask"][index]):
            yield (
                f"{field.name!r} was taken for an image by its shape, so it is changed by "
                f"{' and '.join(options)}. If it is none, declare it as pixring.Array("
                f"{field.shape}, {_core.dtype_name(field.dtype)!r}, image=False). If it is one, "
                "image=True ends this warning."
            )


def import_torch(purpose: str) -> Any:
    try:
        import torch
    except ImportError as error:
        raise ImportError(f"{purpose} needs torch. Run: pip install 'pixring[torch]'") from error
    return torch


def _device(value: Any) -> tuple[Any, int]:
    torch = import_torch("device=")
    try:
        device = torch.device(value)
    except (RuntimeError, TypeError, ValueError):
        device = None
    if device is None or device.type not in ("cpu", "cuda"):
        raise ValueError(
            f"device must be None, 'cpu', 'cuda', 'cuda:N' or such a torch.device, not {value!r}."
        )
    if device.type == "cpu":
        return device, _core.HOST
    index = device.index
    # torch keeps the number in 8 bits, and would take "cuda:256" for "cuda:0".
    number = value.partition(":")[2] if isinstance(value, str) else str(value)
    if number.isdecimal() and int(number) != index:
        raise ValueError(
            f"device={value!r} is past the GPUs that torch can number. Use a lower one."
        )
    if index is None:
        index = torch.cuda.current_device() if torch.cuda.is_initialized() else 0
    return torch.device("cuda", index), index


def _image_dtype(value: Any, device: Any) -> int:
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
    return DTYPE_CODES[name]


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


def trees_by_name(schema: _schema.Schema) -> dict[str, tuple[int, _schema.Tree]]:
    """The part and the tree of each name that a batch can have. -1 stands for no schema field."""
    trees: dict[str, tuple[int, _schema.Tree]] = {}
    nests = dict.fromkeys(("obs", "next_obs", "last_obs"), schema.observation)
    nests["action"] = schema.action
    for name, part in PARTS.items():
        if part != EXTRAS_PART:
            trees[name] = part, nests.get(name, -1)
    for key, tree in schema.extras.items():
        trees.setdefault(str(key), (EXTRAS_PART, tree))
    return trees


def _wanted(schema: _schema.Schema, fields: Any) -> frozenset[tuple[int, int]]:
    trees = trees_by_name(schema)
    if isinstance(fields, str):
        fields = [fields] if fields in trees else fields.replace(",", " ").split()
    if not np.iterable(fields) or isinstance(fields, Mapping | bytes):
        raise TypeError(f"fields must be a list of names, not {fields!r}.")
    wanted: set[tuple[int, int]] = set()
    for field in fields:
        part, found = _find_field(trees, field)
        wanted.update((part, index) for index in _schema.leaves(found))
    if not wanted:
        raise ValueError("fields is empty. Name at least one field, or pass None for all.")
    return frozenset(wanted)


def _find_field(trees: dict[str, tuple[int, _schema.Tree]], field: Any) -> tuple[int, _schema.Tree]:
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
