"""A VecEnv for Stable-Baselines3."""

import operator
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Unpack

import numpy as np
from stable_baselines3.common.vec_env import base_vec_env
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvObs, VecEnvStepReturn

from ..envs import _env_worker
from ..envs._envs import Envs, Options
from ..values._convert import AnyArray


class VecEnv(base_vec_env.VecEnv):
    """Returns what DummyVecEnv would: make_vec_env(..., vec_env_cls=pixring.sb3.VecEnv).

    The options are those of pixring.gymnasium.VectorEnv. SB3 needs NumPy arrays from every env at
    each step, so there is no `device`, `batch_size` or `autoreset_mode`.
    """

    __module__ = "pixring.sb3"

    def __init__(
        self,
        env_fns: Iterable[Callable[[], Any]],
        start_method: str | None = None,
        **options: Unpack[Options],
    ) -> None:
        for name in options.keys() & {"device", "batch_size", "autoreset_mode"}:
            raise TypeError(f"{name} is not an option of VecEnv, as SB3 could not use it.")
        self._envs = envs = Envs("the VecEnv", env_fns, "same_step", start_method, **options)
        self.closed = False
        self.num_envs = envs.count  # the base class asks the envs for their render modes
        super().__init__(envs.count, envs.observation_space, envs.traits[0].action_space)
        self.metadata = envs.traits[0].metadata

    @property
    def pids(self) -> list[int]:
        """The workers' process ids."""
        return self._envs.pids

    @property
    def waiting(self) -> bool:
        """Whether a step is on its way."""
        return not self.closed and self._envs.dispatcher.pending() > 0

    def stats(self) -> dict[str, Any]:
        """As pixring.gymnasium.VectorEnv's."""
        return self._envs.stats()

    def reset(self) -> VecEnvObs:
        given = enumerate(zip(self._seeds, self._options, strict=True))
        arguments = {
            env: {"seed": seed} | ({"options": options} if options else {})
            for env, (seed, options) in given
            if seed is not None or options
        }
        self._envs.reset(None, arguments)
        results = self._envs.peek()
        obs: VecEnvObs = results[0]
        self.reset_infos = [{} for _ in range(self.num_envs)]
        for report in results[-1]:
            self.reset_infos[report.row] = report.info
        self._reset_seeds()
        self._reset_options()
        self._envs.dispatcher.delivered = True
        return obs

    def step_async(self, actions: AnyArray, **extras: Any) -> None:
        """Extras go to the ring."""
        self._envs.send(self._envs.all, self._envs.rows_to_batch(actions), extras)

    def step_wait(self) -> VecEnvStepReturn:
        obs, _, reward, terminated, truncated, reports = self._envs.peek()
        cut_short = (truncated & ~terminated).tolist()
        infos: list[dict[str, Any]] = [{"TimeLimit.truncated": cut} for cut in cut_short]
        for row, info, final_info, final_obs in reports:
            if final_info is None:
                infos[row] = info | infos[row]
            else:
                infos[row] = final_info | infos[row] | {"terminal_observation": final_obs}
                self.reset_infos[row] = info
        step = obs, reward.astype(np.float32), terminated | truncated, infos
        self._envs.dispatcher.delivered = True  # after the last call, so that Ctrl-C loses none
        return step

    def step(self, actions: AnyArray, **extras: Any) -> VecEnvStepReturn:
        self.step_async(actions, **extras)
        return self.step_wait()

    def close(self) -> None:
        self._envs.close()
        self.closed = True

    def _calls(
        self, indices: VecEnvIndices, function: Callable[..., Any], *arguments: Any
    ) -> list[_env_worker.Call]:
        numbers = range(self.num_envs)
        return [(numbers[index], function, arguments) for index in self._get_indices(indices)]

    def _apply(self, indices: VecEnvIndices, *call: Any) -> list[Any]:
        return self._envs.apply(self._calls(indices, *call))

    def get_images(self) -> Sequence[AnyArray | None]:
        if self.render_mode == "rgb_array":
            return self._apply(None, operator.methodcaller("render"))
        warnings.warn(
            f"render_mode is {self.render_mode!r}, so there are no images. Make the environments "
            "with render_mode='rgb_array'.",
            stacklevel=2,
        )
        return [None] * self.num_envs

    def has_attr(self, attr_name: str) -> bool:
        return all(self._apply(None, operator.methodcaller("has_wrapper_attr", attr_name)))

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return self._apply(indices, operator.methodcaller("get_wrapper_attr", attr_name))

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        self._envs.set(attr_name, self._calls(indices, setattr, attr_name, value))

    def env_method(
        self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any
    ) -> list[Any]:
        self._envs.check_callable(method_name)
        return self._apply(indices, _env_worker.call_method, method_name, args, kwargs)

    def env_is_wrapped(self, wrapper_class: type, indices: VecEnvIndices = None) -> list[bool]:
        return self._apply(indices, _env_worker.is_wrapped, wrapper_class)
