"""What a vector writer does on the way in: threads, small casts, and tensors on a GPU."""

import multiprocessing

import numpy as np
import pytest

import pixring
from pixring import Array

ENVS = 5


def stored(ring, *fields):
    return ring.gather(ring.indices(), fields=fields)


def test_threads_store_what_one_does_with_indices_in_env_order():
    frames = np.random.default_rng(0).integers(0, 9, (12, ENVS, 128, 128, 3), np.uint8)
    used = []
    for threads in (1, 3):
        with pixring.Ring(Array((128, 128, 3), "uint8"), Array((), "int64"), capacity=99) as ring:
            writer = ring.vector_writer(ENVS, "disabled", threads=threads)
            writer.reset(frames[0])
            index = [writer.step(np.arange(ENVS), each, np.zeros(ENVS)) for each in frames[1:]]
            assert np.ravel(index).tolist() == list(range(11 * ENVS))
            assert (stored(ring, "next_obs").next_obs == np.concatenate(frames[1:])).all()
            used.append(ring.stats()["bytes_used"])
    assert used[0] == used[1]


@pytest.mark.parametrize("threads", [0, 65, 1.5])
def test_a_bad_count_of_threads_is_refused_and_holds_no_stream(threads):
    with pixring.Ring(Array((16, 16), "uint8"), Array((), "int64"), capacity=9) as ring:
        with pytest.raises((ValueError, TypeError), match="threads"):
            ring.vector_writer(ENVS, "disabled", threads=threads)
        assert ring.stats()["writers"] == 0


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_can_close_a_writer_with_threads():
    with pixring.Ring(Array((16, 16), "uint8"), Array((), "int64"), capacity=9) as ring:
        writer = ring.vector_writer(ENVS, "disabled", threads=2)
        child = multiprocessing.get_context("fork").Process(target=writer.close, daemon=True)
        child.start()
        child.join(30)
        assert child.exitcode == 0


@pytest.mark.parametrize("width", [2, 300], ids=["in the extension", "by NumPy"])
def test_arrays_of_another_dtype_are_cast_by_one_rule(width):
    with pixring.Ring(Array(width, "float32"), Array(width, "int8"), capacity=99) as ring:
        writer = ring.vector_writer(ENVS, "disabled")
        obs = np.random.default_rng(0).random((ENVS, width))
        action = np.arange(ENVS * width).reshape(ENVS, width) % 200 - 100
        writer.reset(obs)
        writer.step(action, obs, np.arange(ENVS)[:, None], np.zeros(ENVS))
        batch = stored(ring, "next_obs", "action", "reward")
        assert (batch.next_obs == obs.astype("f")).all()
        assert (batch.action == action).all()
        assert batch.reward.tolist() == list(range(ENVS))
        for bad in ((action + 300, obs), (action + 0.5, obs), (action, obs * 1e300)):
            with pytest.raises(ValueError, match="cannot hold"):
                writer.step(*bad, np.zeros(ENVS))
        with pytest.raises(ValueError, match="shape"):
            writer.step(action, obs, np.zeros((ENVS, ENVS)))
        assert len(ring) == ENVS


NUMBER = Array((), "int64")


def step_with_info(extra, info):
    with pixring.Ring(NUMBER, NUMBER, capacity=9, extras={"x": extra}) as ring:
        writer = ring.vector_writer(2, "disabled")
        writer.reset([0, 0])
        writer.step([0, 0], [0, 0], [0, 0], info=info)
        return stored(ring, "x").x


@pytest.mark.parametrize(
    "info",
    [
        *({"x": column} for column in ((1, 2), [1, 2], np.array([1, 2]))),
        {"x": [1, 2], "_x": [True, True]},
        [{"x": 1}, {"x": 2}],
    ],
    ids=str,
)
def test_an_extra_comes_from_any_kind_of_column(info):
    assert step_with_info(NUMBER, info).tolist() == [1, 2]


@pytest.mark.parametrize(
    "info",
    [
        *(3, [{}], [{}, {}, {}], [1, 2]),
        *({"x": column} for column in (1.0, [1.0], [1, 2, 3], np.arange(3))),
        *({"x": np.arange(2), "_x": np.array(mask)} for mask in ([True], [True, True, False])),
    ],
    ids=str,
)
def test_an_info_of_the_wrong_shape_is_refused_by_the_extras_name(info):
    with pytest.raises(ValueError, match=r'x"'):
        step_with_info(NUMBER, info)


def test_a_row_lacks_a_nested_extra_if_any_of_its_masks_says_so():
    pose = {"grip": np.array([1, 0]), "_grip": np.array([True, False])}
    with pytest.raises(ValueError, match='"x" has no value for environment 1'):
        step_with_info({"grip": NUMBER}, {"x": pose, "_x": np.ones(2, bool)})


class Gpu:
    """A mock, as these tests need no GPU: its copies land only when its stream is waited for."""

    def __init__(self, torch, monkeypatch):
        self.waits, self.pinned, pending, empty = 0, 0, [], torch.empty
        self._pending = pending

        class OnGpu(torch.Tensor):
            is_cuda = True

            @classmethod
            def __torch_function__(cls, func, types, args=(), kwargs=None):
                assert func not in (torch.Tensor.numpy, torch.Tensor.cpu), "a copy that waits"
                if func is not torch.Tensor.copy_:
                    return super().__torch_function__(func, types, args, kwargs or {})
                assert kwargs == {"non_blocking": True}
                pending.append((args[0], args[1].as_subclass(torch.Tensor)))
                return args[0]

        def empty_pinned(*arguments, pin_memory=False, **options):
            self.pinned += pin_memory
            return empty(*arguments, **options).fill_(1)

        self.tensor = lambda values: torch.as_tensor(values).as_subclass(OnGpu)
        monkeypatch.setattr(torch, "empty", empty_pinned)
        monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
        monkeypatch.setattr(torch.cuda, "current_stream", lambda _device: self)

    def synchronize(self):
        self.waits += 1
        while self._pending:
            host, given = self._pending.pop()
            host.copy_(given)


def test_cuda_tensors_go_through_the_same_pinned_memory_with_one_wait_for_each_call(monkeypatch):
    gpu = Gpu(pytest.importorskip("torch"), monkeypatch)
    on = gpu.tensor
    extras = {"value": Array((), "float32"), "cost": Array((), "float32")}
    space = {"joints": Array(3, "float32")}
    with pixring.Ring(space, Array((), "int64"), capacity=99, extras=extras) as ring:
        writer = ring.vector_writer(ENVS, "same_step")
        joints = np.random.default_rng(0).random((4, ENVS, 3), np.float32)
        numbers, ended = np.arange(ENVS), np.arange(ENVS) == 2
        writer.reset({"joints": on(joints[0])})
        for step in (1, 2, 3):
            info = {"final_obs": {"joints": on(-joints[step])}, "cost": on(numbers * 3.0)}
            given = on(numbers), {"joints": on(joints[step])}, on(numbers * 0.5), on(ended)
            writer.step(*given, None, info | {"unread": on(joints)}, value=on(numbers * 2.0))
            assert gpu.waits == 1 + step
            assert gpu.pinned == 7
        batch = stored(ring, "next_obs", "action", "reward", "terminated", "value", "cost")
    led_to = np.where(ended[:, None], -joints[1:], joints[1:])
    assert (batch.next_obs["joints"] == np.concatenate(led_to)).all()
    assert (batch.terminated == np.tile(ended, 3)).all()
    for name, factor in (("action", 1), ("reward", 0.5), ("value", 2), ("cost", 3)):
        assert (batch[name] == np.tile(numbers, 3) * factor).all()


@pytest.mark.parametrize("capacity", [300, 1000])
def test_threads_do_not_change_the_priorities_that_steps_inherit(capacity):
    envs = 50  # no multiple of a group, so the largest priority is looked for within one
    frames, zeros = np.zeros((envs, 32, 32), np.uint8), np.zeros(envs, np.int64)

    def draws(threads, seed):
        rng, drawn = np.random.default_rng(seed), []
        spaces = Array((32, 32), "uint8"), Array((), "int64")
        with pixring.Ring(*spaces, capacity=capacity, streams=envs) as ring:
            writer = ring.vector_writer(envs, "disabled", threads=threads)
            writer.reset(frames)
            loader = ring.transitions(32, prioritized=True, seed=1, prefetch=0, fields=["index"])
            for time in range(60):
                writer.step(zeros, frames, zeros)
                drawn.append(next(loader).index.tolist())
                ring.update_priorities(drawn[-1], rng.exponential(size=32) * 10 * 0.9**time)
        return drawn

    for seed in range(10):
        assert draws(1, seed) == draws(2, seed)
