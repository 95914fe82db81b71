"""LeRobot datasets come in whole. lerobot itself wrote `tiny`, and read `tiny.npz` from it."""

import io
import json
import shutil

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from datasets_support import DEPTHS, TINY, as_lerobot, assert_same, refused
from PIL import Image

import pixring
from pixring.datasets import from_lerobot

READ = dict(np.load(f"{TINY}.npz"))
WRIST = "videos/observation.images.wrist/chunk-000/file-001.mp4"
DATA = "data/chunk-000/file-000.parquet"
TOP, IMAGE = "observation.images.top", "observation.images.depth map"


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(TINY, tmp_path / "mes données: [1]")


def edit_info(folder, change):
    info = json.loads((folder / "meta/info.json").read_text())
    change(info)
    (folder / "meta/info.json").write_text(json.dumps(info))


def test_every_value_is_what_lerobot_reads(folder, monkeypatch):
    monkeypatch.setenv("HOME", str(folder.parent))
    with from_lerobot(f"~/{folder.name}") as ring:
        assert len(ring) == ring.capacity == 18
        assert_same(as_lerobot(ring, ring.gather(np.arange(18))), READ)
        assert ring.metadata["fps"] == 10
        assert ring.metadata["stats"] == json.loads((TINY / "meta/stats.json").read_text())


def test_an_episode_ends_at_its_last_frame_which_repeats():
    with from_lerobot(TINY) as ring:
        batch = ring.gather(np.arange(18))
    ends = [4, 7, 13, 17]
    assert np.flatnonzero(batch.last).tolist() == ends
    assert np.flatnonzero(batch.terminated).tolist() == ends[::2]
    assert np.flatnonzero(batch.truncated).tolist() == ends[1::2]
    following = np.arange(18) + ~batch.last
    assert_same(batch.next_obs, {key: value[following] for key, value in batch.obs.items()})


def test_some_episodes_and_features_can_be_chosen(folder):
    (folder / WRIST).unlink()
    left_out = ["observation.images.wrist", "observation.state"]
    with from_lerobot(folder, episodes=[3, 1], exclude=left_out, codec="zstd") as ring:
        got = as_lerobot(ring, ring.gather(np.arange(len(ring))))
    rows = np.isin(READ["episode_index"], [1, 3])
    assert_same(got, {key: value[rows] for key, value in READ.items() if key not in left_out})
    with pytest.raises(IndexError, match="from 0 to 3"):
        from_lerobot(folder, episodes=[4])
    with pytest.raises(ValueError, match=r"exclude names 'wrist'.*observation\.images\.wrist"):
        from_lerobot(folder, exclude="wrist")


def test_a_feature_that_a_ring_cannot_hold_is_named_with_the_way_out(folder):
    edit_info(folder, lambda i: i["features"].update(said={"dtype": "string", "shape": [1]}))
    with refused(ValueError, r"'said', whose dtype is 'string'.*exclude=\['said'\]") as options:
        from_lerobot(folder, **options)
    with from_lerobot(folder, exclude=["said"]) as ring:
        assert len(ring) == 18


def cut(path, share=0.5):
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])


def drop_last_frames(path):
    whole = path.rename(path.with_name("whole.mp4"))
    with av.open(str(whole)) as source, av.open(str(path), "w") as shorter:
        stream = shorter.add_stream("mpeg4", rate=10, width=32, height=32)
        for frame in list(source.decode())[:-2]:
            shorter.mux(stream.encode(frame))
        shorter.mux(stream.encode())


def drop_row(path):
    table = pq.read_table(path)
    pq.write_table(table.take([i for i in range(len(table)) if i != 6]), path)


def as_playlist(path):
    path.rename(path.with_name("other.mp4"))
    path.write_text("ffconcat version 1.0\nfile other.mp4\n")


def video_path(folder, template):
    edit_info(folder, lambda info: info.update(video_path=template))


def as_file(kind):
    file = io.BytesIO()
    Image.new("RGB", (18, 16), (1, 2, 3)).save(file, kind)
    return file.getvalue()


def set_column(path, name, change):
    table = pq.read_table(path)
    column = pa.array([change(value) for value in table[name].to_pylist()])
    pq.write_table(table.set_column(table.column_names.index(name), name, column), path)


FAULTS = {
    "missing video": (lambda f: (f / WRIST).unlink(), f"episode 2 in .*{WRIST}': it is missing"),
    "short video": (lambda f: drop_last_frames(f / WRIST), f"episode 3 in .*{WRIST}.* 0.80 s long"),
    "cut video": (lambda f: cut(f / WRIST, 0.9), f"episode 3 in .*{WRIST}"),
    "lfs pointer": (
        lambda f: (f / WRIST).write_text("version git-lfs\n"),
        f"{WRIST}.*git lfs pull",
    ),
    "cut data": (lambda f: cut(f / DATA), f"episode 0 in .*{DATA}.*finalize"),
    "missing row": (lambda f: drop_row(f / DATA), f"episode 1 in .*{DATA}': it has 2 frames, .* 3"),
    "no episodes": (lambda f: shutil.rmtree(f / "meta/episodes"), "episode 0 in .*meta/episodes"),
    "no tasks": (lambda f: (f / "meta/tasks.parquet").unlink(), "tasks.parquet': it is missing"),
    "cut info": (lambda f: cut(f / "meta/info.json"), "info.json.*line.*Correct that file"),
    "no fps": (lambda f: edit_info(f, lambda i: i.pop("fps")), "info.json.*'fps'"),
    "no data": (lambda f: (f / DATA).unlink(), "episode 0 in .*data': it has 0 .*the rest of"),
    "no column": (
        lambda f: edit_info(f, lambda i: i["features"].update(more=i["features"]["action"])),
        "no column 'more'.*exclude=",
    ),
    "lance": (lambda f: edit_info(f, lambda i: i.update(storage_format="lance")), "'lance'"),
    "playlist": (lambda f: as_playlist(f / WRIST), f"episode 2 in .*{WRIST}"),
    "outside": (lambda f: video_path(f, "../{video_key}.mp4"), "outside the dataset's folder"),
    "absolute": (lambda f: video_path(f, str(TINY / WRIST)), "outside the dataset's folder"),
    "attribute": (lambda f: video_path(f, "{video_key.__class__}"), "video_path may hold only"),
    "padding": (lambda f: video_path(f, "{file_index:099999999d}"), "video_path may hold only"),
    "no depth": (
        lambda f: edit_info(f, lambda i: i["features"][TOP]["info"].update(is_depth_map=True)),
        "depth map, but it is yuv420p",
    ),
    "PostScript": (
        lambda f: set_column(f / DATA, IMAGE, lambda _: {"bytes": as_file("EPS"), "path": None}),
        "a picture is none of PNG.*exclude='observation.images.depth map'",
    ),
    "picture outside": (
        lambda f: set_column(f / DATA, IMAGE, lambda _: {"bytes": None, "path": "../a.png"}),
        "outside the dataset's folder",
    ),
    "wrong shape": (
        lambda f: edit_info(f, lambda i: i["features"]["action"].update(shape=[3])),
        f"episode 0 in .*{DATA}.*action",
    ),
    "old version": (
        lambda f: edit_info(f, lambda i: i.update(codebase_version="v1.6")),
        "info.json': it has codebase_version 'v1.6', and pixring reads v2.0, v2.1 and v3",
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_damaged_dataset_is_refused_by_file_and_episode_and_leaves_no_ring(folder, fault):
    damage, words = FAULTS[fault]
    damage(folder)
    with refused(pixring.Corrupt, words) as options:
        from_lerobot(folder, path=folder / "ring", **options)
    assert not (folder / "ring").exists()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_no_step_is_lost_to_a_ring_that_is_too_small():
    with refused(ValueError, "cannot hold the dataset's 18 steps") as options:
        from_lerobot(TINY, capacity=17, **options)
    with refused(pixring.Full, r"ran out after \d+ of the dataset's 18 steps") as options:
        from_lerobot(TINY, memory="200KiB", codec="raw", streams=1, **options)
    with from_lerobot(TINY, capacity=100, metadata={"mine": 1}) as ring:
        assert (len(ring), ring.capacity, ring.metadata["mine"]) == (18, 100, 1)


def everything(dataset, **options):
    with from_lerobot(dataset, **options) as ring:
        return as_lerobot(ring, ring.gather(np.arange(len(ring))))


def test_depth_is_in_millimetres_however_it_is_stored():
    assert_same(everything(DEPTHS), dict(np.load(f"{DEPTHS}.npz")))
    with from_lerobot(DEPTHS) as ring:
        greatest = ring.metadata["stats"]["observation.image_m"]["max"]
        assert np.ravel(greatest) == pytest.approx(ring.gather([0, 1, 2]).obs["image_m"].max())


def test_a_repeated_last_frame_is_marked_as_lerobot_marks_it():
    with from_lerobot(TINY) as ring:
        batch = ring.gather([3, 4], offsets={"obs.state": [0, 1, 2]}, edge="clamp")
    assert batch.padded["obs.state"].tolist() == [[False, False, True], [False, True, True]]
    assert_same(batch.obs["state"], READ["observation.state"][[[3, 4, 4], [4, 4, 4]]])


def film(folder, planes, rate=10, **options):
    """Put a flat frame for each (Y, U, V) in place of the top camera's first video."""
    with av.open(str(folder / f"videos/{TOP}/chunk-000/file-000.mp4"), "w") as video:
        stream = video.add_stream("libx264", rate, {"qp": "0", **options}, width=48, height=32)
        stream.codec_context.pix_fmt = "yuv444p"
        for each in planes:
            values = np.uint8(each)[:, None, None] * np.ones((32, 48), np.uint8)
            video.mux(stream.encode(av.VideoFrame.from_ndarray(values, format="yuv444p")))
        video.mux(stream.encode())


@pytest.mark.parametrize(
    ("tags", "planes"),
    [
        ({"colorspace": "bt709"}, (80, 112, 198)),
        ({"colorspace": "bt709", "color_range": "pc"}, (74, 110, 208)),
        ({"colorspace": "bt470bg", "color_range": "pc"}, (88, 101, 208)),
    ],
    ids=str,
)
def test_a_video_has_the_colours_that_its_tags_say(folder, tags, planes):
    film(folder, [planes] * 8, **tags)
    assert np.abs(everything(folder, episodes=[0])[TOP] - np.array([200, 40, 40])).max() <= 1


def test_a_video_that_is_faster_than_the_dataset_gives_the_frame_at_each_time(folder):
    film(folder, [(8 * t, 128, 128) for t in range(24)], 30, color_range="pc")
    assert everything(folder, episodes=[0])[TOP][:, 0, 0, 0].tolist() == [0, 24, 48, 72, 96]


def list_wrong_files(folder):
    (listed,) = folder.glob("meta/episodes/*/*")
    set_column(listed, "data/file_index", lambda _: 0)
    set_column(listed, f"videos/{TOP}/file_index", float)


def reorder_tasks(folder):
    set_column(folder / "meta/tasks.parquet", "task_index", lambda number: 2 - number)


UNUSUAL = {
    "wrong files listed": list_wrong_files,
    "tasks numbered oddly": reorder_tasks,
    "data renamed": lambda f: (f / DATA).rename(f / "data/chunk-000/more.parquet"),
    "no templates": lambda f: edit_info(f, lambda i: [i.pop("data_path"), i.pop("video_path")]),
    "Arrow's dtype": lambda f: edit_info(
        f, lambda i: i["features"]["action"].update(dtype="float")
    ),
    "byte order mark": lambda f: (f / "meta/info.json").write_text(
        (f / "meta/info.json").read_text(), "utf-8-sig", newline="\r\n"
    ),
}


@pytest.mark.parametrize("oddity", UNUSUAL)
def test_an_unusual_dataset_has_the_same_values(folder, oddity):
    UNUSUAL[oddity](folder)
    assert_same(everything(folder), READ)


def test_frames_need_not_be_numbered_from_zero_nor_totals_be_up_to_date(folder):
    for path in folder.glob("data/*/*"):
        set_column(path, "frame_index", lambda number: number + 7)
    edit_info(folder, lambda info: info.update(total_frames=20))
    with pytest.warns(RuntimeWarning, match="total_frames 20, but the episodes imported have 18"):
        assert_same(everything(folder), READ | {"frame_index": READ["frame_index"] + 7})


def test_other_episodes_can_be_chosen_as_the_advice_for_a_damaged_one_says(folder):
    cut(folder / DATA)
    assert everything(folder, episodes="2-3")["index"].tolist() == list(range(8, 18))


def test_a_missing_value_is_named_by_its_feature(folder):
    set_column(folder / DATA, "action", lambda _: None)
    with refused(ValueError, r"'action', which has a missing value.*exclude=") as options:
        from_lerobot(folder, **options)


@pytest.mark.parametrize("place", ["me/tiny", "hub/datasets--me--tiny/snapshots/5e1f"])
def test_an_id_names_what_lerobot_recorded_or_downloaded(tmp_path, monkeypatch, place):
    monkeypatch.setenv("HF_LEROBOT_HOME", str(tmp_path))
    shutil.copytree(TINY, tmp_path / place)
    (tmp_path / "hub/datasets--me--tiny/refs").mkdir(parents=True)
    (tmp_path / "hub/datasets--me--tiny/refs/v3.0").write_text("5e1f")
    assert_same(everything("me/tiny"), READ)


def version_2(folder, version="v2.1"):
    for layer in dict.fromkeys(["v2.1", version]):
        shutil.copytree(TINY.with_name(layer), folder, dirs_exist_ok=True)
    if version == "v2.0":
        (folder / "meta/episodes_stats.jsonl").unlink()
    return folder


@pytest.mark.parametrize("version", ["v2.0", "v2.1"])
def test_version_2_gives_what_the_release_that_wrote_it_reads(tmp_path, monkeypatch, version):
    monkeypatch.setenv("HF_LEROBOT_HOME", str(tmp_path))
    version_2(tmp_path / "me/old", version)
    read = dict(np.load(TINY.with_name("v2.npz")))
    statistics = json.loads(read.pop("stats").item())
    assert_same(everything("me/old"), read)
    assert_same(everything("me/old", episodes=[2]), {k: v[6:] for k, v in read.items()} | {
        "task": read["task"][6:].astype(read["task"].dtype)
    })  # fmt: skip
    with from_lerobot("me/old") as ring:
        assert ring.metadata["stats"].keys() == statistics.keys()
        for key, ours in ring.metadata["stats"].items():
            for name in ("min", "max", "mean", "std"):
                wanted = np.array(statistics[key][name], float)
                np.testing.assert_allclose(ours[name], wanted, 1e-9, 1e-12, err_msg=key)


OLD_VIDEO = "videos/chunk-001/observation.images.top/episode_000002.mp4"


@pytest.mark.parametrize(
    ("file", "words"),
    [
        (OLD_VIDEO, f"episode 2 in .*{OLD_VIDEO}"),
        ("data/chunk-000/episode_000001.parquet", "episode 1 in .*episode_000001.parquet"),
        ("meta/episodes.jsonl", "episodes.jsonl': it is not JSON"),
        ("meta/episodes_stats.jsonl", "episodes_stats.jsonl': it is not JSON"),
    ],
)
def test_a_cut_file_of_version_2_is_named(tmp_path, file, words):
    cut(version_2(tmp_path) / file)
    with refused(pixring.Corrupt, words) as options:
        from_lerobot(tmp_path, **options)


def test_pictures_are_resized_by_either_name_and_depth_keeps_its_values():
    got = everything(TINY, resize={TOP: (16, 24), "images.wrist": "20x18"})
    smaller = [Image.fromarray(each).resize((24, 16), Image.BILINEAR) for each in READ[TOP]]
    assert_same(got[TOP], np.stack(smaller))
    assert got["observation.images.wrist"].shape == (18, 20, 18, 3)
    assert_same(got[IMAGE], READ[IMAGE])
    whole = np.load(f"{DEPTHS}.npz")
    for key, value in everything(DEPTHS, resize=(16, 8)).items():
        assert_same(value, whole[key][:, 1::2, 2::4] if value.ndim == 4 else whole[key], key)


def test_a_second_dataset_is_appended_with_its_tasks_renumbered(folder):
    tasks = pq.read_table(folder / "meta/tasks.parquet")
    pq.write_table(tasks.take([2, 0, 1]), folder / "meta/tasks.parquet")
    with from_lerobot(TINY, capacity=40) as ring:
        assert from_lerobot(folder, into=ring) is ring
        assert_same(
            as_lerobot(ring, ring.gather(np.arange(18, 36)))["task"], everything(folder)["task"]
        )
        with pytest.raises(pixring.Full, match="no room for 18 more steps: it holds 36 of 40"):
            from_lerobot(TINY, into=ring)
        set_column(folder / "meta/tasks.parquet", tasks.column_names[-1], lambda text: f"{text}!")
        with pytest.raises(ValueError, match=r"lacks '007!'.*exclude='task_index'"):
            from_lerobot(folder, episodes=[1], into=ring)
        assert len(ring) == 36


def test_an_episode_that_fails_halfway_is_not_appended_in_part(folder):
    rows = iter(range(8))
    broken = {"bytes": b"no picture", "path": None}
    set_column(folder / DATA, IMAGE, lambda value: broken if next(rows) == 7 else value)
    with from_lerobot(TINY, episodes=[3], capacity=40) as ring:
        with pytest.raises(pixring.Corrupt, match="episode 1 in"):
            from_lerobot(folder, into=ring)
        assert ring.gather(ring.indices()).dataset_index.tolist() == [*range(14, 18), *range(5)]


def test_a_ring_at_a_path_outlives_its_import(tmp_path):
    from_lerobot(TINY, path=tmp_path / "data.ring").close()
    with pixring.Ring.open(path=tmp_path / "data.ring") as ring:
        assert_same(as_lerobot(ring, ring.gather(np.arange(18))), READ)


@pytest.mark.parametrize(
    ("options", "kind", "words"),
    [
        ({"episodes": range(10**12)}, IndexError, "no episode 4"),
        ({"episodes": "12"}, IndexError, "no episode 12"),
        ({"episodes": "3-1"}, ValueError, "as in 0,2,5-9"),
        ({"episodes": 2}, TypeError, "episodes must be a list"),
        ({"exclude": [1]}, TypeError, "exclude must be a list of names"),
        ({"exclude": ""}, ValueError, "exclude names ''"),
        ({"episode": [1]}, TypeError, "'episode' is not an option of an import"),
        ({"extras": {"z": pixring.Array(2, "float32")}}, ValueError, r"mutable=\['z'\]"),
    ],
    ids=str,
)
def test_a_bad_option_is_named(options, kind, words):
    with refused(kind, words) as keep:
        from_lerobot(TINY, **options, **keep)
