"""What the golden files hold. Each value follows from its environment and time, so none is stored
twice. The files were made from these functions, so their results must never change."""

import numpy as np

from pixring import Array

ENVS = 3
OBSERVATION = {
    "pixels": Array((3, 17, 19), "uint8"),
    "camera": Array((16, 16, 2), "uint8"),
    "body": (Array((2,), "float32"), {"joint": Array((), "int16"), 7: Array((3,), "bool")}),
}
ACTION = {"move": Array((), "int64"), "grip": Array((2,), "float16")}
EXTRAS = {"logp": Array((), "float32"), "state": {"h": Array((2,), "float64")}}
LAYOUT = {
    "frame_stack": {"pixels": 3, "camera": 2},
    "stack_axis": {"pixels": 0, "camera": -1},
    "extras": EXTRAS,
}
UPDATED_PRIORITY = 9.0  # of every tenth ticket


def episode_length(env):
    return 5 + 2 * env


def frame(env, episode, age, shape):
    """A background for each episode, and a dot that moves: key frames and deltas."""
    image = (np.arange(shape[0] * shape[1]) // 5 + 40 * env + 7 * episode).astype(np.uint8)
    image[11 * max(age, 0)] ^= 0xFF
    return image.reshape(shape)


def stack(env, episode, age, count, shape, axis=0):
    ages = range(age - count + 1, age + 1)
    return np.stack([frame(env, episode, each, shape) for each in ages], axis)


def observation(env, episode, age):
    bits = np.array([age & 1, age & 2, age & 4], bool)
    return {
        "pixels": stack(env, episode, age, 3, (17, 19)),
        "camera": stack(env, episode + 100, age, 2, (16, 16), axis=-1),
        "body": (np.float32([episode, age / 4]), {"joint": np.int16(-age), 7: bits}),
    }


def step(env, time):
    """Episodes end in turn by termination and by truncation."""
    episode, age = divmod(time, episode_length(env))
    ends = age == episode_length(env) - 1
    return {
        "obs": observation(env, episode, age),
        "action": {"move": np.int64(1000 * env + time), "grip": np.float16([env, time / 2])},
        "reward": np.float32(time % 4 - env / 2),
        "next_obs": observation(env, episode, age + 1),
        "terminated": np.bool_(ends and episode % 2 == 0),
        "truncated": np.bool_(ends and episode % 2 == 1),
        "first": np.bool_(age == 0),
        "logp": np.float32(-time / 8),
        "state": {"h": np.float64([time / 3, env])},
    }


def priority(time):
    return 0.5 + time % 5


def version(time):
    return time // 10


def weights(version):
    return {"w": np.arange(6, dtype=np.float32).reshape(2, 3) * version, "n": np.int64([version])}


def write(ring, writer, env, time):
    s = step(env, time)
    if s["first"]:
        writer.reset(s["obs"])
    ring.version = version(time)
    outcome = s["next_obs"], s["reward"], s["terminated"], s["truncated"]
    extras = {name: s[name] for name in EXTRAS}
    return writer.step(s["action"], *outcome, priority=priority(time), **extras)


def play(ring, writers, times):
    """The environments take turns, so a step's ticket is ENVS * time + env. Gives the tickets."""
    return [write(ring, writer, env, time) for time in times for env, writer in enumerate(writers)]


def large_frame(time):
    image = np.zeros((512, 512), np.uint8)
    image[time] = time + 1
    return image
