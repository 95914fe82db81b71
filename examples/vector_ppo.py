"""PPO on pixels over many Gymnasium envs, in one file, in the manner of CleanRL.

    python examples/vector_ppo.py --env ALE/Pong-v5 --envs 64
    python examples/vector_ppo.py --env catch --steps 60000 --length 32 --gamma 0.9 --lr 3e-3

pixring is in one line, the one that makes the envs. With gym.vector.AsyncVectorEnv there, the run
gives the same numbers. Needs torch and gymnasium, and ale-py and opencv for Atari.
"""

import argparse
import ctypes
import functools
import json
from collections import deque
from collections.abc import Callable
from contextlib import closing
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import nn

import pixring.gymnasium

CLIP, ENTROPY = 0.2, 0.01
M_MMAP_THRESHOLD = -3

parser = argparse.ArgumentParser(description="PPO on pixels over many Gymnasium envs.")
parser.add_argument("--env", default="ALE/Pong-v5", help='an Atari game, or "catch"')
parser.add_argument("--envs", type=int, default=16)
parser.add_argument("--steps", type=int, default=10_000_000, help="over all envs")
parser.add_argument("--length", type=int, default=128, help="steps of each env in a rollout")
parser.add_argument("--epochs", type=int, default=4)
parser.add_argument("--minibatches", type=int, default=4)
parser.add_argument("--gamma", type=float, default=0.99)
parser.add_argument("--gae-lambda", type=float, default=0.95)
parser.add_argument("--lr", type=float, default=2.5e-4, help="at first; it falls to 0")
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")


def make_env(name: str) -> gym.Env[Any, Any]:
    if name == "catch":
        import catch

        return catch.Catch()
    env = gym.wrappers.AtariPreprocessing(gym.make(f"ale_py:{name}", frameskip=1))
    return gym.wrappers.FrameStackObservation(env, 4)


class Agent(nn.Module):
    def __init__(self, shape: tuple[int, ...], actions: int) -> None:
        super().__init__()
        convolutions, width = [], 128
        if min(shape[1:]) >= 36:  # the least that these fit
            sizes, width = [(shape[0], 32, 8, 4), (32, 64, 4, 2), (64, 64, 3, 1)], 512
            convolutions = [nn.Sequential(nn.Conv2d(*size), nn.ReLU()) for size in sizes]
        eyes = nn.Sequential(*convolutions, nn.Flatten())
        features = eyes(torch.zeros(1, *shape)).shape[1]
        self.body = nn.Sequential(eyes, nn.Linear(features, width), nn.ReLU())
        self.actor, self.critic = nn.Linear(width, actions), nn.Linear(width, 1)

    def forward(self, obs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Each action's log-probability, and the value, for pixels from 0 to 255."""
        hidden = self.body(obs.float() / 255)
        return self.actor(hidden).log_softmax(1), self.critic(hidden)[:, 0]


def print_report(agent: Agent, **figures: float | None) -> None:
    print(json.dumps(figures), flush=True)


def train(args: argparse.Namespace, report: Callable[..., None] = print_report) -> None:
    # Left to adapt, glibc holds on to freed activations, and memory swings by tens of MiB.
    if not ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 128 << 10):
        raise OSError("mallopt() refused to fix the mmap threshold. Without glibc, drop the call.")
    torch.manual_seed(args.seed)
    tensor = functools.partial(torch.as_tensor, device=args.device)
    makers = [functools.partial(make_env, args.env)] * args.envs
    envs = pixring.gymnasium.VectorEnv(makers, autoreset_mode=gym.vector.AutoresetMode.SAME_STEP)

    with closing(envs):
        shape = envs.single_observation_space.shape
        agent = Agent(shape, int(envs.single_action_space.n)).to(args.device)
        optimizer = torch.optim.Adam(agent.parameters(), lr=args.lr, eps=1e-5)

        size = args.length, args.envs
        frames = torch.zeros(*size, *shape, dtype=torch.uint8, device=args.device)
        actions = torch.zeros(size, dtype=torch.int64, device=args.device)
        logps, values, rewards, ends, advantages = torch.zeros(5, *size, device=args.device)
        running, returns = np.zeros(args.envs), deque[float](maxlen=100)

        obs, _ = envs.reset(seed=args.seed * args.envs)
        iterations = max(args.steps // actions.numel(), 1)
        for iteration in range(1, iterations + 1):
            optimizer.param_groups[0]["lr"] = args.lr * (1 - (iteration - 1) / iterations)
            with torch.no_grad():
                for t in range(args.length):
                    frames[t] = tensor(obs)
                    policy, values[t] = agent(frames[t])
                    chosen = torch.multinomial(policy.exp(), 1)
                    actions[t], logps[t] = chosen[:, 0], policy.gather(1, chosen)[:, 0]
                    obs, reward, terminated, truncated, info = envs.step(actions[t].cpu().numpy())
                    ended = terminated | truncated
                    rewards[t], ends[t] = tensor(np.sign(reward)), tensor(ended)
                    # An episode that was only cut short is still worth its last frame's value.
                    if (cut := truncated & ~terminated).any():
                        _, worth = agent(tensor(np.stack(info["final_obs"][cut])))
                        rewards[t, tensor(cut)] += args.gamma * worth
                    running += reward
                    returns.extend(running[ended])
                    running[ended] = 0

                _, next_value = agent(tensor(obs))
                trace = torch.zeros_like(next_value)
                for t in reversed(range(args.length)):
                    discount = args.gamma * (1 - ends[t])
                    surprise = rewards[t] + discount * next_value - values[t]
                    trace = surprise + discount * args.gae_lambda * trace
                    advantages[t], next_value = trace, values[t]

            rollout = frames, actions, logps, advantages, advantages + values
            for _ in range(args.epochs):
                for rows in torch.randperm(actions.numel()).chunk(args.minibatches):
                    seen, action, logp, gain, target = (x.flatten(0, 1)[rows] for x in rollout)
                    policy, value = agent(seen)
                    ratio = (policy.gather(1, action[:, None])[:, 0] - logp).exp()
                    gain = (gain - gain.mean()) / (gain.std() + 1e-8)
                    surrogate = torch.min(ratio * gain, ratio.clamp(1 - CLIP, 1 + CLIP) * gain)
                    entropy = -(policy.exp() * policy).sum(1)
                    loss = ((value - target).square() / 2 - surrogate - ENTROPY * entropy).mean()
                    optimizer.zero_grad()
                    torch.autograd.backward(loss)
                    nn.utils.clip_grad_norm_(agent.parameters(), 0.5)
                    optimizer.step()

            report(
                agent,
                iteration=iteration,
                steps=iteration * actions.numel(),
                episode_return=float(np.mean(returns)) if returns else None,
                loss=loss.item(),
            )


if __name__ == "__main__":
    train(parser.parse_args())
