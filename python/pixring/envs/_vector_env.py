"""A Gymnasium vector env."""

import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence, Sized
from typing import Any, Self, TypeAlias, Unpack

import numpy as np
import numpy.typing as npt
from gymnasium import error, spaces, vector
from gymnasium.vector.utils import batch_differing_spaces, batch_space

from .. import _options
from ..values import _nests
from ..values._convert import AnyArray, as_env_id
from ..workers._pool import GRACE
from . import _env_worker, _infos
from ._envs import Envs, Options

_INT64 = np.dtype(np.int64)

Seed: TypeAlias = int | Sequence[int | None] | None
Step: TypeAlias = tuple[
    Any, npt.NDArray[np.float64], npt.NDArray[np.bool_], npt.NDArray[np.bool_], dict[str, Any]
]


def _text_as_tuple(batch: Any) -> Any:
    """As Gymnasium batches it."""
    return tuple(batch) if isinstance(batch, np.ndarray) and batch.dtype == object else batch


class VectorEnv(vector.VectorEnv[Any, Any, AnyArray]):
    """Steps each environment in a process, and returns what SyncVectorEnv would.

    The positional arguments are AsyncVectorEnv's. `workers` packs the envs into fewer processes.
    With `ring`, every step is also stored there. With a `batch_size` below the number of envs,
    recv() gives the first that are ready. `device`, `image_dtype`, `normalize` and `channels_first`
    are those of a ring's reads. An env that raises, dies or takes longer than `timeout` seconds
    raises WriterDied, unless its worker has some of `max_restarts` left.

    `timeout` is for one env's step or reset, or one worker's share of a call(). Waiting for the
    ring does not count, nor does time spent suspended. A death in call() or render() raises even if
    the worker is restarted. A restart fails if it takes ten times as long as the first start, and
    longer than `timeout` or a minute. The truncation that it reports is no step in the ring.

    Numbers, text and numeric arrays in an info travel without pickle. Anything else is slower.
    """

    __module__ = "pixring.gymnasium"

    def __init__(
        self,
        env_fns: Iterable[Callable[[], Any]],
        shared_memory: bool = True,
        copy: bool = True,
        context: str | None = None,
        daemon: bool = True,
        worker: None = None,
        observation_mode: str | tuple[spaces.Space[Any], spaces.Space[Any]] = "same",
        autoreset_mode: str | vector.AutoresetMode = vector.AutoresetMode.NEXT_STEP,
        max_concurrency: int | None = None,
        *,
        batch_size: _options.Count | None = None,
        device: Any = None,
        start_method: str | None = None,
        **options: Unpack[Options],
    ) -> None:
        self.closed = True  # until there is something to close
        if worker is not None:
            raise TypeError(
                "worker cannot be replaced, as its loop is in C. Wrap the envs instead."
            )
        if context and start_method and context != start_method:
            raise TypeError("context and start_method are the same option. Give one.")
        is_pair = isinstance(observation_mode, tuple) and len(observation_mode) == 2
        if not (is_pair and all(isinstance(each, spaces.Space) for each in observation_mode)):
            modes = "same", "different"
            observation_mode = _options.choice("observation_mode", observation_mode, modes)
        by_value = {mode.value: mode for mode in vector.AutoresetMode}
        autoreset = _options.autoreset(by_value.get(str(autoreset_mode), autoreset_mode))
        # Whatever these say, observations stay valid, and workers end with this process.
        self.shared_memory, self.copy, self.daemon = shared_memory, copy, daemon
        self.context, self.worker, self.max_concurrency = context, worker, max_concurrency
        self._envs = envs = Envs(
            "the VectorEnv",
            env_fns,
            autoreset,
            context or start_method,
            batch_size=batch_size,
            device=device,
            differ=observation_mode != "same",
            max_concurrency=max_concurrency,
            **options,
        )
        self.closed, self.max_restarts = False, options.get("max_restarts", 0)
        self.env_fns, self.num_envs, self.batch_size = envs.makers, envs.count, envs.batch_size
        self.autoreset_mode = vector.AutoresetMode[autoreset.upper()]
        self.metadata = {**(envs.traits[0].metadata or {}), "autoreset_mode": self.autoreset_mode}
        self.render_mode = envs.traits[0].render_mode
        self.single_action_space = envs.traits[0].action_space
        self.action_space = batch_space(self.single_action_space, self.batch_size)
        self.observation_mode = observation_mode
        self.observation_space, self.single_observation_space = self._observation_spaces()
        self.observations: Any = None  # the latest, until the next step is sent
        self._latest = envs.all
        self._was_reset = False

    def _observation_spaces(self) -> tuple[Any, Any]:
        if isinstance(self.observation_mode, tuple):
            return self.observation_mode
        single, own = self._envs.observation_space, [each[0] for each in self._envs.traits]
        is_plain = single is own[0] and self.batch_size == self.num_envs
        if self.observation_mode == "different" and is_plain:
            return batch_differing_spaces(own), single
        return batch_space(single, self.batch_size), single

    @property
    def pids(self) -> list[int]:
        """The workers' process ids."""
        return self._envs.pids

    def stats(self) -> dict[str, Any]:
        """Where each worker's time has gone, the learner's wait, and the slowest env.

        Times are totals since the start, but `slowest_env_seconds` is for one step, with resets.
        """
        return self._envs.stats()

    def async_reset(self, seed: Seed = None, options: dict[str, Any] | None = None) -> None:
        """Start resetting. recv() gives the first observations, with no reward."""
        mask = None
        if isinstance(options, Mapping) and "reset_mask" in options:
            options = dict(options)
            mask = self._checked_mask(options.pop("reset_mask"))
        seeds = enumerate(self._seeds(seed))
        told = {env: {"seed": own, "options": options} for env, own in seeds}
        self._envs.reset(mask, {} if seed is None and options is None else told)
        self._was_reset = True

    reset_async = async_reset

    def _seeds(self, seed: Seed) -> Sequence[int | None]:
        if seed is None:
            return [None] * self.num_envs
        if isinstance(seed, str) or not isinstance(seed, Sized) or getattr(seed, "ndim", 1) == 0:
            first = _options.count("seed", seed, 0, 2**128)
            return range(first, first + self.num_envs)
        if len(seed) != self.num_envs:
            raise ValueError(f"seed has {len(seed)} entries. Give one number, or {self.num_envs}.")
        return [each if each is None else _options.count("seed", each, 0, 2**128) for each in seed]

    def _checked_mask(self, given: Any) -> AnyArray:
        mask = np.asarray(given)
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
        return mask

    def send(self, actions: Any, env_id: Any = None, **extras: Any) -> None:
        """Start stepping these envs, by default those last received. Extras go to the ring."""
        self.observations = None
        self._envs.send(self._latest if env_id is None else self._ids(env_id), actions, extras)

    step_async = send

    def _ids(self, env_id: Any) -> AnyArray:
        if type(env_id) is np.ndarray and env_id.dtype is _INT64 and env_id.strides == (8,):
            return env_id  # as recv() gave it. The extension checks its range
        return np.ascontiguousarray(as_env_id(env_id, self.num_envs), np.int64)

    def _peek(self, names_envs: bool = False, timeout: float | None = None) -> Step:
        obs, env_id, reward, terminated, truncated, reports = self._envs.peek(timeout)
        if self._envs.observes_text:
            obs = _nests.mapped(_text_as_tuple, obs)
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
        self.observations = obs
        return obs, reward, terminated, truncated, info

    # Each of these marks its batch as delivered after its last call, so Ctrl-C loses none.

    def recv(self) -> Step:
        """The next `batch_size` envs that are ready. info["env_id"] says which they are."""
        step = self._peek(names_envs=True)
        self._envs.dispatcher.delivered = True
        return step

    def step(self, actions: Any, env_id: Any = None, **extras: Any) -> Step:
        """send(), and then the next batch."""
        self.observations = None
        self._envs.send(self._latest if env_id is None else self._ids(env_id), actions, extras)
        step = self._peek()
        self._envs.dispatcher.delivered = True
        return step

    def step_wait(self, timeout: float | None = None) -> Step:
        self._expect(self._envs.dispatcher.pending(), "step")
        step = self._peek(timeout=timeout)
        self._envs.dispatcher.delivered = True
        return step

    def reset_wait(self, timeout: float | None = None) -> tuple[Any, dict[str, Any]]:
        self._expect(self._envs.dispatcher.pending(), "reset")
        obs, *_, info = self._peek(timeout=timeout)
        self._envs.dispatcher.delivered = True
        return obs, info

    def reset(
        self, *, seed: Seed = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        self.async_reset(seed, options)
        return self.reset_wait()

    def _expect(self, is_on_its_way: object, call: str) -> None:
        if not is_on_its_way:
            raise error.NoAsyncCallError(f"nothing to wait for. Call {call}_async() first.", call)

    def call_async(self, name: str, /, *args: Any, **kwargs: Any) -> None:
        self._envs.check_callable(name)
        arguments = name, args, kwargs
        self._envs.ask([(e, _env_worker.call_if_callable, arguments) for e in range(self.num_envs)])

    def call_wait(self, timeout: float | None = None) -> tuple[Any, ...]:
        self._expect(self._envs.is_asking, "call")
        return tuple(self._envs.answers(timeout))

    def call(self, name: str, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Each env's attribute of this name, or the result of calling it."""
        self.call_async(name, *args, **kwargs)
        return self.call_wait()

    def get_attr(self, name: str) -> tuple[Any, ...]:
        return self.call(name)

    def set_attr(self, name: str, values: Any) -> None:
        """A list or tuple has a value for each env. Anything else is given to all."""
        values = values if isinstance(values, list | tuple) else [values] * self.num_envs
        if len(values) != self.num_envs:
            raise ValueError(f"values has {len(values)} entries. Give one, or {self.num_envs}.")
        setters = (operator.methodcaller("set_wrapper_attr", name, value) for value in values)
        self._envs.set(name, [(env, setter, ()) for env, setter in enumerate(setters)])

    def render(self) -> tuple[Any, ...]:
        render = operator.methodcaller("render")
        return tuple(self._envs.apply([(env, render, ()) for env in range(self.num_envs)]))

    @property  # type: ignore[misc]
    def np_random(self) -> tuple[np.random.Generator, ...]:  # type: ignore[override]
        """Copies of the envs' generators."""
        return self.get_attr("np_random")

    @property
    def np_random_seed(self) -> tuple[int, ...]:  # type: ignore[override]
        return self.get_attr("np_random_seed")

    def close_extras(self, timeout: float | None = None, terminate: bool = False) -> None:
        """`timeout` bounds the wait for steps in progress. `terminate` closes no env."""
        _options.seconds(timeout)
        self._envs.close(0 if terminate else timeout, 0 if terminate else math.inf)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        self.close(timeout=None if kind is None else GRACE)
