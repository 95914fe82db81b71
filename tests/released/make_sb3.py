"""make_sb3.py FOLDER: write golden SB3 buffers and a saved model. See README.md."""

import os
import pickle

import archives
import numpy as np
import story
from gymnasium import spaces
from stable_baselines3 import DQN
from stable_baselines3.common import buffers

import pixring.sb3

# Tests put a folder with a name of the same length in its place.
DIRECTORY = "/tmp/pixring-golden-00000000"
SIZE = 24
IMAGE = spaces.Box(0, 255, (3, 17, 19), np.uint8)
DICT = spaces.Dict(pixels=IMAGE, position=spaces.Box(-99, 99, (2,), np.float32))

# The observation space, environments, calls of add() and options.
CASES = {
    "wrapped": (IMAGE, 2, 31, {}),
    "unfilled": (IMAGE, 1, 2, {"codec": "raw", "handle_timeout_termination": False}),
    "empty": (IMAGE, 2, 0, {}),
    "dict": (DICT, 3, 11, {"codec": "zstd", "level": 3}),
    "n_step": (IMAGE, 2, 9, {"n_steps": 3, "gamma": 0.5}),
    "memory": (IMAGE, 2, 31, {"memory": "1MiB"}),
    "directory": (IMAGE, 2, 31, {"directory": DIRECTORY}),
}


def add(buffer, times):
    def observations(steps, name):
        pixels = np.stack([step[name]["pixels"] for step in steps])
        if not isinstance(buffer.observation_space, spaces.Dict):
            return pixels
        return {"pixels": pixels, "position": np.stack([step[name]["body"][0] for step in steps])}

    for time in times:
        steps = [story.step(env, time) for env in range(buffer.n_envs)]
        buffer.add(
            observations(steps, "obs"),
            observations(steps, "next_obs"),
            np.array([step["action"]["move"] for step in steps]),
            np.array([step["reward"] for step in steps]),
            np.array([step["terminated"] or step["truncated"] for step in steps]),
            [{"TimeLimit.truncated": bool(step["truncated"])} for step in steps],
        )


def filled(case, original=False):
    """The case's buffer: pixring's, or SB3's own."""
    space, envs, adds, options = CASES[case]
    kind = pixring.sb3.ReplayBuffer
    if original:
        kind = buffers.DictReplayBuffer if space is DICT else buffers.ReplayBuffer
        kind = buffers.NStepReplayBuffer if "n_steps" in options else kind
        shared = ("handle_timeout_termination", "n_steps", "gamma")
        options = {name: options[name] for name in shared if name in options}
    buffer = kind(SIZE, space, spaces.Discrete(10_000), "cpu", envs, **options)
    add(buffer, range(adds))
    return buffer


def write_model(folder):
    options = {"buffer_size": 50, "learning_starts": 20, "batch_size": 4, "seed": 0}
    model = DQN(
        "MlpPolicy",
        "CartPole-v1",
        replay_buffer_class=pixring.sb3.ReplayBuffer,
        replay_buffer_kwargs={"codec": "zstd"},
        policy_kwargs={"net_arch": [4]},
        device="cpu",
        **options,
    ).learn(60)
    model.save(folder / "model.zip")
    model.save(folder / "model-with-buffer.zip", include=["replay_buffer"])
    model.save_replay_buffer(folder / "model-buffer.pkl")
    names = ("observations", "next_observations", "actions", "rewards", "dones", "timeouts")
    arrays = {name: np.asarray(getattr(model.replay_buffer, name)) for name in names}
    np.savez(folder / "model-buffer.npz", **arrays)


def write(folder):
    for case in CASES:
        (folder / f"{case}.pkl").write_bytes(pickle.dumps(filled(case), pickle.HIGHEST_PROTOCOL))
    os.rmdir(DIRECTORY)
    write_model(folder)


if __name__ == "__main__":
    archives.make("sb3", write)
