"""Lossy frames: they change once, when they are written."""

import numpy as np
import pytest
from codecs_support import figures, film, read, relay, write
from support import unique_name

import pixring
from pixring import Array

SHAPES = [(33, 47), (40, 36, 3), (3, 20, 64), (1, 64, 128), (130, 129, 1), (9, 30, 3), (17, 700, 3)]


def psnr(stored, written):
    return 10 * np.log10(255**2 / np.mean((stored - written.astype(float)) ** 2))


@pytest.mark.parametrize("codec", ["auto", "zstd"])
@pytest.mark.parametrize("shape", SHAPES)
def test_images_of_any_shape_are_small_and_faithful(make_ring, shape, codec):
    frames, space = film(shape), Array(shape, "uint8", image=True)
    ring = write(make_ring(space, quality=90, codec=codec, streams=1), frames)
    exact = write(make_ring(space, codec=codec, streams=1), frames)
    assert 38 < psnr(read(ring, threads=2), frames[1:]) < 50
    assert figures(ring)["bytes_per_step"] < 0.6 * figures(exact)["bytes_per_step"]
    assert (figures(ring)["encoding"], figures(ring)["quality"]) == ("lossy", 90)
    assert (ring.stats()["quality"], exact.stats()["quality"]) == (90, None)


@pytest.mark.parametrize("quality", [10, 50, 75, 90, 95])
@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_a_photograph_is_as_faithful_as_a_jpeg(make_ring, tmp_path, mode, quality):
    from matplotlib import cbook
    from PIL import Image

    photograph = Image.open(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False))
    picture = photograph.convert(mode).resize((150, 176))
    picture.save(tmp_path / "peer.jpg", quality=quality)
    frame = np.array(picture)
    ring = write(make_ring(Array(frame.shape, "uint8"), quality=quality), [frame] * 2)
    theirs = psnr(np.array(Image.open(tmp_path / "peer.jpg")), frame)
    assert psnr(read(ring)[0], frame) > theirs - 0.5


def test_every_cpu_level_stores_and_reads_the_same_bytes(make_ring, monkeypatch):
    frames, seen = film((72, 100, 3)), []
    for level in ("portable", "avx2", "avx512"):
        monkeypatch.setenv("PIXRING_SIMD", level)
        seen.append(read(write(make_ring(Array(frames.shape[1:], "uint8"), quality=80), frames)))
    assert all(np.array_equal(each, seen[0]) for each in seen)


def test_a_misspelt_cpu_level_is_refused(make_ring, monkeypatch):
    ring = write(make_ring(Array((40, 64, 3), "uint8")), film((40, 64, 3)))
    for level in ("", "auto", "AVX2"):
        monkeypatch.setenv("PIXRING_SIMD", level)
        assert len(next(ring.transitions(2))) == 2
    monkeypatch.setenv("PIXRING_SIMD", "avx-2")
    for opens in (ring.writer, lambda: ring.transitions(2)):
        with pytest.raises(ValueError, match=r'PIXRING_SIMD is "avx-2". Set it to auto, avx512'):
            opens()


def test_moves_and_casts_apply_to_the_stored_frame(make_ring):
    ring = write(make_ring(Array((40, 64, 3), "uint8"), quality=70), film((40, 64, 3)))
    floats = read(ring, channels_first=True, image_dtype="float32")
    np.testing.assert_array_equal(floats, read(ring).transpose(0, 3, 1, 2) / np.float32(255))


@pytest.mark.parametrize("shape", [(32, 32), (2, 5, 3), (1, 1)])
def test_a_frame_that_would_grow_is_stored_as_it_is(make_ring, shape):
    frames = np.random.default_rng(0).integers(256, size=(9, *shape), dtype="uint8")
    ring = write(make_ring(Array(shape, "uint8", image=True), quality=100), frames)
    np.testing.assert_array_equal(read(ring), frames[1:])
    assert figures(ring)["encoding"] == "raw"


def random_episodes(rng, shape, stack, axis):
    """Still, moving and noisy stretches, so that keys come and go, and some frames stay raw."""
    frames = film(shape, count=150, seed=int(rng.integers(99)))
    for at in rng.integers(140, size=8):
        noise = rng.integers(256, size=shape, dtype="uint8")
        kept = rng.choice([0, 0.1, 0.2, 0.3, 1])
        frames[at : at + rng.integers(1, 9)] = np.where(rng.random(shape) < kept, frames[at], noise)
    join = np.concatenate if len(shape) == 3 and stack > 1 else np.stack
    for part in np.split(frames, np.sort(rng.choice(np.arange(10, 150, 10), 3, replace=False))):
        padded = np.concatenate([part[:1]] * (stack - 1) + [part])
        stacks = [join(padded[t : t + stack], axis) for t in range(len(part))]
        if stack > 1:
            stacks[5] = np.roll(stacks[5], 1)  # no longer the last one, moved on
        yield stacks if stack > 1 else part


def play(ring, episodes):
    for episode in episodes:
        with ring.writer() as writer:
            writer.reset(episode[0])
            for t, obs in enumerate(episode[1:], 2):
                writer.step(0, obs, 0.0, t == len(episode), False)
    return ring


def steps_of(ring):
    batch = ring.gather(ring.indices())
    return batch.obs, batch.next_obs, batch.terminated


@pytest.mark.parametrize("seed", range(24))
def test_a_frame_changes_once_across_blocks_relays_snapshots_and_reloads(make_ring, tmp_path, seed):
    rng = np.random.default_rng(seed)
    sides = tuple(rng.integers(16, 50, 2))
    shape, axis = [(sides, 0), (sides, -1), ((*sides, 3), -1), ((3, *sides), 0)][seed % 4]
    stack = int(rng.choice([1, 1, 2, 4]))
    episodes = list(random_episodes(rng, shape, stack, axis))
    space = Array(episodes[0][0].shape, "uint8")
    options = {
        "quality": int(rng.choice([1, 30, 90, 98, 100])),
        "codec": str(rng.choice(["auto", "zstd"])),
        "frame_stack": stack,
        "stack_axis": axis,
        "capacity": 200,
    }
    # Many streams make blocks small.
    source = play(make_ring(space, mode="queue", streams=200, **options), episodes)
    obs, next_obs, ends = stored = steps_of(source)
    np.testing.assert_array_equal(obs[1:][~ends[:-1]], next_obs[:-1][~ends[:-1]])
    assert not np.array_equal(next_obs, np.concatenate([each[1:] for each in episodes]))

    for mode, streams in (("queue", 7), ("replay", 500)):
        target = make_ring(space, mode=mode, streams=streams, **options)
        relay(source, target)
        source = target
        np.testing.assert_equal(steps_of(source), stored)
    same = {"obs": options["quality"]}
    for changes in (
        {},
        {"capacity": 9999},
        {"codec": "zstd"},
        {"quality": same},
        {"quality": None},
    ):
        source.save(tmp_path / "saved")
        source.close()
        source = pixring.Ring.load(tmp_path / "saved", **changes)
        np.testing.assert_equal(steps_of(source), stored)
    assert figures(source)["quality"] is None
    source.close()


def test_an_exact_source_changes_where_it_is_relayed_or_loaded_with_a_quality(make_ring, tmp_path):
    frames, space = film((32, 40, 3)), Array((32, 40, 3), "uint8")
    exact, target = write(make_ring(space, mode="queue"), frames), make_ring(space, quality=90)
    exact.save(tmp_path / "saved")
    relay(exact, target)
    with pixring.Ring.load(tmp_path / "saved", quality=90) as loaded:
        for ring in (target, loaded):
            assert figures(ring)["encoding"] == "lossy"
            assert 38 < psnr(read(ring), frames[1:]) < 50


def test_a_second_loss_must_be_asked_for(make_ring, tmp_path):
    frames, space = film((32, 40, 3)), Array((32, 40, 3), "uint8")
    ring = write(make_ring(space, mode="queue", quality=90), frames)
    ring.save(tmp_path / "saved")
    with pixring.Ring.load(tmp_path / "saved", quality=20) as coarser:
        assert psnr(read(coarser), frames[1:]) < psnr(read(ring), frames[1:]) - 3
    with pytest.raises(ValueError, match="no max_error can hold"):
        pixring.Ring.load(tmp_path / "saved", quality=None, max_error=4)
    with pixring.Ring.load(tmp_path / "saved", quality=None) as exact_from_now:
        exact_from_now.save(tmp_path / "saved")
    with pytest.raises(ValueError, match="no max_error can hold"):
        pixring.Ring.load(tmp_path / "saved", max_error=4)
    with pytest.raises(OSError, match="quality differs"):
        relay(ring, make_ring(space, quality=80))


SPACES = {
    "wrist": Array((32, 32, 3), "uint8"),
    "depth": Array((32, 32), "uint16"),
    "rgba": Array((32, 32, 4), "uint8"),
    "state": Array((5,), "float32"),
}


def test_a_rings_quality_passes_over_what_cannot_have_it(make_ring):
    fields = make_ring(SPACES, quality="90", max_error={"depth": 9}).stats()["fields"]
    assert {name: each["quality"] for name, each in fields.items()} == {
        "obs.wrist": 90,
        "obs.depth": None,
        "obs.rgba": None,
    }


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"quality": 0}, "quality must be"),
        ({"quality": 101}, "from 1 to 100"),
        ({"quality": "wrist=90"}, "from 1 to 100"),
        ({"quality": 0.9}, "quality must be"),
        ({"quality": True}, "quality must be"),
        ({"quality": {"depth": 90}}, 'one or three channels, and field "obs.depth"'),
        ({"quality": {"rgba": 90}}, "give frame_stack"),
        ({"quality": {"state": 90}}, 'field "obs.state" is none'),
        ({"quality": {"top": 90}}, "not a key"),
        ({"quality": 90, "max_error": 2}, '"obs.wrist" has both'),
        ({"quality": 90, "codec": "delta"}, "takes no quality"),
    ],
)
def test_a_quality_that_cannot_hold_is_refused(make_ring, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make_ring(SPACES, **options)


def test_a_quality_with_no_image_to_apply_to_is_refused(make_ring):
    with pytest.raises(ValueError, match=r"the ring has none.*frame_stack"):
        make_ring(Array((4, 84, 84), "uint8"), quality=90)


@pytest.mark.parametrize(("first", "second"), [(90, None), (None, 90), (90, 80)])
def test_a_process_cannot_join_a_ring_with_another_quality(make_ring, first, second):
    name = unique_name()
    make_ring(SPACES, name=name, quality=first)
    make_ring(SPACES, name=name, quality=first, exist_ok=True)
    with pytest.raises(ValueError, match=f"quality={first}.* asked for {second}"):
        make_ring(SPACES, name=name, quality=second, exist_ok=True)


def test_the_launchers_quality_leaves_the_images_exact_that_the_program_did(monkeypatch):
    monkeypatch.setenv("PIXRING_QUALITY", "50")
    spaces = {"wrist": SPACES["wrist"], "mask": Array((32, 32), "uint8")}
    with pixring.connect(spaces, Array((), "int64"), capacity=9, quality={"wrist": 90}) as ring:
        fields = ring.stats()["fields"]
    assert (fields["obs.wrist"]["quality"], fields["obs.mask"]["quality"]) == (50, None)


def test_vector_writers_store_what_single_writers_do(make_ring):
    frames, space = film((48, 64, 3)), Array((48, 64, 3), "uint8")
    ring, no = make_ring(space, quality=90), np.zeros(4, bool)
    with ring.vector_writer(4, "next_step", threads=2) as writer:
        writer.reset(np.stack([frames[0]] * 4))
        for frame in frames[1:]:
            writer.step(np.zeros(4, int), np.stack([frame] * 4), np.zeros(4), no, no)
    single = read(write(make_ring(space, quality=90), frames))
    np.testing.assert_array_equal(read(ring), single.repeat(4, axis=0))


def test_a_damaged_lossy_frame_is_corrupt(make_ring, tmp_path):
    path, space = tmp_path / "ring", Array((24, 24), "uint8")
    ring = write(make_ring(space, quality=1, path=path, memory="256KiB"), film((24, 24), count=3))
    with path.open("r+b") as file:
        # The header of the first key, with its step, and then the count of its first lines.
        file.seek(file.read().index((2400).to_bytes(4, "little"), 4096) + 4)
        file.write(b"\x41")
    with pytest.raises(pixring.Corrupt, match="step 0 cannot be decoded"):
        ring.gather([0])
