"""A replay buffer and a multi-process collector that take the place of TorchRL's."""

from .. import _adapter

with _adapter.needs("torchrl"):
    from ._buffer import ReplayBuffer
    from ._collector import Collector

__all__ = ["Collector", "ReplayBuffer"]
