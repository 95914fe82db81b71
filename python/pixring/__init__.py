"""The data path for reinforcement learning from pixels.

Collectors write steps into a Ring in shared memory, and learners read batches from it.
"""

import importlib
from types import ModuleType

from . import _released
from ._core import VERSION as _VERSION
from ._errors import Closed, Corrupt, Deadlock, Error, Full, WriterDied
from .read._batch import Batch, Request
from .read._loader import Loader, Server
from .read._mix import Mix, mix
from .ring._ring import Ring, connect
from .ring._writer import VectorWriter, Writer
from .values._spaces import Array, Text
from .workers._collectors import Collectors

__version__: str = _VERSION

_released.provide_names()

__all__ = [
    "Array",
    "Batch",
    "Closed",
    "Collectors",
    "Corrupt",
    "Deadlock",
    "Error",
    "Full",
    "Loader",
    "Mix",
    "Request",
    "Ring",
    "Server",
    "Text",
    "VectorWriter",
    "Writer",
    "WriterDied",
    "connect",
    "mix",
]


def __getattr__(name: str) -> ModuleType:
    """Import an adapter, and the library that it adapts, only when it is first used."""
    if name in ("datasets", "distributed", "gymnasium", "lerobot", "ray", "sb3", "torchrl"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
