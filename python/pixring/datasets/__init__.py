"""Datasets in and out: episodes of arrays, Minari, LeRobot, and an episode as a video."""

import importlib
from typing import TYPE_CHECKING, Any

from .._adapter import needs
from ._from_episodes import from_episodes

if TYPE_CHECKING:
    from ._from_lerobot import from_lerobot
    from ._from_minari import from_minari
    from ._to_minari import to_minari
    from ._to_video import to_video

__all__ = ["from_episodes", "from_lerobot", "from_minari", "to_minari", "to_video"]


def __getattr__(name: str) -> Any:
    """Each other function needs only the extra that its name ends with."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with needs(name.partition("_")[2], f"{__name__}.{name}"):
        return getattr(importlib.import_module(f"{__name__}._{name}"), name)
