"""The workers of a vector env, as the learner sees them: their calls, failures and restarts."""

import bisect
import contextlib
import logging
import os
import time
from collections.abc import Callable, Mapping, Sequence
from multiprocessing import Pipe
from multiprocessing.connection import wait
from typing import Any

from .. import _core
from .._errors import Error, WriterDied
from ..ring._ring import Ring, attachment_of
from ..workers._pool import Job, Pool, Worker, WorkerFailed, pack
from . import _board
from ._env_worker import TRACE_SIGNAL, EnvWorker, Plan, Traits

_log = logging.getLogger("pixring")

CHECK_SECONDS = 0.05
_TRACE_SECONDS = 1.0  # that a worker gets to say where it hangs
_FAILED_PATIENCE = 2.0  # that the workers get to close their environments after a failure


class EnvTimeout(WriterDied, TimeoutError):
    """An environment took longer than the vector env's `timeout`."""


class Crew:
    """Once attached, a worker is always in serve(), or between two of them for another call."""

    def __init__(
        self, makers: Sequence[Callable[[], Any]], workers: int, start_method: str, owner: str
    ) -> None:
        self._makers = makers
        self._starts = [rank * len(makers) // workers for rank in range(workers + 1)]
        self._pool = Pool(owner, start_method)
        self.file = _board.new_file()
        self._traces, self._their_traces = Pipe(duplex=False)
        self._restarts = [0] * workers
        self._results: dict[int, Any] = {}
        self._resets: Mapping[int, dict[str, Any]] = {}
        self._tasks: dict[int, tuple[Any, float]] = {}
        self._supervised: Ring | None = None
        self.next_check = 0.0

    def envs_of(self, rank: int) -> range:
        return range(self._starts[rank], self._starts[rank + 1])

    def _own(self, rank: int, by_env: Mapping[int, Any]) -> dict[int, Any]:
        return {env: by_env[env] for env in self.envs_of(rank) if env in by_env}

    def _job(self, rank: int) -> Job:
        makers = {env: self._makers[env] for env in self.envs_of(rank)}
        return Job(EnvWorker, (makers, self.file, self._their_traces))

    @property
    def pids(self) -> list[int]:
        return [worker.process.pid for worker in self._pool.workers]

    def start(self) -> list[Traits]:
        self._pool.start(map(self._job, range(len(self._restarts))))
        return [traits for made in self._pool.ask("make") for traits in made]

    def attach(
        self,
        plan: Plan,
        dispatcher: _core.Dispatcher,
        read_stored: Callable[[Sequence[int]], list[Any] | None],
        max_restarts: int,
        timeout: float,
    ) -> None:
        self._plan, self._dispatcher, self._read_stored = plan, dispatcher, read_stored
        self._max_restarts, self._timeout = max_restarts, timeout
        if max_restarts:  # the ring's readers then wait for a restart
            self._supervised = Ring.open(plan.ring)
            attachment_of(self._supervised).handle.supervise(True)
        for worker in self._pool.workers:
            worker.tell("attach", plan, worker.rank, {})
        try:
            self._pool.replies()
        except WorkerFailed as failure:
            raise failure.__cause__ or failure from None
        for worker in self._pool.workers:
            worker.tell("serve")

    def expect_resets(self, arguments: Mapping[int, dict[str, Any]]) -> None:
        before, self._resets = self._resets, arguments
        if before or arguments:
            ranks = range(len(self._restarts))
            self._ask({rank: ("expect_resets", self._own(rank, arguments)) for rank in ranks})

    def apply(
        self, function: Callable[..., Any], calls: Sequence[tuple[int, tuple[Any, ...]]]
    ) -> list[Any]:
        """`function(env, *arguments)` for each (env's number, arguments), once it has stepped."""
        ranks = [bisect.bisect(self._starts, env) - 1 for env, _ in calls]
        shares: dict[int, list[Any]] = {}
        for rank, call in zip(ranks, calls, strict=True):
            shares.setdefault(rank, []).append(call)
        results = self._ask({rank: ("apply", function, own) for rank, own in shares.items()})
        each = {rank: iter(own) for rank, own in results.items()}
        return [next(each[rank]) for rank in ranks]

    def _ask(self, calls: Mapping[int, tuple[Any, ...]]) -> dict[int, Any]:
        """A worker that is restarted meanwhile is asked again."""
        told: dict[int, Worker] = {}
        while True:
            workers = [self._pool.workers[rank] for rank in calls]
            for worker in workers:
                if told.get(worker.rank) is not worker:
                    self._tell(worker, calls[worker.rank])
                    told[worker.rank] = worker
            if not (busy := [worker for worker in workers if worker.unanswered > 1]):
                break
            busy[0].poll(CHECK_SECONDS)
            self.check()
        results, self._results = {rank: self._results[rank] for rank in calls}, {}
        for result in results.values():
            if isinstance(result, WorkerFailed):
                error = result.__cause__ or RuntimeError("a call failed in a worker.")
                error.add_note(str(result))
                raise error
        return results

    def _tell(self, worker: Worker, call: tuple[Any, ...]) -> None:
        message = pack(call)  # first, as it may fail
        with worker.whole():
            self._dispatcher.pause(worker.rank)
            worker.tell_packed(message)
            worker.tell("serve")

    def check(self, patience: float = 0) -> bool:
        """Restart or raise for each worker that has failed or hangs. True if any was restarted."""
        self.next_check = time.monotonic() + CHECK_SECONDS
        before = sum(self._restarts)
        # One system call for all the pipes, as this runs between steps.
        replied = set(wait([worker.pipe for worker in self._pool.workers], patience))
        for worker in self._pool.workers:
            try:
                if worker.pipe in replied or not worker.process.is_alive():
                    self._take_replies(worker)
                self._check_time(worker)
            except WriterDied as failure:
                self._recover(worker, failure)
        return sum(self._restarts) > before

    def _take_replies(self, worker: Worker) -> None:
        while worker.poll():
            is_serving = worker.unanswered % 2
            try:
                self._results[worker.rank] = worker.reply()
            except WorkerFailed as failure:
                if is_serving or failure.trace is None:
                    raise self._explained(failure) from failure.__cause__
                self._results[worker.rank] = failure

    def _explained(self, failure: WorkerFailed) -> WriterDied:
        env, _ = self._dispatcher.task(failure.rank)
        if env < 0:
            own = self.envs_of(failure.rank)
            return WriterDied(f"environments {own[0]} to {own[-1]} are lost: {failure}")
        return WriterDied(f"environment {env} failed: {failure}")

    def _check_time(self, worker: Worker) -> None:
        """A task is timed from the first check that sees it, so a stopped worker is noticed too."""
        now = time.monotonic()
        env, finished = self._dispatcher.task(worker.rank)
        task = worker.process.pid, env, finished, worker.unanswered
        known, since = self._tasks.get(worker.rank, (None, now))
        if task != known:
            self._tasks[worker.rank] = task, now
        elif (env >= 0 or worker.unanswered > 1) and 0 <= self._timeout < now - since:
            what = f"environment {env}" if env >= 0 else f"a call in worker {worker.rank}"
            raise EnvTimeout(
                f"{what} has not finished after timeout={self._timeout:g} s. Fix it, raise the "
                f"timeout, or read from ring= if that is full. It was at:\n\n{self._trace(worker)}"
            )

    def _trace(self, worker: Worker) -> str:
        os.kill(worker.process.pid, TRACE_SIGNAL)
        text = b""
        while self._traces.poll(CHECK_SECONDS if text else _TRACE_SECONDS):
            text += os.read(self._traces.fileno(), 1 << 16)
        return text.decode(errors="replace") or "(the worker did not say)"

    def _recover(self, worker: Worker, failure: WriterDied) -> None:
        rank = worker.rank
        patience = 0 if isinstance(failure, EnvTimeout) else _FAILED_PATIENCE
        try:
            # A restart does not help with a ring that is shut down or full.
            if isinstance(failure.__cause__, Error):
                raise failure.__cause__
            if self._restarts[rank] == self._max_restarts:
                raise failure
            self._restarts[rank] += 1
            _log.warning("restarting a worker, whose episodes are truncated. %s", failure)
            self._restart(rank, patience)
        except BaseException:
            with contextlib.closing(self._dispatcher):
                self._pool.workers[rank].stop(patience)
                self.stop(_FAILED_PATIENCE)
            raise

    def _restart(self, rank: int, patience: float) -> None:
        # Before the worker is stopped, as the ring may then reuse its blocks.
        places = zip(self.envs_of(rank), self._dispatcher.places(rank), strict=True)
        last_seen = {env: self._read_stored(own) for env, own in places if own}
        if gone := [env for env, seen in last_seen.items() if seen is None]:
            _log.warning("a new first observation stands in for the last of environments %s", gone)
        worker = self._pool.restart(rank, self._job(rank), patience)
        self._dispatcher.requeue(rank)
        worker.tell("make")
        worker.tell("attach", self._plan, rank, last_seen)
        worker.tell("expect_resets", self._own(rank, self._resets))
        while worker.unanswered:
            worker.reply()
        worker.tell("serve")

    def stop(self, *patience: float) -> None:
        if self._supervised is not None and not self._supervised.closed:
            with self._supervised:
                attachment_of(self._supervised).handle.supervise(False)
        self._pool.stop(*patience)
        for file in (self.file, self._traces, self._their_traces):
            file.close()
