"""Environments in worker processes. Gymnasium's and SB3's vector envs give this their own forms."""

import bisect
import contextlib
import itertools
import math
import multiprocessing
import pickle
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from multiprocessing import util
from typing import Any, NamedTuple, TypedDict, Unpack

import numpy as np

from .. import _options, _process
from ..ring._ring import Ring, attachment_of
from ..values import _fit, _nests, _schema
from ..values._convert import AnyArray
from ..workers._pool import GRACE, PATIENCE
from . import _board, _dispatch, _infos
from ._crew import Crew
from ._env_worker import Call, Orders
from ._stepping import MAX_ENVS, Traits, check_same, time_limit
from ._transform import Transform

_MAX_WORKERS = 4096
_CHECK_SECONDS = 0.05  # between looks for a failure, and for Ctrl-C
_STACKING: Sequence[str] = ("frame_stack", "stack_axis")
_READING = ("device", "image_dtype", "normalize", "channels_first")


class Options(TypedDict, total=False):
    """Those that both vector envs take."""

    workers: _options.Count | None
    ring: Ring | None
    image_dtype: Any
    normalize: Any
    channels_first: bool
    frame_stack: int | Mapping[Any, Any]
    stack_axis: int | Mapping[Any, Any]
    max_restarts: int
    timeout: float | None


class Report(NamedTuple):
    """Of a row that has an info. The last two are for an env that was reset in the same step."""

    row: int
    info: _infos.Info
    final_info: _infos.Info | None = None
    final_obs: Any = None


# Observations, env_id, rewards, terminated, truncated, and the reports.
Results = tuple[Any, AnyArray, AnyArray, AnyArray, AnyArray, Sequence[Report]]


class Envs:
    """With `differ`, the observation spaces need only have the same shapes and dtypes."""

    def __init__(
        self,
        owner: str,
        env_fns: Iterable[Callable[[], Any]],
        autoreset: str,
        start_method: str | None,
        *,
        batch_size: _options.Count | None = None,
        device: Any = None,
        differ: bool = False,
        max_concurrency: int | None = None,
        **options: Unpack[Options],
    ) -> None:
        for name in options.keys() - Options.__annotations__.keys():
            raise TypeError(f"{name!r} is not an option of {owner}.")
        self.makers = list(itertools.islice(env_fns, MAX_ENVS + 1)) if np.iterable(env_fns) else []
        if not self.makers or not all(map(callable, self.makers)):
            raise TypeError(
                "env_fns must be a list of functions that each make an environment, such as "
                f"[make_env] * 8, not {env_fns!r:.80}."
            )
        self._ring = ring = options.get("ring")
        if ring is not None and not isinstance(ring, Ring):
            raise TypeError(f"ring must be a pixring.Ring or None, not {ring!r:.80}.")
        self.count = count = _options.count("len(env_fns)", len(self.makers), 1, MAX_ENVS)
        given: dict[str, Any] = {**options, "device": device, "batch_size": batch_size}
        given = {
            name: each for name, each in given.items() if each is not None and each is not False
        }
        workers = min(
            _options.count("workers", given.get("workers", count), 1, _MAX_WORKERS), count
        )
        self.batch_size = _options.count("batch_size", given.get("batch_size", count), 1, count)
        max_restarts = _options.count("max_restarts", options.get("max_restarts", 0), -1)
        timeout = time_limit(options.get("timeout"))
        if max_concurrency is not None:
            max_concurrency = _options.count("max_concurrency", max_concurrency)
            timeout *= math.ceil(workers / max_concurrency)  # a worker may wait for the others
        stacking = {name: given[name] for name in _STACKING if name in given}
        reading = {name: given[name] for name in _READING if name in given}
        self.all = np.arange(count)
        self._owner, self._lineage = owner, _process.lineage
        self._asked: list[int] | None = None  # the worker of each call that is on its way
        self._transform: Transform | None = None
        self._closing = contextlib.ExitStack()
        self._crew = crew = Crew(owner, count, workers, start_method or "forkserver")
        # At exit this runs before the pool's own finalizer. It never runs in a forked child.
        self._finalize = util.Finalize(self, crew.stop, (PATIENCE,), exitpriority=20)
        try:
            self._jobs = crew.jobs_for(self.makers)
            self.traits = crew.start(self._jobs)
            schema = self._fit(self.traits, differ, stacking)
            layout = _board.Layout(schema, count, workers, autoreset)
            self._board = _board.Board(crew.file, layout)
            self._dispatch = _dispatch.Dispatch(self._board, self.batch_size, not max_restarts)
            self.dispatcher = self._closing.enter_context(self._dispatch.core)
            self.observes_text = bool(self._dispatch.texts)
            self.observation_space = self.traits[0].observation_space
            if reading:
                self._transform = Transform(self.observation_space, count, stacking, reading)
                self._closing.callback(self._transform.close)
                self.observation_space = self._transform.space
            orders = Orders(layout, ring.name if ring else None, max_concurrency)
            crew.attach(orders, self._board.core, max_restarts, timeout)
        except BaseException:
            self.close(GRACE, PATIENCE)
            raise

    def _fit(self, traits: list[Traits], differ: bool, stacking: dict[str, Any]) -> _schema.Schema:
        spaces = traits[0].observation_space, traits[0].action_space
        if differ:
            check_same(traits, names=["action_space"])
            traits = [own._replace(observation_space=_fit.form_of(own[0])) for own in traits]
        check_same(traits)
        stacked = _schema.from_spaces(*spaces, **stacking)
        if self._ring is None:
            return stacked
        stored = attachment_of(self._ring).schema
        own, stacks = _fit.schema_for(stored, *spaces), _fit.stacks_of(stacked)
        if stacking.get("frame_stack", 1) != 1 and stacks != _fit.stacks_of(stored):
            raise ValueError("frame_stack or stack_axis differs from the ring's. Leave it out.")
        return own

    @property
    def pids(self) -> list[int]:
        return [worker.pid for worker in self._crew.pool.workers.values()]

    def stats(self) -> dict[str, Any]:
        envs, workers = self._board.core.times()
        described = []
        for rank, (pid, (writing, waiting)) in enumerate(zip(self.pids, workers, strict=True)):
            own = self._crew.envs_of(rank)
            described.append(
                {
                    "rank": rank,
                    "pid": pid,
                    "envs": list(own),
                    "restarts": self._crew.restarts[rank].count,
                    "steps": sum(envs[env][0] for env in own),
                    "env_seconds": sum(envs[env][1] for env in own) / 1e9,
                    "write_seconds": writing / 1e9,
                    "wait_seconds": waiting / 1e9,
                }
            )
        each = {env: spent / steps / 1e9 for env, (steps, spent) in enumerate(envs) if steps}
        return {
            "workers": described,
            "learner_wait_seconds": self.dispatcher.wait_ns / 1e9,
            "slowest_env": max(each, key=each.__getitem__, default=None),
            "slowest_env_seconds": max(each.values(), default=None),
        }

    def _check(self) -> None:
        if self._lineage is not _process.lineage:
            raise ValueError(
                f"{self._owner} was inherited through fork, and belongs to the parent. Make a new "
                "one in the child."
            )
        if self._crew.failure is not None and not self.dispatcher.closed:
            self.close(GRACE, min(self._crew.timeout, PATIENCE))
            raise self._crew.failure

    def _await(self, ready: Callable[[float], bool], timeout: float | None = None) -> None:
        self._check()
        deadline = math.inf if timeout is None else time.monotonic() + _options.seconds(timeout)
        while not ready(_CHECK_SECONDS if timeout is None else min(timeout, _CHECK_SECONDS)):
            self._check()
            if time.monotonic() >= deadline:
                raise multiprocessing.TimeoutError(
                    f"the environments have not finished after {timeout} s. Wait again, or close."
                )

    def reset(self, mask: AnyArray | None, arguments: Mapping[int, dict[str, Any]]) -> None:
        """Start resets, each with its own keyword arguments. Unreceived results are dropped."""
        commands = np.full(self.count, _dispatch.RESET, np.uint8)
        packed = {
            env: self._crew.pool.packer.pack(own, "missing") for env, own in arguments.items()
        }
        self._await(self.dispatcher.await_answers)
        self._await(self.dispatcher.drain)
        for env, own in packed.items():
            self._board.write(_board.RESET_ARGUMENTS, env, own)
            commands[env] = _dispatch.RESET_AS_TOLD
        if mask is not None:
            commands[~mask] = _dispatch.REPEAT
        self.dispatcher.reset(commands.tobytes(), self._dispatch.free_buffer())

    def send(self, env_id: AnyArray, actions: Any, extras: dict[str, Any]) -> None:
        self._check()
        if self._asked is not None:  # a step must not overtake a call
            self._await(self.dispatcher.await_answers)
        ring, dispatch = self._ring, self._dispatch
        if extras and ring is None:
            raise TypeError(f"{', '.join(extras)} can only go to a ring. Give {self._owner} ring=.")
        dispatch.send(env_id, dispatch.free_buffer(), ring.version if ring else 0, actions, extras)

    def rows_to_batch(self, actions: Any) -> Any:
        """Nested actions, from one for each environment."""
        tree = self._board.schema.action
        if isinstance(tree, int) or isinstance(actions, Mapping):
            return actions
        converter = self._board.converter
        rows = [converter.convert_all(converter.plans["action"], each, ()) for each in actions]
        return _nests.mapped(lambda field: [row[field] for row in rows], tree)

    def peek(self, timeout: float | None = None) -> Results:
        """The next batch. It comes again until `dispatcher.delivered` is set."""
        self._await(self.dispatcher.await_batch, timeout)
        fields, env_id, reward, terminated, truncated, packed = self._dispatch.outcomes()
        obs = _nests.build(self._board.schema.observation, fields)
        reports = self._reports(packed) if packed else ()
        if self._transform is not None:
            obs = self._transform(obs, env_id)
        return obs, env_id, reward, terminated, truncated, reports

    def _reports(self, packed: list[tuple[int, int, bytes, bytes | None]]) -> list[Report]:
        if ended := [env for _, env, _, final in packed if final is not None]:
            finals = self._dispatch.finals(ended)
            finals = self._transform(finals, ended) if self._transform else finals
        reports, unpack, seen = [], _infos.unpack, 0
        for row, env, latest, final in packed:
            info = unpack(self._board, env, _board.LATEST_INFO, latest)
            if final is None:
                reports.append(Report(row, info))
            else:
                final_info = unpack(self._board, env, _board.FINAL_INFO, final)
                reports.append(Report(row, info, final_info, _nests.take(finals, seen)))
                seen += 1
        return reports

    @property
    def is_asking(self) -> bool:
        return self._asked is not None

    def check_callable(self, name: str) -> None:
        if self._ring is not None and name in ("reset", "step"):
            raise ValueError(f"the ring would miss a {name} made by a call. Use {name}() itself.")

    def ask(self, calls: Sequence[Call]) -> None:
        """Start these calls. Each is made once its environment has stepped."""
        starts = [self._crew.envs_of(rank).start for rank in range(self._board.layout.workers)]
        ranks = [bisect.bisect(starts, env) - 1 for env, *_ in calls]
        shares: dict[int, list[Call]] = {}
        for rank, call in zip(ranks, calls, strict=True):
            shares.setdefault(rank, []).append(call)
        packed = {rank: self._crew.pool.packer.pack(own, "missing") for rank, own in shares.items()}
        self._await(self.dispatcher.await_answers)
        self._asked = []
        for rank, own in packed.items():
            self._board.write(_board.CALL, rank, own)
        self._asked = ranks
        self.dispatcher.ask(list(shares))

    def answers(self, timeout: float | None = None) -> list[Any]:
        self._await(self.dispatcher.await_answers, timeout)
        ranks, self._asked, results = self._asked or [], None, {}
        for rank in dict.fromkeys(ranks):
            trace, value = pickle.loads(self._board.read(_board.ANSWER, rank))
            if trace is not None:
                error = value or RuntimeError("a call failed in a worker.")
                error.add_note(f"Worker {rank} of {self._owner} raised:\n\n{trace}")
                raise error
            results[rank] = iter(value)
        return [next(results[rank]) for rank in ranks]

    def apply(self, calls: Sequence[Call]) -> list[Any]:
        self.ask(calls)
        return self.answers()

    def set(self, name: str, calls: Sequence[Call]) -> None:
        """Calls that set an attribute, which an environment that is restarted gets too."""
        self.apply(calls)
        self._crew.settings |= {(call[0], name): call for call in calls}

    def close(self, patience: float | None = None, closing: float = math.inf) -> None:
        """With no `patience`, a step in progress has as long as any other."""
        with self._closing:
            self._crew.stop(self._crew.timeout if patience is None else patience, closing)
        self._finalize.cancel()  # it holds the crew, and through a failure this object
