"""Vector writers, against Gymnasium's own vector environments."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from reference import map_nest
from support import frame, numbers

import pixring


class Diary(gym.Wrapper):
    """Notes the true transitions of one environment, below the vector env's autoreset."""

    def __init__(self, env):
        super().__init__(env)
        self.transitions = []

    def reset(self, **options):
        self.obs, info = super().reset(**options)
        self.first = True
        return self.obs, info

    def step(self, action):
        result = obs, reward, terminated, truncated, _ = super().step(action)
        self.transitions.append((self.obs, action, reward, obs, terminated, truncated, self.first))
        self.obs, self.first = obs, False
        return result


class Nested(gym.Env):
    observation_space = gym.spaces.Dict(
        image=gym.spaces.Box(0, 255, (16, 16, 3), np.uint8),
        rest=gym.spaces.Tuple([gym.spaces.Discrete(9), gym.spaces.MultiBinary(3)]),
    )
    action_space = gym.spaces.Dict(keys=gym.spaces.MultiDiscrete([3, 4]), aim=gym.spaces.Box(-1, 1))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        reward, end, cut = self.np_random.random(3)
        return self.observation_space.sample(), reward, end < 0.15, cut < 0.15, {}


ENVS = {"nested": Nested, "cartpole": lambda: gym.make("CartPole-v1", max_episode_steps=15)}


@pytest.mark.parametrize("mode", list(AutoresetMode))
@pytest.mark.parametrize("name", ENVS)
def test_a_vector_env_is_stored_as_its_environments_saw_it(make_ring, name, mode):
    envs = SyncVectorEnv([lambda: Diary(ENVS[name]())] * 3, autoreset_mode=mode)
    envs.action_space.seed(0)
    ring = make_ring(envs.single_observation_space, envs.single_action_space)
    writer = ring.vector_writer(3, envs.unwrapped.autoreset_mode)
    writer.reset(envs.reset(seed=0)[0])
    tickets = []
    for _ in range(80):
        actions = envs.action_space.sample()
        result = envs.step(actions)
        tickets.append(writer.step(actions, *result))
        ended = result[2] | result[3]
        if mode is AutoresetMode.DISABLED and ended.any():
            writer.reset(envs.reset(options={"reset_mask": ended})[0], mask=ended)

    assert (np.array(tickets) == -1).any() == (mode is AutoresetMode.NEXT_STEP)
    assert len(ring) == sum(len(env.transitions) for env in envs.envs)
    for env, stream, index in zip(envs.envs, writer.streams, np.transpose(tickets), strict=True):
        batch = ring.gather(index[index >= 0])
        assert (batch.stream == stream).all() and batch.first.sum() > 3
        names = "obs", "action", "reward", "next_obs", "terminated", "truncated", "first"
        for field, expected in zip(names, zip(*env.transitions, strict=True), strict=True):
            map_nest(assert_rows_equal, batch[field], *expected)


def assert_rows_equal(actual, *rows):
    np.testing.assert_array_equal(actual, np.array(rows, actual.dtype))


@pytest.mark.parametrize("info", [None, {}, {"final_obs": [frame(5), None]}])
def test_same_step_without_the_final_observation_writes_nothing(make_ring, info):
    ring = make_ring()
    writer = ring.vector_writer(2, "same_step")
    writer.reset([frame(0), frame(1)])
    with pytest.raises(ValueError, match=r"environment 1 .*final_obs"):
        writer.step([0, 0], [frame(2), frame(3)], [0, 0], [False, True], [False, False], info)
    assert len(ring) == 0


def test_same_step_takes_final_observations_that_are_batched(make_ring):
    ring = make_ring({"image": make_ring().observation_space})
    writer = ring.vector_writer(2, "same_step")
    writer.reset({"image": [frame(0), frame(1)]})
    info = {"final_obs": {"image": np.stack([frame(0), frame(9)])}}
    index = writer.step([0, 0], {"image": [frame(2), frame(3)]}, [0, 0], [0, 1], [0, 0], info)
    assert numbers(ring.gather(index).next_obs["image"]) == [2, 9]


def test_one_bad_environment_writes_nothing_for_any(make_ring):
    ring = make_ring()
    writer = ring.vector_writer(2, "disabled")
    images = [frame(0), frame(1)]
    writer.reset(images)
    with pytest.raises(ValueError, match=r"action .*0\.5 at \[1\]"):
        writer.step([0, 0.5], images, [0, 0])
    with pytest.raises(ValueError, match=r"obs has shape \(1, 16, 16\)"):
        writer.step([0, 0], images[:1], [0, 0])
    writer.step([0, 0], images, [0, 0], [False, True])
    with pytest.raises(ValueError, match="reset"):
        writer.step([0, 0], images, [0, 0])
    assert len(ring) == 2


def test_vector_add_starts_an_episode_where_observations_do_not_join(make_ring):
    ring = make_ring(extras={"value": make_ring().action_space})
    with ring.vector_writer(2, "next_step") as writer:
        writer.add([frame(0), frame(10)], [0, 0], [0, 0], [frame(1), frame(11)], value=[1, 2])
        pairs = [frame(1), frame(20)], [0, 0], [0, 0], [frame(2), frame(21)]
        index = writer.add(*pairs, value=[3, 4], priority=[5, 6])
    batch = ring.gather(index)
    assert (numbers(batch.obs), batch.first.tolist()) == ([1, 20], [False, True])
    assert (batch.value.tolist(), ring.priorities(index).tolist()) == ([3, 4], [5, 6])
    assert ring.stats()["writers"] == 0


def frames(*values):
    return np.stack([frame(value) for value in values])


def test_env_id_writes_a_subset_in_any_order(make_ring):
    ring = make_ring()
    writer = ring.vector_writer(4, "next_step")
    writer.reset(frames(30, 10), env_id=[3, 1])
    first = writer.step([1, 3], frames(11, 31), [0, 0], [True, False], env_id=np.int32([1, 3]))
    writer.reset(frames(20), env_id=[2])
    second = writer.step([3, 2, 1], frames(32, 21, 15), [0, 0, 0], env_id=[3, 2, 1])
    third = writer.add(frames(40), [0], [0], frames(41), env_id=[0])
    assert writer.step([], np.zeros((0, 16, 16), np.uint8), [], env_id=[]).size == 0
    assert second[2] == -1  # an automatic reset
    batch = ring.gather([*first, *second[:2], *third])
    assert numbers(batch.obs) == [10, 30, 31, 20, 40]
    assert numbers(batch.next_obs) == [11, 31, 32, 21, 41]
    assert batch.stream.tolist() == [writer.streams[env] for env in batch.action]


@pytest.mark.parametrize(
    ("env_id", "problem"),
    [
        ([0, 0], "0 twice"),
        ([0, 3], "out of range"),
        ([0, -1], "out of range"),
        ([0, 2**32 + 1], "out of range"),
        ([0.0, 1.0], "numbers"),
        ([0], "shape"),
        ([0, 2], "no episode"),
    ],
)
def test_a_bad_env_id_writes_nothing(make_ring, env_id, problem):
    ring = make_ring()
    writer = ring.vector_writer(3, "disabled")
    writer.reset(frames(1, 2), env_id=[0, 1])
    with pytest.raises((TypeError, ValueError), match=problem):
        writer.step([0, 0], frames(3, 4), [0, 0], env_id=env_id)
    assert len(ring) == 0


def test_a_subset_that_timed_out_is_finished_by_repeating_it(make_ring):
    ring = make_ring(mode="queue", capacity=1)
    writer = ring.vector_writer(3, "disabled", timeout=0)
    writer.reset(frames(0, 10, 20))
    with pytest.raises(TimeoutError):
        writer.step([2, 0], frames(21, 1), [0, 0], env_id=[2, 0])
    with pytest.raises(ValueError, match="other data"):
        writer.step([2, 0], frames(21, 1), [0, 0], env_id=[2, 1])
    with pytest.raises(ValueError, match="before environment 0 was stored"):
        writer.reset(frames(5), env_id=[1])
    ring.clear()
    index = writer.step([2, 0], frames(21, 1), [0, 0], env_id=[2, 0])
    assert (index.tolist(), numbers(ring.gather([1]).obs)) == ([0, 1], [0])


def test_an_extra_named_env_id_stays_an_extra(make_ring):
    ring = make_ring(extras={"env_id": pixring.Array((), "int64")})
    writer = ring.vector_writer(2, "disabled")
    writer.reset(frames(1, 2))
    batch = ring.gather(writer.step([0, 0], frames(3, 4), [0, 0], env_id=[7, 7]))
    assert batch.env_id.tolist() == [7, 7]


@pytest.mark.parametrize("key", ["final_obs", "final_observation", "terminal_observation"])
@pytest.mark.parametrize("final_obs", ["required", "repeat"])
def test_a_final_observation_is_found_under_each_name(make_ring, key, final_obs):
    ring = make_ring()
    writer = ring.vector_writer(3, "same_step", final_obs=final_obs)
    writer.reset(frames(1, 2, 3))
    for info in ({key: [None, frame(9)]}, [{}, {key: frame(9)}]):
        index = writer.step([0, 0], frames(4, 5), [0, 0], [False, True], None, info, env_id=[2, 0])
        assert numbers(ring.gather(index).next_obs) == [4, 9]


def test_the_observation_before_stands_in_for_a_missing_final_one(make_ring):
    space = {"stack": pixring.Array((2, 16, 16), "uint8"), "count": pixring.Array((), "int64")}
    ring = make_ring(space, frame_stack={"stack": 2}, memory="1MiB", streams=100)

    def at(count):
        return {"stack": frames(count - 1, count)[None], "count": [count]}

    required = ring.vector_writer(1, "same_step")
    required.reset(at(1))
    with pytest.raises(ValueError, match="final_obs='repeat'"):
        required.step([0], at(2), [0], [True])
    writer = ring.vector_writer(1, "same_step", final_obs="repeat")
    writer.reset(at(1))
    index = [writer.step([0], at(count), [0], [count % 3 == 0])[0] for count in range(2, 100)]
    batch = ring.gather(index)
    after = [count - (count % 3 == 0) for count in range(2, 100)]
    assert batch.obs["count"].tolist() == list(range(1, 99))
    assert batch.next_obs["count"].tolist() == after
    assert numbers(batch.next_obs["stack"]) == [[count - 1, count] for count in after]
