"""Back-pressure: queue mode and the replay ratio."""

import contextlib
import time

import numpy as np
import pytest
from support import frame, in_thread, numbers, open_relay, play, wait_until

import pixring


def collect(writer, count, pause=0.0):
    """Episodes of seven steps, until `count` or a shutdown. Returns the indices."""
    index = []
    with writer, contextlib.suppress(pixring.Closed):
        for i in range(count):
            if i % 7 == 0:
                writer.reset(frame(i))
            index.append(writer.step(i, frame(i + 1), 0, i % 7 == 6))
            if pause:
                time.sleep(pause)
    return index


@pytest.mark.parametrize("read", ["rollouts", "episodes"])
def test_very_unequal_streams_neither_deadlock_nor_lose_a_step(make_ring, read):
    ring = make_ring(mode="queue", capacity=64)
    counts = {ring.writer(): load for load in [(20_000, 0), (300, 0.001), (9, 0.04), (1, 0)]}
    collectors = [in_thread(collect, writer, *load) for writer, load in counts.items()]
    in_thread(lambda: ([collector.exception() for collector in collectors], ring.shutdown()))
    seen = {writer.stream: [] for writer in counts}
    for batch in ring.rollouts(4, 8) if read == "rollouts" else ring.episodes():
        real = batch.mask
        assert numbers(batch.obs[real]) == (batch.action[real] % 256).tolist()
        for stream, action in zip(batch.stream[real], batch.action[real], strict=True):
            seen[stream].append(action)
    for writer, (count, _) in counts.items():
        assert seen[writer.stream] == list(range(count))


def test_a_full_queue_holds_writers_back_until_the_next_batch_is_asked_for(make_ring):
    ring = make_ring(mode="queue", capacity=8)
    writer = ring.writer(timeout=0.01)
    play(writer, range(9))
    loader = ring.rollouts(1, 4)
    next(loader)
    with pytest.raises(TimeoutError):
        writer.step(8, frame(9), 0)
    next(loader)
    assert writer.step(8, frame(9), 0) == 8


def test_manual_release_holds_steps_for_minibatches(make_ring):
    ring = make_ring(mode="queue")
    play(ring.writer(), range(13))
    loader = ring.rollouts(1, 4, release="manual", fields=["index"])
    index = np.concatenate([next(loader).index for _ in range(3)])
    assert numbers(ring.gather(index[::-1]).obs) == index[::-1].tolist()
    loader.release()
    assert len(ring) == 0
    with pytest.raises(IndexError):
        ring.gather(index)


def test_flush_delivers_a_short_masked_run_and_the_episode_goes_on(make_ring):
    ring = make_ring(mode="queue")
    writer = ring.writer()
    loader = ring.rollouts(1, 4, timeout=0.01)
    play(writer, [1, 2, 3])
    with pytest.raises(TimeoutError):
        next(loader)
    writer.flush()
    batch = next(loader)
    assert batch.mask.tolist() == [[True, True, False, False]]
    assert batch.index.tolist() == [[0, 1, -1, -1]]
    assert (numbers(batch.obs), numbers(batch.last_obs)) == ([[1, 2, 0, 0]], [3])
    assert not batch.last.any()
    for number in range(4, 8):
        writer.step(0, frame(number), 0)
    batch = next(loader)
    assert numbers(batch.obs) == [[3, 4, 5, 6]] and not batch.first.any()


def test_per_stream_waits_for_every_stream_and_keeps_their_order(make_ring):
    ring = make_ring(mode="queue")
    writers = [ring.writer() for _ in range(3)]
    loader = ring.rollouts(3, 2, per_stream=True, timeout=0.01)
    play(writers[2], range(20, 27))
    play(writers[0], range(3))
    with pytest.raises(TimeoutError):
        next(loader)
    play(writers[1], [10, 11])
    writers[1].flush()
    batch = next(loader)
    assert numbers(batch.obs) == [[0, 1], [10, 0], [20, 21]]
    assert batch.stream[:, 0].tolist() == [writer.stream for writer in writers]


def test_an_episode_has_one_leading_axis_and_a_bare_last_observation(make_ring):
    ring = make_ring(mode="queue")
    play(ring.writer(), range(6), truncated=True)
    episode = next(ring.episodes(gamma=0.5))
    assert (numbers(episode.obs), numbers(episode.last_obs)) == ([0, 1, 2, 3, 4], 5)
    assert len(episode) == 5 and episode.discount.tolist() == [0.5] * 5


def test_an_episode_longer_than_the_queue_raises_full(make_ring):
    ring = make_ring(mode="queue", capacity=16)
    collector = in_thread(lambda: play(ring.writer(), range(100)))
    with pytest.raises(pixring.Full, match="capacity"):
        next(ring.episodes(timeout=20))
    ring.shutdown()
    assert isinstance(collector.exception(20), pixring.Closed)


def test_a_queue_has_one_consumer_at_a_time(make_ring):
    ring = make_ring(mode="queue")
    with ring.episodes(), pytest.raises(OSError, match="consumer"):
        ring.rollouts(1, 2)
    ring.rollouts(1, 2).close()


def test_a_batch_that_found_no_memory_is_offered_again(make_ring, monkeypatch):
    ring = make_ring(mode="queue")
    play(ring.writer(), range(5))
    loader = ring.rollouts(1, 2)

    def fail(*arguments):
        raise MemoryError

    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(np, "empty", fail)
        next(loader)
    assert [next(loader).index.tolist() for _ in range(2)] == [[[0, 1]], [[2, 3]]]


@pytest.mark.parametrize("slow", ["writer", "learner"])
def test_the_replay_ratio_holds_whichever_side_is_faster(make_ring, slow):
    ring = make_ring(capacity=100_000, replay_ratio=8)
    loader = ring.transitions(32, min_steps=50, timeout=20)
    collector = in_thread(lambda: collect(ring.writer(), 10**9, 1e-4 if slow == "writer" else 0))
    for _ in range(600):
        next(loader)
        if slow == "learner":
            time.sleep(2e-4)
    ring.shutdown()
    assert 600 * 32 / (len(collector.result(20)) - 50) == pytest.approx(8, rel=0.15)


def test_a_rate_limit_that_only_this_thread_could_lift_raises(make_ring):
    ring = make_ring(capacity=100_000, replay_ratio=1)
    writer, loader = ring.writer(), ring.transitions(8, min_steps=10)
    play(writer, range(11))
    with pytest.raises(pixring.Deadlock):
        for _ in range(100_000):
            next(loader)
    with pytest.raises(pixring.Deadlock):
        play(writer, range(100_000))
    assert next(loader).index.shape == (8,)


def test_shutdown_wakes_a_blocked_writer_and_resume_undoes_it(make_ring):
    ring = make_ring(mode="queue", capacity=4)
    collector = in_thread(lambda: collect(ring.writer(), 100))
    wait_until(lambda: ring.stats()["writers_waiting"])
    assert [stream["waiting"] for stream in ring.streams()] == [True]
    ring.shutdown()
    assert collector.result(20) == [0, 1, 2, 3]
    with ring.rollouts(1, 3) as loader:
        assert [batch.mask.sum() for batch in loader] == [3, 1]
    ring.resume()
    assert play(ring.writer(), range(2)) == [4]


def test_packets_carry_steps_from_one_ring_to_another(make_ring):
    target = make_ring({"a.b": (make_ring().observation_space,)})
    source = make_ring(target.observation_space, mode="queue", capacity=100)
    exporter, importer = open_relay(source, target)
    with exporter, importer:
        writer = source.writer()
        writer.reset({"a.b": (frame(0),)})
        for number in range(1, 4):
            writer.step(0, {"a.b": (frame(number),)}, 0)
        packet = exporter.next()
        assert importer.write(packet) == 3
        with pytest.raises(pixring.Corrupt):
            importer.write(packet[:-3])
        source.shutdown()
        assert exporter.next() is None
    assert numbers(target.gather([0, 1, 2]).next_obs["a.b"][0]) == [1, 2, 3]
