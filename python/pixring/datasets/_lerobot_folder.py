"""A LeRobot v3 folder, read frame by frame."""

import contextlib
import errno
import os
import re
import shlex
import string
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .. import _options
from ..values._convert import AnyArray
from . import _lerobot_home, _pictures, _signals
from ._choosing import chosen_episodes
from ._faults import CORRECT, FETCH, check_total, damaged, read_json, reading, warn
from ._lerobot_depth import Depth
from ._lerobot_tables import UNFINISHED, Rows, batches
from ._lerobot_video import Camera

_VIDEO_PATH = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
# Unless told not to, it uploads the result.
_CONVERT = "python -m lerobot.scripts.convert_dataset_v21_to_v30 --repo-id=a/b --push-to-hub=false"
_CLIP_COLUMNS = ("chunk_index", "file_index", "from_timestamp", "to_timestamp")
_ARROW_DTYPES = {"float": "float32", "double": "float64"}


class Feature(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    depth: Depth | None


class Clip(NamedTuple):
    """Where an episode lies in a video, in seconds."""

    path: Path
    start: float
    end: float


class Episode(NamedTuple):
    number: int
    length: int
    clips: dict[str, Clip]


class Frame(NamedTuple):
    episode: Episode
    number: int  # in its episode
    file: Path
    values: dict[str, Any]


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

    def _check_format(self) -> None:
        version, stored = self.info.get("codebase_version"), self.info.get("storage_format")
        if not re.fullmatch(r"v?3(\.\d+)*", str(version)):
            remedy = (
                f"Convert a v2.1 dataset with `{_CONVERT} --root={shlex.quote(str(self.root))}`"
            )
            if not re.match(r"v?[12]\.", str(version)):
                remedy = "Look for a newer pixring" if version else CORRECT
            problem = f"it has codebase_version {version!r:.40}, and pixring reads v3"
            raise damaged(self.info_path, problem, remedy)
        if stored not in (None, "lerobot"):
            problem = f"it has storage_format {stored!r:.40}, and pixring reads Parquet with videos"
            raise damaged(self.info_path, problem, "Import the dataset that it was converted from")

    def choose(self, episodes: Any) -> Sequence[int]:
        known = range(self._count)
        if episodes is None:
            return known
        return chosen_episodes(episodes, known, f"0 to {self._count - 1}")

    def _inside(self, name: str) -> Path:
        """A dataset names only files of its own."""
        if os.path.isabs(name) or ".." in Path(name).parts:
            raise ValueError(f"it names {name!r:.200}, which is outside the dataset's folder")
        return self.root / name

    def _clip(self, key: str, row: Mapping[str, Any]) -> Clip:
        chunk, file, start, end = (row[f"videos/{key}/{name}"] for name in _CLIP_COLUMNS)
        given = {"video_key": key, "chunk_index": _whole(chunk), "file_index": _whole(file)}
        with reading(self.info_path, remedy=CORRECT):
            template = str(self.info.get("video_path", _VIDEO_PATH))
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
        columns = ["episode_index", "length"]
        columns += [f"videos/{key}/{name}" for key in cameras for name in _CLIP_COLUMNS]
        for path in sorted(self.root.glob("meta/episodes/*/*.parquet")):
            with reading(path, remedy=UNFINISHED):
                rows = [row for batch in batches(path, columns) for row in batch.to_pylist()]
            yield from ((path, row) for row in rows)

    def _episodes(self, chosen: Sequence[int], cameras: Collection[str]) -> Iterator[Episode]:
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
            yield Episode(number, _whole(row["length"]), clips)
        if len(chosen) == self._count and (more := sum(1 for _ in listed)):
            warn(
                f"{str(self.info_path)!r} has total_episodes {self._count}, so the other {more} in "
                "meta/episodes are left out, as LeRobot leaves them out."
            )

    @contextlib.contextmanager
    def reader(
        self, chosen: Sequence[int], features: Mapping[str, Feature]
    ) -> Iterator[tuple[int, Iterator[Frame]]]:
        """The number of frames, and the frames. A missing or short file is found at once."""
        cameras = {
            key: Camera(key, self.fps, each.depth)
            for key, each in features.items()
            if each.dtype == "video"
        }
        rows = Rows(self.root / "data", sorted({*features, "timestamp"} - {*cameras}))
        with contextlib.ExitStack() as stack:
            stack.callback(rows.close)
            for camera in cameras.values():
                stack.callback(camera.close)
            episodes = []
            for episode in self._episodes(chosen, cameras):
                _signals.check()
                rows.check(episode.number, episode.length)
                for key, clip in episode.clips.items():
                    end = min(clip.end, clip.start + episode.length / self.fps)
                    cameras[key].check(clip.path, episode.number, end)
                episodes.append(episode)
            steps = sum(episode.length for episode in episodes)
            if len(chosen) == self._count:
                check_total(self.info_path, "total_frames", self.info.get("total_frames"), steps)
            images = {key: each for key, each in features.items() if each.dtype == "image"}
            yield steps, self._frames(episodes, rows, images, cameras)

    def _frames(
        self,
        episodes: Sequence[Episode],
        rows: Rows,
        images: Mapping[str, Feature],
        cameras: Mapping[str, Camera],
    ) -> Iterator[Frame]:
        for episode in episodes:
            for number, (path, row) in enumerate(rows.episode(episode.number)):
                for key, feature in images.items():
                    with reading(path, episode.number, f"Leave it out with exclude={key!r}"):
                        row[key] = self._image(row[key], feature.depth)
                for key, clip in episode.clips.items():
                    time = clip.start + np.asarray(row["timestamp"]).item()
                    row[key] = cameras[key].frame(clip.path, episode.number, time)
                yield Frame(episode, number, path, row)

    def _image(self, stored: Mapping[str, Any], depth: Depth | None) -> AnyArray:
        data = stored["bytes"] or self._inside(stored["path"]).read_bytes()
        picture = np.atleast_3d(_pictures.decode(data))
        return depth.of_image(picture) if depth else picture
