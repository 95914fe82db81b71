"""Shared by the tests of what version 0.1 released. See tests/released/README.md."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

RELEASED = Path(__file__).parents[1] / "released"
sys.path.append(str(RELEASED))

import archives  # noqa: E402
import packets  # noqa: E402, F401
import story  # noqa: E402
from seeded import leaves  # noqa: E402


def unpack(name, folder):
    return archives.unpack(archives.GOLDEN / f"{name}.tar.gz", folder)


def replaced(data, old, new):
    """A pickle with other text of the same length, which leaves its framing as it is."""
    assert len(old) == len(new)
    return data.replace(old.encode(), new.encode())


@pytest.fixture
def directory():
    """In place of the directory= in golden pickles, and with a name as long."""
    with tempfile.TemporaryDirectory(prefix="pixring-golden-", dir="/tmp") as folder:
        yield folder


def assert_same(got, wanted, where=""):
    got, wanted = leaves(got), leaves(wanted)
    assert got.keys() == wanted.keys(), where
    for path, leaf in wanted.items():
        assert (got[path].dtype, got[path].shape) == (leaf.dtype, leaf.shape), (where, path)
        assert got[path].tobytes() == leaf.tobytes(), (where, path)


def take(nest, position):
    if isinstance(nest, dict):
        return {key: take(item, position) for key, item in nest.items()}
    if isinstance(nest, tuple):
        return tuple(take(item, position) for item in nest)
    return np.asarray(nest)[position]


def assert_step(batch, position, env, time, breaks=()):
    """One position of a batch is that step of the story. `breaks` are the times at which its
    stream was closed and another went on, which also start and end an episode."""
    step = story.step(env, time)
    step["last"] = step["terminated"] | step["truncated"] | (time + 1 in breaks)
    step["first"] |= time in breaks
    row = {name: take(batch[name], position) for name in step}
    assert_same(row, step, f"environment {env} at time {time}")
    assert take(batch.version, position) == story.version(time)
