"""Soft actor-critic on vector states: a ring needs no image.

    python examples/sac.py
    python examples/sac.py --env MountainCarContinuous-v0

One process both acts and learns. Needs torch and gymnasium.
"""

import argparse
import copy
import json
import math
import statistics
from collections import deque
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import nn

import pixring

GAMMA, TAU = 0.99, 0.005
BATCH = 256

parser = argparse.ArgumentParser(description="Soft actor-critic on vector states.")
parser.add_argument("--env", default="Pendulum-v1")
parser.add_argument("--steps", type=int, default=20_000)
parser.add_argument("--capacity", default="100_000")
parser.add_argument("--memory", default="64MiB")
parser.add_argument("--min-steps", type=int, default=1000, help="random steps at the start")
parser.add_argument("--update-every", type=int, default=1, help="steps")
parser.add_argument("--report-every", type=int, default=1000, help="updates")
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")


def mlp(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(inputs, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, outputs)
    )


class Actor(nn.Module):
    def __init__(self, states: int, actions: int) -> None:
        super().__init__()
        self.net = mlp(states, 2 * actions)

    def forward(self, obs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """An action in [-1, 1], and its log-probability."""
        mean, log_std = self.net(obs).chunk(2, -1)
        log_std = log_std.clamp(-5, 2)
        noise = torch.randn_like(mean)
        action = torch.tanh(mean + noise * log_std.exp())
        logp = -(noise**2 + math.log(2 * math.pi)) / 2 - log_std - torch.log(1 - action**2 + 1e-6)
        return action, logp.sum(-1)


class Critics(nn.Module):
    def __init__(self, states: int, actions: int) -> None:
        super().__init__()
        self.twins = nn.ModuleList(mlp(states + actions, 1) for _ in range(2))

    def forward(self, obs: torch.Tensor, action: torch.Tensor) -> torch.Tensor:
        return torch.cat([twin(torch.cat([obs, action], 1)) for twin in self.twins], 1)


def descend(optimizer: torch.optim.Optimizer, loss: torch.Tensor) -> None:
    optimizer.zero_grad()
    torch.autograd.backward(loss)
    optimizer.step()


def print_report(ring: pixring.Ring, **figures: float) -> None:
    print(json.dumps({"written": ring.stats()["written"], **figures}), flush=True)


def train(args: argparse.Namespace, report: Callable[..., None] = print_report) -> None:
    torch.manual_seed(args.seed)
    env: Any = gym.wrappers.RecordEpisodeStatistics(gym.make(args.env))
    ones = np.ones(env.action_space.shape, np.float32)
    env = gym.wrappers.RescaleAction(env, -ones, ones)
    env.action_space.seed(args.seed)
    states, actions = env.observation_space.shape[0], env.action_space.shape[0]

    actor, critics = (
        Actor(states, actions).to(args.device),
        Critics(states, actions).to(args.device),
    )
    targets = copy.deepcopy(critics).requires_grad_(False)
    log_alpha = torch.zeros((), device=args.device, requires_grad=True)
    critic_optimizer = torch.optim.Adam(critics.parameters(), lr=1e-3)
    actor_optimizer = torch.optim.Adam([*actor.parameters(), log_alpha], lr=1e-3)

    ring = pixring.Ring(
        pixring.Array((states,), "float32"),  # float64 states are rounded as they are written
        env.action_space,
        capacity=args.capacity,
        memory=args.memory,
    )
    writer = ring.writer()
    batches = ring.transitions(BATCH, device=args.device, seed=args.seed)
    returns: deque[float] = deque(maxlen=10)
    update = 0

    obs, _ = env.reset(seed=args.seed)
    writer.reset(obs)
    for step in range(1, args.steps + 1):
        if step <= args.min_steps:
            action = env.action_space.sample()
        else:
            with torch.no_grad():
                state = torch.as_tensor(obs, dtype=torch.float32, device=args.device)
                action = actor(state)[0].cpu().numpy()
        obs, reward, terminated, truncated, info = env.step(action)
        writer.step(action, obs, reward, terminated, truncated)
        if terminated or truncated:
            returns.append(float(info["episode"]["r"]))
            obs, _ = env.reset()
            writer.reset(obs)
        if step <= args.min_steps or step % args.update_every:
            continue

        batch = next(batches)
        alpha = log_alpha.detach().exp()
        with torch.no_grad():
            next_action, next_logp = actor(batch.next_obs)
            soft_value = targets(batch.next_obs, next_action).amin(1) - alpha * next_logp
            # This factor is also batch.discount. A truncated step is not terminated, so it
            # bootstraps from the episode's real last observation.
            target = batch.reward + GAMMA * (1 - batch.terminated.float()) * soft_value
        loss = (critics(batch.obs, batch.action) - target[:, None]).square().mean()
        descend(critic_optimizer, loss)

        new_action, logp = actor(batch.obs)
        actor_loss = alpha * logp - critics(batch.obs, new_action).amin(1)
        alpha_loss = log_alpha * (actions - logp.detach())
        descend(actor_optimizer, (actor_loss + alpha_loss).mean())
        with torch.no_grad():
            for slow, fast in zip(targets.parameters(), critics.parameters(), strict=True):
                slow.lerp_(fast, TAU)

        update += 1
        if update % args.report_every == 0:
            score = statistics.fmean(returns) if returns else None
            terminals = int(batch.terminated.sum())
            report(ring, update=update, loss=loss.item(), score=score, terminals=terminals)
    ring.close()


if __name__ == "__main__":
    train(parser.parse_args())
