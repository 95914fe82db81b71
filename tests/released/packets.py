"""Packets, through the C library's public functions."""

import contextlib
import ctypes
import os
from pathlib import Path

BUILD = Path(os.environ.get("PIXRING_LAUNCHER", "build/release/bin/pixring")).resolve().parents[1]
NO_WAIT = ctypes.c_double(0)


class _Error(ctypes.Structure):
    _fields_ = (("code", ctypes.c_int32), ("message", ctypes.c_char * 1020))


def library():
    return ctypes.CDLL(str(BUILD / "libpixring.so.1"))


def _call(function, *arguments):
    error = _Error()
    if getattr(library(), function)(*arguments, ctypes.byref(error)):
        raise OSError(-error.code, error.message.decode())


@contextlib.contextmanager
def _opened(kind, source):
    handle = ctypes.c_void_p()
    _call(f"pxr_{kind}_open", source, ctypes.byref(handle))
    try:
        yield handle
    finally:
        getattr(library(), f"pxr_{kind}_close")(handle)


@contextlib.contextmanager
def exporter(ring):
    """A function that gives the queue's next packet."""
    with _opened("ring", ring.name.encode()) as own, _opened("exporter", own) as handle:

        def next_packet():
            data, size = ctypes.c_void_p(), ctypes.c_size_t()
            results = ctypes.byref(data), ctypes.byref(size)
            _call("pxr_exporter_next", handle, ctypes.c_uint64(1), NO_WAIT, *results)
            return ctypes.string_at(data, size.value)

        yield next_packet


def import_all(ring, packets):
    with _opened("ring", ring.name.encode()) as own, _opened("importer", own) as handle:
        for packet in packets:
            size = ctypes.c_size_t(len(packet))
            _call("pxr_importer_write", handle, packet, size, NO_WAIT, None)
