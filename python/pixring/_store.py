"""The collector's imports, until they name buffers/."""

from .buffers._store import Steps, choose_device

__all__ = ["Steps", "choose_device"]
