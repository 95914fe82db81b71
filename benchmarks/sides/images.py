"""A buffer that is a list of image files, as many projects keep."""

import statistics
from collections.abc import Callable, Iterable
from typing import Any

import cv2
import numpy as np
import simplejpeg

from .buffer import Buffer, Sample, frame_bytes
from .buffer import share as share
from .recordings import Step
from .sources import Frames

PNG_STRATEGIES = (cv2.IMWRITE_PNG_STRATEGY_DEFAULT, cv2.IMWRITE_PNG_STRATEGY_FILTERED)


class Images(Buffer):
    """Only the files' bytes are counted, and samples are left as lists of arrays."""

    chunk = 4

    def __init__(self, frames: str) -> None:
        super().__init__(frames, None, frame_bytes)
        self._files: dict[int, tuple[Any, Any]] = {}

    def _fill(self) -> None:
        self.add(self.recording.steps)
        self._bytes = statistics.mean(len(file) for _, file in self._files.values())

    def _encode(self, frame: Frames) -> Any:
        raise NotImplementedError

    def _decode(self, file: Any) -> Any:
        raise NotImplementedError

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


class Png(Images):
    """OpenCV's, at level 6, with the strategy that makes the smaller files."""

    def __init__(self, frames: str) -> None:
        super().__init__(frames)
        cv2.setNumThreads(0)
        self._is_colour = self.recording.obs.shape[-1] == 3
        steps = self.recording.steps
        some = [step.obs for step in steps[:: len(steps) // 5]]
        self._strategy = min(PNG_STRATEGIES, key=lambda s: sum(len(self._as(f, s)) for f in some))
        self._fill()

    def _as(self, frame: Frames, strategy: int) -> Any:
        bgr = cv2.cvtColor(frame, cv2.COLOR_RGB2BGR) if self._is_colour else frame
        settings = cv2.IMWRITE_PNG_COMPRESSION, 6, cv2.IMWRITE_PNG_STRATEGY, strategy
        return cv2.imencode(".png", bgr, settings)[1]

    def _encode(self, frame: Frames) -> Any:
        return self._as(frame, self._strategy)

    def _decode(self, file: Any) -> Any:
        if self._is_colour:
            return cv2.imdecode(file, cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION)
        return cv2.imdecode(file, cv2.IMREAD_UNCHANGED)[..., None]


class Jpeg(Images):
    """libjpeg-turbo's defaults at quality 90. simplejpeg calls it faster than OpenCV does."""

    max_error = None

    def __init__(self, frames: str) -> None:
        super().__init__(frames)
        self._fill()

    def _encode(self, frame: Frames) -> Any:
        return simplejpeg.encode_jpeg(frame, 90, "RGB", "420", fastdct=False)

    def _decode(self, file: Any) -> Any:
        return simplejpeg.decode_jpeg(file)
