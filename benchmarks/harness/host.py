"""A process in one place, which imports sides once and forks one for each request."""

import importlib
import os
import pkgutil
import signal
import sys
import tempfile
import traceback
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from typing import Any

from .work import Work, closing


def _reason(error: BaseException) -> str:
    traceback.print_exception(error)
    return f"{type(error).__name__}: {error}".strip().splitlines()[0]


def _serve(line: Connection, factory: str, options: dict[str, Any]) -> None:
    """Each answer is a value and a reason for failing, one of which is None."""
    side, works = None, {}

    def prepare(method: str, arguments: dict[str, Any]) -> float | None:
        nonlocal side
        side = side or pkgutil.resolve_name(f"sides.{factory}")(**options)
        work = getattr(side, method)(**arguments)
        if not isinstance(work, Work):
            return float(work)
        work.check(work.call())
        works[method, repr(arguments)] = work
        return None

    def turn(method: str, arguments: dict[str, Any], *how: Any) -> float:
        return works[method, repr(arguments)].turn(*how)

    def finish(method: str, arguments: dict[str, Any]) -> None:
        work = works[method, repr(arguments)]
        work.check(work.call())

    commands: dict[str, Any] = {"prepare": prepare, "turn": turn, "finish": finish}
    line.send(os.getpid())
    while request := line.recv():
        try:
            line.send((commands[request[0]](*request[1:]), None))
        except Exception as error:
            line.send((None, _reason(error)))


def _be_side(line: Connection, factory: str, options: dict[str, Any]) -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    try:
        with closing:
            tempfile.tempdir = closing.enter_context(tempfile.TemporaryDirectory())
            os.chdir(tempfile.tempdir)  # some engines write their settings here
            _serve(line, factory, options)
    finally:
        line.send(None)
        signal.pause()  # until it is killed, with whatever it has started


def main() -> None:
    requests = Connection(int(sys.argv[1]))
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while request := requests.recv():
        factory, options = request
        line = Connection(recv_handle(requests))
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        try:
            module = importlib.import_module(f"sides.{factory.split(':')[0]}")
            if hasattr(module, "share"):  # what is slow to make, and the same for many sides
                module.share(**options)
        except Exception:
            traceback.print_exc()  # the side meets this again, and reports it
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        if not os.fork():
            try:
                requests.close()
                _be_side(line, factory, options)
            finally:
                os._exit(1)
        line.close()


if __name__ == "__main__":
    main()
