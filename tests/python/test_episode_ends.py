"""By default no read hides an episode's last reward, however short the episode is."""

import numpy as np
import pytest
from support import NUMBER

SUCCESS, FAILURE = 40, 200


def write(writer, length, goal=False):
    """An episode whose only reward, if it reaches the goal, is its last."""
    writer.reset(0)
    ends = [t + 1 == length for t in range(length)]
    return [writer.step(t, t + 1, goal and end, end) for t, end in enumerate(ends)]


@pytest.fixture
def ring(make_ring):
    ring = make_ring(NUMBER)
    with ring.writer() as writer:
        write(writer, FAILURE)
        write(writer, SUCCESS, goal=True)
        write(writer, FAILURE)
    return ring


@pytest.mark.parametrize(
    "options",
    [{}, {"prioritized": True}, {"epochs": 1}, {"n_step": 3}, {"stride": 7}, {"among": range(440)}],
)
def test_an_episode_shorter_than_the_run_is_drawn_whole_and_masked(ring, options):
    batch = next(ring.sequences(4000, 64, seed=0, **options))
    won = batch.reward.any(1)
    assert won.any()
    assert (batch.index[won] == [*range(FAILURE, FAILURE + SUCCESS), *[-1] * 24]).all()
    assert (batch.mask == (batch.index >= 0)).all()
    assert "stride" in options or batch.mask[~won].all()
    assert not next(ring.sequences(4000, 64, pad=False, seed=0, **options)).reward.any()


def test_a_short_run_is_served_fresh(ring):
    batch = next(ring.sequences(7, 64, fresh_first=True, seed=0))
    assert batch.index[:, 0].tolist() == [0, 64, 128, 200, 240, 304, 368]


def test_padding_that_was_not_asked_for_brings_its_mask(ring):
    assert set(next(ring.sequences(2, 64, fields=["reward"]))) == {"reward", "mask"}
    assert set(next(ring.sequences(2, 64, fields=["reward"], pad=False))) == {"reward"}


SHAPES = {"obs": range(4), "action": range(3), "reward": range(3)}
READS = {
    "sequences": lambda ring, **more: ring.sequences(500, 4, **more),
    "stride": lambda ring, **more: ring.sequences(500, 4, stride=3, **more),
    "among": lambda ring, **more: ring.sequences(500, 4, among=ring.indices()[::3], **more),
    "crossing": lambda ring, **more: ring.sequences(500, 4, True, stride=2, **more),
    "arrival": lambda ring, **more: ring.sequences(500, 4, layout="arrival", **more),
    "run offsets": lambda ring, **more: ring.sequences(500, 4, offsets={"obs": [-2, 0]}, **more),
    "horizon": lambda ring, **more: ring.transitions(500, offsets=SHAPES, **more),
    "history": lambda ring, **more: ring.transitions(500, offsets={"obs": [-3, 0]}, **more),
    "n_step": lambda ring, **more: ring.transitions(500, 5, 1, offsets={"action": [4]}, **more),
    "future": lambda ring, **more: ring.transitions(500, 3, 1, future=["obs"], **more),
}


@pytest.mark.parametrize("how", [{}, {"prioritized": True}, {"epochs": 1}], ids=str)
@pytest.mark.parametrize("read", READS)
def test_the_last_reward_of_an_episode_of_any_length_is_drawn(make_ring, read, how):
    for length in range(1, 10):
        ring = make_ring(NUMBER)
        with ring.writer() as writer:
            write(writer, length, goal=True)
        assert next(READS[read](ring, seed=0, timeout=0, **how)).reward.max() == 1, length


def test_offsets_pad_only_an_episode_that_is_too_short_for_them(make_ring):
    ring = make_ring(NUMBER)
    writer = ring.writer()
    write(writer, 6)
    writer.reset(0)
    writer.step(0, 1, 0)
    loader = ring.transitions(300, offsets=SHAPES, seed=0)
    assert set(next(loader).index) == {0, 1, 2, 3}
    writer.step(1, 2, 1, True)
    batch = next(loader)
    assert set(batch.index) == {0, 1, 2, 3, 6}
    assert (batch.padded["reward"] == (batch.index == 6)[:, None] * [0, 0, 1]).all()
    for options in ({"edge": "inside"}, {"fields": ["obs", "action", "index"]}):
        offsets = {"obs": range(4), "action": range(3)}
        assert 6 not in next(ring.transitions(300, offsets=offsets, **options)).index


def test_epochs_of_a_queue_reach_the_end_of_an_episode_whose_start_was_released(make_ring):
    ring = make_ring(NUMBER, mode="queue")
    write(ring.writer(), 7, goal=True)
    with ring.rollouts(1, 5) as loader:
        next(loader)
    assert [batch.index.tolist() for batch in ring.sequences(9, 3, epochs=1)] == [[[5, 6, -1]]]


@pytest.mark.parametrize(
    "options",
    [
        {"offsets": {"action": range(16)}},
        {"offsets": {"action": range(16)}, "n_step": 15},
        {"offsets": {"action": range(16)}, "n_step": [16, 15]},
        {"offsets": {"action": range(16), "reward": range(15)}, "n_step": 16},
        {"offsets": {"obs": [0, 2]}},
        {"offsets": {"next_obs": [1]}, "n_step": 3},
    ],
    ids=str,
)
def test_offsets_that_would_hide_the_last_reward_need_an_edge(ring, options):
    for read in (ring.transitions, lambda rows, **more: ring.sequences(rows, 4, **more)):
        with pytest.raises(ValueError, match=r'never be drawn.*edge="clamp"'):
            read(2, **options)
        for edge in ("inside", "clamp", "zero"):
            read(2, edge=edge, **options)
    ring.gather([0, 1], **options)


def test_offsets_that_hide_no_reward_need_no_edge(ring):
    chunk = {"action": range(16)}
    ring.transitions(2, offsets=chunk, fields=["obs", "action"])
    ring.transitions(2, offsets={"obs": [0, 1], "reward": [-1]})
    ring.transitions(2, [16, 17], offsets=chunk)
    assert next(ring.transitions(4000, 16, 1, offsets=chunk, seed=0)).reward.max() == 1


def test_annealing_n_step_cannot_hide_the_last_reward(ring):
    loader = ring.transitions(2, 10, offsets={"action": range(5)})
    loader.n_step = 5
    with pytest.raises(ValueError, match="never be drawn"):
        loader.n_step = 4
    assert loader.n_step == 5


@pytest.mark.parametrize("edge", ["clamp", "zero"])
def test_a_final_observation_that_is_a_stand_in_counts_as_outside(make_ring, edge):
    ring = make_ring(NUMBER, metadata={"final_obs": "repeated"})
    write(ring.writer(), 3)
    batch = ring.gather(range(3), offsets={"obs": [-1, 0, 1], "next_obs": [0]}, edge=edge)
    np.testing.assert_array_equal(batch.padded["obs"], [[1, 0, 0], [0, 0, 0], [0, 0, 1]])
    assert batch.obs.tolist() == [[0, 0, 1], [0, 1, 2], [1, 2, 3 * (edge == "clamp")]]
    assert batch.next_obs.tolist() == [[1], [2], [3]] and not batch.padded["next_obs"].any()
    inside = ring.transitions(50, offsets={"obs": [0, 1]}, edge="inside", seed=0)
    assert set(next(inside).index) == {0, 1}
