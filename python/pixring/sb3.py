"""A replay buffer for Stable-Baselines3: DQN(..., replay_buffer_class=pixring.sb3.ReplayBuffer)."""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from . import _adapter, _options, _spaces, _store
from ._batch import Batch
from ._convert import AnyArray
from ._ring import Ring

with _adapter.needs("sb3"):
    import torch
    from gymnasium import spaces
    from stable_baselines3.common import buffers
    from stable_baselines3.common.type_aliases import DictReplayBufferSamples, ReplayBufferSamples
    from stable_baselines3.common.vec_env import VecNormalize

__all__ = ["ReplayBuffer"]

_Index: TypeAlias = npt.NDArray[np.int64]

_ONLY = "value"  # the key of an observation that is not a Dict
_SAMPLED = ("obs", "action", "reward", "next_obs", "terminated")
_LEAST_STREAMS = 16


def _open_writer(n_envs: int, ring: Ring) -> _store.Write:
    writer = ring.vector_writer(n_envs, "disabled")
    return lambda s: writer.add(s.obs, s.action, s.reward, s.next_obs, s.terminated, s.truncated)


def _parts(space: spaces.Space[Any]) -> dict[str, _spaces.Array]:
    """Each array of an observation, in the shape that SB3 gives it."""
    is_dict = isinstance(space, spaces.Dict)
    parts = {}
    for key, part in (space.spaces if isinstance(space, spaces.Dict) else {_ONLY: space}).items():
        label = f"observation_space[{key!r}]" if is_dict else "observation_space"
        _check_flat(part, label)
        array = _spaces.as_array(part, label)
        parts[key] = _spaces.Array(1, array.dtype) if isinstance(part, spaces.Discrete) else array
    return parts


def _check_flat(space: spaces.Space[Any], label: str) -> None:
    flat = spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary
    if not isinstance(space, flat):
        raise TypeError(
            f"{label} is {space!r:.80}, which this buffer cannot hold. Use Box, Discrete, "
            "MultiDiscrete or MultiBinary, or for observations a Dict of these."
        )


class ReplayBuffer(buffers.ReplayBuffer):
    """Takes the place of SB3's ReplayBuffer, DictReplayBuffer and NStepReplayBuffer.

    It finds frame stacking by itself, and draws from NumPy's global generator exactly as they do.
    `memory`, `codec` and `level` are Ring's, and `directory` keeps the ring in a file there.
    """

    def __init__(
        self,
        buffer_size: int,
        observation_space: spaces.Space[Any],
        action_space: spaces.Space[Any],
        device: torch.device | str = "auto",
        n_envs: int = 1,
        optimize_memory_usage: bool = False,
        handle_timeout_termination: bool = True,
        *,
        n_steps: int = 1,
        gamma: float = 0.99,
        memory: _options.Count | None = None,
        codec: str = "delta",
        level: int = 1,
        directory: _options.Path | None = None,
    ) -> None:
        parts = _parts(observation_space)
        _check_flat(action_space, "action_space")
        n_envs = _options.count("n_envs", n_envs)
        total = _options.count("buffer_size", buffer_size, 0, _options.INT64_MAX)
        # SB3's own __init__ would allocate the arrays.
        buffers.BaseBuffer.__init__(
            self, max(total // n_envs, 1), observation_space, action_space, device, n_envs
        )
        self.optimize_memory_usage = _options.flag("optimize_memory_usage", optimize_memory_usage)
        self.handle_timeout_termination = _options.flag(
            "handle_timeout_termination", handle_timeout_termination
        )
        self.n_steps = _options.count("n_steps", n_steps)
        self.gamma = _options.real("gamma", gamma)
        if self.gamma > 1:
            raise ValueError(f"gamma must be from 0 to 1, not {gamma!r}.")
        self._parts = parts
        self._is_dict = isinstance(observation_space, spaces.Dict)
        self._action = _spaces.Array(self.action_dim, self._maybe_cast_dtype(action_space.dtype))
        self._store = _store.Store(
            parts,
            self._action,
            functools.partial(_open_writer, n_envs),
            directory,
            capacity=self.buffer_size * n_envs,
            memory=memory,
            codec=codec,
            level=level,
            streams=n_envs if memory is not None else max(n_envs, _LEAST_STREAMS),
        )
        if (most := self._store.current.stats()["writers_max"]) < n_envs:
            raise ValueError(
                f"there is memory for {most} of the n_envs={n_envs} environments. Raise memory=."
            )

    @property
    def ring(self) -> Ring:
        """The ring that holds the steps, for its stats() and for reading."""
        return self._store.ring

    # Writing

    def add(
        self,
        obs: Any,
        next_obs: Any,
        action: AnyArray,
        reward: AnyArray,
        done: AnyArray,
        infos: list[dict[str, Any]],
    ) -> None:
        ended = np.asarray(done, bool).reshape(-1)
        terminated, truncated = ended, None
        if self.handle_timeout_termination and ended.any():
            truncated = ended & [bool(info.get("TimeLimit.truncated", False)) for info in infos]
            terminated = ended & ~truncated
        if np.size(action) == self.n_envs * self.action_dim:
            action = np.reshape(action, (self.n_envs, self.action_dim))
        obs, next_obs = self._rows(obs), self._rows(next_obs)
        self._store.write(_store.Steps(obs, action, reward, next_obs, terminated, truncated, {}))
        self.pos += 1
        if self.pos == self.buffer_size:
            self.pos, self.full = 0, True

    def _rows(self, obs: Any) -> dict[str, Any]:
        """As in SB3, other keys are ignored, and a lone environment needs no leading axis."""
        given = obs if self._is_dict else {_ONLY: obs}
        rows = {key: given[key] for key in self._parts if key in given}
        if self.n_envs == 1:
            for key, value in rows.items():
                if np.shape(value) == self._parts[key].shape:
                    rows[key] = np.asarray(value)[None]
        return rows

    def reset(self) -> None:
        super().reset()
        self._store.clear()

    # Reading

    def _held(self) -> int:
        """Positions whose steps are all there. It is size(), unless memory ran out."""
        return min(self.size(), len(self._store) // self.n_envs)

    def _ages(self, positions: Any) -> _Index:
        return (self.pos - 1 - np.asarray(positions, np.int64)) % self.buffer_size

    def _tickets(self, positions: Any, envs: Any) -> _Index:
        """Each add() takes one ticket for each environment, in order."""
        return np.asarray(self._store.head - (self._ages(positions) + 1) * self.n_envs + envs)

    def sample(self, batch_size: int, env: VecNormalize | None = None) -> Any:
        held = self._held()
        if not held:
            raise ValueError("the replay buffer is empty. Add a step first: raise learning_starts.")
        positions = np.random.randint(0, held, size=batch_size)
        if held < self.size():
            positions = (self.pos - held + positions) % self.buffer_size
        return self._get_samples(positions, env)

    def _get_samples(self, batch_inds: AnyArray, env: VecNormalize | None = None) -> Any:
        envs = np.random.randint(0, self.n_envs, size=len(batch_inds))
        tickets = self._tickets(batch_inds, envs)
        batch = self._store.gather(
            tickets,
            n_step=self.n_steps,
            gamma=self.gamma,
            fields=_SAMPLED if self.n_steps == 1 else (*_SAMPLED, "discount"),
            # VecNormalize works on NumPy arrays.
            device=_store.choose_device(self.device) if env is None else None,
        )
        obs, next_obs, reward = self._nest(batch.obs), self._nest(batch.next_obs), batch.reward
        if env is not None:
            obs, next_obs = env.normalize_obs(obs), env.normalize_obs(next_obs)
            reward = self._normalized_return(tickets, reward, env)
        kind: Any = DictReplayBufferSamples if self._is_dict else ReplayBufferSamples
        return kind(
            observations=self._tensors(obs),
            actions=self._tensors(batch.action),
            next_observations=self._tensors(next_obs),
            dones=self._tensors(batch.terminated).float().unsqueeze(1),
            rewards=self._tensors(reward).unsqueeze(1),
            discounts=self._tensors(batch.discount).unsqueeze(1) if self.n_steps > 1 else None,
        )

    def _normalized_return(self, tickets: _Index, reward: AnyArray, env: VecNormalize) -> AnyArray:
        if self.n_steps == 1:
            return self._normalize_reward(reward, env)
        # VecNormalize clips each reward, so it cannot be applied to their sum.
        ahead = np.arange(self.n_steps)
        windows = tickets[:, None] + ahead * self.n_envs
        written = windows < self._store.head
        steps = self._store.gather(
            np.where(written, windows, tickets[:, None]), fields=("reward", "first")
        )
        inside = np.logical_and.accumulate(written & ~(steps.first & (ahead > 0)), axis=1)
        rewards = self._normalize_reward(steps.reward, env)
        return np.asarray((rewards * inside) @ self.gamma**ahead, np.float32)

    def _nest(self, parts: dict[str, Any]) -> Any:
        return parts if self._is_dict else parts[_ONLY]

    def _tensors(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._tensors(part) for key, part in value.items()}
        return torch.as_tensor(value, device=self.device)

    # SB3's arrays, for scripts that look into them

    def _observation_columns(self, field: str) -> Any:
        def column(key: str) -> _Column:
            return _Column(self, self._parts[key], (f"{field}.{key}",), lambda b: b[field][key])

        return self._nest({key: column(key) for key in self._parts})

    def _float_column(self, *fields: str) -> "_Column":
        scalar = _spaces.Array((), np.float32)
        return _Column(self, scalar, fields, lambda batch: sum(batch[f] for f in fields))

    @property
    def observations(self) -> Any:  # type: ignore[override]
        return self._observation_columns("obs")

    @property
    def next_observations(self) -> Any:  # type: ignore[override]
        return self._observation_columns("next_obs")

    @property
    def actions(self) -> Any:  # type: ignore[override]
        return _Column(self, self._action, ("action",), lambda batch: batch.action)

    @property
    def rewards(self) -> Any:  # type: ignore[override]
        return self._float_column("reward")

    @property
    def dones(self) -> Any:  # type: ignore[override]
        column = self._float_column("terminated", "truncated")
        # With this option learn() marks the last step as done, because SB3's own buffer is about
        # to overwrite that step's next observation. A ring keeps it.
        if self.optimize_memory_usage:
            column.ignored_write = (self.pos - 1) % self.buffer_size
        return column

    @property
    def timeouts(self) -> Any:  # type: ignore[override]
        return self._float_column("truncated")


class _Column:
    """One of SB3's [buffer_size, n_envs, ...] arrays, decoded as far as it is indexed."""

    def __init__(
        self,
        buffer: ReplayBuffer,
        item: _spaces.Array,
        fields: tuple[str, ...],
        pick: Callable[[Batch], Any],
    ) -> None:
        self._buffer, self._fields, self._pick = buffer, fields, pick
        self.shape = (buffer.buffer_size, buffer.n_envs, *item.shape)
        self.ndim = len(self.shape)
        self.dtype = item.dtype
        self.size = math.prod(self.shape)
        self.nbytes = self.size * self.dtype.itemsize  # decoded
        self.ignored_write: int | None = None

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> Any:
        key = key if isinstance(key, tuple) else (key,)
        outer, inner = key[:2], key[2:]
        if any(part is Ellipsis or part is None for part in outer) or (
            any(np.ndim(part) for part in inner)
        ):
            return self[:][key]
        grids = np.broadcast_arrays(*np.indices(self.shape[:2], sparse=True))
        positions, envs = (np.asarray(grid[outer]) for grid in grids)
        buffer = self._buffer
        held = np.asarray(buffer._ages(positions) < buffer._held())
        batch = buffer._store.gather(buffer._tickets(positions, envs)[held], fields=self._fields)
        values = np.zeros(positions.shape + self.shape[2:], self.dtype)
        values[held] = self._pick(batch)
        values.flags.writeable = False  # a write would change only this copy
        return values[(slice(None),) * positions.ndim + inner]

    def __getattr__(self, name: str) -> Any:
        """An array's methods, such as mean(), on all of it."""
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"an array has no attribute {name!r}")
        return getattr(self[:], name)

    def __array__(self, dtype: npt.DTypeLike | None = None, copy: bool | None = None) -> AnyArray:
        return np.array(self[:], dtype) if copy else np.asarray(self[:], dtype)

    def __setitem__(self, key: Any, value: Any) -> None:
        if not (type(key) is int and key == self.ignored_write and value is True):
            raise TypeError(
                "steps in a pixring buffer cannot be changed. Change them before add(), or in "
                "the batches that sample() returns."
            )
