"""Record a dataset with the real lerobot package, at its default settings."""

import itertools
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import av
import numpy as np
from lerobot.datasets.lerobot_dataset import LeRobotDataset

REPO_ID = "pixring/benchmark"
FPS, EPISODES, LENGTH, JOINTS = 30, 4, 125, 6
CAMERAS = {"observation.images.top": "vtest.avi", "observation.images.wrist": "bikes.mp4"}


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
