"""The plain arrays that a user would write, which hold each observation once."""

import itertools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from harness.work import Work, keep_freed_memory

from .buffer import VECTOR_ROUNDS, Buffer, Sample
from .buffer import share as share
from .recordings import Step


class Arrays(Buffer):
    """A row has what its step led to, so the row before has its `obs`, unless it is a first."""

    def __init__(self, frames: str, steps: int | None = None, envs: int = 1) -> None:
        keep_freed_memory()
        super().__init__(frames, steps, lambda recording: recording.obs.nbytes)
        made, self.envs = self.recording, envs
        self.size -= self.size % envs
        self.obs, self.action = (
            np.ones((self.size, *each.shape), each.dtype) for each in (made.obs, made.action)
        )
        self.reward, self.done = np.zeros(self.size, np.float32), np.zeros(self.size, bool)
        self.rows, self.random = itertools.cycle(range(self.size)), np.random.default_rng(0)
        self.add(itertools.islice(self.steps, min(self.size, len(made.steps))))
        for column in (self.obs, self.action, self.reward, self.done):
            for start in range(len(made.steps), self.size, len(made.steps)):
                part = column[start : start + len(made.steps)]
                part[:] = column[: len(part)]

    def add(self, steps: Iterable[Step]) -> None:
        for (number, _, action, next_obs, _, done), row in zip(steps, self.rows, strict=False):
            self.obs[row], self.action[row] = next_obs, action
            self.reward[row], self.done[row] = number, done

    def take(self, rows: Any) -> Sample:
        self.done.take(rows)
        obs, next_obs = self.obs.take(rows - 1, 0), self.obs.take(rows, 0)
        return self.reward.take(rows), obs, self.action.take(rows, 0), next_obs

    def check(self, sample: Sample) -> None:
        numbers, _, *others = sample
        super().check((numbers, None, *others))

    def sampler(self, batch: int, device: str | None = None) -> Callable[[], Sample]:
        def sample() -> Any:
            return self.take(self.random.integers(self.size, size=batch))

        if device == "jax":
            import jax

            return lambda: jax.block_until_ready(jax.device_put(sample()))
        if device:
            import torch

            return lambda: tuple(map(torch.from_numpy, sample()))
        return sample

    def epoch(self, batch: int) -> Work:
        def call() -> Sample:
            for rows in self.random.permutation(self.size).reshape(-1, batch):
                last = self.take(rows)
            return last

        return Work(call, self.size, self.check)

    def vector_write(self) -> Work:
        calls = itertools.cycle(self.recording.lanes(self.envs, VECTOR_ROUNDS))
        starts = itertools.cycle(range(0, self.size, self.envs))

        def write() -> None:
            numbers, _, actions, next_obs, _, done = next(calls)
            rows = slice(start := next(starts), start + self.envs)
            self.obs[rows], self.action[rows] = next_obs, actions
            self.reward[rows], self.done[rows] = numbers, done

        return Work(write, self.envs, self.check_held)
