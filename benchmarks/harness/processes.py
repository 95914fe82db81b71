"""Each side has a process, so that any build, environment or CPU level can stand beside another."""

import contextlib
import multiprocessing
import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from multiprocessing.connection import Connection
from multiprocessing.reduction import send_handle
from pathlib import Path
from typing import IO, Any

from .table import Entry

BENCHMARKS = Path(__file__).resolve().parents[1]
ANSWER_LIMIT, CLOSE_LIMIT = 300, 10  # seconds


class Failed(Exception):
    """The side cannot be measured, for this reason."""


def _family(pid: int) -> Iterator[int]:
    yield pid
    for children in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(OSError):
            for child in children.read_text().split():
                yield from _family(int(child))


def _signal(pids: list[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


def _end(pid: int) -> None:
    """Python's resource tracker is left to remove the others' semaphores, and then exits."""
    for member in list(_family(pid)):
        with contextlib.suppress(OSError):
            if b"resource_tracker" not in Path(f"/proc/{member}/cmdline").read_bytes():
                os.kill(member, signal.SIGKILL)


class Host:
    def __init__(self, place: str, build: str, simd: str, log: IO[str]) -> None:
        self.requests, theirs = multiprocessing.Pipe()
        python = [str(BENCHMARKS / "python"), place] if place or build else [sys.executable]
        path = os.pathsep.join(filter(None, [str(BENCHMARKS), os.environ.get("PYTHONPATH")]))
        variables = {"PYTHONPATH": path, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        variables |= {"PIXRING_AGAINST": build, "PIXRING_SIMD": simd}
        self.process = subprocess.Popen(
            [*python, "-m", "harness.host", str(theirs.fileno())],
            env=os.environ | {name: value for name, value in variables.items() if value},
            pass_fds=[theirs.fileno()],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            process_group=0,  # Ctrl-C is for the harness, which then closes each side
        )
        theirs.close()

    def close(self) -> None:
        _end(self.process.pid)
        for entry in Path("/proc").glob("[0-9]*"):  # orphans, such as ViZDoom's engines
            with contextlib.suppress(ProcessLookupError):
                if os.getpgid(int(entry.name)) == self.process.pid:
                    _end(int(entry.name))
        self.process.wait()


class Side:
    """Frozen between its turns, as some sides poll while they wait and others run ahead."""

    def __init__(self, host: Host, entry: Entry) -> None:
        self._line: Connection
        self._line, theirs = multiprocessing.Pipe()
        self._frozen: list[int] = []
        try:
            with theirs:
                host.requests.send((entry.factory, entry.options))
                send_handle(host.requests, theirs.fileno(), host.process.pid)
            self._pid = self._line.recv()  # with no limit, as its place may have to be installed
        except (EOFError, OSError):
            raise Failed("its Python did not start, for a reason that is in the log") from None

    def ask(self, *request: Any) -> Any:
        _signal(self._frozen, signal.SIGCONT)
        try:
            self._line.send(request)
            if not self._line.poll(ANSWER_LIMIT):
                raise Failed(f"it gave no answer in {ANSWER_LIMIT} s")
            value, reason = self._line.recv() or (None, "it ended")
        except (EOFError, OSError):
            raise Failed("its process died") from None
        finally:
            self._frozen = list(_family(self._pid))
            _signal(self._frozen, signal.SIGSTOP)
        if reason:
            raise Failed(reason)
        return value

    def close(self) -> None:
        _signal(self._frozen, signal.SIGCONT)
        with contextlib.suppress(EOFError, OSError):
            self._line.send(None)
            while self._line.poll(CLOSE_LIMIT) and self._line.recv():
                pass  # an answer that Ctrl-C left unread
            _end(self._pid)
        self._line.close()


class Sides:
    """Starts each host and side when it is first needed."""

    def __init__(self, log: IO[str]) -> None:
        self._log = log
        self._hosts: dict[tuple[str, ...], Host] = {}
        self._sides: dict[str, Side] = {}

    def ask(self, entry: Entry, command: str, *more: Any) -> Any:
        where = entry.place, entry.build, entry.simd
        if where not in self._hosts:
            self._hosts[where] = Host(*where, self._log)
        if entry.side not in self._sides:
            self._sides[entry.side] = Side(self._hosts[where], entry)
        return self._sides[entry.side].ask(command, entry.method, entry.arguments, *more)

    def keep_only(self, wanted: set[str]) -> None:
        for side in self._sides.keys() - wanted:
            self._sides.pop(side).close()

    def close(self) -> None:
        self.keep_only(set())
        for host in self._hosts.values():
            host.close()
