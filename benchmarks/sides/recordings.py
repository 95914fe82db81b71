"""The steps that every side is given, and that its output must equal."""

import functools
import os
import subprocess
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .sources import GAMES, Frames

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "pixring" / "recordings"
EPISODE = 1000
LOSSY_MEAN_ERROR = 10


class Step(NamedTuple):
    number: int  # stored as the reward, so that a sample says which step it should equal
    obs: Frames
    action: Any
    next_obs: Frames
    first: bool
    done: bool


@functools.cache
def frames_of(name: str) -> tuple[Frames, Frames]:
    """A set's frames, and which of them begin an episode. They are recorded once."""
    random = np.random.default_rng(0)
    if name == "Atari":
        frames, resets = zip(*map(frames_of, GAMES), strict=True)
        return np.concatenate(frames), np.concatenate(resets)
    if name in ("vectors", "noise"):
        resets = np.arange(8 * EPISODE) % EPISODE == 0
        if name == "noise":
            return random.integers(256, size=(len(resets), 84, 84), dtype=np.uint8), resets
        return random.random((len(resets), 48), np.float32), resets
    folder = CACHE / name
    if not (folder / "resets.npy").exists():
        python = Path(__file__).parents[1] / "python"
        subprocess.run([python, "recorder", "-m", "sides.sources", name, folder], check=True)
    return np.asarray(np.load(folder / "frames.npy", "c")), np.load(folder / "resets.npy")


class Recording:
    """Atari frames are stacked by four, and padded with the episode's first, as Gymnasium does."""

    def __init__(self, name: str) -> None:
        frames, resets = frames_of(name)
        self.stack = 4 if frames.shape[1:] == (84, 84) else 1
        self.frame_bytes = frames[0].nbytes
        stacks = list(frames)
        if self.stack > 1:
            repeats = np.where(resets, self.stack, 1)
            padded = np.repeat(frames, repeats, axis=0)
            stacks = [padded[end - self.stack : end] for end in np.cumsum(repeats)]
        random, count = np.random.default_rng(1), len(frames)
        is_vectors = frames.ndim == 2
        actions = random.random((count, 12), "f4") if is_vectors else random.integers(6, size=count)
        begins = [*resets.tolist(), True]
        self.steps = [
            Step(number, stacks[at - 1], actions[at], stacks[at], begins[at - 1], begins[at + 1])
            for number, at in enumerate(np.flatnonzero(~resets))
        ]
        self.obs, self.action = stacks[0], actions[0]

    def lanes(self, envs: int, rounds: int) -> list[list[Frames]]:
        """For each call of a vector write, the columns of Step. Lanes start far apart."""
        spacing = max(len(self.steps) // envs, 1)
        return [
            self.columns((np.arange(envs) * spacing + at) % len(self.steps)) for at in range(rounds)
        ]

    def columns(self, numbers: Any) -> list[Frames]:
        steps = [self.steps[int(number)] for number in np.asarray(numbers).ravel()]
        number, *others = map(np.array, zip(*steps, strict=True))
        return [number.astype(np.float32), *others]

    def check(self, sample: tuple[Any, ...], max_error: int | None = 0) -> None:
        """A sample is (numbers, obs, action, next_obs), where None is a part that was not read."""
        numbers, *parts = sample
        recorded = self.columns(numbers)[1:4]
        for name, got, wanted in zip(Step._fields[1:4], parts, recorded, strict=True):
            if got is None:
                continue
            got = np.asarray(got).reshape(wanted.shape)
            if got.dtype.kind == "f" and wanted.dtype == np.uint8:
                wanted = wanted / np.float32(255)
            errors = np.maximum(got, wanted) - np.minimum(got, wanted)
            error = float(errors.mean() if max_error is None else errors.max())
            if not error <= (LOSSY_MEAN_ERROR if max_error is None else max_error):
                raise AssertionError(f"{name} differs from the recording by {error:g}")


load = functools.cache(Recording)
