"""Two collectors send Atari frames to one learner."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch.multiprocessing
from harness.work import Work

from . import recordings
from .rings import new_ring

COLLECTORS, ROWS, CHUNK = 2, 4, 64


class Transport:
    def __init__(self, kind: str) -> None:
        self.frames, self.kind = recordings.frames_of("Pong")[0], kind
        self.context = torch.multiprocessing.get_context("fork")

    def _send_to_ring(self, ring: Any) -> None:
        writer, frames = ring.writer(), list(self.frames)
        while True:
            writer.reset(frames[0])
            for number in range(len(frames) - 1):
                writer.step(1, frames[number + 1], number, number + 2 == len(frames))

    def _send_to_queue(self, queue: Any) -> None:
        frames = list(self.frames)
        for start in itertools.cycle(range(0, len(frames) - CHUNK, CHUNK)):
            chunk = np.stack(frames[start : start + CHUNK])
            numbers = np.arange(start, start + CHUNK, dtype=np.float32)
            sent = torch.from_numpy(chunk) if self.kind == "tensors" else chunk
            queue.put((numbers, sent, [1] * CHUNK, [False] * CHUNK))

    def _work(self, send: Callable[[Any], None], to: Any, call: Any, count: int) -> Work:
        for _ in range(COLLECTORS):
            self.context.Process(target=send, args=[to], daemon=True).start()

        def check(got: tuple[Any, ...]) -> None:
            np.testing.assert_array_equal(got[1], self.frames[got[0].astype(int)])

        return Work(call, count, check)

    def deliver(self) -> Work:
        if self.kind != "ring":
            queue = self.context.Queue(64)
            return self._work(self._send_to_queue, queue, queue.get, CHUNK)
        ring = new_ring(self.frames[0], np.int64(0), mode="queue", capacity=64 * CHUNK)
        loader = ring.rollouts(ROWS, CHUNK)

        def receive() -> tuple[Any, Any]:
            batch = next(loader)
            return batch.reward, batch.obs

        return self._work(self._send_to_ring, ring, receive, ROWS * CHUNK)
