"""Q-learning on observations that are a dict of an image and a vector.

    python examples/dict_obs.py

torch.multiprocessing.spawn starts one learner and the collectors. The images are noise, which
neither compresses nor overlaps. Each observation is made from a serial number, so the learner can
make it again and check that the batch is exact. Needs torch.
"""

import argparse
import json
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.multiprocessing.spawn import spawn

import pixring

IMAGE, VECTOR, ACTIONS = (9, 84, 84), 128, 4
EPISODE = 50
BATCH = 128

parser = argparse.ArgumentParser(description="Q-learning on dict observations.")
parser.add_argument("--batches", type=int, default=20_000)
parser.add_argument("--capacity", type=int, default=4000)
parser.add_argument("--memory", default="320MiB")
parser.add_argument("--collectors", type=int, default=1)
parser.add_argument("--check", type=int, default=2, help="rows of each batch to check")
parser.add_argument("--report-every", type=int, default=100, help="batches")
parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")


def observe(serial: int) -> dict[str, Any]:
    rng = np.random.default_rng(serial)
    words = rng.integers(2**64, size=np.prod(IMAGE) // 8, dtype=np.uint64)
    return {
        "image": words.view(np.uint8).reshape(IMAGE),
        "vector": rng.standard_normal(VECTOR, np.float32),
    }


def collect(ring: pixring.Ring, rank: int) -> None:
    writer, rng = ring.writer(), np.random.default_rng(rank)
    serial = rank << 40
    while True:
        obs = observe(serial)
        writer.reset(obs)
        for step in range(1, EPISODE + 1):
            action = rng.integers(ACTIONS)
            reward = obs["vector"][action]
            obs = observe(serial + 1)
            writer.step(action, obs, reward, truncated=step == EPISODE, serial=serial)
            serial += 1
        serial += 1


def is_exact(obs: dict[str, torch.Tensor], row: int, serial: int) -> bool:
    written = observe(serial)
    written["image"] = written["image"] / np.float32(255)
    return all(np.array_equal(obs[key][row].cpu().numpy(), written[key]) for key in written)


class Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.image = nn.Sequential(nn.Conv2d(IMAGE[0], 4, 3, stride=2), nn.ReLU(), nn.Flatten())
        self.head = nn.Sequential(
            nn.Linear(4 * 3 * 3 + VECTOR, 64), nn.ReLU(), nn.Linear(64, ACTIONS)
        )

    def forward(self, obs: dict[str, torch.Tensor]) -> Any:
        # Noise has nothing to teach, and a coarse look at it keeps an update cheap on a CPU.
        seen = self.image(obs["image"][:, :, ::12, ::12].contiguous())
        return self.head(torch.cat([seen, obs["vector"]], 1))


def learn(ring: pixring.Ring, args: argparse.Namespace, report: Callable[..., None]) -> None:
    batches = ring.transitions(
        BATCH, gamma=0.5, device=args.device, image_dtype="float32", min_steps=args.capacity // 2
    )
    q = Network().to(args.device)
    optimizer = torch.optim.Adam(q.parameters(), lr=3e-3)
    checked = wrong = 0
    for update, batch in enumerate(batches, 1):
        for row, serial in enumerate(batch.serial[: args.check].tolist()):
            checked += 2
            wrong += not is_exact(batch.obs, row, serial)
            wrong += not is_exact(batch.next_obs, row, serial + 1)

        with torch.no_grad():
            target = batch.reward + batch.discount * q(batch.next_obs).amax(1)
        chosen = q(batch.obs).gather(1, batch.action[:, None]).squeeze(1)
        loss = nn.functional.mse_loss(chosen, target)
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()

        if update % args.report_every == 0:
            report(ring, update=update, loss=loss.item(), checked=checked, wrong=wrong)
        if update >= args.batches:
            ring.shutdown()
            return


def work(
    rank: int, ring: pixring.Ring, args: argparse.Namespace, report: Callable[..., None]
) -> None:
    if rank == 0:
        learn(ring, args, report)
        return
    try:
        collect(ring, rank)
    except pixring.Closed:
        return  # the learner has ended the run


def print_report(ring: pixring.Ring, **figures: float) -> None:
    print(json.dumps(figures | {"written": ring.stats()["written"]}), flush=True)


def train(args: argparse.Namespace, report: Callable[..., None] = print_report) -> None:
    with pixring.Ring(
        {"image": pixring.Array(IMAGE, "uint8"), "vector": pixring.Array((VECTOR,), "float32")},
        pixring.Array((), "int64"),
        extras={"serial": pixring.Array((), "int64")},
        capacity=args.capacity,
        memory=args.memory,
        replay_ratio=32,
        streams=args.collectors,
    ) as ring:
        spawn(work, (ring, args, report), nprocs=1 + args.collectors)  # type: ignore[no-untyped-call]


if __name__ == "__main__":
    train(parser.parse_args())
