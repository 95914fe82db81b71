"""The workers of a vector env, as the learner sees them: their start, failures and restarts.

A thread watches each, so that Ctrl-C never lands in a restart, and none waits for the next step.
"""

import errno
import logging
import math
import os
import signal
import threading
import time
from collections.abc import Callable, Sequence
from multiprocessing import Pipe
from typing import Any

from .. import _core
from .._errors import Error, WriterDied
from ..ring._ring import Ring, attachment_of
from ..workers._imports import Imports
from ..workers._pool import GRACE, PATIENCE, Jobs, Pool, Worker, WorkerFailed
from ..workers._restarts import Restarts
from ..workers._seeds import Seeds
from ..workers._serving import IMPORTS, Job
from ..workers._supervisor import Identity
from . import _board
from ._env_worker import Call, EnvWorker, Orders, Shared
from ._stepping import Registered, Traits

_log = logging.getLogger("pixring")

_TRACE_SECONDS = 1.0  # that a worker gets to say where it hangs
# A restart has hung once it takes this many times as long as the first start, and `timeout` too.
_SLOWEST_RESTART = 10
_RESTART_SECONDS = 60.0  # in place of a timeout of None


class EnvTimeout(WriterDied, TimeoutError):
    """An environment took longer than the vector env's `timeout`."""


class Crew:
    def __init__(self, owner: str, envs: int, workers: int, start_method: str) -> None:
        self._envs, self._workers = envs, workers
        self.pool = Pool(owner, start_method)
        self.file = _board.new_file()
        self.restarts: list[Restarts] = []
        self.settings: dict[tuple[int, str], Call] = {}  # for restarted environments
        self.failure: BaseException | None = None  # that ends the vector env
        self._supervised: Ring | None = None
        self._watchers: dict[threading.Thread, threading.Event] = {}  # set when it is done
        self._closing = threading.Event()
        self._woken, self._waker = Pipe(duplex=False)
        self._deadline = self._closing_seconds = 0.0
        self._pid, self.timeout = os.getpid(), math.inf

    def envs_of(self, rank: int) -> range:
        return _board.share(self._envs, self._workers, rank)

    def _start(self, rank: int, restarts: int = 0, imports: Imports | None = None) -> Worker:
        return self.pool.start(rank, Identity(rank, self._workers, restarts).variables(), imports)

    def jobs_for(self, makers: Sequence[Callable[[], object]]) -> Jobs:
        shared = Shared(self.file, self._envs, Seeds.for_workers(), Registered())
        shares = [makers[own.start : own.stop] for own in map(self.envs_of, range(self._workers))]
        distinct = {(*map(id, own),): Job(EnvWorker, (own, shared)) for own in shares}
        return Jobs(distinct[(*map(id, own),)] for own in shares)

    def start(self, jobs: Jobs) -> list[Traits]:
        began = time.monotonic()
        self.pool.prepare(jobs)
        try:
            first = self._start(0)
            # The others then share what an environment imports, which is worth the wait for many.
            imports = first.ask(IMPORTS) if self._workers > 2 else None
            for rank in range(1, self._workers):
                self._start(rank, imports=imports if rank == 1 else None)
        except OSError as error:
            if error.errno == errno.EMFILE:
                error.add_note("Each worker takes two files. Raise ulimit -n, or give workers=.")
            raise
        try:
            return [traits for made in self._ask_all("traits") for traits in made]
        finally:
            self._start_seconds = time.monotonic() - began

    def _ask_all(self, *call: Any) -> list[list[Traits]]:
        for worker in self.pool.workers.values():
            worker.tell(*call)
        return [worker.reply() for worker in self.pool.workers.values()]

    def attach(self, orders: Orders, board: _core.Board, max_restarts: int, timeout: float) -> None:
        self._orders, self._board, self.timeout = orders, board, timeout
        if max_restarts and orders.ring:  # the ring's readers then wait for a restart
            self._supervised = Ring.open(orders.ring)
            attachment_of(self._supervised).handle.supervise(True)
        try:
            self._ask_all("attach", orders, ())
        except WorkerFailed as failure:
            raise failure.__cause__ or failure from None
        for worker in list(self.pool.workers.values()):
            self.restarts.append(Restarts(max_restarts))
            done = threading.Event()
            name = f"pixring-worker-{worker.rank}"
            thread = threading.Thread(None, self._watch, name, (worker, done), daemon=True)
            thread.start()
            self._watchers[thread] = done

    def _watch(self, worker: Worker, done: threading.Event) -> None:
        restarts = self.restarts[worker.rank]
        try:
            while failure := self._serve(worker, is_new=restarts.count > 0):
                # A restart does not help with a ring that is shut down or full.
                if isinstance(failure.__cause__, Error):
                    raise failure.__cause__
                if not restarts.are_left:
                    raise failure
                _log.warning("restarting a worker, whose episodes are truncated. %s", failure)
                worker.stop(time.monotonic() + GRACE, min(self.timeout, PATIENCE))
                if not restarts.take(self._closing):
                    break
                worker = self._start(worker.rank, restarts.count)
        except Exception as error:
            self.failure = self.failure or error
            worker.stop(time.monotonic() + GRACE, min(self.timeout, PATIENCE))
        finally:
            worker.stop(self._deadline, self._closing_seconds)
            done.set()

    def _serve(self, worker: Worker, is_new: bool) -> WriterDied | None:
        """Until the worker fails, or else until the vector env is closed."""
        try:
            if is_new:
                own = self.envs_of(worker.rank)
                calls = [call for call in list(self.settings.values()) if call[0] in own]
                worker.tell("attach", self._orders, calls)
                usual = _RESTART_SECONDS if self.timeout == math.inf else self.timeout
                limit = max(usual, _SLOWEST_RESTART * self._start_seconds)
                if not self._await_reply(worker, None, limit):
                    return None
            worker.tell("serve")
            self._await_reply(worker, worker.rank, self.timeout)
        except WorkerFailed as failure:
            explained = WriterDied(f"{self._subject(worker)} failed: {failure}{self._hint(worker)}")
            explained.__cause__ = failure.__cause__
            return None if self._closing.is_set() else explained
        except EnvTimeout as hang:
            return hang
        return None

    def _await_reply(self, worker: Worker, rank: int | None, seconds: float) -> bool:
        if self._board.watch(rank, seconds, worker.pipe.fileno(), self._woken.fileno()):
            what = "a restart" if rank is None else self._subject(worker, "a call in ")
            worker.signal(_core.LAST_WORDS_SIGNAL)
            worker.poll(_TRACE_SECONDS)
            worker.signal(signal.SIGKILL)
            raise EnvTimeout(
                f"{what} has not finished after {seconds:.3g} s. Fix it, or raise timeout=."
                f"{self._hint(worker)} It was at:\n\n{worker.last_words()[1] or '(it did not say)'}"
            )
        if self._closing.is_set():
            return False
        worker.reply()
        return True

    def _subject(self, worker: Worker, before_worker: str = "") -> str:
        env, own = worker.last_words()[0], self.envs_of(worker.rank)
        if env >= 0 or (len(own) == 1 and not before_worker):
            return f"environment {max(env, own[0])}"
        return f"{before_worker}worker {worker.rank}"

    def _hint(self, worker: Worker) -> str:
        own = self.envs_of(worker.rank)
        return (
            f"\n\nEnvironments {own[0]} to {own[-1]} share a process, because of workers="
            f"{self._workers}. If they cannot, leave that out."
        ) * (len(own) > 1)

    def stop(self, patience: float, closing: float = math.inf) -> None:
        """`patience` is for steps in progress, and `closing` for the environments' close()."""
        if self._pid != os.getpid() or self._waker.closed:
            return
        if threading.current_thread() in self._watchers:  # the garbage collector runs anywhere
            return threading.Thread(target=self.stop, args=(patience, closing)).start()
        try:
            self._deadline, self._closing_seconds = time.monotonic() + patience, closing
            self._closing.set()
            self._waker.send_bytes(b"")
            if not self._watchers:
                self.pool.stop(min(patience, GRACE), closing)
            for done in self._watchers.values():
                done.wait()
        finally:
            self.pool.kill()
            self._waker.close()
            if self._supervised is not None:
                with self._supervised:
                    attachment_of(self._supervised).handle.supervise(False)
