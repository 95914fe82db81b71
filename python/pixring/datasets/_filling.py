"""What the imports share: a new ring that gets every step, or is removed."""

import contextlib
import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from .. import _core, _options
from .._errors import Corrupt, Full
from ..ring._ring import Ring
from ..values import _notes
from . import _progress


class Filler:
    """Writes episodes, and makes sure that no step is evicted."""

    def __init__(self, ring: Ring, steps: int, bar: Any) -> None:
        self.ring, self._steps, self._bar = ring, steps, bar
        self.writer = ring.writer(timeout=0)

    def step(self, *step: Any, extras: Mapping[str, Any]) -> None:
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
    if options.get("exist_ok") or options.get("mode", "replay") != "replay":
        raise ValueError("an import makes a new replay ring. Leave out exist_ok= and mode=.")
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
        with _progress.bar("importing", steps) as bar:
            filler = Filler(ring, steps, bar)
            with filler.writer:
                yield filler
    except BaseException:
        with ring:
            _core.remove_ring(ring.name)
        raise


class Exclusions:
    """The parts of a dataset that the user leaves out. A name also covers those under it."""

    def __init__(
        self, exclude: str | Iterable[str], known: Collection[str], unlisted: str = ""
    ) -> None:
        """Names under `unlisted` need not be known."""
        self._names = [exclude] if isinstance(exclude, str) else list(exclude)
        for name in self._names:
            if not (self._covers(unlisted, name) or any(self._covers(name, k) for k in known)):
                raise ValueError(
                    f"exclude names {name!r}, which the dataset lacks. It has {sorted(known)}."
                )
        # "action" may be a feature of its own, beside "action.gripper".
        self._groups = [name for name in self._names if name not in known]

    @staticmethod
    def _covers(name: str, part: str) -> bool:
        return part == name or part.startswith(f"{name}.")

    def __contains__(self, part: str) -> bool:
        return part in self._names or any(self._covers(name, part) for name in self._groups)


def cannot_hold(reasons: Mapping[str, str]) -> ValueError:
    listed = "; ".join(f"{name!r}, {reason}" for name, reason in reasons.items())
    return ValueError(
        f"a ring cannot hold {listed}. Leave {'them' if len(reasons) > 1 else 'it'} out with "
        f"exclude={list(reasons)} (--exclude on the command line)."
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


def damaged(path: Path, problem: str, episode: int | None = None) -> Corrupt:
    where = "" if episode is None else f"episode {episode} in "
    return Corrupt(
        f"cannot read {where}{str(path)!r}: {problem.rstrip('.')}. Download or record the dataset "
        "again."
    )


@contextlib.contextmanager
def reading(path: Path, episode: int | None = None) -> Iterator[None]:
    """Around a library that parses `path`: each has many ways to say that a file is bad."""
    try:
        yield
    except (ImportError, MemoryError, PermissionError, Corrupt):
        raise
    except FileNotFoundError as error:
        raise damaged(path, "it is missing", episode) from error
    except json.JSONDecodeError as error:
        raise damaged(path, f"it is not JSON ({error})", episode) from error
    except KeyError as error:
        raise damaged(path, f"an entry is missing ({error!s:.200})", episode) from error
    except Exception as error:
        raise damaged(path, f"{str(error) or type(error).__name__!s:.300}", episode) from error


def read_json(path: Path) -> dict[str, Any]:
    """NaN and Infinity, which Python writes but JSON lacks, become None."""
    with reading(path):
        value = json.loads(path.read_bytes(), parse_constant=lambda _: None)
    if not isinstance(value, dict):
        raise damaged(path, "it is not a JSON object")
    return value
