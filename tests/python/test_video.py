"""An episode comes out as an MP4 or a GIF."""

import av
import numpy as np
import pytest
from PIL import Image, ImageSequence

from pixring import Array
from pixring.datasets import to_video

COLOURS = np.uint8([[200, 30, 30], [30, 200, 30], [30, 30, 200], [220, 220, 40], [9, 9, 9]])


def play(ring, *episodes):
    with ring.writer() as writer:
        for first, *rest in episodes:
            writer.reset(first)
            for t, observation in enumerate(rest, 1):
                writer.step(0, observation, 0, t == len(rest))
    return ring


def flat(colours, height=17, width=21):
    return np.broadcast_to(colours[:, None, None], (len(colours), height, width, 3))


def gif_frames(path):
    with Image.open(path) as gif:
        return np.stack([frame.convert("RGB") for frame in ImageSequence.Iterator(gif)])


def test_an_mp4_has_each_frame_of_the_chosen_episode_at_the_ring_s_rate(make_ring, tmp_path):
    ring = make_ring(Array((17, 21, 3), "uint8"), metadata={"fps": 12.5})
    play(ring, flat(COLOURS), flat(COLOURS[::-2]))
    for episode, colours in [(0, COLOURS), (-2, COLOURS), (-1, COLOURS[::-2])]:
        to_video(ring, tmp_path / "épisode: 1.MP4", episode, overwrite=True)
        with av.open(str(tmp_path / "épisode: 1.MP4")) as video:
            assert video.streams.video[0].average_rate == 12.5
            frames = np.stack([frame.to_ndarray(format="rgb24") for frame in video.decode()])
        assert frames.shape == (len(colours), 18, 22, 3)
        assert np.abs(frames[:, 6, 6].astype(int) - colours).max() <= 6


LAYOUTS = {
    "HWC": (lambda f: f, {}),
    "CHW": (lambda f: np.moveaxis(f, -1, 1), {}),
    "KHWC": (lambda f: np.stack([0 * f, f], 1), {"frame_stack": 2}),
    "(KC)HW": (lambda f: np.moveaxis(np.concatenate([0 * f, f], -1), -1, 1), {"frame_stack": 2}),
    "HW(KC)": (lambda f: np.concatenate([0 * f, f], -1), {"frame_stack": 2, "stack_axis": -1}),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_gif_shows_the_newest_frame_in_any_layout(make_ring, tmp_path, layout):
    arrange, options = LAYOUTS[layout]
    frames = flat(COLOURS).copy()
    frames[:, :3, :5] = 255
    stored = arrange(frames)
    ring = play(make_ring(Array(stored.shape[1:], "uint8"), **options), stored)
    to_video(ring, tmp_path / "a.gif")
    assert np.array_equal(gif_frames(tmp_path / "a.gif"), frames)


def test_a_depth_field_is_stretched_over_the_episode(make_ring, tmp_path):
    space = {"a": Array((16, 16), "uint8"), "cameras": {"depth": Array((3, 16, 16), "float32")}}
    ring = make_ring(space, frame_stack={"cameras.depth": 3})
    steps = [
        {"a": np.zeros((16, 16)), "cameras": {"depth": np.full((3, 16, 16), d)}}
        for d in (2.0, 3.0, 7.0)
    ]
    steps[1]["cameras"]["depth"][:, 0, 0] = np.inf
    to_video(play(ring, steps), tmp_path / "a.gif", field="observation.cameras.depth")
    assert gif_frames(tmp_path / "a.gif")[:, 8, 8].tolist() == [[0] * 3, [51] * 3, [255] * 3]


def test_bad_requests_say_what_to_give_and_leave_the_folder_alone(make_ring, tmp_path):
    ring = play(make_ring(Array((17, 21, 3), "uint8")), flat(COLOURS))
    (tmp_path / "old.mp4").write_text("precious")
    for name, options, kind, words in [
        ("old.mp4", {}, FileExistsError, "overwrite=True"),
        ("old.mp4", {"overwrite": True, "episode": 1}, IndexError, "from -1 to 0"),
        ("new.mp4", {"episode": -2}, IndexError, "from -1 to 0"),
        ("new.avi", {}, ValueError, r"\.mp4 or \.gif"),
        ("new.mp4", {"field": "top"}, ValueError, r"\['obs'\]"),
        ("new.gif", {"fps": 60}, ValueError, "to 50"),
        ("absent/new.mp4", {}, FileNotFoundError, "writable folder"),
    ]:
        with pytest.raises(kind, match=words):
            to_video(ring, tmp_path / name, **options)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"old.mp4": "precious"}


def test_an_empty_file_is_replaced_and_an_mp4_says_which_colours_it_has(make_ring, tmp_path):
    (tmp_path / "a.mp4").touch()
    to_video(play(make_ring(Array((17, 21, 3), "uint8")), flat(COLOURS)), tmp_path / "a.mp4")
    with av.open(str(tmp_path / "a.mp4")) as video:
        assert next(video.decode()).colorspace == 6  # BT.601


def test_a_picture_that_cannot_be_encoded_is_named(make_ring, tmp_path):
    ring = make_ring({"wide": Array((2, 70_000), "uint8", image=True)}, capacity=4, streams=1)
    play(ring, [{"wide": np.zeros((2, 70_000), np.uint8)}] * 2)
    with pytest.raises(ValueError, match=r"cannot make a \.gif of 'obs\.wide'"):
        to_video(ring, tmp_path / "a.gif")
    assert not any(tmp_path.iterdir())
