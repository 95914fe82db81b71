"""Trains DQN and PPO on Catch with several seeds, and prints how long each took to play it well.

    python benchmarks/learning.py

Exits with 1 unless every run gets from random to near-perfect play within the time limit.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"
AGENTS = {"DQN": "catch_dqn.py", "PPO": "catch_ppo.py"}


def children_cpu() -> float:
    times = os.times()
    return times.children_user + times.children_system


def train(agent: str, seed: int, limit: float) -> bool:
    """Print one row of the table, and say whether the run passed."""
    command = [sys.executable, str(EXAMPLES / AGENTS[agent]), "--seed", str(seed)]
    started, cpu = time.monotonic(), children_cpu()
    try:
        done = subprocess.run(command, stdout=subprocess.PIPE, text=True, timeout=limit)
    except subprocess.TimeoutExpired:
        print(f"| {agent} | {seed} | | | | | | FAILED: over {limit:g} s |", flush=True)
        return False
    seconds, cpu = time.monotonic() - started, children_cpu() - cpu
    reports = [json.loads(line) for line in done.stdout.splitlines()]
    if not reports:
        sys.exit(f"{AGENTS[agent]} ended with status {done.returncode} before it reported.")
    first, last = reports[0], reports[-1]
    print(
        f"| {agent} | {seed} | {first['score']:.3f} | {last['score']:.3f} | {last['steps']:,} "
        f"| {seconds:.0f} | {cpu:.0f} | {'FAILED' if done.returncode else 'pass'} |",
        flush=True,
    )
    return done.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description="Train DQN and PPO on Catch.")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--limit", type=float, default=300, help="seconds for one run")
    args = parser.parse_args()
    print("| Agent | Seed | Score before | Score after | Steps | Seconds | CPU seconds | Check |")
    print("|---|--:|--:|--:|--:|--:|--:|---|")
    passed = [train(agent, seed, args.limit) for agent in AGENTS for seed in args.seeds]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
