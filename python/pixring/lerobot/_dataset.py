"""LeRobot's dataset and its reader, with items that come from the cache."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lerobot.datasets import lerobot_dataset, video_utils
from lerobot.datasets.dataset_reader import DatasetReader

from .. import _core, _options
from ..datasets import _lerobot_home
from ..datasets._paths import as_path
from ..datasets._pictures import height_axis
from ..read._collate import Rows
from ..ring._ring import Ring
from . import _cache

OPTIONS = ("resize", "level", *_core.STORAGE_OPTIONS)


class LeRobotDataset(lerobot_dataset.LeRobotDataset):  # type: ignore[misc]
    """LeRobot's class, with its arguments and its items. The videos are decoded only once.

    The frames go into a file under `cache`, which all workers, ranks and later runs share. It is
    made again if the dataset has changed. `resize`, `quality`, `codec`, `level` and `max_error` are
    an import's, and each setting of them has a file of its own, which `cache_file` names.
    That serves any subset of the episodes. Options by key take LeRobot's names, and `resize` also
    changes the shapes in `meta.features`. The items are those that LeRobot gives with torchcodec.
    """

    __module__ = "pixring.lerobot"

    def __init__(
        self, repo_id: str, *arguments: Any, cache: _options.Path | None = None, **options: Any
    ) -> None:
        own = {name: value for name in OPTIONS if (value := options.pop(name, None)) is not None}
        folder = (
            _lerobot_home.home() / "pixring-cache" if cache is None else as_path("cache", cache)
        )
        super().__init__(repo_id, *arguments, **options)
        if not isinstance(stock := self._ensure_reader(), DatasetReader):
            raise ValueError(
                f"{repo_id!r} has storage_format {self.meta.storage_format!r}, and pixring reads "
                "Parquet with videos. Give the dataset that it was converted from."
            )
        numbers = np.asarray(self.hf_dataset.data.column("episode_index"))[: len(self)]
        episodes = numbers[np.sort(np.unique(numbers, return_index=True)[1])].tolist()
        if np.count_nonzero(np.diff(numbers)) + 1 != len(episodes):
            raise ValueError(
                f"{repo_id!r} has no frames, or an episode whose rows lie apart. Choose episodes "
                "that it has, or sort its rows by episode_index."
            )
        ring = _cache.ring_of(self.root, episodes, folder, own)
        starts, self.cache_file = _cache.starts(ring), Path(str(ring.path))
        self.reader = _Reader(stock, ring, ring.indices([starts[n] for n in episodes]))
        for key in self.meta.camera_keys if "resize" in own else ():  # policies are made from these
            shape = list(self.features[key]["shape"])
            axis = height_axis(tuple(shape))
            shape[axis : axis + 2] = ring.observation_space[key].shape[1:]
            self.features[key]["shape"] = tuple(shape)


class _Reader(DatasetReader):  # type: ignore[misc]
    def __init__(self, stock: DatasetReader, ring: Ring, steps: Any) -> None:
        """It takes over all that the stock reader has loaded and checked."""
        self.__dict__.update(vars(stock))
        meta, stored = self._meta, ring.observation_space
        self._pictures, self._videos = set(meta.camera_keys), set(meta.video_keys)
        self._uncached = [key for key in meta.features if key not in stored]  # text and language
        self._tasks = np.array([str(task) for task in meta.tasks.index], object)
        self._windows = self.delta_indices or {}
        floats = {
            key: "float32"
            for key in self._pictures
            if stored[key].dtype == np.uint8 and not (self._return_uint8 and key in self._videos)
        }
        options: dict[str, Any] = {"fields": ["obs"]}
        if floats:
            options["image_dtype"] = floats
        if self._windows:
            offsets = {f"obs.{key}": window for key, window in self._windows.items()}
            options |= {"offsets": offsets, "edge": "clamp", "fields": ["obs", "padded"]}
        self._steps = ring.dataset(steps, **options)

    def __getstate__(self) -> dict[str, Any]:
        """Workers do not get the one part that grows with the dataset."""
        return vars(self) | {"_absolute_to_relative_idx": None}

    @property
    def absolute_to_relative_idx(self) -> Mapping[int, int] | None:
        if self._absolute_to_relative_idx is None:
            self._build_index_mapping()
        return self._absolute_to_relative_idx  # type: ignore[no-any-return]

    def get_item(self, idx: int) -> dict[str, Any]:
        return dict(self.get_items([idx])[0])

    def get_items(self, indices: list[int]) -> Any:
        found = self._steps.__getitems__(indices).fields
        batch: dict[str, Any] = {
            key: self._as_stock(key, value) for key, value in found["obs"].items()
        }
        batch |= {f"{key}_is_pad": found["padded"][f"obs.{key}"] for key in self._windows}
        batch["task"] = self._tasks[batch["task_index"].numpy()]
        for key in self._uncached:
            batch[key] = np.fromiter(self._column_view(key)[indices][key], object, len(indices))
        video_utils.convert_image_depth_units(
            batch, self._image_depth_units, self._depth_output_unit
        )
        items = Rows(batch, len(indices))
        for item in () if self._image_transforms is None else items:
            keys = self._meta.camera_keys, self._meta.depth_keys
            video_utils.apply_rgb_transforms(item, self._image_transforms, *keys)
        return items

    def _as_stock(self, key: str, value: torch.Tensor) -> torch.Tensor:
        if key in self._videos:
            if depth := self._depth_encoder_configs.get(key):
                value = video_utils.dequantize_depth_frames(value, depth, self._depth_output_unit)
            return value.squeeze(1) if len(self._windows.get(key, ())) == 1 else value
        if key in self._pictures:
            return value.float() if value.dtype == torch.uint16 else value
        if value.is_floating_point():  # LeRobot's numbers pass through Python's
            return value.to(torch.get_default_dtype())
        return value if value.dtype == torch.bool else value.long()
