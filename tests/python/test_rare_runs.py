"""Where whole runs are rare, a loader lists them. That must not change what a seed draws."""

import zlib

import numpy as np
import pytest

import pixring
from pixring import Array

ENVS = 8
READS = {
    "sequences": lambda ring: ring.sequences(256, 24, pad=False, seed=1, prefetch=0),
    "offsets": lambda ring: ring.transitions(
        256, offsets={"obs": [-24, 0]}, edge="inside", seed=1, prefetch=0
    ),
}

# Recorded with pixring 0.2.
RELEASED = {"sequences": 517849906, "offsets": 1872057019}


def checksum_of_draws(read):
    number, envs = Array((), "int64"), np.arange(ENVS)
    with pixring.Ring(number, number, capacity=2000, streams=ENVS) as ring:
        writer = ring.vector_writer(ENVS, "same_step", final_obs="repeat")
        writer.reset(envs)

        def write(times):
            for time in times:
                # The first env has the only long episodes, and the oldest is partly evicted.
                is_long = (envs == 0) & (time % 200 in range(36, 64))
                writer.step(envs, envs, envs, ((time + envs) % 7 == 0) & ~is_long, envs < 0, {})

        write(range(290))
        loader, checksum = READS[read](ring), 0
        for time in range(290, 293):
            for _ in range(4):
                checksum = zlib.crc32(next(loader).index.tobytes(), checksum)
            write([time])
        return checksum


@pytest.mark.parametrize("read", READS)
def test_a_seed_draws_the_rare_runs_that_it_drew_in_the_last_release(read):
    assert checksum_of_draws(read) == RELEASED[read]
