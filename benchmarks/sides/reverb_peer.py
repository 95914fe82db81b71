"""Reverb. Its server listens on every address, so it runs only in a network of its own."""

import ctypes
import fcntl
import itertools
import socket
import struct
import tempfile
from collections.abc import Callable, Iterable

import numpy as np
import reverb
import tensorflow as tf
from harness.work import expect

from .buffer import Buffer, Sample, frame_bytes
from .buffer import share as share
from .recordings import Step

WORKERS = 2
UNCONFIRMED = 32  # it warns of more than 50
HELD_BYTES = 32 << 20
TABLE = "steps"
SIOCGIFFLAGS, SIOCSIFFLAGS, IFF_UP, IFREQ = 0x8913, 0x8914, 1, struct.Struct("16sH22x")


def _raise_loopback_alone() -> None:
    """Every interface of a new namespace is down."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as control:
        for _, name in socket.if_nameindex():
            answer = fcntl.ioctl(control, SIOCGIFFLAGS, IFREQ.pack(name.encode(), 0))
            is_up = IFREQ.unpack(answer)[1] & IFF_UP
            expect(not is_up, f"{name} is down, so that others cannot reach Reverb")
        fcntl.ioctl(control, SIOCSIFFLAGS, IFREQ.pack(b"lo", IFF_UP))


_raise_loopback_alone()


class _Mallinfo(ctypes.Structure):
    _fields_ = (("counts", ctypes.c_size_t * 10),)


def _allocated_bytes() -> int:
    """The growth of the process would depend on what earlier work had freed."""
    mallinfo2 = ctypes.CDLL(None).mallinfo2
    mallinfo2.restype = _Mallinfo
    _, _, _, _, mapped, _, _, in_arenas, _, _ = mallinfo2().counts
    return int(mapped + in_arenas)


class Reverb(Buffer):
    """Each frame is stored once. The server is in this process, and may use every core."""

    chunk = 64

    def __init__(self, frames: str, chunk: int) -> None:
        super().__init__(frames, None, frame_bytes)
        self.size = HELD_BYTES // self.recording.frame_bytes
        selectors, limiter = reverb.selectors, reverb.rate_limiters.MinSize(1)
        table = reverb.Table(TABLE, selectors.Uniform(), selectors.Fifo(), self.size, limiter)
        checkpointer = reverb.checkpointers.DefaultCheckpointer(tempfile.mkdtemp())
        self._server = reverb.Server([table], checkpointer=checkpointer)
        self._writer = self._server.localhost_client().trajectory_writer(chunk + 1)
        for column in (0, 1):
            self._writer.configure((column,), num_keep_alive_refs=chunk + 1, max_chunk_length=chunk)
        # What the first steps take is mostly buffers that the later ones reuse.
        self.add(itertools.islice(self.steps, warm := self.size // 4))
        before = _allocated_bytes()
        self.add(itertools.islice(self.steps, self.size - warm))
        self._bytes = (_allocated_bytes() - before) / (self.size - warm)

    def add(self, steps: Iterable[Step]) -> None:
        writer = self._writer
        for number, obs, _, next_obs, first, done in steps:
            if first:
                writer.append((obs, np.float32(0)))
            writer.append((next_obs, np.float32(number)))
            frames, numbers = writer.history
            writer.create_item(TABLE, 1.0, (frames[-2:], numbers[-1]))
            writer.flush(UNCONFIRMED)
            if done:
                writer.end_episode()
        writer.flush()

    def sampler(self, batch: int) -> Callable[[], Sample]:
        obs = self.recording.obs
        dataset = reverb.TrajectoryDataset(
            f"localhost:{self._server.port}",
            TABLE,
            shapes=(tf.TensorShape((2, *obs.shape)), tf.TensorShape(())),
            dtypes=(tf.as_dtype(obs.dtype), tf.float32),
            max_in_flight_samples_per_worker=batch // WORKERS,
            num_workers_per_iterator=WORKERS,
        )
        # Between turns it may fetch one batch ahead, which a turn's untimed first call takes.
        no_prefetch = tf.data.Options()
        no_prefetch.experimental_optimization.inject_prefetch = False
        batches = dataset.batch(batch).with_options(no_prefetch).as_numpy_iterator()

        def sample() -> Sample:
            frames, numbers = next(batches).data
            return numbers, frames[:, 0], None, frames[:, 1]

        return sample
