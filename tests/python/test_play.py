"""pixring.gymnasium.Play: in this process where it can be, and in forked collectors for faults."""

import contextlib
import ctypes
import functools
import os
import re
import signal
import time

import numpy as np
import pytest
from support import NUMBER, in_thread, wait_until

import pixring

gym = pytest.importorskip("gymnasium")

from play_support import Walk  # noqa: E402

Play = pixring.gymnasium.Play

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


@pytest.fixture
def queue(make_ring):
    def make(env=Walk, **options):
        return make_ring(env.observation_space, env.action_space, mode="queue", **options)

    return make


@contextlib.contextmanager
def playing(ring, *arguments, **options):
    ended = in_thread(Play(*arguments, **options), ring)
    try:
        yield
    finally:
        ring.shutdown()
        with pytest.raises(pixring.Closed):
            ended.result(60)


def rollouts(ring, envs, length, *extras):
    fields = ["obs", "action", "reward", "next_obs", "terminated", "truncated", "version", *extras]
    return ring.rollouts(envs, length, per_stream=True, fields=fields, timeout=60)


def test_the_ring_holds_what_each_env_did_and_the_policy_saw(queue):
    seen = []

    def policy(obs):
        seen.append(obs)
        return obs["at"][:, 0] + [10, 20], {"logp": -obs["at"][:, 0].astype(float)}

    ring = queue(capacity=12, extras={"logp": pixring.Array((), "float32"), "episode": NUMBER})
    closed = Walk.closed
    with playing(ring, Walk, policy, envs=2):
        batch = next(rollouts(ring, 2, 6, "logp", "episode"))
    assert Walk.closed == closed + 2
    assert batch.action.tolist() == [[10, 11, 12] * 2, [20, 21, 22] * 2]
    assert (batch.next_obs["at"][..., 1] == batch.action).all()
    assert (batch.reward == batch.action / 2).all()
    assert (np.stack([obs["at"] for obs in seen[:6]], 1) == batch.obs["at"]).all()
    for name, row in [
        ("logp", [0, -1, -2] * 2),
        ("episode", [1, 1, 1, 2, 2, 2]),
        ("terminated", [0, 0, 1, 0, 0, 0]),
        ("truncated", [0, 0, 0, 0, 0, 1]),
    ]:
        assert batch[name].tolist() == [row] * 2


def test_seeds_repeat_and_differ_by_rank_worker_env_and_restart(queue, monkeypatch):
    def start(seed, rank=0, restarts=0, of_torchrun=0):
        monkeypatch.setenv("RANK", str(of_torchrun))
        monkeypatch.setenv("PIXRING_RANK", str(rank))
        monkeypatch.setenv("PIXRING_RESTARTS", str(restarts))
        ring = queue(capacity=16)
        with playing(ring, Walk, envs=2, seed=seed):
            batch = next(rollouts(ring, 2, 8))
        return batch.obs["seed"][:, 0].tolist(), list(map(tuple, batch.action.tolist()))

    runs = [start(0), start(1), start(0, 1), start(0, 0, 1), start(None), start(None)]
    runs.append(start(0, of_torchrun=1))
    assert runs[0] == start(0)
    for part in (0, 1):
        assert len({each for run in runs for each in run[part]}) == 14


def test_the_server_chooses_actions_and_extras(queue):
    ring = queue(capacity=100, extras={"value": NUMBER})
    with playing(ring, Walk, "server", envs=2):
        for request in ring.server(2, timeout=60):
            request.reply(request.obs["at"][:, 0] + 50, value=request.obs["at"][:, 0])
            if len(ring) >= 8:
                break
        batch = next(rollouts(ring, 2, 4, "value"))
    assert batch.action.tolist() == (batch.value + 50).tolist() == [[50, 51, 52, 50]] * 2


@pytest.mark.parametrize(("envs", "batch_size"), [(1, 1), (5, 2), (5, 5), (6, 3), (6, 8)])
def test_each_env_takes_its_own_reply_however_the_server_batches(queue, envs, batch_size):
    ring = queue(capacity=1000)
    with playing(ring, Walk, "server", envs=envs):
        for request in ring.server(batch_size, timeout=60):
            request.reply((request.obs["seed"] + request.obs["at"][:, 0]) % 100)
            if len(ring) >= 8 * envs:
                break
        batch = next(rollouts(ring, envs, 6))
    assert batch.action.tolist() == ((batch.obs["seed"] + batch.obs["at"][..., 0]) % 100).tolist()


def test_half_of_the_envs_step_while_the_server_holds_the_others(queue):
    ring = queue(capacity=100)
    with playing(ring, Walk, "server", envs=4):
        wait_until(lambda: ring.stats()["writers_waiting"])
        requests = ring.server(2, timeout=60)
        next(requests).reply([1, 1])
        assert next(ring.rollouts(2, 1, timeout=60)).action.tolist() == [[1], [1]]


@pytest.mark.parametrize("kind", ["module", "method", "shared"])
def test_a_module_gets_tensors_and_pulls_weights_that_stamp_its_steps(queue, kind):
    torch = pytest.importorskip("torch")

    class Constant(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.action = torch.nn.Parameter(torch.tensor(7.0))

        def forward(self, obs):
            assert obs["at"].dtype == torch.uint8 and not torch.is_grad_enabled()
            return self.action.expand(len(obs["at"]))

    ring, model = queue(capacity=2), Constant()
    policy = model.forward if kind == "method" else model
    learners = (model.share_memory() if kind == "shared" else model).action.data
    with playing(ring, Walk, policy):
        batches = rollouts(ring, 1, 1)
        for version in range(3):
            for batch in batches:
                assert batch.action.item() == 7 + batch.version.item()
                if batch.version.item() == version:
                    break
            ring.publish({"action": torch.tensor(8.0 + version)})
    assert (learners.item() == 7) == (kind == "shared")


def constant(action):
    torch = pytest.importorskip("torch")
    model = torch.nn.Sequential(torch.nn.Linear(1, 1), torch.nn.Dropout(1.0))
    model.load_state_dict({"0.weight": torch.zeros(1, 1), "0.bias": torch.tensor([action])})
    return model


def act_with(model, obs):
    return model(model[0].weight.new_zeros(len(obs["at"]), 1))[:, 0]


class Agent:
    """A plain object, with more models than it acts with."""

    def __init__(self, model):
        self.target, self.online = constant(1.0), model

    def _scores(self, obs):
        return act_with(self.online, obs)

    def __call__(self, obs):
        return self._scores(obs)


def by_arrays(model):
    weights = {name: value.numpy().copy() for name, value in model.state_dict().items()}
    return lambda obs: weights["0.bias"]


def by_part(model):
    agent = pytest.importorskip("torch").nn.ModuleDict({"critic": constant(1.0), "actor": model})
    return lambda obs: act_with(agent.actor, obs)


online = {"0.weight": np.zeros((1, 1)), "0.bias": np.zeros(1)}  # no Agent uses this one
HIDDEN = {
    "part": by_part,
    "lambda": lambda model: lambda obs: act_with(model, obs),
    "partial": lambda model: functools.partial(act_with, model),
    "object": Agent,
    "method": lambda model: Agent(model).__call__,
    "dict": by_arrays,
}


@pytest.mark.parametrize("hide", HIDDEN)
def test_a_model_behind_a_callable_pulls_weights_and_acts_in_eval_mode(queue, hide):
    ring = queue(capacity=2)
    with playing(ring, Walk, HIDDEN[hide](constant(7.0))):
        batches = rollouts(ring, 1, 1)
        assert next(batches).action.item() == 7
        ring.publish(constant(8.0).state_dict())
        assert next(batch for batch in batches if batch.version.item()).action.item() == 8


def test_train_leaves_dropout_on(queue):
    ring, model = queue(capacity=2), constant(7.0).eval()
    with playing(ring, Walk, functools.partial(act_with, model), train=True):
        assert next(rollouts(ring, 1, 1)).action.item() == 0


def test_weights_that_nothing_or_several_could_take_are_an_error(queue):
    ring, one, other = queue(capacity=2), constant(1.0), constant(2.0)
    ring.publish(one.state_dict())
    with pytest.raises(ValueError, match=r"none of the models.*pull=False"):
        Play(Walk, lambda obs: [0])(ring)
    with pytest.raises(ValueError, match="2 of the models"):
        Play(Walk, lambda obs: act_with(one, obs) + act_with(other, obs))(ring)
    with playing(ring, Walk, lambda obs: act_with(other, obs), pull=False):
        assert next(rollouts(ring, 1, 1)).action.item() == 2


@pytest.mark.parametrize("with_extras", [False, True])
def test_an_action_that_is_a_pair_is_not_taken_for_extras(queue, with_extras):
    class Arm(Walk):
        action_space = gym.spaces.Tuple(
            [gym.spaces.Discrete(9), gym.spaces.Dict(force=gym.spaces.Box(-1, 1, (1,)))]
        )

        def step(self, action):
            action[1]["force"][:] = 0  # in place, as some environments clip
            return super().step(action[0])

    ring = queue(Arm, capacity=2, extras={"force": NUMBER} if with_extras else None)
    action = [4], {"force": [[0.5]]}
    with playing(ring, Arm, lambda _: (action, {"force": [1]}) if with_extras else action):
        batch = next(rollouts(ring, 1, 1))
    assert (batch.action[0].item(), batch.action[1]["force"].item()) == (4, 0.5)


def test_a_mutable_extra_is_zero_where_no_info_has_it(queue):
    class Marked(Walk):
        def reset(self, *, seed=None, options=None):
            self.mark = getattr(self, "mark", {"mark": 5} if next(made) else {})
            return super().reset(seed=seed)

        def step(self, action):
            return *super().step(action)[:4], self.mark

    made, names = iter(range(9)), ["mark", "never"]
    ring = queue(capacity=4, extras=dict.fromkeys(names, NUMBER), mutable=names)
    with playing(ring, Marked, None, envs=2):
        batch = next(rollouts(ring, 2, 2, *names))
    assert (batch.mark.tolist(), batch.never.any()) == ([[0, 0], [5, 5]], False)


def raising(result):
    raise KeyError("no such level")


def crashing(result):
    os.kill(os.getpid(), signal.SIGSEGV)


def sleeping(result):
    time.sleep(600)


def holding_the_gil(result):
    ctypes.PyDLL(None).sleep(600)


def misshapen(result):
    return {"seed": 0, "at": np.zeros(3, np.uint8)}, *result[1:]


def two_rewards(result):
    return result[0], [1, 2], *result[2:]


@pytest.mark.parametrize(
    ("fault", "phrases"),
    [
        (raising, ["no such level", "in raising"]),
        (crashing, ["signal 11", "in crashing"]),
        (sleeping, ["timeout=0.5 s", "in sleeping"]),
        (holding_the_gil, ["timeout=0.5 s", "in holding_the_gil"]),
        (misshapen, ["obs.at has shape (3,)"]),
        (two_rewards, ["reward has shape (2,)"]),
    ],
)
def test_a_faulty_env_is_named_with_its_traceback(queue, fault, phrases):
    faults = iter([None, fault])
    play = Play(lambda: Walk(next(faults)), envs=2, timeout=0.5)

    def collect(ring):
        return play(ring) if os.environ["PIXRING_RANK"] == "1" else None

    ring = queue()
    with (
        pixring.Collectors(ring, collect, 2, start_method="fork") as collectors,
        pytest.raises(pixring.WriterDied) as caught,
    ):
        collectors.join(60)
    assert [phrase for phrase in phrases if phrase not in str(caught.value)] == []
    assert set(re.findall(r"environment[_ ](\d+)", str(caught.value))) == {"3"}
    assert len(ring) == 1  # the step of the environment before it


def test_waiting_for_the_learner_is_no_hang(queue):
    ring = queue(capacity=1)
    with pixring.Collectors(ring, Play(Walk, timeout=0.3), 1, start_method="fork") as collectors:
        with pytest.raises(TimeoutError):
            collectors.join(1.5)
        assert collectors.stats()[0]["error"] is None


def other_actions():
    env = Walk()
    env.action_space = gym.spaces.Discrete(5)
    return env


@pytest.mark.parametrize(
    ("makers", "kind", "message"),
    [
        ([Walk, other_actions], ValueError, r"environment 1 is Discrete\(5\).*environment 0"),
        ([lambda: gym.make("CartPole-v1")] * 2, ValueError, "obs is .* in the ring"),
        ([lambda: None], TypeError, "not a Gymnasium environment"),
        ([lambda: gym.vector.SyncVectorEnv([Walk])], TypeError, "envs="),
        ([lambda env=Walk(): env] * 2, ValueError, "in use"),  # noqa: B008
    ],
)
def test_envs_that_do_not_fit_are_refused_before_any_step(queue, makers, kind, message):
    ring, left = queue(), iter(makers)
    with pytest.raises(kind, match=message):
        Play(lambda: next(left)(), envs=2)(ring)
    assert ring.stats()["written"] == 0


def test_a_policy_that_gives_scores_instead_of_actions_is_refused(queue):
    with pytest.raises(ValueError, match=r"action has shape \(2, 100\), but must have \(2,\)"):
        Play(Walk, lambda _: np.zeros((2, 100)), envs=2)(queue())


@pytest.mark.parametrize(
    ("change", "kind", "message"),
    [
        ({"make_env": "CartPole-v1"}, TypeError, "make_env must be a function"),
        ({"policy": "random"}, ValueError, "'server'"),
        ({"policy": 3}, TypeError, "policy must be"),
        ({"envs": 0}, ValueError, "envs must"),
        ({"seed": 0.5}, ValueError, "seed must"),
        ({"timeout": 0}, ValueError, "timeout must"),
    ],
)
def test_bad_arguments_are_refused_by_name(change, kind, message):
    with pytest.raises(kind, match=message):
        Play(**{"make_env": Walk} | change)
