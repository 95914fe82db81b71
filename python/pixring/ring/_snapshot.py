"""Saves and loads, in short pieces so that Ctrl-C works and a terminal shows progress."""

import sys
import time
from collections.abc import Mapping
from typing import Any, TypedDict

from .. import _core, _options
from ..values import _attachment
from ..values._schema import Field, Schema
from . import _ring_options

_REDRAW_SECONDS = 0.1


class Settings(TypedDict, total=False):
    """What a load can change. One that is left out stays as it was saved."""

    capacity: _options.Count | None
    memory: _options.Count | None
    codec: str | Mapping[Any, Any]
    max_error: int | Mapping[Any, Any]
    replay_ratio: float | None


def complete(transfer: _core.Snapshot, verb: str) -> None:
    terminal = sys.stderr if sys.stderr and sys.stderr.isatty() else None
    drawn_at = None
    more = True
    try:
        while more:
            more, done, total = transfer.advance()
            now = time.monotonic()
            if terminal and (not more or drawn_at is None or now - drawn_at >= _REDRAW_SECONDS):
                percent = 100 * done // max(total, done, 1) if more else 100
                sizes = f"{_core.format_size(done)} of {_core.format_size(total)}"
                print(f"\r{verb}: {percent}% ({sizes})\x1b[K", end="", file=terminal, flush=True)
                drawn_at = now
    finally:
        if drawn_at is not None:
            print(file=terminal, flush=True)


def _recoded(schema: Schema, options: dict[str, Any], changes: dict[str, Any]) -> list[Field]:
    """Move a `codec` or `max_error` by key from `changes` into the fields that it names."""
    fields = list(schema.fields)
    if isinstance(changes.get("codec"), Mapping):
        named = schema.with_codecs(changes.pop("codec")).fields
        fields = [new if new.has_codec else old for old, new in zip(fields, named, strict=True)]
    elif "codec" in changes:
        fields = [field._replace(has_codec=False) for field in fields]
    if isinstance(changes.get("max_error"), Mapping):
        shared = options.pop("max_error", 0)
        bounds = {i: each.max_error or shared for i, each in enumerate(fields) if each.is_image}
        for index, bound in (bounds | schema.assign("max_error", changes.pop("max_error"))).items():
            checked = _ring_options.check_options({"max_error": bound})
            fields[index] = fields[index]._replace(**checked)
    elif "max_error" in changes:
        fields = [field._replace(max_error=0) for field in fields]
    return fields


def _begin_with(path: bytes, placement: dict[str, Any], changes: dict[str, Any]) -> _core.Snapshot:
    saved, described = _core.snapshot_settings(path)
    options = {name: value for name, value in saved.items() if value and name not in placement}
    schema = Schema.described(*described)
    fields = [field._asdict() for field in _recoded(schema, options, changes)]
    kept = {name: value for name, value in options.items() if name not in changes}
    options = kept | {"level": saved["level"]} | _ring_options.check_options(changes) | placement
    return _core.begin_load(path, options, fields, schema.metadata)


def load(path: bytes, placement: dict[str, Any], settings: Settings) -> _attachment.Attachment:
    """`placement` has the checked options that say where the ring goes."""
    for name in settings.keys() - Settings.__annotations__.keys():
        raise TypeError(
            f"{name!r} is not a setting of a load. It takes {', '.join(Settings.__annotations__)}."
        )
    changes = dict(settings)
    ratio = _ring_options.check_options({"replay_ratio": changes.get("replay_ratio")})
    # A new ratio alone needs no step written again.
    rewrites = bool(changes.keys() - {"replay_ratio"})
    transfer = (
        _begin_with(path, placement, changes) if rewrites else _core.begin_load(path, placement)
    )
    with transfer:
        complete(transfer, "loading")
        handle = transfer.take_ring()
    try:
        if "replay_ratio" in changes:
            handle.set_replay_ratio(ratio.get("replay_ratio", 0))
    except BaseException:
        handle.close()
        raise
    return _attachment.Attachment(handle)
