"""What becomes of the TorchRL options, storages, samplers and writers that users pass in."""

import math
import warnings
import weakref
from collections.abc import Collection, Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple

from torchrl import data as rl

from .. import _options
from ._overrides import override
from ._storage import RingSampler

_REDUCTIONS = ("max", "min", "mean", "median", "sum")
_STORAGES = (rl.TensorStorage, rl.ListStorage, rl.CompressedListStorage)
_SLICE_SAMPLERS = (rl.SliceSampler, rl.SliceSamplerWithoutReplacement, rl.PrioritizedSliceSampler)
_SHARED = (
    "storage= is used by another buffer, and a pixring buffer cannot share its steps that way. "
    "Give each buffer a storage of its own."
)
_claimed: weakref.WeakSet[Any] = weakref.WeakSet()


def refuse_unknown(
    owner: str, options: dict[str, Any], known: Collection[str], defaults: Mapping[str, Any]
) -> None:
    """TorchRL's other options may be given only switched off: as None, False or a default."""
    for name in options.keys() - known:
        value = options.pop(name)
        if name in defaults:
            is_off = value is None or value in defaults[name]
        else:
            is_off = value is None or value is False
        if not is_off:
            raise TypeError(f"pixring.torchrl.{owner} cannot serve {name}=. Leave it out.")


class StorageSettings(NamedTuple):
    capacity: Any
    device: Any = None
    directory: str | None = None
    most_axes: float = math.inf  # that a batch of steps may have


def read_storage(storage: Any) -> StorageSettings:
    name = type(storage).__name__
    if not isinstance(storage, _STORAGES):
        raise TypeError(f"storage={name} cannot be served. Give capacity= in its place.")
    if len(storage):
        raise ValueError("storage holds steps already. Give an empty one, then extend(storage[:]).")
    if storage in _claimed or storage._attached_entities:
        raise ValueError(_SHARED)
    unused = [
        each
        for each in ("compression_fn", "decompression_fn")
        if hasattr(storage, each) and getattr(getattr(storage, each), "__self__", 0) is not storage
    ]
    if not type(storage).__module__.startswith("torchrl."):
        unused.append(f"methods of {name}")
    if unused:
        warnings.warn(
            f"the storage's {' and '.join(unused)} will not run, as steps are kept exactly, in a "
            "ring. Use codec= or a transform.",
            stacklevel=3,
        )
    device = getattr(storage, "device", None)
    is_on_disk = isinstance(storage, rl.LazyMemmapStorage) and not storage._scratch_dir_is_temp
    return StorageSettings(
        storage.max_size,
        None if device == "auto" else device,
        storage.scratch_dir if is_on_disk else None,
        storage.ndim,
    )


def claim_storage(storage: Any, buffer: Any) -> None:
    """It stays empty, so any later buffer on it, TorchRL's too, would miss our steps."""
    _claimed.add(storage)
    # This keeps it as long as the buffer, since dropping it may delete the ring's directory.
    weakref.finalize(buffer, _claimed.discard, storage)
    override(storage, attach=_attach)


def _attach(storage: Any, buffer: Any) -> None:
    if storage in _claimed:
        raise ValueError(_SHARED)
    type(storage).attach(storage, buffer)


def check_writer(writer: Any) -> None:
    writer = writer() if callable(writer) else writer
    if writer is None or writer is False:
        return
    if type(writer) not in (rl.RoundRobinWriter, rl.TensorDictRoundRobinWriter):
        raise TypeError(
            f"writer={type(writer).__name__} cannot be served, as a ring always replaces its "
            "oldest step. Leave it out."
        )
    if getattr(writer, "tracks_generations", False):
        raise TypeError("a writer's track_generations= cannot be served. Leave it out.")


def make_sampler(sampler: Any, prioritized: bool, given: dict[str, Any]) -> Any:
    given = {name: value for name, value in given.items() if value is not None}
    if sampler is not None and (prioritized or given):
        raise TypeError("give either sampler=, or prioritized=, alpha= and the like, not both.")
    if callable(sampler):
        sampler = sampler()
    if type(sampler) is rl.PrioritizedSampler:
        if sampler._max_priority_within_buffer:
            raise TypeError(
                "max_priority_within_buffer= cannot be served: a new step gets the largest "
                "priority ever given. Leave it out."
            )
        return RingSampler(sampler, sampler._eps, _reduction(sampler.reduction))
    if type(sampler) in (rl.RandomSampler, rl.SamplerWithoutReplacement, *_SLICE_SAMPLERS):
        return sampler
    if sampler is not None:
        raise TypeError(
            f"sampler={type(sampler).__name__} cannot be served. Use RandomSampler, "
            "SamplerWithoutReplacement, PrioritizedSampler or one of the slice samplers."
        )
    if not (prioritized or given):
        return rl.RandomSampler()
    given = {"alpha": 0.6, "beta": 0.4, "eps": 0.0, "reduction": "max"} | given
    alpha, beta, eps = (_options.real(name, given[name]) for name in ("alpha", "beta", "eps"))
    return RingSampler(SimpleNamespace(alpha=alpha, beta=beta), eps, _reduction(given["reduction"]))


def _reduction(name: Any) -> str:
    return _options.choice("reduction", name, _REDUCTIONS)
