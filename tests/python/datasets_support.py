"""Helpers for the tests of pixring.datasets."""

import contextlib
import uuid
from pathlib import Path

import numpy as np
import pytest

import pixring

TINY = Path(__file__).parents[1] / "lerobot" / "tiny"
DEPTHS = TINY.with_name("depths")


def assert_same(got, wanted, name=""):
    """In nesting, shape, dtype and every bit."""
    if isinstance(wanted, dict):
        assert got.keys() == wanted.keys(), name
        for key in wanted:
            assert_same(got[key], wanted[key], f"{name}.{key}")
    elif isinstance(wanted, tuple):
        assert isinstance(got, tuple), name
        assert_same(dict(enumerate(got)), dict(enumerate(wanted)), name)
    else:
        np.testing.assert_array_equal(got, wanted, name, strict=True)


def as_lerobot(ring, batch):
    """A batch under the names that LeRobotDataset gives its items."""
    values = {f"observation.{key}": value for key, value in batch.obs.items()}
    values |= {name.removeprefix("dataset_"): batch[name] for name in ring.extras}
    values["task"] = np.array(ring.metadata["tasks"])[values["task_index"]]
    for key, value in (("action", "action"), ("next.reward", "reward")):
        if key in ring.metadata["info"]["features"]:
            values[key] = batch[value]
    # lerobot gives float64 values, and millimetres, as float32.
    return {k: v.astype(np.float32) if v.dtype in ("f8", "u2") else v for k, v in values.items()}


@contextlib.contextmanager
def refused(kind, pattern):
    """Gives the options of a ring that would outlive the test, if the failure left it."""
    name = f"test-{uuid.uuid4().hex}"
    with pytest.raises(kind, match=pattern):
        yield {"name": name, "keep": True}
    with pytest.raises(FileNotFoundError):
        pixring.Ring.open(name)
