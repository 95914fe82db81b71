"""The collector's side of pixring.ray: the actor, and the ring it uses on another node."""

import enum
import os
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import numpy as np
import numpy.typing as npt

from . import _core, _options, _schema
from ._errors import Closed, Error
from ._ring import Ring
from ._writer import VectorWriter, Writer

Bytes = npt.NDArray[np.uint8]

# run(), take(), give() and stop() each wait in a thread of their own.
THREADS = 4
_VERSION_BYTES = 8


class Plan(NamedTuple):
    """What an actor needs to reach the learner's ring, or to make a queue like it."""

    name: str
    node: str
    workers: int
    schema: _schema.Schema
    queue_steps: int
    codec: str
    level: int


def _refuse(call: str) -> NoReturn:
    raise Error(
        f"{call} needs the learner's ring, and this collector is on another node. Here it can "
        "write steps and pull weights; place it on the learner's node for more."
    )


class _RelayWriter(Writer):
    def act(self, timeout: float | None = None) -> Any:
        _refuse("act()")


class _RelayVectorWriter(VectorWriter):
    def act(self, timeout: float | None = None) -> Any:
        _refuse("act()")


class RelayRing(Ring):
    """A queue that stands for the learner's ring. Its children can open it like any other.

    The queue counts its own weights from 1 and misses those that were overtaken, so each copy
    ends with the version that the learner gave it.
    """

    _seen = (0, 0)  # the newest weights that were read: the queue's version, and the learner's

    def deliver(self, version: int, weights: Bytes) -> None:
        self._handle.publish((weights, version.to_bytes(_VERSION_BYTES)))

    def _pull_bytes(
        self, after: int = 0, wait: bool = False, timeout: float | None = None
    ) -> tuple[int, Bytes] | None:
        own, learners = self._seen
        pulled = super()._pull_bytes(own if learners <= after else 0, wait, timeout)
        if pulled is None:
            return None
        own, packed = pulled
        learners = int.from_bytes(packed[-_VERSION_BYTES:].tobytes())
        self._seen = own, learners
        return learners, packed[:-_VERSION_BYTES]

    def writer(self, timeout: float | None = None) -> Writer:
        return _RelayWriter(self._handle, self._schema, self._converter, timeout)

    def vector_writer(
        self, n: _options.Count, autoreset: str | enum.Enum, timeout: float | None = None
    ) -> VectorWriter:
        return _RelayVectorWriter(
            self._handle, self._schema, self._converter, timeout, n, autoreset
        )


def _refusal(call: str) -> Callable[..., NoReturn]:
    return lambda *_, **__: _refuse(f"ring.{call}()")


# On the queue these would seem to work, and never reach the learner.
for _call in (
    *("transitions", "sequences", "rollouts", "episodes", "gather", "server"),
    *("publish", "priorities", "update_priorities", "clear", "save", "resume"),
):
    setattr(RelayRing, _call, _refusal(_call))


class Collector:
    """The actor. It gives `collect` a handle of its own, which that may close."""

    def __init__(self) -> None:
        self._given: Ring | None = None
        self._queue: RelayRing | None = None
        self._exporter: _core.Exporter | None = None
        self._stopped = False

    def open(self, plan: Plan, rank: int) -> bool:
        """Returns whether the steps must be relayed."""
        import ray

        os.environ.update(PIXRING_RANK=str(rank), PIXRING_WORKERS=str(plan.workers))
        # By node, not by name: another machine may have an unrelated ring of that name.
        if ray.get_runtime_context().get_node_id() == plan.node:
            self._given = Ring.open(plan.name)
            return False
        self._queue = RelayRing._from_schema(
            plan.schema, mode="queue", capacity=plan.queue_steps, codec=plan.codec, level=plan.level
        )
        self._exporter = self._queue._exporter()
        # Half a queue to a packet, so that the writers go on while it is packed.
        self._packet_steps = max(plan.queue_steps // 2, 1)
        self._given = RelayRing.open(self._queue.name)
        return True

    def run(self, job: tuple[Callable[..., Any], tuple[Any, ...]]) -> tuple[Any, bool]:
        """Returns what `collect` did, and whether it called shutdown() on its queue."""
        assert self._given is not None
        collect, args = job
        result, shut_down = None, False
        try:
            result = collect(self._given, *args)
        except Closed:
            if not (self._given.closed or self._given.stats()["shut_down"]):
                raise  # the learner died
        finally:
            self._given.close()
            if self._queue is not None and not self._stopped:
                shut_down = self._queue.stats()["shut_down"]
                self._queue.shutdown()
        return result, shut_down

    def take(self) -> Bytes | None:
        """The next packet, or None after the last. Ray reads an array without copying it."""
        assert self._exporter is not None
        while True:
            try:
                packet = self._exporter.next(self._packet_steps, 1.0)
            except TimeoutError:
                continue
            except Closed:
                return None
            return None if packet is None else np.frombuffer(packet, np.uint8)

    def give(self, version: int, weights: Bytes) -> None:
        assert self._queue is not None
        self._queue.deliver(version, weights)

    def stop(self) -> None:
        """Make `collect` raise Closed, in the processes that it started too if it has a queue."""
        self._stopped = True
        if self._queue is not None:
            self._queue.shutdown()
            self._queue.close()
        if self._given is not None:
            self._given.close()
