"""Environments that observe and act in text, and a real Minigrid one from end to end."""

import numpy as np
import pytest
from support import wait_until

import pixring

gymnasium = pytest.importorskip("gymnasium")

from gymnasium import spaces  # noqa: E402
from gymnasium.utils.env_checker import data_equivalence  # noqa: E402
from gymnasium.vector import SyncVectorEnv  # noqa: E402

from pixring.gymnasium import Play, Record, VectorEnv  # noqa: E402

WORD = spaces.Text(12, min_length=0, charset="aé赤")


class Echo(gymnasium.Env):
    """It observes what it was told, and ends at random."""

    observation_space = spaces.Dict(heard=WORD, count=spaces.Discrete(99))
    action_space = WORD

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return {"heard": "", "count": 0}, {}

    def step(self, action):
        assert type(action) is str
        ends = bool(self.np_random.random() < 0.3)
        return {"heard": action, "count": len(action)}, 0.0, ends, False, {"said": action[:1]}


@pytest.fixture
def ring(make_ring):
    return make_ring(Echo.observation_space, WORD, extras={"said": pixring.Text(30)})


def assert_echoes(ring):
    batch = ring.gather(ring.indices())
    assert len(set(batch.action)) > 5 and (batch.next_obs["heard"] == batch.action).all()
    assert batch.said.tolist() == [action[:1] for action in batch.action]
    assert [len(text) for text in batch.obs["heard"]] == batch.obs["count"].tolist()


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
@pytest.mark.parametrize("options", [{}, {"max_restarts": 1}])
def test_a_vector_env_gives_what_gymnasiums_does(ring, mode, options):
    assert ring.action_space == pixring.Text(36)
    stock = SyncVectorEnv([Echo] * 3, autoreset_mode=mode)
    stock.action_space.seed(0)
    with VectorEnv([Echo] * 3, workers=1, autoreset_mode=mode, ring=ring, **options) as envs:
        assert data_equivalence(envs.reset(seed=0), stock.reset(seed=0))
        for _ in range(12):
            actions = stock.action_space.sample()
            got, expected = envs.step(actions), stock.step(actions)
            assert data_equivalence(got[:4], expected[:4])
            finals = (each[4].get("final_obs", np.empty(0)).tolist() for each in (got, expected))
            assert next(finals) == next(finals)
        with pytest.raises(ValueError, match="action holds 36 bytes"):
            envs.step(["a" * 37] * 3)
    assert_echoes(ring)


def test_a_vector_env_with_a_device_leaves_text_as_it_is(make_ring):
    torch = pytest.importorskip("torch")
    ring = make_ring(Echo.observation_space, pixring.Text(99))
    with VectorEnv([Echo] * 2, workers=1, device="cpu", ring=ring) as envs:
        envs.reset(seed=0)
        obs = envs.step(np.array(["é", "a"]))[0]
        assert obs["heard"] == ("é", "a") and torch.is_tensor(obs["count"])
        assert envs.single_observation_space["heard"] == WORD
    assert ring.gather([0, 1]).action.tolist() == ["é", "a"]


@pytest.mark.parametrize(
    "make",
    [
        Echo,
        lambda: SyncVectorEnv([Echo] * 2, autoreset_mode="SameStep"),
        lambda: VectorEnv([Echo] * 2, workers=1),
    ],
)
def test_record_stores_text(ring, make):
    env = Record(make(), ring)
    env.action_space.seed(0)
    env.reset(seed=0)
    for _ in range(20):
        if env.step(env.action_space.sample())[2] is True:
            env.reset()
    env.close()
    assert_echoes(ring)


def longer(obs):
    assert obs["heard"].dtype == object
    return [(heard + "é")[:12] for heard in obs["heard"]]


@pytest.mark.parametrize("policy", [None, longer, "server"])
def test_play_acts_in_text(make_ring, policy):
    extras = {"said": pixring.Text(30)}
    ring = make_ring(Echo.observation_space, WORD, extras=extras, mode="queue", capacity=300)
    with pixring.Collectors(ring, Play(Echo, policy, envs=2, seed=0), 1):
        if policy == "server":
            server = ring.server(2, timeout=60)
            while len(ring) < 250:
                request = next(server)
                request.reply(longer(request.obs))
        wait_until(lambda: len(ring) >= 250, 60)
        assert_echoes(ring)


def test_a_ring_with_numbers_in_place_of_text_is_refused(make_ring):
    ring = make_ring(Echo.observation_space)
    with pytest.raises(ValueError, match=r"action is Text\(36\) in the environment"):
        Record(Echo(), ring)


def make_minigrid():
    return gymnasium.make("minigrid:MiniGrid-Fetch-5x5-N2-v0", max_steps=8)


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore:.*steps are left out")
def test_minigrid_goes_through_a_vector_env_a_ring_and_minari(make_ring, tmp_path):
    pytest.importorskip("minigrid")
    pytest.importorskip("minari")
    from pixring.datasets import from_minari, to_minari

    stock = SyncVectorEnv([make_minigrid] * 2)
    ring = make_ring(stock.single_observation_space, stock.single_action_space)
    stock.action_space.seed(0)
    missions = set()
    with VectorEnv([make_minigrid] * 2, workers=1, ring=ring) as envs:
        assert data_equivalence(envs.reset(seed=0), stock.reset(seed=0))
        for _ in range(40):
            actions = stock.action_space.sample()
            step = envs.step(actions)
            assert data_equivalence(step, stock.step(actions))
            missions.update(step[0]["mission"])
    assert len(missions) > 4 and set(ring.gather(ring.indices()).obs["mission"]) <= missions

    episodes = list(ring.episodes())
    dataset = to_minari(ring, tmp_path / "fetch-v0")
    for exported, episode in zip(dataset, episodes, strict=True):
        told = exported.observations["mission"]
        assert told == [*episode.obs["mission"], episode.last_obs["mission"].item()]
        assert told[0] in dataset.observation_space["mission"]
    with from_minari(tmp_path / "fetch-v0") as again:
        assert again.observation_space == ring.observation_space
        for imported, episode in zip(again.episodes(), episodes, strict=True):
            for key, values in episode.next_obs.items():
                np.testing.assert_array_equal(imported.next_obs[key], values)
