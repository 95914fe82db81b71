"""TorchRL's DQN and PPO losses learn a pixel game from the adapters, with flat memory.

Run it through adapters.py.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from tensordict.nn import TensorDictModule, TensorDictSequential
from torchrl.data import SamplerWithoutReplacement
from torchrl.envs import CatFrames, ExplorationType, GymWrapper, TransformedEnv
from torchrl.envs.utils import set_exploration_type
from torchrl.modules import EGreedyModule, ProbabilisticActor, QValueActor
from torchrl.objectives import ClipPPOLoss, DQNLoss, SoftUpdate
from torchrl.objectives.value import GAE

from pixring.torchrl import Collector, ReplayBuffer

CELLS, CELL, STACK = 6, 4, 2
SIDE = CELLS * CELL
FRAMES_PER_BATCH, BATCHES, WARM_UP = 256, 100, 20


class Catch(gym.Env[Any, Any]):
    """Move the paddle under a falling ball, for a reward of 1. A miss gives -1."""

    def __init__(self) -> None:
        self.observation_space = gym.spaces.Box(0, 255, (1, SIDE, SIDE), np.uint8)
        self.action_space = gym.spaces.Discrete(3)

    def picture(self) -> Any:
        grid = np.zeros((1, CELLS, CELLS), np.uint8)
        grid[0, self.height, self.ball] = grid[0, -1, self.paddle] = 255
        return grid.repeat(CELL, 1).repeat(CELL, 2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.height, self.ball, self.paddle = 0, int(self.np_random.integers(CELLS)), CELLS // 2
        return self.picture(), {}

    def step(self, action: Any) -> Any:
        self.paddle = min(max(self.paddle + int(action) - 1, 0), CELLS - 1)
        self.height += 1
        landed = self.height == CELLS - 1
        reward = (1.0 if self.ball == self.paddle else -1.0) if landed else 0.0
        return self.picture(), reward, landed, False, {}


def make_env() -> Any:
    env = GymWrapper(Catch(), categorical_action_encoding=True)
    return TransformedEnv(env, CatFrames(STACK, dim=-3, in_keys=["observation"]))


class Net(torch.nn.Module):
    def __init__(self, outputs: int) -> None:
        super().__init__()
        self.hidden = torch.nn.Linear(STACK * SIDE * SIDE, 64)
        self.output = torch.nn.Linear(64, outputs)

    def forward(self, pixels: torch.Tensor) -> Any:
        return self.output(self.hidden(pixels.flatten(-3) / 255).relu())


def net(outputs: int, key: str) -> Any:
    return TensorDictModule(Net(outputs), ["observation"], [key])


def collect(policy: Any) -> Any:
    total = BATCHES * FRAMES_PER_BATCH
    collector = Collector(
        [make_env] * 2, policy, frames_per_batch=FRAMES_PER_BATCH, total_frames=total
    )
    collector.set_seed(0)
    return collector


def descend(optimizer: torch.optim.Optimizer, loss: Any) -> None:
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def dqn() -> Iterator[tuple[Any, Any]]:
    spec = make_env().action_spec
    actor = QValueActor(net(3, "action_value"), in_keys=["observation"], spec=spec)
    explore = EGreedyModule(spec, annealing_num_steps=BATCHES * FRAMES_PER_BATCH // 2)
    loss = DQNLoss(actor, action_space="categorical")
    loss.make_value_estimator(gamma=0.9)
    target = SoftUpdate(loss, tau=0.05)
    optimizer = torch.optim.Adam(loss.parameters(), 1e-3)
    buffer = ReplayBuffer(4000, prioritized=True, batch_size=64)
    collector = collect(TensorDictSequential(actor, explore))
    for data in collector:
        buffer.extend(data)
        for _ in range(16):
            batch = buffer.sample()
            descend(optimizer, loss(batch)["loss"])
            buffer.update_tensordict_priority(batch)
            target.step()
        explore.step(data.numel())
        yield actor, collector
    collector.shutdown()


def ppo() -> Iterator[tuple[Any, Any]]:
    actor = ProbabilisticActor(
        net(3, "logits"),
        in_keys=["logits"],
        distribution_class=torch.distributions.Categorical,
        return_log_prob=True,
    )
    critic = net(1, "state_value")
    advantage = GAE(gamma=0.99, lmbda=0.95, value_network=critic, average_gae=True)
    loss = ClipPPOLoss(actor, critic)
    optimizer = torch.optim.Adam(loss.parameters(), 1e-3)
    buffer = ReplayBuffer(FRAMES_PER_BATCH, sampler=SamplerWithoutReplacement(), batch_size=64)
    collector = collect(actor)
    for data in collector:
        with torch.no_grad():
            buffer.extend(advantage(data))
        for _ in range(4):
            for batch in buffer:
                parts = loss(batch)
                descend(
                    optimizer, sum(parts[f"loss_{p}"] for p in ("objective", "critic", "entropy"))
                )
        yield actor, collector
    collector.shutdown()


def private_mib(pid: int) -> float:
    found = re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    assert found
    return int(found[1]) / 1024


def mean_return(actor: Any) -> float:
    env = make_env()
    env.set_seed(1000)
    with torch.no_grad(), set_exploration_type(ExplorationType.MODE):
        data = env.rollout(200 * (CELLS - 1), actor, break_when_any_done=False)
    return float(data["next", "reward"].sum() / data["next", "done"].sum())


def check(name: str) -> tuple[dict[str, Any], bool]:
    """Growth is from the peak during warm-up to the peak after it, for each process."""
    torch.manual_seed(0)
    rounds = [
        (actor, [private_mib(pid) for pid in (os.getpid(), *collector.pids)])
        for actor, collector in {"dqn": dqn, "ppo": ppo}[name]()
    ]
    used = np.array([mib for _, mib in rounds])
    growth = used[WARM_UP:].max(0) - used[:WARM_UP].max(0)
    score = mean_return(rounds[-1][0])
    figures = {
        "mean_return": score,
        "learner_growth_mib": round(growth[0], 2),
        "worker_growth_mib": round(growth[1:].max(), 2),
    }
    return figures, bool(score >= 0.9 and growth.max() < 2)
