"""Writers. What must be fast is inherited from the extension."""

import enum
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import numpy.typing as npt

from . import _core, _options, _schema
from ._attachment import Attachment
from ._convert import AnyArray


class _Streams(_core.Streams):
    """What both kinds of writer do in Python."""

    _leading: tuple[int, ...] = ()

    def __init__(self, ring: Attachment, timeout: float | None, *vector: int) -> None:
        self._schema, self._converter = ring.schema, ring.converter
        self._timeout = _options.seconds(timeout)
        super().__init__(ring.handle, ring.converter, self._timeout, *vector)
        self._streams = tuple(map(self._stream, range(math.prod(self._leading))))

    def _allocate(self, tree: _schema.Tree) -> dict[int, AnyArray]:
        fields = {index: self._schema.fields[index] for index in _schema.leaves(tree)}
        return {i: np.zeros(self._leading + each.shape, each.dtype) for i, each in fields.items()}

    def act(self, timeout: float | None = None) -> Any:
        """Ask the ring's server for the action at the latest observation of each stream.

        The reply's extras go with the next step. With no `timeout`, the writer's own applies.
        """
        schema = self._schema
        arrays = self._allocate(schema.action)
        wait = self._timeout if timeout is None else _options.seconds(timeout)
        self._act([arrays.get(index) for index in range(len(schema.fields))], wait)
        # Environments expect a scalar, not an array without axes, for a Discrete action.
        return _schema.build(schema.action, {i: a if a.ndim else a[()] for i, a in arrays.items()})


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
        self, ring: Attachment, timeout: float | None, n: _options.Count, autoreset: str | enum.Enum
    ) -> None:
        self._autoreset = _options.autoreset(autoreset)
        self._count = _options.count("n", n)
        self._leading = (self._count,)
        self._final: dict[int, AnyArray] = {}
        super().__init__(ring, timeout, self._count, _core.AUTORESETS[self._autoreset])

    @property
    def streams(self) -> tuple[int, ...]:
        """The id of each environment's stream."""
        return self._streams

    def step(
        self,
        actions: Any,
        obs: Any,
        rewards: Any,
        terminated: Any = None,
        truncated: Any = None,
        info: Mapping[str, Any] | None = None,
        *,
        priority: Any = None,
        **extras: Any,
    ) -> npt.NDArray[np.int64]:
        """Store what `envs.step(actions)` returned.

        Returns each step's index, or -1 where the call was an automatic reset.
        """
        terminated, truncated = self._flags(terminated), self._flags(truncated)
        final = None
        if self._autoreset == "same_step":
            final = self._final_observations(terminated, truncated, info)
        index = np.empty(self._count, np.int64)
        self._step(index, actions, obs, rewards, terminated, truncated, priority, extras, final)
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
        **extras: Any,
    ) -> npt.NDArray[np.int64]:
        """Store one transition for each environment, as Writer.add does, whatever the mode."""
        terminated, truncated = self._flags(terminated), self._flags(truncated)
        index = np.empty(self._count, np.int64)
        self._step(
            index, actions, next_obs, rewards, terminated, truncated, priority, extras, None, obs
        )
        return index

    def _flags(self, given: Any) -> Any:
        return np.zeros(self._count, bool) if given is None else given

    def _final_observations(
        self, terminated: Any, truncated: Any, info: Mapping[str, Any] | None
    ) -> Any:
        converter = self._converter
        ended = np.flatnonzero(
            converter.convert(converter.plans["terminated"], terminated, self._count)
            | converter.convert(converter.plans["truncated"], truncated, self._count)
        ).tolist()
        if not ended:
            return None
        final = info.get("final_obs") if isinstance(info, Mapping) else None
        tree = self._schema.observation
        if isinstance(final, Mapping) or (isinstance(final, tuple) and isinstance(tree, tuple)):
            return final  # batched as `obs` is, where Gymnasium has one entry per environment
        self._final = self._final or self._allocate(tree)
        for env in ended:
            if final is None or len(final) != self._count or final[env] is None:
                raise ValueError(
                    f"environment {env} ended, but info['final_obs'] has no observation for it. "
                    "Pass the info that envs.step() returned, and check that its autoreset mode "
                    "is same_step."
                )
            converter.store_row(converter.plans["obs"], final[env], self._final, env)
        return _schema.build(tree, self._final)

    def __repr__(self) -> str:
        closed = ", closed" if self.closed else ""
        return f"<pixring.VectorWriter of {self._count} streams, {self._autoreset}{closed}>"
