"""pixring.gymnasium.VectorEnv against SyncVectorEnv, and against what its ring holds."""

import copy
import functools
import multiprocessing
import time

import numpy as np
import pytest
from support import numbers

import pixring

gymnasium = pytest.importorskip("gymnasium")

from gymnasium.vector import AutoresetMode, SyncVectorEnv  # noqa: E402
from vector_env_support import (  # noqa: E402
    END,
    PICTURE,
    SPACES,
    STACK,
    WAIT,
    Noise,
    Obedient,
    assert_same,
    flat,
    row_of,
    stored_transitions,
)

from pixring.gymnasium import VectorEnv  # noqa: E402

# Forked workers start in milliseconds. The default method has a test of its own.
forked = functools.partial(VectorEnv, start_method="fork")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def noise(count, spaces=SPACES[0], **options):
    return [lambda: Noise(*copy.deepcopy(spaces), **options)] * count


class Witness:
    """The transitions that a caller can tell from what a vector env returns."""

    def __init__(self, count, mode):
        self.mode, self.steps = mode, [[] for _ in range(count)]
        self.obs, self.ended = [None] * count, [False] * count

    def reset(self, env, obs):
        self.obs[env], self.ended[env] = obs, False

    def step(self, env, action, result, row):
        obs, reward, terminated, truncated = row_of(result[:4], row)
        if self.ended[env] and self.mode == AutoresetMode.NEXT_STEP:
            return self.reset(env, obs)
        self.ended[env] = terminated or truncated
        is_reset = self.ended[env] and self.mode == AutoresetMode.SAME_STEP
        after = result[4]["final_obs"][row] if is_reset else obs
        step = self.obs[env], action, np.float32(reward), after, terminated, truncated
        self.steps[env].append(flat(step))
        self.obs[env] = obs


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("seed", range(8))
def test_it_returns_what_sync_vector_env_does_and_stores_just_that(make_ring, mode, seed):
    random = np.random.default_rng([seed, list(AutoresetMode).index(mode)])
    count, spaces = int(random.integers(1, 8)), SPACES[seed % len(SPACES)]
    stacking = {"frame_stack": 4} if spaces[0] == STACK and random.integers(2) else {}
    codec = random.choice(["delta", "raw", "zstd", "packed", "auto"])
    # Every other run has a private ring, whose few small blocks are reused all the time.
    ring = make_ring(*spaces, codec=str(codec), **stacking) if seed >= 4 else None
    theirs = SyncVectorEnv(noise(count, spaces), autoreset_mode=mode)
    options = {"workers": int(random.integers(1, 4)), "ring": ring, **stacking}
    witness = Witness(count, mode)
    with forked(noise(count, spaces), autoreset_mode=mode, **options) as ours:
        for name in ("observation_space", "action_space", "metadata", "render_mode", "num_envs"):
            assert getattr(ours, name) == getattr(theirs, name)
        held = []

        def reset(seed, mask=None, **options):
            options |= {} if mask is None else {"reset_mask": mask}
            result = ours.reset(seed=seed, options=options or None)
            held.append((result, theirs.reset(seed=seed, options=dict(options) or None)))
            for env in range(count) if mask is None else np.flatnonzero(mask):
                witness.reset(env, row_of(result[0], env))

        reset(seed)
        ours.action_space.seed(seed)
        for step in range(80):
            actions = ours.action_space.sample()
            result = ours.step(actions)
            held.append((result, copy.deepcopy(theirs.step(actions))))
            for env in range(count):
                witness.step(env, row_of(actions, env), result, env)
            ended, chance = result[2] | result[3], random.random()
            if ended.any() and (mode == AutoresetMode.DISABLED or chance < 0.1):
                reset(None, ended)
            elif chance < 0.05:
                reset([step if env % 2 else None for env in range(count)], level=step)
    for position, pair in enumerate(held):  # last, because observations stay valid while held
        assert_same(*pair, f"call {position}")
    if ring is not None:
        assert stored_transitions(ring) == sorted(witness.steps)


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
@pytest.mark.parametrize(("count", "batch_size", "workers"), [(6, 2, 3), (7, 3, 2), (4, 1, 1)])
def test_first_ready_gives_each_env_its_own_story(make_ring, mode, count, batch_size, workers):
    ring = make_ring(*SPACES[2])
    twins = [SyncVectorEnv(noise(1, SPACES[2]), autoreset_mode=mode) for _ in range(count)]
    witness, sent = Witness(count, mode), {}
    options = {"batch_size": batch_size, "workers": workers, "autoreset_mode": mode}
    with forked(noise(count, SPACES[2]), ring=ring, **options) as envs:

        def receive():
            result = envs.recv()
            for row, env in enumerate(result[4]["env_id"].tolist()):
                if witness.obs[env] is None:
                    expected = (twins[env].reset(seed=5 + env)[0],)
                    witness.reset(env, row_of(result[0], row))
                else:
                    witness.step(env, row_of(sent[env], 0), result, row)
                    expected = twins[env].step(sent.pop(env))[:4]
                assert_same(row_of(result[: len(expected)], row), row_of(expected, 0))
            return result[4]["env_id"]

        def send(env_id):
            actions = row_of(envs.action_space.sample(), slice(len(env_id)))
            envs.send(actions, env_id)
            sent.update({env: row_of(actions, [row]) for row, env in enumerate(env_id)})

        envs.async_reset(seed=5)
        for _ in range(60):
            send(receive()[::-1].tolist())
        idle = [env for _ in range(count // batch_size) for env in receive().tolist()]
        if sent:
            send(idle[: batch_size - len(sent)])
            receive()
    assert all(witness.steps)
    assert stored_transitions(ring) == sorted(witness.steps)


def test_the_others_go_on_while_one_env_is_slow():
    gate = multiprocessing.get_context("fork").Semaphore(0)
    with forked([lambda: Obedient(gate)] * 3, workers=3, batch_size=1) as envs:
        envs.async_reset()
        assert sorted(envs.recv()[4]["env_id"][0] for _ in range(3)) == [0, 1, 2]
        envs.send([WAIT, 0], [1, 2])
        for count in range(11, 20):
            obs, *_, info = envs.recv() if count == 11 else envs.step([0])
            assert (numbers(obs), info["env_id"].tolist()) == ([count], [2])
        gate.release()
        assert envs.recv()[4]["env_id"].tolist() == [1]


def test_spawned_workers_take_lambdas_and_answer_calls():
    theirs = SyncVectorEnv(noise(3))
    with VectorEnv([lambda: Noise()] * 3, workers=2) as ours:
        assert isinstance(ours, gymnasium.vector.VectorEnv)
        for envs in (ours, theirs):
            envs.reset(seed=3)
            envs.set_attr("level", [4, 5, 6])
        assert ours.call("scaled", 2, plus=1) == (9, 11, 13)
        assert ours.get_attr("level") == (4, 5, 6)
        assert ours.np_random_seed == (3, 4, 5)
        assert_same(ours.render(), theirs.render())
        with pytest.raises(AttributeError, match="missing"):
            ours.call("missing")
        with pytest.raises(TypeError, match="generator"):
            ours.set_attr("level", (number for number in ()))
        ours.set_attr("level", 1)
        assert ours.get_attr("level") == (1, 1, 1)
        assert_same(ours.step([0, 1, 2]), theirs.step(np.arange(3)))


def test_image_options_apply_to_final_observations_and_spaces_too():
    makers = noise(3, (PICTURE, SPACES[0][1]), ending=2)
    options = {"image_dtype": "float32", "channels_first": True, "autoreset_mode": "SameStep"}
    theirs = SyncVectorEnv(makers, autoreset_mode=AutoresetMode.SAME_STEP)
    with forked(makers, **options) as ours:
        assert ours.single_observation_space == gymnasium.spaces.Box(0, 1, (3, 16, 16))
        ours.reset(seed=0), theirs.reset(seed=0)
        got, expected = ours.step([0, 1, 2]), theirs.step(np.arange(3))
    for images, stored in [(got[0], expected[0]), (got[4]["final_obs"], expected[4]["final_obs"])]:
        np.testing.assert_allclose(
            np.stack(images), np.moveaxis(np.stack(stored), 3, 1) / 255, 1e-6
        )


def test_a_device_gives_tensors_and_takes_them():
    torch = pytest.importorskip("torch")
    with forked([Obedient] * 2, device="cpu", normalize=(0.5, 0.25)) as envs:
        assert envs.single_observation_space == gymnasium.spaces.Box(-np.inf, np.inf, (16, 16))
        envs.reset()
        obs = envs.step(torch.zeros(2, dtype=torch.int64))[0]
    assert torch.allclose(obs, torch.full((2, 16, 16), (11 / 255 - 0.5) / 0.25))


def test_a_queue_gets_the_extras_and_the_version_with_each_step(make_ring):
    extras = {"logp": pixring.Array((), "float32")}
    ring = make_ring(mode="queue", capacity=8, extras=extras)
    with forked([Obedient] * 2, ring=ring, workers=1, autoreset_mode="same_step") as envs:
        rollouts = ring.rollouts(2, 4, per_stream=True, release="manual")
        envs.reset()
        for version in range(1, 200):
            ring.version = version
            for step in range(4):
                info = envs.step([0, END * (step == 3)], logp=[step, -step])[4]
            batch = next(rollouts)
            rollouts.release()
            assert batch.logp.tolist() == [[0, 1, 2, 3], [0, -1, -2, -3]]
            assert (batch.version == version).all()
            assert numbers(batch.obs[1]) == [10, 11, 12, 13]
            assert numbers(info["final_obs"][1]) == 14
        with pytest.raises(
            pixring.WriterDied, match='"logp" has no value'
        ):  # nor is it in the info
            envs.step([0, 0])


def test_a_mutable_extra_may_be_left_out_of_a_step(make_ring):
    ring = make_ring(extras={"half": pixring.Array((), "bfloat16")}, mutable=["half", "reward"])
    with forked([Obedient], ring=ring) as envs:
        envs.reset()
        rewards = [envs.step([0], **extras)[1][0] for extras in ({"half": [1.5]}, {})]
    batch = ring.gather([0, 1], fields=["half", "reward"], device="cpu")
    assert (batch.half.tolist(), batch.reward.tolist()) == ([1.5, 0], rewards)


def test_two_vector_envs_and_a_server_share_a_ring(make_ring):
    ring = make_ring()
    with forked([Obedient], ring=ring) as one, forked([Obedient], ring=ring) as two, ring.server(1):
        one.reset(), two.reset(), one.step([0])
        ring.clear()
        assert [numbers(envs.step([0])[0]) for envs in (one, two)] == [[12], [11]]
    assert len(ring) == 2


def test_observations_are_not_copied_and_stay_valid_in_a_fork():
    context = multiprocessing.get_context("fork")
    stepped = context.Event()

    def look():
        assert stepped.wait(60) and numbers(obs) == [11]

    with forked([Obedient]) as envs:
        envs.reset()
        assert len({envs.step([END])[0].ctypes.data for _ in range(6)}) == 1
        obs = envs.step([0])[0]
        child = context.Process(target=look)
        child.start()
        obs = None
        assert [numbers(envs.step([0])[0]) for _ in range(3)] == [[12], [13], [14]]
        stepped.set()
        child.join(60)
    assert child.exitcode == 0


def test_changing_an_observation_changes_no_later_one():
    with forked([Obedient] * 2) as envs:
        envs.reset()
        envs.step([0, 0])[0].fill(0)
        assert numbers(envs.reset(options={"reset_mask": np.array([True, False])})[0]) == [10, 11]


def test_stats_say_where_the_time_goes():
    class Slow(Obedient):
        def step(self, action):
            time.sleep(0.1)
            return super().step(action)

    with forked([Obedient, Obedient, Slow], workers=2) as envs:
        assert envs.stats()["slowest_env"] is None
        envs.reset()
        for _ in range(3):
            envs.step([0] * 3)
        stats = envs.stats()
    quick, slow = stats["workers"]
    assert (quick["envs"], quick["steps"], slow["envs"], slow["steps"]) == ([0], 3, [1, 2], 6)
    assert stats["slowest_env"] == 2 and stats["slowest_env_seconds"] >= 0.1
    assert slow["env_seconds"] >= 0.3
    assert min(quick["wait_seconds"], slow["write_seconds"], stats["learner_wait_seconds"]) > 0
