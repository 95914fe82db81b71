"""Checks for single options. Each names the option when it refuses."""

import enum
import functools
import math
import numbers
import operator
import os
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeAlias

import numpy as np

from . import _core

Count: TypeAlias = int | float | str | np.integer[Any]
Path: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes]
Check: TypeAlias = Callable[[str, Any], Any]  # takes the name and the value

FOREVER = -1.0
INT32_MAX = 2**31 - 1
INT64_MAX = 2**63 - 1


def count(
    name: str,
    value: Any,
    low: int = 1,
    high: int = INT32_MAX,
    parse: Callable[[str], int] = _core.parse_count,
) -> int:
    """A whole number, given as an integer, a whole float such as 1e6, or text."""
    if type(value) is int:
        number = value
    elif isinstance(value, str):
        try:
            number = parse(value)
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None
    elif isinstance(value, float | np.floating):
        if not float(value).is_integer():
            raise ValueError(f"{name} must be a whole number, not {value!r}.")
        number = int(value)
    else:
        try:
            number = operator.index(None if isinstance(value, bool) else value)  # type: ignore[arg-type]
        except TypeError:
            raise TypeError(f"{name} must be a whole number, not {value!r:.80}.") from None
    if number < low:
        rule = f"must be at least {low}" if low else "cannot be negative"
        raise ValueError(f"{name} {rule}, and is {value!r}.")
    if number > high:
        raise ValueError(f"{name}={value!r} is past the limit of {high}. Give a smaller value.")
    return number


def size(name: str, value: Any) -> int:
    """Bytes, given as a number or as text such as "2GiB"."""
    return count(name, value, 1, INT64_MAX, _core.parse_size)


def real(name: str, value: Any) -> float:
    """A number that is neither negative nor NaN. The library checks any upper limit."""
    if type(value) is not float and (
        isinstance(value, bool) or not isinstance(value, numbers.Real)
    ):
        raise TypeError(f"{name} must be a number, not {value!r}.")
    try:
        number = float(value)
    except OverflowError:
        raise ValueError(f"{name} is too large for a float. Give a smaller value.") from None
    if number < 0 or math.isnan(number):
        raise ValueError(f"{name} must be 0 or more, not {value!r}.")
    return number


def seconds(timeout: float | None) -> float:
    """A timeout as the library takes it."""
    return FOREVER if timeout is None else real("timeout", timeout)


def flag(name: str, value: Any) -> bool:
    """True or False. Text is refused, because "false" would count as true."""
    if value is True or value is False:
        return value
    if isinstance(value, int | np.integer | np.bool_) and value in (0, 1):
        return bool(value)
    raise TypeError(f"{name} must be True or False, not {value!r}.")


def choice(name: str, value: Any, choices: Collection[str]) -> str:
    """One of `choices`, which may be given in either case."""
    if isinstance(value, str):
        if value in choices:
            return value
        for known in choices:
            if known.lower() == value.lower():
                return known
    raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def autoreset(value: Any) -> str:
    """The name of Gymnasium's AutoresetMode, given as that or by name."""
    name = value.name.lower() if isinstance(value, enum.Enum) else value
    return choice("autoreset", name, _core.AUTORESETS)


def seed(value: Any) -> int:
    return count("seed", value, -(2**63), 2**64 - 1) % 2**64


def ring_name(name: str, value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be text, not {value!r}. Use path= for a ring in a file.")
    if any(c == "\0" or "\ud800" <= c <= "\udfff" for c in value):
        raise ValueError(f"{name}={value!r} has a NUL or is not Unicode. Give plain text.")
    return value


def path(name: str, value: Any) -> bytes:
    """A path as the library takes it. `~` is the home folder, unless a folder here is so named."""
    try:
        encoded = os.fsencode(value)
    except (TypeError, UnicodeError):
        raise TypeError(f"{name} must be a path, not {value!r:.80}.") from None
    if b"\0" in encoded:
        raise ValueError(f"{name}={value!r} has a NUL, which no path can. Take it out.")
    return encoded if os.path.isdir(encoded.partition(b"/")[0]) else os.path.expanduser(encoded)


def check_replace(output: Path, kind: str, force: Any, option: str = "force") -> None:
    """Refuse an output that would replace a file of another kind. `option` is what forces it."""
    try:
        _core.check_replace(os.fsencode(output), _core.FILE_KINDS[kind], flag(option, force))
    except FileExistsError as error:
        message = f"{option}=True".join(str(error.strerror).rsplit("force=True", 1))
        raise FileExistsError(error.errno, message) from None


_BY_TYPE: dict[str, Check] = {
    "uint32": lambda name, value: count(name, value, 0),
    "int32": lambda name, value: count(name, value, -INT32_MAX),
    "uint64": lambda name, value: count(name, value, 0, INT64_MAX),
    "real": real,
    "flag": flag,
}


def checks_for(members: Mapping[str, Any]) -> dict[str, Check]:
    """For a struct of the library's: that each value fits its member. The library checks ranges."""
    return {
        name: _BY_TYPE[kind] if isinstance(kind, str) else functools.partial(choice, choices=kind)
        for name, kind in members.items()
        if kind is not None
    }
