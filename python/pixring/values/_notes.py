"""What a ring keeps beside its nesting: the bounds of its spaces, and the user's metadata.

Each is one member of the JSON record in the schema. One that would not fit there is stored as text
instead: its JSON, compressed with zlib, in base64.
"""

import base64
import contextlib
import json
import warnings
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from .. import _core, _process
from .._errors import Corrupt
from ._spaces import Array, Bounds, Characters, Text

MAX_JSON_BYTES = 64 * 2**20


def add(record: str, metadata: Any, bounds: Sequence[Bounds | Characters | None]) -> str:
    """`record`, a JSON object in ASCII, with the notes at its end."""
    if user := _user_json(metadata):
        record = _with_member(record, "user", user)
        if len(user) > MAX_JSON_BYTES or len(record) > _core.MAX_METADATA:
            raise ValueError(
                f"metadata is {_core.format_size(len(user))} of JSON. The limit is "
                f"{_core.format_size(_core.MAX_METADATA)} once compressed, and "
                f"{_core.format_size(MAX_JSON_BYTES)} before. Keep the large parts in a file."
            )
    if not any(bounds):
        return record
    described = [each and _describe(each) for each in bounds]
    text = json.dumps(described)
    longer = _with_member(record, "bounds", text)
    if len(text) <= MAX_JSON_BYTES and len(longer) <= _core.MAX_METADATA:
        return longer
    warnings.warn(
        "the spaces' bounds are not kept, as they do not fit in the ring's "
        f"{_core.format_size(_core.MAX_METADATA)} of metadata. Only an export would miss them. "
        "Give pixring.Array spaces to end this warning.",
        RuntimeWarning,
        _process.callers_level(),
    )
    return record


def user_metadata(record: str) -> dict[str, Any]:
    with _checked("metadata"):
        return dict(_member(record, "user") or {})


def with_bounds(record: str, arrays: Sequence[Array]) -> list[Array]:
    with _checked("bounds"):
        described = _member(record, "bounds") or [None] * len(arrays)
        return [
            _with_described(array, *each) if each else array
            for array, each in zip(arrays, described, strict=True)
        ]


def plain(value: Any) -> Any:
    """For json.dumps(default=): NumPy's numbers and arrays, and mappings that are not dicts."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"{value!r:.80} is of type {type(value).__name__}")


def _user_json(metadata: Any) -> str:
    if metadata is not None and not isinstance(metadata, Mapping):
        raise TypeError(f"metadata must be a dict, not {metadata!r:.80}.")
    if not metadata:
        return ""
    try:
        return json.dumps(metadata, default=plain, allow_nan=False, separators=(",", ":"))
    except (TypeError, ValueError, RecursionError) as error:
        raise (TypeError if isinstance(error, TypeError) else ValueError)(
            f"metadata is not JSON: {error}. Give dicts, lists, text, finite numbers, True, False "
            "and None."
        ) from None


def _with_member(record: str, name: str, text: str) -> str:
    # Half of the room at most, so that the first note does not crowd out the second.
    if len(record) + len(text) > _core.MAX_METADATA // 2:
        text = f'"{base64.b64encode(zlib.compress(text.encode())).decode()}"'
    return f'{record[:-1]},"{name}":{text}}}'


def _member(record: str, name: str) -> Any:
    value = json.loads(record).get(name)
    if isinstance(value, str):
        return json.loads(zlib.decompressobj().decompress(base64.b64decode(value), MAX_JSON_BYTES))
    return value


@contextlib.contextmanager
def _checked(what: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, RecursionError, zlib.error) as error:
        raise Corrupt(
            f"the ring's record of its {what} is damaged ({error}). Make the ring again, or load "
            "an earlier snapshot."
        ) from None


def _describe(bounds: Bounds | Characters) -> list[Any]:
    if isinstance(bounds, Characters):
        return ["Text", *bounds]
    return [bounds.kind, _pack(bounds.low), _pack(bounds.high)]


def _pack(limit: np.ndarray[Any, Any]) -> list[Any]:
    """As bytes, since JSON has no infinity. An axis along which nothing changes is stored once."""
    for axis in range(limit.ndim):
        first = limit.take([0], axis)
        if (limit == first).all():
            limit = first
    return [limit.shape, base64.b64encode(limit.tobytes()).decode()]


def _with_described(array: Array, kind: str, *limits: Any) -> Array:
    if isinstance(array, Text):
        return Text(array.max_bytes, Characters(*limits))
    low, high = (
        np.frombuffer(base64.b64decode(text), array.dtype).reshape(shape) for shape, text in limits
    )
    return Array(array.shape, array.dtype, array.image, bounds=Bounds(kind, low, high))
