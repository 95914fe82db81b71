"""Atari DQN with a million steps of replay in 2 GiB.

    python examples/dqn.py                      # 4x84x84 uint8
    python examples/dqn.py --frames float32     # 4x110x80 floats in [-1, 1], stored with zstd

The ring keeps each frame once, as its difference from a key frame, and rebuilds the stacks of
`obs` and `next_obs` in the batch. Needs torch, gymnasium, ale-py and opencv-python-headless.
"""

import argparse
import copy
import ctypes
import functools
import json
import random
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import nn

import pixring

STACK = 4
BATCH = 32
M_MMAP_THRESHOLD = -3
MakeEnv = Callable[[argparse.Namespace], gym.Env[Any, Any]]

parser = argparse.ArgumentParser(description="Atari DQN with a million steps of replay in 2 GiB.")
parser.add_argument("--env", default="ALE/Pong-v5")
parser.add_argument("--frames", choices=["uint8", "float32"], default="uint8")
parser.add_argument("--steps", type=int, default=10_000_000, help="of all collectors together")
parser.add_argument("--capacity", default="1_000_000")
parser.add_argument("--memory", default="2GiB")
parser.add_argument("--collectors", type=int, default=2)
parser.add_argument("--min-steps", type=int, default=20_000, help="steps before the first update")
parser.add_argument("--replay-ratio", type=float, default=8, help="samples for each step written")
parser.add_argument("--epsilon", type=float, default=0.02, help="final share of random actions")
parser.add_argument("--report-every", type=int, default=1000, help="updates")
parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")


def make_atari(args: argparse.Namespace) -> gym.Env[Any, Any]:
    env = gym.make(f"ale_py:{args.env}", frameskip=1)
    if args.frames == "uint8":
        env = gym.wrappers.AtariPreprocessing(env)
    else:
        env = gym.wrappers.TransformObservation(
            gym.wrappers.AtariPreprocessing(env, screen_size=(80, 110)),
            lambda frame: frame.astype(np.float32) / 127.5 - 1,
            gym.spaces.Box(-1, 1, (110, 80), np.float32),
        )
    return gym.wrappers.FrameStackObservation(gym.wrappers.ClipReward(env, -1, 1), STACK)


class Network(nn.Sequential):
    epsilon: torch.Tensor

    def __init__(self, env: Any) -> None:
        body = nn.Sequential(
            nn.Conv2d(STACK, 16, 8, stride=4),
            nn.ReLU(),
            nn.Conv2d(16, 32, 4, stride=2),
            nn.ReLU(),
            nn.Flatten(),
        )
        features = body(torch.zeros(1, *env.observation_space.shape)).shape[1]
        actions = int(env.action_space.n)
        super().__init__(body, nn.Linear(features, 256), nn.ReLU(), nn.Linear(256, actions))
        self.actions = actions
        self.register_buffer("epsilon", torch.tensor(1.0))  # it travels with the weights

    def act(self, obs: torch.Tensor) -> Any:
        """For a collector's one environment."""
        if random.random() < self.epsilon.item():
            return [random.randrange(self.actions)]
        return self(obs / 255 if obs.dtype == torch.uint8 else obs).argmax(1)


def print_report(ring: pixring.Ring, **figures: float) -> None:
    held = {key: ring.stats()[key] for key in ("written", "steps", "bytes_used")}
    print(json.dumps(figures | held), flush=True)


def train(
    args: argparse.Namespace,
    report: Callable[..., None] = print_report,
    make_env: MakeEnv = make_atari,
) -> None:
    # Left to adapt, glibc keeps some of torch's freed tensors, and memory swings by 10 MiB.
    if not ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 128 << 10):
        raise OSError("mallopt() refused to fix the mmap threshold. Without glibc, drop the call.")
    env = make_env(args)
    ring = pixring.Ring(
        env.observation_space,
        env.action_space,
        capacity=args.capacity,
        memory=args.memory,
        frame_stack=STACK,
        codec="delta" if args.frames == "uint8" else "zstd",
        replay_ratio=args.replay_ratio,
        streams=args.collectors,
    )
    # The replay ratio counts from a loader's min_steps, so make it before the collectors start.
    batches = ring.transitions(
        BATCH, n_step=3, device=args.device, image_dtype="float32", min_steps=args.min_steps
    )
    q = Network(env)
    # The collectors' copy stays on the CPU.
    play = pixring.gymnasium.Play(functools.partial(make_env, args), copy.deepcopy(q).act, seed=0)
    q.to(args.device)
    q_target = copy.deepcopy(q).requires_grad_(False)
    optimizer = torch.optim.Adam(q.parameters(), lr=1e-4, eps=1.5e-4)

    with ring, pixring.Collectors(ring, play, args.collectors):
        for update, batch in enumerate(batches, 1):
            target = batch.reward + batch.discount * q_target(batch.next_obs).amax(1)
            chosen = q(batch.obs).gather(1, batch.action[:, None]).squeeze(1)
            loss = nn.functional.smooth_l1_loss(chosen, target)
            optimizer.zero_grad()
            torch.autograd.backward(loss)
            optimizer.step()

            if update % 50 == 0:
                q.epsilon.fill_(max(args.epsilon, 1 - 10 * ring.stats()["written"] / args.steps))
                ring.publish(q.state_dict())
            if update % 2000 == 0:
                q_target.load_state_dict(q.state_dict())
            if update % args.report_every == 0:
                low, high = batch.obs.aminmax()
                report(ring, update=update, loss=loss.item(), low=low.item(), high=high.item())
                if ring.stats()["written"] >= args.steps:
                    break


if __name__ == "__main__":
    train(parser.parse_args())
