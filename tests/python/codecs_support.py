"""Shared by the tests of the codecs."""

import numpy as np
from released_support import packets


def film(shape, dtype="uint8", count=40, seed=0):
    """A smooth picture that scrolls, with noise, and with patches at both ends of the range."""
    rng, top = np.random.default_rng(seed), np.iinfo(dtype).max
    waves = sum(np.sin(axis / 9) for axis in np.indices(shape)) / len(shape)
    frames = [np.roll(waves, t, min(1, len(shape) - 1)) for t in range(count + 1)]
    noise = rng.integers(-2, 3, (count + 1, *shape))
    return np.clip((np.array(frames) * 0.9 + 0.5) * top + noise, 0, top).astype(dtype)


def write(ring, frames):
    with ring.writer() as writer:
        writer.reset(frames[0])
        for frame in frames[1:]:
            writer.step(0, frame, 0.0, False, False)
    return ring


def read(ring, **options):
    return ring.gather(ring.indices(), **options).next_obs


def figures(ring):
    return ring.stats()["fields"]["obs"]


def relay(source, target):
    sent = []
    with packets.exporter(source) as next_packet:
        while len(source):
            sent.append(next_packet())
    packets.import_all(target, sent)
