"""`pixring import` and `export`, and `info` and `peek` on snapshots."""

import shutil
import subprocess
import sys

import minari
import numpy as np
import pytest
from datasets_support import TINY, as_lerobot, assert_same
from launcher_support import cli, cli_json, on_terminal
from PIL import Image

import pixring
from pixring.datasets import from_lerobot

READ = dict(np.load(f"{TINY}.npz"))


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("MINARI_DATASETS_PATH", raising=False)
    with from_lerobot(TINY) as ring:
        ring.save(tmp_path / "déjà vu")
    return tmp_path


def test_import_shows_progress_and_writes_only_the_snapshot(tmp_path):
    shown = on_terminal("import", TINY, "-o", tmp_path / "a b.pixring", "--codec", "zstd")
    assert "importing: 100%" in shown and "Imported 18 steps" in shown
    assert [path.name for path in tmp_path.iterdir()] == ["a b.pixring"]
    with pixring.Ring.load(tmp_path / "a b.pixring") as ring:
        assert ring.stats()["codec"] == "zstd"
        assert_same(as_lerobot(ring, ring.gather(np.arange(18))), READ)


def test_import_resizes_all_pictures_or_some(tmp_path):
    cli("import", TINY, "-o", tmp_path / "all", "--resize", "16x20")
    assert cli("info", tmp_path / "all").stdout.count("uint8 (16, 20, 3), image") == 3
    cli("import", TINY, "-o", tmp_path / "one", "--resize=observation.images.top=16x20")
    assert cli("info", tmp_path / "one").stdout.count("uint8 (16, 20, 3), image") == 1
    assert "224x224" in cli("import", TINY, "-o", tmp_path / "no", "--resize=16", status=1).stderr


def test_import_takes_a_quality(tmp_path):
    cli("import", TINY, "-o", tmp_path / "lossy", "--quality=90")
    with pixring.Ring.load(tmp_path / "lossy") as ring:
        assert [field["quality"] for field in ring.stats()["fields"].values()] == [90] * 3
    assert "quality" in cli("import", TINY, "-o", tmp_path / "no", "--quality=101", status=1).stderr


def test_a_failed_import_says_why_in_one_line_and_leaves_the_earlier_file(home):
    source = shutil.copytree(TINY, home / "set\x1b[2J")
    video = next(source.rglob("file-001.mp4"))
    video.write_bytes(video.read_bytes()[:-300])
    before = {path: path.is_file() and path.read_bytes() for path in home.iterdir()}
    assert "--force" in cli("import", source, "-o", "~/déjà vu", status=1).stderr
    said = cli("import", source, "-o", "~/déjà vu", "--force", status=1).stderr
    assert said.startswith("pixring: cannot read episode 3 in") and said[:-1].isprintable()
    assert {path: path.is_file() and path.read_bytes() for path in home.iterdir()} == before


def test_export_takes_a_snapshot_or_a_name(home):
    (home / "minari").mkdir()  # in the working folder, it must not be taken for the package
    done = cli("export", "déjà vu", "--to", "minari", "-o", "robot/tiny-v0", cwd=home)
    assert done.stdout.startswith("Exported 4 episodes and 18 steps") and not done.stderr
    assert_same(minari.load_dataset("robot/tiny-v0")[1].actions, READ["action"][5:8])
    with pixring.Ring.load(home / "déjà vu") as ring:
        cli("export", ring.name, "--to=video", "-o~/a.gif", "--episode", -2, "--field=images.wrist")
    with Image.open(home / "a.gif") as gif:
        assert (gif.n_frames, gif.size, gif.info["duration"]) == (7, (32, 32), 100)


def test_info_and_peek_read_a_snapshot(home):
    info = cli_json("info", "~/déjà vu")
    assert [info[key] for key in ("name", "backing", "steps", "episodes")] == [
        None,
        "snapshot",
        18,
        4,
    ]
    assert "obs.images.top: uint8 (32, 48, 3), image" in cli("info", "déjà vu", cwd=home).stdout
    with pixring.Ring.load(home / "déjà vu") as ring:
        cli("peek", ring.name, "-o", home / "ring.png")
    cli("peek", home / "déjà vu", "-o", home / "snapshot.png")
    assert (home / "snapshot.png").read_bytes() == (home / "ring.png").read_bytes()
    (home / "cut").write_bytes((home / "déjà vu").read_bytes()[:-1])
    assert "cut short" in cli("info", home / "cut", status=1).stderr
    assert "No such file" in cli("info", home / "absent", status=1).stderr


def test_a_missing_python_package_or_extra_is_named_with_its_remedy(tmp_path):
    said = cli("import", "x", env={"PIXRING_PYTHON": str(tmp_path / "absent")}, status=1).stderr
    assert "pip install '.[minari" in said and "PIXRING_PYTHON" in said
    bare = tmp_path / "python"
    bare.write_text(f'#!/bin/sh\nexec "{sys.executable}" -I -S "$@"\n')
    bare.chmod(0o700)
    said = cli("export", env={"PIXRING_PYTHON": str(bare)}, status=1).stderr
    assert said.startswith("pixring: export needs the Python package") and "pip install" in said
    code = "import sys, pixring; sys.modules['av'] = None; pixring.datasets.to_video"
    said = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert "pixring.datasets.to_video needs av. Run: pip install 'pixring[video]'" in said


def test_the_commands_take_what_people_type(home, monkeypatch):
    monkeypatch.setenv("HF_LEROBOT_HOME", str(TINY.parents[1]))
    cli("import", "lerobot/tiny", "-o~/a", "--codec=ZSTD", "--episodes=0, 2-3", cwd=home)
    cli("export", "a", "-o", "a.MP4", cwd=home)
    assert (home / "a.MP4").stat().st_size
    assert "15 steps" in cli("export", "a", "-o", "cart/x-v0/", cwd=home).stdout
    assert "15 steps" in cli("import", "cart/x-v0/", "-o", "b", cwd=home).stdout
    assert ".mp4 or .gif" in cli("export", "a", "-o", "a.avi", cwd=home, status=2).stderr


def test_export_unpacks_a_snapshot_beside_itself_if_memory_is_short(home):
    code = """
import errno, sys, pixring
from pixring.datasets._command import main
load = pixring.Ring.load
def short(file, **options):
    if "ring_path" not in options:
        raise OSError(errno.ENOSPC, "/dev/shm is full")
    return load(file, **options)
pixring.Ring.load = short
sys.exit(main())
"""
    words = [sys.executable, "-c", code, "export", "déjà vu", "-o", "a.gif"]
    done = subprocess.run(words, cwd=home, capture_output=True, text=True, check=True)
    assert "unpacked beside itself" in done.stderr
    assert sorted(path.name for path in home.iterdir()) == ["a.gif", "déjà vu"]


def test_export_takes_the_file_of_a_ring_and_leaves_it(home):
    from_lerobot(TINY, path=home / "data.ring").close()
    assert "18 steps" in cli("export", "data.ring", "-o", "./tiny-v0", cwd=home).stdout
    assert (home / "data.ring").exists()
