"""Frames of random play, recorded once and kept in the user's cache folder."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .processes import in_new_process

Frames = NDArray[np.uint8]

GAMES = (
    "Pong",
    "Breakout",
    "SpaceInvaders",
    "MsPacman",
    "Seaquest",
    "Qbert",
    "Enduro",
    "BeamRider",
)
CORPORA = (*GAMES, "HalfCheetah", "noise")
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "pixring" / "recordings"


class Step(NamedTuple):
    number: int  # stored as the reward, so that a sample says which step it should equal
    obs: Frames
    next_obs: Frames
    first: bool
    done: bool


@dataclass(frozen=True)
class Recording:
    name: str
    stack: int
    steps: list[Step]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.steps[0].obs.shape


def make_atari(game: str) -> Any:
    """One 84x84 grey frame per four of the emulator's, as in the DQN paper."""
    import ale_py
    import gymnasium

    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    return gymnasium.wrappers.AtariPreprocessing(gymnasium.make(f"ALE/{game}-v5", frameskip=1))


def _make_cheetah() -> Any:
    os.environ.setdefault("MUJOCO_GL", "osmesa")
    import gymnasium

    env = gymnasium.make("HalfCheetah-v5", render_mode="rgb_array", width=84, height=84)
    return gymnasium.wrappers.AddRenderObservation(env)


def _play(make_env: Callable[[], Any], count: int) -> tuple[Frames, NDArray[np.bool_]]:
    env = make_env()
    env.action_space.seed(0)
    frames, resets = [env.reset(seed=0)[0].copy()], [True]
    while len(frames) < count or resets[-1]:
        frame, _, terminated, truncated, _ = env.step(env.action_space.sample())
        frames.append(frame.copy())
        resets.append(False)
        if terminated or truncated:
            frames.append(env.reset()[0].copy())
            resets.append(True)
    env.close()
    return np.stack(frames), np.array(resets)


def _record(name: str, path: Path) -> None:
    frames, resets = (
        _play(lambda: make_atari(name), 8000) if name in GAMES else _play(_make_cheetah, 500)
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial.npz")
    np.savez(partial, frames=frames, resets=resets)
    partial.replace(path)


def _frames(name: str) -> tuple[Frames, NDArray[np.bool_]]:
    if name == "noise":
        noise = np.random.default_rng(0).integers(0, 256, (8000, 84, 84), np.uint8)
        return noise, np.arange(len(noise)) % 1000 == 0
    path = CACHE / f"{name}.npz"
    if not path.exists():
        # OSMesa and torch each bring an LLVM, and a process that holds both may crash.
        in_new_process(_record, name, path)
    with np.load(path) as saved:
        return saved["frames"], saved["resets"]


def load(name: str, stack: int | None = None) -> Recording:
    """Stacks are padded with the episode's first frame, as Gymnasium does."""
    frames, resets = _frames(name)
    stack = stack or (3 if name == "HalfCheetah" else 4)
    repeats = np.where(resets, stack, 1)
    padded = np.repeat(frames, repeats, axis=0)
    stacks = [padded[end - stack : end] for end in np.cumsum(repeats)]
    steps: list[Step] = []
    for at in np.flatnonzero(~resets):
        done = at + 1 == len(frames) or bool(resets[at + 1])
        steps.append(Step(len(steps), stacks[at - 1], stacks[at], bool(resets[at - 1]), done))
    return Recording(name, stack, steps)
