"""Observations as a ring's reads give them: on a device, and with image options."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from .. import _core
from ..read._read_options import resolve
from ..ring._ring import Ring, attachment_of, gatherer_of
from ..values import _nests, _schema
from ..values._spaces import dtype_name


class Transform:
    """Each batch passes through a small private ring, and so reaches a GPU still encoded."""

    def __init__(
        self, space: Any, envs: int, stacking: Mapping[str, Any], reading: Mapping[str, Any]
    ) -> None:
        plain = resolve(_schema.from_spaces(space, {}), {"read": "gather"}, reading)
        is_host = plain.maker.device == _core.HOST
        storage: dict[str, Any] = {"codec": "raw"} if is_host else {"codec": "delta", **stacking}
        self._ring = Ring(space, {}, capacity=envs, streams=envs, **storage)
        try:
            schema = attachment_of(self._ring).schema
            self._read = resolve(schema, {"read": "gather"}, {**reading, "fields": ["next_obs"]})
            self._writer = self._ring.vector_writer(envs, "disabled")
            zeros = schema.zeros(schema.observation, envs)
            self._writer.reset(zeros)
            self.space = self._as_read(space, schema.observation, self(zeros, np.arange(envs)))
        except BaseException:
            self.close()
            raise

    def __call__(self, obs: Any, env_id: Any) -> Any:
        index = self._writer.step({}, obs, np.zeros(len(env_id), np.float32), env_id=env_id)
        return gatherer_of(self._ring).gather(index, self._read).next_obs

    def _as_read(self, space: Any, tree: _nests.Tree, batch: Any) -> Any:
        if isinstance(tree, int) and dtype_name(batch.dtype) == "object":
            return space
        if isinstance(tree, int):
            return self._leaf_as_read(space, tree, tuple(batch.shape[1:]), dtype_name(batch.dtype))
        parts = {key: self._as_read(space[key], t, batch[key]) for key, t in _nests.children(tree)}
        if all(part is space[key] for key, part in parts.items()):
            return space
        if isinstance(tree, dict):
            return spaces.Dict(list(parts.items()))
        return spaces.Tuple(parts.values())

    def _leaf_as_read(self, space: Any, field: int, shape: tuple[int, ...], dtype: str) -> Any:
        is_normalized = any(field == each[0] for each in self._read.images.normalize)
        is_box = isinstance(space, spaces.Box)
        if not is_normalized and (shape, dtype) == (space.shape, space.dtype.name):
            return space
        low, high = -np.inf, np.inf
        if is_box and not is_normalized:
            scale = 255 if space.dtype == np.uint8 and dtype != "uint8" else 1
            low, high = space.low.min() / scale, space.high.max() / scale
        elif "int" in dtype:
            return space  # which JAX has only narrowed
        kind = np.dtype("float32" if dtype == "bfloat16" else dtype).type  # Box has no bfloat16
        return spaces.Box(kind(low), kind(high), shape, kind)

    def close(self) -> None:
        self._ring.close()
