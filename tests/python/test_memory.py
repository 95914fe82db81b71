"""After warm-up nothing grows, and a batch holds only its own memory."""

import gc
import resource
import sys
import tracemalloc

import numpy as np
import pytest
from support import NUMBER, exists, frame, play, run_python, unique_name

import pixring
from pixring import Array

STACK = Array((4, 84, 84), "uint8")


def traced():
    gc.collect()
    sys._clear_type_cache()  # of a fixed size, but it keeps the names that C looks up
    return tracemalloc.get_traced_memory()[0]


def growth(work, repeats):
    """Bytes that Python still holds after this many more calls."""
    tracemalloc.start()
    try:
        for _ in range(50):
            work()
        before = traced()
        for _ in range(repeats):
            work()
        return traced() - before
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("path", ["exact", "converted", "refused"])
def test_steps_leave_no_allocation_or_reference_behind(make_ring, path):
    ring = make_ring({"image": make_ring().observation_space, "n": (NUMBER,)}, extras={"x": NUMBER})
    image = frame(1) if path == "exact" else frame(1).T[::-1]
    obs = {"image": image, "n": (np.int32(3),) if path == "exact" else [[3]]}
    writer = ring.writer()
    writer.reset(obs)

    def step():
        try:
            writer.step(1000, obs, 0.5 if path != "refused" else "bad", x=7)
        except TypeError:
            assert path == "refused"

    references = [sys.getrefcount(held) for held in (obs, image, obs["n"])]
    assert growth(step, 4000) < 2000
    assert [sys.getrefcount(held) for held in (obs, image, obs["n"])] == references


def test_a_plain_step_runs_no_python_code(make_ring):
    ring = make_ring({"image": STACK, "n": (NUMBER,)}, extras={"logp": Array((), "float32")})
    obs = {"n": (np.int64(1),), "image": np.zeros(STACK.shape, np.uint8)}
    writer = ring.writer()
    writer.reset(obs)
    events = []
    sys.setprofile(lambda frame, event, _: events.append(event))
    writer.step(np.int32(2), obs, np.float64(1), np.False_, False, {}, priority=2, logp=0.1)
    sys.setprofile(None)
    assert "call" not in events and len(ring) == 1


def test_reads_leave_no_allocation_behind(make_ring):
    ring = make_ring()
    play(ring.writer(), range(100))
    loader = ring.transitions(256, prioritized=True)

    def learn():
        batch = next(loader)
        ring.update_priorities(batch.index, batch.reward)
        ring.gather(batch.index[:8], fields=["obs"])
        ring.stats(), loader.stats(), ring.streams()

    assert growth(learn, 500) < 2000


def stacked_ring(make_ring):
    ring = make_ring(STACK, frame_stack=4)
    images = np.random.default_rng(0).integers(0, 256, (2, *STACK.shape), np.uint8)
    ring.writer().add(images[0], 0, 0, images[1])
    return ring, images


@pytest.mark.parametrize("device", [None, "cpu"])
def test_batches_reuse_their_pages(make_ring, device):
    loader = stacked_ring(make_ring)[0].transitions(128, device=device)
    addresses = set()
    for i, batch in zip(range(60), loader, strict=False):
        addresses.add(np.asarray(batch.obs).ctypes.data)
        if i == 9:
            faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    assert resource.getrusage(resource.RUSAGE_SELF).ru_minflt - faults < 50
    assert len(addresses) == 2 and all(address % 64 == 0 for address in addresses)


@pytest.mark.parametrize("device", [None, "cpu"])
def test_a_view_keeps_its_own_field_and_no_other(make_ring, device):
    ring, images = stacked_ring(make_ring)
    loader = ring.transitions(16, device=device)
    batch = next(loader)
    reward, view = batch.reward, batch.obs[3, 1]
    view[0, 0] = ~view[0, 0]
    del batch
    assert loader.stats()["pool_bytes"] == pytest.approx(16 * images[0].nbytes, abs=65536)
    for _ in range(10):
        next(loader)
    assert view[0, 0] != images[0, 1, 0, 0] and reward.shape == (16,)
    np.testing.assert_array_equal(view[1:], images[0, 1, 1:])


def test_the_pool_keeps_only_a_few_of_many_dropped_batches(make_ring):
    ring, images = stacked_ring(make_ring)
    loader = ring.transitions(16, fields=["obs"])
    batches = [next(loader) for _ in range(30)]
    batches.clear()
    assert 0 < loader.stats()["pool_bytes"] < 5 * 16 * images[0].nbytes


def test_dropping_the_last_reference_removes_the_ring_at_once():
    ring = pixring.Ring(STACK, NUMBER, capacity=9, name=(name := unique_name()))
    writer = ring.writer()
    ring.gather([])
    del ring
    assert exists(name)
    del writer
    assert not exists(name)


def test_a_small_gather_works_after_one_that_found_no_memory():
    script = """if True:
        import errno, resource, numpy as np, pixring

        spaces = pixring.Array((256, 256), "uint8"), pixring.Array((), "int64")
        with pixring.Ring(*spaces, capacity=1000, codec="raw") as ring:
            writer = ring.writer()
            writer.reset(np.zeros((256, 256), np.uint8))
            for number in range(1000):
                writer.step(0, np.full((256, 256), number % 256, np.uint8), 0)
            ring.gather([0])
            mapped = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
            resource.setrlimit(resource.RLIMIT_AS, (mapped + (40 << 20), -1))
            try:
                ring.gather(np.arange(1000))
            except OSError as error:
                print(error.errno == errno.ENOMEM, ring.gather([7]).next_obs.max())
    """
    assert run_python(script) == "True 7\n"


def open_loaders():
    loaders = (each for each in gc.get_objects() if issubclass(type(each), pixring.Loader))
    return {loader for loader in loaders if not loader.closed}


def test_staging_does_not_grow_when_later_frames_compress_worse(make_ring):
    ring = make_ring(Array((256, 256), "uint8"), capacity=1600)
    random, screen = np.random.default_rng(0), np.zeros((256, 256), np.uint8)
    writer = ring.writer()
    writer.reset(screen)
    for noisy_lines in [64] * 800 + [110] * 800:
        screen[:noisy_lines] = random.integers(256, size=(noisy_lines, 256))
        writer.step(0, screen, 0)
    held, earlier = [], open_loaders()
    for start in [0] * 10 + [800]:
        ring.gather(start + np.arange(800), fields=["obs"])
        (gatherer,) = open_loaders() - earlier
        held.append(gatherer.stats()["host_bytes"])
    assert held[-1] == held[0] < 800 * screen.nbytes
