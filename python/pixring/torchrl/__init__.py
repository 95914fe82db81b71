"""A replay buffer and a multi-process collector that take the place of TorchRL's."""

from .. import _adapter

with _adapter.needs("torchrl"):
    import torchrl
    from packaging.version import Version

    # A build from source may have no version.
    if torchrl.__version__ and Version(torchrl.__version__).release < (0, 13):
        raise ImportError(
            f"pixring.torchrl needs TorchRL 0.13 or newer, and this is {torchrl.__version__}. "
            "Run: pip install 'pixring[torchrl]'"
        )
    from ._buffer import ReplayBuffer
    from ._collector import Collector

__all__ = ["Collector", "ReplayBuffer"]
