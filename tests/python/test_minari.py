"""Datasets that minari wrote come in whole, and go out again as they were."""

import io
import json
import shutil
import tracemalloc

import gymnasium
import h5py
import minari
import numpy as np
import pytest
from datasets_support import assert_same, refused
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer
from minari.data_collector.callbacks import EpisodeMetadataCallback
from PIL import Image
from support import FRAME, NUMBER

import pixring
from pixring.datasets import _episodes, from_minari, to_minari

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # minari wants authors and links

OBSERVATION = spaces.Dict(
    image=spaces.Box(0, 255, (32, 36, 3), np.uint8),
    state=spaces.Box(np.float32([-np.inf, 0.1]), np.float32([0.3, np.inf])),
    more=spaces.Tuple([spaces.MultiBinary(3), spaces.MultiDiscrete([2, 5], start=[1, -2])]),
)
ACTION = spaces.Discrete(3, start=-1)
LENGTHS = [4, 1, 6]


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "mes données"))
    return tmp_path / "mes données"


def samples(space, count):
    return gymnasium.vector.utils.batch_space(space, count).sample()


def create(change=lambda number, episode: None, observation=OBSERVATION, **options):
    random, buffers = np.random.default_rng(0), []
    for number, length in enumerate(LENGTHS):
        end = np.arange(length) == length - 1
        episode = {
            "seed": 2**64 - 1 - number,
            "observations": samples(observation, length + 1),
            "actions": samples(ACTION, length),
            "rewards": random.normal(size=length),
            "terminations": end & (number == 0),
            "truncations": end & (number == 1),
            "infos": {"qpos": random.random((length + 1, 2))},
        }
        change(number, episode)
        buffers.append(EpisodeBuffer(**episode))
    return minari.create_dataset_from_buffers(
        "test/source-v0",
        buffers,
        observation_space=observation,
        action_space=ACTION,
        **options,
    )


def contents(dataset):
    return tuple(vars(episode) for episode in dataset)


@pytest.mark.parametrize(
    "options",
    [
        {"data_format": stored, "jpeg_encoding": jpeg}
        for stored in ("hdf5", "arrow", "parquet")
        for jpeg in (False, True)
    ],
    ids=str,
)
def test_a_round_trip_through_a_snapshot_is_exact(options, tmp_path, monkeypatch):
    monkeypatch.setattr(_episodes, "_CHUNK_BYTES", 16_000)  # four steps
    source = create(env=gymnasium.spec("CartPole-v1"), author="Zoé", **options)
    source.storage.update_episode_metadata(source.storage.apply(EpisodeMetadataCallback()))
    with from_minari("test/source-v0") as ring:
        batch = ring.gather(np.arange(5, 11))
        assert_same(batch.obs["image"], source[2].observations["image"][:-1])
        assert_same(batch.next_infos["qpos"], source[2].infos["qpos"][1:])
        assert_same(batch.reward, source[2].rewards.astype(np.float32))
        ring.save(tmp_path / "saved")
    with pixring.Ring.load(tmp_path / "saved") as ring:
        to_minari(ring, "other/deeper/copy-v1")

    copy = minari.load_dataset("other/deeper/copy-v1")
    assert_same(contents(copy), contents(source))
    described = [
        json.loads((d.storage.data_path / "metadata.json").read_text()) for d in (copy, source)
    ]
    for each in described:  # minari sorts a Dict space's keys when it reads one
        each["observation_space"] = json.loads(each["observation_space"])
    for key in described[1].keys() - {"dataset_id", "dataset_size", "data_format", "jpeg_encoding"}:
        assert described[0][key] == described[1][key], key  # the spaces' bounds are among these
    notes = [list(d.storage.get_episode_metadata(range(3))) for d in (copy, source)]
    assert notes[0] == notes[1] and len(notes[0][0]) == 8
    assert copy.recover_environment().spec.id == "CartPole-v1"


def test_what_datasets_hold_beyond_their_spaces_survives_too():
    def change(number, episode):
        episode["observations"]["state"] = episode["observations"]["state"] + np.float64(1e-12)
        episode["rewards"] = np.arange(LENGTHS[number])
        episode["infos"] = {"deep": {"by step": np.ones(LENGTHS[number], bool)}, **episode["infos"]}
        episode["options"] = {"goal": {"x": number}}

    source = create(change, jpeg_encoding=False).filter_episodes(lambda episode: episode.id < 2)
    with from_minari(source) as ring:
        copy = to_minari(ring, "copy-v0")
    assert_same(contents(copy), contents(source))
    assert copy.observation_space == OBSERVATION
    assert next(copy.storage.get_episode_metadata([1]))["options"] == {"goal": {"x": 1}}


def test_a_ring_goes_out_and_comes_back_without_its_unfinished_episode(make_ring, tmp_path):
    extras = {"logp": pixring.Array((), "float32")}
    ring = make_ring(FRAME, spaces.Box(-1, 2, (2,)), extras=extras, metadata={"run": "é"})
    frames = np.random.default_rng(0).integers(256, size=(9, *FRAME.shape), dtype=np.uint8)
    writer = ring.writer()
    for t in range(8):
        writer.add(frames[t], [t / 8, 0], t / 3, frames[t + 1], t == 2, t == 5, logp=-t)
    with pytest.warns(RuntimeWarning, match="2 of the ring's 8 steps are left out"):
        dataset = to_minari(ring, tmp_path / "played-v0")
    assert dataset.action_space == spaces.Box(-1, 2, (2,))
    assert dataset.observation_space == spaces.Box(0, 255, FRAME.shape, np.uint8)
    assert dataset[1].infos["logp"].tolist() == [0, -3, -4, -5]
    with from_minari(tmp_path / "played-v0", exclude="exact_reward") as back:
        assert_same(dict(back.gather(np.arange(6))), dict(ring.gather(np.arange(6))))
        assert back.metadata["run"] == "é"


def test_a_ring_with_no_action_and_a_bfloat16_extra_goes_out(make_ring):
    pytest.importorskip("ml_dtypes", reason="NumPy needs ml_dtypes to read bfloat16")
    ring = make_ring(NUMBER, {}, extras={"state": pixring.Array(2, "bfloat16")})
    ring.writer().add(1, {}, 0, 2, True, state=[1.5, -2.0])
    with from_minari(to_minari(ring, "odd-v0")) as back:
        assert_same(back.gather([0]).state, np.float32([[1.5, -2]]))


def test_an_export_replaces_only_a_dataset_and_only_when_told(make_ring, root):
    source = create()
    with from_minari(source, episodes=[1]) as ring:
        with pytest.raises(FileExistsError, match="overwrite=True"):
            to_minari(ring, "test/source-v0")
        (root / "notes-v0").mkdir()
        (root / "notes-v0/mine").touch()
        with pytest.raises(FileExistsError, match="is no Minari dataset"):
            to_minari(ring, "notes-v0", overwrite=True)
        before = sorted(root.rglob("*"))
        for name in ("test/source-v0", "new/empty-v0"):
            with pytest.raises(ValueError, match="no whole episode"):
                to_minari(make_ring(), name, overwrite=True)
        with pytest.raises(ValueError, match="no Minari id"):
            to_minari(ring, "no version")
        with pytest.raises(ValueError, match="queue"):
            to_minari(make_ring(mode="queue"), "queue-v0")
        with pytest.raises(ValueError, match="key 'a/b'"):
            to_minari(make_ring({"a/b": NUMBER}), "slash-v0")
        assert sorted(root.rglob("*")) == before and source.total_steps == 11
        assert to_minari(ring, "test/source-v0", overwrite=True).total_steps == 1


def test_an_export_stops_before_the_disk_is_full_and_leaves_nothing(root, monkeypatch):
    with from_minari(create()) as ring:
        before, usage = sorted(root.rglob("*")), shutil.disk_usage(root)
        monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=2**20))
        with pytest.raises(OSError, match=r"copy-v0/data': its disk is nearly full"):
            to_minari(ring, "copy-v0")
    assert sorted(root.rglob("*")) == before


def test_parts_that_a_ring_cannot_hold_are_named_with_the_way_out():
    def change(number, episode):
        episode["infos"]["rare"] = np.zeros(9)
        episode["infos"]["wave"] = np.zeros(LENGTHS[number] + 1, complex)
        if number == 2:
            episode["infos"]["late"] = np.zeros(LENGTHS[number] + 1)

    source = create(change, spaces.Dict(cell=spaces.Discrete(4)))
    names = ["infos.rare", "infos.wave"]
    with refused(ValueError, r"nor text.*exclude=\['infos.rare', 'infos.wave'") as keep:
        from_minari(source, **keep)
    with refused(ValueError, r"in episode 2.*exclude=\['infos.late'\]") as keep:
        from_minari(source, exclude=names, **keep)
    with from_minari(source, exclude=[*names, "infos.late"]) as ring:
        assert len(ring) == 11 and list(ring.extras["infos"]) == ["qpos"]


@pytest.mark.parametrize("stored", ["hdf5", "arrow"])
def test_text_makes_the_round_trip_with_its_space(stored, tmp_path):
    def change(number, episode):
        episode["observations"]["mission"] = list(episode["observations"]["mission"])
        episode["infos"]["said"] = [f"é{t}" for t in range(LENGTHS[number] + 1)]

    mission = spaces.Text(30, min_length=2, charset="a é赤")
    source = create(change, spaces.Dict(mission=mission), data_format=stored)
    with from_minari(source) as ring:
        assert ring.gather([0, 1]).next_infos["said"].tolist() == ["é1", "é2"]
        ring.save(tmp_path / "saved")
    with pixring.Ring.load(tmp_path / "saved") as ring:
        copy = to_minari(ring, "copy-v0")
    assert copy.observation_space["mission"] == mission
    for ours, theirs in zip(copy, source, strict=True):
        assert ours.observations == theirs.observations
        assert ours.infos["said"][1].decode() == "é1"


def test_a_rings_own_text_is_exported_with_the_characters_that_it_has(make_ring):
    ring = make_ring(pixring.Text(30), pixring.Text(9), extras={"why": pixring.Text(30)})
    ring.writer().add("赤 a", "go", 0.0, "", True, why="né")
    dataset = to_minari(ring, "own-v0")
    assert dataset[0].observations == ["赤 a", ""] and dataset[0].actions == ["go"]
    assert dataset.observation_space == spaces.Text(30, min_length=0, charset="赤 a")
    with from_minari(dataset) as again:
        assert again.gather([0]).why.tolist() == ["né"]


def test_an_episode_that_goes_on_after_its_end_is_split_with_a_warning():
    source = create(lambda number, episode: episode["terminations"].put(0, number == 2))
    with pytest.warns(RuntimeWarning, match="goes on after"), from_minari(source) as ring:
        assert np.flatnonzero(ring.gather(np.arange(11)).first).tolist() == [0, 4, 5, 6]


def test_a_damaged_dataset_is_refused_by_file_and_episode_and_leaves_no_ring():
    source = create(lambda n, e: e.update(actions=e["actions"][: 5 if n == 2 else None]))
    main, described = (source.storage.data_path / n for n in ("main_data.hdf5", "metadata.json"))
    with refused(
        pixring.Corrupt, r"episode 2 in .*main_data\.hdf5': its actions are not 6"
    ) as keep:
        from_minari(source, **keep)
    main.write_bytes(main.read_bytes()[:-2000])
    with refused(pixring.Corrupt, r"episode 0 in .*main_data\.hdf5.*truncated") as keep:
        from_minari(source, **keep)
    described.write_text(described.read_text().replace(minari.__version__, "9.0.0"))
    with refused(pixring.Corrupt, r"metadata\.json': it has minari_version '9\.0\.0'") as keep:
        from_minari("test/source-v0", **keep)
    with refused(FileNotFoundError, "minari download") as keep:
        from_minari("test/absent-v0", **keep)


def edit_metadata(dataset, change):
    path = dataset.storage.data_path / "metadata.json"
    metadata = json.loads(path.read_text())
    change(metadata)
    path.write_text(json.dumps(metadata))


def comes_back(source, name="test/source-v0", wanted=None):
    with from_minari(name) as ring:
        assert_same(contents(to_minari(ring, "copy-v0")), wanted or contents(source))


def test_the_code_that_a_dataset_names_is_never_run(tmp_path):
    source = create(env=gymnasium.spec("CartPole-v1"))
    spec = {"entry_point": "os:mkdir", "kwargs": {"path": str(tmp_path / "ran")}}
    edit_metadata(source, lambda m: m.update(env_spec=json.dumps(json.loads(m["env_spec"]) | spec)))
    edit_metadata(source, lambda metadata: metadata.pop("action_space"))
    with refused(pixring.Corrupt, "no action_space.*If you trust") as keep:
        from_minari("test/source-v0", **keep)
    from_minari(source).close()  # its user has loaded this one already
    assert not (tmp_path / "ran").exists()


def test_a_picture_is_never_handed_to_another_program():
    source, file = create(), io.BytesIO()
    Image.new("RGB", (36, 32)).save(file, "EPS")
    with h5py.File(source.storage.data_path / "main_data.hdf5", "a") as main:
        del main["episode_0/observations/image"]
        main["episode_0/observations/image"] = np.uint8([list(file.getvalue())] * 5)
    with refused(pixring.Corrupt, "episode 0 in .*a picture is none of") as keep:
        from_minari(source, **keep)


@pytest.mark.parametrize("way", ["link", "external", "virtual"])
def test_values_are_never_read_from_a_file_that_the_dataset_names(tmp_path, way):
    source, secret = create(), str(tmp_path / "secret")
    with h5py.File(secret, "w") as other:
        other["values"] = np.ones((5, 2))
    with h5py.File(source.storage.data_path / "main_data.hdf5", "a") as main:
        infos = main["episode_0/infos"]
        del infos["qpos"]
        if way == "link":
            infos["qpos"] = h5py.ExternalLink(secret, "values")
        elif way == "external":
            infos.create_dataset("qpos", (5, 2), "f8", external=secret)
        else:
            layout = h5py.VirtualLayout((5, 2), "f8")
            layout[:] = h5py.VirtualSource(secret, "values", (5, 2))
            infos.create_virtual_dataset("qpos", layout)
    with refused(pixring.Corrupt, "its 'qpos' is a link") as keep:
        from_minari(source, **keep)


def test_keys_that_differ_only_in_their_nesting_keep_their_own_values():
    def change(number, episode):
        episode["observations"]["a.b"] = episode["observations"]["a.b"].astype(np.float64)
        episode["infos"] = {"c.d": episode["infos"]["qpos"], "c": {"d": -episode["infos"]["qpos"]}}

    box = spaces.Box(0, 1, (2,))
    source = create(change, spaces.Dict({"a.b": box, "a": spaces.Dict(b=box)}))
    comes_back(source)
    assert minari.load_dataset("copy-v0").observation_space == source.observation_space


def test_what_minari_combines_and_splits_comes_in(root):
    whole = minari.combine_datasets([create(), minari.load_dataset("test/source-v0")], "both-v0")
    comes_back(whole, "both-v0")
    part = minari.split_dataset(whole, [4, 2], seed=1)[0]
    with from_minari(part) as ring:
        actions = np.concatenate([episode.actions for episode in part])
        assert_same(ring.gather(np.arange(len(ring))).action, actions)


@pytest.mark.parametrize("stored", ["hdf5", "arrow"])
def test_what_a_data_collector_records_comes_back(stored):
    pytest.importorskip("jax", reason="Minari's DataCollector needs JAX")
    env = minari.DataCollector(gymnasium.make("Pendulum-v1", 5), data_format=stored)
    for seed in range(2):
        env.reset(seed=seed, options={"x_init": 0.5})
        for _ in range(5 - seed):
            env.step(env.action_space.sample())
    comes_back(env.create_dataset("test/source-v0"))


def test_pictures_from_before_minari_used_jpeg_come_in():
    source = create(jpeg_encoding=False)
    wanted = contents(source)
    edit_metadata(source, lambda metadata: metadata.pop("jpeg_encoding"))
    comes_back(source, wanted=wanted)


def test_an_episode_that_minari_wrote_in_pieces_comes_in_whole():
    source = create(jpeg_encoding=False)
    source.storage.update_episode_metadata([{"total_steps": 2}], [2])
    comes_back(source)


def test_resized_pictures_keep_their_bounds_and_can_be_appended():
    source = create(jpeg_encoding=True)
    with from_minari(source, resize=(16, 18), capacity=22) as ring:
        from_minari(source, resize=(16, 18), into=ring)
        copy = to_minari(ring, "small-v0")
    assert copy.observation_space["image"] == spaces.Box(0, 255, (16, 18, 3), np.uint8)
    pictures = map(Image.fromarray, source[2].observations["image"])
    smaller = np.stack([each.resize((18, 16), Image.BILINEAR) for each in pictures])
    assert_same(copy[2].observations["image"], smaller)
    assert_same(copy[5].observations["image"], smaller)


def test_an_id_may_end_with_a_slash(root):
    create()
    with from_minari("test/source-v0/") as ring:
        assert to_minari(ring, "cart/x-v0/").storage.data_path == root / "cart/x-v0/data"


def test_replacing_a_dataset_keeps_what_else_is_in_its_folder(root):
    folder = create().storage.data_path.parent
    for name in ("README.md", "data/model.pt"):
        (folder / name).write_text("mine")
    with from_minari(folder, episodes=[1]) as ring:
        with pytest.raises(FileExistsError, match=r"model\.pt', which is no part"):
            to_minari(ring, folder, overwrite=True)
        (folder / "data/model.pt").unlink()
        assert to_minari(ring, folder, overwrite=True).total_steps == 1
    assert (folder / "README.md").read_text() == "mine"


def test_a_long_episode_is_exported_a_chunk_at_a_time(make_ring, monkeypatch):
    monkeypatch.setattr(_episodes, "_CHUNK_BYTES", 2**20, raising=False)
    frame = pixring.Array((64, 64, 3), "uint8")
    ring = make_ring(frame, capacity=2000)
    with ring.writer() as writer:
        writer.reset(np.zeros(frame.shape, np.uint8))
        for t in range(1, 2001):
            writer.step(0, np.full(frame.shape, t % 256, np.uint8), 0, t == 2000)
    tracemalloc.start()
    try:
        dataset = to_minari(ring, "long-v0")
        most = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert most < 8 * 2**20  # of 23 MiB
    assert dataset[0].observations[:, 9, 9, 1].tolist() == [t % 256 for t in range(2001)]


def test_an_episode_that_is_evicted_while_it_is_exported_is_left_out(make_ring, monkeypatch):
    ring, gather = make_ring(NUMBER), pixring.Ring.gather
    with ring.writer() as writer:
        for t in range(2):
            writer.add(t, 0, 0, t + 5, True)

    def evicting(self, index, **options):
        if index[0] == 0 and "next_obs" in options["fields"]:
            raise IndexError("step 0 is not held")
        return gather(self, index, **options)

    monkeypatch.setattr(pixring.Ring, "gather", evicting)
    with pytest.warns(RuntimeWarning, match="1 of the ring's 2 steps are left out"):
        (episode,) = to_minari(ring, "live-v0")
    assert episode.observations.tolist() == [1, 6]


def test_a_space_that_minari_does_not_know_is_named():
    edit_metadata(create(), lambda metadata: metadata.update(action_space='{"type": "Graph"}'))
    with refused(pixring.Corrupt, "its action_space is no space.*Graph") as keep:
        from_minari("test/source-v0", **keep)
