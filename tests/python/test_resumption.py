"""A loader's state, with the ring's snapshot: the batches go on exactly as they would have."""

import base64
import io
import json
from itertools import islice
from pathlib import Path

import loader_states
import numpy as np
import pytest
from reference import map_nest
from support import play

import pixring

AMONG = np.random.default_rng(0).integers(-1, 600, 300)  # with evicted steps and duplicates

# With episodes of 3 to 9 steps and one of 40, runs of 38 are rare enough to be listed.
READS = {
    "transitions": lambda ring, **o: ring.transitions(8, 3, shift=2, **o),
    "prioritized": lambda ring, **o: ring.transitions(8, prioritized=True, **o),
    "sequences": lambda ring, **o: ring.sequences(4, 6, **o),
    "rare runs": lambda ring, **o: ring.sequences(4, 38, pad=False, **o),
    "prioritized runs": lambda ring, **o: ring.sequences(4, 7, prioritized=True, **o),
    "among": lambda ring, **o: ring.sequences(4, 8, among=AMONG, **o),
    "prioritized among": lambda ring, **o: ring.sequences(4, 6, among=AMONG, prioritized=True, **o),
    "epochs": lambda ring, **o: ring.transitions(100, epochs=3, crop=(12, 12), **o),
    "epochs among": lambda ring, **o: ring.sequences(16, 4, among=AMONG, epochs=3, **o),
    "episodes": lambda ring, **o: ring.episodes(shift=1, **o),
    "fresh": lambda ring, **o: ring.sequences(4, 12, layout="arrival", fresh_first=True, **o),
    "future": lambda ring, **o: ring.transitions(
        8, future=["obs"], offsets={"action": [0, 4]}, edge="inside", **o
    ),
}


def fill(ring, steps=600):
    rng = np.random.default_rng(1)
    writers = [ring.writer() for _ in range(2)]
    written = 0
    while written < steps:
        writer = writers[rng.integers(2)]
        length = 40 if 400 <= written < 409 else rng.integers(3, 10)
        writer.reset(rng.integers(0, 256, (16, 16), np.uint8))
        for left in reversed(range(length)):
            obs = rng.integers(0, 256, (16, 16), np.uint8)
            writer.step(written, obs, rng.random(), left == 0, priority=rng.random())
            written += 1
    for writer in writers:
        writer.close()


@pytest.fixture
def ring(make_ring):
    ring = make_ring(capacity=400, mutable=["reward"])
    fill(ring)
    return ring


def copy_of(ring, tmp_path):
    ring.save(tmp_path / "snapshot")
    return pixring.Ring.load(tmp_path / "snapshot")


def some(loader, count=8):
    """The next batches, as bytes by field."""
    batches = [map_nest(np.ndarray.tobytes, dict(batch)) for batch in islice(loader, count)]
    assert batches or not count
    return batches


@pytest.mark.parametrize("read", READS)
def test_a_resumed_loader_gives_what_an_uninterrupted_one_does(ring, tmp_path, read):
    expected = some(READS[read](ring, seed=5), 16)
    with copy_of(ring, tmp_path) as loaded:
        for taken, prefetch in ((0, 3), (1, 3), (5, 3), (5, 0)):
            first = READS[read](ring, seed=5, prefetch=prefetch)
            some(first, taken)
            state = json.loads(json.dumps(first.state_dict()))
            second = READS[read](loaded, prefetch=3 - prefetch)
            next(second)  # what it has done and staged is forgotten
            second.load_state_dict(state)
            assert second.state_dict() == state
            assert some(second, 16 - taken) == expected[taken:]
            assert some(first, 16 - taken) == expected[taken:]


@pytest.mark.parametrize("read", ["prioritized runs", "prioritized among", "rare runs", "epochs"])
def test_what_changes_after_batches_are_staged_is_the_same_in_both(ring, tmp_path, read):
    switch = {} if "prioritized" in read else {"prioritized": False}
    first = READS[read](ring, prefetch=3, **switch)
    for _ in range(3):
        index = next(first).index
        ring.update_priorities(index, np.full(index.shape, 5.0))
    ring.update(ring.indices(), reward=np.arange(400))
    with ring.writer() as writer:
        play(writer, range(100))  # evicts steps that are staged
    n_step = np.arange(len(index)) % 2 + 1
    first.beta, first.gamma, first.n_step = 0.9, 0.5, n_step
    state = first.state_dict()
    with copy_of(ring, tmp_path) as loaded:
        second = READS[read](loaded)
        second.load_state_dict(state)
        assert (second.beta, second.gamma, list(second.n_step)) == (0.9, 0.5, list(n_step))
        assert some(second) == some(first)


@pytest.mark.parametrize("read", READS)
def test_a_state_that_is_newer_than_the_snapshot_goes_on_with_what_is_held(ring, tmp_path, read):
    with copy_of(ring, tmp_path) as loaded:
        with ring.writer() as writer:
            play(writer, range(60))
        first = READS[read](ring, prefetch=2, seed=1)
        some(first, 3)
        second = READS[read](loaded, timeout=10)
        second.load_state_dict(first.state_dict())
        for _ in range(4):
            assert np.isin(next(second).index, [-1, *loaded.indices()]).all()


def test_a_finished_pass_stays_finished_and_can_be_started_again(ring):
    loader = ring.transitions(300, epochs=1, prefetch=2)
    start = loader.state_dict()
    batches = some(loader)
    other = ring.transitions(300, epochs=1)
    other.load_state_dict(loader.state_dict())
    assert next(other, None) is None
    assert some(other) == some(loader) != batches
    loader.load_state_dict(start)
    assert some(loader) == batches


def test_a_loader_that_is_waiting_can_be_saved(make_ring):
    ring = make_ring()
    loader = ring.transitions(2, min_steps=5, prefetch=2, timeout=0.01)
    with pytest.raises(TimeoutError):
        next(loader)
    other = ring.transitions(2, min_steps=5, timeout=0)
    other.load_state_dict(loader.state_dict())
    with pytest.raises(TimeoutError):
        next(other)
    play(ring.writer(), range(9))
    assert len(next(other)) == 2


def test_a_state_that_does_not_fit_is_refused_by_name_and_changes_nothing(ring):
    expected = some(ring.sequences(4, 6, seed=1), 9)
    loader = ring.sequences(4, 6, seed=1, prefetch=2)
    next(loader)
    text = loader.state_dict()["loader"]
    unfit = {
        "of transitions, and the loader reads sequences": ring.transitions(4),
        "batch_size=5, and this one has 4": ring.sequences(5, 6),
        "length=7": ring.sequences(4, 7),
        "in prioritized": ring.sequences(4, 6, prioritized=True),
        "in among": ring.sequences(4, 6, among=AMONG),
        "in epochs": ring.sequences(4, 6, epochs=1),
        "in pad": ring.sequences(4, 6, pad=True),
        "in offsets": ring.sequences(4, 6, offsets={"obs": [-1, 0]}),
        "not the state of a loader": pixring.mix(ring.sequences(4, 6)),
    }
    states = [(words, other.state_dict()) for words, other in unfit.items()]
    states += [("damaged", {"loader": each}) for each in (text[:40], text[:-1], "é", 7, None)]
    for words, state in [*states, ("no loader's state", {"loader": ""})]:
        with pytest.raises(ValueError, match=words):
            loader.load_state_dict(state)
    with pytest.raises(TypeError, match="state_dict"):
        loader.load_state_dict(text)
    assert some(loader) == expected[1:]


def test_a_queues_consumer_has_no_state(make_ring):
    with pytest.raises(ValueError, match="save the ring"):
        make_ring(mode="queue").rollouts(1, 1).state_dict()


def test_a_mix_resumes_all_its_loaders_or_none_through_torch_save(ring):
    torch = pytest.importorskip("torch", reason="torch is not installed")

    def mixed(rows=3):
        return pixring.mix(ring.transitions(2, prefetch=2), ring.transitions(rows, among=AMONG))

    first, second, file = mixed(), mixed(), io.BytesIO()
    next(first)
    torch.save(first.state_dict(), file)
    file.seek(0)
    second.load_state_dict(torch.load(file, weights_only=True))
    with pytest.raises(ValueError, match="batch_size=4"):
        second.load_state_dict(mixed(4).state_dict())
    with pytest.raises(ValueError, match="mix of 2 loaders"):
        second.load_state_dict(pixring.mix(ring.transitions(2)).state_dict())
    assert some(second) == some(first)


def released(ring, read):
    return json.loads((Path(__file__).parents[1] / f"golden/v2/states/{ring}.json").read_text())[
        read
    ]


@pytest.mark.parametrize("read", loader_states.READS)
def test_a_state_of_version_1_goes_on_with_the_same_batches(read):
    saved = released("even", read)
    with loader_states.filled(loader_states.LENGTHS["even"]) as ring:
        old, new, fresh = (loader_states.READS[read](ring) for _ in range(3))
        old.load_state_dict(saved["state"])
        new.load_state_dict(old.state_dict())
        loader_states.starts(fresh, 5)
        for loader in (old, new, fresh):
            assert loader_states.starts(loader, 3) == saved["then"]


@pytest.mark.parametrize("read", ["rare runs", "prioritized runs", "offsets"])
def test_a_state_of_version_1_goes_on_to_the_short_episodes_that_it_left_out(read):
    with loader_states.filled(loader_states.LENGTHS["ragged"]) as ring:
        loader = loader_states.READS[read](ring)
        loader.load_state_dict(released("ragged", read)["state"])
        assert any(60 in batch for batch in loader_states.starts(loader, 300))


def test_a_state_names_the_options_that_it_depends_on(make_ring):
    state = make_ring().sequences(2, 5, stride=3).state_dict()
    assert b"length\0\x05stride\0\x03" in base64.b64decode(state["loader"])
