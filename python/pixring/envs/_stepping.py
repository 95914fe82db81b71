"""The side of a board that has the environments: making, stepping and closing them."""

import contextlib
import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium

from .. import _core, _options
from ..ring._ring import Ring, attachment_of, wrap
from ..ring._writer import VectorWriter
from ..values import _fit, _nests, _text
from ..workers import _last_words
from ..workers._parcels import Packer
from ._board import Board

MAX_ENVS = 65536


class Traits(NamedTuple):
    observation_space: Any
    action_space: Any
    metadata: Any
    render_mode: str | None


@contextlib.contextmanager
def blamed_on(number: int) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        error.add_note(f"Raised by environment {number}.")
        raise


def time_limit(timeout: float | None) -> float:
    if (seconds := _options.seconds(timeout)) == 0:
        raise ValueError("timeout must be above 0, or None for no limit.")
    return math.inf if timeout is None else seconds


def for_envs(ring: Ring) -> Ring:
    """The same handle, whose writers take what environments return."""
    return wrap(type(ring), attachment_of(ring).for_envs())


class Registered:
    """The ids that Gymnasium knows here. A worker lacks those from under a main guard."""

    def __init__(self) -> None:
        self._specs, packer = {}, Packer.for_workers(are_forked=False)
        for name, spec in gymnasium.registry.items():
            with contextlib.suppress(Exception):  # an id whose spec cannot be sent stays here
                packer.pack(spec, "all")
                self._specs[name] = spec

    def make(self, make_env: Callable[[], Any]) -> Any:
        if not self._specs.keys() <= gymnasium.registry.keys():
            # The module that registered them here does so again, once an env imports it.
            warnings.filterwarnings("ignore", ".*Overriding environment")
        gymnasium.registry.update(self._specs)
        try:
            return make_env()
        except gymnasium.error.UnregisteredEnv as error:
            error.add_note("If the script registers this id, do that outside its main guard.")
            raise


def check_same(traits: Sequence[Traits], first: int = 0, names: Sequence[str] = ()) -> None:
    for number, own in enumerate(traits, first):
        for name in names or ("observation_space", "action_space"):
            if getattr(own, name) != getattr(traits[0], name):
                raise ValueError(
                    f"the {name} of environment {number} is {getattr(own, name)}, and that of "
                    f"environment {first} is {getattr(traits[0], name)}. Give them the same spaces."
                )


class Stepping:
    """One worker's environments. `first` is the number of the first, among all workers'."""

    def __init__(self, first: int) -> None:
        self.first = first
        self.envs: list[Any] = []
        self.writer: VectorWriter | None = None
        self.stepper: _core.Stepper | None = None
        self._closing = contextlib.ExitStack()

    def make(self, makers: Sequence[Callable[[], Any]], registered: Registered) -> list[Traits]:
        made: set[int] = set()
        for number, make_env in enumerate(makers, self.first):
            with blamed_on(number):
                env = registered.make(make_env)
                if id(inner := getattr(env, "unwrapped", env)) in made:
                    raise ValueError("its function gave an env that is in use. Make a new one.")
                made.add(id(inner))
                self._closing.callback(getattr(env, "close", lambda: None))
                _fit.check_is_env(env)
                if hasattr(env, "single_action_space"):
                    raise TypeError(
                        "its function gave a vector env. Make a single one. Play takes envs=."
                    )
                self.envs.append(env)
        return [Traits(*(getattr(env, name, None) for name in Traits._fields)) for env in self.envs]

    def attach(
        self,
        board: Board,
        rank: int,
        ring: Ring | None,
        reset_arguments: Callable[[int], Mapping[str, Any]],
        pack_info: Callable[[int, int, Any], bytes] | None = None,
        limited: Callable[[Any], Any] = lambda function: function,
    ) -> None:
        """The functions take an env's number on the board. `limited` wraps step and reset."""
        self._board, self._start = board, board.layout.envs_of(rank).start
        self._reset_arguments, self._limited = reset_arguments, limited
        self._steps: list[Any] = [None] * len(self.envs)
        self._action_of = _getter(board.schema.action, board.cells)
        recast = None
        if ring is not None:
            self.writer = for_envs(ring).vector_writer(len(self.envs), "disabled")
            if not _fit.is_alike(attachment_of(ring).schema, board.schema):
                recast = self._recast
        self._helpers = (
            self._steps,
            self._steps.copy(),
            self._action_of,
            self._reset,
            pack_info,
            recast,
        )
        offset = self.first - self._start
        self.stepper = _core.Stepper(board.core, rank, self.writer, _last_words.page, offset)

    def _reset(self, number: int, as_told: bool) -> Any:
        env = self.envs[number - self._start]
        self._steps[number - self._start] = self._limited(env.step)
        return self._limited(env.reset)(**(self._reset_arguments(number) if as_told else {}))

    def _recast(self, number: int, obs: Any) -> tuple[Any, Any, dict[Any, Any]]:
        given, cells = self._board.core.given(number), self._board.cells
        extras = {
            name: _getter(tree, cells)(number)
            for name, tree in self._board.schema.extras.items()
            if given[_nests.leaves(tree)[0]]
        }
        return obs, self._action_of(number), extras

    def serve(self, waits: bool) -> int:
        """Step what is queued. The result is Stepper.serve()'s."""
        assert self.stepper is not None
        try:
            return self.stepper.serve(self._helpers, waits)
        except Exception as error:
            if (number := _last_words.doing()) >= 0:
                error.add_note(f"Raised by environment {number}.")
            raise

    def never_reset(self) -> list[Any]:
        return [env for env, step in zip(self.envs, self._steps, strict=True) if step is None]

    def apply(self, number: int, function: Callable[..., Any], arguments: Sequence[Any]) -> Any:
        row = number - self.first
        with blamed_on(number):
            result = function(self.envs[row], *arguments)
        if self._steps[row]:  # the call may have replaced it
            self._steps[row] = self._limited(self.envs[row].step)
        return result

    def close(self) -> None:
        with _last_words.closing(), self._closing:
            if self.writer is not None:
                self.writer.close()


def _getter(tree: _nests.Tree, cells: Mapping[int, Any]) -> Callable[[int], Any]:
    """Scalars or copies, because an environment may keep its action, or clip it in place."""
    if isinstance(tree, int):
        column = cells[tree]
        if column.dtype.kind == "S":
            return lambda env: _text.decode(column[env, ...]).item()
        return column.__getitem__ if column.ndim == 1 else lambda env: column[env].copy()
    getters = {leaf: _getter(leaf, cells) for leaf in _nests.leaves(tree)}
    return lambda env: _nests.build(tree, {leaf: get(env) for leaf, get in getters.items()})
