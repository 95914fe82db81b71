"""Stock agents learn through the adapters. Each check asserts its target.

Usage: python benchmarks/adapters.py [cartpole] [bits] [dqn] [ppo] [--json FILE]
"""

import argparse
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import DQN
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor

from pixring.sb3 import HerReplayBuffer, ReplayBuffer

BITS, BIT_STEPS, SEEDS = 12, 15_000, (0, 1, 2)
SOLVED = 475
EVALUATION_PERIOD = 2500

# RL Baselines3 Zoo's hyperparams/dqn.yml, for CartPole-v1.
ZOO_STEPS = 50_000
ZOO_OPTIONS: dict[str, Any] = {
    "learning_rate": 2.3e-3,
    "batch_size": 64,
    "buffer_size": 100_000,
    "learning_starts": 1000,
    "gamma": 0.99,
    "target_update_interval": 10,
    "train_freq": 256,
    "gradient_steps": 128,
    "exploration_fraction": 0.16,
    "exploration_final_eps": 0.04,
}


class StopWhenSolved(BaseCallback):
    """CartPole-v1 is solved at a mean return of 475 over 100 episodes."""

    def __init__(self) -> None:
        super().__init__()
        self.env = Monitor(gym.make("CartPole-v1"))
        self.env.reset(seed=1000)
        self.score = 0.0

    def _on_step(self) -> bool:
        if self.num_timesteps % EVALUATION_PERIOD:
            return True
        for episodes in (3, 100):  # a quick look first
            self.score = float(np.mean(evaluate_policy(self.model, self.env, episodes)[0]))
            if self.score < SOLVED:
                return True
        return False


def cartpole() -> tuple[dict[str, Any], bool]:
    model = DQN(
        "MlpPolicy",
        "CartPole-v1",
        replay_buffer_class=ReplayBuffer,
        policy_kwargs={"net_arch": [256, 256]},
        seed=0,
        **ZOO_OPTIONS,
    )
    judge = StopWhenSolved()
    model.learn(ZOO_STEPS, callback=judge)
    return {"steps": model.num_timesteps, "mean_return": judge.score}, judge.score >= SOLVED


def success_rate(buffer_class: Any, seed: int) -> float:
    def make(first_seed: int) -> Any:
        options = {"n_bits": BITS, "max_steps": BITS}
        return make_vec_env(BitFlippingEnv, seed=first_seed, env_kwargs=options)

    model = DQN(
        "MultiInputPolicy",
        make(seed),
        replay_buffer_class=buffer_class,
        learning_rate=1e-3,
        batch_size=128,
        gamma=0.9,
        train_freq=2,
        target_update_interval=200,
        buffer_size=BIT_STEPS,
        policy_kwargs={"net_arch": [256]},
        seed=seed,
    ).learn(BIT_STEPS)
    returns, lengths = evaluate_policy(model, make(1000), 100, return_episode_rewards=True)
    # Every step costs 1, except the one that reaches the goal.
    return float(np.mean(np.add(returns, lengths)))


def bits() -> tuple[dict[str, Any], bool]:
    solved = [success_rate(HerReplayBuffer, seed) for seed in SEEDS]
    return {"success": solved, "without_hindsight": success_rate(None, SEEDS[0])}, min(
        solved
    ) >= 0.9


def torchrl_check(name: str) -> Callable[[], tuple[dict[str, Any], bool]]:
    def run() -> tuple[dict[str, Any], bool]:
        import adapters_torchrl

        return adapters_torchrl.check(name)

    return run


CHECKS = {"cartpole": cartpole, "bits": bits} | {n: torchrl_check(n) for n in ("dqn", "ppo")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="*", help=f"any of {', '.join(CHECKS)}; all by default")
    parser.add_argument("--json", type=Path, help="write the figures here too")
    arguments = parser.parse_args()
    for name in set(arguments.checks) - CHECKS.keys():
        parser.error(f"there is no check {name!r}. Choose from {', '.join(CHECKS)}.")
    torch.set_num_threads(1)
    results = {}
    for name in arguments.checks or CHECKS:
        figures, met = CHECKS[name]()
        results[name] = figures | {"target_met": met}
        print(name, json.dumps(results[name]), flush=True)
    if arguments.json:
        arguments.json.write_text(json.dumps(results, indent=2) + "\n")
    raise SystemExit(not all(result["target_met"] for result in results.values()))


if __name__ == "__main__":
    main()
