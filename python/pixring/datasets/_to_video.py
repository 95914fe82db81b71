"""One episode as an MP4 or a GIF."""

import collections
import contextlib
import itertools
import math
from collections.abc import Iterable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np

from .. import _options, _progress
from ..ring._ring import Ring, attachment_of
from ..values import _nests, _schema
from ..values._convert import AnyArray
from . import _signals
from ._episodes import chunks, episodes_of, none_held, step_bytes
from ._paths import as_path, file_draft
from ._pictures import height_axis

DEFAULT_FPS = 30
_MOST_FPS = {"mp4": 1000, "gif": 50}  # a GIF counts in hundredths, and viewers slow down one of 1
# The colours are BT.601, and players take large videos for BT.709 unless told.
_MP4_OPTIONS = {"crf": "17", "colorspace": "smpte170m"}


@_signals.stoppable()
def to_video(
    ring: Ring,
    path: _options.Path,
    episode: int = -1,
    field: str | None = None,
    *,
    fps: float | None = None,
    overwrite: bool = False,
) -> None:
    """Write one whole episode, with its final observation, to an .mp4 or a .gif.

    `episode` counts those that the ring holds, as a list's index does. `field` names an image, by
    default the first. `fps` is by default `ring.metadata["fps"]`, or else 30. A GIF's is at
    most 50.

    A picture is the newest frame of a stack. Three channels are RGB, and of any other number the
    last is shown in grey. Types other than uint8 are stretched over the episode's range. An MP4 is
    H.264, with odd sides padded by a pixel.
    """
    file = as_path("path", path)
    kind = file.suffix.lower().removeprefix(".")
    if kind not in _MOST_FPS:
        raise ValueError(f"cannot tell the format of {str(file)!r}. End the name in .mp4 or .gif.")
    with file_draft(file, overwrite) as draft:
        index = _find_episode(ring, episode)
        where, image = _find_image(ring, field)
        rate = _rate(ring, fps, kind)
        pictures = _pictures(ring, where, image, index)
        if image.dtype != "uint8":
            pictures = _stretched(pictures, _pictures(ring, where, image, index))
        try:
            with _progress.Bar("exporting", len(index) + 1) as bar:
                _encode(draft, kind, rate, pictures, bar)
        except av.FFmpegError as error:
            if isinstance(error, OSError):
                raise OSError(error.errno, error.strerror, str(draft)) from None
            raise ValueError(
                f"PyAV cannot make a .{kind} of {_nests.dotted(where)!r}, whose shape is "
                f"{image.shape}: {error.strerror}. Choose another field or format."
            ) from error


def _find_episode(ring: Ring, episode: int) -> AnyArray:
    number = _options.count("episode", episode, -_options.INT32_MAX)
    latest = collections.deque[AnyArray](maxlen=max(-number, 1))
    count = 0
    with episodes_of(ring) as batches:
        for count, batch in enumerate(batches, 1):
            _signals.check()
            latest.append(batch.index)
            if count == number + 1:
                break
    if not count:
        raise none_held(ring)
    if not -count <= number < count:
        raise IndexError(f"there is no episode {number}. Choose from {-count} to {count - 1}.")
    return latest[0]


def _find_image(ring: Ring, field: str | None) -> tuple[_nests.Path, _schema.Field]:
    schema = attachment_of(ring).schema
    images = {
        number: path
        for path, number in _nests.walk(schema.observation, ("obs",))
        if schema.fields[number].is_image and len(schema.fields[number].shape) > 1
    }
    if not images:
        raise ValueError("the ring has no image to show. Mark one with Array(..., image=True).")
    # With or without the prefix that a batch gives it, or LeRobot.
    whole: _nests.Tree = dict.fromkeys(("obs", "observation"), schema.observation)
    named = (_nests.find(tree, field) for tree in (whole, schema.observation))
    for number in images if field is None else named:
        if isinstance(number, int) and number in images:
            return images[number], schema.fields[number]
    choices = [_nests.dotted(path) for path in images.values()]
    raise ValueError(f"the ring has no image {field!r}. Choose one of {choices}.")


def _rate(ring: Ring, fps: float | None, kind: str) -> Fraction:
    if fps is None:
        noted = ring.metadata.get("fps")
        fps = noted if isinstance(noted, int | float) else DEFAULT_FPS
    if not 0.01 <= _options.real("fps", fps) <= _MOST_FPS[kind]:
        raise ValueError(
            f"a .{kind} cannot show {fps} frames a second. Give fps from 0.01 to {_MOST_FPS[kind]}."
        )
    return Fraction(float(fps)).limit_denominator(1001)


def _pictures(
    ring: Ring, where: _nests.Path, image: _schema.Field, index: AnyArray
) -> Iterator[AnyArray]:
    parts = ((part, "") for _, part in chunks(index, step_bytes(ring.observation_space)))
    for part, prefix in itertools.chain(parts, [(index[-1:], "next_")]):
        try:
            batch = ring.gather(part, fields=[f"{prefix}obs"])
        except IndexError:
            raise IndexError(
                "writers evicted the episode while it was read. Choose a newer one, or export a "
                "snapshot."
            ) from None
        for observation in dict(_nests.walk(batch[f"{prefix}obs"], ("obs",)))[where]:
            _signals.check()
            yield _newest_frame(observation, image)


def _newest_frame(value: AnyArray, image: _schema.Field) -> AnyArray:
    """As HWC. Three channels are RGB; of any other number, the last is shown in grey."""
    shape = image.shape
    axis = height_axis(shape)
    value = np.split(value, image.frame_stack, image.stack_axis)[-1]
    height, width = value.shape[axis : axis + 2]
    planes = value.reshape(math.prod(value.shape[:axis]), height, width, -1)
    if planes.shape[-1] == 3:
        return planes[-1, ...]
    if axis and value.shape[axis - 1] == 3:
        return np.moveaxis(planes[-3:, :, :, -1], 0, -1)
    return planes[-1, :, :, -1:].repeat(3, -1)


def _stretched(pictures: Iterable[AnyArray], again: Iterable[AnyArray]) -> Iterator[AnyArray]:
    """From the episode's least finite value, as black, to its greatest."""
    black, white = math.inf, -math.inf
    for picture in pictures:
        finite = picture[np.isfinite(picture)].astype(np.float64)
        black, white = finite.min(initial=black), finite.max(initial=white)
    for picture in again:
        with np.errstate(all="ignore"):
            shades = np.nan_to_num((picture.astype(np.float64) - black) / (white - black))
        yield np.rint(255 * shades.clip(0, 1)).astype(np.uint8)


def _encode(
    path: Path, kind: str, rate: Fraction, pictures: Iterator[AnyArray], bar: _progress.Bar
) -> None:
    first = next(pictures)
    with av.open(str(path), "w", format=kind) as container:
        stream: Any = container.add_stream("gif" if kind == "gif" else "libx264", rate=rate)
        graph = av.filter.Graph()
        # It is freed only by the collector, which in a forked child would wait for its threads.
        with contextlib.suppress(AttributeError):  # an older PyAV cannot be told
            graph.threads = 1
        source = graph.add_buffer(
            width=first.shape[1], height=first.shape[0], format="rgb24", time_base=1 / rate
        )
        sink = graph.add("buffersink")
        (_link_gif if kind == "gif" else _link_mp4)(graph, source, sink)
        graph.configure()
        for t, picture in enumerate(itertools.chain([first], pictures, [None])):
            frame = None
            if picture is not None:
                frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(picture), format="rgb24")
                frame.pts, frame.time_base = t, 1 / rate
                bar.update()
            graph.push(frame)
            for ready in _drained(graph):
                if not (encoder := stream.codec_context).is_open:
                    encoder.width, encoder.height = ready.width, ready.height
                    encoder.pix_fmt = ready.format.name
                    encoder.options = {} if kind == "gif" else _MP4_OPTIONS
                container.mux(stream.encode(ready))
        container.mux(stream.encode())


def _link_mp4(graph: Any, source: Any, sink: Any) -> None:
    """Players want halved colour planes, and those need even sides."""
    even = graph.add("pad", "ceil(iw/2)*2:ceil(ih/2)*2")
    graph.link_nodes(source, even, graph.add("format", "yuv420p"), sink)


def _link_gif(graph: Any, source: Any, sink: Any) -> None:
    """A palette for each frame, so that none has to be held back."""
    split = graph.add("split")
    palette = graph.add("palettegen", "stats_mode=single:reserve_transparent=0")
    paint = graph.add("paletteuse", "new=1:dither=none")
    source.link_to(split)
    split.link_to(paint, 0, 0)
    split.link_to(palette, 1, 0)
    palette.link_to(paint, 0, 1)
    paint.link_to(sink)


def _drained(graph: Any) -> Iterator[Any]:
    while True:
        try:
            yield graph.pull()
        except (BlockingIOError, EOFError):
            return
