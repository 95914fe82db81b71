"""The usual way, for comparison: one process keeps each step's arrays in a list and stacks batches.

It has the same environments, sizes and batches as the examples, with random actions and no network.
It has no leak: a replay list drops its oldest step, and an on-policy list is emptied after use.
"""

import argparse
import itertools
import os
import random
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from soak_runs import RUNS, Recording, append_sample, load, private_bytes, process_status

CAP = 2 << 30
Step = tuple[Any, ...]  # the arrays kept for one step


class OverCap(Exception):
    """Going on would take more memory than is safe to take."""


class Meter:
    def __init__(self, log: Path) -> None:
        self.log = log

    def __call__(self, written: int) -> None:
        private = private_bytes(process_status(os.getpid()))
        append_sample(self.log, {"written": written, "private": private, "capped": private > CAP})
        if private > CAP:
            raise OverCap


def play(env: gym.Env[Any, Any]) -> Iterator[Step]:
    while True:
        obs, _ = env.reset()
        terminated = truncated = False
        while not (terminated or truncated):
            action = env.action_space.sample()
            next_obs, reward, terminated, truncated, _ = env.step(action)
            yield obs, action, reward, next_obs, terminated
            obs = next_obs


def replay(steps: Iterator[Step], capacity: int, batch: int, total: int, meter: Meter) -> None:
    buffer: deque[Step] = deque(maxlen=capacity)
    for written, step in enumerate(itertools.islice(steps, total), 1):
        buffer.append(tuple(np.array(part) for part in step))
        if written % 500 == 0:
            columns = zip(*random.choices(buffer, k=batch), strict=True)
            tensors = [torch.from_numpy(np.stack(column)).float() for column in columns]
            meter(written)
            del tensors


def on_policy(frames: Iterator[Any], args: argparse.Namespace, meter: Meter) -> None:
    """Each train batch is collected as floats, and stacked so that minibatches can index it."""
    for start in range(0, args.iterations * args.train_batch, args.train_batch):
        collected = []
        for frame in itertools.islice(frames, args.train_batch):
            collected.append(np.array(frame, np.float32))
            if len(collected) % 250 == 0:
                meter(start + len(collected))
        # Row by row, where np.stack() could pass the cap by gigabytes before it is looked at.
        stacked = np.empty((len(collected), *collected[0].shape), np.float32)
        for row, frame in enumerate(collected):
            stacked[row] = frame
            if row % 250 == 0:
                meter(start + len(collected))
        minibatch = torch.from_numpy(stacked)[torch.randperm(len(stacked))[: args.minibatch]]
        meter(start + len(collected))
        del stacked, minibatch


def dqn(example: Any, args: argparse.Namespace, scratch: Path, meter: Meter) -> None:
    replay(play(Recording(scratch, args)), int(args.capacity), example.BATCH, args.steps, meter)


def dict_obs(example: Any, args: argparse.Namespace, scratch: Path, meter: Meter) -> None:
    pairs = itertools.pairwise(map(example.observe, itertools.count()))
    steps = ((*obs.values(), 0, 0.0, *next_obs.values(), False) for obs, next_obs in pairs)
    replay(steps, args.capacity, example.BATCH, args.batches * example.BATCH // 32, meter)


def sac(example: Any, args: argparse.Namespace, scratch: Path, meter: Meter) -> None:
    replay(play(gym.make(args.env)), int(args.capacity), example.BATCH, args.steps, meter)


def as_floats(pixels: Any) -> Any:
    return np.ascontiguousarray(pixels.transpose(2, 0, 1)) / np.float32(255)


def ppo_pixels(example: Any, args: argparse.Namespace, scratch: Path, meter: Meter) -> None:
    env = example.make_env(args.max_episode)
    observations = [step[0] for step in itertools.islice(play(env), 500)]
    env.close()
    frames = (as_floats(obs["pixels"]) for obs in itertools.cycle(observations))
    on_policy(frames, args, meter)


def policy_server(example: Any, args: argparse.Namespace, scratch: Path, meter: Meter) -> None:
    game, buttons = example.Lamps(args.height, args.width, 0), np.zeros(example.BUTTONS)
    on_policy((game.step(buttons)[0] for _ in itertools.count()), args, meter)


BY_EXAMPLE: dict[str, Callable[[Any, argparse.Namespace, Path, Meter], None]] = {
    job.__name__: job for job in (dqn, dict_obs, sac, ppo_pixels, policy_server)
}


def run_lists(name: str, extra: list[str], scratch: Path, log: Path) -> None:
    example, args = load(name, extra)
    try:
        BY_EXAMPLE[RUNS[name].example](example, args, scratch, Meter(log))
    except OverCap:
        return  # the last sample says so
