"""A LeRobot folder, read episode by episode."""

import contextlib
import errno
import functools
import math
import os
import re
import string
from collections.abc import Collection, Generator, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .. import _options
from ..values._convert import AnyArray, cast
from ..values._spaces import DTYPES, Array, numpy_dtype
from . import _lerobot_home, _lerobot_v2, _pictures, _signals
from ._choosing import chosen_episodes
from ._faults import CORRECT, FETCH, cannot_hold, check_total, damaged, read_json, reading, warn
from ._lerobot_depth import Depth
from ._lerobot_tables import UNFINISHED, Cursor, Run, Runs, as_array, batches, read_texts
from ._lerobot_video import Camera
from ._pictures import Maker, Pictures

_VIDEO_PATH = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
_CLIP_COLUMNS = ("chunk_index", "file_index", "from_timestamp", "to_timestamp")
_ARROW_DTYPES = {"float": "float32", "double": "float64"}
_PICTURE_ROWS, _NUMBER_ROWS = 16, 1024  # that are read at once


class Feature(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    depth: Depth | None

    @property
    def is_picture(self) -> bool:
        return self.dtype in ("video", "image")

    def fault(self) -> str | None:
        """Why a ring cannot hold it."""
        if self.is_picture:
            return None
        if self.dtype not in DTYPES:
            return f"whose dtype is {self.dtype!r}"
        if not all(type(axis) is int and axis > 0 for axis in self.shape):
            return f"whose shape is {self.shape}"
        return None


class Clip(NamedTuple):
    """Where an episode lies in a video, in seconds."""

    path: Path
    start: float
    end: float


class Episode(NamedTuple):
    number: int
    length: int
    clips: dict[str, Clip]
    runs: list[Run]


def _whole(number: Any) -> Any:
    """Some tools write 3 as 3.0."""
    return int(number) if isinstance(number, float) and number.is_integer() else number


def _feature(key: str, described: Mapping[str, Any]) -> Feature:
    if not {"dtype", "shape"} <= set(described):
        raise ValueError(f"the feature {key!r} lacks its dtype or shape")
    dtype, shape = str(described["dtype"]), tuple(map(_whole, described["shape"]))
    return Feature(_ARROW_DTYPES.get(dtype, dtype), shape, Depth.of(key, described))


class Folder:
    def __init__(self, folder: _options.Path) -> None:
        self.root = _lerobot_home.find("folder", folder)
        self.info_path = self.root / _lerobot_home.INFO
        if not self.info_path.exists():
            raise FileNotFoundError(
                errno.ENOENT,
                f"there is no {str(self.info_path)!r}. Give the folder of a LeRobot dataset, or "
                f"the id of one under {str(_lerobot_home.home())!r}. pixring downloads nothing.",
            )
        self.info = read_json(self.info_path)
        self._check_format()
        with reading(self.info_path, remedy=CORRECT):
            self.fps = _options.real("fps", self.info["fps"])
            if not self.fps:
                raise ValueError("fps is 0")
            self.features = {
                key: _feature(key, each) for key, each in self.info["features"].items()
            }
            self._count = _options.count("total_episodes", self.info["total_episodes"], 0)
            self._chunk = _options.count(
                "chunks_size", self.info["chunks_size"] if self._is_v2 else 1
            )

    def _check_format(self) -> None:
        version, stored = self.info.get("codebase_version"), self.info.get("storage_format")
        self._is_v2 = re.fullmatch(r"v?2\.[01]", str(version)) is not None
        if not (self._is_v2 or re.fullmatch(r"v?3(\.\d+)*", str(version))):
            remedy = "Look for a newer pixring" if version else CORRECT
            problem = (
                f"it has codebase_version {version!r:.40}, and pixring reads v2.0, v2.1 and v3"
            )
            raise damaged(self.info_path, problem, remedy)
        if stored not in (None, "lerobot"):
            problem = f"it has storage_format {stored!r:.40}, and pixring reads Parquet with videos"
            raise damaged(self.info_path, problem, "Import the dataset that it was converted from")

    def choose(self, episodes: Any) -> Sequence[int]:
        known = range(self._count)
        if episodes is None:
            return known
        return chosen_episodes(episodes, known, f"0 to {self._count - 1}")

    def texts(self) -> dict[str, list[str]]:
        """The tasks, and any subtasks."""
        meta = self.root / "meta"
        if self.info.get("total_tasks") == 0:
            return {"tasks": []}
        if self._is_v2:
            return {"tasks": _lerobot_v2.tasks(meta)}
        names = ["task", "subtask"] if (meta / "subtasks.parquet").exists() else ["task"]
        return {f"{name}s": read_texts(meta / f"{name}s.parquet", name) for name in names}

    def statistics(self) -> dict[str, Any] | None:
        """A depth map's are stored in the unit that was recorded, and given in millimetres."""
        path = self.root / "meta/stats.json"
        if self._is_v2 and (by_episode := path.with_name("episodes_stats.jsonl")).exists():
            return _lerobot_v2.statistics(by_episode)
        if not path.exists():
            return None
        statistics = read_json(path)
        for key, (_, _, depth) in self.features.items():
            if depth and depth.scale != 1 and key in statistics:
                with reading(path, remedy=CORRECT):
                    for name in statistics[key].keys() - {"count"}:
                        scaled = np.array(statistics[key][name], float) * depth.scale
                        statistics[key][name] = _lerobot_v2.as_json(scaled)
        return statistics

    def _inside(self, name: str) -> Path:
        """A dataset names only files of its own."""
        if os.path.isabs(name) or ".." in Path(name).parts:
            raise ValueError(f"it names {name!r:.200}, which is outside the dataset's folder")
        return self.root / name

    def _clip(self, key: str, row: Mapping[str, Any]) -> Clip:
        if self._is_v2:  # each episode has a video of its own
            number, start, end = row["episode_index"], 0.0, row["length"] / self.fps
            given = {"episode_chunk": number // self._chunk, "episode_index": number}
        else:
            chunk, file, start, end = (row[f"videos/{key}/{name}"] for name in _CLIP_COLUMNS)
            given = {"chunk_index": _whole(chunk), "file_index": _whole(file)}
        given["video_key"] = key
        with reading(self.info_path, remedy=CORRECT):
            usual = _lerobot_v2.VIDEO_PATH if self._is_v2 else _VIDEO_PATH
            template = str(self.info.get("video_path", usual))
            # str.format() would follow attributes, and pad to any width.
            for _, name, form, _ in string.Formatter().parse(template):
                if name is not None and not (
                    name in given and re.fullmatch(r"0?\d?[ds]?", form or "")
                ):
                    raise ValueError(
                        f"video_path may hold only {', '.join(given)}: {template:.200}"
                    )
            return Clip(self._inside(template.format(**given)), start, end)

    def _listed(self, cameras: Collection[str]) -> Iterator[tuple[Path, dict[str, Any]]]:
        if self._is_v2:
            yield from _lerobot_v2.episodes(self.root / "meta")
            return
        columns = ["episode_index", "length"]
        columns += [f"videos/{key}/{name}" for key in cameras for name in _CLIP_COLUMNS]
        for path in sorted(self.root.glob("meta/episodes/*/*.parquet")):
            with reading(path, remedy=UNFINISHED):
                rows = [row for batch in batches(path, columns) for row in batch.to_pylist()]
            yield from ((path, row) for row in rows)

    def _episodes(
        self, chosen: Sequence[int], cameras: Collection[str], runs: Runs
    ) -> Iterator[Episode]:
        listed = enumerate(self._listed(cameras))
        for number in chosen:
            found = (each for place, each in listed if place == number)
            path, row = next(found, (self.root / "meta/episodes", {}))
            if row.get("episode_index") != number:
                raise damaged(path, "it is not listed in its place", FETCH, number)
            for name in (name for name, value in row.items() if value is None):
                remedy = "Let lerobot finish encoding the videos"
                raise damaged(path, f"it has no {name}", remedy, number)
            clips = {key: self._clip(key, row) for key in cameras}
            yield Episode(number, _whole(row["length"]), clips, runs[number])
        if len(chosen) == self._count and (more := sum(1 for _ in listed)):
            warn(
                f"{str(self.info_path)!r} has total_episodes {self._count}, so the other {more} in "
                "meta/episodes are left out, as LeRobot leaves them out."
            )

    def survey(self, chosen: Sequence[int], features: Mapping[str, Feature]) -> list[Episode]:
        """The episodes that have frames. A missing or short file is found with no decoding."""
        episodes = []
        with contextlib.ExitStack() as stack:
            cameras = self._cameras(features, 1, stack)
            runs = Runs(self.root / "data", sorted({*features, "timestamp"} - {*cameras}))
            for episode in self._episodes(chosen, cameras, runs):
                _signals.check()
                runs.check(episode.number, episode.length)
                for key, clip in episode.clips.items():
                    end = min(clip.end, clip.start + episode.length / self.fps)
                    cameras[key].check(clip.path, episode.number, end)
                episodes.append(episode)
        if len(chosen) == self._count:
            steps = sum(episode.length for episode in episodes)
            check_total(self.info_path, "total_frames", self.info.get("total_frames"), steps)
        return [episode for episode in episodes if episode.length]

    def _cameras(
        self, features: Mapping[str, Feature], threads: int, stack: contextlib.ExitStack
    ) -> dict[str, Camera]:
        return {
            key: stack.enter_context(contextlib.closing(Camera(key, self.fps, each.depth, threads)))
            for key, each in features.items()
            if each.dtype == "video"
        }

    def arrays(self, first: Episode, features: Mapping[str, Feature]) -> dict[str, Array]:
        """info.json may give a picture's axes in either order, so the first one says. It is HWC."""
        arrays = {}
        for _, values in self.read([first], features, 1):
            for key, rows in values.items():
                row = next(iter(rows.makers))() if isinstance(rows, Pictures) else rows[0]
                arrays[key] = Array(row.shape, row.dtype, image=isinstance(rows, Pictures))
        return arrays

    def read(
        self, episodes: Iterable[Episode], features: Mapping[str, Feature], threads: int
    ) -> Generator[tuple[int, dict[str, Any]], None, None]:
        """Each episode's number and features. Its Pictures must be read before the next is."""
        with contextlib.ExitStack() as stack:

            def cursor(columns: Collection[str], size: int) -> Cursor:
                return stack.enter_context(contextlib.closing(Cursor(sorted(columns), size)))

            cameras = self._cameras(features, threads, stack)
            numbers = {key: each for key, each in features.items() if not each.is_picture}
            table = cursor({*numbers, "timestamp"}, _NUMBER_ROWS)
            images = {
                key: cursor([key], _PICTURE_ROWS)
                for key in features.keys() - numbers - cameras.keys()
            }
            for episode in episodes:
                number, length, clips, runs = episode
                parts = list(table.read(runs, number))
                values: dict[str, Any] = {
                    k: _column(parts, k, f, number) for k, f in numbers.items()
                }
                times = _column(parts, "timestamp", Feature("float64", (1,), None), number)
                for key, (path, start, _) in clips.items():
                    frame = functools.partial(cameras[key].frame, path, number)
                    values[key] = Pictures(length, map(frame, (start + times).tolist()))
                for key, column in images.items():
                    values[key] = Pictures(
                        length, self._images(column, episode, key, features[key])
                    )
                yield number, {key: values[key] for key in features}

    def _images(
        self, column: Cursor, episode: Episode, key: str, feature: Feature
    ) -> Iterator[Maker]:
        def make(path: Path, stored: Mapping[str, Any] | None) -> AnyArray:
            if stored is None:
                raise cannot_hold({key: "which has a missing value"})
            with reading(path, episode.number, f"Leave it out with exclude={key!r}"):
                data = stored["bytes"] or self._inside(stored["path"]).read_bytes()
                picture = np.atleast_3d(_pictures.decode(data))
            return feature.depth.of_image(picture) if feature.depth else picture

        for path, part in column.read(episode.runs, episode.number):
            yield from (functools.partial(make, path, each) for each in part[key].to_pylist())


def _column(
    parts: Sequence[tuple[Path, Any]], key: str, feature: Feature, episode: int
) -> AnyArray:
    """As info.json describes it. A feature of shape [1] has no axis."""
    shape, arrays = () if feature.shape == (1,) else feature.shape, []
    for path, part in parts:
        try:
            rows = as_array(part[key])
        except ValueError as error:
            raise cannot_hold({key: f"which {error}"}) from None
        try:
            if rows.shape[1:] != shape and not rows[:1].size == math.prod(shape) == 1:
                raise ValueError(f"{key} has shape {rows.shape[1:]}, and not {shape}")
            arrays.append(cast(rows, numpy_dtype(feature.dtype), key).reshape(-1, *shape))
        except (TypeError, ValueError) as error:
            problem = f"it differs from meta/info.json: {str(error).split('. ')[0]}"
            remedy = "Correct one of the two, or leave the feature out with exclude="
            raise damaged(path, problem, remedy, episode) from None
    return np.concatenate(arrays)
