"""Where a collector was when it crashed or hung. With no supervisor to read it, it is printed."""

import contextlib
import faulthandler
import os
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from multiprocessing.connection import Connection
from typing import NoReturn

_PIPE_BYTES = 64 << 10
_CHECKS_PER_TIMEOUT = 8
_pipe: Connection | None = None


def send_to(pipe: Connection) -> None:
    global _pipe
    _pipe = pipe
    os.set_blocking(pipe.fileno(), False)  # nobody reads it until this process has died
    faulthandler.enable(pipe.fileno(), all_threads=False)


def read(pipe: Connection) -> str:
    return os.read(pipe.fileno(), _PIPE_BYTES).decode(errors="replace") if pipe.poll() else ""


class Watchdog:
    """Ends this process if a call outlasts the timeout, since a hung call cannot be interrupted."""

    began: float | None = None  # when the call in progress did

    @contextlib.contextmanager
    def watching(self, timeout: float | None) -> Iterator[None]:
        if timeout is None:
            yield
            return
        done = threading.Event()
        arguments = timeout, done, threading.get_ident()
        thread = threading.Thread(target=self._watch, args=arguments, daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    def _watch(self, timeout: float, done: threading.Event, watched: int) -> None:
        file, period = _pipe.fileno() if _pipe else 2, timeout / _CHECKS_PER_TIMEOUT
        while not done.is_set():
            # A call that holds the GIL stops this thread too, and then this timer runs out.
            faulthandler.dump_traceback_later(timeout + max(period, 1), file=file, exit=True)
            began = self.began
            if began is not None and time.monotonic() - began > timeout:
                _die(file, timeout, watched)
            done.wait(period)
        faulthandler.cancel_dump_traceback_later()


def _die(file: int, timeout: float, watched: int) -> NoReturn:
    frame = sys._current_frames()[watched]  # noqa: SLF001
    stack = "".join(traceback.format_stack(frame))
    text = f"An environment hung for more than timeout={timeout:g} s, at:\n{stack}"
    try:
        os.write(file, text.encode(errors="replace"))
    finally:
        os._exit(1)
