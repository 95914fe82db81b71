"""`pixring info` on a snapshot."""

import subprocess
import sys

import numpy as np
import pytest
from launcher_support import binary, cli, cli_json

import pixring
from pixring import Array

# In a fresh process, as a child's peak starts from its parent's.
PEAK = """
import os, sys
pid = os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:])
print(os.wait4(pid, 0)[2].ru_maxrss)
"""


def save(path, steps, **options):
    frames = np.random.default_rng(0).integers(0, 256, (2, 256, 256), np.uint8)
    number = Array((), "int64")
    options |= {"extras": {"note": number}, "mutable": ["note"], "codec": "raw"}
    with pixring.Ring(Array((256, 256), "uint8"), number, capacity=1000, **options) as ring:
        writer = ring.vector_writer(2, "disabled")
        writer.reset(frames)
        for step in range(steps // 2):
            writer.step([0, 1], frames, [0, 0], note=[step, step])
        ring.save(path)


@pytest.mark.parametrize("mode", ["replay", "queue"])
def test_its_figures_are_those_of_the_ring_that_it_loads_as(tmp_path, mode):
    save(tmp_path / "saved", 100, mode=mode)
    info = cli_json("info", tmp_path / "saved")
    with pixring.Ring.load(tmp_path / "saved") as ring:
        loaded = cli_json("info", ring.name)
    for name in ("mode", "codec", "capacity", "steps", "written", "bytes_used", "block_bytes"):
        assert info[name] == loaded[name], name
    assert info["fields"][0]["encoding"] == "raw"
    sampled = loaded["fields"][0]["bytes_per_step"]
    assert info["fields"][0]["bytes_per_step"] == pytest.approx(sampled, rel=0.1)


def test_it_is_checked_without_being_held_in_memory(tmp_path):
    path = tmp_path / "saved"
    save(path, 1000)
    command = [sys.executable, "-S", "-c", PEAK, binary(), "info", path]
    output = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True).stdout
    assert "1,000 held" in output
    assert int(output.split()[-1]) * 1024 < path.stat().st_size / 2
    with path.open("r+b") as file:
        file.seek(path.stat().st_size // 2)
        file.write(b"damage")
    assert "damaged" in cli("info", path, status=1).stderr
