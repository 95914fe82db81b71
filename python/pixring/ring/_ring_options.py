"""From the options of a ring, as users give them, to a ring."""

import math
from collections.abc import Mapping
from typing import Any

from .. import _core, _options
from ..values import _schema
from ..values._attachment import Attachment


def _ratio(name: str, value: Any) -> float:
    if 0 < (ratio := _options.real(name, value)) < math.inf:
        return ratio
    raise ValueError(f"{name} must be above 0, or None for no limit, not {value}.")


# These may be None, which is the library's 0 or NULL.
_OPTIONAL: dict[str, _options.Check] = {
    "capacity": lambda name, value: _options.count(name, value, 1, _options.INT64_MAX),
    "memory": _options.size,
    "replay_ratio": _ratio,
    "name": _options.ring_name,
    "path": _options.path,
}
_CHECKS = _options.checks_for(_core.RING_OPTIONS) | _OPTIONAL


def check_options(given: Mapping[str, Any]) -> dict[str, Any]:
    """From the options of a ring, as users give them, to what the extension takes."""
    for name in given.keys() - _CHECKS.keys():
        raise TypeError(f"{name!r} is not an option of a ring. It takes {', '.join(_CHECKS)}.")
    return {
        name: _CHECKS[name](name, value)
        for name, value in given.items()
        if value is not None or name not in _OPTIONAL
    }


def create(schema: _schema.Schema, given: Mapping[str, Any], connect: bool = False) -> Attachment:
    """A new ring, or with `connect` or exist_ok perhaps one that is there."""
    given = dict(given)
    if isinstance(given.get("codec"), Mapping):
        schema = schema.with_codecs(given.pop("codec"))
    if isinstance(given.get("max_error"), Mapping):
        schema = schema.with_max_errors(given.pop("max_error"))
    options = check_options(given)
    if not (connect or "capacity" in options or "memory" in options):
        raise ValueError(
            "a ring needs a size. Give capacity= in steps, memory= such as '2GiB', or both."
        )
    fields = [field._asdict() for field in schema.fields]
    handle = _core.create_ring(fields, schema.metadata, connect, options)
    return Attachment(handle, schema if connect or options.get("exist_ok") else None)
