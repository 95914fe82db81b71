"""Episodes of arrays come in whole, or are refused by number and key. The manual's recipes run."""

import glob
import re
import signal
import threading
import time
import tracemalloc
from pathlib import Path

import gymnasium
import h5py
import numpy as np
import pytest
from datasets_support import assert_same, refused
from PIL import Image

import pixring
from pixring.datasets import _pictures, from_episodes

PAGE = (Path(__file__).parents[2] / "docs/datasets.md").read_text()


def episode(steps, last=1, seed=0):
    random = np.random.default_rng([steps, seed])
    return {
        "obs": {
            "image": random.integers(256, size=(steps + last, 16, 20, 3), dtype=np.uint8),
            "more": (random.random((steps + last, 2), np.float32), np.arange(steps + last)),
        },
        "action": random.random((steps, 3), np.float32),
        "reward": np.arange(steps) / 2,
        "logp": -random.random(steps),
    }


def everything(ring):
    return ring.gather(ring.indices())


def joined(episodes, pick):
    return np.concatenate([pick(each) for each in episodes])


@pytest.mark.parametrize("kind", [list, iter])
@pytest.mark.parametrize("last", [0, 1])
def test_every_value_comes_in_with_or_without_a_last_observation(kind, last):
    given = [episode(steps, last) for steps in (0, 3, 1, 4)]
    given[2]["terminated"] = [1]
    with from_episodes(kind(given)) as ring:
        batch, metadata = everything(ring), ring.metadata
        assert ring.capacity == (8 if kind is list else 10**7)
    images = [each["obs"]["image"] for each in given[1:]]
    assert_same(batch.obs["image"], joined(images, lambda rows: rows[: len(rows) - last]))
    following = joined(images, lambda rows: np.concatenate([rows[1:], rows[-1:][last:]]))
    assert_same(batch.next_obs["image"], following)
    assert batch.obs["more"][1].tolist() == [0, 1, 2, 0, 0, 1, 2, 3]
    for name in ("action", "logp"):
        assert_same(batch[name], np.concatenate([each[name] for each in given]))
    assert batch.reward.tolist() == [0, 0.5, 1, 0, 0, 0.5, 1, 1.5]
    assert np.flatnonzero(batch.terminated).tolist() == [3]
    assert np.flatnonzero(batch.truncated).tolist() == [2, 7]
    assert metadata == ({} if last else {"final_obs": "repeated"})


def test_lists_and_tensors_are_arrays_too():
    torch = pytest.importorskip("torch")
    obs = torch.arange(6.0).reshape(3, 2).requires_grad_()
    with from_episodes([{"obs": obs, "action": [1, 0.5]}]) as ring:
        assert_same(everything(ring).next_obs, np.float32([[2, 3], [4, 5]]))
        assert everything(ring).action.tolist() == [1, 0.5]


FAULTS = {
    "short extra": (lambda e: e.update(logp=e["logp"][:2]), "logp has 2 rows, and action has 3"),
    "long reward": (lambda e: e.update(reward=np.ones(4)), "reward has 4 rows, and action has 3"),
    "long obs": (lambda e: e.update(obs=episode(4)["obs"]), "obs.image has 5 rows, and action"),
    "uneven obs": (lambda e: e["obs"].update(image=e["obs"]["image"][:3]), "obs.more.0 has 4 rows"),
    "no last obs": (lambda e: e.update(episode(3, 0)), "obs has 3 rows for 3 steps, unlike"),
    "no axis": (lambda e: e.update(terminated=True), "terminated has no time axis"),
    "more keys": (lambda e: e.update(q=np.ones(3)), r"it has \['q'\], which the ring lacks"),
    "fewer keys": (lambda e: e["obs"].pop("image"), r"it lacks \['obs.image'\]"),
    "fewer extras": (lambda e: e.pop("logp"), r"it lacks \['logp'\]"),
    "plural": (lambda e: e.update(actions=e.pop("action")), "has the keys .*'actions'"),
    "shape": (lambda e: e.update(action=np.ones((3, 2))), r"action has shape \(3, 2\)"),
    "value": (lambda e: e["obs"].update(image=np.full((4, 16, 20, 3), 0.5)), "obs.image is uint8"),
    "flag": (lambda e: e.update(truncated=[0, 0, 2]), "truncated is bool"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_an_episode_that_differs_is_refused_by_number_and_key_and_only_whole_ones_stay(fault):
    given, (damage, words) = [episode(2), episode(3), episode(4)], FAULTS[fault]
    damage(given[1])
    with refused(ValueError, f"^episode 1:? {words}") as options:
        from_episodes(given, **options)
    with from_episodes([episode(5)], capacity=100) as ring:
        with pytest.raises(ValueError, match=f"^episode 1:? {words}"):
            from_episodes(iter(given), into=ring)
        assert [len(each.index) for each in ring.episodes()] == [5, 2] and len(ring) == 7


@pytest.mark.parametrize(
    ("episodes", "options", "kind", "words"),
    [
        ([], {}, ValueError, "no step to import"),
        (episode(2), {}, TypeError, "a list or an iterator of dicts"),
        ([episode(2) | {"rewards": [1, 2]}], {}, ValueError, "cannot be named 'rewards'"),
        ([episode(2)], {"resize": 8}, ValueError, "a height and a width"),
        ([episode(2)], {"resize": (8, 0)}, ValueError, "each side of resize"),
        ([episode(2)], {"resize": {"img": (8, 8)}}, ValueError, "resize names 'img'"),
        ([episode(2)], {"resize": {"more.0": (8, 8)}}, ValueError, "no picture's"),
        ([episode(2)], {"into": "name"}, TypeError, "into must be a pixring.Ring"),
        ([episode(2)], {"mutable": "logp"}, TypeError, "mutable must be a list"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_named(episodes, options, kind, words):
    with refused(kind, words) as keep:
        from_episodes(episodes, **options, **keep)


def test_appending_evicts_nothing_and_needs_each_extra_that_is_not_mutable(make_ring):
    number, steps = pixring.Array((), "int64"), {"obs": [0, 1, 2], "action": [3, 4]}
    ring = make_ring(number, number, capacity=5, extras={"a": number, "b": number}, mutable=["b"])
    with pytest.raises(ValueError, match="no values for the extra 'a'"):
        from_episodes([steps], into=ring)
    with pytest.raises(ValueError, match="codec= is for a new ring"):
        from_episodes([steps], into=ring, codec="raw")
    with pytest.raises(ValueError, match="is a queue"):
        from_episodes([steps], into=make_ring(number, number, mode="queue"))
    with pytest.raises(pixring.Full, match="no room for 2 more steps: it holds 4 of 5"):
        from_episodes(iter([steps | {"a": [5, 6]}] * 3), into=ring)
    assert everything(ring).a.tolist() == [5, 6] * 2 and not everything(ring).b.any()


def test_ctrl_c_waits_for_the_end_of_an_episode_that_is_being_appended(monkeypatch):
    update = pixring._progress.Bar.update
    with from_episodes([episode(2)], capacity=20) as ring:
        monkeypatch.setattr(
            pixring._progress.Bar,
            "update",
            lambda bar: (update(bar), signal.raise_signal(signal.SIGINT)),
        )
        earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            with pytest.raises(KeyboardInterrupt):
                from_episodes([episode(3), episode(4)], into=ring)
        finally:
            signal.signal(signal.SIGINT, earlier)
        assert len(ring) == 5


def smaller(plane):
    return np.asarray(Image.fromarray(plane).resize((18, 16), Image.BILINEAR))


@pytest.mark.parametrize(
    ("shape", "dtype", "axis"),
    [
        ((32, 54), "uint8", 0),
        ((32, 54, 1), "uint8", 0),
        ((32, 54, 3), "uint8", 0),
        ((32, 54, 4), "uint8", 0),
        ((3, 32, 54), "uint8", 1),
        ((2, 32, 54, 3), "uint8", 1),
        ((3, 32, 54), "float32", 1),
        ((32, 54, 1), "float32", 0),
        ((32, 54), "uint16", 0),
    ],
    ids=str,
)
def test_each_channel_is_resized_with_antialiasing_and_depth_without(shape, dtype, axis):
    given = np.random.default_rng(0).integers(256, size=(3, *shape)).astype(dtype)
    with from_episodes([{"obs": given, "action": [0, 1, 2]}], resize=(16, 18)) as ring:
        got = everything(ring).obs
    planes = (np.moveaxis(each, (axis + 1, axis + 2), (-2, -1)) for each in (given, got))
    before, after = (each.reshape(-1, *each.shape[-2:]) for each in planes)
    is_depth = dtype != "uint8" and 3 not in shape
    assert_same(after, before[:, 1::2, 1::3] if is_depth else np.stack([*map(smaller, before)]))


def test_resize_leaves_a_table_of_numbers_alone():
    obs = {"image": np.zeros((2, 32, 32, 3), np.uint8), "history": np.zeros((2, 16, 24))}
    with refused(ValueError, "obs.history may be a table") as keep:
        from_episodes([{"obs": obs, "action": [0]}], resize=(16, 16), **keep)


def test_pictures_are_made_on_every_core_and_come_in_order(monkeypatch):
    """No picture is made until all three are being made at once."""
    together, resize = threading.Barrier(3, timeout=60), _pictures.Resizer.__call__
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(3))
    monkeypatch.setattr(_pictures, "_TASK_BYTES", 1)
    monkeypatch.setattr(_pictures.Resizer, "__call__", lambda *a: (together.wait(), resize(*a))[1])
    obs = np.arange(9, dtype=np.uint8)[:, None, None].repeat(32, 1).repeat(32, 2)
    with from_episodes([{"obs": obs, "action": range(9)}], resize=(16, 16)) as ring:
        assert everything(ring).obs[:, 0, 0].tolist() == list(range(9))


def test_an_iterator_is_not_held():
    def episodes():
        for _ in range(40):
            yield {"obs": np.zeros((16, 256, 256), np.uint8), "action": np.zeros(16)}

    tracemalloc.start()
    try:
        from_episodes(episodes()).close()
        assert tracemalloc.get_traced_memory()[1] < 6 * 2**20  # of 40 MiB
    finally:
        tracemalloc.stop()


def recipe(title, **names):
    code = re.search(rf"\*\*{title}.*?```python\n(.*?)```", PAGE, re.DOTALL)[1]
    return code, {"pixring": pixring, **names}


def test_the_recipe_for_hdf5(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    given = [episode(steps, 0) for steps in range(1, 12)]
    with h5py.File("robomimic.hdf5", "w") as file:
        for number, each in enumerate(given):
            demo = file.create_group(f"data/demo_{number}")
            demo["obs/agentview_image"], demo["actions"] = each["obs"]["image"], each["action"]
            demo["rewards"], demo["dones"] = each["reward"], np.ones(number + 1)
    for number, each in enumerate(given[:2]):
        with h5py.File(f"episode_{number}.hdf5", "w") as file:
            file["observations/images/top"], file["action"] = each["obs"]["image"], each["action"]
            file["observations/qpos"] = each["obs"]["more"][0]
    code, names = recipe("HDF5", h5py=h5py, glob=glob)
    robomimic, aloha = code.split("\n\n", 1)
    exec(robomimic, names)
    with names["ring"] as ring:
        images = joined(given, lambda each: each["obs"]["image"])
        assert_same(everything(ring).obs, {"agentview_image": images})
    exec(aloha, names)
    with names["ring"] as ring:
        assert everything(ring).obs["images"]["top"].shape == (3, 240, 320, 3)
        assert_same(everything(ring).action, joined(given[:2], lambda each: each["action"]))


def test_the_recipe_for_zarr(tmp_path, monkeypatch):
    zarr = pytest.importorskip("zarr", reason="Zarr 3 needs a newer NumPy than pixring does")
    monkeypatch.chdir(tmp_path)
    whole, root = episode(7, 0), zarr.open_group("pusht.zarr", mode="w")
    root["data/img"] = whole["obs"]["image"].astype(np.float32)  # as PushT has them
    root["data/state"], root["data/action"] = whole["obs"]["more"][0], whole["action"]
    root["meta/episode_ends"] = np.array([3, 7])
    code, names = recipe("A Zarr", zarr=zarr)
    exec(code, names)
    with names["ring"] as ring:
        assert_same(everything(ring).obs["image"], whole["obs"]["image"])
        assert np.flatnonzero(everything(ring).truncated).tolist() == [2, 6]


def cart_pole():
    return gymnasium.make("CartPole-v1")


def test_the_recipe_for_going_on_collecting():
    def train(ring):
        deadline = time.monotonic() + 60
        while len(ring) < 100 and time.monotonic() < deadline:
            time.sleep(0.01)
        seen.append(ring.gather(np.arange(12)))

    seen, shown = [], {"obs": np.ones((4, 4), np.float32), "action": [0, 1, 0], "skill": [7] * 3}
    code, names = recipe(
        "Going on", demonstrations=[shown] * 2, corrections=[shown], make_env=cart_pole, train=train
    )
    exec(code.replace("), 2)", "), 2, start_method='fork')").replace("100_000", "10**6"), names)
    names["ring"].close()
    assert seen[0].skill.tolist() == [7] * 9 + [0] * 3
