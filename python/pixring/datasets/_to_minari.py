"""From a ring to a Minari dataset."""

import collections
import errno
import functools
import os
import shutil
from pathlib import Path
from typing import Any, cast

import h5py
import minari
import numpy as np
from gymnasium import spaces
from minari.data_collector.callbacks import EpisodeMetadataCallback
from minari.dataset.minari_storage import MinariStorage
from minari.namespace import create_namespace, list_local_namespaces

from .. import _options, _progress
from ..read._batch import Batch
from ..ring._ring import Ring
from ..values import _nests
from ..values._convert import AnyArray
from ..values._spaces import Array, Text
from . import _signals
from ._episodes import chunks, episodes_of, none_held, step_bytes
from ._faults import warn
from ._minari import EXACT_REWARD, MAIN_FILE, RING_NOTES, folder_of, id_of, is_id, stored_name
from ._paths import draft_of

_IMPORTED = ("minari", "minari_export", "episode_metadata")  # from_minari's keys in the metadata
_HDF5_CACHE_BYTES = 32 * 2**20  # the most that it holds back before writing
_HDF5_CHUNK_BYTES = 2**19


@_signals.stoppable()
def to_minari(
    ring: Ring, dataset_id: _options.Path, *, overwrite: bool = False
) -> minari.MinariDataset:
    """Write the ring's whole episodes as a local Minari dataset, with nothing rounded.

    `dataset_id` is an id such as "pong/random-v0", or a folder such as "./random-v0". Minari's
    namespaces have two characters or more, so "a/b-v0" is a folder. `overwrite` replaces only the
    dataset's folder `data`, and only once the new one is whole.

    Episodes are numbered from 0. In their `options`, arrays may change dtype and None is left out.
    Extras become infos, with zeros for the reset and float32 for bfloat16. A field with no bounds
    becomes a Box over its whole dtype. Priorities, streams and versions are not written.
    """
    folder = folder_of("dataset_id", dataset_id)
    name = id_of(dataset_id) or folder.name
    if not is_id(name):
        raise ValueError(
            f"{os.fsdecode(dataset_id)!r} is no Minari id. Give one such as 'pong/random-v0', or a "
            "folder with such a name, as in './random-v0'."
        )
    check_free = functools.partial(_check_free, folder, _options.flag("overwrite", overwrite))
    with episodes_of(ring) as episodes:
        export, held = _Export(ring), len(ring)
        with draft_of(folder / "data", check_free, new_levels=name.count("/") + 1) as draft:
            draft.mkdir()
            with (
                h5py.File(draft / "steps", "w", track_order=True) as file,
                _progress.Bar("exporting", held) as bar,
            ):
                for batch in episodes:
                    export.add(file, batch.index, bar)
            if not export.steps:
                raise none_held(ring)
            # Only now are the characters of its text known, which a space must list.
            storage = MinariStorage.new(draft, *export.both_spaces(), jpeg_encoding=False)
            (draft / "steps").replace(draft / MAIN_FILE)
            storage.update_metadata(export.metadata(name) | {"dataset_size": storage.get_size()})
            minari.MinariDataset(draft)  # what it cannot load must replace nothing
    namespace = name.rpartition("/")[0]
    if namespace and namespace not in list_local_namespaces():
        create_namespace(namespace)
    if export.steps < held:
        warn(
            f"{held - export.steps:,} of the ring's {held:,} steps are left out, as their "
            "episodes have not ended or have lost their start."
        )
    return minari.MinariDataset(folder / "data")


def _check_free(folder: Path, overwrite: bool) -> None:
    """Only `data` is replaced, and only if it holds nothing but what Minari writes."""
    data = folder / "data"
    if not (data / "metadata.json").exists():
        found = [*folder.iterdir()] if folder.is_dir() else [folder] * folder.exists()
        if all(each.name.startswith(".pixring-") for each in found):
            return
        problem = "exists and is no Minari dataset. Choose another name."
    elif not overwrite:
        problem = "exists. Choose another name, or replace it with overwrite=True."
    elif others := [each for each in data.iterdir() if not _is_minaris(each)]:
        problem = f"holds {str(others[0])!r}, which is no part of a dataset. Move that first."
    else:
        return
    raise FileExistsError(errno.EEXIST, f"{str(folder)!r} {problem}")


def _is_minaris(path: Path) -> bool:
    is_episode = path.name.isdigit() and (path / "metadata.json").exists()
    return is_episode or path.name in ("metadata.json", MAIN_FILE)


class _Export:
    """Minari would take an episode only as a whole, so this writes its HDF5 layout in chunks."""

    def __init__(self, ring: Ring) -> None:
        self._ring, self._metadata = ring, ring.metadata
        notes = self._metadata if "minari_export" in self._metadata else {}
        self._source, self._recipe, self._by_start = (notes.pop(key, {}) for key in _IMPORTED)
        imported = ("infos", "next_infos", EXACT_REWARD) if self._recipe else ()
        self._extras = [name for name in ring.extras if name not in imported]
        self._step_bytes = step_bytes((ring.observation_space, ring.action_space, ring.extras))
        self._fields = ["obs", "reward", "terminated", "truncated", *ring.extras]
        self._fields += ["action"] if _nests.leaves(ring.action_space) else []
        next_infos = ring.extras.get("next_infos") if self._recipe else None
        self._infos_with_last = {path for path, _ in _nests.walk(next_infos)}
        self.episodes = self.steps = 0
        for name in ("observation_space", "action_space", "extras"):
            _check_keys(getattr(ring, name), (name,))
        self._characters: dict[_nests.Path, set[str]] = collections.defaultdict(set)

    def both_spaces(self) -> tuple[spaces.Space[Any], spaces.Space[Any]]:
        return (
            self._space(self._ring.observation_space, ("observations",)),
            self._space(self._ring.action_space, ("actions",)),
        )

    def _space(self, nest: Any, path: _nests.Path) -> spaces.Space[Any]:
        parts = [(key, self._space(part, (*path, key))) for key, part in _nests.children(nest)]
        if isinstance(nest, dict):  # a list of pairs keeps their order
            return spaces.Dict(parts)
        if isinstance(nest, tuple):
            return spaces.Tuple(part for _, part in parts)
        if isinstance(nest, Text):
            seen = "".join(sorted(self._characters[path]))
            least, most, charset = nest.characters or (0, nest.max_bytes, seen or " ")
            return spaces.Text(most, min_length=least, charset=charset)
        declared = self._recipe.get("declared_dtypes", {})
        dotted = declared.get(_nests.dotted(path), nest.dtype)  # as the snapshots of 0.2 name it
        return _leaf_space(nest, declared.get(stored_name(path), dotted))

    def metadata(self, name: str) -> dict[str, Any]:
        metadata = self._source | {"dataset_id": name, "minari_version": minari.__version__}
        metadata |= {"total_episodes": self.episodes, "total_steps": self.steps}
        for key in metadata.keys() & {"author", "author_email"}:
            metadata[key] = {metadata[key]} if isinstance(metadata[key], str) else {*metadata[key]}
        if self._metadata or self._extras:
            metadata[RING_NOTES] = {"metadata": self._metadata, "extras": self._extras}
        return dict(metadata)

    def add(self, file: h5py.File, index: AnyArray, bar: _progress.Bar) -> None:
        """An episode that writers evict meanwhile is left out."""
        # HDF5 crashes the process when the disk fills, so stop before it does.
        needed = (len(index) + 1) * (self._step_bytes + 16) + 2 * _HDF5_CACHE_BYTES
        if shutil.disk_usage(Path(file.filename).parent).free < needed:
            raise OSError(errno.ENOSPC, "its disk is nearly full", file.filename)
        group = file.create_group(f"episode_{self.episodes}")
        try:
            rewards = self._write_steps(group, index, bar)
        except IndexError:
            del file[group.name]
            return
        notes = self._by_start.get(str(index[0]), {})
        if self._recipe.get("reward_statistics"):
            notes = notes | EpisodeMetadataCallback()({"rewards": rewards})
        for path, value in _nests.walk(notes | {"id": self.episodes, "total_steps": len(index)}):
            try:
                group.attrs[stored_name(path)] = value  # Minari reads "a/b" as nested
            except (TypeError, ValueError, OverflowError, OSError, RuntimeError) as error:
                raise ValueError(
                    f"HDF5 cannot store {_nests.dotted(path)!r} of an episode's metadata "
                    f"({error}). Import the dataset with exclude='episode_metadata'."
                ) from None
        self.episodes, self.steps = self.episodes + 1, self.steps + len(index)

    def _write_steps(self, group: h5py.Group, index: AnyArray, bar: _progress.Bar) -> AnyArray:
        """Give the rewards. Observations and most infos have one row more than the steps."""
        count, rewards = len(index), []
        after = self._infos_with_last
        for start, part in chunks(index, self._step_bytes):
            batch = self._ring.gather(part, fields=self._fields)
            flags = {"terminations": batch.terminated, "truncations": batch.truncated}
            self._store(group, {"actions": dict(batch).get("action", {}), **flags}, start, count)
            self._store(group, {"observations": batch.obs}, start, count + 1)
            # A ring's own extras go with the next observation, and are zero at the reset.
            own = {name: batch[name] for name in self._extras}
            _store(group, {"infos": own}, start + 1, count + 1)
            for path, rows in _nests.walk(dict(batch).get("infos") if self._recipe else None):
                _store(group, {stored_name(("infos", *path)): rows}, start, count + (path in after))
            rewards.append(self._rewards(batch))
            bar.update(len(part))
        last = self._ring.gather(index[-1:], fields=["next_obs", *["next_infos"] * bool(after)])
        final = {"observations": last.next_obs, "infos": last["next_infos"] if after else {}}
        self._store(group, final, count, count + 1)
        whole = self._as_imported(np.concatenate(rewards))
        _store(group, {"rewards": whole}, 0, count)
        return whole

    def _store(self, group: h5py.Group, nest: Any, start: int, count: int) -> None:
        for path, rows in _nests.walk(nest):
            if rows.dtype == object:
                self._characters[path].update(*set(rows))
        _store(group, nest, start, count)

    def _rewards(self, batch: Batch) -> AnyArray:
        rewards: AnyArray = batch.reward
        if not self._recipe or EXACT_REWARD not in batch:
            return rewards.copy()
        exact = batch[EXACT_REWARD]
        return np.where(exact.astype(np.float32) == rewards, exact, rewards)  # unless updated

    def _as_imported(self, rewards: AnyArray) -> AnyArray:
        if not self._recipe or EXACT_REWARD not in self._fields:
            return rewards
        with np.errstate(all="ignore"):
            original = rewards.astype(self._recipe["reward_dtype"])
        return original if np.array_equal(original, rewards, equal_nan=True) else rewards


def _store(group: h5py.Group, nest: Any, start: int, count: int) -> None:
    """Put each array of the nest at row `start` of its dataset, which has `count` rows."""
    for key, rows in _nests.children(nest):
        name = f"_index_{key}" if isinstance(nest, tuple) else key
        if _nests.open_plain(rows):
            _store(group.require_group(name), rows, start, count)
            continue
        if rows.dtype.name == "bfloat16":  # which HDF5 lacks
            rows = rows.astype(np.float32)
        if name in group:
            dataset = group[name]
        else:
            each, at_once = rows.shape[1:], min(_HDF5_CHUNK_BYTES // rows[:1].nbytes or 1, count)
            options = {"chunks": (at_once, *each), "maxshape": (None, *each)}
            dtype = h5py.string_dtype() if rows.dtype == object else rows.dtype
            dataset = group.create_dataset(name, (count, *each), dtype, **options)
        dataset[start : start + len(rows)] = rows


def _check_keys(nest: Any, path: _nests.Path) -> None:
    for key, part in _nests.children(nest):
        is_text = isinstance(key, str) and key.isprintable()
        if isinstance(nest, dict) and (not is_text or key in ("", ".") or "/" in key):
            raise ValueError(
                f"Minari cannot store the key {key!r} of the ring's {_nests.dotted(path)}. Make "
                "the ring with keys that are plain text, with no slash."
            )
        _check_keys(part, (*path, key))


def _leaf_space(array: Array, dtype: Any) -> spaces.Space[Any]:
    """A field that was no Gymnasium space becomes a Box with all that its dtype can hold."""
    if array.bounds is None:
        if array.dtype.kind in "iu":
            return spaces.Box(np.iinfo(dtype).min, np.iinfo(dtype).max, array.shape, dtype)
        is_float = array.dtype.kind == "f"
        return spaces.Box(-np.inf if is_float else 0, np.inf if is_float else 1, array.shape, dtype)
    kind, low, high = array.bounds
    if kind == "Discrete":
        discrete: Any = spaces.Discrete(int(high) - int(low) + 1, start=int(low))
        discrete.dtype = np.dtype(dtype)  # an older Gymnasium has no argument for it
        return cast(spaces.Space[Any], discrete)
    if kind == "MultiDiscrete":
        return spaces.MultiDiscrete(high - low + 1, dtype, start=low)
    if kind == "MultiBinary":
        return spaces.MultiBinary(array.shape[0] if len(array.shape) == 1 else array.shape)
    return spaces.Box(low.astype(dtype), high.astype(dtype), array.shape, dtype)
