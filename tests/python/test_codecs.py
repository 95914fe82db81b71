"""The packed and auto codecs, and the error bound."""

import itertools

import numpy as np
import pytest
from codecs_support import figures, film, read, relay, write
from support import in_thread

import pixring
from pixring import Array


def distance(stored, written):
    return np.abs(stored.astype(np.int64) - written).max()


@pytest.mark.parametrize("codec", ["packed", "auto", "zstd"])
@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
@pytest.mark.parametrize(
    "shape", [(33, 47), (40, 36, 3), (3, 20, 64), (2, 17, 19, 4), (9, 30, 3), (700,), (130, 129)]
)
def test_images_of_any_shape_come_back_exactly_and_smaller(make_ring, codec, dtype, shape):
    frames = film(shape, dtype, 20)
    ring = write(make_ring(Array(shape, dtype, image=True), codec=codec, streams=1), frames)
    np.testing.assert_array_equal(read(ring, threads=2), frames[1:])
    assert figures(ring)["bytes_per_step"] < 0.8 * frames[0].nbytes


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
@pytest.mark.parametrize(
    "shape", [(97, 640, 3), (3, 101, 210), (1025, 17, 3), (700, 99), (90, 100, 4), (16, 9000)]
)
def test_frames_of_several_bands_come_back_exactly(make_ring, dtype, shape):
    frames = film(shape, dtype, 8)
    frames[5:] = frames[4] + (frames[5:] > frames[4])  # so that some have a key
    ring = write(make_ring(Array(shape, dtype), codec="packed", streams=1), frames)
    np.testing.assert_array_equal(read(ring), frames[1:])
    assert figures(ring)["encoding"] == "packed"


@pytest.mark.parametrize("options", [{}, {"max_error": 2}, {"quality": 90}])
@pytest.mark.parametrize(
    ("shape", "stack"), [((40, 36, 3), 1), ((97, 200, 3), 1), ((24, 32, 3), 3)]
)
def test_channels_come_first_alike_from_keys_deltas_and_raw_frames(
    make_ring, shape, stack, options
):
    frames = film(shape)
    frames[20:] = [np.roll(frames[20], t % 3, 1) for t in range(21)]  # a key that has scrolled
    frames[9] = np.random.default_rng(0).integers(256, size=shape)
    stacks = [np.concatenate(frames[t : t + stack], -1) for t in range(38)]
    space = Array(stacks[0].shape, "uint8")
    ring = write(
        make_ring(space, frame_stack=stack, stack_axis=-1, codec="packed", **options), stacks
    )
    plain, turned = (ring.gather(ring.indices(), channels_first=it) for it in (False, True))
    np.testing.assert_array_equal(turned.obs, plain.obs.transpose(0, 3, 1, 2))
    np.testing.assert_array_equal(turned.next_obs, plain.next_obs.transpose(0, 3, 1, 2))


@pytest.mark.parametrize("axis", [0, -1])
def test_packed_stacks_store_each_frame_once(make_ring, axis):
    frames = film((24, 32, 3), count=60)
    join = np.concatenate if axis else np.stack
    stacks = np.array([join(frames[t : t + 4], axis) for t in range(57)])
    ring = make_ring(Array(stacks.shape[1:], "uint8"), frame_stack=4, stack_axis=axis, streams=1)
    np.testing.assert_array_equal(read(write(ring, stacks)), stacks[1:])
    assert figures(ring)["bytes_per_step"] < 0.7 * frames[0].nbytes


def test_auto_stores_a_still_game_as_delta_does_and_follows_the_stream(make_ring):
    space, camera = Array((48, 48), "uint8"), film((48, 48), count=80)
    game = np.repeat(camera[:1], 81, 0)
    game[np.arange(81), 5, np.arange(81) % 48] += 1
    auto, delta = (write(make_ring(space, **codec), game) for codec in ({}, {"codec": "delta"}))
    assert auto.stats()["bytes_used"] == delta.stats()["bytes_used"]
    assert figures(auto) | {"codec": "delta"} == figures(delta)
    for parts, encoding in [([game, camera], "packed"), ([camera, game], "delta")]:
        frames = np.concatenate(parts)
        ring = write(make_ring(space), frames)
        assert figures(ring)["encoding"] == encoding
        np.testing.assert_array_equal(read(ring), frames[1:])


@pytest.mark.parametrize("codec", ["packed", "auto", "zstd"])
def test_noise_takes_no_more_than_raw(make_ring, codec):
    noise = np.random.default_rng(0).integers(256, size=(40, 31, 33), dtype=np.uint8)
    ring, raw = (write(make_ring(Array((31, 33), "uint8"), codec=c), noise) for c in (codec, "raw"))
    assert ring.stats()["bytes_used"] == raw.stats()["bytes_used"]
    assert figures(ring)["encoding"] == "raw"
    np.testing.assert_array_equal(read(ring), noise[1:])


def test_zstd_is_no_larger_than_packed(make_ring):
    space, frames = Array((48, 48, 3), "uint8"), film((48, 48, 3))
    zstd, packed = (figures(write(make_ring(space, codec=c), frames)) for c in ("zstd", "packed"))
    assert zstd["bytes_per_step"] <= packed["bytes_per_step"]


@pytest.mark.parametrize("seed", range(12))
def test_the_bound_holds_through_relays_snapshots_and_reloads(make_ring, tmp_path, seed):
    rng = np.random.default_rng(seed)
    dtype, codec = ["uint8", "uint16"][seed % 2], ["auto", "packed", "zstd"][seed % 3]
    top = np.iinfo(dtype).max
    bound = top if seed >= 10 else int(rng.choice([1, 4, 6, 16, top // 2, rng.integers(1, top)]))
    frames = film((*rng.integers(16, 40, 2), rng.integers(1, 5)), dtype, 30, seed)
    frames[:, 0, :2, 0] = 0, top
    space, options = Array(frames.shape[1:], dtype), {"codec": codec, "max_error": bound}
    stored = read(write(make_ring(space, **options), frames))
    assert 0 < distance(stored, frames[1:]) <= bound
    assert not stored[frames[1:] == 0].any()

    source = write(make_ring(space, mode="queue", **options), frames)
    for mode in ("queue", "replay"):
        target = make_ring(space, mode=mode, **options)
        relay(source, target)
        source = target
    np.testing.assert_array_equal(read(source), stored)
    for changes in ({}, {"codec": "packed"}, {"capacity": 99, "max_error": {"obs": bound}}):
        source.save(tmp_path / "saved")
        source.close()
        source = pixring.Ring.load(tmp_path / "saved", **changes)
        assert figures(source)["max_error"] == bound
        np.testing.assert_array_equal(read(source), stored)
    source.close()


def test_values_are_rounded_once_and_never_to_a_second_grid(make_ring, tmp_path):
    space, frames = Array((24, 24), "uint8"), film((24, 24))
    write(make_ring(space), frames).save(tmp_path / "exact")
    with pixring.Ring.load(tmp_path / "exact", max_error=4) as rounded:
        assert distance(read(rounded), frames[1:]) == 4
        rounded.save(tmp_path / "rounded")
    with pytest.raises(ValueError, match="max_error=4"):
        pixring.Ring.load(tmp_path / "rounded", max_error=5)
    with pytest.raises(OSError, match="Errno 22"):
        relay(write(make_ring(space, mode="queue", max_error=4), frames), make_ring(space))


def test_rounded_stacks_and_continued_episodes_are_recognised(make_ring):
    frames = film((24, 24), count=30)
    stacks = np.array([frames[t : t + 4] for t in range(27)])
    ring = make_ring(Array((4, 24, 24), "uint8"), frame_stack=4, max_error=4, streams=1)
    with ring.writer() as writer:
        for obs, next_obs in itertools.pairwise(stacks):
            writer.add(obs, 0, 0.0, next_obs, False, False)
    assert distance(read(ring), stacks[1:]) == 4
    assert ring.stats()["episodes"] <= 1
    assert figures(ring)["bytes_per_step"] < frames[0].nbytes / 2


def test_the_server_sees_the_stored_values_of_each_key(make_ring):
    image = film((24, 24), count=0)[0]
    space = dict.fromkeys("ab", Array((24, 24), "uint8"))
    ring = make_ring(space, max_error={"a": 4})
    with ring.server(1, timeout=20) as server, ring.writer(20) as writer:
        writer.reset({"a": image, "b": image})
        asked = in_thread(writer.act)
        request = next(server)
        np.testing.assert_array_equal(request.obs["b"][0], image)
        np.testing.assert_array_equal(request.obs["a"][0], (image.astype(int) + 4) // 9 * 9)
        request.reply(np.zeros(1, np.int64))
        asked.result(20)


IMAGE, DEPTH = Array((24, 24), "uint8"), Array((24, 24), "float32")


@pytest.mark.parametrize(
    ("space", "options", "words"),
    [
        (IMAGE, {"codec": "raw", "max_error": 1}, "codec raw"),
        (IMAGE, {"codec": "delta", "max_error": 1}, "codec delta"),
        (IMAGE, {"max_error": 256}, "past 255"),
        (IMAGE, {"max_error": -1}, "negative"),
        (IMAGE, {"max_error": {"left": 1}}, "left"),
        ({"a": IMAGE, "b": DEPTH}, {"max_error": 1}, r"obs\.b.*float32"),
        ({"a": IMAGE, "b": DEPTH}, {"codec": {"b": "packed"}}, r"obs\.b"),
        (Array((3,), "uint8"), {"max_error": 1}, "has none"),
    ],
)
def test_what_cannot_be_packed_or_rounded_is_refused(make_ring, space, options, words):
    with pytest.raises(ValueError, match=words):
        make_ring(space, **options)


def test_a_packed_ring_reports_the_images_that_it_leaves_to_delta(make_ring):
    fields = make_ring({"a": IMAGE, "b": DEPTH}, codec="packed").stats()["fields"]
    assert [(name, it["codec"], it["encoding"]) for name, it in fields.items()] == [
        ("obs.a", "packed", None),
        ("obs.b", "delta", None),
    ]


def test_a_damaged_packed_frame_is_corrupt(make_ring, tmp_path):
    path = tmp_path / "ring"
    ring = make_ring(IMAGE, codec="packed", max_error=123, path=path, memory="256KiB", streams=1)
    write(ring, film((24, 24), count=3))
    with path.open("r+b") as file:
        # The header of the first key, whose shift is 0. Its first run starts after a mode.
        file.seek(file.read().index(bytes([0, 0, 0, 0, 123, 0, 0, 0]), 4096) + 9)
        file.write(b"\xff")
    for read_it in (lambda: ring.gather([0]), lambda: next(ring.transitions(4, prefetch=1))):
        with pytest.raises(pixring.Corrupt, match=r"step \d cannot be decoded"):
            read_it()
