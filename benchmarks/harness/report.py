"""The report of a run: every case, with the worst ratio first."""

from collections.abc import Iterable

from .measure import Result


def table(header: list[str], rows: Iterable[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def number(value: float, unit: str) -> str:
    """A rate has three figures, and a count has all."""
    if unit != "a second":
        return f"{value:.1f}" if unit == "dB" else f"{value:,.0f}"
    value = float(f"{value:.3g}")
    scale, suffix = next(e for e in ((1e6, "M"), (1e3, "k"), (1, "")) if value >= e[0] or not e[1])
    return f"{value / scale:g}{suffix}"


def figure(result: Result, name: str) -> str:
    return f"{name} {number(result['values'][name], result['unit'])}"


def ratio(result: Result) -> str:
    """With the middle half of the rounds."""
    ratios, quarter = result["ratios"], len(result["ratios"]) // 4
    spread = f" ({ratios[quarter]:.2f} to {ratios[-1 - quarter]:.2f})" if ratios[1:] else ""
    return f"{result['ratio']:.2f}{spread}"


def misses(result: Result) -> bool:
    return None not in (result["ratio"], result["target"]) and result["ratio"] < result["target"]


def _row(result: Result) -> list[str]:
    target = "" if result["target"] is None else f"{result['target']:.2f}"
    return [
        result["name"] + " *" * result["wall"],
        figure(result, result["ours"]),
        figure(result, result["peer"]),
        result["unit"],
        ratio(result),
        target + " MISSED" * misses(result),
    ]


def markdown(results: list[Result]) -> str:
    judged = sorted((r for r in results if r["ratio"] is not None), key=lambda r: r["ratio"])
    parts = [table(["Case", "Ours", "Against", "Unit", "Ratio", "Target"], map(_row, judged))]
    if any(result["wall"] for result in judged):
        parts.append("* By wall time, which needs an idle machine.")
    for title, key in (("Failed", "failures"), ("Left for --full", "left_out")):
        if lines := [f"- {r['name']}: {each}" for r in results for each in r[key]]:
            parts.append(f"{title}:\n" + "\n".join(lines))
    return "\n\n".join(parts)
