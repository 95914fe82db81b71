"""Every case. Those that share a side stand together, as it lives until its last case."""

import os
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from sides.sources import GAMES

from .table import Case, Entry

CPUS = len(os.sched_getaffinity(0))
MILLION = 1_000_000
SETS = {
    "fixed-camera": "Fixed camera, 128x128x3",
    "moving-camera": "Moving camera, 128x128x3",
    "noisy-camera": "Noisy camera, 128x128x3",
    "ViZDoom": "ViZDoom, 72x128x3",
    "CoinRun": "Procgen CoinRun, 64x64x3",
    "StarPilot": "Procgen StarPilot, 64x64x3",
    "Crafter": "Crafter, 64x64x3",
    "walker": "dm_control walker, 84x84x3",
    "quadruped": "dm_control quadruped, 84x84x3",
    "depth": "Depth, 84x84, uint16",
}
Cases = Iterator[Case]
Settings = dict[str, Any]


def side(name: str, factory: str, **options: Any) -> Entry:
    return Entry(name, factory, options)


def ring(frames: str, name: str = "pixring", **options: Any) -> Entry:
    return side(name, "rings:Ring", frames=frames, **options)


def arrays(frames: str, **options: Any) -> Entry:
    return side("NumPy", "arrays:Arrays", frames=frames, **options)


def sb3(frames: str, **options: Any) -> Entry:
    return side(
        "pixring" if "ours" in options else "SB3", "baselines:Replay", frames=frames, **options
    )


def cpprb(frames: str, name: str = "cpprb", **options: Any) -> Entry:
    return side(name, "cpprb_peer:Cpprb", frames=frames, **options).but(place="peers")


def torchrl(frames: str, kind: str = "tensors", **options: Any) -> Entry:
    name = {"tensors": "TorchRL", "compressed": "TorchRL compressed"}.get(kind, kind)
    return side(name, "tensordicts:Replay", frames=frames, kind=kind, **options)


def same(name: str, sides: list[Entry], target: float | None, method: str, **how: Any) -> Case:
    """All do the same call. The first is ours."""
    ours, *peers = (each(method, **how) for each in sides)
    unit = {"bytes": "bytes", "psnr": "dB"}.get(method, "a second")
    return Case(name, [ours], peers, target, unit=unit)


def versus(name: str, ours: Entry, peer: Entry, title: str, target: float | None = None) -> Case:
    return Case(name, [ours], [peer.but(name=title)], target)


def vectors() -> Cases:
    sides = [ring("vectors", steps=MILLION), arrays("vectors", steps=MILLION)]
    in_c = [sides[0].but(factory="rings:FromC"), sides[1]]
    for batch, target in {1: 1, 32: 1, 256: 1.5, 4096: 1.5, 32768: 1.5}.items():
        yield same(f"Vectors: Sample {batch:,}", sides, target, "sample", batch=batch)
    for batch in (32, 4096):
        name = f"Vectors: Sample {batch:,}"
        yield same(f"{name} from C", in_c, None, "sample", batch=batch)
        yield same(f"{name} for torch", sides, None, "sample", batch=batch, device="cpu")
        yield same(f"{name} for JAX", sides, 1, "sample", batch=batch, device="jax")
    ours, take = sides[0], sides[1]("sample", batch=256)
    for title, read in (
        ("with every default field", ours("sample", batch=256, fields=None)),
        ("with `n_step=3`", ours("n_step", batch=256)),
        ("by priority, and update", ours("sample", batch=256, prioritized=True)),
        ("by `gather`", ours("gather", batch=256)),
        ("that 4,096 envs wrote", ring("vectors", steps=MILLION, envs=4096)("sample", batch=256)),
    ):
        yield Case(f"Vectors: Sample 256 {title}", [read], [take])
    yield same("Vectors: Write a step", sides, None, "write")
    yield same("Vectors: Write a step from C", in_c, None, "write")
    for envs, least in ((16, None), (4096, 0.25)):
        sides = [make("vectors", steps=MILLION, envs=envs) for make in (ring, arrays)]
        yield same(f"Vectors: Vector write of {envs:,} envs", sides, least, "vector_write")
    sides = [make("vectors", steps=98_304, envs=4096) for make in (ring, arrays)]
    yield same("Vectors: An epoch over 98,304 steps", sides, 1, "epoch", batch=24_576)


def atari() -> Cases:
    ours, stock, plain = ring("Atari", steps=400_000), sb3("Atari"), arrays("Atari")
    in_c, usual = ours.but(factory="rings:FromC"), ours("sample", batch=256)
    peers = [stock, cpprb("Atari"), torchrl("Atari")]
    yield same("Atari: Write a step", [ours, *peers[:2]], 6, "write")
    yield same("Atari: Write a step from C", [in_c, plain], None, "write")
    yield same("Atari: Sample 32", [ours, *peers, plain], None, "sample", batch=32)
    yield same("Atari: Sample 256", [ours, *peers, plain], None, "sample", batch=256)
    yield same("Atari: Sample 256 from C", [in_c, plain], None, "sample", batch=256)
    yield same("Atari: Sample 256 for JAX", [ours, plain], None, "sample", batch=256, device="jax")
    floats = ours("sample", batch=256, image_dtype="float32", device="cpu")
    yield versus(
        "Atari: Sample 256 as float32", floats, stock("sample", batch=256, floats=True), "SB3"
    )
    sides = [ours, cpprb("Atari", prioritized=True), torchrl("Atari", prioritized=True)]
    yield same(
        "Atari: Sample 256 by priority, and update",
        sides,
        None,
        "sample",
        batch=256,
        prioritized=True,
    )
    for codec, peer in (("raw", plain), ("zstd", torchrl("Atari", "compressed", steps=1024))):
        sides = [ring("Atari", codec=codec), peer]
        yield same(f'Atari: Sample 256 with `codec="{codec}"`', sides, None, "sample", batch=256)
    two = sides[0]("sample", batch=256, threads=2).but(wall=True)
    one = sides[0]("sample", batch=256)
    yield versus("Atari: The same with `threads=2`", two, one, "one thread")
    yield versus("Atari: Sample 2,048", ours("sample", batch=2048), usual, "batches of 256", 0.9)
    uring, mapped = (ours("stage", batch=256, feed=feed) for feed in ("uring", "map"))
    yield versus("Atari: Stage 256 for a GPU with io_uring", uring, mapped, '`feed="map"`')
    large, small = (ring("Atari", steps=n)("sample", batch=256) for n in (MILLION, 100_000))
    yield versus("Atari: Sample 256 from a million steps", large, small, "from 100,000")
    yield same(
        "Atari: Sample 256 of noise", [ring("noise"), sb3("noise")], None, "sample", batch=256
    )
    for game in ("Atari", *GAMES):
        sides = [
            ring(game, steps=400_000),
            cpprb(game, "cpprb compact", steps=10_000, compact=True),
            sb3(game, steps=1000),
        ]
        case = same(
            f"Atari bytes a step: {'All eight' if game == 'Atari' else game}", sides, None, "bytes"
        )
        zstd = ring(game, "pixring `zstd`", steps=400_000, codec="zstd")("bytes")
        yield replace(case, others=[zstd], quick=game == "Atari")


def adapters() -> Cases:
    for frames, held in (("Atari", {}), ("vectors", {"steps": 100_000})):
        sides = [sb3(frames, steps=100_000, ours=True), sb3(frames, **held)]
        yield same(f"Adapters: SB3 `add`, {frames}", sides, 1.5, "write")
        for batch in (32, 256):
            yield same(
                f"Adapters: SB3 `sample({batch})`, {frames}", sides, None, "sample", batch=batch
            )
        if frames == "Atari":
            yield same("Adapters: SB3 bytes a step, Atari", sides, None, "bytes")
            update = same("Whole jobs: DQN updates on a CPU", sides, None, "train", batch=32)
            yield replace(update, seconds=0.15)
        sides = [torchrl(frames, "pixring", steps=100_000), torchrl(frames, **held)]
        yield same(f"Adapters: TorchRL `extend` of 64, {frames}", sides, None, "write")
        for batch in (32, 256):
            yield same(
                f"Adapters: TorchRL `sample({batch})`, {frames}", sides, None, "sample", batch=batch
            )
    her = side("SB3", "hindsight:Hindsight", steps=10_000)
    sides = [her.but(name="pixring", options=her.options | {"ours": True}), her]
    yield same("Adapters: Hindsight `sample(256)`, 3x64x64 goals", sides, 3, "sample", batch=256)
    yield same("Adapters: Hindsight bytes a step", sides, 10, "bytes")


def cameras() -> Cases:
    for frames, size, batch in (("fixed-camera", "128x128", 256), ("large-camera", "480x640", 16)):
        for level, simd, reads, writes in (
            ("", "", 0.4, 0.25),
            (", with AVX2", "avx2", 0.25, None),
        ):
            sides = [ring(frames).but(simd=simd), arrays(frames)]
            yield same(f"Cameras: Sample {size}{level}", sides, reads, "sample", batch=batch)
            yield same(f"Cameras: Write {size}{level}", sides, writes, "write")
        lanes = ring(frames, envs=16).but(wall=True)
        two, one = lanes("vector_write", threads=2), lanes("vector_write")
        yield versus(f"Cameras: Vector write {size}, `threads=2`", two, one, "one thread", 1.7)


def codecs() -> Cases:
    settings: dict[str, Settings] = {
        "pixring `max_error=4`": {"max_error": 4},
        "pixring `delta`": {"codec": "delta"},
        "pixring `zstd`": {"codec": "zstd"},
    }
    for frames, title in SETS.items():
        png = side("PNG", "images:Png", frames=frames)
        reverb = Entry("Reverb", "reverb_peer:Reverb", place="reverb", wall=True)
        # Short chunks sample fastest, and long ones may be smaller.
        chunks = [reverb.but(options={"frames": frames, "chunk": n}) for n in (1, 8)]
        others = [ring(frames, name, **options) for name, options in settings.items()]
        for table, method in (
            ("bytes a step", "bytes"),
            ("samples", "sample"),
            ("writes", "write"),
        ):
            if method != "bytes" and frames in ("StarPilot", "Crafter", "quadruped", "depth"):
                continue
            case = same(f"Codec {table}: {title}", [ring(frames), png, *chunks], None, method)
            case.others = [each(method) for each in others]
            for entry in case.entries if method == "sample" else ():
                # The files' small batches stay in the cache, and keep their turns short.
                entry.arguments["batch"] = 16 if entry.factory == png.factory else 256
            yield replace(case, quick=frames == "moving-camera", seconds=0.03)


def lossy() -> Cases:
    larger = {
        "medium-camera": "Fixed camera, 256x256x3",
        "large-camera": "Fixed camera, 480x640x3",
        "smooth-camera": "Moving camera, enlarged to 480x640x3",
    }
    for frames, title in (SETS | larger).items():
        if frames == "depth":
            continue
        sides = [
            ring(frames, quality=90),
            side("JPEG", "images:Jpeg", frames=frames),
        ]
        quick = frames == "moving-camera"
        cases = [
            same(f"Lossy bytes: {title}", sides, 1 / 0.6 if "camera" in frames else None, "bytes"),
            same(f"Lossy PSNR: {title}", sides, 10**-0.05, "psnr"),
            same(
                f"Lossy samples: {title}", sides, 5 if frames in larger else 4, "sample", batch=16
            ),
            same(f"Lossy writes: {title}", sides, 1.5, "write"),
        ]
        yield from (replace(case, quick=quick) for case in cases)


def models() -> Cases:
    ours, plain, slices = (
        side(name, f"models:{kind}", steps=10_000)
        for name, kind in (
            ("pixring", "RingLatents"),
            ("NumPy", "ArrayLatents"),
            ("TorchRL", "Slices"),
        )
    )
    name = "Models: A 16x65 batch with 40 kB latents"
    yield same(name, [ours, plain, slices], 0.6, "sample")
    ours = ours.but(options=ours.options | {"mutable": True})
    yield same(f"{name}, and their update", [ours, plain, slices], None, "sample", update=True)
    for width, title, target in ((100, "50,000", None), (1000, "5M", 0.3)):
        net = side("pixring", "models:Weights", width=width)
        name = f"Models: `publish` and `pull` of {title} weights"
        yield versus(name, net("publish_and_pull"), net("load"), "`load_state_dict`", target)


def data_loaders() -> Cases:
    for frames, title, batch, held in (
        ("vectors", "256 vectors", 256, {"steps": 100_000}),
        ("fixed-camera", "64 pictures of 128x128", 64, {}),
        ("large-camera", "16 pictures of 480x640", 16, {}),
    ):
        ours = side("pixring", "data_loaders:Ring", frames=frames, **held)
        items = side("tensors", "data_loaders:Tensors", frames=frames, **held)
        batches = items.but(name="tensors by batch", options=items.options | {"batched": True})
        yield same(f"DataLoader: {title}", [ours, items, batches], None, "load", batch=batch)
        sides = [each.but(wall=True) for each in (ours, items, batches)]
        yield same(f"DataLoader: {title}, two workers", sides, None, "load", batch=batch, workers=2)
        if frames == "vectors":
            name = f"DataLoader: {title}, through `ConcatDataset`"
            yield same(name, [ours, items], None, "load", batch=batch, joined=True)


def robots() -> Cases:
    for size in ("256x256", "480x640"):
        ours = Entry("pixring", "robot_dataset:Imported", {"size": size}, place="lerobot")
        videos = ours.but(name="`LeRobotDataset`", factory="robot_dataset:Videos")
        decoders = [
            videos.but(options={"size": size, "decoder": d}) for d in ("torchcodec", "pyav")
        ]
        name = f"Robots: Two {size} cameras"
        yield same(f"{name}, float32 samples", [ours, *decoders], 10, "sample", floats=True)
        yield same(f"{name}, uint8 samples", [ours, *decoders], None, "sample", floats=False)
        yield same(f"{name}, bytes a step", [ours, decoders[0]], None, "bytes")
        lossy = ours.but(options={"size": size, "quality": 90})
        name += " at `quality=90`"
        yield same(f"{name}, samples", [lossy, ours.but(name="lossless")], 0.8, "sample")
        yield same(f"{name}, bytes a step", [lossy, decoders[0]], 0.5, "bytes")
    yield from robot_cache(decoders[0])


def robot_cache(stock: Entry) -> Cases:
    def cached(**options: Any) -> Entry:
        return side("pixring", "robot_dataset:Cached", **large | options).but(place="lerobot")

    large = {"size": "480x640"}
    lossy = cached(quality=90, times=8)  # so that its last blocks' unused ends count for little
    peers = [stock, stock.but(name="its Lance reader", factory="robot_dataset:Lance")]
    for title, ours, target in (("", cached(), 20), (" at `quality=90`", lossy, 25)):
        name = f"Robots: A `DataLoader`{title}"
        yield same(name, [ours, *peers], target, "sample")
        sides = [each.but(wall=True) for each in (ours, *peers)]
        yield replace(
            same(f"{name}, from a worker", sides, target, "sample", workers=1), seconds=0.4
        )
    name = "Robots: Bytes a step that the cache takes on disk at `quality=90`"
    yield same(name, [lossy, stock], 0.5, "bytes")
    cold = cached(times=2)("sample_cold").but(wall=True)
    name = "Robots: A `DataLoader` with a quarter of the cache in memory"
    yield Case(name, [cold], [each("sample") for each in peers], 10, seconds=0.4)
    builder = cached().but(factory="robot_dataset:Builder")("build")
    name = "Robots: Steps cached for each second of CPU time"
    yield replace(versus(name, builder, stock("sample"), "a stock epoch", 1), quick=False)
    alone = builder.but(options=large | {"one_core": True})
    name = "Robots: Steps cached on every core"
    yield replace(versus(name, builder.but(wall=True), alone, "on one", 1.5), quick=False)
    small, long = (cached(size="256x256", times=times) for times in (1, 8))
    for name, peer, title in (
        ("after ten epochs", long("worker_bytes", epochs=1), "after one"),
        ("with 4,000 steps", small("worker_bytes", epochs=10), "with 500"),
    ):
        name = f"Robots: A worker's private bytes {name}"
        yield replace(versus(name, long("worker_bytes", epochs=10), peer, title, 0.9), unit="bytes")


def loop(name: str, factory: str, job: Settings, *grid: Settings, place: str = "") -> list[Entry]:
    """A collector, at each of these settings."""
    return [
        Entry(name, factory, job | each, "steps", place=place, wall=True) for each in grid or [{}]
    ]


def grid(envs: int, *settings: tuple[int, int]) -> list[Settings]:
    """From workers, and how many batches the envs make. Most peers must share the envs evenly."""
    fitting = [(workers, n) for workers, n in dict.fromkeys(settings) if envs % workers == 0]
    return [{"workers": workers, "batch_size": envs // n} for workers, n in fitting]


def free_envs() -> Cases:
    for game, envs, size, lead in (
        ("Free", 16, "16 Atari envs", 2),
        ("Free", 256, "256 Atari envs", 2),
        ("Camera", 16, "16 cameras of 128x128", 1.2),
        ("LargeCamera", 16, "16 cameras of 480x640", 1),
    ):
        job = {"game": game, "envs": envs}
        tried = grid(envs, (1, 1), (CPUS, 1), (CPUS, 2), (2 * CPUS, 2))
        puffer = loop("PufferLib", "env_peers:pufferlib", job, *tried, place="peers")
        best = loop("pixring", "envs:vector_env", job, *tried, *grid(envs, (1, 2)))
        yield Case(f"Free envs: `VectorEnv` at its best, {size}", best, puffer, lead)
        if game == "Free":
            server = loop("pixring", "envs:server", job, *tried, *grid(envs, (1, 2)))
            yield Case(f'Free envs: `Play("server")`, {size}', server, puffer, 1.2)
        if envs > 16:
            continue
        stock = loop("`AsyncVectorEnv`", "env_peers:async_vector_env", job)
        case = Case(
            f"Free envs: `VectorEnv`'s defaults, {size}",
            loop("pixring", "envs:defaults", job),
            stock,
            3,
        )
        yield replace(case, others=loop("`SubprocVecEnv`", "env_peers:subproc_vec_env", job))
        recording = loop(
            "pixring", "envs:vector_env", job | {"record": True}, *grid(envs, (CPUS, 1), (CPUS, 2))
        )
        writing = loop("only writing", "envs:only_writing", job, {"workers": CPUS})
        yield Case(
            f"Free envs: Recording with `ring=`, {size}",
            recording,
            writing,
            None if game == "Free" else 0.8,
        )
    many, few = (
        loop("pixring", "envs:only_writing", {"game": "Free", "envs": 16, "workers": n})[0]
        for n in (16, CPUS)
    )
    yield versus("Free envs: 16 workers that only write", many, few, "one for each CPU")
    ours, *queues = (
        Entry(
            "`multiprocessing.Queue`", "transport:Transport", {"kind": kind}, "deliver", wall=True
        )
        for kind in ("ring", "arrays", "tensors")
    )
    yield Case(
        "Free envs: Two collectors feed a learner's `rollouts`", [ours.but(name="pixring")], queues
    )


def games() -> Cases:
    for game, envs, title in (("Pong", 16, "Pong"), ("Doom", 8, "ViZDoom")):
        job, each = {"game": game, "envs": envs, "network": True}, {"workers": CPUS}
        halves, whole = grid(envs, (CPUS, 2), (CPUS, 1))
        samplers = [each | {"batched": True, "splits": n} for n in (1, 2)]
        ours = [
            *loop("pixring `Play`", "envs:play", job, each, place="peers"),
            *loop(
                "pixring `VectorEnv`",
                "envs:vector_env",
                job | {"record": True},
                halves,
                place="peers",
            ),
        ]
        peers = [
            *loop(
                "Sample Factory",
                "sample_factory_peer:sampler",
                job,
                *samplers,
                place="sample-factory",
            ),
            *loop("TorchRL", "env_peers:torchrl", job, each, place="peers"),
            *loop("PufferLib", "env_peers:pufferlib", job, halves, whole, place="peers"),
            *loop("`AsyncVectorEnv`", "env_peers:async_vector_env", job, place="peers"),
        ]
        pool = loop("EnvPool's own Pong", "env_peers:envpool", job, halves, place="peers")
        name = f"Whole jobs: Collecting {title} with a small policy"
        yield Case(name, ours, peers, others=pool * (game == "Pong"), seconds=0.3)
    job, tried = {"game": "Pong", "envs": 16}, grid(16, (CPUS, 2), (CPUS, 4))
    ours = loop("pixring", "envs:recorded_envpool", job, *tried, place="peers")
    pool = loop("EnvPool", "env_peers:envpool", job, *tried, place="peers")
    yield Case("Whole jobs: `Record` around EnvPool's Pong", ours, pool, seconds=0.2)


def costs() -> Cases:
    def episodes(steps: int, length: int, **options: Any) -> Entry:
        return side("pixring", "costs:Episodes", steps=steps, length=length, **options)

    far, near = (episodes(400_000, n, envs=4)("future") for n in (100_000, 10_000))
    yield versus("Costs: `future` in episodes of 100,000 steps", far, near, "of 10,000", 0.5)
    large, small = (episodes(n, 1000, envs=100) for n in (MILLION, 100_000))
    name = "Costs: Making a prioritized loader `among` 1,000 of a million steps"
    yield versus(name, large("make_among"), small("make_among"), "of 100,000", 0.5)
    for more, fewer, target in ((16_385, 16_384, 2 / 3), (262_144, 4096, 2 / 3)):
        name = f"Costs: Priorities updated, {more:,} for each batch"
        sides = [large("after_updates", updates=n) for n in (more, fewer)]
        yield versus(name, *sides, f"{fewer:,} for each", target)
    rare, usual = episodes(400_000, 20, long=10)("sequences"), episodes(400_000, 40)("sequences")
    yield versus(
        "Costs: `sequences` when 10 episodes in 20,000 are long enough",
        rare,
        usual,
        "all are",
        1 / 3,
    )
    for read in ("episodes", "rollouts"):
        many, few = (
            side("pixring", "costs:Queue", streams=n, read=read)("write_and_read")
            for n in (4096, 64)
        )
        yield versus(f"Costs: Steps through `{read}` with 4,096 streams", many, few, "with 64", 0.5)
    reads = side("pixring", "costs:Reads", frames="Atari", steps=100_000)
    for batch in (32, 256):
        mixed, one = (reads("mix", batch=batch, parts=n) for n in (2, 1))
        yield versus(
            f"Costs: Batches of {batch} from a `mix` of two loaders", mixed, one, "one loader", 0.9
        )
    reads = side("pixring", "costs:Reads", frames="fixed-camera", steps=5000)
    name = "Costs: Two 128x128 observations with 50 actions"
    yield versus(name, reads("chunks", actions=50), reads("chunks", actions=1), "with one", 0.8)


def sizes() -> Cases:
    size, lock_step = side("pixring", "costs:Sizes"), side("pixring", "costs:LockStep", envs=1000)
    for name, ours, peer, title, target in (
        (
            "The fewest steps held by 1,000 streams in lock step",
            lock_step("fewest"),
            lock_step("most"),
            "the most",
            0.87,
        ),
        (
            "Steps held in 256 MiB with a mutable 4 KiB extra",
            size("held", mutable=True),
            size("held", mutable=False),
            "not mutable",
            0.9,
        ),
        (
            "Bytes with a new writer for each 20-step episode",
            size("writers", renewed=True),
            size("writers", renewed=False),
            "one writer",
            2 / 3,
        ),
        (
            "Bytes for 100,000 steps with `capacity=60_000_000`",
            size("reserved", capacity=60 * MILLION),
            size("reserved", capacity=100_000),
            "`capacity=100_000`",
            None,
        ),
        (
            "Bytes that a warning says 24 steps of 1080p may need",
            size("warned_of").but(place="small-shm"),
            size("large_frames"),
            "what they take",
            0.5,
        ),
        ("Bytes held by `to_minari`", size("to_minari"), size("episode"), "the episode", 2),
        (
            "Bytes held by `pixring info` on a snapshot",
            size("info"),
            size("episode"),
            "the snapshot",
            2,
        ),
    ):
        unit = "bytes" if name.startswith("Bytes") else "steps"
        yield replace(versus(f"Costs: {name}", ours, peer, title, target), unit=unit)


TABLES = (
    vectors,
    atari,
    adapters,
    cameras,
    codecs,
    lossy,
    models,
    data_loaders,
    robots,
    free_envs,
    games,
    costs,
    sizes,
)
CASES = [case for cases in TABLES for case in cases()]
