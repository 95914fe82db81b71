"""Which steps are drawn, and how often."""

import numpy as np
import pytest
from scipy.stats import chisquare
from support import frame, play

from pixring import Array

CAPACITY = 400


def fill_unevenly(make_ring, **options):
    """Wrapped three times by a fast stream of still frames, a middling one, and slow noise."""
    ring = make_ring(Array((32, 32), "uint8"), capacity=CAPACITY, **options)
    rng = np.random.default_rng(0)
    writers = [ring.writer() for _ in range(3)]
    for writer in writers:
        writer.reset(np.zeros((32, 32), np.uint8))
    for which in rng.choice(3, 3 * CAPACITY + 17, p=[0.8, 0.17, 0.03]):
        image = rng.integers(0, 256, (32, 32), np.uint8)
        image[which * 16 :] = 0
        writers[which].step(0, image, 0)
    written = ring.stats()["written"]
    ring._writers = writers  # closing them would end their episodes
    return ring, np.arange(written - CAPACITY, written)


def draw(loader, held, batches=40):
    index = np.concatenate([next(loader).index.reshape(1000, -1)[:, 0] for _ in range(batches)])
    return np.bincount(index - held[0], minlength=len(held))


def assert_proportional(counts, chances):
    assert not counts[chances == 0].any()
    counts, chances = counts[chances > 0], chances[chances > 0]
    assert chisquare(counts, chances / chances.sum() * counts.sum()).pvalue > 1e-3


def can_start(ring, held, length):
    streams = ring.gather(held, fields=["stream"]).stream
    return np.array([(streams[i:] == streams[i]).sum() >= length for i in range(len(held))])


@pytest.mark.parametrize("n_step", [1, 5])
@pytest.mark.parametrize("codec", ["delta", "zstd"])
def test_transitions_are_uniform_over_unequal_streams(make_ring, codec, n_step):
    ring, held = fill_unevenly(make_ring, codec=codec)
    counts = draw(ring.transitions(1000, n_step, fields=["index"], seed=1), held)
    assert_proportional(counts, can_start(ring, held, n_step) * 1.0)


@pytest.mark.parametrize("prioritized", [False, True])
def test_sequences_are_drawn_by_their_first_step(make_ring, prioritized):
    ring, held = fill_unevenly(make_ring)
    priorities = np.random.default_rng(1).uniform(0.2, 5, len(held))
    ring.update_priorities(held, priorities)
    loader = ring.sequences(1000, 4, prioritized=prioritized, fields=["index"], seed=2)
    chances = (priorities + 1e-6) ** (0.6 * prioritized) * can_start(ring, held, 4)
    assert_proportional(draw(loader, held), chances)


@pytest.mark.parametrize("alpha", [0.6, 1.0])
def test_prioritized_transitions_follow_updates(make_ring, alpha):
    ring, held = fill_unevenly(make_ring)
    loader = ring.transitions(1000, prioritized=True, alpha=alpha, fields=["index"], seed=3)
    for seed in range(2):
        priorities = np.random.default_rng(seed).uniform(0.2, 5, len(held))
        ring.update_priorities(held, priorities)
        assert_proportional(draw(loader, held), (priorities + 1e-6) ** alpha)


def test_beta_can_be_annealed(make_ring):
    ring = make_ring()
    ring.update_priorities(play(ring.writer(), range(3)), [1, 4])
    loader = ring.transitions(64, prioritized=True, alpha=1, beta=0.5, seed=0)
    assert (loader.beta, next(loader).weight.min()) == (0.5, pytest.approx(0.5, rel=1e-4))
    loader.beta = 1
    assert (loader.beta, next(loader).weight.min()) == (1, pytest.approx(0.25, rel=1e-4))


def test_a_new_step_gets_the_largest_priority_held(make_ring):
    ring = make_ring()
    writer = ring.writer()
    play(writer, range(3))
    ring.update_priorities([0, -1, 1, 1], [8, 3, 2, 0.5])
    writer.step(0, frame(3), 0)
    writer.step(0, frame(4), 0, priority=0.25)
    assert ring.priorities([[0, 1], [2, 3]]).tolist() == [[8, 0.5], [8, 0.25]]


@pytest.mark.filterwarnings("ignore:.*io_uring:RuntimeWarning")
def test_a_seed_gives_the_same_batches_for_any_threads_feed_and_codec(make_ring):
    batches = []
    for codec, feed, threads in [("raw", "map", 1), ("delta", "uring", 2), ("zstd", "pread", 5)]:
        ring, _ = fill_unevenly(make_ring, codec=codec)
        loader = ring.transitions(64, 3, seed=9, shift=3, feed=feed, threads=threads, prefetch=0)
        batches.append([dict(next(loader)) for _ in range(3)])
    np.testing.assert_equal(batches[1], batches[0])
    np.testing.assert_equal(batches[2], batches[0])
    assert batches[0][0]["index"].tolist() != batches[0][1]["index"].tolist()


def test_shifts_cover_their_range_and_a_seeded_gather_repeats_itself(make_ring):
    ring = make_ring()
    writer = ring.writer()
    dot = frame(0)
    dot[8, 8] = 255
    writer.reset(dot)
    index = [writer.step(0, dot, 0)] * 2000
    batch = ring.gather(index, shift=2, seed=4)
    places = batch.obs.reshape(2000, -1).argmax(1)
    assert set(places) == {16 * y + x for y in range(6, 11) for x in range(6, 11)}
    assert chisquare(np.unique(places, return_counts=True)[1]).pvalue > 1e-3
    assert not np.array_equal(batch.obs, batch.next_obs)
    np.testing.assert_equal(dict(ring.gather(index, shift=2, seed=4)), dict(batch))
    assert not np.array_equal(ring.gather(index, shift=2).obs, ring.gather(index, shift=2).obs)
