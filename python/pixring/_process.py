"""This process: its forks, its callers, and what its exit means for its rings."""

import atexit
import hashlib
import os
import sys
import threading

from . import _core
from ._errors import Closed

# For each fork between the first import and this process: which of its parent's it was.
lineage: tuple[int, ...] = ()
_children = 0
_watching = False


def _count_child() -> None:
    global _children
    _children += 1


def _become_child() -> None:
    global lineage, _children
    lineage, _children = (*lineage, _children), 0


os.register_at_fork(before=_count_child, after_in_child=_become_child)


def moment() -> tuple[int, int]:
    """For forks_since()."""
    return len(lineage), _children


def forks_since(then: tuple[int, int]) -> tuple[int, ...]:
    """This process's lineage from a moment in an ancestor, whatever that had forked before."""
    depth, children = then
    return (lineage[depth] - children, *lineage[depth + 1 :])


def digest(*parts: object) -> int:
    """64 bits that are the same in every process and every run."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=8).digest())


def callers_level() -> int:
    """The stacklevel at which a warning from the calling function names the user's line."""
    frame, level = sys._getframe(1), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("pixring."):
        frame, level = frame.f_back, level + 1
    return level


def watch_exit() -> None:
    """Arrange, once, that rings are left properly however this process ends."""
    global _watching
    if _watching:
        return
    _watching = True
    from multiprocessing import util

    _core.set_crash_probe(_child_has_failed)

    def arm(_: object = None) -> None:
        util.Finalize(None, _leave_child, exitpriority=-100)

    # multiprocessing forgets finalizers when a child starts, then runs these.
    util.register_after_fork(_core, arm)
    arm()
    atexit.register(lambda: _report_crash(getattr(sys, "last_value", None)))


def _report_crash(error: BaseException | None) -> None:
    """A process that ends with an exception has died, and its peers should not wait for it."""
    if isinstance(error, SystemExit) and error.code:
        error = error.__context__  # torch.multiprocessing.spawn turns exceptions into exits
    if isinstance(error, Exception) and not isinstance(error, Closed) and not hasattr(sys, "ps1"):
        _core.abandon()


def _child_has_failed() -> bool:
    """Asked when a writer, a loader or a ring that published is freed while open.

    Newer versions of multiprocessing free a failed child's objects before any exit hook runs, from
    the one frame that knows of the failure.
    """
    frame = sys._getframe().f_back
    if frame is None or frame.f_globals.get("__name__") != "multiprocessing.process":
        return False
    return bool(frame.f_locals.get("exitcode"))


def _leave_child() -> None:
    """Children of multiprocessing end with os._exit(), which skips the library's destructor."""
    import multiprocessing

    if multiprocessing.parent_process() is None:
        return
    main = threading.current_thread()
    running = [thread for thread in threading.enumerate() if not thread.daemon and thread != main]
    if not running:
        _report_crash(sys.exc_info()[1])
        _core.close_all()
        return

    def close_after_threads() -> None:
        for thread in running:
            thread.join()
        _core.close_all()

    threading.Thread(target=close_after_threads, name="pixring-exit", daemon=False).start()
