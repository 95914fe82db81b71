"""Where each set of frames comes from. A source gives its frames, and which begin an episode."""

import contextlib
import itertools
import os
import sys
import tempfile
from collections.abc import Callable, Generator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Frames = NDArray[Any]
Film = Generator[tuple[Frames, bool], None, None]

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
CAMERA_SIDE = 128
# The variance of a value v is READ_NOISE**2 + v * SHOT_NOISE: 1 level in black, 2 in middle grey.
READ_NOISE, SHOT_NOISE = 1.0, 3 / 128


def _atari(game: str) -> Film:
    """One 84x84 grey frame per four of the emulator's, as in the DQN paper."""
    import ale_py
    import gymnasium

    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    env = gymnasium.wrappers.AtariPreprocessing(gymnasium.make(f"ALE/{game}-v5", frameskip=1))
    with env:
        env.action_space.seed(0)
        yield env.reset(seed=0)[0], True
        while True:
            frame, _, terminated, truncated, _ = env.step(env.action_space.sample())
            yield frame, False
            if terminated or truncated:
                yield env.reset()[0], True


def _clip(name: str, size: tuple[int, int] = (CAMERA_SIDE, CAMERA_SIDE)) -> Film:
    """One episode. benchmarks/python fetches the clips, and says whose they are."""
    import cv2

    path = Path(os.environ["PIXRING_CLIPS"]) / name
    video = cv2.VideoCapture(str(path))
    if not video.isOpened():
        raise FileNotFoundError(f"cannot read the clip {path}.")
    first = True
    while (frame := video.read()[1]) is not None:
        small = cv2.resize(frame, size, interpolation=cv2.INTER_AREA)
        yield small[..., ::-1], first
        first = False


def _with_sensor_noise(name: str) -> Film:
    """The clips were compressed and then shrunk, and both remove noise that a live camera has."""
    random = np.random.default_rng(0)
    for frame, first in _clip(name):
        noisy = random.normal(frame, np.sqrt(READ_NOISE**2 + frame * SHOT_NOISE))
        yield noisy.round().clip(0, 255).astype(np.uint8), first


def _doom() -> Film:
    """Health Gathering Supreme at Sample Factory's size, with four frames an action."""
    import cv2
    import vizdoom

    random, game = np.random.default_rng(0), vizdoom.DoomGame()
    game.load_config(os.path.join(vizdoom.scenarios_path, "health_gathering_supreme.cfg"))
    game.set_screen_resolution(vizdoom.ScreenResolution.RES_160X120)
    game.set_screen_format(vizdoom.ScreenFormat.RGB24)
    game.set_window_visible(False)
    game.set_seed(0)
    buttons = np.eye(game.get_available_buttons_size()).tolist()
    # The engine leaves files in the working folder.
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        game.init()
        with contextlib.closing(game):
            while True:
                game.new_episode()
                first = True
                while not game.is_episode_finished():
                    screen = game.get_state().screen_buffer
                    yield cv2.resize(screen, (128, 72), interpolation=cv2.INTER_NEAREST), first
                    game.make_action(buttons[random.integers(len(buttons))], 4)
                    first = False


def _procgen(game: str) -> Film:
    """A level has one background, so episodes are cut short to see many."""
    import envpool

    random = np.random.default_rng(0)
    env = envpool.make_gymnasium(f"{game}Hard-v0", num_envs=1, seed=0, channel_first=False)
    while True:
        yield env.reset()[0][0], True
        for _ in range(200):
            obs, _, terminated, truncated, _ = env.step(random.integers(env.action_space.n, size=1))
            yield obs[0], False
            if terminated[0] or truncated[0]:
                break


def _crafter() -> Film:
    import crafter

    random, env = np.random.default_rng(0), crafter.Env(seed=0)
    while True:
        yield env.reset(), True
        done = False
        while not done:
            obs, _, done, _ = env.step(random.integers(env.action_space.n))
            yield obs, False


def _control(domain: str, camera: int, depth: bool = False) -> Film:
    """DrQ-v2's input: 84x84, two steps an action. Depth is in millimetres, and 0 out of range."""
    os.environ.setdefault("MUJOCO_GL", "osmesa")
    from dm_control import suite

    random, env = np.random.default_rng(0), suite.load(domain, "walk", task_kwargs={"random": 0})
    actions = env.action_spec()

    def render() -> Frames:
        frame: Frames = env.physics.render(84, 84, camera, depth=depth)
        if depth:
            millimetres = (frame[..., None] * 1000).round()
            return np.where(millimetres < 2**16, millimetres, 0).astype(np.uint16)
        return frame

    try:
        while True:
            moment = env.reset()
            yield render(), True
            while not moment.last():
                action = random.uniform(actions.minimum, actions.maximum)
                env.step(action)
                moment = env.step(action)
                yield render(), False
    finally:
        env.physics.free()  # at exit, its rendering thread would be gone


# Each source, and how many frames to take from it at most.
SOURCES: dict[str, tuple[Callable[[], Film], int]] = {
    **{game: (partial(_atari, game), 4000) for game in GAMES},
    "fixed-camera": (partial(_clip, "vtest.avi"), 500),
    "large-camera": (partial(_clip, "vtest.avi", (640, 480)), 200),
    "medium-camera": (partial(_clip, "vtest.avi", (256, 256)), 500),
    "smooth-camera": (partial(_clip, "bikes.mp4", (640, 480)), 200),
    "moving-camera": (partial(_clip, "bikes.mp4"), 500),
    "noisy-camera": (partial(_with_sensor_noise, "bikes.mp4"), 500),
    "ViZDoom": (_doom, 1000),
    "CoinRun": (partial(_procgen, "Coinrun"), 2000),
    "StarPilot": (partial(_procgen, "Starpilot"), 2000),
    "Crafter": (_crafter, 1000),
    "walker": (partial(_control, "walker", 0), 400),
    "quadruped": (partial(_control, "quadruped", 2), 400),
    "depth": (partial(_control, "quadruped", 2, depth=True), 400),
}


def record(name: str, folder: Path) -> None:
    source, count = SOURCES[name]
    with contextlib.closing(source()) as film:
        taken = [(frame.copy(), first) for frame, first in itertools.islice(film, count)]
        if taken[-1][1]:  # an episode needs a step
            taken.append(next(film))
    frames, resets = zip(*taken, strict=True)
    folder.mkdir(parents=True, exist_ok=True)
    np.save(folder / "frames.npy", np.stack(frames))
    np.save(folder / "resets.npy", np.array(resets))  # last, as the sign that both are whole


if __name__ == "__main__":
    record(sys.argv[1], Path(sys.argv[2]))
