"""pixring.sb3.VecEnv against DummyVecEnv."""

import copy

import numpy as np
import pytest

pytest.importorskip("stable_baselines3")

from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
from vector_env_support import SPACES, Noise, assert_same, flat, row_of, stored_transitions

from pixring.sb3 import VecEnv

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")

# SB3 takes only flat dicts, and no nested actions.
KINDS = [
    SPACES[0],
    SPACES[1],
    (type(SPACES[2][0])({"z": SPACES[0][0], "a": SPACES[1][1]}), SPACES[3][1][0]),
]


@pytest.mark.parametrize("seed", range(6))
def test_it_returns_what_dummy_vec_env_does_and_stores_just_that(make_ring, seed):
    random = np.random.default_rng(seed)
    count, spaces = int(random.integers(1, 7)), KINDS[seed % len(KINDS)]

    class FreshInfos(Noise):
        """DummyVecEnv writes to an info, and keeps it past the reset."""

        def _inform(self, **always):
            return dict(super()._inform(**always))

    makers = [lambda: FreshInfos(*copy.deepcopy(spaces))] * count
    ring, steps = make_ring(*spaces), [[] for _ in range(count)]
    ours = VecEnv(makers, "fork", workers=int(random.integers(1, 4)), ring=ring)
    theirs = DummyVecEnv(makers)
    ours.action_space.seed(seed)
    for step in range(80):
        if step == 0 or random.random() < 0.05:
            for envs in (ours, theirs):
                if step % 2 == 0:
                    envs.seed(seed + step)
                    envs.set_options([{"level": step} if env else {} for env in range(count)])
            obs = ours.reset()
            assert_same(obs, theirs.reset())
        actions = np.stack([ours.action_space.sample() for _ in range(count)])
        before, (obs, reward, done, infos) = obs, ours.step(actions)
        expected = theirs.step(actions)
        for info in expected[3]:
            info["TimeLimit.truncated"] = bool(info["TimeLimit.truncated"])
        assert_same((obs, reward, done, infos), expected)
        assert_same(ours.reset_infos, theirs.reset_infos)
        for env, info in enumerate(infos):
            after = info["terminal_observation"] if done[env] else row_of(obs, env)
            steps[env].append(flat((row_of(before, env), actions[env], reward[env], after)))
    ours.close()
    assert [[step[:4] for step in stream] for stream in stored_transitions(ring)] == sorted(steps)


def test_it_is_a_vec_env_cls_and_answers_as_dummy_vec_env_does():
    options = {"vec_env_cls": VecEnv, "vec_env_kwargs": {"start_method": "fork", "workers": 2}}
    ours, theirs = make_vec_env(Noise, 3, seed=1, **options), make_vec_env(Noise, 3, seed=1)
    for ask in [
        lambda envs: envs.reset(),
        lambda envs: envs.set_attr("mark", 5, indices=[2, 0]),
        lambda envs: envs.get_attr("mark", indices=[-1, 0]),
        lambda envs: (envs.has_attr("mark"), envs.has_attr("level")),
        lambda envs: envs.env_method("scaled", 2, plus=3, indices=1),
        lambda envs: (envs.env_is_wrapped(Monitor), envs.env_is_wrapped(VecNormalize)),
        lambda envs: (envs.render(), envs.render_mode, envs.metadata),
    ]:
        assert_same(ask(ours), ask(theirs))
    with pytest.raises(AttributeError, match="mark"):
        ours.get_attr("mark")
    infos = [info for _ in range(30) for info in ours.step(np.zeros(3, int))[3]]
    assert all("t" in info["episode"] for info in infos if "terminal_observation" in info)
    ours.close()
