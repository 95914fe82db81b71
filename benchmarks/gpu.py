"""Batches of small stacks and large frames onto a GPU: pixring, beside arrays that torch uploads.

Needs only NumPy and torch. `--device cpu` tries the program out, and measures nothing about a GPU.
"""

import argparse
import contextlib
import json
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

import pixring

STACK, SIDE = 4, 84
ROUNDS = 5
CAMERA_STEPS = 5000  # at most
LARGE_SHAPE, LARGE_BATCH, LARGE_STEPS = (480, 640, 3), 32, 500
DECODERS = ("pxr_unpack", "pxr_lossy")

Frames = NDArray[np.uint8]
Draw = Callable[[], tuple[torch.Tensor, torch.Tensor]]
Reads = dict[str, tuple[pixring.Ring, dict[str, Any]]]

READS: dict[str, dict[str, Any]] = {
    "uint8": {},
    "uint8, feed=map": {"feed": "map"},
    "uint8, threads=4": {"threads": 4},
    "uint8, prefetch=0": {"prefetch": 0},
    "uint8, shift=4": {"shift": 4},
    "uint8, crop=76": {"crop": (76, 76)},
    "uint8, channels_first": {"channels_first": True},
    "uint8, prioritized": {"prioritized": True},
    "float32": {"image_dtype": "float32"},
    "float32, feed=map": {"image_dtype": "float32", "feed": "map"},
    "float32, shift=4": {"image_dtype": "float32", "shift": 4},
    "float32, channels_first": {"image_dtype": "float32", "channels_first": True},
    "bfloat16": {"image_dtype": "bfloat16"},
    "camera, uint8": {},
    "camera, float32": {"image_dtype": "float32"},
}


def drawn_frames(count: int = 2000) -> Frames:
    """Twelve sprites that cross a tiled background."""
    random = np.random.default_rng(0)
    tiles = random.integers(0, 128, (SIDE // 7, SIDE // 7), np.uint8)
    frames = np.tile(tiles.repeat(7, 0).repeat(7, 1), (count, 1, 1))
    starts, speeds = random.uniform(0, SIDE, (12, 2)), random.uniform(-2, 2, (12, 2))
    for moment, frame in enumerate(frames):
        for sprite, (y, x) in enumerate(((starts + moment * speeds) % (SIDE - 4)).astype(int)):
            frame[y : y + 4, x : x + 4] = 255 - 8 * sprite
    return frames


def camera_frames(count: int = 500, shape: tuple[int, ...] = (SIDE, SIDE)) -> Frames:
    """A smooth scene that pans by a pixel a step, with sensor noise."""
    random = np.random.default_rng(0)
    height, width, *channels = shape
    across = random.integers(-2, 3, (1, width + count, *channels)).cumsum(1)
    down = random.integers(-2, 3, (height, 1, *channels)).cumsum(0)
    scene = (128 + across + down).clip(0, 252).astype(np.uint8)
    frames = np.stack([scene[:, x : x + width] for x in range(count)])
    noisy: Frames = frames + random.integers(0, 4, frames.shape, np.uint8)
    return noisy


def stacked(frames: Frames, steps: int) -> Frames:
    return frames[(np.arange(steps + 1)[:, None] + np.arange(STACK)) % len(frames)]


class Arrays:
    """The usual buffer: whole stacks in host memory, gathered and then uploaded."""

    def __init__(self, stacks: Frames, batch: int, device: torch.device) -> None:
        self.stacks = torch.from_numpy(stacks)
        self.batch = batch
        self.device = device

    def upload(self, index: torch.Tensor, floats: bool) -> torch.Tensor:
        # torch reuses pinned blocks once their copies are done, so gathering overlaps uploading.
        shape = (len(index), *self.stacks.shape[1:])
        staged = torch.empty(shape, dtype=torch.uint8, pin_memory=self.device.type == "cuda")
        torch.index_select(self.stacks, 0, index, out=staged)
        uploaded = staged.to(self.device, non_blocking=True)
        return uploaded.float().div_(255) if floats else uploaded

    def draw(self, floats: bool) -> Draw:
        def pair() -> tuple[torch.Tensor, torch.Tensor]:
            index = torch.randint(len(self.stacks) - 1, (self.batch,))
            return self.upload(index, floats), self.upload(index + 1, floats)

        return pair


def filled_ring(stored: Frames, **options: Any) -> pixring.Ring:
    spaces = pixring.Array(stored.shape[1:], "uint8"), pixring.Array((), "int64")
    ring = pixring.Ring(*spaces, capacity=len(stored), streams=1, **options)
    with ring.writer() as writer:
        writer.reset(stored[0])
        for stack in stored[1:]:
            writer.step(0, stack, 0.0)
    return ring


def draw_from(loader: pixring.Loader, updated: pixring.Ring | None) -> Draw:
    def pair() -> tuple[torch.Tensor, torch.Tensor]:
        batch = next(loader)
        if updated is not None:
            updated.update_priorities(batch.index, batch.reward + 1)
        return batch.obs, batch.next_obs

    return pair


def finish(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def batches_per_second(draw: Draw, device: torch.device, seconds: float) -> float:
    for _ in range(4):  # uses up what was prefetched while the others ran
        draw()
    finish(device)
    count, start = 0, time.perf_counter()
    while time.perf_counter() - start < seconds:
        draw()
        count += 1
    finish(device)
    return count / (time.perf_counter() - start)


def gpu_microseconds(work: Callable[[], object]) -> float:
    """The median time that `work` takes of the current stream, without the host's share."""
    cuda: Any = torch.cuda  # these parts have no annotations
    times = []
    for _ in range(15):
        start, end = (cuda.Event(enable_timing=True) for _ in range(2))
        time.sleep(0.01)  # lets the next upload finish
        cuda._sleep(10_000_000)  # holds the stream while the work is queued
        start.record()
        work()
        end.record()
        end.synchronize()
        times.append(1000 * start.elapsed_time(end))
    return float(statistics.median(times))


def decoding_microseconds(draw: Draw, batches: int = 15) -> float | None:
    """For each batch. The decoders run on the loader's own stream, which only a profiler sees."""
    time.sleep(0.2)  # lets prefetching finish, here and below
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(batches):
            draw()
        time.sleep(0.2)
        torch.cuda.synchronize()
    ran = [(each.name, each.time_range.elapsed_us()) for each in profile.events() or []]
    if not any(name.startswith("pxr_") for name, _ in ran):
        return None
    return float(sum(taken for name, taken in ran if name in DECODERS) / batches)


def kernel_times(draw: Draw) -> dict[str, float | None]:
    outputs = torch.cat(draw())
    return {
        "decode_us": decoding_microseconds(draw),
        "expand_us": gpu_microseconds(draw),
        "fill_us": gpu_microseconds(lambda: outputs.fill_(1)),
    }


def check_equal(ring: pixring.Ring, stacks: Frames, device: torch.device, transpose: bool) -> None:
    for dtype in (None, "float32"):
        with ring.transitions(
            64, device=device, image_dtype=dtype, channels_first=transpose
        ) as loader:
            batch = next(loader)
        index = batch.index.cpu().numpy()
        for got, stored in ((batch.obs, stacks[index]), (batch.next_obs, stacks[index + 1])):
            expected = stored.astype(np.float32) / np.float32(255) if dtype else stored
            if not np.array_equal(got.cpu().numpy(), expected):
                sys.exit(f"a {dtype or 'uint8'} batch differs from what was written")


def check_as_on_host(ring: pixring.Ring, device: torch.device) -> None:
    index = np.arange(8)
    on_device, on_host = ring.gather(index, device=device), ring.gather(index)
    if not np.array_equal(on_device.obs.cpu().numpy(), on_host.obs):
        sys.exit("a batch of large frames differs from the host's")


def measure(
    reads: Reads, stacks: Frames, batch: int, options: argparse.Namespace
) -> list[dict[str, Any]]:
    device = options.device
    arrays = Arrays(stacks, batch, device)
    draws = {"arrays uint8": arrays.draw(False), "arrays float32": arrays.draw(True)}
    loaders: dict[str, pixring.Loader] = {}
    with contextlib.ExitStack() as opened:
        for title, (ring, read) in reads.items():
            name = f"pixring {title}"
            loaders[name] = opened.enter_context(ring.transitions(batch, device=device, **read))
            draws[name] = draw_from(loaders[name], ring if "prioritized" in read else None)
        rates: dict[str, list[float]] = {name: [] for name in draws}
        for _ in range(ROUNDS):
            for name, draw in draws.items():
                rate = batches_per_second(draw, device, options.seconds / ROUNDS)
                rates[name].append(batch * rate)

        rows = []
        for name, samples in rates.items():
            row: dict[str, Any] = {
                "name": name,
                "batch": batch,
                "shape": stacks.shape[1:],
                "samples_per_s": statistics.median(samples),
                "slowest": min(samples),
                "fastest": max(samples),
                "staged_bytes_per_sample": 2 * stacks[0].nbytes,
            }
            if name in loaders:
                stats = loaders[name].stats()
                delivered = stats["batches"] * batch
                row["staged_bytes_per_sample"] = stats["staged_bytes"] // delivered
                row |= {key: stats[key] for key in ("feed", "expand", "fallback")}
                # Updating priorities waits for the GPU, which would count as the kernels' time.
                if stats["expand"] == "cuda" and stats["prefetch"] and "prioritized" not in name:
                    row |= kernel_times(draws[name])
            rows.append(row)
        return rows


def show(rows: list[dict[str, Any]]) -> None:
    title = f"batches of {rows[0]['batch']}, {'x'.join(map(str, rows[0]['shape']))}"
    times = ["decode_us", "expand_us", "fill_us"]
    heads = "".join(f"{key:>11}" for key in times)
    print(f"{title:32}{'samples/s':>11}{'range':>22}{'B/sample':>10}{heads}")
    for row in rows:
        spread = f"{row['slowest']:,.0f}-{row['fastest']:,.0f}"
        kernel = "".join(
            f"{'unseen':>11}" if row[key] is None else f"{row[key]:11.0f}"
            for key in times
            if key in row
        )
        print(
            f"{row['name']:32}{row['samples_per_s']:11,.0f}{spread:>22}"
            f"{row['staged_bytes_per_sample']:10,}{kernel}"
        )
    for fallback in sorted({row["fallback"] for row in rows if row.get("fallback")}):
        print("fallback:", fallback)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cuda:0")
    parser.add_argument("--steps", type=int, default=50_000, help="in each buffer")
    parser.add_argument("--batch", type=int, nargs="+", default=[32, 256])
    parser.add_argument("--seconds", type=float, default=2, help="for each row")
    parser.add_argument("--frames", type=Path, help="a .npy file of uint8 [N, 84, 84] to replay")
    parser.add_argument("--json", type=Path, help="also write the results here")
    options = parser.parse_args()
    if min(options.steps, *options.batch, options.seconds) <= 0:
        parser.error("--steps, --batch and --seconds must be positive")
    if options.device.type == "cuda" and not torch.cuda.is_available():
        parser.error("torch finds no GPU. Run this on a machine with one, or pass --device cpu.")
    return options


def main() -> None:
    options = parse()
    frames = np.load(options.frames) if options.frames else drawn_frames()
    if frames.dtype != np.uint8 or frames.shape[1:] != (SIDE, SIDE) or not len(frames):
        sys.exit(f"--frames holds {frames.dtype}{list(frames.shape)}, not uint8 [N, 84, 84]")
    stacks = stacked(frames, options.steps)
    filmed = stacked(camera_frames(), min(options.steps, CAMERA_STEPS))

    name = "CPU (not a GPU measurement)"
    if options.device.type == "cuda":
        torch.cuda.set_device(options.device.index or 0)
        name = torch.cuda.get_device_name()
    torch.set_num_threads(1)
    setting = {
        "device": name,
        "torch": torch.__version__,
        "frames": options.frames.name if options.frames else "drawn sprites",
        "steps": options.steps,
    }
    print(", ".join(f"{key}: {value}" for key, value in setting.items()), flush=True)
    rows = []
    # channels_first reads a ring that stacks on the last axis, so every row makes the same batch.
    with (
        filled_ring(stacks, frame_stack=STACK, stack_axis=0) as planar,
        filled_ring(np.moveaxis(stacks, 1, -1), frame_stack=STACK, stack_axis=-1) as interleaved,
        filled_ring(filmed, frame_stack=STACK, stack_axis=0, codec="packed") as camera,
    ):
        reads: Reads = {}
        for title, read in READS.items():
            ring = interleaved if "channels_first" in read else planar
            reads[title] = camera if "camera" in title else ring, read
        check_equal(planar, stacks, options.device, False)
        check_equal(interleaved, stacks, options.device, True)
        check_equal(camera, filmed, options.device, False)
        for batch in options.batch:
            measured = measure(reads, stacks, batch, options)
            show(measured)
            rows += measured
    large = camera_frames(min(LARGE_STEPS, 9 + options.steps // 100), LARGE_SHAPE)
    with filled_ring(large, codec="packed") as packed, filled_ring(large, quality=90) as lossy:
        check_as_on_host(packed, options.device)
        check_as_on_host(lossy, options.device)
        reads = {"packed": (packed, {}), "quality=90": (lossy, {})}
        measured = measure(reads, large, LARGE_BATCH, options)
        show(measured)
        rows += measured
    if options.json:
        options.json.write_text(json.dumps({**setting, "rows": rows}, indent=2) + "\n")


if __name__ == "__main__":
    main()
