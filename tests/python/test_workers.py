"""Worker processes: what they start with, the user's script in them, and how they end."""

import contextlib
import functools
import gc
import importlib.util
import multiprocessing
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from support import is_running, python, wait_until

import pixring

gymnasium = pytest.importorskip("gymnasium")

from vector_env_support import END, KILL, RAISE, Obedient, Simulated  # noqa: E402

from pixring.gymnasium import Play, VectorEnv  # noqa: E402

forked = functools.partial(VectorEnv, start_method="fork")
shared = multiprocessing.get_context("fork")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


@pytest.fixture
def script(tmp_path):
    """Runs a file as users do, and gives what it printed."""

    def run(text, **modules):
        for name, source in {"script": text, **modules}.items():
            (tmp_path / f"{name}.py").write_text(source)
        paths = os.pathsep.join([str(Path(__file__).parent), *sys.path])
        done = subprocess.run(
            [sys.executable, tmp_path / "script.py"],
            env=os.environ | {"PYTHONPATH": paths},
            capture_output=True,
            text=True,
            timeout=100,
        )
        assert done.returncode == 0, done.stderr
        return done

    return run


class Paints(Obedient):
    """As with a GL context, what the last one in a process made is what all of them draw."""

    def __init__(self, colour):
        super().__init__()
        Paints.context = colour

    def _frame(self):
        return np.full((16, 16), Paints.context, np.uint8)


def test_each_env_has_a_process_however_few_the_cpus():
    cpus = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cpus)])
    try:
        with forked([functools.partial(Paints, colour) for colour in range(5)]) as envs:
            assert envs.reset()[0][:, 0, 0].tolist() == [0, 1, 2, 3, 4]
            assert len(set(envs.pids)) == 5
    finally:
        os.sched_setaffinity(0, cpus)


MUJOCO = """
import functools, os
os.environ["MUJOCO_GL"] = "osmesa"
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
import gymnasium, mujoco, numpy as np, pixring.gymnasium

class Wall(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 255, (16, 16, 3), np.uint8)
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, rgb):
        model = mujoco.MjModel.from_xml_string(f'''<mujoco><asset>
            <texture name="t" type="2d" builtin="flat" rgb1="{rgb}" width="8" height="8"/>
            <material name="m" texture="t"/></asset><worldbody><camera pos="0 0 1"/>
            <geom type="plane" size="9 9 1" material="m"/></worldbody></mujoco>''')
        self.data, self.renderer = mujoco.MjData(model), mujoco.Renderer(model, 16, 16)
        mujoco.mj_forward(model, self.data)

    def reset(self, **options):
        self.renderer.update_scene(self.data, 0)
        return self.renderer.render()[::-1], {}

    def close(self):
        self.renderer.close()

if __name__ == "__main__":
    with pixring.gymnasium.VectorEnv([lambda: Wall("1 0 0"), lambda: Wall("0 1 0")]) as envs:
        print(envs.reset()[0].mean((1, 2)).argmax(1), len(envs.pids))
"""


def test_two_mujoco_envs_render_their_own_textures(script):
    if not importlib.util.find_spec("mujoco"):
        pytest.skip("MuJoCo is not installed")
    assert script(MUJOCO).stdout == "[0 1] 2\n"


OWN_CLASSES = """
import enum, os, threading, gymnasium, numpy as np, pixring.gymnasium
from vector_env_support import Obedient

print("imported", flush=True)
Level = enum.Enum("Level", "EASY HARD")
lock, settings = threading.Lock(), {}

def bonus():
    with lock:
        return settings["bonus"] + options["more"]

class Base(Obedient):
    scale = 1

class Game(Base):
    level = Level.EASY

    def step(self, action):
        obs, _, *flags, _ = super().step(action)
        reward = self.scale * bonus() * (self.level is Level.HARD)
        return obs, reward, *flags, {"level": self.level}

gymnasium.register("Early-v0", Game)

if __name__ == "__main__":
    options, settings["bonus"], Base.scale = {"more": 2}, 1, 10

    class Late(Game):
        pass

    gymnasium.register("Late-v0", Late)
    makers = [Game, lambda: gymnasium.make("Early-v0"), lambda: gymnasium.make("Late-v0")]
    for method in (None, "fork"):
        with pixring.gymnasium.VectorEnv(makers, context=method) as envs:
            envs.reset()
            envs.set_attr("level", Level.HARD)
            _, reward, *_, info = envs.step([0, 0, 0])
            same = [*info["level"], *envs.get_attr("level")] == [Level.HARD] * 6
            print(reward, same, type(envs.get_attr("spec")[1]).__name__)
"""


def test_the_script_is_imported_once_and_its_classes_globals_and_ids_reach_the_workers(script):
    lines = script(OWN_CLASSES).stdout.splitlines()
    assert lines == ["imported"] * 2 + ["[30. 30. 30.] True EnvSpec"] * 2


LAZY = """
import os, sys, pixring.gymnasium
from vector_env_support import Obedient

def make():
    import early
    os.environ["RENDERER"] = "soft"
    import late
    env = Obedient()
    draws = early.rng.random(), early.fixed.random()
    env.facts = early.importer, late.importer, late.renderer, *draws
    return env

if __name__ == "__main__":
    with pixring.gymnasium.VectorEnv([make] * 4) as envs:
        print([len(set(each)) for each in zip(*envs.get_attr("facts"))])
"""


def test_workers_share_what_an_env_imports_unless_it_changed_a_setting_first(script):
    early = "import os, numpy.random as r\nimporter = os.getpid()\n"
    early += "rng, fixed = r.default_rng(), r.default_rng(1)"
    late = "import os\nimporter, renderer = os.getpid(), os.environ['RENDERER']"
    assert script(LAZY, early=early, late=late).stdout == "[2, 4, 1, 4, 1]\n"


THREADED = """
import queue, threading, pixring.gymnasium
from vector_env_support import Obedient

asked, told = queue.Queue(), queue.Queue()
threading.Thread(target=lambda: told.put(asked.get() + 1), daemon=True).start()

class Asks(Obedient):
    def answer(self):
        asked.put(1)
        return told.get(timeout=20)

if __name__ == "__main__":
    with pixring.gymnasium.VectorEnv([Asks] * 2) as envs:
        print(envs.call("answer"))
"""


def test_a_script_that_starts_a_thread_is_not_forked_and_that_is_said(script):
    done = script(THREADED)
    assert done.stdout == "(2, 2)\n" and "starts a thread" in done.stderr


def test_workers_start_on_a_python_without_memfd_create(monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    with forked([Obedient]) as envs:
        assert envs.reset()[0].shape == (1, 16, 16)


def draws():
    return random.random(), np.random.random(), sys.modules["torch"].rand(1).item()


def test_each_worker_rank_and_restart_draws_its_own_numbers(make_ring, monkeypatch):
    torch, results = pytest.importorskip("torch"), shared.SimpleQueue()

    def collect(ring):
        results.put(draws())
        assert os.environ["PIXRING_RESTARTS"] == "1"

    for rank in "01":
        monkeypatch.setenv("RANK", rank)
        random.seed(0), np.random.seed(0), torch.manual_seed(0)
        with pixring.Collectors(
            make_ring(), collect, 2, max_restarts=1, start_method="fork"
        ) as run:
            run.join(60)
    drawn = [results.get() for _ in range(8)]
    with forked([type("Draws", (Obedient,), {"draws": staticmethod(draws)})] * 2) as envs:
        drawn += envs.call("draws")
    assert [len(set(each)) for each in zip(*drawn, strict=True)] == [10] * 3


SEEDED = """
import numpy as np, pixring
np.random.seed(0)

def collect(ring):
    return np.random.random()

if __name__ == "__main__":
    number = pixring.Array((), "int64")
    print(*pixring.Collectors(pixring.Ring(number, number, capacity=9), collect, 2).join())
"""


def test_a_seed_at_the_top_of_a_script_repeats_its_workers_different_numbers(script):
    first = script(SEEDED).stdout.split()
    assert len(set(first)) == 2 and script(SEEDED).stdout.split() == first


@pytest.mark.parametrize("ending", ["kill", "close"])
def test_what_a_worker_started_ends_with_it_and_no_sooner(ending):
    with forked([Simulated] * 2, max_restarts=1) as envs:
        envs.reset()
        first, second = envs.get_attr("pids")
        if ending == "kill":
            assert envs.step([KILL, 0])[3].tolist() == [True, False]
            assert not any(map(is_running, first))
        assert all(map(is_running, second))
    assert not any(map(is_running, first + second))


STUCK = """
import sys
sys.path.insert(0, sys.argv[1])
from vector_env_support import Simulated
from pixring.gymnasium import VectorEnv
VectorEnv([Simulated], start_method="fork", image_dtype="float32").call("stick")
"""


def test_a_worker_that_is_stuck_in_native_code_ends_when_its_learner_dies():
    with python(STUCK, Path(__file__).parent) as learner:
        pids = list(map(int, learner.stdout.readline().split()))
    assert len(pids) == 4
    wait_until(lambda: not any(map(is_running, pids)))


class SlowToClose(Obedient):
    def close(self):
        time.sleep(0.5)
        super().close()


@pytest.mark.parametrize("way", ["vector env", "Play"])
def test_an_orderly_close_closes_every_env_however_slow(make_ring, monkeypatch, way):
    for name in ("GRACE", "PATIENCE"):
        monkeypatch.setattr(f"pixring.workers._pool.{name}", 0.3)
    closed, ring = shared.Semaphore(0), make_ring()
    make = functools.partial(SlowToClose, closed=closed)
    if way == "Play":
        play = Play(make, lambda obs: [0] * 3, envs=3)
        with pixring.Collectors(ring, play, 1, start_method="fork"):
            wait_until(lambda: len(ring))
    else:
        forked([make] * 3, workers=1).close(timeout=0.3)
    assert closed.get_value() == 3


@pytest.mark.parametrize("fault", ["raises", "hangs"])
def test_a_restart_that_fails_is_made_again(caplog, fault):
    made = shared.Value("i", 0, lock=False)

    def make():
        made.value += 1
        if made.value == 2:
            time.sleep(600 * (fault == "hangs"))
            raise OSError("the licence server is busy")
        return Obedient()

    with forked([make], max_restarts=-1, timeout=0.5) as envs:
        envs.reset()
        assert envs.step([KILL])[3].all()
        assert envs.stats()["workers"][0]["restarts"] == 2
    assert ("a restart has not finished" if fault == "hangs" else "is busy") in caplog.text


def test_a_call_that_crashes_its_worker_is_an_error_and_the_envs_go_on():
    class Crashes(Obedient):
        def render(self):
            os.kill(os.getpid(), signal.SIGKILL)

    with forked([Crashes], max_restarts=-1) as envs:
        envs.reset()
        envs.set_attr("level", 3)
        with pytest.raises(pixring.WriterDied, match="died or hung in this call"):
            envs.render()
        assert envs.get_attr("level") == (3,)
        assert envs.step([0])[3].all()


def test_workers_are_restarted_and_leave_nothing_after_their_keeper_is_killed():
    with forked([Simulated] * 2, max_restarts=1) as envs:
        envs.reset()
        started = [*envs.pids, *sum(envs.get_attr("pids"), ())]
        (keeper,) = multiprocessing.active_children()
        keeper.kill()
        wait_until(lambda: not any(map(is_running, started)))
        assert envs.step([0, 0])[3].all()


SUSPENDED = """
import sys, time
sys.path.insert(0, sys.argv[1])
import pixring.gymnasium
from vector_env_support import Obedient

class Slow(Obedient):
    def step(self, action):
        if self.count == 11:
            print("stepping", flush=True)
            time.sleep(0.2)
        return super().step(0)

if sys.argv[2] == "Play":
    ring = pixring.Ring(Slow.observation_space, Slow.action_space, capacity=9)
    play = pixring.gymnasium.Play(Slow, timeout=1)
    with pixring.Collectors(ring, play, 1, start_method="fork"):
        next(ring.transitions(1, min_steps=5))
else:
    with pixring.gymnasium.VectorEnv([Slow], timeout=1, start_method="fork") as envs:
        envs.reset()
        for _ in range(5):
            envs.step([0])
"""


@pytest.mark.parametrize("way", ["vector env", "Play"])
def test_a_job_that_is_suspended_past_its_timeout_goes_on(way):
    with python(SUSPENDED, Path(__file__).parent, way, process_group=0) as job:
        assert job.stdout.readline() == "stepping\n"
        time.sleep(0.06)
        with contextlib.ExitStack() as later:
            later.callback(os.killpg, job.pid, signal.SIGCONT)
            os.killpg(job.pid, signal.SIGSTOP)
            time.sleep(2.2)
        assert job.wait(60) == 0


def test_a_signal_to_the_whole_job_is_left_to_the_learner_that_handles_it():
    before = signal.signal(signal.SIGTERM, lambda *_: None)
    try:
        with forked([Obedient]) as envs:
            envs.reset()
            os.kill(envs.pids[0], signal.SIGTERM)
            assert not envs.step([0])[3].any()
    finally:
        signal.signal(signal.SIGTERM, before)


MANY = """
import os, sys, gymnasium, pixring.gymnasium

def kilobytes(pid):
    with open(f"/proc/{pid}/smaps_rollup") as file:
        return next(int(line.split()[1]) for line in file if line.startswith("Pss_Anon:"))

if __name__ == "__main__":
    import multiprocessing

    makers = [lambda: gymnasium.make("CartPole-v1")] * 64
    for envs in (gymnasium.vector.AsyncVectorEnv, pixring.gymnasium.VectorEnv):
        envs = envs(makers) if envs is pixring.gymnasium.VectorEnv else envs(makers, context="fork")
        envs.reset()
        envs.step(envs.action_space.sample())
        children = [child.pid for child in multiprocessing.active_children()]
        print(sum(map(kilobytes, [os.getpid(), *children, *getattr(envs, "pids", ())])))
        envs.close()
"""


def test_64_envs_take_at_most_twice_the_memory_of_async_vector_env_with_fork(script):
    theirs, ours = map(int, script(MANY).stdout.split())
    assert ours <= 2 * theirs


IMPORTED = """
import numpy as np, pixring.gymnasium, levels
from vector_env_support import Obedient

rng = np.random.default_rng()

class Game(Obedient):
    def facts(self):
        drawn = rng.random(), levels.Levels.rng.random(), levels.legacy.rand(), levels.plain()
        return *drawn, np.log(levels.fixed.rand()), levels.file.readline()

if __name__ == "__main__":
    log = open(__file__ + ".log", "w")  # no global of the env's, which only uses np.log
    with pixring.gymnasium.VectorEnv([Game] * 3) as envs:
        print([len(set(each)) for each in zip(*envs.call("facts"))])
"""
LEVELS = """
import random, numpy as np
legacy, fixed, file = np.random.RandomState(), np.random.RandomState(0), open(__file__, "rb", 0)

class Levels:
    rng = np.random.default_rng()
"""


@pytest.mark.parametrize("plain", ["random.random", "random.Random().random"])
def test_workers_share_no_unseeded_generator_and_no_position_in_a_file(script, plain):
    own = "own = random.Random()\nplain = own.random" if "Random" in plain else f"plain = {plain}"
    done = script(IMPORTED, levels=LEVELS + own)
    assert done.stdout == "[3, 3, 3, 3, 1, 1]\n"
    assert ("makes a random.Random" in done.stderr) == ("Random" in plain)


class NeverCloses(Obedient):
    def close(self):
        time.sleep(600)


def test_an_env_that_fails_and_then_cannot_close_is_still_reported(make_ring, monkeypatch):
    monkeypatch.setattr("pixring.workers._last_words._FAILED_CLOSE_SECONDS", 0.2)
    monkeypatch.setattr("pixring.envs._crew.GRACE", 0.2)
    monkeypatch.setattr("pixring.envs._envs.GRACE", 0.2)
    envs = forked([NeverCloses] * 2, timeout=0.5)
    envs.reset()
    with pytest.raises(pixring.WriterDied, match="the simulator broke"):
        envs.step([RAISE, 0])
    play = Play(NeverCloses, lambda _: [RAISE])
    with pytest.raises(pixring.WriterDied, match=r"(?s)the simulator broke.* in close"):
        pixring.Collectors(make_ring(), play, 1, start_method="fork").join(60)


def test_a_vector_env_that_failed_or_whose_functions_hold_it_is_freed():
    class Owner:
        def __init__(self):
            self.envs = forked([lambda: Obedient(self)])

    def files():
        gc.collect()
        return len(os.listdir("/proc/self/fd"))

    before, pids = files(), Owner().envs.pids
    with pytest.raises(pixring.WriterDied), forked([Obedient]) as envs:
        envs.reset()
        envs.step([RAISE])
    del envs
    wait_until(lambda: files() <= before)
    assert not any(map(is_running, pids))


def test_an_ended_episode_keeps_its_info_though_its_reset_kills_the_worker():
    class DiesOnce(Obedient):
        def reset(self, **options):
            if getattr(self, "count", 10) > 10:
                os.kill(os.getpid(), signal.SIGKILL)
            return super().reset(**options)

        def step(self, action):
            return *super().step(action)[:4], {"score": 7}

    with forked([DiesOnce], max_restarts=2, autoreset_mode="same_step") as envs:
        envs.reset()
        assert envs.step([END])[4]["final_info"]["score"].tolist() == [7]
        os.kill(envs.pids[0], signal.SIGKILL)
        wait_until(lambda: envs.stats()["workers"][0]["restarts"] == 2)
        assert envs.call("_frame")[0][0, 0] == 10  # which only an env that was reset has


EDITED = """
import pathlib, pixring.gymnasium
from vector_env_support import Obedient

class Game(Obedient):
    def prize(self):
        return 1

if __name__ == "__main__":
    import ale_py, gymnasium

    script = pathlib.Path(__file__)
    script.write_text(script.read_text().replace("return 1", "return 2"))
    with pixring.gymnasium.VectorEnv([Game]) as envs:
        print(envs.call("prize"))
    pixring.gymnasium.VectorEnv([lambda: gymnasium.make("ALE/Pong-v5")]).close()
"""


def test_workers_run_the_code_that_the_learner_does_though_the_script_was_edited(script):
    pytest.importorskip("ale_py")
    done = script(EDITED)
    assert done.stdout == "(1,)\n" and "Overriding" not in done.stderr
