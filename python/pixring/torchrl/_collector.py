"""The collector, as the learner sees it."""

import contextlib
import math
import multiprocessing.util
import warnings
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

import torch
from tensordict import TensorDictBase
from torchrl.collectors import BaseCollector
from torchrl.collectors.utils import split_trajectories
from torchrl.envs import EnvBase
from torchrl.modules import RandomPolicy

from .. import _options
from .._errors import Closed, Full, WriterDied
from ..buffers import _store
from ..read._batch import Batch
from ..read._loader import Loader
from ..ring._ring import Ring
from ..values._spaces import Array
from ..workers import _pool
from ..workers._serving import Job
from . import _worker
from ._buffer import ring_options
from ._given import refuse_unknown
from ._layout import Layout

_FOR_WORKERS = (
    "env_device",
    "policy_device",
    "exploration_type",
    "max_frames_per_traj",
    "trust_policy",
    "compile_policy",
    "cudagraph_policy",
    "no_cuda_sync",
    "reset_when_done",
    "track_traj_ids",
    "use_buffers",
    "auto_register_policy_transforms",
)
_WITHOUT_EFFECT = ("extend_buffer", "return_same_td")  # on what is collected
_DEFAULTS = {"sync": (True,), "replay_write_mode": ("rollout",), "traj_format": ("padded",)}
_POLL_SECONDS = 0.1
_PATIENCE_AFTER_FAILURE = 1.0


def _refuse(member: str, remedy: str) -> NoReturn:
    raise TypeError(f"pixring.torchrl.Collector cannot serve {member}. {remedy}.")


def _per_worker(name: str, value: Any, workers: int) -> list[Any]:
    if not isinstance(value, Sequence) or isinstance(value, str):
        return [value] * workers
    if len(value) != workers:
        raise ValueError(f"{name} has {len(value)} entries for {workers} workers. Give one each.")
    return list(value)


def _initialize_lazy_layers(policy: Any, env: Any, options: dict[str, Any]) -> None:
    """Here, as TorchRL's collector does, or each worker would make up weights of its own."""
    if not any(map(torch.nn.parameter.is_lazy, _worker.tensors_of(policy).values())):
        return
    made = _worker.make_env(env, options)
    try:
        with torch.no_grad():
            made.rollout(1, policy, auto_cast_to_device=True)
    finally:
        if made is not env:
            made.close(raise_if_closed=False)


def _named_tensors(source: Any) -> dict[str, Any]:
    if isinstance(source, TensorDictBase):
        source = dict(source.flatten_keys(".").items())
    elif isinstance(source, torch.nn.Module):
        return _worker.tensors_of(source)
    elif not isinstance(source, Mapping):
        raise TypeError(f"weights are a module, a TensorDict or a state dict, not {source!r:.80}.")
    return {name: value for name, value in source.items() if isinstance(value, torch.Tensor)}


def _stop(pool: _pool.Pool, rings: list[Ring], timeout: float = _pool.PATIENCE) -> None:
    for ring in rings:
        if not ring.closed:
            ring.shutdown()  # wakes a worker that waits for room
    try:
        pool.stop(timeout)
    finally:
        for ring in rings:
            ring.close()


class Collector(BaseCollector):  # type: ignore[misc]
    """Takes the place of TorchRL's Collector and MultiSyncCollector.

    Worker processes run the policy and write to a queue ring. They collect only while a batch is
    awaited, with the policy's weights of that moment, so every batch is on-policy.

    One environment, or a function that makes one, gives batches of [*env.batch_size, T]. A list of
    them, or `num_workers`, puts an axis of workers in front. `memory`, `codec`, `level`,
    `max_error` and `quality` are Ring's, and the ring must hold one batch. An env object is copied
    to the workers, and all but the first copy are reseeded.

    The other options are TorchRL's. `replay_buffer` is extended, and the hooks are called, in this
    process. Of a list as `storing_device`, the first takes the whole batch. `return_same_td` and
    `extend_buffer` change nothing.
    """

    __module__ = "pixring.torchrl"

    def __init__(
        self,
        create_env_fn: Any,
        policy: Any = None,
        *,
        frames_per_batch: _options.Count,
        total_frames: _options.Count | None = -1,
        num_workers: int | None = None,
        policy_factory: Callable[[], Any] | Sequence[Callable[[], Any]] | None = None,
        create_env_kwargs: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
        device: Any = None,
        storing_device: Any = None,
        init_random_frames: _options.Count | None = None,
        reset_at_each_iter: bool = False,
        update_at_each_batch: bool = True,
        set_truncated: bool = False,
        split_trajs: bool | None = None,
        cat_results: str | int | None = None,
        postproc: Callable[[TensorDictBase], TensorDictBase] | None = None,
        replay_buffer: Any = None,
        num_sub_threads: int = 1,
        start_method: str = "forkserver",
        memory: _options.Count | None = None,
        codec: str | Mapping[Any, str] = "auto",
        level: int = 1,
        max_error: int | Mapping[Any, int] = 0,
        quality: int | Mapping[Any, int | None] | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        self.pre_collect_hook = options.pop("pre_collect_hook", None) or None
        self.post_collect_hook = options.pop("post_collect_hook", None) or None
        num_workers = options.pop("num_collectors", None) if num_workers is None else num_workers
        for name in _WITHOUT_EFFECT:
            options.pop(name, None)
        refuse_unknown("Collector", options, _FOR_WORKERS, _DEFAULTS)
        self._pool = _pool.Pool("the collector", start_method, _worker.reduce_gym_env)
        if cat_results not in (None, "stack", 0, -1):
            raise ValueError(f"cat_results must be 'stack', 0 or -1, not {cat_results!r}.")
        if policy is not None and policy_factory is not None:
            raise TypeError("give either policy or policy_factory, not both.")
        if not isinstance(policy, torch.nn.Module | RandomPolicy | None):
            warnings.warn(
                "policy is not a torch.nn.Module, so workers keep the copy that they start with. "
                "If it has weights, pass the module that holds them.",
                stacklevel=2,
            )
        is_list = isinstance(create_env_fn, Sequence) and not isinstance(create_env_fn, str)
        self._has_worker_axis = is_list or num_workers is not None
        if num_workers is None:
            num_workers = len(create_env_fn) if is_list else 1
        self.num_workers = workers = _options.count("num_workers", num_workers)
        envs = _per_worker("create_env_fn", create_env_fn, workers)
        for env in envs:
            if not (isinstance(env, EnvBase) or callable(env)):
                raise TypeError(
                    "create_env_fn must be a TorchRL environment, a function that makes one, or a "
                    f"list of these, not {env!r:.80}."
                )
        env_options = _per_worker("create_env_kwargs", create_env_kwargs or {}, workers)
        factories = _per_worker("policy_factory", policy_factory, workers)
        frames = _options.count("frames_per_batch", frames_per_batch)
        total = -1 if total_frames in (None, math.inf) else total_frames
        self.total_frames = _options.count("total_frames", total, -1, _options.INT64_MAX)
        self.init_random_frames = _options.count("init_random_frames", init_random_frames or 0, -1)
        self.reset_at_each_iter = _options.flag("reset_at_each_iter", reset_at_each_iter)
        self.update_at_each_batch = _options.flag("update_at_each_batch", update_at_each_batch)
        self.set_truncated = _options.flag("set_truncated", set_truncated)
        self.split_trajs = _options.flag("split_trajs", split_trajs or False)
        self.cat_results = cat_results
        self.postproc = postproc
        self.replay_buffer = replay_buffer
        self.policy = self._source = policy
        stored_on = _per_worker("storing_device", storing_device or device, workers)[0]
        self.storing_device = None if stored_on is None else torch.device(stored_on)
        self._ring_options = ring_options(memory, codec, level, max_error, quality)
        self._frames, self._iter = 0, -1
        self._reader: tuple[Layout, Loader] | None = None

        devices = {
            name: _per_worker(name, options.pop(name, None) or device, workers)
            for name in ("env_device", "policy_device")
        }
        threads = _options.count("num_sub_threads", num_sub_threads)
        _initialize_lazy_layers(policy, envs[0], dict(env_options[0]))
        # Weights have a ring of their own, because the steps' fields are not known yet.
        self._weights = Ring(Array((), "uint8"), {}, capacity=1, streams=1)
        self._rings = [self._weights]
        # At exit this runs before the pool's own finalizer.
        self._finalize = multiprocessing.util.Finalize(
            self, _stop, (self._pool, self._rings), exitpriority=20
        )
        jobs = [
            _worker.Job(
                rank=rank,
                workers=workers,
                seed=seed,
                env=env,
                env_options=dict(env_options[rank]),
                # Copies of one environment would all play the same episodes.
                reseed_env=isinstance(env, EnvBase) and any(env is e for e in envs[:rank]),
                policy=policy,
                policy_factory=factories[rank],
                frames=-(-frames // workers),
                needs_truncated=self.set_truncated,
                threads=threads,
                weights=self._weights.name,
                options=options | {name: each[rank] for name, each in devices.items()},
            )
            for rank, (env, seed) in enumerate(
                zip(envs, torch.randint(2**31, (workers,)).tolist(), strict=True)
            )
        ]
        with self._running():
            self.update_policy_weights_()
            environ = {"OMP_NUM_THREADS": str(threads), "MKL_NUM_THREADS": str(threads)}
            packed = _pool.Jobs(Job(_worker.Worker, (job,)) for job in jobs)
            self._pool.prepare(packed)
            for rank in range(workers):
                self._pool.start(rank, environ)
            self._settle_shape(frames)

    def _settle_shape(self, frames: int) -> None:
        shapes = self._ask("shape")
        if len(set(shapes)) > 1:
            raise ValueError(
                f"create_env_fn makes environments of batch sizes {[list(s) for s, _ in shapes]}. "
                "Give every worker the same."
            )
        env_shape, length = shapes[0]
        self._shape: tuple[int, ...] = (self.num_workers, *env_shape, length)
        self.frames_per_batch = self.requested_frames_per_batch = math.prod(self._shape)
        if self.frames_per_batch != frames:
            warnings.warn(
                f"frames_per_batch={frames} does not divide among the environments, so each batch "
                f"has {self.frames_per_batch} frames.",
                stacklevel=3,
            )

    @property
    def closed(self) -> bool:
        return self._weights.closed

    @property
    def ring(self) -> Ring | None:
        """The ring that carries the steps, for its stats(). None before the first batch."""
        return self._rings[1] if len(self._rings) > 1 else None

    @property
    def pids(self) -> list[int]:
        """The workers' process ids."""
        return [worker.pid for worker in self._pool.workers.values()]

    def _check_open(self) -> None:
        if self.closed:
            raise Closed("this collector was shut down. Make a new one.")

    @contextlib.contextmanager
    def _running(self) -> Iterator[None]:
        """A command that is cut short leaves the workers out of step, so it stops them."""
        self._check_open()
        try:
            yield
        except BaseException as error:
            self.shutdown(_PATIENCE_AFTER_FAILURE)
            if isinstance(error, _pool.WorkerFailed) and error.trace is not None:
                raise RuntimeError(str(error)) from None
            raise

    def _tell(self, *command: Any, ranks: Iterable[int] | None = None) -> None:
        for rank in range(self.num_workers) if ranks is None else ranks:
            self._pool.workers[rank].tell(*command)

    def _replies(self) -> list[Any]:
        """A failure does not wait for the other workers, which may be waiting for room."""
        results: dict[int, Any] = {}
        while self._pool.poll(results, _POLL_SECONDS):
            pass
        return [results[rank] for rank in sorted(results)]

    def _ask(self, *command: Any, ranks: Iterable[int] | None = None) -> list[Any]:
        self._tell(*command, ranks=ranks)
        return self._replies()

    # Batches

    def iterator(self) -> Iterator[Any]:
        while self.total_frames < 0 or self._frames < self.total_frames:
            yield self._finish(self._collect())

    def _collect(self) -> TensorDictBase:
        with self._running():
            if self.update_at_each_batch:
                self.update_policy_weights_()
            if self.pre_collect_hook is not None:
                self.pre_collect_hook()
            how = self._frames < self.init_random_frames, self.reset_at_each_iter
            self._reader = self._reader or self._open_ring(how)
            layout, loader = self._reader
            self._tell("collect", *how)
            batch = self._await_batch(loader)
            loader.release()
            self._replies()
        self._frames += self.frames_per_batch
        self._iter += 1
        self._count("_record_stepped_frames", self.frames_per_batch)
        shape = self._shape if self._has_worker_axis else self._shape[1:]
        return layout.join(batch, shape, self.storing_device)

    def _count(self, counter: str, frames: int) -> None:
        if hasattr(self, counter):  # an older TorchRL has none
            getattr(self, counter)(frames)

    def _open_ring(self, how: tuple[bool, bool]) -> tuple[Layout, Loader]:
        described = self._ask("describe", *how)
        text, stacking = described[0]
        layout = Layout.from_json(text)
        for rank, (other, _) in enumerate(described):
            layout.check_same(Layout.from_json(other), f"worker {rank}")
        rows = math.prod(self._shape[:-1])
        ring = Ring(
            layout.observation,
            layout.action,
            extras=layout.extras,
            mode="queue",
            capacity=self.frames_per_batch,
            streams=rows,
            **stacking,
            **self._ring_options,
        )
        self._rings.append(ring)
        device = self.storing_device
        loader = ring.rollouts(
            rows,
            self._shape[-1],
            per_stream=True,
            release="manual",
            fields=(*layout.fields, "mask"),
            device="cpu" if device is None else _store.choose_device(device),
            timeout=_POLL_SECONDS,
        )
        for rank in range(self.num_workers):  # in turn, because rows come in the order of streams
            self._ask("attach", ring.name, ranks=[rank])
        return layout, loader

    def _await_batch(self, loader: Loader) -> Batch:
        while True:
            try:
                batch = next(loader)
            except TimeoutError:
                self._pool.poll({})
                continue
            except WriterDied:
                self._replies()  # says which worker, and how
                raise
            if batch.mask.all():
                return batch
            assert self.ring is not None
            if self.ring.stats()["writers"] < len(batch):
                self._replies()  # a worker has gone, and this says why
            raise Full(
                f"the collector's memory holds {int(batch.mask.sum())} of a batch's "
                f"{self.frames_per_batch} frames. Raise memory=, or lower frames_per_batch=."
            )

    def _finish(self, data: Any) -> Any:
        if self.set_truncated:
            _mark_truncated(data)
        if self._has_worker_axis and self.cat_results == 0:
            data = data.flatten(0, 1)
        elif self._has_worker_axis and self.cat_results == -1:
            data = torch.cat(data.unbind(0), -1)
        if self.cat_results != 0 or not self._has_worker_axis:
            data.refine_names(*[None] * (data.ndim - 1), "time")
        if self.split_trajs:
            data = split_trajectories(data, prefix="collector")
        if self.postproc is not None:
            data = self.postproc(data)
        if self.post_collect_hook is not None:
            self.post_collect_hook(data)
        if self.replay_buffer is None:
            return data
        self.replay_buffer.extend(
            data.reshape(-1) if self.replay_buffer.storage.ndim == 1 else data
        )
        self._count("_record_replay_write", data.numel())
        return None

    # TorchRL's members that would act on the learner alone, and miss the workers

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("weight_updater", "replay_write_mode", "trajs_per_write"):
            refuse_unknown("Collector", {name: value}, (), _DEFAULTS)
        super().__setattr__(name, value)

    def enable_profile(self, **options: Any) -> None:
        _refuse("enable_profile()", "Profile TorchRL's Collector, whose rollout the workers run")

    def register_scheme_receiver(self, *args: Any, **kwargs: Any) -> None:
        _refuse("register_scheme_receiver()", "Call update_policy_weights_()")

    def map_fn(self, *args: Any, **kwargs: Any) -> Any:
        if self._has_worker_axis:
            _refuse("map_fn() on its workers", "Use set_seed(), reset() or load_state_dict()")
        return super().map_fn(*args, **kwargs)

    def get_distant_attr(self, attr: str) -> Any:
        if self._has_worker_axis:
            _refuse("get_distant_attr() on its workers", "Read state_dict()")
        return super().get_distant_attr(attr)

    def stats(self, workers: str = "aggregate") -> Any:
        if self._has_worker_axis and workers in ("per_worker", "both"):
            _refuse(f"stats(workers={workers!r})", "Each worker collects an equal share")
        return super().stats(*(() if workers == "aggregate" else (workers,)))

    # Control

    def receive_weights(
        self, policy_or_weights: Any = None, *, weights: Any = None, policy: Any = None
    ) -> None:
        super().receive_weights(policy_or_weights, weights=weights, policy=policy)
        if isinstance(self.policy, torch.nn.Module):
            self.update_policy_weights_(self.policy)
        else:
            self.update_policy_weights_(policy_or_weights, weights=weights, policy=policy)

    def update_policy_weights_(
        self, policy_or_weights: Any = None, *, weights: Any = None, policy: Any = None, **rest: Any
    ) -> None:
        """Send weights for the next batch: the policy's, or a module's, TensorDict's or dict's.

        What is given here also becomes the source of later updates.
        """
        self._check_open()
        refuse_unknown("Collector", rest, (), {"model_id": ("policy",)})
        given = [each for each in (policy_or_weights, weights, policy) if each is not None]
        if len(given) > 1:
            raise TypeError("give the weights once: by position, as weights= or as policy=.")
        tensors = _named_tensors(given[0]) if given else {}
        if isinstance(self.policy, torch.nn.Module):
            _worker.check_weights(tensors, _worker.tensors_of(self.policy))
        if given:
            self._source = given[0]
        elif isinstance(self._source, torch.nn.Module | TensorDictBase | Mapping):
            tensors = _named_tensors(self._source)
        if tensors:
            self._weights.publish(tensors)

    def set_seed(self, seed: int, static_seed: bool = False) -> int:
        """Seed and reset each worker in turn, and return the next unused seed."""
        with self._running():
            for rank in range(self.num_workers):
                [seed] = self._ask("set_seed", seed, static_seed, ranks=[rank])
        return seed

    def reset(self, reset_idx: Sequence[bool] | None = None) -> None:
        """Reset the environments of every worker, or of those whose flag is set."""
        flags = _per_worker("reset_idx", True if reset_idx is None else reset_idx, self.num_workers)
        with self._running():
            self._ask("reset", ranks=[rank for rank, flag in enumerate(flags) if flag])

    def state_dict(self) -> OrderedDict[str, Any]:
        if self.update_at_each_batch:
            self.update_policy_weights_()
        with self._running():
            states = self._ask("state_dict")
        workers = {f"worker{rank}": state for rank, state in enumerate(states)}
        state = OrderedDict(workers, frames=self._frames, iter=self._iter)
        if hasattr(self, "_progress_state_dict"):
            state["progress"] = self._progress_state_dict()
        return state

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        names = [f"worker{rank}" for rank in range(self.num_workers)]
        for name in {"worker0", "frames", "iter"} - state_dict.keys():
            raise ValueError(f"the state has no {name!r}. Save it from a collector like this one.")
        saved = sum(name.startswith("worker") for name in state_dict)
        if saved != self.num_workers:
            warnings.warn(
                f"the state is of {saved} workers, and this collector has {self.num_workers}. Any "
                "worker without a state gets the saved policy, and keeps its own environment.",
                stacklevel=2,
            )
        with self._running():
            for rank, name in enumerate(names):
                if name in state_dict:
                    self._ask("load_state_dict", state_dict[name], ranks=[rank])
                else:
                    self._ask("load_policy", state_dict["worker0"], ranks=[rank])
        # As in TorchRL's Collector. The next update would otherwise undo the workers' load.
        weights = state_dict[names[0]].get("policy_state_dict")
        if weights is not None and isinstance(self.policy, torch.nn.Module):
            self.policy.load_state_dict(weights)
        self._frames, self._iter = state_dict["frames"], state_dict["iter"]
        if hasattr(self, "_load_progress_state_dict"):
            self._load_progress_state_dict(state_dict.get("progress"))

    def shutdown(
        self, timeout: float | None = None, close_env: bool = True, raise_on_error: bool = True
    ) -> None:
        """Stop the workers, killing any that takes longer than `timeout`, and remove the rings.

        Workers close their own environments. One that was passed in was only copied, and is left.
        """
        if self._finalize.still_active():
            self._finalize.cancel()
            _stop(self._pool, self._rings, _pool.PATIENCE if timeout is None else timeout)


def _mark_truncated(data: TensorDictBase) -> None:
    last = (slice(None),) * (data.ndim - 1) + (-1,)
    for key in list(data["next"].keys(True, True)):
        *group, name = (key,) if isinstance(key, str) else key
        if name == "truncated":
            data["next", *group, "truncated"][last] = True
            data["next", *group, "done"][last] = True
