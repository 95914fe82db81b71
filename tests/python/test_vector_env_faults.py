"""What a vector env does with bad input, with envs that fail, and when its process ends."""

import contextlib
import functools
import gc
import itertools
import multiprocessing
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import is_running, numbers, python, wait_until

import pixring

gymnasium = pytest.importorskip("gymnasium")

from vector_env_support import (  # noqa: E402
    END,
    EXIT,
    HANG,
    KILL,
    OLD_API,
    RAISE,
    WAIT,
    WRONG_SHAPE,
    Noise,
    Obedient,
)

from pixring.gymnasium import VectorEnv  # noqa: E402

forked = functools.partial(VectorEnv, start_method="fork")
semaphore = functools.partial(multiprocessing.get_context("fork").Semaphore, 0)
pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def segments_of(pid):
    maps = Path(f"/proc/{pid}/maps").read_text().splitlines()
    inodes = {int(line.split()[4]) for line in maps if "/dev/shm/" in line}
    with os.scandir("/dev/shm") as entries:
        return {Path(entry.path) for entry in entries if entry.inode() in inodes}


@pytest.mark.parametrize(
    ("action", "cause"),
    [
        (RAISE, r"in step\n.*KeyError: 'the simulator broke'"),
        (EXIT, "exited with status 3"),
        (KILL, "killed by signal 9"),
        (WRONG_SHAPE, r"obs has shape \(8, 16\), but must have \(16, 16\)"),
        (OLD_API, r"must return \(obs, reward, terminated, truncated, info\)"),
    ],
)
def test_a_failure_names_the_env_and_its_cause(action, cause):
    with forked([Obedient] * 4, workers=2) as envs:
        envs.reset()
        with pytest.raises(pixring.WriterDied, match=f"(?s)environment 3 failed.*{cause}"):
            envs.step([0, 0, 0, action])
        assert not any(map(is_running, envs.pids))
        with pytest.raises(pixring.Closed):
            envs.reset()


def test_an_env_that_hangs_is_shown_where_it_hangs():
    with forked([Obedient] * 2, workers=1, timeout=1) as envs:
        envs.reset()
        with pytest.raises(
            TimeoutError, match=r"(?s)environment 1 .*support.py.* in step"
        ) as caught:
            envs.step([0, HANG])
        assert isinstance(caught.value, pixring.WriterDied)
        assert not any(map(is_running, envs.pids))


@pytest.mark.parametrize("action", [RAISE, KILL, HANG])
def test_a_failure_is_noticed_while_other_envs_keep_coming(action):
    timeout = 1 if action == HANG else None
    with forked([Obedient] * 2, workers=2, batch_size=1, timeout=timeout) as envs:
        envs.async_reset()
        envs.recv(), envs.recv()
        envs.send([action, 0], [0, 1])
        with pytest.raises(pixring.WriterDied, match="environment 0"):
            while True:
                envs.send([0], envs.recv()[4]["env_id"])


@pytest.mark.parametrize("mode", ["next_step", "same_step", "disabled"])
@pytest.mark.parametrize("action", [RAISE, KILL, WRONG_SHAPE])
def test_the_envs_of_a_restarted_worker_report_a_truncation(make_ring, caplog, mode, action):
    def step_to_a_cut(actions, cut, at):
        """Returns the rewards, once the envs that were cut short have been reset."""
        obs, reward, terminated, truncated, info = envs.step(actions)
        assert np.flatnonzero(truncated).tolist() == cut and not terminated.any()
        if mode == "same_step":
            assert numbers(np.stack(info["final_obs"][cut])) == at
            assert numbers(obs[cut]) == [10] * len(cut)
            info = info["final_info"]
        else:
            assert numbers(obs[cut]) == at
        assert info["restarted"].tolist() == truncated.tolist()
        if mode == "disabled":
            assert numbers(envs.reset(options={"reset_mask": truncated})[0][cut]) == [10] * len(cut)
        return reward.tolist()

    ring = make_ring()
    with forked([Obedient] * 6, workers=2, ring=ring, max_restarts=1, autoreset_mode=mode) as envs:
        envs.reset()
        envs.step([0] * 6)
        assert step_to_a_cut([0, 0, 0, 0, action, 0], [4, 5], [11, 11]) == [1, 1, 1, 1, 0, 0]
        assert "environment 4 failed" in caplog.text and "workers=2" in caplog.text
        assert len(ring) == 10  # the steps that were made
        # The one that had already stepped says so in its next step.
        assert step_to_a_cut([0] * 6, [3], [12])[:4] == [1, 1, 1, 0]
        is_late = mode == "next_step"
        assert numbers(envs.step([0] * 6)[0]) == [14] * 3 + [n - is_late for n in (11, 12, 12)]
        with pytest.raises(pixring.WriterDied, match="environment 5"):
            envs.step([0] * 5 + [action])


def test_an_episode_that_ended_before_the_restart_keeps_its_ending():
    with forked([Obedient] * 2, workers=1, max_restarts=-1, autoreset_mode="same_step") as envs:
        envs.reset()
        obs, _, terminated, truncated, info = envs.step([END, KILL])
        assert (terminated.tolist(), truncated.tolist()) == ([True, False], [False, True])
        assert (numbers(obs), numbers(np.stack(info["final_obs"]))) == ([10, 10], [11, 10])


def test_a_worker_that_is_killed_between_steps_is_restarted_by_a_call():
    with forked([Obedient] * 2, workers=2, max_restarts=1) as envs:
        envs.reset()
        os.kill(envs.pids[1], signal.SIGKILL)
        assert envs.get_attr("gate") == (None, None)
        assert envs.step([0, 0])[3].tolist() == [False, True]


def test_a_step_that_was_stored_is_reported_though_its_reset_fails(make_ring):
    class ResetsOnce(Obedient):
        def reset(self, **options):
            assert not hasattr(self, "count")
            return super().reset(**options)

    ring = make_ring()
    with forked([ResetsOnce], ring=ring, max_restarts=1, autoreset_mode="same_step") as envs:
        envs.reset()
        obs, reward, terminated, truncated, info = envs.step([END])
    assert (reward[0], terminated[0], truncated[0], len(ring)) == (1, True, False, 1)
    assert (numbers(obs), numbers(info["final_obs"][0])) == ([10], 11)


def test_the_timeout_covers_a_stopped_worker_and_a_call():
    with forked([Obedient] * 2, workers=1, timeout=1, max_restarts=1) as envs:
        envs.reset()
        os.kill(envs.pids[0], signal.SIGSTOP)
        assert envs.step([0, 0])[3].all()
        with pytest.raises(TimeoutError, match=r"(?s)a call in worker 0.* in step"):
            envs.call("step", HANG)


def test_a_reader_waits_for_a_restart(make_ring):
    ring = make_ring()
    with forked([Obedient], ring=ring, max_restarts=1) as envs:
        os.kill(envs.pids[0], signal.SIGKILL)
        wait_until(lambda: ring.stats()["writers_died"])
        with pytest.raises(TimeoutError):
            next(ring.transitions(1, timeout=0))


def test_a_call_that_is_interrupted_is_still_made_before_the_next_step():
    gate, learner = semaphore(), os.getpid()

    class Interrupting(Obedient):
        def jump(self, padding):
            os.kill(learner, signal.SIGINT)
            self.gate.acquire()
            self.count = 50

    with forked([lambda: Interrupting(gate)]) as envs:
        envs.reset()
        with pytest.raises(KeyboardInterrupt):
            envs.call("jump", bytes(8 << 20))
        gate.release()
        assert numbers(envs.step([0])[0]) == [51]


def test_a_forked_worker_can_have_workers():
    class Nesting(Obedient):
        def inner(self):
            with forked([Obedient]) as envs:
                return numbers(envs.reset()[0])

    with forked([Nesting]) as envs:
        assert envs.call("inner") == ([10],)


def test_a_whole_batch_must_be_sent_before_it_is_received():
    with forked([Obedient] * 2) as envs:
        envs.reset()
        with pytest.raises(ValueError, match="1 have been sent"):
            envs.step([0], [1])
        assert numbers(envs.step([0], [0])[0]) == [11, 11]


def test_a_ring_that_is_shut_down_ends_the_steps(make_ring):
    ring = make_ring()
    with forked([Obedient], ring=ring, max_restarts=-1) as envs:
        envs.reset()
        ring.shutdown()
        with pytest.raises(pixring.Closed, match="shut down"):
            envs.step([0])


def broken():
    raise OSError("no licence for the simulator")


@pytest.mark.parametrize(
    ("makers", "options", "kind", "message"),
    [
        ([Obedient, Obedient, Noise], {}, ValueError, "observation_space of environment 2"),
        ([Obedient, broken], {}, pixring.WriterDied, "(?s)no licence.*environment 1"),
        ([dict], {}, pixring.WriterDied, "not a Gymnasium env"),
        ([lambda env=Obedient(): env] * 2, {"workers": 1}, pixring.WriterDied, "in use"),  # noqa: B008
        (
            [lambda: Noise(gymnasium.spaces.Sequence(gymnasium.spaces.Discrete(2)))],
            {},
            TypeError,
            "not a space of fixed size",
        ),
        (Obedient, {}, TypeError, "list of functions"),
        ([Obedient()], {}, TypeError, "list of functions"),
        (itertools.repeat(Obedient), {}, ValueError, "past the limit"),
        ([Obedient], {"observation_mode": (1, 2)}, ValueError, "observation_mode"),
        ([], {}, TypeError, "list of functions"),
        ([Obedient], {"workers": 0}, ValueError, "workers"),
        ([Obedient], {"batch_size": 2}, ValueError, "batch_size"),
        ([Obedient], {"ring": "name"}, TypeError, "ring must be"),
        ([Obedient], {"autoreset_mode": "never"}, ValueError, "autoreset"),
        ([Obedient], {"image_dtype": "int8"}, ValueError, "image_dtype"),
        ([Obedient], {"timeout": -1}, ValueError, "timeout"),
    ],
)
def test_a_bad_start_is_refused_and_leaves_no_process(makers, options, kind, message):
    before = multiprocessing.active_children()
    with pytest.raises(kind, match=message):
        forked(makers, **options)
    assert multiprocessing.active_children() == before


def test_a_ring_that_does_not_fit_is_refused(make_ring):
    with pytest.raises(ValueError, match=r"obs is .* in the ring"):
        forked([Noise], ring=make_ring())
    with pytest.raises(ValueError, match="frame_stack"):
        forked([Noise], ring=make_ring(Noise().observation_space), frame_stack=4)
    with pytest.raises(pixring.Full, match="streams="):
        forked([Obedient] * 200, ring=make_ring(memory="64KiB"), workers=1)


def test_a_bad_call_changes_nothing():
    with forked([Obedient] * 3, batch_size=2, autoreset_mode="disabled") as envs:
        with pytest.raises(ValueError, match="has not been reset"):
            envs.send([0], [0])
        with pytest.raises(ValueError, match="would wait for ever"):
            envs.recv()
        first, second = envs.reset()[1]["env_id"].tolist()
        for actions, env_id, message in [
            ([0, 0], [first, first], "twice"),
            ([0, 0], np.array([first, 3]), "out of range"),
            ([0, 0], [first, -1], "out of range"),
            ([0, 0], [first, 3 - first - second], "not received"),
            ([0], [first, second], "shape"),
            ([0, 0.5], [first, second], "action"),
        ]:
            with pytest.raises(ValueError, match=message):
                envs.send(actions, env_id)
        with pytest.raises(TypeError, match="logp"):
            envs.send([0, 0], logp=[1, 2])
        with pytest.raises(ValueError, match="seed has 2"):
            envs.reset(seed=[1, 2])
        obs, *_, info = envs.step([END], [first])
        by_env = dict(zip(info["env_id"].tolist(), numbers(obs), strict=True))
        assert by_env == {3 - first - second: 10, first: 11}  # whichever was ready first
        with pytest.raises(ValueError, match="autoreset is disabled"):
            envs.send([0], [first])


def test_a_step_that_was_interrupted_can_be_received():
    gate, learner = semaphore(), os.getpid()

    class Interrupting(Obedient):
        def step(self, action):
            os.kill(learner, signal.SIGINT)
            return super().step(action)

    with forked([lambda: Interrupting(gate)]) as envs:
        envs.reset()
        with pytest.raises(KeyboardInterrupt):
            envs.step([WAIT])
        with pytest.raises(ValueError, match=r"Call recv\(\)"):
            envs.step([0])
        gate.release()
        assert numbers(envs.recv()[0]) == [11]


@pytest.mark.parametrize("options", [{}, {"batch_size": 1}, {"image_dtype": "float32"}])
def test_ctrl_c_at_any_moment_of_a_step_loses_no_result(options):
    """The interrupt is raised at each call and return in turn, where Python may handle a signal."""

    def interrupt_at(count):
        def profile(frame, event, argument):
            nonlocal count
            if frame.f_code is not VectorEnv.step.__code__ or event != "return":
                count -= 1
                if count == 0:
                    raise KeyboardInterrupt

        return profile

    envs = forked([Obedient] * (1 + len(options.keys() & {"batch_size"})), **options)
    with envs:
        envs.reset()
        if "batch_size" in options:
            envs.recv()
        for count in itertools.count(1):
            made = sum(each["steps"] for each in envs.stats()["workers"])
            result = None
            with contextlib.suppress(KeyboardInterrupt):
                sys.setprofile(interrupt_at(count))
                result = envs.step([0])
                sys.setprofile(None)
            if result is not None:
                break
            with contextlib.suppress(ValueError):  # it came before the step was sent
                result = envs.recv()
            assert sum(each["steps"] for each in envs.stats()["workers"]) == made + bool(result)
    assert count > 20


@pytest.mark.parametrize("how", ["closed", "dropped"])
def test_its_end_closes_each_env_and_leaves_nothing(how):
    closed = semaphore()
    before = segments_of(os.getpid())
    envs = forked([lambda: Obedient(closed=closed)] * 3, workers=2, image_dtype="float16")
    pids, segments = envs.pids, segments_of(os.getpid()) - before
    obs = envs.reset()[0]
    gc.disable()  # the last reference is enough
    try:
        envs = envs.close() if how == "closed" else None
        assert segments and not any(map(Path.exists, segments))
    finally:
        gc.enable()
    assert not any(map(is_running, pids))
    assert closed.get_value() == 3
    assert numbers((obs * 255).round()) == [10] * 3


LEARNER = """
import select, sys
sys.path.insert(0, sys.argv[1])
from vector_env_support import Obedient
from pixring.gymnasium import VectorEnv
envs = VectorEnv([Obedient] * 2, workers=2, start_method=sys.argv[2], image_dtype="float32")
envs.reset()
print(*envs.pids, flush=True)
envs.step([0, int(sys.argv[3])])
print("hanging", flush=True)
# Python holds a signal that lands just before a blocking read until that read returns.
while not select.select([sys.stdin], [], [], 0.05)[0]:
    pass
"""


@pytest.mark.parametrize(
    ("number", "start_method", "action"),
    [(signal.SIGINT, "fork", 0), (signal.SIGKILL, "spawn", 0), (signal.SIGKILL, "fork", HANG)],
)
def test_a_signal_to_the_learner_leaves_no_process_and_no_segment(number, start_method, action):
    options = {"start_new_session": True, "stderr": subprocess.PIPE}
    with python(LEARNER, Path(__file__).parent, start_method, action, **options) as learner:
        pids = list(map(int, learner.stdout.readline().split()))
        assert learner.stdout.readline() == "hanging\n"
        segments = segments_of(learner.pid)
        (os.killpg if number == signal.SIGINT else os.kill)(learner.pid, number)
        wait_until(lambda: not any(map(is_running, [learner.pid, *pids])))
        assert learner.stderr.read().count("Traceback") == (number == signal.SIGINT)
    assert segments and not any(map(Path.exists, segments))


def test_a_short_chaos_run_loses_and_leaves_nothing():
    command = [sys.executable, Path(__file__).with_name("chaos_envs.py"), "200"]
    subprocess.run(command, check=True, timeout=110)
