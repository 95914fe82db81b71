"""The Gymnasium space of observations after a read's image options."""

from typing import Any

import numpy as np
from gymnasium import spaces

from ._envs import Envs


def observation_space(envs: Envs) -> Any:
    return _as_read(envs.traits.observation_space, envs.schema.observation, envs)


def _as_read(space: Any, tree: Any, envs: Envs) -> Any:
    if isinstance(tree, int):
        return _leaf_as_read(space, tree, envs)
    keys: Any = list(space.keys()) if isinstance(tree, dict) else range(len(tree))
    parts = [_as_read(space[key], tree[key], envs) for key in keys]
    if all(part is space[key] for key, part in zip(keys, parts, strict=True)):
        return space
    if isinstance(tree, dict):
        return spaces.Dict(list(zip(keys, parts, strict=True)))
    return spaces.Tuple(parts)


def _leaf_as_read(space: Any, field: int, envs: Envs) -> Any:
    shape, dtype = envs.outputs[field]["shape"], envs.outputs[field]["dtype"]
    is_normalized = any(field == each[0] for each in envs.read.images.normalize)
    if not is_normalized and (shape, dtype) == (space.shape, space.dtype.name):
        return space
    low, high = -np.inf, np.inf
    if isinstance(space, spaces.Box) and not is_normalized:
        scale = 255 if space.dtype == np.uint8 and dtype != "uint8" else 1
        low, high = space.low.min() / scale, space.high.max() / scale
    kind = np.dtype("float32" if dtype == "bfloat16" else dtype).type  # NumPy has no bfloat16
    return spaces.Box(kind(low), kind(high), shape, kind)
