"""One camera's videos, read frame by frame."""

import functools
import math
import threading
from pathlib import Path
from typing import Any

import av
from av.video.reformatter import VideoReformatter

from ..values._convert import AnyArray
from ._faults import COPY_AGAIN, CORRECT, damaged, reading
from ._lerobot_depth import Depth
from ._pictures import Maker

_CONTAINERS = "mov,matroska,avi"  # some others are playlists, which name further files
_SEEK_SECONDS = 2.0  # a frame that is further ahead than this is sought, not decoded towards
_MOST_THREADS = 16  # FFmpeg's advice. Each holds frames
_SAME_SECONDS = 1e-4  # LeRobot's own tolerance

# FFmpeg's numbers for colour matrices, and for the full range of values.
_BT709, _BT601, _FULL_RANGE = 1, 5, 2
_NOT_BT601 = (_BT709, 4, 7, 9, 10)


class _Converter(threading.local):
    """One for each thread. A frame's own would be set up anew for each frame."""

    def __init__(self) -> None:
        self.reformat = VideoReformatter().reformat


class Camera:
    """Each frame is decoded once, as long as they are asked for in order."""

    def __init__(self, key: str, fps: float, depth: Depth | None, threads: int) -> None:
        self._threads = threads
        self._key, self._tolerance, self._depth = key, 0.5 / fps, depth
        self._path: Path | None = None
        self._container: Any = None
        self._converter = _Converter()
        self._near: list[Any] = []  # the last two frames that were decoded

    def _open(self, path: Path) -> None:
        if path == self._path:
            return
        self.close()
        self._container = av.open(str(path), container_options={"format_whitelist": _CONTAINERS})
        if not self._container.streams.video:
            raise ValueError("it holds no video")
        self._stream = self._container.streams.video[0]
        leave_out = f"leave it out with exclude={self._key!r}"
        if self._stream.codec_context is None:
            problem = f"PyAV {av.__version__} has no decoder for it"
            raise damaged(path, problem, f"Encode it again with lerobot, or {leave_out}")
        stored = getattr(self._stream.codec_context.format, "name", "gray")
        if self._depth and not (stored.startswith("gray") or stored.endswith("12le")):
            problem = f"meta/info.json calls it a depth map, but it is {stored} and not 12-bit grey"
            raise damaged(path, problem, f"{CORRECT}, or {leave_out}")
        self._stream.codec_context.thread_type = "AUTO"
        self._stream.codec_context.thread_count = min(self._threads, _MOST_THREADS)
        self._path = path

    def check(self, path: Path, episode: int, end: float) -> None:
        """Without decoding, so that most faults show before the long work starts."""
        with reading(path, episode):
            self._open(path)
            ticks = (self._stream.start_time or 0) + (self._stream.duration or math.inf)
            duration = float(ticks * self._stream.time_base)
        if duration + 2 * self._tolerance < end - self._tolerance:
            problem = f"the video is {duration:.2f} s long, but the episode ends at {end:.2f} s"
            raise damaged(path, problem, "Encode or copy it again", episode)

    def frame(self, path: Path, episode: int, time: float) -> Maker:
        """Decodes the frame that is nearest to this time, and leaves its colours to the maker."""
        with reading(path, episode):
            self._open(path)
            if not (self._near and -_SAME_SECONDS < time - self._near[0].time < _SEEK_SECONDS):
                self._seek(time)
            while self._near and self._near[-1].time < time - _SAME_SECONDS:
                if (later := next(self._frames, None)) is None:
                    break
                self._near = [self._near[-1], later]
            frame = min(self._near, key=lambda each: abs(each.time - time), default=None)
            if frame is None or abs(frame.time - time) > self._tolerance or frame.is_corrupt:
                problem = f"the video has no whole frame at {time:.3f} s"
                raise damaged(path, problem, COPY_AGAIN, episode)
        return reading(path, episode)(functools.partial(self._picture, frame))

    def _seek(self, time: float) -> None:
        """A seek may land on a key frame that is decoded before `time`, but shown after it."""
        margin = 0.0
        while True:
            ticks = int(max(time - margin, 0) / self._stream.time_base)
            self._container.seek(ticks, stream=self._stream)
            self._frames = self._container.decode(self._stream)
            first = next(self._frames, None)
            self._near = [] if first is None else [first]
            if margin >= time or (first is not None and first.time < time + _SAME_SECONDS):
                return
            margin = 4 * margin + 2 * self._tolerance

    def _picture(self, frame: Any) -> AnyArray:
        if self._depth:
            codes: AnyArray = self._converter.reformat(frame, format="gray12le").to_ndarray()
            return self._depth.by_code[codes.reshape(frame.height, frame.width, 1)]
        how: dict[str, Any] = {"interpolation": "BICUBIC"}  # as torchcodec enlarges colour planes
        if frame.colorspace in _NOT_BT601 or frame.color_range == _FULL_RANGE:
            # PyAV 15 heeds the tags only if told them, and if the two matrices differ.
            is_other = frame.colorspace in _NOT_BT601
            how |= {
                "src_colorspace": frame.colorspace if is_other else _BT601,
                "dst_colorspace": _BT601 if is_other else _BT709,
                "src_color_range": frame.color_range,
                "dst_color_range": _FULL_RANGE,
            }
        picture: AnyArray = self._converter.reformat(frame, format="rgb24", **how).to_ndarray()
        return picture

    def close(self) -> None:
        if self._container is not None:
            self._container.close()
        self._path = self._container = None
        self._near = []
