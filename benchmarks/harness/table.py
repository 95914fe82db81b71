"""The words in which cases.py is written."""

from dataclasses import dataclass, field, replace
from typing import Any, Self


@dataclass(frozen=True)
class Entry:
    """One side's part in a case: `sides.FACTORY(**options).METHOD(**arguments)`."""

    name: str  # entries of one name are its settings, and the fastest goes on to the rounds
    factory: str
    options: dict[str, Any] = field(default_factory=dict)
    method: str = ""
    arguments: dict[str, Any] = field(default_factory=dict)
    place: str = ""  # an argument of benchmarks/python, where this Python will not do
    build: str = ""  # PIXRING_AGAINST, for another pixring than this one
    simd: str = ""  # PIXRING_SIMD
    wall: bool = False  # it uses several CPUs, so its case takes wall time

    def __call__(self, method: str, **arguments: Any) -> Self:
        return replace(self, method=method, arguments=arguments)

    def but(self, **changes: Any) -> Self:
        return replace(self, **changes)

    @property
    def side(self) -> str:
        """Entries that agree on this share a process."""
        return repr((self.factory, self.options, self.place, self.build, self.simd))


@dataclass
class Case:
    """The ratio is the best of `ours` to the best of `peers`. Above 1, pixring is ahead."""

    name: str  # "TABLE: ROW" on the performance page
    ours: list[Entry]
    peers: list[Entry]
    target: float | None = None  # the least ratio
    others: list[Entry] = field(default_factory=list)  # measured beside them, and not judged
    unit: str = "a second"  # or "bytes", of which fewer are better, or "steps", or "dB"
    quick: bool = True
    seconds: float = 0  # of a turn, where the usual is too short

    @property
    def entries(self) -> list[Entry]:
        return [*self.ours, *self.peers, *self.others]

    @property
    def wall(self) -> bool:
        return self.unit == "a second" and any(entry.wall for entry in self.entries)
