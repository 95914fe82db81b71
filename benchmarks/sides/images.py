"""A buffer that is a list of image files, as many projects keep."""

import statistics
from collections.abc import Callable, Iterable

import cv2
import numpy as np

from .buffer import Buffer, Sample, frame_bytes
from .buffer import share as share
from .recordings import Step
from .sources import Frames

PNG_STRATEGIES = (cv2.IMWRITE_PNG_STRATEGY_DEFAULT, cv2.IMWRITE_PNG_STRATEGY_FILTERED)
# The suffix, the settings to take the smallest of, and the error that the format may make.
FORMATS = {
    "PNG": (
        ".png",
        [(cv2.IMWRITE_PNG_COMPRESSION, 6, cv2.IMWRITE_PNG_STRATEGY, s) for s in PNG_STRATEGIES],
        0,
    ),
    "JPEG": (".jpg", [(cv2.IMWRITE_JPEG_QUALITY, 90)], 255),
}


class Images(Buffer):
    """Only the files' bytes are counted, and samples are left as lists of arrays."""

    chunk = 4

    def __init__(self, frames: str, kind: str) -> None:
        super().__init__(frames, None, frame_bytes)
        cv2.setNumThreads(0)
        self._suffix, choices, self.max_error = FORMATS[kind]
        self._is_colour = self.recording.obs.shape[-1] == 3
        steps = self.recording.steps
        some = [step.obs for step in steps[:: len(steps) // 5]]
        self._settings = min(choices, key=lambda c: sum(len(self._encode(f, c)) for f in some))
        self._files: dict[int, tuple[Frames, Frames]] = {}
        self.add(steps)
        self._bytes = statistics.mean(len(file) for _, file in self._files.values())

    def _encode(self, frame: Frames, settings: tuple[int, ...] = ()) -> Frames:
        bgr = cv2.cvtColor(frame, cv2.COLOR_RGB2BGR) if self._is_colour else frame
        return cv2.imencode(self._suffix, bgr, settings or self._settings)[1]

    def _decode(self, file: Frames) -> Frames:
        if self._is_colour:
            return cv2.imdecode(file, cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION)
        return cv2.imdecode(file, cv2.IMREAD_UNCHANGED)[..., None]

    def add(self, steps: Iterable[Step]) -> None:
        for number, obs, _, next_obs, first, _ in steps:
            before = self._encode(obs) if first else self._files[number - 1][1]
            self._files[number] = before, self._encode(next_obs)

    def sampler(self, batch: int) -> Callable[[], Sample]:
        random = np.random.default_rng(0)

        def sample() -> Sample:
            numbers = random.integers(len(self._files), size=batch).tolist()
            obs, after = ([self._decode(self._files[n][side]) for n in numbers] for side in (0, 1))
            return numbers, obs, None, after

        return sample
