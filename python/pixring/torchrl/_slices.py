"""TorchRL's slice samplers run as they are, on a copy of the steps' flags and ids alone."""

from typing import Any

import numpy as np
from torchrl import data as rl

from ._overrides import override
from ._storage import RingStorage


def serve(sampler: Any) -> None:
    """On the ring's own storage, a sampler would decode every frame to find the episodes."""
    methods: dict[str, Any] = {"sample": _sample, "mark_update": _mark_update}
    if hasattr(sampler, "_sampleable_count"):  # an older TorchRL has none
        methods["_sampleable_count"] = _sampleable_count
    override(sampler, **methods)


def _sample(sampler: Any, storage: Any, batch_size: int) -> Any:
    index, info = type(sampler).sample(sampler, _outline(sampler, storage), batch_size)
    if isinstance(storage, RingStorage) and storage.rows:
        time, row = index
        index = (time * storage.rows + row,)
    return index, info


def _mark_update(sampler: Any, index: Any, *, storage: Any = None) -> None:
    type(sampler).mark_update(sampler, index, storage=_outline(sampler, storage))


def _sampleable_count(sampler: Any, storage: Any, batch_size: int) -> Any:
    outline = _outline(sampler, storage) if len(storage) else storage
    return type(sampler)._sampleable_count(sampler, outline, batch_size)  # noqa: SLF001


def _outline(sampler: Any, storage: Any) -> Any:
    """A TorchRL storage with the one-number keys of each step, at the position that it has."""
    if not isinstance(storage, RingStorage):
        return storage
    head, held, rows = storage.filled().head, len(storage), storage.rows
    size = held if storage._is_full else storage.max_size  # noqa: SLF001
    # Once memory has run out, every position moves at each write.
    moved = size != storage.max_size
    if moved and (rows or isinstance(sampler, rl.PrioritizedSampler)):
        raise RuntimeError(
            f"memory ran out at {held} steps, so this sampler cannot find its slices. Lower the "
            "capacity, or give the buffer more memory."
        )
    if rows and isinstance(sampler, rl.PrioritizedSampler):
        raise TypeError(
            "a PrioritizedSliceSampler cannot be served with [envs, T] batches. Extend a new "
            "buffer with whole trajectories, or use Ring.sequences(prioritized=True)."
        )
    outline, known = storage.outline or (None, 0)
    if known == head:
        return outline
    tickets = np.arange(max(0 if moved else known, head - held), head)
    positions, marks = storage.positions(tickets), storage.marks(tickets, sampler.traj_key)
    if rows:
        positions, marks = positions[::rows] // rows, marks.reshape(-1, rows)
    if moved:
        outline = rl.TensorStorage(marks.clone())
    elif outline is None:
        outline = rl.LazyTensorStorage(size, ndim=marks.ndim)
    outline.set(positions, marks)
    storage.outline = outline, head
    return outline
