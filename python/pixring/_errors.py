"""pixring's exceptions, and how the extension reports failures and long waits."""

import errno
import logging

LONG_WAIT_SECONDS = 30.0


class Error(Exception):
    """The base of pixring's own exceptions."""

    __module__ = "pixring"


class Closed(Error):
    """The ring was shut down, or the server or queue consumer being waited for died."""

    __module__ = "pixring"


class Full(Error):
    """The ring is too small for what is asked of it. The message names the size needed."""

    __module__ = "pixring"


class Corrupt(Error):
    """A ring or snapshot is cut, damaged, foreign, or in a newer format."""

    __module__ = "pixring"


class WriterDied(Error):
    """A read must wait, but the last writer died and nothing is restarting it."""

    __module__ = "pixring"


class Deadlock(Error):
    """Only the calling thread could end this wait. It is raised after half a second."""

    __module__ = "pixring"


class ClosedHandle(Closed, ValueError):
    """Use after close(). It ends a collector's loop, and is a ValueError as it is for files."""


_BY_CODE: dict[int, type[Exception]] = {
    errno.EINVAL: ValueError,
    errno.ERANGE: IndexError,
    errno.ETIMEDOUT: TimeoutError,
    errno.ENODATA: StopIteration,
    errno.ESHUTDOWN: Closed,
    errno.ENOBUFS: Full,
    errno.EBADMSG: Corrupt,
    errno.EOWNERDEAD: WriterDied,
    errno.EDEADLK: Deadlock,
    0: ClosedHandle,  # the extension's own failure, which no code of the library means
}


def exception_for(code: int, message: str) -> Exception:
    """Called by the extension for every failure."""
    kind = _BY_CODE.get(code)
    return kind(message) if kind else OSError(code, message)


def log_if_long(waited: float, message: str) -> bool:
    """Called by the extension during a wait, until it returns True."""
    if is_long := waited >= LONG_WAIT_SECONDS:
        logging.getLogger("pixring").warning("still waiting after %.0f s: %s", waited, message)
    return is_long
