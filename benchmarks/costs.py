"""Costs that must not grow faster than the job. Each is a ratio within one run, with its target.

    PYTHONPATH=python python benchmarks/costs.py [--only CASE...] [--json FILE]

Prints a table and then JSON. The status is 1 if a target is missed.
"""

import argparse
import itertools
import json
import math
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import pixring

STATE, ACTION = pixring.Array((4,), "float32"), pixring.Array((), "int64")
EPISODE = 20
ROUNDS = 5
TURN_SECONDS = 0.5  # at most, so that a slow case still ends
REFUSALS = (ValueError, OSError, pixring.Full)


class Cost(NamedTuple):
    what: str
    measured: str
    ratio: float | None  # None if the case was refused
    limit: float | None  # None if it is only reported

    @property
    def met(self) -> bool:
        return self.limit is None or (self.ratio is not None and self.ratio <= self.limit)


def unless_refused(
    what: str, limit: float | None, measure: Callable[[], tuple[str, float]]
) -> Cost:
    try:
        return Cost(what, *measure(), limit)
    except TimeoutError:
        raise
    except REFUSALS as error:
        return Cost(what, str(error), None, limit)


def times(more: float, less: float) -> tuple[str, float]:
    return f"{more * 1e3:,.3f} ms against {less * 1e3:,.3f} ms", more / less


def sizes(more: int, less: int) -> tuple[str, float]:
    return f"{more / 2**20:,.1f} MiB against {less / 2**20:,.1f} MiB", more / less


def held(wanted: int, count: int) -> tuple[str, float]:
    return f"{count:,} of {wanted:,} steps", wanted / max(count, 1)


def medians(works: Mapping[int, Callable[[], float]], rounds: int = ROUNDS) -> dict[int, float]:
    """In turns, so that a slow moment of the machine falls on all."""
    turns = [{key: work() for key, work in works.items()} for _ in range(rounds)]
    return {key: statistics.median(each[key] for each in turns) for key in works}


def seconds_each(loader: Iterator[pixring.Batch], count: int) -> float:
    start = time.perf_counter()
    for done, _ in enumerate(loader, 1):
        elapsed = time.perf_counter() - start
        if done == count or elapsed > TURN_SECONDS:
            return elapsed / done
    raise AssertionError("the loader ended early")


def reserved(ring: pixring.Ring) -> int:
    """What the kernel counts, if that is more than the ring says."""
    stats = ring.stats()
    blocks = os.stat(f"/dev/shm/pixring.{ring.name}").st_blocks if stats["backing"] == "shm" else 0
    return max(int(stats["bytes_reserved"]), 512 * blocks)


def play(writer: pixring.Writer, steps: int) -> None:
    state = np.zeros(STATE.shape, STATE.dtype)
    writer.reset(state)
    for step in range(1, steps + 1):
        writer.step(step, state, 1.0, step == steps)


def play_in_lock_step(writer: pixring.VectorWriter, steps: int) -> None:
    """One episode in each environment."""
    envs = len(writer.streams)
    states, ones = np.zeros((envs, *STATE.shape), STATE.dtype), np.ones(envs, np.int64)
    rewards = np.ones(envs, np.float32)
    writer.reset(states)
    for step in range(1, steps + 1):
        writer.step(ones, states, rewards, np.full(envs, step == steps))


def short_writers() -> Iterator[Cost]:
    """A new writer for each episode, against one writer for all."""
    capacity = 100_000
    with (
        pixring.Ring(STATE, ACTION, capacity=capacity) as many,
        pixring.Ring(STATE, ACTION, capacity=capacity) as one,
        one.writer() as lasting,
    ):
        for _ in range(2 * capacity // EPISODE):
            play(lasting, EPISODE)
            with many.writer() as writer:
                play(writer, EPISODE)
        what = f"A writer for each {EPISODE}-step episode"
        yield Cost(f"{what}: capacity over steps held", *held(capacity, len(many)), 1)
        yield Cost(f"{what}: memory, against one writer", *sizes(reserved(many), reserved(one)), 2)


def priority_updates() -> Iterator[Cost]:
    """One batch after many updates. The doublings find a cliff that has only moved."""
    steps, random = 1_000_000, np.random.default_rng(0)
    with pixring.Ring(STATE, ACTION, capacity=steps) as ring:
        play_in_lock_step(ring.vector_writer(16, "disabled"), steps // 16)
        loader = ring.transitions(256, prioritized=True, seed=0)
        next(loader)

        def batch_after(updates: int) -> float:
            ring.update_priorities(random.permutation(steps)[:updates], random.random(updates))
            return seconds_each(loader, 1)

        counts = [1 << power for power in range(12, 20)]
        cost = medians({n: partial(batch_after, n) for n in (*counts, 16_385)})
    what = "A prioritized batch after {:,} updates, against {:,}"
    yield Cost(what.format(16_385, 16_384), *times(cost[16_385], cost[16_384]), 1.5)
    less, more = max(itertools.pairwise(counts), key=lambda pair: cost[pair[1]] / cost[pair[0]])
    yield Cost(f"{what.format(more, less)}: the worst doubling", *times(cost[more], cost[less]), 3)


def _queue_read(streams: int, read: Callable[[pixring.Ring], pixring.Loader], runs: int) -> float:
    """Seconds for a batch of `runs` episodes' steps, while every stream is open and has some."""
    each = 2
    total = each * streams * EPISODE
    with pixring.Ring(STATE, ACTION, mode="queue", capacity=2 * total, streams=streams) as ring:
        writer, loader = ring.vector_writer(streams, "disabled"), read(ring)
        costs = []
        for _ in range(math.ceil(400 / streams)):  # a few streams are read too soon to time once
            for _ in range(each):
                play_in_lock_step(writer, EPISODE)
            costs.append(seconds_each(loader, each * streams // runs))
        return statistics.median(costs)


def many_streams() -> Iterator[Cost]:
    """Reading a queue with many streams, against one with few."""

    def episodes(ring: pixring.Ring) -> pixring.Loader:
        return ring.episodes(timeout=10)

    def rollouts(ring: pixring.Ring) -> pixring.Loader:
        return ring.rollouts(8, EPISODE, timeout=10)

    for read, runs, counts in ((episodes, 1, (40, 400, 4000)), (rollouts, 8, (64, 4096))):
        cost = medians({n: partial(_queue_read, n, read, runs) for n in counts})
        for n in counts[1:]:
            what = f"A batch of {read.__name__} with {n:,} streams, against {counts[0]}"
            yield Cost(what, *times(cost[n], cost[counts[0]]), 2)


def rare_sequences() -> Iterator[Cost]:
    """Ten episodes are long enough, against a ring of as many steps in which all are."""
    length, long = 32, 40
    for episodes in (20_000, 80_000):
        steps = episodes * EPISODE
        rare = [long if i % (episodes // 10) == 0 else EPISODE for i in range(episodes)]
        with ExitStack() as rings:
            works = {}
            for key, lengths in enumerate((rare, [long] * (steps // long))):
                ring = rings.enter_context(pixring.Ring(STATE, ACTION, capacity=2 * steps))
                writer = ring.writer()
                for each in lengths:
                    play(writer, each)
                loader = ring.sequences(32, length, pad=False, seed=0, timeout=30)
                next(loader)
                works[key] = partial(_batches_while_writing, writer, loader)
            cost = medians(works)
        what = f"Sequences when 10 episodes in {episodes:,} are long enough, against all"
        yield Cost(what, *times(cost[0], cost[1]), 3)


def _batches_while_writing(writer: pixring.Writer, loader: pixring.Loader) -> float:
    costs = []
    for _ in range(3):
        play(writer, EPISODE)
        costs.append(seconds_each(loader, 1))
    return statistics.mean(costs)


def _swing(envs: int, **options: Any) -> tuple[str, float]:
    """Of the steps held, over three laps after the first."""
    with pixring.Ring(STATE, ACTION, memory="64MiB", **options) as ring:
        writer, lengths = ring.vector_writer(envs, "disabled"), []
        while (written := ring.stats()["written"]) < 4 * ring.capacity:
            play_in_lock_step(writer, EPISODE)
            if written > ring.capacity:
                lengths.append(len(ring))
    return f"{min(lengths):,} to {max(lengths):,} steps", max(lengths) / min(lengths)


def lock_step() -> Iterator[Cost]:
    """All streams fill their blocks at the same moment."""
    what = "1,000 lock-step streams with memory=: most steps held over fewest"
    yield unless_refused(what, 1.15, partial(_swing, 1000, streams=1000))
    # `streams` limits a ring with memory=, so this may be refused.
    yield unless_refused("The same, with the default streams=", None, partial(_swing, 1000))


def many_envs() -> Iterator[Cost]:
    """More environments than a GPU simulator's usual 4,096."""
    envs = 8192
    steps = envs * EPISODE

    def measure() -> tuple[str, float]:
        with pixring.Ring(STATE, ACTION, capacity=steps, streams=envs) as ring:
            play_in_lock_step(ring.vector_writer(envs, "disabled"), EPISODE)
            batch = ring.gather(np.arange(steps - len(ring), steps), fields=["stream"])
            if len(np.unique(batch.stream)) != envs:
                raise AssertionError("some environment's steps are missing")
            return held(steps, len(batch))

    yield unless_refused(f"{envs:,} envs: steps written over steps read back", 1, measure)


def large_capacity() -> Iterator[Cost]:
    """Memory is committed as steps need it."""
    steps = 100_000

    def taken(capacity: int) -> int:
        with pixring.Ring(STATE, ACTION, capacity=capacity) as ring:
            play(ring.writer(), steps)
            return reserved(ring)

    what = f"Memory for {steps:,} steps with capacity=60,000,000, against capacity={steps:,}"
    yield unless_refused(what, 2, lambda: sizes(taken(60_000_000), taken(steps)))


def _sprites() -> pixring.Ring:
    """Stacks of four 84x84 frames, in which a square moves over a fixed picture."""
    random = np.random.default_rng(0)
    frames = np.tile(random.integers(0, 256, (84, 84), np.uint8), (1004, 1, 1))
    for frame, (y, x) in zip(frames, random.integers(0, 64, (len(frames), 2)), strict=True):
        frame[y : y + 20, x : x + 20] = 255
    ring = pixring.Ring(pixring.Array((4, 84, 84), "uint8"), ACTION, capacity=10**5, frame_stack=4)
    with ring.writer() as writer:
        for _ in range(100):
            writer.reset(frames[:4])
            for step in range(1, 1001):
                writer.step(0, frames[step : step + 4], 0.0, step == 1000)
    return ring


def _sample_seconds(loader: Iterator[pixring.Batch]) -> float:
    rows = len(next(loader))  # the loader before has emptied the caches
    return seconds_each(loader, 8192 // rows) / rows


def batches() -> Iterator[Cost]:
    with _sprites() as one, _sprites() as other:
        loaders: dict[int, Any] = {size: one.transitions(size) for size in (32, 256, 2048)}
        for size in (32, 256):
            loaders[-size] = pixring.mix(one.transitions(size // 2), other.transitions(size // 2))
        works = {key: partial(_sample_seconds, loader) for key, loader in loaders.items()}
        each = medians(works, rounds=21)
    for size in (32, 256):
        what = f"A batch of {size} from a mix of two rings, against one ring"
        yield Cost(what, *times(each[-size] * size, each[size] * size), 1.1)
    what = "2,048 samples in one batch, against batches of 256"
    yield Cost(what, *times(each[2048] * 2048, each[256] * 2048), 1.15)


def _robot(side: int) -> pixring.Ring:
    """A fixed camera in which a square moves, and 14 joints."""
    random = np.random.default_rng(0)
    joints = pixring.Array((14,), "float32")
    spaces = {"image": pixring.Array((side, side, 3), "uint8"), "state": joints}
    ring = pixring.Ring(spaces, joints, capacity=10_000)
    scene, state = random.integers(0, 256, (side, side, 3), np.uint8), np.zeros(14, np.float32)
    with ring.writer() as writer:
        for step, (y, x) in enumerate(random.integers(0, side - 20, (ring.capacity, 2))):
            image = scene.copy()
            image[y : y + 20, x : x + 20] = 255
            obs = {"image": image, "state": state}
            if step % 400 == 0:
                writer.reset(obs)
            writer.step(state, obs, 0.0, step % 400 == 399)
    return ring


def chunks() -> Iterator[Cost]:
    """The smaller the frames, the more the actions count."""
    two = {"obs": [-1, 0]}
    for side in (64, 128):
        with _robot(side) as ring:
            loaders = [
                ring.transitions(64, offsets=offsets, edge="clamp", fields=list(offsets))
                for offsets in (two, two | {"action": range(50)})
            ]
            each = medians({i: partial(seconds_each, e, 20) for i, e in enumerate(loaders)}, 21)
        what = f"2 observations of {side}x{side}x3 and 50 actions, against the observations alone"
        yield Cost(what, *times(each[1], each[0]), 1.25)


def far_future() -> Iterator[Cost]:
    """Walking every row would cost a thousand times as much."""
    steps = 400_000
    with ExitStack() as rings:
        works = {}
        for length in (100, 100_000):
            ring = rings.enter_context(pixring.Ring(STATE, ACTION, capacity=steps))
            with ring.writer() as writer:
                for _ in range(steps // length):
                    play(writer, length)
            works[length] = partial(seconds_each, ring.transitions(256, future=["obs"]), 50)
        each = medians(works)
    what = "Future steps in episodes of 100,000 steps, against episodes of 100"
    yield Cost(what, *times(each[100_000], each[100]), 10)


CASES = {
    case.__name__: case
    for case in (
        *(short_writers, priority_updates, many_streams, rare_sequences),
        *(lock_step, many_envs, large_capacity, batches, chunks, far_future),
    )
}


def table(costs: list[Cost]) -> str:
    rows = [["Cost", "Measured", "Ratio", "At most"], ["---"] * 4]
    for cost in costs:
        ratio = "refused" if cost.ratio is None else f"{cost.ratio:.2f}x"
        target = "no target" if cost.limit is None else f"{cost.limit}x"
        rows.append([cost.what, cost.measured, ratio, target + ("" if cost.met else " **missed**")])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", choices=CASES, default=CASES, help="cases to run")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the JSON here as well")
    options = parser.parse_args()
    costs: list[Cost] = []
    for name in options.only:
        print(f"measuring {name}", file=sys.stderr)
        costs += CASES[name]()
    text = json.dumps([c._asdict() | {"refused": c.ratio is None, "met": c.met} for c in costs])
    print(table(costs), text, sep="\n\n")
    if options.json:
        options.json.write_text(text + "\n")
    return 0 if all(cost.met for cost in costs) else 1


if __name__ == "__main__":
    sys.exit(main())
