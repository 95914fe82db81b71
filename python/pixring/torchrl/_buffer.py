"""The replay buffer: TorchRL's interface over the parts in _storage."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from tensordict import TensorDictBase
from torchrl.data import ImmutableDatasetWriter, SliceSampler, TensorDictReplayBuffer, TensorStorage

from .. import _options
from ..buffers import _store
from ..read._image_options import check_image_dtype
from ..ring import _ring_options
from ..ring._ring import Ring
from ..values._spaces import Array
from . import _given, _slices
from ._storage import RingSampler, RingStorage, RingWriter, refuse_change

_PASSED_ON = ("batch_size", "transform", "prefetch", "pin_memory", "generator", "collate_fn")
_DEFAULTS = {
    "dim_extend": (0,),
    "dtype": (torch.float32,),
    "service_backend": ("direct",),
    "sync": (True,),
    "transport": ("auto", "direct"),
}
_SAMPLE_KEYS = ("index", "index_generation", "priority_weight")
UNCOLLATED = torch.nn.Identity()


def _by_field(value: Any) -> Any:
    """A nested key is a tuple to TorchRL, and a dotted name in the ring."""
    if not isinstance(value, Mapping):
        return value
    return {".".join(key) if isinstance(key, tuple) else key: item for key, item in value.items()}


def ring_options(
    memory: _options.Count | None,
    codec: str | Mapping[Any, str],
    level: int,
    max_error: int | Mapping[Any, int],
    quality: int | Mapping[Any, int | None] | None,
    **more: Any,
) -> dict[str, Any]:
    """Checked now, because the ring is made only when the first step shows its fields."""
    given = {"codec": codec, "level": level, "max_error": max_error, "quality": quality}
    options: Any = {name: _by_field(value) for name, value in given.items()}
    keys = [key for option in options.values() if isinstance(option, Mapping) for key in option]
    images = dict.fromkeys(keys or ["image"], Array((1,), "uint16", image=True))
    lossy = options["quality"] if isinstance(quality, Mapping) else ["image"] if quality else []
    images |= dict.fromkeys(lossy, Array((1,), "uint8", image=True))
    _ring_options.check(images, {}, capacity=1, **options, **more)
    memory = None if memory is None else _options.size("memory", memory)
    return {**options, **more, "memory": memory}


class ReplayBuffer(TensorDictReplayBuffer):  # type: ignore[misc]
    """Takes the place of TorchRL's replay buffers of TensorDicts, prioritized or not.

    Give `capacity` in steps, or a TorchRL `storage`, whose settings are used and which stays empty.
    `prioritized`, or any of `alpha`, `beta`, `eps` and `reduction`, turns priorities on. `streams`
    is how many environments may be interleaved. `directory` keeps the ring in a file there.
    `options` are TorchRL's: batch_size, transform, prefetch, pin_memory, generator, collate_fn.
    `codec`, `max_error`, `quality`, `image_dtype` and `shift` reach only the images that are also
    under "next", and may be dicts by key. `generator` seeds the shifts.

    Beside those in the manual, these differences may matter:

    - "index", "index_generation", "priority_weight" and, with priorities, `priority_key` are not
      stored. Priorities are float32 on the host, and `eps` is at least 1e-6.
    - Steps stay on the host, so `storage.device` is None for a GPU. Set it to move the samples.
    - A storage's `compression_fn` and a subclass's methods do not run. A LazyMemmapStorage with no
      `scratch_dir` is kept in memory. `collate_fn` gets a TensorDict, even for a ListStorage.
    - Once `memory` is full, an "index" lasts only until the next write, and slices can be drawn
      only from [T] batches without priorities. Give a slice sampler before any [envs, T] batch.
    - After MultiStepTransform, consecutive steps no longer share frames.
    - A spawned DataLoader worker has a copy. A forked one raises once the buffer is extended.
    - A buffer that loads a checkpoint keeps its own `max_error` and `quality`, and any `codec` and
      `memory` that it was given. If the steps do not fit in memory, they go to a temporary file.
    """

    __module__ = "pixring.torchrl"

    def __init__(
        self,
        capacity: _options.Count | None = None,
        *,
        storage: Any = None,
        sampler: Any = None,
        writer: Any = None,
        prioritized: bool = False,
        alpha: float | None = None,
        beta: float | None = None,
        eps: float | None = None,
        reduction: str | None = None,
        priority_key: str | tuple[str, ...] = "td_error",
        device: torch.device | str | None = None,
        memory: _options.Count | None = None,
        codec: str | Mapping[Any, str] = "auto",
        level: int = 1,
        max_error: int | Mapping[Any, int] = 0,
        quality: int | Mapping[Any, int | None] | None = None,
        streams: _options.Count = 64,
        directory: _options.Path | None = None,
        image_dtype: Any = None,
        channels_first: bool = False,
        shift: int | Mapping[Any, int] = 0,
        **options: Any,
    ) -> None:
        _given.refuse_unknown("ReplayBuffer", options, _PASSED_ON, _DEFAULTS)
        _given.check_writer(writer)
        if (capacity is None) == (storage is None):
            raise TypeError("give the buffer's size either as capacity= or as storage=.")
        storage = storage() if callable(storage) else storage
        given = (
            _given.StorageSettings(capacity) if storage is None else _given.read_storage(storage)
        )
        device = given.device if device is None else device
        directory = given.directory if directory is None else directory
        if given.capacity in (math.inf, _options.INT64_MAX):
            raise ValueError("the storage has no size. Give it max_size=, or give capacity=.")
        priorities = {"alpha": alpha, "beta": beta, "eps": eps, "reduction": reduction}
        sampler = _given.make_sampler(
            sampler, _options.flag("prioritized", prioritized), priorities
        )
        ignored: set[tuple[str, ...]] = {(name,) for name in _SAMPLE_KEYS}
        if isinstance(sampler, RingSampler):
            ignored.add((priority_key,) if isinstance(priority_key, str) else priority_key)
        if not isinstance(image_dtype, Mapping | None):
            check_image_dtype(image_dtype, "cpu")
        shift = shift if isinstance(shift, Mapping) else _options.count("shift", shift, 0)
        streams = _options.count("streams", streams)
        steps = RingStorage(
            _options.count("capacity", given.capacity, 1, _options.INT64_MAX),
            None if device is None else torch.device(device),
            frozenset(ignored),
            ring_options(memory, codec, level, max_error, quality, streams=streams)
            | {"directory": _store.as_directory(directory)},
            {
                "image_dtype": _by_field(image_dtype),
                "channels_first": _options.flag("channels_first", channels_first),
                "shift": _by_field(shift),
            },
        )
        steps.shape_is_len = isinstance(storage, TensorStorage)
        if isinstance(sampler, SliceSampler):
            steps.serve_slices()
        options["collate_fn"] = options.get("collate_fn") or UNCOLLATED
        super().__init__(
            storage=steps,
            sampler=sampler,
            writer=RingWriter(given.most_axes),
            priority_key=priority_key,
            **options,
        )
        self._bind_sampler()
        if storage is not None:
            _given.claim_storage(storage, self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._bind_sampler()

    def _bind_sampler(self) -> None:
        if isinstance(self._sampler, RingSampler):
            self._sampler.storage = self._storage
        if isinstance(self._sampler, SliceSampler):
            _slices.serve(self._sampler)

    def set_sampler(self, sampler: Any) -> Any:
        if isinstance(sampler, SliceSampler) and isinstance(self._storage, RingStorage):
            self._storage.serve_slices()
        previous = super().set_sampler(sampler)
        self._bind_sampler()
        return previous

    def set_writer(self, writer: Any) -> Any:
        is_ours = isinstance(writer, RingWriter | ImmutableDatasetWriter)
        if isinstance(self.storage, RingStorage) and not is_ours:
            raise TypeError(
                f"set_writer({type(writer).__name__}) cannot be served, as the ring decides where "
                "each step goes. Leave it out."
            )
        return super().set_writer(writer)

    def _sample(self, batch_size: int) -> tuple[Any, dict[str, Any]]:
        data, info = super()._sample(_store.as_batch_size(batch_size))
        device = getattr(self._storage, "sample_device", None)
        if device is None or device.type == "cpu":
            return data, info
        # TorchRL's own copies would block, and so wait for the GPU's work.
        return data, {
            name: value.to(device, non_blocking=True) if torch.is_tensor(value) else value
            for name, value in info.items()
        }

    def __setitem__(self, index: Any, value: Any) -> None:
        refuse_change("buffer[index] = value")

    def set_(self, key: Any, value: Any) -> None:
        refuse_change("set_()")

    def set_at_(self, key: Any, value: Any, index: Any) -> None:
        refuse_change("set_at_()")

    def update_(self, *args: Any, **kwargs: Any) -> None:
        refuse_change("update_()")

    def write_all(self, data: Any, end: int | None = None) -> None:
        refuse_change("write_all()")

    @property
    def ring(self) -> Ring | None:
        """The ring that holds the steps, for its stats(). None before the first step."""
        store = self.storage.store
        return None if store is None else store.ring

    def update_tensordict_priority(self, data: TensorDictBase) -> None:
        """Take priorities from a sample. Steps overwritten since it was drawn are skipped."""
        if not isinstance(self.sampler, RingSampler):
            super().update_tensordict_priority(data)
            return
        priority = data.get(self.priority_key, self.sampler.default_priority)
        tickets = data.get("index_generation", None)
        # add() comes here too, and a sample that is added again still has its old ticket.
        with self._replay_lock:
            if tickets is None or not data.ndim:
                tickets = self.sampler.tickets(data.get("index"))
            self.sampler.update_tickets(tickets, priority)

    def share(self, shared: bool = True) -> Any:
        if shared:
            raise TypeError(
                "pixring.torchrl.ReplayBuffer belongs to one process. Pass it to "
                "pixring.torchrl.Collector, or extend() it with the collector's batches."
            )
        return super().share(False)
