"""What a contender is given to do: envs to step, and a way to choose their actions."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from .games import Game

HIDDEN = 64
# A contender is a generator. It yields after each piece of work, and runs until it is killed.
Work = Iterator[None]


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


@dataclass(frozen=True)
class Job:
    game: type[Game]
    envs: int
    network: bool
    folder: Path
    ring: Any = None  # for the contenders that record

    @property
    def make_env(self) -> Callable[[], Game]:
        return functools.partial(self.game, self.folder)

    def policy(self) -> Callable[[Any], Any]:
        """From a batch of observations to actions: the network's, or else ones drawn beforehand."""
        if self.network:
            network = Network(self.game)
            return lambda obs: network(torch.as_tensor(obs)).numpy()
        actions = np.random.default_rng(0).integers(self.game.actions, size=self.envs)
        return lambda obs: actions[: len(obs)]
