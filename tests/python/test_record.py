"""pixring.gymnasium.Record, around real Gymnasium environments."""

import copy
import functools
import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper
from record_support import Chase

import pixring
from pixring.gymnasium import Record


class Logged(gym.Wrapper):
    """Keeps a plain list of the transitions that really happened."""

    def __init__(self, env):
        super().__init__(env)
        self.log = []

    def reset(self, **options):
        self.obs, info = self.env.reset(**options)
        return self.obs, info

    def step(self, action):
        obs, reward, terminated, truncated, info = self.env.step(action)
        self.log.append((self.obs, action, np.float32(reward), obs, terminated, truncated))
        self.obs = obs
        return obs, reward, terminated, truncated, info


def row(value, index):
    return {k: v[index] for k, v in value.items()} if isinstance(value, dict) else value[index]


def assert_holds(ring, logs):
    batch = ring.gather(np.arange(len(ring)))
    fields = batch.obs, batch.action, batch.reward, batch.next_obs
    fields += batch.terminated, batch.truncated
    assert batch.terminated.any() and batch.truncated.any()
    for stream, log in zip(np.unique(batch.stream), logs, strict=True):
        held = [tuple(row(f, i) for f in fields) for i in np.flatnonzero(batch.stream == stream)]
        np.testing.assert_equal(held, log)


def play(env, steps):
    env.action_space.seed(0)
    env.reset(seed=0)
    for _ in range(steps):
        _, _, terminated, truncated, _ = env.step(env.action_space.sample())
        if terminated or truncated:
            env.reset()


def play_vector(envs, steps, resets=False):
    envs.action_space.seed(0)
    envs.reset(seed=0)
    for _ in range(steps):
        _, _, terminated, truncated, _ = envs.step(envs.action_space.sample())
        if resets and (terminated | truncated).any():
            envs.reset(options={"reset_mask": terminated | truncated})


@pytest.mark.parametrize("as_dict", [False, True])
def test_an_envs_steps_go_into_the_ring(make_ring, as_dict):
    inner = Logged(Chase(as_dict=as_dict))
    ring = make_ring(inner.observation_space, inner.action_space)
    with Record(inner, ring) as env:
        assert isinstance(env, Record) and isinstance(env, gym.Wrapper)
        play(env, 200)
    assert_holds(ring, [inner.log])
    assert ring.stats()["writers"] == 0


def test_with_no_ring_it_makes_one_that_outlives_the_env():
    inner = Logged(gym.wrappers.FrameStackObservation(Chase(), 4))
    env = Record(inner, capacity=500, frame_stack=4, codec="zstd")
    play(env, 200)
    env.close()
    assert env.ring.stats()["codec"] == "zstd"
    assert_holds(env.ring, [inner.log])


@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_a_vector_envs_steps_are_exact_in_each_autoreset_mode(mode):
    inner = SyncVectorEnv([lambda: Logged(Chase(as_dict=True))] * 3, autoreset_mode=mode)
    SyncVectorEnv([Chase])  # in some versions, this changes the first one's metadata
    envs = Record(inner, capacity=1000, threads=2)
    assert isinstance(envs, Record) and isinstance(envs, VectorWrapper)
    play_vector(envs, 100, resets=mode is AutoresetMode.DISABLED)
    assert_holds(envs.ring, [env.log for env in inner.envs])


def test_a_natively_vectorised_env_is_recorded():
    envs = Record(gym.make_vec("CartPole-v1", 4, "vector_entry_point"), capacity=1000)
    play_vector(envs, 100)
    batch = envs.ring.gather(np.arange(len(envs.ring)))
    assert batch.terminated.any()
    moved = batch.obs[:, 0] + 0.02 * batch.obs[:, 1]  # the cart's own rule, which no reset obeys
    np.testing.assert_allclose(batch.next_obs[:, 0], moved, atol=1e-6)


def recorded_chase(ring):
    return Record(Logged(Chase()), ring)


def test_envs_in_other_processes_each_get_one_stream(make_ring):
    ring = make_ring(Chase().observation_space, Chase().action_space)
    envs = AsyncVectorEnv([functools.partial(recorded_chase, ring)] * 2, context="spawn")
    try:
        play_vector(envs, 100)
        assert [stream["stream"] for stream in ring.streams()] == [0, 1]
        logs = envs.get_attr("log")
    finally:
        envs.close()
    batch = ring.gather(np.arange(len(ring)))
    if not np.array_equal(batch.obs[batch.stream == 0][0], logs[0][0][0]):
        logs = logs[::-1]  # the second process opened its stream first
    assert_holds(ring, logs)


@pytest.mark.parametrize("clone", [lambda env: pickle.loads(pickle.dumps(env)), copy.deepcopy])
def test_a_copy_writes_its_own_stream(clone):
    env = Record(Chase(), capacity=100)
    play(env, 5)
    play(clone(env), 5)
    assert env.ring.gather(np.arange(10)).stream.tolist() == [0] * 5 + [1] * 5


def test_extras_come_from_the_call_or_from_the_info():
    extras = {"logp": pixring.Array((), "float32"), "prob": pixring.Array((), "float32")}
    env = Record(gym.make("FrozenLake-v1", is_slippery=False), capacity=10, extras=extras)
    env.reset()
    env.step(0, logp=-0.5, priority=3)
    batch = env.ring.gather(0)
    assert (batch.logp, batch.prob, env.ring.priorities(0)) == (-0.5, 1, 3)


def test_an_action_is_stored_as_it_was_before_the_env_changed_it():
    inner = Chase(continuous=True)
    clips = gym.wrappers.TransformAction(inner, lambda a: a.clip(0, 0.25, out=a), None)
    env = Record(clips, capacity=10)
    env.reset()
    env.step(np.array([1, -1], np.float32))
    assert env.ring.gather(0).action.tolist() == [1, -1]


def test_a_step_that_could_not_be_stored_is_never_bridged():
    env = Record(Chase(limit=99), capacity=2, mode="queue", timeout=0)
    with pytest.raises(gym.error.ResetNeeded):
        env.step(0)
    with pytest.raises(TimeoutError):
        play(env, 3)
    env.ring.clear()
    with pytest.raises(gym.error.ResetNeeded, match="could not be stored"):
        env.step(0)
    play(env, 1)
    assert len(env.ring) == 1


def test_what_cannot_be_recorded_is_refused_at_construction(make_ring):
    with pytest.raises(ValueError, match=r"obs is Array\(\(36, 36, 1\).*\(16, 16\)"):
        Record(Chase(), make_ring())
    with pytest.raises(ValueError, match="action is"):
        Record(Chase(continuous=True), make_ring(Chase().observation_space))
    with pytest.raises(TypeError, match="capacity"):
        Record(Chase(), make_ring(), capacity=5)
    with pytest.raises(TypeError, match="Gymnasium env"):
        Record("CartPole-v1", capacity=5)
    with pytest.raises(ValueError, match="autoreset"):
        Record(SyncVectorEnv([Chase]), capacity=5, autoreset="never")
    env = Chase()
    env.observation_space = gym.spaces.Dict(mission=gym.spaces.Sequence(gym.spaces.Discrete(2)))
    with pytest.raises(TypeError, match=r"obs\.mission"):
        Record(env, capacity=5)


@pytest.mark.parametrize("kind", ["tensor", "dict", "list"])
def test_any_action_is_stored_as_it_was_given(kind):
    torch = pytest.importorskip("torch")
    inner, action = Chase(continuous=True), torch.tensor([1.0, -1.0])
    space = gym.spaces.Dict(move=inner.action_space) if kind == "dict" else None
    action = {"tensor": action, "dict": {"move": action.numpy()}, "list": action.tolist()}[kind]

    def clip(given):
        move = given["move"] if kind == "dict" else given
        move[0] = 0.25
        return np.asarray(move)

    env = Record(gym.wrappers.TransformAction(inner, clip, space), capacity=10)
    env.reset()
    env.step(action)
    stored = env.ring.gather(0).action
    assert (stored["move"] if kind == "dict" else stored).tolist() == [1, -1]


def test_a_reset_of_some_of_a_simulators_envs_cuts_only_their_episodes():
    class Simulator(VectorWrapper):
        def reset(self, *, seed=None, options=None):
            mask = options and {"reset_mask": np.isin(range(3), options["env_idx"])}
            return self.env.reset(seed=seed, options=mask)

    inner = SyncVectorEnv([lambda: gym.make("Pendulum-v1")] * 3, autoreset_mode="Disabled")
    envs = Record(Simulator(inner), capacity=99)
    play_vector(envs, 2)
    envs.reset(options={"env_idx": [0]})
    envs.step(envs.action_space.sample())
    assert envs.ring.gather([6, 7, 8], fields=["first"]).first.tolist() == [True, False, False]


@pytest.mark.parametrize("mode", ["next_step", "disabled"])
def test_a_writer_in_another_mode_refuses_the_infos_of_same_step_resets(make_ring, mode):
    envs = SyncVectorEnv([lambda: Chase(limit=1)] * 2, autoreset_mode=AutoresetMode.SAME_STEP)
    ring = make_ring(envs.single_observation_space, envs.single_action_space)
    writer = ring.vector_writer(2, mode)
    writer.reset(envs.reset()[0])
    with pytest.raises(ValueError, match=f"autoreset is '{mode}'. Give autoreset='same_step'"):
        writer.step([0, 0], *envs.step([0, 0]))
    assert len(ring) == 0


@pytest.mark.parametrize("way", ["Record", "Play", "VectorEnv"])
def test_a_pettingzoo_env_is_refused_by_name(make_ring, way):
    class Parallel:
        possible_agents = ("red", "blue")

        def observation_space(self, agent):
            return gym.spaces.Discrete(2)

        step = action_space = observation_space

    with pytest.raises((TypeError, pixring.WriterDied), match="PettingZoo"):
        if way == "Record":
            Record(Parallel(), capacity=5)
        elif way == "Play":
            pixring.gymnasium.Play(Parallel)(make_ring())
        else:
            pixring.gymnasium.VectorEnv([Parallel] * 2, start_method="fork")
