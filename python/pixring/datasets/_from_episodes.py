"""The user's own episodes as a source. The first one sets the spaces, and the others must agree."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Unpack

import numpy as np

from ..ring._ring import Ring
from ..values import _nests
from ..values._convert import as_numpy
from ..values._nests import Path, dotted
from ..values._spaces import Array, text_like
from . import _filling, _signals
from ._filling import ImportOptions
from ._importer import NOTHING, SCALARS, Episodes, Source, import_source, measure, naming

# What other formats call it. As an extra alone, it would leave no end terminal.
_LIKE_TERMINATED = ("done", "dones", "terminal", "terminals", "terminations")


@_signals.stoppable()
def from_episodes(episodes: Iterable[Mapping[str, Any]], **options: Unpack[ImportOptions]) -> Ring:
    """A ring with every step of these episodes: a new one, or the one given as `into`.

    An episode is a dict of `obs`, `action`, and perhaps `reward`, `terminated`, `truncated` and
    extras. Each is an array with a time axis, or a dict or tuple of them. `obs` has one row more
    than `action`, or as many. `resize` is a height and a width, and the other options are Ring's.

    An episode that goes on after it is terminated or truncated is split there. Text gets room for
    four times the first episode's longest, and 256 bytes at least. In a new ring, a last
    observation that was repeated counts as outside the episode for `offsets`.

    The extras that an import adds are mutable, so steps written without them get zeros. Any that
    the dataset lacks, in `extras` or in `into`, must be mutable too. `into` keeps its metadata.
    Beside the ring, an import holds one episode in memory. If that may not fit in `into`, it is
    first written to a scratch ring, to find out.
    """
    _filling.check_options(options)
    if isinstance(episodes, Mapping) or not np.iterable(episodes):
        raise TypeError(f"episodes must be a list or an iterator of dicts, not {episodes!r:.80}.")
    steps = None
    if isinstance(episodes, list | tuple):
        steps = sum(measure(*each)[1] for each in enumerate(episodes))
    source = _led_by_first(enumerate(episodes), steps, options.get("into") is None)
    return import_source(source, options)


def _led_by_first(episodes: Iterator[tuple[int, Any]], steps: int | None, is_new: bool) -> Source:
    """The first episode that has steps gives the shapes and dtypes."""
    for number, first in episodes:
        _, length, repeats = measure(number, first)
        if length:
            break
    else:
        raise ValueError(NOTHING)
    for other in () if "terminated" in first else first.keys() & _LIKE_TERMINATED:
        raise ValueError(
            f"episode {number} has {other!r} but no 'terminated'. Rename it or, to keep it as an "
            "extra, give 'terminated' too."
        )

    def space(path: Path, rows: Any) -> Array:
        # The values of a list may differ in type, so its first does not speak for the others.
        some = rows if isinstance(rows, list) else rows[:1]
        if text := text_like(some):
            return text
        some = as_numpy(some, dotted(path))
        try:
            return Array(some.shape[1:], some.dtype)
        except (TypeError, ValueError) as error:
            raise type(error)(f"{dotted(path)}: {error}") from None

    with naming(number):
        spaces = {"action": {}} | _nests.pruned(
            space, {k: first[k] for k in first if k not in SCALARS}
        )
    metadata = {"final_obs": "repeated"} if repeats else {}
    others = _alike(episodes, spaces if is_new else {}, "reward" in first)
    return Source([itertools.chain(iter([(number, first)]), others)], spaces, metadata, steps)


def _alike(episodes: Episodes, guessed: Mapping[str, Any], has_reward: bool) -> Episodes:
    """Refuse what a writer would take: nobody chose the `guessed` spaces, or rewards of zero."""
    spaces = dict(_nests.walk(guessed))
    for number, episode in episodes:
        arrays, steps, _ = measure(number, episode)
        if not steps:
            continue
        with naming(number):
            if ("reward" in episode) != has_reward:
                raise ValueError(
                    f"it {'lacks' if has_reward else 'has'} ['reward'], unlike the first episode. "
                    "Give every episode the same keys."
                )
            for path, rows in arrays.items():
                if path in spaces and spaces[path].dtype.kind == "f":
                    _check_floats(dotted(path), rows, spaces[path])
        yield number, episode


def _check_floats(name: str, rows: Any, first: Array) -> None:
    if getattr(rows, "dtype", None) is not None and rows.dtype == first.dtype:
        return
    given = as_numpy(rows, name)
    with np.errstate(all="ignore"):
        is_rounded = given.dtype.kind == "f" and not np.array_equal(
            given.astype(first.dtype), given, equal_nan=True
        )
    # Pictures of floats mostly go up to 1, and those of bytes to 255.
    if is_rounded or (given.dtype == np.uint8 and len(first.shape) > 1):
        raise ValueError(
            f"{name} is {given.dtype.name}, and {first.dtype.name} in the first episode, so it "
            f"{'would be rounded' if is_rounded else 'may have another scale'}. Convert every "
            "episode to one dtype."
        )
