"""The ring that an import fills: a new one, which is removed if it fails, or one of the user's."""

import contextlib
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from .. import _core, _options
from .._errors import Full
from ..ring import _ring_options
from ..ring._ring import Ring, attachment_of, wrap
from ..ring._writer import Writer
from ..values import _notes
from ..values._attachment import Attachment
from . import _signals
from ._faults import cannot_hold

_UNKNOWN_STEPS = 10**7  # the capacity for an iterator. Memory is taken only as steps need it


class ImportOptions(_ring_options.RingOptions, total=False):
    into: Ring | None
    resize: tuple[int, int] | str | Mapping[Any, Any] | None


def check_options(options: Mapping[str, Any], *own: str) -> None:
    """What can be refused before the dataset is opened. `own` are the caller's other options."""
    known = [*own, *ImportOptions.__annotations__]
    _ring_options.refuse_unknown(options, known, "an option of an import")
    if options.get("exist_ok") or str(options.get("mode", "replay")).lower() != "replay":
        raise ValueError(
            "an import makes a new replay ring. Leave out exist_ok= and mode=, or give into=."
        )
    if (into := options.get("into")) is None:
        return
    if not isinstance(into, Ring):
        raise TypeError(f"into must be a pixring.Ring, not {into!r:.80}.")
    if into.stats()["mode"] != "replay":
        raise ValueError("into is a queue, whose steps are read only once. Give a replay ring.")
    for name in options.keys() - {"into", "resize"}:
        raise ValueError(f"{name}= is for a new ring, and into= has its own. Leave one out.")


@contextlib.contextmanager
def new_ring(
    spaces: Mapping[str, Any],
    metadata: Mapping[str, Any],
    steps: int | None,
    writers: int,
    options: Mapping[str, Any],
) -> Iterator[Ring]:
    """`options` are the user's. Their extras and metadata are added to the dataset's."""
    options, extras = dict(options), dict(spaces)
    observation, action = extras.pop("obs"), extras.pop("action")
    if options.get("capacity") is None and options.get("memory") is None:
        # A ring that will be full has its blocks sized for the writers that fill it.
        options = ({"streams": writers} if steps else {}) | options
        options["capacity"] = steps or _UNKNOWN_STEPS
    elif (given := options.get("capacity")) is not None:
        capacity = _options.count("capacity", given, 1, _options.INT64_MAX)
        if steps and capacity < steps:
            raise ValueError(
                f"capacity={given} cannot hold the dataset's {steps:,} steps. Raise it, "
                "or leave it out."
            )
    for name, own in (("extras", extras), ("metadata", metadata)):
        more = options.get(name) or {}
        if not isinstance(more, Mapping):
            raise TypeError(f"{name} must be a dict, not {more!r:.80}.")
        for key in own.keys() & more.keys():
            raise ValueError(f"the dataset has {name}[{key!r}] itself. Choose another name.")
        options[name] = {**own, **more}
    # A mutable extra is zero where it is left out, so collectors can go on writing.
    mutable: Any = () if options.get("mutable") is None else options["mutable"]
    with contextlib.suppress(TypeError):  # Ring says what is wrong with it
        options["mutable"] = mutable if isinstance(mutable, str) else [*mutable, *extras]
    ring = Ring(observation, action, **options)
    try:
        yield ring
        _signals.check()
    except BaseException:
        with ring:
            _core.remove_ring(ring.name)
        raise


def check_capacity(ring: Ring, capacity: int, steps: int) -> None:
    """Before steps are added to a ring, so that they evict none."""
    if (held := len(ring)) + steps > capacity:
        raise Full(
            f"the ring has no room for {steps:,} more steps: it holds {held:,} of {capacity:,}. An "
            "import evicts nothing, so make the ring with a larger capacity=."
        )


def check_memory(ring: Ring, writer: Writer, steps: int, write: Callable[[Writer], object]) -> None:
    """Before `writer` appends an episode. If it may not fit, `write` tries it in a scratch ring."""
    handle = attachment_of(ring).handle
    if _has_room(handle, steps):
        return
    with wrap(Ring, Attachment(handle.trial(steps))) as ring_of_trial:
        with ring_of_trial.writer() as other:
            write(other)
        trial = attachment_of(ring_of_trial).handle
        handle.check_room(steps, trial)
        # Only a new block makes the cost certain, but it wastes the rest of the open one.
        writer._start_afresh(not _has_room(handle, 2 * steps, trial))  # noqa: SLF001


def _has_room(handle: _core.Ring, steps: int, *trial: _core.Ring) -> bool:
    with contextlib.suppress(Full):
        handle.check_room(steps, *trial)
        return True
    return False


def ran_out(ring: Ring, written: int, steps: int | None) -> Full:
    """A step was evicted all the same: what frames cost is known only once they are stored."""
    remedy = "Make room on its disk" if ring.path else "Give more memory= or a path="
    need = ring.stats()["bytes_reserved"] * (steps or 0) // written
    whole = (
        f"of the dataset's {steps:,} steps, which need about {_core.format_size(need)}"
        if steps
        else "steps"
    )
    return Full(
        f"the ring's space ran out after {written:,} {whole}, and it lost its oldest. {remedy}, or "
        "store less with resize=, quality=, max_error= or codec='zstd'."
    )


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
