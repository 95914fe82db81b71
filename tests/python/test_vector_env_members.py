"""Every argument and member of AsyncVectorEnv and SubprocVecEnv, as introspection finds them."""

import contextlib
import functools
import inspect
import multiprocessing
import time

import numpy as np
import pytest

import pixring

gymnasium = pytest.importorskip("gymnasium")

from gymnasium import spaces  # noqa: E402
from gymnasium.vector import AsyncVectorEnv  # noqa: E402
from vector_env_support import SPACES, WAIT, Noise, Obedient, assert_same  # noqa: E402

from pixring.gymnasium import VectorEnv  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")

# Their own plumbing, which ours does not have. `pids` has the processes.
PLUMBING = {"parent_pipes", "error_queue", "processes", "remotes", "work_remotes"}


@contextlib.contextmanager
def both(makers, **options):
    with (
        contextlib.closing(AsyncVectorEnv(makers, context="fork", **options)) as theirs,
        VectorEnv(makers, context="fork", **options) as ours,
    ):
        yield ours, theirs


def assert_has_members(ours, theirs):
    names = {name for name in dir(theirs) if not name.startswith("_")} - PLUMBING
    assert names - set(dir(ours)) == set()
    for name in (*names, "__init__"):
        if inspect.isfunction(getattr(type(theirs), name, None)):
            own, wanted = (inspect.signature(getattr(e, name)).parameters for e in (ours, theirs))
            named = [n for n, each in wanted.items() if each.kind == each.POSITIONAL_OR_KEYWORD]
            assert list(own)[: len(named)] == named, name
            assert {n for n, each in wanted.items() if each.kind == each.KEYWORD_ONLY} <= set(own)


def test_it_has_every_member_and_parameter_of_async_vector_env():
    with both([Noise] * 2) as (ours, theirs):
        assert_has_members(ours, theirs)
        for name, value in vars(theirs).items():
            if not name.startswith("_") and name not in {*PLUMBING, "observations"}:
                assert getattr(ours, name) == value, name


@pytest.mark.parametrize(
    "options",
    [{}, {"shared_memory": False}, {"copy": False}, {"daemon": False}, {"max_concurrency": 1}],
)
def test_the_halves_of_each_call_give_what_async_vector_envs_do(options):
    if not options.keys() <= inspect.signature(AsyncVectorEnv).parameters.keys():
        pytest.skip("this Gymnasium lacks the option")
    with both([functools.partial(Noise, ending=0)] * 2, **options) as (ours, theirs):
        for start, wait in [
            (lambda envs: envs.reset_async(3, {"level": 2}), "reset_wait"),
            (lambda envs: envs.step_async(np.array([1, 2])), "step_wait"),
            (lambda envs: envs.call_async("scaled", 2, plus=1), "call_wait"),
        ]:
            for envs in (ours, theirs):
                with pytest.raises(gymnasium.error.NoAsyncCallError):
                    getattr(envs, wait)()
                start(envs)
            assert_same(getattr(ours, wait)(timeout=60), getattr(theirs, wait)(timeout=60))
        assert_same(ours.observations, theirs.observations)


def test_a_wait_can_time_out_and_a_close_can_terminate():
    gate, closed = (multiprocessing.get_context("fork").Semaphore(0) for _ in "ab")
    envs = VectorEnv([lambda: Obedient(gate, closed)], context="fork")
    envs.reset()
    envs.step_async([WAIT])
    with pytest.raises(multiprocessing.TimeoutError):
        envs.step_wait(0.01)
    gate.release()
    assert envs.step_wait()[1].tolist() == [1]
    envs.step_async([WAIT])
    envs.close(terminate=True)
    assert envs.closed and closed.get_value() == 0


def test_max_concurrency_bounds_the_envs_that_step_at_once():
    inside = multiprocessing.get_context("fork").Semaphore(2)

    class Counted(Obedient):
        def step(self, action):
            assert inside.acquire(False)
            time.sleep(0.02)
            inside.release()
            return super().step(action)

    with VectorEnv([Counted] * 6, context="fork", max_concurrency=2) as envs:
        envs.reset()
        assert envs.step([0] * 6)[1].tolist() == [1] * 6


def test_observation_spaces_may_differ_in_their_bounds():
    makers = [functools.partial(Noise, spaces.Box(0, high, (3,))) for high in (1, 2)]
    given = spaces.Box(0, 2, (2, 3)), spaces.Box(0, 2, (3,))
    for mode in ("different", given):
        with both(makers, observation_mode=mode) as (ours, theirs):
            assert ours.observation_space == theirs.observation_space
            assert ours.single_observation_space == theirs.single_observation_space
            assert_same(ours.reset(seed=1)[0], theirs.reset(seed=1)[0])
    with pytest.raises(ValueError, match="observation_space of environment 1"):
        VectorEnv([*makers[:1], Noise], context="fork", observation_mode="different")
    with pytest.raises(TypeError, match="worker cannot be replaced"):
        VectorEnv(makers, worker=print)


def test_observations_and_actions_may_be_as_loose_as_gymnasium_lets_them():
    class Loose(Obedient):
        observation_space = spaces.Dict(eye=spaces.Box(0, 255, (16, 16, 1), np.uint8))

        def _frame(self):
            return {"eye": super()._frame()[::-1].astype(np.int64), "debug": "not in the space"}

    with both([Loose] * 2) as (ours, theirs):
        assert_same(ours.reset(), theirs.reset())
        assert_same(ours.step((0, 0)), theirs.step((0, 0)))


def test_the_vec_env_has_every_member_and_parameter_of_subproc_vec_env():
    vec_env = pytest.importorskip("stable_baselines3.common.vec_env")
    with (
        contextlib.closing(vec_env.SubprocVecEnv([Noise], "fork")) as theirs,
        contextlib.closing(pixring.sb3.VecEnv([Noise], "fork")) as ours,
    ):
        assert_has_members(ours, theirs)
        for envs in (ours, theirs):
            envs.reset()
            envs.step_async(np.array([0]))
            assert envs.waiting and envs.step_wait() and not envs.waiting
    assert ours.closed and theirs.closed


@pytest.mark.parametrize(
    "action_space", [spaces.Tuple([spaces.Discrete(5)] * 2), SPACES[2][1], SPACES[3][1]]
)
def test_the_vec_env_takes_a_nested_action_for_each_env(action_space):
    vec_env = pytest.importorskip("stable_baselines3.common.vec_env")
    makers = [functools.partial(Noise, action_space=action_space, ending=0)] * 2
    action_space.seed(0)
    actions = [[action_space.sample() for _ in makers] for _ in range(5)]
    rewards = []
    for envs in (pixring.sb3.VecEnv(makers, "fork"), vec_env.DummyVecEnv(makers)):
        with contextlib.closing(envs):
            envs.seed(0)
            envs.reset()
            rewards.append([envs.step(each)[1].tolist() for each in actions])
    assert rewards[0] == rewards[1]
