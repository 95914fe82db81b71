"""Environments in worker processes, whose observations come through a ring.

The vector envs for Gymnasium and for Stable-Baselines3 give this their own forms.
"""

import contextlib
import math
import os
import time
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from .. import _core, _options, _process
from ..read._outputs import Outputs
from ..read._read_options import Read, resolve
from ..ring._ring import Ring, attachment_of
from ..values import _schema
from ..values._attachment import Attachment
from ..values._convert import AnyArray
from . import _infos
from ._board import Board
from ._crew import CHECK_SECONDS, Crew
from ._env_worker import Plan, Traits

MAX_ENVS = 65536

# A private ring has two blocks for each env, with room for this many observations as they come.
_BLOCK_OBSERVATIONS = 4
_BLOCK_SLACK, _RING_SLACK = 8 << 10, 256 << 10


class Report(NamedTuple):
    """Of a row that has an info. The last two are for an env that was reset in the same step."""

    row: int
    info: _infos.Info
    final_info: _infos.Info | None = None
    final_obs: Any = None


class Results(NamedTuple):
    obs: Any
    env_id: npt.NDArray[np.int64]
    reward: npt.NDArray[np.float64]
    terminated: npt.NDArray[np.bool_]
    truncated: npt.NDArray[np.bool_]
    reports: list[Report]


def usable_cpus() -> int:
    """Within this process's affinity, and its container's quota."""
    cpus = len(os.sched_getaffinity(0))
    with contextlib.suppress(OSError, ValueError):
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        cpus = min(cpus, math.ceil(quota / period))
    return cpus


class _Reader:
    """Observations by their places in the ring."""

    def __init__(self, ring: Attachment, read: Read) -> None:
        self.loader = _core.Loader(ring.handle, ring.converter, read.members, read.images)
        self.outputs = Outputs(self.loader, ring.schema, read)
        self._tree = ring.schema.observation
        self.loader.warn(_process.callers_level())

    def each(self, places: Sequence[int]) -> list[Any]:
        self.loader.gather(np.array(places, np.int64))
        batch = self.outputs.expand((len(places),), (len(places),))["obs"]
        return [_row_of(batch, row) for row in range(len(places))]

    def each_if_held(self, places: Sequence[int]) -> list[Any] | None:
        with contextlib.suppress(IndexError):
            return self.each(places)
        return None

    def close(self) -> None:
        self.loader.close()
        self.outputs.close()


def _row_of(batch: Any, row: int) -> Any:
    if isinstance(batch, dict):
        return {key: _row_of(part, row) for key, part in batch.items()}
    return tuple(_row_of(part, row) for part in batch) if isinstance(batch, tuple) else batch[row]


class Envs:
    def __init__(
        self,
        owner: str,
        env_fns: Iterable[Callable[[], Any]],
        autoreset: str,
        *,
        workers: _options.Count | None,
        ring: Ring | None,
        batch_size: _options.Count | None,
        stacking: Mapping[str, Any],
        reading: Mapping[str, Any],
        max_restarts: int,
        timeout: float | None,
        start_method: str,
    ) -> None:
        makers = list(env_fns) if np.iterable(env_fns) else []
        if not makers or not all(map(callable, makers)):
            raise TypeError(
                "env_fns must be a list of functions that each make an environment, such as "
                f"[make_env] * 8, not {env_fns!r:.80}."
            )
        if ring is not None and not isinstance(ring, Ring):
            raise TypeError(f"ring must be a pixring.Ring or None, not {ring!r:.80}.")
        self.count = count = _options.count("len(env_fns)", len(makers), 1, MAX_ENVS)
        cpus = usable_cpus()
        workers = min(_options.count("workers", cpus if workers is None else workers), count)
        self.batch_size = (
            count if batch_size is None else _options.count("batch_size", batch_size, 1, count)
        )
        supervision = _options.count("max_restarts", max_restarts, -1), _options.seconds(timeout)
        self.all = np.arange(count)
        self._owner, self._lineage = owner, _process.lineage
        self._crew = Crew(makers, workers, start_method, owner)
        self._closing = contextlib.ExitStack()
        try:
            self.traits = _common_traits(self._crew.start())
            if ring is None:
                ring = self._closing.enter_context(_private_ring(self.traits, count, stacking))
            else:
                _check_fits(attachment_of(ring).schema, self.traits, stacking)
            plan = Plan(ring.name, count, workers, _core.AUTORESETS[autoreset])
            stored = self._open(attachment_of(ring), plan, reading, has_free_cpu=workers < cpus)
            self._crew.attach(plan, self._dispatcher, stored.each_if_held, *supervision)
        except BaseException:
            self.close()
            raise

    def _open(
        self, ring: Attachment, plan: Plan, reading: Mapping[str, Any], has_free_cpu: bool
    ) -> _Reader:
        """Returns a reader of observations as they are stored."""
        self.schema = ring.schema
        self.read, plain = (
            resolve(ring.schema, {"read": "places"}, each) for each in (reading, {})
        )
        for doubt in self.read.doubts:
            warnings.warn(doubt, RuntimeWarning, stacklevel=_process.callers_level())
        self._batches, self._finals, stored = (
            self._closing.enter_context(contextlib.closing(_Reader(ring, read)))
            for read in (self.read, self.read, plain)
        )
        self.outputs = {output["field"]: output for output in self._batches.loader.outputs()}
        self._board = board = Board(self._crew.file, ring.schema, plan.envs, plan.workers)
        self._dispatcher = _core.Dispatcher(
            ring.handle,
            ring.converter,
            board.memory,
            board.columns,
            *plan[1:],
            self.batch_size,
            has_free_cpu,
        )
        self._closing.callback(self._dispatcher.close)
        return stored

    @property
    def pids(self) -> list[int]:
        return self._crew.pids

    def _check_owner(self) -> None:
        if self._lineage is not _process.lineage:
            raise ValueError(
                f"{self._owner} was inherited through fork, and belongs to the parent. Make a new "
                "one in the child."
            )

    def reset(self, env_id: AnyArray, arguments: Mapping[int, dict[str, Any]]) -> None:
        """Start resets, each with its own keyword arguments. Unreceived results are dropped."""
        self._check_owner()
        while not self._dispatcher.drain(CHECK_SECONDS):
            self._crew.check()
        self._crew.expect_resets(arguments)
        self._dispatcher.send(env_id)

    def send(self, env_id: AnyArray, actions: Any, extras: dict[str, Any]) -> None:
        self._check_owner()
        self._dispatcher.send(env_id, actions, extras)

    def receive(self) -> Results:
        self._check_owner()
        # The others may keep the batches coming while one worker is dead or hangs.
        if time.monotonic() > self._crew.next_check and not self._dispatcher.closed:
            self._crew.check()
        while True:
            try:
                results = self._peek()
            except IndexError:
                if not self._crew.check(patience=1):  # a dead worker's block may have been reused
                    raise
            else:
                self._dispatcher.accept()
                return results

    def _decode(self, targets: list[Any], stream: int) -> None:
        while not self._dispatcher.read(self._batches.loader, targets, stream, CHECK_SECONDS):
            self._crew.check()

    def _peek(self) -> Results:
        size = self.batch_size
        rest = np.empty(size, np.int64), np.empty(size), np.empty(size, bool), np.empty(size, bool)
        obs = self._batches.outputs.expand((size,), (size,), self._decode)["obs"]
        packed = self._dispatcher.outcomes(*rest)
        return Results(obs, *rest, self._reports(packed) if packed else [])

    def _reports(self, packed: list[tuple[int, int, bytes, bytes | None, int]]) -> list[Report]:
        places = [place for *_, final, place in packed if final is not None]
        finals = iter(self._finals.each(places) if places else ())
        reports = []
        for row, env, latest, final, _ in packed:
            info = _infos.unpack(self._board, env, _infos.LATEST, latest)
            if final is None:
                reports.append(Report(row, info))
            else:
                final_info = _infos.unpack(self._board, env, _infos.FINAL, final)
                reports.append(Report(row, info, final_info, next(finals)))
        return reports

    def apply(
        self, function: Callable[..., Any], calls: Sequence[tuple[int, tuple[Any, ...]]]
    ) -> list[Any]:
        self._check_owner()
        return self._crew.apply(function, calls)

    def close(self) -> None:
        with self._closing:
            if self._lineage is _process.lineage:
                self._crew.stop()


def _common_traits(traits: Sequence[Traits]) -> Traits:
    for number, own in enumerate(traits):
        for name in ("observation_space", "action_space"):
            if getattr(own, name) != getattr(traits[0], name):
                raise ValueError(
                    f"the {name} of environment {number} is {getattr(own, name)}, and that of "
                    f"environment 0 is {getattr(traits[0], name)}. Give them all the same spaces."
                )
    return traits[0]


def _private_ring(traits: Traits, count: int, stacking: Mapping[str, Any]) -> Ring:
    spaces = traits.observation_space, traits.action_space
    fields = _schema.from_spaces(*spaces).fields
    step = sum(math.prod(field.shape) * np.dtype(field.dtype).itemsize for field in fields)
    memory = (2 * count + 1) * (_BLOCK_OBSERVATIONS * step + _BLOCK_SLACK) + _RING_SLACK
    return Ring(*spaces, memory=memory, codec="delta", streams=count, **stacking)


def _check_fits(ring: _schema.Schema, traits: Traits, stacking: Mapping[str, Any]) -> None:
    """Dtypes must agree too, because what the caller and the envs get is what the ring stores."""
    envs = _schema.from_spaces(traits.observation_space, traits.action_space, **stacking)
    for name in ("observation", "action"):
        has, wants = (schema.spaces(getattr(schema, name)) for schema in (ring, envs))
        if has != wants:
            raise ValueError(
                f"the ring's {name} is {has}, and the environments' is {wants}. Make the ring from "
                "their spaces."
            )
    stacks = [
        [(field.frame_stack, field.stack_axis) for field in schema.fields if field.role == "obs"]
        for schema in (ring, envs)
    ]
    if stacking["frame_stack"] != 1 and stacks[0] != stacks[1]:
        raise ValueError("frame_stack or stack_axis differs from the ring's. Give them only there.")
