"""What a collector is given to do: envs to step, and a way to choose their actions."""

import functools
import tempfile
import time
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from harness.work import Work, closing, expect
from torch import nn

from . import games
from .games import Game

HIDDEN, ROLLOUT = 64, 32
START_LIMIT = 60  # seconds
# A collector yields after each piece of work: the observations and rewards, if it has seen them.
Loop = Generator[tuple[Any, Any] | None, None, None]


def encoder(shape: tuple[int, ...]) -> nn.Module:
    """Small, or on a CPU the network would hide the difference between collectors."""
    channels, height, width = shape
    return nn.Sequential(
        nn.Conv2d(channels, 16, 8, stride=8),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(16 * (height // 8) * (width // 8), HIDDEN),
        nn.ReLU(),
    )


class Network(nn.Module):
    def __init__(self, game: type[Game]) -> None:
        super().__init__()
        self.layers = nn.Sequential(encoder(game.shape), nn.Linear(HIDDEN, game.actions + 1))
        self.requires_grad_(False)

    def forward(self, obs: torch.Tensor) -> torch.Tensor:
        outputs = self.layers(obs if obs.is_floating_point() else obs.float().div_(255))
        return torch.multinomial(outputs[:, :-1].softmax(1), 1)[:, 0]  # the last is the value


def share(game: str, envs: int, **_: Any) -> None:
    getattr(games, game).prepare(envs)


class Job:
    def __init__(self, loop: Any, game: str, envs: int, network: bool = False, **settings: Any):
        self.game, self.envs, self.network = getattr(games, game), envs, network
        self.folder = Path(tempfile.mkdtemp())
        self.make_env = functools.partial(self.game, self.folder)
        self.ring: Any = None  # set by a loop that records
        self._loop: Loop = loop(self, **settings)
        closing.callback(self._loop.close)

    def policy(self) -> Callable[[Any], Any]:
        """From a batch of observations to actions: the network's, or else ones drawn beforehand."""
        if self.network:
            network = Network(self.game)
            return lambda obs: network(torch.as_tensor(obs)).numpy()
        actions = np.random.default_rng(0).integers(self.game.actions, size=self.envs)
        return lambda obs: actions[: len(obs)]

    def steps(self) -> Work:
        deadline = time.monotonic() + START_LIMIT
        while sum(each[0] > 1 for each in games.counters(self.folder)) < self.envs:
            expect(time.monotonic() < deadline, f"all envs step within {START_LIMIT} s")
            for _ in range(3):
                next(self._loop)
        counters = games.counters(self.folder)

        def taken() -> int:
            return sum(counter[0] for counter in counters)

        def check(seen: tuple[Any, Any] | None) -> None:
            if seen:
                self.game.check(*seen)
            if self.ring is not None:  # each env may have one step on its way
                expect(taken() - self.envs <= self.ring.stats()["written"], "all steps are stored")

        return Work(self._loop.__next__, taken, check)

    def play_in_step(self, envs: Any) -> Loop:
        policy, (obs, _) = self.policy(), envs.reset(seed=0)
        while True:
            obs, rewards, *_ = envs.step(policy(obs))
            yield obs, rewards


def stepping(loop: Callable[..., Loop]) -> Callable[..., Job]:
    """Makes a side of a collector's loop."""
    return functools.partial(Job, loop)
