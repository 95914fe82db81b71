"""indices(), a replay ring's episodes, among and epochs, against a plain list."""

import itertools
import os
from collections import Counter
from dataclasses import asdict

import numpy as np
import pytest
from property_support import Run, fits, random_sequences, take
from reference import pick
from released_support import unpack
from scipy.stats import chisquare
from support import NUMBER, frame, play, wait_until

import pixring

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

SEEDS = range(int(os.environ.get("PIXRING_SEEDS", "4")))


def starts_of(batches):
    return [batch.index.reshape(len(batch), -1)[:, 0].tolist() for batch in batches]


def assert_epochs(batches, starts, batch_size, epochs):
    """Each pass has every start as often as it is listed, in full batches but for its last."""
    sizes = [min(batch_size, len(starts) - at) for at in range(0, len(starts), batch_size)]
    got = starts_of(batches)
    assert [len(each) for each in got] == sizes * epochs
    for at in range(0, len(got), len(sizes)):
        assert sorted(itertools.chain(*got[at : at + len(sizes)])) == sorted(starts)


def check_episodes(run, held):
    images, options = run.read_options()
    batches = list(run.ring.episodes(gamma=0.5, prefetch=pick(run.rng, [0, 2]), **options))
    episodes = [step.episode for step in held if step.first and step.episode[-1].last]
    assert [b.index.tolist() for b in batches] == [[s.index for s in each] for each in episodes]
    for batch in batches[:1] + batches[-1:]:
        run.check_run(images, dict(batch), 0.5)


def check_among_and_epochs(run, held):
    ring, rng = run.ring, run.rng
    assert ring.indices().tolist() == [step.index for step in held]
    among = np.append(rng.integers(-1, len(run.steps), 59), held[0].index).reshape(6, 10)
    by_index = {step.index: step for step in held}
    named = [by_index[index] for index in among.flat if index in by_index]

    images, options = run.read_options()
    n_step, prefetch = int(rng.integers(1, 4)), pick(rng, [0, 2])
    for listed, steps in ((None, held), (among, named)):
        runs = [step.run(n_step) for step in steps]
        whole = [each[0].index for each in runs if len(each) == n_step or each[-1].last]
        if whole:
            loader = ring.transitions(
                7, n_step, among=listed, epochs=2, prefetch=prefetch, **options
            )
            assert_epochs(batches := list(loader), whole, 7, 2)
            run.check_transitions(images, batches[-1], n_step, 0.99)

    length, cross = int(rng.integers(1, 5)), rng.random() < 0.5
    if whole := [step.index for step in named if len(step.run(length, cross)) == length]:
        own = {"among": among, "pad": False}
        batches = list(ring.sequences(5, length, cross, epochs=2, **own, **options))
        assert_epochs(batches, whole, 5, 2)
        run.check_run(images, take(batches[-1], 0), 0.99)
        drawn = next(ring.sequences(2000, length, cross, fields=["index"], seed=1, **own))
        assert set(drawn.index[:, 0]) == set(whole)
    for _ in range(6):
        check_starts_under_any_options(run, held, among, named)


def check_starts_under_any_options(run, held, among, named):
    runs = random_sequences(run)
    own = asdict(runs) | {"among": among, "fields": ["index"], "seed": 1}
    del own["future"]
    if "index" in (runs.offsets or {}) or not fits(run, runs):
        return
    own["fields"] += runs.offsets or []
    oldest = {step.stream: step.index for step in reversed(held)}
    open_streams = {writer.stream for writer in run.writers}
    whole = [s.index for s in named if runs.can_start(s, oldest[s.stream], open_streams, among)]
    if whole:
        assert_epochs(list(run.ring.sequences(9, epochs=1, **own)), whole, 9, 1)


@pytest.mark.parametrize("seed", SEEDS)
def test_passes_over_a_replay_ring_match_a_plain_list(make_ring, seed, tmp_path):
    backing = {"path": tmp_path / "ring"} if seed % 4 == 3 else {}
    run = Run(make_ring, seed, capacity=[40, 100][seed % 2], **backing)
    for _ in range(2):
        for _ in range(run.rng.integers(50, 90)):
            run.write()
        held = run.steps[len(run.steps) - len(run.ring) :]
        check_episodes(run, held)
        check_among_and_epochs(run, held)
        run.replace_a_writer()


@pytest.mark.parametrize("seed", SEEDS)
def test_passes_over_a_queue_match_a_plain_list(make_ring, seed):
    run = Run(make_ring, 300 + seed, mode="queue", capacity=120)
    rollouts = run.ring.rollouts(2, 5, release="manual", fields=["index"], timeout=0)
    released = set()
    for _ in range(2):
        for _ in range(55):
            run.write()
        batches = [next(rollouts) for _ in range(3)]
        check_among_and_epochs(run, [step for step in run.steps if step.index not in released])
        rollouts.release()
        released.update(index for batch in batches for index in batch.index.flat)


def test_a_slow_streams_steps_are_found_laps_after_their_slots_were_taken(make_ring):
    ring = make_ring(mode="queue", capacity=64, extras={"gain": NUMBER}, mutable=["gain"])
    slow, fast = ring.writer(), ring.writer()
    rollouts = ring.rollouts(1, 20, release="manual", timeout=0)
    index = []
    for lap in range(18):
        index += play(slow, [lap, lap + 1], terminated=True)
        play(fast, range(41))
        next(rollouts), next(rollouts)
        rollouts.release()
    assert ring.indices().tolist() == index
    ring.update(index, gain=np.arange(18) * 10)
    (batch,) = ring.transitions(32, among=index, epochs=1)
    assert sorted(batch.index) == index
    assert (batch.gain == 10 * batch.action).all() and (batch.index == 41 * batch.action).all()


def test_epochs_among_a_held_rollout_see_updates_and_outlast_a_shutdown(make_ring):
    ring = make_ring(mode="queue", extras={"gain": NUMBER}, mutable=["gain"])
    with ring.writer() as writer:
        play(writer, range(11))
    ring.shutdown()
    rollouts = ring.rollouts(2, 8, release="manual")
    index = next(rollouts).index  # with padding
    ring.update(index, gain=index + 100)
    batches = list(ring.transitions(4, among=index, epochs=3))
    assert_epochs(batches, range(10), 4, 3)
    assert all((batch.gain == batch.index + 100).all() for batch in batches)
    late = [ring.transitions(4, among=index, epochs=epochs) for epochs in (None, 3)]
    assert len(next(late[0])) == 4
    rollouts.release()
    for read in (late[0].next, late[1].next, lambda: ring.transitions(4, among=index)):
        with pytest.raises(IndexError, match=r'released.*release="manual"'):
            read()
    assert ring.stats()["delivered"] == 10


def test_a_loader_for_each_iteration_leaves_no_descriptor_or_thread_behind(make_ring):
    ring = make_ring(mode="queue")
    index = play(ring.writer(), range(9))

    def iterate():
        assert len(list(ring.transitions(4, among=index, epochs=2, threads=2, prefetch=1))) == 4
        return len(os.listdir("/proc/self/fd")), len(os.listdir("/proc/self/task"))

    first = iterate()
    for _ in range(20):
        iterate()
    wait_until(lambda: all(np.less_equal(iterate(), first)))  # a joined thread may still be listed


def test_a_pass_is_over_the_steps_held_when_it_was_made_or_reached_min_steps(make_ring):
    ring = make_ring(replay_ratio=0.01)
    assert list(ring.episodes()) == [] and ring.indices().dtype == np.int64
    writer = ring.writer()
    patient = ring.episodes(min_steps=6, timeout=0)
    play(writer, range(4), terminated=True)
    play(writer, range(3))
    early = ring.episodes()
    with pytest.raises(TimeoutError, match="6 steps"):
        next(patient)
    writer.step(2, frame(3), 1.0, True)
    ring.shutdown()
    assert [batch.index.tolist() for batch in early] == [[0, 1, 2]]
    assert [batch.index.tolist() for batch in patient] == [[0, 1, 2], [3, 4, 5]]
    assert list(patient) == [] and ring.stats()["delivered"] == 0


def test_steps_evicted_in_the_middle_of_a_pass_are_skipped(make_ring):
    ring = make_ring(capacity=20)
    writer = ring.writer()
    for _ in range(4):
        play(writer, range(6), terminated=True)
    episodes, epochs = ring.episodes(), ring.transitions(20, epochs=3)
    assert next(episodes).index[0] == 0 and len(next(epochs)) == 20
    play(writer, range(8), terminated=True)
    assert [batch.index[0] for batch in episodes] == [10, 15]
    assert sorted(next(epochs).index) == list(range(7, 20))
    ring.clear()
    with pytest.raises(IndexError, match="evicted"):
        next(epochs)


def test_among_waits_for_a_run_that_can_still_become_whole(make_ring):
    ring = make_ring()
    writer = ring.writer()
    play(writer, range(3))
    loaders = [ring.sequences(2, 3, among=[0], prioritized=p, timeout=0) for p in (False, True)]
    for loader in loaders:
        with pytest.raises(TimeoutError):
            next(loader)
    writer.step(2, frame(3), 1.0, True)
    for loader in loaders:
        assert next(loader).index.tolist() == [[0, 1, 2]] * 2
    for options in ({}, {"prioritized": True}, {"epochs": 1}):
        with pytest.raises(IndexError, match=r"in among.*not whole"):
            next(ring.sequences(2, 3, among=[1, 2], pad=False, **options))


@pytest.mark.parametrize("mode", ["replay", "queue"])
def test_among_stops_waiting_when_its_run_ends_short_with_no_further_step(make_ring, mode):
    ring = make_ring(mode=mode)
    writer = ring.writer()
    play(writer, range(3))
    loader = ring.sequences(2, 3, among=[0], pad=False, timeout=0)
    for _ in range(3):
        with pytest.raises(TimeoutError):
            next(loader)
    writer.close()
    with pytest.raises(IndexError, match="not whole"):
        next(loader)


def loaders_with_min_steps(ring, min_steps):
    options = {"min_steps": min_steps, "timeout": 0}
    return [ring.transitions(1, **options, **own) for own in ({"epochs": 1}, {"among": [0]})]


def test_min_steps_that_the_memory_cannot_hold_is_not_waited_for(make_ring):
    ring = make_ring(pixring.Array((32, 32), "uint8", image=True), memory="1MB")
    noise = np.random.default_rng(0).integers(256, size=(3001, 32, 32), dtype=np.uint8)
    writer = ring.writer()
    writer.add(noise[0], 0, 0.0, noise[1])
    loaders = [*loaders_with_min_steps(ring, 1500), ring.episodes(min_steps=1500, timeout=0)]
    for each in noise:
        writer.step(0, each, 0.0)
    for loader in loaders:
        with pytest.raises(pixring.Full, match="min_steps=1500 is out of reach"):
            next(loader)


def test_min_steps_is_not_waited_for_in_a_queue_that_was_shut_down(make_ring):
    ring = make_ring(mode="queue")
    play(ring.writer(), range(3))
    loaders = loaders_with_min_steps(ring, 5)
    ring.shutdown()
    assert [list(loader) for loader in loaders] == [[], []]


@pytest.mark.parametrize("prioritized", [False, True])
def test_among_draws_each_index_by_its_copies_and_priority(make_ring, prioritized):
    ring = make_ring(capacity=50)
    play(ring.writer(), range(81))
    ring.update_priorities(np.arange(30, 80), np.arange(50) % 4 + 1.0)
    among = np.random.default_rng(0).integers(-1, 80, 90)
    options = {"prioritized": prioritized, "alpha": 1.0, "beta": 1.0, "seed": 2}
    batch = next(ring.transitions(20_000, among=among, fields=["index", "weight"], **options))
    index, copies = np.unique(among[among >= 30], return_counts=True)
    chances = copies * (ring.priorities(index).astype(float) if prioritized else 1)
    drawn, counts = np.unique(batch.index, return_counts=True)
    assert drawn.tolist() == index.tolist()
    assert chisquare(counts, chances / chances.sum() * 20_000).pvalue > 1e-3
    weights = 1 / ring.priorities(batch.index) if prioritized else 1
    np.testing.assert_allclose(batch.weight, weights, rtol=1e-4)


def test_every_order_of_an_epoch_is_as_likely_whatever_the_one_before(make_ring):
    ring = make_ring()
    play(ring.writer(), range(4))
    orders = starts_of(ring.transitions(3, epochs=2400, fields=["index"], seed=3))
    pairs = Counter(map(str, zip(orders[::2], orders[1::2], strict=True)))
    assert len(pairs) == 36 and chisquare(list(pairs.values())).pvalue > 1e-3


@pytest.mark.parametrize(
    ("mode", "options", "error", "words"),
    [
        ("replay", {"among": []}, ValueError, "among is empty"),
        ("replay", {"among": [-1]}, ValueError, "among is empty but for -1"),
        ("replay", {"among": [0, 1]}, IndexError, "among was evicted"),
        ("replay", {"among": [9, 99]}, IndexError, "among: index 99 at position 1"),
        ("replay", {"among": [-2]}, IndexError, "among: index -2"),
        ("replay", {"among": [True]}, TypeError, "among must hold integers"),
        ("replay", {"epochs": 0}, ValueError, "epochs must be at least 1"),
        ("replay", {"epochs": 1, "prioritized": True}, ValueError, "epochs cannot be prioritized"),
        ("replay", {"epochs": 1, "fresh_first": True}, ValueError, "fresh_first"),
        ("queue", {"among": [1], "prioritized": True}, ValueError, "queue has no priorities"),
        ("queue", {}, ValueError, "among or epochs"),
    ],
)
def test_what_has_no_meaning_or_cannot_be_met_is_refused(make_ring, mode, options, error, words):
    ring = make_ring(mode=mode, capacity=8 if mode == "replay" else 20)
    play(ring.writer(), range(13))
    with pytest.raises(error, match=words):
        ring.sequences(2, 2, **options)


def test_a_snapshot_of_version_0_1_can_be_passed_over(tmp_path):
    with pixring.Ring.load(unpack("capacity.snapshot", tmp_path) / "capacity.snapshot") as ring:
        steps = ring.gather(index := ring.indices())
        assert len(index) == len(ring)
        assert_epochs(list(ring.transitions(9, epochs=2)), index.tolist(), 9, 2)
        episodes = [batch.index.tolist() for batch in ring.episodes()]
        assert [each[0] for each in episodes] == index[steps.first].tolist() != []
        assert {each[-1] for each in episodes} <= set(index[steps.last])
