"""The replay buffer: TorchRL's interface over the parts in _storage."""

import math
from collections.abc import Collection
from types import SimpleNamespace
from typing import Any

import torch
from tensordict import TensorDictBase
from torchrl.data import (
    CompressedListStorage,
    ListStorage,
    PrioritizedSampler,
    RandomSampler,
    SamplerWithoutReplacement,
    TensorDictReplayBuffer,
    TensorStorage,
)

from .. import _options
from .._read_options import _image_dtype
from .._ring import Ring
from .._spaces import Array
from ._storage import RingSampler, RingStorage, RingWriter

_PASSED_ON = ("batch_size", "transform", "prefetch", "pin_memory", "generator", "collate_fn")
_REDUCTIONS = ("max", "min", "mean", "median", "sum")
_SAMPLE_KEYS = ("index", "index_generation", "priority_weight")


def refuse_unknown(owner: str, options: dict[str, Any], known: Collection[str]) -> None:
    """TorchRL's other options may be given only as None or False, which switch them off."""
    for name in options.keys() - known:
        if options[name] is not None and options[name] is not False:
            raise TypeError(f"pixring.torchrl.{owner} cannot serve {name}=. Leave it out.")
        del options[name]


def _size_of(storage: Any) -> tuple[int, Any, bool]:
    """A storage's size and device, and whether it would split a [B, T] batch into steps."""
    if not isinstance(storage, TensorStorage | ListStorage | CompressedListStorage):
        raise TypeError(
            f"storage={type(storage).__name__} cannot be served. Give capacity= in its place."
        )
    if len(storage):
        raise ValueError("storage holds steps already. Give an empty one, then extend(storage[:]).")
    device = getattr(storage, "device", None)
    return storage.max_size, None if device == "auto" else device, storage.ndim > 1


def _make_sampler(sampler: Any, prioritized: bool, given: dict[str, Any]) -> Any:
    given = {name: value for name, value in given.items() if value is not None}
    if sampler is not None and (prioritized or given):
        raise TypeError("give either sampler=, or prioritized=, alpha= and the like, not both.")
    if callable(sampler):
        sampler = sampler()
    if type(sampler) is PrioritizedSampler:
        return RingSampler(sampler, sampler._eps, sampler.reduction)
    if type(sampler) in (RandomSampler, SamplerWithoutReplacement):
        return sampler
    if sampler is not None:
        raise TypeError(
            f"sampler={type(sampler).__name__} cannot be served. Use RandomSampler, "
            "SamplerWithoutReplacement or PrioritizedSampler; for slices, use Ring.sequences()."
        )
    if not (prioritized or given):
        return RandomSampler()
    given = {"alpha": 0.6, "beta": 0.4, "eps": 0.0, "reduction": "max"} | given
    alpha, beta, eps = (_options.real(name, given[name]) for name in ("alpha", "beta", "eps"))
    reduction = _REDUCTIONS[_options.choice("reduction", given["reduction"], _REDUCTIONS)]
    return RingSampler(SimpleNamespace(alpha=alpha, beta=beta), eps, reduction)


def ring_options(memory: _options.Count | None, codec: str, level: int) -> dict[str, Any]:
    """Checked now, because the ring is made only when the first step shows its fields."""
    Ring(Array((), "uint8"), {}, capacity=1, streams=1, codec=codec, level=level).close()
    size = None if memory is None else _options.size("memory", memory)
    return {"memory": size, "codec": codec, "level": level}


def _as_it_is(data: TensorDictBase) -> TensorDictBase:
    return data


class ReplayBuffer(TensorDictReplayBuffer):  # type: ignore[misc]
    """Takes the place of TorchRL's replay buffers of TensorDicts, prioritized or not.

    Give `capacity` in steps, or a TorchRL `storage`, of which only the size and device are used.
    `prioritized`, or any of `alpha`, `beta`, `eps` and `reduction`, turns priorities on. `streams`
    is how many environments may be interleaved. `directory` keeps the ring in a file there.
    `options` are TorchRL's: batch_size, transform, prefetch, pin_memory, generator, collate_fn.
    """

    __module__ = "pixring.torchrl"

    def __init__(
        self,
        capacity: _options.Count | None = None,
        *,
        storage: Any = None,
        sampler: Any = None,
        prioritized: bool = False,
        alpha: float | None = None,
        beta: float | None = None,
        eps: float | None = None,
        reduction: str | None = None,
        priority_key: str | tuple[str, ...] = "td_error",
        device: torch.device | str | None = None,
        memory: _options.Count | None = None,
        codec: str = "delta",
        level: int = 1,
        streams: _options.Count = 64,
        directory: _options.Path | None = None,
        image_dtype: Any = None,
        channels_first: bool = False,
        shift: int = 0,
        **options: Any,
    ) -> None:
        refuse_unknown("ReplayBuffer", options, _PASSED_ON)
        if (capacity is None) == (storage is None):
            raise TypeError("give the buffer's size either as capacity= or as storage=.")
        flattens = True
        if storage is not None:
            capacity, stored_on, flattens = _size_of(storage() if callable(storage) else storage)
            device = stored_on if device is None else device
        if capacity in (math.inf, _options.INT64_MAX):
            raise ValueError("the storage has no size. Give it max_size=, or give capacity=.")
        priorities = {"alpha": alpha, "beta": beta, "eps": eps, "reduction": reduction}
        sampler = _make_sampler(sampler, _options.flag("prioritized", prioritized), priorities)
        ignored: set[tuple[str, ...]] = {(name,) for name in _SAMPLE_KEYS}
        if isinstance(sampler, RingSampler):
            ignored.add((priority_key,) if isinstance(priority_key, str) else priority_key)
        if image_dtype is not None:
            _image_dtype(image_dtype, "cpu")
        storage = RingStorage(
            _options.count("capacity", capacity, 1, _options.INT64_MAX),
            None if device is None else torch.device(device),
            frozenset(ignored),
            ring_options(memory, codec, level)
            | {"streams": _options.count("streams", streams), "directory": directory},
            {
                "image_dtype": image_dtype,
                "channels_first": _options.flag("channels_first", channels_first),
                "shift": _options.count("shift", shift, 0),
            },
        )
        options["collate_fn"] = options.get("collate_fn") or _as_it_is
        super().__init__(
            storage=storage,
            sampler=sampler,
            writer=RingWriter(flattens),
            priority_key=priority_key,
            **options,
        )

    @property
    def ring(self) -> Ring | None:
        """The ring that holds the steps, for its stats(). None before the first step."""
        store = self.storage.store
        return None if store is None else store.ring

    def update_tensordict_priority(self, data: TensorDictBase) -> None:
        """Take priorities from a sample. Steps overwritten since it was drawn are skipped."""
        priority = data.get(self.priority_key, None)
        if priority is None or not isinstance(self.sampler, RingSampler):
            return
        tickets = data.get("index_generation", None)
        # add() comes here too, and a sample that is added again still has its old ticket.
        with self._replay_lock:
            if tickets is None or not data.ndim:
                tickets = self.storage.tickets(data.get("index"))
            self.sampler.update_tickets(self.storage, tickets, priority)

    def share(self, shared: bool = True) -> Any:
        if shared:
            raise TypeError(
                "pixring.torchrl.ReplayBuffer belongs to one process. Pass it to "
                "pixring.torchrl.Collector, or extend() it with the collector's batches."
            )
        return super().share(False)
