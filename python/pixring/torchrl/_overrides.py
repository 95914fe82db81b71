"""Methods put onto one of TorchRL's objects that the user made, and still holds."""

import functools
from collections.abc import Callable, Collection
from typing import Any


def override(thing: Any, **methods: Callable[..., Any]) -> None:
    """Each gets the object first. Pickles and copies leave them out, as they are private."""
    bound = {name: functools.partial(method, thing) for name, method in methods.items()}
    vars(thing).update(bound, __getstate__=functools.partial(_state, thing, tuple(methods)))


def _state(thing: Any, hidden: Collection[str]) -> dict[str, Any]:
    kind: Any = type(thing)
    state = kind.__getstate__(thing)
    return {name: state[name] for name in state if name not in (*hidden, "__getstate__")}
