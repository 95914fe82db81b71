import os
import signal
from pathlib import Path

import pytest
from support import FRAME, NUMBER

import pixring

# So that a helper's failed assertion shows its values, as a test's does.
pytest.register_assert_rewrite(*(path.stem for path in Path(__file__).parent.glob("*_support.py")))

os.environ.setdefault("OMP_NUM_THREADS", "1")

# A shell's background job ignores Ctrl-C, and so would every process that these tests send it to.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def make_ring():
    """Makes rings, by default small ones of small frames, and closes them after the test."""
    rings = []

    def make(observation_space=FRAME, action_space=NUMBER, **options):
        if "memory" not in options:
            options.setdefault("capacity", 1000)
        rings.append(pixring.Ring(observation_space, action_space, **options))
        return rings[-1]

    yield make
    for ring in rings:
        ring.close()
