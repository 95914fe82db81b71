"""A read's option has its effect or is refused, and a wait that cannot end says so."""

import os
import signal

import numpy as np
import pytest
from support import NUMBER, frame, play, python, wait_until

import pixring
from pixring import Array

GRID = Array((7, 7, 3), "uint8")


@pytest.fixture
def ring(make_ring):
    ring = make_ring()
    play(ring.writer(), range(101), terminated=True)
    return ring


@pytest.mark.parametrize(
    "option", [{"image_dtype": "float32"}, {"channels_first": True}, {"shift": 1}], ids=str
)
def test_an_image_option_that_would_change_nothing_is_refused(make_ring, option):
    words = rf'{next(iter(option))} would change nothing.*"obs.*image=True'
    with pytest.raises(ValueError, match=words):
        make_ring(GRID).transitions(1, **option)
    mixed = make_ring({"grid": GRID, "camera": Array((16, 16), "uint8"), "state": NUMBER})
    with pytest.raises(ValueError, match=words):
        mixed.gather([], fields=["obs.grid"], **option)
    mixed.gather([], fields=["obs.state", "reward"], **option)


def test_a_small_image_that_is_declared_takes_image_options(make_ring):
    ring = make_ring(Array(GRID.shape, "uint8", image=True))
    obs = ring.gather([], image_dtype="float32", channels_first=True).obs
    assert (obs.shape, obs.dtype) == ((0, 3, 7, 7), np.float32)


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("alpha", lambda ring: ring.transitions(1, alpha=0.7)),
        ("beta", lambda ring: ring.sequences(1, 2, beta=0.5)),
        ("beta", lambda ring: setattr(ring.transitions(1), "beta", 0.5)),
        ("min_steps", lambda ring: ring.gather([0], min_steps=500)),
        ("min_steps", lambda ring: ring.server(4, min_steps=4)),
        ("prefetch", lambda ring: ring.gather([0], prefetch=2)),
        ("shift_each_step", lambda ring: ring.sequences(1, 2, shift_each_step=True)),
    ],
)
def test_an_option_that_would_be_ignored_is_refused(ring, name, read):
    with pytest.raises(ValueError, match=f"{name} has no (effect|meaning)"):
        read(ring)


def test_priorities_can_be_switched_off_with_their_options_left_in(ring):
    loader = ring.transitions(4, prioritized=False, alpha=0.7, beta=0.5)
    loader.beta = 1
    assert next(loader).weight.tolist() == [1] * 4


def test_an_option_that_cannot_change_cannot_be_set(ring):
    with pytest.raises(AttributeError, match="alpha"):
        ring.transitions(4, prioritized=True).alpha = 0.7


def test_epochs_among_some_steps_wait_for_min_steps(ring):
    loader = ring.transitions(4, among=[0], epochs=1, min_steps=101, timeout=0)
    with pytest.raises(TimeoutError):
        next(loader)
    play(ring.writer(), range(2))
    assert [batch.index.tolist() for batch in loader] == [[0]]


@pytest.mark.parametrize("huge", [range(10**9), range(10**30), [range(10**6)] * 10**6])
@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("offsets", lambda ring, huge: ring.transitions(1, offsets={"action": huge})),
        ("among", lambda ring, huge: ring.transitions(1, among=huge)),
        ("index", lambda ring, huge: ring.gather(huge)),
        ("n_step", lambda ring, huge: ring.transitions(1, [huge])),
        ("normalize", lambda ring, huge: ring.transitions(1, normalize=(huge, 1))),
    ],
)
def test_a_huge_argument_is_refused_before_it_is_made(ring, name, read, huge):
    for value in (huge, np.broadcast_to(0, (10**6, 10**6))):
        with pytest.raises(ValueError, match=f"{name}.* past the limit of"):
            read(ring, value)


def test_a_batch_that_no_memory_could_hold_is_refused_at_once(make_ring):
    ring = make_ring(Array((2048, 2048), "uint8"), capacity=2, streams=1)
    for read in (ring.transitions, lambda rows: ring.gather(np.zeros(rows, int))):
        with pytest.raises(ValueError, match=r"past the limit.*batch_size"):
            read(1 << 24)


def test_a_number_that_numpy_cannot_cast_names_its_option(ring):
    for mean in (1e300, 10**400):
        with pytest.raises(ValueError, match="normalize"):
            ring.transitions(1, normalize=(mean, 1))


def test_running_out_of_memory_names_the_largest_field(ring, monkeypatch):
    def fail(*_):
        raise MemoryError

    monkeypatch.setattr("pixring.read._arrays.Maker.allocate", fail)
    with pytest.raises(MemoryError, match="largest field is obs"):
        ring.gather([0])


def test_each_step_can_have_its_own_shift(make_ring):
    ring, dot = make_ring(), frame(0)
    dot[8, 8] = 255
    for _ in range(3):
        ring.writer().add(dot, 0, 0, dot, terminated=True)
    writer = ring.writer()
    writer.reset(dot)
    for _ in range(4):
        writer.step(0, dot, 0)
    options = {"shift": 2, "seed": 0, "among": [3], "fields": ["obs"]}
    for each_step in (False, True):
        for loader in (
            ring.transitions(400, offsets={"obs": range(3)}, shift_each_step=each_step, **options),
            ring.sequences(400, 3, shift_each_step=each_step, **options),
        ):
            places = next(loader).obs.reshape(400, 3, -1).argmax(2)
            assert [len(set(column)) for column in places.T] == [25] * 3
            same = (places[:, 1:] == places[:, :-1]).mean()
            assert same == pytest.approx(1 / 25 if each_step else 1, abs=0.03)


def test_every_rank_draws_its_own_samples_but_gathers_alike(make_ring, monkeypatch):
    ring = make_ring()
    writer, rng = ring.writer(), np.random.default_rng(0)
    for _ in range(100):
        writer.add(rng.integers(9, size=(16, 16)), 0, 0, frame(0), terminated=True)

    def read(rank):
        monkeypatch.setenv("RANK", rank)
        drawn = next(ring.transitions(64, seed=0)).index
        return drawn.tobytes(), ring.gather(range(9), shift=2, seed=0).obs.tobytes()

    drawn, gathered = zip(*map(read, ["", "0", "1", "2", "1"]), strict=True)
    assert drawn[0] == drawn[1] and drawn[2] == drawn[4] and len(set(drawn)) == 3
    assert len(set(gathered)) == 1


@pytest.mark.parametrize("prefetch", [0, 2])
def test_epochs_stop_under_a_replay_ratio(make_ring, prefetch):
    ring = make_ring(replay_ratio=1)
    with ring.writer() as writer:
        play(writer, range(65))
    loader = ring.transitions(64, epochs=2, prefetch=prefetch, timeout=1)
    assert [len(batch) for batch in loader] == [64, 64]


@pytest.mark.parametrize("prefetch", [0, 2])
def test_a_look_at_a_queue_does_not_wait_for_steps_that_cannot_come(make_ring, prefetch):
    ring = make_ring(mode="queue", capacity=20)
    writer = ring.writer()
    index = play(writer, range(20))
    loader = ring.sequences(2, 8, among=index[-3:], prefetch=prefetch, timeout=0.2)
    with pytest.raises(TimeoutError):
        next(loader)
    writer.step(0, frame(0), 0)
    with pytest.raises(pixring.Full, match="capacity=28"):
        next(loader)
    with ring.rollouts(1, 4) as consumer:
        next(consumer)
    ring.shutdown()
    assert list(loader) == []


# Priorities


def add(writer, steps, **priority):
    return [writer.add(0, 0, 0, 0, **priority) for _ in range(steps)]


@pytest.mark.parametrize("by", ["writers", "updates"])
def test_a_priority_that_was_evicted_is_not_given_to_new_steps(make_ring, by):
    ring = make_ring(NUMBER, capacity=100)
    writer = ring.writer()
    add(writer, 1, priority=1e6)
    assert ring.priorities(add(writer, 1)) == 1e6
    if by == "writers":
        add(writer, 150, priority=0.01)
    else:
        add(writer, 150)
        ring.update_priorities(ring.indices(), 0.01)
    assert ring.priorities(add(writer, 1)) == np.float32(0.01)


def test_the_largest_priority_lasts_until_it_is_replaced(make_ring):
    ring = make_ring(NUMBER)
    writer = ring.writer()
    add(writer, 1, priority=1e6)
    add(writer, 1, priority=3)
    add(writer, 900, priority=1)
    assert (ring.priorities(add(writer, 9)) == 1e6).all()
    ring.update_priorities([0], 2)
    assert ring.priorities(add(writer, 1)) == 3


def test_steps_that_were_never_updated_keep_the_largest_priority_at_1(make_ring):
    ring = make_ring(NUMBER)
    writer = ring.writer()
    ring.update_priorities(add(writer, 100)[:50], 0.01)
    assert ring.priorities(add(writer, 1)) == 1
    for index in range(50, 101):
        ring.update_priorities(index, 0.01)
    assert ring.priorities(add(writer, 1)) == np.float32(0.01)


@pytest.mark.parametrize("spike", [1, 1e6])
def test_new_steps_do_not_pass_a_priority_on_for_ever(make_ring, spike):
    ring = make_ring(NUMBER, capacity=200)
    writer = ring.writer()
    add(writer, 1, priority=spike)
    loader = ring.transitions(8, prioritized=True, seed=0)
    for _ in range(300):
        drawn = next(loader).index
        newest = add(writer, 2)
        ring.update_priorities(drawn, 0.01)
    assert (ring.priorities(newest) == np.float32(0.01)).all()


UPDATE = """
import sys, numpy, pixring
index = numpy.ones(1 << 22, numpy.int64)
pixring.Ring.open(sys.argv[1]).update_priorities(index, 1e9)
"""


def test_priorities_from_an_updater_that_is_killed_reach_an_open_loader(ring):
    loader = ring.transitions(64, prioritized=True, alpha=1, fields=["index"])
    next(loader)
    with python(UPDATE, ring.name) as updater:
        wait_until(lambda: ring.priorities([1]) > 1)
        os.kill(updater.pid, signal.SIGKILL)
    wait_until(lambda: (next(loader).index == 1).all())


def test_gather_follows_options_that_changed_or_only_look_equal(ring):
    fields = ["obs"]
    assert list(ring.gather([0], fields=fields)) == ["obs"]
    fields[0] = "reward"
    assert list(ring.gather([0], fields=fields)) == ["reward"]
    assert ring.gather([0], length=1).obs.shape[:2] == (1, 1)
    with pytest.raises(TypeError, match="length"):
        ring.gather([0], length=True)
