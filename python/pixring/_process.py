"""What fork and exit mean for this process's rings."""

import atexit
import os
import sys
import threading

from . import _core
from ._errors import Closed

forks = 0  # between the first import and this process
_watching = False


def _count_fork() -> None:
    global forks
    forks += 1


os.register_at_fork(after_in_child=_count_fork)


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
