"""A snapshot loaded with other settings has the newest of its steps, exactly, at their indices."""

import numpy as np
import pytest
from released_support import assert_same, unpack
from support import FRAME, play

import pixring

CAMERA = pixring.Array((24, 24, 3), "uint8")
SPACE = {"front": CAMERA, "wrist": CAMERA, "state": pixring.Array((3,), "float32")}

pytestmark = pytest.mark.filterwarnings("ignore:.*ran out of memory:RuntimeWarning")


def observe(rng):
    images = rng.integers(256, size=(2, *CAMERA.shape), dtype=np.uint8)
    return {"front": images[0], "wrist": images[1], "state": rng.random(3, np.float32)}


def fill(ring, steps, seed=0):
    """Writers of unequal speed, some short-lived, whose episodes end in every way."""
    rng = np.random.default_rng(seed)
    writers, running = [ring.writer(0) for _ in range(4)], set()
    for _ in range(steps):
        which = min(rng.geometric(0.4) - 1, 3)
        if rng.random() < (0.3 if which == 0 else 0.01):
            writers[which].close()
            writers[which] = ring.writer(0)
        writer = writers[which]
        if writer.stream not in running or rng.random() < 0.02:
            writer.reset(observe(rng))
            running.add(writer.stream)
        ends = rng.random(2) < 0.02
        ring.version = int(rng.integers(9))
        writer.step(rng.integers(99), observe(rng), rng.normal(), *ends, priority=rng.random())
        if ends.any():
            running.remove(writer.stream)


@pytest.fixture
def saved(make_ring, tmp_path):
    """A ring that has wrapped, and its snapshot."""
    ring = make_ring(SPACE, capacity=500, streams=4)
    fill(ring, 800)
    ring.save(tmp_path / "saved")
    return ring, tmp_path / "saved"


def newest(ring, count):
    written = ring.stats()["written"]
    return np.arange(written - count, written)


def assert_holds_the_newest(loaded, ring):
    index = newest(ring, len(loaded))
    assert loaded.stats()["written"] == ring.stats()["written"]
    assert loaded.stats()["episode_return"] is None
    assert_same(vars(loaded.gather(index, n_step=3)), vars(ring.gather(index, n_step=3)))
    np.testing.assert_array_equal(loaded.priorities(index), ring.priorities(index))


@pytest.mark.parametrize(
    ("settings", "held"),
    [
        ({"capacity": 1}, 1),
        ({"capacity": 137}, 137),
        ({"capacity": 5000}, 500),
        ({"capacity": None, "memory": "8MiB"}, 500),
        ({"codec": "raw"}, 500),
        ({"codec": {"wrist": "zstd"}}, 500),
    ],
)
def test_the_newest_steps_keep_their_indices_and_values(saved, settings, held):
    ring, path = saved
    with pixring.Ring.load(path, **settings) as loaded:
        assert len(loaded) == held
        assert_holds_the_newest(loaded, ring)
        assert loaded.stats()["episodes"] == ring.stats()["episodes"]
        with loaded.writer() as writer:
            assert writer.stream > ring.gather(newest(ring, 500)).stream.max()
            writer.reset(observe(np.random.default_rng()))
            assert writer.step(0, observe(np.random.default_rng()), 0) == 800


def test_less_memory_keeps_about_as_many_steps_as_writing_would(saved, make_ring):
    ring, path = saved
    direct = make_ring(SPACE, capacity=500, memory="1MiB")
    fill(direct, 800)
    with pytest.warns(RuntimeWarning, match="ran out of memory") as warned:
        loaded = pixring.Ring.load(path, memory="1MiB")
    with loaded:
        assert f"about {len(loaded)} steps" in str(warned[0].message)
        assert 0.8 * len(direct) < len(loaded) < 500
        assert loaded.stats()["bytes_reserved"] <= 1 << 20
        assert_holds_the_newest(loaded, ring)


def test_a_stream_that_opened_early_and_wrote_late_stays_whole_over_loads(make_ring, tmp_path):
    ring = make_ring(codec="raw", capacity=4000)
    first, late = ring.writer(), ring.writer()
    play(first, range(3))
    first.close()
    with ring.writer() as in_its_block:
        play(in_its_block, range(3))
    episode = play(late, range(3001), terminated=True)
    for capacity in (3002, 4000):  # the first drops the stream that began the shared block
        ring.save(tmp_path / "snapshot")
        ring.close()
        ring = pixring.Ring.load(tmp_path / "snapshot", capacity=capacity)
    with ring:
        assert [batch.index.tolist() for batch in ring.episodes()] == [[2, 3], episode]


def test_a_reloaded_ring_can_be_saved_and_reloaded(saved, tmp_path):
    ring, path = saved
    with pixring.Ring.load(path, capacity=300) as loaded:
        loaded.save(tmp_path / "again")
    for settings in ({}, {"capacity": 200}):
        with pixring.Ring.load(tmp_path / "again", **settings) as loaded:
            assert len(loaded) == settings.get("capacity", 300)
            assert_holds_the_newest(loaded, ring)


@pytest.mark.parametrize("case", ["capacity.snapshot", "memory.snapshot"])
def test_a_snapshot_of_version_0_1_loads_with_other_settings(case, tmp_path):
    path = unpack(case, tmp_path) / case
    with pixring.Ring.load(path) as ring, pixring.Ring.load(path, capacity=20) as loaded:
        assert len(loaded) == 20
        assert_holds_the_newest(loaded, ring)


def test_a_queue_keeps_every_unreleased_step_or_is_refused(make_ring, tmp_path):
    queue = make_ring(SPACE, capacity=400, mode="queue", streams=4)
    fill(queue, 300)
    with queue.rollouts(2, 8) as loader:
        next(loader)
    queue.save(tmp_path / "queue")

    def drain(**settings):
        with pixring.Ring.load(tmp_path / "queue", **settings) as ring:
            assert len(ring) == len(queue)
            ring.shutdown()
            return [vars(batch) for batch in ring.rollouts(1, 5)]

    for got, expected in zip(drain(codec="zstd", capacity=len(queue)), drain(), strict=True):
        assert_same(got, expected)
    for settings in ({"capacity": len(queue) - 1}, {"memory": "600KiB"}):
        with pytest.raises(pixring.Full, match="a queue drops none"):
            pixring.Ring.load(tmp_path / "queue", **settings)


@pytest.mark.parametrize(
    ("settings", "error", "words"),
    [
        ({"capacity": None}, ValueError, "needs a size"),
        ({"capacity": 0}, ValueError, "capacity"),
        ({"memory": 100}, ValueError, "too little memory"),
        ({"codec": "png"}, ValueError, "codec"),
        ({"codec": {"back": "raw"}}, ValueError, "back"),
        ({"mode": "queue"}, TypeError, "not a setting of a load"),
        ({"replay_ratio": -1}, ValueError, "replay_ratio"),
    ],
)
def test_bad_settings_are_refused(make_ring, tmp_path, settings, error, words):
    make_ring(SPACE).save(tmp_path / "empty")
    with pytest.raises(error, match=words):
        pixring.Ring.load(tmp_path / "empty", **settings)


@pytest.mark.parametrize("settings", [{}, {"capacity": 50}])
def test_a_loaded_ring_gives_new_steps_the_largest_priority_held(make_ring, tmp_path, settings):
    ring = make_ring(capacity=100)
    ring.update_priorities(play(ring.writer(), range(101)), np.full(100, 0.25))
    ring.save(tmp_path / "snapshot")
    with pixring.Ring.load(tmp_path / "snapshot", **settings) as loaded:
        assert loaded.priorities(play(loaded.writer(), range(2))).tolist() == [0.25]


def test_damage_is_found_and_leaves_no_ring(saved):
    _, path = saved
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
    with pytest.raises(pixring.Corrupt, match="checksum"):
        pixring.Ring.load(path, capacity=10)


def test_a_snapshot_taken_under_a_ratio_is_sampled_freely_without_one(make_ring, tmp_path):
    ring = make_ring(FRAME, replay_ratio=1)
    play(ring.writer(), range(20))
    ring.save(tmp_path / "limited")
    with pixring.Ring.load(tmp_path / "limited", capacity=10) as loaded:
        assert loaded.replay_ratio == 1
    for settings in ({}, {"capacity": 10}):
        with pixring.Ring.load(tmp_path / "limited", replay_ratio=None, **settings) as loaded:
            loader = loaded.transitions(8, timeout=0)
            assert sum(len(next(loader)) for _ in range(100)) == 800
