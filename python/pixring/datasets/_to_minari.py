"""From a ring to a Minari dataset."""

import errno
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import minari
import numpy as np
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer
from minari.data_collector.callbacks import EpisodeMetadataCallback
from minari.dataset.minari_storage import MinariStorage
from minari.namespace import create_namespace, list_local_namespaces

from .. import _options
from ..read._batch import Batch
from ..ring._ring import Ring
from ..values._convert import AnyArray
from ..values._spaces import Array
from . import _nests, _progress
from ._episodes import episodes_of, none_held
from ._minari import EXACT_REWARD, RING_NOTES, folder_of, is_id
from ._paths import draft_of

_IMPORTED = ("minari", "minari_export", "episode_metadata")  # from_minari's keys in the metadata
_HDF5_CACHE_BYTES = 32 * 2**20  # the most that it holds back before writing


def to_minari(
    ring: Ring, dataset_id: _options.Path, *, overwrite: bool = False
) -> minari.MinariDataset:
    """Write the ring's whole episodes as a local Minari dataset, with nothing rounded.

    `dataset_id` is an id such as "pong/random-v0", or a folder such as "./random-v0".
    """
    folder = folder_of("dataset_id", dataset_id)
    name = os.fsdecode(dataset_id) if is_id(dataset_id) else folder.name
    if not is_id(name):
        raise ValueError(
            f"{os.fsdecode(dataset_id)!r} is no Minari id. Give one such as 'pong/random-v0', or a "
            "folder with such a name, as in './random-v0'."
        )
    if folder.is_dir() and any(folder.iterdir()) and not (folder / "data/metadata.json").exists():
        raise FileExistsError(
            errno.EEXIST, f"{str(folder)!r} exists and is no Minari dataset. Choose another name."
        )
    with episodes_of(ring) as batches:
        export = _Export(ring)
        namespace = name.rpartition("/")[0]
        # The namespace is made last, so that a failure leaves none.
        root = folder.parents[name.count("/")]
        with draft_of(folder, overwrite, is_folder=True, under=root) as draft:
            draft.mkdir()
            storage = MinariStorage.new(draft / "data", *export.spaces, jpeg_encoding=False)
            storage.update_metadata(export.metadata(name))
            held = len(ring)
            with _progress.bar("exporting", held) as bar:
                storage.update_episodes(export.episodes(_with_room(batches, draft), bar))
            if not export.notes:
                raise none_held(ring)
            if any(export.notes):
                storage.update_episode_metadata(export.notes)
            if namespace and namespace not in list_local_namespaces():
                create_namespace(namespace)
    dataset = minari.MinariDataset(folder / "data")
    if dataset.total_steps < held:
        _progress.warn(
            f"{held - dataset.total_steps:,} of the ring's {held:,} steps are left out, as their "
            "episodes have not ended or have lost their start."
        )
    return dataset


def _with_room(batches: Iterator[Batch], draft: Path) -> Iterator[Batch]:
    """HDF5 crashes the process when the disk fills, so stop before it does."""
    for batch in batches:
        size = sum(value.nbytes for _, value in _nests.walk(dict(batch), ""))
        if shutil.disk_usage(draft).free < 2 * size + _HDF5_CACHE_BYTES:
            raise OSError(errno.ENOSPC, "its disk is nearly full", str(draft))
        yield batch


class _Export:
    def __init__(self, ring: Ring) -> None:
        self._metadata = ring.metadata
        notes = self._metadata if "minari_export" in self._metadata else {}
        self._source, self._recipe, self._by_start = (notes.pop(key, {}) for key in _IMPORTED)
        imported = ("infos", "next_infos", EXACT_REWARD) if self._recipe else ()
        self._extras = [name for name in ring.extras if name not in imported]
        self.notes: list[dict[str, Any]] = []  # for each episode written
        self.spaces = [
            self._space(ring.observation_space, "observations"),
            self._space(ring.action_space, "actions"),
        ]
        _check_keys(ring.extras, "extras")

    def _space(self, nest: Any, name: str) -> spaces.Space[Any]:
        _check_keys(nest, name)
        if isinstance(nest, dict):  # a list of pairs keeps their order
            return spaces.Dict([(k, self._space(part, f"{name}.{k}")) for k, part in nest.items()])
        if isinstance(nest, tuple):
            return spaces.Tuple(self._space(part, f"{name}.{i}") for i, part in enumerate(nest))
        return _leaf_space(nest, self._recipe.get("declared_dtypes", {}).get(name, nest.dtype))

    def metadata(self, name: str) -> dict[str, Any]:
        metadata = self._source | {"dataset_id": name, "minari_version": minari.__version__}
        for key in metadata.keys() & {"author", "author_email"}:
            metadata[key] = {metadata[key]} if isinstance(metadata[key], str) else {*metadata[key]}
        if self._metadata or self._extras:
            metadata[RING_NOTES] = {"metadata": self._metadata, "extras": self._extras}
        return dict(metadata)

    def episodes(self, batches: Iterator[Batch], bar: Any) -> Iterator[EpisodeBuffer]:
        for batch in batches:
            notes = dict(self._by_start.get(str(batch.index[0]), {}))
            rewards = self._rewards(batch)
            if self._recipe.get("reward_statistics"):
                notes |= EpisodeMetadataCallback()({"rewards": rewards})
            yield EpisodeBuffer(
                id=len(self.notes),
                seed=notes.pop("seed", None),
                options=notes.pop("options", None),
                observations=_with_last(batch.obs, batch.last_obs),
                actions=dict(batch).get("action", {}),
                rewards=rewards,
                terminations=batch.terminated,
                truncations=batch.truncated,
                infos=self._infos(batch),
            )
            self.notes.append(dict(_flat(notes)))
            bar.update(len(batch))

    def _rewards(self, batch: Batch) -> AnyArray:
        rewards: AnyArray = batch.reward
        if not self._recipe or EXACT_REWARD not in batch:
            return rewards
        exact = batch[EXACT_REWARD]
        rewards = np.where(exact.astype(np.float32) == rewards, exact, rewards)  # unless updated
        with np.errstate(all="ignore"):
            original = rewards.astype(self._recipe["reward_dtype"])
        return original if np.array_equal(original, rewards, equal_nan=True) else rewards

    def _infos(self, batch: Batch) -> dict[str, Any]:
        """Minari has a row for the reset too, where a ring's own extras are zero."""
        infos = {}
        if self._recipe and "infos" in batch:
            after = dict(_nests.walk(batch["next_infos"], "")) if "next_infos" in batch else {}
            infos = _nests.change(
                batch["infos"],
                "",
                lambda name, rows: np.concatenate([rows, after.get(name, rows[:0])[-1:]]),
            )
        for name in self._extras:
            infos[name] = _nests.change(batch[name], "", _after_reset)
        return infos


def _after_reset(_: str, rows: AnyArray) -> AnyArray:
    if rows.dtype.name == "bfloat16":  # which HDF5 lacks
        rows = rows.astype(np.float32)
    return np.concatenate([np.zeros_like(rows[:1]), rows])


def _flat(notes: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """HDF5's attributes do not nest, and Minari reads "a/b" as if they did."""
    for key, value in notes.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{key}/")
        else:
            yield prefix + key, value


def _with_last(rows: Any, last: Any) -> Any:
    if isinstance(rows, dict):
        return {key: _with_last(part, last[key]) for key, part in rows.items()}
    if isinstance(rows, tuple):
        return tuple(map(_with_last, rows, last))
    return np.concatenate([rows, np.asarray(last)[None]])


def _check_keys(nest: Any, name: str) -> None:
    for key, part in nest.items() if isinstance(nest, dict) else ():
        if not isinstance(key, str) or key in ("", ".") or "/" in key or not key.isprintable():
            raise ValueError(
                f"Minari cannot store the key {key!r} of the ring's {name}. Make the ring with "
                "keys that are plain text, with no slash."
            )
        _check_keys(part, f"{name}.{key}")


def _leaf_space(array: Array, dtype: Any) -> spaces.Space[Any]:
    """A field that was no Gymnasium space becomes a Box with all that its dtype can hold."""
    if array.bounds is None:
        if array.dtype.kind in "iu":
            return spaces.Box(np.iinfo(dtype).min, np.iinfo(dtype).max, array.shape, dtype)
        is_float = array.dtype.kind == "f"
        return spaces.Box(-np.inf if is_float else 0, np.inf if is_float else 1, array.shape, dtype)
    kind, low, high = array.bounds
    if kind == "Discrete":
        return spaces.Discrete(int(high) - int(low) + 1, start=int(low))
    if kind == "MultiDiscrete":
        return spaces.MultiDiscrete(high - low + 1, dtype, start=low)
    if kind == "MultiBinary":
        return spaces.MultiBinary(array.shape[0] if len(array.shape) == 1 else array.shape)
    return spaces.Box(low.astype(dtype), high.astype(dtype), array.shape, dtype)
