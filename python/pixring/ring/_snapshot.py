"""Saves and loads, in short pieces so that Ctrl-C works and a terminal shows progress."""

import warnings
from typing import Any

from .. import _core, _process, _progress
from ..values._attachment import Attachment
from ..values._schema import Schema
from . import _ring_options
from ._ring_options import LoadOptions


def _complete(transfer: _core.Snapshot, verb: str) -> None:
    with _progress.Bar(verb, amount=_core.format_size) as bar:
        more = True
        while more:
            more, done, bar.total = transfer.advance()
            bar.update(done - bar.done)


def save(handle: _core.Ring, path: bytes, force: bool) -> None:
    with _core.begin_save(handle, path, force) as transfer:
        _complete(transfer, "saving")
        if notice := transfer.notice():
            warnings.warn(notice, RuntimeWarning, _process.callers_level())


def load(path: bytes, placement: dict[str, Any], changes: LoadOptions) -> Attachment:
    """`placement` has the checked options that say where the ring goes."""
    _ring_options.refuse_unknown(changes, LoadOptions.__annotations__, "a setting of a load")
    schema = Schema.described(*_core.snapshot_schema(path))
    options, storage = _ring_options.settings_for(schema, changes)
    # None drops a limit that was saved.
    options |= {name: 0 for name, value in changes.items() if value is None}
    # A new ratio alone needs no step written again.
    rewrites = bool(changes.keys() - {"replay_ratio"})
    settings = (options | placement if rewrites else placement), storage
    with _core.begin_load(path, settings, rewrites) as transfer:
        _complete(transfer, "loading")
        handle = transfer.take_ring()
    try:
        if "replay_ratio" in options:
            handle.set_replay_ratio(options["replay_ratio"])
    except BaseException:
        handle.close()
        raise
    return Attachment(handle)
