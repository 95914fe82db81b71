"""Ray actors as collectors, on the learner's node and on others."""

import contextlib
import functools
import gc
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from . import _adapter, _core, _options
from .ring import _ring_options
from .ring._ring import Ring, attachment_of, puller_of
from .workers import _ray_actor, _supervisor
from .workers._pool import GRACE
from .workers._supervisor import SLICE, Over

with _adapter.needs("ray"):
    import ray

__all__ = ["Collectors"]

_WAIT = 0.02  # seconds inside Ray between checks
_DEFAULT_OPTIONS = {"num_cpus": 1, "scheduling_strategy": "SPREAD"}
_OWN_OPTIONS = ("get_if_exists", "lifetime", "max_concurrency", "max_restarts", "max_task_retries")


class Collectors(_supervisor.Supervisor):
    """Runs `collect(ring, *args)` in `n` Ray actors. Make it in the learner, after ray.init().

    Actors on this node write to `ring` directly. The others get a queue of `queue_steps` steps in
    its place, whose steps come here encoded by `codec` (by default the ring's), and which gets
    the ring's weights. `options` are Ray's actor options: one dict for all, or one for each.
    A collector that fails is started again, up to `max_restarts` times, or always for -1.

    A packet leaves when it has half of `queue_steps`, or after 0.1 s. The ring's `max_error` or
    `quality` applies before sending, except with the codecs "raw" and "delta". A thread of the
    learner decodes each step and stores it again. Weights travel once to each node.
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
        task, n, max_restarts = _supervisor.check(ring, collect, n, args, max_restarts)
        factories = _actor_factories(options, n)
        queue: dict[str, Any] = {
            "mode": "queue",
            "capacity": _options.count("queue_steps", queue_steps),
        }
        schema = attachment_of(ring).schema  # whose fields say how they are stored
        if codec is not None:
            queue |= _ring_options.check_options({"codec": codec})
        if queue.get("codec") in ("raw", "delta"):
            queue |= {"max_error": 0, "quality": None}  # they take neither, so frames change here
        used = (
            [queue["codec"]] if codec else [each.codec for each in schema.fields if each.has_codec]
        )
        if "zstd" in used:
            queue["level"] = ring.stats()["level"]
        if isinstance(envs := getattr(collect, "envs", None), int):  # as Play has
            queue["streams"] = envs
        _ring_options.check_options(queue)
        if not ray.is_initialized():
            raise RuntimeError("Ray is not running in this process. Call ray.init() first.")
        job = ray.put(task)
        plan = _ray_actor.Plan(ring.name, _ray_actor.this_node(), schema, queue)
        run = _Run(ring, n, max_restarts, plan, job)
        _runs.add(run)
        with self._starting(run):
            run.start([_Member(run, rank, each) for rank, each in enumerate(factories)])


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


class _Run(_supervisor.Run):
    def __init__(
        self, ring: Ring, workers: int, max_restarts: int, plan: _ray_actor.Plan, job: Any
    ) -> None:
        super().__init__(ring, workers, max_restarts)
        self.plan, self.job = plan, job
        self._weights: tuple[int, Any] = 0, None

    def is_over(self) -> bool:
        return not ray.is_initialized() or super().is_over()

    def newest_weights(self) -> tuple[int, Any]:
        """Each version goes into the object store once, and from there once to each node."""
        with self._lock:
            if pulled := puller_of(self.ring).newest(self._weights[0]):
                _require_ray()
                self._weights = pulled[0], ray.put(pulled[1])
            return self._weights

    def release(self) -> None:
        self.job, self._weights = None, (0, None)


_runs: weakref.WeakSet[_Run] = weakref.WeakSet()


def _stop_runs() -> None:
    gc.collect()  # a dropped Collectors holds its run until it is finalized
    for run in list(_runs):
        run.stop()


def _stop_runs_before_shutdown() -> None:
    """Ray ends the process if a thread calls it, or only frees one of its references, during
    ray.shutdown(). It has no hook for that, but every shutdown begins with this private call."""
    worker: Any = ray._private.worker  # noqa: SLF001
    disconnect = worker.disconnect

    @functools.wraps(disconnect)
    def stop_and_disconnect(*arguments: Any, **options: Any) -> None:
        _stop_runs()
        gc.collect()  # tracebacks hold references in cycles, which any thread could free next
        disconnect(*arguments, **options)

    worker.disconnect = stop_and_disconnect


_stop_runs_before_shutdown()


def _require_ray() -> None:
    """Ray Client leaves without that call, and using Ray afterwards would start a new cluster."""
    if not ray.is_initialized():
        raise Over


def _call(actor: Any, method: str, *arguments: Any) -> Any:
    _require_ray()
    return getattr(actor, method).remote(*arguments)


def _result(call: Any, check: Callable[[], None]) -> Any:
    while True:
        _require_ray()
        if ray.wait([call], timeout=_WAIT)[0]:
            return ray.get(call)
        check()


class _Member(_supervisor.Member):
    """Starts one actor, and relays its steps and weights if it needs that."""

    _run: _Run

    def __init__(self, run: _Run, rank: int, factory: Any) -> None:
        super().__init__(run, rank)
        self._factory = factory

    def attempt(self) -> Exception | None:
        actor = running = None
        try:
            _require_ray()
            actor = self._factory.remote()
            relayed = self._get(_call(actor, "open", self._run.plan, self.identity))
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
                with contextlib.suppress(Over):
                    self._dismiss(actor, running)
        return None

    def _dismiss(self, actor: Any, running: Any) -> None:
        deadline = time.monotonic() + 2 * GRACE

        def in_time() -> None:
            if time.monotonic() > deadline:
                raise TimeoutError

        def unless_closing() -> None:
            """Play may take as long as it needs to close its environments."""
            nonlocal deadline
            if _result(_call(actor, "is_closing"), in_time):
                deadline = time.monotonic() + GRACE
            in_time()

        # The actor may be dead already, and a failure after the end of the run harms nothing.
        with contextlib.suppress(ray.exceptions.RayError, TimeoutError):
            if self.stats["relayed"] is not None:
                _result(_call(actor, "stop"), in_time)
            if running is not None:
                self.result, _ = _result(running, unless_closing)
        _require_ray()
        ray.kill(actor)

    def _get(self, call: Any, check: Callable[[], None] = lambda: None) -> Any:
        def while_running() -> None:
            if self._run.is_over():
                raise Over
            check()

        while_running()
        return _result(call, while_running)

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
                        self._run.attachment.handle.await_weights(version, True, SLICE)
                        version = self._send_weights(actor)
            except Exception as error:
                failures.append(error)

        def check() -> None:
            if failures:
                raise failures[0]

        follow = functools.partial(follow_weights, version)
        weights = _supervisor.RunThread(self._run, f"pixring-weights-{self.rank}", follow)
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
                        raise Over
                    with contextlib.suppress(TimeoutError):
                        steps = importer.write(packet, SLICE)
                self.stats["steps_relayed"] += steps
                self.stats["bytes_relayed"] += len(packet)
