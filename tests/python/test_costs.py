"""Ways of writing and reading that must not cost much more than the plain one."""

import numpy as np
import pytest

import pixring
from pixring import Array

NUMBER = Array((), "int64")


def sprite(steps):
    frames = np.random.default_rng(0).integers(0, 255, (1, 84, 84), np.uint8).repeat(steps, 0)
    for time, frame in enumerate(frames):
        frame[40:46, time % 70 : time % 70 + 6] = 255
    return frames


def gradient(steps):
    return np.add.outer(np.arange(steps), np.add.outer(np.arange(84), np.arange(84))).astype("u1")


@pytest.mark.parametrize("draw", [sprite, gradient])
def test_a_new_writer_for_each_short_episode_takes_little_more_memory(draw):
    episodes, used = draw(21 * 100).reshape(100, 21, 84, 84), []
    for renews in (False, True):
        with pixring.Ring(Array((84, 84), "uint8"), NUMBER, capacity=20_000) as ring:
            writer = ring.writer()
            for first, *frames in episodes:
                writer.reset(first)
                for frame in frames:
                    writer.step(0, frame, 0.0)
                if renews:
                    writer.close()
                    writer = ring.writer()
            used.append(ring.stats()["bytes_used"])
            stored = ring.gather(ring.indices()).next_obs
            assert (stored == episodes[:, 1:].reshape(stored.shape)).all()
    assert used[1] < 1.5 * used[0]


def test_future_is_drawn_promptly_when_one_episode_of_many_has_ended():
    envs = 4096
    with pixring.Ring(NUMBER, NUMBER, capacity=envs * 240, streams=envs) as ring:
        writer, env = ring.vector_writer(envs, "same_step", final_obs="repeat"), np.arange(envs)
        writer.reset(env)
        for time in range(240):
            writer.step(env, env, env, (env == 7) & (time == 20), env < 0, {})
        # Going through the ring again for each sample would outlast the watchdog.
        batch = next(ring.transitions(8192, future=["obs"]))
        assert (batch.obs == 7).all()
        assert len(set(batch.index)) == 21
