"""make_torchrl.py FOLDER: write golden TorchRL buffers, saved in every way. See README.md."""

import gc
import os
import pickle

import archives
import story
import torch
from make_sb3 import DIRECTORY
from tensordict import TensorDict
from tensordict.nn import TensorDictModule
from torchrl import data
from torchrl.envs import GymEnv

import pixring.torchrl

SIZE, ENVS = 20, 2

# Steps written, and options. "emptied" also drops its first 6 steps, which moves position 0.
CASES = {
    "wrapped": (34, lambda: {"capacity": SIZE}),
    "empty": (0, lambda: {"capacity": SIZE}),
    "emptied": (14, lambda: {"capacity": SIZE, "codec": "raw", "memory": "2MiB", "streams": 4}),
    "directory": (34, lambda: {"capacity": SIZE, "directory": DIRECTORY}),
    "prioritized": (34, lambda: {"capacity": SIZE, "alpha": 0.7, "beta": 0.5, "codec": "zstd"}),
    "their sampler": (
        14,
        lambda: {
            "storage": data.LazyTensorStorage(SIZE),
            "sampler": data.PrioritizedSampler(SIZE, 0.7, 0.5),
        },
    ),
    "no replacement": (34, lambda: {"capacity": SIZE, "sampler": data.SamplerWithoutReplacement()}),
}


def _step(number):
    time, env = divmod(number, ENVS)
    step = story.step(env, time)

    def seen(obs):
        return {"pixels": obs["pixels"], "body": {"position": obs["body"][0]}}

    outcome = {name: [step[name].item()] for name in ("reward", "terminated", "truncated")}
    outcome["done"] = [bool(step["terminated"] or step["truncated"])]
    entries = seen(step["obs"]) | {
        "action": step["action"]["grip"],
        "number": number,
        "half": torch.tensor(time / 2, dtype=torch.bfloat16),
        "next": seen(step["next_obs"]) | {name: torch.tensor(v) for name, v in outcome.items()},
    }
    return TensorDict(entries, batch_size=[])


def steps(numbers):
    return torch.stack([_step(number) for number in numbers])


def new_buffer(case, **overrides):
    return pixring.torchrl.ReplayBuffer(batch_size=5, **CASES[case][1]() | overrides)


def is_prioritized(case):
    return case in ("prioritized", "their sampler")


def filled(case):
    buffer, count = new_buffer(case), CASES[case][0]
    if case == "emptied":
        buffer.extend(steps(range(6)))
        buffer.empty()
    for start in range(0, count, ENVS):
        buffer.extend(steps(range(start, start + ENVS)))
    if is_prioritized(case):
        buffer.update_priority(torch.arange(len(buffer)), buffer[:]["number"] + 1.0)
        buffer.sample()  # so that the sampler has a loader
    return buffer


def cartpole():
    return GymEnv("CartPole-v1")


def new_collector():
    policy = TensorDictModule(torch.nn.Linear(4, 2), ["observation"], ["action"])
    return pixring.torchrl.Collector(
        cartpole, policy, frames_per_batch=8, total_frames=24, start_method="fork"
    )


def write(folder):
    for case in CASES:
        buffer = filled(case)
        buffer.dumps(folder / f"{case}.dumps")
        torch.save(buffer.state_dict(), folder / f"{case}.state_dict")
        torch.save(buffer, folder / f"{case}.torch")
        (folder / f"{case}.pickle").write_bytes(pickle.dumps(buffer))
    gc.collect()  # a buffer's file goes when it does
    os.rmdir(DIRECTORY)
    collector = new_collector()
    torch.nn.init.ones_(collector.policy.module.weight)
    next(iter(collector))
    torch.save(collector.state_dict(), folder / "collector.state_dict")
    collector.shutdown()


if __name__ == "__main__":
    archives.make("torchrl", write)
