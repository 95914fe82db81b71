"""What the workers of test_torch_dataset.py import, and the program of each torchrun rank."""

import json
import os
import re
import sys
from pathlib import Path

import numpy as np
import torch
from torch.utils.data import DataLoader, DistributedSampler, default_collate

import pixring
from pixring.distributed import node_ring

PICTURE = np.arange(256, dtype=np.uint8).reshape(16, 16)


def with_private_bytes(items):
    """The batch, with the worker's anonymous memory and its count of open files."""
    batch = default_collate(items)
    status = Path("/proc/self/status").read_text()
    batch["private"] = int(re.search(r"RssAnon:\s*(\d+)", status)[1]) * 1024
    batch["files"] = len(os.listdir("/proc/self/fd"))
    return batch


def fill_with_one_picture(ring, steps):
    with ring.writer() as writer:
        for t in range(steps):
            writer.add(PICTURE, t, 0.0, PICTURE)
    return ring


def rank_main(folder):
    rank = int(os.environ["RANK"])
    torch.distributed.init_process_group("gloo", f"file://{folder}/ranks", rank=rank, world_size=2)
    torch.manual_seed(0)
    spaces = pixring.Array((16, 16), "uint8"), pixring.Array((), "int64")
    with node_ring(*spaces, capacity=100) as ring:
        if rank == 0:
            fill_with_one_picture(ring, 50)
        torch.distributed.barrier()
        data = ring.dataset(shift=4, seed=0)
        sampler = DistributedSampler(data)
        stock = DataLoader(data, 8, sampler=sampler, num_workers=1)
        own = ring.transitions(8, epochs=1, shard=(rank, 2), shift=4, seed=0)
        epochs = []
        for epoch in range(2):
            sampler.set_epoch(epoch)
            for batches in (list(stock), list(own)):
                steps = [step for batch in batches for step in batch["action"].tolist()]
                epochs.append({"steps": steps, "shifts": batches[0]["obs"][:, 8, 8].tolist()})
        Path(folder, f"{rank}.json").write_text(json.dumps({"ring": ring.name, "epochs": epochs}))
        torch.distributed.barrier()
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    rank_main(sys.argv[1])
