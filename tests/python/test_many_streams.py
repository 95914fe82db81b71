"""Queues with so many streams that a batch does not look at them all."""

import numpy as np
import pytest
from gymnasium import spaces

import pixring

STREAMS = 400
NUMBER = spaces.Box(0, 1, (1,), np.float32)
OBS = np.zeros(1, np.float32)


def queue(**size):
    return pixring.Ring(NUMBER, spaces.Discrete(2), mode="queue", streams=STREAMS, **size)


def open_writers(ring):
    writers = [ring.writer(timeout=5) for _ in range(STREAMS)]
    for writer in writers:
        writer.reset(OBS)
    return writers


def take(writer, count, ends=False):
    index = [writer.step(0, OBS, 0.0, ends and i == count - 1) for i in range(count)]
    if ends:
        writer.reset(OBS)
    return index


def drain(loader):
    runs = []
    while True:
        try:
            batch = next(loader)
        except TimeoutError:
            return runs
        runs += [[i for i in row if i >= 0] for row in np.atleast_2d(batch.index).tolist()]


def test_the_oldest_finished_episode_comes_next_whenever_it_finished():
    rng = np.random.default_rng(0)
    with queue(capacity=50_000) as ring, ring.episodes(timeout=0) as loader:
        writers = open_writers(ring)
        going = [take(writer, 1) for writer in writers]
        finished = []
        for _ in range(1000):
            for stream in rng.integers(STREAMS, size=3):
                ends = rng.random() < 0.4
                going[stream] += take(writers[stream], 2, ends)
                if ends:
                    finished.append(going[stream])
                    going[stream] = []
            if finished:
                finished.sort()
                assert next(loader).index.ravel().tolist() == finished.pop(0)
        assert drain(loader) == sorted(finished)


@pytest.mark.parametrize("cut", ["flush", "close"])
def test_a_run_cut_short_is_delivered_while_another_stream_keeps_the_loader_busy(cut):
    with queue(capacity=50_000) as ring, ring.rollouts(1, 4, timeout=0) as loader:
        quiet, busy, *_ = writers = open_writers(ring)
        short = take(quiet, 2)
        take(busy, 4 * len(writers))
        next(loader)
        getattr(quiet, cut)()
        assert short in drain(loader)[:10]


@pytest.mark.parametrize(("batch_size", "per_stream"), [(7, False), (STREAMS, True)])
def test_lock_step_streams_give_each_step_once_as_their_blocks_are_reused(batch_size, per_stream):
    with queue(capacity=4 * STREAMS) as ring:
        writer = ring.vector_writer(STREAMS, "next_step", timeout=5)
        obs, zeros = np.zeros((STREAMS, 1), np.float32), np.zeros(STREAMS, np.int64)
        writer.reset(obs)
        delivered = []
        with ring.rollouts(batch_size, 1, per_stream, timeout=0) as loader:
            for _ in range(70):
                writer.step(zeros, obs, zeros)
                delivered += drain(loader)
        assert delivered == [[i] for i in range(70 * STREAMS)]
