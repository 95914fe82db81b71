"""The description of one array in a step."""

import functools
import importlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from .. import _core, _options

DTYPES = tuple(name for name in _core.DTYPES if name != "text")

_ARRAY_SPACES = ("Box", "Discrete", "MultiDiscrete", "MultiBinary")
# BabyAI's space says nothing of its missions. The longest join four instructions of under 100.
_MISSION_BYTES = 512


def numpy_dtype(name: str) -> np.dtype[Any]:
    """ml_dtypes takes half a second to import, so only a process that uses bfloat16 does that."""
    return np.dtype(importlib.import_module("ml_dtypes").bfloat16 if name == "bfloat16" else name)


def is_bfloat16(dtype: np.dtype[Any]) -> bool:
    return dtype.kind == "V" and dtype.type.__name__ == "bfloat16"  # dtype.name is slow


def dtype_name(dtype: Any) -> str:
    """The name of a NumPy or torch dtype, or of anything that NumPy takes for one."""
    if type(dtype).__module__ == "torch":
        return str(dtype).removeprefix("torch.")
    try:
        return "None" if dtype is None else str(np.dtype(dtype).name)
    except (TypeError, ValueError, SyntaxError):
        return str(dtype)


class Bounds(NamedTuple):
    """The kind of Gymnasium space that a field stands for, and its least and greatest values."""

    kind: str
    low: npt.NDArray[Any]
    high: npt.NDArray[Any]


@dataclass(frozen=True, init=False, repr=False)
class Array:
    """The shape and dtype of one field.

    `image` says whether image options apply to it; None decides by its shape. `bounds` are those
    of the Gymnasium space that it stands for, if any. Arrays are equal when their shapes and dtypes
    are. An extra may be "bfloat16", which NumPy batches give as ml_dtypes.bfloat16.
    """

    __module__ = "pixring"

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    image: bool | None = field(compare=False)
    bounds: Bounds | None = field(default=None, compare=False)

    def __init__(
        self,
        shape: int | Iterable[int],
        dtype: npt.DTypeLike | Any,
        image: bool | None = None,
        *,
        bounds: Bounds | None = None,
    ) -> None:
        axes: Any = shape if np.iterable(shape) and not isinstance(shape, str) else (shape,)
        lengths = tuple(_options.count("each axis of an Array's shape", axis) for axis in axes)
        if (name := dtype_name(dtype)) not in DTYPES:
            raise TypeError(
                f"the dtype {dtype!r} cannot be stored. Use one of {', '.join(DTYPES)}."
            )
        stored = numpy_dtype(name)
        object.__setattr__(self, "shape", lengths)
        object.__setattr__(self, "dtype", stored)
        object.__setattr__(self, "image", None if image is None else _options.flag("image", image))
        if bounds is not None:
            kind, *limits = bounds
            low, high = (np.broadcast_to(np.asarray(each, stored), lengths) for each in limits)
            bounds = Bounds(_options.choice("bounds.kind", kind, _ARRAY_SPACES), low, high)
        object.__setattr__(self, "bounds", bounds)

    def __reduce__(self) -> tuple[Any, ...]:
        """By arguments, so that a pickle names nothing private."""
        bounds: Any = self.bounds and tuple(self.bounds)
        make = functools.partial(Array, bounds=bounds)
        return make, (self.shape, self.dtype.name, self.image)

    def __repr__(self) -> str:
        image = "" if self.image is None else f", image={self.image}"
        return f"Array({self.shape}, {self.dtype.name!r}{image})"


class Characters(NamedTuple):
    """The arguments of the Gymnasium Text that a field stands for."""

    min_length: int
    max_length: int
    charset: str


@dataclass(frozen=True, init=False, repr=False)
class Text(Array):
    """A field of text, of at most `max_bytes` in UTF-8. It is written and read as str.

    Padding is "". A vector env gives tuples of it, and a DataLoader lists. Text that repeats from
    step to step costs little at any `max_bytes`, unless it is mutable. `characters` describe the
    Gymnasium space that it stands for, if any.
    """

    __module__ = "pixring"

    max_bytes: int = field(kw_only=True)
    characters: Characters | None = field(default=None, compare=False)

    def __init__(self, max_bytes: int, characters: tuple[int, int, str] | None = None) -> None:
        vars(self).update(shape=(), dtype=np.dtype(object), image=False)
        object.__setattr__(self, "max_bytes", _options.count("max_bytes", max_bytes))
        object.__setattr__(self, "characters", characters and Characters(*characters))

    def __reduce__(self) -> tuple[Any, ...]:
        return Text, (self.max_bytes, self.characters and tuple(self.characters))

    def __repr__(self) -> str:
        return f"Text({self.max_bytes})"


def text_like(values: Any) -> Text | None:
    """For a column of a dataset, with room for longer text to come. None unless it is text."""
    if not isinstance(values, list | tuple | np.ndarray) or not len(values):
        return None
    if not all(isinstance(each, str | bytes) for each in values):
        return None
    return Text(max(256, 4 * max(map(len, values))))


def as_field(space: Any, label: str) -> Array:
    """As as_array(), but text too."""
    kinds = {kind.__name__ for kind in type(space).__mro__}
    if "MissionSpace" in kinds:
        longest = (max(words, key=len) for words in space.ordered_placeholders or ())
        return Text(max(_MISSION_BYTES, len(space.mission_func(*longest).encode())))
    if "Text" in kinds and hasattr(space, "character_list"):
        charset = "".join(space.character_list)
        widest = len(max(charset, default=" ").encode(errors="replace"))
        characters = space.min_length, space.max_length, charset
        return Text(max(space.max_length * widest, 1), characters)
    return as_array(space, label)


def as_array(space: Any, label: str) -> Array:
    """A space that is not a nest. Gymnasium's are known by name, so that it is never imported."""
    if isinstance(space, Array):
        return space
    kind = next((c.__name__ for c in type(space).__mro__ if c.__name__ in _ARRAY_SPACES), None)
    if kind is None:
        raise TypeError(
            f"{label} is {space!r:.80}, which is not a space of fixed size. Use pixring.Array or "
            "pixring.Text, Gymnasium's Box, Discrete, MultiDiscrete or MultiBinary, or a dict or "
            "tuple of these."
        )
    try:
        array = Array(space.shape, space.dtype)
    except (TypeError, ValueError) as error:
        raise type(error)(f"{label}: {error}") from None
    try:
        return Array(array.shape, array.dtype, bounds=_bounds_of(space, kind))
    except (AttributeError, TypeError, ValueError, OverflowError):
        return array  # another library's class of that name, of which only these two are needed


def _bounds_of(space: Any, kind: str) -> Bounds:
    if kind == "Box":
        return Bounds(kind, space.low, space.high)
    start = np.asarray(getattr(space, "start", 0))
    count = 2 if kind == "MultiBinary" else space.n if kind == "Discrete" else space.nvec
    return Bounds(kind, start, start + (count - 1))
