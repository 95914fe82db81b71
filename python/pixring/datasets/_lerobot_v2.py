"""The JSON Lines files in which LeRobot 2.0 and 2.1 describe a dataset."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from .. import _options
from ..values._convert import AnyArray
from ._faults import CORRECT, reading

VIDEO_PATH = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"


def _lines(path: Path) -> Iterator[Any]:
    with path.open(encoding="utf-8-sig") as file:
        yield from (json.loads(line) for line in file if line.strip())


def episodes(meta: Path) -> list[tuple[Path, dict[str, Any]]]:
    path, names = meta / "episodes.jsonl", ("episode_index", "length")
    with reading(path, remedy=CORRECT):
        rows = [
            {name: _options.count(name, line[name], 0) for name in names} for line in _lines(path)
        ]
    return [(path, row) for _, row in sorted({row["episode_index"]: row for row in rows}.items())]


def tasks(meta: Path) -> list[str]:
    with reading(path := meta / "tasks.jsonl", remedy=CORRECT):
        texts = {line["task_index"]: str(line["task"]) for line in _lines(path)}
        last = _options.count("task_index", max(texts, default=-1), -1, len(texts) + 2**20)
    return [texts.get(number, "") for number in range(last + 1)]


def statistics(path: Path) -> dict[str, Any]:
    """Version 2.1 has them only for each episode."""
    totals: dict[str, dict[str, AnyArray]] = {}
    with reading(path, remedy=f"{CORRECT}, or leave it out with exclude='stats'"):
        for line in _lines(path):
            for key, stated in line["stats"].items():
                own = {
                    n: np.array(stated[n], float) for n in ("min", "max", "mean", "std", "count")
                }
                totals[key] = _pooled(totals[key], own) if key in totals else own
    return {key: {n: as_json(value) for n, value in own.items()} for key, own in totals.items()}


def _pooled(a: dict[str, AnyArray], b: dict[str, AnyArray]) -> dict[str, AnyArray]:
    count = a["count"] + b["count"]
    share, gap = (b["count"] / count).item(), b["mean"] - a["mean"]
    variance = (1 - share) * (a["std"] ** 2 + share * gap**2) + share * b["std"] ** 2
    return {
        "min": np.minimum(a["min"], b["min"]),
        "max": np.maximum(a["max"], b["max"]),
        "mean": a["mean"] + share * gap,
        "std": np.sqrt(variance),
        "count": count,
    }


def as_json(values: AnyArray) -> Any:
    """JSON has no NaN or infinity."""
    return np.where(np.isfinite(values), values, np.array(None)).tolist()
