"""What the local and the Ray Collectors share: restarts, results, failures and the end of a run."""

import contextlib
import logging
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from multiprocessing import util
from typing import Any, NamedTuple, Self

from .. import _options
from .._errors import Closed, WriterDied
from ..ring._ring import Ring, attachment_of
from ._restarts import Restarts
from ._seeds import Seeds

SLICE = 0.2  # seconds between checks for the end of the run
_MAX_COLLECTORS = 4096

log = logging.getLogger("pixring")


class Task(NamedTuple):
    collect: Callable[..., Any]
    args: tuple[Any, ...]
    seeds: Seeds

    def run(self, ring: Ring) -> Any:
        """In the collector. The end of the run is no failure."""
        me = Identity.of_this_process()
        self.seeds.mixed(me.rank, me.restarts).sow()
        try:
            return self.collect(ring, *self.args)
        except Closed:
            if not (ring.closed or ring.stats()["shut_down"]):
                raise  # the learner died
            return None
        finally:
            ring.close()


class Identity(NamedTuple):
    """A collector finds these in its environment, as it does under `pixring run`."""

    rank: int = 0
    workers: int = 1
    restarts: int = 0

    def variables(self) -> dict[str, str]:
        return {f"PIXRING_{name.upper()}": str(value) for name, value in self._asdict().items()}

    @classmethod
    def of_this_process(cls) -> Self:
        usual = cls().variables()
        return cls(*(_options.count(n, os.environ.get(n, text), 0) for n, text in usual.items()))


def check(ring: Any, collect: Any, n: Any, args: Any, max_restarts: Any) -> tuple[Task, int, int]:
    """The arguments that both classes take. Returns the task, `n` and `max_restarts`."""
    if not isinstance(ring, Ring):
        raise TypeError(f"ring must be a pixring.Ring, not {ring!r:.80}.")
    if not callable(collect):
        raise TypeError(f"collect must be a function of the ring, not {collect!r:.80}.")
    if isinstance(args, str | bytes | Mapping) or not isinstance(args, Iterable):
        raise TypeError(f"args must be a tuple, such as (seed,), not {args!r:.80}.")
    n = _options.count("n", n, 1, _MAX_COLLECTORS)
    task = Task(collect, tuple(args), Seeds.for_workers())
    return task, n, _options.count("max_restarts", max_restarts, -1)


class Over(Exception):
    """The run ended while a member waited."""


class Run:
    """What the members share. It has a handle of its own on the ring."""

    def __init__(self, ring: Ring, workers: int, max_restarts: int) -> None:
        self.ring, self.workers, self.max_restarts = Ring.open(ring.name), workers, max_restarts
        self.attachment = attachment_of(self.ring)
        self.members: list[Member] = []
        self.closing = threading.Event()
        self._lock, self._stopping = threading.Lock(), threading.RLock()
        self._left, self._pid = workers, os.getpid()
        self._any_failed = False
        # Reads then wait for a restart, and for the collectors that have yet to write.
        self.attachment.handle.supervise(True)

    def is_over(self) -> bool:
        return self.closing.is_set() or self.attachment.handle.stats()["shut_down"]

    def start(self, members: Sequence["Member"]) -> None:
        self.members = list(members)
        for member in members:
            member.start()

    def leave(self, failed: bool) -> None:
        """If a failure leaves no writer at all, end the run rather than let the learner wait."""
        with self._lock:
            self._left -= 1
            self._any_failed |= failed
            if self._left or self.ring.closed:
                return
        self.attachment.handle.supervise(False)
        if self._any_failed and not self.is_over() and not self.ring.stats()["writers"]:
            log.error("no collector is left, so ring %r is shut down", self.ring.name)
            self.ring.shutdown()

    def was_dropped(self) -> bool:
        return any(member.is_busy() for member in self.members) and not self.is_over()

    def release(self) -> None:
        """Give up what the members used."""
        raise NotImplementedError

    def stop(self) -> None:
        if self._pid != os.getpid():  # a forked child may leave the parent's `with` too
            return
        if RunThread.is_current(self):  # a finalizer can run there, and must not wait for itself
            threading.Thread(target=self.stop, daemon=False).start()
            return
        with self._stopping:
            self.closing.set()
            try:
                for member in self.members:
                    if member.is_busy():
                        member.done.wait()
                        member.join()
            finally:
                self.release()
            if not self.ring.closed:
                self.attachment.handle.supervise(False)  # some members may never have started
            self.ring.close()


class RunThread(threading.Thread):
    """A thread that the end of its run waits for."""

    def __init__(self, run: Run, name: str, target: Callable[[], None] | None = None) -> None:
        super().__init__(target=target, name=name, daemon=True)
        self._run = run

    @classmethod
    def is_current(cls, run: Run) -> bool:
        thread = threading.current_thread()
        return isinstance(thread, cls) and thread._run is run  # noqa: SLF001


class Member(RunThread):
    """Watches one collector, and restarts it."""

    def __init__(self, run: Run, rank: int) -> None:
        super().__init__(run, f"pixring-collector-{rank}")
        self.rank = rank
        # Not join(): once Ctrl-C has interrupted that, Python takes the thread for stopped.
        self.done = threading.Event()
        self.result: Any = None
        self.error: Exception | None = None
        self.stats: dict[str, Any] = {
            "rank": rank,
            "state": "starting",
            "relayed": None,
            "steps_relayed": 0,
            "bytes_relayed": 0,
            "restarts": 0,
            "error": None,
        }

    @property
    def identity(self) -> Identity:
        return Identity(self.rank, self._run.workers, self.stats["restarts"])

    def attempt(self) -> Exception | None:
        """Run the collector once, to its end or the run's, and return its failure."""
        raise NotImplementedError

    def is_busy(self) -> bool:
        return self.ident is not None and not self.done.is_set()

    def run(self) -> None:
        try:
            self._supervise()
        finally:
            self.done.set()

    def _supervise(self) -> None:
        restarts = Restarts(self._run.max_restarts)
        while error := self.attempt():
            self.error, self.stats["error"] = error, str(error) or repr(error)
            again = " and will restart" * restarts.are_left
            log.warning("collector %d failed%s: %s", self.rank, again, error)
            if not restarts.are_left:
                break
            error = None  # if the run ends before its restart, it has not failed for good
            if not restarts.take(self._run.closing) or self._run.is_over():
                break
            self.stats.update(state="starting", restarts=restarts.count)
        self.stats["state"] = "failed" if error else "finished"
        self._run.leave(failed=error is not None)


class Supervisor:
    """The methods of both classes."""

    _run: Run
    _reported = False

    @contextlib.contextmanager
    def _starting(self, run: Run) -> Iterator[None]:
        self._run = run
        # At exit, this runs before a pool's own finalizer.
        util.Finalize(self, run.stop, exitpriority=20)
        try:
            yield
        except BaseException:
            run.stop()  # the caller has nothing to close
            raise

    def __del__(self) -> None:
        run = getattr(self, "_run", None)
        if run and run.was_dropped():
            log.warning(
                "Collectors was dropped, so its workers have stopped. Use it in a `with`, or keep "
                "it in a variable."
            )

    def stats(self) -> list[dict[str, Any]]:
        """One dict for each collector, by rank."""
        return [dict(member.stats) for member in self._run.members]

    def join(self, timeout: float | None = None) -> list[Any]:
        """Wait until every `collect` has ended and its steps are in the ring.

        Returns what each returned, by rank. Raises WriterDied if any failed for good.
        """
        seconds = _options.seconds(timeout)
        deadline = time.monotonic() + seconds
        for member in self._run.members:
            left = min(max(deadline - time.monotonic(), 0), threading.TIMEOUT_MAX)
            if not member.done.wait(None if seconds < 0 else left):
                raise TimeoutError(
                    f"collector {member.rank} is still {member.stats['state']} after {timeout} s. "
                    "Read from the ring if it is full, or end the run with ring.shutdown()."
                )
        self._raise_failure()
        return [member.result for member in self._run.members]

    def close(self) -> None:
        """Stop the collectors now, and leave the ring as it is. Steps on their way are dropped.

        Raises WriterDied if any failed for good, unless join() has done so.
        """
        self._run.stop()
        if not self._reported:
            self._raise_failure()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _raise_failure(self) -> None:
        members = self._run.members
        if failed := [member for member in members if member.stats["state"] == "failed"]:
            self._reported = True
            raise WriterDied(
                f"{len(failed)} of {len(members)} collectors failed. Their finished steps "
                f"are kept. Fix the cause, or set max_restarts=. Collector {failed[0].rank}: "
                f"{failed[0].stats['error']}"
            ) from failed[0].error
