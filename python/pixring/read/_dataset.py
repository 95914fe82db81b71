"""gather() behind the protocol of torch's map-style datasets."""

import copy
import os
from typing import Any, Self

import numpy as np
import numpy.typing as npt
import torch

from .. import _process
from ..values._convert import as_index
from ._arrays import TorchCpu, TorchGpu
from ._collate import Rows, plain, text_as_lists
from ._loader import Gatherer
from ._read_options import Read, among_index, resolve_gather
from ._shared import Pages, SharedMaker

_Index = npt.NDArray[np.int64]


def _compact(index: _Index) -> range | torch.Tensor:
    """In a form that costs a worker no memory of its own, however it is started."""
    if (np.diff(index) == 1).all():
        return range(index[0], index[-1] + 1) if index.size else range(0)
    return Pages(index.nbytes).lend(index.nbytes).view(torch.int64).copy_(torch.from_numpy(index))


class Dataset(torch.utils.data.Dataset[dict[str, Any]]):
    """Steps of a ring, made by Ring.dataset(). An item is a dict of tensors."""

    def __init__(self, ring: Any, among: Any, read: Read) -> None:
        if not isinstance(read.maker, TorchCpu | TorchGpu):
            raise ValueError(
                f"a dataset gives torch tensors, not {read.maker.name}. Leave device out."
            )
        index = held = ring.indices()
        if among is not None:
            index = among_index(among).ravel()
            index = index[index != -1]
            if (missing := index[~np.isin(index, held)]).size:
                raise IndexError(
                    f"among has the index {missing[0]}, which the ring does not hold. Choose from "
                    "ring.indices()."
                )
        reach = [np.frombuffer(steps, np.int32).min() for _, _, steps in read.runs.offsets]
        self.__setstate__((ring, read, _compact(index), held[:1].copy(), min([0, *reach]), 0))
        self._gather(index[:0], read)  # so that a bad option is refused here, and not in a worker

    def __getstate__(self) -> tuple[Any, ...]:
        return self._ring, self._read, self._steps, self._oldest, self._behind, self._draws

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._ring, self._read, self._steps, self._oldest, self._behind, self._draws = state
        attachment = self._ring._attachment  # noqa: SLF001
        self._gatherer = Gatherer(attachment)
        self._for_workers = self._read
        if isinstance(self._read.maker, TorchCpu):
            self._for_workers = self._read._replace(maker=SharedMaker())
        own = 1, 1.0, None, False, {"first": [self._behind]}, "clamp"
        self._look_back = resolve_gather(attachment.schema, own, {"fields": ["first"]})

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """It only reads, so a copy may share the ring."""
        return copy.copy(self)

    def __len__(self) -> int:
        return len(self._steps)

    def __repr__(self) -> str:
        return f"<pixring dataset of {len(self)} steps of ring {self._ring.name!r}>"

    def __getitem__(self, item: Any) -> Any:
        return plain(self._gather(self._index(item), self._read), text_as_lists)

    def __getitems__(self, items: Any) -> Rows:
        read = self._read if torch.utils.data.get_worker_info() is None else self._for_workers
        return Rows(self._gather(self._index(items), read), len(items))

    def _index(self, items: Any) -> _Index:
        count = len(self._steps)
        if type(items) is int and 0 <= items < count and isinstance(self._steps, range):
            return np.array(self._steps[items])  # ConcatDataset asks for one at a time
        places = as_index(items, "an item's number")
        low, high = (places.min(), places.max()) if places.size else (0, -1)
        if low < -count or high >= count:
            wrong = high if high >= count else low
            raise IndexError(f"there is no item {wrong}: this dataset has {count}.")
        if isinstance(self._steps, range):
            return np.asarray((places % count if low < 0 else places) + self._steps.start)
        return np.asarray(self._steps.numpy()[places])

    def _next_seed(self) -> int | None:
        """A seeded gather would repeat its shifts. Torch gives each epoch's workers new seeds."""
        if "seed" not in self._read.members:
            return None
        worker = torch.utils.data.get_worker_info()
        self._draws += 1
        own = os.environ.get("RANK", "0"), worker and worker.seed, self._draws
        return _process.digest(self._read.members["seed"], *own)

    def _gather(self, index: _Index, read: Read) -> dict[str, Any]:
        try:
            batch = self._gatherer.gather(index, read, self._next_seed())
            if self._behind:
                # A gather pads evicted steps. That is right only if they were gone from the start.
                earliest = self._gatherer.gather(index, self._look_back)
                if (earliest.padded["first"] & ~earliest.first).any():
                    self._gatherer.gather(self._oldest, self._look_back)
        except IndexError as error:
            # An IndexError would end a loop over the dataset, as if that were all.
            raise LookupError(
                f"ring {self._ring.name!r} has overwritten, released or cleared steps that this "
                "dataset was made of. Make the dataset again, or give the ring room for all that "
                "is written while it is read."
            ) from error
        return vars(batch)
