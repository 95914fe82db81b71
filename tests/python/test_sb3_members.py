"""Everything that the buffer inherits from SB3, and its arrays from NumPy, matches or is refused.

Members are found by introspection, so one that either library adds fails here until it is tried.
"""

import copy
import inspect
import operator
import pickle

import numpy as np
import pytest
import torch
from gymnasium import spaces
from sb3_support import (
    ARRAYS,
    TWO,
    add_numbered,
    assert_equal_buffers,
    assert_same,
    learn_both,
    numbered,
    samples,
)
from stable_baselines3 import DQN
from stable_baselines3.common import buffers
from stable_baselines3.common.env_util import make_vec_env

from pixring.sb3 import ReplayBuffer

ORIGINALS = (buffers.ReplayBuffer, buffers.DictReplayBuffer, buffers.NStepReplayBuffer)
UNCHANGEABLE = "cannot be changed"


def both(steps=11, **options):
    original = buffers.DictReplayBuffer if options.get("as_dict") else buffers.ReplayBuffer
    original = buffers.NStepReplayBuffer if "n_steps" in options else original
    return numbered(ReplayBuffer, steps, **options), numbered(original, steps, **options)


def public(names):
    return {name for name in names if not name.startswith("_")}


# The buffer


def extend(buffer):
    obs = np.array(buffer.observations[:3])
    buffer.extend(obs, obs[::-1], *np.ones((3, 3, 2), int), [[{}, {}]] * 3)
    return np.array(buffer.next_observations)


METHODS = {
    "add": lambda buffer: np.array(add_numbered(buffer, range(11, 14)).rewards),
    "extend": extend,
    "reset": lambda buffer: (buffer.reset(), buffer.size())[1],
    "sample": lambda buffer: samples(buffer)._asdict() | {"none": buffer.sample(0).observations},
    "size": lambda buffer: buffer.size(),
    "swap_and_flatten": lambda buffer: buffer.swap_and_flatten(buffer.observations),
    "to_torch": lambda buffer: buffer.to_torch(buffer.actions, copy=False),
}


@pytest.mark.parametrize("name", sorted(public(name for kind in ORIGINALS for name in dir(kind))))
def test_each_method_takes_and_gives_what_sb3s_does(name):
    ours, theirs = both()
    assert_same(METHODS[name](ours), METHODS[name](theirs))
    assert (ours.pos, ours.full) == (theirs.pos, theirs.full)
    got, wanted = (inspect.signature(getattr(each, name)).parameters for each in (ours, theirs))
    assert [(p.name, p.default) for p in got.values()] == [
        (p.name, p.default) for p in wanted.values()
    ]


def test_sb3_has_no_operator_or_private_helper_that_has_not_been_looked_at():
    defined = {
        name
        for kind in (buffers.BaseBuffer, *ORIGINALS)
        for name, member in vars(kind).items()
        if inspect.isroutine(member) and not name.startswith("__annotate")
    }
    helpers = {"_get_samples", "_maybe_cast_dtype", "_normalize_obs", "_normalize_reward"}
    assert defined - public(defined) == {"__init__", *helpers}


@pytest.mark.parametrize("options", [{}, {"as_dict": True}, {"n_steps": 3, "gamma": 0.9}], ids=str)
def test_each_attribute_equals_sb3s(options):
    ours, theirs = both(**options)
    for name in public(vars(theirs)):
        if name in ARRAYS:
            assert_same(getattr(ours, name), getattr(theirs, name))
        else:
            assert getattr(ours, name) == getattr(theirs, name), name


SETTINGS = {
    "action_dim": 1,
    "action_space": spaces.Discrete(9),
    "device": "cpu:0",
    "gamma": 0.25,
    "handle_timeout_termination": False,
    "n_steps": 2,
    "obs_shape": (3, 16, 16),
    "observation_space": spaces.Box(0, 254, (3, 16, 16), np.uint8),
    "optimize_memory_usage": False,
}
MOVES = {"buffer_size": 5, "full": True, "n_envs": 1, "pos": 2}


def assert_same_targets(ours, theirs):
    got, wanted = samples(ours)._asdict(), samples(theirs)._asdict()
    wanted["discounts"] *= 1 - wanted["dones"]
    torch.testing.assert_close(got, wanted)


@pytest.mark.parametrize("name", sorted(public(vars(numbered(buffers.NStepReplayBuffer, 0)))))
def test_setting_an_attribute_acts_as_in_sb3_or_is_refused(name):
    ours, theirs = both(11 if name == "buffer_size" else 4, n_steps=3, gamma=0.5)
    if name == "rewards":
        ours.rewards = theirs.rewards = -theirs.rewards
    elif name in ARRAYS:
        with pytest.raises(AttributeError, match=f"{name}.*{UNCHANGEABLE}"):
            setattr(ours, name, getattr(theirs, name))
    elif name in MOVES:
        setattr(ours, name, MOVES[name])
        for use in (samples, METHODS["add"], lambda buffer: buffer.rewards[0]):
            with pytest.raises(ValueError, match=f"{name}.*was changed"):
                use(ours)
        setattr(ours, name, getattr(theirs, name))
    else:
        for buffer in (ours, theirs):
            setattr(buffer, name, SETTINGS[name])
            add_numbered(buffer, range(4, 7))
    assert_same_targets(ours, theirs)


@pytest.mark.parametrize("settings", [{"pos": 0, "full": False}, {"full": False}], ids=str)
def test_the_buffer_can_be_emptied_through_its_attributes(settings):
    ours, theirs = both()
    for buffer in (ours, theirs):
        vars(buffer).update(settings)
        add_numbered(buffer, range(11, 13))
    assert_same(samples(ours)._asdict(), samples(theirs)._asdict())


def test_a_shallow_copy_keeps_its_steps_while_the_original_goes_on():
    ours, theirs = both(3)
    shallow = copy.copy(ours)
    add_numbered(ours, range(3, 6))
    assert_equal_buffers(shallow, theirs)


OPTIONS = {
    "action_space": [
        spaces.Box(-1, 1, (2, 3), np.float64),
        spaces.MultiDiscrete([3, 4]),
        spaces.MultiBinary(3),
    ],
    "buffer_size": [0, 1, 7],
    "device": ["auto", torch.device("cpu")],
    "gamma": [0, 1],
    "handle_timeout_termination": [False],
    "n_envs": [1, 20],
    "n_steps": [1, 9],
    "observation_space": [
        spaces.Discrete(4, start=-2),
        spaces.MultiDiscrete([3, 4]),
        spaces.MultiBinary([2, 3]),
        spaces.Box(0, 1, (2,), bool),
        spaces.Box(-1, 1, (2, 3), np.float64),
        spaces.Dict({"a": TWO, "a.b": spaces.Box(-1, 1, (2,), np.float16), "é ,": TWO}),
    ],
    "optimize_memory_usage": [False],  # True has a test of its own
}


def stacked(space, count):
    if isinstance(space, spaces.Dict):
        return {key: stacked(part, count) for key, part in space.items()}
    return np.stack([space.sample() for _ in range(count)])


@pytest.mark.parametrize(
    "name",
    sorted(
        {name for kind in ORIGINALS for name in inspect.signature(kind).parameters}
        - {"args", "kwargs"}
    ),
)
def test_each_constructor_option_acts_as_in_sb3(name):
    for value in OPTIONS[name]:
        options = {
            "buffer_size": 12,
            "observation_space": spaces.Box(-1, 1, (3,)),
            "action_space": TWO,
        }
        options |= {"device": "cpu", "n_envs": 2}
        original = (
            buffers.DictReplayBuffer if isinstance(value, spaces.Dict) else buffers.ReplayBuffer
        )
        if name in ("gamma", "n_steps"):
            original, options = buffers.NStepReplayBuffer, options | {"n_steps": 3, "gamma": 0.5}
        ours, theirs = (kind(**options | {name: value}) for kind in (ReplayBuffer, original))
        count = theirs.n_envs
        path = [stacked(theirs.observation_space, count) for _ in range(10)]
        for step in range(9):
            action, numbers = stacked(theirs.action_space, count), np.arange(count) + step
            # Every pairing of done and timed out comes up.
            infos = [{"TimeLimit.truncated": number % 3 == 0} for number in numbers]
            for buffer in (ours, theirs):
                obs, next_obs = copy.deepcopy(path[step : step + 2])
                buffer.add(obs, next_obs, action, numbers, numbers % 4 == 2, infos)
        if original is buffers.NStepReplayBuffer:
            assert_same_targets(ours, theirs)
        elif ours.device.type == "cpu":
            assert_equal_buffers(ours, theirs)
        assert ours.device == theirs.device


def test_the_constructor_has_sb3s_order_and_defaults():
    got, wanted = (
        inspect.signature(kind).parameters.values() for kind in (ReplayBuffer, ORIGINALS[0])
    )
    positional = [(p.name, p.default) for p in got if p.kind is p.POSITIONAL_OR_KEYWORD]
    assert positional == [(p.name, p.default) for p in wanted]


def test_optimize_memory_usage_trains_to_sb3s_weights():
    options = {"steps": 120, "buffer_size": 50, "learning_starts": 90, "batch_size": 8}
    options["optimize_memory_usage"] = True
    options["replay_buffer_kwargs"] = {"handle_timeout_termination": False}
    ours, theirs = learn_both(DQN, "MlpPolicy", lambda: make_vec_env("CartPole-v1"), **options)
    assert_same(ours.policy.state_dict(), theirs.policy.state_dict())


def test_a_timeout_without_done_ends_an_n_step_window():
    buffer = ReplayBuffer(10, spaces.Discrete(9), TWO, "cpu", n_steps=3, gamma=1)
    for step in range(3):
        infos = [{"TimeLimit.truncated": step == 1}]
        buffer.add(np.array([step]), np.array([step + 1]), np.array([0]), [1], [0], infos)
    for each in (buffer, pickle.loads(pickle.dumps(buffer))):
        batch = samples(each)
        assert set(batch.rewards[batch.observations == 0].tolist()) == {2}
        assert (each.timeouts[:3, 0].tolist(), each.dones.any()) == ([0, 1, 0], False)


@pytest.mark.parametrize(
    ("done", "infos", "named"),
    [
        ([0.5, 0], [{}, {}], "done must"),
        ([1, 0], [{"TimeLimit.truncated": True}] * 3, "infos must"),
    ],
)
def test_ends_that_the_buffer_cannot_hold_are_refused(done, infos, named):
    ours, theirs = both()
    with pytest.raises(ValueError, match=named):
        ours.add(
            theirs.observations[0], theirs.observations[1], np.zeros(2, int), [0, 0], done, infos
        )
    assert_equal_buffers(ours, theirs)


@pytest.mark.parametrize(
    "helper",
    [
        {"to_torch": lambda self, array, copy=True: torch.tensor(array).double()},
        {"_normalize_obs": staticmethod(lambda obs, env=None: obs / 255)},
        {"_normalize_reward": staticmethod(lambda reward, env=None: reward.clip(0, 2))},
    ],
    ids=lambda helper: next(iter(helper)),
)
def test_a_subclass_may_replace_sb3s_helpers(helper):
    kinds = (type("Subclass", (kind,), helper) for kind in (ReplayBuffer, buffers.ReplayBuffer))
    assert_equal_buffers(*(numbered(kind, 11) for kind in kinds))


# Its arrays


def test_arrays_compare_and_compute():
    buffer = ReplayBuffer(10, TWO, TWO, "cpu")
    for _ in range(4):
        buffer.add(np.zeros(1, int), np.zeros(1, int), np.zeros(1, int), [1], [0], [{}])
    assert np.sum(buffer.rewards == 1) == 4
    assert_same(1 - buffer.timeouts, np.ones((10, 1), np.float32))
    assert_same(buffer.rewards * (1 - buffer.dones), buffer.rewards)


def outcome(use, array):
    try:
        return use(array)
    except (TypeError, ValueError, IndexError, AttributeError, NotImplementedError) as error:
        return type(error).__name__


def assert_alike(use, ours, theirs):
    np.testing.assert_equal(got := outcome(use, ours), wanted := outcome(use, theirs))
    assert type(got) is type(wanted)
    if isinstance(wanted, np.ndarray):
        assert_same(got, wanted)


ARGUMENTS = {
    "argpartition": (0,), "astype": (float,), "choose": (range(5),), "clip": (1, 2),
    "compress": ([True],), "dot": (2,), "getfield": (np.uint8,), "item": (0,), "repeat": (2,),
    "reshape": (-1,), "searchsorted": (1,), "swapaxes": (0, 1), "take": ([3, 1],),
    "to_device": ("cpu",),
}  # fmt: skip
WRITES = {"fill", "itemset", "partition", "put", "resize", "setfield", "setflags", "sort"}
OWN_USES = {
    "base": lambda array: array.base is None or array.base.shape == array.shape,
    "data": lambda array: bytes(array.data),
    "dumps": lambda array: pickle.loads(array.dumps()),
    "flags": lambda array: array.flags.c_contiguous,
    "flat": lambda array: list(array.flat),
}


@pytest.mark.parametrize("name", sorted(public(dir(np.ndarray))))
def test_each_array_member_matches_numpys_or_is_refused(name, tmp_path):
    def use(array):
        member = getattr(array, name)
        if name in ("dump", "tofile"):
            member(tmp_path / "array")
            return (
                pickle.loads(data)
                if (data := (tmp_path / "array").read_bytes()) and name == "dump"
                else data
            )
        return member(*ARGUMENTS.get(name, ())) if callable(member) else member

    ours, theirs = both()
    with pytest.raises(AttributeError, match=f"{name}.*{UNCHANGEABLE}"):
        setattr(ours.actions, name, 0)
    if name in WRITES or name == "ctypes":
        with pytest.raises((TypeError, AttributeError), match=name):
            use(ours.actions)
        return
    assert_alike(OWN_USES.get(name, use), ours.actions, theirs.actions)
    # A new member that needs arguments would fail alike on both sides, and show nothing.
    assert not isinstance(got := outcome(use, theirs.actions), str) or got != "TypeError"


def operator_use(name):
    plain = name.strip("_")
    if plain in ("abs", "invert", "neg", "pos", "index"):
        return getattr(operator, plain)
    for reflected, stem in ((False, plain), (True, plain.removeprefix("r"))):
        function = divmod if stem == "divmod" else getattr(operator, f"__{stem}__", None)
        if function:
            other = np.full((1, 2) if stem == "matmul" and not reflected else (1, 1, 2), 2)
            other = other if stem == "matmul" else 2
            return lambda array: function(other, array) if reflected else function(array, other)
    raise LookupError(f"{name} is new. Say how to try it.")


SPECIAL_USES = {
    "__array__": lambda array: np.array(array, float),
    "__array_function__": lambda array: np.concatenate([array, np.where(array, array, 9)]),
    "__array_ufunc__": lambda array: np.add.reduce(array, where=array > 1) + np.exp(array),
    "__bool__": bool,
    "__complex__": complex,
    "__copy__": copy.copy,
    "__deepcopy__": copy.deepcopy,
    "__dlpack__": np.from_dlpack,
    "__dlpack_device__": lambda array: array.__dlpack_device__(),
    "__float__": float,
    "__hash__": hash,
    "__int__": int,
    "__iter__": list,
    "__len__": len,
    "__reduce__": lambda array: pickle.loads(pickle.dumps(array, 2)),
    "__reduce_ex__": lambda array: pickle.loads(pickle.dumps(array, 5)),
    "__repr__": lambda array: "3" in repr(array),
    "__str__": str,
    "__format__": format,
}
# NumPy's hooks for subclasses, and addresses of memory. Without these, callers use __array__.
ABSENT = {
    "__array_finalize__", "__array_interface__", "__array_namespace__", "__array_prepare__",
    "__array_priority__", "__array_struct__", "__array_wrap__", "__buffer__", "__class_getitem__",
    "__release_buffer__", "__setstate__",
}  # fmt: skip
SPECIALS = {name for name in vars(np.ndarray) if name.startswith("__")}
SPECIALS -= {"__doc__", "__init__", "__module__", "__new__", "__sizeof__"}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", sorted(SPECIALS))
def test_each_array_operator_matches_numpys_or_is_refused(name):
    ours, theirs = both()
    is_in_place = name.startswith("__i") and f"__r{name[3:]}" in SPECIALS
    if name in ABSENT:
        assert not hasattr(ours.actions, name)
    elif is_in_place or name in ("__setitem__", "__delitem__"):
        with pytest.raises(TypeError, match=UNCHANGEABLE):
            getattr(ours.actions, name)(*(0, 1) if name == "__setitem__" else (1,))
    else:
        assert_alike(SPECIAL_USES.get(name) or operator_use(name), ours.actions, theirs.actions)
    assert_equal_buffers(ours, theirs)


def test_numpys_functions_cannot_write_to_an_array():
    dones = both()[0].dones
    for write in (
        lambda: np.add(dones, 1, out=dones),
        lambda: np.add.at(dones, 0, 1),
        lambda: np.clip(dones, 0, 1, out=dones),
        lambda: np.put(dones, 0, 1),
        lambda: np.copyto(dones, 0),
        lambda: np.nan_to_num(dones, copy=False),
        lambda: dones.byteswap(inplace=True),
        lambda: dones.reshape(-1).__setitem__(0, 0),
        # In this one NumPy, fill() ignores the read-only flag of any array.
        *([] if np.__version__ == "1.24.0" else [lambda: dones.reshape(-1).fill(0)]),
    ):
        with pytest.raises((TypeError, ValueError)):
            write()


@pytest.mark.parametrize(
    "statement",
    [
        "b.rewards[2] = 7",
        "b.rewards[b.pos - 1, 1] += 0.5",
        "b.rewards[b.pos - 1] += np.array([1, 2])",
        "b.rewards[[0, 3, 0], [1, 0, 1]] = [4, 5, 6]",
        "b.rewards[b.rewards > 5] = 5",
        "b.rewards[1::2, 0] *= -1",
        "b.rewards[0][1] = 3",
        "part = b.rewards[1:3]; part -= 1; part[0] = 0; part *= 2",
        "part = b.rewards[1:3].copy(); part += 1; part[0] = 0",
        "part = b.rewards[[1, 2]]; part += 1",
        "b.rewards /= 4",
        "b.rewards = np.sign(b.rewards - 6)",
        "np.clip(b.rewards, 0, 6, out=b.rewards)",
    ],
)
def test_a_write_to_the_rewards_does_what_it_does_in_sb3(statement):
    ours, theirs = both()
    for buffer in (ours, theirs):
        exec(statement, {"b": buffer, "np": np})
    assert_equal_buffers(ours, theirs)
    assert_equal_buffers(pickle.loads(pickle.dumps(ours)), theirs)


def test_a_write_to_the_rewards_that_would_be_lost_is_refused():
    ours, theirs = both()
    for write in (
        lambda: np.add.at(ours.rewards, 0, 1),
        lambda: np.add.at(ours.rewards[0], 0, 1),
        lambda: np.copyto(ours.rewards[0], 0),
        lambda: ours.rewards[:][0].__setitem__(0, 0),
        lambda: ours.rewards.fill(0),
        lambda: ours.rewards.__setitem__(0, [1, 2, 3]),
    ):
        with pytest.raises((TypeError, ValueError)):
            write()
    assert_equal_buffers(ours, theirs)


def test_a_dict_of_arrays_is_read_only_too():
    ours, theirs = both(as_dict=True)
    reads = {"copy", "fromkeys", "get", "items", "keys", "values"}
    for name in {*public(dir(dict)), "__setitem__", "__delitem__", "__ior__"} - reads:
        with pytest.raises(TypeError, match=UNCHANGEABLE):
            getattr(ours.observations, name)("time")
    assert_same(pickle.loads(pickle.dumps(ours.observations)), theirs.observations)


def test_any_index_gives_what_numpy_gives():
    ours, theirs = (buffer.observations for buffer in both(6))
    rng = np.random.default_rng(0)
    parts = [
        0,
        -1,
        9,
        None,
        ...,
        True,
        slice(None),
        slice(5, 1, -2),
        slice(0),
        [],
        [1, -2],
        [[0], [1]],
        "a",
    ]
    parts += [
        np.array(1),
        np.uint8([1]),
        torch.tensor([0, 1]),
        [True, False],
        np.arange(8) % 3 == 0,
    ]
    parts += [rng.random(theirs.shape[:ndim]) < 0.5 for ndim in (2, 3)] + [np.ones((2, 3), bool)]
    keys = parts + [
        tuple(parts[i] for i in rng.integers(len(parts), size=n % 5)) for n in range(3000)
    ]
    for key in keys:
        got, wanted = (outcome(lambda array, key=key: array[key], each) for each in (ours, theirs))
        assert type(got) is type(wanted) and np.array_equal(got, wanted), key
        if isinstance(wanted, np.ndarray) and wanted.size:
            assert got.flags.writeable != np.shares_memory(wanted, theirs), key


def test_looking_at_a_few_steps_does_not_decode_the_rest():
    buffer = ReplayBuffer(200_000, spaces.Box(0, 255, (4, 512, 512), np.uint8), TWO)  # 200 GB
    obs = np.full((1, 4, 512, 512), 7, np.uint8)
    buffer.add(obs, obs, np.ones(1, int), np.ones(1), np.zeros(1), [{}])
    stored = buffer.observations
    assert_same(stored[0, ...], obs)
    assert_same(stored[buffer.actions[..., 0] == 1, 2], obs[:, 2])
    assert_same(stored[:1, :, [0, 3]], obs[None, :, :2])
    assert callable(stored.mean) and stored.itemsize == 1 and "7 7 7" in repr(stored)
    assert str(buffer.rewards) == str(buffer.rewards[:])
