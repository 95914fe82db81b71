"""A small game that the tests of every adapter play."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from pixring.ring._ring import attachment_of

SIDE = 36  # the least that SB3's CNN takes


class Chase(gym.Env):
    """A dot chases a target over a textured floor. Catching it terminates; time truncates."""

    def __init__(self, channels=1, limit=12, as_dict=False, continuous=False):
        self.limit, self.as_dict = limit, as_dict
        self.floor = np.random.default_rng(0).integers(0, 99, (SIDE, SIDE, channels), np.uint8)
        image = spaces.Box(0, 255, self.floor.shape, np.uint8)
        parts = {"image": image, "state": spaces.Box(0, 9, (2,)), "time": spaces.Discrete(99)}
        self.observation_space = spaces.Dict(parts) if as_dict else image
        self.action_space = spaces.Box(-1, 1, (2,)) if continuous else spaces.Discrete(2)

    def observe(self):
        image = self.floor.copy()
        image[4:8, 4 * self.dot : 4 * self.dot + 4] = 255
        image[12:16, 4 * self.target : 4 * self.target + 4] = 200
        image[-1, self.time % SIDE] = 150
        if not self.as_dict:
            return image
        state = np.array([self.dot, self.target], np.float32)
        return {"image": image, "state": state, "time": self.time}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.dot, self.target = self.np_random.choice(9, 2, replace=False).tolist()
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        self.dot = min(max(self.dot + (1 if np.ravel(action)[0] > 0 else -1), 0), 8)
        self.time += 1
        caught = self.dot == self.target
        reward = 1.0 if caught else -abs(self.dot - self.target) / 64
        return self.observe(), reward, caught, self.time >= self.limit, {}


def stacking(ring):
    """Each stacked field's number of frames and axis."""
    fields = attachment_of(ring).schema.fields
    return [(field.frame_stack, field.stack_axis) for field in fields if field.frame_stack > 1]
