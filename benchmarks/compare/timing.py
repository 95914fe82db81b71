"""Rates measured in turns, so that a slow moment of the machine falls on everyone."""

import statistics
import time
from collections.abc import Callable, Mapping
from typing import TypedDict

TURN_SECONDS = 0.06


class Rate(TypedDict):
    median: float
    low: float
    high: float


def summarize(values: list[float]) -> Rate:
    return Rate(median=statistics.median(values), low=min(values), high=max(values))


def rate(work: Callable[[], int], seconds: float = TURN_SECONDS) -> float:
    work()  # the contender before has emptied the caches
    done, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds or not done:
        done += work()
    return done / elapsed


def interleave(
    works: Mapping[str, Callable[[], int]], rounds: int, seconds: float = TURN_SECONDS
) -> dict[str, Rate]:
    """Each work does a little and returns how much. Gives that amount per second."""
    rates: dict[str, list[float]] = {name: [] for name in works}
    for _ in range(rounds):
        for name, work in works.items():
            rates[name].append(rate(work, seconds))
    return {name: summarize(values) for name, values in rates.items()}
