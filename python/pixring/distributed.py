"""One ring on each node of a torchrun job, shared by that node's ranks."""

import os
from typing import Any, Unpack

from ._process import digest
from .ring import _ring_options
from .ring._ring import Ring

__all__ = ["node_ring"]


@_ring_options.shows_shared_options
def node_ring(
    observation_space: Any, action_space: Any, **options: Unpack[_ring_options.RingOptions]
) -> Ring:
    """This node's ring: the first of its ranks creates it, and the others open it.

    The options are Ring's, and must be the same in every rank. Loaders mix the rank into their
    `seed`, so ranks draw different samples. Outside torchrun the process is the only rank.
    """
    ranks_here = _number("LOCAL_WORLD_SIZE", 1)
    mode = _ring_options.check_options({"mode": options.get("mode", "replay")})["mode"]
    if mode == "queue" and ranks_here > 1:
        raise ValueError(
            f"a queue has one consumer, and this node has {ranks_here} ranks. Give each rank a "
            "pixring.Ring(..., mode='queue') of its own."
        )
    if ranks_here > _ring_options.DEFAULTS["streams"]:
        options.setdefault("streams", ranks_here)
    if options.get("name") is None and _number("WORLD_SIZE", 1) > 1:
        options["name"] = _node_name()
    return Ring(observation_space, action_space, **_ring_options.shared(options))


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
