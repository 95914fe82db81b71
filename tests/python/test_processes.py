"""Rings between processes: passing them, leaving them, and dying."""

import copy
import multiprocessing
import os
import pickle
import subprocess
import time

import numpy as np
import pytest
from support import (
    FRAME,
    NUMBER,
    exists,
    frame,
    numbers,
    play,
    python,
    run_python,
    unique_name,
    wait_until,
)

import pixring
from pixring.ring._ring import attachment_of

START_METHODS = ["fork", "spawn", "forkserver"]

PRELUDE = """
import os, sys, time, numpy as np, pixring
spaces = pixring.Array((16, 16), "uint8"), pixring.Array((), "int64")
image = np.zeros((16, 16), np.uint8)
"""

WRITE_THREE = f"""{PRELUDE}
writer = pixring.Ring.open(sys.argv[1]).writer()
writer.reset(image)
for _ in range(3):
    writer.step(0, image, 0)
print(writer.stream, flush=True)
"""


def start(method, target, *arguments):
    import torch.multiprocessing  # here, so that spawned children need not import it

    process = torch.multiprocessing.get_context(method).Process(
        target=target, args=arguments, daemon=True
    )
    process.start()
    return process


def finish(process, exit_code=0):
    process.join(60)
    assert process.exitcode == exit_code


def collect_with_weights(ring):
    weights = {}
    ring.pull(weights, wait=True)
    global left_open
    left_open = ring.writer()
    ring.update_priorities(play(left_open, range(weights["start"], weights["start"] + 21)), 7)


@pytest.mark.parametrize("method", START_METHODS)
def test_a_ring_works_in_torch_workers(make_ring, method):
    ring = make_ring()
    workers = [start(method, collect_with_weights, ring) for _ in range(2)]
    ring.publish({"start": 100})
    batch = next(ring.transitions(256, min_steps=40, timeout=60))
    for worker in workers:
        finish(worker)
    assert numbers(batch.obs) == batch.action.tolist() and batch.action.min() >= 100
    assert len(set(batch.stream)) == 2 and (batch.version == 1).all()
    assert (ring.priorities(batch.index) == 7).all()
    assert (ring.stats()["writers"], ring.stats()["writers_died"]) == (0, 0)


def outlive_parent(ring, pipe):
    global left_open
    left_open = ring, ring.writer()
    pipe.send("attached")
    pipe.recv()


@pytest.mark.parametrize("method", START_METHODS)
def test_a_child_that_is_the_last_user_removes_the_ring(make_ring, method):
    ring = make_ring()
    here, there = multiprocessing.Pipe()
    child = start(method, outlive_parent, ring, there)
    here.recv()
    ring.close()
    assert files_of(ring.name)
    here.send("leave")
    finish(child)
    assert not files_of(ring.name)


def files_of(name):
    return [entry for entry in os.listdir("/dev/shm") if name in entry]


def test_a_ring_pickles_as_a_small_handle_with_its_nesting(make_ring, tmp_path):
    ring = make_ring({"b": FRAME, "a": (NUMBER,)}, path=tmp_path / "ring")
    assert len(pickle.dumps(ring)) < 200
    code = "import pickle, sys; print(pickle.loads(bytes.fromhex(sys.argv[1])).observation_space)"
    assert run_python(code, pickle.dumps(ring).hex()).strip() == str(ring.observation_space)
    for handle in (ring.writer(), ring.transitions(1)):
        with pytest.raises(TypeError, match="Pass the ring"):
            pickle.dumps(handle)


def test_a_deep_copy_is_refused_and_a_shallow_one_is_another_handle(make_ring):
    ring = make_ring()
    with pytest.raises(TypeError, match=r"ring\.save"):
        copy.deepcopy({"buffer": ring})
    with copy.copy(ring) as handle:
        play(handle.writer(), range(3))
    assert len(ring) == 2


def test_a_pickle_that_outlives_its_ring_points_to_save(make_ring):
    with make_ring() as ring:
        checkpoint = pickle.dumps(ring)
    with pytest.raises(FileNotFoundError, match=rf"{ring.name}.*ring\.save\(path\)"):
        pickle.loads(checkpoint)


def test_a_process_that_opens_the_ring_and_exits_leaves_it_intact(make_ring):
    ring = make_ring()
    run_python(WRITE_THREE, ring.name)
    assert exists(ring.name) and len(ring) == 3
    assert ring.stats()["writers_died"] == 0


def test_a_ring_whose_users_were_killed_is_reclaimed_and_live_ones_are_not(make_ring):
    live, name = make_ring(), unique_name()
    code = f"{PRELUDE}ring = pixring.Ring(*spaces, capacity=9, name=sys.argv[1]); print(); input()"
    with python(code, name, env={**os.environ, "PYTHONUNBUFFERED": "1"}) as process:
        process.stdout.readline()
        assert files_of(name)
    make_ring()
    assert not files_of(name) and exists(live.name)


def test_a_kept_ring_outlives_its_last_user(tmp_path):
    path = tmp_path / "ring"
    with pixring.Ring(FRAME, NUMBER, capacity=9, path=path, keep=True) as ring:
        play(ring.writer(), range(4))
    try:
        with pixring.Ring.open(path=path) as ring:
            assert numbers(ring.gather([0, 1, 2]).obs) == [0, 1, 2]
            assert (ring.path, ring.stats()["backing"]) == (str(path), "file")
    finally:
        for entry in files_of(ring.name):
            os.unlink(f"/dev/shm/{entry}")


def test_importing_creating_and_forking_touch_neither_cuda_nor_torch():
    code = f"""{PRELUDE}
ring = pixring.Ring(*spaces, capacity=9)
ring.writer().add(image, 0, 0, image)
next(ring.transitions(2))
if os.fork() == 0:
    os._exit(0)
os.wait()
print("libcuda" in open("/proc/self/maps").read(), {{"torch", "gymnasium"}} & set(sys.modules))
"""
    assert run_python(code).split() == ["False", "set()"]


@pytest.mark.parametrize(
    "use",
    [
        "pixring.Array(2, 'bfloat16')",
        "pixring.Ring.open(sys.argv[1]).gather(0).half",
        "pixring.Ring.open(sys.argv[1]).pull(own := {}) and own['w']",
    ],
)
def test_ml_dtypes_is_imported_only_for_bfloat16(make_ring, use):
    half = pixring.Array(2, "bfloat16")
    ring = make_ring(extras={"half": half})
    ring.writer().add(frame(0), 0, 0, frame(1), half=[1, 2])
    ring.publish({"w": np.ones(2, half.dtype)})
    code = f"""{PRELUDE}
ring = pixring.Ring(*spaces, capacity=9)
ring.writer().add(image, 0, 0, image)
next(ring.transitions(2))
print("ml_dtypes" in sys.modules, ({use}).dtype)
"""
    assert run_python(code, ring.name).split() == ["False", "bfloat16"]


def test_a_refused_io_uring_is_one_warning_and_the_batches_still_come():
    code = f"""{PRELUDE}
import ctypes, struct, warnings
# A seccomp filter for this process alone, as containers have: io_uring_setup gets EPERM.
rules = [(0x20, 0, 0, 0), (0x15, 0, 1, 425), (0x06, 0, 0, 0x50001), (0x06, 0, 0, 0x7FFF0000)]
program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
prctl, word = ctypes.CDLL(None).prctl, ctypes.c_ulong
assert prctl(38, word(1), word(0), word(0), word(0)) == 0
assert prctl(22, word(2), struct.pack("HP", len(rules), ctypes.addressof(program))) == 0

ring = pixring.Ring(*spaces, capacity=9)
ring.writer().add(image, 0, 0, image + 7)
with warnings.catch_warnings(record=True, action="always") as caught:
    loader = ring.transitions(2, feed="uring")
    assert all((next(loader).next_obs == 7).all() for _ in range(3))
(warning,) = caught
assert str(warning.message) == loader.stats()["fallback"]
print(warning.category.__name__, warning.filename, loader.stats()["feed"])
"""
    assert run_python(code).split() == ["RuntimeWarning", "<string>", "map"]


def send_sample(loader, pipe):
    pipe.send(next(loader).index.tolist())


@pytest.mark.parametrize("prefetch", [0, 2])
def test_forked_loaders_with_no_seed_draw_different_samples(make_ring, prefetch):
    ring = make_ring()
    play(ring.writer(), range(200))
    loader = ring.transitions(32, prefetch=prefetch, threads=2)
    next(loader)
    here, there = multiprocessing.Pipe()
    for _ in range(2):
        finish(start("fork", send_sample, loader, there))
    samples = [here.recv(), here.recv(), next(loader).index.tolist()]
    assert len(set(map(tuple, samples))) == 3


def sample_in_forks(loader, count):
    here, there = multiprocessing.Pipe()
    for _ in range(count):
        finish(start("fork", send_sample, loader, there))
    return [tuple(here.recv()) for _ in range(count)]


def test_each_fork_of_a_seeded_loader_has_samples_of_its_own_in_every_run(make_ring):
    ring = make_ring()
    play(ring.writer(), range(200))
    runs = []
    for seed in (0, 0, 1):
        loader = ring.transitions(32, seed=seed)
        runs.append([*sample_in_forks(loader, 3), tuple(next(loader).index)])
    assert runs[0] == runs[1] and len({*runs[1], *runs[2]}) == 8


def test_dataloader_workers_differ_from_each_other_and_from_epoch_to_epoch(make_ring):
    from torch.utils import data

    ring = make_ring()
    play(ring.writer(), range(200))
    loader = ring.transitions(32, seed=0)

    class Samples(data.IterableDataset):
        def __iter__(self):
            yield str(next(loader).index)

    epoch = data.DataLoader(Samples(), None, num_workers=2, multiprocessing_context="fork")
    assert len({*epoch, *epoch}) == 4


def use_inherited(writer, loader):
    with pytest.raises(ValueError, match="fork"):
        writer.step(0, frame(0), 0)
    with pytest.raises(ValueError, match="fork"):
        next(loader)


def test_writers_and_queue_loaders_inherited_through_fork_raise_and_stay_the_parents(make_ring):
    ring = make_ring(mode="queue")
    writer, loader = ring.writer(), ring.rollouts(1, 2)
    play(writer, range(2))
    finish(start("fork", use_inherited, writer, loader))
    writer.step(1, frame(2), 0)
    assert numbers(next(loader).obs) == [[0, 1]]


def test_a_killed_collector_is_named_within_two_seconds(make_ring):
    ring = make_ring(mode="queue")
    loader = ring.rollouts(1, 8, timeout=20)
    with python(WRITE_THREE + "input()", ring.name) as process:
        process.stdout.readline()
    killed = time.monotonic()
    assert next(loader).last.tolist() == [[False, False, True] + [False] * 5]
    with pytest.raises(pixring.WriterDied, match=str(process.pid)):
        next(loader)
    assert time.monotonic() - killed < 2


def crash(ring):
    writer = ring.writer()
    play(writer, range(3))
    raise RuntimeError("the environment broke")


@pytest.mark.parametrize("how", ["script", "fork"])
def test_a_collector_that_ends_with_an_exception_has_died(make_ring, how):
    ring = make_ring()
    if how == "script":
        with python(WRITE_THREE + "1 / 0", ring.name, stderr=subprocess.DEVNULL) as process:
            assert process.wait() == 1
    else:
        finish(start("fork", crash, ring), exit_code=1)
    with pytest.raises(pixring.WriterDied):
        next(ring.transitions(4, min_steps=100, timeout=20))
    attachment_of(ring).handle.supervise(True)
    with pytest.raises(TimeoutError):
        next(ring.transitions(4, min_steps=100, timeout=0.01))


PUBLISH = f"""{PRELUDE}
import multiprocessing, threading

def publish(ending):
    ring = pixring.Ring.open(sys.argv[1])
    ring.publish(dict(w=np.ones(3)))
    if ending == "raise":
        raise RuntimeError("the loss is NaN")
    if ending == "hold":
        threading.Thread(target=lambda: (ring, time.sleep(99)), daemon=True).start()

if sys.argv[2] == "script":
    publish(sys.argv[3])
else:
    multiprocessing.get_context("fork").Process(target=publish, args=sys.argv[3:]).start()
"""


@pytest.mark.parametrize("how", ["script", "fork"])
@pytest.mark.parametrize("ending", ["raise", "return", "hold"])
def test_a_publisher_has_died_only_if_it_ends_with_an_exception(make_ring, how, ending):
    ring, weights = make_ring(), {}
    with python(PUBLISH, ring.name, how, ending, stderr=subprocess.DEVNULL) as process:
        process.wait()
    assert ring.pull(weights) == 1
    with pytest.raises(pixring.Closed if ending == "raise" else TimeoutError):
        ring.pull(weights, wait=True, timeout=0.3)


def test_a_client_gets_closed_when_the_server_dies(make_ring):
    ring = make_ring()
    writer = ring.writer()
    writer.reset(frame(0))
    code = f"{PRELUDE}server = pixring.Ring.open(sys.argv[1]).server(1); next(server); os._exit(1)"
    with python(code, ring.name), pytest.raises(pixring.Closed):
        writer.act(timeout=30)


def test_connect_creates_the_launchers_ring_or_checks_its_schema(monkeypatch):
    monkeypatch.setenv("PIXRING_NAME", name := unique_name())
    monkeypatch.setenv("PIXRING_CAPACITY", "50")
    with pixring.connect({"a": FRAME, "0": NUMBER}, (NUMBER,), capacity=7) as first:
        assert (first.name, first.capacity) == (name, 50)
        with pixring.connect({"0": NUMBER, "a": FRAME}, (NUMBER,)) as second:
            assert second.name == name
        with pytest.raises(ValueError, match=r"obs\.a"):
            pixring.connect({"a": NUMBER, "0": NUMBER}, (NUMBER,))
        with pytest.raises(ValueError, match="action"):
            pixring.connect({"a": FRAME, "0": NUMBER}, {"0": NUMBER})
    assert not exists(name)


@pytest.mark.parametrize(
    ("flag", "value", "stored"),
    [
        ("MAX_ERROR", "3", [("zstd", 3), ("auto", 0)]),
        ("MAX_ERROR", "0", [("zstd", 0), ("auto", 0)]),
        ("CODEC", "packed", [("packed", 2), ("packed", 0)]),
    ],
)
def test_flags_replace_options_by_key_and_leave_a_mask_exact(monkeypatch, flag, value, stored):
    monkeypatch.setenv(f"PIXRING_{flag}", value)
    options = {"codec": {"camera": "zstd"}, "max_error": {"camera": 2, "mask": 0}}
    with pixring.connect({"camera": FRAME, "mask": FRAME}, NUMBER, capacity=9, **options) as ring:
        fields = ring.stats()["fields"].values()
        assert [(field["codec"], field["max_error"]) for field in fields] == stored


def test_a_writer_that_the_interpreter_never_frees_has_not_died(make_ring):
    ring = make_ring()
    run_python(
        WRITE_THREE + "import ctypes; ctypes.pythonapi.Py_IncRef(ctypes.py_object(writer))",
        ring.name,
    )
    assert (ring.stats()["writers"], ring.stats()["writers_died"]) == (0, 0)


def test_exit_is_clean_while_daemon_threads_wait():
    name = unique_name()
    code = f"""{PRELUDE}
import threading
ring = pixring.Ring(*spaces, capacity=9, name=sys.argv[1])
threading.Thread(target=next, args=(ring.transitions(2, prefetch=2),), daemon=True).start()
while not ring.stats()["reader_wait_ns"]:
    time.sleep(0.005)
"""
    run_python(code, name)
    wait_until(lambda: not files_of(name))


def test_a_snapshot_taken_while_another_process_writes_is_whole(make_ring, tmp_path):
    ring = make_ring(capacity=5000)
    code = f"""{PRELUDE}
writer = pixring.Ring.open(sys.argv[1]).writer()
writer.reset(image)
for i in range(10**9):
    writer.step(i, image + np.uint8((i + 1) % 256), 0)
"""
    with python(code, ring.name):
        wait_until(lambda: len(ring) == 5000)
        ring.save(tmp_path / "snapshot")
    with pixring.Ring.load(tmp_path / "snapshot") as loaded:
        batch = next(loaded.transitions(512, timeout=20))
    assert numbers(batch.obs) == (batch.index % 256).tolist()
    np.testing.assert_array_equal(batch.action, batch.index)
