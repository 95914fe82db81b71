"""The keeper: the clean process that a pool's workers are forked from, and that outlives them.

It runs no environment, so it is never stuck. Whatever a worker leaves running becomes its child,
and it ends that. It ends the workers too once the learner is gone, and then frees their rings.
"""

import contextlib
import gc
import logging
import math
import multiprocessing
import os
import resource
import signal
import socket
import struct
import time
from collections.abc import Sequence
from multiprocessing import reduction, resource_tracker
from multiprocessing.connection import Connection, wait
from typing import Any, NamedTuple

from .. import _core
from . import _forks, _imports, _last_words, _orphans, _serving
from ._parcels import Packer
from ._serving import Job, Packed

# A worker's lifeline carries its pid and then its exit code one way, and signals the other.
NUMBER = struct.Struct("q")
INTERRUPT = 0  # in place of a signal

_ORPHAN_PATIENCE = 2.0
_TICK = 0.25
# A terminal or a scheduler sends these to a whole job.
JOB_SIGNALS = signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2


class Request(NamedTuple):
    """For a worker. Its pipe and its lifeline come after it."""

    rank: int
    mark: int
    variables: dict[str, str]
    imports: _imports.Imports  # to make first
    handled: list[int]  # the signals that are left to the learner, as it has handlers for them


class _Inherited:
    """Passes this process's open files on to a spawned one. The jobs' pickles have the numbers."""

    def __init__(self) -> None:
        # multiprocessing passes the tracker's itself.
        self._files = {*_forks.open_files(True)} - {0, 1, 2, resource_tracker.getfd()}

    def __reduce__(self) -> tuple[Any, ...]:
        return list, ([reduction.DupFd(fd) for fd in self._files],)


def _work(keeper: int, request: Request, file: int, pipe: Connection, rest: Any, own: Any) -> None:
    """`own` is the Keeper in a fork, and its open files otherwise."""
    _core.die_with_parent()
    if os.getppid() != keeper:
        return
    if isinstance(own, Keeper):
        own.leave_behind()
    _orphans.take_mark(request.mark)
    for number in JOB_SIGNALS:
        # Not SIG_IGN, which the programs that it starts would inherit.
        signal.signal(number, (lambda *_: None) if number in request.handled else signal.SIG_DFL)
    # Or the learner would not see the pipe close, if this process ends with its keeper.
    os.set_inheritable(pipe.fileno(), False)
    os.register_at_fork(after_in_child=pipe.close)
    _last_words.leave_in(file, request.rank)
    _serving.serve(pipe, file, *rest)


class _Kept:
    def __init__(self, mark: int, pipe: socket.socket, lifeline: socket.socket) -> None:
        self.mark, self.pipe, self.lifeline = mark, pipe, lifeline
        self.process: Any = None
        self.deadline = math.inf

    def tell(self, number: int) -> None:
        with contextlib.suppress(OSError):
            self.lifeline.sendall(NUMBER.pack(number))

    def send(self, number: int) -> None:
        """Its pid cannot have been reused, as only this process reaps it."""
        if number == INTERRUPT:
            self.pipe.shutdown(socket.SHUT_RD)
        else:
            os.kill(self.process.pid, number)
        os.kill(self.process.pid, signal.SIGCONT)

    def abandon(self) -> None:
        self.deadline = min(self.deadline, time.monotonic() + _ORPHAN_PATIENCE)
        self.send(INTERRUPT)

    def obey(self) -> None:
        orders = b""
        with contextlib.suppress(ConnectionError):
            orders = self.lifeline.recv(64)
        for number in orders:
            self.send(number)
        if not orders:
            self.abandon()


class Keeper:
    def __init__(
        self,
        control: Connection,
        file: Connection,
        jobs: Sequence[Job | Packed],
        packer: Packer,
        start_method: str,
    ) -> None:
        os.set_inheritable(control.fileno(), False)
        self._inherited = None if start_method == "fork" else _Inherited()
        self._control, self._file, self._jobs, self._packer = control, file, jobs, packer
        self._start_method = start_method
        self._kept: dict[int, _Kept] = {}
        self._shared: _forks.Shared | None = None
        self._woken, self._waker = socket.socketpair()

    def leave_behind(self) -> None:
        """In a forked worker."""
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        for file in self._own_files():
            file.close()
        if self._shared is not None:
            self._shared.separate()

    def _own_files(self) -> list[Any]:
        others = [file for each in self._kept.values() for file in (each.pipe, each.lifeline)]
        return [self._control, self._woken, self._waker, *others]

    def _prepare_forks(self) -> None:
        if reason := _forks.why_not([file.fileno() for file in self._own_files()]):
            logging.getLogger("pixring").warning(
                "importing the script and its modules %s, so each worker imports them itself. That "
                "takes more time and memory: do such things under the main guard, or in the env.",
                reason,
            )
            self._start_method = "spawn"
        self._shared = _forks.Shared()
        gc.freeze()  # or collecting would copy every shared page

    def _start(self, request: Request) -> None:
        rank, mark, variables, imports, _ = request
        with socket.socket(fileno=os.dup(self._control.fileno())) as control:
            if not (files := socket.recv_fds(control, 1, 2)[1]):
                raise EOFError
        pipe, lifeline = (socket.socket(fileno=fd) for fd in files)
        pipe.set_inheritable(False)
        lifeline.set_inheritable(False)
        self._kept[-1] = kept = _Kept(mark, pipe, lifeline)
        if self._start_method == "forkserver" and (imports or self._shared is None):
            _imports.repeat(imports, variables)
            self._prepare_forks()
        is_fork = self._start_method != "spawn"
        context: Any = multiprocessing.get_context("fork" if is_fork else "spawn")
        rest = self._jobs[rank], self._packer, variables
        with Connection(os.dup(pipe.fileno())) as theirs, _serving.environment(variables):
            own = self if is_fork else self._inherited
            arguments = os.getpid(), request, self._file.fileno(), theirs, rest, own
            # Not a daemon, which could not start processes of its own.
            kept.process = context.Process(None, _work, f"pixring-worker-{rank}", arguments)
            kept.process.start()
        self._kept[kept.process.pid] = self._kept.pop(-1)
        kept.tell(kept.process.pid)

    def _end_orphans(self, ended: set[int | None]) -> None:
        """Also those of a worker's own workers. Those with the keeper's mark are the script's."""
        own = os.getpid()
        wanted = {_orphans.mark_of(own), *(each.mark for each in self._kept.values())}
        _orphans.end(lambda parent, mark: mark in ended or (parent == own and mark not in wanted))

    def _reap(self) -> None:
        ended = []
        with contextlib.suppress(ChildProcessError):
            while found := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                if found.si_pid in self._kept:
                    self._kept[found.si_pid].process.join()
                else:
                    os.waitpid(found.si_pid, 0)
        # Starting a process has multiprocessing reap its others too.
        for pid in [pid for pid, each in self._kept.items() if each.process.exitcode is not None]:
            ended.append(self._kept.pop(pid))
        if ended:
            self._end_orphans({each.mark for each in ended})
        for each in ended:
            each.tell(each.process.exitcode)
            each.pipe.shutdown(socket.SHUT_RDWR)
            for file in (each.pipe, each.lifeline, each.process):
                file.close()

    def run(self, learner: int) -> None:
        self._waker.setblocking(False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(self._waker.fileno(), warn_on_full_buffer=False)
        is_wanted = True
        while is_wanted or self._kept:
            heard = {
                each.lifeline: each for each in self._kept.values() if each.deadline == math.inf
            }
            ready = wait([self._woken, *heard, *[self._control] * is_wanted], _TICK)
            for source in heard.keys() & ready:
                heard[source].obey()
            if self._woken in ready:
                self._woken.recv(4096)
            try:
                if is_wanted and os.getppid() != learner:  # its other forks may hold `control` open
                    raise EOFError
                if self._control in ready:
                    self._start(self._control.recv())
            except (EOFError, ConnectionError):
                is_wanted = False
            self._reap()
            for each in self._kept.values():
                if time.monotonic() > each.deadline:
                    each.send(signal.SIGKILL)
                elif not is_wanted:
                    each.abandon()
        _orphans.end(lambda parent, _: parent == os.getpid())
        self._reap()


def keep(learner: int, *arguments: Any) -> None:
    gc.freeze()  # finalizing the learner's garbage may wait for threads that only it has
    gc.enable()
    for number in (
        signal.SIGINT,
        *JOB_SIGNALS,
    ):  # the learner gets Ctrl-C too, and stops the workers
        signal.signal(number, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    _core.adopt_orphans()
    _serving.limit_threads()
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    try:
        Keeper(*arguments).run(learner)
    finally:
        _core.close_all()
        _core.reclaim()
