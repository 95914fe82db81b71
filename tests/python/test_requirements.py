"""A library that is too old is named, with the version that is needed."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from pixring._adapter import OLDEST

PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]


def test_the_versions_that_are_checked_are_those_that_pip_is_told():
    declared = {
        extra: {
            each.name: bound.version
            for each in map(Requirement, lines)
            for bound in each.specifier
            if bound.operator == ">="
        }
        for extra, lines in PROJECT["optional-dependencies"].items()
        if extra != "test"
    }
    assert declared == OLDEST


@pytest.mark.parametrize(
    ("user", "package", "version", "oldest"),
    [
        ("gymnasium", "gymnasium", "0.29.1", "1.1"),
        ("sb3", "stable-baselines3", "2.3.2", "2.7"),
        ("torchrl", "torchrl", "0.13.0", "0.13.1"),
        ("ray", "ray", "2.9.0.dev0", "2.30"),
        ("datasets.from_minari", "minari", "0.4.3", "0.5.4"),
        ("datasets.from_lerobot", "av", "14.0.0", "15"),
    ],
)
def test_an_old_library_is_named_with_the_version_needed(tmp_path, user, package, version, oldest):
    record = tmp_path / f"{package.replace('-', '_')}-{version}.dist-info"
    record.mkdir()
    (record / "METADATA").write_text(f"Name: {package}\nVersion: {version}\n")
    env = os.environ | {"PYTHONPATH": f"{tmp_path}:{os.environ.get('PYTHONPATH', '')}"}
    command = [sys.executable, "-c", f"import pixring; pixring.{user}"]
    said = subprocess.run(command, env=env, capture_output=True, text=True).stderr
    assert f"pixring.{user} needs {package} {oldest} or newer, and this is {version}. Run" in said
