"""However an array lies in memory, and whatever its size, its values are what a writer stores."""

import sys

import numpy as np
import pytest

import pixring

VALUES = np.arange(12, dtype=np.float32).reshape(3, 4)


def misaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


LAYOUTS = {
    "plain": np.copy,
    "read-only": lambda array: np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape),
    "by columns": np.asfortranarray,
    "strided": lambda array: array.repeat(2, axis=1)[:, ::2],
    "reversed": lambda array: array[::-1].copy()[::-1],
    "misaligned": misaligned,
    "swapped": lambda array: array.astype(array.dtype.newbyteorder()),
    "integers as wide": lambda array: array.astype(np.int32),
    "subclass": lambda array: array.view(np.recarray),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_array_is_stored_by_its_values_and_let_go(make_ring, layout):
    ring, obs = make_ring(pixring.Array((3, 4), "float32")), LAYOUTS[layout](VALUES)
    references = sys.getrefcount(obs)
    with ring.writer() as writer:
        index = writer.add(obs, 0, 0, obs)
    assert sys.getrefcount(obs) == references
    batch = ring.gather([index])
    assert batch.obs[0].tolist() == batch.next_obs[0].tolist() == VALUES.tolist()


def test_the_right_bytes_in_another_shape_are_refused(make_ring):
    ring = make_ring(pixring.Array((4, 3), "float32"))
    with ring.writer() as writer, pytest.raises(ValueError, match="shape"):
        writer.reset(VALUES)


@pytest.mark.parametrize("side", [9, 520])
@pytest.mark.parametrize("stack", [1, 3])
def test_frames_within_and_past_the_cache_come_back_across_blocks(make_ring, side, stack):
    frames = np.random.default_rng(0).integers(256, size=(40, side, side), dtype=np.uint8)
    stacks = np.stack([frames[at : at + stack] for at in range(36)])
    ring = make_ring(pixring.Array(stacks.shape[1:], "uint8"), frame_stack=stack, memory="64MiB")
    with ring.writer() as writer:
        writer.reset(stacks[0])
        batch = ring.gather([writer.step(0, obs, 0) for obs in stacks[1:]])
    assert np.array_equal(batch.obs, stacks[:-1])
    assert np.array_equal(batch.next_obs, stacks[1:])
