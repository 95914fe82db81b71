"""Which episodes and parts of a dataset the user asks for."""

import itertools
import re
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from .. import _options


def chosen_episodes(episodes: Any, known: Collection[int], choices: str) -> list[int]:
    """Numbers, or text such as "0,2,5-9". A huge range fails at its first unknown number."""
    if isinstance(episodes, str):
        episodes = itertools.chain.from_iterable(map(_span, episodes.split(",")))
    elif not np.iterable(episodes) or isinstance(episodes, bytes):
        raise TypeError(
            f"episodes must be a list of numbers, such as [0, 2], not {episodes!r:.80}."
        )
    chosen = set()
    for each in episodes:
        number = _options.count("each of episodes", each, 0)
        if number not in known:
            raise IndexError(f"there is no episode {number}. Choose from {choices}.")
        chosen.add(number)
    return sorted(chosen)


def _span(text: str) -> range:
    match = re.fullmatch(r"\s*(\d{1,18})\s*(?:-\s*(\d{1,18})\s*)?", text)
    if match and (span := range(int(match[1]), int(match[2] or match[1]) + 1)):
        return span
    raise ValueError(f"episodes has {text!r:.40}. Give numbers and ranges, as in 0,2,5-9.")


class Exclusions:
    """The parts of a dataset that the user leaves out. A name also covers those under it."""

    def __init__(
        self, exclude: str | Iterable[str], known: Collection[str], unlisted: str = ""
    ) -> None:
        """Names under `unlisted` need not be known."""
        is_one = isinstance(exclude, str) or not np.iterable(exclude)
        self._names: list[Any] = [exclude] if is_one else list(exclude)
        for name in self._names:
            if not isinstance(name, str):
                raise TypeError(f"exclude must be a list of names, and {name!r:.80} is none.")
            is_unlisted = unlisted and self._covers(unlisted, name)
            if not (is_unlisted or any(self._covers(name, part) for part in known)):
                raise ValueError(
                    f"exclude names {name!r}, which the dataset lacks. It has {sorted(known)}."
                )
        # "action" may be a feature of its own, beside "action.gripper".
        self._groups = [name for name in self._names if name not in known]

    @staticmethod
    def _covers(name: str, part: str) -> bool:
        return part == name or part.startswith(f"{name}.")

    def __contains__(self, part: str) -> bool:
        return part in self._names or any(self._covers(name, part) for name in self._groups)
