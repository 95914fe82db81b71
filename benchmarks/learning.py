"""Trains each agent on Catch with several seeds, and prints how long it took to play it well.

    python benchmarks/learning.py
    python benchmarks/learning.py --agents vector_ppo sb3_ppo --seeds 0

Exits with 1 unless every run gets from random to near-perfect play within the time limit.

    python benchmarks/learning.py --max-error 4 --quality 90

Instead trains DQN on a filmed Catch, from a lossless ring and from one with each of these.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"
sys.path.insert(0, str(EXAMPLES))
MOST_STEPS = 80_000


def judge(scores: Callable[[Any], Any], steps: int) -> bool:
    """Report an agent's score as the Catch examples do, and say whether it is near perfect."""
    import catch

    score = catch.score(scores, steps)
    print(json.dumps({"score": score, "steps": steps}), flush=True)
    return bool(score >= catch.NEAR_PERFECT)


def vector_ppo(seed: int) -> int:
    import vector_ppo as example

    def report(agent: Any, iteration: int, steps: int, **_: float) -> None:
        if iteration % 5 == 1 and judge(lambda obs: agent(obs * 255)[0], steps):
            sys.exit(0)

    options = (
        "--env catch --length 32 --gamma 0.9 --gae-lambda 0.8 --lr 3e-3 --device cpu "
        f"--seed {seed} --steps {MOST_STEPS}"
    )
    example.train(example.parser.parse_args(options.split()), report)
    return 1


def sb3_ppo(seed: int) -> int:
    """Stable-Baselines3's own PPO. Nothing of pixring is in it but `vec_env_cls`."""
    import catch
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env

    import pixring.sb3

    envs = make_vec_env(catch.Catch, 16, seed=seed, vec_env_cls=pixring.sb3.VecEnv)
    model = PPO(
        "MlpPolicy",  # its CNN needs more than 16x16 pixels
        envs,
        learning_rate=3e-3,
        n_steps=32,
        batch_size=128,
        n_epochs=4,
        gamma=0.9,
        gae_lambda=0.8,
        ent_coef=0.01,
        policy_kwargs={"net_arch": [128], "activation_fn": torch.nn.ReLU},
        seed=seed,
        device="cpu",
    )

    def scores(obs: Any) -> Any:
        return model.policy.get_distribution(obs * 255).distribution.logits

    while not (learnt := judge(scores, model.num_timesteps)) and model.num_timesteps < MOST_STEPS:
        model.learn(5120, reset_num_timesteps=False)
    envs.close()
    return 0 if learnt else 1


# These two know nothing of Catch's score, so this file trains them. The others are scripts.
DRIVEN = {agent.__name__: agent for agent in (vector_ppo, sb3_ppo)}
AGENTS = ["catch_dqn", "catch_jax", "catch_ppo", *DRIVEN]


def children_cpu() -> float:
    times = os.times()
    return times.children_user + times.children_system


def train(agent: str, seed: int, limit: float) -> bool:
    """Print one row of the table, and say whether the run passed."""
    script = [__file__, "--drive", agent] if agent in DRIVEN else [str(EXAMPLES / f"{agent}.py")]
    command = [sys.executable, *script, "--seed", str(seed)]
    started, cpu = time.monotonic(), children_cpu()
    try:
        done = subprocess.run(command, stdout=subprocess.PIPE, text=True, timeout=limit)
    except subprocess.TimeoutExpired:
        print(f"| {agent} | {seed} | | | | | | FAILED: over {limit:g} s |", flush=True)
        return False
    seconds, cpu = time.monotonic() - started, children_cpu() - cpu
    reports = [json.loads(line) for line in done.stdout.splitlines()]
    if not reports:
        sys.exit(f"{agent} ended with status {done.returncode} before it reported.")
    first, last = reports[0], reports[-1]
    print(
        f"| {agent} | {seed} | {first['score']:.3f} | {last['score']:.3f} | {last['steps']:,} "
        f"| {seconds:.0f} | {cpu:.0f} | {'FAILED' if done.returncode else 'pass'} |",
        flush=True,
    )
    return done.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description="Train each agent on Catch.")
    parser.add_argument("--agents", nargs="+", choices=AGENTS, default=AGENTS)
    parser.add_argument("--seeds", "--seed", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--limit", type=float, default=300, help="seconds for one run")
    parser.add_argument("--drive", choices=DRIVEN, help="make one run, in this process")
    parser.add_argument("--max-error", type=int, help="compare learning with and without it")
    parser.add_argument("--quality", type=int, help="likewise")
    args = parser.parse_args()
    if losses := {name: vars(args)[name] for name in ("max_error", "quality") if vars(args)[name]}:
        import learning_lossy

        return 0 if learning_lossy.compare(losses, args.seeds) else 1
    if args.drive:
        os.environ.setdefault("OMP_NUM_THREADS", "1")
        return DRIVEN[args.drive](args.seeds[0])
    print("| Agent | Seed | Score before | Score after | Steps | Seconds | CPU seconds | Check |")
    print("|---|--:|--:|--:|--:|--:|--:|---|")
    passed = [train(agent, seed, args.limit) for agent in args.agents for seed in args.seeds]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
