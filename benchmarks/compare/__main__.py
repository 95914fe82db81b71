"""Run the comparison. benchmarks/run builds everything and installs the peers first."""

import argparse
import json
import os
import platform
import sys
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

from . import buffers, plots, report, scaling, transport
from .processes import in_new_process
from .recordings import CORPORA

PACKAGES = ("numpy", "torch", "stable-baselines3", "torchrl", "cpprb", "ale-py")


def _alone(function: Callable[..., Any], *arguments: Any) -> Any:
    """In a new process, so that no part inherits another's heap."""
    print(f"measuring {function.__module__}.{function.__name__}{arguments}", file=sys.stderr)
    return in_new_process(function, *arguments)


def _machine() -> dict[str, Any]:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = [line.split(": ")[1] for line in lines if line.startswith("model name")]
    return {
        "cpu": names[0] if names else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "kernel": platform.release(),
        "python": platform.python_version(),
        "packages": {name: version(name) for name in PACKAGES},
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="benchmarks/run", description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("build/compare"), help="a folder")
    parser.add_argument("--rounds", type=int, default=5, help="turns that each contender gets")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    results = {
        "machine": _machine(),
        "buffers": {name: _alone(buffers.measure, name, options.rounds) for name in CORPORA},
        "queues": _alone(transport.measure_queues, options.rounds),
        "collection": _alone(transport.measure_collection, options.rounds),
        "scaling": _alone(scaling.measure, options.rounds),
        "workers": scaling.workers("--plot", str(options.out / "workers.svg")),
    }
    (options.out / "results.json").write_text(json.dumps(results, indent=1) + "\n")
    plots.draw(results, options.out / "peers.png")
    print(json.dumps(results["machine"]), report.markdown(results), sep="\n\n")


if __name__ == "__main__":
    main()
