"""One contender at one setting, in processes that are frozen whenever it is not their turn.

Some contenders poll while they wait and others run ahead, so an idle one would take the CPU.
"""

import contextlib
import multiprocessing
import os
import pkgutil
import signal
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

import pixring

from . import tally
from .games import Game
from .job import Job

START_LIMIT = 60  # seconds
SETTLE = 0.04  # after a thaw: caches are cold, and pollers have dozed off


class Failed(Exception):
    """The contender cannot be measured, for this reason."""


@dataclass(frozen=True)
class Contender:
    name: str
    function: str  # module:name, within this package
    records: bool = False
    path_variable: str | None = None  # names a folder of packages that it alone may see


def _play(function: str, job: Job, settings: dict[str, Any], running: Any) -> None:
    os.setpgid(0, 0)
    os.chdir(job.folder)  # ViZDoom writes its settings here
    tempfile.tempdir = str(job.folder)
    with open("output", "w") as output:
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)
    for _ in pkgutil.resolve_name(f"{__package__}.{function}")(job, **settings):
        running.value = True


@contextlib.contextmanager
def _process_context(contender: Contender) -> Iterator[Any]:
    """Forks come from this process, or from a server that has the contender's own packages."""
    if contender.path_variable is None:
        yield multiprocessing.get_context("fork")
        return
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    folder, usual = os.environ[contender.path_variable], os.environ["PYTHONPATH"]
    os.environ["PYTHONPATH"] = os.pathsep.join([folder, usual])
    sys.path.insert(0, folder)
    try:
        yield context
    finally:
        sys.path.remove(folder)
        os.environ["PYTHONPATH"] = usual


def _ring_for(game: type[Game], envs: int) -> pixring.Ring:
    return pixring.Ring(
        *game.spaces(),
        capacity=50_000,
        memory="256MiB",
        frame_stack=game.frame_stack,
        streams=envs,
    )


class Trial:
    def __init__(
        self,
        contender: Contender,
        settings: dict[str, Any],
        game: type[Game],
        envs: int,
        network: bool,
        scratch: Path,
    ) -> None:
        self.settings = settings
        ring = _ring_for(game, envs) if contender.records else None
        self.job = Job(game, envs, network, Path(tempfile.mkdtemp(dir=scratch)), ring)
        self.counters: list[memoryview] = []
        with _process_context(contender) as context:
            self.running = context.RawValue("b", False)
            arguments = contender.function, self.job, settings, self.running
            self.process = context.Process(target=_play, args=arguments)
            self.process.start()

    def _signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def _steps(self) -> int:
        return sum(counter[0] for counter in self.counters)

    def _failure(self, what: str) -> Failed:
        output = self.job.folder / "output"
        lines = output.read_text(errors="replace").strip().splitlines() if output.exists() else []
        print(*lines[-30:], sep="\n", file=sys.stderr)
        return Failed(f"{what}: {lines[-1]}" if lines else what)

    def _check_alive(self) -> None:
        if not self.process.is_alive():
            raise self._failure(f"it ended with status {self.process.exitcode}")

    def _all_envs_step(self) -> bool:
        self.counters = tally.counters(self.job.folder)
        return sum(counter[0] > 0 for counter in self.counters) >= self.job.envs

    def warm_up(self, seconds: float) -> None:
        deadline = time.monotonic() + START_LIMIT
        while not (self.running.value and self._all_envs_step()):
            time.sleep(0.02)
            self._check_alive()
            if time.monotonic() > deadline:
                raise self._failure(f"its envs were not all stepping after {START_LIMIT} s")
        time.sleep(seconds)
        for process in psutil.Process(self.process.pid).children(recursive=True):
            with contextlib.suppress(ProcessLookupError):
                if os.getpgid(process.pid) != self.process.pid:
                    raise Failed("one of its processes left the group, and cannot be frozen")

    def turn(self, seconds: float) -> float:
        """Let it run for this long, and give its steps a second."""
        self._signal(signal.SIGCONT)
        time.sleep(SETTLE)
        start, before = time.perf_counter(), self._steps()
        time.sleep(seconds)
        end, after = time.perf_counter(), self._steps()
        ring = self.job.ring
        unrecorded = 0 if ring is None else after - ring.stats()["written"]
        self._signal(signal.SIGSTOP)
        self._check_alive()
        if unrecorded > self.job.envs:  # each env may have one step on its way
            raise Failed(f"{unrecorded:,} of its {after:,} steps are not in the ring")
        return (after - before) / (end - start)

    def close(self) -> None:
        self._signal(signal.SIGKILL)
        self.process.kill()  # it may not have made its group yet
        self.process.join()
        self.counters.clear()
        if self.job.ring is not None:
            self.job.ring.close()
