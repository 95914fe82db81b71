"""A short form of each example, and of the benchmarks that drive them, judged by its results."""

import importlib.util
import json
import math
import re
import subprocess
import sys
import types
from pathlib import Path

import numpy as np
import pytest
from programs_support import run_with_torch
from support import FRAME, NUMBER, frame

import pixring

torch = pytest.importorskip("torch", reason="the examples train with torch")
pytest.importorskip("gymnasium", reason="the examples play Gymnasium environments")

ROOT = Path(__file__).resolve().parents[2]
WATCHDOG = 300
pytestmark = pytest.mark.timeout(WATCHDOG + 30)


def needs(*modules):
    """Finds modules without importing them: OSMesa must not be loaded beside torch's optimizers."""
    missing = [name for name in modules if importlib.util.find_spec(name) is None]
    return pytest.mark.skipif(bool(missing), reason=f"not installed: {', '.join(missing)}")


def execute(command):
    script, *arguments = command.split() if isinstance(command, str) else command
    done = run_with_torch(ROOT / script, *arguments, timeout=WATCHDOG)
    assert "Traceback" not in done.stderr, done.stderr
    return done


def output(command):
    done = execute(command)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def reports(command):
    found = [json.loads(line) for line in output(command).splitlines()]
    assert found and all(math.isfinite(report.get("loss", 0)) for report in found)
    return found


@pytest.fixture
def load(monkeypatch):
    """Imports an example or a benchmark."""
    for folder in ("benchmarks", "examples"):
        monkeypatch.syspath_prepend(ROOT / folder)
    return importlib.import_module


@needs("ale_py", "cv2")
def test_quickstart_trains_on_pong():
    """This one starts in a new interpreter, as a user's does."""
    command = [sys.executable, ROOT / "examples/quickstart.py", "--collectors=1", "--updates=3"]
    done = subprocess.run(
        [*command, "--memory=64MiB"], capture_output=True, text=True, timeout=WATCHDOG
    )
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
    line = done.stdout
    found = re.fullmatch(r"update 3 on \w+: loss (\S+), (\d+) steps held in (\d+) bytes\n", line)
    loss, steps, size = map(float, found.groups())
    assert 0 < loss < 1
    assert steps >= 1000
    assert size / steps < 1500


@needs("ale_py", "cv2")
def test_dqn_keeps_float_frames_small_enough_for_a_million_in_2_gib():
    *_, last = reports(
        "examples/dqn.py --frames float32 --collectors 1 --steps 1200 --capacity 1000 "
        "--memory 16MiB --min-steps 500 --replay-ratio 1 --report-every 5"
    )
    assert last["written"] >= 1200
    assert last["steps"] == 1000
    assert last["bytes_used"] / last["steps"] < 2**31 / 1e6
    assert -1 <= last["low"] < 0 < last["high"] <= 1


def test_dict_observations_come_back_exactly_after_the_ring_wraps():
    first, *_, last = reports(
        "examples/dict_obs.py --batches 100 --capacity 200 --memory 32MiB --check 16 "
        "--report-every 1"
    )
    assert last["written"] > 200
    assert (last["checked"], last["wrong"]) == (100 * 16 * 2, 0)
    assert last["loss"] < first["loss"] / 2


def test_dict_example_notices_one_wrong_pixel(load):
    example = load("dict_obs")
    obs = {key: torch.from_numpy(value)[None] for key, value in example.observe(7).items()}
    obs["image"] = obs["image"] / 255
    assert example.is_exact(obs, 0, 7)
    obs["image"][0, 8, 83, 83] += 1 / 255
    assert not example.is_exact(obs, 0, 7)


@needs("mujoco", "imageio")
def test_sac_learns_to_balance_from_vectors_and_boolean_terminals():
    first, *_, last = reports(
        "examples/sac.py --env InvertedPendulum-v5 --steps 1300 --min-steps 300 --capacity 1000 "
        "--report-every 20"
    )
    assert (last["written"], last["update"]) == (1300, 1000)
    assert last["terminals"] > 0
    assert last["score"] > 2 * first["score"]


@needs("mujoco", "imageio")
def test_ppo_learner_sees_the_floats_that_its_collector_acted_on():
    found = reports(
        "examples/ppo_pixels.py --collectors 1 --iterations 3 --train-batch 256 --epochs 1 "
        "--max-episode 8"
    )
    assert [report["iteration"] for report in found] == [1, 2, 3]
    assert found[0]["first_drift"] < 1e-3 < found[0]["last_drift"]
    for report in found:
        assert report["episodes"] >= 256 / 8
        assert 256 <= report["steps"] <= 256 + 2 * 8
        assert report["bytes_used"] / report["steps"] < 96 * 96 * 3


@pytest.fixture
def train_here(load, monkeypatch):
    """Runs an example in this process, with forked collectors, to save importing torch again."""

    def train(name, options, report):
        example = load(name)
        libc = types.SimpleNamespace(mallopt=lambda *_: 1)  # other tests keep the usual allocator
        monkeypatch.setattr(example, "ctypes", types.SimpleNamespace(CDLL=lambda _: libc))
        # A fork would inherit another test's MuJoCo, which has chosen to render nothing.
        start = "spawn" if name == "robot" and "mujoco" in sys.modules else "fork"
        options += f" --collectors 1 --start-method {start} --device cpu --memory 16MiB"
        example.train(example.parser.parse_args(options.split()), report)

    return train


@needs("crafter")
def test_world_model_rewrites_bfloat16_latents_and_its_snapshot_keeps_them(
    train_here, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    losses, latents = [], []

    def report(ring, update, loss):
        losses.append(loss)
        latents.append(ring.gather(np.arange(70), fields=["deter"], device="cpu").deter)
        if update == 4:
            ring.shutdown()

    options = "--area 12 --min-steps 70 --replay-ratio 100 --capacity 1000 --report-every 1"
    train_here("world_model", f"{options} --snapshot latents.pixring", report)
    assert losses[-1] < losses[0]
    changed = (latents[0] != latents[-1]).any(1)
    assert not changed[0]  # it is only ever a run's context
    assert changed.sum() >= 50
    with pixring.Ring.load("latents.pixring") as ring:
        saved = ring.gather(np.arange(70), device="cpu")
    assert saved.deter.dtype == saved.stoch.dtype == torch.bfloat16
    assert torch.equal(saved.deter, latents[-1])


@needs("mujoco", "minari", "h5py")
def test_robot_goes_on_from_its_checkpoint_in_a_tenth_of_the_memory(
    train_here, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    found = []

    def report(ring, **figures):
        found.append(figures | {"oldest": ring.gather(0).obs["state"].tolist()})
        if len(found) == 3:
            raise InterruptedError

    options = "--capacity 500 --min-steps 20 --replay-ratio 32 --report-every 1 --save-every 2"
    with pytest.raises(InterruptedError):
        train_here("robot", f"{options} --demo-episodes 1", report)
    train_here("robot", f"{options} --demos robot-run/expert-v0 --updates 5", report)
    assert [each["update"] for each in found] == [1, 2, 3, 3, 4, 5]
    assert found[-1]["oldest"] == found[0]["oldest"]  # a new ring would start at a random pose
    assert found[-1]["times_less"] >= 10
    saved = torch.load("robot-run/learner.pt", weights_only=True)
    assert saved["optimizer"]["state"][0]["step"] == 5
    left = sorted(path.name for path in Path("robot-run").iterdir())
    assert left == ["expert-v0", "learner.pt", "replay-5.pixring"]


def test_policy_server_holds_fast_clients_back_and_expands_one_minibatch(tmp_path):
    options = "--iterations 5 --clients 2 --train-batch 100 --max-episode 20 --minibatch 32"
    soak = ["benchmarks/soak.py", "--out", tmp_path, "--only", "policy_server"]
    done = execute([*soak, "--", *options.split(), "--sequence", "10"])
    log = (tmp_path / "policy_server.pixring.jsonl").read_text()
    samples = [json.loads(line) for line in log.splitlines()]
    assert len(samples) == 5

    released = 0
    for sample in samples:
        assert sample["held_back"]
        assert sample["steps"] == sample["capacity"] == 160
        assert sample["written"] == released + 160  # no step was lost, or trained on twice
        assert sample["minibatch_bytes"] == 30 * 240 * 320 * 4
        assert len(sample["private"]) >= 3
        released = sample["trained"]
    assert done.returncode == 1
    assert "FAILED: enough laps" in done.stdout
    assert (tmp_path / "soak.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("collector", "growth"),
    [
        ([1, 9, 9, 9, 9, 9, 9, 9, 9, 9], 0),  # warm-up
        ([1, 2, 3, 4, 5, 6, 7, 8, 9, 10], 8),
        ([5, 5, 5, 9, 5, 5, 5, 5, 5, 5], 4),  # it came down again
    ],
)
def test_soak_measures_the_growth_of_every_process(load, collector, growth):
    samples = [{"private": {"1": 100, "2": size}} for size in collector]
    assert load("soak").growth(samples) == growth


def test_dqn_learns_catch_with_collectors_that_pull_weights():
    first, *_, last = reports("examples/catch_dqn.py --collectors 1")
    assert first["score"] < 0.4
    assert last["score"] >= 0.98
    assert last["version"] > 1


def test_synchronous_ppo_learns_catch_through_truncations():
    first, *_, last = reports("examples/catch_ppo.py --collectors 1")
    assert first["score"] < 0.4
    assert last["score"] >= 0.98
    assert last["steps"] == last["update"] * 16 * 32
    assert last["truncations"] > 0
    assert last["stale"] == 0


def test_catch_ppo_bootstraps_at_truncation_and_never_across_episodes(load, make_ring):
    example = load("catch_ppo")
    ring = make_ring(FRAME, NUMBER, mode="queue")
    writer = ring.writer()
    writer.reset(frame(1))
    writer.step(0, frame(2), 1.0)
    writer.step(0, frame(4), 1.0, truncated=True)
    writer.reset(frame(100))
    writer.step(0, frame(200), 1.0, terminated=True)
    fields = ["obs", "next_obs", "reward", "discount", "last"]
    batch = next(ring.rollouts(1, 3, gamma=0.5, fields=fields, device="cpu"))

    gains, _ = example.advantages_and_returns(batch, lambda obs: obs[..., 0, :1].float())
    truncated = 1 + 0.5 * 4 - 2
    before = 1 + 0.5 * 2 - 1 + 0.5 * example.LAMBDA * truncated
    np.testing.assert_allclose(gains, [[before, truncated, 1 - 100]], rtol=1e-6)


@pytest.mark.parametrize(("ending", "advantage"), [("truncated", 3.0), ("terminated", -1.0)])
def test_ppo_pixels_uses_the_last_value_only_after_truncation(load, make_ring, ending, advantage):
    ring = make_ring(mode="queue", extras={"value": pixring.Array((), "float32")})
    writer = ring.writer()
    writer.reset(frame(0))
    writer.step(0, frame(1), 100.0, value=2.0, **{ending: True})
    episode = next(ring.episodes(gamma=0.5, device="cpu"))
    assert load("ppo_pixels").advantages(episode, 8.0).tolist() == [advantage]


@needs("ale_py", "cv2")
def test_pong_batches_through_io_uring_match_the_workers_checksums():
    done = execute("benchmarks/pong_check.py --workers 2 --steps 1200")
    found = json.loads(done.stdout)
    assert (found["steps"], found["gathered"], found["mismatches"]) == (2400, 2400, 0)
    assert found["sampled"] > 0
    assert found["episodes"] > 0
    assert found["bytes_per_step"] <= 1500
    if found["feed"] != "uring":
        pytest.skip(f"this kernel refuses io_uring, so the {found['feed']} feed was checked")
    assert done.returncode == 0
