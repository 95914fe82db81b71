"""Between TensorDicts and a ring's fields."""

import json
import math
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
import torch
from tensordict import TensorDict, TensorDictBase

from .. import _core
from ..buffers import _stacking
from ..buffers._store import Steps
from ..read._batch import Batch, leading_shape
from ..values._convert import AnyArray
from ..values._spaces import Array, dtype_name

Key: TypeAlias = tuple[str, ...]

_ACTION: Key = ("action",)
_REST = "data"  # the one extra, which holds every key that has no other place
_NOTHING = Array((), "uint8")  # a ring needs an observation


class _Leaf(NamedTuple):
    shape: tuple[int, ...]
    dtype: str

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"

    def array(self) -> Array:
        """Saved rings hold bfloat16 by its bits."""
        return Array(self.shape, "int16" if self.dtype == "bfloat16" else self.dtype)


def _show(key: Key) -> str:
    return repr(key[0] if len(key) == 1 else key)


def _entries(data: TensorDictBase) -> Iterator[tuple[Key, Any]]:
    """Nested TensorDicts too."""
    for name in data.keys(include_nested=True):
        key = (name,) if isinstance(name, str) else name
        try:
            value = data.get(name)
        except RuntimeError as error:
            raise ValueError(
                f"{_show(key)} differs in shape from step to step. Pad it, or exclude it."
            ) from error
        yield key, value


def _describe(key: Key, value: Any, batch_axes: int) -> _Leaf:
    if not isinstance(value, torch.Tensor) or value.is_nested or value.layout != torch.strided:
        raise TypeError(
            f"{_show(key)} is a {type(value).__name__}, and a ring holds only dense tensors. "
            "Exclude it, for example with ExcludeTransform."
        )
    leaf = _Leaf(tuple(value.shape[batch_axes:]), dtype_name(value.dtype))
    if leaf.dtype not in _core.DTYPES or 0 in leaf.shape:
        raise TypeError(f"{_show(key)} is {leaf}, which a ring cannot hold. Convert or exclude it.")
    return leaf


class Layout:
    """Where each key of a step goes.

    An image that is both at the root and under "next" is an observation, and is stored once. With
    no such image, the largest such pair is. Other pairs are stored twice, because a single one that
    did not carry over from step to step would cost a whole stack of frames each time.
    """

    def __init__(self, leaves: dict[Key, _Leaf], nodes: dict[Key, tuple[int, ...]]) -> None:
        self._leaves = leaves
        self._nodes = dict(sorted(nodes.items()))  # each nested TensorDict's own batch axes
        self._names: dict[Key, str] = {}
        for key in sorted(leaves):
            name = ".".join(key)
            self._names[key] = (
                f"{name}#{len(self._names)}" if name in self._names.values() else name
            )
        pairs = {
            self._names[key]: key
            for key, leaf in sorted(leaves.items())
            if key[0] != "next" and leaves.get(("next", *key)) == leaf
        }
        arrays = {name: leaves[key].array() for name, key in pairs.items()}
        self.images = chosen = list(_stacking.images(arrays)) if pairs else []
        if pairs and not chosen:
            chosen = [
                max(arrays, key=lambda n: math.prod(arrays[n].shape) * arrays[n].dtype.itemsize)
            ]
        self._observed = {name: pairs[name] for name in chosen}
        taken = {*self._observed.values(), *(("next", *key) for key in self._observed.values())}
        self._actions = {self._names[_ACTION]: _ACTION} if _ACTION in leaves.keys() - taken else {}
        self._rest = {
            name: key for key, name in self._names.items() if key not in taken and key != _ACTION
        }
        self.observation = self._arrays(self._observed) or {"nothing": _NOTHING}
        self.action = self._arrays(self._actions)
        self.extras = {_REST: self._arrays(self._rest)} if self._rest else {}
        self.fields = (
            *(("obs", "next_obs") if self._observed else ()),
            *(("action",) if self._actions else ()),
            *self.extras,
        )

    def _arrays(self, keys: Mapping[str, Key]) -> dict[str, Array]:
        return {name: self._leaves[key].array() for name, key in keys.items()}

    @classmethod
    def of(cls, data: TensorDictBase, ignored: Collection[Key] = ()) -> Self:
        leaves, nodes = {}, {}
        for key, value in _entries(data):
            if isinstance(value, TensorDictBase) and not getattr(value, "_is_non_tensor", False):
                nodes[key] = tuple(value.batch_size[data.ndim :])
            elif key not in ignored:
                leaves[key] = _describe(key, value, data.ndim)
        if not leaves:
            raise ValueError("the TensorDict holds no tensor. Give it a step's keys.")
        return cls(leaves, nodes)

    def plain(self) -> list[Any]:
        leaves = [(key, tuple(leaf)) for key, leaf in self._leaves.items()]
        return [leaves, list(self._nodes.items())]

    @classmethod
    def from_plain(cls, plain: list[Any]) -> Self:
        leaves, nodes = plain
        return cls(
            {tuple(key): _Leaf(tuple(shape), dtype) for key, (shape, dtype) in leaves},
            {tuple(key): tuple(axes) for key, axes in nodes},
        )

    def to_json(self) -> str:
        return json.dumps(self.plain())

    @classmethod
    def from_json(cls, text: str) -> Self:
        return cls.from_plain(json.loads(text))

    def check_same(self, other: "Layout", source: str) -> None:
        for key in sorted(self._leaves.keys() | other._leaves.keys()):  # noqa: SLF001
            ours, theirs = (each._leaves.get(key, "missing") for each in (self, other))  # noqa: SLF001
            if ours != theirs:
                raise ValueError(
                    f"{_show(key)} is {theirs} in the steps of {source}, but {ours} in the first. "
                    "Give every step the same keys, shapes and dtypes."
                )

    def _columns(self, data: TensorDictBase, ignored: Collection[Key]) -> dict[Key, AnyArray]:
        remedy = "Every step needs the keys, shapes and dtypes of the first"
        columns = {}
        for key, value in _entries(data):
            if key in self._nodes or key in ignored:
                continue
            if key not in self._leaves:
                raise ValueError(f"the key {_show(key)} is new. {remedy}: exclude it.")
            leaf = _describe(key, value, data.ndim)
            if leaf != self._leaves[key]:
                raise ValueError(f"{_show(key)} is {leaf}, but was {self._leaves[key]}. {remedy}.")
            if value.dtype == torch.bfloat16:
                value = value.detach().view(torch.int16)
            columns[key] = np.ascontiguousarray(value.numpy(force=True)).reshape(-1, *leaf.shape)
        for key in self._leaves.keys() - columns.keys():
            raise ValueError(f"the key {_show(key)} is missing. {remedy}.")
        return columns

    def split(self, data: TensorDictBase, ignored: Collection[Key] = ()) -> Steps:
        """One row for each step of `data`, whatever its batch axes."""
        columns = self._columns(data, ignored)
        count = len(next(iter(columns.values())))

        def scalar(name: str, dtype: type) -> AnyArray:
            """A copy for the ring's own statistics and tools. Batches never come from it."""
            key = "next", name
            if key not in columns or columns[key].size != count:
                return np.zeros(count, dtype)
            with np.errstate(over="ignore"):
                return columns[key].reshape(count).astype(dtype)

        obs = {name: columns[key] for name, key in self._observed.items()}
        next_obs = {name: columns["next", *key] for name, key in self._observed.items()}
        if not obs:
            obs = next_obs = {"nothing": np.zeros(count, _NOTHING.dtype)}
        rest = {name: columns[key] for name, key in self._rest.items()}
        terminated = scalar("terminated", bool)
        return Steps(
            obs,
            {name: columns[key] for name, key in self._actions.items()},
            scalar("reward", np.float32),
            next_obs,
            terminated,
            scalar("done", bool) & ~terminated,
            {_REST: rest} if rest else {},
        )

    def check_traj_key(self, key: Any) -> None:
        """A slice sampler that did not find it among the marks would quietly use its end_key."""
        key = (key,) if isinstance(key, str) else key
        if key in self._leaves and math.prod(self._leaves[key].shape) > 1:
            raise ValueError(
                f"traj_key is {_show(key)}, which is {self._leaves[key]}. A pixring "
                "buffer finds slices only by keys that hold one number for each step."
            )

    def marks(self, gather: Callable[..., Batch], count: int) -> TensorDictBase:
        """The keys that hold one number each, of the `count` steps that `gather` reads."""
        places = {key: (_REST, name) for name, key in self._rest.items()}
        places |= {key: ("obs", name) for name, key in self._observed.items()}
        places |= {("next", *key): ("next_obs", name) for name, key in self._observed.items()}
        small = {k: place for k, place in places.items() if math.prod(self._leaves[k].shape) == 1}
        batch = gather(fields=("index", *map(".".join, small.values())), device="cpu")
        return TensorDict({key: batch[part][name] for key, (part, name) in small.items()}, [count])

    def join(self, batch: Batch, shape: tuple[int, ...], device: Any) -> TensorDictBase:
        """The TensorDict of a batch of tensors, read with `fields` and arranged in `shape`."""
        tensors = {}
        for name, key in self._observed.items():
            tensors[key], tensors["next", *key] = batch.obs[name], batch.next_obs[name]
        tensors.update({key: batch.action[name] for name, key in self._actions.items()})
        tensors.update({key: batch[_REST][name] for name, key in self._rest.items()})
        entries: dict[Key, dict[str, Any]] = {key: {} for key in ((), *self._nodes)}
        for key, leaf in self._leaves.items():
            tensor = tensors[key]
            if leaf.dtype == "bfloat16":
                tensor = tensor.view(torch.bfloat16)
            if (leading := leading_shape(batch)) != shape:
                tensor = tensor.reshape(shape + tensor.shape[len(leading) :])
            entries[key[:-1]][key[-1]] = tensor
        for key, axes in reversed(self._nodes.items()):
            entries[key[:-1]][key[-1]] = TensorDict(entries[key], shape + axes, device)
        return TensorDict(entries[()], shape, device)


def take(steps: Steps, index: Any) -> Steps:
    """The same rows of every array. This runs for each time step, so it is spelt out."""

    def rows(columns: Mapping[str, AnyArray]) -> dict[str, AnyArray]:
        return {name: column[index] for name, column in columns.items()}

    obs, action, reward, next_obs, terminated, truncated, extras = steps
    ends, rest = (terminated[index], truncated[index]), extras and {_REST: rows(extras[_REST])}
    return Steps(rows(obs), rows(action), reward[index], rows(next_obs), *ends, rest)


def add(writer: Any, steps: Steps) -> None:
    """Store a row for each stream of a VectorWriter."""
    writer.add(*steps[:-1], **steps.extras)


def trajectory_ids(steps: Steps) -> AnyArray | None:
    ids: AnyArray | None = steps.extras.get(_REST, {}).get("collector.traj_ids")
    return ids if ids is not None and ids.ndim == 1 else None
