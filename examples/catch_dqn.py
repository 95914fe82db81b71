"""DQN learns Catch from pixels: prioritized, n-step, with spawned collectors that pull weights.

    python examples/catch_dqn.py --seed 1

It stops once play is near perfect, and exits with 1 if it never is. Needs torch and gymnasium.
"""

import argparse
import copy
import json
import sys

import catch
import torch
from torch import nn

import pixring

ENVS, BATCH, EPSILON = 8, 128, 0.1


class Network(nn.Sequential):
    epsilon: torch.Tensor

    def __init__(self) -> None:
        super().__init__(
            nn.Flatten(),
            nn.Linear(catch.STACK * catch.SIDE**2, 128),
            nn.ReLU(),
            nn.Linear(128, 64),
            nn.ReLU(),
            nn.Linear(64, 3),
        )
        self.register_buffer("epsilon", torch.tensor(1.0))  # it travels with the weights

    def act(self, obs: torch.Tensor) -> torch.Tensor:
        explores = torch.rand(len(obs)) < self.epsilon
        return torch.where(explores, torch.randint(3, explores.shape), self(obs / 255).argmax(1))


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
    q = Network()
    q_target = copy.deepcopy(q).requires_grad_(False)
    optimizer = torch.optim.Adam(q.parameters(), lr=2e-3)
    play = pixring.gymnasium.Play(catch.Catch, q.act, envs=ENVS, seed=args.seed)
    with ring, pixring.Collectors(ring, play, args.collectors):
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
                target = (
                    batch.reward + batch.discount * q_target(batch.next_obs).gather(1, best)[:, 0]
                )
            error = q(batch.obs).gather(1, batch.action[:, None])[:, 0] - target
            optimizer.zero_grad()
            (batch.weight * error.square()).mean().backward()
            optimizer.step()
            ring.update_priorities(batch.index, error.detach().abs())

            batches.beta = min(1.0, 0.4 + update / 5000)
            if update % 10 == 0:
                q.epsilon.fill_(max(EPSILON, 1 - update / 500))
                ring.publish(q.state_dict())
            if update % 50 == 0:
                q_target.load_state_dict(q.state_dict())

    return 0 if score >= catch.NEAR_PERFECT else 1


if __name__ == "__main__":
    sys.exit(main())
