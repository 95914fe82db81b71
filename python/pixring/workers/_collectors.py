"""Collectors in supervised processes on this machine."""

import time
from collections.abc import Callable, Iterable
from typing import Any

from .. import _options
from ..ring._ring import Ring
from . import _pool, _supervisor
from ._serving import Job
from ._supervisor import SLICE, Over, Task


class Collectors(_supervisor.Supervisor):
    """Runs `collect(ring, *args)` in `n` processes, until it is closed or dropped.

    A collector that fails is started again, up to `max_restarts` times, or always for -1. The
    processes die with this one, and use one torch and BLAS thread unless OMP_NUM_THREADS is set.
    The pause before a restart doubles from 0.1 s to 10 s, and starts again after a run of 10 s.

    `collect` may be a lambda or a closure if cloudpickle is installed. `args` may hold the locks
    and queues of multiprocessing. Tensors in it are copied, unless they are in shared memory.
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
        start_method: str = "forkserver",
    ) -> None:
        task, n, max_restarts = _supervisor.check(ring, collect, n, args, max_restarts)
        pool = _pool.Pool("Collectors", start_method)
        run = _Run(ring, n, max_restarts, pool)
        with self._starting(run):
            self._jobs = _pool.Jobs([Job(_Collector, (type(ring), ring.name, task))] * n)
            pool.prepare(self._jobs)
            run.start([_Member(run, rank) for rank in range(n)])


class _Run(_supervisor.Run):
    def __init__(self, ring: Ring, workers: int, max_restarts: int, pool: _pool.Pool) -> None:
        super().__init__(ring, workers, max_restarts)
        self.pool = pool

    def release(self) -> None:
        self.pool.kill()


class _Collector:
    """In the worker. It gives `collect` a handle of its own, which that may close."""

    def __init__(self, kind: type[Ring], name: str, task: Task) -> None:
        self._ring, self._task = kind.open(name), task

    def ready(self) -> None:
        """Its reply says that the process has started."""

    def run(self) -> Any:
        return self._task.run(self._ring)

    def interrupt(self) -> None:
        self._ring.close()


class _Member(_supervisor.Member):
    _run: _Run

    def attempt(self) -> Exception | None:
        try:
            worker = self._run.pool.start(self.rank, self.identity.variables())
        except Exception as error:
            return error
        try:
            self._call(worker, "ready")
            self.stats.update(state="running", relayed=False)
            self.result = self._call(worker, "run")
        except Over:
            self.result = self._dismiss(worker)
        except _pool.WorkerFailed as failure:
            if failure.trace is not None or not self._run.is_over():
                return failure
        finally:
            self._dismiss(worker)
        return None

    def _call(self, worker: _pool.Worker, name: str) -> Any:
        worker.tell(name)
        while not worker.poll(SLICE):
            if self._run.is_over():
                raise Over
        return worker.reply()

    def _dismiss(self, worker: _pool.Worker) -> Any:
        """One that is in an environment's step gets longer, so that it can close them after it."""
        is_stepping = worker.last_words()[0] >= 0
        patience = _pool.PATIENCE if is_stepping else _pool.GRACE
        return worker.stop(time.monotonic() + patience * (self.stats["state"] == "running"))
