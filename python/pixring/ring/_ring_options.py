"""A ring's options, and the way from them to a ring."""

import inspect
import math
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, TypeAlias, TypedDict, TypeVar, Unpack

from .. import _core, _options
from ..values import _schema
from ..values._attachment import Attachment


class LoadOptions(TypedDict, total=False):
    """The options that a load can change."""

    capacity: _options.Count | None
    memory: _options.Count | None
    codec: str | Mapping[Any, Any]
    max_error: int | Mapping[Any, Any]
    quality: int | Mapping[Any, Any] | None
    replay_ratio: float | None


class RingOptions(LoadOptions, total=False):
    mode: str
    level: int
    frame_stack: int | Mapping[Any, Any]
    stack_axis: int | Mapping[Any, Any]
    extras: Mapping[str, Any] | None
    metadata: Mapping[str, Any] | None
    mutable: Iterable[str] | None
    streams: _options.Count
    name: str | None
    path: _options.Path | None
    keep: bool | None
    exist_ok: bool


# What an option that is left out comes to, unless None means that it is left out.
DEFAULTS: dict[str, Any] = {
    "codec": "auto",
    "max_error": 0,
    "quality": None,
    "mode": "replay",
    "level": 1,
    "frame_stack": 1,
    "stack_axis": 0,
    "streams": 16,
    "exist_ok": False,
}

# For the extension: the ring's options, and how to store each field, where -1 stands for all.
Settings: TypeAlias = tuple[dict[str, Any], list[tuple[int, dict[str, Any]]]]
_Function = TypeVar("_Function", bound=Callable[..., Any])


def _ratio(name: str, value: Any) -> float:
    if 0 < (ratio := _options.real(name, value)) < math.inf:
        return ratio
    raise ValueError(f"{name} must be above 0, or None for no limit, not {value}.")


def _quality(name: str, value: Any) -> int:
    try:
        return 0 if value is None else _options.count(name, value, 1, 100)
    except ValueError:
        raise ValueError(f"{name} must be a whole number from 1 to 100, not {value!r}.") from None


_CHECKS = _options.checks_for(_core.RING_OPTIONS) | {
    "capacity": lambda name, value: _options.count(name, value, 1, _options.INT64_MAX),
    "memory": _options.size,
    "quality": _quality,
    "replay_ratio": _ratio,
    "name": _options.ring_name,
    "path": _options.path,
}


def shows_options(function: _Function, **defaults: Any) -> _Function:
    """Make help() list a ring's options in place of the function's **options."""
    signature = inspect.signature(function)
    defaults = DEFAULTS | defaults
    listed = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=defaults.get(name))
        for name in RingOptions.__annotations__
    ]
    *own, _ = signature.parameters.values()
    function.__signature__ = signature.replace(parameters=own + listed)  # type: ignore[attr-defined]
    return function


def shows_shared_options(function: _Function) -> _Function:
    """The same, for a function that passes them through shared()."""
    return shows_options(function, exist_ok=True)


def shared(options: RingOptions) -> RingOptions:
    """For a ring that whichever process comes first makes."""
    if not _options.flag("exist_ok", options.get("exist_ok", True)):
        raise ValueError("a job's processes share its ring, so exist_ok cannot be False. Drop it.")
    return options | {"exist_ok": True}


def refuse_unknown(given: Collection[str], known: Collection[str], what: str) -> None:
    for name in given:
        if name not in known:
            raise TypeError(f"{name!r} is not {what}. It takes {', '.join(known)}.")


def check_options(given: Mapping[str, Any]) -> dict[str, Any]:
    """The library's options, as the extension takes them. Those that are None are left out."""
    return {
        name: _CHECKS[name](name, value)
        for name, value in given.items()
        if value is not None or name in DEFAULTS
    }


def settings_for(schema: _schema.Schema, given: Mapping[str, Any]) -> Settings:
    """`given` has the library's options only. Those for storage may be dicts by key."""
    storage = [
        (index, check_options({name: each}))
        for name, value in given.items()
        if name in _core.STORAGE_OPTIONS
        for index, each in (
            schema.assign(name, value) if isinstance(value, Mapping) else {-1: value}
        ).items()
    ]
    own = {name: value for name, value in given.items() if name not in _core.STORAGE_OPTIONS}
    return check_options(own), storage


def divide(
    observation_space: Any, action_space: Any, options: Mapping[str, Any]
) -> tuple[_schema.Schema, dict[str, Any]]:
    """The schema that some of the options shape, and the others, which are the library's."""
    refuse_unknown(options, RingOptions.__annotations__, "an option of a ring")
    shaping = {name: value for name, value in options.items() if name not in _CHECKS}
    rest = {name: value for name, value in options.items() if name in _CHECKS}
    return _schema.from_spaces(observation_space, action_space, **shaping), rest


def check(
    observation_space: Any, action_space: Any, **options: Unpack[RingOptions]
) -> _schema.Schema:
    """Refuse what Ring would refuse on any machine, without making one, and give the schema."""
    schema, rest = divide(observation_space, action_space, options)
    _core.check_ring(*schema.describe(), settings_for(schema, rest))
    return schema


def create(schema: _schema.Schema, given: Mapping[str, Any], connect: bool = False) -> Attachment:
    """A new ring, or with exist_ok perhaps one that is there. `connect` obeys the launcher."""
    make = _core.connect_ring if connect else _core.create_ring
    handle = make(*schema.describe(), settings_for(schema, given))
    return Attachment(handle, schema if given.get("exist_ok") else None)
