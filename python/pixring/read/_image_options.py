"""The options of a read that change images. Each is for all of them, or a dict by key."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from .. import _core, _options
from ..values import _schema
from ..values._convert import as_numpy
from ..values._spaces import dtype_name
from ._run_options import limited

BY_KEY = ("image_dtype", "normalize", "shift", "crop")
_IMAGE_DTYPES = ("float32", "float16", "bfloat16")


class Images(NamedTuple):
    normalize: tuple[tuple[int, bytes, bytes], ...] = ()  # field, means, deviations
    options: tuple[dict[str, Any], ...] = ()  # each a pxr_image_options


class _Given(NamedTuple):
    keys: tuple[Any, ...]  # that led to the value
    value: Any


def resolve(schema: _schema.Schema, options: Mapping[str, Any], members: dict[str, Any]) -> Images:
    """What the library takes once for every image is added to `members`."""
    own: dict[int, dict[str, Any]] = {}
    moved_by: dict[int, list[tuple[str, tuple[Any, ...]]]] = {}
    common: dict[str, Any] = {}
    for name in ("image_dtype", "shift", "crop"):
        value = options.get(name)
        if value is None:
            continue
        if name != "crop" and not isinstance(value, Mapping):
            checked = _checked(name, value, options.get("device"))
            (members[name],) = checked.values()
            common |= checked
            continue
        for field, given in schema.assign(name, _with_keys(value)).items():
            if given.value is None:
                continue
            own.setdefault(field, {}).update(_checked(name, given.value, options.get("device")))
            if given.keys and name != "image_dtype":
                moved_by.setdefault(field, []).append((name, given.keys))

    if schema.doubtful:
        _check_doubtful(schema, options, members)
    # Images move together if the same keys name them, and all that no key names do.
    draws: list[Any] = [None, *(moved_by[field] for field in sorted(moved_by))]
    normalize = options.get("normalize")
    norms = {} if normalize is None else schema.assign("normalize", normalize)
    return Images(
        tuple(_norm(*each) for each in norms.items()),
        tuple(
            common | own[field] | {"field": field, "draw": draws.index(moved_by.get(field))}
            for field in sorted(own)
        ),
    )


def _with_keys(value: Any, keys: tuple[Any, ...] = ()) -> Any:
    if isinstance(value, Mapping):
        return {key: _with_keys(item, (*keys, key)) for key, item in value.items()}
    return _Given(keys, value)


def _checked(name: str, value: Any, device: Any) -> dict[str, Any]:
    """As members of a pxr_image_options."""
    if name == "image_dtype":
        return {"dtype": check_image_dtype(value, device)}
    if name == "shift":
        return {"shift": _options.count(name, value, 0)}
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise TypeError(
            f"crop must be (height, width), or a dict of such pairs, not {value!r:.80}."
        )
    height, width = (_options.count(name, side) for side in value)
    return {"crop_height": height, "crop_width": width}


def _check_doubtful(
    schema: _schema.Schema, options: Mapping[str, Any], members: dict[str, Any]
) -> None:
    """An option for all images may be meant for the others, and not for a table of this shape."""
    if sum(field.is_image for field in schema.fields) < 2:
        return
    for index in schema.doubtful:
        field = schema.fields[index]
        changes = {
            "shift": members.get("shift"),
            "crop": not isinstance(options.get("crop"), Mapping | None),
            "image_dtype": members.get("image_dtype", field.dtype) != field.dtype,
            "normalize": not isinstance(options.get("normalize"), Mapping | None),
        }
        names = [name for name, applies in changes.items() if applies]
        if names and ("field_mask" not in members or members["field_mask"][index]):
            raise ValueError(
                f"{field.name!r} has the shape of an image and may be none, so it is unclear "
                f"whether {' and '.join(names)} should change it. Name the images, as in "
                f"{names[0]}={{key: ...}}, where 'obs' stands for all. Or declare it as "
                f"pixring.Array({field.shape}, {field.dtype!r}, image=False), or image=True."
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


def _as_float32(value: Any) -> Any:
    numbers = as_numpy(limited("normalize", value, _core.MAX_BATCH), "normalize")
    try:
        with np.errstate(over="raise"):
            return numbers.astype(np.float32).ravel()
    except ArithmeticError:
        raise ValueError("normalize has a number too large for float32. Give less.") from None


def _norm(field: int, pair: Any) -> tuple[int, bytes, bytes]:
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise TypeError(
            f"normalize must be (mean, std), or a dict of such pairs, not {pair!r:.80}."
        )
    mean, std = map(_as_float32, pair)
    if not (mean.size and std.size) or (mean.size != std.size and 1 not in (mean.size, std.size)):
        raise ValueError(
            f"normalize has {mean.size} means and {std.size} deviations. Give one of each, or one "
            "for each channel."
        )
    mean, std = np.broadcast_arrays(mean, std)
    return field, mean.tobytes(), std.tobytes()
