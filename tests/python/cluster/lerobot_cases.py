"""LeRobot's trainer, and torchrun. tests/lerobot/test_dataset.py runs these, with no way out."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import nodes
import pytest

TINY = nodes.ROOT / "tests/lerobot/tiny"
TRAIN = """
--dataset.repo_id=pixring/test --steps=4 --batch_size=4 --log_freq=1 --seed=7 --num_workers=1
--dataset.image_transforms.enable=true --policy.type=act --policy.device=cpu
--policy.push_to_hub=false --policy.pretrained_backbone_weights=null --policy.chunk_size=5
--policy.n_action_steps=5 --policy.dim_model=16 --policy.n_heads=2 --policy.dim_feedforward=16
--policy.n_encoder_layers=1 --policy.n_vae_encoder_layers=1 --trackio.enable=false
"""


@pytest.mark.timeout(500)
def test_the_stock_trainer_has_the_same_losses_and_weights_with_the_manual_s_argument(tmp_path):
    nodes.start_network()
    page = (nodes.ROOT / "docs/datasets.md").read_text()
    (plugin,) = set(re.findall(r"--dataset\.discover_packages_path=[\w.]+", page))
    options = {"PIXRING_LEROBOT": json.dumps({"cache": str(tmp_path / "cache")})}
    command = [Path(sys.executable).with_name("lerobot-train"), *TRAIN.split()]
    command += [f"--dataset.root={os.environ['PIXRING_TEST_DATASET']}"]
    results = []
    for name, more in (("stock", []), ("ours", [plugin])):
        words = [*command, *more, f"--output_dir={tmp_path / name}"]
        done = subprocess.run(words, env=os.environ | options, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[-4000:]
        assert len(list(tmp_path.glob("cache/*/*.ring"))) == len(more)
        weights = tmp_path / name / "checkpoints/last/pretrained_model/model.safetensors"
        results.append((re.findall(r" loss:(\S+)", done.stderr), weights.read_bytes()))
    (losses, weights), (our_losses, our_weights) = results
    assert len(set(losses)) == 4 and our_losses == losses
    assert (our_weights == weights) is True


@pytest.mark.timeout(500)
def test_two_ranks_build_one_copy_once_and_cover_each_epoch_once(tmp_path):
    nodes.start_network()
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command += ["--rdzv-backend=c10d", "--rdzv-conf=store_type=file", "--local-addr=127.0.0.1"]
    command += [f"--rdzv-endpoint={tmp_path}/agents", f"--log-dir={tmp_path}/logs"]
    variables = {"GLOO_SOCKET_IFNAME": "lo", "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}
    subprocess.run([*command, __file__, tmp_path], env=os.environ | variables, check=True)

    one, other = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in (0, 1))
    (file,) = tmp_path.glob("cache/*/*.ring")
    assert one["mapped"] == other["mapped"] == [str(file)]
    assert one["builds"] + other["builds"] == 1
    for ours, theirs in zip(one["epochs"], other["epochs"], strict=True):
        assert len(ours) == 9 and sorted(ours + theirs) == list(range(18))
    assert one["epochs"][0] != one["epochs"][1]


def be_a_rank(folder):
    from unittest import mock

    import torch

    from pixring.lerobot import LeRobotDataset, _cache

    torch.distributed.init_process_group("gloo")
    torch.distributed.barrier()  # so that both find no cache
    with mock.patch.object(_cache, "_build", wraps=_cache._build) as build:
        data = LeRobotDataset("pixring/test", root=TINY, cache=folder / "cache")
    sampler, epochs = torch.utils.data.DistributedSampler(data), []
    loader = torch.utils.data.DataLoader(
        data, 4, sampler=sampler, num_workers=2, multiprocessing_context="fork"
    )
    for epoch in range(2):
        sampler.set_epoch(epoch)
        epochs.append([index for batch in loader for index in batch["index"].tolist()])
    mapped = sorted(set(re.findall(r"/.*\.ring.*", Path("/proc/self/maps").read_text())))
    seen = {"epochs": epochs, "builds": build.call_count, "mapped": mapped}
    (folder / f"{torch.distributed.get_rank()}.json").write_text(json.dumps(seen))
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    be_a_rank(Path(sys.argv[1]))
