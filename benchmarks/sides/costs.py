"""Costs that must not grow faster than the job. Each case sets a ring against another ring."""

import itertools
import os
import re
import subprocess
import tempfile
import warnings
from typing import Any

import numpy as np
from harness.work import Work, expect, memory

import pixring

from . import recordings
from .rings import Ring, new_ring, write_steps

STATE, ACTION, EPISODE = np.zeros(4, np.float32), np.int64(0), 20


def _play(writer: pixring.VectorWriter, steps: int) -> None:
    """One episode in each env. A step's action is its number, and its observation is one less."""
    envs = len(writer.streams)
    states, rewards = np.zeros((envs, len(STATE)), STATE.dtype), np.ones(envs, np.float32)
    writer.reset(states)
    for step in range(1, steps + 1):
        writer.step(np.full(envs, step), states + step, rewards, np.full(envs, step == steps))


def _check(batch: Any) -> None:
    expect((batch.obs[..., 0] + 1 == batch.action).all(), "each action has its observation")


class Episodes:
    """A ring of small steps. `long` of its episodes have twice the length."""

    def __init__(self, steps: int, length: int = EPISODE, envs: int = 1, long: int = 0) -> None:
        self.ring = new_ring(STATE, ACTION, capacity=2 * steps, streams=max(envs, 16))
        self.writer, self.random = (
            self.ring.vector_writer(envs, "disabled"),
            np.random.default_rng(0),
        )
        rounds = steps // length // envs
        for at in range(rounds):
            _play(self.writer, length * (2 if long and at % (rounds // long) == 0 else 1))

    def future(self) -> Work:
        return Work(self.ring.transitions(256, future=["obs"]).__next__, 256, _check)

    def make_among(self) -> Work:
        among = self.random.choice(len(self.ring), 1000, replace=False)

        def call() -> Any:
            with self.ring.transitions(32, prioritized=True, among=among) as loader:
                return next(loader)

        return Work(call, 1, lambda batch: expect(np.isin(batch.index, among).all(), "among holds"))

    def after_updates(self, updates: int) -> Work:
        loader = self.ring.transitions(256, prioritized=True)
        indices, new = (
            self.random.permutation(len(self.ring))[:updates],
            self.random.random(updates),
        )

        def call() -> Any:
            self.ring.update_priorities(indices, new)
            return next(loader)

        return Work(call, updates, _check)

    def sequences(self) -> Work:
        loader = self.ring.sequences(32, 32, pad=False)

        def call() -> Any:
            _play(self.writer, EPISODE)
            return next(loader)

        return Work(call, 1, _check)


class Queue:
    def __init__(self, streams: int, read: str) -> None:
        self.streams, self.runs = streams, {"episodes": 1, "rollouts": 8}[read]
        ring = new_ring(
            STATE, ACTION, mode="queue", capacity=4 * streams * EPISODE, streams=streams
        )
        self.writer = ring.vector_writer(streams, "disabled")
        self.loader = ring.episodes() if read == "episodes" else ring.rollouts(self.runs, EPISODE)

    def write_and_read(self) -> Work:
        def call() -> Any:
            _play(self.writer, EPISODE)
            for _ in range(self.streams // self.runs):
                batch = next(self.loader)
            return batch

        return Work(call, self.streams * EPISODE, _check)


class LockStep:
    """All streams fill their blocks at the same moment."""

    def __init__(self, envs: int) -> None:
        ring = new_ring(STATE, ACTION, memory="64MiB", streams=envs)
        writer, self.held = ring.vector_writer(envs, "disabled"), []
        while (written := ring.stats()["written"]) < 3 * ring.capacity:
            _play(writer, EPISODE)
            self.held += [len(ring)] * (written > ring.capacity)

    def fewest(self) -> int:
        return min(self.held)

    def most(self) -> int:
        return max(self.held)


class Reads(Ring):
    def mix(self, batch: int, parts: int) -> Work:
        loaders = [self.ring.transitions(batch // parts) for _ in range(parts)]
        loader = pixring.mix(*loaders) if parts > 1 else loaders[0]
        return Work(loader.__next__, batch, lambda b: self.check((b.reward, b.obs, None, None)))

    def chunks(self, actions: int) -> Work:
        offsets: dict[str, Any] = {"obs": [-1, 0], "action": range(actions)}
        loader = self.ring.transitions(
            64, offsets=offsets, edge="clamp", fields=[*offsets, "reward"]
        )
        return Work(loader.__next__, 64, lambda b: self.check((b.reward, b.obs[:, 1], None, None)))


class Sizes:
    """Each method gives bytes or steps."""

    def held(self, mutable: bool) -> int:
        frames = np.random.default_rng(0).integers(256, size=(100, 64, 64, 3), dtype=np.uint8)
        extras, latent = {"latent": pixring.Array((1024,), "float32")}, np.zeros(1024, np.float32)
        options: dict[str, Any] = {"extras": extras, "mutable": ["latent"] * mutable}
        ring = new_ring(frames[0], ACTION, memory="256MiB", **options)
        with ring.writer() as writer:
            writer.reset(frames[0])
            for frame in itertools.islice(itertools.cycle(frames), 40_000):
                writer.step(0, frame, 0.0, latent=latent)
        return len(ring)

    def writers(self, renewed: bool) -> int:
        frames, episodes = recordings.frames_of("Pong")[0], 1000
        ring = new_ring(frames[0], ACTION, capacity=episodes * EPISODE)
        lasting = ring.writer()
        for start in np.arange(2 * episodes) * EPISODE % (len(frames) - 2 * EPISODE):
            writer = ring.writer() if renewed else lasting
            writer.reset(frames[start])
            for step in range(1, EPISODE + 1):
                writer.step(0, frames[start + step], 0.0, step == EPISODE)
            if renewed:
                writer.close()
        expect(len(ring) == ring.capacity, "the ring is full")
        return int(ring.stats()["bytes_reserved"])

    def reserved(self, capacity: int) -> int:
        ring = new_ring(STATE, ACTION, capacity=capacity)
        _play(ring.vector_writer(1, "disabled"), 100_000)
        return int(ring.stats()["bytes_reserved"])

    def _noise(self, shape: tuple[int, ...], steps: int) -> pixring.Ring:
        frames = np.random.default_rng(0).integers(256, size=(8, *shape), dtype=np.uint8)
        ring = new_ring(frames[0], ACTION, capacity=steps)
        episode = (
            recordings.Step(0, frames[0], 0, frames[n % 8], n == 1, n == steps)
            for n in range(1, steps + 1)
        )
        with ring.writer() as writer:
            write_steps(writer, episode)
        return ring

    def large_frames(self) -> int:
        return int(self._noise((1080, 1920, 3), 24).stats()["bytes_reserved"])

    def warned_of(self) -> float:
        with warnings.catch_warnings(record=True) as caught:
            self.large_frames()
        size, unit = re.findall(r"may need ([\d.]+) (\w)iB", str(caught[0].message))[0]
        return float(size) * 1024 ** " KMGT".index(unit)

    def episode(self) -> int:
        return 4096 * 128 * 128 * 3

    def to_minari(self) -> int:
        """How much the most that the process has held grows."""
        export, ring = pixring.datasets.to_minari, self._noise((128, 128, 3), 4096)
        for index in ring.indices():
            ring.gather(index)  # maps the ring's pages, which would count as growth
        with open("/proc/self/clear_refs", "w") as peak:
            peak.write("5")
        before = memory("VmHWM")
        export(ring, os.path.join(tempfile.mkdtemp(), "noise-v0"))
        return memory("VmHWM") - before

    def info(self) -> int:
        """The most that the command held. A child of this process would inherit its peak."""
        self._noise((128, 128, 3), 4096).save("noise.pixring")
        command = ["/usr/bin/time", "-f%M", os.environ["PIXRING_LAUNCHER"], "info", "noise.pixring"]
        return int(subprocess.run(command, check=True, capture_output=True).stderr) << 10
