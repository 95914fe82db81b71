"""Stable-Baselines3's hindsight buffer and pixring's, on goals that are pictures."""

from typing import Any

import gymnasium as gym
import numpy as np
import stable_baselines3 as sb3
import torch
from harness.work import Work, closing, expect, keep_freed_memory
from stable_baselines3.common.env_util import make_vec_env

from pixring.sb3 import HerReplayBuffer

SIDE, CELL, EPISODE = 64, 8, 50


class Reach(gym.Env[Any, Any]):
    """A block moves over a floor of noise. The goal is a picture of where it should stand."""

    def __init__(self) -> None:
        picture = gym.spaces.Box(0, 255, (3, SIDE, SIDE), np.uint8)
        keys = ("observation", "achieved_goal", "desired_goal")
        self.observation_space = gym.spaces.Dict(dict.fromkeys(keys, picture))
        self.action_space = gym.spaces.Discrete(4)
        self.floor = np.random.default_rng(0).integers(200, size=(3, SIDE, SIDE), dtype=np.uint8)

    def draw(self, cell: Any) -> Any:
        picture, (top, left) = self.floor.copy(), cell * CELL
        picture[:, top : top + CELL, left : left + CELL] = 255
        return picture

    def observe(self) -> dict[str, Any]:
        now = self.draw(self.cell)
        return {"observation": now, "achieved_goal": now, "desired_goal": self.goal}

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.cell, goal = self.np_random.integers(SIDE // CELL, size=(2, 2))
        self.goal, self.time = self.draw(goal), 0
        return self.observe(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        move = ((0, 1), (1, 0), (0, -1), (-1, 0))[action]
        self.cell, self.time = np.clip(self.cell + move, 0, SIDE // CELL - 1), self.time + 1
        obs = self.observe()
        reward = self.compute_reward(obs["achieved_goal"][None], self.goal[None], None)
        return obs, float(reward[0]), False, self.time == EPISODE, {}

    def compute_reward(self, achieved: Any, desired: Any, _infos: Any) -> Any:
        """One pixel of each cell tells where the block is."""
        same = achieved[:, 0, ::CELL, ::CELL] == desired[:, 0, ::CELL, ::CELL]
        return same.all((1, 2)) - 1.0


class Hindsight:
    def __init__(self, steps: int, ours: bool = False) -> None:
        if not ours:
            keep_freed_memory()
        env, self.size = make_vec_env(Reach, seed=0), steps
        options: dict[str, Any] = {"buffer_size": steps, "learning_starts": 10**9, "seed": 0}
        model = sb3.DQN("MultiInputPolicy", env, replay_buffer_class=sb3.HerReplayBuffer, **options)
        self.stock: Any = model.learn(steps).replay_buffer
        self.buffer = HerReplayBuffer.from_buffer(self.stock) if ours else self.stock
        self.ring = closing.enter_context(self.buffer.ring) if ours else None

    def bytes(self) -> float:
        held = self.buffer.ep_start.nbytes + self.buffer.ep_length.nbytes
        if self.ring is not None:
            return float(held + self.ring.stats()["bytes_reserved"]) / self.size
        images = *self.stock.observations.values(), *self.stock.next_observations.values()
        return float(held + sum(array.nbytes for array in images)) / self.size

    def sample(self, batch: int) -> Work:
        def draw(buffer: Any) -> list[torch.Tensor]:
            np.random.seed(1)
            drawn = buffer.sample(batch)
            return [*drawn.observations.values(), *drawn.next_observations.values(), drawn.rewards]

        def check(_: object) -> None:
            expect(
                all(map(torch.equal, draw(self.buffer), draw(self.stock))), "it draws as SB3 does"
            )

        return Work(lambda: self.buffer.sample(batch), batch, check)
