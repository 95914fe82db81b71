"""Record `v2.1` and `v2.0` with lerobot 0.3.3, and note what that release reads from them.

It is the last release that writes version 2.1. None on PyPI writes 2.0, which differs only in its
statistics, so that folder is the first with those written by the release's own function. It holds
only `meta`, and the tests lay it over the other.

    pip install lerobot==0.3.3
    python tests/lerobot/make_v2_dataset.py
"""

import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np
from lerobot.datasets import lerobot_dataset, utils
from make_dataset import FPS, TASKS, features, picture

HERE = Path(__file__).parent
LENGTHS = [4, 2, 3]


def record(root: Path) -> None:
    described = features(32, 48)
    del described["observation.state.pose"]  # its statistics fail on a feature with two axes
    dataset = lerobot_dataset.LeRobotDataset.create("pixring/test", FPS, described, root=root)
    dataset.meta.info["chunks_size"] = 2
    random = np.random.default_rng(0)
    for episode, length in enumerate(LENGTHS):
        for t in range(length):
            step = sum(LENGTHS[:episode]) + t
            frame = {
                key: picture(key, each["shape"], step + 50 * number)
                if each["dtype"] in ("video", "image")
                else (9 * random.random(each["shape"])).astype(each["dtype"])
                for number, (key, each) in enumerate(described.items())
            }
            frame["next.done"] = np.array([episode == 0 and t == length - 1])
            dataset.add_frame(frame, TASKS[-episode])
        dataset.save_episode()
    shutil.rmtree(root / "images", ignore_errors=True)


def read_all(root: Path) -> dict[str, Any]:
    dataset = lerobot_dataset.LeRobotDataset("pixring/test", root=root, video_backend="torchcodec")
    items = [dataset[i] for i in range(len(dataset))]
    values = {key: np.stack([np.asarray(item[key]) for item in items]) for key in items[0]}
    for key in dataset.meta.camera_keys:
        values[key] = np.moveaxis(np.rint(values[key] * 255).astype(np.uint8), -3, -1)
    return values | {"stats": json.dumps(utils.serialize_dict(dataset.meta.stats))}


if __name__ == "__main__":
    new, old = HERE / "v2.1", HERE / "v2.0"
    record(new)
    np.savez_compressed(HERE / "v2.npz", **(read := read_all(new)))
    shutil.copytree(new, old)
    meta = lerobot_dataset.LeRobotDatasetMetadata("pixring/test", root=old)
    utils.write_stats(
        {k: {n: v for n, v in s.items() if n != "count"} for k, s in meta.stats.items()}, old
    )
    utils.write_info(meta.info | {"codebase_version": "v2.0"}, old)
    (old / "meta/episodes_stats.jsonl").unlink()
    np.testing.assert_equal(read_all(old) | {"stats": ""}, read | {"stats": ""})
    for folder in ("data", "videos"):
        shutil.rmtree(old / folder)
