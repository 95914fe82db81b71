"""A vector env's worker. Each public method is a call from the learner."""

import fcntl
import functools
import pickle
import traceback
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from typing import Any, NamedTuple, TypeAlias

from .._errors import WriterDied
from ..ring._ring import Ring
from ..workers import _serving
from ..workers._seeds import Seeds
from ..workers._supervisor import Identity
from . import _board, _infos
from ._stepping import Registered, Stepping, Traits

# An environment's number, a function of that environment, and its other arguments.
Call: TypeAlias = tuple[int, Callable[..., Any], tuple[Any, ...]]
_CALL, _CALL_AGAIN = 1, 2


class Shared(NamedTuple):
    """What every worker starts with."""

    file: Connection
    envs: int
    seeds: Seeds
    registered: Registered


class Orders(NamedTuple):
    """What they are told once the spaces are known."""

    layout: _board.Layout
    ring: str | None
    max_concurrency: int | None


class EnvWorker:
    def __init__(self, makers: Sequence[Callable[[], Any]], shared: Shared) -> None:
        me = Identity.of_this_process()
        shared.seeds.mixed(me.rank, me.restarts).sow()
        self._rank, self._file, self._is_restarted = me.rank, shared.file, me.restarts > 0
        self._ring: Ring | None = None
        self._stepping = Stepping(_board.share(shared.envs, me.workers, me.rank).start)
        try:
            self._traits = self._stepping.make(makers, shared.registered)
        except BaseException:
            self.close()
            raise

    def traits(self) -> list[Traits]:
        return self._traits

    def attach(self, orders: Orders, settings: Sequence[Call]) -> None:
        """`settings` are the calls that set attributes, in the worker before this one."""
        self._ring = None if orders.ring is None else Ring.open(orders.ring)
        self._board = board = _board.Board(self._file, orders.layout)
        self._stepping.attach(
            board,
            self._rank,
            self._ring,
            lambda env: pickle.loads(board.read(_board.RESET_ARGUMENTS, env)),
            functools.partial(_infos.pack, board),
            functools.partial(self._limited, orders.max_concurrency),
        )
        for call in settings:
            self._stepping.apply(*call)

    def _limited(self, most: int | None, function: Callable[..., Any]) -> Callable[..., Any]:
        """By a lock that the workers share, and that a dead one gives up."""
        if most is None:
            return function

        def call(*arguments: Any, **options: Any) -> Any:
            fcntl.lockf(self._file, fcntl.LOCK_EX, 1, self._rank % most)
            try:
                return function(*arguments, **options)
            finally:
                fcntl.lockf(self._file, fcntl.LOCK_UN, 1, self._rank % most)

        return call

    def serve(self) -> None:
        """Step environments and answer calls, until it is interrupted."""
        assert self._stepping.stepper is not None
        while work := self._stepping.serve(waits=True):
            self._board.write(_board.ANSWER, self._rank, self._answer(work == _CALL_AGAIN))
            self._stepping.stepper.answer()

    def _answer(self, has_crashed: bool) -> bytes:
        try:
            if has_crashed:
                raise WriterDied(
                    f"worker {self._rank} died or hung in this call, and was restarted. The log "
                    "says where."
                )
            calls = pickle.loads(self._board.read(_board.CALL, self._rank))
            if self._is_restarted:
                self._is_restarted = False
                for env in self._stepping.never_reset():
                    env.reset()  # so that render() works. Its next step is still a truncation
            return _serving.packer.pack((None, [self._stepping.apply(*call) for call in calls]))
        except Exception as error:
            return _serving.packer.pack_error(error, traceback.format_exc())

    def interrupt(self) -> None:
        if self._stepping.stepper is not None:
            self._stepping.stepper.stop()
        if self._ring is not None:
            self._ring.close()

    def close(self) -> None:
        self.interrupt()
        self._stepping.close()


# For calls. They are here so that a worker need not import an adapter, and with it torch.


def call_if_callable(env: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    found = env.get_wrapper_attr(name)
    return found(*args, **kwargs) if callable(found) else found


def call_method(env: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return env.get_wrapper_attr(name)(*args, **kwargs)


def is_wrapped(env: Any, wrapper: type) -> bool:
    while not isinstance(env, wrapper) and env is not env.unwrapped:
        env = env.env
    return isinstance(env, wrapper)
