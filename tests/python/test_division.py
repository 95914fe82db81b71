"""With `memory`, a replay ring divides its room between frames and mutable fields as it fills."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pixring
from pixring import Array

NOISE = np.random.default_rng(0).integers(0, 256, (50, 64, 64, 3), np.uint8)
BLANK = NOISE * 0


def make_ring(memory="32MiB", mutable=("latent",), **options):
    frame, extras = Array((64, 64, 3), "uint8"), {"latent": Array(1024, "float32")}
    action = Array((), "int64")
    return pixring.Ring(frame, action, memory=memory, extras=extras, mutable=mutable, **options)


def write(ring, steps, frames=NOISE):
    """Each step's frame and latent follow from its action."""
    with ring.writer() as writer:
        writer.reset(frames[0])
        for action in range(1, steps + 1):
            writer.step(action, frames[action % 50], 0.0, latent=np.full(1024, action, "f"))


def check(ring, frames=NOISE, sign=1):
    index = ring.indices()
    assert len(index) == len(ring)
    for part in np.array_split(index, 20):
        batch = ring.gather(part, fields=["next_obs", "action", "latent"])
        assert (batch.latent == sign * batch.action[:, None]).all()
        assert (batch.next_obs == frames[batch.action % 50]).all()


@pytest.mark.parametrize("codec", ["delta", "raw"])
def test_a_wide_extra_beside_noisy_frames_holds_nearly_as_many_steps_if_it_is_mutable(codec):
    held = []
    for mutable in ([], ["latent"]):
        with make_ring("128MiB", mutable, codec=codec) as ring:
            write(ring, 10_000)
            held.append(len(ring))
    assert held[1] > 0.9 * held[0]


def test_frames_that_compress_well_get_every_cell():
    with make_ring() as ring:
        write(ring, 5000, BLANK)
        assert len(ring) == ring.capacity > 4000
        check(ring, BLANK)


@pytest.mark.parametrize("on_disk", [False, True])
def test_the_division_survives_laps_updates_and_loads(tmp_path, on_disk):
    with make_ring(path=tmp_path / "ring" if on_disk else None) as ring:
        write(ring, 5000)
        assert ring.stats()["bytes_reserved"] <= 32 << 20
        check(ring)
        ring.save(tmp_path / "saved")
        index = ring.indices()
        ring.update(index, latent=np.tile(-1 - index[:, None], 1024))
        check(ring, sign=-1)
    if on_disk:
        with pixring.Ring.open(path=tmp_path / "ring") as kept:
            check(kept, sign=-1)
    for memory in (None, 16, 64):
        settings = {"memory": memory << 20} if memory else {}
        with pixring.Ring.load(tmp_path / "saved", **settings) as loaded:
            assert memory == 16 or loaded.indices().tolist() == index.tolist()
            assert loaded.indices().tolist() == index[-len(loaded) :].tolist()
            check(loaded)
            write(loaded, 5000)
            check(loaded)
            assert len(loaded) > 0.9 * len(index) * (memory or 32) / 32


def test_a_ring_that_is_saved_early_is_divided_later(tmp_path):
    with make_ring() as ring:
        write(ring, 100)
        ring.save(tmp_path / "saved")
        write(ring, 3000)
        noisy = len(ring)
    for frames, least in ((NOISE, 0.95 * noisy), (BLANK, 4000)):
        with pixring.Ring.load(tmp_path / "saved") as loaded:
            write(loaded, 5000, frames)
            assert len(loaded) > least
            check(loaded, frames)


def test_frames_that_shrink_later_evict_by_the_cells_that_are_left(tmp_path):
    with make_ring() as ring:
        write(ring, 3000)
        noisy = len(ring)
        by_priority = ring.transitions(256, prioritized=True, fields=["action", "latent"])
        next(by_priority)
        write(ring, 5000, BLANK)
        assert 1.1 * noisy < len(ring) < ring.capacity
        check(ring, BLANK)
        batch = next(by_priority)
        assert (batch.latent == batch.action[:, None]).all()
        ring.update([ring.indices()[0] - 1], latent=np.zeros((1, 1024), "f"))
        ring.save(tmp_path / "saved")
        with pixring.Ring.load(tmp_path / "saved") as loaded:
            assert len(loaded) == len(ring)
            check(loaded, BLANK)


def test_writers_that_race_to_fill_the_ring_keep_cells_and_blocks_apart():
    for _ in range(10):
        with make_ring("8MiB", streams=4) as ring, ThreadPoolExecutor(4) as threads:
            list(threads.map(write, [ring] * 4, [200] * 4))
            check(ring)
