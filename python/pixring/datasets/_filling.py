"""What the imports share: a new ring that gets every step, or is removed."""

import contextlib
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from .. import _core, _options, _progress
from .._errors import Full
from ..ring import _ring_options
from ..ring._ring import Ring
from ..values import _notes
from . import _signals
from ._faults import cannot_hold


class Filler:
    """Writes episodes, and makes sure that no step is evicted."""

    def __init__(self, ring: Ring, steps: int, bar: _progress.Bar) -> None:
        self.ring, self._steps, self._bar = ring, steps, bar
        self.writer = ring.writer(timeout=0)

    def step(self, *step: Any, extras: Mapping[str, Any]) -> None:
        _signals.check()
        written = self.writer.step(*step, **extras) + 1
        self._bar.update()
        if len(self.ring) < written:
            used = self.ring.stats()["bytes_reserved"]
            remedy = "Make room on its disk" if self.ring.path else "Give more memory= or a path="
            raise Full(
                f"the ring's space ran out after {written:,} of the dataset's {self._steps:,} "
                f"steps, which need about {_core.format_size(used * self._steps // written)}. "
                f"{remedy}, or store less with codec='zstd' or max_error."
            )


def check_options(options: Mapping[str, Any]) -> None:
    """What can be refused before the dataset is opened."""
    known = ["episodes", "exclude", *_ring_options.RingOptions.__annotations__]
    _ring_options.refuse_unknown(options, known, "an option of an import")
    if options.get("exist_ok") or str(options.get("mode", "replay")).lower() != "replay":
        raise ValueError("an import makes a new replay ring. Leave out exist_ok= and mode=.")


@contextlib.contextmanager
def filling(
    spaces: tuple[Any, Any],
    extras: Mapping[str, Any],
    metadata: Mapping[str, Any],
    steps: int,
    options: Mapping[str, Any],
) -> Iterator[Filler]:
    """`options` are the user's, for Ring. Their extras and metadata are added to the dataset's."""
    options = dict(options)
    if not steps:
        raise ValueError("there is no step to import. Choose a dataset, or episodes, with some.")
    capacity = options.get("capacity")
    if capacity is None and options.get("memory") is None:
        # The ring will be full, so its blocks are sized for the one writer that fills it.
        options = {"streams": 1} | options | {"capacity": steps}
    elif (
        capacity is not None and _options.count("capacity", capacity, 1, _options.INT64_MAX) < steps
    ):
        raise ValueError(
            f"capacity={capacity} cannot hold the dataset's {steps:,} steps. Raise it, "
            "or leave it out."
        )
    for name, own in (("extras", extras), ("metadata", metadata)):
        given = options.get(name) or {}
        if not isinstance(given, Mapping):
            raise TypeError(f"{name} must be a dict, not {given!r:.80}.")
        for key in own.keys() & given.keys():
            raise ValueError(f"the dataset has {name}[{key!r}] itself. Choose another name.")
        options[name] = {**own, **given}
    ring = Ring(*spaces, **options)
    try:
        for name in ring.extras.keys() - extras.keys() - {*ring.mutable}:
            raise ValueError(
                f"the dataset has no values for the extra {name!r}. Give mutable=[{name!r}], so "
                "that it starts at zero."
            )
        with _progress.Bar("importing", steps) as bar:
            filler = Filler(ring, steps, bar)
            with filler.writer:
                yield filler
        _signals.check()
    except BaseException:
        with ring:
            _core.remove_ring(ring.name)
        raise


def check_metadata(metadata: Mapping[str, Any], optional: Collection[str]) -> None:
    """Refuse metadata that does not fit, naming the largest of the parts that can be left out."""
    try:
        _notes.add("{}" + " " * 8192, metadata, ())  # the spaces stand for the ring's own record
    except (TypeError, ValueError) as error:
        present = [name for name in optional if name in metadata]
        if not present:
            raise
        largest = max(present, key=lambda name: len(repr(metadata[name])))
        raise cannot_hold({largest: f"as {str(error).split('. ')[0]}"}) from None
