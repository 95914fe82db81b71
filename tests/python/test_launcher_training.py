"""`pixring run` as something to train with: checkpoints, vector envs, a policy and returns."""

import json
import os
import re
import shutil
import signal

import pytest
from launcher_support import (
    await_line,
    cli,
    cli_json,
    job_fixture,  # noqa: F401
    python,
    python_line,
    wait_until,
)

import pixring

SPACES = pixring.Array((2,), "uint8"), pixring.Array((), "int64")
CONNECT = """
import os, pixring
ring = pixring.connect(pixring.Array((2,), "uint8"), pixring.Array((), "int64"))
"""
# Five episodes, with the actions and rewards 0 to 3.
EPISODES = f"""{CONNECT}
writer = ring.writer()
for _ in range(5):
    writer.reset([0, 0])
    for step in range(4):
        writer.step(step, [step, step], step, step == 3)
"""
COLLECTOR = ["-n", 1, "--", *python(EPISODES)]


def written_in(path):
    with pixring.Ring.load(path) as ring:
        return ring.stats()["written"]


def test_each_run_goes_on_from_the_checkpoint_of_the_last(job, tmp_path):
    words = ["--checkpoint=~/run.pixring", *COLLECTOR]
    for held in (20, 40):
        result = job.json(*words, env={"HOME": str(tmp_path)})
        assert (result["written"], result["steps"], result["checkpoints"]) == (20, held, 1)
    with pixring.Ring.load(tmp_path / "run.pixring") as ring:
        assert ring.gather(range(40)).action.tolist() == [0, 1, 2, 3] * 10
    assert os.listdir(tmp_path) == ["run.pixring"]


def test_flags_change_the_ring_of_a_checkpoint(job, tmp_path):
    words = ["-n", 1, "--seconds", 0.05, "--checkpoint", tmp_path / "run"]
    first = job.json(*words)
    second = job.json(*words, "--codec", "raw", "--capacity", 50)
    assert (second["codec"], second["steps"]) == ("raw", 50)
    assert written_in(tmp_path / "run") == first["written"] + second["written"]


def test_a_checkpoint_is_rounded_only_as_it_was_saved_and_asked(job, tmp_path):
    words = ["-n", 1, "--seconds", 0.05, "--checkpoint", tmp_path / "run"]
    job.run(*words, "--max-error", 2)
    before = (tmp_path / "run").read_bytes()
    assert "max_error=2" in job.run(*words, status=1).stderr
    assert "--max-error 2, not 7" in job.run(*words, "--max-error", 7, status=1).stderr
    assert (tmp_path / "run").read_bytes() == before
    assert job.json(*words, "--max-error", 2)["max_error"] == 2


def test_a_lossy_checkpoint_goes_on_only_with_its_quality(job, tmp_path):
    words = ["-n", 1, "--seconds", 0.05, "--checkpoint", tmp_path / "run"]
    job.run(*words, "--quality", 90)
    assert "quality=90" in job.run(*words, status=1).stderr
    assert "--quality 90, not --quality 7" in job.run(*words, "--quality", 7, status=1).stderr
    assert job.json(*words, "--quality", 90, "--capacity", 50)["quality"] == 90


def test_a_path_is_refused_if_the_resumed_ring_is_in_memory(job, tmp_path):
    job.run("--checkpoint", tmp_path / "run", *COLLECTOR)
    on_disk = python(EPISODES.replace('"int64"))', '"int64"), path="ring")'))
    words = ["--checkpoint", "run", "-n", 1, "--", "sh", "-c", '"$@" || exit 78', "sh", *on_disk]
    assert "cannot be at path=" in job.run(*words, cwd=tmp_path, status=1).stderr
    assert written_in(tmp_path / "run") == 20


def test_a_kept_ring_takes_a_checkpoints_place_only_if_it_goes_on_from_it(job, tmp_path):
    path = tmp_path / "run"
    path.touch()
    job.run("--checkpoint", path, *COLLECTOR)
    shutil.copy(path, tmp_path / "older")
    with pixring.Ring(*SPACES, memory="16MiB", name=job.name, keep=True) as ring:
        for _ in range(99):
            ring.writer().add([0, 0], 0, 0.0, [1, 1])
    assert "does not go on from" in job.run("--checkpoint", path, *COLLECTOR, status=1).stderr
    assert written_in(path) == 20
    cli("rm", job.name)

    cli("load", path, "--name", job.name)
    for written in (40, 60):  # loaded from the file, and then the last to save it
        assert "kept ring" in job.run("--checkpoint", path, *COLLECTOR).stdout
        assert written_in(path) == written
    cli("rm", job.name)

    cli("load", tmp_path / "older", "--name", job.name)
    job.run("--checkpoint", path, *COLLECTOR, status=1)
    assert written_in(path) == 60
    cli("rm", job.name)


@pytest.mark.parametrize("flag", ["--memory=1g", "--capacity=9", "--codec=raw", "--max-error=2"])
def test_a_flag_that_a_kept_ring_cannot_follow_is_refused(job, flag):
    pixring.Ring(*SPACES, memory="16MiB", name=job.name, keep=True).close()
    assert f"another {flag.split('=')[0]}" in job.run(flag, "--", "true", status=1).stderr
    cli("rm", job.name)


def test_checkpoint_is_saved_when_the_learner_crashes(job, tmp_path):
    learner = python_line(CONNECT + "next(ring.transitions(1, min_steps=20)); os.kill(0, 9)")
    job.run("--checkpoint", tmp_path / "run", "--learner", learner, *COLLECTOR, status=137)
    assert written_in(tmp_path / "run") == 20


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_checkpoint_is_saved_at_a_stop_signal(job, tmp_path, number):
    process = job.start("--json", "-n", 1, "--checkpoint", tmp_path / "run")
    wait_until(lambda: job.has_segment() and cli_json("info", job.name)["written"])
    process.send_signal(number)
    result = json.loads(process.communicate()[0])
    assert written_in(tmp_path / "run") == result["written"]
    assert process.returncode == 128 + number


def test_killed_run_leaves_its_last_periodic_checkpoint(job, tmp_path):
    path = tmp_path / "run"
    process = job.start("-n", 1, "--checkpoint", path, "--every", "50ms")
    first = wait_until(lambda: path.exists() and written_in(path))
    wait_until(lambda: written_in(path) > first)
    process.kill()
    wait_until(job.is_gone)
    assert written_in(path) > first


def test_a_checkpoint_that_the_collectors_overtake_says_what_it_lost(job, tmp_path):
    words = ["--memory", "64MiB", "--codec", "raw", "--every", "1ms", "--learner", "sleep 99"]
    process = job.start("--checkpoint", tmp_path / "run", "--grace", "1ms", *words)
    line = await_line(process.stderr, "lacks the oldest")
    process.terminate()
    process.communicate()
    lost, held = map(int, re.search(r"(\d+) of (\d+) steps", line).groups())
    assert held // 10 < lost < held


def test_failed_save_fails_the_run_and_keeps_the_earlier_checkpoint(job, tmp_path):
    folder = tmp_path / "checkpoints"
    folder.mkdir()
    job.run("--checkpoint", folder / "run", *COLLECTOR)
    words = ["--checkpoint", folder / "run", "--learner", f"mv {folder} {tmp_path}/moved"]
    assert "checkpoint was not saved" in job.run(*words, *COLLECTOR, status=1).stderr
    assert written_in(tmp_path / "moved/run") == 20


def test_file_that_is_no_checkpoint_of_this_run_is_refused_and_kept(job, tmp_path):
    (tmp_path / "notes").write_text("not a snapshot")
    with pixring.Ring(*SPACES, capacity=9) as ring:
        ring.save(tmp_path / "other")
    for name in ("notes", "other"):
        before = (tmp_path / name).read_bytes()
        assert "starting" not in job.run("--checkpoint", tmp_path / name, status=1).stdout
        assert (tmp_path / name).read_bytes() == before


@pytest.mark.parametrize(
    ("words", "status", "phrase"),
    [
        (["--checkpoint", "absent/run"], 1, "cannot write"),
        (["--checkpoint", "model.pt"], 1, ".pixring"),
        (["--checkpoint", "."], 1, "cannot write"),
        (["--checkpoint", "run", "--envs", 4000], 1, "not 8000"),
        (["--every", "5m"], 2, "--checkpoint"),
        (["--learner", "true", "--batch-size", 8], 2, "built-in learner"),
        (["--seconds", "1:30"], 2, "hours or after minutes"),
        (["-n", 1000, "--envs", 66], 2, "65536"),
    ],
)
def test_run_that_cannot_start_says_why_and_saves_nothing(job, tmp_path, words, status, phrase):
    assert phrase in job.run(*words, cwd=tmp_path, status=status).stderr
    assert not os.listdir(tmp_path)


def test_your_learner_can_choose_the_actions_of_every_env(job):
    learner = python_line("""
import os, numpy as np, pixring
ring = pixring.Ring.open(os.environ["PIXRING_NAME"])
streams = set()
for request in ring.server(6):
    request.reply(np.full(len(request.obs), 5))
    streams.update(request.stream.tolist())
    if len(streams) == 6 and len(ring) > 50:
        break
print("actions", set(ring.gather(range(50)).action.tolist()))
""")
    assert "actions {5}" in job.run("--envs", 3, "--policy", "--learner", learner).stdout


def test_your_collectors_are_told_of_envs_and_policy(job):
    show = ["-n", 1, "--", "sh", "-c", 'echo "[$PIXRING_ENVS ${PIXRING_POLICY--}]"']
    assert "[7 server]" in job.run("--envs", 7, "--policy", *show).stdout
    assert "[1 -]" in job.run(*show, env={"PIXRING_POLICY": "server"}).stdout


def test_your_collectors_are_told_of_their_restarts(job):
    done = job.run(
        "-n", 1, "--", "sh", "-c", 'echo "[$PIXRING_RESTARTS]"; exit $((!PIXRING_RESTARTS))'
    )
    assert re.findall(r"\[(\d*)\]", done.stdout) == ["0", "1"]


def test_each_env_collector_plays_several_with_served_actions(job, tmp_path):
    pytest.importorskip("gymnasium")
    words = ["-n", 1, "--envs", 3, "--policy", "--env", "CartPole-v1", "--seconds", 0.1]
    assert job.json(*words, "--checkpoint", tmp_path / "run")["restarts"] == 0
    with pixring.Ring.load(tmp_path / "run") as ring:
        batch = ring.gather(range(len(ring)), fields=["stream", "action"])
    assert (set(batch.stream.tolist()), set(batch.action.tolist())) == ({0, 1, 2}, {0})


def test_bench_repeats_the_counts_in_turn_with_a_policy_in_the_loop():
    words = ["-n", "2,1", "--envs", 4, "--policy", "--seconds", 0.05, "--memory", "16MiB"]
    done = cli("bench", "--json", *words)
    turns = [line.split()[4] for line in done.stderr.splitlines() if line.startswith("round")]
    assert turns == ["2", "1"] * 3
    for row in json.loads(done.stdout):
        least, median, most = sorted(each["steps_per_s"] for each in row["repeats"])
        assert (row["envs"], row["policy"], row["steps_per_s"]) == (4, True, median)
        shown = next(
            line for line in done.stderr.splitlines() if line[:8] == f"{row['workers']:7} "
        )
        numbers = [int(word.replace(",", "")) for word in shown.split()[1:4]]
        assert numbers == pytest.approx([median, least, most], abs=1) and row["written"] > 0


def test_run_shows_the_return_of_recent_episodes(job):
    done = job.run(*COLLECTOR)
    assert "6 in 4 steps, over the last 5 episodes" in done.stdout
    result = job.json(*COLLECTOR)
    assert (result["episode_return"], result["episode_length"]) == (6, 4)


def test_top_and_info_show_returns_once_there_are_any():
    def shown():
        views = cli_json("top", ring.name, "--seconds", 0.01), cli_json("info", ring.name)
        return {(view["episode_return"], view["episode_length"]) for view in views}

    with pixring.Ring(*SPACES, capacity=9) as ring:
        assert shown() == {(None, None)}
        assert "no episode has finished" in cli("top", ring.name, "--seconds", 0.01).stdout
        ring.writer().add([0, 0], 0, -2.5, [1, 1], True)
        assert shown() == {(-2.5, 1)}
        assert "-2.5 in 1 steps" in cli("top", ring.name, "--seconds", 0.01).stdout
        writer = ring.writer()
        for ends in (False, True):
            writer.add([0, 0], 0, 3e38, [0, 0], ends)
        assert shown() == {(None, 1.5)}


def test_connect_without_a_launcher_makes_a_private_ring(monkeypatch):
    monkeypatch.delenv("PIXRING_NAME", raising=False)
    with pixring.connect(*SPACES, capacity=7) as first, pixring.connect(*SPACES) as second:
        first.writer().add([0, 0], 0, 0.0, [1, 1])
        assert (first.capacity, len(first), len(second)) == (7, 1, 0)
        names = first.name, second.name
    assert not [entry for entry in os.listdir("/dev/shm") if entry.endswith(names)]


def test_connect_without_a_launcher_goes_on_with_its_kept_file(monkeypatch, tmp_path):
    monkeypatch.delenv("PIXRING_NAME", raising=False)
    for held in (1, 2):
        with pixring.connect(*SPACES, capacity=7, path=tmp_path / "ring", keep=True) as ring:
            ring.writer().add([0, 0], 0, 0.0, [1, 1])
            name = ring.name
            assert len(ring) == held
    cli("rm", name)


def test_a_checkpoint_that_another_run_uses_is_refused(job, tmp_path):
    (tmp_path / "link").symlink_to(tmp_path)
    first = job.start("-n", 1, "--checkpoint", tmp_path / "run", "--every", 0.05)
    wait_until((tmp_path / "run").exists)
    words = ["--checkpoint", tmp_path / "link/run", *COLLECTOR]
    assert "another run is using the checkpoint" in cli("run", *words, status=1).stderr
    first.kill()
    first.wait()
    assert "Resumed" in cli("run", "-n", 1, "--seconds", 0.05, *words[:2]).stdout
    assert not list(tmp_path.glob("*lock"))


def test_info_says_that_a_ring_file_is_damaged(tmp_path):
    number, path = pixring.Array((), "int64"), tmp_path / "ring"
    pixring.Ring(number, number, capacity=100, path=path).close()
    os.truncate(path, 8192)
    with pytest.raises(pixring.Corrupt) as cause:
        pixring.Ring.open(path=path)
    assert str(cause.value) in cli("info", path, status=1).stderr
