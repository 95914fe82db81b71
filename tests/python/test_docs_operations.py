"""The manual's code for storage runs, and --help names what the commands print."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from launcher_support import cli, cli_json

import pixring

DOCS = Path(__file__).parents[2] / "docs"
IMAGE, ACTION = pixring.Array((32, 32, 3), "uint8"), pixring.Array((), "int64")


def run_section(page, heading, **names):
    """What the first code under the heading defines."""
    text = (DOCS / page).read_text()
    code = re.search(rf"# {heading}\n.*?```python\n(.*?)```", text, re.DOTALL)[1]
    scope = {"pixring": pixring, "torch": torch, "observation_space": IMAGE, "action_space": ACTION}
    scope |= names
    exec(code.replace("500GiB", "8MiB"), scope)
    return scope


def filled(ring):
    frames = np.arange(51, dtype=np.uint8).reshape(-1, 1, 1, 1) * np.ones(IMAGE.shape, np.uint8)
    with ring.writer() as writer:
        for t in range(50):
            writer.add(frames[t], t, 1.0, frames[t + 1])
    return ring


@pytest.fixture
def ring(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with filled(pixring.Ring(IMAGE, ACTION, capacity=100)) as ring:
        yield ring


def test_a_snapshot_loads_as_it_was_and_with_other_settings(ring):
    with run_section("storage.md", "Snapshots", ring=ring)["ring"] as same:
        assert (len(same), same.capacity) == (50, 100)
    with run_section("storage.md", "Loading with other settings")["ring"] as other:
        assert (len(other), other.capacity, other.stats()["codec"]) == (50, 100_000, "zstd")


def test_a_resumed_loader_gives_the_batches_of_the_old_one(ring):
    old = ring.transitions(256, prioritized=True)
    next(old)
    new = run_section("storage.md", "Resuming a loader", ring=ring, loader=old)
    with new["ring"]:
        np.testing.assert_array_equal(next(new["loader"]).index, next(old).index)


def test_a_restarted_job_finds_its_steps_and_can_write_again(ring):
    for steps in (50, 100):
        with filled(run_section("storage.md", "Restarting a job")["ring"]) as job:
            assert len(job) == steps
            job.shutdown()


@pytest.mark.parametrize(
    ("page", "heading", "key", "value"),
    [
        ("storage.md", "Rings on disk", "backing", "file"),
        ("codecs.md", "Codecs", "codec", "packed"),
        ("codecs.md", "quality", "quality", 90),
    ],
)
def test_a_ring_is_stored_as_its_section_says(ring, page, heading, key, value):
    with filled(run_section(page, heading)["ring"]) as made:
        assert made.stats()[key] == value


def test_help_names_every_key_of_the_json(ring):
    with ring.writer():
        view = cli_json("top", ring.name)
    summary = cli_json("run", "-n", 1, "--seconds", 0.1, "--memory", "16MiB", "--device", "cpu")
    for command, keys in {"run": summary, "top": view | view["collectors"][0]}.items():
        assert set(keys) <= set(re.findall(r"\w+", cli(command, "--help").stdout))
