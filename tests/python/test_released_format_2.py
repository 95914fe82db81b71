"""Snapshots and kept rings with all that format 2 added open whole."""

import numpy as np
import pytest
from released_support import archives

import pixring

# isort: split
import make_format_2 as made
import make_large_2 as large

GOLDEN = archives.GOLDEN.parents[1] / "v2/python"
OLDEST = {"replay": made.STEPS - made.CAPACITY, "queue": made.RELEASED}


@pytest.mark.parametrize("kind", ["snapshot", "ring"])
@pytest.mark.parametrize("case", made.CASES)
def test_every_value_is_there(case, kind, tmp_path):
    path = archives.unpack(GOLDEN / f"{case}.tar.gz", tmp_path) / f"{case}.{kind}"
    with archives.placed(path) as open_ring, open_ring() as ring:
        index = np.arange(OLDEST[case], made.STEPS)
        np.testing.assert_array_equal(ring.indices(), index)
        batch = ring.gather(index, offsets={"action": [-1, 0]}, edge="zero")
        assert (ring.metadata, ring.replay_ratio) == (made.METADATA, {"replay": 1000}.get(case))
        assert set(ring.mutable) == {"latent", "reward"}
        assert ring.stats()["fields"]["obs.camera"]["encoding"] == "packed"
    for part, later in ((batch.obs, 0), (batch.next_obs, 1)):
        written = [made.observation(time + later) for time in made.time_of(index)]
        for key, bound in made.MAX_ERROR.items():
            errors = part[key].astype(int) - np.stack([each[key] for each in written])
            assert np.abs(errors).max() == bound, key
    position = index % made.EPISODE
    assert batch.action[:, 1].tolist() == index.tolist()
    assert batch.padded["action"][1:, 0].tolist() == (position[1:] == 0).tolist()
    assert batch.terminated.tolist() == (position == made.EPISODE - 1).tolist()
    assert batch.stream.tolist() == (index // made.STREAM_STEPS).tolist()
    np.testing.assert_array_equal(batch.reward, made.reward(index))
    np.testing.assert_array_equal(batch.latent.astype("f4"), made.latent(index))


@pytest.mark.parametrize("kind", ["snapshot", "ring"])
def test_large_packed_frames_without_bands_decode_and_take_more(kind, tmp_path):
    path = archives.unpack(GOLDEN / "large.tar.gz", tmp_path) / f"large.{kind}"
    frames = np.stack([large.frame(time) for time in range(large.STEPS + 2)])
    with archives.placed(path) as open_ring, open_ring() as ring:
        with ring.writer() as writer:
            writer.add(frames[-2], 0, 0.0, frames[-1], False)
        assert ring.stats()["fields"]["obs"]["encoding"] == "packed"
        np.testing.assert_array_equal(ring.gather(ring.indices()).next_obs, frames[1:])
        ring.save(tmp_path / "again")
    with pixring.Ring.load(tmp_path / "again", capacity=99) as in_bands:
        np.testing.assert_array_equal(in_bands.gather(in_bands.indices()).obs, frames[:-1])
