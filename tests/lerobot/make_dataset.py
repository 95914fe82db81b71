"""Record a tiny dataset with the real lerobot package, and note what that package reads back.

The default tests use two such folders in lerobot's absence. lerobot 0.4.4 wrote `tiny`, and this
wrote `depths` and depths.npz:

    python tests/lerobot/make_dataset.py tests/lerobot/depths
"""

import copy
import shutil
import sys
from pathlib import Path
from typing import Any

import numpy as np
from lerobot.datasets.lerobot_dataset import LeRobotDataset

FPS = 10
TASKS = ["Pick up the cube", 'Décroche le "téléphone",\nthen wait; <b>1e3</b>', "007"]
AXES = ["height", "width", "channels"]


def features(height: int, width: int) -> dict[str, dict[str, Any]]:
    shapes = {
        "observation.images.top": ("video", (height, width, 3)),
        "observation.images.wrist": ("video", (height, height, 3)),
        "observation.images.depth map": ("image", (16, 18, 3)),
        "observation.state": ("float32", (3,)),
        "observation.state.pose": ("float64", (2, 3)),
        "action": ("float32", (2,)),
        "action.gripper": ("int64", (1,)),
        "next.reward": ("float32", (1,)),
        "next.done": ("bool", (1,)),
    }
    return {
        key: {"dtype": dtype, "shape": shape, "names": AXES if "images" in key else None}
        for key, (dtype, shape) in shapes.items()
    }


def depth_features(side: int) -> dict[str, dict[str, Any]]:
    """Each way to store depth, in each unit. A name ends with the unit that it is recorded in."""
    depth = {"shape": (side, side, 1), "names": AXES}
    return {
        f"observation.{kind}_{unit}": depth | {"dtype": kind, "info": {"is_depth_map": True}}
        for kind in ("video", "image")
        for unit in ("m", "mm")
    }


def picture(key: str, shape: tuple[int, ...], step: int) -> np.ndarray[Any, Any]:
    """Bands that move, so that no two steps look alike."""
    y, x, channel = np.indices(shape)
    bands = (y // 8 * 40 + (x + 3 * step) // 8 * 30 + 9 * step) * (channel + 1)
    if shape[-1] == 3:
        return bands.astype(np.uint8)
    millimetres = bands * 17 % 11_000
    return np.float32(millimetres / 1000) if key.endswith("_m") else np.uint16(millimetres)


def record(folder: Path, lengths: list[int], described: dict[str, Any], **options: Any) -> None:
    described = copy.deepcopy(described)
    dataset = LeRobotDataset.create("pixring/test", FPS, described, root=folder, **options)
    # Files hold several episodes, and there are several files.
    dataset.meta.update_chunk_settings(2, 0.004, 0.005)
    random = np.random.default_rng(0)
    for episode, length in enumerate(lengths):
        for t in range(length):
            frame: dict[str, Any] = {"task": TASKS[episode % len(TASKS)]}
            for number, (key, feature) in enumerate(described.items()):
                dtype, shape = feature["dtype"], feature["shape"]
                if dtype in ("video", "image"):
                    frame[key] = picture(key, shape, sum(lengths[:episode]) + t + 50 * number)
                else:
                    frame[key] = (
                        "a" if dtype == "string" else (9 * random.random(shape)).astype(dtype)
                    )
            if "next.done" in frame:
                frame["next.done"] = np.array([episode % 2 == 0 and t >= length - 2])
            dataset.add_frame(frame)
        dataset.save_episode(parallel_encoding=False)
    dataset.finalize()
    shutil.rmtree(folder / "images", ignore_errors=True)


def read_all(dataset: LeRobotDataset) -> dict[str, np.ndarray[Any, Any]]:
    """Every value, with pictures turned back into the bytes that were decoded."""
    items = [dataset[i] for i in range(len(dataset))]
    values = {key: np.stack([np.asarray(item[key]) for item in items]) for key in items[0]}
    for key in dataset.meta.camera_keys:
        if key not in dataset.meta.depth_keys:
            values[key] = np.rint(values[key] * 255).astype(np.uint8)
        values[key] = np.moveaxis(values[key], -3, -1)
    return values


if __name__ == "__main__":
    root = Path(sys.argv[1])
    record(root, [3], depth_features(32))
    np.savez_compressed(f"{root}.npz", **read_all(LeRobotDataset("pixring/test", root=root)))
