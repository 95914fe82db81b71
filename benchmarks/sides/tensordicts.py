"""TorchRL's buffers, and pixring's in their place."""

import itertools
from collections.abc import Callable, Iterable
from typing import Any

import torch
from harness.work import closing, keep_freed_memory
from tensordict import TensorDict
from torchrl import data

from .buffer import Buffer, Sample, pair_bytes, priorities
from .buffer import share as share

CHUNK = 64  # steps in a TensorDict


class Replay(Buffer):
    """`kind` is "pixring", "tensors" or "compressed"."""

    def __init__(self, frames: str, kind: str, steps: int | None = None, prioritized: bool = False):
        super().__init__(frames, steps, pair_bytes)
        options: dict[str, Any] = {"alpha": 0.6, "beta": 0.4} if prioritized else {}
        if kind == "pixring":
            import pixring.torchrl

            self.buffer = pixring.torchrl.ReplayBuffer(self.size, **options)
        else:
            keep_freed_memory()
            storage = data.LazyTensorStorage(self.size)
            if kind == "compressed":
                storage = data.CompressedListStorage(self.size, compression_level=1)
            make = data.PrioritizedReplayBuffer if prioritized else data.ReplayBuffer
            self.buffer = make(storage=storage, **options)
        chunks = [self._chunk(start) for start in range(0, 64 * CHUNK, CHUNK)]
        self.steps = itertools.cycle([each for chunk in chunks for each in [chunk] * CHUNK])
        self.fill()
        if kind == "pixring":
            closing.enter_context(self.buffer.ring)

    def _chunk(self, start: int) -> Any:
        columns = self.recording.columns(range(start, start + CHUNK))
        numbers, obs, action, next_obs, _, done = map(torch.from_numpy, columns)
        after = {"obs": next_obs, "reward": numbers[:, None], "done": done[:, None]}
        return TensorDict({"obs": obs, "action": action, "next": after}, [CHUNK])

    def add(self, steps: Iterable[Any]) -> None:
        for chunk in itertools.islice(steps, 0, None, CHUNK):
            self.buffer.extend(chunk)

    def sampler(self, batch: int, prioritized: bool = False) -> Callable[[], Sample]:
        new = torch.from_numpy(priorities(batch))

        def sample() -> Sample:
            drawn, info = self.buffer.sample(batch, return_info=True)
            if prioritized:
                self.buffer.update_priority(info["index"], new)
            return drawn["next", "reward"], drawn["obs"], drawn["action"], drawn["next", "obs"]

        return sample
