"""An option of the wrong type or size is refused by name, and none changes its meaning silently."""

import inspect
import os
import warnings

import numpy as np
import pytest
from support import FRAME, NUMBER, play, run_python

import pixring
from pixring import Array
from pixring.distributed import node_ring
from pixring.read._read_options import ReadOptions

ODD = [np.array([1, 2]), np.array([["a", "b"]]), np.array(0.5j), object(), [[1], 2, 3], "x\0"]
ODD += [10**400, -(10**400)]
NOT_OPTIONS = {"self", "options", "observation_space", "action_space", "index", "model"}


def options_of(function):
    parameters = inspect.signature(function).parameters
    shared = ReadOptions.__annotations__ if "options" in parameters else ()
    return sorted({*parameters, *shared} - NOT_OPTIONS)


def assert_refused_by_name(call, names, **good):
    for name in names:
        bad_value = IndexError if name == "among" else ValueError
        for value in ODD:
            with pytest.raises((TypeError, ValueError, bad_value), match=rf"\b{name}\b"):
                call(**good | {name: value})


@pytest.mark.parametrize("make", [pixring.Ring, node_ring])
def test_every_option_of_a_ring(make):
    def call(**options):
        make(FRAME, NUMBER, **options).close()

    assert_refused_by_name(call, options_of(pixring.Ring), capacity=9)


@pytest.mark.parametrize(
    ("method", "good"),
    [
        ("transitions", {"batch_size": 1}),
        ("sequences", {"batch_size": 1, "length": 1}),
        ("rollouts", {"batch_size": 1, "length": 1}),
        ("episodes", {}),
        ("gather", {"index": []}),
        ("server", {"batch_size": 1}),
        ("writer", {}),
        ("vector_writer", {"n": 1, "autoreset": "disabled"}),
        ("pull", {"model": {}}),
        ("save", {"path": "unwritten"}),
        ("load", {"path": "unread"}),
        ("open", {}),
    ],
)
def test_every_option_of_a_method(make_ring, method, good):
    ring = make_ring(mode="queue" if method in ("rollouts", "episodes") else "replay")
    call = getattr(ring, method)
    assert_refused_by_name(call, options_of(call), **good)


def test_every_option_of_an_array_and_every_setter(make_ring):
    ring = make_ring()
    loader = ring.transitions(1)
    assert_refused_by_name(Array, ["dtype", "image"], shape=2, dtype="uint8")
    assert_refused_by_name(lambda version: setattr(ring, "version", version), ["version"])
    assert_refused_by_name(lambda beta: setattr(loader, "beta", beta), ["beta"])
    assert Array(np.array(3), "uint8") == Array(np.array([3]), "uint8") == Array(3, "uint8")


def test_a_version_is_stamped_exactly_or_refused(make_ring):
    ring = make_ring()
    ring.version = 2**32 - 1
    with pytest.raises(ValueError, match=f"version={2**32 + 5} .* {2**32 - 1}"):
        ring.version = 2**32 + 5
    assert ring.gather(play(ring.writer(), range(2))).version.tolist() == [2**32 - 1]


def test_no_count_wraps_to_a_small_one(make_ring):
    ring = make_ring()
    for wraps in (2**32 + 2, 2**64 + 2):
        for name in ("batch_size", "n_step", "shift", "prefetch", "threads", "min_steps"):
            with pytest.raises(ValueError, match=name):
                ring.transitions(**{"batch_size": 1, name: wraps})
        for name in ("level", "streams", "frame_stack"):
            with pytest.raises(ValueError, match=name):
                make_ring(**{name: wraps})
        with pytest.raises(ValueError, match="n="):
            ring.vector_writer(wraps, "disabled")
    for device in ("cuda:256", 256, 2**32):
        with pytest.raises(ValueError, match="device"):
            ring.transitions(1, device=device)


@pytest.fixture
def home(tmp_path, monkeypatch):
    (tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "home"


def test_a_tilde_is_the_home_folder_in_every_path(make_ring, home):
    ring = make_ring(path="~/replay.ring")
    play(ring.writer(), range(4))
    ring.save(b"~/snapshot")
    with (
        pixring.Ring.open(path="~/replay.ring") as same,
        pixring.Ring.load("~/snapshot", ring_path="~/loaded.ring") as loaded,
    ):
        assert (len(same), len(loaded)) == (3, 3)
        assert sorted(os.listdir(home)) == ["loaded.ring", "replay.ring", "snapshot"]


def test_a_folder_that_is_named_tilde_is_still_reached(make_ring, home):
    os.mkdir("~")
    make_ring().save("~/snapshot")
    assert (os.listdir("~"), os.listdir(home)) == (["snapshot"], [])


def with_history(make_ring, history):
    return make_ring({"img": Array((64, 64, 3), "uint8"), "history": history})


@pytest.mark.parametrize(
    "option", [{"shift": 4}, {"image_dtype": "float16"}, {"normalize": (0, 2)}, {"crop": (8, 8)}]
)
def test_an_option_for_all_images_is_refused_if_one_may_be_none(make_ring, option):
    ring = with_history(make_ring, Array((16, 24, 2), "float32"))
    words = rf"'obs\.history'.*{next(iter(option))}.*image=False"
    for read in (ring.transitions, lambda _, **options: ring.gather([], **options)):
        with pytest.raises(ValueError, match=words):
            read(1, **option)
        for key in ("img", "obs"):
            read(1, **{name: {key: value} for name, value in option.items()})
    assert ring.observation_space["history"].image


def test_the_doubt_reaches_other_processes(make_ring):
    ring = with_history(make_ring, Array((16, 24), "float32"))
    code = """
import sys, pixring
try:
    pixring.Ring.open(sys.argv[1]).transitions(1, shift=4)
except ValueError as error:
    print(error)
"""
    assert "Array((16, 24), 'float32', image=False)" in run_python(code, ring.name)


def test_there_is_no_doubt_about_the_only_image(make_ring):
    with warnings.catch_warnings(action="error"):
        ring = make_ring(Array((16, 24), "float32"))
        assert ring.gather([], crop=(8, 8)).obs.shape == (0, 8, 8)


@pytest.mark.parametrize(
    ("history", "options"),
    [
        (Array((16, 24), "float32", image=False), {"shift": 4}),
        (Array((16, 24), "float32", image=True), {"shift": 4}),
        (Array((3, 84, 84), "float32"), {"shift": 4}),
        (Array((16, 24), "float32"), {"shift": 4, "fields": ["obs.img"]}),
        (Array((16, 24), "float32"), {"image_dtype": "float32", "channels_first": True}),
        (Array((16, 24), "float32"), {"normalize": {"history": (0, 2)}}),
    ],
)
def test_there_is_no_doubt_if_the_field_is_declared_or_unchanged(make_ring, history, options):
    with warnings.catch_warnings(action="always", record=True) as caught:
        with_history(make_ring, history).transitions(1, **options)
    assert caught == []
