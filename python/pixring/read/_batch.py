"""What reads return."""

import contextlib
import copy
import functools
import sys
from collections.abc import ItemsView, Iterator, KeysView
from typing import Any, Self

from .. import _options
from .._core import PARTS, Loader
from ..values import _nests
from ._arrays import as_tensor, import_torch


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
            _register_with_jax()
        if _unknown_to_torch and sys.modules.get("torch"):
            _register_with_torch()

    def to(self, device: Any, non_blocking: bool = False) -> Self:
        """A batch of torch tensors on that device. What is there already is not copied."""
        torch = import_torch("batch.to()")
        non_blocking = _options.flag("non_blocking", non_blocking)
        try:
            place = torch.device(device)
        except (RuntimeError, TypeError):
            raise ValueError(
                f"batch.to() takes a torch device that is here, such as 'cuda', not "
                f"{device!r:.80}. For another dtype, read with image_dtype=, or convert one field."
            ) from None

        def move(array: Any) -> Any:
            made = as_tensor(array)
            return made.to(place, non_blocking=non_blocking) if torch.is_tensor(made) else made

        moved = copy.copy(self)  # so that a request can still be answered
        Batch.__init__(moved, _nests.mapped(move, self.__dict__), self._leading)
        return moved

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
        """Answer every client, in the order of the rows. Extras go with each client's next step.

        Clients wait until this is called, so call it again after an exception: a repeat is ignored.
        """
        self._loader.reply(self._tokens, actions, extras)


# Batches become pytrees only once the program has imported a library itself. Our import of it
# then waits for any that is under way.
_unknown_to_jax: list[type[Batch]] = [Batch, Request]
_unknown_to_torch = _unknown_to_jax.copy()


def _flatten(batch: Batch) -> tuple[list[Any], tuple[str, ...]]:
    return list(vars(batch).values()), tuple(batch)


def _with_keys(key: Any, batch: Batch) -> tuple[list[tuple[Any, Any]], tuple[str, ...]]:
    return [(key(name), value) for name, value in batch.items()], tuple(batch)


def _from_children(names: tuple[str, ...], children: Any) -> Batch:
    """Anything may be put in the arrays' place, and their first axis may have changed."""
    children = tuple(children)
    _, first = next(_nests.walk(children), ((), None))
    return Batch(dict(zip(names, children, strict=True)), tuple(getattr(first, "shape", ())[:1]))


def _register_with_jax() -> None:
    from jax import tree_util

    with_keys = functools.partial(_with_keys, tree_util.GetAttrKey)
    for kind in _unknown_to_jax.copy():
        with contextlib.suppress(ValueError):  # another thread, or the program, was first
            tree_util.register_pytree_with_keys(kind, with_keys, _from_children, _flatten)
    _unknown_to_jax.clear()


def _register_with_torch() -> None:
    from torch.utils import _pytree

    for kind in _unknown_to_torch.copy():
        with contextlib.suppress(ValueError):
            _pytree.register_pytree_node(
                kind,
                _flatten,
                lambda children, names: _from_children(names, children),
                serialized_type_name=f"pixring.{kind.__name__}",
                flatten_with_keys_fn=functools.partial(_with_keys, _pytree.GetAttrKey),
            )
    _unknown_to_torch.clear()
