"""A worker's life. It makes one object, whose methods the learner then calls.

The object may have `close()`, which runs when its worker stops, and `interrupt()`, which another
thread calls just before, so that a long call can end early.
"""

import contextlib
import importlib
import os
import pickle
import select
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from . import _imports, _last_words
from ._parcels import Packer

IMPORTS = "imports"  # a call that every worker answers
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
_starting = threading.Lock()  # the environment belongs to the whole process

packer = Packer()  # for what this worker sends


def _unlock_in_child() -> None:
    global _starting
    _starting = threading.Lock()


os.register_at_fork(after_in_child=_unlock_in_child)


class Job(NamedTuple):
    make: Callable[..., Any]
    args: tuple[Any, ...] = ()


class Packed(NamedTuple):
    """Where a job's pickle lies in the pool's file."""

    offset: int
    size: int


@contextlib.contextmanager
def environment(own: Mapping[str, str]) -> Iterator[None]:
    """For starting a process. A spawned one loads BLAS with the script, before any code of ours."""
    with _starting:
        is_told = any(name in os.environ for name in _THREAD_VARIABLES)
        added = {**({} if is_told else dict.fromkeys(_THREAD_VARIABLES, "1")), **own}
        before = {name: os.environ.get(name) for name in added}
        os.environ.update(added)
        try:
            yield
        finally:
            for name, value in before.items():
                if value is None:
                    del os.environ[name]
                else:
                    os.environ[name] = value


def limit_threads() -> None:
    """For the libraries that a fork of the learner has inherited."""
    if os.environ.get("OMP_NUM_THREADS") != "1":
        return
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)
    with contextlib.suppress(ImportError):
        importlib.import_module("threadpoolctl").threadpool_limits(1)


def _is_hung_up(pipe: Connection, timeout: int | None) -> bool:
    watch = select.poll()
    watch.register(pipe, select.POLLRDHUP)
    return bool(watch.poll(timeout))


def _interrupt_at_end(pipe: Connection, served: list[Any]) -> None:
    _is_hung_up(pipe, None)
    with contextlib.suppress(Exception):
        served[0].interrupt()


def _close(served: list[Any]) -> None:
    with _last_words.closing():
        getattr(served.pop(), "close", lambda: None)()


def serve(
    pipe: Connection, file: int, job: Job | Packed, own_packer: Packer, variables: Mapping[str, str]
) -> None:
    """Each reply is (traceback or None, the exception or the result)."""
    global packer
    packer = own_packer
    served: list[Any] = []

    def report(error: BaseException) -> None:
        pipe.send_bytes(packer.pack_error(error, "".join(traceback.format_exception(error))))

    with contextlib.suppress(ConnectionError, EOFError), contextlib.ExitStack() as leaving:
        try:
            with _imports.noted(variables) as imports:
                if isinstance(job, Packed):
                    job = pickle.loads(os.pread(file, job.size, job.offset))
                assert isinstance(job, Job)
                served.append(job.make(*job.args))
        except Exception as error:
            return report(error)
        leaving.callback(_close, served)
        threading.Thread(target=_interrupt_at_end, args=(pipe, served), daemon=True).start()
        while (message := pipe.recv_bytes()) and not _is_hung_up(pipe, 0):
            try:
                name, *arguments = pickle.loads(message)
                result = imports if name == IMPORTS else getattr(served[0], name)(*arguments)
                reply = packer.pack((None, result))
            except Exception as error:
                report(error)
            else:
                pipe.send_bytes(reply)
