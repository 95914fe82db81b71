"""This process: its forks, its callers, and what its exit means for its rings."""

import atexit
import contextlib
import hashlib
import itertools
import os
import sys
import threading
import time
import traceback
from types import CodeType

from . import _core, _options
from ._errors import Closed

# For each fork between the first import and this process: which of its parent's it was.
lineage: tuple[int, ...] = ()
STARTED = time.time()  # or soon after
_children = 0
_OURS = os.path.dirname(__file__) + os.sep, contextlib.__file__  # which wraps some of our functions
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


def rank() -> int:
    """This process's number in a torchrun job, or 0."""
    return _options.count("RANK", os.environ.get("RANK", 0), 0)


def callers_level() -> int:
    """The stacklevel at which a warning from the calling function names the user's line."""
    files = reversed([call.filename for call in traceback.extract_stack()[:-1]])
    return 1 + len(list(itertools.takewhile(lambda file: file.startswith(_OURS), files)))


def watch_exit() -> None:
    """Arrange, once, that rings are left properly however this process ends."""
    global _watching
    if _watching:
        return
    _watching = True
    from multiprocessing import util

    def arm(_: object = None) -> None:
        util.Finalize(None, _leave_child, exitpriority=-100)
        _watch_for_failure()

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


def _watch_for_failure() -> None:
    """From Python 3.12, multiprocessing frees a failed child's objects before any exit hook."""
    import multiprocessing

    if sys.version_info >= (3, 12) and multiprocessing.parent_process() is not None:
        run, monitoring = type(multiprocessing.current_process()).run.__code__, sys.monitoring

        def unwound(code: CodeType, _offset: int, error: BaseException) -> None:
            if code is run:
                _report_crash(error)

        # Those with no name of their own. A forked child has its parent's.
        for tool in (4, 3):
            if monitoring.get_tool(tool) is None:
                monitoring.use_tool_id(tool, "pixring")
            if monitoring.get_tool(tool) == "pixring":
                monitoring.register_callback(tool, monitoring.events.PY_UNWIND, unwound)
                monitoring.set_events(tool, monitoring.events.PY_UNWIND)
                return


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
