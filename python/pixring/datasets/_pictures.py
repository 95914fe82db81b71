"""Pictures on their way into a ring. Decoding and resizing them is what takes an import's time."""

import collections
import functools
import io
import itertools
import math
import os
import re
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np

from .. import _options
from .._adapter import needs
from ..values._convert import AnyArray

Maker: TypeAlias = Callable[[], AnyArray]

# Pillow would hand some other formats to a program, as it does PostScript to Ghostscript.
_FORMATS = ("PNG", "JPEG", "TIFF", "WEBP", "BMP", "GIF")
_TASK_BYTES = 2**18  # less than this is not worth handing to a thread
_MASK_WORD = re.compile(r"mask(?!ed)|label|seg", re.IGNORECASE)


def cores() -> int:
    return len(os.sched_getaffinity(0))


@dataclass(frozen=True)
class Pictures:
    """In place of an array that is not decoded yet. It is read once, and any thread makes a row."""

    count: int
    makers: Iterable[Maker]

    def __len__(self) -> int:
        return self.count

    @classmethod
    def of(cls, function: Callable[[Any], AnyArray], rows: Any) -> Self:
        """The function of each row of an array, or of other Pictures."""
        if isinstance(rows, Pictures):
            makers = (functools.partial(_after, function, make) for make in rows.makers)
            return cls(len(rows), makers)
        return cls(len(rows), (functools.partial(function, row) for row in rows))

    def made(self, pool: Executor | None, row_bytes: int) -> Iterator[AnyArray]:
        """In order. A pool works ahead, by one task for each core."""
        makers = iter(self.makers)
        if pool is None:
            yield from (make() for make in makers)
            return
        ahead, tasks = cores(), collections.deque[Future[list[AnyArray]]]()
        while group := list(itertools.islice(makers, max(_TASK_BYTES // row_bytes, 1))):
            tasks.append(pool.submit(lambda some: [make() for make in some], group))
            if len(tasks) > ahead:
                yield from tasks.popleft().result()
        while tasks:
            yield from tasks.popleft().result()


def _after(function: Callable[[Any], AnyArray], make: Maker) -> AnyArray:
    return function(make())


def decode(data: bytes) -> AnyArray:
    from PIL import Image, ImageOps, UnidentifiedImageError

    try:
        image: Image.Image = Image.open(io.BytesIO(data), formats=_FORMATS)
    except UnidentifiedImageError:
        raise ValueError(f"a picture is none of {', '.join(_FORMATS)}") from None
    ImageOps.exif_transpose(image, in_place=True)
    picture = np.asarray(image.convert("L") if image.mode == "1" else image)
    return picture.astype(picture.dtype.newbyteorder("="), copy=False)


def height_axis(shape: tuple[int, ...]) -> int:
    """As the library finds it. The width comes next."""
    large = [axis for axis, pair in enumerate(itertools.pairwise(shape)) if min(pair) >= 16]
    return large[-1] if large else len(shape) - (3 if len(shape) > 2 and shape[-1] <= 4 else 2)


def is_named_mask(name: str) -> bool:
    """Only its name tells bytes that are labels from a flat picture, such as a game's."""
    return bool(_MASK_WORD.search(name))


class Resizer:
    """For pictures that are laid out like one of this shape, whatever their height and width."""

    def __init__(self, name: str, shape: tuple[int, ...], size: Any) -> None:
        if len(shape) < 2:
            raise ValueError(f"resize names {name}, whose shape {shape} is no picture's.")
        sides = re.split("[xX\N{MULTIPLICATION SIGN},]", size) if isinstance(size, str) else size
        if not np.iterable(sides) or len(sides := list(sides)) != 2:
            raise ValueError(
                f"resize must be a height and a width, as in 224x224, not {size!r:.80}."
            )
        self._size = [_options.count("each side of resize", side) for side in sides]
        self._name, self._axis = name, height_axis(shape)
        self._before, self._after = shape[: self._axis], shape[self._axis + 2 :]
        self.shape = (*self._before, *self._size, *self._after)
        with needs("resize", "resize="):
            import PIL.Image  # noqa: F401

    def __call__(self, picture: AnyArray) -> AnyArray:
        axis, shape = self._axis, picture.shape
        if len(shape) != len(self.shape) or shape[:axis] + shape[axis + 2 :] != (
            self._before + self._after
        ):
            raise ValueError(
                f"{self._name} has shape {shape}, which no resizing makes {self.shape}."
            )
        if shape == self.shape:
            return picture
        is_colour = picture.dtype.kind == "f" and 3 in (*self._before[-1:], *self._after[-1:])
        if is_named_mask(self._name) or (picture.dtype != np.uint8 and not is_colour):
            # Between two depths, or two labels, lies a value that was never seen.
            for along, side in enumerate(self._size, axis):
                picture = picture.take(
                    (2 * np.arange(side) + 1) * shape[along] // (2 * side), along
                )
            return picture
        planes = picture.reshape(math.prod(self._before), *shape[axis : axis + 2], -1)
        if picture.dtype == np.uint8 and planes.shape[-1] == 3:
            return np.stack([self._smooth(each) for each in planes]).reshape(self.shape)
        # One channel at a time, as Pillow would take a fourth for opacity.
        planes = np.moveaxis(planes, -1, 1).astype(np.float32 if is_colour else np.uint8)
        resized = np.array(
            [[self._smooth(each) for each in part] for part in planes], picture.dtype
        )
        return np.moveaxis(resized, 1, -1).reshape(self.shape)

    def _smooth(self, plane: AnyArray) -> AnyArray:
        from PIL import Image

        height, width = self._size
        return np.asarray(Image.fromarray(plane).resize((width, height), Image.Resampling.BILINEAR))
