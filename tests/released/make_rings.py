"""make_rings.py FOLDER: write golden snapshots, kept rings and packets. See README.md."""

import json
import multiprocessing
import os
import signal
import tempfile

import archives
import packets
import seeded
import story

import pixring

REPLAY_TIMES, QUEUE_TIMES = range(150), range(60)
QUEUE_LENGTH = 4  # of a rollout
QUEUE = {"mode": "queue", "capacity": 60}

# .shm is a kept ring in memory, and .ring one on disk.
CASES = {
    "capacity.snapshot": {"capacity": 50},
    "memory.snapshot": {"memory": "192KiB", "codec": "raw"},
    "unfilled.snapshot": {"capacity": 1000, "codec": "zstd", "level": 3, "replay_ratio": 0.25},
    "queue.snapshot": {**QUEUE, "codec": "zstd"},
    "capacity.shm": {"capacity": 50, "codec": "zstd"},
    "memory.shm": {"memory": "80KiB"},
    "queue.shm": {**QUEUE, "codec": "raw"},
    "killed.shm": {"capacity": 50},
    "killed-queue.shm": QUEUE,
    "capacity.ring": {"capacity": 50, "codec": "raw"},
    "memory.ring": {"memory": "80KiB"},
    "unfilled.ring": {"capacity": 1000},
    "queue.ring": QUEUE,
    "killed.ring": {"memory": "192KiB", "codec": "raw"},
    "killed-queue.ring": {**QUEUE, "memory": "512KiB", "codec": "zstd"},
}


def new_ring(**options):
    return pixring.Ring(story.OBSERVATION, story.ACTION, streams=4, **story.LAYOUT, **options)


def fill_queue(ring, writers):
    """Blocks are reused, and the last rollout is delivered but not released."""
    loader = ring.rollouts(story.ENVS, QUEUE_LENGTH, per_stream=True, release="manual")
    for time in QUEUE_TIMES:
        if time >= 12 and time % QUEUE_LENGTH == 0:
            next(loader)
            loader.release()
        story.play(ring, writers, [time])
    next(loader)
    return loader


def fill(path, options):
    kept = {"name": f"golden-{path.name}", "keep": True} if path.suffix != ".snapshot" else {}
    ring = new_ring(path=path if path.suffix == ".ring" else None, **kept, **options)
    writers = [ring.writer() for _ in range(story.ENVS)]
    for version in (1, 2):
        ring.publish(story.weights(version))
    loader = None
    if options.get("mode") == "queue":
        loader = fill_queue(ring, writers)
    else:
        tickets = story.play(ring, writers, REPLAY_TIMES)
        ring.update_priorities(tickets[::10], story.UPDATED_PRIORITY)
    if path.name.startswith("killed"):
        os.kill(os.getpid(), signal.SIGKILL)
    if path.suffix == ".snapshot":
        ring.save(path)
    if loader is not None:
        loader.close()  # which releases that rollout
    ring.close()


def make(folder, case, options):
    path = folder / case
    child = multiprocessing.get_context("fork").Process(target=fill, args=(path, options))
    child.start()
    child.join()
    assert child.exitcode == (-signal.SIGKILL if path.name.startswith("killed") else 0)
    entry = archives.entry(f"golden-{path.name}")
    if path.suffix == ".shm":
        archives.copy_sparse(entry, path)
    entry.unlink(missing_ok=True)


def observe(archive, case):
    """What this version reports of the file, and what its seeded loaders draw from it."""
    with tempfile.TemporaryDirectory() as folder:
        path = archives.unpack(archive, folder) / case
        with archives.placed(path) as open_ring, open_ring() as ring:
            stats = ring.stats()
            is_replay = stats["mode"] == "replay" and not stats["replay_ratio"]
            reads = seeded.READS if is_replay else ()
            return {"stats": stats, "seeded": {read: seeded.draw(ring, read) for read in reads}}


def make_large(folder):
    """Gigabytes long, with only its first blocks in use."""
    spaces = pixring.Array((512, 512), "uint8"), pixring.Array((), "int64")
    options = {"capacity": 20_000, "streams": 64, "name": "golden-large", "keep": True}
    with (
        pixring.Ring(*spaces, path=folder / "large.ring", **options) as ring,
        ring.writer() as writer,
    ):
        writer.reset(story.large_frame(0))
        for time in range(20):
            writer.step(time, story.large_frame(time + 1), 1.0)
    archives.entry("golden-large").unlink()


def make_packets(folder):
    """Blocks and episodes continue from one packet to the next."""
    for codec in ("delta", "raw", "zstd"):
        with new_ring(**QUEUE, codec=codec) as ring, packets.exporter(ring) as next_packet:
            writers = [ring.writer() for _ in range(story.ENVS)]
            for time in range(24):
                story.play(ring, writers, [time])
                if time == 9:
                    writers[0].flush()
                if time % 6 == 5:
                    (folder / f"{codec}-{time // 6}.packet").write_bytes(next_packet())


def main():
    record, lines = archives.new_golden("rings.json"), []
    for case, options in CASES.items():
        archive = archives.make(case, make, case, options)
        lines.append(f"{json.dumps(case)}: {json.dumps(observe(archive, case))}")
    record.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    archives.make("large.ring", make_large)
    archives.make("packets", make_packets)


if __name__ == "__main__":
    main()
