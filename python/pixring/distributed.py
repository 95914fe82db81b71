"""One ring on each node of a torchrun job, shared by that node's ranks."""

import os
from typing import Any

from . import _options
from ._create import MODES
from ._loader import Loader
from ._process import digest
from ._read_options import ReadOptions
from ._ring import Ring

__all__ = ["node_ring"]


def node_ring(observation_space: Any, action_space: Any, **options: Any) -> Ring:
    """This node's ring: the first of its ranks creates it, and the others open it.

    The options are Ring's, and must be the same in every rank. Loaders mix the rank into their
    `seed`, so ranks draw different samples. Outside torchrun the process is the only rank.
    """
    ranks_here = _number("LOCAL_WORLD_SIZE", 1)
    mode = MODES[_options.choice("mode", options.get("mode", "replay"), MODES)]
    if mode == "queue" and ranks_here > 1:
        raise ValueError(
            f"a queue has one consumer, and this node has {ranks_here} ranks. Give each rank a "
            "pixring.Ring(..., mode='queue') of its own."
        )
    if not _options.flag("exist_ok", options.pop("exist_ok", True)):
        raise ValueError("a node's ranks share its ring, so exist_ok cannot be False. Drop it.")
    if options.get("name") is None and _number("WORLD_SIZE", 1) > 1:
        options["name"] = _node_name()
    return _NodeRing(observation_space, action_space, exist_ok=True, **options)


class _NodeRing(Ring):
    def _read(self, options: ReadOptions, read: int, **native: Any) -> Loader:
        seed, rank = options.get("seed"), _number("RANK", 0)
        if seed is not None and rank:
            # Not seed + rank, under which runs with neighbouring seeds would share samples.
            seed = _options.count("seed", seed, -(2**63), 2**64 - 1) % 2**64
            options = {**options, "seed": digest(seed, rank)}
        return super()._read(options, read, **native)


def _number(variable: str, default: int) -> int:
    text = os.environ.get(variable, str(default))
    if not text.isdecimal():
        raise ValueError(f"{variable} is {text!r}. Set it to a whole number, as torchrun does.")
    return int(text)


def _node_name() -> str:
    """The same in all ranks of one node, and different for any other node, job or restart."""
    needed = ("RANK", "LOCAL_RANK", "MASTER_ADDR", "MASTER_PORT")
    if missing := [variable for variable in needed if variable not in os.environ]:
        raise ValueError(
            f"WORLD_SIZE is set but {', '.join(missing)} not, so the ranks of this node cannot be "
            "told from others. Start the job with torchrun, or pass name=."
        )
    job = ("MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT")
    node = _number("GROUP_RANK", _number("RANK", 0) - _number("LOCAL_RANK", 0))
    return f"torchrun-{digest(*map(os.environ.get, job)):016x}-node{node}"
