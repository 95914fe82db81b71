"""What max_error does to a frame: what a ring gives back, and how that differs from what it got.

python benchmarks/max_error_picture.py docs/images/max-error.png
"""

import sys
from pathlib import Path

import numpy as np
from sides.sources import CAMERA_SIDE, Frames

import pixring

ERRORS = (0, 2, 4, 8)
# It comes with Matplotlib, as sample data.
PHOTOGRAPH = "grace_hopper.jpg"
CREDIT = "Grace Hopper, by James S. Davis for the U.S. Navy (public domain)"


def _frame() -> Frames:
    import cv2
    from matplotlib import cbook, image

    photograph = image.imread(cbook.get_sample_data(PHOTOGRAPH, asfileobj=False))
    square = photograph[: photograph.shape[1]]
    return cv2.resize(square, (CAMERA_SIDE, CAMERA_SIDE), interpolation=cv2.INTER_AREA)


def _stored(frame: Frames, max_error: int) -> Frames:
    spaces = pixring.Array(frame.shape, "uint8"), pixring.Array((), "int64")
    with pixring.Ring(*spaces, capacity=1000, max_error=max_error) as ring, ring.writer() as writer:
        writer.reset(frame)
        return np.array(ring.gather([writer.step(0, frame, 0.0)]).obs[0])


def draw(path: Path) -> None:
    import matplotlib

    matplotlib.use("agg")
    from matplotlib import pyplot

    frame, most = _frame(), max(ERRORS)
    figure, grid = pyplot.subplots(2, len(ERRORS), figsize=(11, 5.9), layout="constrained")
    for (above, below), max_error in zip(grid.T, ERRORS, strict=True):
        stored = _stored(frame, max_error)
        errors = np.abs(stored.astype(int) - frame)
        if errors.max() > max_error:
            raise AssertionError(f"max_error={max_error} changed a value by {errors.max()}")
        above.imshow(stored, interpolation="nearest")
        above.set_title(f"max_error={max_error}")
        shades = below.imshow(errors.max(-1), "magma", vmin=0, vmax=most, interpolation="nearest")
        below.set_title(f"worst error {errors.max()}, mean {errors.mean():.1f}", fontsize="medium")
        above.set_axis_off()
        below.set_axis_off()
    figure.colorbar(shades, ax=grid[1], label="A pixel's largest error, of 255")
    figure.supxlabel(f"{CREDIT}, at {CAMERA_SIDE} by {CAMERA_SIDE} pixels.", fontsize="medium")
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    draw(Path(sys.argv[1]))
