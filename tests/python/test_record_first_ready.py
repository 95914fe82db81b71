"""Record around simulators that return the first environments that are ready."""

import collections
import contextlib
import functools
import zlib

import numpy as np
import pytest
from support import NUMBER

import pixring

gym = pytest.importorskip("gymnasium")
from record_support import Chase  # noqa: E402

Record = pixring.gymnasium.Record
ENVS = 4

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def envpool(batch_size, mode):
    module = pytest.importorskip("envpool", reason="EnvPool and its assets take 700 MB")
    options = {"num_threads": 2, "max_episode_steps": 7}
    return module.make_gymnasium("Pong-v5", num_envs=ENVS, batch_size=batch_size, **options)


def ale(batch_size, mode):
    make = pytest.importorskip("ale_py.vector_env").AtariVectorEnv
    options = {"num_threads": 2, "max_num_frames_per_episode": 30, "noop_max": 0}
    return make("pong", ENVS, batch_size=batch_size, autoreset_mode=mode, **options)


def own(batch_size, mode):
    options = {"workers": 2, "autoreset_mode": gym.vector.AutoresetMode(mode)}
    makers = [functools.partial(Chase, limit=5)] * ENVS
    return pixring.gymnasium.VectorEnv(
        makers, batch_size=batch_size, start_method="fork", **options
    )


@contextlib.contextmanager
def recording(envs, extras=("serial",)):
    with contextlib.closing(
        Record(envs, capacity=999, extras=dict.fromkeys(extras, NUMBER))
    ) as made:
        yield made
    made.ring.close()


class Caller:
    """Notes each env's transitions as a user of the simulator sees them."""

    def __init__(self, mode):
        self.same_step = mode == "SameStep"
        self.at, self.sent, self.steps = {}, {}, collections.defaultdict(list)
        self.serial = 0

    def see(self, obs, reward, terminated, truncated, info):
        ids = info.get("env_id", np.arange(ENVS))
        for row, env in enumerate(ids.tolist()):
            now, ends = zlib.crc32(obs[row]), (bool(terminated[row]), bool(truncated[row]))
            if env in self.at:
                is_final = any(ends) and self.same_step
                after = zlib.crc32(info["final_obs"][row]) if is_final else now
                self.steps[env].append(
                    (self.at.pop(env), *self.sent[env], reward[row], after, *ends)
                )
            if self.same_step or not any(ends):
                self.at[env] = now
        return ids

    def see_reset(self, obs, info):
        return self.see(obs, *np.zeros((3, len(obs))), info)

    def choose(self, ids):
        serials = self.serial + np.arange(len(ids))
        self.serial += len(ids)
        actions = serials // 3 % 2
        self.sent.update(zip(ids.tolist(), zip(actions, serials, strict=True), strict=True))
        return actions, serials

    def check(self, record):
        fields = "obs action serial reward next_obs terminated truncated stream"
        b = record.ring.gather(range(len(record.ring)), fields=fields)
        stored = collections.defaultdict(list)
        for i, stream in enumerate(b.stream.tolist()):
            before, after = zlib.crc32(b.obs[i]), zlib.crc32(b.next_obs[i])
            step = before, b.action[i], b.serial[i], b.reward[i], after
            stored[record.writer.streams.index(stream)].append(
                (*step, b.terminated[i], b.truncated[i])
            )
        assert stored == self.steps
        assert (b.terminated | b.truncated).any()


@pytest.mark.parametrize(
    ("make", "mode"),
    [(envpool, "NextStep"), (ale, "NextStep"), (ale, "SameStep"), (own, "SameStep")],
)
def test_send_and_recv_store_each_result_with_its_own_action(make, mode):
    caller = Caller(mode)
    with recording(make(2, mode)) as envs:
        if make is ale:
            ids = caller.see_reset(*envs.reset(seed=0))
        else:
            envs.async_reset()
            ids = caller.see(*envs.recv())
        for turn in range(60):
            actions, serials = caller.choose(ids)
            named = () if make is ale else (ids,)
            if turn % 5 == 4 and make is not own:
                ids = caller.see(*envs.step(actions, *named, serial=serials))
                continue
            envs.send(actions, *named, serial=serials)
            serials[:] = -1
            ids = caller.see(*envs.recv())
        caller.check(envs)


@pytest.mark.parametrize("make", [envpool, ale])
def test_whole_batches_and_a_partial_reset_are_stored_too(make):
    caller, everyone = Caller("NextStep"), np.arange(ENVS)
    with recording(make(ENVS, "NextStep"), ("serial", "env_id")) as envs:
        caller.see_reset(*envs.reset())
        for _ in range(12):
            actions, serials = caller.choose(everyone)
            caller.see(*envs.step(actions, serial=serials))
        caller.check(envs)
        assert envs.ring.gather(range(ENVS)).env_id.tolist() == everyone.tolist()
    caller = Caller("NextStep")
    with recording(make(ENVS, "NextStep")) as envs:
        caller.see_reset(*envs.reset())
        for turn in range(12):
            if turn == 2:
                obs, info = envs.reset(options={"reset_mask": everyone == 2})
                caller.at[2] = zlib.crc32(obs[info["env_id"].tolist().index(2)])
            actions, serials = caller.choose(everyone)
            caller.see(*envs.step(actions, serial=serials))
        caller.check(envs)


def test_infos_may_come_as_a_list():
    with recording(gym.wrappers.vector.DictInfoToList(own(ENVS, "SameStep")), ()) as envs:
        envs.reset(seed=0)
        rewards = [envs.step(np.ones(ENVS, int))[1] for _ in range(8)]
        assert envs.ring.gather(range(8 * ENVS)).reward.tolist() == np.ravel(rewards).tolist()


def test_a_mistaken_send_is_refused_and_loses_nothing():
    caller = Caller("NextStep")
    with recording(own(2, "NextStep")) as envs:
        with pytest.raises(gym.error.ResetNeeded):
            envs.recv()
        envs.async_reset(seed=0)
        for _ in range(20):
            ids = caller.see(*envs.recv())
            actions, serials = caller.choose(ids)
            for arguments, extras, kind, message in [
                ((actions, np.setdiff1d(range(ENVS), ids)), {}, ValueError, "has not come yet"),
                ((actions, ids[[0, 0]]), {}, ValueError, "repeats"),
                ((actions[:1], ids), {"serial": serials}, ValueError, "action has shape"),
                ((actions, ids), {"logp": serials}, TypeError, "no extra 'logp'"),
            ]:
                with pytest.raises(kind, match=message):
                    envs.send(*arguments, **extras)
            envs.send(actions, ids, serial=serials)
        caller.check(envs)


def test_a_mutable_extra_may_be_left_out_of_some_sends():
    options = {"capacity": 99, "extras": {"serial": NUMBER}, "mutable": ["serial"]}
    with contextlib.closing(Record(own(1, "SameStep"), **options)) as envs, envs.ring as ring:
        envs.async_reset(seed=0)
        sent = []
        for serial in range(20):
            ids = envs.recv()[4]["env_id"]
            sent.append(serial % 3 and serial)
            envs.send([0], ids, **({"serial": [serial]} if serial % 3 else {}))
        for _ in range(ENVS):
            envs.recv()
        assert sorted(ring.gather(np.arange(len(ring)), fields=["serial"]).serial) == sorted(sent)


def test_what_would_be_stored_as_a_step_and_is_none_is_refused():
    restarting = pixring.gymnasium.VectorEnv([Chase], context="fork", max_restarts=1)
    with restarting, pytest.raises(ValueError, match="restart as a step"):
        Record(restarting, capacity=9)
    pool = type("Pool", (pixring.gymnasium.VectorEnv,), {"__module__": "envpool.python"})
    with recording(pool([Chase], context="fork"), ()) as envs:
        envs.reset()
        envs.send([0])
        with pytest.raises(ValueError, match=r"recv\(\) them first"):
            envs.reset()
        envs.recv()
        assert len(envs.ring) == 1
