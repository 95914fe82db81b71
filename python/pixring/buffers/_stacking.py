"""Tells from transitions how their images are stacked. A wrong answer costs memory, never data."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

from ..values import _schema
from ..values._convert import AnyArray, as_numpy

_MOST_FRAMES = 32
_ENOUGH_MOVES = 8
_COLOURS = 3
_LEAST_SIDE = 16


class Stack(NamedTuple):
    frames: int = 1
    axis: int = 0


def images(spaces: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
    """The shape of each of these fields that a ring would take for an image."""
    schema = _schema.from_spaces(spaces, {})
    return {
        key: array.shape for key, array in schema.spaces(schema.observation).items() if array.image
    }


def _likely(shape: tuple[int, ...]) -> Stack:
    """The usual meaning of a shape: a short outer axis holds grey frames, or RGB ones."""
    for axis in (0, -1):
        length = shape[axis]
        if len(shape) > 2 and 1 < length < _LEAST_SIDE:
            is_rgb = len(shape) == 3 and length % _COLOURS == 0
            return Stack(length // _COLOURS, axis) if is_rgb else Stack(length, axis)
    return Stack()


def _same(one: AnyArray, other: AnyArray) -> bool:
    """The ring compares bytes, so a NaN equals itself."""
    return bool(((one == other) | ((one != one) & (other != other))).all())


def _explains(stack: Stack, before: AnyArray, after: AnyArray) -> bool:
    if stack.axis:
        before, after = before.T, after.T
    shift = len(before) // stack.frames
    return _same(before[shift:], after[:-shift])


class _Poll:
    """One image's votes. Only a transition that changes the picture can tell stacks apart."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape = shape
        self.moves = 0
        self.votes = Counter(
            {
                Stack(frames, axis): 0
                for frames in range(_MOST_FRAMES, 1, -1)
                for axis in (0, -1)
                if shape[axis] % frames == 0
            }
        )

    def count(self, befores: AnyArray, afters: AnyArray) -> None:
        for before, after in zip(befores, afters, strict=True):
            if self.moves == _ENOUGH_MOVES:
                return
            if not _same(before, after):
                self.moves += 1
                self.votes.update([s for s in self.votes if _explains(s, before, after)])

    def winner(self) -> Stack:
        stack = _likely(self.shape)
        if self.moves:
            # A tie goes to the most frames: a stack of 4 that begins alike also passes for 2.
            ranked = self.votes.most_common(1)
            stack = ranked[0][0] if ranked and 2 * ranked[0][1] > self.moves else Stack()
        return stack if stack.frames > 1 else Stack()


class Detector:
    """Watches a flat dict of observation fields."""

    def __init__(self, spaces: Mapping[str, Any]) -> None:
        self._polls = {key: _Poll(shape) for key, shape in images(spaces).items()}

    def watch(self, obs: Mapping[str, Any], next_obs: Mapping[str, Any]) -> None:
        """Each value has one row per transition."""
        for key, poll in self._polls.items():
            poll.count(as_numpy(obs[key], key), as_numpy(next_obs[key], key))

    @property
    def sure(self) -> bool:
        return all(poll.moves == _ENOUGH_MOVES for poll in self._polls.values())

    def options(self) -> dict[str, Any]:
        """Ring's frame_stack and stack_axis, as far as they are known."""
        stacks = {key: poll.winner() for key, poll in self._polls.items()}
        return {
            "frame_stack": {key: stack.frames for key, stack in stacks.items()},
            "stack_axis": {key: stack.axis for key, stack in stacks.items()},
        }
