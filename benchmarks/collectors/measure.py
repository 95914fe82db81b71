"""One part of a run: find each entry's best setting, and then let those take turns."""

import contextlib
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .parts import Entry, Part, Settings
from .trial import Failed, Trial


@dataclass
class Result:
    name: str
    envs: int
    settings: Settings | None = None  # the fastest of those tried
    tried: list[tuple[Settings, float]] = field(default_factory=list)
    rates: list[float] = field(default_factory=list)  # steps a second, in each round
    failures: list[tuple[Settings, str]] = field(default_factory=list)


def _search(part: Part, entry: Entry, scratch: Path, result: Result, trials: list[Trial]) -> Any:
    """The entry's fastest trial, frozen, or None. `trials` has all that are open."""
    best, best_rate = None, -1.0
    for settings in entry.grid:
        started = time.monotonic()
        trial = Trial(entry.contender, settings, part.game, entry.envs, part.network, scratch)
        trials.append(trial)
        loser: Trial | None = trial
        try:
            trial.warm_up(part.turn / 2)
            rate = trial.turn(part.turn)
        except Failed as failure:
            result.failures.append((settings, str(failure)))
            outcome = f"FAILED, {failure}"
        else:
            result.tried.append((settings, rate))
            outcome = f"{rate:,.0f}/s"
            if rate > best_rate:
                loser, best, best_rate, result.settings = best, trial, rate, settings
        if loser:
            trials.remove(loser)
            loser.close()
        seconds = time.monotonic() - started
        print(f"  {result.name} {settings}: {outcome} ({seconds:.1f} s)", file=sys.stderr)
    return best


def measure(part: Part) -> list[Result]:
    results = [Result(entry.contender.name, entry.envs) for entry in part.entries]
    trials: list[Trial] = []
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        stack.callback(lambda: [trial.close() for trial in trials])
        scratch = Path(folder)
        part.game.prepare(scratch, max(entry.envs for entry in part.entries))
        finalists = [
            (result, trial)
            for entry, result in zip(part.entries, results, strict=True)
            if (trial := _search(part, entry, scratch, result, trials))
        ]
        for _ in range(part.rounds):
            for result, trial in finalists.copy():
                try:
                    result.rates.append(trial.turn(part.turn))
                except Failed as failure:
                    result.failures.append((trial.settings, str(failure)))
                    result.rates.clear()
                    finalists.remove((result, trial))
            finalists.reverse()  # so that a drift of the machine favours nobody
    return results
