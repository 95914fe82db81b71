"""The collector's side of pixring.ray: the actor, and the ring it uses on another node."""

import enum
import os
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numpy as np

from .. import _core, _options
from .._errors import Closed, Error
from ..ring import _ring_options
from ..ring._ring import Ring, attachment_of, puller_of, wrap
from ..ring._weights import Pulled
from ..ring._writer import VectorWriter, Writer
from ..values import _schema
from ..values._convert import AnyArray
from . import _last_words
from ._supervisor import Identity, Task

# run(), take(), give() and stop() each wait in a thread of their own.
THREADS = 4
_VERSION_BYTES = 8


def this_node() -> str:
    """Equal in processes that see the same rings. Ray's id of a node will not do: a driver may
    be given that of another node at its address, which has a /dev/shm of its own."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return f"{os.uname().nodename} {boot} {Path('/dev/shm').stat().st_dev}"


class Plan(NamedTuple):
    """What an actor needs to reach the learner's ring, or to make a queue like it."""

    name: str
    node: str
    schema: _schema.Schema
    queue: dict[str, Any]  # the options of that queue


def _refusal(call: str) -> Any:
    def refuse(*_arguments: Any, **_options: Any) -> NoReturn:
        raise Error(
            f"{call} needs the learner's ring, and this collector is on another node. Here it can "
            "write steps and pull weights; place it on the learner's node for more."
        )

    return refuse


class _RelayWriter(Writer):
    act = _refusal("act()")


class _RelayVectorWriter(VectorWriter):
    act = _refusal("act()")


class RelayRing(Ring):
    """A queue that stands for the learner's ring. Its children can open it like any other.

    The queue counts its own weights from 1 and misses those that were overtaken, so each copy
    ends with the version that the learner gave it.
    """

    _seen = (0, 0)  # the newest weights that were read: the queue's version, and the learner's

    def deliver(self, version: int, weights: AnyArray) -> None:
        attachment_of(self).handle.publish((weights, version.to_bytes(_VERSION_BYTES)))

    def pull(self, model: Any, wait: bool = False, timeout: float | None = None) -> int | None:
        return puller_of(self).pull(model, lambda after: self._newest(after, wait, timeout))

    def _newest(self, after: int, wait: bool, timeout: float | None) -> Pulled:
        own, learners = self._seen
        pulled = puller_of(self).newest(own if learners <= after else 0, wait, timeout)
        if pulled is None:
            return None
        own, packed = pulled
        learners = int.from_bytes(packed[-_VERSION_BYTES:].tobytes())
        self._seen = own, learners
        return learners, packed[:-_VERSION_BYTES]

    def writer(self, timeout: float | None = None) -> Writer:
        return _RelayWriter(attachment_of(self), timeout)

    def vector_writer(
        self,
        n: _options.Count,
        autoreset: str | enum.Enum,
        timeout: float | None = None,
        *,
        final_obs: str = "required",
        threads: _options.Count = 1,
    ) -> VectorWriter:
        return _RelayVectorWriter(attachment_of(self), timeout, n, autoreset, final_obs, threads)


# On the queue these would seem to work, and never reach the learner.
for _call in (
    *("transitions", "sequences", "rollouts", "episodes", "gather", "server"),
    *("publish", "priorities", "update_priorities", "update", "indices", "clear", "save", "resume"),
):
    setattr(RelayRing, _call, _refusal(f"ring.{_call}()"))


class Collector:
    """The actor. It gives `collect` a handle of its own, which that may close."""

    def __init__(self) -> None:
        self._given: Ring | None = None
        self._queue: RelayRing | None = None
        self._exporter: _core.Exporter | None = None
        self._stopped = False

    def open(self, plan: Plan, identity: Identity) -> bool:
        """Returns whether the steps must be relayed."""
        os.environ.update(identity.variables())
        # By node, not by name: another machine may have an unrelated ring of that name.
        if this_node() == plan.node:
            self._given = Ring.open(plan.name)
            return False
        queue = _ring_options.create(plan.schema, plan.queue)
        self._queue, self._exporter = wrap(RelayRing, queue), _core.open_exporter(queue.handle)
        # Half a queue to a packet, so that the writers go on while it is packed.
        self._packet_steps = max(plan.queue["capacity"] // 2, 1)
        self._given = RelayRing.open(self._queue.name)
        return True

    def run(self, task: Task) -> tuple[Any, bool]:
        """Returns what `collect` did, and whether it called shutdown() on its queue."""
        assert self._given is not None
        shut_down = False
        try:
            result = task.run(self._given)
        finally:
            if self._queue is not None and not self._stopped:
                shut_down = self._queue.stats()["shut_down"]
                self._queue.shutdown()
        return result, shut_down

    def take(self) -> AnyArray | None:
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

    def give(self, version: int, weights: AnyArray) -> None:
        assert self._queue is not None
        self._queue.deliver(version, weights)

    def is_closing(self) -> bool:
        return _last_words.doing() == _last_words.CLOSING

    def stop(self) -> None:
        """Make `collect` raise Closed, in the processes that it started too if it has a queue."""
        self._stopped = True
        if self._queue is not None:
            self._queue.shutdown()
            self._queue.close()
        if self._given is not None:
            self._given.close()
