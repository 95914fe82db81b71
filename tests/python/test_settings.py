"""A ring has the settings that were asked for, or is refused by the name of one."""

import inspect

import numpy as np
import pytest
from launcher_support import cli
from support import FRAME, NUMBER, exists, play, unique_name

import pixring
from pixring import _core
from pixring.ring import _ring_options

TWO = {"camera": FRAME, "mask": FRAME}


@pytest.fixture(params=["exist_ok", "connect"])
def join(request, monkeypatch):
    def join(name, space=FRAME, **options):
        if request.param == "exist_ok":
            return pixring.Ring(space, NUMBER, name=name, exist_ok=True, **options)
        monkeypatch.setenv("PIXRING_NAME", name)
        return pixring.connect(space, NUMBER, **options)

    return join


@pytest.mark.parametrize(
    ("has", "asked", "words"),
    [
        ({"max_error": 8}, {}, "max_error=8, and this process asked for 0"),
        ({"max_error": {"camera": 8}}, {"max_error": {"mask": 8}}, "camera.* max_error=8"),
        ({}, {"max_error": 4}, "max_error=0, and this process asked for 4"),
        ({}, {"capacity": 100_000}, "capacity=100, and this process asked for 100000"),
        ({}, {"memory": "1MiB"}, "memory=None"),
        ({"memory": "1MiB"}, {"memory": "2MiB"}, "memory=1048576"),
        ({"codec": "raw"}, {"codec": "zstd"}, "codec=raw"),
        ({}, {"codec": {"mask": "zstd"}}, "codec=auto"),
        ({"codec": "zstd"}, {"codec": "zstd", "level": 9}, "level=1"),
        ({}, {"replay_ratio": 8}, "replay_ratio=None"),
    ],
)
def test_a_ring_with_other_settings_is_refused(make_ring, join, has, asked, words):
    ring = make_ring(TWO, capacity=100, **has)
    with pytest.raises(ValueError, match=words):
        join(ring.name, TWO, **{"capacity": 100} | asked)


def test_the_same_settings_or_none_join_a_lossless_ring(make_ring, join):
    options = {"capacity": 9, "memory": "1MiB", "codec": "zstd", "level": 3, "replay_ratio": 2}
    ring = make_ring(**options)
    for asked in (options, {"capacity": 9}, {}):
        with join(ring.name, **asked) as same:
            assert same.name == ring.name


def test_a_job_that_changed_its_ratio_restarts_with_its_first(make_ring, join, tmp_path):
    ring = make_ring(replay_ratio=2)
    ring.replay_ratio = 4
    ring.save(tmp_path / "snapshot")
    with pixring.Ring.load(tmp_path / "snapshot") as loaded:
        for name in (ring.name, loaded.name):
            with join(name, replay_ratio=2) as same:
                assert same.replay_ratio == 4


def test_the_launchers_flags_win_in_either_case(make_ring, monkeypatch):
    ring = make_ring(TWO, capacity=100, codec="packed", max_error={"camera": 2})
    flags = {"NAME": ring.name, "CAPACITY": "100", "CODEC": "PACKED", "MAX_ERROR": "2"}
    for name, value in flags.items():
        monkeypatch.setenv(f"PIXRING_{name}", value)
    pixring.connect(TWO, NUMBER, capacity=7, codec="zstd", level=3).close()


def test_connect_cannot_be_told_to_make_a_ring_of_its_own():
    with pytest.raises(ValueError, match="exist_ok cannot be False"):
        pixring.connect(FRAME, NUMBER, exist_ok=False)


def test_keep_holds_whichever_process_asks_for_it(make_ring, join):
    with make_ring(name=(name := unique_name())) as ring:
        play(ring.writer(), range(4))
        join(name, capacity=1000, keep=True).close()
    make_ring()
    with pixring.Ring.open(name) as ring:
        assert len(ring) == 3 and ring.stats()["keep"]
    cli("rm", name)


def test_a_ring_remembers_its_rounding_through_exact_loads(make_ring, tmp_path):
    path, frames = tmp_path / "snapshot", np.arange(256, dtype=np.uint8).reshape(16, 16)
    ring = make_ring(max_error=4)
    ring.writer().add(frames, 0, 0.0, frames)
    ring.save(path)
    for settings in ({"max_error": 0}, {}, {"codec": "raw"}):
        with pixring.Ring.load(path, **settings) as loaded:
            loaded.save(path)
        with pytest.raises(ValueError, match="stored with max_error=4"):
            pixring.Ring.load(path, codec="auto", max_error=3)
    assert "older steps with max error 4" in cli("info", path).stdout
    for bound in (4, 13):
        with pixring.Ring.load(path, codec="auto", max_error=bound) as loaded:
            assert np.abs(loaded.gather([0]).obs[0].astype(int) - frames).max() == bound


def test_choices_are_taken_in_either_case(make_ring):
    stats = make_ring(TWO, mode="Queue", codec={"mask": "ZSTD"}).stats()
    assert (stats["mode"], stats["fields"]["obs.mask"]["codec"]) == ("queue", "zstd")
    assert make_ring(codec="ZSTD").stats()["codec"] == "zstd"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "needs a size"),
        ({"memory": 100}, "too little memory"),
        ({"capacity": 9, "level": 9}, "level=9 is for zstd"),
        ({"capacity": 9, "codec": "raw", "max_error": 2}, "takes no max_error"),
    ],
)
def test_a_check_refuses_what_a_ring_does(options, words):
    for call in (pixring.Ring, _ring_options.check):
        with pytest.raises(ValueError, match=words):
            call(FRAME, NUMBER, **options)


def test_a_check_asks_nothing_of_the_machine():
    _ring_options.check(FRAME, NUMBER, memory="16TiB", name=(name := unique_name()), keep=True)
    assert not exists(name)


@pytest.mark.parametrize("make", [pixring.Ring, pixring.connect, pixring.distributed.node_ring])
def test_help_shows_each_option_with_its_true_default(make, make_ring):
    _, _, *options = inspect.signature(make).parameters.values()
    defaults = {option.name: option.default for option in options}
    assert defaults.keys() >= _core.RING_OPTIONS.keys()
    with make(FRAME, NUMBER, **defaults | {"capacity": 1000}) as ring:
        assert ring.stats() == make_ring().stats()
