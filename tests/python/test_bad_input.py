"""Bad input gets an error that names it, and the ring is unchanged."""

import itertools
import math
import warnings
from fractions import Fraction

import gymnasium as gym
import numpy as np
import pytest
import torch
from reference import DTYPES
from support import FRAME, NUMBER, frame, play, unique_name

import pixring
from pixring import Array

STACK = Array((4, 16, 16), "uint8")


def nested(depth):
    return NUMBER if depth == 0 else {"k": nested(depth - 1)}


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"capacity": None}, ValueError, "capacity=.*memory="),
        ({"capacity": 0}, ValueError, "capacity"),
        ({"capacity": -5}, ValueError, "capacity"),
        ({"capacity": 10.5}, ValueError, "capacity"),
        ({"capacity": math.inf}, ValueError, "capacity"),
        ({"capacity": True}, TypeError, "capacity"),
        ({"capacity": 2**64 + 5}, ValueError, "capacity"),
        ({"capacity": "lots"}, ValueError, "capacity.*lots"),
        ({"memory": "1,5 GB"}, ValueError, "memory.*comma"),
        ({"memory": "2 parsecs"}, ValueError, "memory.*unit"),
        ({"memory": 1000}, (ValueError, pixring.Full), "memory"),
        ({"memory": "30 TiB"}, (ValueError, OSError), "TiB"),
        ({"mode": "fifo"}, ValueError, "'replay', 'queue'"),
        ({"codec": "lz4"}, ValueError, "'zstd'"),
        ({"codec": "zstd", "level": 99}, ValueError, "level"),
        ({"replay_ratio": 0}, ValueError, "replay_ratio"),
        ({"replay_ratio": math.nan}, ValueError, "replay_ratio"),
        ({"streams": 2**32 + 1}, ValueError, "streams"),
        ({"keep": "false"}, TypeError, "keep"),
        ({"name": "../escape"}, ValueError, "name"),
        ({"name": "x" * 300}, ValueError, "name"),
        ({"name": 5}, TypeError, "name"),
        ({"path": "/no/such/folder/ring"}, FileNotFoundError, "/no/such"),
        ({"frame_stack": 3}, ValueError, "frame_stack"),
        ({"frame_stack": 0}, ValueError, "frame_stack"),
        ({"frame_stack": {"pixels": 4}}, ValueError, "'pixels'"),
        ({"frame_stack": 4, "stack_axis": 1}, ValueError, "stack_axis"),
        ({"observation_space": {"v": NUMBER}, "frame_stack": 4}, ValueError, "images"),
        ({"observation_space": (16, 16)}, TypeError, r"obs\.0"),
        ({"observation_space": gym.spaces.Sequence(gym.spaces.Discrete(2))}, TypeError, "Sequence"),
        ({"observation_space": {"v": gym.spaces.Sequence(gym.spaces.Discrete(2))}}, TypeError, "v"),
        ({"observation_space": {1.5: NUMBER}}, TypeError, "1.5"),
        ({"observation_space": {"a": {}, "b": NUMBER}}, ValueError, r"obs\.a"),
        ({"observation_space": nested(17)}, ValueError, "16 levels"),
        ({"observation_space": (NUMBER,) * 300}, ValueError, "256 fields"),
        ({"observation_space": Array((1,) * 9, "uint8")}, ValueError, "9 axes"),
        ({"observation_space": Array((2**20, 2**20), "uint8")}, ValueError, "limit"),
        ({"extras": {"reward": NUMBER}}, ValueError, "'reward'"),
        ({"extras": {"info": NUMBER}}, ValueError, "'info'"),
        ({"extras": {"__class__": NUMBER}}, ValueError, "'__class__'"),
        ({"extras": ["logp"]}, TypeError, "extras"),
    ],
)
def test_a_bad_ring_option_is_refused_by_name(make_ring, options, error, words):
    with pytest.raises(error, match=words):
        make_ring(**{"observation_space": STACK, **options})


@pytest.mark.parametrize(
    "arguments", [((0,), "uint8"), ((2.5,), "uint8"), ((), "complex64"), ((), str), ((), None)]
)
def test_a_bad_array_is_refused(arguments):
    with pytest.raises((TypeError, ValueError), match=r"shape|dtype"):
        Array(*arguments)


def test_a_name_that_is_taken_or_unknown_is_an_os_error(make_ring):
    name = unique_name()
    with pytest.raises(FileNotFoundError, match=name):
        pixring.Ring.open(name)
    play(make_ring(name=name).writer(), range(3))
    with pytest.raises(FileExistsError, match=name):
        make_ring(name=name)
    assert len(make_ring(name=name, exist_ok=True)) == 2
    with pytest.raises(ValueError, match="obs"):
        make_ring(STACK, name=name, exist_ok=True)


GOOD = {"action": 0, "obs": {"image": frame(1), "pair": (1, 2)}, "reward": 0, "logp": 0}


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"obs": {**GOOD["obs"], "image": frame(1)[1:]}}, ValueError, r"obs\.image.*\(15, 16\)"),
        ({"obs": {**GOOD["obs"], "image": frame(1).ravel()}}, ValueError, r"obs\.image"),
        ({"obs": {**GOOD["obs"], "image": 1}}, ValueError, r"obs\.image"),
        ({"obs": {**GOOD["obs"], "image": [[1], [1, 2]]}}, ValueError, r"obs\.image"),
        ({"obs": {**GOOD["obs"], "image": torch.full((16, 16), -1)}}, ValueError, r"obs\.image"),
        ({"obs": {**GOOD["obs"], "pair": (1,)}}, ValueError, r"obs\.pair"),
        ({"obs": {**GOOD["obs"], "pair": 1}}, TypeError, r"obs\.pair"),
        ({"obs": {**GOOD["obs"], "more": 1}}, ValueError, "'more'"),
        ({"obs": (GOOD["obs"], {})}, TypeError, "obs must be a dict"),
        ({"action": None}, TypeError, "action"),
        ({"action": "1"}, TypeError, "action"),
        ({"action": b"1"}, TypeError, "action"),
        ({"action": 1j}, TypeError, "action"),
        ({"action": [1, 2]}, ValueError, "action"),
        ({"action": np.datetime64("2020")}, TypeError, "action"),
        ({"reward": None}, TypeError, "reward"),
        ({"reward": 1e300}, ValueError, "reward"),
        ({"terminated": 2}, ValueError, "terminated"),
        ({"truncated": {}}, TypeError, "truncated"),
        ({"priority": -1}, ValueError, "priority"),
        ({"priority": math.nan}, ValueError, "priority"),
        ({"logq": 0}, TypeError, "'logq'.*'logp'"),
        ({"logp": ...}, ValueError, "logp"),
        ({"reward": ...}, TypeError, "'reward'"),
    ],
)
def test_a_bad_step_names_its_field_and_writes_nothing(make_ring, change, error, words):
    ring = make_ring({"image": FRAME, "pair": (NUMBER, NUMBER)}, extras={"logp": NUMBER})
    writer = ring.writer()
    writer.reset(GOOD["obs"])
    with pytest.raises(error, match=words):
        writer.step(**{name: v for name, v in {**GOOD, **change}.items() if v is not ...})
    assert len(ring) == 0
    assert ring.gather(writer.step(**GOOD)).first


def test_a_step_needs_an_open_episode_and_its_arguments_once(make_ring):
    writer = make_ring().writer()
    with pytest.raises(ValueError, match="reset"):
        writer.step(0, frame(0), 0)
    with pytest.raises(ValueError, match=r"env\.reset\(\)\[0\]"):
        writer.reset((frame(0), {}))
    play(writer, range(2), truncated=True)
    with pytest.raises(ValueError, match="reset"):
        writer.step(0, frame(0), 0)
    with pytest.raises(TypeError, match="two values for 'obs'"):
        writer.step(0, frame(0), 0, obs=frame(0))
    with pytest.raises(TypeError, match="at most 6"):
        writer.step(0, frame(0), 0, False, False, {}, 1.0)


EDGES = [
    2**bits + step for bits in (7, 8, 11, 15, 16, 24, 31, 32, 53, 63, 64) for step in (-1, 0, 1)
]
NUMBERS = [0, 1, 2, -1, True, 0.1, -0.5, 1e39, 10**400, math.inf, math.nan, *EDGES]
NUMBERS += [-edge for edge in EDGES] + [float(edge) for edge in EDGES]


def forms(number):
    """The same number as Python has it, in a list, and in each dtype that holds it exactly."""
    yield from (number, [number])
    for dtype in DTYPES:
        if held_as(number, dtype) == number and isinstance(number, float) == ("float" in dtype):
            typed = np.array(number, dtype)
            yield from (typed[()], typed.reshape(1), typed.astype(typed.dtype.newbyteorder()))


def held_as(number, dtype):
    """What the field should hold, or None if the number should be refused."""
    finite = isinstance(number, int) or math.isfinite(number)
    if "float" not in dtype:
        low, high = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        return number if finite and number == int(number) and low <= number <= high else None
    if abs(number) > 1e308 and finite:
        return None
    with np.errstate(over="ignore"):
        rounded = float(np.array(float(number)).astype(dtype))
    if finite and not math.isfinite(rounded):
        return None
    return None if isinstance(number, int) and Fraction(rounded) != number else rounded


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_form_of_a_number_is_stored_exactly_or_refused(make_ring, dtype):
    ring = make_ring(NUMBER, Array((), dtype), capacity=10_000)
    writer = ring.writer()
    writer.reset(0)
    expected = []
    with warnings.catch_warnings(action="error"):
        for number in NUMBERS:
            for form in forms(number):
                if held_as(number, dtype) is None:
                    with pytest.raises(ValueError, match=f"action is {dtype}"):
                        writer.step(form, 0, 0)
                else:
                    writer.step(form, 0, 0)
                    expected.append(held_as(number, dtype))
    np.testing.assert_equal(ring.gather(range(len(ring))).action.tolist(), expected)


def test_a_list_of_mixed_numbers_keeps_its_large_integers(make_ring):
    ring = make_ring(Array((2,), "int64"), Array((2,), "uint64"))
    step = ring.gather(ring.writer().add([2**53 + 1, 1.0], [2**63 + 1, 1], 0, [0, 0]))
    assert (step.obs.tolist(), step.action.tolist()) == ([2**53 + 1, 1], [2**63 + 1, 1])


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"batch_size": 0}, ValueError, "batch_size"),
        ({"batch_size": 2**30}, ValueError, "batch"),
        ({"n_step": 0}, ValueError, "n_step"),
        ({"gamma": 1.5}, ValueError, "gamma"),
        ({"gamma": "0.9"}, TypeError, "gamma"),
        ({"prioritized": True, "alpha": -1}, ValueError, "alpha"),
        ({"device": "tpu"}, ValueError, "device"),
        ({"device": "meta"}, ValueError, "device"),
        ({"device": "cuda:99"}, OSError, "CUDA|GPU"),
        ({"image_dtype": "float64"}, ValueError, "image_dtype"),
        ({"image_dtype": "bfloat16"}, ValueError, "device='cpu'"),
        ({"normalize": 0.5}, TypeError, r"\(mean, std\)"),
        ({"normalize": (0, 0)}, ValueError, "std"),
        ({"normalize": ([0] * 3, [1] * 3)}, ValueError, "channel"),
        ({"normalize": ([0] * 2, [1] * 4)}, ValueError, "channel"),
        ({"normalize": {"depth": (0, 1)}}, ValueError, "'depth'"),
        ({"shift": -1}, ValueError, "shift"),
        ({"fields": ["obs", "rewards"]}, ValueError, "'rewards'"),
        ({"fields": []}, ValueError, "fields"),
        ({"seed": 0.5}, ValueError, "seed"),
        ({"timeout": -1}, ValueError, "timeout"),
        ({"threads": 0}, ValueError, "threads"),
        ({"threads": 1000}, ValueError, "threads"),
        ({"prefetch": 1000}, ValueError, "prefetch"),
        ({"feed": "dma"}, ValueError, "'uring'"),
        ({"release": "manual"}, TypeError, "'release'"),
    ],
)
def test_a_bad_read_option_is_refused_when_the_loader_is_made(make_ring, options, error, words):
    with pytest.raises(error, match=words):
        make_ring(STACK).transitions(**{"batch_size": 4, **options})


def test_a_read_of_the_other_mode_says_which_mode_it_needs(make_ring):
    with pytest.raises(ValueError, match="queue"):
        make_ring().rollouts(1, 4)
    with pytest.raises(ValueError, match="replay"):
        make_ring(mode="queue").transitions(4)


def test_a_bad_index_is_refused(make_ring):
    ring = make_ring()
    play(ring.writer(), range(3))
    for call, index in itertools.product((ring.gather, ring.priorities), (2, -1, [0, 2**64])):
        with pytest.raises(IndexError):
            call(index)
    for index in ([0.0], [True, False], "0", None):
        with pytest.raises(TypeError, match="index"):
            ring.gather(index)
    with pytest.raises(ValueError, match=r"\(2,\).*\(3,\)"):
        ring.update_priorities([0, 1], [1, 2, 3])


def test_too_many_writers_are_refused_with_the_memory_needed(make_ring):
    ring = make_ring(Array((84, 84), "uint8"), memory="1MiB", streams=1)
    with pytest.raises(pixring.Full, match="MiB"):
        ring.vector_writer(500, "next_step")
    with pytest.raises(ValueError, match="'same_step'"):
        ring.vector_writer(2, "sometimes")
    assert ring.stats()["writers"] == 0


def test_everything_made_from_a_closed_ring_says_so(make_ring):
    ring = make_ring()
    writer, loader = ring.writer(), ring.transitions(1)
    ring.gather(play(writer, range(3)))
    ring.close()
    ring.close()
    assert ring.closed and writer.closed and loader.closed and "closed" in repr(ring)
    calls = [ring.__len__, ring.stats, ring.writer, ring.__enter__, ring.__reduce__, writer.flush]
    calls += [loader.__next__, loader.stats, lambda: ring.gather(0), lambda: ring.pull({})]
    for call in calls:
        with pytest.raises(ValueError, match="closed") as error:
            call()
        assert isinstance(error.value, pixring.Closed)
