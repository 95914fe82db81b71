"""Run by an installed pixring: spawned collectors write, and each sample is checked."""

import contextlib
import itertools
import multiprocessing

import numpy as np

import pixring


def stack(number):
    return np.stack([np.full((84, 84), (number + age) % 256, np.uint8) for age in range(4)])


def collect(ring):
    writer = ring.writer()
    with contextlib.suppress(pixring.Closed):
        writer.reset(stack(0))
        for number in itertools.count():
            writer.step(number, stack(number + 1), 1.0)


if __name__ == "__main__":
    spaces = pixring.Array((4, 84, 84), "uint8"), pixring.Array((), "int64")
    with pixring.Ring(*spaces, memory="16MiB", frame_stack=4, codec="zstd") as ring:
        spawn = multiprocessing.get_context("spawn")
        collectors = [spawn.Process(target=collect, args=(ring,), daemon=True) for _ in range(2)]
        for collector in collectors:
            collector.start()
        checked = 0
        loader = ring.transitions(32, min_steps=100, feed="uring", timeout=60)
        for batch in itertools.islice(loader, 10):
            for number, obs, next_obs in zip(batch.action, batch.obs, batch.next_obs, strict=True):
                assert (obs == stack(number)).all() and (next_obs == stack(number + 1)).all()
                checked += 1
        ring.shutdown()
        for collector in collectors:
            collector.join()
    print(checked, pixring.__file__)
