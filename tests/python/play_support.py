"""An env for the tests of Play, here and on Ray."""

import gymnasium as gym
import numpy as np


class Walk(gym.Env):
    """Shows its seed, its step and its last action. Episodes of 3 end in each way by turns."""

    observation_space = gym.spaces.Dict(
        {"seed": gym.spaces.Discrete(2**31), "at": gym.spaces.Box(0, 255, (2,), np.uint8)}
    )
    action_space = gym.spaces.Discrete(100)
    closed = 0

    def __init__(self, fault=None):
        self.fault, self.episodes = fault, 0

    def reset(self, *, seed=None, options=None):
        self.first_seed = self.first_seed if seed is None else seed
        self.at, self.episodes = np.zeros(2, np.uint8), self.episodes + 1
        return {"seed": self.first_seed, "at": self.at}, {}

    def step(self, action):
        self.at[:] = self.at[0] + 1, action
        ends, is_odd = self.at[0] == 3, self.episodes % 2 == 1
        obs = {"seed": self.first_seed, "at": self.at}
        result = obs, action / 2, ends and is_odd, ends and not is_odd, {"episode": self.episodes}
        return self.fault(result) if self.fault else result

    def close(self):
        Walk.closed += 1
