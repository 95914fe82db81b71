"""ring.dataset() behind a stock DataLoader, and batches as torch's own."""

import copy
import io
import multiprocessing
import os
import pickle

import numpy as np
import pytest
from support import NUMBER, play

import pixring

torch = pytest.importorskip("torch")

from dataset_workers import fill_with_one_picture, with_private_bytes  # noqa: E402
from torch.utils import _pytree  # noqa: E402
from torch.utils.data import (  # noqa: E402
    BatchSampler,
    ConcatDataset,
    DataLoader,
    Subset,
    default_collate,
    random_split,
)

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")

CHUNKS = {"offsets": {"action": range(3), "obs.state": [-1, 0]}, "edge": "clamp"}


@pytest.fixture(autouse=True)
def forks():
    """Forked workers start soonest, and importing TorchRL changes the default."""
    before = multiprocessing.get_start_method(allow_none=True)
    multiprocessing.set_start_method("fork", force=True)
    yield
    multiprocessing.set_start_method(before, force=True)


@pytest.fixture
def ring(make_ring):
    """Eight of its pictures are large enough to come from a worker in shared memory."""
    space = {"image": pixring.Array((96, 96, 3), "uint8"), "state": (NUMBER, NUMBER)}
    ring = make_ring(space, extras={"latent": pixring.Array((2,), "bfloat16")})
    rng = np.random.default_rng(0)
    with ring.writer() as writer:
        for t in range(45):
            obs = {"image": rng.integers(256, size=(96, 96, 3), dtype=np.uint8), "state": (t, -t)}
            if t % 15:
                writer.step(t, obs, t, t % 15 == 14, latent=[t, 0.5])
            else:
                writer.reset(obs)
    return ring


def assert_same(got, expected):
    (ours, our_nesting), (theirs, their_nesting) = map(_pytree.tree_flatten, (got, expected))
    assert our_nesting == their_nesting
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


def stock_batches(data, size):
    """What torch makes of items that are plain dicts."""
    groups = BatchSampler(range(len(data)), size, False)
    return [default_collate([data[i] for i in group]) for group in groups]


@pytest.mark.parametrize("among", [None, [5, 6, 7], [[30, 2], [-1, 2]]])
def test_an_item_is_what_gather_gives(ring, among):
    data = ring.dataset(among, n_step=2, **CHUNKS)
    index = [i for i in np.ravel(among or range(42)) if i >= 0]
    expected = [dict(ring.gather(i, 2, device="cpu", **CHUNKS)) for i in index]
    assert_same(list(data), expected)
    assert_same(list(data.__getitems__([-1, 0])), [expected[-1], expected[0]])
    assert_same(data[[1, 0]], dict(ring.gather(index[1::-1], 2, device="cpu", **CHUNKS)))
    for twin in (pickle.loads(pickle.dumps(data)), copy.deepcopy(data)):
        assert_same(twin[1], expected[1])
    with pytest.raises(IndexError, match=f"no item {len(index)}: this dataset has {len(index)}"):
        data[len(index)]


@pytest.mark.parametrize("fields", [None, ["obs.state.1"]])
def test_the_default_collate_takes_a_batch_back_with_no_copy(ring, fields):
    data = ring.dataset(fields=fields)
    rows = data.__getitems__([0, 1, 2])
    batch = default_collate(rows)
    assert batch["obs"]["state"][1] is rows.fields["obs"]["state"][1]
    assert_same(batch, stock_batches(data, 3)[0])


def change_first(items):
    items[0]["action"] = items[0]["action"] + 100
    return default_collate(items)


def change_all(items):
    for item in items:
        item["obs"].pop("image")
    return default_collate(items)


def sort(items):
    items.sort(key=lambda item: -item["index"])
    return default_collate(items)


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize(
    "collate",
    [change_first, change_all, sort, lambda items: default_collate(items[1:] + items[:1]), list],
)
def test_a_collate_of_ones_own_gets_what_acts_as_a_list_of_dicts(ring, collate, workers):
    data = ring.dataset(range(8), fields=["obs", "action", "index"])
    (batch,) = DataLoader(data, 8, collate_fn=collate, num_workers=workers)
    assert_same(batch, collate(list(data)))


@pytest.mark.parametrize("start", ["fork", "spawn", "forkserver"])
def test_workers_give_batches_that_stay_as_they_came(ring, start):
    data = ring.dataset(np.arange(42)[::-1], **CHUNKS)
    expected = stock_batches(data, 8)
    loader = DataLoader(
        data, 8, num_workers=1, multiprocessing_context=start, persistent_workers=True
    )
    kept = list(loader)
    for _ in range(3):
        for batch, stock in zip(loader, expected, strict=True):
            assert_same(batch, stock)
            batch["obs"]["image"].zero_()
    assert_same(kept, expected)
    torch.save(kept, saved := io.BytesIO())
    assert_same(torch.load(io.BytesIO(saved.getvalue()), weights_only=True), expected)


def test_a_worker_uses_its_shared_memory_again_once_no_process_holds_it(ring):
    data = ring.dataset(range(40), fields=["obs.image"])
    loader = DataLoader(data, 8, num_workers=1, persistent_workers=True)
    held = next(iter(loader))["obs"]["image"]
    expected, (waits, tells) = held.numpy().copy(), os.pipe()
    if not (child := os.fork()):
        os.close(tells)
        os.read(waits, 1)
        os._exit(int((held.numpy() != expected).any()))
    del held
    files = set()
    for _ in range(6):
        for batch in loader:
            files.add(os.fstat(batch["obs"]["image"].untyped_storage()._get_shared_fd()).st_ino)
            batch["obs"]["image"].zero_()
    os.close(tells), os.close(waits)
    assert os.waitpid(child, 0)[1] == 0 and len(files) <= 8


def test_a_batch_of_several_huge_pages_arrives_whole(ring):
    data = ring.dataset(np.arange(400) % 42, fields=["obs.image"])
    assert_same(list(DataLoader(data, 200, num_workers=1)), stock_batches(data, 200))


@pytest.mark.parametrize("workers", [0, 1])
def test_pinning_takes_every_tensor(ring, monkeypatch, workers):
    """With no GPU a DataLoader pins nothing, so its step is called with a stand-in for the copy."""
    data = ring.dataset(range(8), **CHUNKS)
    (batch,) = DataLoader(data, 8, num_workers=workers)
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor, *_: tensor.double())
    pinned = torch.utils.data._utils.pin_memory.pin_memory(batch)
    assert_same(pinned, _pytree.tree_map(torch.Tensor.double, batch))


@pytest.mark.parametrize("workers", [0, 2])
def test_subsets_splits_and_concatenations_hold_their_steps(ring, workers):
    def steps(data):
        batches = DataLoader(data, 5, num_workers=workers)
        return [index for batch in batches for index in batch["index"].tolist()]

    data = ring.dataset(range(10, 40))
    assert steps(Subset(data, torch.tensor([3, 0]))) == [13, 10]
    train, test = random_split(data, [0.8, 0.2])
    assert sorted(steps(train) + steps(test)) == list(range(10, 40))
    assert isinstance(both := ring.dataset([7, 1]) + data, ConcatDataset)
    assert steps(both) == [7, 1, *range(10, 40)]


@pytest.mark.parametrize("seed", [None, 3])
@pytest.mark.parametrize(("workers", "persistent"), [(0, False), (2, False), (2, True)])
def test_each_batch_worker_rank_and_epoch_draws_its_own_shifts(
    make_ring, monkeypatch, workers, persistent, seed
):
    ring = fill_with_one_picture(make_ring(), 32)

    def shifts(rank):
        monkeypatch.setenv("RANK", str(rank))
        torch.manual_seed(0)
        data = ring.dataset(shift=4, seed=seed, fields=["obs"])
        loader = DataLoader(data, 8, num_workers=workers, persistent_workers=persistent)
        return [tuple(batch["obs"][:, 8, 8].tolist()) for _ in range(2) for batch in loader]

    first = shifts(0)
    assert len({*first, *shifts(1)}) == 16
    assert (shifts(0) == first) == (seed is not None)


def test_a_workers_memory_is_flat_and_the_same_for_any_size_of_dataset(make_ring):
    def by_epoch(steps):
        """A worker that is not forked has only what it was sent, and what it makes."""
        ring = make_ring(pixring.Array((64,), "float32"), capacity=steps)
        obs, zeros = np.zeros((8, 64), np.float32), np.zeros(8, bool)
        with ring.vector_writer(8, "disabled") as writer:
            for _ in range(steps // 8):
                writer.add(obs, zeros, zeros, obs, zeros, zeros)
        data = ring.dataset(np.arange(16 * steps) % steps)
        sampler = torch.utils.data.RandomSampler(data, True, num_samples=20 * 1024)
        options = {"multiprocessing_context": "spawn", "collate_fn": with_private_bytes}
        loader = DataLoader(
            data, 1024, sampler=sampler, num_workers=1, persistent_workers=True, **options
        )
        return np.array([[(b["private"], b["files"]) for b in loader] for _ in range(10)]).max(1).T

    (small, files), (large, _) = by_epoch(1024), by_epoch(2**17)  # 32 MiB, and 16 of indices
    assert max(np.ptp(small[1:]), np.ptp(large[1:])) < 2**20 and abs(large[-1] - small[-1]) < 2**22
    assert files.max() < files[0] + 32


@pytest.mark.parametrize("workers", [0, 1])
def test_steps_that_were_overwritten_are_an_error_that_ends_no_loop_quietly(make_ring, workers):
    ring = make_ring(capacity=20)
    writer = ring.writer()
    play(writer, range(25), terminated=True)
    data = ring.dataset()
    behind = ring.dataset([5, 6], offsets={"action": [-2, 0]}, edge="clamp")
    assert [item["action"].tolist() for item in behind] == [[4, 5], [4, 6]]
    play(writer, range(2))
    assert data[1]["action"] == 5
    for each in (data, behind):
        with pytest.raises(LookupError, match=r"overwritten.*Make the dataset again") as caught:
            list(DataLoader(each, 4, num_workers=workers))
        assert not isinstance(caught.value, IndexError)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"among": [0, 42]}, IndexError, "index 42, which the ring does not hold"),
        ({"among": [True]}, TypeError, "among must hold integers"),
        ({"prefetch": 2}, ValueError, "prefetch has no meaning"),
        ({"crop": (100, 100)}, ValueError, "crop is"),
        ({"epochs": 2}, TypeError, "'epochs' is not an option"),
    ],
)
def test_bad_options_are_refused_before_any_worker_starts(ring, options, error, words):
    with pytest.raises(error, match=words):
        ring.dataset(**options)


def test_a_batch_moves_to_a_device_as_tensors(ring):
    options = {"seed": 0, "fields": ["obs.state.1", "latent", "terminated"]}
    arrays, tensors = (next(ring.sequences(4, 2, device=d, **options)) for d in (None, "cpu"))
    moved = arrays.to("cpu")
    assert type(moved) is pixring.Batch and len(moved) == 4 and moved.obs["state"][0] is None
    assert_same(_pytree.tree_leaves(moved)[1:], _pytree.tree_leaves(tensors)[1:])
    assert tensors.to("cpu").latent is tensors.latent
    assert arrays.to("meta", non_blocking=True).obs["state"][1].is_meta
    assert isinstance(arrays.latent, np.ndarray)
    for other in (torch.float16, "gpu"):
        with pytest.raises(ValueError, match=r"batch\.to\(\) takes a torch device"):
            arrays.to(other)


def test_a_batch_is_a_torch_pytree(make_ring):
    ring = make_ring(extras={"to": NUMBER})
    ring.writer().add(np.zeros((16, 16)), 3, 0.0, np.zeros((16, 16)), to=7)
    batch = next(ring.transitions(4, device="cpu", fields=["action", "to"]))
    half = _pytree.tree_map(lambda tensor: tensor[:2], batch)
    assert type(half) is pixring.Batch and len(half) == 2 and half.to.tolist() == [7, 7]
    paths = [_pytree.keystr(path) for path, _ in _pytree.tree_leaves_with_path(batch)]
    assert paths == [".action", ".to"]
    assert torch.vmap(lambda row: row.action + row.to)(batch).tolist() == [10] * 4
