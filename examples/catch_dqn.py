"""DQN learns Catch from pixels: prioritized, n-step, with spawned collectors that pull weights.

    python examples/catch_dqn.py --seed 1

It stops once play is near perfect, and exits with 1 if it never is. Needs torch and gymnasium.
"""

import argparse
import copy
import json
import sys

import catch
import numpy as np
import torch
import torch.multiprocessing as mp
from torch import nn

import pixring

ENVS, BATCH, EPSILON = 8, 128, 0.1


def make_network() -> nn.Module:
    return nn.Sequential(
        nn.Flatten(),
        nn.Linear(catch.STACK * catch.SIDE**2, 128),
        nn.ReLU(),
        nn.Linear(128, 64),
        nn.ReLU(),
        nn.Linear(64, 3),
    )


def collect(ring: pixring.Ring, seed: int) -> None:
    torch.set_num_threads(1)
    q, rng = make_network().requires_grad_(False), np.random.default_rng(seed)
    envs = catch.make_envs(ENVS)
    try:
        writer = ring.vector_writer(ENVS, envs.autoreset_mode)
        obs, _ = envs.reset(seed=seed * ENVS)
        writer.reset(obs)
        while True:
            ring.pull(q)
            epsilon = max(EPSILON, 1 - ring.version / 50)
            greedy = q(torch.from_numpy(obs) / 255).argmax(1).numpy()
            actions = np.where(rng.random(ENVS) < epsilon, rng.integers(3, size=ENVS), greedy)
            obs, reward, terminated, truncated, info = envs.step(actions)
            writer.step(actions, obs, reward, terminated, truncated, info)
    except pixring.Closed:
        return  # the learner has ended the run


def main() -> int:
    parser = argparse.ArgumentParser(description="DQN learns Catch from pixels.")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--collectors", type=int, default=2)
    parser.add_argument("--updates", type=int, default=20_000, help="at most")
    args = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(args.seed)

    game = catch.Catch()
    ring = pixring.Ring(
        game.observation_space,
        game.action_space,
        capacity=20_000,
        frame_stack=catch.STACK,
        replay_ratio=8,
        streams=args.collectors * ENVS,
    )
    batches = ring.transitions(
        BATCH,
        n_step=3,
        gamma=0.9,
        prioritized=True,
        device="cpu",
        image_dtype="float32",
        min_steps=1000,
        seed=args.seed,
    )
    spawn = mp.get_context("spawn")
    collectors = [
        spawn.Process(target=collect, args=(ring, args.seed * args.collectors + rank), daemon=True)
        for rank in range(args.collectors)
    ]
    for collector in collectors:
        collector.start()

    q = make_network()
    q_target = copy.deepcopy(q).requires_grad_(False)
    optimizer = torch.optim.Adam(q.parameters(), lr=2e-3)
    for update, batch in enumerate(batches):
        if update % 200 == 0:
            score = catch.score(q, update)
            progress = {"steps": ring.stats()["written"], "version": int(batch.version.max())}
            print(json.dumps({"update": update, "score": score, **progress}), flush=True)
            if score >= catch.NEAR_PERFECT or update >= args.updates:
                break

        with torch.no_grad():
            best = q(batch.next_obs).argmax(1, keepdim=True)
            # The ring sums the rewards, and `discount` is right for short windows and for ends.
            target = batch.reward + batch.discount * q_target(batch.next_obs).gather(1, best)[:, 0]
        error = q(batch.obs).gather(1, batch.action[:, None])[:, 0] - target
        optimizer.zero_grad()
        (batch.weight * error.square()).mean().backward()
        optimizer.step()
        ring.update_priorities(batch.index, error.detach().abs())

        batches.beta = min(1.0, 0.4 + update / 5000)
        if update % 10 == 0:
            ring.publish(q.state_dict())
        if update % 50 == 0:
            q_target.load_state_dict(q.state_dict())

    ring.shutdown()
    for collector in collectors:
        collector.join()
    ring.close()
    return 0 if score >= catch.NEAR_PERFECT else 1


if __name__ == "__main__":
    sys.exit(main())
