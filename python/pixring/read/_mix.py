"""Batches that join one from each of several loaders."""

# A mix takes each loader through the two halves of its next(), which users never see.
# ruff: noqa: SLF001

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any, NoReturn, Self

from .. import _core
from ..values._nests import dotted
from . import _state
from ._batch import Batch
from ._loader import Loader
from ._outputs import JoinedOutputs

_JOINABLE = ("transitions", "sequences", "rollouts")


class Mix(_core.Batches):
    """An iterator of batches, made by pixring.mix(). It ends when one of its `loaders` does."""

    __module__ = "pixring"
    # So that setting `beta` here, in place of on a loader, is an error.
    __slots__ = ("__weakref__", "_auto_released", "_outputs", "loaders")

    def __init__(self, loaders: tuple[Loader, ...]) -> None:
        self.loaders = loaders
        first = loaders[0]
        self._outputs = JoinedOutputs(
            first._own_handle(), first._ring.schema, first._read, [e._outputs for e in loaders]
        )
        self._auto_released = [
            each
            for each in loaders
            if each._kind == "rollouts" and not each._members.get("manual_release")
        ]

    def _own_handles(self) -> tuple[_core.Loader, ...]:
        return tuple([each._own_handle() for each in self.loaders])

    def __iter__(self) -> Iterator[Batch]:
        stopped = any(each._stopped for each in self.loaders)
        with_epochs = [each for each in self.loaders if each._begin(stopped)]
        return iter(self.__next__, None) if with_epochs else self

    def _peek(self, out: Batch | None) -> Batch:
        # Before any wait, as a writer that feeds two of the queues may be blocked on the later one.
        for each in self._auto_released:
            each.release()
        rows = []
        for each in self.loaders:
            count, length, _ = each._stage()
            rows.append(count)
        self._outputs.join([each._handle for each in self.loaders], rows)
        leading, row_leading = self.loaders[0]._leading(sum(rows), length)
        if out is not None:
            return self._outputs.refill(out, leading, row_leading)
        return Batch(self._outputs.expand(leading, row_leading), leading)

    def state_dict(self) -> dict[str, Any]:
        """The state of each of its `loaders`."""
        return {"loaders": [each.state_dict() for each in self.loaders]}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Give each loader its state. If one refuses it, none changes."""
        states = _state.split(state, len(self.loaders))
        with contextlib.ExitStack() as undo:
            for each, its_state in zip(self.loaders, states, strict=True):
                undo.callback(each.load_state_dict, each.state_dict())
                each.load_state_dict(its_state)
            undo.pop_all()

    def stats(self) -> dict[str, Any]:
        """Its own `pool_bytes`, and the stats of each of its `loaders`."""
        loaders = [each.stats() for each in self.loaders]
        return {"pool_bytes": self._outputs.idle_bytes(), "loaders": loaders}

    @property
    def closed(self) -> bool:
        """Whether any of its loaders is closed."""
        return any(each.closed for each in self.loaders)

    def close(self) -> None:
        """Close every loader. Batches stay valid."""
        self.__exit__(None, None, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with contextlib.ExitStack() as closing:
            closing.callback(self._outputs.close)
            for each in self.loaders:
                closing.callback(each.__exit__, *exception)

    def __reduce__(self) -> NoReturn:
        self.loaders[0].__reduce__()

    def __repr__(self) -> str:
        return f"<pixring.Mix of {', '.join(map(repr, self.loaders))}>"


def mix(*loaders: Loader) -> Mix:
    """Batches that join one from each loader, in order. `batch.source` is each row's loader.

    Each loader decodes straight into its own rows. An exception in next() loses no loader's batch.
    To free a queue's steps, call release() on its loader.
    """
    if not loaders:
        raise TypeError("mix needs at least one loader, as in mix(a.transitions(8), ...).")
    for number, each in enumerate(loaders):
        _check_one(number, each)
        if each in loaders[:number]:
            raise ValueError(f"loader {number} is in the mix twice. Make a second loader for it.")
        if difference := _difference(loaders[0], each):
            raise ValueError(f"loaders 0 and {number} cannot be mixed: {difference}")
    return Mix(loaders)


def _check_one(number: int, loader: object) -> None:
    if not isinstance(loader, Loader):
        raise TypeError(
            f"mix takes loaders, as in mix(a.transitions(8), b.transitions(8)), and argument "
            f"{number} is {loader!r:.80}."
        )
    if loader._kind not in _JOINABLE:
        raise ValueError(
            f"loader {number} reads {loader._kind}, which cannot be joined. Mix loaders of "
            f"{', '.join(_JOINABLE)}."
        )
    loader.stats()  # raises if it is closed, or belongs to the parent process
    if any(path[0] == "source" for path in loader._outputs.describe()):
        raise ValueError(
            f"loader {number} reads an extra named 'source', and a mix puts the loader's number "
            "there. Leave the extra out with fields=[...]."
        )


def _form(loader: Loader) -> str:
    if loader._kind == "transitions":
        return "transitions"
    layout = loader._members.get("layout", "departure")
    return f"runs of length {loader._members['length']} in the {layout} layout"


def _difference(one: Loader, other: Loader) -> str | None:
    if _form(one) != _form(other):
        return f"one reads {_form(one)} and the other {_form(other)}. Make the same read of both."
    makers = one._read.maker, other._read.maker
    if makers[0] is not makers[1]:
        return (
            f"one gives {makers[0].name} and the other {makers[1].name}. Give both the same "
            "device=."
        )
    ours, theirs = one._outputs.describe(), other._outputs.describe()
    if odd := ours.keys() ^ theirs.keys():
        return (
            f"only one has {', '.join(sorted(map(dotted, odd)))}. Read what they have in common, "
            "with fields=[...]."
        )
    for path, (dtype, shape) in ours.items():
        if theirs[path] != (dtype, shape):
            return (
                f"{dotted(path)} is {dtype}{list(shape)} in one and {theirs[path][0]}"
                f"{list(theirs[path][1])} in the other. Use rings with the same spaces, and the "
                "same options that shape a field, or leave it out with fields=[...]."
            )
    return None
