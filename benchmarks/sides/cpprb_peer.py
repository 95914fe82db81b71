"""cpprb."""

from collections.abc import Callable, Iterable
from typing import Any

import cpprb
import numpy as np
from harness.work import keep_freed_memory

from .buffer import Buffer, Sample, pair_bytes, priorities
from .buffer import share as share
from .recordings import Step


class Cpprb(Buffer):
    """`compact` stores each frame once, and needs the stack on the last axis."""

    def __init__(
        self,
        frames: str,
        steps: int | None = None,
        prioritized: bool = False,
        compact: bool = False,
    ) -> None:
        keep_freed_memory()
        super().__init__(frames, steps, pair_bytes)
        self._compact, obs, action = compact, self.recording.obs, self.recording.action
        like_obs = {
            "shape": np.moveaxis(obs, 0, -1).shape if compact else obs.shape,
            "dtype": obs.dtype,
        }
        like_action = {"shape": action.shape or 1, "dtype": action.dtype}
        fields: dict[str, Any] = {"obs": like_obs, "act": like_action, "rew": {}, "done": {}}
        options = {"next_of": "obs", "stack_compress": "obs"} if compact else {}
        kind = cpprb.PrioritizedReplayBuffer if prioritized else cpprb.ReplayBuffer
        self._buffer = kind(
            self.size, fields | ({} if compact else {"next_obs": like_obs}), **options
        )
        self.fill()

    def add(self, steps: Iterable[Step]) -> None:
        buffer = self._buffer
        for number, obs, action, next_obs, _, done in steps:
            if self._compact:
                obs, next_obs = np.moveaxis(obs, 0, -1), np.moveaxis(next_obs, 0, -1)
            buffer.add(obs=obs, act=action, rew=number, next_obs=next_obs, done=done)
            if done:
                buffer.on_episode_end()

    def sampler(self, batch: int, prioritized: bool = False) -> Callable[[], Sample]:
        new = priorities(batch)

        def sample() -> Sample:
            drawn = self._buffer.sample(batch)
            if prioritized:
                self._buffer.update_priorities(drawn["indexes"], new)
            return drawn["rew"], drawn["obs"], drawn["act"], drawn["next_obs"]

        return sample
