"""A Minari dataset, read episode by episode.

Minari's own loader would call the environment that a dataset names, to learn a space that it
lacks. So only its storage classes are used, and they are given the spaces.
"""

import errno
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import h5py
import minari
import numpy as np
from gymnasium import spaces
from minari.dataset._storages import get_minari_storage, get_storage_keys
from minari.serialization import deserialize_space

from .. import _options
from ..values import _nests
from . import _pictures, _signals
from ._choosing import chosen_episodes
from ._faults import CORRECT, check_total, damaged, read_json, reading
from ._minari import MAIN_FILE, RING_NOTES, folder_of
from ._paths import as_path

# Some of its releases write Arrow files that they cannot read back, or only in part.
MINARI_FAILS = "Try a newer minari, or another copy of the dataset"

_SPACES = {"observations": "observation_space", "actions": "action_space"}
_REWARD_STATISTICS = frozenset(f"rewards_{name}" for name in ("sum", "mean", "std", "max", "min"))


def open_space(nest: Any) -> _nests.Node | None:
    """An opener of nests, for which Gymnasium's Dict and Tuple are dicts and tuples."""
    return _nests.open_plain(nest.spaces if isinstance(nest, spaces.Dict | spaces.Tuple) else nest)


class Folder:
    def __init__(self, dataset: Any, episodes: Any) -> None:
        given = isinstance(dataset, minari.MinariDataset)
        self.path = Path(dataset.storage.data_path) if given else _find(dataset)
        self._described = self.path / "metadata.json"
        self.metadata = read_json(self._described)
        self._check_format(needs_spaces=not given)
        with reading(self._described, remedy=CORRECT):
            self.spaces = {
                part: getattr(dataset, key) if given else _space(key, self.metadata[key])
                for part, key in _SPACES.items()
            }
            self._count = _options.count("total_episodes", self.metadata["total_episodes"], 0)
            own = self.metadata.get(RING_NOTES, {})
            self.ring_metadata = dict(own.get("metadata", {}))
            self.ring_extras = [str(name) for name in own.get("extras", [])]
        self.numbers: Sequence[int] = (
            dataset.episode_indices.tolist() if given else range(self._count)
        )
        if episodes is not None:
            known = set(self.numbers) if given else self.numbers
            self.numbers = chosen_episodes(episodes, known, "the dataset's ids")
        if not self.numbers:
            raise ValueError("there is no step to import. Choose a dataset with some.")
        self._has_jpeg = bool(self.metadata.get("jpeg_encoding", True))
        storage = get_minari_storage(self.metadata["data_format"])
        with reading(self.file(self.numbers[0])):
            as_stored = map(self._as_stored, self.spaces.values())
            self._storage = storage(self.path, *as_stored, jpeg_encoding=False)

    def _check_format(self, needs_spaces: bool) -> None:
        for key, known in (
            ("minari_version", minari.supported_dataset_versions),
            ("data_format", get_storage_keys()),
        ):
            if (found := self.metadata.get(key)) not in list(known):
                problem = (
                    f"it has {key} {found!r:.40}, which minari {minari.__version__} does not read"
                )
                raise damaged(
                    self._described, problem, "Install one that does" if found else CORRECT
                )
        for key in _SPACES.values() if needs_spaces else ():
            if key not in self.metadata:
                problem = f"it has no {key}, and learning it would run the code that env_spec names"
                remedy = "If you trust that code, import what minari.load_dataset() returns"
                raise damaged(self._described, problem, remedy)

    def _may_be_jpeg(self, space: Any) -> bool:
        """Minari's releases differ on which of these they encode, so the stored values decide."""
        is_bytes = isinstance(space, spaces.Box) and space.dtype == np.uint8
        return (
            self._has_jpeg
            and is_bytes
            and len(space.shape) in (2, 3)
            and min(space.shape[:2]) >= 32
        )

    def _as_stored(self, space: Any) -> Any:
        """Minari passes on the values of a space that it does not know."""
        if isinstance(space, spaces.Dict):
            return spaces.Dict([(key, self._as_stored(part)) for key, part in space.items()])
        if isinstance(space, spaces.Tuple):
            return spaces.Tuple(map(self._as_stored, space))
        return spaces.Space() if self._may_be_jpeg(space) else space

    def file(self, number: int) -> Path:
        return self.path / (MAIN_FILE if self.metadata["data_format"] == "hdf5" else str(number))

    def episode(self, number: int) -> dict[_nests.Path, Any]:
        """Each array by its path, such as ("observations", "image")."""
        with reading(self.file(number), number, MINARI_FAILS):
            (episode,) = self._storage.get_episodes([number])
            del episode["id"]
            arrays = dict(_nests.walk(episode))
            for path, space in _nests.walk(self.spaces, (), open_space):
                stored = arrays.get(path)
                if (
                    stored is not None
                    and self._may_be_jpeg(space)
                    and getattr(stored, "ndim", 1) < 3
                ):
                    decode = functools.partial(self._decode, number, space.shape)
                    arrays[path] = _pictures.Pictures.of(decode, stored)
        return arrays

    def _decode(self, number: int, shape: tuple[int, ...], stored: Any) -> Any:
        """Arrow gives bytes or a flat list for each picture, and HDF5 a flat array."""
        with reading(self.file(number), number, MINARI_FAILS):
            found = stored if isinstance(stored, list) else _pictures.decode(bytes(stored))
            return np.asarray(found, np.uint8).reshape(shape)

    def survey(self) -> tuple[list[int], dict[int, Any], bool]:
        """The episodes' lengths, their metadata by first step, and whether rewards were summed."""
        lengths, notes, has_statistics, first = [], {}, False, 0
        measured = self._measured()
        described = iter(self._storage.get_episode_metadata(self.numbers))
        for number in self.numbers:
            _signals.check()
            with reading(self.file(number), number):
                length = next(measured, None)
                own = dict(next(described))
                stated = own.pop("total_steps", None)
                lengths.append(
                    _options.count("total_steps", stated if length is None else length, 0)
                )
            has_statistics |= own.keys() >= _REWARD_STATISTICS
            if own := {k: v for k, v in own.items() if k != "id" and k not in _REWARD_STATISTICS}:
                notes[first] = own
            first += lengths[-1]
        if len(lengths) == self._count:
            check_total(self._described, "total_steps", self.metadata.get("total_steps"), first)
        return lengths, notes, has_statistics

    def _measured(self) -> Iterator[int]:
        """In HDF5, an episode that was written in pieces states the length of its last."""
        if self.metadata["data_format"] != "hdf5":
            return
        with h5py.File(self.path / MAIN_FILE) as file:
            for number in self.numbers:
                self._check_inside(file, f"episode_{number}", number)
                yield len(file[f"episode_{number}/rewards"])

    def _check_inside(self, group: Any, name: str, number: int) -> None:
        """HDF5 has three ways to say that values lie in another file."""
        link = group.get(name, getlink=True)
        item = group[name] if link is None or isinstance(link, h5py.HardLink) else None
        if isinstance(item, h5py.Group):
            for key in item:
                self._check_inside(item, key, number)
        elif item is None or item.external or item.is_virtual:
            problem = f"its {name!r} is a link, which could lead outside the dataset"
            raise damaged(self.file(number), problem, "Store the values in the file itself", number)


def _space(key: str, described: Any) -> Any:
    try:
        return deserialize_space(described)
    except (ValueError, TypeError, KeyError, AssertionError, NotImplementedError):
        raise ValueError(f"its {key} is no space that minari knows: {described!r:.200}") from None


def _find(dataset: _options.Path) -> Path:
    """A folder that holds a dataset comes before an id of the same name."""
    folder, named = as_path("dataset", dataset), folder_of("dataset", dataset)
    for data in (folder / "data", folder, named / "data"):
        if (data / "metadata.json").exists():
            return data
    raise FileNotFoundError(
        errno.ENOENT,
        f"there is no {str(named / 'data' / 'metadata.json')!r}. Give a Minari dataset's folder, "
        "or an id that `minari list local` shows. `minari download ID` fetches one.",
    )
