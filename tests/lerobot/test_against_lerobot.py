"""Imports hold what the real lerobot package reads. Run by `scripts/test lerobot`."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from datasets_support import DEPTHS, TINY, as_lerobot, assert_same
from lerobot.configs.video import DepthEncoderConfig, RGBEncoderConfig
from lerobot.datasets import dataset_tools as tools
from lerobot.datasets.depth_utils import dequantize_depth
from lerobot.datasets.language import language_feature_info
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from make_dataset import FPS, depth_features, features, read_all, record

from pixring.datasets import from_lerobot
from pixring.datasets._lerobot_depth import Depth

pytestmark = [pytest.mark.timeout(600), pytest.mark.filterwarnings("ignore")]

LENGTHS, SHORT = [70, 2, 30, 9, 25], [7, 5, 9, 6]
KEPT = ("observation.images.top", "observation.state", "action", "next.done")
SIMPLE = {key: each for key, each in features(64, 96).items() if key in KEPT}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("lerobot") / "mes données"
    said = {"said": {"dtype": "string", "shape": (1,), "names": None}}
    record(root, LENGTHS, features(96, 128) | said)
    assert len(list(root.glob("videos/*/*/*"))) > 2 and len(list(root.glob("data/*/*"))) > 1
    return root


def load(folder, **options):
    return LeRobotDataset("pixring/test", root=folder, **options)


def read(folder, **options):
    values = read_all(load(folder, **options))
    values.pop("said", None)
    return values


def check(folder, episodes=None, **options):
    with from_lerobot(folder, episodes=episodes, **options) as ring:
        got = as_lerobot(ring, ring.gather(np.arange(len(ring))))
        statistics = ring.metadata["stats"]
    assert_same(got, read(folder, episodes=episodes, video_backend="torchcodec"))
    for key, theirs in load(folder).meta.stats.items():
        for name, value in theirs.items():
            np.testing.assert_array_equal(np.array(statistics[key][name], float), value, key)


@pytest.mark.parametrize("kept", [TINY, DEPTHS], ids=["tiny", "depths"])
def test_the_values_kept_for_the_default_tests_are_what_lerobot_reads(kept):
    assert_same(dict(np.load(f"{kept}.npz")), read(kept))
    check(kept)


@pytest.mark.parametrize("episodes", [None, [1, 2, 4]])
def test_every_value_is_what_lerobot_reads(folder, episodes):
    with pytest.raises(ValueError, match=r"exclude=\['said'\]"):
        from_lerobot(folder)
    check(folder, episodes, exclude="said")


def tagged(matrix, values="tv"):
    return {"colorspace": matrix, "color_range": values}


ENCODERS = {
    "h264": {"vcodec": "h264"},
    "hevc": {"vcodec": "hevc"},
    "libaom": {"vcodec": "libaom-av1"},
    "h264, long groups": {"vcodec": "h264", "g": None},
    "hevc, open groups": {"vcodec": "hevc", "g": 4},
    "4:4:4": {"vcodec": "h264", "pix_fmt": "yuv444p"},
    "10 bits": {"pix_fmt": "yuv420p10le"},
    "BT.709": {"vcodec": "h264", "extra_options": tagged("bt709")},
    "full range": {"extra_options": tagged("bt470bg", "pc")},
    "BT.709, full range": {"vcodec": "hevc", "extra_options": tagged("bt709", "pc")},
}


@pytest.mark.parametrize("encoder", ENCODERS)
def test_each_encoder_gives_what_lerobot_reads(tmp_path, encoder):
    try:
        chosen = RGBEncoderConfig(**ENCODERS[encoder])
    except ValueError as error:
        pytest.skip(f"lerobot cannot write it with this PyAV: {error}")
    record(tmp_path / "set", SHORT, SIMPLE, rgb_encoder=chosen)
    check(tmp_path / "set")
    check(tmp_path / "set", [1, 3])


RECORDERS = {
    "streaming": {"streaming_encoding": True, "encoder_drop_on_full": False},
    "linear depth": {"depth_encoder": DepthEncoderConfig(use_log=False, depth_max=80)},
    "near depth": {"depth_encoder": DepthEncoderConfig(depth_min=0.2, depth_max=3, shift=0)},
}


@pytest.mark.parametrize("way", RECORDERS)
def test_each_way_of_recording_gives_what_lerobot_reads(tmp_path, way):
    record(tmp_path / "set", SHORT, SIMPLE | depth_features(64), **RECORDERS[way])
    check(tmp_path / "set")


@pytest.mark.parametrize("given", [{}, {"use_log": False}, {"depth_max": 70.0, "shift": 0.5}])
def test_every_depth_code_gives_lerobot_s_millimetres(given):
    info = {"is_depth_map": True} | {f"video.{key}": value for key, value in given.items()}
    theirs = dequantize_depth(torch.arange(4096).reshape(1, 64, 64), **given).numpy().ravel()
    assert_same(Depth.of("depth", {"info": info}).by_code.astype(np.float32), theirs)


def test_every_dtype_and_shape_is_what_lerobot_reads(tmp_path):
    dtypes = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"]
    shapes = [(1,), (2,), (1, 1), (2, 1, 3), (1, 2, 1, 2), (2, 1, 1, 1, 2)]
    pairs = [(d, s) for d in dtypes for s in shapes[:2]] + [("float32", s) for s in shapes[2:]]
    described = {
        f"observation.{number}": {"dtype": dtype, "shape": shape, "names": None}
        for number, (dtype, shape) in enumerate(pairs)
    }
    record(tmp_path / "set", [3, 2], described, use_videos=False)
    theirs = read(tmp_path / "set")
    with from_lerobot(tmp_path / "set") as ring:
        for key, value in ring.gather(np.arange(5)).obs.items():
            wanted = theirs[f"observation.{key}"]  # torch.tensor() has chosen its own dtype
            assert value.dtype == described[f"observation.{key}"]["dtype"]
            assert_same(value.astype(wanted.dtype), wanted, key)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    root = tmp_path_factory.mktemp("lerobot") / "source"
    picture = {"observation.images.side": SIMPLE["observation.images.top"] | {"dtype": "image"}}
    depth = {key: each for key, each in depth_features(64).items() if "video_mm" in key}
    record(root, SHORT, SIMPLE | picture | depth)
    return root


def merged(dataset, out, **options):
    other = tools.delete_episodes(dataset, [0], out.with_name("other"), "pixring/other")
    tools.modify_tasks(other, new_task="Another")
    twice = tools.merge_datasets(
        [load(other.root), dataset], "a/b", out.with_name("once"), **options
    )
    tools.merge_datasets([twice, dataset], "a/c", out, **options)


def in_place(change):
    return lambda dataset, out: change(load(shutil.copytree(dataset.root, out)))


def split(dataset, out):
    tools.split_dataset(dataset, {"train": [0, 2], out.name: [1, 3]}, out.parent)


ADDED = np.arange(sum(SHORT), dtype=np.float32)[:, None]
TOOLS = {
    "delete": lambda dataset, out: tools.delete_episodes(dataset, [0, 2], out),
    "split": split,
    "merge": merged,
    "merge files": lambda d, out: merged(d, out, concatenate_videos=False, concatenate_data=False),
    "add": lambda d, out: tools.add_features(
        d, {"next.reward": (ADDED, {"dtype": "float32", "shape": (1,), "names": None})}, out
    ),
    "remove": lambda d, out: tools.remove_feature(d, "observation.images.top", out),
    "tasks": in_place(lambda d: tools.modify_tasks(d, episode_tasks={1: "Zebra", 2: "1"})),
    "statistics": in_place(tools.recompute_stats),
    "encode again": in_place(
        lambda d: tools.reencode_dataset(d, RGBEncoderConfig(vcodec="h264"), num_workers=0)
    ),
}


@pytest.mark.parametrize("tool", TOOLS)
def test_what_each_tool_makes_is_what_lerobot_reads(source, tmp_path, tool):
    TOOLS[tool](load(source), tmp_path / "made")
    check(tmp_path / "made")


def test_images_converted_to_video_are_what_lerobot_reads(tmp_path):
    described = SIMPLE | depth_features(64)
    images = {k: v | {"dtype": v["dtype"].replace("video", "image")} for k, v in described.items()}
    record(tmp_path / "images", SHORT, images, use_videos=False)
    tools.convert_image_to_video_dataset(load(tmp_path / "images"), tmp_path / "made", "a/b")
    check(tmp_path / "made")


def test_version_2_gives_what_lerobot_reads_once_it_has_converted_it(tmp_path):
    old = TINY.with_name("v2.1")
    convert = "-m lerobot.scripts.convert_dataset_v21_to_v30 --repo-id=a/b --push-to-hub=false"
    new = shutil.copytree(old, tmp_path / "set")
    subprocess.run([sys.executable, *convert.split(), f"--root={new}"], check=True)
    check(new)
    with from_lerobot(old) as ring:
        assert_same(as_lerobot(ring, ring.gather(ring.indices())), read(new))


def test_language_columns_are_refused_by_name(source, tmp_path):
    root = shutil.copytree(source, tmp_path / "set")
    info = json.loads((root / "meta/info.json").read_text())
    info["features"] |= language_feature_info()
    (root / "meta/info.json").write_text(json.dumps(info))
    with pytest.raises(ValueError, match=r"exclude=\['language_persistent', 'language_events'\]"):
        from_lerobot(root)


def test_chunks_histories_and_floats_are_what_lerobot_reads(folder):
    offsets = {"action": range(-1, 8), "obs.images.top": [-2, 0, 1], "obs.state": [-1, 0, 1, 2]}
    theirs = {key: key.replace("obs.", "observation.") for key in offsets}
    times = {theirs[key]: [k / FPS for k in steps] for key, steps in offsets.items()}
    dataset = LeRobotDataset("pixring/test", root=folder, delta_timestamps=times)
    with from_lerobot(folder, exclude="said") as ring:
        options = {"edge": "clamp", "image_dtype": "float32", "channels_first": True}
        batch = ring.gather(np.arange(len(ring)), offsets=offsets, **options)
        got = as_lerobot(ring, batch)
    for index in range(len(dataset)):
        item = dataset[index]
        for key, name in theirs.items():
            assert_same(got[name][index], item[name].numpy(), name)
            assert_same(batch.padded[key][index], item[f"{name}_is_pad"].numpy(), name)


def test_float_images_leave_depth_in_millimetres():
    item = load(DEPTHS)[1]
    with from_lerobot(DEPTHS) as ring:
        batch = ring.gather([1], image_dtype="float32", channels_first=True)
    for key, value in batch.obs.items():
        assert_same(value[0], item[f"observation.{key}"].numpy(), key)
