"""One case: each name's best setting is found, and then the names take turns."""

import statistics
from collections import defaultdict
from typing import Any

from .processes import Failed, Sides
from .table import Case, Entry

CPU_TURN, WALL_TURN = 0.03, 0.12  # seconds
Result = dict[str, Any]


def measure(case: Case, sides: Sides, rounds: int) -> Result:
    seconds = case.seconds or (WALL_TURN if case.wall else CPU_TURN)
    failures: list[str] = []

    def ask(entry: Entry, *request: Any) -> Any:
        try:
            return sides.ask(entry, *request)
        except Failed as failure:
            failures.append(f"{entry.name} {entry.options | entry.arguments}: {failure}")
            return failure

    def turn(entry: Entry) -> Any:
        return ask(entry, "turn", seconds, case.wall, entry.wall)

    values: dict[str, list[Any]] = defaultdict(list)
    settings: dict[str, list[Entry]] = defaultdict(list)
    for entry in case.entries:
        figure = ask(entry, "prepare")
        if figure is None:
            settings[entry.name].append(entry)
        elif not isinstance(figure, Failed):
            values[entry.name] = [min([figure, *values[entry.name]])]

    def trial(entry: Entry) -> float:
        return max((r for r in (turn(entry), turn(entry)) if isinstance(r, float)), default=0)

    finalists = [max(all_, key=trial) for all_ in settings.values()]  # which also warms them up
    for _ in range(rounds):
        for entry in finalists:
            values[entry.name].append(turn(entry))
        finalists.reverse()  # so that a drift of the machine favours nobody
    for entry in finalists:
        if any(isinstance(each, Failed) for each in (*values[entry.name], ask(entry, "finish"))):
            del values[entry.name]
    return _judged(case, values) | {
        "settings": {entry.name: entry.options | entry.arguments for entry in finalists},
        "failures": list(dict.fromkeys(failures)),
    }


def _judged(case: Case, values: dict[str, list[float]]) -> Result:
    names = [name for name in dict.fromkeys(e.name for e in case.entries) if name in values]
    medians = {name: round(statistics.median(values[name]), 2) for name in names}
    sign = -1 if case.unit == "bytes" else 1
    ours, peer = (
        max(
            (e.name for e in entries if e.name in values),
            key=lambda n: sign * medians[n],
            default="",
        )
        for entries in (case.ours, case.peers)
    )
    pairs = list(zip(values[ours], values[peer], strict=True)) if ours and peer else []
    if case.unit == "dB":  # the ratio is then of squared errors
        pairs = [(10 ** (a / 10), 10 ** (b / 10)) for a, b in pairs]
    ratios = sorted(round((max(a, 1) / max(b, 1)) ** sign, 4) for a, b in pairs)
    return {
        "name": case.name,
        "unit": case.unit,
        "wall": case.wall,
        "target": case.target,
        "ours": ours,
        "peer": peer,
        "values": medians,
        "ratio": statistics.median(ratios) if ratios else None,
        "ratios": ratios,
    }
