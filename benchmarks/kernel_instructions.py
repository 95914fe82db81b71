"""Count what the GPU kernels execute for a batch, and estimate their time on an H100.

Needs no GPU, and times nothing: real loaders run on the stand-in driver, which executes the
kernels' PTX. docs/internals/kernels.md gives the method. It needs the test build, and the
Toolkit's ptxas.
"""

import argparse
import ctypes
import json
import math
import os
import re
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
from gpu import Frames, camera_frames, drawn_frames

import pixring
from pixring.read._arrays import Maker, Spec

STEPS = 64

# An H100 SXM, from NVIDIA's description of it. The two latencies are round figures.
PROCESSORS, CLOCK_HZ, MEMORY_BYTES_PER_S = 132, 1.755e9, 3e12
WARP_INSTRUCTIONS_PER_CYCLE = 2  # for each processor: its 64 integer units
CYCLES_PER_INSTRUCTION, CYCLES_PER_WAIT = 6, 600
SHARED_BYTES, REGISTERS, THREADS, BLOCKS = 228 << 10, 65536, 2048, 32  # that a processor holds
SECTOR_BYTES = 32


class Case(NamedTuple):
    frames: str
    batch: int
    stored: dict[str, Any]
    read: dict[str, Any]


STACKED, PLAIN, PACKED = {"frame_stack": 4}, {"codec": "raw"}, {"codec": "packed"}
CASES = {
    "4x84x84": Case("sprites", 256, STACKED, {}),
    "4x84x84, float32": Case("sprites", 256, STACKED, {"image_dtype": "float32"}),
    "4x84x84, bfloat16": Case("sprites", 256, STACKED, {"image_dtype": "bfloat16"}),
    "4x84x84, `shift`": Case("sprites", 256, STACKED, {"shift": 4}),
    "4x84x84, `crop` to 77x77": Case("sprites", 256, STACKED, {"crop": (77, 77)}),
    "480x640x3, `channels_first`": Case("camera", 32, PLAIN, {"channels_first": True}),
    "480x640x3, `packed`": Case("camera", 32, PACKED, {}),
    "480x640x3, `quality=90`": Case("camera", 32, {"quality": 90}, {}),
}


class Standin(Maker):
    """NumPy's arrays play the GPU's."""

    device = 0

    def __init__(self, build: Path) -> None:
        self.driver = ctypes.CDLL(str(build / "standin/libcuda.so.1"))
        self.kept: list[Any] = []

    def allocate(self, specs: Sequence[Spec]) -> tuple[list[Any], list[Any]]:
        arrays = [np.empty(shape, dtype) for shape, dtype, *_ in specs]
        self.kept += arrays
        for each in arrays:
            address, size = ctypes.c_void_p(each.ctypes.data), ctypes.c_size_t(each.nbytes)
            self.driver.standin_adopt(0, address, size)
        return arrays, [each.ctypes.data for each in arrays]


class Needs(NamedTuple):
    registers: int
    shared_bytes: int


def needs_of_kernels(ptx: Path) -> dict[str, Needs]:
    command = ["ptxas", "-v", "-arch=sm_90", "-o", os.devnull, str(ptx)]
    report = subprocess.run(command, check=True, capture_output=True, text=True).stderr
    found = re.findall(r"function '(\w+)'.*?Used (\d+) registers([^\n]*)", report, re.S)
    return {
        name: Needs(int(registers), sum(map(int, re.findall(r"(\d+) bytes smem", rest))))
        for name, registers, rest in found
    }


def estimate_seconds(launch: dict[str, Any], needs: Needs) -> float:
    """The sum of four times, as if nothing overlapped."""
    resident = min(
        BLOCKS,
        THREADS // launch["threads"],
        REGISTERS // (launch["threads"] * math.ceil(needs.registers / 8) * 8),
        SHARED_BYTES // (needs.shared_bytes + 1024),
    )
    waves = math.ceil(launch["blocks"] / (PROCESSORS * resident))
    serial = (
        CYCLES_PER_INSTRUCTION * launch["serial_instructions"]
        + CYCLES_PER_WAIT * launch["serial_waits"]
    )
    issue = launch["warp_instructions"] / WARP_INSTRUCTIONS_PER_CYCLE
    cycles = (issue + launch["passes"]) / min(PROCESSORS, launch["blocks"])
    cycles += waves * serial / launch["blocks"]
    return float(cycles / CLOCK_HZ + SECTOR_BYTES * launch["sectors"] / MEMORY_BYTES_PER_S)


def launches_for(case: Case, frames: Frames) -> list[dict[str, Any]]:
    stack = case.stored.get("frame_stack")
    if stack:
        frames = frames[np.arange(STEPS + 1)[:, None] + np.arange(stack)]
    spaces = pixring.Array(frames.shape[1:], "uint8"), pixring.Array((), "int64")
    # Many episodes, so that few samples share a frame or a key.
    with (
        pixring.Ring(*spaces, capacity=16 * STEPS, streams=1, **case.stored) as ring,
        tempfile.NamedTemporaryFile("r") as counts,
    ):
        with ring.writer() as writer:
            for _ in range(16):
                writer.reset(frames[0])
                for number, frame in enumerate(frames[1:], 2):
                    writer.step(0, frame, 0.0, number == len(frames))
        loader = ring.transitions(case.batch, device="cuda", prefetch=0, seed=0, **case.read)
        # The stand-in runs the work when the loader closes.
        with mock.patch.dict(os.environ, STANDIN_COUNTS=counts.name), loader:
            next(loader)
        return [json.loads(line) for line in counts]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path(__file__).parents[1] / "build/release")
    parser.add_argument("--camera", type=Path, help="a .npy file of uint8 [N, 480, 640, 3]")
    parser.add_argument("--only", default="", help="the cases whose names hold this")
    options = parser.parse_args()
    os.environ["PIXRING_KERNEL"] = "ptx"
    needs = needs_of_kernels(options.build / "learner/cuda/kernel.ptx")
    camera = np.load(options.camera) if options.camera else camera_frames(STEPS + 1, (480, 640, 3))
    films = {"sprites": drawn_frames(), "camera": camera[: STEPS + 1]}
    standin = Standin(options.build)
    print(
        "| Observations | Count | Kernel | Blocks | Warp instructions | Lanes in use | Estimate |"
    )
    print("|---|---|---|---|---|---|---|")
    for name, case in CASES.items():
        if options.only not in name:
            continue
        with mock.patch("pixring.read._devices._torch_gpu", lambda _: standin):
            launches = launches_for(case, films[case.frames])
        for kernel in dict.fromkeys(each["kernel"] for each in launches):
            if kernel == "pxr_copy":
                continue
            own = [each for each in launches if each["kernel"] == kernel]
            blocks, warps, threads = (
                sum(each[key] for each in own)
                for key in ("blocks", "warp_instructions", "thread_instructions")
            )
            seconds = sum(estimate_seconds(each, needs[kernel]) for each in own)
            title = re.sub(r"(?<=\d)x", "\N{MULTIPLICATION SIGN}", name)
            print(
                f"| {title} | {2 * case.batch} | `{kernel}` | {blocks:,} | {warps / 1e6:.1f} M "
                f"| {threads / warps / 32:.0%} | {1e6 * seconds:,.0f} µs |",
                flush=True,
            )


if __name__ == "__main__":
    main()
