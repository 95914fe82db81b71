"""From LeRobot's frames to a ring's steps."""

import contextlib
from collections.abc import Iterable, Mapping
from typing import Any, Unpack

import numpy as np

from .. import _options
from ..ring._ring import Ring
from ..values import _schema
from . import _pictures, _signals
from ._choosing import Exclusions
from ._faults import cannot_hold
from ._filling import ImportOptions, check_metadata, check_options
from ._importer import Source, import_source
from ._lerobot_folder import Feature, Folder

_NOTES = ("tasks", "stats")  # in the metadata, unless they are excluded


@_signals.stoppable()
def from_lerobot(
    folder: _options.Path,
    *,
    episodes: Iterable[int] | str | None = None,
    exclude: str | Iterable[str] = (),
    **options: Unpack[ImportOptions],
) -> Ring:
    """A ring with a step for each frame of a LeRobot dataset, its videos decoded once.

    `folder` may be an id under HF_LEROBOT_HOME. `episodes` chooses some by number, and `exclude`
    names features to leave out. The other options are from_episodes's. The task texts are
    `ring.metadata["tasks"]`, and with `into`, `task_index` is renumbered to that ring's tasks.

    Every picture, and `state`, goes into `obs`. The action is `action`, `actions`, or a dict of
    the `action.X` features. A feature of shape [1] has no axis. Depth is uint16, or float32 if it
    was recorded as floats, and its statistics are in millimetres too. NaN and infinity in the
    statistics become None. Exclude "tasks" or "stats" if they pass the limit on metadata.
    """
    check_options(options, "episodes", "exclude")
    source = Folder(folder)
    excluded = Exclusions(exclude, [*source.features, *_NOTES])
    features = {key: each for key, each in source.features.items() if key not in excluded}
    if unfit := {key: why for key, each in features.items() if (why := each.fault())}:
        raise cannot_hold(unfit)
    roles, into = _Roles(features), options.get("into")
    metadata = _metadata(source, excluded)
    renumbered = {} if into is None else _renumbered(source, into, features)
    chosen = source.survey(source.choose(episodes), features)
    spaces = roles.split(source.arrays(chosen[0], features)) if chosen else {}
    with contextlib.closing(source.read(chosen, features, _pictures.cores())) as found:
        stream = (
            (number, roles.episode(values | {k: new[values[k]] for k, new in renumbered.items()}))
            for number, values in found
        )
        steps = sum(episode.length for episode in chosen)
        return import_source(Source([stream], spaces, metadata, steps), roles.renamed(options))


class _Roles:
    """Which part of a step each feature becomes, and under what name."""

    def __init__(self, features: Mapping[str, Feature]) -> None:
        self._rewarded = "next.reward" in features and features["next.reward"].shape == (1,)
        self._observation: dict[str, str] = {}
        self._action: dict[str, str] = {}
        self._extras: dict[str, str] = {}
        single = next((key for key in ("action", "actions") if key in features), None)
        self._single_action = single
        for key, feature in features.items():
            if key.startswith("observation.") or key == "state" or feature.is_picture:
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

    def renamed(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """An option that is given by key may use the dataset's names too."""
        names = {key: name for name, key in self._observation.items()}
        return {
            option: {names.get(key, key): each for key, each in value.items()}
            if isinstance(value, Mapping) and option not in ("extras", "metadata")
            else value
            for option, value in options.items()
        }

    def split(self, values: Mapping[str, Any]) -> dict[str, Any]:
        observation, action, extras = (
            {name: values[key] for name, key in group.items()}
            for group in (self._observation, self._action, self._extras)
        )
        single = self._single_action
        return {"obs": observation, "action": values[single] if single else action, **extras}

    def episode(self, values: Mapping[str, Any]) -> dict[str, Any]:
        terminated = np.zeros(len(next(iter(values.values()))), bool)
        terminated[-1] = "next.done" in values and np.all(values["next.done"][-1])
        reward = {"reward": values["next.reward"]} if self._rewarded else {}
        return self.split(values) | reward | {"terminated": terminated}


def _metadata(source: Folder, excluded: Exclusions) -> dict[str, Any]:
    metadata = {"fps": source.info["fps"], "info": source.info, "final_obs": "repeated"}
    if "tasks" not in excluded:
        metadata |= source.texts()
    if "stats" not in excluded and (statistics := source.statistics()) is not None:
        metadata["stats"] = statistics
    check_metadata(metadata, _NOTES)
    return metadata


def _renumbered(source: Folder, ring: Ring, features: Mapping[str, Feature]) -> dict[str, Any]:
    """For each feature that counts into texts, the numbers that those have in the ring."""
    numbers = {}
    for name, texts in source.texts().items():
        key, known = f"{name[:-1]}_index", ring.metadata.get(name)
        if key in features and known is not None:
            places = {text: place for place, text in enumerate(known)}
            for text in (text for text in texts if text not in places):
                raise ValueError(
                    f"the ring's metadata[{name!r}] lacks {text!r:.80}, and cannot change. Merge "
                    f"the datasets with lerobot, or give exclude={key!r}, which makes it 0."
                )
            numbers[key] = np.array([places[text] for text in texts])
    return numbers
