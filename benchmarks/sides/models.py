"""What world models and policies move: runs of steps with wide latents, and weights."""

from typing import Any

import numpy as np
import torch
from harness.work import Work, expect, keep_freed_memory

import pixring

from . import recordings
from .rings import new_ring

RUNS, LENGTH = 16, 65
LATENT = 10_240  # float32 values, so 40 kB


class Latents:
    """A step's latent is filled with its number, which is its reward too."""

    def __init__(self, steps: int) -> None:
        self.recording, self.size = recordings.load("CoinRun"), steps
        self.numbers = np.arange(steps) % len(self.recording.steps)

    def check(self, batch: tuple[Any, Any, Any]) -> None:
        numbers, obs, latents = map(np.asarray, batch)
        self.recording.check((numbers, obs, None, None))
        expect((latents.reshape(-1, LATENT) == numbers.reshape(-1, 1)).all(), "the latents match")

    def draw(self) -> tuple[Any, Any, Any, Any]:
        """Where the steps are, and their numbers, frames and latents."""
        raise NotImplementedError

    def update(self, where: Any, latents: Any) -> None:
        raise NotImplementedError

    def sample(self, update: bool = False) -> Work:
        def call() -> Any:
            where, *batch = self.draw()
            if update:
                self.update(where, batch[-1])
            return batch

        return Work(call, RUNS * LENGTH, self.check)


class RingLatents(Latents):
    def __init__(self, steps: int, mutable: bool = False) -> None:
        super().__init__(steps)
        made, extras = self.recording, {"latent": pixring.Array((LATENT,), "float32")}
        options: dict[str, Any] = {"extras": extras, "mutable": ["latent"] * mutable}
        self.ring = new_ring(made.obs, made.action, capacity=steps, **options)
        writer = self.ring.writer()
        for number, obs, action, next_obs, first, done in (made.steps[n] for n in self.numbers):
            if first:
                writer.reset(obs)
            writer.step(action, next_obs, number, done, latent=np.full(LATENT, number, "f4"))
        fields = ["obs", "action", "reward", "terminated", "index", "latent"]
        self.loader = self.ring.sequences(RUNS, LENGTH, fields=fields, pad=False)

    def draw(self) -> tuple[Any, Any, Any, Any]:
        batch = next(self.loader)
        return batch.index, batch.reward, batch.obs[:, :LENGTH], batch.latent

    def update(self, where: Any, latents: Any) -> None:
        self.ring.update(where, latent=latents)


class ArrayLatents(Latents):
    def __init__(self, steps: int) -> None:
        keep_freed_memory()
        super().__init__(steps)
        self.reward, self.obs, self.action, _, _, self.done = self.recording.columns(self.numbers)
        self.latent = self.reward[:, None].repeat(LATENT, 1)
        self.random = np.random.default_rng(0)

    def draw(self) -> tuple[Any, Any, Any, Any]:
        rows = self.random.integers(self.size - LENGTH, size=(RUNS, 1)) + np.arange(LENGTH)
        self.action.take(rows), self.done.take(rows)
        return rows, self.reward.take(rows), self.obs.take(rows, 0), self.latent.take(rows, 0)

    def update(self, where: Any, latents: Any) -> None:
        self.latent[where] = latents


class Slices(ArrayLatents):
    """TorchRL's SliceSampler, over the same arrays."""

    def __init__(self, steps: int) -> None:
        from tensordict import TensorDict
        from torchrl import data

        super().__init__(steps)
        columns = {key: getattr(self, key) for key in ("reward", "obs", "action", "done", "latent")}
        columns["episode"] = np.cumsum(self.done) - self.done
        sampler = data.SliceSampler(slice_len=LENGTH, traj_key="episode", cache_values=True)
        storage = data.LazyTensorStorage(steps)
        self.buffer = data.ReplayBuffer(storage=storage, sampler=sampler, batch_size=RUNS * LENGTH)
        self.buffer.extend(TensorDict(columns, [steps]))
        self.latent = storage[:]["latent"]

    def draw(self) -> tuple[Any, Any, Any, Any]:
        batch, info = self.buffer.sample(return_info=True)
        return info["index"][0], batch["reward"], batch["obs"], batch["latent"]

    def update(self, where: Any, latents: Any) -> None:
        self.latent.index_copy_(0, where, latents)


class Weights:
    def __init__(self, width: int) -> None:
        self.learner, self.actor = (
            torch.nn.Sequential(*(torch.nn.Linear(width, width) for _ in range(5))) for _ in "la"
        )

    def _check(self, _: object) -> None:
        pairs = zip(self.learner.parameters(), self.actor.parameters(), strict=True)
        expect(all(torch.equal(*pair) for pair in pairs), "the weights arrived")
        self.learner[0].weight.data += 1

    def load(self) -> Work:
        return Work(lambda: self.actor.load_state_dict(self.learner.state_dict()), 1, self._check)

    def publish_and_pull(self) -> Work:
        ring = new_ring(np.zeros(1), np.zeros(1), capacity=100)

        def call() -> None:
            ring.publish(self.learner.state_dict())
            ring.pull(self.actor)

        return Work(call, 1, self._check)
