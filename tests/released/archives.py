"""Golden files are kept as sparse archives, because most of a ring is zeros."""

import contextlib
import ctypes
import ctypes.util
import os
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

import pixring

GOLDEN = Path(__file__).parents[1] / "golden/v1/python"
BOOT_ID_OFFSET = 512 + 208  # docs/internals/formats.md


def new_golden(name):
    """For generators, whose one argument is the folder to write in."""
    path = Path(sys.argv[1]) / name
    if path.exists():
        sys.exit(f"{path} exists. Golden files are never overwritten.")
    return path


def make(name, write, *arguments):
    """An archive of what `write(folder, *arguments)` leaves in an empty folder."""
    archive = new_golden(f"{name}.tar.gz")
    plain = ["--owner=0", "--group=0", "--numeric-owner", "--mtime=@0", "--sort=name"]
    with tempfile.TemporaryDirectory() as folder:
        write(Path(folder), *arguments)
        members = ["--sparse", "-C", folder, *sorted(os.listdir(folder))]
        subprocess.run(["tar", "czf", archive, *plain, *members], check=True)
    return archive


def unpack(archive, folder):
    subprocess.run(["tar", "xzf", archive, "--no-same-owner", "-C", folder], check=True)
    return Path(folder)


def copy_sparse(source, target):
    subprocess.run(["cp", "--sparse=always", source, target], check=True)


def entry(name):
    return Path(f"/dev/shm/pixring.{name}")


def _move_to_this_boot(path):
    """A file that was not closed opens only until a reboot, so say that there was none."""
    hash64 = ctypes.CDLL(ctypes.util.find_library("xxhash")).XXH3_64bits
    hash64.restype = ctypes.c_uint64
    boot = Path("/proc/sys/kernel/random/boot_id").read_bytes()
    with path.open("r+b") as file:
        file.seek(BOOT_ID_OFFSET)
        if any(file.read(8)):
            file.seek(BOOT_ID_OFFSET)
            file.write((hash64(boot, ctypes.c_size_t(len(boot))) | 1).to_bytes(8, "little"))


@contextlib.contextmanager
def placed(path):
    """Puts an unpacked snapshot or ring where it lived. Gives a function that opens it."""
    name = f"test-{uuid.uuid4().hex[:12]}"
    names = {name}
    if path.suffix == ".shm":
        copy_sparse(path, entry(name))
    elif path.suffix == ".ring":
        _move_to_this_boot(path)

    def open_ring():
        if path.suffix == ".snapshot":
            return pixring.Ring.load(path)
        ring = pixring.Ring.open(name) if path.suffix == ".shm" else pixring.Ring.open(path=path)
        names.add(ring.name)
        return ring

    try:
        yield open_ring
    finally:
        for each in names:
            if each == name or entry(each).resolve() == path.resolve():
                entry(each).unlink(missing_ok=True)
