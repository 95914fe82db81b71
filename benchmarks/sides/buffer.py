"""What all buffers share: they are filled from a recording, and checked against it."""

import itertools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from harness.work import Work, memory

from . import recordings

POOL_BYTES = 512 << 20  # what a buffer holds of whole frames, which is far more than any cache
VECTOR_ROUNDS = 8
Sample = tuple[Any, Any, Any, Any]  # step numbers, obs, action, next_obs


def share(frames: str, **_: Any) -> None:
    recordings.load(frames)


class Buffer:
    max_error: int | None = 0  # None where only the mean is bounded
    chunk = 256  # the most steps in one call of a write

    def __init__(self, frames: str, steps: int | None, step_bytes: Callable[[Any], int]) -> None:
        self.recording = recordings.load(frames)
        self.size = steps or POOL_BYTES // step_bytes(self.recording)
        self.steps: Any = itertools.cycle(self.recording.steps)
        self._before = memory()
        self._bytes = 0.0

    def add(self, steps: Iterable[Any]) -> None:
        raise NotImplementedError

    def sampler(self, batch: int) -> Callable[[], Sample]:
        raise NotImplementedError

    def fill(self) -> None:
        self.add(itertools.islice(self.steps, self.size))
        self._bytes = (memory() - self._before) / self.size

    def check(self, sample: Sample) -> None:
        self.recording.check(sample, self.max_error)

    def check_held(self, _: object) -> None:
        self.check(self.sampler(32)())

    def bytes(self) -> float:
        return self._bytes

    def psnr(self) -> float:
        """Over all the values of a thousand or so frames, in dB."""
        sample = self.sampler(16)
        squares = []
        for _ in range(64):
            numbers, obs, *_ = sample()
            errors = np.asarray(obs, np.float32) - self.recording.columns(numbers)[1]
            squares.append(np.square(errors).mean())
        return float(10 * np.log10(255**2 / np.mean(squares)))

    def sample(self, batch: int, **options: Any) -> Work:
        return Work(self.sampler(batch, **options), batch, self.check)

    def write(self) -> Work:
        chunk = min((8 << 20) // self.recording.obs.nbytes, self.chunk)
        return Work(lambda: self.add(itertools.islice(self.steps, chunk)), chunk, self.check_held)


def frame_bytes(recording: recordings.Recording) -> int:
    return int(recording.frame_bytes)


def pair_bytes(recording: recordings.Recording) -> int:
    return int(2 * recording.obs.nbytes)


def priorities(batch: int) -> Any:
    return np.random.default_rng(0).exponential(size=batch).astype(np.float32)
