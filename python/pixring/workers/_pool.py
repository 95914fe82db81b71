"""Supervised worker processes. Each makes one object, whose methods the parent then calls.

The object may have `close()`, which runs when its worker stops, and `interrupt()`, which another
thread calls just before, so that a long call can end early.
"""

import contextlib
import gc
import importlib
import io
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from multiprocessing import reduction, util
from multiprocessing.connection import Connection, wait
from typing import Any, NamedTuple

from .. import _core, _options
from .._errors import WriterDied

PATIENCE = 10.0  # seconds that workers get to close what they hold
_ORPHAN_PATIENCE = 2.0
_LIVENESS_SECONDS = 0.5
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
_starting = threading.Lock()  # the environment belongs to the whole process

Reducer = Callable[[Any], Any]


def _unlock_in_child() -> None:
    global _starting
    _starting = threading.Lock()


os.register_at_fork(after_in_child=_unlock_in_child)


class WorkerFailed(WriterDied):
    """`trace` is the traceback of a call that raised, or None if the process died."""

    def __init__(self, message: str, rank: int = 0, trace: str | None = None) -> None:
        super().__init__(message)
        self.rank, self.trace = rank, trace


class Job(NamedTuple):
    make: Callable[..., Any]
    args: tuple[Any, ...] = ()
    environ: Mapping[str, str] = {}


def pack(value: Any, reduce: Reducer | None = None) -> bytes:
    try:
        base: Any = importlib.import_module("cloudpickle").Pickler
    except ImportError:
        base = pickle.Pickler

    class Pickler(base):  # type: ignore[misc]
        def reducer_override(self, obj: Any) -> Any:
            if reduce and (reduced := reduce(obj)) is not NotImplemented:
                return reduced
            if reducer := _sharing_reducer(obj):
                return reducer(obj)
            return getattr(super(), "reducer_override", lambda _: NotImplemented)(obj)

    with io.BytesIO() as file:
        Pickler(file).dump(value)
        return file.getvalue()


def _sharing_reducer(obj: Any) -> Reducer | None:
    """How multiprocessing would pass a pipe, a shared array or a shared tensor.

    Other tensors are copied: a worker that loads weights must not write to the learner's.
    """
    known: dict[type, Reducer] = reduction.ForkingPickler._extra_reducers  # type: ignore[attr-defined]
    reducer = known.get(type(obj))
    if reducer is None or reducer.__module__ == reduction.__name__:
        return None
    memory = getattr(obj, "_untyped_storage", obj)
    is_copied = hasattr(memory, "is_shared") and not (
        memory.device.type == "cpu" and memory.is_shared()
    )
    return None if is_copied else reducer


class _Parcel:
    """Packs a job while its process is being started, the only time that locks can be packed.

    It is sent afterwards, as start() would hang on a large job if the child died first.
    """

    def __init__(self, job: Job, reduce: Reducer | None) -> None:
        self.job, self._reduce = job, reduce
        self.packed: bytes | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        try:
            self.packed = pack(self.job, self._reduce)
        except Exception as error:
            remedy = "" if "cloudpickle" in sys.modules else ", or run: pip install cloudpickle"
            raise TypeError(
                f"a function or its arguments cannot be sent to a worker ({error}). Pass a "
                f"top-level function that makes them there{remedy}."
            ) from error
        return type(None), ()


@contextlib.contextmanager
def _environment(own: Mapping[str, str]) -> Iterator[Mapping[str, str]]:
    """A spawned child loads BLAS with the main module, before any code of ours runs."""
    with _starting:
        is_told = any(name in os.environ for name in _THREAD_VARIABLES)
        added = {**({} if is_told else dict.fromkeys(_THREAD_VARIABLES, "1")), **own}
        before = {name: os.environ.get(name) for name in added}
        os.environ.update(added)
        try:
            yield added
        finally:
            for name, value in before.items():
                if value is None:
                    del os.environ[name]
                else:
                    os.environ[name] = value


def _limit_threads(environ: Mapping[str, str]) -> None:
    """For the libraries that a forked child has inherited."""
    os.environ.update(environ)
    if environ.get("OMP_NUM_THREADS") != "1":
        return
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)
    with contextlib.suppress(ImportError):
        importlib.import_module("threadpoolctl").threadpool_limits(1)


def _await_end(lifeline: Connection, served: list[Any]) -> None:
    """A thread, because the kernel's signal for a parent's death follows the parent's thread."""
    parent, parent_id = multiprocessing.parent_process(), os.getppid()
    assert parent is not None

    def is_orphan(timeout: float, *others: Connection) -> bool:
        # Another child of the parent may hold the sentinel open.
        gone = parent.sentinel in wait([parent.sentinel, *others], timeout)
        return gone or os.getppid() != parent_id

    while not is_orphan(_LIVENESS_SECONDS, lifeline) and not lifeline.poll():
        pass
    if served and hasattr(served[0], "interrupt"):
        with contextlib.suppress(Exception):
            served[0].interrupt()
    while not is_orphan(_LIVENESS_SECONDS):
        pass
    time.sleep(_ORPHAN_PATIENCE)
    _core.close_all()  # the last user of a ring removes it
    os._exit(1)


@contextlib.contextmanager
def _holding_garbage() -> Iterator[None]:
    """Until a forked worker has frozen what it inherited, nothing may be collected."""
    was_enabled = gc.isenabled()
    try:
        gc.disable()
        yield
    finally:
        if was_enabled:
            gc.enable()


def _serve(
    pipe: Connection, lifeline: Connection, parcel: _Parcel | None, environ: Mapping[str, str]
) -> None:
    """A worker's life. Each reply is (traceback or None, the exception or the result)."""
    gc.freeze()  # finalizing the parent's garbage may wait for threads that only the parent has
    gc.enable()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent gets Ctrl-C too, and stops us
    parent = multiprocessing.parent_process()
    assert parent is not None
    sources: list[Any] = [pipe, lifeline, parent.sentinel]
    served: list[Any] = []
    threading.Thread(target=_await_end, args=(lifeline, served), daemon=True).start()

    def receive() -> bytes | None:
        with contextlib.suppress(EOFError, ConnectionError):
            if wait(sources) == [pipe]:
                return pipe.recv_bytes()
        return None

    def report(error: BaseException) -> None:
        trace = "".join(traceback.format_exception(error))
        try:
            pickle.loads(message := pack((trace, error)))
        except Exception:
            message = pack((trace, None))
        pipe.send_bytes(message)

    with contextlib.suppress(ConnectionError), contextlib.ExitStack() as leaving:
        try:
            job = parcel.job if parcel else (packed := receive()) and pickle.loads(packed)
            if not job:
                return
            _limit_threads(environ)
            served.append(job.make(*job.args))
        except Exception as error:
            return report(error)
        leaving.callback(served.clear)  # or the watching thread would keep it past the exit
        leaving.callback(getattr(served[0], "close", lambda: None))
        while message := receive():
            try:
                name, *arguments = pickle.loads(message)
                reply = pack((None, getattr(served[0], name)(*arguments)))
            except Exception as error:
                report(error)
            else:
                pipe.send_bytes(reply)


class Worker:
    """One process. It answers each call in order, and belongs to one thread at a time."""

    def __init__(
        self, rank: int, owner: str, job: Job, context: Any, reduce: Reducer | None
    ) -> None:
        self.rank, self._title = rank, f"worker {rank} of {owner}"
        self.unanswered = 0
        self._has_answered = False
        self.pipe, their_pipe = context.Pipe()
        their_lifeline, self._lifeline = context.Pipe(duplex=False)
        self._parcel = _Parcel(job, reduce)
        with their_pipe, their_lifeline, _environment(job.environ) as environ:
            # Not a daemon, which could not start processes of its own.
            self.process = context.Process(
                target=_serve,
                args=(their_pipe, their_lifeline, self._parcel, environ),
                name=f"pixring-collector-{rank}",
            )
            with _holding_garbage():
                self.process.start()

    @contextlib.contextmanager
    def whole(self) -> Iterator[None]:
        """After half a message, as Ctrl-C can leave, both sides would wait for ever."""
        try:
            yield
        except BaseException as error:
            if not isinstance(error, EOFError | ConnectionError):
                self.process.kill()
            raise

    def send_job(self) -> None:
        """Apart from starting, so that many workers load their modules at once."""
        if self._parcel.packed is not None:
            self._send(self._parcel.packed)
            self._parcel.packed = None

    def _send(self, message: bytes) -> None:
        with contextlib.suppress(ConnectionError):  # poll() and reply() say what happened
            self.pipe.send_bytes(message)

    def tell(self, name: str, *arguments: Any) -> None:
        self.tell_packed(pack((name, *arguments)))

    def tell_packed(self, message: bytes) -> None:
        with self.whole():
            self._send(message)
            self.unanswered += 1

    def poll(self, timeout: float = 0) -> bool:
        """Whether reply() would return, or raise, at once."""
        # A worker's own children can keep its pipe open, so the process is asked as well.
        return self.pipe.poll(timeout) or not self.process.is_alive()

    def reply(self) -> Any:
        """Wait for the result of the oldest unanswered call, or raise WorkerFailed."""
        while not self.poll(_LIVENESS_SECONDS):
            pass
        try:
            with self.whole():
                self.unanswered = max(self.unanswered - 1, 0)
                if not self.pipe.poll():
                    raise EOFError
                message = self.pipe.recv_bytes()
        except (EOFError, OSError):
            raise self._died() from None
        trace, value = pickle.loads(message)
        self._has_answered = True
        if trace is not None:
            raise WorkerFailed(f"{self._title} raised:\n\n{trace}", self.rank, trace) from value
        return value

    def _died(self) -> WorkerFailed:
        self.process.join(1)
        code = self.process.exitcode
        if code is not None and code < 0:
            cause = f"was killed by signal {-code} ({signal.strsignal(-code)})"
            remedy = "Check the environment's native code, and whether memory ran out."
        else:
            cause, remedy = f"exited with status {code}", "See its output above."
            if not self._has_answered:
                remedy += " A script must start workers under `if __name__ == '__main__':`."
        return WorkerFailed(f"{self._title} (pid {self.process.pid}) {cause}. {remedy}", self.rank)

    def interrupt(self) -> None:
        """Ask it to stop, from any thread. The reply to a call in progress can still be read."""
        with contextlib.suppress(OSError):
            self._lifeline.send_bytes(b"")  # closing is not enough: forked siblings hold it too

    def stop(self, timeout: float = PATIENCE) -> None:
        self.interrupt()
        self.pipe.close()
        self._lifeline.close()
        try:
            self.process.join(timeout)
        finally:
            if self.process.is_alive():
                self.process.kill()
                self.process.join()


def _stop(workers: Sequence[Worker], timeout: float = PATIENCE) -> None:
    for worker in workers:
        worker.interrupt()
    deadline = time.monotonic() + timeout
    try:
        for worker in workers:
            worker.stop(max(deadline - time.monotonic(), 0))
    finally:
        for worker in workers:  # a second Ctrl-C ends the patience
            worker.stop(0)


class Pool:
    """Workers by rank, which stop when the pool is dropped or this process ends.

    `owner` is what errors call the user's object. `reduce` may take over the pickling of a job's
    parts, as `Pickler.reducer_override` does.
    """

    def __init__(
        self, owner: str, start_method: str = "spawn", reduce: Reducer | None = None
    ) -> None:
        _options.choice("start_method", start_method, multiprocessing.get_all_start_methods())
        module = "torch.multiprocessing" if "torch" in sys.modules else "multiprocessing"
        self._context = importlib.import_module(module).get_context(start_method)
        self._owner, self._reduce = owner, reduce
        self.workers: list[Worker] = []
        # It runs before multiprocessing waits for its children, and never in a forked child.
        util.Finalize(self, _stop, (self.workers,), exitpriority=10)

    def _start(self, rank: int, job: Job) -> Worker:
        return Worker(rank, self._owner, job, self._context, self._reduce)

    def start(self, jobs: Iterable[Job]) -> None:
        """A failure of `job.make` is raised by the worker's first reply()."""
        for job in jobs:
            self.workers.append(self._start(len(self.workers), job))
        for worker in self.workers:
            worker.send_job()

    def restart(self, rank: int, job: Job, timeout: float = PATIENCE) -> Worker:
        self.workers[rank].stop(timeout)
        self.workers[rank] = worker = self._start(rank, job)
        worker.send_job()
        return worker

    def ask(self, name: str, *arguments: Any) -> list[Any]:
        """Call a method in every worker. A failure is raised once all have answered or died."""
        for worker in self.workers:
            worker.tell(name, *arguments)
        return self.replies()

    def replies(self) -> list[Any]:
        """The result of each worker's latest call, for those that have one unanswered."""
        results, failures = {}, []
        for worker in self.workers:
            while worker.unanswered:
                try:
                    results[worker.rank] = worker.reply()
                except WorkerFailed as failure:
                    failures.append(failure)
        del failures[1:]
        if failures:
            raise failures.pop()  # left in the list, its traceback would keep this pool alive
        return list(results.values())

    def poll(self, results: dict[int, Any], timeout: float = 0) -> bool:
        """Add the replies that have come to `results`, by rank, and raise a failure at once.

        Returns whether any call is still unanswered.
        """
        busy = [worker for worker in self.workers if worker.unanswered]
        wait([worker.pipe for worker in busy], timeout if busy else 0)
        results.update({worker.rank: worker.reply() for worker in busy if worker.poll()})
        return any(worker.unanswered for worker in busy)

    def stop(self, timeout: float = PATIENCE) -> None:
        _stop(self.workers, timeout)
