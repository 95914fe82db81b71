"""A message names what the user gave, and a remedy that works and asks for no more than it must."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest
from launcher_support import cli, cli_json
from support import unique_name

import pixring
from pixring import Array

IMAGE = Array((84, 84), "uint8")


@pytest.mark.parametrize(
    ("size", "writers", "needs_memory"),
    [
        ({"memory": "32MiB"}, 400, False),
        ({"memory": "1MiB"}, 400, True),
        ({"capacity": 10}, 1500, False),
    ],
)
def test_too_many_writers_ask_for_memory_only_if_it_lacks(make_ring, size, writers, needs_memory):
    with pytest.raises(pixring.Error, match=f"streams={writers}") as raised:
        make_ring(IMAGE, **size).vector_writer(writers, "disabled")
    advice = re.search(r"memory=(.*) or more", str(raised.value))
    assert bool(advice) == needs_memory
    size = {"memory": advice[1]} if advice else size
    assert make_ring(IMAGE, streams=writers, **size).stats()["writers_max"] >= writers


@pytest.mark.parametrize("mask", [[0, 2], [0, 1], [3, 1, 2, 0], np.array([2])])
def test_numbers_of_envs_given_as_a_mask_point_to_env_id(make_ring, mask):
    writer = make_ring(IMAGE).vector_writer(4, "disabled")
    for rows in (4, len(mask)):
        with pytest.raises(ValueError, match=r"bool for each of the 4 .* env_id="):
            writer.reset(np.zeros((rows, 84, 84), np.uint8), mask)


def test_a_wrong_next_obs_is_called_that(make_ring):
    writer, good = make_ring({"image": IMAGE}).writer(), {"image": np.zeros((84, 84), np.uint8)}
    with pytest.raises(ValueError, match=r"^next_obs\.image has shape"):
        writer.add(good, 0, 0, {"image": [1]})
    with pytest.raises(ValueError, match=r"^next_obs lacks the key"):
        writer.add(good, 0, 0, {})
    with pytest.raises(ValueError, match=r"^obs\.image has shape"):
        writer.add({"image": [1]}, 0, 0, good)


@pytest.mark.parametrize("shape", [(3,), (4, 84, 84)])
@pytest.mark.parametrize("earlier", [0, 40])
@pytest.mark.parametrize("name", ["obs", "next_obs"])
def test_sb3_names_the_argument_that_has_the_wrong_shape(shape, earlier, name):
    pytest.importorskip("stable_baselines3")
    from gymnasium import spaces

    from pixring.sb3 import ReplayBuffer

    buffer = ReplayBuffer(100, spaces.Box(0, 255, shape, np.uint8), spaces.Discrete(2), "cpu")
    step = dict.fromkeys(["obs", "next_obs"], np.zeros((1, *shape), np.uint8))
    step |= dict.fromkeys(["action", "reward", "done"], np.zeros(1)) | {"infos": [{}]}
    for _ in range(earlier):
        buffer.add(**step)
    with pytest.raises(ValueError, match=f"^{name} has shape"):
        buffer.add(**step | {name: np.zeros((1, 5), np.uint8)})


def test_info_gives_a_snapshots_size_as_that_of_a_file(make_ring, tmp_path):
    make_ring(IMAGE).save(tmp_path / "saved")
    shown = cli("info", tmp_path / "saved").stdout
    assert "on disk" in shown
    assert "reserved" not in shown.replace(str(tmp_path), "")


@pytest.mark.parametrize("text", ["", "hi", "a longer text\n" * 1000], ids=len)
@pytest.mark.parametrize("words", [["info"], ["peek", "-o", "a.png"]], ids=" ".join)
def test_a_file_of_another_kind_is_neither_a_ring_nor_a_snapshot(tmp_path, words, text):
    (tmp_path / "notes").write_text(text)
    said = cli(*words, "./notes", cwd=tmp_path, status=1).stderr
    assert re.search(r"is not a pixring \w+, nor a \w+\. Check the path\.\n", said)


def test_bench_names_the_script_that_it_measures(tmp_path):
    (tmp_path / "collect.py").touch()
    done = cli("bench", "-n", 1, "--", sys.executable, tmp_path / "collect.py", "x" * 99, status=1)
    assert done.stdout.startswith(f"{Path(sys.executable).name} collect.py ..., codec")


def test_ls_tells_a_later_versions_ring_from_a_damaged_one(make_ring):
    name = unique_name()
    later = bytearray(Path(f"/dev/shm/pixring.{make_ring().name}").read_bytes()[:4096])
    later[8] = 200  # the format version
    Path(f"/dev/shm/pixring.{name}").write_bytes(later)
    try:
        assert [each["state"] for each in cli_json("ls") if each["name"] == name] == ["newer"]
    finally:
        cli("rm", name)
