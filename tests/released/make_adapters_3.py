"""make_adapters_3.py FOLDER: write the golden saves of version 0.3's adapters. See README.md.

They are the buffers of 0.2 again, as plain data, and one of each library with a quality.
"""

import pickle

import archives
import make_adapters_2
import make_sb3
import make_torchrl
import numpy as np
from gymnasium import spaces

import pixring.sb3
import pixring.torchrl

LOSSY_STEPS, QUALITY = 6, 80


def write_lossy(folder, buffer, images):
    (folder / "lossy.pkl").write_bytes(pickle.dumps(buffer))
    np.save(folder / "lossy.npy", images)


def write_sb3(folder):
    make_sb3.write(folder)
    for make in (make_adapters_2.hindsight, make_adapters_2.changed):
        (folder / f"{make.__name__}.pkl").write_bytes(pickle.dumps(make()))
    spaces_and_device = make_sb3.IMAGE, spaces.Discrete(10_000), "cpu"
    buffer = pixring.sb3.ReplayBuffer(LOSSY_STEPS, *spaces_and_device, quality=QUALITY)
    make_sb3.add(buffer, range(LOSSY_STEPS))
    write_lossy(folder, buffer, np.asarray(buffer.observations))


def write_torchrl(folder):
    make_adapters_2.write_torchrl(folder)
    buffer = pixring.torchrl.ReplayBuffer(LOSSY_STEPS, quality=QUALITY)
    buffer.extend(make_torchrl.steps(range(LOSSY_STEPS)))
    write_lossy(folder, buffer, buffer[:]["pixels"].numpy())


if __name__ == "__main__":
    archives.make("sb3", write_sb3)
    archives.make("torchrl", write_torchrl)
