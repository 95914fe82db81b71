"""What a worker was doing when it ended: a number, and where it crashed or hung.

Each has a page of its pool's file. With no pool to read them, the words are printed.
"""

import contextlib
import faulthandler
import mmap
import os
import struct
import sys
import threading
import traceback
from collections.abc import Iterator

from .. import _core
from .._errors import Closed

PAGE_BYTES = 64 << 10
# The number is that of the environment that is being stepped, or one of these.
NOTHING, CLOSING, CLOSED = -1, -2, -3
_FAILED_CLOSE_SECONDS = 10
_NUMBER = struct.Struct("q")

page: mmap.mmap | bytearray = bytearray(_NUMBER.pack(NOTHING))
_words = 2


def leave_in(file: int, rank: int) -> None:
    """In the worker."""
    global page, _words
    page = mmap.mmap(file, PAGE_BYTES, offset=rank * PAGE_BYTES)
    _words = os.open(f"/proc/self/fd/{file}", os.O_WRONLY)  # with a position of its own
    os.lseek(_words, rank * PAGE_BYTES + _NUMBER.size, os.SEEK_SET)
    faulthandler.enable(_words, all_threads=False)
    _answer_signal()


def _answer_signal() -> None:
    faulthandler.register(_core.LAST_WORDS_SIGNAL, _words, all_threads=False, chain=True)


def doing() -> int:
    return int(_NUMBER.unpack_from(page)[0])


def note(number: int) -> None:
    _NUMBER.pack_into(page, 0, number)


@contextlib.contextmanager
def closing() -> Iterator[None]:
    """Whoever stops this worker waits for this. After a failure nobody does, so it is timed."""
    note(CLOSING)
    failure = sys.exception()
    is_timed = isinstance(page, mmap.mmap) and not isinstance(failure, Closed | None)
    if is_timed:
        os.write(_words, traceback.format_exc().encode(errors="replace")[: PAGE_BYTES // 2])
        faulthandler.dump_traceback_later(_FAILED_CLOSE_SECONDS, file=_words, exit=True)
    try:
        yield
    finally:
        if is_timed:
            faulthandler.cancel_dump_traceback_later()
        note(CLOSED)


@contextlib.contextmanager
def ending_a_hang(board: _core.Board, timeout: float) -> Iterator[None]:
    """Watch this thread's stepper from within the process, and end the process if it hangs."""
    _answer_signal()
    done, finish = os.pipe()
    words = f"An environment hung for more than timeout={timeout:g} s."
    arguments = 0, timeout, done, done, words, _words, threading.get_ident()
    thread = threading.Thread(target=board.watch, args=arguments, daemon=True)
    thread.start()
    try:
        yield
    finally:
        os.write(finish, b"\0")
        thread.join()
        os.close(done)
        os.close(finish)


def clear(file: int, rank: int) -> None:
    """This and read() are for the parent."""
    used = len(read(file, rank)[1])
    os.pwrite(file, _NUMBER.pack(NOTHING) + bytes(used), rank * PAGE_BYTES)


def read(file: int, rank: int) -> tuple[int, bytes]:
    found = os.pread(file, PAGE_BYTES, rank * PAGE_BYTES)
    return _NUMBER.unpack_from(found)[0], found[_NUMBER.size :].rstrip(b"\0")
