"""Worker processes, as the learner sees them. They are the children of a keeper."""

import contextlib
import gc
import importlib
import math
import multiprocessing
import os
import pickle
import re
import signal
import socket
import sys
import threading
import time
import weakref
from collections.abc import Iterator, Mapping, Sequence
from multiprocessing import util
from multiprocessing.connection import Connection, wait
from typing import Any

from .. import _core, _options
from .._errors import WriterDied
from . import _keeper, _last_words, _orphans, _serving
from ._imports import Imports
from ._parcels import Packer, Reducer, reduce_shared
from ._serving import Job, Packed

PATIENCE = 10.0  # seconds that workers get to finish what they are doing
GRACE = 2.0  # the same, when nobody will use the result
_SLICE = 0.05
_OWN_CALLS = re.compile(rf'  File "{re.escape(_serving.__file__)}", line \d+ in serve\n')


class WorkerFailed(WriterDied):
    """`trace` is the traceback of a call that raised, or None if the process died."""

    def __init__(self, message: str, trace: str | None = None) -> None:
        super().__init__(message)
        self.trace = trace


class Jobs(list[Job]):
    """The user's object keeps them. As they may refer to it, a pool holds them only weakly."""


class _Parcel:
    """Packs the jobs while the keeper is being started, the only time that locks can be packed.

    They go into a file, as start() would hang on a large job if the child died first.
    """

    def __init__(
        self, jobs: Sequence[Job], file: int, packer: Packer, reduce: Reducer | None
    ) -> None:
        self._jobs, self._file, self._packer, self._reduce = jobs, file, packer, reduce
        self._reduced: dict[int, tuple[Any, Any]] = {}

    def _reduce_once(self, obj: Any) -> Any:
        """multiprocessing cannot pass one file twice, as it would for two jobs."""
        if self._reduce and (own := self._reduce(obj)) is not NotImplemented:
            return own
        if id(obj) not in self._reduced and (shared := reduce_shared(obj)) is not NotImplemented:
            self._reduced[id(obj)] = obj, shared
        return self._reduced.get(id(obj), (obj, NotImplemented))[1]

    def __getitem__(self, rank: int) -> Job:
        return self._jobs[rank]

    def __reduce__(self) -> tuple[Any, ...]:
        places: dict[int, Packed] = {}
        end = len(self._jobs) * _last_words.PAGE_BYTES
        for job in {id(job): job for job in self._jobs}.values():
            try:
                packed = self._packer.pack(job, "all", self._reduce_once)
            except Exception as error:
                remedy = "" if "cloudpickle" in sys.modules else ", or run: pip install cloudpickle"
                raise TypeError(
                    f"a function or its arguments cannot be sent to a worker ({error}). Pass a "
                    f"top-level function that makes them there, or start_method='fork'{remedy}."
                ) from error
            places[id(job)] = Packed(end, len(packed))
            with open(self._file, "r+b", closefd=False) as file:
                file.seek(end)
                end += file.write(packed)
        return list, ([places[id(job)] for job in self._jobs],)


@contextlib.contextmanager
def _shielded() -> Iterator[None]:
    """Until it is ready, a keeper must take no Ctrl-C, and a forked one collect no garbage."""
    was_enabled, mask = gc.isenabled(), signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        gc.disable()
        yield
    finally:
        if was_enabled:
            gc.enable()
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


class Worker:
    """One process. It answers each call in order, and belongs to one thread at a time."""

    def __init__(self, rank: int, owner: str, file: Connection, packer: Packer) -> None:
        self.rank, self._title = rank, f"worker {rank} of {owner}"
        self._file, self._packer = file, packer
        self.unanswered = 0
        self.pid, self.mark = 0, _orphans.new_mark()
        self._exit_code: int | None = None
        self._has_ended = False
        self.pipe, self._their_pipe = multiprocessing.Pipe()
        self._lifeline, self._their_lifeline = socket.socketpair()

    def hand_over(self, control: Connection) -> None:
        theirs = self._their_pipe, self._their_lifeline
        with theirs[0], theirs[1], socket.socket(fileno=os.dup(control.fileno())) as keeper:
            socket.send_fds(keeper, [b"\0"], [each.fileno() for each in theirs])

    def _listen(self, timeout: float | None) -> None:
        """For the keeper's next word: the pid, the exit code, or nothing if it is gone itself."""
        if self._has_ended or not wait([self._lifeline], timeout):
            return
        word = b""
        with contextlib.suppress(ConnectionError):
            word = self._lifeline.recv(_keeper.NUMBER.size)
        if word and not self.pid:
            (self.pid,) = _keeper.NUMBER.unpack(word)
        else:
            self._exit_code = _keeper.NUMBER.unpack(word)[0] if word else None
            if not word:  # so nobody has ended what the worker started
                _orphans.end(lambda _, mark: mark == self.mark)
            self._has_ended = True

    @contextlib.contextmanager
    def _whole(self) -> Iterator[None]:
        """After half a message, as Ctrl-C can leave, both sides would wait for ever."""
        try:
            yield
        except BaseException as error:
            if not isinstance(error, EOFError | ConnectionError):
                self.signal(signal.SIGKILL)
            raise

    def tell(self, name: str, *arguments: Any) -> None:
        message = self._packer.pack((name, *arguments), "missing")
        with self._whole():
            with contextlib.suppress(ConnectionError):  # poll() and reply() say what happened
                self.pipe.send_bytes(message)
            self.unanswered += 1

    def poll(self, timeout: float | None = 0) -> bool:
        """Whether reply() would return, or raise, at once."""
        return self.pipe.poll(timeout)

    def reply(self) -> Any:
        """Wait for the result of the oldest unanswered call, or raise WorkerFailed."""
        self.poll(None)
        if not self.pid:
            self._listen(None)
        try:
            with self._whole():
                self.unanswered = max(self.unanswered - 1, 0)
                message = self.pipe.recv_bytes()
        except (EOFError, OSError):
            raise self._died() from None
        trace, value = pickle.loads(message)
        if trace is not None:
            raise WorkerFailed(f"{self._title} raised:\n\n{trace}", trace) from value
        return value

    def ask(self, name: str, *arguments: Any) -> Any:
        self.tell(name, *arguments)
        return self.reply()

    def last_words(self) -> tuple[int, str]:
        """The environment that it was stepping, if that is not negative, and where it was."""
        doing, words = _last_words.read(self._file.fileno(), self.rank)
        return doing, _OWN_CALLS.split(words.decode(errors="replace"))[0]

    def _died(self) -> WorkerFailed:
        while not self._has_ended:
            self._listen(None)
        code, (doing, words) = self._exit_code, self.last_words()
        if not self.pid:
            return WorkerFailed(
                f"{self._title} could not be started: see the output above. A script must be a "
                "file, and start workers under `if __name__ == '__main__':`."
            )
        if code is None:
            cause = "ended with the process that it was forked from. Check whether memory ran out"
        elif code == -_core.LAST_WORDS_SIGNAL:
            cause = "hung"
        elif code < 0:
            cause = (
                f"was killed by signal {-code} ({signal.strsignal(-code)}). Check the "
                "environment's native code, and whether memory ran out"
            )
        else:
            cause = f"exited with status {code}. See its output above"
        where = f", in environment {doing}," * (doing >= 0)
        return WorkerFailed(f"{self._title} (pid {self.pid}){where} {cause}.\n\n{words}".strip())

    def signal(self, number: int) -> None:
        """From any thread."""
        with contextlib.suppress(OSError):
            self._lifeline.send(bytes([number]))

    def interrupt(self) -> None:
        """Ask it to stop, from any thread. The reply to a call in progress can still be read."""
        self.signal(_keeper.INTERRUPT)

    def stop(self, deadline: float, closing: float = math.inf) -> Any:
        """Returns once all that it started is gone, with the result of a call that it finished.

        It is killed at the deadline, on the monotonic clock, or `closing` seconds later while it
        is closing what it holds.
        """
        result, latest = None, deadline + closing
        self.interrupt()
        self._their_lifeline.close()  # if it was never handed over
        try:
            while not self.pipe.closed and not (self._has_ended and not self.unanswered):
                doing, now = self.last_words()[0], time.monotonic()
                if doing == _last_words.CLOSING:
                    deadline = min(max(deadline, now + GRACE), latest)
                elif doing == _last_words.CLOSED:
                    deadline = min(deadline, now + GRACE)
                if now >= deadline:
                    self.signal(signal.SIGKILL)
                if not self.unanswered:
                    self._listen(_SLICE)
                elif self.poll(_SLICE):
                    with contextlib.suppress(Exception):  # a failure now harms nothing
                        result = self.reply()
        finally:
            self.signal(signal.SIGKILL)  # a second Ctrl-C ends the patience
            self.pipe.close()
            self._lifeline.close()
        return result


class _Processes:
    """What must end, apart from the Pool so that dropping that can end it."""

    def __init__(self) -> None:
        self.workers: dict[int, Worker] = {}
        self.keeper: Any = None
        self.control: Connection | None = None

    def dismiss_keeper(self) -> None:
        if self.control is not None and not self.control.closed:
            with self.control, socket.socket(fileno=os.dup(self.control.fileno())) as keeper:
                keeper.shutdown(socket.SHUT_RDWR)  # closing is not enough: forks hold it too
        if self.keeper is not None:
            self.keeper.join(PATIENCE if any(each.pid for each in self.workers.values()) else 0)
            self.keeper.kill()  # it may still be importing the script
            self.keeper.join()

    def kill(self) -> None:
        """For workers that belong to other threads."""
        for worker in list(self.workers.values()):
            worker.signal(signal.SIGKILL)
        self.dismiss_keeper()

    def stop(self, patience: float = PATIENCE, closing: float = math.inf) -> None:
        workers = list(self.workers.values())
        with contextlib.ExitStack() as stopping:
            stopping.callback(self.dismiss_keeper)
            for worker in workers:
                worker.interrupt()
                stopping.callback(worker.stop, 0, 0)
            deadline = time.monotonic() + patience
            for worker in workers:
                worker.stop(deadline, closing)


class Pool:
    """Workers by rank, which stop when the pool is dropped or this process ends.

    `owner` is what errors call the user's object. `reduce` may take over the pickling of a job's
    parts, as `Pickler.reducer_override` does.
    """

    def __init__(self, owner: str, start_method: str, reduce: Reducer | None = None) -> None:
        methods = multiprocessing.get_all_start_methods()
        self._start_method = _options.choice("start_method", start_method, methods)
        self._owner, self._reduce = owner, reduce
        self.packer = Packer.for_workers(are_forked=self._start_method == "fork")
        self._file = Connection(_core.memory_file())  # which multiprocessing can pass on
        self._processes = _Processes()
        self._lock = threading.Lock()
        self.workers = self._processes.workers
        self.stop, self.kill = self._processes.stop, self._processes.kill
        # It runs before multiprocessing waits for its children, and never in a forked child.
        util.Finalize(self, self._processes.stop, exitpriority=10)

    def prepare(self, jobs: "Jobs") -> None:
        """Start the keeper, with each rank's job. One that is given twice is packed once."""
        self._jobs = weakref.proxy(jobs)
        os.ftruncate(self._file.fileno(), len(jobs) * _last_words.PAGE_BYTES)
        self._start_keeper()

    def _start_keeper(self) -> None:
        module = "torch.multiprocessing" if "torch" in sys.modules else "multiprocessing"
        method = "fork" if self._start_method == "fork" else "spawn"
        context = importlib.import_module(module).get_context(method)
        self._processes.control, theirs = context.Pipe()
        parcel = _Parcel(self._jobs, self._file.fileno(), self.packer, self._reduce)
        arguments = os.getpid(), theirs, self._file, parcel, self.packer, self._start_method
        keeper = context.Process(None, _keeper.keep, "pixring-keeper", arguments)
        with theirs, _serving.environment({}), _shielded():
            keeper.start()
            self._processes.keeper = keeper

    def start(
        self, rank: int, variables: Mapping[str, str], imports: Imports | None = None
    ) -> Worker:
        """From any thread, once the rank's last worker has stopped.

        A failure to start, or of `job.make`, is raised by the worker's first reply().
        """
        handled = [int(n) for n in _keeper.JOB_SIGNALS if signal.getsignal(n) != signal.SIG_DFL]
        with self._lock:
            if rank in self.workers and self._has_lost_keeper():
                self._processes.dismiss_keeper()
                self._start_keeper()
            control = self._processes.control
            assert control is not None
            _last_words.clear(self._file.fileno(), rank)
            self.workers[rank] = worker = Worker(rank, self._owner, self._file, self.packer)
            with contextlib.suppress(ConnectionError):
                try:
                    control.send(
                        _keeper.Request(rank, worker.mark, dict(variables), imports or [], handled)
                    )
                finally:
                    worker.hand_over(control)
        return worker

    def _has_lost_keeper(self) -> bool:
        """It never writes."""
        return self._processes.control is not None and self._processes.control.poll()

    def poll(self, results: dict[int, Any], timeout: float = 0) -> bool:
        """Add the replies that have come to `results`, by rank, and raise a failure at once.

        Returns whether any call is still unanswered.
        """
        busy = [worker for worker in self.workers.values() if worker.unanswered]
        wait([worker.pipe for worker in busy], timeout if busy else 0)
        results.update({worker.rank: worker.reply() for worker in busy if worker.poll()})
        return any(worker.unanswered for worker in busy)
