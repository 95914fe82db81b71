"""Readers for the files of a LeRobot dataset. Each holds only a few rows or frames at a time."""

import io
import math
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path
from typing import Any

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from av.video.reformatter import VideoReformatter
from PIL import Image

from ..values._convert import AnyArray
from ._filling import damaged, reading

_BATCH_ROWS = 64  # a row may hold pictures
_BUFFER_BYTES = 2**20
_SEEK_SECONDS = 2.0  # a frame that is further ahead than this is sought, not decoded towards


def batches(path: Path, columns: Sequence[str]) -> Generator[Any, None, None]:
    with (
        path.open("rb") as file,
        pq.ParquetFile(file, buffer_size=_BUFFER_BYTES, pre_buffer=False) as table,
    ):
        for column in set(columns) - set(table.schema_arrow.names):
            raise KeyError(column)
        # A column is asked for by a prefix, so "action" also brings "action.gripper".
        for batch in table.iter_batches(_BATCH_ROWS, columns=columns, use_threads=False):
            yield batch.select(columns)


def read_texts(path: Path, number: str) -> list[str]:
    """Tasks or subtasks in the order of their numbers. pandas stored the texts as its index."""
    with reading(path), path.open("rb") as file:
        table = pq.read_table(file, use_threads=False)
        text = [name for name in table.column_names if name != number][-1]
        texts = dict(zip(table[number].to_pylist(), table[text].to_pylist(), strict=True))
        return [texts[i] for i in range(len(texts))]


def _values(column: Any) -> Any:
    """A column of numbers or nested lists as one array, or of pictures as their files' bytes."""
    shape = [len(column)]
    while True:
        column = getattr(column, "storage", column)
        if column.null_count:
            raise ValueError("a value is missing")
        if pa.types.is_struct(column.type):
            return column.field("bytes").to_pylist()
        if not hasattr(column, "value_lengths"):
            return column.to_numpy(zero_copy_only=False).reshape(shape)
        lengths = np.unique(column.value_lengths())
        if len(lengths) != 1:
            raise ValueError("its rows differ in length")
        shape.append(lengths[0])
        column = column.flatten()


class Rows:
    """The rows of the data files. Episodes are asked for in order."""

    def __init__(self, columns: Sequence[str], pictures: Sequence[str]) -> None:
        self._columns, self._pictures = columns, pictures
        self._path: Path | None = None
        self._rows: Generator[dict[str, Any], None, None] | None = None

    def _read(self, path: Path) -> Generator[dict[str, Any], None, None]:
        for batch in batches(path, self._columns):
            values = {name: _values(batch[name]) for name in self._columns}
            for i in range(len(batch)):
                yield {name: column[i] for name, column in values.items()}

    def episode(self, path: Path, episode: int, length: int) -> Iterator[dict[str, Any]]:
        if path != self._path or self._rows is None:
            self.close()
            self._path, self._rows = path, self._read(path)
        rows = (row for row in self._rows if row["episode_index"] >= episode)
        for frame in range(length):
            with reading(path, episode):
                row = next(rows, None)
                if row is None or (row["episode_index"], row["frame_index"]) != (episode, frame):
                    raise ValueError(f"frame {frame} of its {length} is missing")
                for name in self._pictures:
                    row[name] = np.atleast_3d(np.asarray(Image.open(io.BytesIO(row[name]))))
            yield row

    def close(self) -> None:
        if self._rows is not None:
            self._rows.close()


class Camera:
    """One camera's frames. Each is decoded once, as long as they are asked for in order."""

    def __init__(self, fps: float) -> None:
        self._tolerance = 0.5 / fps
        self._path: Path | None = None
        self._container: Any = None
        self._converter = VideoReformatter()  # a frame's own would be set up anew for each

    def _open(self, path: Path) -> None:
        if path == self._path:
            return
        self.close()
        self._container = av.open(str(path), format="mp4")
        self._stream = self._container.streams.video[0]
        self._stream.thread_type = "AUTO"
        self._frames = self._container.decode(self._stream)
        self._path, self._time = path, -2 * self._tolerance

    def check(self, path: Path, episode: int, end: float) -> None:
        """Without decoding, so that most faults show before the long work starts."""
        with reading(path, episode):
            self._open(path)
            duration = float((self._stream.duration or math.inf) * self._stream.time_base)
        if duration + 2 * self._tolerance < end - self._tolerance:
            problem = f"the video is {duration:.2f} s long, but the episode ends at {end:.2f} s"
            raise damaged(path, problem, episode)

    def frame(self, path: Path, episode: int, time: float) -> AnyArray:
        with reading(path, episode):
            self._open(path)
            if not self._tolerance < time - self._time < _SEEK_SECONDS:
                self._container.seek(int(time / self._stream.time_base), stream=self._stream)
                self._frames = self._container.decode(self._stream)
            frame = next((f for f in self._frames if f.time >= time - self._tolerance), None)
            if frame is None or frame.time > time + self._tolerance or frame.is_corrupt:
                raise ValueError(f"the video has no whole frame at {time:.3f} s")
            self._time = frame.time
            picture: AnyArray = self._converter.reformat(frame, format="rgb24").to_ndarray()
            return picture

    def close(self) -> None:
        if self._container is not None:
            self._container.close()
        self._path = self._container = None
