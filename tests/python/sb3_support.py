"""Shared by the tests of the Stable-Baselines3 buffer."""

import numpy as np
from gymnasium import spaces
from record_support import Chase
from stable_baselines3.common.env_util import make_vec_env

from pixring.sb3 import ReplayBuffer

ARRAYS = ("observations", "next_observations", "actions", "rewards", "dones", "timeouts")
FRAMES = spaces.Box(0, 255, (4, 36, 36), np.uint8)
TWO = spaces.Discrete(2)


def chase(n_envs=1, **options):
    return make_vec_env(Chase, n_envs, seed=0, env_kwargs=options)


def assert_same(ours, theirs):
    if isinstance(theirs, dict):
        assert ours.keys() == theirs.keys()
        for key in theirs:
            assert_same(ours[key], theirs[key])
    elif theirs is None:
        assert ours is None
    else:
        np.testing.assert_array_equal(np.asarray(ours), np.asarray(theirs), strict=True)


def samples(buffer, env=None):
    np.random.seed(5)
    return buffer.sample(200, env=env)


def assert_equal_buffers(ours, theirs, env=None):
    for name in ("pos", "full", "buffer_size"):
        assert getattr(ours, name) == getattr(theirs, name)
    assert ours.size() == theirs.size()
    for name in ARRAYS:
        assert_same(getattr(ours, name), getattr(theirs, name))
    got, wanted = samples(ours, env), samples(theirs, env)
    assert type(got) is type(wanted)
    assert_same(got._asdict(), wanted._asdict())


def learn(algorithm, policy, env, buffer_class=None, steps=300, **options):
    options = {"buffer_size": 200, "learning_starts": 10**6, **options}
    options["policy_kwargs"] = {"net_arch": [16]}
    model = algorithm(policy, env, replay_buffer_class=buffer_class, seed=1, **options)
    return model.learn(steps)


def learn_both(algorithm, policy, make_env, **options):
    return [learn(algorithm, policy, make_env(), kind, **options) for kind in (ReplayBuffer, None)]


def feed(env, steps, *targets):
    """Random play into each buffer, as SB3's algorithms store it."""
    rng = np.random.default_rng(0)
    obs = env.reset().copy()
    for _ in range(steps):
        action = rng.integers(0, 2, env.num_envs)
        after, reward, done, infos = env.step(action)
        next_obs = after.copy()
        for i in np.flatnonzero(done):
            next_obs[i] = infos[i]["terminal_observation"]
        for buffer in targets:
            buffer.add(obs, next_obs, action, reward, done, infos)
        obs = after.copy()


def make(kind, env, size=200, **options):
    return kind(size, env.observation_space, env.action_space, "cpu", env.num_envs, **options)


def numbered(kind, steps, size=8, n_envs=2, as_dict=False, **options):
    """A buffer whose every value follows from the number of its step."""
    image = spaces.Box(0, 255, (3, 16, 16), np.uint8)
    space = spaces.Dict(image=image, time=spaces.Discrete(999)) if as_dict else image
    buffer = kind(size * n_envs, space, spaces.Discrete(5), "cpu", n_envs, **options)
    return add_numbered(buffer, range(steps))


def add_numbered(buffer, steps):
    envs = np.arange(buffer.n_envs)

    def obs(step):
        frames = step + np.arange(3)[:, None] + 7 * envs[:, None, None] + np.arange(256)
        image = frames.astype(np.uint8).reshape(-1, 3, 16, 16)
        is_dict = isinstance(buffer.observation_space, spaces.Dict)
        return {"image": image, "time": step + envs} if is_dict else image

    for step in steps:
        number = step + envs
        infos = [{"TimeLimit.truncated": each % 6 == 5} for each in number]
        buffer.add(obs(step), obs(step + 1), number % 5, number / 2, number % 3 == 2, infos)
    return buffer
