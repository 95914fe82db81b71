"""Spawned torch workers play Pong into a ring, and every batch must match their checksums.

    python benchmarks/pong_check.py

Each worker returns the checksum of each step, which goes round the ring. The learner reads
through io_uring: random batches while the workers write, then every step once. It prints JSON, and
exits with 1 on a mismatch, on a fallback from io_uring, or above 1,500 bytes a step.
"""

import argparse
import json
import os
import sys
import time
import zlib
from typing import Any

import gymnasium as gym
import numpy as np
import torch

import pixring

MAX_BYTES_PER_STEP = 1500
BATCH = 256
Checksum = tuple[int, int, float, int, bool, bool]


def make_env() -> gym.Env[Any, Any]:
    env = gym.wrappers.AtariPreprocessing(gym.make("ale_py:ALE/Pong-v5", frameskip=1))
    return gym.wrappers.FrameStackObservation(env, 4)


def checksum(obs: Any, action: Any, reward: Any, next_obs: Any, *ended: Any) -> Checksum:
    terminated, truncated = map(bool, ended)
    return zlib.crc32(obs), int(action), float(reward), zlib.crc32(next_obs), terminated, truncated


def play(ring: pixring.Ring, steps: int) -> dict[int, Checksum]:
    rank = int(os.environ["PIXRING_RANK"])
    torch.manual_seed(rank)
    env, policy = make_env(), torch.nn.Linear(4 * 21 * 21, 6).requires_grad_(False)
    checksums = {}
    with ring.writer() as writer:
        obs, _ = env.reset(seed=rank)
        writer.reset(obs)
        for _ in range(steps):
            logits = policy(torch.from_numpy(obs)[:, ::4, ::4].flatten() / 255)
            action = int(torch.multinomial(logits.softmax(0), 1))
            next_obs, reward, terminated, truncated, _ = env.step(action)
            index = writer.step(action, next_obs, reward, terminated, truncated)
            checksums[index] = checksum(obs, action, reward, next_obs, terminated, truncated)
            obs = next_obs
            if terminated or truncated:
                obs, _ = env.reset()
                writer.reset(obs)
    return checksums


def checksums_of(batch: pixring.Batch) -> list[tuple[int, Checksum]]:
    names = "index", "obs", "action", "reward", "next_obs", "terminated", "truncated"
    rows = zip(*(batch[name].numpy() for name in names), strict=True)
    return [(int(index), checksum(*step)) for index, *step in rows]


def check(workers: int, steps: int, codec: str) -> dict[str, Any]:
    env, total = make_env(), workers * steps
    ring = pixring.Ring(
        env.observation_space,
        env.action_space,
        capacity=total,
        frame_stack=4,
        codec=codec,
        streams=workers,
    )
    with ring, pixring.Collectors(ring, play, workers, (steps,)) as collectors:
        loader = ring.transitions(BATCH, device="cpu", feed="uring", timeout=120)
        read = []
        while any(each["state"] in ("starting", "running") for each in collectors.stats()):
            read += checksums_of(next(loader))
            time.sleep(0.1)  # the workers need the CPUs
        sampled = len(read)
        written = {index: value for each in collectors.join() for index, value in each.items()}
        for start in range(0, total, BATCH):
            index = np.arange(start, min(start + BATCH, total))
            read += checksums_of(ring.gather(index, device="cpu", feed="uring"))

        stats = ring.stats()
        return {
            "workers": workers,
            "codec": codec,
            "feed": loader.stats()["feed"],
            "steps": stats["steps"],
            "episodes": stats["episodes"],
            "sampled": sampled,
            "gathered": len(read) - sampled,
            "mismatches": sum(written[index] != value for index, value in read),
            "bytes_per_step": round(stats["bytes_used"] / stats["steps"], 1),
        }


def main() -> int:
    parser = argparse.ArgumentParser(description="Check batches of real Pong against checksums.")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--steps", type=int, default=10_000, help="for each worker")
    parser.add_argument("--codec", default="delta")
    args = parser.parse_args()
    found = check(args.workers, args.steps, args.codec)
    print(json.dumps(found))
    exact = found["mismatches"] == 0 and found["feed"] == "uring"
    return 0 if exact and found["bytes_per_step"] <= MAX_BYTES_PER_STEP else 1


if __name__ == "__main__":
    sys.exit(main())
