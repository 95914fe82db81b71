"""The same random environments, through every way into a ring."""

import contextlib
import copy
import functools
import re

import numpy as np
import pytest

import pixring

gymnasium = pytest.importorskip("gymnasium")

from gymnasium import spaces  # noqa: E402
from gymnasium.vector import AutoresetMode, SyncVectorEnv  # noqa: E402
from vector_env_support import flat  # noqa: E402

from pixring.gymnasium import Play, Record, VectorEnv  # noqa: E402
from pixring.values import _nests  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")

ENVS, STEPS = 3, 24
EXTRAS = {
    "success": pixring.Array((), "bool"),
    "pose": {"at": pixring.Array((2,), "float32"), "grip": pixring.Array((), "int16")},
    "bonus": pixring.Array((), "float32"),  # mutable, and in only some infos
}
ODD_REWARDS = [float, np.float32, np.float16, int, lambda r: np.array(r), lambda r: r > 3]
ODD_FLAGS = [bool, np.bool_, int, float]
# What every way must refuse, and the field that it must name.
FAULTS = {
    "huge reward": "reward",
    "two rewards": "reward",
    "half a flag": "terminated",
    "no extra": "success",
    "wide extra": "pose.grip",
    "action past the ring's dtype": "action",
}


def random_space(random, depth=0):
    kind = random.integers(6 if depth < 2 else 4)
    if kind >= 4:
        parts = [random_space(random, depth + 1) for _ in range(random.integers(1, 4))]
        return spaces.Tuple(parts) if kind == 4 else spaces.Dict(dict(zip("zam", parts)))  # noqa: B905
    return [
        spaces.Box(0, 255, (16, 16, 3), np.uint8),
        spaces.Box(-9, 9, (3,), np.float32),
        spaces.Discrete(7, start=-2),
        spaces.MultiDiscrete([3, 4]),
    ][kind]


class Case:
    def __init__(self, seed, fault=None):
        random = np.random.default_rng(seed)
        self.seed, self.fault = seed, fault
        self.observation_space = spaces.Dict(env=spaces.Discrete(ENVS), rest=random_space(random))
        self.action_space = spaces.Dict(step=spaces.Discrete(999), rest=random_space(random, 1))
        self.reward, self.flag = random.choice(ODD_REWARDS), random.choice(ODD_FLAGS)
        self.narrows = fault == "action past the ring's dtype" or random.integers(2)
        self.has_axes = random.integers(2)  # a reward and a flag of shape (1,)

    def sample(self, space, *key):
        space = copy.deepcopy(space)
        space.seed(int(np.random.default_rng([self.seed, *key]).integers(1 << 30)))
        return space.sample()

    def action(self, env, step):
        is_wide = self.fault == "action past the ring's dtype" and (env, step) == (1, 5)
        return self.sample(self.action_space, 0, env, step) | {"step": 300 if is_wide else step}

    def ring(self):
        def stored(leaf):
            is_narrowed = self.narrows and leaf.dtype == np.int64
            return pixring.Array(leaf.shape, "int8" if is_narrowed else leaf.dtype)

        with pixring.Ring(self.observation_space, self.action_space, capacity=1) as plain:
            own = _nests.mapped(stored, (plain.observation_space, plain.action_space))
        return pixring.Ring(*own, capacity=2000, extras=EXTRAS, mutable=["bonus"])


class Scripted(gymnasium.Env):
    """Its story depends only on its number, and it clips its action in place."""

    def __init__(self, case, number, is_raw=False):
        self.case, self.number, self.is_raw = case, number, is_raw
        self.observation_space, self.action_space = case.observation_space, case.action_space
        self.steps = self.episodes = 0

    def _observe(self):
        key = 1, self.number, self.steps, self.episodes
        return self.case.sample(self.observation_space, *key) | {"env": self.number}

    def reset(self, *, seed=None, options=None):
        self.episodes += 1
        return self._observe(), {"success": False, "bonus": -1.0}

    def step(self, action):
        for leaf in _nests.leaves(action):
            if isinstance(leaf, np.ndarray) and leaf.ndim:
                leaf[...] = 0
        case, random = self.case, np.random.default_rng([self.case.seed, self.number, self.steps])
        fault = case.fault if (self.number, self.steps) == (1, 5) else None
        self.steps += 1
        terminated, truncated = map(case.flag, random.random(2) < 0.12)
        reward = case.reward(random.random() * 7)
        if case.has_axes and self.is_raw:  # which SyncVectorEnv does not take
            reward, terminated = np.reshape(reward, 1), np.reshape(terminated, 1)
        grip = 1 << 20 if fault == "wide extra" else self.steps
        info = {"pose": {"at": random.random(2), "grip": grip}, "unused": "text"}
        info |= {} if fault == "no extra" else {"success": bool(np.all(terminated))}
        info |= {"bonus": random.random()} if random.integers(2) else {}
        reward = {"huge reward": 1e39, "two rewards": [1, 2]}.get(fault, reward)
        return (
            self._observe(),
            reward,
            0.5 if fault == "half a flag" else terminated,
            truncated,
            info,
        )


def batch_of(case, steps):
    rows = [case.action(env, step) for env, step in enumerate(steps)]
    return _nests.mapped(lambda *leaves: np.stack(leaves), *rows)


def by_hand(case, ring, wraps):
    for number in range(ENVS):
        env = Scripted(case, number, is_raw=True)
        env, writer = (Record(env, ring), None) if wraps else (env, ring.writer())
        ended = True
        for step in range(STEPS):
            if ended:
                obs = env.reset()[0]
                writer and writer.reset(obs)
            result = env.step(case.action(number, step))
            writer and writer.step(case.action(number, step), *result)
            ended = result[2] or result[3]


def in_step(case, envs, mode, writer=None):
    """With partial resets of the envs that have ended, which only change when they are reset."""
    random, steps, waits = (
        np.random.default_rng(case.seed),
        np.zeros(ENVS, int),
        np.zeros(ENVS, bool),
    )
    with contextlib.closing(envs):
        obs = envs.reset()[0]
        writer and writer.reset(obs)
        while steps.min() < STEPS:
            result = envs.step(batch_of(case, steps))
            writer and writer.step(batch_of(case, steps), *result)
            steps += ~waits
            waits = (result[2] | result[3]) & (mode != AutoresetMode.SAME_STEP)
            if waits.any() and (mode == AutoresetMode.DISABLED or random.integers(2)):
                obs = envs.reset(options={"reset_mask": waits.copy()})[0]
                writer and writer.reset(obs, waits)
                waits[:] = False


def makers(case, is_raw):
    return [functools.partial(Scripted, case, number, is_raw) for number in range(ENVS)]


def vector_env(case, ring, mode):
    options = {"workers": 1 + case.seed % 3, "start_method": "fork", "autoreset_mode": mode}
    in_step(case, VectorEnv(makers(case, True), ring=ring, **options), mode)


def around_sync(case, ring, mode, wraps):
    envs = SyncVectorEnv(makers(case, False), autoreset_mode=mode)
    if wraps:
        return in_step(case, Record(envs, ring), mode)
    return in_step(case, envs, mode, ring.vector_writer(ENVS, mode))


def sb3_vec_env(case, ring):
    with contextlib.closing(pixring.sb3.VecEnv(makers(case, True), "fork", ring=ring)) as envs:
        envs.reset()
        for step in range(STEPS):
            envs.step([case.action(env, step) for env in range(ENVS)])


class Enough(Exception):
    pass


def play(case, ring):
    made, steps = iter(makers(case, True)), iter(range(STEPS))

    def policy(obs):
        assert obs["env"].tolist() == list(range(ENVS))
        if (step := next(steps, None)) is None:
            raise Enough
        return batch_of(case, [step] * ENVS)

    with contextlib.suppress(Enough):
        Play(lambda: next(made)(), policy, envs=ENVS)(ring)


WAYS = {
    "writer": functools.partial(by_hand, wraps=False),
    "Record": functools.partial(by_hand, wraps=True),
    "Play": play,
    "sb3.VecEnv": sb3_vec_env,
}
for mode in AutoresetMode:
    WAYS[f"VectorEnv {mode.name}"] = functools.partial(vector_env, mode=mode)
    WAYS[f"Record {mode.name}"] = functools.partial(around_sync, mode=mode, wraps=True)
    WAYS[f"vector writer {mode.name}"] = functools.partial(around_sync, mode=mode, wraps=False)


def expected(case):
    """Straight from the environments, with no code of pixring's."""
    stories = []
    for number in range(ENVS):
        env, story, ended = Scripted(case, number), [], True
        for step in range(STEPS):
            before = env.reset()[0] if ended else story[-1][2]
            obs, reward, terminated, truncated, info = env.step(case.action(number, step))
            extras = info["success"], info["pose"], info.get("bonus", 0)
            story.append(
                (before, case.action(number, step), obs, reward, terminated, truncated, *extras)
            )
            ended = terminated or truncated
        stories.append([as_floats(step) for step in story])
    return stories


def as_floats(step):
    return flat(_nests.mapped(lambda leaf: np.asarray(leaf, np.float32), step))


def stories_in(ring):
    names = "obs", "action", "next_obs", "reward", "terminated", "truncated", *EXTRAS
    batch = ring.gather(ring.indices(), fields=names)
    steps = tuple(batch[name] for name in names)
    own = [np.flatnonzero(batch.obs["env"] == number)[:STEPS] for number in range(ENVS)]
    return [[as_floats(_nests.take(steps, row)) for row in rows] for rows in own]


@pytest.fixture(scope="module", autouse=True)
def _needs_sb3():
    pytest.importorskip("stable_baselines3")


@pytest.mark.parametrize("seed", range(8))
def test_every_way_stores_the_same_steps(seed):
    case = Case(seed)
    wanted = expected(case)
    for name, way in WAYS.items():
        with case.ring() as ring:
            way(case, ring)
            assert stories_in(ring) == wanted, name


@pytest.mark.parametrize(("seed", "fault"), list(enumerate(FAULTS)))
def test_every_way_refuses_the_same_step_and_names_its_field(seed, fault):
    case = Case(seed, fault)
    before = expected(Case(seed))[1][:5]
    for name, way in WAYS.items():
        # SyncVectorEnv has its own way with these, before pixring sees them.
        if getattr(way, "func", None) is around_sync and fault in ("two rewards", "half a flag"):
            continue
        with case.ring() as ring:
            with pytest.raises((ValueError, pixring.WriterDied)) as caught:
                way(case, ring)
            error = caught.value.__cause__ or caught.value
            assert type(error) is ValueError, name
            assert re.match(f'(field ")?{FAULTS[fault]}', str(error)), (name, error)
            assert stories_in(ring)[1] == before, name
