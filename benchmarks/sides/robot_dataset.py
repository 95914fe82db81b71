"""A dataset that the real lerobot package records at its defaults, read by it and by a ring."""

import itertools
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import av
import numpy as np
import torch
from harness.work import Work, closing, expect
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from torch.utils.data import DataLoader, RandomSampler

import pixring

REPO_ID = "pixring/benchmark"
FPS, EPISODES, LENGTH, JOINTS = 30, 4, 125, 6
CAMERAS = {"observation.images.top": "vtest.avi", "observation.images.wrist": "bikes.mp4"}
BATCH, CHUNK = 8, 50  # the batch of lerobot-train, and the chunk of its pi0 and SmolVLA
READ: dict[str, Any] = {
    "offsets": {"action": range(CHUNK)},
    "edge": "clamp",
    "fields": ["obs", "action", "padded", "index"],
    "device": "cpu",
    "channels_first": True,
}


def _film(clip: str, height: int, width: int) -> Iterator[Any]:
    """A clip that is too short starts again."""
    while True:
        with av.open(str(Path(os.environ["PIXRING_CLIPS"]) / clip)) as video:
            for frame in video.decode(video=0):
                yield frame.to_ndarray(height=height, width=width, format="rgb24")


def record(folder: Path, height: int, width: int) -> None:
    camera = {
        "dtype": "video",
        "shape": (height, width, 3),
        "names": ["height", "width", "channels"],
    }
    joints = {"dtype": "float32", "shape": (JOINTS,), "names": None}
    features = dict.fromkeys(CAMERAS, camera) | {"observation.state": joints, "action": joints}
    draft = folder.with_suffix(".draft")
    shutil.rmtree(draft, ignore_errors=True)
    dataset = LeRobotDataset.create(
        REPO_ID, FPS, {key: dict(each) for key, each in features.items()}, root=draft
    )
    random = np.random.default_rng(0)
    pictures = zip(*(_film(clip, height, width) for clip in CAMERAS.values()), strict=True)
    for _ in range(EPISODES):
        for pair in itertools.islice(pictures, LENGTH):
            state, action = random.normal(size=(2, JOINTS)).astype(np.float32)
            others = {"observation.state": state, "action": action, "task": "Watch the street"}
            dataset.add_frame(dict(zip(CAMERAS, pair, strict=True)) | others)
        dataset.save_episode()
    dataset.finalize()
    draft.rename(folder)


def _folder(size: str) -> Path:
    return Path(sys.prefix, "datasets", size)  # it goes with the release that recorded it


def share(size: str, **_: Any) -> None:
    if not _folder(size).exists():  # in a process of its own, as recording starts threads
        subprocess.run([sys.executable, "-m", __name__, size], check=True)


class Videos:
    def __init__(self, size: str, decoder: str = "torchcodec") -> None:
        # Threads that the decoders start from here on share this one core.
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        self.folder, self.decoder = _folder(size), decoder

    def dataset(self, floats: bool) -> LeRobotDataset:
        chunk = {"action": [k / FPS for k in range(CHUNK)]}
        options = {"video_backend": self.decoder, "return_uint8": not floats}
        return LeRobotDataset(REPO_ID, root=self.folder, delta_timestamps=chunk, **options)

    def bytes(self) -> float:
        on_disk = sum(path.stat().st_size for path in self.folder.rglob("*") if path.is_file())
        return on_disk / (EPISODES * LENGTH)

    def sample(self, floats: bool) -> Work:
        """Its output is what the ring's must equal."""
        dataset = self.dataset(floats)
        sampler = RandomSampler(dataset, replacement=True, num_samples=10**9)
        batches = iter(DataLoader(dataset, BATCH, sampler=sampler))
        return Work(
            batches.__next__, BATCH, lambda b: expect(len(b["action"]) == BATCH, "it is full")
        )


class Imported(Videos):
    def __init__(self, size: str) -> None:
        super().__init__(size)
        self.ring = closing.enter_context(pixring.datasets.from_lerobot(self.folder))

    def bytes(self) -> float:
        return float(self.ring.stats()["bytes_used"] / len(self.ring))

    def sample(self, floats: bool) -> Work:
        dataset = self.dataset(floats)

        def check(batch: Any) -> None:
            for row, item in enumerate(dataset[index] for index in batch.index.tolist()[:3]):
                expect(torch.equal(batch.action[row], item["action"]), "the actions match")
                expect(
                    torch.equal(batch.padded["action"][row], item["action_is_pad"]), "pads match"
                )
                for key in CAMERAS:
                    got = batch.obs[key.removeprefix("observation.")][row]
                    error = (got.float() - item[key]).abs().max() * (255 if floats else 1)
                    expect(error < 0.01, f"{key} matches")

        loader = self.ring.transitions(BATCH, **READ, image_dtype="float32" if floats else None)
        return Work(loader.__next__, BATCH, check)


if __name__ == "__main__":
    _folder(sys.argv[1]).parent.mkdir(exist_ok=True)
    record(_folder(sys.argv[1]), *map(int, sys.argv[1].split("x")))
