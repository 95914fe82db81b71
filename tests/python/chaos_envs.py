"""Kills, stops and Ctrl-C at random moments of a vector env, its restarts included.

    python tests/python/chaos_envs.py [SIGNALS [SEED]]

Each round is a learner with random options. It checks that every result follows from the one
before, and that the ring holds only such steps. However the round ends, nothing may be left.
"""

import contextlib
import faulthandler
import functools
import logging
import os
import random
import select
import signal
import subprocess
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np
from support import is_running, wait_until

import pixring
from pixring.workers import _restarts

ENVS, SIDE, EPISODE = 4, 96, 7
SIGNALS_A_ROUND = 100
PATIENCE = 60


def picture(env, life, step, action):
    """Every byte depends on all four, which its first row holds."""
    frame = np.full((SIDE, SIDE), (env + life + 7 * step + action) % 251, np.uint8)
    frame[0, :32] = np.array([env, life, step, action], np.int64).view(np.uint8)
    return frame


def meaning(frame):
    numbers = frame[0, :32].copy().view(np.int64).tolist()
    assert (frame == picture(*numbers)).all(), "a torn observation"
    return numbers


class Counting(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 255, (SIDE, SIDE), np.uint8)
    action_space = gymnasium.spaces.Discrete(1 << 20)

    def __init__(self, number):
        self.number = number
        self.simulator = subprocess.Popen(["sleep", "600"]) if number == 0 else None

    def reset(self, *, seed=None, options=None):
        self.life, self.steps = random.getrandbits(40), 0
        return picture(self.number, self.life, 0, 0), {}

    def step(self, action):
        self.steps += 1
        obs = picture(self.number, self.life, self.steps, int(action))
        return obs, float(action), self.steps == EPISODE, False, {"steps": self.steps}


class Learner:
    def __init__(self, seed):
        self.random, self.is_armed, self.is_done = random.Random(seed), False, False
        signal.signal(signal.SIGINT, self.interrupt)
        signal.signal(signal.SIGUSR1, lambda *_: setattr(self, "is_done", True))
        self.mode = self.random.choice(["next_step", "same_step"])
        spaces = Counting.observation_space, Counting.action_space
        self.ring = self.random.choice([None, pixring.Ring(*spaces, memory="8MiB")])
        self.options = {
            "workers": self.random.choice([None, 2]),
            "batch_size": self.random.choice([None, 2]),
            "start_method": self.random.choice(["fork"] * 7 + ["forkserver"]),
        }
        self.at, self.sent, self.ended = {}, {}, set()
        self.results = self.interrupts = 0

    def interrupt(self, *_):
        """Only within pixring, so that these checks need no guard."""
        if self.is_armed:
            self.is_armed = False
            raise KeyboardInterrupt

    def attempt(self, call):
        result = None
        try:
            self.is_armed = True
            result = call()
            self.is_armed = False
        except KeyboardInterrupt:
            self.interrupts += 1
        finally:
            self.is_armed = False
        return result

    def check(self, env, obs, reward, ended, info):
        """`obs` is where the step led, before any reset."""
        now, action = meaning(obs), self.sent.pop(env, None)
        if env not in self.at or env in self.ended:
            assert (now[0], now[2], reward, ended) == (env, 0, 0, False), "no reset"
        elif now == self.at[env]:
            assert (reward, ended, info.get("restarted")) == (0, True, True), "a step came twice"
        else:
            assert now == [env, self.at[env][1], self.at[env][2] + 1, action], "a step was lost"
            assert reward == action and ended == (now[2] == EPISODE or "restarted" in info)
        self.at[env] = now
        self.ended.discard(env)
        self.results += 1

    def take(self, obs, reward, terminated, truncated, info):
        ids = info.get("env_id", np.arange(ENVS)).tolist()
        for row, env in enumerate(ids):
            ended = bool(terminated[row] or truncated[row])
            is_reset = ended and self.mode == "same_step"
            own = info["final_info"] if is_reset else info
            own = {
                key: own[key][row] for key in own if key[0] != "_" and own.get(f"_{key}", ids)[row]
            }
            self.check(
                env, info["final_obs"][row] if is_reset else obs[row], reward[row], ended, own
            )
            if ended:
                self.ended.add(env)
            if is_reset:
                self.check(env, obs[row], 0, False, {})
        return ids

    def step(self, envs, ids):
        actions = [self.random.getrandbits(20) for _ in ids]
        self.sent.update(zip(ids, actions, strict=True))
        result = self.attempt(lambda: envs.step(actions, ids))
        while result is None:
            try:  # if the interrupt came before they were sent
                self.attempt(lambda: envs.send(actions, ids))
            except ValueError:
                result = self.attempt(lambda: envs.recv())
        return self.take(*result)

    def run(self):
        makers = [functools.partial(Counting, number) for number in range(ENVS)]
        options = {"ring": self.ring, "autoreset_mode": self.mode, **self.options}
        with pixring.gymnasium.VectorEnv(makers, max_restarts=-1, timeout=2, **options) as envs:
            envs.async_reset()
            ids = self.take(*envs.recv())
            while not self.is_done:
                for _ in range(20):
                    ids = self.step(envs, ids)
                with contextlib.suppress(pixring.WriterDied):  # a worker was killed in the call
                    assert self.attempt(lambda: envs.get_attr("number")) in (None, (0, 1, 2, 3))
                self.check_ring()
                print(self.results, self.interrupts, flush=True)

    def check_ring(self):
        if self.ring is not None and len(self.ring) > 50:
            with self.ring.transitions(8, timeout=PATIENCE) as loader:
                batch = next(loader)
            for before, action, after in zip(batch.obs, batch.action, batch.next_obs, strict=True):
                env, life, step, _ = meaning(before)
                assert meaning(after) == [env, life, step + 1, action], "a wrong step in the ring"


def learn(seed):
    faulthandler.register(signal.SIGRTMIN)
    logging.getLogger("pixring").setLevel(logging.ERROR)
    _restarts._FIRST_PAUSE = _restarts._LONGEST_PAUSE = 0.002  # or the run would take hours
    Learner(seed).run()


def session_of(learner):
    """For each running process of the learner's session, its parent and its name."""
    found = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            name, _, rest = stat.read_text().rpartition(") ")
            state, parent, _, session = rest.split()[:4]
            if int(session) == learner and state != "Z":
                found[int(stat.parent.name)] = int(parent), name.partition("(")[2]
    return found


def strike(learner, chance):
    """Returns how, or None if there was nobody to strike."""
    running = session_of(learner)
    workers = [
        pid
        for pid, (parent, name) in running.items()
        if name != "sleep" and running.get(parent, (0,))[0] == learner
    ]
    kind = chance.choices(["kill", "stop", "ctrl-c", "suspend", "keeper"], [40, 20, 35, 4, 1])[0]
    with contextlib.suppress(ProcessLookupError, IndexError):
        if kind == "ctrl-c":
            os.killpg(learner, signal.SIGINT)
        elif kind == "kill":
            os.kill(chance.choice(workers), signal.SIGKILL)
        elif kind == "keeper":
            os.kill(running[chance.choice(workers)][0], signal.SIGKILL)
        else:
            send, victim = (
                (os.killpg, learner) if kind == "suspend" else (os.kill, chance.choice(workers))
            )
            send(victim, signal.SIGSTOP)
            time.sleep(chance.random() / 100)
            if kind == "suspend" or chance.random() > 0.01:  # else the watchdog must end it
                send(victim, signal.SIGCONT)
        return kind
    return None


def await_progress(learner):
    while select.select([learner.stdout], [], [], 0)[0] and learner.stdout.read(1 << 16):
        pass
    assert select.select([learner.stdout], [], [], PATIENCE)[0], "the learner hangs"
    assert learner.poll() is None, "the learner failed"


def play_round(seed, signals):
    chance, kinds = random.Random(seed), []
    command = [sys.executable, __file__, "learn", str(seed)]
    with subprocess.Popen(command, 0, stdout=subprocess.PIPE, start_new_session=True) as learner:
        try:
            await_progress(learner)
            maps = Path(f"/proc/{learner.pid}/maps").read_text().splitlines()
            inodes = {int(line.split()[4]) for line in maps if "/dev/shm/" in line}
            while len(kinds) < signals:
                time.sleep(chance.expovariate(200))
                kinds += filter(None, [strike(learner.pid, chance)])
                assert learner.poll() is None, "the learner failed"
                if len(kinds) % 10 == 0:
                    await_progress(learner)
            await_progress(learner)
            ending = chance.choice([signal.SIGUSR1, signal.SIGKILL])
            learner.send_signal(ending)
            learner.communicate(timeout=PATIENCE)
            assert learner.returncode == (-ending if ending == signal.SIGKILL else 0)
            wait_until(lambda: not session_of(learner.pid), PATIENCE)
            assert not [entry for entry in os.scandir("/dev/shm") if entry.inode() in inodes]
        except (AssertionError, subprocess.TimeoutExpired):
            print(f"round {seed} failed, leaving {session_of(learner.pid)}", flush=True)
            learner.send_signal(signal.SIGRTMIN)  # to say where it is
            time.sleep(1)
            raise
        finally:
            for pid in filter(is_running, session_of(learner.pid)):
                os.kill(pid, signal.SIGKILL)
    return kinds


def main(signals=10_000, seed=None):
    seed, kinds = random.getrandbits(32) if seed is None else seed, []
    print(f"seed {seed}", flush=True)
    while len(kinds) < signals:
        kinds += play_round(seed + len(kinds), min(SIGNALS_A_ROUND, signals - len(kinds)))
    print(", ".join(f"{kinds.count(kind)} {kind}" for kind in sorted(set(kinds))))


if __name__ == "__main__":
    if sys.argv[1:2] == ["learn"]:
        learn(int(sys.argv[2]))
    else:
        main(*map(int, sys.argv[1:]))
