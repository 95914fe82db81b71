"""The progress bar of whatever takes long. It is drawn only on a terminal."""

import math
import sys
import time
from collections.abc import Callable
from typing import Self

_REDRAW_SECONDS = 0.1
_WIDTH = 20


class Bar:
    """A context manager. `amount` writes a count of the work, which by default is in steps."""

    def __init__(
        self, verb: str, total: int = 0, amount: Callable[[int], str] = "{:,} steps".format
    ) -> None:
        self.done, self.total = 0, total
        self._verb, self._amount = verb, amount
        self._terminal = sys.stderr if sys.stderr and sys.stderr.isatty() else None
        self._drawn_at = -math.inf

    def update(self, more: int = 1) -> None:
        self.done += more
        if self._terminal and time.monotonic() - self._drawn_at >= _REDRAW_SECONDS:
            self._draw(self.done / max(self.total, self.done, 1), "")

    def _draw(self, share: float, end: str) -> None:
        filled = ("#" * round(share * _WIDTH)).ljust(_WIDTH, ".")
        amounts = f"{self._amount(self.done)} of {self._amount(self.total)}"
        line = f"\r{self._verb}: {int(100 * share)}% [{filled}] {amounts}\x1b[K"
        if not self.total:  # it is not known
            line = f"\r{self._verb}: {self._amount(self.done)}\x1b[K"
        print(line, end=end, file=self._terminal, flush=True)
        self._drawn_at = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *details: object) -> None:
        if self._terminal:
            self._draw(self.done / max(self.total, self.done, 1) if failure else 1, "\n")
