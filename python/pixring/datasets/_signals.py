"""Ctrl-C, SIGTERM and SIGHUP stop an import or an export, which then removes what it half wrote.

A handler's exception is not enough: Python drops one that is raised in a finaliser, and h5py runs
many. So it is also kept, and raised again at the next check().
"""

import contextlib
import signal
import sys
import threading
from collections.abc import Iterator
from typing import Any

_STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class _Watch:
    def __init__(self, is_program: bool) -> None:
        found = {number: signal.getsignal(number) for number in _STOPS}
        self.handlers = {n: h for n, h in found.items() if h not in (None, signal.SIG_IGN)}
        self.other_hook = sys.unraisablehook
        self.is_program = is_program
        self.is_committed = False
        self.held: list[int] | None = None
        self.stop: BaseException | None = None
        self.owed: list[int] = []  # signals to deliver once the handlers are back

    def handle(self, number: int, frame: Any) -> None:
        handler = self.handlers[signal.Signals(number)]
        if self.is_committed or self.held is not None:
            (self.owed if self.held is None else self.held).append(number)
            return
        try:
            if self.is_program or not callable(handler):
                self.owed.append(number)
                sys.exit(128 + number)
            handler(number, frame)
        except BaseException as stop:
            self.stop = stop
            raise

    def hook(self, dropped: Any) -> None:
        if dropped.exc_value is not self.stop:
            self.other_hook(dropped)


_current = threading.local()


@contextlib.contextmanager
def stoppable(is_program: bool = False) -> Iterator[None]:
    """The caller's handlers keep their effect. A program exits with 128 plus the signal instead."""
    if hasattr(_current, "watch") or threading.current_thread() is not threading.main_thread():
        yield
        return
    watch = _current.watch = _Watch(is_program)
    try:
        sys.unraisablehook = watch.hook
        for number in watch.handlers:
            signal.signal(number, watch.handle)
        yield
    except Exception:
        check()  # a library may have turned the stop into an error of its own
        raise
    finally:
        del _current.watch
        sys.unraisablehook = watch.other_hook
        for number, handler in watch.handlers.items():
            signal.signal(number, signal.SIG_IGN if is_program else handler)
        for owed in watch.owed:
            signal.raise_signal(owed)


def check() -> None:
    watch = getattr(_current, "watch", None)
    if watch and watch.stop:
        raise watch.stop


@contextlib.contextmanager
def held() -> Iterator[None]:
    """Signals wait for the end of this block."""
    check()
    watch = getattr(_current, "watch", None) or _Watch(is_program=False)
    numbers = watch.held = list[int]()
    try:
        yield
    finally:
        watch.held = None
        for number in numbers:
            signal.raise_signal(number)


def commit() -> None:
    """The last chance to stop. From here on, signals wait for the end of the outermost block."""
    if watch := getattr(_current, "watch", None):
        watch.is_committed = True
    check()
