"""Environments for the tests of the vector envs. Workers import this, so it stays light."""

import ctypes
import multiprocessing
import os
import signal
import subprocess
import time

import gymnasium
import numpy as np
from gymnasium import spaces

PICTURE = spaces.Box(0, 255, (16, 16, 3), np.uint8)
STACK = spaces.Box(0, 255, (4, 16, 24), np.uint8)
VECTOR = spaces.Box(-1, 1, (3,), np.float32)
SPACES = [
    (STACK, spaces.Discrete(4)),
    (spaces.Discrete(9, start=-2), VECTOR),
    (
        spaces.Dict({"z": PICTURE, "a": spaces.Tuple([VECTOR, spaces.MultiBinary(3)])}),
        spaces.Dict({"move": spaces.Box(-1, 1, (2,), np.float64), "fire": spaces.Discrete(2)}),
    ),
    (
        spaces.Tuple([STACK, spaces.Dict({"keys": spaces.MultiDiscrete([3, 4])})]),
        spaces.Tuple([spaces.MultiDiscrete([2, 5]), spaces.Discrete(3)]),
    ),
]


class Noise(gymnasium.Env):
    """Everything that it returns depends on its seed, its options and each action so far."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 7}  # noqa: RUF012
    render_mode = "rgb_array"

    def __init__(self, observation_space=STACK, action_space=SPACES[0][1], ending=0.15):
        self.observation_space, self.action_space = observation_space, action_space
        self.ending, self.level = ending, 0
        self._info, self._stack = {}, np.zeros(STACK.shape, np.uint8)

    def _observe(self, space):
        if isinstance(space, spaces.Dict):
            return {key: self._observe(part) for key, part in space.items()}
        if isinstance(space, spaces.Tuple):
            return tuple(map(self._observe, space))
        if space.shape == STACK.shape:
            self._stack = np.roll(self._stack, -1, 0)
            self._stack[-1, self.np_random.integers(16)] = self.np_random.integers(256)
            return self._stack
        space.seed(int(self.np_random.integers(1 << 30)))
        return space.sample()

    def _inform(self, **always):
        draw = self.np_random.integers
        choices = {
            "lives": int(draw(5)),
            "score": float(draw(99)) / 7,
            "won": bool(draw(2)),
            "small": np.float32(draw(9)),
            "flag": np.bool_(draw(2)),
            "mask": draw(2, size=(2, 3)).astype(np.int8),
            "map": draw(99, size=300),
            "episode": {"r": np.float64(draw(9)), "deep": {"l": int(draw(9))}},
            "name": f"level {draw(9)}",
            "path": [int(draw(9)), ("x", b"y")],
            7: None,
        }
        self._info.clear()  # some envs return the same dict each time
        if draw(4):
            self._info.update({key: value for key, value in choices.items() if draw(3) == 0})
        self._info.update(always)
        return self._info

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level = (options or {}).get("level", self.level)
        self._stack = self.np_random.integers(256, size=STACK.shape, dtype=np.uint8)
        return self._observe(self.observation_space), self._inform(level=self.level)

    def step(self, action):
        assert self.action_space.contains(action)
        reward = spaces.flatten(self.action_space, action).argmax() + self.np_random.random()
        terminated, truncated = self.np_random.random(2) < self.ending / 2
        return self._observe(self.observation_space), reward, terminated, truncated, self._inform()

    def render(self):
        return np.full((4, 4, 3), self.level, np.uint8)

    def scaled(self, factor, plus=0):
        return self.level * factor + plus


RAISE, EXIT, KILL, HANG, WRONG_SHAPE, OLD_API, END, WAIT = range(1, 9)


class Obedient(gymnasium.Env):
    """Its frames count its steps from 10, and an action other than 0 says what goes wrong."""

    observation_space = spaces.Box(0, 255, (16, 16), np.uint8)
    action_space = spaces.Discrete(9)

    def __init__(self, gate=None, closed=None):
        self.gate, self.closed = gate, closed

    def _frame(self):
        return np.full((16, 16), self.count % 256, np.uint8)

    def reset(self, *, seed=None, options=None):
        self.count = 10
        return self._frame(), {}

    def step(self, action):
        if action == RAISE:
            raise KeyError("the simulator broke")
        if action == EXIT:
            os._exit(3)
        if action == KILL:
            os.kill(os.getpid(), signal.SIGKILL)
        if action == HANG:
            print("hanging", flush=True)
            time.sleep(1000)
        if action == WRONG_SHAPE:
            return self._frame()[:8], 0, False, False, {}
        if action == OLD_API:
            return self._frame(), 0, False, {}
        if action == WAIT:
            self.gate.acquire()
        self.count += 1
        return self._frame(), 1.0, action == END, False, {}

    def close(self):
        if self.closed:
            self.closed.release()


def assert_same(ours, theirs, where="result"):
    """Equal in type, dtype, nesting and value."""
    if isinstance(theirs, dict):
        assert isinstance(ours, dict) and ours.keys() == theirs.keys(), where
        for key in theirs:
            assert_same(ours[key], theirs[key], f"{where}[{key!r}]")
        return
    assert type(ours) is type(theirs), where
    if isinstance(theirs, np.ndarray):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), where
    if isinstance(theirs, list | tuple) or getattr(theirs, "dtype", None) == np.dtype(object):
        for position, pair in enumerate(zip(ours, theirs, strict=True)):
            assert_same(*pair, f"{where}[{position}]")
    else:
        assert np.array_equal(ours, theirs), where


def row_of(batch, row):
    if isinstance(batch, dict):
        return {key: row_of(part, row) for key, part in batch.items()}
    return tuple(row_of(part, row) for part in batch) if isinstance(batch, tuple) else batch[row]


def flat(value):
    """A nest as bytes, to compare transitions as sets."""
    if isinstance(value, dict):
        return tuple(flat(value[key]) for key in sorted(value))
    return tuple(map(flat, value)) if isinstance(value, tuple) else np.asarray(value).tobytes()


def stored_transitions(ring):
    """For each stream, a list of (obs, action, reward, next_obs, terminated, truncated)."""
    batch = ring.gather(np.arange(ring.stats()["written"]))
    parts = ("obs", "action", "reward", "next_obs", "terminated", "truncated")
    streams = {}
    for row, stream in enumerate(batch.stream.tolist()):
        streams.setdefault(stream, []).append(flat(tuple(row_of(batch[p], row) for p in parts)))
    return sorted(streams.values())


class Simulated(Obedient):
    """It starts a program, a daemon in a session of its own, and a fork."""

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.child = subprocess.Popen(["sleep", "600"])
        daemon = "setsid env -i sleep 600 >/dev/null 2>&1 & echo $!"
        self.pids = self.child.pid, int(subprocess.check_output(daemon, shell=True))
        helper = multiprocessing.get_context("fork").Process(
            target=time.sleep, args=(600,), daemon=True
        )
        helper.start()
        self.pids += (helper.pid,)

    def stick(self):
        print(os.getpid(), *self.pids, flush=True)
        ctypes.PyDLL(None).sleep(600)  # with the GIL
