"""A vector env's worker. Each public method is a call from the learner."""

import contextlib
import faulthandler
import functools
import signal
from collections.abc import Callable, Iterator, Mapping, Sequence
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from .. import _core
from ..ring._ring import Ring, attachment_of
from ..values import _nests
from . import _infos
from ._board import Board

TRACE_SIGNAL = signal.SIGRTMAX - 1  # which environments are unlikely to use


class Traits(NamedTuple):
    observation_space: Any
    action_space: Any
    metadata: dict[str, Any]
    render_mode: str | None


class Plan(NamedTuple):
    """What the workers share, once the spaces are known."""

    ring: str
    envs: int
    workers: int
    autoreset: int


@contextlib.contextmanager
def _blamed_on(number: int) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        error.add_note(f"Raised by environment {number}.")
        raise


class EnvWorker:
    def __init__(
        self, makers: Mapping[int, Callable[[], Any]], file: Connection, traces: Connection
    ) -> None:
        self._makers, self._file, self._traces = makers, file, traces
        self._first = min(makers)
        self._envs: dict[int, Any] = {}
        self._steps: list[Any] = [None] * len(makers)
        self._resets: Mapping[int, dict[str, Any]] = {}
        self._ring: Ring | None = None
        self._stepper: _core.Stepper | None = None
        faulthandler.register(TRACE_SIGNAL, traces.fileno(), all_threads=False)

    def make(self) -> list[Traits]:
        made: dict[int, int] = {}
        for number, make in self._makers.items():
            with _blamed_on(number):
                env = make()
                if not all(hasattr(env, name) for name in ("step", "observation_space")):
                    raise TypeError(f"its function gave {env!r:.80}, which is no Gymnasium env.")
                if made.setdefault(id(env.unwrapped), number) != number:
                    raise ValueError("its function gave an env that is in use. Make a new one.")
                self._envs[number] = env
        return [
            Traits(env.observation_space, env.action_space, dict(env.metadata), env.render_mode)
            for env in self._envs.values()
        ]

    def attach(self, plan: Plan, rank: int, last_seen: Mapping[int, Sequence[Any] | None]) -> None:
        """`last_seen` has the observations that a failed worker stood at, or None for lost ones."""
        self._ring = Ring.open(plan.ring)
        ring = attachment_of(self._ring)
        self._board = board = Board(self._file, ring.schema, plan.envs, plan.workers)
        self._stepper = _core.Stepper(
            ring.handle, ring.converter, board.memory, board.columns, *plan[1:], rank
        )
        self._action_of = _action_getter(ring.schema.action, board.columns)
        for number, observations in last_seen.items():
            if observations is None:
                observations = [self._envs[number].reset()[0]] * 2
            for observation in observations:
                self._stepper.stand_at(number, observation)

    def expect_resets(self, arguments: Mapping[int, dict[str, Any]]) -> None:
        self._resets = arguments

    def _reset(self, number: int, is_asked: bool) -> Any:
        env = self._envs[number]
        self._steps[number - self._first] = env.step
        return env.reset(**self._resets.get(number, {})) if is_asked else env.reset()

    def serve(self) -> None:
        """Step environments until the learner has a call to make."""
        assert self._stepper is not None
        pack = functools.partial(_infos.pack, self._board)
        self._stepper.serve(self._steps, self._action_of, self._reset, pack)

    def apply(
        self, function: Callable[..., Any], calls: Sequence[tuple[int, tuple[Any, ...]]]
    ) -> list[Any]:
        results = []
        for number, arguments in calls:
            env = self._envs[number]
            with _blamed_on(number):
                results.append(function(env, *arguments))
            if self._steps[number - self._first]:
                self._steps[number - self._first] = env.step  # the call may have replaced it
        return results

    def interrupt(self) -> None:
        if self._stepper is not None:
            self._stepper.pause()
            self._stepper.close()

    def close(self) -> None:
        with contextlib.ExitStack() as closing:
            for env in reversed(self._envs.values()):
                closing.callback(env.close)
            if self._ring is not None:
                self._ring.close()


def _action_getter(tree: _nests.Tree, columns: Sequence[Any]) -> Callable[[int], Any]:
    """Scalars or copies, because an environment may keep its action."""
    if isinstance(tree, int):
        column = columns[tree]
        return column.__getitem__ if column.ndim == 1 else lambda env: column[env].copy()
    getters = {leaf: _action_getter(leaf, columns) for leaf in _nests.leaves(tree)}
    return lambda env: _nests.build(tree, {leaf: get(env) for leaf, get in getters.items()})


# For apply(). They are here so that a worker need not import an adapter, and with it torch.


def call_if_callable(env: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    found = env.get_wrapper_attr(name)
    return found(*args, **kwargs) if callable(found) else found


def call_method(env: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return env.get_wrapper_attr(name)(*args, **kwargs)


def set_wrapper_attr(env: Any, name: str, value: Any) -> None:
    env.set_wrapper_attr(name, value)


def is_wrapped(env: Any, wrapper: type) -> bool:
    while not isinstance(env, wrapper) and env is not env.unwrapped:
        env = env.env
    return isinstance(env, wrapper)
