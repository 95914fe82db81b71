"""pixring.distributed. Ranks differ only in their environment, so one process can play several."""

import pickle
import uuid

import pytest
from cluster import nodes
from support import FRAME, NUMBER, play

from pixring.distributed import node_ring


@pytest.fixture
def join(monkeypatch):
    """Opens the ring as this rank of a job with two nodes of two ranks."""
    rings, run = [], uuid.uuid4().hex

    def join(rank, variables=(), space=FRAME, **options):
        job = {
            "RANK": rank,
            "LOCAL_RANK": rank % 2,
            "GROUP_RANK": rank // 2,
            "WORLD_SIZE": 4,
            "LOCAL_WORLD_SIZE": 2,
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": 29500,
            "TORCHELASTIC_RUN_ID": run,
            "TORCHELASTIC_RESTART_COUNT": 0,
        }
        for name, value in (job | dict(variables)).items():
            monkeypatch.setenv(name, str(value))
            if value is None:
                monkeypatch.delenv(name)
        rings.append(node_ring(space, NUMBER, capacity=1000, **options))
        return rings[-1]

    yield join
    for ring in rings:
        ring.close()


def draw(ring, seed):
    with ring.transitions(64, seed=seed) as loader:
        return tuple(next(loader).index.tolist())


@pytest.mark.parametrize("variables", [{}, {"GROUP_RANK": None}])
def test_ranks_share_the_ring_of_their_node_only(join, variables):
    rings = [join(rank, variables) for rank in range(4)]
    play(rings[1].writer(), range(4))
    assert [len(ring) for ring in rings] == [3, 3, 0, 0]


@pytest.mark.parametrize("other", ["MASTER_PORT", "TORCHELASTIC_RESTART_COUNT"])
def test_another_job_or_a_restart_gets_another_ring(join, other):
    assert join(0).name != join(0, {other: 1}).name


def test_a_named_ring_is_found_again_after_a_restart(join):
    name = uuid.uuid4().hex
    play(join(0, name=name).writer(), range(4))
    assert len(join(1, {"TORCHELASTIC_RESTART_COUNT": 1}, name=name)) == 3


def test_each_rank_and_seed_has_samples_of_its_own_that_repeat(join):
    play(join(0).writer(), range(200))
    first = [draw(join(rank), seed) for rank in (0, 1) for seed in (0, 1)]
    assert len(set(first)) == 4
    assert [draw(join(rank), seed) for rank in (0, 1) for seed in (0, 1)] == first
    with pickle.loads(pickle.dumps(join(1))) as copy:
        assert draw(copy, 0) == first[2]


def test_outside_torchrun_each_ring_is_private(join):
    alone = dict.fromkeys(["RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"])
    assert join(0, alone).name != join(0, alone, mode="queue").name


def test_ranks_that_disagree_on_the_spaces_are_refused(join):
    join(0)
    with pytest.raises(ValueError, match="obs"):
        join(1, space=NUMBER)


@pytest.mark.parametrize(
    ("variables", "options", "message"),
    [
        ({}, {"mode": "queue"}, "one consumer.*2 ranks"),
        ({}, {"exist_ok": False}, "exist_ok"),
        ({"MASTER_PORT": None}, {}, "MASTER_PORT.*name="),
        ({"RANK": "one"}, {}, "RANK is 'one'"),
    ],
)
def test_a_job_that_cannot_share_a_ring_is_refused_by_name(join, variables, options, message):
    with pytest.raises(ValueError, match=message):
        join(0, variables, **options)


@pytest.mark.timeout(300)
def test_the_example_on_two_nodes():
    pytest.importorskip("torch")
    nodes.run_in_private_network("torchrun_cases.py")
