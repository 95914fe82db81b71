"""From a Minari dataset to a ring, with all that an export needs to give the dataset back."""

import errno
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import minari
import numpy as np
from gymnasium import spaces

from .. import _options
from .._errors import Corrupt
from ..ring._ring import Ring
from ..values._convert import AnyArray
from ..values._spaces import DTYPES, Array, as_array
from . import _nests, _progress
from ._filling import (
    Exclusions,
    Filler,
    cannot_hold,
    check_metadata,
    damaged,
    filling,
    read_json,
    reading,
)
from ._minari import EXACT_REWARD, RING_NOTES, folder_of, is_id
from ._paths import as_path

# An export works these out again.
_OF_THE_FILES = frozenset({
    "observation_space", "action_space", "total_episodes", "total_steps", "dataset_size",
    "data_format", "jpeg_encoding", "minari_version", RING_NOTES,
})  # fmt: skip
_REWARD_STATISTICS = frozenset(f"rewards_{name}" for name in ("sum", "mean", "std", "max", "min"))
_PARTS = ("observations", "actions", "infos")


def from_minari(
    dataset: minari.MinariDataset | _options.Path,
    *,
    episodes: Iterable[int] | None = None,
    exclude: str | Iterable[str] = (),
    **options: Any,
) -> Ring:
    """A new ring with every step of a Minari dataset, given as an object, a local id or a folder.

    `episodes` chooses some by id, and `exclude` names parts to leave out, such as "infos" or
    "observations.mission". The other options are Ring's.
    """
    source = _Source(dataset, episodes)
    layout = _Layout(source, exclude)
    lengths, notes, has_statistics = source.survey()
    own = source.metadata.get(RING_NOTES, {})
    metadata = own.get("metadata", {}) | {
        "minari": {key: item for key, item in source.metadata.items() if key not in _OF_THE_FILES},
        "minari_export": layout.for_export() | {"reward_statistics": has_statistics},
    }
    if "episode_metadata" not in layout.excluded:
        metadata["episode_metadata"] = notes
    check_metadata(metadata, ["episode_metadata"])
    observation, action, extras = layout.arrange(layout.arrays, lambda array, _: array)
    with filling((observation, action), extras, metadata, int(lengths.sum()), options) as filler:
        for number, length in zip(source.numbers, lengths.tolist(), strict=True):
            episode = source.episode(number)
            values = layout.checked(episode, number, length)
            try:
                _write(filler, episode, *layout.arrange(values, lambda a, rows: a[rows]))
            except (TypeError, ValueError) as error:
                raise ValueError(f"episode {number} of {str(source.folder)!r}: {error}") from None
    return filler.ring


class _Source:
    def __init__(self, dataset: Any, episodes: Iterable[int] | None) -> None:
        given = isinstance(dataset, minari.MinariDataset)
        self.folder = Path(dataset.storage.data_path) if given else _find(dataset)
        described = self.folder / "metadata.json"
        self.metadata = read_json(described)
        version = self.metadata.get("minari_version")
        if not isinstance(version, str) or version not in minari.supported_dataset_versions:
            raise Corrupt(
                f"{str(described)!r} has minari_version {version!r:.40}, which the installed "
                f"minari {minari.__version__} does not read. Install one that does."
            )
        with reading(described):
            for name in ("total_episodes", "total_steps"):
                if type(self.metadata[name]) is not int:
                    raise TypeError(f"{name} is {self.metadata[name]!r:.40}, which is no integer")
            self.dataset = dataset if given else minari.MinariDataset(self.folder)
            self.numbers: list[int] = self.dataset.episode_indices.tolist()
        if episodes is not None:
            chosen = {_options.count("each of episodes", number, 0) for number in episodes}
            for number in chosen.difference(self.numbers):
                raise IndexError(f"there is no episode {number}. Choose from the dataset's ids.")
            self.numbers = sorted(chosen)
        if not self.numbers:
            raise ValueError("there is no step to import. Choose a dataset with some.")

    def file(self, number: int) -> Path:
        is_one = self.metadata.get("data_format") == "hdf5"
        return self.folder / ("main_data.hdf5" if is_one else str(number))

    def episode(self, number: int) -> dict[str, Any]:
        with reading(self.file(number), number):
            (episode,) = self.dataset.storage.get_episodes([number])
        return dict(episode)

    def survey(self) -> tuple[AnyArray, dict[int, Any], bool]:
        """The episodes' lengths, their metadata by first step, and whether rewards were summed."""
        lengths, notes, has_statistics = np.zeros(len(self.numbers), np.int64), {}, False
        described = iter(self.dataset.storage.get_episode_metadata(self.numbers))
        first = 0
        for i, number in enumerate(self.numbers):
            with reading(self.file(number), number):
                own = dict(next(described))
                lengths[i] = own.pop("total_steps")
            has_statistics |= own.keys() >= _REWARD_STATISTICS
            if own := {k: v for k, v in own.items() if k != "id" and k not in _REWARD_STATISTICS}:
                notes[first] = own
            first += int(lengths[i])
        stated = self.metadata["total_steps"]
        if len(lengths) == self.metadata["total_episodes"] and first != stated:
            problem = f"it says {stated} steps, but its {len(lengths)} episodes have {first}"
            raise damaged(self.folder / "metadata.json", problem)
        return lengths, notes, has_statistics


def _find(dataset: _options.Path) -> Path:
    folder = as_path("dataset", dataset)
    if is_id(dataset) and not folder.is_dir():
        folder = folder_of("dataset", dataset)
    for data in (folder / "data", folder):
        if (data / "metadata.json").exists():
            return data
    raise FileNotFoundError(
        errno.ENOENT,
        f"there is no {str(folder / 'data' / 'metadata.json')!r}. Give a Minari dataset's folder, "
        "or an id that `minari list local` shows. `minari download ID` fetches one.",
    )


def _as_nest(space: Any) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _as_nest(part) for key, part in space.items()}
    return tuple(map(_as_nest, space)) if isinstance(space, spaces.Tuple) else space


def _leaves(episode: Mapping[str, Any]) -> dict[str, Any]:
    leaves = {name: leaf for part in _PARTS for name, leaf in _nests.walk(episode[part], part)}
    leaves[EXACT_REWARD] = episode["rewards"]
    return {name: leaf for name, leaf in leaves.items() if leaf is not None}


class _Layout:
    """The fields of the ring, by the dotted names of the dataset's parts. Episode one sets them."""

    def __init__(self, source: _Source, exclude: str | Iterable[str]) -> None:
        self._source = source
        first = source.episode(source.numbers[0])
        steps, values = len(first["rewards"]), _leaves(first)
        self._nests = {
            "observations": _as_nest(source.dataset.observation_space),
            "actions": _as_nest(source.dataset.action_space),
            "infos": first["infos"] or {},
        }
        declared = {n: s for part in _PARTS[:2] for n, s in _nests.walk(self._nests[part], part)}
        # Later episodes may have infos that the first lacks.
        self.excluded = Exclusions(exclude, {*declared, *values, "episode_metadata"}, "infos")
        self._reward_dtype = np.asarray(first["rewards"]).dtype.name
        self._ring_extras = source.metadata.get(RING_NOTES, {}).get("extras", [])
        self._declared_dtypes: dict[str, str] = {}
        self.arrays: dict[str, Array] = {}
        self._has_last: set[str] = set()  # those with a row after the last step
        unfit = {}
        for name in {**declared, **values}:
            if name in self.excluded:
                continue
            try:
                self._add(name, declared.get(name), values.get(name), steps)
            except TypeError as error:
                unfit[name] = str(error)
        if unfit:
            raise cannot_hold(unfit)

    def _add(self, name: str, space: Any, value: Any, steps: int) -> None:
        value = np.asarray(value)
        if name == EXACT_REWARD:
            array = Array((), "float64")
        elif space is not None:
            try:
                array = as_array(space, name)
            except TypeError:
                raise TypeError(f"which is a {type(space).__name__} space") from None
            # Environments often give float64 where they declare float32, and Minari keeps that.
            if value.dtype.kind == array.dtype.kind == "f" and value.dtype > array.dtype:
                self._declared_dtypes[name] = array.dtype.name
                array = Array(array.shape, value.dtype, bounds=array.bounds)
        elif value.dtype.name not in DTYPES:
            raise TypeError("which does not hold numbers")
        elif value.shape[:1] not in ((steps,), (steps + 1,)):
            raise TypeError("which does not have a value for each step")
        else:
            array = Array(value.shape[1:], value.dtype)
        self.arrays[name] = array
        if name.startswith("observations") or (name.startswith("infos") and len(value) > steps):
            self._has_last.add(name)

    def for_export(self) -> dict[str, Any]:
        return {"reward_dtype": self._reward_dtype, "declared_dtypes": self._declared_dtypes}

    def checked(self, episode: Mapping[str, Any], number: int, length: int) -> dict[str, AnyArray]:
        """The episode's arrays, each in its field's dtype and with nothing lost."""
        given = _leaves(episode) | {key: episode[key] for key in ("terminations", "truncations")}
        arrays = dict.fromkeys(("terminations", "truncations"), Array((), "bool")) | self.arrays
        if len(episode["rewards"]) != length:
            problem = f"it has {len(episode['rewards'])} of its {length} steps"
            raise damaged(self._source.file(number), problem, number)
        values = {}
        for name in {**arrays, **given}:
            if name in self.excluded:
                continue
            if name in arrays and name in given:
                shape = (length + (name in self._has_last), *arrays[name].shape)
                values[name] = _exactly(np.asarray(given[name]), shape, arrays[name].dtype)
            if values.get(name) is not None:
                continue
            if name.startswith("infos"):
                raise cannot_hold({name: f"which differs in kind or presence in episode {number}"})
            problem = f"its {name} are cut, or do not fit their space"
            raise damaged(self._source.file(number), problem, number)
        return values

    def arrange(self, values: Mapping[str, Any], take: Any) -> tuple[Any, Any, dict[str, Any]]:
        """The observation, action and extras. `take(value, rows)` gives some rows of a value."""

        def nest(part: str, rows: slice = slice(None), names: Any = values) -> Any:
            return _nests.change(
                self._nests[part], part, lambda n, _: take(values[n], rows) if n in names else None
            )

        extras = {
            "infos": nest("infos") or {},
            "next_infos": nest("infos", slice(1, None), self._has_last) or {},
        }
        # An export put a ring's own extras among the infos, with the step that they belong to.
        for name in self._ring_extras:
            extras["infos"].pop(name, None)
            extras[name] = extras["next_infos"].pop(name, {})
        extras[EXACT_REWARD] = values.get(EXACT_REWARD, {})
        observation, action = (nest(part) for part in _PARTS[:2])
        return (
            {} if observation is None else observation,
            {} if action is None else action,
            {name: part for name, part in extras.items() if not isinstance(part, dict) or part},
        )


def _exactly(value: AnyArray, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
    """The value in this shape and dtype, or None if that would change it."""
    if value.dtype.name not in DTYPES or value.squeeze().shape != tuple(n for n in shape if n != 1):
        return None
    if value.dtype == dtype:
        return value.reshape(shape)
    with np.errstate(all="ignore"):
        cast = value.astype(dtype)
    return cast.reshape(shape) if np.array_equal(cast, value, equal_nan=True) else None


def _write(
    filler: Filler,
    episode: Mapping[str, Any],
    observations: Any,
    actions: Any,
    extras: dict[str, Any],
) -> None:
    rewards, terminated, truncated = (
        np.ravel(episode[key]).tolist() for key in ("rewards", "terminations", "truncations")
    )
    if any(terminated[:-1]) or any(truncated[:-1]):
        _progress.warn(
            "an episode goes on after it is terminated or truncated, so the ring starts a new "
            "episode there. Every step and flag is kept."
        )
    for t, reward in enumerate(rewards):
        if t == 0 or terminated[t - 1] or truncated[t - 1]:
            filler.writer.reset(_nests.row(observations, t))
        step = _nests.row(actions, t), _nests.row(observations, t + 1), reward
        filler.step(*step, terminated[t], truncated[t], extras=_nests.row(extras, t))
