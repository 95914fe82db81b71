"""A signal stops an import or an export, even where Python drops exceptions."""

import signal
import subprocess
import sys

import pytest
from datasets_support import TINY

from pixring.datasets import from_lerobot, to_minari

# The signal arrives inside a finaliser, at the first read or write of steps.
PROGRAM = """
import signal, sys, pixring
from pixring.datasets._command import main

class Finaliser:
    def __del__(self):
        signal.raise_signal({number})
        for _ in range(100): pass

def signalling(call):
    def first(*arguments, **options):
        Finaliser()
        return call(*arguments, **options)
    return first

signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)
pixring.Ring.episodes = signalling(pixring.Ring.episodes)
pixring.Ring.writer = signalling(pixring.Ring.writer)
{statement}
"""
COMMAND = "sys.argv[1:] = {!r}; sys.exit(main())".format
LOADED = "pixring.Ring.load('snapshot')"
CASES = {
    "export to Minari": (
        signal.SIGTERM,
        COMMAND(["export", "snapshot", "--to=minari", "-o", "./old-v0", "--force"]),
        143,
    ),
    "export a video": (
        signal.SIGHUP,
        COMMAND(["export", "snapshot", "--to=video", "-o", "old.mp4", "--force"]),
        129,
    ),
    "import": (signal.SIGINT, COMMAND(["import", str(TINY), "-o", "old.mp4", "--force"]), 130),
    "to_minari": (
        signal.SIGINT,
        f"pixring.datasets.to_minari({LOADED}, './old-v0', overwrite=True)",
        -signal.SIGINT,
    ),
    "from_minari": (
        signal.SIGTERM,
        "pixring.datasets.from_minari('./old-v0', path='half.ring', keep=True)",
        -signal.SIGTERM,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_signal_stops_the_work_and_nothing_is_replaced_or_left(tmp_path, case):
    with from_lerobot(TINY) as ring:
        ring.save(tmp_path / "snapshot")
    with from_lerobot(TINY, episodes=[0]) as ring:
        to_minari(ring, tmp_path / "old-v0")
    (tmp_path / "old.mp4").write_text("precious")

    def files():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    before, (number, statement, status) = files(), CASES[case]
    program = PROGRAM.format(number=int(number), statement=statement)
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True)
    assert done.returncode == status and b"Exception ignored" not in done.stderr, done.stderr
    assert files() == before
