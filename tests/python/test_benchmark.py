"""The benchmark's harness, on a few tiny cases."""

import importlib
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
TINY = "--shrink", "100", "--rounds", "1"


@pytest.fixture
def load(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module


def test_a_run_reports_the_worst_ratio_first_and_fills_a_page(load, tmp_path):
    cases = "Vectors: (Sample 256|Write a step|Vector write of 16 envs)$", "fewest steps held"
    path = os.pathsep.join([*map(os.path.abspath, sys.path), str(ROOT / "benchmarks")])
    command = [sys.executable, "-m", "harness", *TINY, "--out", tmp_path / "out.json", *cases]
    done = subprocess.run(
        command, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True, timeout=100
    )
    assert done.returncode == 0, done.stdout + done.stderr
    ratios = [float(each) for each in re.findall(r"(?:a second|steps) \| ([\d.]+)", done.stdout)]
    assert len(ratios) == 4 and ratios == sorted(ratios)

    run = json.loads((tmp_path / "out.json").read_text())
    place = "<!-- benchmark ratios: ^Vectors -->\n"
    page = load("harness.page").filled(f"Before\n{place}stale\n<!-- end -->\nAfter", run)
    assert re.fullmatch(rf"Before\n{re.escape(place)}\n(\|.*\n){{5}}\n<!-- end -->\nAfter", page)
    assert re.search(r"\| Sample 256 \| [\d.]+[kM] \| NumPy [\d.]+[kM] \|", page)


def test_a_side_that_fails_is_reported_and_has_no_figure(load, tmp_path):
    table, processes = load("harness.table"), load("harness.processes")
    arrays = table.Entry("arrays", "arrays:Arrays", {"frames": "vectors", "steps": 100})
    absent = table.Entry("absent", "no_such_peer:Buffer")
    case = table.Case("Test: case", [arrays("sample", batch=4)], [absent("sample", batch=4)])
    with (tmp_path / "log").open("w") as log:
        sides = processes.Sides(log)
        try:
            result = load("harness.measure").measure(case, sides, 1) | {"left_out": []}
        finally:
            sides.close()
    assert list(result["values"]) == ["arrays"] and result["ratio"] is None
    assert "absent {'batch': 4}: ModuleNotFoundError" in load("harness.report").markdown([result])


def test_a_sample_that_differs_from_the_recording_is_refused(load):
    recording = load("sides.recordings").load("noise")
    numbers, obs, action, next_obs, *_ = recording.columns([5, 9])
    recording.check((numbers, obs, action, next_obs))
    next_obs[1, 3, 0, 0] ^= 1
    with pytest.raises(AssertionError, match="next_obs differs from the recording by 1"):
        recording.check((numbers, obs, action, next_obs))


def test_every_case_has_one_place_in_the_manual(load):
    page = load("harness.page")
    for case in load("harness.cases").CASES:
        places = page.places_of(case.name, page.MAIN) or page.places_of(case.name, page.OTHERS)
        assert places == 1, case.name
