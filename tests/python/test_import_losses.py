"""An import refuses what it could take only by changing values or by evicting steps."""

import contextlib
import functools
import itertools

import h5py
import numpy as np
import pytest
from datasets_support import refused

import pixring
from pixring.datasets import from_episodes


def noise(steps):
    frames = np.random.default_rng(steps).integers(256, size=(steps + 1, 32, 32, 3), dtype=np.uint8)
    return {"obs": frames, "action": np.arange(steps)}


@pytest.mark.parametrize("streams", [1, 16])
@pytest.mark.parametrize("steps", [7, 300])
@pytest.mark.parametrize("sizes", [{"memory": "4MiB"}, {"memory": "7MiB", "capacity": 5000}])
def test_an_import_that_runs_short_of_memory_evicts_nothing(sizes, steps, streams):
    with from_episodes([noise(2)], **sizes) as ring:
        writers = [ring.writer() for _ in range(streams)]
        for writer in writers:
            writer.add(noise(1)["obs"][0], 0, 0.0, noise(1)["obs"][1], terminated=True)
        for writer in writers:
            writer.close()
        with pytest.raises(pixring.Full, match=f"no room for {steps} more steps: they need about"):
            from_episodes(iter([noise(steps)] * 1000), into=ring)
        stats = ring.stats()
        assert stats["steps"] == stats["written"] and (len(ring) - 2 - streams) % steps == 0
        assert stats["bytes_used"] + steps * 4096 > 0.7 * stats["bytes_limit"]


@pytest.mark.parametrize("held", [0, 1000])
@pytest.mark.parametrize("options", [{}, {"codec": "zstd"}, {"quality": 100}, {"max_error": 1}])
def test_an_episode_that_compresses_worse_than_those_held_evicts_nothing(options, held):
    still = {"obs": np.zeros((1001, 32, 32, 3), np.uint8), "action": np.arange(1000)}
    with from_episodes([still], memory="4MiB", **options) as ring:
        if not held:
            ring.clear()
        with pytest.raises(pixring.Full, match="no room for 2000 more steps: they need about"):
            from_episodes([noise(2000)], into=ring)
        assert len(ring) == held and ring.stats()["written"] == 1000
        assert len(from_episodes([noise(500)], into=ring)) == held + 500


@pytest.mark.parametrize(
    ("side", "latent", "writers", "sizes"),
    [
        (32, 0, 16, {"memory": "4MiB"}),
        (32, 0, 64, {"memory": "16MiB", "streams": 64}),
        (84, 0, 0, {"memory": "4MiB"}),
        (256, 0, 0, {"memory": "16MiB"}),
        (2, 64, 0, {"memory": "8MiB"}),
        (2, 64, 0, {"memory": "8MiB", "capacity": 10**6}),
        (32, 1024, 4, {"memory": "32MiB"}),
    ],
)
@pytest.mark.filterwarnings("ignore:ring .* ran out of memory")
def test_imports_fill_a_ring_nearly_as_far_as_a_writer_does(side, latent, writers, sizes):
    frames = np.random.default_rng(0).integers(256, size=(6, side, side, 3), dtype=np.uint8)
    extras = {"latent": pixring.Array((latent,), "float32")} if latent else {}
    episode = {"obs": frames, "action": np.arange(5)} | {k: np.ones((5, latent)) for k in extras}
    spaces = pixring.Array(frames.shape[1:], "uint8"), pixring.Array((), "int64")
    with pixring.Ring(*spaces, extras=extras, mutable=[*extras], **sizes) as ring:
        opened = [ring.writer() for _ in range(writers)]
        for writer in opened:
            writer.add(frames[0], 0, 0.0, frames[1], terminated=True)
        for writer in opened:
            writer.close()
        with pytest.raises(pixring.Full, match="no room for 5 more steps"):
            from_episodes(itertools.repeat(episode), into=ring)
        imported = len(ring)
        assert imported == ring.stats()["written"]
        with ring.writer() as writer:
            for index in range(imported, imported + imported // 10 + 10):
                writer.add(frames[index % 5], 0, 0.0, frames[index % 5 + 1])
        assert len(ring) < ring.stats()["written"]


@pytest.mark.parametrize("seed", range(20))
def test_what_a_writer_learnt_from_earlier_frames_costs_no_step(seed):
    """After noise, a codec goes on without a key for a while, though the frames now stand still."""
    random = np.random.default_rng(seed)

    def episodes():
        for steps in random.integers(1, 60, 1000):
            frames = random.integers(256, size=(steps + 1, 84, 84), dtype=np.uint8)
            frames[random.choice([1, steps + 1]) :] = frames[0]
            yield {"obs": frames, "action": np.arange(steps)}

    spaces = pixring.Array((84, 84), "uint8"), pixring.Array((), "int64")
    with pixring.Ring(*spaces, memory=1_400_000) as ring:
        for _ in range(20):
            with pytest.raises(pixring.Full, match="no room"):
                from_episodes(episodes(), into=ring)
        assert len(ring) == ring.stats()["written"]


def put(writer, steps):
    frames = noise(steps)["obs"]
    writer.reset(frames[0])
    for frame in frames[1:]:
        writer.step(0, frame, 0.0)


def lost_to_an_import(ring, steps):
    oldest = ring.indices()[0]
    with contextlib.suppress(pixring.Full):
        from_episodes([noise(steps)], into=ring)
    return ring.indices()[0] - oldest


@pytest.fixture
def ring_of(make_ring):
    spaces = pixring.Array((32, 32, 3), "uint8"), pixring.Array((), "int64")
    return functools.partial(make_ring, *spaces)


def test_an_import_takes_blocks_that_became_free_after_the_ring_wrapped(ring_of):
    ring = ring_of(memory="16MiB")
    busy, *idle = writers = [ring.writer() for _ in range(8)]
    for writer in idle:
        put(writer, 2)
    put(busy, 7000)
    for writer in writers:
        writer.close()
    held = len(ring)
    assert lost_to_an_import(ring, 5) == 0 and len(ring) == held + 5


@pytest.mark.parametrize("steps", range(210, 250, 5))
def test_an_import_beside_an_idle_writer_evicts_nothing(ring_of, steps):
    ring = ring_of(memory="1MiB", streams=1)
    with ring.writer() as writer:
        put(writer, 5)
        assert lost_to_an_import(ring, steps) == 0


def test_a_nearly_full_block_that_was_cleared_is_not_counted_as_room(ring_of):
    ring = ring_of(memory="1MiB", streams=1)
    with ring.writer() as first, ring.writer() as second:
        put(first, 258)
        first.close()
        ring.clear()
        put(second, 215)
    assert lost_to_an_import(ring, 5) == 0


def test_episodes_that_need_a_trial_still_share_blocks():
    still = {"obs": np.zeros((21, 128, 128, 3), np.uint8), "action": np.arange(20)}
    with from_episodes([still], memory="3MiB", codec="zstd") as ring:
        count = 2 * ring.stats()["blocks"]
        assert len(from_episodes([still] * count, into=ring)) == 20 * (count + 1)


def test_an_episode_that_fits_only_compressed_is_appended():
    still = {"obs": np.zeros((2001, 32, 32, 3), np.uint8), "action": np.zeros(2000)}
    with from_episodes([{key: rows[1950:] for key, rows in still.items()}], memory="2MiB") as ring:
        assert len(from_episodes([still], into=ring)) == 2050


def step(**parts):
    return {"obs": np.zeros((2, 16, 16), np.float32), "action": np.float32([1])} | parts


@pytest.mark.parametrize(
    ("first", "second", "words"),
    [
        (step(), step(action=[1700000000.5]), "action is float64, and float32 .* be rounded"),
        (step(), step(obs=np.ones((2, 16, 16), np.uint8)), "obs is uint8, and .* another scale"),
        (step(reward=[1]), step(), r"it lacks \['reward'\]"),
        (step(), step(reward=[1]), r"it has \['reward'\]"),
    ],
)
def test_the_first_episode_does_not_change_what_a_later_one_means(first, second, words):
    with refused(ValueError, f"^episode 1: {words}") as options:
        from_episodes([first, second], **options)


def test_another_dtype_is_taken_if_it_is_exact_or_the_ring_was_given():
    with from_episodes([step(), step(action=[0.5]), step(action=[3])], capacity=9) as ring:
        from_episodes([step(), step(action=[0.1])], into=ring)
        assert ring.gather(ring.indices()).action.tolist() == [1, 0.5, 3, 1, np.float32(0.1)]


@pytest.mark.parametrize("shape", [(32, 32), (32, 32, 1), (1, 32, 32)])
def test_resize_does_not_blend_a_mask_unasked(shape):
    mask = 7 * np.random.default_rng(0).integers(2, size=(2, *shape), dtype=np.uint8)
    obs = {"image": noise(1)["obs"], "ids": mask}
    with refused(ValueError, "obs.ids may be a mask") as options:
        from_episodes([step(obs=obs)], resize=(16, 16), **options)
    given = step(obs=obs | {"ids": mask.astype(np.int16)})
    with from_episodes([given], resize=dict.fromkeys(obs, (16, 16))) as ring:
        assert np.unique(ring.gather([0]).obs["ids"]).tolist() == [0, 7]


@pytest.mark.parametrize("shape", [(32, 32), (32, 32, 3)])
@pytest.mark.parametrize("name", ["mask", "segMask", "semseg", "segmentation.top", "labelmap"])
def test_resize_keeps_the_labels_of_a_picture_that_is_named_a_mask(name, shape):
    mask = 7 * np.random.default_rng(0).integers(2, size=(2, *shape), dtype=np.uint8)
    both = {name: mask, "masked": np.broadcast_to(mask.reshape(2, 32, 32, -1), (2, 32, 32, 3))}
    for obs, resize in [({name: mask}, (16, 16)), (both, {name: (16, 16)}), (both, (16, 16))]:
        with from_episodes([step(obs=obs)], resize=resize) as ring:
            resized = ring.gather([0]).obs
        assert np.array_equal(resized[name][0], mask[0, 1::2, 1::2])
    assert len(np.unique(resized["masked"])) > 2


def test_depth_and_masks_beside_a_picture_need_no_dict_but_a_table_does():
    ids = 7 * np.random.default_rng(0).integers(2, size=(2, 32, 32), dtype=np.uint8)
    obs = {"rgb": noise(1)["obs"], "depth": ids.astype(np.uint16), "masks": (ids, ids > 0)}
    with from_episodes([step(obs=obs)], resize=(16, 16)) as ring:
        resized = ring.gather([0]).obs
    for each in (resized["depth"], resized["masks"][0], 7 * resized["masks"][1]):
        assert np.array_equal(each[0], ids[0, 1::2, 1::2])
    with refused(ValueError, "obs.action_mask may be a table") as options:
        from_episodes([step(obs=obs | {"action_mask": ids[:, :20]})], resize=(16, 16), **options)


def test_a_stand_in_that_the_ring_will_not_pad_is_reported():
    short = step(obs=np.zeros((1, 16, 16), np.float32))
    with (
        from_episodes([step()], capacity=9) as ring,
        pytest.warns(RuntimeWarning, match="stands in"),
    ):
        from_episodes([short], into=ring)
    with from_episodes([step()], capacity=9, metadata={"final_obs": "repeated"}) as ring:
        from_episodes([short], into=ring)
        batch = ring.gather([1], offsets={"obs": [0, 1]}, edge="clamp")
        assert batch.padded["obs"].tolist() == [[False, True]]


def test_an_hdf5_group_may_hold_text_of_either_kind(tmp_path):
    with h5py.File(tmp_path / "demo.hdf5", "w") as file:
        file.update(step(fixed=np.array(["é".encode()]), free=["007"]))
        with from_episodes([file]) as ring:
            batch = ring.gather([0])
    assert (batch.fixed.tolist(), batch.free.tolist()) == (["é"], ["007"])


def test_a_file_that_was_closed_too_soon_is_named_as_the_cause(tmp_path):
    with h5py.File(tmp_path / "demo.hdf5", "w") as file:
        file.update({"obs/state": np.zeros((2, 3)), "action": [1]})
        episodes = [file, step(obs=file["obs"]), step(action=file["action"])]
    for episode in episodes:
        with refused(ValueError, "^episode 0 cannot be read .* keep that open") as options:
            from_episodes([episode], **options)


def test_another_formats_name_for_terminated_is_no_silent_extra():
    with pytest.raises(ValueError, match="has 'dones' but no 'terminated'"):
        from_episodes([step(dones=[1])])
    with from_episodes([step(dones=[1], terminated=[0])]) as ring:
        assert ring.gather([0]).dones == 1
