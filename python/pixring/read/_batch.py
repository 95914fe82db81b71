"""What reads return."""

import contextlib
import sys
from collections.abc import ItemsView, Iterator, KeysView
from typing import Any

from .._core import PARTS, Loader
from ..values import _nests


class _Summary:
    """Stands for an array in a batch's repr."""

    def __init__(self, array: Any) -> None:
        self._array = array

    def __repr__(self) -> str:
        array = self._array
        if not hasattr(array, "dtype"):
            return repr(array)
        device = str(getattr(array, "device", "cpu"))
        place = "" if device == "cpu" else f" on {device}"
        return f"{str(array.dtype).removeprefix('torch.')}{list(array.shape)}{place}"


class Batch:
    """Arrays or tensors, read as `batch.reward` or `batch["reward"]`.

    It stays valid for as long as it, or any of its fields, is held. len() is the length of its
    first axis, and iterating gives the names of its fields.
    """

    __module__ = "pixring"
    __slots__ = ("__dict__", "__weakref__", "_leading", "_receipt")  # the extension sets the last

    obs: Any
    action: Any
    reward: Any
    next_obs: Any
    terminated: Any
    truncated: Any
    discount: Any
    index: Any
    weight: Any
    first: Any
    last: Any
    mask: Any
    last_obs: Any
    stream: Any
    version: Any
    padded: Any
    future: Any
    future_steps: Any
    source: Any

    def __init__(self, fields: dict[str, Any], leading: tuple[int, ...]) -> None:
        self.__dict__ = fields
        self._leading = leading
        if _unknown_to_jax and sys.modules.get("jax"):
            _register_pytrees()

    def keys(self) -> KeysView[str]:
        return self.__dict__.keys()

    def items(self) -> ItemsView[str, Any]:
        return self.__dict__.items()

    def __iter__(self) -> Iterator[str]:
        return iter(self.__dict__)

    def __contains__(self, name: object) -> bool:
        return name in self.__dict__

    def __len__(self) -> int:
        return self._leading[0] if self._leading else 1

    def __getitem__(self, name: str) -> Any:
        if not isinstance(name, str):
            raise TypeError(f"a batch is read by name, as in batch['obs'][0], not by {name!r}.")
        if name not in self.__dict__:
            raise KeyError(self._lacks(name))
        return self.__dict__[name]

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(self._lacks(name))

    def _lacks(self, name: str) -> str:
        if name in ("mask", "last_obs"):
            remedy = "Only sequences, rollouts and episodes have it, unless fields= leaves it out."
        elif name in ("padded", "future", "future_steps"):
            option = "offsets={...}" if name == "padded" else "future=[...]"
            remedy = f"It comes with {option}. Ask for an extra of that name with fields=[...]."
        elif name in PARTS:
            remedy = "Ask for it with fields=[...]."
        else:
            remedy = "If it is one of the ring's extras, ask for it with fields=[...]."
        return f"this batch has no {name!r}, only {', '.join(self.__dict__)}. {remedy}"

    def __repr__(self) -> str:
        summaries = _nests.mapped(_Summary, self.__dict__)
        fields = ", ".join(f"{name}={nest}" for name, nest in summaries.items())
        return f"{type(self).__name__}({fields})"


def leading_shape(batch: Batch) -> tuple[int, ...]:
    return batch._leading  # noqa: SLF001


class Request(Batch):
    """The latest observations of the clients that wait for an action."""

    __module__ = "pixring"
    __slots__ = ("_loader", "_tokens")

    def __init__(self, fields: dict[str, Any], rows: int, loader: Loader, tokens: bytes) -> None:
        super().__init__(fields, (rows,))
        self._loader, self._tokens = loader, tokens

    def reply(self, actions: Any, **extras: Any) -> None:
        """Answer every client, in the order of the rows. Extras go with each client's next step."""
        self._loader.reply(self._tokens, actions, extras)


_unknown_to_jax: list[type[Batch]] = [Batch, Request]


def _from_children(names: tuple[str, ...], children: Any) -> Batch:
    """JAX may put anything in the arrays' place, and may have changed their first axis."""
    _, first = next(_nests.walk(tuple(children)), ((), None))
    return Batch(dict(zip(names, children, strict=True)), getattr(first, "shape", ())[:1])


def _register_pytrees() -> None:
    """Only once the program has imported JAX itself. The import waits for any that is under way."""
    from jax import tree_util

    def with_keys(batch: Batch) -> tuple[list[tuple[Any, Any]], tuple[str, ...]]:
        return [(tree_util.GetAttrKey(name), value) for name, value in batch.items()], tuple(batch)

    def flatten(batch: Batch) -> tuple[list[Any], tuple[str, ...]]:
        return list(vars(batch).values()), tuple(batch)

    for kind in _unknown_to_jax.copy():
        with contextlib.suppress(ValueError):  # another thread, or the program, was first
            tree_util.register_pytree_with_keys(kind, with_keys, _from_children, flatten)
    _unknown_to_jax.clear()
