"""What each way of losing detail does to a frame, and what the frame then costs.

python benchmarks/loss_picture.py docs/images/loss.png
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
from sides.sources import CAMERA_SIDE, Frames

import pixring

SETTINGS: list[dict[str, Any]] = [
    {},
    {"max_error": 4},
    *({"quality": quality} for quality in (90, 70, 40, 10)),
]
WORST_SHOWN = 40
# It comes with Matplotlib, as sample data.
PHOTOGRAPH = "grace_hopper.jpg"
CREDIT = "Grace Hopper, by James S. Davis for the U.S. Navy (public domain)"


def _frame() -> Frames:
    import cv2
    from matplotlib import cbook, image

    photograph = image.imread(cbook.get_sample_data(PHOTOGRAPH, asfileobj=False))
    square = photograph[: photograph.shape[1]]
    return cv2.resize(square, (CAMERA_SIDE, CAMERA_SIDE), interpolation=cv2.INTER_AREA)


def _stored(frame: Frames, **options: Any) -> tuple[Frames, float]:
    """The frame as it is read, and its bytes with those of a black one, which comes first."""
    spaces = pixring.Array(frame.shape, "uint8"), pixring.Array((), "int64")
    with pixring.Ring(*spaces, capacity=9, codec="packed", **options) as ring:
        with ring.writer() as writer:
            writer.reset(np.zeros_like(frame))
            index = writer.step(0, frame, 0.0)
        size = ring.stats()["fields"]["obs"]["bytes_per_step"]
        return np.array(ring.gather([index]).next_obs[0]), size


def draw(path: Path) -> None:
    import matplotlib

    matplotlib.use("agg")
    from matplotlib import pyplot

    frame = _frame()
    figure, grid = pyplot.subplots(2, len(SETTINGS), figsize=(13, 5.2), layout="constrained")
    for (above, below), options in zip(grid.T, SETTINGS, strict=True):
        stored, size = _stored(frame, **options)
        size -= _stored(np.zeros_like(frame), **options)[1] / 2
        errors = np.abs(stored.astype(int) - frame)
        name = "".join(f"{name}={value}" for name, value in options.items()) or "lossless"
        above.imshow(stored, interpolation="nearest")
        above.set_title(f"{name}\n{size / 1000:.1f} kB")
        shades = below.imshow(errors.max(-1), "magma", vmin=0, vmax=WORST_SHOWN)
        below.set_title(f"worst error {errors.max()}, mean {errors.mean():.1f}", fontsize="medium")
        above.set_axis_off()
        below.set_axis_off()
    figure.colorbar(shades, ax=grid[1], label="A pixel's largest error, of 255", extend="max")
    figure.supxlabel(f"{CREDIT}, at {CAMERA_SIDE} by {CAMERA_SIDE} pixels.", fontsize="medium")
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    draw(Path(sys.argv[1]))
