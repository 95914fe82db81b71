"""From LeRobot's frames to a ring's steps."""

import itertools
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from .. import _options
from ..ring._ring import Ring
from ..ring._ring_options import RingOptions
from ..values import _schema
from ..values._spaces import DTYPES, Array
from . import _signals
from ._choosing import Exclusions
from ._faults import CORRECT, cannot_hold, damaged, read_json, reading
from ._filling import Filler, check_metadata, check_options, filling
from ._lerobot_folder import Feature, Folder, Frame
from ._lerobot_tables import read_texts

_PICTURES = ("video", "image")
_NOTES = ("tasks", "stats")  # in the metadata, unless they are excluded


@_signals.stoppable()
def from_lerobot(
    folder: _options.Path,
    *,
    episodes: Iterable[int] | str | None = None,
    exclude: str | Iterable[str] = (),
    **options: Unpack[RingOptions],
) -> Ring:
    """A new ring with a step for each frame of a LeRobot v3 dataset, its videos decoded once.

    `folder` may be an id under HF_LEROBOT_HOME. `episodes` chooses some by number, and `exclude`
    names features to leave out. The other options are Ring's. The task texts are
    `ring.metadata["tasks"]`.
    """
    check_options(options)
    source = Folder(folder)
    excluded = Exclusions(exclude, [*source.features, *_NOTES])
    features = {key: each for key, each in source.features.items() if key not in excluded}
    if unfit := {key: why for key, each in features.items() if (why := _fault(each))}:
        raise cannot_hold(unfit)
    roles = _Roles(features)
    metadata = _metadata(source, excluded)

    with source.reader(source.choose(episodes), features) as (steps, frames):
        first = list(itertools.islice(frames, 1))
        arrays = {key: _array(features[key], f.values[key]) for f in first for key in features}
        observation, action, extras = roles.split(arrays) if first else ({}, {}, {})
        with filling((observation, action), extras, metadata, steps, options) as filler:
            _write(filler, roles, itertools.chain(first, frames))
    return filler.ring


class _Roles:
    """Which part of a step each feature becomes, and under what name."""

    def __init__(self, features: Mapping[str, Feature]) -> None:
        self.rewarded = "next.reward" in features and features["next.reward"].shape == (1,)
        self._observation: dict[str, str] = {}
        self._action: dict[str, str] = {}
        self._extras: dict[str, str] = {}
        single = next((key for key in ("action", "actions") if key in features), None)
        self._single_action = single
        for key, feature in features.items():
            if key.startswith("observation.") or key == "state" or feature.dtype in _PICTURES:
                group, name = self._observation, key.removeprefix("observation.")
            elif key.startswith("action.") and single is None:
                group, name = self._action, key.removeprefix("action.")
            elif key == single or (key == "next.reward" and feature[:2] == ("float32", (1,))):
                continue
            else:
                group, name = self._extras, f"dataset{key}" if key.startswith("_") else key
            while name in group or (group is self._extras and name in _schema.RESERVED):
                name = f"dataset_{name}"
            group[name] = key
        if not self._observation:
            raise ValueError(
                "a ring needs an observation: a picture, or a feature whose name starts with "
                f"'observation.'. None is among {list(features)}."
            )

    def split(self, values: Mapping[str, Any]) -> tuple[Any, Any, dict[str, Any]]:
        """The observation, the action and the extras."""
        observation, action, extras = (
            {name: values[key] for name, key in group.items()}
            for group in (self._observation, self._action, self._extras)
        )
        return observation, values[self._single_action] if self._single_action else action, extras


def _write(filler: Filler, roles: _Roles, frames: Iterable[Frame]) -> None:
    """A frame's action leads to the next frame. After the last there is none, so it repeats."""
    action, reward, extras = None, 0.0, dict[str, Any]()
    for episode, number, file, row in frames:
        observation, *own = roles.split(row)
        try:
            if number == 0:
                filler.writer.reset(observation)
            else:
                filler.step(action, observation, reward, extras=extras)
            action, extras = own
            reward = row["next.reward"] if roles.rewarded else 0.0
            if number == episode.length - 1:
                done = bool(np.all(row.get("next.done", False)))
                filler.step(action, observation, reward, done, not done, extras=extras)
        except (TypeError, ValueError) as error:
            problem = f"it differs from meta/info.json: {str(error).split('. ')[0]}"
            remedy = "Correct one of the two, or leave the feature out with exclude="
            raise damaged(file, problem, remedy, episode.number) from None


def _fault(feature: Feature) -> str | None:
    if feature.dtype in _PICTURES:
        return None
    if feature.dtype not in DTYPES:
        return f"whose dtype is {feature.dtype!r}"
    if not all(type(axis) is int and axis > 0 for axis in feature.shape):
        return f"whose shape is {feature.shape}"
    return None


def _array(feature: Feature, value: Any) -> Array:
    """info.json may give a picture's axes in either order, so the first one says. It is HWC."""
    if feature.dtype in _PICTURES:
        return Array(value.shape, value.dtype, image=True)
    return Array(() if feature.shape == (1,) else feature.shape, feature.dtype, image=False)


def _metadata(source: Folder, excluded: Exclusions) -> dict[str, Any]:
    meta = source.root / "meta"
    metadata = {"fps": source.info["fps"], "info": source.info, "final_obs": "repeated"}
    if "tasks" not in excluded:
        has_none = source.info.get("total_tasks") == 0
        metadata["tasks"] = [] if has_none else read_texts(meta / "tasks.parquet", "task")
        if (meta / "subtasks.parquet").exists():
            metadata["subtasks"] = read_texts(meta / "subtasks.parquet", "subtask")
    if "stats" not in excluded and (meta / "stats.json").exists():
        metadata["stats"] = _statistics(meta / "stats.json", source.features)
    check_metadata(metadata, _NOTES)
    return metadata


def _statistics(path: Path, features: Mapping[str, Feature]) -> dict[str, Any]:
    """Those of a depth map are stored in the unit that was recorded, and given in millimetres."""
    statistics = read_json(path)
    for key, (_, _, depth) in features.items():
        if depth and depth.scale != 1 and key in statistics:
            with reading(path, remedy=CORRECT):
                for name in statistics[key].keys() - {"count"}:
                    scaled = np.array(statistics[key][name], float) * depth.scale
                    statistics[key][name] = np.where(
                        np.isfinite(scaled), scaled, np.array(None)
                    ).tolist()
    return statistics
