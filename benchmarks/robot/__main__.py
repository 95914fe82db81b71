"""Measure random samples with action chunks on one core, and print the tables."""

import argparse
import itertools
import os
import time
import warnings
from collections.abc import Callable, Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from compare.timing import interleave
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from torch.utils.data import DataLoader, RandomSampler

import pixring

from .record import CAMERAS, FPS, REPO_ID, record

SIZES = ("256x256", "480x640")
BATCH, CHUNK = 8, 50  # the batch of lerobot-train, and the chunk of its pi0 and SmolVLA
DECODERS = ("torchcodec", "pyav")
RINGS: dict[str, dict[str, Any]] = {
    "default": {},
    "max_error=4": {"max_error": 4},
    'codec="raw"': {"codec": "raw"},
}
READ: dict[str, Any] = {
    "offsets": {"action": range(CHUNK)},
    "edge": "clamp",
    "fields": ["obs", "action", "padded"],
    "device": "cpu",
}
FLOATS: dict[str, Any] = {"image_dtype": "float32", "channels_first": True}
OUTPUTS = {"float32": FLOATS, "uint8": {}}
TARGET = 10


def open_theirs(folder: Path, decoder: str, output: str = "float32") -> LeRobotDataset:
    chunk = {"action": [k / FPS for k in range(CHUNK)]}
    options = {"video_backend": decoder, "return_uint8": output == "uint8"}
    return LeRobotDataset(REPO_ID, root=folder, delta_timestamps=chunk, **options)


def check_same(ring: pixring.Ring, dataset: LeRobotDataset, max_error: int) -> None:
    """Both sides must be doing the same work."""
    indices = [0, len(dataset) // 2 - 3, len(dataset) - 1]
    batch = ring.gather(indices, **READ, **FLOATS)
    for row, item in enumerate(dataset[index] for index in indices):
        assert torch.equal(batch.action[row], item["action"])
        assert torch.equal(batch.padded["action"][row], item["action_is_pad"])
        for key in CAMERAS:
            error = (batch.obs[key.removeprefix("observation.")][row] - item[key]).abs().max()
            assert error * 255 < max_error + 0.01, (key, error)


def drawing(batches: Iterator[Any]) -> Callable[[], int]:
    return lambda: len(next(batches)["action"])


def measure(folder: Path, rounds: int, seconds: float) -> None:
    works, notes = {}, {}
    for decoder, output in itertools.product(DECODERS, OUTPUTS):
        dataset = open_theirs(folder, decoder, output)
        sampler = RandomSampler(dataset, replacement=True, num_samples=10**9)
        name = f"`LeRobotDataset`, {decoder}, {output}"
        works[name] = drawing(iter(DataLoader(dataset, BATCH, sampler=sampler)))
        on_disk = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
        notes[name] = f"{on_disk / len(dataset) / 1000:,.0f}, on disk | "
    theirs = list(works)
    for setting, options in RINGS.items():
        start = time.perf_counter()
        ring = pixring.datasets.from_lerobot(folder, **options)
        imported = len(ring) / (time.perf_counter() - start)
        check_same(ring, open_theirs(folder, DECODERS[0]), options.get("max_error", 0))
        for output, read in OUTPUTS.items():
            name = f"pixring, {setting}, {output}"
            works[name] = drawing(ring.transitions(BATCH, **READ, **read))
            notes[name] = f"{ring.stats()['bytes_used'] / len(ring) / 1000:,.0f} | {imported:,.0f}"

    rates = interleave(works, rounds, seconds)

    def times_theirs(name: str) -> float:
        """Beside their faster decoder, with the same output."""
        same = [each for each in theirs if each.split()[-1] == name.split()[-1]]
        return rates[name]["median"] / max(rates[each]["median"] for each in same)

    print(f"\n| {folder.name} | Samples a second | Times | kB a step | Steps imported a second |")
    print("|---|---|---|---|---|")
    for name, rate in rates.items():
        spread = "{median:,.0f} ({low:,.0f} to {high:,.0f})".format(**rate)
        print(f"| {name} | {spread} | {times_theirs(name):.1f} | {notes[name]} |")
    times = times_theirs("pixring, default, float32")
    verdict = "met" if times >= TARGET else "MISSED"
    print(
        f"\nTarget of {TARGET} times, by default and with the same output: {verdict} ({times:.1f})"
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="benchmarks/robot/run", description=__doc__)
    parser.add_argument("--datasets", type=Path, required=True, help="where they are kept")
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=SIZES)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.4, help="of each turn")
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", module="torchvision")
    for size in arguments.sizes:
        if not (arguments.datasets / size).exists():
            record(arguments.datasets / size, *map(int, size.split("x")))
    # Threads that the decoders start from here on share this one core.
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    torch.set_num_threads(1)
    print(", ".join(f"{name} {version(name)}" for name in ("lerobot", "torchcodec", "torch", "av")))
    for size in arguments.sizes if arguments.rounds else ():
        measure(arguments.datasets / size, arguments.rounds, arguments.seconds)


if __name__ == "__main__":
    main()
