"""A VecEnv for Stable-Baselines3 whose observations come through a ring."""

import operator
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import base_vec_env
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvObs, VecEnvStepReturn

from .. import _options
from ..envs import _env_worker, _spaces
from ..envs._envs import Envs
from ..ring._ring import Ring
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
        start_method: str | None = "spawn",
        *,
        workers: _options.Count | None = None,
        ring: Ring | None = None,
        image_dtype: Any = None,
        normalize: Any = None,
        channels_first: bool = False,
        frame_stack: int | Mapping[Any, Any] = 1,
        stack_axis: int | Mapping[Any, Any] = 0,
        max_restarts: int = 0,
        timeout: float | None = None,
    ) -> None:
        self._envs = envs = Envs(
            "the VecEnv",
            env_fns,
            "same_step",
            workers=workers,
            ring=ring,
            batch_size=None,
            stacking={"frame_stack": frame_stack, "stack_axis": stack_axis},
            reading={
                "image_dtype": image_dtype,
                "normalize": normalize,
                "channels_first": channels_first,
            },
            max_restarts=max_restarts,
            timeout=timeout,
            start_method=start_method or "spawn",
        )
        self.num_envs = envs.count  # the base class asks the envs for their render modes
        super().__init__(envs.count, _spaces.observation_space(envs), envs.traits.action_space)
        self.metadata = envs.traits.metadata

    def reset(self) -> VecEnvObs:
        given = enumerate(zip(self._seeds, self._options, strict=True))
        arguments = {
            env: {"seed": seed} | ({"options": options} if options else {})
            for env, (seed, options) in given
            if seed is not None or options
        }
        self._envs.reset(self._envs.all, arguments)
        results = self._envs.receive()
        self.reset_infos = [{} for _ in range(self.num_envs)]
        for report in results.reports:
            self.reset_infos[report.row] = report.info
        self._reset_seeds()
        self._reset_options()
        obs: VecEnvObs = results.obs
        return obs

    def step_async(self, actions: AnyArray, **extras: Any) -> None:
        """Extras go to the ring."""
        self._envs.send(self._envs.all, actions, extras)

    def step_wait(self) -> VecEnvStepReturn:
        obs, _, reward, terminated, truncated, reports = self._envs.receive()
        cut_short = (truncated & ~terminated).tolist()
        infos: list[dict[str, Any]] = [{"TimeLimit.truncated": cut} for cut in cut_short]
        for row, info, final_info, final_obs in reports:
            if final_info is None:
                infos[row] = info | infos[row]
            else:
                infos[row] = final_info | infos[row] | {"terminal_observation": final_obs}
                self.reset_infos[row] = info
        return obs, reward.astype(np.float32), terminated | truncated, infos

    def step(self, actions: AnyArray, **extras: Any) -> VecEnvStepReturn:
        self.step_async(actions, **extras)
        return self.step_wait()

    def close(self) -> None:
        self._envs.close()

    def _apply(
        self, indices: VecEnvIndices, function: Callable[..., Any], *arguments: Any
    ) -> list[Any]:
        numbers = range(self.num_envs)
        calls = [(numbers[index], arguments) for index in self._get_indices(indices)]
        return self._envs.apply(function, calls)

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
        self._apply(indices, setattr, attr_name, value)

    def env_method(
        self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any
    ) -> list[Any]:
        return self._apply(indices, _env_worker.call_method, method_name, args, kwargs)

    def env_is_wrapped(self, wrapper_class: type, indices: VecEnvIndices = None) -> list[bool]:
        return self._apply(indices, _env_worker.is_wrapped, wrapper_class)
