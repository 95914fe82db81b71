"""A Gymnasium vector env whose observations come through a ring."""

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self, TypeAlias

import numpy as np
import numpy.typing as npt
from gymnasium import vector
from gymnasium.vector.utils import batch_space

from .. import _options
from ..ring._ring import Ring
from ..values._convert import AnyArray, as_env_id
from . import _env_worker, _infos, _spaces
from ._envs import Envs

_INT64 = np.dtype(np.int64)

Seed: TypeAlias = int | Sequence[int | None] | None
Step: TypeAlias = tuple[
    Any, npt.NDArray[np.float64], npt.NDArray[np.bool_], npt.NDArray[np.bool_], dict[str, Any]
]


class VectorEnv(vector.VectorEnv[Any, Any, AnyArray]):
    """Steps environments in `workers` processes, and returns what SyncVectorEnv would.

    With `ring`, every step is also stored there. With a `batch_size` below the number of envs,
    recv() gives the first that are ready. The image options are those of a ring and its reads. An
    env that raises, dies or takes longer than `timeout` seconds raises WriterDied, unless its
    worker has restarts left.
    """

    __module__ = "pixring.gymnasium"

    def __init__(
        self,
        env_fns: Iterable[Callable[[], Any]],
        *,
        workers: _options.Count | None = None,
        ring: Ring | None = None,
        batch_size: _options.Count | None = None,
        device: Any = None,
        image_dtype: Any = None,
        normalize: Any = None,
        channels_first: bool = False,
        frame_stack: int | Mapping[Any, Any] = 1,
        stack_axis: int | Mapping[Any, Any] = 0,
        max_restarts: int = 0,
        timeout: float | None = None,
        autoreset_mode: str | vector.AutoresetMode = vector.AutoresetMode.NEXT_STEP,
        start_method: str = "spawn",
    ) -> None:
        self.closed = True  # until there is something to close
        by_value = {mode.value: mode for mode in vector.AutoresetMode}
        autoreset = _options.autoreset(by_value.get(str(autoreset_mode), autoreset_mode))
        self._envs = envs = Envs(
            "the VectorEnv",
            env_fns,
            autoreset,
            workers=workers,
            ring=ring,
            batch_size=batch_size,
            stacking={"frame_stack": frame_stack, "stack_axis": stack_axis},
            reading={
                "device": device,
                "image_dtype": image_dtype,
                "normalize": normalize,
                "channels_first": channels_first,
            },
            max_restarts=max_restarts,
            timeout=timeout,
            start_method=start_method,
        )
        self.closed = False
        self.num_envs, self.batch_size = envs.count, envs.batch_size
        self.autoreset_mode = vector.AutoresetMode[autoreset.upper()]
        self.metadata = envs.traits.metadata | {"autoreset_mode": self.autoreset_mode}
        self.render_mode = envs.traits.render_mode
        self.single_observation_space = _spaces.observation_space(envs)
        self.single_action_space = envs.traits.action_space
        self.observation_space = batch_space(self.single_observation_space, self.batch_size)
        self.action_space = batch_space(self.single_action_space, self.batch_size)
        self._latest = envs.all
        self._was_reset = False

    @property
    def pids(self) -> list[int]:
        """The workers' process ids."""
        return self._envs.pids

    def async_reset(self, *, seed: Seed = None, options: dict[str, Any] | None = None) -> None:
        """Start resetting. recv() gives the first observations, with no reward."""
        env_id = self._envs.all
        if options is not None and "reset_mask" in options:
            options = dict(options)
            env_id = self._masked(options.pop("reset_mask"))
        seeds = self._seeds(seed)
        given = [env for env in env_id.tolist() if seeds[env] is not None or options is not None]
        self._envs.reset(env_id, {env: {"seed": seeds[env], "options": options} for env in given})
        self._was_reset = True

    def _seeds(self, seed: Seed) -> Sequence[int | None]:
        if seed is None:
            return [None] * self.num_envs
        if not isinstance(seed, Iterable):
            first = _options.count("seed", seed, 0, 2**128)
            return range(first, first + self.num_envs)
        if len(seed) != self.num_envs:
            raise ValueError(f"seed has {len(seed)} entries. Give one number, or {self.num_envs}.")
        return [each if each is None else _options.count("seed", each, 0, 2**128) for each in seed]

    def _masked(self, mask: Any) -> npt.NDArray[np.int64]:
        mask = np.asarray(mask)
        if mask.dtype != bool or mask.shape != (self.num_envs,) or not mask.any():
            raise ValueError(
                f"reset_mask must have a bool for each of the {self.num_envs} environments, and at "
                f"least one set, not {mask!r:.80}."
            )
        if not mask.all() and (self.batch_size < self.num_envs or not self._was_reset):
            raise ValueError(
                "reset_mask needs the other environments' observations. Reset them all first, and "
                "give no batch_size."
            )
        return np.flatnonzero(mask)

    def send(self, actions: Any, env_id: Any = None, **extras: Any) -> None:
        """Start stepping these envs, by default those last received. Extras go to the ring."""
        self._envs.send(self._latest if env_id is None else self._ids(env_id), actions, extras)

    def _ids(self, env_id: Any) -> AnyArray:
        if type(env_id) is np.ndarray and env_id.dtype is _INT64 and env_id.strides == (8,):
            return env_id  # as recv() gave it. The extension checks its range
        return np.ascontiguousarray(as_env_id(env_id, self.num_envs), np.int64)

    def recv(self) -> Step:
        """The next `batch_size` envs that are ready. info["env_id"] says which they are."""
        return self._receive(names_envs=True)

    def _receive(self, names_envs: bool) -> Step:
        obs, env_id, reward, terminated, truncated, reports = self._envs.receive()
        info = {}
        if reports:
            infos = [
                each.info
                if each.final_info is None
                else {"final_obs": each.final_obs, "final_info": each.final_info} | each.info
                for each in reports
            ]
            info = _infos.merge([each.row for each in reports], infos, self.batch_size)
        if self.batch_size < self.num_envs:
            self._latest, info["env_id"] = env_id, env_id.copy()
        elif names_envs:
            info["env_id"] = env_id
        return obs, reward, terminated, truncated, info

    def reset(
        self, *, seed: Seed = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        self.async_reset(seed=seed, options=options)
        obs, *_, info = self._receive(names_envs=False)
        return obs, info

    def step(self, actions: Any, env_id: Any = None, **extras: Any) -> Step:
        """send(), and then the next batch."""
        self._envs.send(self._latest if env_id is None else self._ids(env_id), actions, extras)
        return self._receive(names_envs=False)

    def _apply(self, function: Callable[..., Any], *arguments: Any) -> tuple[Any, ...]:
        return tuple(self._envs.apply(function, [(env, arguments) for env in range(self.num_envs)]))

    def call(self, name: str, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Each env's attribute of this name, or the result of calling it."""
        return self._apply(_env_worker.call_if_callable, name, args, kwargs)

    def get_attr(self, name: str) -> tuple[Any, ...]:
        return self.call(name)

    def set_attr(self, name: str, values: Any) -> None:
        """A list or tuple has a value for each env. Anything else is given to all."""
        values = values if isinstance(values, list | tuple) else [values] * self.num_envs
        if len(values) != self.num_envs:
            raise ValueError(f"values has {len(values)} entries. Give one, or {self.num_envs}.")
        calls = [(env, (name, value)) for env, value in enumerate(values)]
        self._envs.apply(_env_worker.set_wrapper_attr, calls)

    def render(self) -> tuple[Any, ...]:
        return self._apply(operator.methodcaller("render"))

    @property  # type: ignore[misc]
    def np_random(self) -> tuple[np.random.Generator, ...]:  # type: ignore[override]
        """Copies of the envs' generators."""
        return self.get_attr("np_random")

    @property
    def np_random_seed(self) -> tuple[int, ...]:  # type: ignore[override]
        return self.get_attr("np_random_seed")

    def close_extras(self, **kwargs: Any) -> None:
        self._envs.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
