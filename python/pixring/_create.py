"""From the options of a ring, as users give them, to a handle."""

import math
from typing import Any

from . import _core, _options, _schema
from ._options import Count, Path

MODES = ("replay", "queue")
CODECS = ("delta", "raw", "zstd")
BACKINGS = ("shm", "memfd", "file")


def create(
    schema: _schema.Schema,
    connect: bool,
    /,
    *,
    capacity: Count | None = None,
    memory: Count | None = None,
    mode: str = "replay",
    codec: str = "delta",
    level: int = 1,
    replay_ratio: float | None = None,
    streams: Count = 16,
    name: str | None = None,
    path: Path | None = None,
    keep: bool = False,
    exist_ok: bool = False,
) -> _core.Ring:
    if capacity is None and memory is None and not connect:
        raise ValueError(
            "a ring needs a size. Give capacity= in steps, memory= such as '2GiB', or both."
        )
    ratio = 0.0 if replay_ratio is None else _options.real("replay_ratio", replay_ratio)
    if replay_ratio is not None and not 0 < ratio < math.inf:
        raise ValueError(f"replay_ratio must be above 0, or None for no limit, not {replay_ratio}.")
    backing: dict[str, Any] = {} if path is None else {"path": _options.path("path", path)}
    handle = _core.create_ring(
        schema.fields,
        schema.metadata,
        connect,
        mode=_options.choice("mode", mode, MODES),
        capacity=0
        if capacity is None
        else _options.count("capacity", capacity, 1, _options.INT64_MAX),
        memory=0 if memory is None else _options.size("memory", memory),
        codec=_options.choice("codec", codec, CODECS),
        level=_options.count("level", level, -_options.INT32_MAX),
        replay_ratio=ratio,
        streams=_options.count("streams", streams),
        keep=_options.flag("keep", keep),
        name=_options.ring_name(name),
        exist_ok=_options.flag("exist_ok", exist_ok),
        **backing,
    )
    if connect or exist_ok:
        try:
            actual_name, _, described = handle.describe()
            _schema.Schema(*described).check_nesting(schema, actual_name)
        except BaseException:
            handle.close()
            raise
    return handle
