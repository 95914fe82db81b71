"""A stock DataLoader over a ring, and over the tensors that a user would keep instead."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from harness.work import Work
from torch.utils.data import ConcatDataset, DataLoader, Dataset

from . import arrays, rings
from .buffer import Sample
from .buffer import share as share


class _Loaded:
    check: Any
    collating: Mapping[str, Any] = {}

    def dataset(self) -> Any:
        raise NotImplementedError

    def load(self, batch: int, workers: int = 0, joined: bool = False) -> Work:
        """A ConcatDataset asks for one item at a time."""
        data = ConcatDataset([self.dataset()]) if joined else self.dataset()
        options = {"persistent_workers": True, "multiprocessing_context": "fork"} if workers else {}
        loader = DataLoader(
            data, batch, True, num_workers=workers, drop_last=True, **options | self.collating
        )
        batches = itertools.chain.from_iterable(itertools.repeat(loader))

        def call() -> Sample:
            drawn = next(batches)
            drawn["obs"].view(-1)[::1024].sum()  # a worker's pages cost time when first read
            return drawn["reward"], drawn["obs"], drawn["action"], None

        return Work(call, batch, self.check)


class Ring(rings.Ring, _Loaded):
    def dataset(self) -> Any:
        return self.ring.dataset(fields=["obs", "action", "reward"])


class _Items(Dataset[Any]):
    def __init__(self, columns: dict[str, Any]) -> None:
        self.columns = columns

    def __len__(self) -> int:
        return len(self.columns["obs"])

    def __getitem__(self, index: Any) -> Any:
        return {name: column[index] for name, column in self.columns.items()}


class _Batches(_Items):
    def __getitems__(self, items: list[int]) -> Any:
        index = np.array(items)
        return {
            name: torch.from_numpy(column.numpy().take(index, 0))
            for name, column in self.columns.items()
        }


class Tensors(arrays.Arrays, _Loaded):
    """With `batched`, it indexes a whole batch at once, and so collates nothing."""

    def __init__(self, frames: str, steps: int | None = None, batched: bool = False) -> None:
        super().__init__(frames, steps)
        self._kind = _Batches if batched else _Items
        self.collating = {"collate_fn": lambda batch: batch} if batched else {}
        # Its rows hold what each step led to.
        self.obs = np.stack([step.obs for step in self.recording.steps])[self.reward.astype(int)]

    def check(self, sample: Sample) -> None:
        self.recording.check(sample)

    def dataset(self) -> Any:
        columns = {"obs": self.obs, "action": self.action, "reward": self.reward}
        return self._kind({name: torch.from_numpy(column) for name, column in columns.items()})
