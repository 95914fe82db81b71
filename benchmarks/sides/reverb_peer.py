"""Reverb's side, which command() starts.

Its server listens on every address, so this runs only in a network namespace of its own.
"""

import ctypes
import fcntl
import itertools
import logging
import os
import socket
import struct
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from contextlib import ExitStack

import numpy as np
from compare import recordings
from compare.contenders import BATCH, Contender, Sample
from compare.recordings import Recording, Step
from compare.sides import Turns, serve

from .turns import turns_of

# Short chunks sample fastest, and long ones may be smaller. It gets its best at each figure.
CHUNKS = (1, 8)
WORKERS = 2
UNCONFIRMED = 32  # it warns of more than 50
HELD_BYTES = 32 << 20
TURN_SECONDS = 0.08
TABLE = "steps"
SIOCGIFFLAGS, SIOCSIFFLAGS, IFF_UP, IFREQ = 0x8913, 0x8914, 1, struct.Struct("16sH22x")
UNSHARE = ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else [])]


def namespace_refusal() -> str | None:
    try:
        tried = subprocess.run([*UNSHARE, "true"], capture_output=True, text=True)
    except FileNotFoundError:
        return "there is no unshare command to give it a network namespace"
    return f"it got no network namespace ({tried.stderr.strip()})" if tried.returncode else None


def command(name: str) -> list[str]:
    """-S hides the environment's own packages, some of which break this TensorFlow's import."""
    return [*UNSHARE, sys.executable, "-S", "-m", "frames.reverb_peer", name]


def _raise_loopback_alone() -> None:
    """Every interface of a new namespace is down."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as control:
        for _, name in socket.if_nameindex():
            answer = fcntl.ioctl(control, SIOCGIFFLAGS, IFREQ.pack(name.encode(), 0))
            if IFREQ.unpack(answer)[1] & IFF_UP:
                sys.exit(f"{name} is up, so others could reach Reverb. Use benchmarks/frames/run.")
        fcntl.ioctl(control, SIOCSIFFLAGS, IFREQ.pack(b"lo", IFF_UP))


class _Mallinfo(ctypes.Structure):
    _fields_ = (("counts", ctypes.c_size_t * 10),)


def _allocated_bytes() -> int:
    """The growth of the process would depend on what earlier work had freed."""
    mallinfo2 = ctypes.CDLL(None).mallinfo2
    mallinfo2.restype = _Mallinfo
    _, _, _, _, mapped, _, _, in_arenas, _, _ = mallinfo2().counts
    return int(mapped + in_arenas)


class Reverb(Contender):
    """Each frame is stored once. The server is in this process, and may use every core."""

    chunk = 64

    def __init__(self, opened: ExitStack, recording: Recording, frames: int) -> None:
        import reverb
        import tensorflow as tf

        super().__init__(recording, HELD_BYTES // recording.frame_bytes)
        selectors, limiter = reverb.selectors, reverb.rate_limiters.MinSize(1)
        table = reverb.Table(TABLE, selectors.Uniform(), selectors.Fifo(), self.size, limiter)
        folder = opened.enter_context(tempfile.TemporaryDirectory())  # or it leaves one behind
        checkpointer = reverb.checkpointers.DefaultCheckpointer(folder)
        server = reverb.Server([table], checkpointer=checkpointer)
        opened.callback(server.stop)
        self._writer = server.localhost_client().trajectory_writer(frames + 1)
        opened.callback(self._writer.close)
        for column in (0, 1):
            self._writer.configure(
                (column,), num_keep_alive_refs=frames + 1, max_chunk_length=frames
            )
        # What the first steps take is mostly buffers that the later ones reuse.
        self.write(itertools.islice(self._steps, warm := self.size // 4))
        before = _allocated_bytes()
        self.write(itertools.islice(self._steps, self.size - warm))
        self.bytes_per_step = (_allocated_bytes() - before) / (self.size - warm)
        dataset = reverb.TrajectoryDataset(
            f"localhost:{server.port}",
            TABLE,
            shapes=(tf.TensorShape((2, *recording.shape)), tf.TensorShape(())),
            dtypes=(tf.as_dtype(recording.steps[0].obs.dtype), tf.float32),
            max_in_flight_samples_per_worker=BATCH // WORKERS,
            num_workers_per_iterator=WORKERS,
        )
        # Between turns it may fetch one batch ahead, which a turn's untimed first call takes.
        no_prefetch = tf.data.Options()
        no_prefetch.experimental_optimization.inject_prefetch = False
        self._batches = dataset.batch(BATCH).with_options(no_prefetch).as_numpy_iterator()
        opened.callback(delattr, self, "_batches")  # it would wait for the stopped server
        self.works = {"uint8": self.sample, "write": self.write_chunk}

    def write(self, steps: Iterable[Step]) -> None:
        writer = self._writer
        for number, obs, next_obs, first, done in steps:
            if first:
                writer.append((obs, np.float32(0)))
            writer.append((next_obs, np.float32(number)))
            frames, numbers = writer.history
            writer.create_item(TABLE, 1.0, (frames[-2:], numbers[-1]))
            writer.flush(UNCONFIRMED)
            if done:
                writer.end_episode()
        writer.flush()

    def sample(self) -> Sample:
        frames, numbers = next(self._batches).data
        return numbers, frames[:, 0], frames[:, 1]


def _set_up(opened: ExitStack, name: str) -> Turns:
    _raise_loopback_alone()
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    logging.disable(logging.WARNING)  # that TensorBoard is missing
    recording = recordings.load(name)
    variants = {f"Reverb, chunks of {n}": Reverb(opened, recording, n) for n in CHUNKS}
    return turns_of(variants, TURN_SECONDS)


if __name__ == "__main__":
    serve(_set_up, *sys.argv[1:])
