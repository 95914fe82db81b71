"""Batches on a GPU, compared with the same batches on the host.

The tests that take `gpu` use a real one if torch finds one. One more test runs them again in a
child process, against the stand-in driver in $PIXRING_STANDIN (default build/release/standin).
This file needs only NumPy, torch and pytest, so that scripts/gpu-check can run it anywhere.
"""

import contextlib
import ctypes
import errno
import inspect
import os
import struct
import subprocess
import sys
import tarfile
import textwrap
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import pixring

torch = pytest.importorskip("torch", reason="device batches are torch tensors")

BUILD = Path(__file__).parent / "../../build/release"
STANDIN = Path(os.environ.get("PIXRING_STANDIN") or BUILD / "standin")
LARGE_OF_0_2 = Path(__file__).parent / "../golden/v2/python/large.tar.gz"
ON_STANDIN = os.environ.get("PIXRING_TEST_DRIVER") == "standin"
FALLS_BACK = os.environ.get("PIXRING_KERNEL") == "none"
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)

pytestmark = pytest.mark.filterwarnings("ignore:.*(expanded on the host|io_uring)")


class RealGpu:
    device = "cuda:0"

    def ready(self, tensor):
        """torch orders its own work after the batch's."""
        return tensor

    def read(self, tensor):
        assert tensor.device == torch.device("cuda", 0)
        return tensor.cpu()

    def stall(self):
        torch.cuda._sleep(200_000_000)

    def side_stream(self):
        return torch.cuda.stream(torch.cuda.Stream())


class StandinGpu:
    """CPU tensors play the GPU's. Only torch's allocation and stream look-up are replaced."""

    device = "cpu"

    def __init__(self):
        self.driver = ctypes.CDLL("libcuda.so.1")
        self.stream = ctypes.c_void_p()
        self.tensors = []  # never freed, as queued work may still write to them
        self.context = ctypes.c_void_p()
        assert self.driver.cuInit(0) == 0
        assert self.driver.cuDevicePrimaryCtxRetain(ctypes.byref(self.context), 0) == 0

    def call(self, name, *arguments):
        assert self.driver.cuCtxPushCurrent_v2(self.context) == 0
        assert getattr(self.driver, name)(*arguments) == 0
        assert self.driver.cuCtxPopCurrent_v2(ctypes.byref(ctypes.c_void_p())) == 0

    def allocate(self, specs):
        tensors = [torch.full(shape, 99).to(dtype) for shape, dtype in specs]
        for tensor in filter(torch.numel, tensors):
            address, size = ctypes.c_void_p(tensor.data_ptr()), ctypes.c_size_t(tensor.nbytes)
            self.driver.standin_adopt(0, address, size)
        self.tensors += tensors
        return tensors, [tensor.data_ptr() for tensor in tensors]

    def read(self, tensor):
        self.call("cuStreamSynchronize", self.stream)
        return tensor.clone()

    ready = read  # torch's work on the CPU does not wait for the stream

    def stall(self):
        """Its streams are always stalled."""

    @contextlib.contextmanager
    def side_stream(self):
        previous, self.stream = self.stream, ctypes.c_void_p()
        self.call("cuStreamCreate", ctypes.byref(self.stream), 1)
        yield
        self.stream = previous


@pytest.fixture(scope="module")
def gpu():
    if ON_STANDIN:
        standin = StandinGpu()
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("pixring.read._arrays.TorchGpu.allocate", standin.allocate)
            patch.setattr(
                "pixring.read._arrays.TorchGpu.stream", lambda _: standin.stream.value or 0
            )
            patch.setattr(
                "pixring.read._arrays.TorchGpu.to_host",
                lambda _, tensor: standin.read(tensor).numpy(),
            )
            patch.setattr("pixring.read._arrays.TorchGpu.holds", lambda _, tensor: tensor.is_cpu)
            yield standin
        assert "jax" not in sys.modules
    elif torch.cuda.is_available():
        yield RealGpu()
    else:
        pytest.skip("torch finds no GPU; this test runs on the stand-in driver instead")


def observation(number):
    """Two RGB frames in which a bar moves over a fixed texture, and a state vector."""
    frames = np.stack([np.random.default_rng(0).integers(0, 256, (17, 19, 3), np.uint8)] * 2)
    for age, frame in enumerate(frames):
        frame[(number + age) % 17, 3:9] = (number + age) % 256
    return {"image": frames, "state": np.arange(5, dtype=np.float32) * number}


@contextlib.contextmanager
def filled_ring(**options):
    space = {
        "image": pixring.Array((2, 17, 19, 3), "uint8"),
        "state": pixring.Array((5,), "float32"),
    }
    action = pixring.Array((), "int64")
    with pixring.Ring(space, action, capacity=1000, frame_stack=2, **options) as ring:
        writer = ring.writer()
        writer.reset(observation(0))
        for step in range(120):
            ended = step % 23 == 22
            writer.step(step, observation(step + 1), step / 7, ended)
            if ended:
                writer.reset(observation(step + 1))
        writer.close()
        yield ring


@pytest.fixture
def ring():
    with filled_ring() as ring:
        yield ring


def assert_same(gpu, got, expected):
    if hasattr(expected, "keys"):
        assert list(got) == list(expected)
        for name in expected:
            assert_same(gpu, got[name], expected[name])
        return
    got = gpu.read(got)
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    if got.dtype == torch.bfloat16:
        got, expected = got.view(torch.int16), expected.view(torch.int16)
    assert got.numpy().tobytes() == expected.numpy().tobytes()


def assert_holds_its_steps(gpu, batch):
    for row, index in enumerate(gpu.read(batch.index).tolist()):
        for part, number in ((batch.obs, index), (batch.next_obs, index + 1)):
            for name, expected in observation(number).items():
                np.testing.assert_array_equal(gpu.read(part[name])[row].numpy(), expected)


def test_device_batches_give_text_as_arrays_of_str(gpu):
    texts = [f"é{step // 3}" * (step % 5) for step in range(41)]
    with pixring.Ring(pixring.Text(99), pixring.Text(20), capacity=40) as ring:
        writer = ring.writer()
        for step in range(40):
            writer.add(texts[step], texts[step], 0.0, texts[step + 1])
        loader = ring.transitions(16, device="cuda:0")
        batch = next(loader)
        for _ in range(2):
            expected = [texts[step] for step in gpu.read(batch.index)]
            assert batch.obs.dtype == object
            assert batch.obs.tolist() == batch.action.tolist() == expected
            loader.next(out=batch)


@pytest.mark.parametrize("codec", ["raw", "delta", "packed", "zstd"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"feed": "map", "threads": 2, "n_step": 3},
        {"image_dtype": "float32"},
        {"image_dtype": "float16", "shift": 4},
        {"image_dtype": "bfloat16", "channels_first": True},
        {"normalize": {"image": (MEAN, STD), "state": (1.0, 3.0)}, "shift": 2},
        {"crop": (15, 16), "channels_first": True},
        {"crop": {"image": (9, 7)}, "shift": {"image": 2}, "image_dtype": {"image": "float16"}},
    ],
    ids=lambda options: "-".join(options) or "plain",
)
def test_device_transitions_have_the_same_bits_as_the_hosts(gpu, codec, options):
    with filled_ring(codec=codec) as ring:
        on_gpu = ring.transitions(9, device="cuda", seed=1, prefetch=0, **options)
        on_host = ring.transitions(9, device="cpu", seed=1, **options)
        for _ in range(3):
            assert_same(gpu, next(on_gpu), next(on_host))


@contextlib.contextmanager
def camera_ring(dtype="uint8", shape=(48, 48, 3), **options):
    """A camera that pans over a smooth scene, with noise in the lowest bit."""
    random = np.random.default_rng(0)
    height, width, channels = shape
    scene = random.integers(0, 2, (height, width + 32, channels)).cumsum(1)
    scene = (scene + np.arange(height)[:, None, None]) * (1 if dtype == "uint8" else 3)
    frames = [scene[:, x : x + width] + random.integers(0, 2, shape) for x in range(21)]
    spaces = pixring.Array(shape, dtype), pixring.Array((), "int64")
    with pixring.Ring(*spaces, capacity=100, **options) as ring:
        with ring.writer() as writer:
            writer.reset(frames[0].astype(dtype))
            for frame in frames[1:]:
                writer.step(0, frame.astype(dtype), 0.0)
        yield ring


@pytest.mark.parametrize(
    "options",
    [
        {"codec": "packed"},
        {"codec": "zstd"},
        {"max_error": 2},
        {"dtype": "uint16"},
        {"shape": (131, 101, 3)},
        {"quality": 90},
    ],
    ids=lambda options: str(*options.values()),
)
def test_device_camera_frames_cross_the_bus_packed(gpu, options):
    with camera_ring(**{"codec": "packed", **options}) as ring:
        on_gpu, on_host = (
            ring.transitions(4, device=device, seed=1, prefetch=0, shift=2)
            for device in ("cuda", "cpu")
        )
        batch = next(on_host)
        assert_same(gpu, next(on_gpu), batch)
        # The host stages the pieces as they are stored.
        staged, packed = (loader.stats()["staged_bytes"] for loader in (on_gpu, on_host))
        assert packed < 0.7 * 2 * batch.obs.nbytes
        if FALLS_BACK:
            assert staged > 2 * packed
        else:
            assert packed <= staged < 1.05 * packed
            assert on_gpu.stats()["device_bytes"] > staged + batch.obs.nbytes


def read_with_notices(loader):
    """Its first batch, and what the first two warned of."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        batch, _ = next(loader), next(loader)
    return batch, [str(each.message) for each in caught]


def assert_decoded_on_the_host(gpu, ring, remedy, prefetch=0):
    on_gpu, on_host = (
        ring.transitions(1, device=device, seed=1, prefetch=prefetch) for device in ("cuda", "cpu")
    )
    (batch, unasked), (sent, notices) = map(read_with_notices, (on_host, on_gpu))
    assert_same(gpu, sent, batch)
    assert not unasked
    if FALLS_BACK:
        assert not notices  # it has said already that the host does everything
    else:
        (notice,) = notices
        assert notice.startswith('The packed frames of "obs" are decoded on the host')
        assert remedy in notice
        assert on_gpu.stats()["fallback"].endswith(notice)
    assert ring.stats()["fields"]["obs"]["encoding"] == "packed"
    assert on_gpu.stats()["staged_bytes"] >= 4 * batch.obs.nbytes > on_host.stats()["staged_bytes"]


def assert_nothing_is_decoded_on_the_host(gpu, ring):
    loader = ring.transitions(1, device="cuda", prefetch=0)
    batch, notices = read_with_notices(loader)
    gpu.read(batch.obs)
    assert not notices
    assert "decoded on the host" not in (loader.stats()["fallback"] or "")


@pytest.mark.parametrize("prefetch", [0, 2])
def test_device_gets_packed_rows_too_long_for_bands_decoded_and_says_so(gpu, prefetch):
    with camera_ring(shape=(16, 2800, 3), codec="packed") as ring:
        assert_decoded_on_the_host(gpu, ring, 'codec="delta"', prefetch)


def test_device_says_nothing_of_long_rows_that_are_not_packed(gpu):
    with camera_ring(shape=(16, 2800, 3), codec="delta") as ring:
        assert_nothing_is_decoded_on_the_host(gpu, ring)


def test_device_gets_large_packed_frames_of_0_2_decoded_until_they_are_reloaded(gpu, tmp_path):
    if not LARGE_OF_0_2.exists():
        pytest.skip("the golden files are not beside this one")
    with tarfile.open(LARGE_OF_0_2) as archive:
        (tmp_path / "large").write_bytes(archive.extractfile("large.snapshot").read())
    with pixring.Ring.load(tmp_path / "large") as ring:
        assert_decoded_on_the_host(gpu, ring, "capacity=")
        capacity = ring.capacity
    with pixring.Ring.load(tmp_path / "large", capacity=capacity) as ring:
        assert ring.stats()["fields"]["obs"]["encoding"] == "packed"
        assert_nothing_is_decoded_on_the_host(gpu, ring)


def test_device_floats_equal_what_torch_computes_on_the_cpu(gpu, ring):
    batch = ring.gather(np.arange(20), device="cuda", normalize=(MEAN, STD))
    stored = torch.from_numpy(np.stack([observation(i)["image"] for i in range(20)]))
    expected = (stored.float() / 255 - torch.tensor(MEAN)) / torch.tensor(STD)
    assert_same(gpu, batch.obs["image"], expected)


def test_device_sequences_match_the_hosts(gpu, ring):
    options = {"seed": 2, "prefetch": 0, "cross_episodes": True, "shift": 3}
    on_gpu = ring.sequences(3, 5, device="cuda", **options)
    assert_same(gpu, next(on_gpu), next(ring.sequences(3, 5, device="cpu", **options)))


@pytest.mark.parametrize("read", [lambda r, **o: r.rollouts(2, 7, **o), pixring.Ring.episodes])
def test_device_queue_reads_match_the_hosts_padding_included(gpu, read):
    batches = {}
    for device in ("cuda", "cpu"):
        with filled_ring(mode="queue") as ring:
            loader = read(ring, device=device, normalize=(MEAN, STD))
            ring.shutdown()
            batches[device] = list(loader)
    assert len(batches["cpu"]) >= 5
    for got, expected in zip(batches["cuda"], batches["cpu"], strict=True):
        assert_same(gpu, got, expected)


def test_device_mix_matches_the_hosts_and_is_refilled_at_the_same_addresses(gpu, ring):
    on_gpu, on_host = (
        pixring.mix(*[ring.transitions(n, device=device, seed=n, prefetch=0) for n in (3, 6)])
        for device in ("cuda", "cpu")
    )
    batch = next(on_gpu)
    assert_same(gpu, batch, next(on_host))
    address = batch.obs["image"].data_ptr()
    gpu.stall()
    assert_same(gpu, on_gpu.next(out=batch), next(on_host))
    assert batch.obs["image"].data_ptr() == address


def test_device_gather_of_nothing_is_an_empty_batch(gpu, ring):
    nothing = np.zeros(0, np.int64)
    assert_same(gpu, ring.gather(nothing, device="cuda"), ring.gather(nothing, device="cpu"))


@pytest.mark.parametrize("prefetch", [0, 1, 2])
def test_device_batches_held_on_a_stalled_stream_stay_intact(gpu, ring, prefetch):
    with gpu.side_stream():
        with ring.transitions(6, device="cuda", prefetch=prefetch) as loader:
            next(loader)
            gpu.stall()
            batches = [next(loader) for _ in range(7)]
        for batch in batches:
            assert_holds_its_steps(gpu, batch)


def test_device_batches_follow_the_stream_that_is_current_at_each_call(gpu, ring):
    loader = ring.transitions(6, device="cuda")
    for _ in range(3):
        gpu.stall()
        on_default = next(loader)
        with gpu.side_stream():
            assert_holds_its_steps(gpu, next(loader))
        assert_holds_its_steps(gpu, on_default)


@pytest.mark.parametrize("prefetch", [0, 1])
def test_device_server_replies_with_tensors_that_are_still_being_computed(gpu, ring, prefetch):
    clients = [ring.writer() for _ in range(3)]
    with ring.server(3, device="cuda", prefetch=prefetch, timeout=30) as server:
        for first in (10, 20):
            for number, client in enumerate(clients, first):
                client.reset(observation(number))
                with pytest.raises(TimeoutError):
                    client.act(timeout=0)
            answered = 0
            while answered < len(clients):
                gpu.stall()
                request = next(server)
                numbers = gpu.ready(request.obs["state"])[:, 1]
                request.reply(numbers.long() * 2)
                answered += len(numbers)
            actions = [client.act(timeout=30) for client in clients]
            assert actions == [2 * first, 2 * first + 2, 2 * first + 4]


def test_device_priorities_come_from_tensors_that_are_still_being_computed(gpu, ring):
    with ring.transitions(16, device="cuda", prioritized=True) as loader:
        gpu.stall()
        batch = next(loader)
    errors = gpu.ready(batch.obs["state"])[:, 1].requires_grad_() + 0.5
    ring.update_priorities(gpu.ready(batch.index), errors)
    expected = gpu.read(batch.index).numpy() + 0.5
    np.testing.assert_array_equal(ring.priorities(gpu.ready(batch.index)), expected)
    assert gpu.read(batch.weight).tolist() == [1.0] * 16


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_device_weights_go_between_models_on_the_gpu_and_the_host(gpu, ring, dtype):
    def model(device):
        layers = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.BatchNorm2d(4))
        return layers.to(device, getattr(torch, dtype), memory_format=torch.channels_last)

    learner = model(gpu.device)
    gpu.stall()
    with torch.no_grad():
        learner[0].weight.mul_(3)
    version = ring.publish(learner.state_dict())
    for actor in (model("cpu"), model(gpu.device)):
        device = actor[0].weight.device
        assert ring.pull(actor) == version
        for name, value in actor.state_dict().items():
            assert value.device == device
            assert torch.equal(value.cpu(), learner.state_dict()[name].cpu())


def test_device_loader_reports_how_it_expands(gpu, ring):
    loader = ring.transitions(6, device="cuda")
    next(loader)
    stats = loader.stats()
    assert (stats["expand"] == "cuda") != FALLS_BACK
    assert ("expanded on the host" in (stats["fallback"] or "")) == FALLS_BACK
    assert (stats["device_bytes"] > 0) != FALLS_BACK


def refuse_io_uring():
    """For this thread and those that it starts, io_uring_setup gets EPERM, as in Docker."""
    load_number, if_setup, refuse = (0x20, 0, 0, 0), (0x15, 0, 1, 425), (0x06, 0, 0, 0x50001)
    rules = [load_number, if_setup, refuse, (0x06, 0, 0, 0x7FFF0000)]
    program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
    prctl, word = ctypes.CDLL(None).prctl, ctypes.c_ulong
    no_new_privileges = prctl(38, word(1), word(0), word(0), word(0))
    if no_new_privileges or prctl(22, word(2), struct.pack("HP", 4, ctypes.addressof(program))):
        pytest.skip("this system does not allow a seccomp filter")


@pytest.mark.parametrize(("on_disk", "feed"), [(False, "auto"), (False, "uring"), (True, "auto")])
def test_device_loader_warns_of_io_uring_only_if_it_is_missed(gpu, tmp_path, on_disk, feed):
    def open_loader():
        refuse_io_uring()
        return ring.transitions(6, device="cuda", feed=feed)

    with filled_ring(path=tmp_path / "ring" if on_disk else None) as ring:
        with warnings.catch_warnings(record=True, action="always") as caught:
            with ThreadPoolExecutor(1) as confined:
                loader = confined.submit(open_loader).result()
            assert_holds_its_steps(gpu, next(loader))
        stats = loader.stats()
    told = " ".join(str(warning.message) for warning in caught)
    assert stats["feed"] == ("pread" if on_disk else "map")
    assert "io_uring is refused" in stats["fallback"]
    assert ("io_uring" in told) == (on_disk or feed == "uring")
    assert ("expanded on the host" in told) == FALLS_BACK


def test_device_that_does_not_exist_is_refused_by_number(gpu, ring):
    with pytest.raises(OSError, match="no GPU 99") as caught:
        ring.transitions(6, device="cuda:99")
    assert caught.value.errno == errno.ENODEV


def test_device_loader_in_a_forked_child_says_to_spawn(gpu, ring):
    loader = ring.transitions(6, device="cuda:0")
    next(loader)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # about forking with threads
        child = os.fork()
    if child == 0:
        told = False
        try:
            next(loader)
        except OSError as error:
            told = "spawn" in str(error)
        finally:
            os._exit(not told)
    assert os.waitpid(child, 0)[1] == 0
    assert_holds_its_steps(gpu, next(loader))


@pytest.mark.parametrize("full_at", ["open", "next", "prefetch", "gather"])
def test_device_memory_that_torch_keeps_is_asked_back(gpu, full_at, monkeypatch):
    if not ON_STANDIN:
        pytest.skip("only the stand-in driver runs out of memory on request")
    emptied = []

    def empty_cache():
        emptied.append(True)
        gpu.driver.standin_set_full(False)

    monkeypatch.setattr(torch.cuda, "empty_cache", empty_cache)
    with filled_ring(mode="queue") as ring:
        ring.gather([0], device="cuda")
        gpu.driver.standin_set_full(full_at == "open")
        loader = ring.rollouts(1, 100, device="cuda", prefetch=int(full_at == "prefetch"))
        gpu.driver.standin_set_full(full_at != "open")
        batch = ring.gather([range(100)], device="cuda") if full_at == "gather" else next(loader)
        assert gpu.read(batch.index).tolist() == [list(range(100))]
    gpu.driver.standin_set_full(False)
    assert emptied == [True]


@pytest.fixture
def real_gpu(gpu):
    if ON_STANDIN:
        pytest.skip("needs torch's own CUDA allocator and graphs")
    return gpu


def test_device_memory_is_flat_and_dropped_batches_are_safe_to_reuse(real_gpu, ring):
    loader = ring.transitions(32, device="cuda")
    first_pixel = int(observation(5)["image"][0, 0, 0, 0])
    wrong = torch.zeros((), dtype=torch.int64, device="cuda")
    reserved = []
    for _ in range(3):
        real_gpu.stall()
        for _ in range(200):
            batch = next(loader)
            wrong += (batch.obs["state"][:, 1] != batch.index).sum()
            wrong += (batch.obs["image"][:, 0, 0, 0, 0] != first_pixel).sum()
        reserved.append(torch.cuda.memory_reserved())
    assert wrong.item() == 0
    assert reserved[2] == reserved[1]


def test_device_prefetch_does_not_break_a_graph_capture(real_gpu, ring):
    counter = torch.zeros(1, device="cuda")
    counter += 1
    # The prefetch thread has too little to read until the capture has begun.
    late = ring.transitions(6, device="cuda", prefetch=2, min_steps=121, timeout=1)
    with pytest.raises(TimeoutError):
        next(late)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        writer = ring.writer()
        writer.reset(observation(120))
        writer.step(120, observation(121), 0.0, True)
        time.sleep(0.5)
        counter += 1
    graph.replay()
    assert counter.item() == 2
    assert_holds_its_steps(real_gpu, next(late))


def run_on_standin(arguments, **environment):
    if not (STANDIN / "libcuda.so.1").exists():
        pytest.skip("no stand-in driver: build the tests with the CUDA Toolkit's cuda.h at hand")
    path = os.pathsep.join(filter(None, [str(STANDIN), os.environ.get("LD_LIBRARY_PATH")]))
    done = subprocess.run(
        [sys.executable, *arguments],
        env={**os.environ, "LD_LIBRARY_PATH": path, "OMP_NUM_THREADS": "1", **environment},
        capture_output=True,
        text=True,
        timeout=100,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("kernel", ["auto", "none"])
def test_the_same_tests_pass_on_the_standin_driver(kernel, tmp_path):
    arguments = ["-m", "pytest", "-q", "-p", "no:cacheprovider", __file__, "-k", "test_device_"]
    arguments += ["--junitxml", tmp_path / "report.xml"]
    run_on_standin(arguments, PIXRING_TEST_DRIVER="standin", PIXRING_KERNEL=kernel)
    cases = list(ElementTree.parse(tmp_path / "report.xml").iter("testcase"))
    assert cases
    for case in cases:
        fixtures = inspect.signature(globals()[case.get("name").partition("[")[0]]).parameters
        assert (case.find("skipped") is not None) == ("real_gpu" in fixtures), case.get("name")


def test_import_ring_and_fork_never_touch_cuda():
    script = """
        import os, sys, numpy, pixring

        def untouched():
            return "libcuda" not in open("/proc/self/maps").read() and "torch" not in sys.modules

        frame = numpy.ones((16, 16), "uint8")
        spaces = pixring.Array((16, 16), "uint8"), pixring.Array((), "int64")
        with pixring.Ring(*spaces, capacity=9) as ring:
            if os.fork() == 0:
                ring.writer().add(frame, 0, 0.0, frame, False, False)
                os._exit(not untouched())
            assert os.wait()[1] == 0
            assert next(ring.transitions(2, image_dtype="float32", timeout=10)).obs.all()
            print(untouched())
    """
    assert run_on_standin(["-c", textwrap.dedent(script)]) == "True\n"


def test_a_failed_self_check_warns_and_names_the_cause():
    script = """
        import warnings, pixring, pixring.read._arrays

        pixring.read._arrays.TorchGpu.stream = lambda _: 0
        spaces = pixring.Array((4,), "uint8"), pixring.Array((), "int64")
        with pixring.Ring(*spaces, capacity=9) as ring:
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                print(ring.transitions(2, device="cuda").stats()["fallback"])
            print(*(warning.message for warning in caught))
    """
    output = run_on_standin(
        ["-c", textwrap.dedent(script)], STANDIN_WRONG="pxr_tiles", PIXRING_KERNEL=""
    )
    assert output.count("failed its self-check") == 2


def test_no_gpu_is_an_error_with_the_remedy(ring):
    with contextlib.suppress(OSError):
        ctypes.CDLL("libcuda.so.1")
        pytest.skip("this machine has an NVIDIA driver")
    with pytest.raises(OSError, match=r"no GPU.*device=None") as caught:
        ring.transitions(6, device="cuda")
    assert caught.value.errno == errno.ENODEV
