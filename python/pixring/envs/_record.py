"""Record: a wrapper that writes an environment's steps to a ring."""

import copy
import enum
from collections.abc import Mapping
from typing import Any, Self

import gymnasium
import numpy as np
from gymnasium import vector
from gymnasium.vector import VectorWrapper

from .. import _options
from ..ring._ring import Ring, attachment_of
from ..ring._writer import VectorWriter, Writer
from ..values import _fit, _nests
from ..values._convert import AnyArray, as_env_id, as_numpy, is_tensor
from ._in_flight import InFlight
from ._stepping import for_envs


class Record:
    """A wrapper that writes every step of `env` to `ring`, and changes nothing else.

    It is a gymnasium.Wrapper, or for a vector env a VectorWrapper with a stream per environment.
    With no `ring`, it makes one from the env's spaces and Ring's `options`. `timeout` bounds each
    wait for room. `autoreset` is needed only for a vector env that does not state its mode, and
    `final_obs` and `threads` are vector_writer's. If the env has send() and recv(), so does the
    wrapper. With no `env_id`, actions are then for all envs if there are that many, and otherwise
    for those last received. A send to an env whose result has not come is refused, and so is a
    reset of EnvPool while steps are on their way.
    """

    __module__ = "pixring.gymnasium"

    env: Any
    _writer: Any = None

    def __new__(cls, env: Any = None, *arguments: Any, **options: Any) -> Self:
        kind: Any = cls
        if cls is Record:
            kind = _RecordSingle
            if isinstance(env, vector.VectorEnv):
                kind = _RecordFirstReady if hasattr(env.unwrapped, "recv") else _RecordVector
        made: Self = object.__new__(kind)
        return made

    def __init__(
        self,
        env: Any,
        ring: Ring | None = None,
        *,
        timeout: float | None = None,
        autoreset: str | enum.Enum | None = None,
        final_obs: str = "required",
        threads: _options.Count = 1,
        **options: Any,
    ) -> None:
        _fit.check_is_env(env)
        if not isinstance(env, gymnasium.Env | vector.VectorEnv):
            raise TypeError(f"Record wraps a Gymnasium Env or VectorEnv, not {env!r:.80}.")
        if getattr(env.unwrapped, "max_restarts", 0):
            raise ValueError("Record would store a restart as a step. Give the VectorEnv ring=.")
        super().__init__(env)  # type: ignore[call-arg]
        _options.seconds(timeout)
        self._timeout, self._final_obs = timeout, final_obs
        self._threads = _options.count("threads", threads)
        self._autoreset = _autoreset_of(env, autoreset)
        if final_obs != "required" and self._autoreset != "same_step":
            raise ValueError("final_obs is for a vector env that resets in the same step.")
        if self._threads > 1 and self._autoreset is None:
            raise ValueError("threads is for vector envs. Leave it out.")
        spaces = env.observation_space, env.action_space
        if isinstance(env, vector.VectorEnv):
            spaces = env.single_observation_space, env.single_action_space
            if ring is None:
                options.setdefault("streams", env.num_envs)
        if ring is None:
            ring = Ring(*spaces, **options)
        elif not isinstance(ring, Ring):
            raise TypeError(f"ring must be a pixring.Ring, not {ring!r:.80}.")
        elif options:
            raise TypeError(
                f"{', '.join(options)} cannot be set on a ring that exists. Give Record a ring, "
                "or the options to make one."
            )
        _fit.schema_for(attachment_of(ring).schema, *spaces)
        self._ring = ring
        self._extras = tuple(ring.extras)
        self._in_step = False  # with the env: no reset or step has gone unrecorded

    @property
    def ring(self) -> Ring:
        """It stays open after close()."""
        return self._ring

    @property
    def writer(self) -> Writer | VectorWriter:
        """For flush() and act(). It opens at first use, in the process that steps the env."""
        if self._writer is None:
            if self._autoreset is None:
                self._writer = for_envs(self._ring).writer(self._timeout)
            else:
                count = self.env.num_envs
                self._writer = for_envs(self._ring).vector_writer(
                    count,
                    self._autoreset,
                    self._timeout,
                    final_obs=self._final_obs,
                    threads=self._threads,
                )
        writer: Writer | VectorWriter = self._writer
        return writer

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        writer = self.writer
        # Read first, because Gymnasium takes the mask out of the options.
        mask = _reset_mask(options, self.env.num_envs) if self._autoreset else None
        whole = mask is None or bool(np.all(mask))
        in_step, self._in_step = whole or self._in_step, False
        obs, info = self.env.reset(seed=seed, options=options)
        if isinstance(writer, VectorWriter):
            writer.reset(obs, mask)
        else:
            writer.reset(obs)
        self._in_step = in_step
        return obs, info

    def _check_in_step(self) -> None:
        if not self._in_step:
            raise gymnasium.error.ResetNeeded(
                "Record has no episode to continue: none was started, or its last step could not "
                "be stored. Call reset()."
            )

    def step(self, action: Any, **extras: Any) -> tuple[Any, Any, Any, Any, Any]:
        """`extras` are the ring's, and `priority`. Those not given are looked for in the info."""
        self._check_in_step()
        self._in_step = False
        taken = _nests.mapped(_copied, action)  # some environments clip it in place
        obs, reward, terminated, truncated, info = self.env.step(action)
        self._writer.step(taken, obs, reward, terminated, truncated, info, **extras)
        self._in_step = True
        return obs, reward, terminated, truncated, info

    def close(self, **options: Any) -> None:
        writer, self._writer, self._in_step = self._writer, None, False
        try:
            if writer is not None:
                writer.close()
        finally:
            self.env.close(**options)

    def __getstate__(self) -> dict[str, Any]:
        """A copy writes to the same ring, through streams of its own."""
        return vars(self) | {"_writer": None, "_in_step": False}

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        if id(self._ring) not in memo:
            memo[id(self._ring)] = copy.copy(self._ring)
        twin = memo[id(self)] = object.__new__(type(self))
        vars(twin).update(copy.deepcopy(self.__getstate__(), memo))
        return twin


def _copied(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.copy()
    if isinstance(value, list):
        return [_nests.mapped(_copied, part) for part in value]
    return value.detach().clone() if is_tensor(value) else value


def _reset_mask(options: Mapping[str, Any] | None, count: int) -> AnyArray | None:
    """The environments that a reset is for, in Gymnasium's form or in ManiSkill's."""
    if options and options.get("env_idx") is not None:
        return np.isin(np.arange(count), as_env_id(options["env_idx"], count))
    mask = options.get("reset_mask") if options else None
    return None if mask is None else as_numpy(mask, "reset_mask").copy()


def _autoreset_of(env: Any, given: str | enum.Enum | None) -> str | None:
    if not isinstance(env, vector.VectorEnv):
        if given is not None:
            raise TypeError("autoreset is for vector envs. Leave it out.")
        return None
    # In some versions of Gymnasium all vector envs of a kind share one metadata dict.
    stated = getattr(env.unwrapped, "autoreset_mode", env.metadata.get("autoreset_mode"))
    mode = stated if given is None else given
    if mode is None:
        raise ValueError(
            f"{env} does not state its autoreset mode. Pass autoreset='next_step', 'same_step' "
            "or 'disabled'."
        )
    return _options.autoreset(mode)


class _RecordSingle(Record, gymnasium.Wrapper[Any, Any, Any, Any]):
    """What Record gives for an Env."""


# VectorEnv.step calls its parameter "actions".
class _RecordVector(Record, VectorWrapper):  # type: ignore[misc]
    """What Record gives for a VectorEnv."""


class _RecordFirstReady(_RecordVector):
    """What Record gives for a VectorEnv whose results may be those of the first envs to be ready.

    The rows of each result belong to the envs in info["env_id"].
    """

    _in_flight: InFlight

    def _begin_reset(self, mask: Any = None) -> bool:
        """Returns whether the ring will be in step with every env afterwards."""
        is_envpool = type(self.env.unwrapped).__module__.startswith("envpool")
        if is_envpool and self._in_step and self._in_flight.is_waiting():
            raise ValueError(
                "EnvPool would return the results on their way as the reset's. recv() them first."
            )
        in_step, self._in_step = self._in_step, False
        is_whole = mask is None or bool(np.all(mask))
        if is_whole or not in_step:
            writer: Any = self.writer
            self._in_flight = InFlight(self._ring, writer, self.num_envs)
        self._in_flight.expect_resets(mask)
        return is_whole or in_step

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        in_step = self._begin_reset(_reset_mask(options, self.num_envs))
        obs, info = self.env.reset(seed=seed, options=options)
        self._in_flight.store(obs, info=info)
        self._in_step = in_step
        return obs, info

    def async_reset(self, **options: Any) -> None:
        self._begin_reset()
        self.env.async_reset(**options)
        self._in_step = True

    def send(self, actions: Any, env_id: Any = None, **extras: Any) -> None:
        """`extras` are kept until the step's result comes."""
        self._check_in_step()
        ids = self._in_flight.keep(actions, env_id, extras)
        self.env.send(actions, *(() if env_id is None else (env_id,)))
        self._in_flight.sent(ids)

    def recv(self) -> tuple[Any, Any, Any, Any, Any]:
        self._check_in_step()
        self._in_step = False
        return self._store(*self.env.recv())

    def step(  # type: ignore[override]
        self, action: Any, env_id: Any = None, **extras: Any
    ) -> tuple[Any, Any, Any, Any, Any]:
        self._check_in_step()
        if env_id is not None and "env_id" in self._extras:
            extras["env_id"], env_id = env_id, None
        self._in_flight.sent(self._in_flight.keep(action, env_id, extras))
        self._in_step = False
        return self._store(*self.env.step(action, *(() if env_id is None else (env_id,))))

    def _store(self, *result: Any) -> tuple[Any, Any, Any, Any, Any]:
        obs, reward, terminated, truncated, info = result
        self._in_flight.store(obs, reward, terminated, truncated, info=info)
        self._in_step = True
        return obs, reward, terminated, truncated, info

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_in_flight": None}
