"""Ray actors as collectors, on the learner's node and on others."""

import atexit
import contextlib
import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent import futures
from typing import Any, Self

from . import _adapter, _attachment, _core, _options, _ray_actor
from ._errors import WriterDied
from ._ring import Ring, attachment_of

with _adapter.needs("ray"):
    import ray

__all__ = ["Collectors"]

_log = logging.getLogger("pixring")
_SLICE = 0.2  # seconds between checks for the end of the run
_GRACE = 2.0  # seconds that a collector has to end by itself
_FIRST_BACK_OFF, _LONGEST_BACK_OFF = 0.1, 10.0
_MAX_COLLECTORS = 4096
_DEFAULT_OPTIONS = {"num_cpus": 1, "scheduling_strategy": "SPREAD"}
_OWN_OPTIONS = ("get_if_exists", "lifetime", "max_concurrency", "max_restarts", "max_task_retries")


class Collectors:
    """Runs `collect(ring, *args)` in `n` Ray actors. Make it in the learner, after ray.init().

    Actors on this node write to `ring` directly. The others get a queue of `queue_steps` steps in
    its place, whose steps come here encoded by `codec` (by default the ring's), and which gets
    the ring's weights. `options` are Ray's actor options: one dict for all, or one for each.
    A collector that fails is started again, up to `max_restarts` times, or always for -1.
    """

    def __init__(
        self,
        ring: Ring,
        collect: Callable[..., Any],
        n: _options.Count,
        args: Iterable[Any] = (),
        *,
        options: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
        max_restarts: int = 0,
        queue_steps: _options.Count = 256,
        codec: str | None = None,
    ) -> None:
        if not isinstance(ring, Ring):
            raise TypeError(f"ring must be a pixring.Ring, not {ring!r:.80}.")
        if not callable(collect):
            raise TypeError(f"collect must be a function of the ring, not {collect!r:.80}.")
        if isinstance(args, str | bytes | Mapping) or not isinstance(args, Iterable):
            raise TypeError(f"args must be a tuple, such as (seed,), not {args!r:.80}.")
        n = _options.count("n", n, 1, _MAX_COLLECTORS)
        factories = _actor_factories(options, n)
        max_restarts = _options.count("max_restarts", max_restarts, -1)
        settings = ring.stats()
        queue = {
            "mode": "queue",
            "capacity": _options.count("queue_steps", queue_steps),
            "codec": settings["codec"] if codec is None else codec,
            "level": settings["level"],
        }
        _attachment.check_options(queue)
        if not ray.is_initialized():
            raise RuntimeError("Ray is not running in this process. Call ray.init() first.")
        job = ray.put((collect, tuple(args)))
        node = ray.get_runtime_context().get_node_id()
        schema = attachment_of(ring).schema
        schema = schema if codec is None else schema.with_codecs({})
        plan = _ray_actor.Plan(ring.name, node, n, schema, queue)
        self._run = _Run(Ring.open(ring.name), plan, job, max_restarts)
        self._members = [_Member(self._run, rank, each) for rank, each in enumerate(factories)]
        self._reported = False
        # Registered after Ray's own handler, so it runs while Ray is still there.
        atexit.register(self._stop)
        try:
            for member in self._members:
                member.start()
        except BaseException:
            for member in self._members:
                if member.ident is None:
                    self._run.leave(failed=False)
            self._stop()  # the caller has nothing to close
            raise

    def stats(self) -> list[dict[str, Any]]:
        """One dict for each collector, by rank."""
        return [dict(member.stats) for member in self._members]

    def join(self, timeout: float | None = None) -> list[Any]:
        """Wait until every `collect` has ended and its steps are in the ring.

        Returns what each returned, by rank. Raises WriterDied if any failed for good.
        """
        seconds = _options.seconds(timeout)
        deadline = time.monotonic() + seconds
        for member in self._members:
            member.join(None if seconds < 0 else max(deadline - time.monotonic(), 0))
            if member.is_alive():
                raise TimeoutError(
                    f"collector {member.rank} is still {member.stats['state']} after {timeout} s. "
                    "Read from the ring if it is full, or end the run with ring.shutdown()."
                )
        self._raise_failure()
        return [member.result for member in self._members]

    def close(self) -> None:
        """Stop the actors now, and leave the ring as it is. Steps on their way are dropped.

        Raises WriterDied if the run was ended because no collector was left.
        """
        self._stop()
        if self._run.abandoned and not self._reported:
            self._raise_failure()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _stop(self) -> None:
        self._run.closing.set()
        for member in filter(_Member.is_alive, self._members):
            member.join()
        self._run.release()
        atexit.unregister(self._stop)  # last, so that an interrupted close() is finished at exit

    def _raise_failure(self) -> None:
        failed = [member for member in self._members if member.stats["state"] == "failed"]
        if failed:
            self._reported = True
            raise WriterDied(
                f"{len(failed)} of {len(self._members)} collectors failed. Their finished steps "
                f"are kept. Fix the cause, or set max_restarts=. Collector {failed[0].rank}: "
                f"{failed[0].stats['error']}"
            ) from failed[0].error


def _actor_factories(options: Any, n: int) -> list[Any]:
    each = [options or {}] * n if options is None or isinstance(options, Mapping) else options
    if not isinstance(each, Sequence) or not all(isinstance(one, Mapping) for one in each):
        raise TypeError(f"options must be a dict or a list of dicts, not {options!r:.80}.")
    if len(each) != n:
        raise ValueError(f"options has {len(each)} dicts for {n} collectors. Give one for each.")
    if own := [name for name in _OWN_OPTIONS if any(name in one for one in each)]:
        raise ValueError(
            f"options cannot set {own[0]}, because Collectors starts and stops the actors itself. "
            "For restarts, pass max_restarts= to Collectors."
        )
    actor: Any = ray.remote(_ray_actor.Collector)
    return [
        actor.options(**_DEFAULT_OPTIONS | dict(one), max_concurrency=_ray_actor.THREADS)
        for one in each
    ]


class _Run:
    """What the members share."""

    def __init__(self, ring: Ring, plan: _ray_actor.Plan, job: Any, max_restarts: int) -> None:
        self.ring, self.plan, self.job, self.max_restarts = ring, plan, job, max_restarts
        self.attachment = attachment_of(ring)
        self.closing = threading.Event()
        self.abandoned = False
        self._lock = threading.Lock()
        self._weights: tuple[int, Any] = 0, None
        self._left = plan.workers
        self._any_failed = False
        # Reads then wait for a restart, and for the collectors that have yet to write.
        self.attachment.handle.supervise(True)

    def is_over(self) -> bool:
        return self.closing.is_set() or not ray.is_initialized() or self.ring.stats()["shut_down"]

    def newest_weights(self) -> tuple[int, Any]:
        """Each version goes into the object store once, and from there once to each node."""
        with self._lock:
            if pulled := self.attachment.newest_weights(self._weights[0]):
                with _ray_running():
                    self._weights = pulled[0], ray.put(pulled[1])
            return self._weights

    def leave(self, failed: bool) -> None:
        """If a failure leaves no writer at all, end the run rather than let the learner wait."""
        with self._lock:
            self._left -= 1
            self._any_failed |= failed
            if self._left:
                return
        self.attachment.handle.supervise(False)
        if self._any_failed and not self.is_over() and not self.ring.stats()["writers"]:
            _log.error("no collector is left, so ring %r is shut down", self.ring.name)
            self.abandoned = True
            self.ring.shutdown()

    def release(self) -> None:
        self.ring.close()
        self.job, self._weights = None, (0, None)


class _Over(Exception):
    """The run ended while a member waited."""


@contextlib.contextmanager
def _ray_running() -> Iterator[None]:
    """Holds off ray.shutdown(). A call into Ray during it ends the process, and one after it
    starts a new cluster. Ray has no public way to prevent that, so this takes its lock."""
    worker = ray._private.worker  # noqa: SLF001
    with getattr(worker, "_connect_or_shutdown_lock", contextlib.nullcontext()):
        if not ray.is_initialized():
            raise _Over
        yield


def _call(actor: Any, method: str, *arguments: Any) -> futures.Future[Any]:
    """A future, because waiting for one makes no call into Ray."""
    with _ray_running():
        future: futures.Future[Any] = getattr(actor, method).remote(*arguments).future()
    return future


class _Member(threading.Thread):
    """Starts one collector, relays its steps and weights if it needs that, and restarts it."""

    def __init__(self, run: _Run, rank: int, factory: Any) -> None:
        super().__init__(name=f"pixring-collector-{rank}", daemon=True)
        self._run, self.rank, self._factory = run, rank, factory
        self.result: Any = None
        self.error: Exception | None = None
        self.stats: dict[str, Any] = {
            "rank": rank,
            "state": "starting",
            "relayed": None,
            "steps_relayed": 0,
            "bytes_relayed": 0,
            "restarts": 0,
            "error": None,
        }

    def run(self) -> None:
        back_off = _FIRST_BACK_OFF
        while error := self._attempt():
            self.error, self.stats["error"] = error, str(error) or repr(error)
            again = self.stats["restarts"] != self._run.max_restarts
            _log.warning("collector %d failed%s: %s", self.rank, " and will restart" * again, error)
            if not again or self._run.closing.wait(back_off) or self._run.is_over():
                break
            back_off = min(2 * back_off, _LONGEST_BACK_OFF)
            self.stats.update(state="starting", restarts=self.stats["restarts"] + 1)
        self.stats["state"] = "failed" if error else "finished"
        self._run.leave(failed=error is not None)

    def _attempt(self) -> Exception | None:
        actor = running = None
        try:
            with _ray_running():
                actor = self._factory.remote()
            relayed = self._get(_call(actor, "open", self._run.plan, self.rank))
            self.stats["relayed"] = relayed
            # Weights that are already published must be there for the first pull.
            version = self._send_weights(actor) if relayed else 0
            running = _call(actor, "run", self._run.job)
            self.stats["state"] = "running"
            if relayed:
                self._relay(actor, version)
            self.result, shut_down = self._get(running)
            if shut_down:
                self._run.ring.shutdown()
        except Exception as error:
            # Once the run is over, Closed and the loss of Ray are expected.
            if isinstance(error, ray.exceptions.RayTaskError) or not self._run.is_over():
                return error
        finally:
            if actor is not None:
                with contextlib.suppress(_Over):
                    self._dismiss(actor, running)
        return None

    def _dismiss(self, actor: Any, running: Any) -> None:
        # The actor may be dead already, and a failure after the end of the run harms nothing.
        with contextlib.suppress(ray.exceptions.RayError, TimeoutError):
            if self.stats["relayed"] is not None:
                _call(actor, "stop").result(_GRACE)
            if running is not None:
                self.result, _ = running.result(_GRACE)
        with _ray_running():
            ray.kill(actor)

    def _get(self, future: futures.Future[Any], check: Callable[[], None] = lambda: None) -> Any:
        while not self._run.is_over():
            check()
            if futures.wait([future], _SLICE).done:
                return future.result()
        raise _Over

    def _send_weights(self, actor: Any) -> int:
        version, weights = self._run.newest_weights()
        if version:
            self._get(_call(actor, "give", version, weights))
        return version

    def _relay(self, actor: Any, version: int) -> None:
        """Steps and weights each have a thread, so that a full ring does not hold up weights."""
        done = threading.Event()
        failures: list[Exception] = []

        def follow_weights(version: int) -> None:
            try:
                while not done.is_set():
                    with contextlib.suppress(TimeoutError):
                        self._run.attachment.handle.await_weights(version, True, _SLICE)
                        version = self._send_weights(actor)
            except Exception as error:
                failures.append(error)

        def check() -> None:
            if failures:
                raise failures[0]

        weights = threading.Thread(target=follow_weights, args=(version,), daemon=True)
        weights.start()
        try:
            self._relay_steps(actor, check)
        finally:
            done.set()
            weights.join()

    def _relay_steps(self, actor: Any, check: Callable[[], None]) -> None:
        """One packet is written while the next one travels. Nothing more is asked for."""
        with _core.open_importer(self._run.attachment.handle) as importer:
            coming = _call(actor, "take")
            while (packet := self._get(coming, check)) is not None:
                coming = _call(actor, "take")
                steps = None
                while steps is None:
                    if self._run.is_over():
                        raise _Over
                    with contextlib.suppress(TimeoutError):
                        steps = importer.write(packet, _SLICE)
                self.stats["steps_relayed"] += steps
                self.stats["bytes_relayed"] += len(packet)
