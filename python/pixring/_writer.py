"""Writers. What must be fast is inherited from the extension."""

import enum
from collections.abc import Mapping
from typing import Any

import numpy as np
import numpy.typing as npt

from . import _core, _options, _schema
from ._convert import AnyArray, Converter
from ._spaces import DTYPES

_AUTORESET = ("next_step", "same_step", "disabled")


def _allocate(
    schema: _schema.Schema, tree: _schema.Tree, leading: tuple[int, ...]
) -> dict[int, AnyArray]:
    return {
        index: np.zeros(leading + schema.fields[index].shape, DTYPES[schema.fields[index].dtype])
        for index in _schema.leaves(tree)
    }


def _act(writer: "Writer | VectorWriter", leading: tuple[int, ...], timeout: float | None) -> Any:
    schema = writer._schema
    arrays = _allocate(schema, schema.action, leading)
    wait = writer._timeout if timeout is None else _options.seconds(timeout)
    writer._act([arrays.get(index) for index in range(len(schema.fields))], wait)
    # Environments expect a scalar, not an array without axes, for a Discrete action.
    return _schema.build(schema.action, {i: a if a.ndim else a[()] for i, a in arrays.items()})


class Writer(_core.Writer):
    """One stream of steps, from one environment. Make it with Ring.writer()."""

    __module__ = "pixring"

    def __init__(
        self, ring: _core.Ring, schema: _schema.Schema, converter: Converter, timeout: float | None
    ) -> None:
        self._schema = schema
        self._timeout = _options.seconds(timeout)
        super().__init__(ring, converter, self._timeout)

    def act(self, timeout: float | None = None) -> Any:
        """Ask the ring's server for the action at the latest observation.

        The reply's extras go with the next step. With no `timeout`, the writer's own applies.
        """
        return _act(self, (), timeout)

    def __repr__(self) -> str:
        return f"<pixring.Writer of stream {self.stream}{', closed' if self.closed else ''}>"


class VectorWriter(_core.VectorWriter):
    """One stream for each environment of a vector env. Make it with Ring.vector_writer()."""

    __module__ = "pixring"

    def __init__(
        self,
        ring: _core.Ring,
        schema: _schema.Schema,
        converter: Converter,
        timeout: float | None,
        n: _options.Count,
        autoreset: str | enum.Enum,
    ) -> None:
        name = autoreset.name.lower() if isinstance(autoreset, enum.Enum) else autoreset
        mode = _options.choice("autoreset", name, _AUTORESET)
        self._schema = schema
        self._converter = converter
        self._timeout = _options.seconds(timeout)
        self._count = _options.count("n", n)
        self._autoreset = _AUTORESET[mode]
        self._final: dict[int, AnyArray] = {}
        super().__init__(ring, converter, self._timeout, self._count, mode)
        self._stream_ids = tuple(self._streams())

    @property
    def streams(self) -> tuple[int, ...]:
        """The id of each environment's stream."""
        return self._stream_ids

    def reset(self, obs: Any, mask: Any = None) -> None:
        """Start an episode in each environment whose `mask` entry is set, or in all."""
        self._reset(obs, mask)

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
        self._step(
            index, actions, obs, rewards, terminated, truncated, priority, extras, final, False
        )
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
            index, actions, next_obs, rewards, terminated, truncated, priority, extras, obs, True
        )
        return index

    def act(self, timeout: float | None = None) -> Any:
        """Ask the ring's server for every environment's action, as Writer.act does."""
        return _act(self, (self._count,), timeout)

    def _flags(self, given: Any) -> Any:
        return np.zeros(self._count, bool) if given is None else given

    def _final_observations(
        self, terminated: Any, truncated: Any, info: Mapping[str, Any] | None
    ) -> Any:
        converter = self._converter
        ended = np.flatnonzero(
            converter.convert(converter.terminated, terminated, self._count)
            | converter.convert(converter.truncated, truncated, self._count)
        ).tolist()
        if not ended:
            return None
        final = info.get("final_obs") if isinstance(info, Mapping) else None
        tree = self._schema.observation
        if isinstance(final, Mapping) or (isinstance(final, tuple) and isinstance(tree, tuple)):
            return final  # batched as `obs` is, where Gymnasium has one entry per environment
        self._final = self._final or _allocate(self._schema, tree, (self._count,))
        for env in ended:
            if final is None or len(final) != self._count or final[env] is None:
                raise ValueError(
                    f"environment {env} ended, but info['final_obs'] has no observation for it. "
                    "Pass the info that envs.step() returned, and check that its autoreset mode "
                    "is same_step."
                )
            converter.store_row(converter.observation, final[env], self._final, env)
        return _schema.build(tree, self._final)

    def __repr__(self) -> str:
        closed = ", closed" if self.closed else ""
        return f"<pixring.VectorWriter of {self._count} streams, {self._autoreset}{closed}>"
