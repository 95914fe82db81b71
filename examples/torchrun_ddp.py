"""DistributedDataParallel on one ring per node. Each rank starts a collector for its node's ring.

    torchrun --nnodes 2 --nproc-per-node 2 --rdzv-backend c10d --rdzv-endpoint HOST:29400 \
        examples/torchrun_ddp.py

Each frame shows a bar in one of four lanes, and naming its lane earns 1.
"""

import argparse
import json
import os

import numpy as np
import torch
import torch.distributed as dist

import pixring
import pixring.distributed

SIZE, LANES = 32, 4


def make_model():
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(SIZE * SIZE, LANES))


def collect(ring, rank):
    random = np.random.default_rng(rank)
    model, writer = make_model().requires_grad_(False), ring.writer()
    frames = np.zeros((LANES, SIZE, SIZE), np.uint8)
    for lane, frame in enumerate(frames):
        frame[8:12, lane * SIZE // LANES : (lane + 1) * SIZE // LANES] = 255
    ring.pull(model, wait=True)
    while True:
        ring.pull(model)
        lanes = random.integers(LANES, size=21)
        actions = model(torch.from_numpy(frames[lanes]) / 255).argmax(1).numpy()
        actions = np.where(random.random(21) < 0.3, random.integers(LANES, size=21), actions)
        writer.reset(frames[lanes[0]])
        for t in range(20):
            reward = float(actions[t] == lanes[t])
            writer.step(actions[t], frames[lanes[t + 1]], reward, truncated=t == 19, rank=rank)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--updates", type=int, default=500)
    parser.add_argument("--init-method", default="env://", help="for init_process_group")
    args = parser.parse_args()
    rank, local_rank = int(os.environ["RANK"]), int(os.environ["LOCAL_RANK"])

    ring = pixring.distributed.node_ring(
        pixring.Array((SIZE, SIZE), "uint8"),
        pixring.Array((), "int64"),
        extras={"rank": pixring.Array((), "int32")},
        capacity=5_000,
        replay_ratio=8,
    )
    # Forked before this process has threads or a GPU. Later on, use "spawn".
    collectors = pixring.Collectors(ring, collect, 1, (rank,), start_method="fork")

    on_gpu = torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"])
    device = torch.device(f"cuda:{local_rank}" if on_gpu else "cpu")
    if on_gpu:
        torch.cuda.set_device(device)
    dist.init_process_group(
        "nccl" if on_gpu else "gloo",
        args.init_method,
        rank=rank,
        world_size=int(os.environ["WORLD_SIZE"]),
    )
    model = torch.nn.parallel.DistributedDataParallel(make_model().to(device))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)

    # One seed for the whole job: node_ring mixes the rank into it.
    batches = ring.transitions(64, device=device, image_dtype="float32", min_steps=500, seed=0)
    sources, newest = set(), 0
    for update in range(args.updates):
        if local_rank == 0 and update % 10 == 0:
            ring.publish(model.module.state_dict())
        batch = next(batches)
        q = model(batch.obs)
        loss = (q.gather(1, batch.action[:, None])[:, 0] - batch.reward).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        sources.update(batch.rank.tolist())
        newest = max(newest, batch.version.max().item())

    lanes = batch.obs[:, 8].argmax(1) * LANES // SIZE
    report = {
        "rank": rank,
        "ring": ring.name,
        "sources": sorted(sources),
        "newest_version": newest,
        "last_batch": batch.index.tolist(),
        "accuracy": (q.argmax(1) == lanes).float().mean().item(),
        "weights": sum(each.double().sum().item() for each in model.parameters()),
    }
    reports = [None] * dist.get_world_size()
    dist.all_gather_object(reports, report)
    if rank == 0:
        print(json.dumps(reports))

    collectors.close()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
