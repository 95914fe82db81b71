"""The manual's programs run, and its links lead somewhere."""

import contextlib
import functools
import os
import re
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import pixring

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def first_program(page, language, folder):
    code = re.search(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)[1]
    path = folder / f"program.{'py' if language == 'python' else language}"
    path.write_text(code)
    return path


def output_of(*command):
    done = subprocess.run(command, capture_output=True, text=True, timeout=110, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def swap(library, result, **names):
    """What the README's lines for this library define, before and after."""
    pattern = rf"# {library}\n- (.*)\n\+ (.*)\n"
    for line in re.search(pattern, (ROOT / "README.md").read_text()).groups():
        scope = {"pixring": pixring, **names}
        exec(line, scope)
        yield scope[result]


def test_the_readme_program_makes_ten_updates(tmp_path):
    program = first_program("README.md", "python", tmp_path)
    if "PIXRING_README_AS_IS" not in os.environ:  # spawning imports torch twice more
        program.write_text(program.read_text().replace("act), 2)", "act), 2, start_method='fork')"))
    printed = output_of(sys.executable, program)
    updates = re.findall(r"update (\d): loss \d\.\d+, (\d+) steps held", printed)
    assert [(int(n), int(held) >= 500) for n, held in updates] == [(n, True) for n in range(10)]


def test_the_readme_swap_for_gymnasium_gives_the_same_steps():
    played = []
    for envs in swap("Gymnasium", "envs", gym=gym, make_env=lambda: gym.make("CartPole-v1")):
        with contextlib.closing(envs):
            played.append([envs.reset(seed=0), *(envs.step(np.ones(8, int)) for _ in range(20))])
    np.testing.assert_equal(*played)


def test_the_readme_swap_for_sb3_trains_to_the_same_weights():
    from stable_baselines3 import DQN

    small = functools.partial(DQN, buffer_size=1000, seed=0, device="cpu")
    models = swap("Stable-Baselines3", "model", DQN=small, policy="MlpPolicy", env="CartPole-v1")
    theirs, ours = (model.learn(120) for model in models)
    assert len(ours.replay_buffer.ring) == 120
    np.testing.assert_array_equal(
        *(model.policy.parameters_to_vector() for model in (ours, theirs))
    )


@pytest.mark.parametrize("script", ["dqn", "dqn_atari", "sac_continuous_action"])
def test_the_readme_swap_for_cleanrl_serves_the_calls_of_its_scripts(script, monkeypatch):
    """SB3's buffer stands in for CleanRL's, which is a copy of it."""
    from stable_baselines3.common import buffers

    monkeypatch.setitem(sys.modules, "cleanrl_utils.buffers", buffers)
    shape, n_envs, options = ((4, 16, 16) if script == "dqn_atari" else (3,)), 1, {}
    space, actions = gym.spaces.Box(0, 255, shape, np.uint8), gym.spaces.Discrete(4)
    if script == "dqn_atari":
        options = {"optimize_memory_usage": True}
    elif script == "sac_continuous_action":
        space, actions = gym.spaces.Box(0, 1, shape, np.float64), gym.spaces.Box(-1, 1, (2,))
        n_envs, options = 2, {"n_envs": 2}
    seen = np.array([[space.sample() for _ in range(n_envs)] for _ in range(61)])
    chosen = np.array([[actions.sample() for _ in range(n_envs)] for _ in range(60)])
    if script == "sac_continuous_action":
        space.dtype = np.float32  # a type and no dtype, over observations that stay float64

    samples = []
    for kind in swap("CleanRL", "ReplayBuffer"):
        buffer = kind(40, space, actions, "cpu", handle_timeout_termination=False, **options)
        for t in range(60):
            reward, terminated = np.full(n_envs, t / 3), np.full(n_envs, t % 7 == 6)
            infos = {"lives": np.ones(n_envs), "_lives": np.ones(n_envs, bool)}  # a vector env's
            buffer.add(seen[t], seen[t + 1], chosen[t], reward, terminated, infos)
        np.random.seed(0)
        samples.append(buffer.sample(64))
    for name in ("observations", "actions", "next_observations", "rewards", "dones"):
        theirs, ours = (getattr(sample, name).numpy() for sample in samples)
        np.testing.assert_array_equal(ours, theirs, strict=True)


def test_the_readme_swap_for_torchrl_holds_the_same_steps():
    import torch
    from tensordict import TensorDict
    from torchrl import data

    pixels = torch.randint(256, (41, 16, 16), dtype=torch.uint8)
    steps = TensorDict({"pixels": pixels[:-1], "next": {"pixels": pixels[1:]}}, [40])
    for buffer in swap("TorchRL", "buffer", **vars(data)):
        buffer.extend(steps.clone())
        batch = buffer.sample()
        assert batch["pixels"].equal(pixels[batch["index"]]) and len(batch) == 32
        assert batch["next", "pixels"].equal(pixels[batch["index"] + 1])
    assert len(buffer.ring) == 40


def test_the_collecting_program_prints_the_return_of_its_collectors(tmp_path):
    program = first_program("docs/collecting.md", "python", tmp_path)
    program.write_text(program.read_text().replace("play, 2)", "play, 2, start_method='fork')"))
    assert 8 <= float(output_of(sys.executable, program)) <= 500


@pytest.mark.parametrize("page", ["docs/python.md", "docs/reading.md"])
def test_the_assertions_of_every_program_in_a_reference_hold(page):
    programs = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert programs and all("assert " in program for program in programs)
    for program in programs:
        exec(program, {})


def test_the_c_reference_program_reads_back_its_pixel(tmp_path):
    if "PIXRING_LAUNCHER" not in os.environ:
        pytest.skip("PIXRING_LAUNCHER does not say where the C library is built")
    build = Path(os.environ["PIXRING_LAUNCHER"]).parents[1]
    source, program = first_program("docs/c-api.md", "c", tmp_path), tmp_path / "program"
    link = [f"-L{build}", f"-Wl,-rpath,{build}", "-lpixring"]
    output_of("cc", "-Wall", "-Werror", f"-I{ROOT}/lib/include", source, *link, "-o", program)
    assert output_of(program) == "32 rows, first pixel 7\n"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
