"""Collectors in their own processes write Pong into a ring, and a learner trains from it.

    python examples/quickstart.py

It uses the GPU if there is one. Needs torch, gymnasium, ale-py and opencv-python-headless.
"""

import argparse
import copy
from typing import Any

import gymnasium as gym
import torch
from torch import nn

import pixring


def make_env() -> gym.Env[Any, Any]:
    env = gym.wrappers.AtariPreprocessing(gym.make("ale_py:ALE/Pong-v5", frameskip=1))
    return gym.wrappers.FrameStackObservation(env, 4)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Train on Pong from a pixring.")
    parser.add_argument("--collectors", type=int, default=2)
    parser.add_argument("--updates", type=int, default=200)
    parser.add_argument("--memory", default="2GiB")
    args = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"

    env = make_env()
    ring = pixring.Ring(
        env.observation_space,
        env.action_space,
        capacity=1_000_000,
        memory=args.memory,
        frame_stack=4,
        streams=args.collectors,
    )
    q = nn.Sequential(
        nn.Conv2d(4, 16, 8, stride=4),
        nn.ReLU(),
        nn.Conv2d(16, 32, 4, stride=2),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(32 * 9 * 9, 6),
    ).to(device)
    q_target = copy.deepcopy(q).requires_grad_(False)
    optimizer = torch.optim.Adam(q.parameters(), lr=1e-4)

    batches = ring.transitions(256, n_step=3, device=device, image_dtype="float32", min_steps=1000)
    # Each collector plays at random. Give Play a network, and it pulls what the learner publishes.
    with ring, pixring.Collectors(ring, pixring.gymnasium.Play(make_env), args.collectors):
        for update, batch in enumerate(batches, 1):
            target = batch.reward + batch.discount * q_target(batch.next_obs).amax(1)
            chosen = q(batch.obs).gather(1, batch.action[:, None]).squeeze(1)
            loss = nn.functional.smooth_l1_loss(chosen, target)
            optimizer.zero_grad()
            torch.autograd.backward(loss)
            optimizer.step()

            if update % 50 == 0 or update == args.updates:
                q_target.load_state_dict(q.state_dict())
                stats = ring.stats()
                print(
                    f"update {update} on {device}: loss {loss.item():.5f}, "
                    f"{stats['steps']} steps held in {stats['bytes_used']} bytes"
                )
            if update >= args.updates:
                break
