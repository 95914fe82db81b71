"""Measure pixring beside its peers, check their outputs, and print the worst ratio first."""

import argparse
import contextlib
import json
import re
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from . import page, report
from .cases import CASES, CPUS
from .measure import Result, measure
from .processes import BENCHMARKS, Sides
from .table import Case, Entry

TOLERANCE = 0.95  # against another commit


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="benchmarks/run", description=__doc__)
    add = parser.add_argument
    add("patterns", nargs="*", metavar="REGEX", help="only the cases whose names match one")
    add("--list", action="store_true", help="print the cases' names, and measure nothing")
    add("--full", action="store_true", help="add slow cases, and peers that need installing")
    add("--against", metavar="COMMIT", help="the peer is this commit, or this built checkout")
    add("--publish", action="store_true", help="a full run, whose results go into the manual")
    add("--rounds", type=int, default=5, help="turns that each side gets")
    add("--shrink", type=int, default=1, metavar="N", help="hold N times fewer steps, as a check")
    add("--out", type=Path, default=BENCHMARKS.parent / "build/benchmark.json", help="the results")
    options = parser.parse_args()
    if min(options.rounds, options.shrink) < 1:
        parser.error("--rounds and --shrink must be at least 1")
    if options.publish and (options.against or options.shrink > 1):
        parser.error("--publish is for a run beside the peers, at full size")
    options.full |= options.publish
    return options


def _as_asked(case: Case, options: argparse.Namespace) -> Case:
    def fitted(entries: list[Entry]) -> list[Entry]:
        return [
            e.but(options=e.options | {"steps": e.options["steps"] // options.shrink})
            if "steps" in e.options
            else e
            for e in entries
            if options.full or not e.place
        ]

    ours, peers, others = map(fitted, (case.ours, case.peers, case.others))
    return replace(case, ours=ours, peers=peers, others=others)


def _against(case: Case, commit: str) -> Iterator[Case]:
    """Each of pixring's parts in the case, beside itself in that build, which has no loops in C."""
    build = str(Path(commit).resolve()) if "/" in commit else commit
    ours = [e for e in case.ours if e.factory != "rings:FromC"]
    ours += [e for e in case.others if e.factory == "rings:Ring"]
    for name in dict.fromkeys(entry.name for entry in ours):
        new = [entry for entry in ours if entry.name == name]
        old = [entry.but(name=commit, build=build) for entry in new]
        title = case.name if name == "pixring" else f"{case.name}, {name}"
        yield replace(case, name=title, ours=new, peers=old, others=[], target=TOLERANCE)


def _publish(results: list[Result]) -> None:
    """Cases that were not chosen keep their published results."""
    earlier = json.loads(page.RESULTS.read_text())["results"] if page.RESULTS.exists() else []
    by_name = {result["name"]: result for result in (*earlier, *results)}
    current = [by_name[case.name] for case in CASES if case.name in by_name]
    _save(current, page.RESULTS, page.machine(CPUS))
    page.publish()


def _save(results: list[Result], path: Path, machine: str = "") -> None:
    lines = ",\n".join(json.dumps(result, ensure_ascii=False) for result in results)
    path.write_text(f'{{"machine": {json.dumps(machine)}, "results": [\n{lines}\n]}}\n')


def main() -> int:
    options = _options()
    pattern = re.compile("|".join(options.patterns), re.IGNORECASE)
    chosen = [case for case in CASES if pattern.search(case.name.replace("`", ""))]
    if not chosen:
        sys.exit("no case matches. --list prints their names.")
    if options.list:
        print(*(case.name.replace("`", "") for case in chosen), sep="\n")
        return 0
    pairs = [(case, _as_asked(case, options)) for case in chosen]
    pairs = [(w, c) for w, c in pairs if c.ours and (c.quick or options.full or options.patterns)]
    pairs = [(whole, case) for whole, case in pairs if case.peers or options.against]
    skipped = len(chosen) - len(pairs)
    if options.against:
        pairs = [(each, each) for _, case in pairs for each in _against(case, options.against)]
    options.out.parent.mkdir(parents=True, exist_ok=True)
    log, results, start = options.out.with_suffix(".log"), [], time.monotonic()
    with log.open("w") as output, contextlib.closing(Sides(output)) as sides:
        for at, (whole, case) in enumerate(pairs):
            print(f"{time.monotonic() - start:4.0f} s  {case.name}", file=sys.stderr)
            absent = {e.name for e in whole.entries} - {e.name for e in case.entries}
            left_out = [", ".join(sorted(absent))] if absent else []
            results.append(measure(case, sides, options.rounds) | {"left_out": left_out})
            sides.keep_only({e.side for _, later in pairs[at + 1 :] for e in later.entries})
    _save(results, options.out)
    print(report.markdown(results))
    if skipped:
        print(f"\n{skipped} more cases need --full.")
    print(f"\n{time.monotonic() - start:.0f} s. Results: {options.out}. The sides' output: {log}.")
    if options.publish:
        _publish(results)
    return any(result["failures"] for result in results)


if __name__ == "__main__":
    sys.exit(main())
