"""Steps are counted where they are taken, so that no contender reports its own figure."""

import mmap
import os
import tempfile
from pathlib import Path


def _map(descriptor: int) -> memoryview:
    try:
        return memoryview(mmap.mmap(descriptor, 8)).cast("q")
    finally:
        os.close(descriptor)


def new_counter(folder: Path) -> memoryview:
    """One number, for one env to add to."""
    descriptor, path = tempfile.mkstemp(dir=folder)
    os.ftruncate(descriptor, 8)
    os.rename(path, f"{path}.steps")
    return _map(descriptor)


def counters(folder: Path) -> list[memoryview]:
    return [_map(os.open(path, os.O_RDWR)) for path in folder.glob("*.steps")]
