"""Writes the published results into the manual: python -m harness.page.

A page marks each place with `<!-- benchmark KIND: REGEX -->` and `<!-- end -->`. REGEX picks cases
by name. KIND is `ratios` for a row each, `summary` for the same without ranges and bold,
`columns` for a column for each side, `pairs` for a column for each table, or `machine`. The page of
other cases leaves out those that the performance page shows.
"""

import json
import platform
import re
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import Any

from .measure import Result
from .processes import BENCHMARKS
from .report import figure, misses, number, ratio, table

RESULTS, ROOT = BENCHMARKS / "results.json", BENCHMARKS.parent
PLACE = re.compile(r"(<!-- benchmark (\w+)(?:: (.*?))? -->\n).*?(<!-- end -->)", re.DOTALL)
MAIN, OTHERS = ROOT / "docs/performance.md", ROOT / "docs/internals/benchmarks.md"
PLOTS = {
    "peers.png": ("Atari: Write a step", "Atari: Sample 256"),
    "collectors.png": (
        "Free envs: `VectorEnv` at its best, 16 Atari envs",
        "Free envs: `VectorEnv`'s defaults, 16 Atari envs",
        "Whole jobs: Collecting Pong with a small policy",
        "Whole jobs: Collecting ViZDoom with a small policy",
    ),
}
INSTALLED = "numpy", "torch", "jax", "gymnasium", "stable-baselines3", "torchrl"
PINNED = "cpprb", "dm-reverb", "pufferlib-core", "sample-factory", "envpool", "lerobot"


def machine(cpus: int) -> str:
    facts = Path("/proc/cpuinfo").read_text()
    model = (re.findall(r"model name\s*: (.*)", facts) or [platform.machine()])[0]
    files = *BENCHMARKS.glob("pins/*.txt"), ROOT / "tests/lerobot/requirements.txt"
    pins = dict(
        re.findall(r"^([\w-]+)\S*==(\S+)", "".join(map(Path.read_text, files)), re.MULTILINE)
    )
    versions = {name: metadata.version(name) for name in INSTALLED} | {n: pins[n] for n in PINNED}
    return (
        f"The figures are from {cpus} CPUs of an {model}"
        f"{' with AVX-512' * ('avx512_vbmi2' in facts)}"
        f"{', in a virtual machine' * ('hypervisor' in facts)}, with "
        f"Linux {platform.release().split('-')[0]} and Python {platform.python_version()}.\n"
        f"The packages are {', '.join(' '.join(each) for each in versions.items())}."
    )


def _titles(results: list[Result]) -> list[str]:
    """Without the name of their table, if they share it."""
    names = (re.sub(r"(?<=\d)x(?=\d)", "\N{MULTIPLICATION SIGN}", r["name"]) for r in results)
    parts = [name.split(": ", 1) for name in names]
    is_shared = len({first for first, _ in parts}) == 1
    return [rest if is_shared else f"{first}: {rest}" for first, rest in parts]


def _marked(result: Result) -> str:
    return f"**{ratio(result)}**" if misses(result) else ratio(result)


def _ratios(results: list[Result], shown: Callable[[Result], str] = _marked) -> str:
    def sides(result: Result, ours: bool) -> str:
        names = (name for name in result["values"] if name.startswith("pixring") == ours)
        return "; ".join(figure(result, name).removeprefix("pixring ") for name in names)

    rows = (
        [title, sides(r, True), sides(r, False), shown(r)]
        for title, r in zip(_titles(results), results, strict=True)
    )
    return table(["Work", "pixring", "Against", "Ratio"], rows)


def _columns(results: list[Result]) -> str:
    names = [*dict.fromkeys(name for result in results for name in result["values"])]
    names.sort(key=lambda name: not name.startswith("pixring"))
    rows = (
        [title, *(number(r["values"][n], r["unit"]) if n in r["values"] else "" for n in names)]
        for title, r in zip(_titles(results), results, strict=True)
    )
    return table(["Frames", *names], rows)


def _summary(results: list[Result]) -> str:
    return _ratios(results, lambda result: f"{result['ratio']:.2f}")


def _pairs(results: list[Result]) -> str:
    cells: dict[str, dict[str, str]] = {}
    for result, name in zip(results, _titles(results), strict=True):
        column, row = name.split(": ", 1)
        both = (number(result["values"][result[side]], result["unit"]) for side in ("ours", "peer"))
        word = column.split()[-1]
        cells.setdefault(row, {})[word[0].upper() + word[1:]] = " / ".join(both)
    columns = list(next(iter(cells.values())))
    return table(["Frames", *columns], ([row, *each.values()] for row, each in cells.items()))


def places_of(name: str, page: Path) -> int:
    """How many of the page's tables pick this case."""
    patterns = [place[2] for place in PLACE.findall(page.read_text()) if place[2]]
    return sum(bool(re.search(pattern, name.replace("`", ""))) for pattern in patterns)


def filled(text: str, run: dict[str, Any]) -> str:
    def fill(place: re.Match[str]) -> str:
        start, kind, pattern, end = place.groups()
        if kind == "machine":
            return f"{start}{run['machine']}\n{end}"
        results = [r for r in run["results"] if re.search(pattern, r["name"].replace("`", ""))]
        if not results or any(r["failures"] or r["ratio"] is None for r in results):
            raise SystemExit(f"the cases of {start.strip()} have failed, or have not been run.")
        layouts: dict[str, Any] = {
            "ratios": _ratios,
            "summary": _summary,
            "columns": _columns,
            "pairs": _pairs,
        }
        return f"{start}\n{layouts[kind](results)}\n\n{end}"

    return PLACE.sub(fill, text)


def draw(results: list[Result], path: Path) -> None:
    from matplotlib.figure import Figure

    canvas = Figure((10, 1.25 * len(results)), layout="constrained")
    for axes, result in zip(canvas.subplots(len(results) // 2, 2).flat, results, strict=True):
        values = dict(sorted(result["values"].items(), key=lambda item: item[1]))
        colours = ["#1f6fb5" if name.startswith("pixring") else "#a8adb4" for name in values]
        bars = axes.barh([n.replace("`", "") for n in values], list(values.values()), color=colours)
        axes.bar_label(bars, [number(value, "a second") for value in values.values()], padding=3)
        axes.set_title(result["name"].replace("`", "").replace(": ", ", steps a second\n"))
        axes.set(xticks=[], xmargin=0.15)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    canvas.savefig(path, dpi=100)


def publish() -> None:
    run = json.loads(RESULTS.read_text())
    pages = [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]
    rest = run | {"results": [r for r in run["results"] if not places_of(r["name"], MAIN)]}
    for page, text in [(p, filled(p.read_text(), rest if p == OTHERS else run)) for p in pages]:
        page.write_text(text)
    by_name = {result["name"]: result for result in run["results"]}
    for image, names in PLOTS.items():
        draw([by_name[name] for name in names], ROOT / "docs/images" / image)


if __name__ == "__main__":
    publish()
