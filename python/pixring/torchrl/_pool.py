"""The learner's side of the worker processes: starting them, asking them, and stopping them."""

import contextlib
import io
import multiprocessing
import signal
import sys
import time
from collections.abc import Iterable
from multiprocessing.connection import Connection, wait
from typing import Any

import cloudpickle
from torchrl.envs import EnvCreator

from .._errors import WriterDied
from . import _worker

PATIENCE = 10.0  # seconds that workers get to close their environments
_LIVENESS_SECONDS = 0.5


def _remake_gym_env(spec: Any, random: Any) -> Any:
    from gymnasium.envs.registration import load_env_creator

    make = spec.entry_point if callable(spec.entry_point) else load_env_creator(spec.entry_point)
    env = make(**spec.kwargs)
    env.spec, env.np_random = spec, random
    return env


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, obj: Any) -> Any:
        """MuJoCo and Atari envs pickle as their arguments, which drops their seed.

        Some, such as InvertedDoublePendulum-v5, also list those in the wrong order.
        """
        gym = sys.modules.get("gymnasium")
        is_remade = gym and isinstance(obj, gym.Env) and isinstance(obj, gym.utils.EzPickle)
        if is_remade and obj.spec is not None:
            return _remake_gym_env, (obj.spec, obj.np_random)
        return super().reducer_override(obj)


def _pack(job: _worker.Job) -> bytes:
    try:
        with io.BytesIO() as file:
            _Pickler(file).dump(job)
            return file.getvalue()
    except Exception as error:
        raise TypeError(
            f"the environment or the policy cannot be sent to a worker ({error}). Pass a function "
            "that makes it, as create_env_fn= or policy_factory=."
        ) from error


class Pool:
    def __init__(self) -> None:
        self.processes: list[Any] = []
        self._pipes: list[Connection] = []
        self._awaited: set[int] = set()
        self._replies: dict[int, Any] = {}
        self._has_answered = False

    def start(self, jobs: list[_worker.Job], start_method: str) -> None:
        context: Any = multiprocessing.get_context(start_method)
        messages = {}
        for job in jobs:
            inherited = creator = None
            if start_method == "fork":
                inherited = job
            else:
                # Its shared memory and locks can cross only as an argument of the process.
                if isinstance(job.env, EnvCreator):
                    creator, job = job.env, job._replace(env=None)
                messages[job.rank] = _pack(job)
            ours, theirs = context.Pipe()
            # Not a daemon, which could not start the processes of a ParallelEnv.
            process = context.Process(
                target=_worker.main,
                args=(theirs, inherited, creator),
                name=f"pixring-collector-{job.rank}",
            )
            with theirs:
                process.start()
            self.processes.append(process)
            self._pipes.append(ours)
        for rank, message in messages.items():
            self._send(rank, message)

    def _send(self, rank: int, message: bytes) -> None:
        with contextlib.suppress(ConnectionError):  # poll() says what happened
            self._pipes[rank].send_bytes(message)

    def tell(self, *command: Any, ranks: Iterable[int] | None = None) -> None:
        message = cloudpickle.dumps(command)
        for rank in range(len(self._pipes)) if ranks is None else ranks:
            self._awaited.add(rank)
            self._send(rank, message)

    def poll(self, timeout: float) -> None:
        """Take the replies that have come, and raise for a worker that failed."""
        if not self._awaited:
            return
        wait([self._pipes[rank] for rank in self._awaited], timeout)
        for rank in sorted(self._awaited):
            # A worker's own children can keep its pipe open, so the process is asked as well.
            alive = self.processes[rank].is_alive()
            if self._pipes[rank].poll():
                self._receive(rank)
            elif not alive:
                raise self._died(rank)

    def _receive(self, rank: int) -> None:
        try:
            failed, value = cloudpickle.loads(self._pipes[rank].recv_bytes())
        except (EOFError, OSError):
            raise self._died(rank) from None
        if failed:
            raise RuntimeError(f"worker {rank} of the collector raised:\n\n{value}")
        self._has_answered = True
        self._awaited.remove(rank)
        self._replies[rank] = value

    def _died(self, rank: int) -> WriterDied:
        process = self.processes[rank]
        process.join(1)
        code = process.exitcode
        if code is not None and code < 0:
            cause = f"was killed by signal {-code} ({signal.strsignal(-code)})"
            remedy = "Check the environment's native code, and whether memory ran out."
        else:
            cause, remedy = f"exited with status {code}", "See its output above."
            if not self._has_answered:
                remedy += " A script must make its collector under `if __name__ == '__main__':`."
        return WriterDied(f"worker {rank} of the collector (pid {process.pid}) {cause}. {remedy}")

    def replies(self) -> list[Any]:
        while self._awaited:
            self.poll(_LIVENESS_SECONDS)
        replies, self._replies = self._replies, {}
        return [replies[rank] for rank in sorted(replies)]

    def ask(self, *command: Any, ranks: Iterable[int] | None = None) -> list[Any]:
        self.tell(*command, ranks=ranks)
        return self.replies()

    def stop(self, timeout: float = PATIENCE) -> None:
        for rank, pipe in enumerate(self._pipes):
            self._send(rank, cloudpickle.dumps(None))
            pipe.close()
        self._pipes.clear()
        deadline = time.monotonic() + timeout
        try:
            for process in self.processes:
                process.join(max(deadline - time.monotonic(), 0))
        finally:
            for process in self.processes:
                if process.is_alive():
                    process.kill()
                    process.join()
