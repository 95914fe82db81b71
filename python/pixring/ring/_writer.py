"""Writers. What must be fast is inherited from the extension."""

import enum
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from .. import _core, _options
from ..values import _nests, _text
from ..values._attachment import Attachment
from ..values._convert import AnyArray, as_env_id
from . import _infos
from ._pinned import Pinned, may_use_cuda


class _Streams(_core.Streams):
    """What both kinds of writer do in Python."""

    _leading: tuple[int, ...] = ()

    def __init__(self, ring: Attachment, timeout: float | None, *vector: int) -> None:
        self._schema, self._converter = ring.schema, ring.converter
        self._timeout = _options.seconds(timeout)
        super().__init__(ring.handle, ring.converter, self._timeout, *vector)
        self._streams = tuple(map(self._stream, range(math.prod(self._leading))))

    def _allocate(self, tree: _nests.Tree) -> dict[int, AnyArray]:
        fields = {index: self._schema.fields[index] for index in _nests.leaves(tree)}
        return {i: np.zeros(*each.form(*self._leading)) for i, each in fields.items()}

    def act(self, timeout: float | None = None) -> Any:
        """Ask the ring's server for the action at the latest observation of each stream.

        The reply's extras go with the next step. With no `timeout`, the writer's own applies.
        """
        schema = self._schema
        arrays = self._allocate(schema.action)
        wait = self._timeout if timeout is None else _options.seconds(timeout)
        self._act([arrays.get(index) for index in range(len(schema.fields))], wait)
        # Environments expect a scalar, not an array without axes, for a Discrete action.
        return _nests.build(schema.action, {i: _text.decode(a)[()] for i, a in arrays.items()})


class Writer(_Streams, _core.Writer):
    """One stream of steps, from one environment. Make it with Ring.writer()."""

    __module__ = "pixring"

    @property
    def stream(self) -> int:
        """The stream's id, which is never reused."""
        return self._streams[0]

    def __repr__(self) -> str:
        return f"<pixring.Writer of stream {self.stream}{', closed' if self.closed else ''}>"


class VectorWriter(_Streams, _core.VectorWriter):
    """One stream for each environment of a vector env. Make it with Ring.vector_writer()."""

    __module__ = "pixring"

    def __init__(
        self,
        ring: Attachment,
        timeout: float | None,
        n: _options.Count,
        autoreset: str | enum.Enum,
        final_obs: str = "required",
        threads: _options.Count = 1,
    ) -> None:
        self._autoreset = _options.autoreset(autoreset)
        self._count = _options.count("n", n)
        self._leading = (self._count,)
        self._ended = np.zeros(self._count, bool)  # kept only for extras, in next_step mode
        self._final: dict[int, AnyArray] = {}
        self._pinned = Pinned(ring.schema.extras)
        self._repeats = _options.choice("final_obs", final_obs, ("required", "repeat")) == "repeat"
        if self._repeats and self._autoreset != "same_step":
            raise ValueError("final_obs='repeat' is for autoreset='same_step'. Leave it out.")
        mode = _core.AUTORESETS[self._autoreset]
        threads = _options.count("threads", threads)
        super().__init__(ring, timeout, self._count, mode, self._repeats, threads)

    @property
    def streams(self) -> tuple[int, ...]:
        """The id of each environment's stream."""
        return self._streams

    def reset(self, obs: Any, mask: Any = None, *, env_id: Any = None) -> None:
        """Start an episode in each environment whose `mask` entry is set, or in all.

        With `env_id` instead, `obs` has a row for each of those environments only.
        """
        if mask is not None and env_id is not None:
            raise TypeError("mask and env_id both say which environments to reset. Give one.")
        if may_use_cuda():
            obs, mask, env_id, _ = self._pinned.on_host((obs, mask, env_id))
        ids = None if env_id is None else self._ids(env_id)
        mask = None if mask is None else self._flags(mask)
        self._reset(ids, obs, mask)
        self._ended[mask if mask is not None else ... if ids is None else ids] = False

    def _flags(self, mask: Any) -> AnyArray:
        try:
            return self._converter.convert(self._converter.plans["mask"], mask, self._count)
        except ValueError:
            raise ValueError(
                f"mask must have a bool for each of the {self._count} environments, not "
                f"{mask!r:.80}. To name environments by their numbers, give env_id=, with a row "
                "of obs for each."
            ) from None

    def step(
        self,
        actions: Any,
        obs: Any,
        rewards: Any,
        terminated: Any = None,
        truncated: Any = None,
        info: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
        *,
        priority: Any = None,
        env_id: Any = None,
        **extras: Any,
    ) -> npt.NDArray[np.int64]:
        """Store what `envs.step(actions)` returned: for every environment, or those in `env_id`.

        Extras that are not given come from the info, which may be a list of dicts, or from its
        "final_info" after a reset in the same step. If the ring has an extra named env_id, that
        keyword is the extra. Returns each step's index, or -1 where the call was an automatic
        reset.
        """
        if may_use_cuda():
            given = actions, obs, rewards, terminated, truncated, priority, env_id, extras
            actions, obs, rewards, terminated, truncated, priority, env_id, extras, info = (
                self._pinned.on_host(given, info)
            )
        ids, rows = self._subset(env_id, extras)
        final, ended, found = None, None, None if info is None else _infos.find_final(info)
        declared = self._schema.extras
        if self._autoreset == "same_step" or found is not None or declared:
            ended = self._ends(terminated, truncated, rows)
            if found is not None or self._autoreset == "same_step":
                final = self._final_observations(found, ended.nonzero()[0].tolist(), ids, rows)
            for name in declared:
                if name not in extras:
                    extras |= self._from_info(name, info, ended, ids)
        index = np.empty(rows, np.int64)
        self._step(
            ids, index, actions, obs, rewards, terminated, truncated, priority, extras, final
        )
        if ended is not None and self._autoreset == "next_step":
            if np.count_nonzero(ended):
                ended = ended & (index >= 0)
            self._ended[... if ids is None else ids] = ended
        return index

    def add(
        self,
        obs: Any,
        actions: Any,
        rewards: Any,
        next_obs: Any,
        terminated: Any = None,
        truncated: Any = None,
        *,
        priority: Any = None,
        env_id: Any = None,
        **extras: Any,
    ) -> npt.NDArray[np.int64]:
        """Store one transition for each environment, as Writer.add does, whatever the mode."""
        if may_use_cuda():
            given = obs, actions, rewards, next_obs, terminated, truncated, priority, env_id, extras
            obs, actions, rewards, next_obs, terminated, truncated, priority, env_id, extras, _ = (
                self._pinned.on_host(given)
            )
        ids, rows = self._subset(env_id, extras)
        index = np.empty(rows, np.int64)
        flags = terminated, truncated
        self._step(ids, index, actions, next_obs, rewards, *flags, priority, extras, None, obs)
        return index

    def _ids(self, env_id: Any) -> AnyArray:
        return as_env_id(env_id, self._count).astype(np.uint32)

    def _subset(self, env_id: Any, extras: dict[str, Any]) -> tuple[AnyArray | None, int]:
        """The environment of each row, and how many there are. An extra may have the name too."""
        if env_id is None:
            return None, self._count
        if "env_id" in self._schema.extras:
            extras["env_id"] = env_id
            return None, self._count
        ids = self._ids(env_id)
        return ids, len(ids)

    def _ends(self, terminated: Any, truncated: Any, rows: int) -> AnyArray:
        convert, plans = self._converter.convert, self._converter.plans
        ended = np.zeros(rows, bool)
        if terminated is not None:
            ended = convert(plans["terminated"], terminated, rows)
        return ended if truncated is None else ended | convert(plans["truncated"], truncated, rows)

    def _from_info(self, name: Any, info: Any, ended: AnyArray, ids: AnyArray | None) -> Any:
        """If no row has it, the library finds it in the server's reply, or says that it lacks."""
        if _infos.is_whole(info, name, ended, self._autoreset == "same_step"):
            return {name: info[name]}
        tree, rows = self._schema.extras[name], len(ended)
        arrays = {field: array[:rows] for field, array in self._allocate(tree).items()}
        lacks = np.ones(rows, bool)
        for source, own in _infos.sources(name, info, ended & (self._autoreset == "same_step")):
            lacks[_infos.fill(self._converter, name, source, own, arrays)] = False
        if lacks.all():
            return {}
        lacks &= ~self._ended[... if ids is None else ids]
        if lacks.any() and name not in self._schema.mutable():
            env = lacks.argmax() if ids is None else ids[lacks.argmax()]
            raise ValueError(
                f'field "{name}" has no value for environment {env}. Give one with every step, or '
                "put one in every step's info."
            )
        return {name: _nests.build(tree, arrays)}

    def _final_observations(
        self, final: Any, ended: list[int], ids: AnyArray | None, rows: int
    ) -> Any:
        converter = self._converter
        if ended and final is not None and self._autoreset != "same_step":
            raise ValueError(
                "the info has a final observation, so these environments reset in the same step, "
                f"and autoreset is {self._autoreset!r}. Give autoreset='same_step'."
            )
        if not ended or (final is None and (self._repeats or self._autoreset != "same_step")):
            return None
        tree = self._schema.observation
        if isinstance(final, Mapping) or (isinstance(final, tuple) and isinstance(tree, tuple)):
            return final  # batched as `obs` is, where Gymnasium has one entry per environment
        self._final = self._final or self._allocate(tree)
        for row in ended:
            if final is None or len(final) != rows or final[row] is None:
                raise ValueError(
                    f"environment {row if ids is None else ids[row]} ended, but info['final_obs'] "
                    "has no observation for it. Pass the info that envs.step() returned, and check "
                    "that its autoreset mode is same_step. If the simulator gives none, make the "
                    "writer with final_obs='repeat'."
                )
            converter.store_row(converter.plans["obs"], final[row], self._final, row)
        return _nests.build(tree, {field: array[:rows] for field, array in self._final.items()})

    def __repr__(self) -> str:
        closed = ", closed" if self.closed else ""
        return f"<pixring.VectorWriter of {self._count} streams, {self._autoreset}{closed}>"


class Served:
    """For Play: some of a writer's envs, which ask the server now and take its reply later.

    take() waits for that reply, and overwrites `actions` with it.
    """

    def __init__(self, writer: VectorWriter, env_id: AnyArray) -> None:
        schema, ids = writer._schema, env_id.astype(np.uint32)  # noqa: SLF001
        arrays = {i: a[env_id] for i, a in writer._allocate(schema.action).items()}  # noqa: SLF001
        outputs = [arrays.get(index) for index in range(len(schema.fields))]
        self.env_id, self.actions = env_id, _nests.build(schema.action, arrays)
        self.ask = functools.partial(writer._ask, ids)  # noqa: SLF001
        self.take = functools.partial(writer._act, outputs, _options.seconds(None), ids)  # noqa: SLF001


def adder_of(writer: VectorWriter) -> Callable[[tuple[Any, ...]], int]:
    """For adapters: add() with no Python frame, which returns the number of steps.

    It takes a tuple of six arguments and the extras.
    """
    return writer._add  # noqa: SLF001


def add_run(writer: Writer, steps: tuple[Any, ...], rows: int, begin: int, end: int) -> int:
    """For adapters: store row `begin` of such a tuple, and those before `end` that follow from it.

    Returns the row after the last that was stored. The end of an episode ends the run too.
    """
    return writer._add_run(steps, rows, begin, end)  # noqa: SLF001
