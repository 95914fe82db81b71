"""Whether an environment's steps fit a ring."""

from typing import Any

from . import _schema


def check_fits(ring: _schema.Schema, observation_space: Any, action_space: Any) -> _schema.Schema:
    """Nesting and shapes must agree. Whether a dtype holds a value is checked as it is written.

    Returns the environment's own schema.
    """
    own = _schema.from_spaces(observation_space, action_space)
    _compare(ring.spaces(ring.observation), own.spaces(own.observation), "obs")
    _compare(ring.spaces(ring.action), own.spaces(own.action), "action")
    return own


def _compare(has: Any, wants: Any, label: str) -> None:
    if isinstance(has, dict) and isinstance(wants, dict) and has.keys() == wants.keys():
        for key in has:
            _compare(has[key], wants[key], f"{label}.{key}")
    elif isinstance(has, tuple) and isinstance(wants, tuple) and len(has) == len(wants):
        for position, pair in enumerate(zip(has, wants, strict=True)):
            _compare(pair[0], pair[1], f"{label}.{position}")
    elif not (
        hasattr(has, "shape")
        and hasattr(wants, "shape")
        and (has.shape == wants.shape or {*has.shape, *wants.shape} == {1})
    ):
        raise ValueError(
            f"{label} is {wants} in the environment, but {has} in the ring. Make the ring from "
            "this environment's spaces."
        )
