"""JAX arrays in batches, updates and weights.

test_jax.py runs these in a process of their own, as a process that has started JAX must not fork.
"""

import collections
import ctypes
import dataclasses
import functools
import gc
import importlib
import os
import sys
import types
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import NUMBER, frame, numbers, play

import pixring
from pixring.read import _jax

CPU = jax.devices("cpu")[0]
LARGE = pixring.Array((64, 64), "uint8")
ON_STANDIN = os.environ.get("PIXRING_TEST_DRIVER") == "standin"

pytestmark = pytest.mark.filterwarnings("ignore:.*(expanded on the host|io_uring)")


@pytest.fixture
def ring(make_ring):
    spaces = {"image": LARGE, "state": pixring.Array((3,), "float64")}
    ring = make_ring(spaces, extras={"big": NUMBER})
    observations = [
        {"image": np.full(LARGE.shape, i, np.uint8), "state": [i, i / 3, -i]} for i in range(41)
    ]
    with ring.writer() as writer:
        writer.reset(observations[0])
        for i in range(40):
            writer.step(-i, observations[i + 1], i / 7, i == 39, big=2**31 - 1 - i)
    return ring


class StandinGpu(_jax.JaxGpu):
    """JAX's CPU arrays play the GPU's memory, and this plays JAX's side of DLPack."""

    def __init__(self):
        super().__init__(CPU)
        self.driver, self.context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
        self.scratches = []  # never freed, as the driver would not know
        assert self.driver.cuInit(0) == 0
        assert self.driver.cuDevicePrimaryCtxRetain(ctypes.byref(self.context), 0) == 0

    def call(self, name, *arguments):
        assert self.driver.cuCtxPushCurrent_v2(self.context) == 0
        assert getattr(self.driver, name)(*arguments) == 0
        assert self.driver.cuCtxPopCurrent_v2(ctypes.byref(ctypes.c_void_p())) == 0

    def check(self):
        """The CPU has no streams to ask for."""

    def _idle_scratch(self, plan):
        scratch = super()._idle_scratch(plan)
        if scratch not in self.scratches:
            self.scratches.append(scratch)
            for memory in (scratch.wide.memory, scratch.rest.memory):
                address = ctypes.c_void_p(memory.unsafe_buffer_pointer())
                self.driver.standin_adopt(0, address, ctypes.c_size_t(memory.nbytes))
        return scratch

    def consume(self, producer):
        """Only the work on the stream that is named here ever runs."""
        stream = ctypes.c_void_p()
        self.call("cuStreamCreate", ctypes.byref(stream), 1)
        capsule = producer.__dlpack__(stream=stream.value)
        self.call("cuStreamSynchronize", stream)
        given = types.SimpleNamespace(
            __dlpack__=lambda **_: capsule, __dlpack_device__=producer.__dlpack_device__
        )
        return super().consume(given)


standin_gpu = functools.cache(StandinGpu)


@pytest.fixture(params=["cpu", "gpu"])
def device(request, monkeypatch):
    if request.param == "cpu":
        return CPU
    if ON_STANDIN:
        monkeypatch.setattr(_jax, "maker_for", lambda _: standin_gpu())
        return CPU
    if jax.default_backend() != "gpu":
        pytest.skip("JAX finds no GPU, and the stand-in driver is not built")
    return jax.devices("gpu")[0]


def assert_same(got, expected):
    assert jax.tree.structure(got) == jax.tree.structure(expected)
    for ours, theirs in zip(jax.tree.leaves(got), jax.tree.leaves(expected), strict=True):
        assert isinstance(ours, jax.Array)
        assert ours.dtype == jax.dtypes.canonicalize_dtype(theirs.dtype)
        np.testing.assert_array_equal(ours, theirs.astype(ours.dtype), strict=True)


@pytest.mark.parametrize("x64", [False, True])
def test_batches_that_are_held_equal_numpys(ring, device, x64):
    def mixed(**options):
        options |= {"prefetch": 0, "image_dtype": "float16", "fields": "obs,index,first,reward"}
        return pixring.mix(*[ring.sequences(n, 2, seed=n, **options) for n in (2, 3)])

    with jax.enable_x64(x64), mixed(device=device) as ours, mixed() as theirs:
        for batch in [next(ours) for _ in range(5)]:
            assert_same(batch, next(theirs))
            assert {leaf.device for leaf in jax.tree.leaves(batch)} == {device}


def test_held_batches_are_right_while_jit_is_disabled(make_ring, device):
    ring = make_ring(extras={"tag": pixring.Array((), "uint8")})
    for tag in range(4):
        ring.writer().add(frame(1), 0, 0.0, frame(2), True, tag=tag)
    # One flat field of 256 bytes is a whole scratch, so slicing it out copies nothing.
    read = functools.partial(ring.transitions, 256, seed=1, prefetch=0, fields="tag,index")
    with jax.disable_jit(), read(device=device) as ours, read() as theirs:
        for batch in [next(ours) for _ in range(3)]:
            assert_same(batch, next(theirs))


def test_an_integer_past_32_bits_is_refused_and_its_batch_kept(make_ring, device):
    queue = make_ring(mode="queue", extras={"big": NUMBER})
    queue.writer().add(frame(1), 0, 0.0, frame(2), True, big=2**32 + 5)
    loader = queue.rollouts(1, 1, device=device, fields=["big", "obs"])
    with pytest.raises(OverflowError, match=r"big holds 4294967301.*jax_enable_x64"):
        next(loader)
    with jax.enable_x64(True):
        assert next(loader).big.tolist() == [[2**32 + 5]]


def test_a_float_that_does_not_fit_is_refused_by_name(make_ring, device):
    ring = make_ring(extras={"big": pixring.Array((), "float64")})
    for big in (np.inf, np.nan, 1e300):
        ring.writer().add(frame(1), 0, 0.0, frame(2), True, big=big)
    assert np.isinf(ring.gather([0, 1], device=device).big[0])
    with pytest.raises(OverflowError, match=r"big holds 1e\+300"):
        ring.gather([2], device=device)


@pytest.mark.parametrize("index", [np.arange(9), 7, np.zeros(0, int)], ids=str)
def test_bfloat16_images_are_the_rounded_floats(ring, device, index):
    batch = ring.gather(index, device=device, image_dtype="bfloat16", fields="obs.image")
    floats = ring.gather(index, image_dtype="float32", fields="obs.image")
    assert_same(batch, jax.tree.map(lambda image: image.astype(jnp.bfloat16), floats))


@pytest.mark.parametrize("dtype", [None, "bfloat16"])
def test_images_are_not_copied_and_their_memory_is_reused_once_jax_is_done(ring, dtype):
    loader = ring.transitions(64, device=CPU, image_dtype=dtype, fields=["obs.image"])
    image = next(loader).obs["image"]
    size = image.nbytes
    assert loader.stats()["pool_bytes"] == 0
    del image
    gc.collect()
    assert loader.stats()["pool_bytes"] == size


@pytest.mark.parametrize("rows", [8, 64], ids=["copied", "adopted"])
def test_queued_work_still_sees_a_batch_that_was_dropped(ring, rows):
    @jax.jit
    def late_pixels(batch, before):
        slow = jnp.tanh(before @ before)
        return batch.obs["image"].max((1, 2)) + (slow[0, 0] > 2), batch.index, slow

    loader, slow, results = ring.transitions(rows, device=CPU), jnp.ones((200, 200)), []
    for _ in range(12):
        *result, slow = late_pixels(next(loader), slow)
        results.append(result)
    for pixels, index in results:
        assert pixels.tolist() == index.tolist()


def test_a_batch_is_a_pytree_whose_length_follows_its_arrays(ring):
    small, large = (ring.gather(np.arange(n)) for n in (2, 3))
    both = jax.tree.map(lambda *parts: np.concatenate(parts), small, large)
    assert (type(both), len(both), both.index.tolist()) == (pixring.Batch, 5, [0, 1, 0, 1, 2])
    assert jax.vmap(lambda row: row.obs["state"][0])(both).tolist() == [0, 1, 0, 1, 2]
    assert jax.tree_util.keystr(jax.tree.leaves_with_path(both)[0][0]) == ".obs['image']"


def test_what_jax_cannot_do_is_refused_with_the_remedy(ring):
    loader = ring.transitions(2, device=CPU, fields="reward")
    with pytest.raises(ValueError, match=r"JAX arrays .* never change"):
        loader.next(out=next(loader))
    with pytest.raises(ValueError, match="not a sharding"):
        ring.transitions(2, device=jax.device_put(0, CPU).sharding)


def test_a_server_and_updates_take_jax_arrays(make_ring):
    ring = make_ring(extras={"latent": pixring.Array((2,), "bfloat16")}, mutable=["latent"])
    writer = ring.writer()
    play(writer, range(4))
    index = ring.gather([2, 0], device=CPU, fields="index").index
    ring.update(index, latent=jnp.array([[1.5, 2], [3, 4]], jnp.bfloat16))
    ring.update_priorities(index, jnp.array([5, 6], jnp.bfloat16))
    assert ring.gather([0, 1, 2], device=CPU).latent.tolist() == [[3, 4], [0, 0], [1.5, 2]]
    assert ring.priorities(index).tolist() == [5, 6]
    with ring.server(1, device=CPU, timeout=20) as server:
        with pytest.raises(TimeoutError):
            writer.act(timeout=0)
        request = next(server)
        assert numbers(request.obs) == [3]
        request.reply(jax.jit(lambda r: r.obs[:, 0, 0] * 2)(request))
        assert writer.act(timeout=20) == 6


def test_nothing_here_imports_torch(ring):
    next(ring.transitions(2, device=CPU))
    assert "torch" not in sys.modules


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Head:
    scale: jax.Array


Layer = collections.namedtuple("Layer", "w b")


def parameters(value):
    def full(*shape, dtype=np.float32):
        return jax.device_put(np.full(shape, value, dtype))

    return {
        "torso": {"layers": [Layer(full(2, 3, dtype=jnp.bfloat16), full(3)), None]},
        "alike": [full(2), full(2, dtype=np.int32)],
        "head": Head(full()),
    }


def test_nested_parameters_are_pulled_with_their_classes_and_dtypes(make_ring):
    ring, own = make_ring(), parameters(0)
    target = dict(own)
    for version in (1, 2):
        ring.publish(parameters(version))
        assert (ring.pull(own), ring.pull(own)) == (version, None)
        assert_same(own, jax.tree.map(np.asarray, parameters(version)))
    assert_same(target, jax.tree.map(np.asarray, parameters(0)))
    assert ring.pull(target) == 2


def test_an_empty_dict_gets_the_nest_as_numpy_arrays(make_ring):
    ring = make_ring()
    ring.publish(parameters(3))
    own = {}
    assert (ring.pull(own), ring.pull(own)) == (1, None)
    ((w, _),) = own["torso"]["layers"]
    assert (w.dtype.name, w.tolist()) == ("bfloat16", [[3] * 3] * 2)
    ring.publish(parameters(4))
    assert (ring.pull(own), w[0, 0], own["head"]["scale"]) == (2, 4, 4)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"head": {"scale": np.zeros(2)}}, "'head.scale' was published with shape"),
        ({"head": {"scale": 1.0, "shift": 1.0}}, r"\['head.shift'\], which the model's nests lack"),
        ({"alike": np.zeros((3, 2))}, "does not make the model's 2 arrays"),
        ({"alike": np.full((2, 2), 2**40)}, "int32 cannot hold"),
    ],
)
def test_parameters_that_do_not_fit_change_nothing(make_ring, change, cause):
    ring, own = make_ring(), parameters(0)
    ring.publish(parameters(1) | change)
    with pytest.raises(ValueError, match=cause):
        ring.pull(own)
    assert_same(own, jax.tree.map(np.asarray, parameters(0)))


def test_the_examples_agent_fits_a_batch_and_its_actor_pulls_the_result(make_ring, monkeypatch):
    """benchmarks/learning.py runs the whole example."""
    pytest.importorskip("gymnasium", reason="Catch is a Gymnasium environment")
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    agent = importlib.import_module("catch_jax")
    ring, obs = make_ring(pixring.Array((2, 16, 16), "uint8")), np.stack([frame(99)] * 2)
    for action in range(3):
        ring.writer().add(obs, action, float(action == 1), obs, True)
    batch, first = ring.gather([0, 1, 2], device=CPU), agent.initial_layers(0)
    layers, moments = jax.device_put((first, (jax.tree.map(np.zeros_like, first),) * 2), CPU)
    for count in range(1, 70):
        layers, moments, errors = agent.learn(layers, moments, count, first, batch)
    ring.publish({"layers": layers, "epsilon": 0.0})
    ring.pull(actor := agent.Actor(first))
    assert (errors.max() < 0.1, actor(obs[None]).tolist()) == (True, [1])
