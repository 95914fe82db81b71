"""pixring.torchrl.ReplayBuffer, beside TorchRL's own."""

import copy
import io
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import torchrl
from record_support import stacking
from tensordict import TensorDict, lazy_stack
from torchrl.collectors import Collector
from torchrl.data import (
    LazyMemmapStorage,
    LazyTensorStorage,
    ListStorage,
    PrioritizedSampler,
    PrioritizedSliceSampler,
    SamplerWithoutReplacement,
    SliceSampler,
    SliceSamplerWithoutReplacement,
    TensorDictMaxValueWriter,
    TensorDictReplayBuffer,
    TensorDictRoundRobinWriter,
)
from torchrl.data.replay_buffers.scheduler import LinearScheduler
from torchrl.envs import MultiStepTransform
from torchrl.modules import QValueActor
from torchrl.objectives import DQNLoss, SoftUpdate
from torchrl_support import assert_same, chase, chases, head, need_torchrls_priorities

from pixring.torchrl import ReplayBuffer


@pytest.fixture(scope="module")
def rollout():
    """[3, 100] steps, with terminations and truncations."""
    torch.manual_seed(0)
    env = chases()
    env.set_seed(0)
    collector = Collector(env, frames_per_batch=300, total_frames=300)
    [data] = collector
    collector.shutdown()
    assert data["next", "terminated"].any() and data["next", "truncated"].any()
    data.names = None
    return data


@pytest.fixture
def steps(rollout):
    return rollout.reshape(-1).clone()


def numbered(numbers):
    numbers = torch.as_tensor(numbers).float()
    return TensorDict({"x": numbers, ("next", "x"): numbers + 1}, numbers.shape)


def test_it_holds_and_samples_what_torchrls_buffer_does(steps):
    ours, theirs = (
        kind(storage=LazyTensorStorage(170), generator=torch.Generator().manual_seed(1))
        for kind in (ReplayBuffer, TensorDictReplayBuffer)
    )
    for part in steps.split(70):
        assert ours.extend(part.clone()).tolist() == theirs.extend(part.clone()).tolist()
        assert ours.add(part[0].clone()) == theirs.add(part[0].clone())
        assert (len(ours), ours.write_count) == (len(theirs), theirs.write_count)
        assert_same(ours.sample(64), theirs.sample(64))
    for index in (slice(None), slice(5, 50, 7), 3, -1, torch.tensor([9, 2])):
        assert_same(ours[index], theirs[index].exclude("index"))
    with pytest.raises(IndexError, match="170"):
        ours[170]
    assert stacking(ours.ring) == [(4, 0)]


ORDERS = {
    "[B, T]": lambda data: data.split(10, dim=1),
    "flattened": lambda data: [part.reshape(-1) for part in data.split(10, dim=1)],
    "step by step": lambda data: data.unbind(1),
    "[T, B]": lambda data: [data.permute(1, 0)],
    "lazy stack": lambda data: [lazy_stack(data.unbind(1), 1)],
}


@pytest.mark.parametrize("with_ids", [True, False])
@pytest.mark.parametrize("order", ORDERS)
def test_frames_are_stored_once_however_environments_are_interleaved(rollout, order, with_ids):
    data = rollout.clone() if with_ids else rollout.exclude("collector").clone()
    buffer = ReplayBuffer(1000)
    for part in ORDERS[order](data):
        index = buffer.extend(part)
        assert_same(buffer[index], part.exclude("index"))
    episodes = rollout["collector", "traj_ids"].unique().numel()
    assert buffer.ring.gather(np.arange(300)).first.sum() <= episodes
    assert stacking(buffer.ring) == [(4, 0)]


@pytest.mark.parametrize("make_env", [chase, chases])
def test_torchrls_own_collector_can_fill_it(make_env):
    buffer = ReplayBuffer(100)
    collector = Collector(make_env, frames_per_batch=30, total_frames=60, replay_buffer=buffer)
    assert list(collector) == [None, None]
    held = buffer[:]
    assert len(held) == 60
    assert torch.equal(held["next", "image"][:, :3], held["image"][:, 1:])


def test_shuffled_steps_come_back_exact_through_few_streams(steps):
    shuffled = steps[torch.randperm(300)].exclude("collector")
    buffer = ReplayBuffer(1000, streams=4, codec="zstd")
    buffer.extend(shuffled.clone())
    assert_same(buffer[:], shuffled)
    assert buffer.ring.stats()["writers"] <= 4


def test_any_keys_nesting_and_dtypes_come_back_exact():
    def image():
        return torch.rand(6, 20, 20, 3)

    data = TensorDict(
        {
            ("camera", "left"): image(),
            ("next", "camera", "left"): image(),
            "camera.left": torch.arange(6) + 2**53,
            "goal": image(),
            "hidden": torch.rand(6, 5, dtype=torch.bfloat16),
            ("next", "hidden"): torch.rand(6, 2, dtype=torch.float64),
            ("next", "reward"): torch.rand(6, 3, dtype=torch.float64),
            "agents": TensorDict({"action": torch.rand(6, 2, 4, requires_grad=True)}, [6, 2]),
            "obs": torch.ones(6, dtype=torch.bool),
            "empty": TensorDict({}, [6]),
        },
        [6],
    )
    for wanted in (data, data.exclude("next"), data.select(("next", "reward"))):
        buffer = ReplayBuffer(10)
        buffer.extend(wanted.copy())
        assert_same(buffer[:], wanted)


def test_dqn_loss_learns_from_prioritized_samples(steps):
    torch.manual_seed(0)
    actor = QValueActor(head(2, "action_value"), in_keys=["image"], spec=chase().action_spec)
    loss = DQNLoss(actor, action_space="categorical")
    loss.make_value_estimator(gamma=0.1)
    SoftUpdate(loss, tau=0.1)
    optimizer = torch.optim.Adam(loss.parameters(), 1e-3)
    buffer = ReplayBuffer(1000, alpha=0.7, beta=0.5, batch_size=32)
    buffer.extend(steps)
    before = loss(buffer[:])["loss"].item()
    for _ in range(150):
        batch = buffer.sample()
        optimizer.zero_grad()
        loss(batch)["loss"].backward()
        optimizer.step()
        buffer.update_tensordict_priority(batch)
    assert loss(buffer[:])["loss"].item() < 0.8 * before
    held = buffer.ring.priorities(batch["index"])
    np.testing.assert_allclose(held, batch["td_error"].ravel(), rtol=1e-4, atol=1e-7)


@pytest.mark.parametrize("given", ["options", "sampler"])
def test_sampling_follows_priorities_and_a_scheduler(given):
    torch.manual_seed(0)
    options = {"alpha": 1, "beta": 0.5}
    if given == "sampler":
        need_torchrls_priorities()
        options = {"sampler": PrioritizedSampler(4, **options)}
    buffer = ReplayBuffer(storage=ListStorage(4), **options)
    index = buffer.extend(numbered(range(6)))[2:]
    buffer.update_priority(index, torch.tensor([1.0, 0, 4, 0]))
    batch, info = buffer.sample(4000, return_info=True)
    assert set(batch["x"].tolist()) == {2, 4}
    assert (batch["x"] == 4).float().mean() == pytest.approx(0.8, abs=0.03)
    assert torch.equal(buffer[info["index"]]["x"], batch["x"])
    assert batch["priority_weight"].min() == pytest.approx(0.5, rel=1e-4)
    LinearScheduler(options.get("sampler", buffer), "beta", 1.0, 1).step()
    assert buffer.sample(4000)["priority_weight"].min() == pytest.approx(0.25, rel=1e-4)


def test_priorities_come_with_the_data_and_stale_or_bad_ones_change_nothing():
    buffer = ReplayBuffer(4, prioritized=True)
    buffer.extend(numbered(range(4)))
    stale = buffer.sample(8).set("td_error", torch.full((8,), 50.0))
    buffer.extend(numbered([[4, 5]]).set("td_error", torch.tensor([[[1.0, 2], [3, 0]]])))
    buffer.add(numbered(6).set("td_error", 4.0))
    buffer.add(numbered(7))
    buffer.update_tensordict_priority(stale)
    with pytest.raises(ValueError, match="priorit"):
        buffer.update_priority([0, 1], [1.0, float("nan")])
    assert buffer.ring.priorities([4, 5, 6, 7]).tolist() == [2, 3, 4, 4]


def test_priorities_and_steps_survive_a_corrected_guess_at_stacking():
    frames = torch.randint(0, 256, (20, 20, 20), dtype=torch.uint8)
    frames[:5] = 0
    stacks = frames.unfold(0, 3, 1).permute(0, 3, 1, 2)  # these would pass for RGB
    data = TensorDict({"pixels": stacks[:-1], ("next", "pixels"): stacks[1:]}, [17])
    buffer = ReplayBuffer(100, prioritized=True)
    buffer.update_priority(buffer.extend(data[:2]), [0.25, 0.5])
    buffer.sample(2)
    buffer.extend(data[2:])
    assert stacking(buffer.ring) == [(3, 0)]
    assert buffer.ring.priorities([0, 1]).tolist() == [0.25, 0.5]
    assert_same(buffer[:], data)
    assert buffer.sample(200)["index"].max() == 16


def test_ppos_minibatches_give_each_step_once_an_epoch():
    storage, sampler = LazyTensorStorage(12), SamplerWithoutReplacement()
    buffer = ReplayBuffer(storage=storage, sampler=sampler, batch_size=4)
    for first in (0, 100):
        data = numbered(range(first, first + 12))
        for _ in range(2):
            buffer.extend(data)
            assert sorted(torch.cat([batch["x"] for batch in buffer])) == data["x"].tolist()


@pytest.mark.parametrize("prioritized", [False, True])
def test_empty_drops_every_step(prioritized):
    buffer = ReplayBuffer(10, prioritized=prioritized)
    for _ in range(2):
        with pytest.raises(RuntimeError, match="empty"):
            buffer.sample(1)
        buffer.extend(numbered(range(7)))
        buffer.sample(1)
        buffer.empty()
        assert (len(buffer), buffer.write_count) == (0, 0)
    assert buffer.extend(numbered([50, 51])).tolist() == [0, 1]
    assert set(buffer.sample(99)["x"].tolist()) == {50, 51}


def test_transforms_prefetch_and_image_options_apply(steps):
    buffer = ReplayBuffer(1000, image_dtype="float32", batch_size=8, prefetch=2, device="cpu")
    buffer.append_transform(lambda data: data.set("twice", 2 * data["observation"]))
    buffer.extend(steps)
    for _ in range(4):
        batch = buffer.sample()
        wanted = steps[batch["index"]]
        assert batch.device == torch.device("cpu")
        assert torch.equal(batch["next", "image"], wanted["next", "image"] / 255)
        assert torch.equal(batch["twice"], 2 * wanted["observation"])


def test_n_step_transform_gives_what_it_gives_in_torchrls_buffer(steps):
    ours, theirs = (
        kind(storage=LazyTensorStorage(99), transform=MultiStepTransform(3, 0.9))
        for kind in (ReplayBuffer, TensorDictReplayBuffer)
    )
    for part in steps[:60].split(20):
        ours.extend(part.clone())
        theirs.extend(part.clone())
    assert_same(ours[:], theirs[:].exclude("index"))


@pytest.mark.parametrize("way", ["state_dict", "dumps", "pickle"])
def test_a_checkpoint_holds_the_steps_and_priorities(steps, tmp_path, way):
    first, second = (ReplayBuffer(200, prioritized=True) for _ in range(2))
    first.extend(steps[:250])
    first.update_priority(7, 1e12)
    first.sample(1)
    if way == "state_dict":
        file = io.BytesIO()
        torch.save(first.state_dict(), file)
        second.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    elif way == "dumps":
        first.dumps(tmp_path)
        second.loads(tmp_path)
    else:
        second = pickle.loads(pickle.dumps(first))
    assert second.sample(5)["index"].tolist() == [7] * 5
    assert second.extend(steps[250:]).tolist() == list(range(50, 100))
    assert (first.write_count, second.write_count) == (250, 300)
    assert_same(second[:], torch.cat([steps[200:], steps[100:200]]).exclude("index"))


def test_a_buffer_short_of_memory_says_so_and_samples_its_newest_steps():
    data = numbered(range(2000))
    data["pixels"] = data["next", "pixels"] = torch.randint(0, 256, (2000, 32, 32)).byte()
    buffer = ReplayBuffer(2000, memory="512KiB")
    with pytest.warns(RuntimeWarning, match="memory"):
        buffer.extend(data)
    assert 0 < len(buffer) < 500
    assert sorted(buffer[:]["x"].tolist()) == list(range(2000 - len(buffer), 2000))


@pytest.mark.parametrize(
    ("spoil", "named"),
    [
        (lambda data: data.exclude(("next", "x")), r"\('next', 'x'\) is missing"),
        (lambda data: data.set("y", data["x"]), "'y' is new"),
        (lambda data: data.set("x", data["x"].double()), "'x' is float64"),
        (lambda data: data.set("x", torch.zeros(2, 3)), r"'x' is float32\[3\]"),
        (lambda data: data[0], "add"),
        (lambda data: data.reshape(1, 2), "ndim=1"),
    ],
)
def test_a_bad_batch_is_refused_by_name_and_changes_nothing(spoil, named):
    buffer = ReplayBuffer(storage=LazyTensorStorage(10))
    buffer.extend(numbered([1, 2]))
    with pytest.raises(ValueError, match=named):
        buffer.extend(spoil(numbered([3, 4])))
    assert (buffer[:]["x"].tolist(), buffer.write_count) == ([1, 2], 2)


@pytest.mark.parametrize("value", ["text", torch.zeros(2, dtype=torch.cfloat), torch.zeros(2, 0)])
def test_an_entry_that_a_ring_cannot_hold_is_refused_by_name(value):
    data = numbered([1, 2])
    data["odd"] = value
    with pytest.raises(TypeError, match="'odd'"):
        ReplayBuffer(10).extend(data)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"capacity": None}, "capacity"),
        ({"capacity": None, "storage": ListStorage()}, "max_size"),
        ({"sampler": type("Mine", (SliceSampler,), {})(slice_len=4)}, "Mine"),
        ({"writer": TensorDictMaxValueWriter(rank_key="x")}, "TensorDictMaxValueWriter"),
        ({"shared": True}, "shared"),
        ({"sync": False}, "sync"),
        ({"dim_extend": 1}, "dim_extend"),
        ({"alpha": -1}, "alpha"),
        ({"codec": "jpeg"}, "codec"),
        ({"codec": "raw", "max_error": 4}, "max_error"),
        ({"codec": {"image": "raw"}, "max_error": {"image": 4}}, "max_error"),
        ({"level": 99}, "level"),
        ({"memory": "lots"}, "memory"),
        ({"image_dtype": "int8"}, "image_dtype"),
    ],
)
def test_what_cannot_be_served_is_refused_at_construction(options, named):
    with pytest.raises((TypeError, ValueError), match=named):
        ReplayBuffer(**{"capacity": 10, **options})


def test_codec_and_max_error_go_by_key():
    eights = torch.full((2, 16, 16), 8, dtype=torch.uint8)
    seen = TensorDict({("cameras", "top"): eights, "mask": eights, "depth": eights / 3}, [2])
    buffer = ReplayBuffer(10, max_error={("cameras", "top"): 2}, codec={"mask": "raw"})
    buffer.extend(seen.clone().set("next", seen))
    seen["cameras", "top"] = eights + 2
    assert_same(buffer[:]["next"], seen)
    assert buffer.ring.stats()["fields"]["obs.mask"]["codec"] == "raw"


def test_sharing_with_other_processes_is_refused_rather_than_losing_their_steps():
    with pytest.raises(TypeError, match="one process"):
        ReplayBuffer(10).share()


def test_the_default_writer_may_be_named():
    for writer in (TensorDictRoundRobinWriter, TensorDictRoundRobinWriter()):
        assert ReplayBuffer(2, writer=writer).extend(numbered(range(3))).tolist() == [0, 1, 0]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (ReplayBuffer, ReplayBuffer),
        (ReplayBuffer, TensorDictReplayBuffer),
        (TensorDictReplayBuffer, ReplayBuffer),
    ],
)
def test_a_storage_cannot_serve_two_buffers(first, second):
    storage = LazyTensorStorage(4)
    with pytest.raises(ValueError, match="codec"):
        ReplayBuffer(storage=storage, codec="jpeg")
    first(storage=storage)
    with pytest.raises(ValueError, match="another buffer"):
        second(storage=storage)
    if first is ReplayBuffer:
        assert len(second(storage=copy.deepcopy(storage))) == 0


def test_a_storage_of_two_axes_refuses_a_batch_of_three():
    buffer = ReplayBuffer(storage=LazyTensorStorage(8, ndim=2))
    with pytest.raises(ValueError, match="ndim=2"):
        buffer.extend(numbered([[[1, 2]]]))


def test_a_memmap_storage_keeps_the_ring_in_its_folder(tmp_path):
    buffer = ReplayBuffer(storage=LazyMemmapStorage(8, scratch_dir=tmp_path))
    buffer.extend(numbered([1, 2]))
    assert [file.suffix for file in tmp_path.iterdir()] == [".ring"]


def test_a_storage_whose_own_methods_will_not_run_is_reported():
    class Rounding(LazyTensorStorage):
        pass

    with pytest.warns(UserWarning, match="Rounding"):
        ReplayBuffer(storage=Rounding(8))


def test_priorities_can_be_set_through_the_sampler_that_was_passed_in():
    need_torchrls_priorities()
    sampler = PrioritizedSampler(4, alpha=1, beta=1)
    buffer = ReplayBuffer(4, sampler=sampler)
    sampler.update_priority(buffer.extend(numbered(range(3))), torch.tensor([0, 1e9, 0]))
    assert pickle.loads(pickle.dumps(buffer)).sample(9)["x"].tolist() == [1] * 9


@pytest.mark.parametrize(
    "options", [{}, {"prioritized": True}, {"sampler": SamplerWithoutReplacement}], ids=str
)
def test_indices_are_drawn_on_the_host_whatever_the_device(options):
    # Nothing can be read back from the meta device, and reading from a GPU would wait for it.
    buffer = ReplayBuffer(8, device="meta", **options)
    buffer.extend(numbered(range(8)))
    batch, info = buffer.sample(4, return_info=True)
    assert batch["x"].is_meta and batch["index"].is_meta and info["index"].is_meta
    moved = pickle.loads(pickle.dumps(buffer))
    moved.storage.device = "cpu"
    assert moved[:]["x"].tolist() == list(range(8))


def test_a_forked_reader_is_told_when_the_buffer_has_moved_on():
    buffer = ReplayBuffer(4)
    buffer.extend(numbered(range(4)))
    options = {"num_workers": 1, "persistent_workers": True, "multiprocessing_context": "fork"}
    loader = torch.utils.data.DataLoader(
        buffer.storage, batch_size=None, collate_fn=lambda step: step["x"].item(), **options
    )
    assert list(loader) == [0, 1, 2, 3]
    buffer.extend(numbered([4]))
    with pytest.raises(RuntimeError, match="forked"):
        list(loader)


@pytest.mark.parametrize("count", [0, 3])
def test_a_pickle_loads_where_its_directory_cannot_be_made(tmp_path, count):
    buffer = ReplayBuffer(8, directory=tmp_path / "node" / "scratch")
    buffer.extend(numbered(range(count)))
    saved = pickle.dumps(buffer)
    shutil.rmtree(tmp_path / "node", ignore_errors=True)
    (tmp_path / "node").touch()
    with pytest.warns(RuntimeWarning, match="directory"):
        loaded = pickle.loads(saved)
    loaded.load_state_dict(loaded.state_dict())
    loaded.extend(numbered([count]))
    assert loaded[:]["x"].tolist() == list(range(count + 1))


def test_a_dump_of_torchrls_own_buffer_is_refused_with_the_way_to_convert_it(tmp_path):
    theirs = TensorDictReplayBuffer(storage=LazyTensorStorage(4))
    theirs.extend(numbered([1, 2]))
    theirs.dumps(tmp_path)
    with pytest.raises(ValueError, match="another kind"):
        ReplayBuffer(4).loads(tmp_path)


@pytest.mark.parametrize("way", ["state_dict", "dumps", "pickle"])
def test_checkpoints_of_the_first_release_load_whole_and_take_more_steps(way):
    """Each is of a buffer like the one below, given steps 0 to 5 and priorities 5, 6, 7, 8."""
    if way == "pickle" and not torchrl.__version__.startswith("0.15."):
        pytest.skip("a pickle holds TorchRL's own attributes, and this one is of TorchRL 0.15")
    folder = Path(__file__).parents[1] / "golden" / "torchrl"
    buffer = ReplayBuffer(storage=LazyTensorStorage(4), alpha=1, beta=0.5)
    if way == "state_dict":
        buffer.load_state_dict(torch.load(folder / "state_dict.pt"))
    elif way == "dumps":
        buffer.loads(folder / "dumps")
    else:
        buffer = pickle.loads((folder / "buffer.pickle").read_bytes())
    assert_same(buffer[:], numbered([4, 5, 2, 3]).to("cpu"))
    assert buffer.extend(numbered([6])).tolist() == [2]
    assert buffer.ring.priorities([4, 5, 6, 3]).tolist() == [5, 6, 8, 8]
    assert (buffer.write_count, buffer.sample(2).device) == (7, torch.device("cpu"))
    with pytest.raises(ValueError, match="ndim=1"):
        buffer.extend(numbered([[7, 8]]))


SLICES = {
    "by length": lambda: SliceSampler(slice_len=4),
    "by end": lambda: SliceSampler(num_slices=8, end_key=("next", "done"), cache_values=True),
    "short": lambda: SliceSampler(slice_len=32, strict_length=False, truncated_key=None),
    "once each": lambda: SliceSamplerWithoutReplacement(num_slices=8),
    "prioritized": lambda: PrioritizedSliceSampler(180, 0.7, 0.5, num_slices=8),
}


def slicers(name, ndim=1, **options):
    return [
        kind(
            storage=LazyTensorStorage(180, ndim=ndim),
            sampler=SLICES[name](),
            generator=torch.Generator().manual_seed(1),
            **more,
        )
        for kind, more in ((ReplayBuffer, options), (TensorDictReplayBuffer, {}))
    ]


@pytest.mark.filterwarnings("ignore:SliceSampler returned a short")
@pytest.mark.parametrize("name", SLICES)
def test_slice_samplers_draw_what_they_draw_from_torchrls_storage(name, steps, monkeypatch):
    if name == "prioritized":
        need_torchrls_priorities()
    ours, theirs = slicers(name)
    asked, get = [], type(ours.storage).get
    monkeypatch.setattr(type(ours.storage), "get", lambda s, i: asked.append(i) or get(s, i))
    for part in steps.split(75):
        for buffer in (ours, theirs):
            buffer.extend(part.clone())
        for _ in range(2):
            got, wanted = ours.sample(32), theirs.sample(32)
            assert_same(got, wanted)
            if name == "prioritized":
                for buffer in (ours, theirs):
                    buffer.update_priority(got["index"].flatten(), torch.arange(1.0, 33))
    assert len(asked) == 8, "only the samples are decoded"


def test_slices_follow_each_env_across_batches_and_a_checkpoint(rollout, tmp_path):
    ours, theirs = slicers("by end", ndim=2)
    for number, part in enumerate(rollout[:, :96].split(4, dim=1)):
        for buffer in (ours, theirs):
            buffer.extend(part.clone())
        if number % 8 == 7:
            assert_same(ours.sample(40).exclude("index"), theirs.sample(40).exclude("index"))
    ours.dumps(tmp_path)
    loaded = slicers("by end", ndim=2)[0]
    loaded.loads(tmp_path)
    for buffer in (loaded, pickle.loads(pickle.dumps(ours))):
        counts = buffer.sample(40)["step_count"].reshape(8, 5)
        assert (counts.diff() == 1).all()
    with pytest.raises(ValueError, match=r"from \[3, T\] batches"):
        ours.extend(rollout[0])
    with pytest.raises(ValueError, match="Use 102"):
        ReplayBuffer(100, sampler=SLICES["by end"]()).extend(rollout)


@pytest.mark.filterwarnings("ignore:.*ran out of memory")
def test_slices_are_whole_in_a_buffer_that_is_short_of_memory(steps):
    buffer = ReplayBuffer(1000, sampler=SLICES["by length"](), memory="256KiB", codec="raw")
    for part in steps.split(75):
        buffer.extend(part.clone())
        assert (buffer.sample(64)["step_count"].reshape(16, 4).diff() == 1).all()
    assert len(buffer) < 300


def test_a_slice_sampler_that_is_set_later_follows_each_env_or_is_refused(rollout):
    buffer = ReplayBuffer(300)
    buffer.extend(rollout.clone())
    state = buffer.state_dict()
    with pytest.raises(ValueError, match="one row into the next"):
        buffer.set_sampler(SLICES["by end"]())
    buffer.empty()
    buffer.set_sampler(SLICES["by end"]())
    for part in rollout.split(4, dim=1):
        buffer.extend(part.clone())
    assert (buffer.sample(40)["step_count"].reshape(8, 5).diff() == 1).all()
    with pytest.raises(ValueError, match="one row into the next"):
        buffer.load_state_dict(state)


@pytest.mark.parametrize("options", [{"prioritized": True}, {"shift": 4}], ids=str)
def test_the_generator_decides_all_that_is_drawn(steps, options):
    buffer, samples = ReplayBuffer(300, batch_size=16, **options), []
    buffer.extend(steps)
    for _ in range(2):
        buffer.set_rng(torch.Generator().manual_seed(3))
        samples.append(buffer.sample())
    assert_same(*samples)
    assert not torch.equal(buffer.sample()["image"], samples[0]["image"])


@pytest.mark.parametrize(
    "options",
    [{"image_dtype": "float32"}, {"channels_first": True}, {"shift": 2}, {"max_error": 2}],
    ids=str,
)
def test_an_image_option_is_refused_where_no_image_is_stored_once(steps, options):
    buffer = ReplayBuffer(10, **options)
    with pytest.raises(ValueError, match=f'{next(iter(options))} would change nothing.*"next"'):
        buffer.extend(steps[:2].exclude(("next", "image")))


def test_a_directory_is_found_from_where_the_buffer_was_made(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    buffer = ReplayBuffer(4, directory="rings")
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    buffer.extend(numbered([1]))
    assert Path(buffer.ring.path).parent == tmp_path / "rings"


def test_a_traj_key_that_slices_cannot_follow_is_refused(steps):
    buffer = ReplayBuffer(300, sampler=SliceSampler(slice_len=4, traj_key="episode"))
    with pytest.raises(ValueError, match=r"traj_key is 'episode', which is int64\[2\]"):
        buffer.extend(steps.set("episode", torch.zeros(300, 2, dtype=torch.int64)))
        buffer.sample(8)


def test_a_huge_batch_is_refused_with_the_limit():
    buffer = ReplayBuffer(4)
    buffer.extend(numbered([1]))
    with pytest.raises(ValueError, match=r"batch_size.*limit"):
        buffer.sample(10**12)


def test_image_dtype_and_shift_go_by_key():
    table = torch.rand(2, 16, 16, dtype=torch.float64)
    top = torch.randint(256, (2, 16, 16), dtype=torch.uint8)
    seen = TensorDict({("cameras", "top"): top, "table": table}, [2])
    key = "cameras", "top"
    buffer = ReplayBuffer(4, image_dtype={key: "float32"}, shift={key: 4})
    buffer.extend(seen.clone().set("next", seen))
    batch = buffer[[0] * 32]
    assert batch[key].dtype == torch.float32 and len(batch[key].unique(dim=0)) > 1
    assert batch["table"].eq(table[0]).all()
