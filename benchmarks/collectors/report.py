"""The parts' results as Markdown tables. Both sides of a ratio are from one part."""

import statistics
from collections.abc import Iterator, Sequence
from typing import Any

from . import parts
from .measure import Result
from .trial import Contender

Results = dict[str, list[Result]]
TITLES = {
    "free16": "16 free envs",
    "free256": "256 free envs",
    "pong": "Pong",
    "vizdoom": "ViZDoom",
    "envpool": "EnvPool's Pong",
}
VECTOR_ENV = parts.IN_STEP, parts.FIRST_READY
OURS = *VECTOR_ENV, parts.SERVER, parts.COLLECTORS
PEERS = parts.ASYNC, parts.SUBPROC, parts.PUFFERLIB, parts.SAMPLE_FACTORY, parts.TORCHRL


def median(result: Result) -> float:
    return statistics.median(result.rates)


def workers_of(result: Result) -> int:
    assert result.settings is not None
    return int(result.settings["workers"])


def _fastest(
    results: list[Result], among: Sequence[Contender], workers: int | None = None
) -> Result | str:
    """Or else the name of the contender that has no result."""
    names = [contender.name for contender in among]
    measured = [result for result in results if result.name in names and result.rates]
    if workers is None:  # then all must have had the part's full number of envs
        envs = max(result.envs for result in results)
        fitting = [result for result in measured if result.envs == envs]
    else:
        fitting = [result for result in measured if workers_of(result) == workers]
    return max(fitting, key=median) if fitting else names[0]


def _rate(value: float) -> str:
    for scale, unit in ((1e6, "M"), (1e3, "k")):
        if value >= 0.9995 * scale:
            return f"{value / scale:.3g}{unit}"
    return f"{value:.0f}"


def _side(result: Result | str) -> str:
    if isinstance(result, str):
        return f"{result}: not measured"
    return f"{result.name.removeprefix('pixring ')} {_rate(median(result))}/s"


def _row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def _ratio_row(work: str, ours: Result | str, theirs: Result | str, target: float | None) -> str:
    ratio, verdict = "", f"{target:g}x" if target else ""
    if not (isinstance(ours, str) or isinstance(theirs, str)):
        # A turn in which a peer took no step has no finite ratio.
        rounds = [
            a / b if b else float("inf") for a, b in zip(ours.rates, theirs.rates, strict=True)
        ]
        middle = statistics.median(rounds)
        ratio = f"{middle:.2f}x ({min(rounds):.2f} to {max(rounds):.2f})"
        if target and middle < target:
            verdict += " **missed**"
    return _row(work, _side(ours), _side(theirs), ratio, verdict)


def _free_rows(work: str, results: list[Result], crowd: int) -> Iterator[str]:
    in_step, peak = _fastest(results, [parts.IN_STEP]), _fastest(results, VECTOR_ENV)
    pufferlib = _fastest(results, [parts.PUFFERLIB])
    for peer in (parts.ASYNC, parts.SUBPROC):
        yield _ratio_row(work, in_step, _fastest(results, [peer]), 10)
    yield _ratio_row(work, peak, pufferlib, 1)
    yield _ratio_row(work, _fastest(results, [parts.SERVER]), pufferlib, 1)
    work, crowded = f"{work}, {crowd} workers", _fastest(results, VECTOR_ENV, crowd)
    yield _ratio_row(f"{work} against the peak", crowded, peak, 0.5)
    for peer in PEERS:
        yield _ratio_row(work, crowded, _fastest(results, [peer], crowd), 3)


def _game_rows(work: str, results: list[Result]) -> Iterator[str]:
    for peer in (parts.SAMPLE_FACTORY, parts.TORCHRL, parts.ASYNC):
        yield _ratio_row(work, _fastest(results, OURS), _fastest(results, [peer]), 1)


def _targets(run: Results, crowd: int) -> Iterator[str]:
    yield _row("Work", "pixring", "Against", "Ratio", "Target")
    yield _row(*["---"] * 5)
    for part, results in run.items():
        if part.startswith("free"):
            yield from _free_rows(TITLES[part], results, crowd)
        elif part == "envpool":
            sides = _fastest(results, [parts.RECORD]), _fastest(results, [parts.ENVPOOL])
            yield _ratio_row(TITLES[part], *sides, 0.95)
        else:
            yield from _game_rows(TITLES[part], results)


def _best_rates(run: Results) -> Iterator[str]:
    yield _row("Steps a second (workers)", *(TITLES[part] for part in run))
    yield _row("---", *["--:"] * len(run))
    for contender in (*OURS, parts.RECORD, *PEERS, parts.SYNC, parts.ENVPOOL):
        bests = [_fastest(results, [contender]) for results in run.values()]
        cells = [
            "" if isinstance(best, str) else f"{_rate(median(best))} ({workers_of(best)})"
            for best in bests
        ]
        if any(cells):
            yield _row(contender.name, *cells)


def _failures(run: Results) -> Iterator[str]:
    for part, results in run.items():
        for result in results:
            for settings, reason in result.failures:
                yield f"- FAILED: {result.name} on {TITLES[part]}, with {settings}: {reason}"


def markdown(run: Results, machine: dict[str, Any]) -> str:
    sections = _targets(run, machine["crowd"]), _best_rates(run), _failures(run)
    return "\n\n".join("\n".join(lines) for lines in sections).strip()
