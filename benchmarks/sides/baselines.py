"""Stable-Baselines3's buffers, and pixring's in their place."""

import itertools
from collections.abc import Callable, Iterable
from typing import Any

import gymnasium as gym
import numpy as np
import stable_baselines3 as sb3
from harness.work import Work, closing, keep_freed_memory
from stable_baselines3.common import buffers
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import DummyVecEnv

import pixring.sb3

from .buffer import Buffer, Sample, pair_bytes
from .buffer import share as share


def _space(value: Any) -> gym.Space[Any]:
    if not value.shape:
        return gym.spaces.Discrete(6)
    return gym.spaces.Box(0, 255 if value.dtype == np.uint8 else 1, value.shape, value.dtype)


class Replay(Buffer):
    def __init__(self, frames: str, steps: int | None = None, ours: bool = False) -> None:
        if not ours:
            keep_freed_memory()
        super().__init__(frames, steps, pair_bytes)
        # optimize_memory_usage=True would halve the stock bytes, but it loses final observations.
        self.buffer = (pixring.sb3 if ours else buffers).ReplayBuffer(
            self.size,
            _space(self.recording.obs),
            _space(self.recording.action),
            device="cpu",
            handle_timeout_termination=False,
        )
        self.steps = itertools.cycle(
            [
                (obs[None], after[None], action[None], np.full(1, number, "f4"), np.full(1, done))
                for number, obs, action, after, _, done in self.recording.steps
            ]
        )
        self.fill()
        self.ring = closing.enter_context(self.buffer.ring) if ours else None

    def add(self, steps: Iterable[Any]) -> None:
        add, infos = self.buffer.add, [{}]
        for obs, next_obs, action, reward, done in steps:
            add(obs, next_obs, action, reward, done, infos)

    def bytes(self) -> float:
        if self.ring is not None:
            return float(self.ring.stats()["bytes_reserved"] / self.size)
        return sum(getattr(each, "nbytes", 0) for each in vars(self.buffer).values()) / self.size

    def sampler(self, batch: int, floats: bool = False) -> Callable[[], Sample]:
        def sample() -> Sample:
            drawn = self.buffer.sample(batch)
            obs, next_obs = drawn.observations, drawn.next_observations
            if floats:
                obs, next_obs = obs.float().div_(255), next_obs.float().div_(255)
            return drawn.rewards, obs, drawn.actions, next_obs

        return sample

    def train(self, batch: int) -> Work:
        """Updates of stock DQN and its own network, on the CPU."""
        keep_freed_memory()  # on both sides, as it speeds the network up too
        env = gym.Env[Any, Any]()
        env.observation_space, env.action_space = (
            self.buffer.observation_space,
            gym.spaces.Discrete(6),
        )
        model = sb3.DQN("CnnPolicy", DummyVecEnv([lambda: env]), buffer_size=1, device="cpu")
        model.replay_buffer = self.buffer
        model.set_logger(Logger(None, []))
        return Work(lambda: model.train(1, batch), 1, self.check_held)
