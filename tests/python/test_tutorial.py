"""The tutorial's files and commands, exactly as its page gives them."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

PAGE = (Path(__file__).parents[2] / "docs/tutorial.md").read_text()


def progress(printed):
    """Steps held and catches, before and after."""
    lines = re.findall(r"^(?:before|after): (\d+) steps, (\d+) catches", printed, re.MULTILINE)
    return [tuple(map(int, line)) for line in lines]


@pytest.mark.timeout(600)
def test_the_tutorial_learns_shows_its_ring_and_resumes(tmp_path):
    for name, code in re.findall(r"as `(\S+)`:\n\n```python\n(.*?)```", PAGE, re.DOTALL):
        (tmp_path / name).write_text(code)
    programs = os.environ.get("PIXRING_LAUNCHER", sys.executable), sys.executable
    path = os.pathsep.join([*(os.path.dirname(each) for each in programs), os.environ["PATH"]])

    def run(command):
        env = os.environ | {"PATH": path}
        done = subprocess.run(
            command, shell=True, cwd=tmp_path, env=env, capture_output=True, text=True, check=False
        )
        assert done.returncode == 0 and "Warning" not in done.stderr, done.stderr
        return done.stdout

    commands = "".join(re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL)).splitlines()
    first, info, _, second = map(run, commands)

    (no_steps, _), (steps, catches) = progress(first)
    assert (no_steps, catches) == (0, 100)
    assert 0.4 < float(re.search(r"return (\S+),", first)[1]) < 1

    assert str(steps) in info.replace(",", "")
    assert np.unique(Image.open(tmp_path / "catch.png")).tolist() == [0, 128, 255]

    resumed, (more_steps, catches_again) = progress(second)
    assert resumed == (steps, catches)
    assert more_steps > 1.5 * steps and catches_again == 100
