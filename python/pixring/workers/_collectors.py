"""Collectors in supervised processes on this machine."""

import contextlib
import multiprocessing
import os
from collections.abc import Callable, Iterable
from multiprocessing import util
from multiprocessing.connection import Connection
from typing import Any

from .. import _options
from .._errors import WriterDied
from ..ring._ring import Ring
from . import _last_words, _pool, _supervisor
from ._supervisor import GRACE, SLICE, Over, Task


class Collectors(_supervisor.Supervisor):
    """Runs `collect(ring, *args)` in `n` processes, until it is closed or dropped.

    A collector that fails is started again, up to `max_restarts` times, or always for -1. The
    processes die with this one, and use one torch and BLAS thread unless OMP_NUM_THREADS is set.
    """

    __module__ = "pixring"

    def __init__(
        self,
        ring: Ring,
        collect: Callable[..., Any],
        n: _options.Count,
        args: Iterable[Any] = (),
        *,
        max_restarts: int = 0,
        start_method: str = "spawn",
    ) -> None:
        task, n, max_restarts = _supervisor.check(ring, collect, n, args, max_restarts)
        pool = _pool.Pool("Collectors", start_method)
        self._run = run = _Run(ring, n, max_restarts, pool)
        # At exit, this runs before the pool's own finalizer. It never runs in a forked child.
        util.Finalize(self, run.stop, exitpriority=20)
        try:
            members = [_Member(run, rank, type(ring), task) for rank in range(n)]
            pool.start(member.next_job() for member in members)
            run.start(members)
        except BaseException:
            run.stop()  # the caller has nothing to close
            raise

    def __del__(self) -> None:
        run = getattr(self, "_run", None)
        if run and run.was_dropped():
            _supervisor.log.warning(
                "Collectors was dropped, so its workers have stopped. Use it in a `with`, or keep "
                "it in a variable."
            )


class _Run(_supervisor.Run):
    def __init__(self, ring: Ring, workers: int, max_restarts: int, pool: _pool.Pool) -> None:
        super().__init__(ring, workers, max_restarts)
        self.pool, self._pid = pool, os.getpid()

    def was_dropped(self) -> bool:
        return any(member.is_busy() for member in self.members) and not self.is_over()

    def stop(self) -> None:
        if self._pid == os.getpid():  # a forked child may leave the parent's `with` too
            super().stop()
            self.pool.stop(GRACE)


class _Collector:
    """In the worker. It gives `collect` a handle of its own, which that may close."""

    def __init__(self, kind: type[Ring], name: str, task: Task, last_words: Connection) -> None:
        _last_words.send_to(last_words)
        self._ring, self._task = kind.open(name), task

    def ready(self) -> None:
        """Its reply says that the process has started."""

    def run(self) -> Any:
        return self._task.run(self._ring)

    def interrupt(self) -> None:
        self._ring.close()


class _Member(_supervisor.Member):
    _run: _Run

    def __init__(self, run: _Run, rank: int, kind: type[Ring], task: Task) -> None:
        super().__init__(run, rank)
        self._arguments = kind, run.ring.name, task

    def next_job(self) -> _pool.Job:
        self._last_words, self._theirs = multiprocessing.Pipe(duplex=False)
        return _pool.Job(_Collector, (*self._arguments, self._theirs), self.identity.variables())

    def attempt(self) -> Exception | None:
        worker = self._run.pool.workers[self.rank]
        try:
            if self.stats["restarts"]:
                worker = self._run.pool.restart(self.rank, self.next_job())
            self._call(worker, "ready")
            self.stats.update(state="running", relayed=False)
            self.result = self._call(worker, "run")
        except Over:
            self._dismiss(worker)
        except _pool.WorkerFailed as failure:
            if failure.trace is not None:
                return failure
            if not self._run.is_over():
                return WriterDied(f"{failure}\n\n{_last_words.read(self._last_words)}".strip())
        except Exception as error:  # it could not be started again
            return error
        finally:
            worker.stop(GRACE)
            self._last_words.close()
            self._theirs.close()
        return None

    def _call(self, worker: _pool.Worker, name: str) -> Any:
        worker.tell(name)
        while not worker.poll(SLICE):
            if self._run.is_over():
                raise Over
        return worker.reply()

    def _dismiss(self, worker: _pool.Worker) -> None:
        """A failure after the end of the run harms nothing."""
        worker.interrupt()
        if self.stats["state"] == "running" and worker.poll(GRACE):
            with contextlib.suppress(_pool.WorkerFailed):
                self.result = worker.reply()
        else:
            worker.stop(0)
