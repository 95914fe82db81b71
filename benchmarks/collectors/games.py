"""The envs that every contender steps. They run on Gymnasium 0.29 too, for Sample Factory."""

import functools
import os
import random
from pathlib import Path
from typing import Any, ClassVar

import ale_py
import cv2
import gymnasium as gym
import numpy as np

from .tally import new_counter

STACK, SIDE, SKIP = 4, 84, 4
RECORDED_FRAMES, EPISODE = 2000, 1000
Outcome = tuple[Any, float, bool, bool, dict[str, Any]]


class Game(gym.Env[Any, Any]):
    """Counts its steps in `folder`."""

    shape: ClassVar[tuple[int, ...]] = (STACK, SIDE, SIDE)
    frame_stack: ClassVar[int] = STACK
    actions: ClassVar[int] = 6

    def __init__(self, folder: Path) -> None:
        self.observation_space, self.action_space = self.spaces()
        self.steps = new_counter(folder)

    @classmethod
    def prepare(cls, scratch: Path, envs: int) -> None:
        """Do once what the trials, which are forked and have their folders in `scratch`, share."""

    @classmethod
    def spaces(cls) -> tuple[gym.Space[Any], gym.Space[Any]]:
        return gym.spaces.Box(0, 255, cls.shape, np.uint8), gym.spaces.Discrete(cls.actions)


def _console(rom: str) -> Any:
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    console = ale_py.ALEInterface()
    console.setInt("random_seed", random.getrandbits(31))
    console.loadROM(str(ale_py.roms.get_rom_path(rom)))
    return console


class Pong(Game):
    """The usual Atari steps: four frames an action, the brighter of the last two, in grey."""

    rom = "pong"
    loaded: ClassVar[list[Any]] = []  # loading takes longer than a turn

    @classmethod
    def prepare(cls, scratch: Path, envs: int) -> None:
        cls.loaded = [_console(cls.rom) for _ in range(envs + 1)]

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        cv2.setNumThreads(0)
        self.ale = self.loaded.pop() if self.loaded else _console(self.rom)
        self.moves = self.ale.getMinimalActionSet()
        self.screens = np.zeros((2, *self.ale.getScreenDims()), np.uint8)

    def frame(self) -> Any:
        brighter = np.maximum(*self.screens)
        return cv2.resize(brighter, (SIDE, SIDE), interpolation=cv2.INTER_AREA)[None]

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


class Seaquest(Pong):
    """Its frames take about the median bytes of the eight games in the buffer benchmark."""

    rom, actions = "seaquest", 18
    loaded: ClassVar[list[Any]] = []


@functools.cache
def _recorded_stacks(scratch: Path) -> list[Any]:
    frames = np.asarray(np.load(scratch / "frames.npy", mmap_mode="c"))
    return [frames[start : start + STACK] for start in range(len(frames) - STACK + 1)]


class Free(Game):
    """Replays a stretch of recorded frames, at next to no cost."""

    @classmethod
    def prepare(cls, scratch: Path, envs: int) -> None:
        game, moves, frames = Seaquest(scratch), random.Random(0), []
        game.reset()
        for _ in range(RECORDED_FRAMES):
            stack, _, over, _, _ = game.step(moves.randrange(game.actions))
            frames.append(stack[-1])
            if over:
                game.reset()
        np.save(scratch / "frames.npy", np.array(frames))

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.stacks = _recorded_stacks(folder.parent)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self.at = random.randrange(len(self.stacks) - EPISODE)
        self.end = self.at + EPISODE
        return self.stacks[self.at], {}

    def step(self, action: Any) -> Outcome:
        self.at += 1
        self.steps[0] += 1
        return self.stacks[self.at], 0.0, self.at == self.end, False, {}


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
        # Not sooner: several contenders make an env only to read its spaces.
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
