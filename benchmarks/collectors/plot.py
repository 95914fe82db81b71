"""Steps a second by worker count, on the envs that cost nothing."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, NullLocator

from . import parts
from .measure import Result
from .report import TITLES, Results, median, workers_of

STYLES = {
    parts.IN_STEP: ("#0072b2", "o-"),
    parts.FIRST_READY: ("#56b4e9", "s-"),
    parts.SERVER: ("#003f66", "^-"),
    parts.PUFFERLIB: ("#d55e00", "o--"),
    parts.SAMPLE_FACTORY: ("#009e73", "s--"),
    parts.TORCHRL: ("#cc79a7", "^--"),
    parts.ASYNC: ("#444444", "D:"),
    parts.SUBPROC: ("#999999", "v:"),
}


def _panel(axes: Any, results: list[Result]) -> None:
    measured = [result for result in results if result.rates and workers_of(result)]
    for contender, (colour, style) in STYLES.items():
        line = [result for result in measured if result.name == contender.name]
        workers = [workers_of(result) for result in line]
        axes.plot(workers, [*map(median, line)], style, color=colour, label=contender.name)
        low, high = ([end(result.rates) for result in line] for end in (min, max))
        axes.vlines(workers, low, high, color=colour, linewidth=1)
    axes.set(xscale="log", yscale="log", xlabel="worker processes")
    counts = sorted({workers_of(result) for result in measured})
    axes.set_xticks(counts, map(str, counts))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.yaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(axis="y", color="#e5e5e5")
    axes.spines[["top", "right"]].set_visible(False)


def draw(run: Results, cpus: int, path: Path) -> None:
    figure = Figure(figsize=(11, 4.8), layout="constrained")
    panels = figure.subplots(1, len(run), sharey=True, squeeze=False)[0]
    for axes, (part, results) in zip(panels, run.items(), strict=True):
        _panel(axes, results)
        axes.set_title(f"{TITLES[part]} on {cpus} CPUs", loc="left")
    panels[0].set_ylabel("steps a second")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.supxlabel(
        "Median and range over the rounds. pixring stores every step. "
        "The dotted peers have one env for each worker.",
        fontsize="medium",
    )
    figure.savefig(path, dpi=90)
