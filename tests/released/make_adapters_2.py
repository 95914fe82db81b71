"""make_adapters_2.py FOLDER: write the golden saves of version 0.2's adapters. See README.md.

They are those of 0.1 again, and what 0.2 added.
"""

import pickle

import archives
import gymnasium
import make_sb3
import make_torchrl
import numpy as np
import torch
from stable_baselines3 import DQN, her
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import BitFlippingEnv
from torchrl import data

import pixring.sb3
import pixring.torchrl

SLICES = {  # a sampler, and whether batches are [envs, T]
    "slices": (lambda: data.SliceSampler(slice_len=2, end_key=("next", "done")), False),
    "slices of rows": (lambda: data.SliceSampler(slice_len=2, end_key=("next", "done")), True),
    "slices once": (lambda: data.SliceSamplerWithoutReplacement(slice_len=2), False),
    "prioritized slices": (lambda: data.PrioritizedSliceSampler(20, 1, 1, slice_len=2), False),
}


def goal_envs():
    return make_vec_env(BitFlippingEnv, 2, seed=0, env_kwargs={"n_bits": 3, "max_steps": 4})


def add_goals(buffer, times):
    def observation(time):
        bits = (time + np.arange(2)[:, None] >> np.arange(3) & 1).astype(np.int8)
        return {"observation": bits, "achieved_goal": bits, "desired_goal": np.ones_like(bits)}

    for time in times:
        number = time + np.arange(2)
        infos = [{"TimeLimit.truncated": each % 8 == 7, "number": each} for each in number.tolist()]
        step = number % 3, -number / 2, number % 4 == 3, infos
        buffer.add(observation(time), observation(time + 1), *step)


def hindsight(original=False):
    """It has come round, and its last episodes were cut."""
    envs, kind = goal_envs(), her.HerReplayBuffer if original else pixring.sb3.HerReplayBuffer
    options = {"n_sampled_goal": 2, "goal_selection_strategy": "episode", "copy_info_dict": True}
    buffer = kind(24, envs.observation_space, envs.action_space, envs, "cpu", 2, **options)
    add_goals(buffer, range(17))
    buffer.truncate_last_trajectory()
    return buffer


def changed(original=False):
    """With changed rewards, a timeout that is not done, and an attribute of the user's."""
    buffer = make_sb3.filled("wrapped", original)
    frames, zeros = np.zeros((2, *make_sb3.IMAGE.shape), np.uint8), np.zeros(2, int)
    buffer.add(frames, frames, zeros, zeros, zeros, [{"TimeLimit.truncated": True}, {}])
    buffer.rewards[3] += 100
    buffer.note = "mine"
    return buffer


def new_slicer(case):
    return pixring.torchrl.ReplayBuffer(20, sampler=SLICES[case][0](), batch_size=4)


def extend_slicer(buffer, case, numbers):
    steps = make_torchrl.steps(numbers)
    buffer.extend(steps.reshape(-1, 2).permute(1, 0) if SLICES[case][1] else steps)


def write_sb3(folder):
    make_sb3.write(folder)
    for name, make in (("hindsight", hindsight), ("changed", changed)):
        (folder / f"{name}.pkl").write_bytes(pickle.dumps(make()))
    options = {"buffer_size": 50, "policy_kwargs": {"net_arch": [4]}, "device": "cpu"}
    options["replay_buffer_class"] = pixring.sb3.ReplayBuffer
    model = DQN("MlpPolicy", "CartPole-v1", replay_buffer_kwargs={"n_steps": 3}, **options)
    model.learn(8).save(folder / "no-gamma.zip")
    model.save_replay_buffer(folder / "no-gamma.pkl")


def write_torchrl(folder):
    make_torchrl.write(folder)
    for case in SLICES:
        buffer = new_slicer(case)
        extend_slicer(buffer, case, range(34))
        buffer.sample()
        buffer.dumps(folder / f"{case}.dumps")
        torch.save(buffer.state_dict(), folder / f"{case}.state_dict")
        torch.save(buffer, folder / f"{case}.torch")
        (folder / f"{case}.pickle").write_bytes(pickle.dumps(buffer))
    storage, sampler = data.LazyTensorStorage(20), data.PrioritizedSampler(20, 0.7, 0.5)
    buffer = pixring.torchrl.ReplayBuffer(storage=storage, sampler=sampler, batch_size=5)
    buffer.extend(make_torchrl.steps(range(14)))
    together = sampler, buffer.storage, buffer, storage
    (folder / "together.pickle").write_bytes(pickle.dumps(together))


def write_lax(folder):
    """With options that were ignored or warned of, and are now refused."""
    steps = make_torchrl.steps(range(4))
    steps["table"] = steps["next", "table"] = torch.ones(4, 16, 16, dtype=torch.float64)
    blind = steps.exclude("pixels", "table")
    for name, given in (("table", steps), ("blind", blind)):
        buffer = pixring.torchrl.ReplayBuffer(8, image_dtype="float16", shift=1, level=3)
        buffer.extend(given.clone())
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(buffer))
    options = {"buffer_size": 50, "policy_kwargs": {"net_arch": [4]}, "device": "cpu"}
    options["replay_buffer_class"] = pixring.sb3.ReplayBuffer
    model = DQN("MlpPolicy", "CartPole-v1", replay_buffer_kwargs={"level": 3}, **options)
    model.save(folder / "level.zip")
    model.save_replay_buffer(folder / "level.pkl")


def write_values(folder):
    space, extras = gymnasium.spaces.Box(-1, 2, (2,)), {"half": pixring.Array((2,), "bfloat16")}
    with pixring.Ring(space, gymnasium.spaces.Discrete(3), capacity=8, extras=extras) as ring:
        ring.writer().add(np.zeros(2), 1, 0.5, np.ones(2), half=np.array([1.5, -2]))
        values = {
            "spaces": (ring.observation_space, ring.action_space, ring.extras),
            "batch": ring.gather([0], offsets={"action": [0, 1]}, edge="zero"),
            "tensors": ring.gather([0], device="cpu"),
        }
        for name, value in values.items():
            (folder / f"{name}.pkl").write_bytes(pickle.dumps(value))


if __name__ == "__main__":
    archives.make("sb3", write_sb3)
    archives.make("torchrl", write_torchrl)
    archives.make("pickles", write_values)
    archives.make("lax", write_lax)
