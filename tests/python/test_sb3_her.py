"""The hindsight buffer, and converted buffers, against Stable-Baselines3's own."""

import copy
import pickle

import numpy as np
import pytest
import stable_baselines3 as sb3
import torch
from gymnasium.spaces import Box, Dict
from sb3_support import (
    FRAMES,
    TWO,
    add_numbered,
    assert_equal_buffers,
    assert_same,
    learn,
    numbered,
    samples,
)
from stable_baselines3.common import buffers
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.vec_env import VecNormalize

from pixring.sb3 import HerReplayBuffer, ReplayBuffer


def bits(n_envs=1, **options):
    return make_vec_env(
        BitFlippingEnv, n_envs, 0, env_kwargs={"n_bits": 4, "max_steps": 7, **options}
    )


def pair(env, size=60, **options):
    spaces = env.observation_space, env.action_space
    kinds = HerReplayBuffer, sb3.HerReplayBuffer
    return [kind(size, *spaces, env, "cpu", env.num_envs, **options) for kind in kinds]


def play(env, steps, *targets):
    """Random play into each buffer. It yields after every step."""
    rng, obs = np.random.default_rng(0), env.reset()
    for step in range(steps):
        action = rng.integers(4, size=env.num_envs)
        after, reward, done, infos = env.step(action)
        next_obs = copy.deepcopy(after)
        for i in np.flatnonzero(done):
            infos[i]["TimeLimit.truncated"] = step % 2 == 0
            for key, part in next_obs.items():
                part[i] = infos[i]["terminal_observation"][key]
        for buffer in targets:
            buffer.add(obs, next_obs, action, reward, done, infos)
        obs = after
        yield step


def assert_equal_hindsight(ours, theirs, env=None):
    assert_equal_buffers(ours, theirs, env)
    assert_same(ours.ep_length, theirs.ep_length)
    drawn = theirs.ep_length > 0
    assert_same(ours.ep_start[drawn], theirs.ep_start[drawn])


@pytest.mark.parametrize(
    ("n_envs", "space", "options"),
    [
        (1, {}, {}),
        (3, {"image_obs_space": True}, {"goal_selection_strategy": "episode"}),
        (
            2,
            {"discrete_obs_space": True},
            {"goal_selection_strategy": "FINAL", "n_sampled_goal": 1},
        ),
        (2, {}, {"handle_timeout_termination": False, "copy_info_dict": True}),
    ],
)
def test_it_draws_what_the_stock_buffer_draws_lap_after_lap(n_envs, space, options):
    env = bits(n_envs, **space)
    ours, theirs = pair(env, **options)
    for step in play(env, 150 // n_envs, ours, theirs):
        if step > 7 and step % 5 == 0:
            assert_equal_hindsight(ours, theirs)
    assert ours.full


def test_compute_reward_gets_the_infos_of_its_steps(monkeypatch):
    env = bits(2)
    ours, theirs = pair(env, copy_info_dict=True)
    list(play(env, 40, ours, theirs))
    score = lambda _, achieved, goal, infos: np.array([len(info) for info in infos])  # noqa: E731
    monkeypatch.setattr(BitFlippingEnv, "compute_reward", score)
    assert len(samples(ours).rewards.unique()) > 2
    assert_equal_hindsight(ours, theirs)


@pytest.mark.parametrize("timeouts", [True, False])
def test_a_loaded_buffer_ends_its_last_episodes_and_goes_on(timeouts):
    env = bits(2)
    both = pair(env, handle_timeout_termination=timeouts)
    next(t for t in play(env, 99, *both) if t > 35 and not both[1].dones[both[1].pos - 1].any())
    both = [pickle.loads(pickle.dumps(buffer)) for buffer in both]
    with pytest.raises(ValueError, match="set_env"):
        both[0].sample(8)
    for buffer in both:
        buffer.set_env(env)
        with pytest.warns(UserWarning, match="last trajectory"):
            buffer.truncate_last_trajectory()
    assert_equal_hindsight(*both)
    for _ in play(env, 3, *both):
        assert_equal_hindsight(*both)


def test_dqn_trains_to_the_same_weights_as_with_the_stock_buffer(tmp_path):
    options = {"learning_starts": 30, "steps": 120, "buffer_size": 80}
    ours, theirs = (
        learn(sb3.DQN, "MultiInputPolicy", VecNormalize(bits(2), norm_obs=False), kind, **options)
        for kind in (HerReplayBuffer, sb3.HerReplayBuffer)
    )
    for got, wanted in zip(ours.q_net.parameters(), theirs.q_net.parameters(), strict=True):
        assert torch.equal(got, wanted)
    ours.save_replay_buffer(tmp_path / "buffer")
    ours.load_replay_buffer(tmp_path / "buffer", truncate_last_traj=False)
    assert_equal_hindsight(ours.replay_buffer, theirs.replay_buffer)


@pytest.mark.filterwarnings("ignore:.*ran out of memory")
def test_a_buffer_short_of_memory_draws_only_whole_episodes_that_it_holds():
    env = bits(image_obs_space=True)
    spaces = env.observation_space, env.action_space
    buffer = HerReplayBuffer(10_000, *spaces, env, "cpu", memory="256KiB", codec="raw")
    list(play(env, 200, buffer))
    assert len(samples(buffer).rewards) == 200
    assert 0 < np.count_nonzero(buffer.ep_length) <= len(buffer.ring) < 200


def test_an_episode_longer_than_the_buffer_counts_by_its_end():
    env = bits(n_bits=20, max_steps=25)
    buffer = pair(env, 10)[0]
    list(play(env, 25, buffer))
    assert (buffer.ep_length == 10).all()
    assert len(samples(buffer).rewards) == 200


@pytest.mark.parametrize(
    "reward",
    [
        lambda goals: -1.0,
        lambda goals: np.zeros(1),
        lambda goals: goals,
        lambda goals: np.zeros((2, len(goals) // 2)),
        lambda goals: [None] * len(goals),
    ],
    ids=["a number", "one", "unreduced", "a table", "None"],
)
def test_a_compute_reward_that_gives_no_number_for_each_goal_is_refused(reward):
    env = bits()
    buffer = pair(env)[0]
    list(play(env, 20, buffer))
    env.envs[0].unwrapped.compute_reward = lambda achieved, goals, infos: reward(goals)
    with pytest.raises(ValueError, match=r"compute_reward gave .* for a batch of 8 goals"):
        buffer.sample(10)
    env.envs[0].unwrapped.compute_reward = lambda achieved, goals, infos: np.full((8, 1), 7)
    assert buffer.sample(10).rewards[2:].eq(7).all()


def test_goals_that_relabelling_would_round_are_refused():
    space = Dict(achieved_goal=Box(0, 9, (2,)), desired_goal=Box(0, 9, (2,), np.int64))
    with pytest.raises(ValueError, match=r"float32.*int64"):
        HerReplayBuffer(10, space, TWO, None)


def test_what_hindsight_cannot_do_is_refused():
    env = bits()
    with pytest.raises(TypeError, match="achieved_goal"):
        HerReplayBuffer(10, FRAMES, TWO, env)
    with pytest.raises(ValueError, match="goal_selection_strategy"):
        pair(env, goal_selection_strategy="past")
    with pytest.raises(TypeError, match="n_steps"):
        pair(env, n_steps=3)
    buffer = pair(env)[0]
    list(play(env, 20, buffer))
    buffer.reset()
    with pytest.raises(RuntimeError, match="learning_starts"):
        buffer.sample(4)


@pytest.mark.parametrize("steps", [0, 5, 21])
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (buffers.ReplayBuffer, {}),
        (buffers.DictReplayBuffer, {"as_dict": True}),
        (buffers.NStepReplayBuffer, {"n_steps": 3, "gamma": 0.5}),
    ],
)
def test_a_converted_buffer_holds_the_same_and_goes_on_the_same(kind, options, steps):
    stock = numbered(kind, steps, **options)
    ours = ReplayBuffer.from_buffer(pickle.loads(pickle.dumps(stock)), codec="zstd")
    for buffer in (ours, stock):
        add_numbered(buffer, range(steps, steps + 2))
    assert ours.ring.stats()["codec"] == "zstd"
    if kind is buffers.NStepReplayBuffer:
        assert_same(samples(ours).rewards, samples(stock).rewards)
    else:
        assert_equal_buffers(ours, stock)


def test_a_converted_memory_optimized_buffer_draws_the_same():
    options = {"optimize_memory_usage": True, "handle_timeout_termination": False}
    stock = numbered(buffers.ReplayBuffer, 21, **options)
    assert_same(samples(ReplayBuffer.from_buffer(stock))._asdict(), samples(stock)._asdict())


def test_a_converted_hindsight_buffer_draws_the_same():
    env = bits(2)
    stock = pair(env, copy_info_dict=True)[1]
    list(play(env, 47, stock))
    assert_equal_hindsight(HerReplayBuffer.from_buffer(stock), stock)
    with pytest.raises(TypeError, match=r"HerReplayBuffer\.from_buffer"):
        ReplayBuffer.from_buffer(stock)
    with pytest.raises(TypeError, match="load_from_pkl"):
        ReplayBuffer.from_buffer("buffer.pkl")
