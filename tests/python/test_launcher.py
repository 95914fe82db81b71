"""`pixring run` and `pixring bench`: what they start, measure and print."""

import json
import re
import shutil
import subprocess
import sys
import xml.etree.ElementTree as ElementTree
from pathlib import Path

import pytest
from launcher_support import (
    await_line,
    binary,
    cli,
    cli_json,
    job_fixture,  # noqa: F401
    on_terminal,
    python,
    python_line,
    refusing,
)

import pixring

COLLECTOR = """
import numpy as np, pixring
space = {{"image": pixring.Array((16, 16, 3), "uint8"), "speed": pixring.Array((2,), "float32")}}
ring = pixring.connect(space, pixring.Array((), "int64"), {options})
writer = ring.writer()
obs = {{"image": np.ones((16, 16, 3), "uint8"), "speed": [1, 2]}}
writer.reset(obs)
for step in range({steps}):
    writer.step(step, obs, 1.0)
writer.close()
"""


def collector(steps, options=""):
    return ["--", *python(COLLECTOR.format(steps=steps, options=options))]


def standin_gpu():
    standin = Path(binary()).parents[1] / "standin"
    if not (standin / "libcuda.so.1").exists():
        pytest.skip("the stand-in CUDA driver was not built beside this binary")
    return {"LD_LIBRARY_PATH": str(standin)}


def test_version_and_help_answer_for_every_command():
    assert cli("--version").stdout == f"pixring {pixring.__version__}\n"
    commands = re.findall(r"^  (\w+)  ", cli("--help").stdout, re.MULTILINE)
    assert {"run", "bench", "ls", "info", "top", "peek", "save", "rm", "doctor"} <= set(commands)
    manual = (Path(__file__).parents[2] / "docs/command-line.md").read_text()
    for command in commands:
        text = cli(command, "--help").stdout
        assert f"Usage: pixring {command}" in text
        assert [flag for flag in re.findall(r"--[a-z-]+", text) if flag not in manual] == []


def test_bad_usage_exits_2_with_nothing_on_stdout():
    done = cli("run", "--json", "--memory", "1,5g", status=2)
    assert done.stdout == ""
    assert "--memory" in done.stderr and "1.5g" in done.stderr


@pytest.mark.parametrize(
    ("codec", "feed", "least", "most"),
    [("delta", "uring", 100, 2500), ("raw", "map", 7056, 9000), ("zstd", "pread", 30, 1000)],
)
def test_game_is_written_and_sampled(job, codec, feed, least, most):
    result = job.json("--seconds", 0.3, "--codec", codec, "--feed", feed, "--device", "cpu")
    assert (result["workers"], result["codec"], result["device"]) == (2, codec, "cpu")
    assert result["feed"] == feed or "io_uring" in " ".join(result["fallbacks"])
    assert result["steps_per_s"] > 0 and result["delivered"] > 0 and result["episodes"] > 0
    assert result["seconds"] >= 0.3
    assert result["steps_per_s"] * result["seconds"] <= result["written"]
    assert least < result["bytes_per_step"] < most
    assert result["bytes_used"] <= result["bytes_limit"] <= 16 << 20


def test_pipe_gets_plain_lines_and_terminal_gets_a_panel(job):
    process = job.start("-n", 1)
    plain = await_line(process.stdout, "steps/s")
    process.terminate()
    plain += process.communicate()[0]
    assert re.search(r"^0:00:\d\d .* steps/s .* samples/s .* memory .* of 16 MiB$", plain, re.M)
    assert "\x1b" not in plain
    live = on_terminal("run", *job.words(["-n", 1]), until="bottleneck")
    assert re.search(r"memory +\[[#.]+\]", live)
    assert live.count("\x1b[?7l") == live.count("\x1b[?7h") > 0


def test_children_get_their_rank_and_only_the_flags_given():
    show = 'echo "$PIXRING_RANK/$PIXRING_WORKERS ${PIXRING_CAPACITY--} ${PIXRING_MEMORY--} $0"'
    words = ["--json", "-n", 3, "--capacity", "1e3", "--", "sh", "-c", show, "a 'b' $c"]
    done = cli("run", *words, env={"PIXRING_MEMORY": "1g", "PIXRING_RANK": "9"})
    assert sorted(done.stderr.splitlines()[1:4]) == [f"{n}/3 1000 - a 'b' $c" for n in range(3)]
    assert json.loads(done.stdout)["written"] == 0
    assert "no ring appeared" in done.stderr


def test_short_lived_collectors_with_their_own_schema_are_sampled(job):
    result = job.json("--codec", "zstd", *collector(50))
    assert (result["written"], result["codec"], result["restarts"]) == (100, "zstd", 0)
    assert result["delivered"] > 0


@pytest.mark.parametrize("capacity", [5, 4000])
def test_builtin_learner_drains_a_queue_of_any_size(job, capacity):
    result = job.json(*collector(777, f'mode="queue", capacity={capacity}'))
    assert result["written"] == result["delivered"] == 2 * 777


def test_learner_outlives_the_collectors_of_a_replay_ring(job):
    learner = python_line("""
import os, pixring
input()
ring = pixring.Ring.open(os.environ["PIXRING_NAME"])
print("rewards", next(ring.transitions(8)).reward.sum())
print("batches", len(list(ring.transitions(8, min_steps=1000))))
""")
    process = job.start("-n", 1, "--learner", learner, *collector(20), stdin=subprocess.PIPE)
    await_line(process.stdout, "The collectors have finished")
    output, _ = process.communicate("\n")
    assert "rewards 8.0\nbatches 0\n" in re.sub(r"(?m)^0:.*\n", "", output)
    assert process.returncode == 0


def test_python_learner_connects_to_the_game(job):
    learner = python_line("""
import pixring
frames = pixring.Array((4, 84, 84), "uint8")
ring = pixring.connect(frames, pixring.Array((), "int64"), frame_stack=4)
batch = next(ring.transitions(64, min_steps=500))
print(batch.obs.shape, (batch.obs[:, 1:] == batch.next_obs[:, :-1]).all())
""")
    done = job.run("--json", "--learner", learner)
    assert "(64, 4, 84, 84) True" in done.stderr
    result = json.loads(done.stdout)
    assert (result["delivered"], result["feed"]) == (64, None)


def test_too_little_memory_names_what_is_needed(job):
    errors = job.run("-n", 12, "--memory", "1MiB", status=1).stderr
    advice = re.fullmatch(r"pixring: .* not 12\. .*--memory (\w+) or more\.\n", errors)
    assert job.json("-n", 12, "--memory", advice[1], "--seconds", 0.05)["written"] > 0


def test_name_in_use_is_refused_and_that_ring_is_untouched():
    with pixring.Ring(pixring.Array((2,), "uint8"), pixring.Array((), "int64"), capacity=9) as ring:
        assert "in use" in cli("run", "--name", ring.name, "--", "true", status=1).stderr
        ring.writer().add([1, 2], 0, 0.0, [3, 4], False, False)
        assert len(ring) == 1


def test_missing_gpu_is_an_error_only_when_asked_for(job):
    assert "--device cpu" in job.run("--device", "cuda:99", status=1).stderr


@pytest.mark.parametrize(
    ("failing", "expand_is_cuda"), [({}, True), ({"STANDIN_FAIL": "cuModuleLoadData"}, False)]
)
def test_builtin_learner_uses_a_gpu_and_reports_its_fallback(job, failing, expand_is_cuda):
    env = {**standin_gpu(), **failing}
    done = job.run("--json", "-n", 1, "--seconds", 0.2, "--batch-size", 4, env=env)
    result = json.loads(done.stdout)
    assert result["device"] == "cuda:0" and result["delivered"] > 0
    assert (result["expand"] == "cuda") == expand_is_cuda
    assert expand_is_cuda or result["fallbacks"][0] in done.stderr


@pytest.mark.parametrize("feed", ["auto", "uring"])
def test_refused_io_uring_is_listed_and_is_a_warning_only_if_asked_for(job, feed):
    io_uring_setup = 425
    words = ["--json", "-n", 1, "--seconds", 0.05, "--batch-size", 4, "--feed", feed]
    done = job.run(*words, env=standin_gpu(), preexec_fn=refusing(io_uring_setup))
    result = json.loads(done.stdout)
    assert result["feed"] == "map" and "io_uring" in result["fallbacks"][0]
    assert ("io_uring" in done.stderr) == (feed == "uring")


def test_pong_is_stored_as_stacks_and_stops_quietly(job):
    pytest.importorskip("ale_py")
    learner = python_line("""
import os, pixring
batch = next(pixring.Ring.open(os.environ["PIXRING_NAME"]).transitions(4, min_steps=100))
print(batch.obs.shape, batch.obs.dtype)
""")
    done = job.run("-n", 1, "--env", "ALE/Pong-v5", "--learner", learner)
    assert "(4, 4, 84, 84) uint8" in done.stdout
    assert done.stderr == ""


@pytest.mark.parametrize("env_id", ["CartPole-v1", "Blackjack-v1", "painter:Paint-v0"])
def test_other_environments_are_stored_as_they_are(job, tmp_path, env_id):
    pytest.importorskip("gymnasium")
    (tmp_path / "painter.py").write_text("""
import gymnasium as gym
class Paint(gym.Env):
    observation_space = gym.spaces.Box(0, 255, (20, 24, 3), "uint8")
    action_space = gym.spaces.Box(-1, 1, (2,))
    def reset(self, **_):
        return self.observation_space.sample(), {}
    def step(self, action):
        return self.observation_space.sample()[::-1], 0.0, False, False, {}
gym.register("Paint-v0", Paint, max_episode_steps=5, disable_env_checker=True)
""")
    result = job.json("-n", 1, "--env", env_id, "--seconds", 0.3, cwd=tmp_path)
    assert result["episodes"] > 0 and result["delivered"] > 0 and result["restarts"] == 0


def test_unknown_environment_is_refused_without_restarts(job):
    pytest.importorskip("gymnasium")
    errors = job.run("-n", 1, "--env", "CartPol-v1", status=1).stderr
    assert "CartPole" in errors and "Traceback" not in errors and "Restarting" not in errors


@pytest.mark.parametrize(("module", "package"), [("gymnasium", "gymnasium"), ("ale_py", "ale-py")])
def test_missing_package_says_what_to_install(job, tmp_path, module, package):
    pytest.importorskip("gymnasium")
    (tmp_path / f"{module}.py").write_text("raise ImportError")
    errors = job.run("-n", 1, "--env", "ALE/Pong-v5", cwd=tmp_path, status=1).stderr
    assert f"{sys.executable} -m pip install {package}" in errors and "Traceback" not in errors


def test_missing_python_names_the_variable_to_set(job, tmp_path):
    env = {"PIXRING_PYTHON": str(tmp_path / "python")}
    assert "PIXRING_PYTHON" in job.run("--env", "CartPole-v1", env=env, status=1).stderr


def test_bench_measures_each_count_and_plots_it(tmp_path):
    plot = tmp_path / "plot.svg"
    words = ["--workers", "1, 3, 64", "--seconds", 0.2, "--memory", "64MiB", "--plot", plot]
    done = cli("bench", "--json", "--repeats", 1, *words)
    rows = json.loads(done.stdout)
    assert [row["workers"] for row in rows] == [1, 3, 64]
    for row in rows:
        assert 0 < row["steps_per_s"] * row["seconds"] < row["written"]
        assert re.search(rf"^ +{row['workers']} +[\d,]+ +[\d,]+ ", done.stderr, re.MULTILINE)
    drawn = ElementTree.parse(plot)
    lines = drawn.findall(".//{*}polyline")
    assert [len(line.get("points").split()) for line in lines] == [3, 3]
    assert {"1", "3", "64", "workers"} <= {text.text for text in drawn.findall(".//{*}text")}


def test_environment_id_stays_text_in_the_plot(tmp_path):
    pytest.importorskip("gymnasium")
    module = "<a href='x'>&\x1b"
    (tmp_path / f"{module}.py").touch()
    words = ["--workers", 1, "--seconds", 0.1, "--memory", "16m", "--plot", "plot.svg"]
    rows = cli_json("bench", *words, "--repeats=1", "--env", f"{module}:CartPole-v1", cwd=tmp_path)
    assert rows[0]["source"] == f"{module}:CartPole-v1"
    title = ElementTree.parse(tmp_path / "plot.svg").find(".//{*}text").text
    assert title == r"pixring bench: <a href='x'>&\x1b:CartPole-v1"


@pytest.mark.parametrize("name", ["plot.png", "plot.PDF", "plot.svg.gz"])
def test_bench_refuses_a_plot_whose_name_promises_another_format(tmp_path, name):
    done = cli("bench", "-n", 1, "--seconds", 0.1, "--plot", tmp_path / name, status=1)
    assert done.stdout == "" and ".svg" in done.stderr and not list(tmp_path.iterdir())


def test_tilde_means_home_in_plots_and_programs(job, tmp_path):
    home = {"HOME": str(tmp_path)}
    cli("bench", "-n", 1, "--seconds", 0.05, "--memory", "16m", "--plot=~/plot.svg", env=home)
    assert ElementTree.parse(tmp_path / "plot.svg").getroot().tag.endswith("svg")
    (tmp_path / "say").symlink_to(shutil.which("echo"))
    assert "~/as-typed" in job.run("--", "~/say", "~/as-typed", env=home).stdout
    assert "-m pixring" in job.run("--env", "A-v0", env={**home, "PIXRING_PYTHON": "~/say"}).stdout


def test_bench_refuses_an_unwritable_plot_before_measuring(tmp_path):
    done = cli("bench", "--plot", tmp_path / "absent/plot.svg", status=1)
    assert done.stdout == "" and "cannot write" in done.stderr


def test_an_environment_id_is_shown_as_text(job):
    done = job.run("-n", 1, "--env", "a\x1b[31mb", status=1)
    assert "\x1b" not in done.stdout + done.stderr and r"ID: a\x1b[31mb" in done.stderr
