"""`pixring ls`, `info`, `top`, `peek`, `save`, `load`, `rm` and `doctor`."""

import json
import os
import pwd
import resource
import signal
import subprocess
import threading
import uuid
from pathlib import Path

import numpy as np
import pytest
from launcher_support import (
    binary,
    cli,
    cli_json,
    job_fixture,  # noqa: F401
    on_terminal,
    refusing,
    wait_until,
)

import pixring

FRAME = pixring.Array((64, 64), "uint8")
ACTION = pixring.Array((), "int64")


def frame(value):
    return np.full((64, 64), value, "uint8")


def fill(ring, steps, observe=frame):
    writer = ring.writer()
    writer.reset(observe(0))
    for step in range(steps):
        writer.step(step, observe(step + 1), 1.0)
    writer.close()


@pytest.fixture
def ring():
    with pixring.Ring(FRAME, ACTION, capacity=100) as made:
        fill(made, 8)
        yield made


def listed(name):
    return next((entry for entry in cli_json("ls") if entry["name"] == name), None)


def read_png(path):
    return np.asarray(pytest.importorskip("PIL.Image").open(path))


def test_ls_and_info_describe_a_ring_and_leave_it_intact(ring):
    entry = listed(ring.name)
    assert (entry["state"], entry["mode"], entry["steps"]) == ("in use", "replay", 8)
    info = cli_json("info", ring.name)
    for key in ("steps", "written", "episodes", "bytes_used", "bytes_limit", "writers"):
        assert info[key] == ring.stats()[key]
    assert [(field["shape"], field["dtype"], field["image"]) for field in info["fields"]] == [
        ([64, 64], "uint8", True),
        ([], "int64", False),
    ]
    assert "8 held of at most 100" in cli("info", ring.name).stdout
    assert ring.name in cli("ls").stdout


def test_info_marks_mutable_fields(make_ring):
    ring = make_ring(extras={"latent": pixring.Array((3,), "bfloat16")}, mutable=["latent"])
    fields = cli_json("info", ring.name)["fields"]
    assert [field["name"] for field in fields if field["mutable"]] == ["latent"]
    assert "latent: bfloat16 (3), mutable" in cli("info", ring.name).stdout


def test_chosen_names_stay_text(tmp_path):
    name = f'-"<\u00e9>\\ %s \x9b2J\u202e{uuid.uuid4().hex[:8]}'
    key = "\x1b]0;title\x07\n"
    with pixring.Ring({key: FRAME}, ACTION, capacity=9, name=name) as ring:
        fill(ring, 2, lambda value: {key: frame(value)})
        assert listed(name)
        info = cli_json("info", "--", name)
        assert info["name"] == name and "]0;title" in info["fields"][0]["name"]
        shown = [
            cli("ls").stdout,
            cli("info", "--", name).stdout,
            cli("top", "--seconds", 0.05, "--", name).stdout,
            cli("rm", "--", name, status=1).stderr,
        ]
        for text in shown:
            assert '-"<\u00e9>\\ %s \\xc2\\x9b2J\\xe2\\x80\\xae' in text
        shown.append(cli("peek", "-o", tmp_path / "a.png", "--", name).stderr)
        assert not set("\x1b\x07\x9b\u202e") & set("".join(shown))


@pytest.mark.parametrize("words", [["info"], ["top"], ["rm"], ["peek", "-o", "a.png"]])
def test_missing_ring_and_path_as_name_are_refused(tmp_path, words):
    assert "pixring ls" in cli(*words, "no-such-ring", cwd=tmp_path, status=1).stderr
    assert "path" in cli(*words, "../ring", cwd=tmp_path, status=1).stderr
    assert not list(tmp_path.iterdir())


def test_damaged_ring_is_listed_and_can_be_removed(job):
    Path(f"/dev/shm/pixring.{job.name}").write_bytes(b"not a ring")
    assert listed(job.name)["state"] == "damaged"
    assert job.name in cli("info", job.name, status=1).stderr
    cli("rm", job.name)


def test_rm_spares_a_ring_in_use_unless_forced(ring):
    assert "--force" in cli("rm", ring.name, status=1).stderr
    assert listed(ring.name)
    cli("rm", ring.name, "--force")
    assert not listed(ring.name)


def test_top_shows_a_stopped_collector_falling_behind(job):
    process = job.start("--grace", 0.1)
    wait_until(lambda: job.writers() == 2)
    wait_until(lambda: all(c["steps"] for c in top(job.name, 0.01)["collectors"]))
    victim = job.descendants("pxr-game")[0]
    os.kill(victim, signal.SIGSTOP)

    def has_fallen_behind():
        view = {row["pid"] == victim: row for row in top(job.name, 0.1)["collectors"]}
        states = view[True]["state"], view[True]["steps_per_s"], view[False]["state"]
        return states == ("stopped", 0, "writing") and view[True]["lag"] > view[False]["lag"]

    wait_until(has_fallen_behind)

    # Watching does not keep the ring alive.
    words = [binary(), "top", job.name, "--seconds", "1h"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as watcher:
        assert watcher.stdout.readline() == f"{job.name}\n"
        process.terminate()
        process.communicate()
        assert "gone" in watcher.stdout.read()


def top(name, seconds):
    return cli_json("top", name, "--seconds", seconds)


@pytest.mark.parametrize("slow_side", ["learner", "collectors"])
def test_top_names_the_bottleneck(slow_side):
    def write():
        with pytest.raises(pixring.Closed):
            fill(ring, 9)

    def read():
        list(ring.rollouts(1, 2))

    with pixring.Ring(FRAME, ACTION, capacity=8, mode="queue") as ring:
        assert top(ring.name, 0.01)["bottleneck"] == "none"
        waiting = threading.Thread(target=write if slow_side == "learner" else read, daemon=True)
        waiting.start()
        assert wait_until(lambda: {top(ring.name, 0.2)["bottleneck"]} - {"none"}) == {slow_side}
        ring.shutdown()
        waiting.join()


def test_peek_tiles_the_frames_from_oldest_to_newest(tmp_path):
    with pixring.Ring(FRAME, ACTION, capacity=15) as ring:
        fill(ring, 115)
        cli("peek", ring.name, "-o", tmp_path / "a.png", "--count", 8)
    sheet = read_png(tmp_path / "a.png")
    assert sheet.shape == (2 * 66 + 2, 4 * 66 + 2)
    assert sheet[30::66, 30::66].ravel().tolist() == list(range(100, 115, 2))


@pytest.mark.parametrize(
    ("name", "kind"), [("a.jpg", "JPEG"), ("a.JPEG", "JPEG"), ("a.bmp", "BMP"), ("a.1", "PNG")]
)
def test_peek_writes_the_format_that_the_name_promises(ring, tmp_path, name, kind):
    cli("peek", ring.name, "-o", tmp_path / name)
    with pytest.importorskip("PIL.Image").open(tmp_path / name) as image:
        assert image.format == kind
        tiles = np.asarray(image.convert("L"))[30::66, 30::66]
    np.testing.assert_allclose(tiles.ravel(), range(8), atol=kind == "JPEG")


@pytest.mark.parametrize("extension", ["gif", "webp", "mp4", "svg", "npy"])
def test_peek_refuses_a_format_that_it_cannot_write(ring, tmp_path, extension):
    errors = cli("peek", ring.name, "-o", tmp_path / f"a.{extension}", status=1).stderr
    assert f".{extension}" in errors and ".png" in errors and not list(tmp_path.iterdir())


def test_save_says_when_the_name_promises_another_format(ring, tmp_path):
    assert "not a .npz file" in cli("save", ring.name, tmp_path / "a.npz").stderr
    assert cli("save", ring.name, tmp_path / "a.ring").stderr == ""


def test_tilde_means_home_in_every_path(ring, job, tmp_path):
    options = {"env": {"HOME": str(tmp_path)}, "cwd": tmp_path}
    cli("peek", ring.name, "--output=~/a.png", **options)
    cli("peek", ring.name, "-o~no-such-user.png", **options)
    cli("save", ring.name, "~/a.ring", **options)
    cli("load", "~/a.ring", "--name", job.name, **options)
    cli("rm", job.name)
    assert {path.name for path in tmp_path.iterdir()} == {"a.png", "a.ring", "~no-such-user.png"}
    user = pwd.getpwuid(os.getuid())
    errors = cli("load", f"~{user.pw_name}/no-such.ring", status=1).stderr
    assert f"{user.pw_dir}/no-such.ring" in errors


def test_peek_shows_the_chosen_field_in_colour(tmp_path):
    picture = np.random.default_rng(0).integers(0, 256, (64, 80, 3), "uint8")
    space = {"depth": FRAME, "rgb": pixring.Array(picture.shape, "uint8")}
    with pixring.Ring(space, ACTION, capacity=9) as ring:
        fill(ring, 1, lambda value: {"depth": frame(value), "rgb": picture})
        words = ["peek", ring.name, "-o", tmp_path / "a.png", "--field"]
        offered = cli(*words, "absent", status=1).stderr.split("one of: ")[1].strip().split(", ")
        for name in (offered[1], "rgb"):
            cli(*words, name)
            np.testing.assert_array_equal(read_png(tmp_path / "a.png")[2:-2, 2:-2], picture)
            (tmp_path / "a.png").unlink()


@pytest.mark.parametrize(
    ("space", "phrase"), [(FRAME, "no step"), (pixring.Array((4,), "float32"), "no image")]
)
def test_peek_with_nothing_to_show_keeps_the_old_file(tmp_path, space, phrase):
    (tmp_path / "a.png").write_text("old")
    with pixring.Ring(space, ACTION, capacity=9) as ring:
        assert phrase in cli("peek", ring.name, "-f", "-o", tmp_path / "a.png", status=1).stderr
    assert (tmp_path / "a.png").read_text() == "old"


def test_peek_and_save_work_while_the_ring_is_overwritten(job, tmp_path):
    process = job.start("-n", 1, "--memory", "64MiB")
    wait_until(lambda: job.writers() and cli_json("info", job.name)["steps"] > 1000)
    cli("peek", job.name, "-o", tmp_path / "a.png")
    cli("save", job.name, tmp_path / "a.ring")
    process.terminate()
    process.communicate()
    tiles = read_png(tmp_path / "a.png")[2:, 2:].reshape(4, 86, 8, 86).swapaxes(1, 2)
    assert len({tile.tobytes() for row in tiles for tile in row}) > 24
    with pixring.Ring.load(tmp_path / "a.ring") as loaded:
        assert next(loaded.transitions(2)).obs.shape == (2, 4, 84, 84)


def test_save_shows_progress_only_on_a_terminal_and_load_restores(ring, job, tmp_path):
    assert "%" not in cli("save", ring.name, tmp_path / "a.ring").stdout
    assert "saving [" in on_terminal("save", ring.name, tmp_path / "a.ring")
    assert "8 steps" in cli("load", tmp_path / "a.ring", "--name", job.name).stdout
    assert listed(job.name)["state"] == "kept"
    assert "taken" in job.run(status=1).stderr  # the game must not overwrite it
    with pixring.Ring.open(job.name) as loaded:
        assert loaded.gather(np.arange(8)).next_obs[:, 0, 0].tolist() == list(range(1, 9))
    cli("rm", job.name)


def test_failed_save_and_load_say_why(ring, tmp_path):
    assert "absent" in cli("save", ring.name, tmp_path / "absent/a.ring", status=1).stderr
    (tmp_path / "a.ring").write_bytes(bytes(10_000))
    assert "a.ring" in cli("load", tmp_path / "a.ring", status=1).stderr


def test_doctor_gives_a_remedy_with_each_warning():
    def lower_memlock():
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (65536, 65536))

    options = {"preexec_fn": lower_memlock, "env": {"CUDA_VISIBLE_DEVICES": ""}}
    checks = json.loads(cli("doctor", "--json", **options).stdout)
    assert {"shared_memory", "io_uring", "memlock", "cuda"} <= set(checks)
    assert "64 KiB" in checks["memlock"]["detail"] and "ulimit -l" in checks["memlock"]["remedy"]
    for check in checks.values():
        assert (check["remedy"] is None) == (check["status"] == "ok")
    assert checks["memlock"]["remedy"] in cli("doctor", **options).stdout


def test_doctor_shows_the_fallback_from_io_uring_as_no_problem():
    io_uring_setup = 425
    check = cli_json("doctor", preexec_fn=refusing(io_uring_setup))["io_uring"]
    assert (check["status"], check["remedy"]) == ("ok", None)
    assert 'feed="auto" falls back to map' in check["detail"] and "seccomp" in check["detail"]
