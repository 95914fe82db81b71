"""The Parquet files of a LeRobot dataset. Only a few rows of pictures are held at a time."""

import collections
import itertools
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ._faults import COPY_AGAIN, FETCH, damaged, reading

_BUFFER_BYTES = 2**20

# A Parquet file's index comes last, and LeRobot writes it in finalize().
UNFINISHED = f"{COPY_AGAIN}. A recording that never reached finalize() also leaves it so"


def batches(path: Path, columns: Sequence[str], size: int = 1024) -> Generator[Any, None, None]:
    with (
        path.open("rb") as file,
        pq.ParquetFile(file, buffer_size=_BUFFER_BYTES, pre_buffer=False) as table,
    ):
        if lacking := sorted(set(columns) - set(table.schema_arrow.names)):
            remedy = "Correct the features in meta/info.json, or leave some out with exclude="
            raise damaged(path, f"it has no column {lacking[0]!r}", remedy)
        # A column is asked for by a prefix, so "action" also brings "action.gripper".
        for batch in table.iter_batches(size, columns=columns, use_threads=False):
            yield batch.select(columns)


def read_texts(path: Path, name: str) -> list[str]:
    """Tasks or subtasks. LeRobot looks one up by its row, and pandas stored them as its index."""
    with reading(path), path.open("rb") as file:
        table = pq.read_table(file, use_threads=False)
        index = (table.schema.pandas_metadata or {}).get("index_columns", [])
        column = next((each for each in index if isinstance(each, str)), name)
        return [str(text) for text in table[column].to_pylist()]


def as_array(column: Any) -> Any:
    """A column of numbers or of nested lists."""
    shape = [len(column)]
    while True:
        column = getattr(column, "storage", column)
        if column.null_count:
            raise ValueError("has a missing value")
        if not hasattr(column, "value_lengths"):
            return column.to_numpy(zero_copy_only=False).reshape(shape)
        lengths = np.unique(column.value_lengths())
        if len(lengths) != 1:
            raise ValueError("has rows that differ in length")
        shape.append(lengths[0])
        column = column.flatten()


class Run(NamedTuple):
    """Rows of one episode that follow each other in a file."""

    path: Path
    start: int
    stop: int


class Runs:
    """Where each episode lies in the data files.

    LeRobot reads every file in the folder. It never asks the list of episodes which one to open,
    and after a merge that list may be wrong.
    """

    def __init__(self, folder: Path, columns: Sequence[str]) -> None:
        self._folder, self._columns = folder, columns
        self._runs = collections.defaultdict[int, list[Run]](list)
        self._unreadable: list[tuple[Path, Exception]] = []
        for path in sorted(folder.glob("*/*.parquet")):
            try:
                self._note_runs(path)
            except (pa.ArrowException, OSError) as error:  # it matters only if it is needed
                self._unreadable.append((path, error))

    def _note_runs(self, path: Path) -> None:
        next(batches(path, self._columns, 1), None)
        found = (batch[0].to_pylist() for batch in batches(path, ["episode_index"], 2**16))
        start = 0
        for episode, rows in itertools.groupby(itertools.chain.from_iterable(found)):
            stop = start + sum(1 for _ in rows)
            self._runs[episode].append(Run(path, start, stop))
            start = stop

    def check(self, episode: int, length: int) -> None:
        runs = self._runs[episode]
        count = sum(run.stop - run.start for run in runs)
        if count < length and self._unreadable:
            path, error = self._unreadable[0]
            with reading(path, episode, UNFINISHED):
                raise error
        if count != length:
            problem = f"it has {count} frames, where meta/episodes lists {length}"
            remedy = "Correct the data or that list" if runs else FETCH
            raise damaged(runs[-1].path if runs else self._folder, problem, remedy, episode)

    def __getitem__(self, episode: int) -> list[Run]:
        return self._runs[episode]


class Cursor:
    """Reads some columns, `size` rows at a time. Each file is read once, if runs come in order."""

    def __init__(self, columns: Sequence[str], size: int) -> None:
        self._columns, self._size = columns, size
        self._path: Path | None = None
        self._batches: Generator[Any, None, None] | None = None
        self._batch: Any = ()
        self._start = 0  # of that batch in its file

    def read(self, runs: Sequence[Run], episode: int) -> Iterator[tuple[Path, Any]]:
        for path, start, stop in runs:
            if path != self._path or start < self._start or self._batches is None:
                self.close()
                self._path, self._batch, self._start = path, (), 0
                self._batches = batches(path, self._columns, self._size)
            row = start
            while row < stop:
                while row >= self._start + len(self._batch):
                    self._start += len(self._batch)
                    with reading(path, episode):
                        self._batch = next(self._batches)
                part = self._batch.slice(row - self._start, stop - row)
                row += len(part)
                yield path, part

    def close(self) -> None:
        if self._batches is not None:
            self._batches.close()
        self._batches = None
