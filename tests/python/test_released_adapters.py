"""Buffers and models that versions 0.1 to 0.3 saved load whole, and can be written on."""

import functools
import io
import os
import pickle
import zipfile

import gymnasium
import numpy as np
import pytest
import torch
from pickles_support import assert_plain
from released_support import archives, assert_same, directory, replaced  # noqa: F401
from stable_baselines3 import DQN

import pixring.sb3

# isort: split
import make_adapters_2
import make_adapters_3
import make_sb3
import make_torchrl

ARRAYS = ("observations", "next_observations", "actions", "rewards", "dones", "timeouts")
FOLDERS = {1: "v1/python", 2: "v2/python", 3: "v2/0.3"}
since_0_2 = pytest.mark.parametrize("version", [2, 3], ids="0.{}".format)


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    @functools.cache
    def folder(version, name):
        archive = archives.GOLDEN.parents[1] / FOLDERS[version] / f"{name}.tar.gz"
        return archives.unpack(archive, tmp_path_factory.mktemp(name))

    return folder


@pytest.fixture(params=[1, 2, 3], ids="0.{}".format)
def sb3(request, unpacked):
    return unpacked(request.param, "sb3")


@pytest.fixture(params=[1, 2, 3], ids="0.{}".format)
def torchrl(request, unpacked):
    return unpacked(request.param, "torchrl")


@pytest.fixture
def relocated(directory):  # noqa: F811
    return lambda data: replaced(data, make_sb3.DIRECTORY, directory)


def assert_like_the_original(buffer, original):
    for name in ("pos", "full", "buffer_size", "n_envs", "observation_space", "action_space"):
        assert getattr(buffer, name) == getattr(original, name), name
    for name in ARRAYS:
        assert_same(getattr(buffer, name), getattr(original, name), name)
    if not original.size():
        return
    samples = []
    for each in (buffer, original):
        np.random.seed(0)
        samples.append(each.sample(64)._asdict())
    for sample in samples:  # past an episode's end the two differ in discount, and not in target
        if (discounts := sample.pop("discounts")) is not None:
            sample["bootstrap"] = discounts * (1 - sample["dones"])
    assert_same(*samples)


@pytest.mark.parametrize("case", make_sb3.CASES)
def test_an_sb3_buffer_equals_the_original_before_and_after_more_steps(case, sb3, relocated):
    *_, adds, options = make_sb3.CASES[case]
    buffer = pickle.loads(relocated((sb3 / f"{case}.pkl").read_bytes()))
    original = make_sb3.filled(case, original=True)
    assert type(buffer) is pixring.sb3.ReplayBuffer
    assert buffer.gamma == make_sb3.filled(case).gamma == options.get("gamma")
    assert_like_the_original(buffer, original)
    for each in (buffer, original):
        make_sb3.add(each, range(adds, adds + 26))
    assert_like_the_original(buffer, original)
    assert_plain(saved := pickle.dumps(buffer))
    assert_like_the_original(pickle.loads(saved), original)
    stats = buffer.ring.stats()
    assert stats["codec"] in ([options["codec"]] if "codec" in options else ["delta", "auto"])
    assert (stats["backing"] == "file") == ("directory" in options)
    assert "memory" not in options or stats["bytes_limit"] == 1 << 20


def test_an_sb3_buffer_of_0_1_says_that_its_rewards_cannot_be_changed(unpacked):
    buffer = pickle.loads((unpacked(1, "sb3") / "wrapped.pkl").read_bytes())
    with pytest.raises(TypeError, match=r"saved by pixring 0\.1"):
        buffer.rewards[:] = 1


@since_0_2
def test_an_sb3_buffer_keeps_what_was_changed_in_it(version, unpacked):
    buffer = pickle.loads((unpacked(version, "sb3") / "changed.pkl").read_bytes())
    original = make_adapters_2.changed(original=True)
    for each in (buffer, original):
        each.rewards[4] += 1
    assert_like_the_original(buffer, original)
    assert buffer.note == "mine"


@pytest.mark.filterwarnings("ignore:.*last trajectory")
@since_0_2
def test_a_hindsight_buffer_relabels_as_the_original_does(version, unpacked):
    buffer = pickle.loads((unpacked(version, "sb3") / "hindsight.pkl").read_bytes())
    original = make_adapters_2.hindsight(original=True)
    for times in (range(0), range(17, 24)):
        buffer.set_env(original.env)
        for each in (buffer, original):
            make_adapters_2.add_goals(each, times)
        assert_like_the_original(buffer, original)
        assert buffer.infos.tolist() == original.infos.tolist()
        assert_same(buffer.ep_length, original.ep_length)
        assert_plain(saved := pickle.dumps(buffer))
        buffer = pickle.loads(saved)


def test_a_model_with_n_steps_and_no_gamma_loads_and_its_buffer_names_its_discount(unpacked):
    folder = unpacked(2, "sb3")
    model = DQN.load(folder / "no-gamma.zip", gymnasium.make("CartPole-v1"), device="cpu")
    with pytest.warns(UserWarning, match=r"discounts by 0\.99"):
        model.load_replay_buffer(folder / "no-gamma.pkl")
    buffer = model.learn(8).replay_buffer
    assert (buffer.size(), buffer.n_steps, buffer.gamma) == (16, 3, 0.99)


@pytest.mark.parametrize("file", ["model.zip", "model-with-buffer.zip"])
def test_an_sb3_model_loads_with_its_buffer_and_learns_on(file, sb3):
    model = DQN.load(sb3 / file, gymnasium.make("CartPole-v1"), device="cpu")
    if file == "model.zip":
        assert model.replay_buffer.size() == 0
        model.load_replay_buffer(sb3 / "model-buffer.pkl")
    buffer = model.replay_buffer
    assert type(buffer) is pixring.sb3.ReplayBuffer and (buffer.pos, buffer.full) == (10, True)
    with np.load(sb3 / "model-buffer.npz") as saved:
        assert_same({name: getattr(buffer, name) for name in ARRAYS}, dict(saved))
    model.learn(8, reset_num_timesteps=False)
    assert buffer.pos == 18 and buffer.ring.stats()["codec"] == "zstd"


def load_torchrl(case, way, path, relocated):
    if way == "pickle":
        return pickle.loads(relocated(path.read_bytes()))
    if way == "torch":
        copy = io.BytesIO()
        with zipfile.ZipFile(path) as old, zipfile.ZipFile(copy, "w") as new:
            for name in old.namelist():
                new.writestr(name, relocated(old.read(name)))
        return torch.load(io.BytesIO(copy.getvalue()), weights_only=False)
    moved = os.fsdecode(relocated(os.fsencode(make_sb3.DIRECTORY)))
    if case in make_adapters_2.SLICES:
        buffer = make_adapters_2.new_slicer(case)
    else:
        options = {"directory": moved} if case == "directory" else {}
        buffer = make_torchrl.new_buffer(case, **options)
    if way == "dumps":
        buffer.loads(path)
    else:
        buffer.load_state_dict(torch.load(path, weights_only=False))
    return buffer


def assert_torchrl_steps(data, numbers, whole=True):
    wanted = make_torchrl.steps(numbers)
    wanted = wanted if whole else wanted.select(*data.keys())
    data = data.exclude("index", "index_generation", "priority_weight")
    assert set(data.keys(True, True)) == set(wanted.keys(True, True))
    for key, value in wanted.items(True, True):
        assert data[key].dtype == value.dtype and torch.equal(data[key], value), key


def assert_holds(buffer, count):
    """Positions count round, as in TorchRL's own storages."""
    size = make_torchrl.SIZE
    numbers = sorted(range(max(count - size, 0), count), key=lambda number: number % size)
    assert len(buffer) == len(numbers)
    if numbers:
        assert_torchrl_steps(buffer[:], numbers)
        sample = buffer.sample()
        assert_torchrl_steps(sample, [numbers[position] for position in sample["index"]])


@pytest.mark.parametrize("way", ["dumps", "state_dict", "pickle", "torch"])
@pytest.mark.parametrize("case", make_torchrl.CASES)
def test_a_torchrl_buffer_has_every_step_and_takes_more(case, way, torchrl, relocated):
    count = make_torchrl.CASES[case][0]
    buffer = load_torchrl(case, way, torchrl / f"{case}.{way}", relocated)
    assert type(buffer) is pixring.torchrl.ReplayBuffer
    assert buffer.write_count == count
    assert_holds(buffer, count)
    if make_torchrl.is_prioritized(case):
        assert (buffer.sampler.alpha, buffer.sampler.beta) == (0.7, 0.5)
        sample = buffer.sample()
        weights = (sample["number"] + 1.0) ** (-0.7 * 0.5)
        torch.testing.assert_close(sample["priority_weight"], weights / weights.max())
    buffer.extend(make_torchrl.steps(range(count, count + 10)))
    assert_holds(buffer, count + 10)
    assert_plain(saved := pickle.dumps(buffer))
    assert_holds(pickle.loads(saved), count + 10)
    assert (buffer.ring.stats()["backing"] == "file") == (case == "directory")


@pytest.mark.filterwarnings("ignore:SliceSampler returned a short")
@pytest.mark.parametrize("way", ["dumps", "state_dict", "pickle", "torch"])
@pytest.mark.parametrize("case", make_adapters_2.SLICES)
@since_0_2
def test_a_torchrl_buffer_goes_on_giving_slices(case, way, version, unpacked, relocated):
    buffer = load_torchrl(case, way, unpacked(version, "torchrl") / f"{case}.{way}", relocated)
    for count in (34, 44):
        assert_torchrl_steps(buffer[:], sorted(range(count - 20, count), key=lambda n: n % 20))
        sample = buffer.sample()
        assert_torchrl_steps(sample.select("number", "pixels"), sample["number"].tolist(), False)
        gaps = sample["number"].reshape(-1, 2).diff()
        assert gaps.eq(2 if case == "slices of rows" else 1).all()
        make_adapters_2.extend_slicer(buffer, case, range(count, count + 10))
        assert_plain(saved := pickle.dumps(buffer))
        buffer = pickle.loads(saved)


@since_0_2
def test_a_torchrl_buffer_that_was_pickled_after_its_parts_is_still_joined_to_them(
    version, unpacked
):
    saved = (unpacked(version, "torchrl") / "together.pickle").read_bytes()
    for _ in range(2):
        sampler, storage, buffer, _ = together = pickle.loads(saved)
        assert_holds(buffer, 14)
        sampler.beta = 0.25
        sampler.update_priority(3, 1e12)
        assert storage is buffer.storage and buffer.sampler.beta == 0.25
        assert buffer.sample()["index"].tolist() == [3] * 5
        saved = pickle.dumps(together)


@pytest.mark.parametrize("library", ["sb3", "torchrl"])
def test_a_buffer_with_a_quality_keeps_it_and_its_images(library, unpacked):
    folder = unpacked(3, library)
    buffer = pickle.loads((folder / "lossy.pkl").read_bytes())
    images = buffer.observations if library == "sb3" else buffer[:]["pixels"]
    assert_same(images, np.load(folder / "lossy.npy"))
    (field,) = buffer.ring.stats()["fields"].values()
    assert (field["encoding"], field["quality"]) == ("lossy", make_adapters_3.QUALITY)


def test_saves_with_options_that_are_now_refused_go_on_as_they_did(unpacked):
    folder = unpacked(2, "lax")
    table, blind = (pickle.loads((folder / f"{n}.pickle").read_bytes()) for n in ("table", "blind"))
    sample = table.sample(2)
    assert sample["pixels"].dtype == sample["table"].dtype == torch.float16
    blind.extend(blind[:2])
    assert blind[:]["number"].tolist() == [0, 1, 2, 3, 0, 1]
    model = DQN.load(folder / "level.zip", gymnasium.make("CartPole-v1"), device="cpu")
    model.load_replay_buffer(folder / "level.pkl")
    assert model.learn(8).replay_buffer.size() == 8


def test_a_torchrl_collector_goes_on_from_its_state(torchrl):
    collector = make_torchrl.new_collector()
    try:
        collector.load_state_dict(torch.load(torchrl / "collector.state_dict", weights_only=False))
        assert collector.policy.module.weight.eq(1).all()
        assert [data.numel() for data in collector] == [8, 8]  # the first of three was saved
    finally:
        collector.shutdown()
