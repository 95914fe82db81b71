"""Whether an environment's steps fit a ring."""

from typing import Any

from . import _nests, _schema
from ._spaces import Text


def check_is_env(env: Any) -> None:
    if hasattr(env, "possible_agents"):
        raise TypeError(
            f"{env!r:.80} is a PettingZoo environment, and has several agents. Wrap it as a "
            "Gymnasium one, or give each agent a writer of its own."
        )
    if not all(hasattr(env, name) for name in ("step", "observation_space", "action_space")):
        raise TypeError(f"{env!r:.80} is not a Gymnasium environment. Give what gym.make() does.")


def schema_for(ring: _schema.Schema, observation_space: Any, action_space: Any) -> _schema.Schema:
    """The environment's own schema, with the ring's extras.

    Nesting and shapes must agree. Whether a dtype holds a value is checked as it is written.
    """
    extras = ring.spaces(ring.extras)
    own = _schema.from_spaces(observation_space, action_space, extras)
    _compare(ring.spaces(ring.observation), own.spaces(own.observation), "obs")
    _compare(ring.spaces(ring.action), own.spaces(own.action), "action")
    return own


def _compare(has: Any, wants: Any, label: str) -> None:
    ours, theirs = dict(_nests.children(has)), dict(_nests.children(wants))
    if hasattr(has, "shape") and hasattr(wants, "shape"):
        fits = has.shape == wants.shape or {*has.shape, *wants.shape} == {1}
        if fits and isinstance(has, Text) == isinstance(wants, Text):
            return
    elif type(has) is type(wants) and ours.keys() == theirs.keys():
        for key, part in ours.items():
            _compare(part, theirs[key], f"{label}.{key}")
        return
    raise ValueError(
        f"{label} is {wants} in the environment, but {has} in the ring. Make the ring from this "
        "environment's spaces."
    )


def is_alike(ring: _schema.Schema, own: _schema.Schema) -> bool:
    """Whether each of the environment's fields has the same number and dtype in the ring."""
    trees = [(each.observation, each.action, each.extras) for each in (ring, own)]
    pairs = zip(ring.fields, own.fields, strict=False)
    return trees[0] == trees[1] and all(a.form()[1] == b.form()[1] for a, b in pairs)


def form_of(observation_space: Any) -> Any:
    """Its nesting, shapes and dtypes."""
    schema = _schema.from_spaces(observation_space, {})
    return schema.spaces(schema.observation)


def stacks_of(schema: _schema.Schema) -> Any:
    return _nests.build(schema.observation, [(f.frame_stack, f.stack_axis) for f in schema.fields])
