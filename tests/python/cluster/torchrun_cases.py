import json
import os
import subprocess
import sys
import time

import nodes
import pytest


@pytest.mark.timeout(240)
def test_two_nodes_of_two_ranks_train_one_model_from_two_rings(tmp_path):
    nodes.start_network()
    # torch's TCP store listens on every interface, so files take its place.
    command = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=2"]
    command += ["--rdzv-backend=c10d", "--rdzv-conf=store_type=file", "--local-addr=127.0.0.1"]
    command += [f"--rdzv-endpoint={tmp_path}/agents", f"--log-dir={tmp_path}/logs"]
    command += [nodes.ROOT / "examples/torchrun_ddp.py", "--updates=150"]
    command += [f"--init-method=file://{tmp_path}/ranks"]
    environment = {
        **os.environ,
        "GLOO_SOCKET_IFNAME": "lo",
        "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1",
        "CUDA_VISIBLE_DEVICES": "",
    }
    options = {"env": environment, "stdout": subprocess.PIPE, "text": True}
    with nodes.Node() as first, nodes.Node() as second:
        running = [node.run(subprocess.Popen, command, **options) for node in (first, second)]
        addresses, rings_seen = set(), (set(), set())
        while any(agent.poll() is None for agent in running):
            assert not any(agent.poll() for agent in running)
            addresses |= nodes.bound_addresses()
            rings_seen[0].update(first.rings())
            rings_seen[1].update(second.rings())
            time.sleep(0.1)
        assert [agent.returncode for agent in running] == [0, 0]
        assert [len(seen) for seen in rings_seen] == [1, 1]
        assert first.rings() == second.rings() == []

    lines = "".join(agent.communicate()[0] for agent in running).splitlines()
    (reports,) = (json.loads(line) for line in lines if line.startswith("[{"))
    assert [report["rank"] for report in reports] == [0, 1, 2, 3]
    rings = [report["ring"] for report in reports]
    assert rings[0] == rings[1] != rings[2] == rings[3]
    assert [report["sources"] for report in reports] == [[0, 1], [0, 1], [2, 3], [2, 3]]
    for one, other in (reports[:2], reports[2:]):
        assert len(set(one["last_batch"]) & set(other["last_batch"])) < 16
    assert len({report["weights"] for report in reports}) == 1
    assert [report["accuracy"] for report in reports] == [1] * 4
    assert min(report["newest_version"] for report in reports) > 1

    nodes.assert_gone()
    assert addresses and addresses <= nodes.LOOPBACK
    nodes.assert_nothing_was_sent_outside()


@pytest.mark.timeout(240)
def test_two_ranks_share_one_ring_and_cover_each_epoch_once(tmp_path):
    nodes.start_network()
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command += ["--rdzv-backend=c10d", "--rdzv-conf=store_type=file", "--local-addr=127.0.0.1"]
    command += [f"--rdzv-endpoint={tmp_path}/agents", f"--log-dir={tmp_path}/logs"]
    command += [nodes.ROOT / "tests/python/dataset_workers.py", tmp_path]
    variables = {"GLOO_SOCKET_IFNAME": "lo", "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}
    subprocess.run(command, env=os.environ | variables, check=True)

    one, other = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in (0, 1))
    assert one["ring"] == other["ring"]
    for ours, theirs in zip(one["epochs"], other["epochs"], strict=True):
        assert len(ours["steps"]) == 25
        assert sorted(ours["steps"] + theirs["steps"]) == list(range(50))
    epochs = one["epochs"] + other["epochs"]
    for key in ("steps", "shifts"):
        assert len({tuple(epoch[key]) for epoch in epochs}) == 8
    nodes.assert_gone()
    nodes.assert_nothing_was_sent_outside()
