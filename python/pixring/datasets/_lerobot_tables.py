"""The Parquet files of a LeRobot dataset. Only a few rows are held at a time."""

import collections
import itertools
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ._faults import COPY_AGAIN, FETCH, cannot_hold, damaged, reading

_BATCH_ROWS = 64  # a row may hold pictures
_BUFFER_BYTES = 2**20

# A Parquet file's index comes last, and LeRobot writes it in finalize().
UNFINISHED = f"{COPY_AGAIN}. A recording that never reached finalize() also leaves it so"


def batches(
    path: Path, columns: Sequence[str], size: int = _BATCH_ROWS
) -> Generator[Any, None, None]:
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


def _values(column: Any) -> Any:
    """A column of numbers or nested lists as one array, or of pictures as their dicts."""
    shape = [len(column)]
    while True:
        column = getattr(column, "storage", column)
        if column.null_count:
            raise ValueError("has a missing value")
        if pa.types.is_struct(column.type):
            return column.to_pylist()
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


class Rows:
    """The rows of the data files.

    LeRobot reads every file in the folder. It never asks the list of episodes which one to open,
    and after a merge that list may be wrong.
    """

    def __init__(self, folder: Path, columns: Sequence[str]) -> None:
        self._folder, self._columns = folder, columns
        self._runs = collections.defaultdict[int, list[Run]](list)
        self._unreadable: list[tuple[Path, Exception]] = []
        self._path: Path | None = None
        self._position = 0
        self._rows: Generator[tuple[dict[str, Any], int], None, None] | None = None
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

    def _read(self, path: Path) -> Generator[tuple[dict[str, Any], int], None, None]:
        for batch in batches(path, self._columns):
            values: dict[str, Any] = {}
            for name in self._columns:
                try:
                    values[name] = _values(batch[name])
                except ValueError:  # only the rows that are asked for need be whole
                    values[name] = _OneByOne(name, batch[name])
            for i in range(len(batch)):
                yield values, i

    def episode(self, episode: int) -> Iterator[tuple[Path, dict[str, Any]]]:
        for path, start, stop in self._runs[episode]:
            if path != self._path or start < self._position or self._rows is None:
                self.close()
                self._path, self._position, self._rows = path, 0, self._read(path)
            rows = itertools.islice(self._rows, start - self._position, None)
            self._position = stop
            for _ in range(start, stop):
                with reading(path, episode):
                    values, i = next(rows)
                yield path, {name: column[i] for name, column in values.items()}

    def close(self) -> None:
        if self._rows is not None:
            self._rows.close()
        self._rows = None


class _OneByOne:
    def __init__(self, name: str, column: Any) -> None:
        self._name, self._column = name, column

    def __getitem__(self, row: int) -> Any:
        try:
            return _values(self._column.slice(row, 1))[0]
        except ValueError as error:
            raise cannot_hold({self._name: f"which {error}"}) from None
