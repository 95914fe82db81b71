"""A ring, through NumPy, torch and JAX."""

import itertools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from harness.work import Work, closing, expect

import pixring

from .buffer import VECTOR_ROUNDS, Buffer, Sample, frame_bytes, priorities
from .buffer import share as share
from .recordings import Step


def new_ring(obs: Any, action: Any, **options: Any) -> pixring.Ring:
    """For values like these."""
    spaces = (pixring.Array(each.shape, each.dtype.name) for each in (obs, action))
    return closing.enter_context(pixring.Ring(*spaces, **options))


def write_steps(writer: pixring.Writer, steps: Iterable[Step]) -> None:
    for number, obs, action, next_obs, first, done in steps:
        if first:
            writer.reset(obs)
        writer.step(action, next_obs, number, done)


class Ring(Buffer):
    """With `envs`, it is written through a vector writer."""

    def __init__(self, frames: str, steps: int | None = None, envs: int = 0, **options: Any):
        super().__init__(frames, steps, frame_bytes)
        self.max_error, self.envs, made = options.get("max_error", 0), envs, self.recording
        options |= {"streams": max(envs, 16), "capacity": self.size, "frame_stack": made.stack}
        self.ring = new_ring(made.obs, made.action, **options)
        if envs:
            with self.ring.vector_writer(envs, "disabled") as writer:
                write = self._vector_writer(writer)
                while self.ring.stats()["written"] < self.size:
                    write()
        else:
            self._writer = self.ring.writer()
            self.fill()

    def add(self, steps: Iterable[Step]) -> None:
        write_steps(self._writer, steps)

    def bytes(self) -> float:
        return float(self.ring.stats()["bytes_reserved"] / len(self.ring))

    def sampler(self, batch: int, **options: Any) -> Callable[[], Sample]:
        if is_jax := options.get("device") == "jax":
            import jax

            options["device"] = jax.devices("cpu")[0]
        loader = self.ring.transitions(batch, **options)
        new = priorities(batch) if options.get("prioritized") else None

        def sample() -> Sample:
            drawn = next(loader)
            if new is not None:
                self.ring.update_priorities(drawn.index, new)
            return drawn.reward, drawn.obs, drawn.action, drawn.next_obs

        return (lambda: jax.block_until_ready(sample())) if is_jax else sample

    def epoch(self, batch: int) -> Work:
        sample, batches = self.sampler(batch, epochs=10**6), range(self.size // batch)

        def call() -> Sample:
            for _ in batches:
                last = sample()
            return last

        return Work(call, len(batches) * batch, self.check)

    def stage(self, batch: int, feed: str) -> Work:
        """A read up to the upload, which is all that the CPU does for a GPU's batch."""
        loader = self.ring.transitions(batch, feed=feed)

        def check(_: object) -> None:
            expect(loader.stats()["feed"] == feed, f"the feed is {feed}")
            drawn = next(loader)
            self.check((drawn.reward, drawn.obs, drawn.action, drawn.next_obs))

        return Work(lambda: loader._handle.next(-1), batch, check)

    def _vector_writer(self, writer: pixring.VectorWriter) -> Callable[[], None]:
        """Each lane plays a few steps forth and back, so that no frame jumps."""
        rounds = self.recording.lanes(self.envs, VECTOR_ROUNDS)
        calls = itertools.cycle(rounds + rounds[-2:0:-1])
        never = np.zeros(self.envs, bool)
        writer.reset(rounds[0][1])

        def write() -> None:
            numbers, _, actions, next_obs, *_ = next(calls)
            writer.step(actions, next_obs, numbers, never, never)

        return write

    def check(self, sample: Sample) -> None:
        numbers, obs, *others = sample
        super().check((numbers, None if self.envs else obs, *others))

    def vector_write(self, **options: Any) -> Work:
        write = self._vector_writer(self.ring.vector_writer(self.envs, "disabled", **options))
        return Work(write, self.envs, self.check_held)
