"""A replay buffer and a multi-process collector that take the place of TorchRL's."""

from .. import _adapter, _released

with _adapter.needs("torchrl"):
    from ._buffer import UNCOLLATED, ReplayBuffer
    from ._collector import Collector
    from ._storage import RingSampler, RingStorage, RingWriter

_released.provide_torchrl_names(
    UNCOLLATED, RingSampler=RingSampler, RingStorage=RingStorage, RingWriter=RingWriter
)

__all__ = ["Collector", "ReplayBuffer", "RingSampler", "RingStorage", "RingWriter"]
