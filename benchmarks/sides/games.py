"""The envs that every side steps. They run on Gymnasium 0.29 too, for Sample Factory."""

import functools
import mmap
import os
import random
import tempfile
from pathlib import Path
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np

from .recordings import frames_of

STACK, SIDE, SKIP = 4, 84, 4
Outcome = tuple[Any, float, bool, bool, dict[str, Any]]


def _map(path: Path | str) -> memoryview:
    with open(path, "r+b") as file:
        return memoryview(mmap.mmap(file.fileno(), 8)).cast("q")


def new_counter(folder: Path) -> memoryview:
    """Steps are counted where they are taken, so that no side reports its own figure."""
    with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
        file.write(bytes(8))
    os.rename(file.name, f"{file.name}.steps")
    return _map(f"{file.name}.steps")


def counters(folder: Path) -> list[memoryview]:
    return [_map(path) for path in folder.glob("*.steps")]


class Game(gym.Env[Any, Any]):
    """Counts its steps in `folder`."""

    shape: ClassVar[tuple[int, ...]] = (STACK, SIDE, SIDE)
    frame_stack: ClassVar[int] = STACK
    actions: ClassVar[int] = 6

    def __init__(self, folder: Path) -> None:
        self.observation_space, self.action_space = self.spaces()
        self.steps = new_counter(folder)

    @classmethod
    def prepare(cls, envs: int) -> None:
        """Do once what the sides, which are forked, share."""

    @classmethod
    def check(cls, obs: Any, rewards: Any) -> None:
        """Raise if these cannot have come from the same steps."""

    @classmethod
    def spaces(cls) -> tuple[gym.Space[Any], gym.Space[Any]]:
        return gym.spaces.Box(0, 255, cls.shape, np.uint8), gym.spaces.Discrete(cls.actions)


def _console() -> Any:
    import ale_py

    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    console = ale_py.ALEInterface()
    console.setInt("random_seed", random.getrandbits(31))
    console.loadROM(str(ale_py.roms.get_rom_path("pong")))
    return console


class Pong(Game):
    """The usual Atari steps: four frames an action, the brighter of the last two, in grey."""

    loaded: ClassVar[list[Any]] = []  # loading takes longer than a turn

    @classmethod
    def prepare(cls, envs: int) -> None:
        cls.loaded += [_console() for _ in range(envs + 1 - len(cls.loaded))]

    def __init__(self, folder: Path) -> None:
        import cv2

        super().__init__(folder)
        cv2.setNumThreads(0)
        self.shrink = functools.partial(
            cv2.resize, dsize=(SIDE, SIDE), interpolation=cv2.INTER_AREA
        )
        self.ale = self.loaded.pop() if self.loaded else _console()
        self.moves = self.ale.getMinimalActionSet()
        self.screens = np.zeros((2, *self.ale.getScreenDims()), np.uint8)

    def frame(self) -> Any:
        return self.shrink(np.maximum(*self.screens))[None]

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self.ale.reset_game()
        self.screens[:] = self.ale.getScreenGrayscale()
        self.stack = self.frame().repeat(STACK, 0)
        return self.stack, {}

    def step(self, action: Any) -> Outcome:
        reward = 0.0
        for left in reversed(range(SKIP)):
            reward += self.ale.act(self.moves[int(action)])
            if left < 2:
                self.ale.getScreenGrayscale(self.screens[left])
        self.stack = np.concatenate([self.stack[1:], self.frame()])
        self.steps[0] += 1
        return self.stack, reward, self.ale.game_over(), False, {}


class Free(Game):
    """Replays recorded frames, at next to no cost. The reward says which one it shows."""

    recording, episode = "Seaquest", 1000

    @classmethod
    @functools.cache
    def shown(cls) -> list[Any]:
        frames = frames_of(cls.recording)[0]
        if cls.frame_stack == 1:
            return list(frames)
        return [frames[start : start + STACK] for start in range(len(frames) - STACK + 1)]

    @classmethod
    def prepare(cls, envs: int) -> None:
        cls.shown()

    @classmethod
    def check(cls, obs: Any, rewards: Any) -> None:
        for got, at in zip(np.asarray(obs), map(int, rewards), strict=True):
            if at and not np.array_equal(got, cls.shown()[at]):  # a reset has no reward
                raise AssertionError("an observation differs from the recording")

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self.frames = self.shown()
        self.at, self.left = random.randrange(1, len(self.frames)), self.episode
        # A camera's clip is short, so it is played forth and back.
        self.direction = 1
        if self.frame_stack > 1:
            self.at = random.randrange(1, len(self.frames) - self.episode)
        return self.frames[self.at], {}

    def step(self, action: Any) -> Outcome:
        if not 0 < self.at + self.direction < len(self.frames):
            self.direction = -self.direction
        self.at += self.direction
        self.left -= 1
        self.steps[0] += 1
        return self.frames[self.at], float(self.at), not self.left, False, {}


class Camera(Free):
    recording, shape, frame_stack = "fixed-camera", (128, 128, 3), 1


class LargeCamera(Camera):
    recording, shape = "large-camera", (480, 640, 3)


class Doom(Game):
    """ViZDoom's Defend the Center, in colour, with four frames an action."""

    shape, frame_stack, actions = (3, 120, 160), 1, 3

    def __init__(self, folder: Path) -> None:
        import vizdoom

        super().__init__(folder)
        os.makedirs("_vizdoom", exist_ok=True)  # engines that start together race to make it
        self.game = vizdoom.DoomGame()
        self.game.load_config(os.path.join(vizdoom.scenarios_path, "defend_the_center.cfg"))
        self.game.set_screen_resolution(vizdoom.ScreenResolution.RES_160X120)
        self.game.set_window_visible(False)
        self.buttons = np.eye(self.actions).tolist()

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        # Not sooner: several sides make an env only to read its spaces.
        if not self.game.is_running():
            self.game.init()
            # Both sides have mapped these, and peers that kill their workers would leak them.
            for segment in Path("/dev/shm").glob(f"ViZDoom*{self.game.get_instance_id()}"):
                segment.unlink()
        self.game.new_episode()
        self.screen = self.game.get_state().screen_buffer
        return self.screen, {}

    def step(self, action: Any) -> Outcome:
        reward = self.game.make_action(self.buttons[int(action)], SKIP)
        over = self.game.is_episode_finished()
        if not over:  # ViZDoom draws no last frame
            self.screen = self.game.get_state().screen_buffer
        self.steps[0] += 1
        return self.screen, reward, over, False, {}

    def close(self) -> None:
        self.game.close()
