"""Small cases with known answers. Each is a kind of fault that other data paths have had."""

import numpy as np
import pytest
from support import frame, numbers, play

from pixring import Array


def test_truncated_step_keeps_its_final_frame(make_ring):
    ring = make_ring()
    writer = ring.writer()
    index = play(writer, [1, 2, 3], truncated=True)
    writer.reset(frame(9))
    step = ring.gather(index[1], gamma=0.9)
    assert (numbers(step.obs), numbers(step.next_obs)) == (2, 3)
    assert (step.terminated, step.truncated, step.last) == (False, True, True)
    assert step.discount == np.float32(0.9)


def test_termination_wins_over_truncation(make_ring):
    ring = make_ring()
    step = ring.gather(play(ring.writer(), [1, 2, 3], terminated=True, truncated=True)[1])
    assert (step.terminated, step.truncated, step.discount) == (True, True, 0)


@pytest.mark.parametrize("autoreset", ["next_step", "same_step", "disabled"])
def test_autoreset_never_joins_two_episodes(make_ring, autoreset):
    ring = make_ring()
    writer = ring.vector_writer(1, autoreset)

    def step(number, ends=False, info=None):
        return writer.step([0], [frame(number)], [0.0], [ends], [False], info).tolist()

    writer.reset([frame(0)])
    assert step(1) == [0]
    if autoreset == "same_step":
        assert step(10, True, {"final_obs": [frame(2)]}) == [1]
    else:
        assert step(2, True) == [1]
    if autoreset == "next_step":
        assert step(10) == [-1]
    if autoreset == "disabled":
        writer.reset([frame(10)], mask=[True])
    assert step(11) == [2]
    batch = ring.gather(range(len(ring)))
    assert (numbers(batch.obs), numbers(batch.next_obs)) == ([0, 1, 10], [1, 2, 11])


def test_reset_in_mid_episode_invents_no_flag(make_ring):
    ring = make_ring()
    writer = ring.writer()
    batch = ring.gather(play(writer, [1, 2]) + play(writer, [7, 8]), n_step=3)
    assert (numbers(batch.obs), numbers(batch.next_obs)) == ([1, 7], [2, 8])
    assert not batch.terminated.any() and not batch.truncated.any()
    assert (batch.first.tolist(), batch.last.tolist()) == ([True, True], [True, False])


def test_rollouts_end_with_the_observation_after_them(make_ring):
    ring = make_ring(mode="queue")
    play(ring.writer(), range(9))
    loader = ring.rollouts(1, 4)
    first, second = next(loader), next(loader)
    assert (numbers(first.obs), numbers(first.last_obs)) == ([[0, 1, 2, 3]], [4])
    assert (numbers(second.obs), numbers(second.last_obs)) == ([[4, 5, 6, 7]], [8])


def test_sequences_stay_inside_what_is_held(make_ring):
    ring = make_ring(capacity=10)
    writer = ring.writer()
    play(writer, range(10), terminated=True)
    play(writer, range(20, 30), terminated=True)
    runs = {tuple(run) for run in numbers(next(ring.sequences(300, 4, seed=0)).obs)}
    assert runs == {tuple(range(start, start + 4)) for start in range(20, 26)}


@pytest.mark.parametrize("codec", ["raw", "delta", "zstd"])
@pytest.mark.parametrize(
    "stacks",
    [([5, 5, 5, 5], [5, 5, 5, 6]), ([0, 0, 0, 5], [0, 0, 5, 6]), ([1, 2, 3, 4], [9, 8, 7, 6])],
)
def test_stacks_read_back_as_given(make_ring, codec, stacks):
    ring = make_ring(Array((4, 16, 16), "uint8"), frame_stack=4, codec=codec)
    writer = ring.writer()
    writer.reset([frame(number) for number in stacks[0]])
    step = ring.gather(writer.step(0, [frame(number) for number in stacks[1]], 0))
    assert (numbers(step.obs), numbers(step.next_obs)) == stacks


def test_n_step_return_stops_at_truncation(make_ring):
    ring = make_ring()
    writer = ring.writer()
    writer.reset(frame(1))
    writer.step(0, frame(2), 1)
    writer.step(0, frame(3), 2, truncated=True)
    writer.reset(frame(9))
    writer.step(0, frame(10), 100)
    step = ring.gather(0, n_step=3, gamma=0.5)
    assert (step.reward, step.discount, numbers(step.next_obs)) == (2, 0.25, 3)


def test_priorities_of_evicted_steps_are_ignored_and_counted(make_ring):
    ring = make_ring(capacity=4)
    writer = ring.writer()
    play(writer, range(5))
    old = next(ring.transitions(3, prioritized=True)).index
    new = play(writer, range(5))
    ring.update_priorities(old, [50, 60, 70])
    assert ring.priorities(new).tolist() == [1, 1, 1, 1]
    assert ring.stats()["stale_updates"] == 3


@pytest.mark.parametrize("bad", [np.nan, np.inf, -1, 1e300])
def test_a_bad_priority_is_named_and_changes_nothing(make_ring, bad):
    ring = make_ring()
    index = play(ring.writer(), range(3))
    with pytest.raises(ValueError, match=r"(position |\[)1\b"):
        ring.update_priorities(index, [5, bad])
    assert ring.priorities(index).tolist() == [1, 1]


def test_zero_priorities_sample_uniformly_with_finite_weights(make_ring):
    ring = make_ring()
    ring.update_priorities(play(ring.writer(), range(5)), 0)
    batch = next(ring.transitions(4000, prioritized=True, seed=0))
    assert np.bincount(batch.index) == pytest.approx([1000] * 4, rel=0.1)
    assert (batch.weight == 1).all()


def test_large_integers_are_exact_and_lossy_values_refused(make_ring):
    ring = make_ring({"image": Array((16, 16), "uint8"), "id": Array((), "int64")})
    writer = ring.writer()
    writer.reset({"image": frame(1), "id": 2**53 + 1})
    for lossy in (0.5, 300):
        with pytest.raises(ValueError, match=rf"obs\.image.*{lossy}"):
            writer.step(0, {"image": np.full((16, 16), lossy), "id": 0}, 0)
    step = ring.gather(writer.step(0, {"image": frame(2), "id": np.uint64(2**53 + 3)}, 0))
    assert (step.obs["id"].item(), step.next_obs["id"].item()) == (2**53 + 1, 2**53 + 3)
    assert len(ring) == 1


def test_any_strides_read_back_equal(make_ring):
    ring = make_ring()
    writer = ring.writer()
    image = np.arange(256, dtype=np.uint8).reshape(16, 16)
    views = [image[::-1], image[:, ::-1], image.T, np.broadcast_to(image[3], (16, 16))]
    writer.reset(image)
    index = [writer.step(0, view, 0) for view in views]
    np.testing.assert_array_equal(ring.gather(index).next_obs, views)


def test_dict_keys_are_matched_and_refused_by_name(make_ring):
    ring = make_ring({"a": Array((), "int32"), "b": Array((), "int32")})
    writer = ring.writer()
    writer.reset({"b": 2, "a": 1})
    with pytest.raises(ValueError, match="lacks the key 'b'"):
        writer.step(0, {"a": 3}, 0)
    assert ring.gather(writer.step(0, {"a": 3, "b": 4}, 0)).obs == {"a": 1, "b": 2}


def test_a_scalar_fills_a_field_of_one_element(make_ring):
    ring = make_ring(Array((1,), "float32"))
    writer = ring.writer()
    writer.reset(3.0)
    batch = ring.gather([writer.step(np.array([7]), np.float16(4), 0)])
    assert (batch.obs.tolist(), batch.next_obs.tolist()) == ([[3.0]], [[4.0]])
    assert batch.action.tolist() == [7]


def test_an_array_changed_in_place_is_stored_each_time(make_ring):
    ring = make_ring()
    writer = ring.writer()
    image = frame(1)
    writer.reset(image)
    for _ in range(2):
        image += 1
        writer.step(0, image, 0)
    assert numbers(ring.gather([0, 1]).next_obs) == [2, 3]


def test_held_batches_outlast_their_staging(make_ring):
    ring = make_ring()
    play(ring.writer(), range(200))
    with ring.transitions(256, prefetch=1) as loader:
        batches = [next(loader) for _ in range(12)]
    ring.close()
    for batch in batches:
        assert numbers(batch.obs) == batch.index.tolist() == batch.action.tolist()


def test_a_queue_in_which_no_batch_can_form_is_refused(make_ring):
    ring = make_ring(mode="queue", capacity=100)
    with pytest.raises(ValueError, match="128"):
        ring.rollouts(4, 32)


def test_a_read_that_waits_for_more_than_the_capacity_is_refused(make_ring):
    ring = make_ring(capacity=100, replay_ratio=4)
    with pytest.raises(ValueError, match="101"):
        ring.transitions(8, min_steps=101)
    with pytest.raises(ValueError, match="101"):
        ring.sequences(8, 101)


def test_samples_come_from_the_only_stream_with_steps(make_ring):
    ring = make_ring()
    writers = [ring.writer() for _ in range(4)]
    play(writers[3], range(6))
    assert set(next(ring.transitions(64)).stream) == {writers[3].stream}
    assert set(next(ring.sequences(64, 3)).stream.ravel()) == {writers[3].stream}
