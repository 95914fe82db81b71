"""Pickling for workers, in which the script's classes and functions stay the same ones.

A worker has imported the script, but has not run what is under its main guard. So what the script
defines outside the guard goes by name, together with the globals that it uses, and the rest is
copied by cloudpickle.
"""

import ast
import contextlib
import dis
import enum
import functools
import importlib
import io
import pickle
import random
import symtable
import sys
import types
from collections.abc import Callable, Iterator
from multiprocessing import reduction
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from .. import _process

Reducer = Callable[[Any], Any]
Globals = Literal["all", "missing", "none"]  # which of them the receiver takes


def _assigned(statements: list[ast.stmt]) -> set[str]:
    table = symtable.symtable(ast.unparse(ast.Module(statements, [])), "", "exec")
    return {symbol.get_name() for symbol in table.get_symbols() if symbol.is_assigned()}


@functools.cache
def _defined_on_import(script: str) -> frozenset[str]:
    body = ast.parse(Path(script).read_bytes()).body
    guards = [s for s in body if isinstance(s, ast.If) and "__name__" in ast.unparse(s.test)]
    return frozenset(_assigned([s for s in body if s not in guards]) - _assigned([*guards]))


def names_in(code: types.CodeType, attributes: bool = False) -> Iterator[str]:
    """Every global that it may use, and perhaps every attribute."""
    loads = (
        each
        for each in dis.get_instructions(code)
        if "GLOBAL" in each.opname or "LOAD_NAME" in each.opname
    )
    yield from code.co_names if attributes else (each.argval for each in loads)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from names_in(constant, attributes)


def _in_script(name: str) -> Any:
    return functools.reduce(getattr, name.split("."), sys.modules["__main__"])


def _functions(defined: Any) -> Iterator[Any]:
    """Of a function or a class: those that see the script's globals."""
    for member in vars(defined).values() if isinstance(defined, type) else [defined]:
        function = getattr(member, "fget", None) or getattr(member, "__func__", member)
        for each in (function, getattr(function, "__wrapped__", None)):
            if getattr(each, "__globals__", {}).get("__name__") == defined.__module__:
                yield each


def _set_state(defined: Any, state: tuple[dict[str, Any], dict[str, Any], bool, Any]) -> None:
    used, values, replaces, _bases = state
    # After a spawn, __main__ has only a copy of the globals that the script's functions see.
    for script in (function.__globals__ for function in _functions(defined)):
        script.update({name: each for name, each in used.items() if replaces or name not in script})
    for name, value in values.items() if replaces else ():
        setattr(defined, name, value)


def reduce_shared(obj: Any) -> Any:
    """How multiprocessing would pass a pipe, a shared array or a shared tensor.

    Other tensors are copied: a worker that loads weights must not write to the learner's.
    """
    known: dict[type, Reducer] = reduction.ForkingPickler._extra_reducers  # type: ignore[attr-defined]
    reducer = known.get(type(obj))
    if reducer is None or reducer.__module__ == reduction.__name__:
        return NotImplemented
    memory = getattr(obj, "_untyped_storage", obj)
    is_copied = hasattr(memory, "is_shared") and not (
        memory.device.type == "cpu" and memory.is_shared()
    )
    return NotImplemented if is_copied else reducer(obj)


@functools.cache
def _pickler() -> Any:
    try:
        base: Any = importlib.import_module("cloudpickle").Pickler
    except ImportError:
        base = pickle.Pickler

    class Pickler(base):  # type: ignore[misc]
        reduce: Reducer

        def reducer_override(self, obj: Any) -> Any:
            if (reduced := self.reduce(obj)) is not NotImplemented:
                return reduced
            return getattr(super(), "reducer_override", lambda _: NotImplemented)(obj)

    return Pickler


class Packer(NamedTuple):
    """`shared` are the script's names that both sides have."""

    shared: frozenset[str] = frozenset()

    @classmethod
    def for_workers(cls, are_forked: bool) -> Self:
        main = sys.modules["__main__"]
        script = getattr(main, "__file__", "")
        if are_forked:
            return cls(frozenset(vars(main)))
        # multiprocessing imports no package's __main__.
        is_imported = script.endswith(".py") and Path(script).name != "__main__.py"
        # If it has been edited since, a worker would find other code under the same names.
        is_imported = is_imported and Path(script).stat().st_mtime < _process.STARTED
        return cls(_defined_on_import(script) if is_imported else frozenset())

    def _is_shared(self, obj: Any) -> bool:
        if not isinstance(obj, type | types.FunctionType) or obj.__module__ != "__main__":
            return False
        name = obj.__qualname__
        return name.partition(".")[0] in self.shared and "<" not in name and _in_script(name) is obj

    def _state_of(self, defined: Any, reduce: Reducer) -> tuple[dict[str, Any], dict[str, Any]]:
        """The script's globals that a function or class uses, and the values set on the class."""
        script = vars(sys.modules["__main__"])
        names = {name for function in _functions(defined) for name in names_in(function.__code__)}
        used = {name: script[name] for name in names & script.keys() if name[:2] != "__"}
        for name, value in list(used.items()):
            if name not in self.shared:
                self._check(name, value, reduce)
            elif not self._is_sent(value, reduce):
                del used[name]
        is_plain_class = isinstance(defined, type) and not isinstance(defined, enum.EnumType)
        values = {
            name: value
            for name, value in (vars(defined).items() if is_plain_class else ())
            if name[0] != "_" and not hasattr(value, "__get__") and self._is_sent(value, reduce)
        }
        return used, values

    def _check(self, name: str, value: Any, reduce: Reducer) -> None:
        try:
            self.pack(value, "none", reduce)
        except Exception as error:
            raise TypeError(f"it uses the global {name!r}: {error}") from error

    def _is_sent(self, value: Any, reduce: Reducer) -> bool:
        """For what importing makes. In place of a lock or a generator, a worker keeps its own."""
        if isinstance(value, random.Random | np.random.Generator | np.random.RandomState):
            return False
        with contextlib.suppress(Exception):
            return bool(self.pack(value, "none", reduce))
        return False

    def pack(self, value: Any, taken: Globals = "none", reduce: Reducer = reduce_shared) -> bytes:
        """`reduce` may take over some parts, as `Pickler.reducer_override` does."""

        def reduced(obj: Any) -> Any:
            if not self._is_shared(obj):
                return reduce(obj)
            state = None
            if taken != "none":  # with the bases, so that their own states go too
                state = *self._state_of(obj, reduce), taken == "all", getattr(obj, "__bases__", ())
            return _in_script, (obj.__qualname__,), state, None, None, _set_state

        with io.BytesIO() as file:
            pickler = _pickler()(file)
            pickler.reduce = reduced
            pickler.dump(value)
            return file.getvalue()

    def pack_error(self, error: BaseException, trace: str) -> bytes:
        """(trace, error), with None for an error that the other side could not load."""
        try:
            pickle.loads(packed := self.pack((trace, error)))
        except Exception:
            packed = self.pack((trace, None))
        return packed
