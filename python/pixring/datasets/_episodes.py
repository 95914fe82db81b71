"""The whole episodes of a ring, for the exports."""

import math
from collections.abc import Iterator
from typing import Any

from ..read._loader import Loader
from ..ring._ring import Ring
from ..values import _nests
from ..values._convert import AnyArray
from ..values._spaces import Text
from . import _signals

_CHUNK_BYTES = 16 * 2**20


def episodes_of(ring: Ring) -> Loader:
    """Batches of nothing but indices, so that a long episode can be read in chunks."""
    if not isinstance(ring, Ring):
        raise TypeError(f"ring must be a pixring.Ring, not {ring!r:.80}. Ring.load() reads a file.")
    if ring.stats()["mode"] != "replay":
        raise ValueError("reading a queue would consume its steps. Export a replay ring.")
    return ring.episodes(fields=["index"])


def none_held(ring: Ring) -> ValueError:
    return ValueError(
        f"the ring holds no whole episode among its {len(ring):,} steps. Let one end, or raise "
        "the ring's size so that one fits."
    )


def step_bytes(spaces: Any) -> int:
    return sum(
        array.max_bytes
        if isinstance(array, Text)
        else math.prod(array.shape) * array.dtype.itemsize
        for array in _nests.leaves(spaces)
    )


def chunks(index: AnyArray, bytes_a_step: int) -> Iterator[tuple[int, AnyArray]]:
    """Parts of an episode that are small enough to hold, each with its place."""
    steps = max(_CHUNK_BYTES // max(bytes_a_step, 1), 1)
    for start in range(0, len(index), steps):
        _signals.check()
        yield start, index[start : start + steps]
