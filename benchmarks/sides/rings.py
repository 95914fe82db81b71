"""A ring, through NumPy, torch, JAX and C."""

import ctypes
import itertools
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
from harness.work import Work, closing, expect

import pixring

from .buffer import VECTOR_ROUNDS, Buffer, Sample, frame_bytes, priorities
from .buffer import share as share
from .recordings import Step

FIELDS = ["obs", "action", "reward", "next_obs", "terminated"]  # what the peers give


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
        if "quality" in options:
            # So that it takes about the memory that the others do.
            self.max_error, self.size = None, steps or 4 * self.size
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
        new = priorities(batch) if options.get("prioritized") else None
        fields = FIELDS if new is None else [*FIELDS, "index", "weight"]
        loader = self.ring.transitions(batch, **{"fields": fields} | options)

        def sample() -> Sample:
            drawn = next(loader)
            if new is not None:
                self.ring.update_priorities(drawn.index, new)
            return drawn.reward, drawn.obs, drawn.action, drawn.next_obs

        return (lambda: jax.block_until_ready(sample())) if is_jax else sample

    def n_step(self, batch: int) -> Work:
        """With no discount, the return still says which step it starts at."""
        sample = self.sampler(batch, n_step=3, gamma=0.0)
        return Work(sample, batch, lambda drawn: self.check((*drawn[:3], None)))

    def gather(self, batch: int) -> Work:
        random, held = np.random.default_rng(0), self.ring.indices()

        def call() -> Sample:
            drawn = self.ring.gather(random.integers(held[0], held[-1], batch), fields=FIELDS)
            return drawn.reward, drawn.obs, drawn.action, drawn.next_obs

        return Work(call, batch, self.check)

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


class FromC(Ring):
    """The same ring, opened again by libpixring and driven by the loops of loops.c."""

    def _open(self, function: str, source: Any) -> Any:
        handle = ctypes.c_void_p()
        expect(getattr(self.c, function)(source, ctypes.byref(handle), None) == 0, function)
        closing.callback(getattr(self.c, function.replace("open", "close")), handle)
        return handle

    def __init__(self, frames: str, **options: Any) -> None:
        super().__init__(frames, **options)
        build = Path(os.environ["PIXRING_LAUNCHER"]).parents[1]
        self.c = ctypes.CDLL(str(build / "benchmarks/libbenchmark_loops.so"))
        self.c.loops_loader.restype = ctypes.c_void_p
        self.handle = self._open("pxr_ring_open", self.ring.name.encode())

    def sample(self, batch: int, **_: Any) -> Work:
        loader = ctypes.c_void_p(self.c.loops_loader(self.handle, batch))
        expect(loader, "the loader opens")
        closing.callback(self.c.pxr_loader_close, loader)
        numbers, obs, action, next_obs, _, done = self.recording.columns(np.zeros(batch))
        outputs = obs, action, next_obs, numbers, done
        buffers = (ctypes.c_void_p * len(outputs))(*(each.ctypes.data for each in outputs))

        def call() -> Sample:
            expect(self.c.loops_sample(loader, buffers, 8) >= 0, "sampling succeeds")
            return outputs[3], *outputs[:3]

        return Work(call, 8 * batch, self.check)

    def write(self) -> Work:
        writer, steps = self._open("pxr_writer_open", self.handle), self.recording.steps
        values = [(*map(np.asarray, step[:4]), *step[4:]) for step in steps]
        table = np.array(
            [(n, *(v.ctypes.data for v in rest[:3]), *rest[3:]) for n, *rest in values]
        )
        closing.callback(values.clear)  # the table points into them until then

        def call() -> None:
            expect(self.c.loops_write(writer, table.ctypes, len(steps)) >= 0, "writing succeeds")

        return Work(call, len(steps), self.check_held)
