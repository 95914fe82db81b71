"""The whole episodes of a ring, for the exports."""

from typing import Any

from ..read._loader import Loader
from ..ring._ring import Ring


def episodes_of(ring: Ring, **options: Any) -> Loader:
    if not isinstance(ring, Ring):
        raise TypeError(f"ring must be a pixring.Ring, not {ring!r:.80}. Ring.load() reads a file.")
    if ring.stats()["mode"] != "replay":
        raise ValueError("reading a queue would consume its steps. Export a replay ring.")
    return ring.episodes(**options)


def none_held(ring: Ring) -> ValueError:
    return ValueError(
        f"the ring holds no whole episode among its {len(ring):,} steps. Let one end, or raise "
        "the ring's size so that one fits."
    )
