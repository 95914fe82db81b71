"""Every buffer on one recording. Run it in a process of its own, as it changes malloc for good."""

import ctypes
from collections.abc import Callable
from functools import partial
from typing import Any

from . import recordings
from .contenders import (
    BATCH,
    WRITE_CHUNK,
    Contender,
    Cpprb,
    Pixring,
    StableBaselines,
    TorchRL,
    memcpy_floors,
)
from .timing import interleave

# Each buffer gets at least this much data, which is far more than any CPU's cache.
POOL_BYTES = 512 << 20
PIXRING_STEPS = 400_000
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_MMAP_MAX = -1, -3, -4


def keep_freed_memory() -> None:
    """Stop glibc from returning each large batch to the kernel and faulting it in again."""
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(M_MMAP_THRESHOLD, 32 << 20)
    mallopt(M_MMAP_MAX, 0)
    mallopt(M_TRIM_THRESHOLD, 2**31 - 1)


def _counted(work: Callable[[], Any], count: int) -> Callable[[], int]:
    def run() -> int:
        work()
        return count

    return run


def _contenders(recording: recordings.Recording) -> dict[str, Contender]:
    stack_bytes = recording.steps[0].obs.nbytes
    pairs = POOL_BYTES // (2 * stack_bytes)
    frames = POOL_BYTES * recording.stack // stack_bytes
    encoded = PIXRING_STEPS if recording.name in recordings.GAMES else frames
    return {
        "pixring": Pixring(recording, encoded, "delta"),
        "pixring raw": Pixring(recording, frames, "raw"),
        "pixring zstd": Pixring(recording, encoded, "zstd"),
        "SB3": StableBaselines(recording, pairs),
        "cpprb": Cpprb(recording, pairs, prioritized=False, compact=False),
        "cpprb prioritized": Cpprb(recording, pairs, prioritized=True, compact=False),
        "cpprb compact": Cpprb(recording, frames // 2, prioritized=False, compact=True),
        "TorchRL": TorchRL(recording, pairs, compressed=False),
        # Filling this one is slow. A smaller one only spares it cache misses.
        "TorchRL compressed": TorchRL(recording, pairs // 8, compressed=True),
    }


def _staging(contender: Pixring, rounds: int) -> dict[str, Any]:
    """Everything up to the upload, which is all that the CPU does for a GPU's batch."""
    loaders = {feed: contender.ring.transitions(BATCH, feed=feed) for feed in ("map", "uring")}
    works = {
        feed: _counted(partial(each._handle.next, -1), BATCH) for feed, each in loaders.items()
    }
    rates = interleave(works, rounds)
    stats = loaders["uring"].stats()
    return {
        "rates": rates,
        "uring_feed": stats["feed"],
        "expand": stats["expand"],
        "bytes_per_sample": stats["staged_bytes"] / stats["batches"] / BATCH,
    }


def measure(name: str, rounds: int) -> dict[str, Any]:
    import torch

    torch.set_num_threads(1)
    recording = recordings.load(name)
    contenders = _contenders(recording)
    works = {
        f"uint8: {floor}": _counted(work, BATCH)
        for floor, work in memcpy_floors(recording, POOL_BYTES).items()
    }
    for title, contender in contenders.items():
        contender.check()
        for kind, work in contender.works.items():
            works[f"{kind}: {title}"] = _counted(work, WRITE_CHUNK if kind == "write" else BATCH)
    default = contenders["pixring"]
    assert isinstance(default, Pixring)
    result = {
        "bytes_per_step": {title: each.bytes_per_step for title, each in contenders.items()},
        "staging": _staging(default, rounds),
        "default malloc": interleave(works, rounds),
    }
    keep_freed_memory()
    result["tuned malloc"] = interleave(works, rounds)
    for contender in contenders.values():
        if isinstance(contender, Pixring):
            contender.ring.close()
    return result
