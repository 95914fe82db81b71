"""pixring.lerobot gives LeRobot's items, from a cache that is never wrong."""

import copy
import importlib
import json
import multiprocessing
import os
import pickle
import shutil
import signal
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from cluster import nodes
from datasets_support import TINY
from lerobot.datasets import factory
from lerobot.datasets.language import language_feature_info
from lerobot.datasets.lerobot_dataset import LeRobotDataset as Stock
from lerobot.utils.collate import lerobot_collate_fn
from make_dataset import FPS, depth_features, features, record
from torch.utils.data import DataLoader

import pixring
from pixring.lerobot import LeRobotDataset, _cache

pytestmark = [pytest.mark.timeout(600), pytest.mark.filterwarnings("ignore")]

TOP, WRIST = "observation.images.top", "observation.images.wrist"


@pytest.fixture(scope="module")
def rich(tmp_path_factory):
    """With every kind of feature."""
    root = tmp_path_factory.mktemp("lerobot") / "mes données"
    kinds = ["string", "uint8", "int16", "float16", "float64"]
    more = {kind: {"dtype": kind, "shape": (1,), "names": None} for kind in kinds}
    record(root, [7, 5, 9, 6], features(64, 96) | depth_features(64) | more)
    return root


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(TINY, tmp_path / "set")


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_LEROBOT_HOME", str(tmp_path))
    return tmp_path / "pixring-cache"


def both(root, **options):
    return [kind("pixring/test", root, **options) for kind in (LeRobotDataset, Stock)]


def assert_equal(ours, theirs):
    assert type(ours) is dict and ours.keys() == theirs.keys()
    for key, wanted in theirs.items():
        assert type(ours[key]) is type(wanted), key
        if isinstance(wanted, torch.Tensor):
            torch.testing.assert_close(ours[key], wanted, rtol=0, atol=0, msg=f"{key}: {{}}".format)
        else:
            assert ours[key] == wanted, key


def assert_right(root, **options):
    ours, theirs = both(root, **options)
    for one, other in zip(ours, theirs[:], strict=True):
        assert_equal(one, other)
    return ours


WINDOWS = {
    "action": range(-1, 8),
    "action.gripper": [1],
    "next.done": [0, 2],
    TOP: [-2, 0, 1],
    WRIST: [1],
    "observation.images.depth map": [-1],
    "observation.video_m": [0, 1],
    "observation.image_mm": [-1, 0],
    "observation.state.pose": [3, -3],
}
SETTINGS = {
    "defaults": {},
    "uint8": {"return_uint8": True, "depth_output_unit": "m"},
    "windows": {"delta_timestamps": {key: [k / FPS for k in ks] for key, ks in WINDOWS.items()}},
    "episodes": {"episodes": [3, 1], "delta_timestamps": {"action": [0, 1 / FPS]}},
    "filter": {"episode_filter": lambda episode: episode["length"] > 6},
}


@pytest.mark.parametrize("setting", SETTINGS)
def test_items_and_batches_are_lerobot_s(rich, setting):
    assert_right(rich, **SETTINGS[setting])
    ours, theirs = both(rich, **SETTINGS[setting])
    assert isinstance(ours, Stock) and len(ours) == len(theirs)
    assert ours.absolute_to_relative_idx == theirs.absolute_to_relative_idx
    assert_equal(ours[-1], theirs[-1])
    loaders = (
        DataLoader(ours, 5, num_workers=1, multiprocessing_context="fork"),
        DataLoader(theirs, 5),
    )
    for one, other in zip(*loaders, strict=True):
        assert_equal(one, other)


def test_image_transforms_draw_the_same_random_numbers(rich):
    batches = []
    for dataset in both(rich, image_transforms=lambda image: image * torch.rand(())):
        torch.manual_seed(0)
        batches.append(next(iter(DataLoader(dataset, 4, shuffle=True))))
    assert_equal(*batches)


def test_language_columns_come_from_lerobot(folder):
    info = json.loads((folder / "meta/info.json").read_text())
    info["features"] |= language_feature_info()
    (folder / "meta/info.json").write_text(json.dumps(info))
    row = {"role": "user", "content": "Go", "style": "subtask", "camera": None, "tool_calls": None}
    for path in folder.glob("data/*/*"):
        table = pq.read_table(path).replace_schema_metadata()
        for name, rows in (("persistent", [row | {"timestamp": 0.0}]), ("events", [row])):
            table = table.append_column(f"language_{name}", pa.array([rows] * len(table)))
        pq.write_table(table, path)
    assert assert_right(folder)[0]["language_events"][0]["content"] == "Go"
    assert_equal(
        *(next(iter(DataLoader(d, 3, collate_fn=lerobot_collate_fn))) for d in both(folder))
    )


def test_a_copy_reads_the_same_file_and_a_pickle_has_no_table_of_frames(folder):
    ours, theirs = both(folder, episodes=[1, 2])
    assert_equal(copy.deepcopy(ours)[4], theirs[4])
    worker = pickle.loads(pickle.dumps(ours))
    assert vars(worker.reader)["_absolute_to_relative_idx"] is None
    assert worker.absolute_to_relative_idx == theirs.absolute_to_relative_idx


def test_resized_pictures_have_their_shapes_in_the_metadata(folder):
    ours = LeRobotDataset("pixring/test", folder, resize={TOP: (16, 24)})
    assert ours[0][TOP].shape == (3, 16, 24) and ours.meta.features[TOP]["shape"] == (16, 24, 3)
    assert ours.meta.features[WRIST]["shape"] == (32, 32, 3)


def test_a_later_run_decodes_nothing_nor_does_one_with_fewer_episodes(folder, cache, monkeypatch):
    file = assert_right(folder, episodes=[0, 1, 3]).cache_file
    assert file.parent.parent == cache
    with monkeypatch.context() as patch:
        patch.delattr(_cache, "_build")
        assert assert_right(folder, episodes=[0, 1, 3], return_uint8=True).cache_file == file
        assert assert_right(folder, episodes=[3]).cache_file == file
    assert assert_right(folder).cache_file != file


def test_each_setting_has_a_file_of_its_own(folder):
    settings = [
        {},
        {"max_error": 2},
        {"max_error": {TOP: 2}},
        {"resize": (16, 16)},
        {"quality": 90},
    ]
    files = [LeRobotDataset("pixring/test", folder, **each).cache_file for each in settings]
    assert len(set(files)) == len(settings) and all(file.exists() for file in files)
    assert assert_right(folder).cache_file == files[0]


def test_quality_changes_colour_pictures_a_little_and_nothing_else(rich):
    ours = LeRobotDataset("pixring/test", rich, quality=90)[3]
    theirs = Stock("pixring/test", rich)[3]
    for key in (key for key in theirs if key.startswith("observation.images.")):
        assert 0 < (ours[key] - theirs[key]).abs().mean() < 0.08
        ours[key] = theirs[key]
    assert_equal(ours, theirs)


def test_a_dataset_that_changed_with_no_new_size_or_date_is_decoded_again(folder, cache):
    videos = [folder / f"videos/{WRIST}/chunk-000/file-00{n}.mp4" for n in range(2)]
    contents = [video.read_bytes() for video in videos]
    size = max(map(len, contents)) + 8
    padded = [
        each + (size - len(each)).to_bytes(4) + b"free".ljust(size - len(each) - 4, b"\0")
        for each in contents
    ]
    seen = []
    for content in padded:
        videos[0].write_bytes(content)
        os.utime(videos[0], (1e9, 1e9))
        ours = LeRobotDataset("pixring/test", folder, return_uint8=True)
        seen.append(ours[0][WRIST])
    assert not torch.equal(*seen) and torch.equal(seen[1], ours[8][WRIST])
    assert list(cache.glob("*/*.ring")) == [ours.cache_file]


def test_a_damaged_cache_is_made_again_with_a_warning(folder):
    file = LeRobotDataset("pixring/test", folder).cache_file
    file.with_suffix(".cut").write_bytes(file.read_bytes()[:20_000])
    file.with_suffix(".cut").replace(file)
    with pytest.warns(RuntimeWarning, match="the cache is made again"):
        assert_right(folder)


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM])
def test_a_builder_that_is_killed_leaves_nothing_to_trust(folder, cache, stop):
    def build():
        def update(bar):
            bar.done += 1
            if bar.done == 10:
                os.kill(os.getpid(), stop)
                os.sched_yield()

        pixring._progress.Bar.update = update
        LeRobotDataset("pixring/test", folder)

    builder = multiprocessing.get_context("fork").Process(target=build)
    builder.start()
    builder.join()
    assert builder.exitcode == -stop
    left = [path.name for path in cache.glob("*/*.ring")]
    assert left == (["draft.ring"] if stop == signal.SIGKILL else [])
    assert [assert_right(folder).cache_file] == list(cache.glob("*/*.ring"))


def test_a_full_disk_says_so_and_leaves_nothing(rich, tmp_path):
    small = f'mount -t tmpfs -o size=1m tmpfs {tmp_path} && exec "$@"'
    inside = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-c", small, "sh"]
    if subprocess.run([*inside, "true"], capture_output=True).returncode:
        pytest.skip("this machine does not allow a private mount")
    code = """
import pathlib, sys, pixring
try:
    pixring.lerobot.LeRobotDataset("pixring/test", sys.argv[1], cache=sys.argv[2], codec="raw")
finally:
    print(*[path.name for path in pathlib.Path(sys.argv[2]).glob("*/*")])
"""
    words = [*inside, sys.executable, "-c", code, rich, tmp_path]
    done = subprocess.run(words, capture_output=True, text=True)
    assert done.stdout == "lock\n" and "Make room on its disk" in done.stderr, done.stderr


def test_a_cache_that_is_a_file_is_named_and_kept(folder, tmp_path):
    (file := tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(NotADirectoryError, match=r"cannot write .*notes\.txt.*a writable folder"):
        LeRobotDataset("pixring/test", folder, cache=file)
    assert file.read_text() == "mine"


@pytest.mark.parametrize("text", ["resize=224", '{"size": 1}', "[]"])
def test_bad_options_for_the_trainer_are_named(monkeypatch, text):
    monkeypatch.setenv("PIXRING_LEROBOT", text)
    with pytest.raises(ValueError, match=r"PIXRING_LEROBOT is .*Give a JSON object"):
        importlib.import_module("pixring.lerobot.plugin")
    assert factory.LeRobotDataset is Stock


def test_the_stock_trainer_and_torchrun(tmp_path, monkeypatch):
    kept = (TOP, "observation.state", "action")
    described = {key: each for key, each in features(64, 64).items() if key in kept}
    record(tmp_path / "set", [7, 5, 9], described | {WRIST: described[TOP]})
    monkeypatch.setenv("PIXRING_TEST_DATASET", str(tmp_path / "set"))
    nodes.run_in_private_network("lerobot_cases.py")
