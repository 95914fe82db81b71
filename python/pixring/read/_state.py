"""A loader's state as plain data. The library makes the bytes, and checks them."""

import base64
from collections.abc import Mapping, Sequence
from typing import Any


def pack(state: bytes) -> dict[str, Any]:
    return {"loader": base64.b64encode(state).decode()}


def unpack(state: Any) -> bytes:
    text = _entry(state, "loader", "a loader")
    try:
        return base64.b64decode(text, validate=True)
    except (TypeError, ValueError):
        raise ValueError(
            "this loader's state is damaged. Use another copy, or go on without it."
        ) from None


def split(state: Any, count: int) -> Sequence[Any]:
    """The states of a mix's loaders."""
    states = _entry(state, "loaders", "a mix")
    if not isinstance(states, list | tuple) or len(states) != count:
        raise ValueError(
            f"this state is not of a mix of {count} loaders. Mix the loaders that it had then."
        )
    return states


def _entry(state: Any, key: str, owner: str) -> Any:
    if not isinstance(state, Mapping):
        raise TypeError(f"the state must be a dict from state_dict(), not {state!r:.80}.")
    if key not in state:
        raise ValueError(
            f"this is not the state of {owner}: it has {list(state)!r:.80}, and no {key!r}. Give "
            f"what the state_dict() of {owner} returned."
        )
    return state[key]
