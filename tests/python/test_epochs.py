"""Shards, lengths and restarts of epochs, and the table of episodes."""

import itertools
import json
from collections import Counter

import loader_states
import numpy as np
import pytest
from support import NUMBER, frame, play

import pixring


def starts(loader):
    return [batch.index.reshape(len(batch), -1)[:, 0].tolist() for batch in loader]


def flat(loader):
    return list(itertools.chain(*starts(loader)))


@pytest.fixture
def ring(make_ring):
    """Episodes of 9, 2 and 12 steps, and one of 6 that is still open."""
    ring = make_ring()
    writer = ring.writer()
    for steps in (9, 2, 12):
        play(writer, range(steps + 1), terminated=True)
    play(writer, range(7))
    yield ring
    writer.close()


READS = {
    "steps": lambda ring, **own: ring.transitions(4, **own),
    "returns": lambda ring, **own: ring.transitions(4, 3, prefetch=2, **own),
    "whole runs": lambda ring, **own: ring.sequences(3, 5, pad=False, **own),
    "strides": lambda ring, **own: ring.sequences(2, 4, stride=3, layout="arrival", **own),
    "offsets": lambda ring, **own: ring.transitions(5, offsets={"obs": [-2, 0]}, **own),
    "among": lambda ring, **own: ring.transitions(2, among=[0, 3, 3, -1, 28], **own),
}
each_read = pytest.mark.parametrize("read", READS.values(), ids=READS)


@each_read
@pytest.mark.parametrize(("world", "seed"), [(1, 0), (2, None), (3, 5), (40, 5)])
def test_shards_cover_each_pass_in_equal_shares(ring, monkeypatch, read, world, seed):
    whole = Counter(flat(read(ring, epochs=1)))
    share = -(-whole.total() // world)
    shards = []
    for rank in range(world):
        monkeypatch.setenv("RANK", str(rank))
        loader = read(ring, epochs=2, shard=(rank, world), seed=seed)
        length, batches = len(loader), starts(loader)
        shards.append([*itertools.chain(*batches), *flat(loader)])
        assert length == len(batches) and len(shards[-1]) == 4 * share
    for epoch in range(4):
        seen = Counter(i for shard in shards for i in shard[epoch * share :][:share])
        assert seen >= whole and seen.keys() == whole.keys()


def test_shards_draw_their_own_shifts(make_ring):
    ring = make_ring()
    picture = np.arange(256, dtype=np.uint8).reshape(16, 16)
    with ring.writer() as writer:
        for _ in range(40):
            writer.add(picture, 0, 0.0, picture)
    one, other = (next(ring.transitions(20, epochs=1, shard=(r, 2), shift=4)) for r in (0, 1))
    assert (one.obs != other.obs).any((1, 2)).sum() > 15


@pytest.mark.parametrize("taken", range(7))
def test_a_sharded_loader_resumes_from_the_state_of_any_rank(ring, taken):
    def make(rank, seed):
        return ring.sequences(3, 5, pad=False, epochs=2, shard=(rank, 2), seed=seed, prefetch=2)

    loaders = [make(rank, 7) for rank in (0, 1)]
    for loader in loaders:
        assert len(loader) == 6 and len(list(itertools.islice(loader, taken))) == taken
    state = json.loads(json.dumps(loaders[0].state_dict()))
    for rank, loader in enumerate(loaders):
        resumed = make(rank, None)
        resumed.load_state_dict(state)
        assert starts(resumed) == starts(iter(loader.next, None))
        assert starts(resumed) == starts(loader) != []
    with pytest.raises(ValueError, match="shards=2, and this one has 3"):
        ring.sequences(3, 5, pad=False, epochs=2, shard=(0, 3)).load_state_dict(state)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"shard": (0, 2)}, ValueError, "Give epochs="),
        ({"shard": (2, 2), "epochs": 1}, ValueError, "counted from 0"),
        ({"shard": (0, 0), "epochs": 1}, ValueError, "world must be at least 1"),
        ({"shard": 2, "epochs": 1}, TypeError, r"\(rank, world\)"),
    ],
)
def test_a_shard_that_has_no_meaning_is_refused(ring, options, error, words):
    with pytest.raises(error, match=words):
        ring.transitions(4, **options)


@each_read
def test_len_is_the_number_of_batches_and_asking_changes_none(ring, read):
    expected = starts(read(ring, epochs=3, seed=1))
    loader = read(ring, epochs=3, seed=1)
    first = starts([next(loader)])
    assert len(loader) == len(expected) and first + starts(loader) == expected


def test_len_follows_n_step_and_needs_epochs_and_steps(ring, make_ring):
    loader = ring.transitions(1, epochs=1)
    assert len(loader) == 29
    loader.n_step = 3
    assert len(loader) == 27 == len(list(loader))
    empty = make_ring()
    waiting = empty.transitions(2, epochs=1)
    for each, words in ((ring.transitions(4), "epochs="), (waiting, "min_steps")):
        assert each
        with pytest.raises(TypeError, match=words):
            len(each)
    play(empty.writer(), range(4))
    assert len(waiting) == 2


@each_read
@pytest.mark.parametrize("to_the_stop", [True, False])
def test_a_finished_loader_starts_again_in_another_order(ring, read, to_the_stop):
    loader = read(ring, epochs=3, seed=2)
    rounds = [flat(itertools.islice(loader, len(loader) + to_the_stop)) for _ in range(3)]
    assert sorted(rounds[0]) == sorted(rounds[1]) == sorted(rounds[2])
    assert rounds[0] != rounds[1] != rounds[2]
    assert next(loader, None) is None


def test_only_iterating_the_loader_itself_starts_it_again(ring):
    loader = ring.transitions(10, epochs=1)
    next(loader)
    batches = iter(loader)
    assert [len(list(batches)) for _ in range(2)] == [2, 0]
    assert len(list(loader)) == 3


def test_a_mix_starts_its_finished_loaders_again(ring):
    def make():
        return pixring.mix(*(ring.transitions(10, epochs=1, seed=seed) for seed in (0, 1)))

    mixed, resumed = make(), make()
    assert len(list(mixed)) == len(list(mixed)) == 3
    resumed.load_state_dict(mixed.state_dict())
    assert starts(resumed) == starts(mixed) != []


def test_states_that_0_2_saved_go_on_as_they_did():
    start = "UFhSU1RBVEUBAAQBAgAAAAAAAQAAAAAA5MDB8+vf1NeuAQ"
    midway = start + "Gas+bMmbPm7D+uj4XXx8Lr9z8BAQEABAYAAgICAgJ4/Z9fLqoZqQ=="
    finished = start + "Sas+bMmbPm7D+uj4XXx8Lr9z8BAQEBBgYAAgICAgKHRp9+PUJ79A=="
    with loader_states.filled([6]) as ring:
        loader = ring.transitions(4, epochs=2)
        loader.load_state_dict({"loader": midway})
        assert starts(loader) == [[1, 2], [0, 3, 2, 4], [1, 5]]
        loader.load_state_dict({"loader": finished})
        assert starts(loader) == []


def test_the_table_has_each_whole_episode_and_indices_its_steps(make_ring):
    ring = make_ring(capacity=60, mutable=["reward"])
    assert {len(column) for column in ring.episode_table().values()} == {0}
    rng, writers = np.random.default_rng(0), [ring.writer() for _ in range(3)]
    for writer in writers:
        writer.reset(frame(0))
    for _ in range(200):
        writer, ending = writers[rng.integers(3)], rng.integers(12)
        writer.step(0, frame(0), rng.integers(9), ending == 0, ending == 1)
        if ending <= 2:
            writer.reset(frame(0))
    ring.update(ring.indices()[::2], reward=np.full(30, 0.5))
    table, episodes = ring.episode_table(), list(ring.episodes())
    assert {name: column.tolist() for name, column in table.items()} == {
        "index": [each.index[0] for each in episodes],
        "length": [len(each) for each in episodes],
        "return": [each.reward.sum() for each in episodes],
        "terminated": [each.terminated[-1] for each in episodes],
        "stream": [each.stream[0] for each in episodes],
    }
    assert set(table["terminated"]) == {True, False}
    steps = ring.indices(episodes=table["index"][::-1])
    assert steps.tolist() == [index for each in episodes[::-1] for index in each.index]


@pytest.mark.parametrize("mode", ["replay", "queue"])
def test_a_table_may_be_long_and_episodes_are_named_by_their_first_step(make_ring, mode):
    ring = make_ring(NUMBER, capacity=4000, mode=mode)
    writer = ring.writer()
    for t in range(3002):
        writer.add(t, 0, 1.0, t + 1, terminated=t < 3000)
    assert ring.episode_table()["index"].tolist() == list(range(3000))
    assert ring.indices(episodes=3000).tolist() == [3000, 3001]
    assert len(ring.indices(episodes=[3000] * 5000)) == 10_000 and not ring.indices([]).size
    with pytest.raises(ValueError, match="no episode starts at index 3001"):
        ring.indices(episodes=[0, 3001])
    with pytest.raises(IndexError, match="not held"):
        ring.indices(episodes=[4000])
    with pytest.raises(TypeError, match="episodes must hold integers"):
        ring.indices(episodes=[True, False])
