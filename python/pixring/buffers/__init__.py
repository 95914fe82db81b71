"""What the replay buffers for Stable-Baselines3 and TorchRL share."""

from ._saved import Spool

__all__ = ["Spool"]
