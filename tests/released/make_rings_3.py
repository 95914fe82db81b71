"""Writes the rings, snapshots and packets of what version 0.3 added: make_rings_3.py NEW_FOLDER.

The files were made from these functions, so their results must never change.
"""

import hashlib
import json

import archives
import numpy as np
import packets

import pixring
from pixring import Array, Text

STEPS, EPISODE = 6, 4
QUALITY = {"grey": 100, "colour": 90, "planar": 50, "stacked": 70, "wrapped": 95, "noise": 100}
MAX_ERROR = {"packed": 0, "depth": 3}
CODECS = {"packed": "packed", "depth": "packed", "wrapped": "zstd"}
WORDS = ["", "öffne die Tür", "öffne die Tür", "赤い箱を拾う 🟥", "go ", "x" * 40]
CHARACTERS = 0, 2, " fgoxöい赤"

DIVIDED_STEPS, MOVING_STEPS, INHERITING_STEPS = 1500, 200, 4
SPIKE, SPIKE_PRIORITY = DIVIDED_STEPS - INHERITING_STEPS - 1, 50


def scramble(number):
    """Noise that no generator's version can change."""
    return (number * 7919 + 104729) ** 2 % 8191


def picture(height, width, time, slope=2):
    """Textured columns and a patch that moves, so that later frames are deltas."""
    y, x, colour = np.ogrid[:height, :width, :3]
    patch = (x // 9 == time) & (y % 64 < 11)
    return slope * (y // 3) + scramble(x + 5 * colour) % 24 + 20 * colour + 70 * patch


def specks(height, width):
    """Over columns, they make the row above the best guess of a row."""
    y, x, _ = np.ogrid[:height, :width, :1]
    return 7 * (scramble(x + width * y) % 40 == 0)


def word(number):
    return WORDS[number % len(WORDS)]


def observation(time):
    images = {
        "packed": picture(120, 200, time, slope=0) + specks(120, 200),
        "grey": picture(150, 170, time)[..., 0],
        "colour": picture(90, 100, time),
        "planar": picture(20, 44, time).transpose(2, 0, 1),
        "stacked": np.concatenate([picture(24, 40, time + n) for n in (0, 1)], axis=-1),
        "wrapped": np.tile(picture(32, 64, time), (3, 1, 1)),
        "noise": scramble(np.arange(256).reshape(16, 16) + 256 * time) % 256,
    }
    return {key: image.astype("u1") for key, image in images.items()} | {
        "depth": (200 * picture(130, 130, time)[..., 0]).astype("u2"),
        "mission": word(time) * 2,
        "short": word(time)[:3],
    }


def time_of(index):
    """Each episode has one more observation than it has steps."""
    return index + index // EPISODE


def extras(index):
    return {"said": word(index + 2), "tag": word(index + 3)[:2], "note": word(index + 4)}


def note(index):
    """Every third is updated."""
    return extras(index)["note"] if index % 3 else f"geändert {index}"


def priority(index):
    """The last step is given none."""
    return 1 + index % 3 if index < STEPS - 1 else None


def new_ring(**options):
    images = {key: value for key, value in observation(0).items() if not isinstance(value, str)}
    space = {key: Array(image.shape, image.dtype, image=True) for key, image in images.items()}
    return pixring.Ring(
        space | {"mission": Text(100), "short": Text(20)},
        Text(41),
        extras={"said": Text(40), "tag": Text(8, CHARACTERS), "note": Text(64)},
        mutable=["note"],
        frame_stack={"stacked": 2},
        stack_axis={"stacked": -1},
        codec=CODECS,
        quality=QUALITY,
        max_error={"depth": MAX_ERROR["depth"]},
        capacity=2 * STEPS,
        streams=1,
        **options,
    )


def add(writer, index):
    before, after = (observation(time_of(index) + n) for n in (0, 1))
    step = before, word(index + 1), index / 2, after, index % EPISODE == EPISODE - 1
    return writer.add(*step, priority=priority(index), **extras(index))


def digests(batch):
    """Of the images that do not decode to what was written."""
    return {
        key: hashlib.sha256(batch.obs[key].tobytes() + batch.next_obs[key].tobytes()).hexdigest()
        for key in [*QUALITY, "depth"]
    }


def keep(ring, folder, case):
    ring.save(folder / f"{case}.snapshot")
    ring.close()
    archives.entry(ring.name).unlink()


def write_frames(folder):
    """The same steps in a queue, its packets, a replay ring, and that loaded with no loss set."""
    queue = new_ring(mode="queue", path=folder / "queue.ring", keep=True)
    with queue.writer() as writer:
        for index in range(STEPS):
            queue.update([add(writer, index)], note=[note(index)])
    (folder / "digests.json").write_text(json.dumps(digests(queue.gather(queue.indices()))))
    keep(queue, folder, "queue")

    sent = []
    source = new_ring(mode="queue")
    with source, packets.exporter(source) as next_packet, source.writer() as writer:
        for index in range(STEPS):
            source.update([add(writer, index)], note=[note(index)])
            if index % 3 == 2:  # a block and an episode go on in the next packet
                sent.append(next_packet())
                (folder / f"{index // 3}.packet").write_bytes(sent[-1])

    replay = new_ring(path=folder / "replay.ring", keep=True)
    packets.import_all(replay, sent)
    keep(replay, folder, "replay")

    place = {"ring_path": folder / "dropped.ring", "keep": True}
    dropped = pixring.Ring.load(folder / "replay.snapshot", quality=None, max_error=0, **place)
    keep(dropped, folder, "dropped")


def flat_frame(time):
    """Moving frames take room for blocks. Still ones then run out of cells first."""
    return np.full((64, 64), min(time, MOVING_STEPS), "u1")


def latent(index):
    """Every third is updated."""
    return (index * np.where(index % 3, 1, -1))[:, None] + np.zeros(48, "f4")


def divided_priority(index):
    """The last steps are given none, and so inherit the spike before them."""
    return 1 + index % 3 if index < SPIKE else SPIKE_PRIORITY if index == SPIKE else None


def add_flat(writer, index):
    step = flat_frame(index), index, index / 2, flat_frame(index + 1)
    return writer.add(*step, priority=divided_priority(index), latent=np.full(48, index))


def write_divided(folder):
    ring = pixring.Ring(
        Array((64, 64), "uint8"),
        Array((), "int64"),
        extras={"latent": Array(48, "float32")},
        mutable=["latent"],
        memory="384KiB",
        codec="delta",
        streams=1,
        replay_ratio=1,
        path=folder / "divided.ring",
    )
    with ring.writer() as writer:
        for index in range(DIVIDED_STEPS):
            add_flat(writer, index)
    changed = ring.indices()[ring.indices() % 3 == 0]
    ring.update(changed, latent=latent(changed))
    ring.replay_ratio = 1000
    ring.save(folder / "divided.snapshot")
    ring.close()


if __name__ == "__main__":
    archives.make("frames", write_frames)
    archives.make("divided", write_divided)
