"""The replay buffer."""

import copy
import copyreg
import functools
from collections.abc import Callable, Mapping
from typing import Any, Self, SupportsIndex, TypeAlias

import numpy as np
import numpy.typing as npt
import torch
from gymnasium import spaces
from stable_baselines3 import her
from stable_baselines3.common import buffers
from stable_baselines3.common.type_aliases import DictReplayBufferSamples, ReplayBufferSamples
from stable_baselines3.common.vec_env import VecNormalize

from .. import _options, _released
from ..buffers import _saved, _store
from ..read._batch import Batch
from ..ring._ring import Ring
from ..ring._writer import adder_of
from ..values import _spaces
from ..values._convert import AnyArray, as_numpy
from . import _stock
from ._columns import UNCHANGEABLE, Column, Columns, WritableColumn

_Index: TypeAlias = npt.NDArray[np.int64]

_ONLY = "value"  # the key of an observation that is not a Dict
SAMPLED = ("obs", "action", "reward", "next_obs", "terminated")
_LEAST_STREAMS = 16
_FLOAT = _spaces.Array((), np.float32)
_TIMED_OUT = "TimeLimit.truncated"


def _start_writing(n_envs: int, ring: Ring) -> _store.Write:
    if (most := ring.stats()["writers_max"]) < n_envs:
        raise ValueError(
            f"there is memory for {most} of the n_envs={n_envs} environments. Raise memory=."
        )
    return adder_of(ring.vector_writer(n_envs, "disabled"))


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


def _array(value: Any, name: str) -> AnyArray:
    return value if type(value) is np.ndarray else as_numpy(value, name)


def _overrides_helpers(kind: type) -> bool:
    helpers = ("to_torch", "_normalize_obs", "_normalize_reward")
    return kind is not ReplayBuffer and any(
        getattr(kind, name) is not getattr(ReplayBuffer, name) for name in helpers
    )


@functools.cache
def _route(name: torch.device | str) -> tuple[torch.device | None, Callable[[Any], torch.Tensor]]:
    """The `device=` to gather with, and what then makes a tensor on this device of each field."""
    device = torch.device(name)
    if device.type == "cpu":
        return None, torch.from_numpy
    gpu = device if device.type == "cuda" else None
    return gpu, functools.partial(torch.as_tensor, device=device)


def _read_only(getter: Callable[[Any], Any]) -> Any:
    def refuse(_buffer: Any, _value: Any) -> None:
        raise AttributeError(f"cannot set {getter.__name__}: {UNCHANGEABLE}")

    return property(getter, refuse)


class ReplayBuffer(buffers.ReplayBuffer):
    """Takes the place of SB3's ReplayBuffer, DictReplayBuffer and NStepReplayBuffer.

    It finds frame stacking by itself, and draws from NumPy's global generator exactly as they do.
    `memory`, `codec`, `level`, `max_error` and `quality` are Ring's. `directory` keeps the ring in
    a file.

    Beside those in the manual, these differences may matter:

    - `pos = 0` with `full = False` empties the buffer. After another change to those, it refuses to
      go on until that is undone. After reset(), the arrays are zeros.
    - A slice of an array, and copy.copy(buffer), are copies. One reward for many envs is refused.
    - An n-step window stops where `obs` is not the last `next_obs`, as at a second learn().
    - `optimize_memory_usage` marks no step as done at a second learn(), and is accepted with
      timeouts, n steps and Dict observations.
    - A subclass's __setstate__ must call this one. With `directory`, pickle needs protocol 4 or
      later to stay within constant memory.
    """

    __module__ = "pixring.sb3"

    # Pickles hold _plain() in the place of these.
    _OWN: tuple[str, ...] = (
        *("_parts", "_is_dict", "_action", "_may_be_plain", "_is_plain"),
        *("_store", "_left_at", "_not_done"),
    )

    _left_at: tuple[int, int, int] | None = None  # pos, n_envs and the last lap's length, by add()
    _not_done: npt.NDArray[np.bool_] | None = None  # by ticket: timed out, though `done` was 0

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
        gamma: float | None = None,
        memory: _options.Count | None = None,
        codec: str = "auto",
        level: int = 1,
        max_error: int | Mapping[Any, Any] = 0,
        quality: int | Mapping[Any, Any] | None = None,
        directory: _options.Path | None = None,
    ) -> None:
        _parts(observation_space)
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
        self.gamma = None if gamma is None else _options.real("gamma", gamma)
        if (self.gamma or 0) > 1:
            raise ValueError(f"gamma must be from 0 to 1, not {gamma!r}.")
        self._make_store(
            directory=_store.as_directory(directory),
            capacity=self.buffer_size * n_envs,
            memory=memory,
            codec=codec,
            level=level,
            max_error=max_error,
            quality=quality,
            mutable=["reward"],
            streams=n_envs if memory is not None else max(n_envs, _LEAST_STREAMS),
        )
        # A saved model must load even with a level that has no effect, so the ring refuses that.
        self._store.check(level=level if codec == "zstd" else 1)

    def _make_store(self, **options: Any) -> None:
        self._parts = _parts(self.observation_space)
        self._is_dict = isinstance(self.observation_space, spaces.Dict)
        dtype = self._maybe_cast_dtype(self.action_space.dtype)
        self._action = _spaces.Array(self.action_dim, dtype)
        # Whether add() first tries its arguments as they are. One that needed more ends that.
        self._may_be_plain, self._is_plain = True, False
        start = functools.partial(_start_writing, self.n_envs)
        self._store = _store.Store(self._parts, self._action, start, **options)

    @classmethod
    def from_buffer(cls, stock: buffers.ReplayBuffer, **options: Any) -> Self:
        """A buffer with the steps, positions and settings of one of SB3's own.

        `options` are this class's keywords, such as `codec` and `memory`.
        """
        if isinstance(stock, ReplayBuffer) or not isinstance(stock, buffers.ReplayBuffer):
            raise TypeError(
                f"from_buffer() takes one of SB3's own replay buffers, not {stock!r:.80}. Read a "
                "saved one with stable_baselines3.common.save_util.load_from_pkl()."
            )
        if isinstance(stock, her.HerReplayBuffer) != issubclass(cls, her.HerReplayBuffer):
            kind = "HerReplayBuffer" if isinstance(stock, her.HerReplayBuffer) else "ReplayBuffer"
            raise TypeError(
                f"a {type(stock).__name__} is sampled in another way than a {cls.__name__}. "
                f"Convert it with pixring.sb3.{kind}.from_buffer()."
            )
        buffer = cls(**_stock.settings(stock) | options)
        buffer._take_steps(stock)
        return buffer

    def _take_steps(self, stock: buffers.ReplayBuffer) -> None:
        positions = _stock.positions(stock)
        self.pos = (stock.pos - len(positions)) % self.buffer_size
        for position in positions:
            self.add(*_stock.step(stock, position))

    def _plain(self) -> dict[str, Any]:
        steps = {"options": self._store.options, "snapshot": self._store.for_pickle()}
        return steps | {"left_at": self._left_at, "not_done": self._not_done}

    def _take_plain(self, saved: dict[str, Any]) -> None:
        directory = _saved.usable_directory(saved["options"]["directory"], saved["snapshot"])
        self._make_store(**saved["options"] | {"directory": directory})
        self._store.restore(saved["snapshot"])
        self._left_at, self._not_done = saved["left_at"], saved["not_done"]

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        """Not __getstate__, which a subclass may replace."""
        attributes: Any = self.__getstate__()
        state = _saved.packed(attributes, self._OWN, **self._plain())
        return copyreg.__newobj__, (type(self),), state  # type: ignore[attr-defined]

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._take_plain(_saved.unpack(_released.sb3_buffer(state), self, super()))

    def __copy__(self) -> Self:
        """Positions count back from the newest step, so two buffers cannot share a ring."""
        other = type(self).__new__(type(self))
        vars(other).update(vars(self))
        other._take_plain(copy.deepcopy(self._plain()))  # noqa: SLF001
        return other

    @property
    def ring(self) -> Ring:
        """The ring that holds the steps, for its stats() and for reading.

        Using it before the first few steps fixes the stacking at a guess from the shape.
        """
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
        # This runs at every step, so what SB3's own algorithms pass takes few further calls.
        size = self.buffer_size
        if self._left_at != (self.pos, self.n_envs, self.full * size):
            self._check_position()
        if self.n_steps > 1:
            self._discount()
        is_plain = self._is_plain and self._not_done is None
        if is_plain:
            try:
                for info in infos if self.handle_timeout_termination and infos is not None else ():
                    if info.get(_TIMED_OUT):
                        is_plain = False
                if is_plain:
                    start, end = (
                        (obs, next_obs) if self._is_dict else ({_ONLY: obs}, {_ONLY: next_obs})
                    )
                    self._store.write((start, action, reward, end, done, None, None))
            except (AttributeError, TypeError, ValueError):  # which stored nothing
                is_plain = self._may_be_plain = self._is_plain = False
        if not is_plain:
            self._reshape_and_add(obs, next_obs, action, reward, done, infos)
        pos = (self.pos + 1) % size
        full = self.full or not pos
        self.pos, self.full, self._left_at = pos, full, (pos, self.n_envs, full * size)

    def _reshape_and_add(
        self, obs: Any, next_obs: Any, action: Any, reward: Any, done: Any, infos: Any
    ) -> None:
        ended, timed_out = self._ends(done, infos)
        terminated = ended if timed_out is None else ended & ~timed_out
        if (action := _array(action, "action")).size == self.n_envs * self.action_dim:
            action = action.reshape(self.n_envs, self.action_dim)
        obs, next_obs = self._rows(obs, "obs"), self._rows(next_obs, "next_obs")
        steps = _store.Steps(obs, action, reward, next_obs, terminated, timed_out, {})
        try:
            self._store.write(steps)
        except (TypeError, ValueError) as error:
            if not self._is_dict:  # the caller knows of no such key
                error.args = (str(error).replace(f"obs.{_ONLY}", "obs"),)
            raise
        self._note_not_done(None if timed_out is None else timed_out & ~ended)
        self._is_plain = self._may_be_plain and self._store.is_settled

    def _discount(self) -> float:
        """Not checked in __init__, which also runs when a saved model is loaded."""
        if self.gamma is None and self.n_steps > 1:
            raise ValueError(
                f"n_steps={self.n_steps} needs gamma, and SB3 does not tell a buffer the "
                f"algorithm's. Give it as replay_buffer_kwargs={{'n_steps': {self.n_steps}, "
                "'gamma': ...}."
            )
        return 1.0 if self.gamma is None else self.gamma

    def _ends(self, done: Any, infos: Any) -> tuple[AnyArray, AnyArray | None]:
        """Which environments are done, and which timed out if any did."""
        given = _array(done, "done").reshape(-1)
        ended = given.astype(bool, copy=False)
        if ended is not given and (ended != given).any():
            raise ValueError(f"done must hold only 0 and 1, not {done!r:.80}.")
        if not self.handle_timeout_termination or infos is None:
            return ended, None
        try:
            timed_out = [bool(info.get(_TIMED_OUT)) for info in infos]
        except (AttributeError, TypeError):
            raise TypeError(
                f"infos must be a list with a dict for each environment, not {infos!r:.80}. For a "
                "Gymnasium vector env's, give the buffer handle_timeout_termination=False, and "
                "pass `terminated` as done."
            ) from None
        if not any(timed_out):
            return ended, None
        if len(ended) != self.n_envs or len(timed_out) not in (1, self.n_envs):
            raise ValueError(
                f"done and infos must have an entry for each of the {self.n_envs} environments, "
                f"not {len(ended)} and {len(timed_out)}."
            )
        return ended, np.broadcast_to(timed_out, ended.shape)

    def _note_not_done(self, flags: AnyArray | None) -> None:
        """The ring's two flags cannot tell this rare kind of timeout from the usual one."""
        if self._not_done is None:
            if flags is None or not flags.any():
                return
            self._not_done = np.zeros(self.buffer_size * self.n_envs, bool)
        tickets = np.arange(self._store.head - self.n_envs, self._store.head)
        self._not_done[tickets % len(self._not_done)] = False if flags is None else flags

    def _check_position(self) -> None:
        """Setting these attributes may empty the buffer or drop its older lap, but no more."""
        if self._left_at is None or not self.size():
            return
        pos, n_envs, lap = self._left_at
        if (self.pos, self.n_envs) != (pos, n_envs) or (self.full and self.buffer_size != lap):
            raise ValueError(
                "pos, full, buffer_size or n_envs was changed, and the steps in a pixring buffer "
                f"cannot be moved. Put it back (pos was {pos}, full {bool(lap)}), or call reset()."
            )

    def _rows(self, obs: Any, name: str) -> dict[str, Any]:
        """As in SB3, other keys are ignored, and a lone environment needs no leading axis."""
        given = obs if self._is_dict else {_ONLY: obs}
        rows = {key: given[key] for key in self._parts if key in given}
        if self.n_envs == 1:
            for key, value in rows.items():
                if (array := _array(value, name)).shape == self._parts[key].shape:
                    rows[key] = array[None]
        return rows

    def reset(self) -> None:
        super().reset()
        self._store.clear()

    # Reading

    def _held(self) -> int:
        """Positions whose steps are all there. It is size(), unless memory ran out."""
        self._check_position()
        return min(self.size(), len(self._store) // self.n_envs)

    def _ages(self, positions: Any) -> _Index:
        return (self.pos - 1 - np.asarray(positions, np.int64)) % self.buffer_size

    def _tickets(self, positions: Any, envs: Any) -> _Index:
        """Each add() takes one ticket for each environment, in order."""
        oldest = self._store.head - self.buffer_size * self.n_envs
        since = (np.asarray(positions, np.int64) - self.pos) % self.buffer_size
        return np.asarray(since * self.n_envs + envs + oldest)

    def sample(self, batch_size: int, env: VecNormalize | None = None) -> Any:
        held, batch_size = self._held(), _store.as_batch_size(batch_size)
        if not held:
            raise ValueError("the replay buffer is empty. Add a step first: raise learning_starts.")
        if held < self.size():
            positions = self.pos - held + np.random.randint(0, held, size=batch_size)
        elif self.full and held > 1 and self._is_optimized():
            positions = self.pos + np.random.randint(1, held, size=batch_size)
        else:
            return self._get_samples(np.random.randint(0, held, size=batch_size), env)
        return self._get_samples(positions % self.buffer_size, env)

    def _is_optimized(self) -> bool:
        """Whether SB3 accepts optimize_memory_usage here. It then never draws the oldest step."""
        is_plain = not (self.handle_timeout_termination or self._is_dict or self.n_steps > 1)
        return self.optimize_memory_usage and is_plain

    def _get_samples(self, batch_inds: AnyArray, env: VecNormalize | None = None) -> Any:
        # A draw from one value is slow, and takes nothing from the generator.
        envs = np.random.randint(0, self.n_envs, size=len(batch_inds)) if self.n_envs > 1 else 0
        tickets = self._tickets(batch_inds, envs)
        has_discounts = self.gamma is not None
        # VecNormalize, and what a subclass puts in place of SB3's helpers, work on NumPy arrays.
        by_helpers = env is not None or _overrides_helpers(type(self))
        gpu, tensor = (None, self.to_torch) if by_helpers else _route(self.device)
        batch = self._store.gather(
            tickets,
            n_step=self.n_steps,
            gamma=self._discount(),
            fields=(*SAMPLED, "discount") if has_discounts else SAMPLED,
            device=gpu,
        )
        obs, next_obs = self._nest(batch.obs), self._nest(batch.next_obs)
        if by_helpers:
            obs, next_obs = self._normalize_obs(obs, env), self._normalize_obs(next_obs, env)
            reward = self._normalized_return(tickets, batch.reward, env)
        else:
            reward = batch.reward[:, None]
        # On the host NumPy does these small steps, as torch takes several times as long for each.
        done = batch.terminated.float() if gpu else batch.terminated.astype(np.float32)
        kind: Any = DictReplayBufferSamples if self._is_dict else ReplayBufferSamples
        return kind(
            observations=self._each(tensor, obs),
            actions=tensor(batch.action),
            next_observations=self._each(tensor, next_obs),
            dones=tensor(done[:, None]),
            rewards=tensor(reward),
            discounts=tensor(batch.discount[:, None]) if has_discounts else None,
        )

    def _host_to_tensor(self) -> Callable[[Any], torch.Tensor]:
        return self.to_torch if _overrides_helpers(type(self)) else _route(self.device)[1]

    def _each(self, change: Callable[[Any], Any], obs: Any) -> Any:
        return {key: change(part) for key, part in obs.items()} if self._is_dict else change(obs)

    def _normalized_return(self, tickets: _Index, reward: AnyArray, env: Any) -> AnyArray:
        if self.n_steps == 1:
            return self._normalize_reward(reward[:, None], env)
        # VecNormalize clips each reward, so it cannot be applied to their sum.
        ahead = np.arange(self.n_steps)
        windows = tickets[:, None] + ahead * self.n_envs
        written = windows < self._store.head
        steps = self._store.gather(
            np.where(written, windows, tickets[:, None]), fields=("reward", "first")
        )
        inside = np.logical_and.accumulate(written & ~(steps.first & (ahead > 0)), axis=1)
        rewards = self._normalize_reward(steps.reward, env)
        return np.asarray((rewards * inside) @ self._discount() ** ahead, np.float32)[:, None]

    def _nest(self, parts: dict[str, Any]) -> Any:
        return parts if self._is_dict else parts[_ONLY]

    # SB3's arrays, for scripts that look into them

    def to_torch(self, array: AnyArray, copy: bool = True) -> torch.Tensor:
        return super().to_torch(np.array(array) if isinstance(array, Column) else array, copy)

    def _column(
        self,
        item: _spaces.Array,
        fields: tuple[str, ...],
        pick: Callable[[Batch], Any],
        ignored_write: int | None = None,
    ) -> Column:
        def decode(positions: _Index, envs: _Index) -> AnyArray:
            held = self._ages(positions) < self._held()
            values = np.zeros(positions.shape + item.shape, item.dtype)
            if held.any():
                tickets = self._tickets(positions, envs)[held]
                values[held] = pick(self._store.gather(tickets, fields=fields))
            return values

        shape = (self.buffer_size, self.n_envs, *item.shape)
        return Column(shape, item.dtype, decode, ignored_write)

    def _observation_columns(self, field: str) -> Any:
        def column(key: str) -> Column:
            return self._column(self._parts[key], (f"{field}.{key}",), lambda b: b[field][key])

        return self._nest(Columns({key: column(key) for key in self._parts}))

    @_read_only
    def observations(self) -> Any:
        return self._observation_columns("obs")

    @_read_only
    def next_observations(self) -> Any:
        return self._observation_columns("next_obs")

    @_read_only
    def actions(self) -> Any:
        return self._column(self._action, ("action",), lambda batch: batch.action)

    @property
    def rewards(self) -> Any:
        column = self._column(_FLOAT, ("reward",), lambda batch: batch.reward)
        return WritableColumn(column, self._store_rewards)

    @rewards.setter
    def rewards(self, rewards: Any) -> None:
        self.rewards[:] = rewards

    def _store_rewards(self, positions: _Index, envs: _Index, rewards: AnyArray) -> None:
        """A position that holds no step stays zero."""
        held = self._ages(positions) < self._held()
        if not held.any():
            return
        ring = self._store.current
        if "reward" not in ring.mutable:
            raise TypeError(
                "this buffer was saved by pixring 0.1, so its rewards cannot be changed. Change "
                "them in the batches that sample() returns, or add its steps to a new buffer."
            )
        ring.update(self._tickets(positions, envs)[held], reward=rewards[held])

    def _is_done(self, batch: Batch) -> Any:
        ended = batch.terminated | batch.truncated
        if self._not_done is None:
            return ended
        return ended & ~self._not_done[batch.index % len(self._not_done)]

    def _timed_out(self, batch: Batch) -> Any:
        return batch.truncated

    @_read_only
    def dones(self) -> Any:
        # With this option learn() marks the last step as done, because SB3's own buffer is about
        # to overwrite that step's next observation. A ring keeps it.
        last = (self.pos - 1) % self.buffer_size if self.optimize_memory_usage else None
        return self._column(_FLOAT, ("terminated", "truncated", "index"), self._is_done, last)

    @_read_only
    def timeouts(self) -> Any:
        return self._column(_FLOAT, ("truncated", "index"), self._timed_out)
