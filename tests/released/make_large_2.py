"""Writes packed frames that later versions would cut into bands: make_large_2.py NEW_FOLDER."""

import archives
import numpy as np

import pixring

STEPS = 6


def frame(time):
    """A textured picture in which a little changes, so that later frames are deltas."""
    y, x, colour = np.ogrid[:64, :200, :3]
    texture = (y // 2 * 7919 + x * 104729 + colour * 31) ** 2 % 8191 % 16
    return (y + x // 2 + 20 * colour + texture + 9 * (x // 8 == time)).astype("u1")


def write(folder, case):
    spaces = pixring.Array(frame(0).shape, "uint8"), pixring.Array((), "int64")
    path = folder / f"{case}.ring"
    with pixring.Ring(
        *spaces, memory="2MiB", codec="packed", streams=1, path=path, keep=True
    ) as ring:
        with ring.writer() as writer:
            for time in range(STEPS):
                writer.add(frame(time), time, 0.0, frame(time + 1), False)
        ring.save(folder / f"{case}.snapshot")
    archives.entry(ring.name).unlink()


if __name__ == "__main__":
    archives.make("large", write, "large")
