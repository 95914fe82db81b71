"""Play: a ready `collect` that steps Gymnasium environments."""

import contextlib
import random
import sys
import time
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.vector.utils import batch_space

from .. import _options
from ..ring._ring import Ring, attachment_of
from ..ring._writer import VectorWriter
from ..values import _nests
from ..values._convert import NO_ROWS, Converter
from ..values._fit import check_fits
from ..workers._last_words import Watchdog
from ..workers._supervisor import Identity
from . import _policies
from ._policies import Batch, Choice

_MAX_ENVS = 65536
_LONGEST_TIMEOUT = 1e9


class Play:
    """A `collect` for Collectors: each worker steps `envs` environments until the run ends.

    A `policy` of None plays at random, and "server" asks the learner. A callable gets a batch of
    observations, and returns actions or (actions, extras). A torch module, or a method of one, gets
    tensors, and pulls the ring's weights as it plays. Seeds differ by worker, env and restart. An
    environment whose step or reset takes more than `timeout` seconds fails its worker.
    """

    __module__ = "pixring.gymnasium"

    def __init__(
        self,
        make_env: Callable[[], Any],
        policy: Any = None,
        *,
        envs: _options.Count = 1,
        seed: int | None = None,
        timeout: float | None = None,
    ) -> None:
        if not callable(make_env):
            raise TypeError(
                "make_env must be a function that makes an environment, such as "
                f"lambda: gym.make('CartPole-v1'), not {make_env!r:.80}."
            )
        if isinstance(policy, str):
            _options.choice("policy, as text,", policy, ["server"])
        elif not (policy is None or callable(policy)):
            raise TypeError(f"policy must be None, 'server' or a callable, not {policy!r:.80}.")
        seconds = _options.seconds(timeout)
        if seconds == 0:
            raise ValueError("timeout must be above 0, or None for no limit.")
        self.make_env, self.policy = make_env, policy
        self.envs = _options.count("envs", envs, 1, _MAX_ENVS)
        self.seed = None if seed is None else _options.seed(seed)
        self.timeout = seconds if 0 < seconds < _LONGEST_TIMEOUT else None

    def __call__(self, ring: Ring) -> None:
        """Play in this process. It ends only by raising, with Closed at the end of the run."""
        me = Identity.of_this_process()
        sequence = np.random.SeedSequence(self.seed, spawn_key=(me.rank, me.restarts))
        # Some simulators take their seed as a C int.
        own, chance, *seeds = (sequence.generate_state(self.envs + 2) >> 1).tolist()
        _seed_process(own)
        with contextlib.ExitStack() as closing:
            envs = _Envs(ring, me.rank * self.envs)
            for _ in range(self.envs):
                envs.add(self.make_env, closing)
            writer = closing.enter_context(ring.vector_writer(self.envs, "disabled"))
            choose = self._chooser(ring, writer, envs, chance)
            closing.enter_context(envs.watchdog.watching(self.timeout))
            envs.start(writer, seeds)
            while True:
                actions, extras = choose(envs.batch)
                if callable(self.policy):
                    envs.renew_batch()  # the policy may keep the one that it got
                envs.step(writer, actions, extras)

    def _chooser(
        self, ring: Ring, writer: VectorWriter, envs: "_Envs", seed: int
    ) -> Callable[[Batch], Choice]:
        if callable(self.policy):
            return _policies.from_callable(self.policy, ring, envs.schema)
        if self.policy == "server":
            return lambda _: (writer.act(), {})
        space = batch_space(envs.spaces[1], self.envs)
        space.seed(seed)
        return lambda _: (space.sample(), {})


def _seed_process(seed: int) -> None:
    """Or forked workers would all explore alike."""
    random.seed(seed)
    np.random.seed(seed)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)


def _call(number: int, function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except Exception as error:
        error.add_note(f"Raised by environment {number}.")
        raise


def _caller_for(number: int) -> Callable[..., Any]:
    """The report of a crash or a hang lists only functions, so the number goes into a name."""
    code = _call.__code__.replace(co_name=f"environment_{number}")
    return types.MethodType(types.FunctionType(code, globals()), number)


class _Envs:
    """One worker's environments, and their latest observations in their own dtypes."""

    def __init__(self, ring: Ring, first: int) -> None:
        self._ring, self._first, self._extras = ring, first, tuple(ring.extras)
        stored = attachment_of(ring).schema
        self._left_out = {name: stored.zeros(tree) for name, tree in stored.mutable().items()}
        self._envs: list[Any] = []
        self._callers: list[Callable[..., Any]] = []
        self._distinct: set[int] = set()
        self.watchdog = Watchdog()

    def add(self, make_env: Callable[[], Any], closing: contextlib.ExitStack) -> None:
        self._callers.append(_caller_for(self._first + len(self._envs)))
        self._callers[-1](self._make, make_env, closing)

    def _make(self, make_env: Callable[[], Any], closing: contextlib.ExitStack) -> None:
        env = make_env()
        if not all(hasattr(env, name) for name in ("step", "observation_space", "action_space")):
            raise TypeError(f"make_env gave {env!r:.80}, which is not a Gymnasium environment.")
        closing.callback(getattr(env, "close", lambda: None))
        if hasattr(env, "single_action_space"):
            raise TypeError("make_env gave a vector env. Make a single one, and give Play envs=.")
        spaces = env.observation_space, env.action_space
        if not self._envs:
            self.spaces, self.schema = spaces, check_fits(attachment_of(self._ring).schema, *spaces)
            self._converter = Converter(self.schema)
        elif spaces != self.spaces:
            raise ValueError(
                f"this environment's spaces are {spaces}, and those of environment {self._first} "
                f"are {self.spaces}. Give them all the same."
            )
        self._envs.append(env)
        self._distinct.add(id(getattr(env, "unwrapped", env)))
        if len(self._distinct) < len(self._envs):
            raise ValueError("make_env gave an environment that is in use. Make a new one.")

    def renew_batch(self) -> None:
        fields, count = self.schema.fields, len(self._envs)
        self.batch: Batch = {
            leaf: np.empty((count, *fields[leaf].shape), fields[leaf].dtype)
            for leaf in _nests.leaves(self.schema.observation)
        }
        self._obs = _nests.build(self.schema.observation, self.batch)

    def start(self, writer: VectorWriter, seeds: Sequence[int]) -> None:
        self.renew_batch()
        self._rewards = np.zeros(len(seeds))
        self._terminated, self._truncated = np.zeros((2, len(seeds)), bool)
        for row, seed in enumerate(seeds):
            self._callers[row](self._reset, row, {"seed": seed})
        writer.reset(self._obs)

    def _reset(self, row: int, options: Mapping[str, Any]) -> None:
        self.watchdog.began = time.monotonic()
        obs, _ = self._envs[row].reset(**options)
        self.watchdog.began = None
        self._converter.store_row(self._converter.plans["obs"], obs, self.batch, row)

    def _step(self, row: int, actions: Batch) -> Any:
        # Copies, because some environments clip their action in place.
        own = {leaf: a[row].copy() if a.ndim > 1 else a[row] for leaf, a in actions.items()}
        self.watchdog.began = time.monotonic()
        result = self._envs[row].step(_nests.build(self.schema.action, own))
        self.watchdog.began = None
        obs, reward, terminated, truncated, info = result
        self._converter.store_row(self._converter.plans["obs"], obs, self.batch, row)
        self._rewards[row] = reward if type(reward) is float else self._scalar("reward", reward)
        for flags, name, flag in (
            (self._terminated, "terminated", terminated),
            (self._truncated, "truncated", truncated),
        ):
            flags[row] = flag if type(flag) is bool else self._scalar(name, flag)
        return info

    def _scalar(self, name: str, value: Any) -> Any:
        return self._converter.convert(self._converter.plans[name], value, NO_ROWS)

    def step(self, writer: VectorWriter, chosen: Any, extras: Mapping[str, Any]) -> None:
        """Extras that are not given are looked for in the infos."""
        actions = self._converter.convert_all(
            self._converter.plans["action"], chosen, len(self._envs)
        )
        infos = [call(self._step, row, actions) for row, call in enumerate(self._callers)]
        for name in self._extras:
            enough = any if name in self._left_out else all
            if name not in extras and enough(name in info for info in infos):
                each = [info.get(name, self._left_out.get(name)) for info in infos]
                extras = {**extras, name: _stack(each)}
        taken = _nests.build(self.schema.action, actions)
        writer.step(taken, self._obs, self._rewards, self._terminated, self._truncated, **extras)
        ended = self._terminated | self._truncated
        if rows := ended.nonzero()[0].tolist():
            for row in rows:
                self._callers[row](self._reset, row, {})
            writer.reset(self._obs, ended)


def _stack(values: Sequence[Any]) -> Any:
    if isinstance(values[0], Mapping):
        return {key: _stack([value[key] for value in values]) for key in values[0]}
    return values
