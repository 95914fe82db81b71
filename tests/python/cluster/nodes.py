"""A private network, and nodes on it that share no memory.

The files beside this one run in namespaces of their own, where the only address is 127.0.0.1.
"""

import contextlib
import ctypes
import fcntl
import os
import signal
import socket
import struct
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[3]
MOUNT_MEMORY = "mount -t tmpfs tmpfs /dev/shm"
CLONE_NEWNS = 0x20000
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
# 127.0.0.1 as /proc/net/tcp and tcp6 write it.
LOOPBACK = {"0100007F", "0000000000000000FFFF00000100007F"}


def run_in_private_network(name):
    user = () if os.geteuid() == 0 else ("--map-root-user",)
    enter = ["unshare", *user, "--net", "--uts", "--mount-proc", "--pid", "--fork", "--kill-child"]
    # The shell stays as the first process, which must reap orphans. All others end with it.
    enter += ["sh", "-c", f'{MOUNT_MEMORY} && "$@"; exit $?', "-"]
    trial = subprocess.run([*enter, "true"], capture_output=True, text=True)
    if trial.returncode:
        pytest.skip(f"two nodes need namespaces, which this machine refuses: {trial.stderr}")
    environment = {key: text for key, text in os.environ.items() if not key.startswith("PYTEST_")}
    environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
    command = [*enter, sys.executable, "-m", "pytest", "-v", "--tb=short", "--durations=0"]
    command += ["-p", "no:cacheprovider", str(Path(__file__).with_name(name))]
    with subprocess.Popen(command, env=environment, cwd=ROOT) as tests:
        try:
            assert tests.wait() == 0
        finally:
            tests.kill()


def start_network():
    if [name for _, name in socket.if_nameindex()] != ["lo"] or os.getppid() != 1:
        pytest.exit("run these through test_ray.py and test_torchrun.py, which isolate them", 4)
    with socket.socket() as handle:
        fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    # Any other name could be sent to a name server.
    socket.sethostname("localhost")


class Node(ThreadPoolExecutor):
    """A thread with a /dev/shm of its own, which the processes that it starts inherit."""

    def __init__(self):
        super().__init__(1)
        assert self.run(ctypes.CDLL(None).unshare, CLONE_NEWNS) == 0
        self.run(subprocess.check_call, MOUNT_MEMORY.split())
        self.namespace = self.run(os.readlink, "/proc/thread-self/ns/mnt")

    def run(self, function, *arguments, **keywords):
        return self.submit(function, *arguments, **keywords).result()

    def rings(self):
        return [name for name in self.run(os.listdir, "/dev/shm") if "pixring" in name]

    def kill(self):
        for pid in processes():
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                if os.readlink(f"/proc/{pid}/ns/mnt") == self.namespace:
                    os.kill(pid, signal.SIGKILL)


def processes():
    """The command line, by pid, of each live process that these tests started."""
    found = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            found[int(folder.name)] = (folder / "cmdline").read_text().replace("\0", " ").strip()
    return {pid: line for pid, line in found.items() if line and pid not in (1, os.getpid())}


def assert_gone(text=""):
    deadline = time.monotonic() + 20
    while left := [line for line in processes().values() if text in line]:
        assert time.monotonic() < deadline, left
        time.sleep(0.05)


def bound_addresses():
    return {
        line.split()[1].split(":")[0]
        for table in Path("/proc/net").glob("tcp*")
        for line in table.read_text().splitlines()[1:]
    }


def assert_nothing_was_sent_outside():
    """The kernel counts each attempt to reach an address that it has no route to."""
    names, values = Path("/proc/net/snmp").read_text().splitlines()[:2]
    assert dict(zip(names.split(), values.split(), strict=True))["OutNoRoutes"] == "0"
