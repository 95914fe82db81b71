"""A file that the user named is neither deleted nor replaced unasked."""

import os
import shutil
import signal
import subprocess
import warnings

import numpy as np
import pytest
from launcher_support import cli, cli_json, environment, python
from support import exists, play, unique_name

import pixring
from pixring import _options

KILLED = """
import os, sys, pixring
frame, number = pixring.Array((16, 16), "uint8"), pixring.Array((), "int64")
ring = pixring.Ring(frame, number, capacity=9, path=sys.argv[1], {})
ring.writer().add([[0] * 16] * 16, 7, 0.0, [[1] * 16] * 16)
{}
os.kill(os.getpid(), 9)
"""


def kill_a_job(path, options="", last_act=""):
    job = python(KILLED.format(options, last_act))
    done = subprocess.run([*job, path], env=environment(), timeout=60)
    assert done.returncode == -signal.SIGKILL


def steps_in(path):
    with pixring.Ring.open(path=path) as ring:
        return len(ring)


def test_a_file_stays_when_it_is_closed_and_its_name_goes(make_ring, tmp_path):
    with make_ring(path=tmp_path / "data.ring") as ring:
        play(ring.writer(), range(4))
        ring.save(tmp_path / "snapshot")
        assert ring.stats()["keep"]
    assert not exists(ring.name)
    pixring.Ring.load(tmp_path / "snapshot", ring_path=tmp_path / "loaded.ring").close()
    for name in ("data.ring", "loaded.ring") * 2:
        assert steps_in(tmp_path / name) == 3
    with pytest.raises(FileExistsError, match=r"exist_ok=True.*keep=False"):
        make_ring(path=tmp_path / "data.ring")
    assert len(make_ring(path=tmp_path / "data.ring", exist_ok=True)) == 3


def test_keep_false_removes_that_file_and_no_copy_or_link_of_it(make_ring, tmp_path):
    with make_ring(path=tmp_path / "ring", keep=False) as ring:
        play(ring.writer(), range(4))
        pixring.Ring.open(path=tmp_path / "ring").close()
        shutil.copy(tmp_path / "ring", tmp_path / "copy")
        shutil.copy(f"/dev/shm/pixring.{make_ring(capacity=5).name}", tmp_path / "from memory")
        os.link(tmp_path / "ring", tmp_path / "link")
    held = {"copy": 3, "link": 3, "from memory": 0}
    for name, steps in held.items():
        with pytest.raises(FileExistsError):
            make_ring(path=tmp_path / name)
        assert steps_in(tmp_path / name) == steps
    assert set(os.listdir(tmp_path)) == held.keys()


def test_a_killed_jobs_file_survives_the_making_of_other_rings(make_ring, tmp_path):
    kill_a_job(tmp_path / "ring")
    make_ring()
    assert steps_in(tmp_path / "ring") == 1


def test_a_killed_jobs_temporary_file_is_reclaimed_unless_it_is_opened_first(make_ring, tmp_path):
    # Without its name, or any ring that another process makes meanwhile would reclaim it.
    kill_a_job(tmp_path / "rescued", "keep=False", "os.unlink('/dev/shm/pixring.' + ring.name)")
    assert steps_in(tmp_path / "rescued") == 1
    kill_a_job(tmp_path / "abandoned", "keep=False")
    make_ring()
    assert os.listdir(tmp_path) == ["rescued"]


def test_commands_take_a_rings_file_and_leave_it(make_ring, tmp_path):
    with make_ring(path=(path := tmp_path / "data.ring")) as ring:
        play(ring.writer(), range(4))
    assert cli_json("info", path)["steps"] == 3
    cli("peek", path, "-o", tmp_path / "sheet.png")
    cli("save", "data.ring", "snapshot", cwd=tmp_path)
    cli("save", path, path, "--force", status=1)
    assert cli_json("info", tmp_path / "snapshot")["steps"] == steps_in(path) == 3


def test_rm_leaves_another_ring_that_was_moved_to_the_path(make_ring, tmp_path):
    make_ring(path=tmp_path / "other").close()
    make_ring(path=tmp_path / "ring", name=(name := unique_name()), keep=True).close()
    os.replace(tmp_path / "other", tmp_path / "ring")
    cli("rm", name)
    assert not exists(name) and steps_in(tmp_path / "ring") == 0


@pytest.mark.parametrize("content", [b"PK\3\4 a model", b"#", b"PIXRING\1 a ring's file"])
def test_save_replaces_another_kind_of_file_only_by_force(make_ring, tmp_path, content):
    ring, path = make_ring(), tmp_path / "model.pt"
    path.write_bytes(content)
    (tmp_path / "link").symlink_to(path)
    for target in (path, tmp_path / "link"):
        with pytest.raises(FileExistsError, match=r"model.pt.*not a snapshot.*force=True"):
            ring.save(target)
        assert "--force" in cli("save", ring.name, target, status=1).stderr
    assert path.read_bytes() == content
    ring.save(path, force=True)
    pixring.Ring.load(path).close()
    path.write_bytes(content)
    cli("save", ring.name, path, "--force")
    pixring.Ring.load(path).close()


def test_save_replaces_an_empty_file_and_a_snapshot_but_no_broken_link(make_ring, tmp_path):
    ring = make_ring()
    (tmp_path / "snapshot").touch()
    ring.save(tmp_path / "snapshot")
    play(ring.writer(), range(4))
    ring.save(tmp_path / "snapshot")
    with pixring.Ring.load(tmp_path / "snapshot") as loaded:
        assert len(loaded) == 3
    (tmp_path / "link").symlink_to(tmp_path / "unmounted/snapshot")
    with pytest.raises(FileExistsError, match="broken link"):
        ring.save(tmp_path / "link")


@pytest.mark.parametrize("name", ["notes", "sheet.jpg", "sheet.bmp"])
def test_peek_replaces_only_a_picture(make_ring, tmp_path, name):
    ring, path = make_ring(), tmp_path / name
    play(ring.writer(), range(4))
    path.write_text("BMW, and other notes")
    assert "not a picture" in cli("peek", ring.name, "-o", path, status=1).stderr
    assert path.read_text() == "BMW, and other notes"
    cli("peek", ring.name, "-o", path, "--force")
    cli("peek", ring.name, "-o", path)


def test_peek_does_not_draw_over_the_snapshot_that_it_reads(make_ring, tmp_path):
    play((ring := make_ring()).writer(), range(4))
    ring.save(path := tmp_path / "saved")
    cli("peek", path, "-o", path, status=1)
    pixring.Ring.load(path).close()


def test_bench_replaces_only_a_plot(tmp_path):
    (path := tmp_path / "train.py").write_text("import torch")
    words = ["bench", "-n", 1, "--repeats", 1, "--seconds", 0.01, "--memory", "16MiB", "--plot"]
    assert "not a plot" in cli(*words, path, status=1).stderr
    cli(*words, path, "--force")
    cli(*words, path)
    assert path.read_text().startswith("<svg")


def test_other_outputs_replace_only_what_is_empty(tmp_path):
    (file := tmp_path / "video.mp4").touch()
    (folder := tmp_path / "dataset").mkdir()
    for path, kind in [(file, "other"), (folder, "folder")]:
        _options.check_replace(path, kind, False)
        (path if path.is_file() else path / "data").write_text("data")
        with pytest.raises(FileExistsError, match="overwrite=True"):
            _options.check_replace(path, kind, False, "overwrite")
        _options.check_replace(path, kind, True)
    with pytest.raises(FileExistsError, match="not a folder"):
        _options.check_replace(file, "folder", True)
    with pytest.raises(IsADirectoryError):
        _options.check_replace(folder, "other", True)


def test_a_save_says_how_many_steps_writers_took_from_it(make_ring, tmp_path, monkeypatch):
    image = np.zeros((512, 512), np.uint8)
    ring = make_ring(pixring.Array(image.shape, "uint8"), capacity=100, codec="raw", streams=1)
    writer = ring.writer()

    def write(steps):
        for _ in range(steps):
            writer.add(image, 0, 0.0, image)

    class OvertakenTerminal:
        """Writers go on when the progress bar is first drawn, which is during the save."""

        drawn = False

        def isatty(self):
            return True

        def write(self, text):
            write(0 if self.drawn else 60)
            self.drawn = True

        def flush(self):
            pass

    write(100)
    with warnings.catch_warnings(action="error"):
        ring.save(tmp_path / "snapshot")
    monkeypatch.setattr("sys.stderr", OvertakenTerminal())
    with pytest.warns(RuntimeWarning, match="lacks the oldest") as warned:
        ring.save(tmp_path / "snapshot")
    with pixring.Ring.load(tmp_path / "snapshot") as loaded:
        assert len(loaded) < 90
        assert f"{100 - len(loaded)} of 100 steps" in str(warned[0].message)


def test_a_message_shows_the_control_characters_of_a_path_as_text(tmp_path):
    with pytest.raises(FileNotFoundError) as raised:
        pixring.Ring.load(tmp_path / "a\x1b[31m\nb")
    assert "a\\x1b[31m\\x0ab" in raised.value.strerror
