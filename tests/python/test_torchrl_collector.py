"""pixring.torchrl.Collector. Most tests fork their workers, which saves importing torch in each."""

import gc
import os
import signal
import threading
import time

import pytest
import torch
import torchrl.collectors
from record_support import stacking
from support import exists, python, wait_until
from tensordict import TensorDict
from tensordict.nn import TensorDictModule
from torchrl.data import NonTensor
from torchrl.envs import ExplorationType, GymEnv, ParallelEnv, ToTensorImage, TransformedEnv
from torchrl.modules import ProbabilisticActor, QValueActor
from torchrl.objectives import ClipPPOLoss
from torchrl.objectives.value import GAE
from torchrl_support import assert_same, chase, chases, head

import pixring
from pixring.torchrl import Collector, ReplayBuffer


@pytest.fixture
def collect():
    collectors = []

    def make(env=chase, policy=None, **options):
        options = {"frames_per_batch": 24, "start_method": "fork", **options}
        collectors.append(Collector(env, policy, **options))
        return collectors[-1]

    torch.manual_seed(0)
    yield make
    for collector in collectors:
        collector.shutdown()


def greedy():
    return QValueActor(head(2, "action_value"), in_keys=["image"], action_space="categorical")


def is_running(pid):
    try:
        with open(f"/proc/{pid}/stat") as stat:
            return stat.read().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def without_ids(data):
    return data.exclude("collector")


@pytest.mark.parametrize("make_env", [chase, chases])
def test_batches_equal_those_of_torchrls_collector(collect, make_env):
    policy, options = greedy(), {"frames_per_batch": 120, "total_frames": 240}
    ours = collect(make_env, policy, **options)
    theirs = torchrl.collectors.Collector(make_env, policy, **options)
    assert ours.set_seed(3) == theirs.set_seed(3)
    theirs.reset()
    assert len(ours) == 2
    for got, wanted in zip(ours, theirs, strict=True):
        assert_same(got, wanted)
        assert (got.names, got.device) == (wanted.names, wanted.device)
    assert stacking(ours.ring) == [(4, 0)]


@pytest.mark.parametrize(
    ("cat_results", "shape"), [(None, (2, 3, 4)), (0, (6, 4)), (-1, (3, 8))], ids=str
)
def test_each_worker_has_its_own_rows_and_trajectory_ids(collect, cat_results, shape):
    policy = greedy()
    ours = collect([chases, chases], policy, cat_results=cat_results)
    ours.set_seed(3)
    seed, wanted = 3, []
    for _ in range(2):
        theirs = torchrl.collectors.Collector(chases, policy, frames_per_batch=12)
        seed = theirs.set_seed(seed)
        theirs.reset()
        wanted.append(next(iter(theirs)))
    batch = ours.next()
    assert batch.shape == shape
    joined = torch.stack(wanted) if cat_results is None else torch.cat(wanted, cat_results)
    assert_same(without_ids(batch), without_ids(joined))
    trajectories = sum(part["collector", "traj_ids"].unique().numel() for part in wanted)
    assert batch["collector", "traj_ids"].unique().numel() == trajectories


def test_the_ppo_recipe_runs_from_pixels_in_spawned_workers(collect, monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "osmesa")
    pytest.importorskip("mujoco", reason="the recipe's environment needs it")
    base = GymEnv("InvertedDoublePendulum-v5", from_pixels=True, width=36, height=36)
    env = TransformedEnv(base, ToTensorImage())

    def net(outputs, key):
        layers = torch.nn.Sequential(torch.nn.Flatten(-3), torch.nn.LazyLinear(outputs))
        return TensorDictModule(layers, ["pixels"], [key])

    actor = ProbabilisticActor(
        net(1, "loc"),
        in_keys=["loc"],
        distribution_class=torch.distributions.Normal,
        distribution_kwargs={"scale": 0.5},
        return_log_prob=True,
    )
    critic = net(1, "state_value")
    critic(env.reset())
    collector = collect(
        env, actor, total_frames=48, split_trajs=False, device="cpu", start_method="spawn"
    )
    advantage = GAE(gamma=0.99, lmbda=0.95, value_network=critic)
    loss = ClipPPOLoss(actor, critic, entropy_bonus=False)
    optimizer = torch.optim.SGD(loss.parameters(), 1e-4)
    buffer = ReplayBuffer(24, sampler=torchrl.data.SamplerWithoutReplacement(), batch_size=12)
    for data in collector:
        assert data["pixels"].shape == (24, 3, 36, 36) and data["pixels"].std() > 0
        # No call to update_policy_weights_, as in the recipe, and still every batch is on-policy.
        torch.testing.assert_close(actor(data.select("pixels"))["loc"], data["loc"])
        buffer.extend(advantage(data).reshape(-1))
        for batch in buffer:
            losses = loss(batch)
            optimizer.zero_grad()
            (losses["loss_objective"] + losses["loss_critic"]).backward()
            optimizer.step()
        assert not torch.allclose(actor(data.select("pixels"))["loc"], data["loc"])
    assert buffer.write_count == 48
    env.close()


def test_weights_are_sent_when_asked_in_any_of_torchrls_forms(collect):
    policy, other = greedy(), greedy()
    collector = collect(chase, policy, num_workers=2, update_at_each_batch=False)

    def acts_like(module):
        batch = collector.next()
        values = module(batch.select("image"))["action_value"]
        return torch.allclose(values, batch["action_value"], atol=1e-5)

    assert acts_like(policy)
    next(policy.parameters()).data.neg_()
    assert not acts_like(policy)
    collector.update_policy_weights_()
    assert acts_like(policy)
    for form in (
        lambda m: m,
        lambda m: m.state_dict(),
        TensorDict.from_module,
        torch.nn.DataParallel,
    ):
        next(other.parameters()).data.neg_()
        collector.update_policy_weights_(form(other))
        assert acts_like(other)
    with pytest.raises(ValueError, match="no weights named"):
        collector.update_policy_weights_(torch.nn.Linear(1, 1))
    with pytest.raises(ValueError, match="shape"):
        collector.update_policy_weights_({k: v[:1] for k, v in other.state_dict().items()})
    assert acts_like(other)


def test_a_policy_whose_weights_cannot_be_sent_is_reported(collect):
    module = greedy()
    with pytest.warns(UserWarning, match="not a torch.nn.Module"):
        collector = collect(chase, lambda step: module(step), trust_policy=True)
    assert "action_value" in collector.next()


def test_copies_of_one_env_play_different_episodes(collect):
    env = chase()
    env.set_seed(0)
    batch = collect(env, greedy(), num_workers=2, frames_per_batch=80).next()
    assert not torch.equal(batch[0]["observation"], batch[1]["observation"])


def test_random_frames_come_first_and_go_into_a_replay_buffer(collect):
    always_left = TensorDictModule(lambda step: torch.zeros_like(step), ["time"], ["action"])
    buffer = ReplayBuffer(100)
    options = {"init_random_frames": 24, "total_frames": 48, "replay_buffer": buffer}
    assert list(collect([chase] * 2, always_left, **options)) == [None, None]
    assert buffer[:24]["action"].any() and not buffer[24:]["action"].any()


def test_torchrls_options_for_trajectories_apply(collect):
    options = {"reset_at_each_iter": True, "set_truncated": True, "split_trajs": True}
    postproc = TensorDictModule(lambda reward: reward + 5, [("next", "reward")], ["shifted"])
    collector = collect(exploration_type=ExplorationType.RANDOM, postproc=postproc, **options)
    for _ in range(2):
        batch = collector.next()
        assert batch["collector", "mask"].sum() == 24 and batch["shifted"].min() > 4
        assert not batch["step_count"][:, 0].any()
        assert (batch["next", "done"].sum(1) == 1).all()


def test_a_worker_can_run_a_parallel_env(collect):
    collector = collect(lambda: ParallelEnv(2, chase, mp_start_method="fork"))
    assert collector.next()["image"].shape == (2, 12, 4, 36, 36)


def test_frames_that_do_not_divide_are_rounded_up_with_a_warning(collect):
    with pytest.warns(UserWarning, match="24 frames"):
        collector = collect([chases] * 2, frames_per_batch=20)
    assert collector.next().shape == (2, 3, 4)


def test_a_state_dict_restores_the_count_and_the_policy(collect):
    first = collect(chase, greedy(), total_frames=72)
    first.next()
    second = collect(chase, greedy(), total_frames=72)
    second.load_state_dict(first.state_dict())
    batches = list(second)
    assert len(batches) == 2
    values = first.policy(batches[0].select("image"))["action_value"]
    torch.testing.assert_close(values, batches[0]["action_value"])


def test_a_state_dict_loads_into_another_number_of_workers(collect):
    saved = greedy()
    first = collect(chase, saved, total_frames=48)
    first.next()
    second = collect(chase, policy_factory=[greedy, greedy], num_workers=2, total_frames=48)
    with pytest.warns(UserWarning, match="1 workers, and this collector has 2"):
        second.load_state_dict(first.state_dict())
    [batch] = second
    torch.testing.assert_close(saved(batch.select("image"))["action_value"], batch["action_value"])


def failing_chase(fail, after):
    env, count = chase(), iter(range(10**6))
    step = env.base_env._env.step

    def failing_step(action):
        if next(count) == after:
            fail()
        return step(action)

    env.base_env._env.step = failing_step
    return env


def assert_gone(collector):
    assert not any(map(is_running, collector.pids))
    assert not any(exists(ring.name) for ring in collector._rings)
    with pytest.raises(pixring.Closed):
        next(iter(collector))


@pytest.mark.parametrize("after", [5, 30, 60])
@pytest.mark.parametrize(
    ("fail", "error", "message"),
    [
        (lambda: 1 / 0, RuntimeError, r"(?s)worker 1.*failing_step.*ZeroDivisionError"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), pixring.WriterDied, "worker 1.*signal 9"),
    ],
    ids=["raises", "dies"],
)
def test_a_worker_that_fails_is_named_and_nothing_is_left(collect, fail, error, message, after):
    collector = collect([chase, lambda: failing_chase(fail, after)], frames_per_batch=80)
    with pytest.raises(error, match=message):
        for _ in range(3):
            collector.next()
    assert_gone(collector)


def test_ctrl_c_stops_a_collector_whose_worker_hangs(collect):
    collector = collect(lambda: failing_chase(lambda: time.sleep(600), 30))
    collector.next()
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        collector.next()
    assert_gone(collector)


def test_too_little_memory_for_a_batch_is_an_error_not_a_hang(collect):
    collector = collect(frames_per_batch=320, memory="700KiB", codec="raw")
    with pytest.raises(pixring.Full, match="of a batch's 320 frames"):
        collector.next()
    assert_gone(collector)


def test_shutdown_and_dropping_both_leave_nothing(collect):
    collector = collect(num_workers=2)
    batch = collector.next()
    collector.shutdown()
    assert_gone(collector)
    assert batch["image"].any()

    dropped = Collector(chase, frames_per_batch=4, start_method="fork")
    dropped.next()
    pids, name = dropped.pids, dropped.ring.name
    del dropped
    gc.collect()
    assert not any(map(is_running, pids)) and not exists(name)


def test_workers_end_with_a_learner_that_exits_or_is_killed():
    code = """
import multiprocessing, os, signal
from pixring.torchrl import Collector
from torchrl.envs import PendulumEnv
def learn(killed):
    global collector
    collector = Collector([PendulumEnv] * 2, frames_per_batch=4, start_method="fork")
    collector.next()
    # One write, as two learners share the pipe.
    os.write(1, b"%d %d\\n" % tuple(collector.pids))
    if killed:
        os.kill(os.getpid(), signal.SIGKILL)
multiprocessing.get_context("fork").Process(target=learn, args=(True,)).start()
learn(False)
"""
    with python(code) as process:
        lines = [line.split() for line in process.stdout]
        assert process.wait() == 0
    pids = [pid for line in lines if all(map(str.isdigit, line)) for pid in line]
    assert len(pids) == 4
    wait_until(lambda: not any(map(is_running, pids)))


def env_with_text():
    env = GymEnv("CartPole-v1")
    spec = env.observation_spec.clone()
    spec["mission"] = NonTensor(example_data="text")
    env.observation_spec = spec
    return env


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"env": "CartPole-v1"}, "create_env_fn"),
        ({"env": lambda: 5}, "not a TorchRL environment"),
        ({"env": [chase, chases]}, "batch sizes"),
        ({"env": [chase], "num_workers": 2}, "2 workers"),
        ({"env": env_with_text}, "'mission'"),
        ({"frames_per_batch": 0}, "frames_per_batch"),
        ({"preemptive_threshold": 0.5}, "preemptive_threshold"),
        ({"env": torchrl.envs.PendulumEnv, "set_truncated": True}, "set_truncated"),
        ({"sync": False}, "sync"),
        ({"cat_results": 1}, "cat_results"),
        ({"codec": "jpeg"}, "codec"),
        ({"policy_factory": threading.Lock().acquire, "start_method": "spawn"}, "cannot be sent"),
    ],
)
def test_what_cannot_be_served_is_refused_at_construction(collect, options, named):
    with pytest.raises((TypeError, ValueError, RuntimeError), match=named):
        collect(**options)
