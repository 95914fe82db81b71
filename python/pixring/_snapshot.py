"""Drives a save or a load in short pieces, so that Ctrl-C works and a terminal shows progress."""

import sys
import time

from . import _core

_REDRAW_SECONDS = 0.1


def complete(transfer: _core.Snapshot, verb: str) -> None:
    terminal = sys.stderr if sys.stderr and sys.stderr.isatty() else None
    drawn_at = None
    more = True
    try:
        while more:
            more, done, total = transfer.advance()
            now = time.monotonic()
            if terminal and (not more or drawn_at is None or now - drawn_at >= _REDRAW_SECONDS):
                percent = 100 * done // max(total, done, 1) if more else 100
                sizes = f"{_core.format_size(done)} of {_core.format_size(total)}"
                print(f"\r{verb}: {percent}% ({sizes})\x1b[K", end="", file=terminal, flush=True)
                drawn_at = now
    finally:
        if drawn_at is not None:
            print(file=terminal, flush=True)
