"""Loaders whose states a release saved. Run with that release: python loader_states.py FOLDER"""

import json
import sys
from pathlib import Path

import pixring

NUMBER = pixring.Array((), "int64")
HORIZON = {"obs": range(4), "action": range(3), "reward": range(3)}

# In the first ring every episode holds a run of 60. The second has one that is too short.
LENGTHS = {"even": [60, 60, 60], "ragged": [60, 2, 60]}

READS = {
    "transitions": lambda ring: ring.transitions(8, 3, seed=1),
    "prioritized": lambda ring: ring.transitions(8, prioritized=True, alpha=0.5, seed=2),
    "rare runs": lambda ring: ring.sequences(8, 60, seed=3),
    "prioritized runs": lambda ring: ring.sequences(8, 60, prioritized=True, seed=4),
    "padded": lambda ring: ring.sequences(8, 10, stride=5, pad=True, seed=5),
    "arrival": lambda ring: ring.sequences(2, 10, layout="arrival", fresh_first=True, seed=6),
    "offsets": lambda ring: ring.transitions(8, offsets=HORIZON, prioritized=True, seed=7),
    "future": lambda ring: ring.transitions(8, future=["obs"], among=range(0, 120, 3), seed=8),
    "epochs": lambda ring: ring.transitions(8, epochs=9, seed=9),
    "mix": lambda ring: pixring.mix(ring.transitions(4, seed=10), ring.transitions(4, seed=11)),
}
READS_SINCE_0_3 = READS | {
    "shard": lambda ring: ring.transitions(8, epochs=9, shard=(1, 3), seed=12),
    "shard of runs": lambda ring: ring.sequences(4, 10, epochs=9, shard=(0, 2), seed=13),
    "whole runs": lambda ring: ring.sequences(8, 60, pad=False, cross_episodes=True, seed=14),
    "edge": lambda ring: ring.transitions(8, offsets=HORIZON, edge="zero", seed=15),
}


def filled(lengths):
    ring = pixring.Ring(NUMBER, NUMBER, capacity=1000)
    with ring.writer() as writer:
        for length in lengths:
            for t in range(length):
                writer.add(t, t, 1, t + 1, terminated=t + 1 == length, priority=1 + t % 3)
    return ring


def starts(loader, batches):
    found = [next(loader).index for _ in range(batches)]
    return [index.reshape(len(index), -1)[:, 0].tolist() for index in found]


def save(folder):
    folder.mkdir()
    for name, lengths in LENGTHS.items():
        lines = []
        with filled(lengths) as ring:
            for read, make in READS_SINCE_0_3.items():
                starts(loader := make(ring), 5)
                saved = {"state": loader.state_dict(), "then": starts(loader, 3)}
                lines.append(f"{json.dumps(read)}: {json.dumps(saved)}")
        (folder / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    save(Path(sys.argv[1]))
