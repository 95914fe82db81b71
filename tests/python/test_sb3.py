"""pixring.sb3.ReplayBuffer, beside Stable-Baselines3's own buffers."""

import copy
import gc
import itertools
import pickle
import subprocess
import sys
import warnings

import ale_py
import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from record_support import stacking
from sb3_support import (
    ARRAYS,
    FRAMES,
    TWO,
    add_numbered,
    assert_equal_buffers,
    assert_same,
    chase,
    feed,
    learn,
    learn_both,
    make,
    numbered,
    samples,
)
from stable_baselines3 import DQN, SAC, TD3
from stable_baselines3.common import buffers
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize, VecTransposeImage
from support import exists, run_python

from pixring import Ring
from pixring.sb3 import ReplayBuffer


def test_atari_transitions_equal_sb3s_in_a_thirtieth_of_the_memory():
    gym.register_envs(ale_py)

    def pong():
        options = {"max_episode_steps": 1000}
        return VecFrameStack(make_atari_env("PongNoFrameskip-v4", env_kwargs=options, seed=0), 4)

    models = learn_both(DQN, "CnnPolicy", pong, steps=700, buffer_size=600)
    ours, theirs = (model.replay_buffer for model in models)
    assert theirs.timeouts.any()
    assert_equal_buffers(ours, theirs)
    assert stacking(ours.ring) == [(4, 0)]
    assert 30 * ours.ring.stats()["bytes_used"] < sum(getattr(theirs, a).nbytes for a in ARRAYS)


@pytest.mark.parametrize("n_envs", [1, 3])
def test_dict_transitions_equal_sb3s_with_truncations(n_envs):
    models = learn_both(DQN, "MultiInputPolicy", lambda: chase(n_envs, as_dict=True))
    ours, theirs = (model.replay_buffer for model in models)
    assert theirs.full and 0 < theirs.timeouts.sum() < theirs.dones.sum()
    assert_equal_buffers(ours, theirs)


@pytest.mark.parametrize(
    ("algorithm", "policy", "make_env"),
    [
        (DQN, "MlpPolicy", lambda: make_vec_env("CartPole-v1", 2)),
        (DQN, "MlpPolicy", lambda: make_vec_env("FrozenLake-v1", 2)),
        (DQN, "CnnPolicy", lambda: VecFrameStack(chase(2), 4)),
        (SAC, "MlpPolicy", lambda: VecNormalize(make_vec_env("Pendulum-v1", 2))),
        (
            TD3,
            "MultiInputPolicy",
            lambda: VecNormalize(
                VecTransposeImage(chase(2, as_dict=True, continuous=True)), norm_obs_keys=["state"]
            ),
        ),
    ],
    ids=["vector", "discrete", "stacked", "normalized", "normalized dict"],
)
def test_training_gives_the_very_weights_that_sb3s_buffer_gives(algorithm, policy, make_env):
    options = {"steps": 120, "buffer_size": 100, "learning_starts": 90, "batch_size": 8}
    ours, theirs = learn_both(algorithm, policy, make_env, **options)
    assert ours._n_updates > 0
    assert_same(ours.policy.state_dict(), theirs.policy.state_dict())
    assert_equal_buffers(ours.replay_buffer, theirs.replay_buffer, theirs.get_vec_normalize_env())


@pytest.mark.parametrize(
    ("channels", "frames", "transposed", "found"),
    [
        (1, 4, True, [(4, 0)]),
        (1, 4, False, [(4, -1)]),
        (3, 4, True, [(4, 0)]),
        (3, 2, False, [(2, -1)]),
        (1, 3, True, [(3, 0)]),
        (1, 6, False, [(6, -1)]),
        (3, 1, True, []),
        (4, 1, False, []),
    ],
)
def test_stacking_is_found_with_no_option(channels, frames, transposed, found):
    env = VecFrameStack(chase(2, channels=channels), frames)
    env = VecTransposeImage(env) if transposed else env
    ours, theirs = make(ReplayBuffer, env), make(buffers.ReplayBuffer, env)
    feed(env, 1, ours, theirs)
    assert_equal_buffers(ours, theirs)
    feed(env, 130, ours, theirs)
    assert stacking(ours.ring) == found
    assert_equal_buffers(ours, theirs)


def test_stacking_is_found_after_a_still_start_and_a_late_change_loses_nothing():
    space = spaces.Box(0, 255, (3, 36, 36), np.uint8)
    ours, theirs = (kind(99, space, TWO, "cpu") for kind in (ReplayBuffer, buffers.ReplayBuffer))
    noise = np.random.default_rng(0).integers(0, 256, (99, 36, 36), np.uint8)
    noise[:20] = 0
    stacks = [noise[i : i + 3] for i in range(40)] + [noise[i : i + 3] for i in range(40, 90, 5)]
    for obs, next_obs in itertools.pairwise(stacks):
        for buffer in (ours, theirs):
            buffer.add(obs, next_obs, np.array(1), 0.5, False, [{}])
            buffer.rewards[buffer.pos - 1] += buffer.pos
    assert stacking(ours.ring) == [(3, 0)]
    assert_equal_buffers(ours, theirs)


@pytest.mark.parametrize("moves", [True, False], ids=["moving", "still at first"])
def test_a_nan_pixel_costs_no_memory(moves):
    frames = np.random.default_rng(0).random((64, 64, 64), np.float32)
    frames[: 0 if moves else 20] = 0
    used = []
    for pixel in (0, np.nan):
        frames[:, 0, 0] = pixel
        buffer = ReplayBuffer(60, spaces.Box(0, 1, (4, 64, 64), np.float32), TWO, "cpu")
        for i in range(60):
            buffer.add(frames[i : i + 4], frames[i + 1 : i + 5], np.array(1), 0.0, False, [{}])
        assert_same(buffer.observations[:, 0, 0], frames[:60])
        assert stacking(buffer.ring) == [(4, 0)]
        used.append(buffer.ring.stats()["bytes_used"])
    assert used[0] == used[1]


def test_a_failure_while_the_stacking_is_corrected_loses_no_step(monkeypatch):
    ours, theirs = numbered(ReplayBuffer, 0), numbered(buffers.ReplayBuffer, 12)
    opened, vector_writer = itertools.count(), Ring.vector_writer

    def fails_the_second_time(*arguments):
        if next(opened) == 1:
            raise MemoryError
        return vector_writer(*arguments)

    monkeypatch.setattr(Ring, "vector_writer", fails_the_second_time)
    add_numbered(ours, [0])  # which shows that this is no RGB image
    with pytest.raises(MemoryError):
        ours.sample(1)
    assert_equal_buffers(add_numbered(ours, range(1, 12)), theirs)


@pytest.mark.parametrize("normalized", [False, True])
@pytest.mark.parametrize("steps", [2, 130])
def test_n_step_samples_give_sb3s_targets(steps, normalized):
    env = chase(2)
    kinds = (ReplayBuffer, buffers.NStepReplayBuffer)
    ours, theirs = (make(kind, env, n_steps=3, gamma=0.5) for kind in kinds)
    feed(env, steps, ours, theirs)
    scaler = VecNormalize(env, norm_obs=False, clip_reward=0.08) if normalized else None
    got, wanted = samples(ours, scaler), samples(theirs, scaler)
    for name in ("observations", "actions", "next_observations", "dones"):
        assert_same(getattr(got, name), getattr(wanted, name))
    torch.testing.assert_close(got.rewards, wanted.rewards)
    torch.testing.assert_close(got.discounts, wanted.discounts * (1 - wanted.dones))


def test_n_steps_reach_the_buffer_through_its_kwargs_for_dicts_too():
    options = {"replay_buffer_kwargs": {"n_steps": 3, "gamma": 0.5}, "learning_starts": 80}
    model = learn(DQN, "MultiInputPolicy", chase(as_dict=True), ReplayBuffer, 100, **options)
    batch = samples(model.replay_buffer)
    elapsed = batch.next_observations["time"] - batch.observations["time"]
    assert elapsed.max() == 3
    torch.testing.assert_close(batch.discounts, 0.5**elapsed * (1 - batch.dones))


def test_timeouts_count_as_ends_when_they_are_not_handled():
    env = chase(2)
    kinds = (ReplayBuffer, buffers.ReplayBuffer)
    ours, theirs = (make(kind, env, handle_timeout_termination=False) for kind in kinds)
    feed(env, 80, ours, theirs)
    assert_equal_buffers(ours, theirs)


def test_optimize_memory_usage_survives_a_second_learn_with_nothing_lost():
    ours = learn(DQN, "CnnPolicy", chase(), ReplayBuffer, 50, optimize_memory_usage=True)
    with pytest.warns(UserWarning, match="truncated"):
        ours.learn(50)
    theirs = learn(DQN, "CnnPolicy", chase(), None, 50).learn(50)
    assert_equal_buffers(ours.replay_buffer, theirs.replay_buffer)


def test_reset_empties_the_buffer():
    env = VecFrameStack(chase(2), 3)
    ours, theirs = make(ReplayBuffer, env), make(buffers.ReplayBuffer, env)
    feed(env, 7, ours)
    ours.reset()
    assert (ours.size(), ours.pos, ours.full, len(ours.ring)) == (0, 0, False, 0)
    with pytest.raises(ValueError, match="empty"):
        ours.sample(1)
    feed(env, 20, ours, theirs)
    assert_equal_buffers(ours, theirs)


@pytest.mark.parametrize(
    "key",
    [3, -1, (3, 1), (slice(2, 9), 0, 5), ([1, 4], [0, 1]), (..., 0), (np.array([[1], [70]]),)],
    ids=str,
)
def test_arrays_are_indexed_as_sb3s_are(key):
    env = chase(2)
    ours, theirs = make(ReplayBuffer, env), make(buffers.ReplayBuffer, env)
    feed(env, 20, ours, theirs)
    assert_same(ours.observations[key], theirs.observations[key])
    assert (ours.rewards.sum(), ours.actions.nbytes) == (
        theirs.rewards.sum(),
        theirs.actions.nbytes,
    )


def test_a_write_to_the_arrays_is_refused_rather_than_lost():
    buffer = ReplayBuffer(10, FRAMES, TWO)
    with pytest.raises(TypeError, match="cannot be changed"):
        buffer.dones[0] = 1
    with pytest.raises(ValueError, match="read-only"):
        buffer.dones[0][0] = 1


@pytest.mark.parametrize("on_disk", [False, True])
def test_a_saved_model_and_buffer_go_on_where_they_stopped(tmp_path, on_disk):
    options = {"directory": tmp_path / "rings"} if on_disk else {}
    env = VecFrameStack(chase(2), 4)
    first = learn(DQN, "CnnPolicy", env, ReplayBuffer, replay_buffer_kwargs=options)
    theirs = learn(DQN, "CnnPolicy", VecFrameStack(chase(2), 4)).replay_buffer
    first.save(tmp_path / "model")
    first.save_replay_buffer(tmp_path / "buffer")
    model = DQN.load(tmp_path / "model", env)
    name = first.replay_buffer.ring.name
    del first
    gc.collect()
    assert not exists(name)

    assert type(model.replay_buffer) is ReplayBuffer and model.replay_buffer.size() == 0
    model.load_replay_buffer(tmp_path / "buffer")
    assert (model.replay_buffer.ring.stats()["backing"] == "file") == on_disk
    assert_equal_buffers(model.replay_buffer, theirs)
    feed(model.env, 30, model.replay_buffer, theirs)
    assert_equal_buffers(model.replay_buffer, theirs)
    assert (tmp_path / "buffer.pkl").stat().st_size < theirs.observations.nbytes / 4
    del model
    gc.collect()
    assert not list(tmp_path.glob("rings/*"))


@pytest.mark.parametrize("steps", [0, 30])
def test_a_copy_is_a_buffer_of_its_own(steps):
    env = VecFrameStack(chase(), 3)
    ours, theirs = make(ReplayBuffer, env), make(buffers.ReplayBuffer, env)
    feed(env, steps, ours, theirs)
    copies = copy.deepcopy(ours), pickle.loads(pickle.dumps(ours, protocol=2))
    feed(env, 20, *copies, theirs)
    assert len(ours.ring) == steps
    for each in copies:
        assert_equal_buffers(each, theirs)
        assert stacking(each.ring) == [(3, -1)]


def test_a_buffer_short_of_memory_says_so_and_samples_its_newest_steps():
    buffer = ReplayBuffer(1000, FRAMES, TWO, "cpu", n_envs=2, memory="1MiB")
    rng = np.random.default_rng(0)
    with pytest.warns(RuntimeWarning, match="memory"):
        for step in range(700):
            obs, next_obs = rng.integers(0, 256, (2, 2, 4, 36, 36), np.uint8)
            buffer.add(obs, next_obs, np.zeros(2, int), np.full(2, step), np.zeros(2), [{}, {}])
    held = len(buffer.ring) // 2
    assert 0 < held < 100
    assert set(buffer.sample(5000).rewards.ravel().tolist()) == set(range(700 - held, 700))


def test_a_buffer_larger_than_the_machine_takes_memory_only_as_it_fills():
    space = spaces.Box(0, 255, (4, 512, 512), np.uint8)  # SB3 would ask for 2 TB
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # a small /dev/shm is reported
        buffer = ReplayBuffer(1_000_000, space, TWO, "cpu")
    obs = np.ones((1, *space.shape), np.uint8)
    buffer.add(obs, obs, np.ones(1, int), np.ones(1), np.zeros(1), [{}])
    assert buffer.sample(2).observations.all()
    assert buffer.ring.stats()["bytes_reserved"] < 256 << 20


def test_a_buffer_too_big_for_dev_shm_says_so_and_works():
    shrink = 'mount -t tmpfs -o size=4m tmpfs /dev/shm && exec "$@"'
    in_container = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-c", shrink, "sh"]
    if subprocess.run([*in_container, "true"], capture_output=True).returncode:
        pytest.skip("this machine does not allow a private /dev/shm")
    code = """
import pickle, numpy as np
from gymnasium import spaces
from pixring.sb3 import ReplayBuffer
buffer = ReplayBuffer(1000, spaces.Box(0, 255, (4, 84, 84), np.uint8), spaces.Discrete(2))
noise = np.random.default_rng(0).integers(0, 256, (1004, 84, 84), np.uint8)
for i in range(1000):
    buffer.add(noise[i : i + 4], noise[i + 1 : i + 5], np.ones(1, int), 0.0, False, [{}])
for each in (buffer, pickle.loads(pickle.dumps(buffer))):
    assert np.array_equal(each.observations[:, 0, 0], noise[:1000])
    print(each.ring.stats()["backing"])
"""
    run = subprocess.run(
        [*in_container, sys.executable, "-c", code], capture_output=True, text=True
    )
    assert run.stdout.split() == ["memfd", "memfd"], run.stderr
    assert "/dev/shm has" in run.stderr


def test_a_bad_step_is_refused_by_name_and_changes_nothing():
    env = chase()
    ours, theirs = make(ReplayBuffer, env), make(buffers.ReplayBuffer, env)
    feed(env, 3, ours, theirs)
    obs = np.zeros((1, 36, 36, 1), np.uint8)
    with pytest.raises(ValueError, match=r"obs.*shape"):
        ours.add(obs, obs[:, 1:], np.ones(1, int), np.ones(1), np.zeros(1), [{}])
    with pytest.raises(ValueError, match=r"action.*shape"):
        ours.add(obs, obs, np.ones(3, int), np.ones(1), np.zeros(1), [{}])
    assert_equal_buffers(ours, theirs)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"observation_space": spaces.Tuple([TWO])}, "observation_space is Tuple"),
        ({"observation_space": spaces.Dict(note=spaces.Text(4))}, "'note'"),
        ({"observation_space": spaces.Dict(inner=spaces.Dict(a=TWO))}, "'inner'"),
        ({"action_space": spaces.Dict(a=TWO)}, "action_space"),
        ({"n_steps": 0}, "n_steps"),
        ({"gamma": 1.5}, "gamma"),
        ({"codec": "jpeg"}, "codec"),
        ({"codec": "raw", "max_error": 4}, "max_error"),
        ({"codec": "zstd", "level": 99, "memory": "256MiB"}, "level"),
        ({"buffer_size": 2**40}, "capacity"),
        ({"memory": "1KiB"}, "memory"),
        ({"n_sampled_goal": 4}, "n_sampled_goal"),
    ],
)
def test_what_cannot_be_served_is_refused_at_construction(options, named):
    usual = {"buffer_size": 1000, "observation_space": FRAMES, "action_space": TWO}
    with pytest.raises((TypeError, ValueError), match=named):
        ReplayBuffer(**usual | options)


def test_a_missing_library_says_what_to_install():
    code = """
import sys, pixring
sys.modules.update(torch=None, gymnasium=None, cloudpickle=None)
for name in ("sb3", "torchrl", "gymnasium"):
    try:
        getattr(pixring, name)
    except ImportError as error:
        print(str(error).split("Run: ")[1])
"""
    extras = ("sb3", "torchrl", "gymnasium")
    assert run_python(code).splitlines() == [f"pip install 'pixring[{e}]'" for e in extras]


def test_n_steps_needs_gamma_before_a_step_is_stored():
    options = {"replay_buffer_class": ReplayBuffer, "gamma": 0.9, "buffer_size": 50}
    model = DQN("MlpPolicy", "CartPole-v1", replay_buffer_kwargs={"n_steps": 3}, **options)
    with pytest.raises(ValueError, match=r"n_steps=3 needs gamma.*replay_buffer_kwargs"):
        model.learn(8)
    assert model.replay_buffer.size() == 0
    model.replay_buffer.gamma = model.gamma
    assert model.learn(4).replay_buffer.sample(64).discounts.min() == pytest.approx(0.9**3)


def test_n_steps_that_is_set_later_needs_gamma_too():
    buffer = numbered(ReplayBuffer, 5)
    buffer.n_steps = 3
    with pytest.raises(ValueError, match="needs gamma"):
        buffer.sample(2)


def test_too_little_memory_for_the_envs_is_named():
    with pytest.raises(ValueError, match="n_envs=64"):
        numbered(ReplayBuffer, 1, n_envs=64, memory="256KiB")


def test_a_gymnasium_vector_envs_infos_are_refused_with_the_remedy():
    buffer, obs = ReplayBuffer(8, TWO, TWO, "cpu"), np.zeros(1, int)
    with pytest.raises(TypeError, match=r"infos.*handle_timeout_termination=False"):
        buffer.add(obs, obs, obs, obs, obs, {"lives": np.ones(1)})


@pytest.mark.parametrize("size", [-1, 2.5, None, 10**12])
def test_a_bad_batch_size_is_refused_by_name(size):
    with pytest.raises((TypeError, ValueError), match="batch_size"):
        numbered(ReplayBuffer, 5).sample(size)


@pytest.mark.parametrize("name", ["obs", "next_obs", "action", "done"])
def test_a_ragged_value_is_refused_by_name(name):
    step = dict.fromkeys(["obs", "next_obs", "action", "reward", "done"], np.zeros(1, int))
    with pytest.raises((TypeError, ValueError), match=f"^{name}"):
        ReplayBuffer(8, TWO, TWO, "cpu").add(**step | {name: [[0], [0, 1]]}, infos=[{}])


def test_a_lossy_buffer_finds_its_stacks_and_is_pickled_unchanged():
    model = learn(
        DQN,
        "MlpPolicy",
        VecFrameStack(chase(), 4),
        ReplayBuffer,
        replay_buffer_kwargs={"quality": 80},
    )
    buffer = model.replay_buffer
    assert {each["encoding"] for each in buffer.ring.stats()["fields"].values()} == {"lossy"}
    assert_equal_buffers(pickle.loads(pickle.dumps(buffer)), buffer)


def test_a_lossy_buffer_takes_four_channels_that_turn_out_to_be_no_stack():
    buffer = ReplayBuffer(50, FRAMES, TWO, quality=90)
    pictures = np.arange(4 * 21, dtype=np.uint8).reshape(21, 1, 4, 1, 1) + np.zeros((36, 36), "u1")
    for before, after in itertools.pairwise(pictures):
        buffer.add(before, after, np.zeros(1), np.zeros(1), np.zeros(1), [{}])
    np.testing.assert_allclose(buffer.next_observations[:20], pictures[1:].astype(int), atol=1)
