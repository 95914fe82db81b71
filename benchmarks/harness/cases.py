"""Every case. Those that share a side stand together, as it lives until its last case."""

import os
from collections.abc import Iterator
from typing import Any

from .table import Case, Entry

CPUS = len(os.sched_getaffinity(0))
MILLION = 1_000_000
CAMERAS = {"fixed-camera": "128×128", "large-camera": "480×640"}
FREE_ENVS = {"Free": "Atari", "Camera": "128×128", "LargeCamera": "480×640"}


def ring(frames: str, name: str = "pixring", **options: Any) -> Entry:
    return Entry(name, "rings:Ring", {"frames": frames, **options})


def arrays(frames: str, **options: Any) -> Entry:
    return Entry("NumPy", "arrays:Arrays", {"frames": frames, **options})


def sb3(frames: str, **options: Any) -> Entry:
    name = "pixring" if options.get("ours") else "SB3"
    return Entry(name, "baselines:Replay", {"frames": frames, **options})


def pair(
    name: str, ours: Entry, peer: Entry, target: float | None, method: str, **how: Any
) -> Case:
    """Both sides do the same call."""
    return Case(name, [ours(method, **how)], [peer(method, **how)], target)


def vectors() -> Iterator[Case]:
    sides = ring("vectors", steps=MILLION), arrays("vectors", steps=MILLION)
    for batch, target in {1: 1, 32: 1, 256: 1.5, 4096: 1.5, 32768: 1.5}.items():
        yield pair(f"Vectors: sample {batch:,}", *sides, target, "sample", batch=batch)
    for batch in (256, 4096):
        for device, title, target in (("cpu", "torch", None), ("jax", "JAX", 1)):
            name = f"Vectors: sample {batch:,} for {title}"
            yield pair(name, *sides, target, "sample", batch=batch, device=device)
    yield pair("Vectors: write a step", *sides, None, "write")
    for envs, target in ((16, None), (4096, 0.25)):
        sides = (make("vectors", steps=MILLION, envs=envs) for make in (ring, arrays))
        yield pair(f"Vectors: vector write of {envs:,} envs", *sides, target, "vector_write")
    sides = (make("vectors", steps=98_304, envs=4096) for make in (ring, arrays))
    yield pair("Vectors: an epoch over 98,304 steps", *sides, 1, "epoch", batch=24_576)


def atari() -> Iterator[Case]:
    ours, stock = ring("Atari", steps=400_000), sb3("Atari")
    yield pair("Atari: write a step", ours, stock, 6, "write")
    yield pair("Atari: sample 256", ours, stock, None, "sample", batch=256)
    usual = ours("sample", batch=256).named("batches of 256")
    yield Case("Atari: sample 2,048", [ours("sample", batch=2048)], [usual], 0.9)


def adapters() -> Iterator[Case]:
    for frames, steps, stock in (
        ("Atari", 100_000, sb3("Atari")),
        ("vectors", 100_000, sb3("vectors", steps=100_000)),
    ):
        sides = sb3(frames, steps=steps, ours=True), stock
        yield pair(f"Adapters: SB3 add, {frames}", *sides, 1.5, "write")
        for batch in (32, 256):
            yield pair(
                f"Adapters: SB3 sample {batch}, {frames}", *sides, None, "sample", batch=batch
            )


def cameras() -> Iterator[Case]:
    for frames, size in CAMERAS.items():
        ours, plain, batch = ring(frames), arrays(frames), 16 if "large" in frames else 256
        for level, simd, reads, writes in (("", "", 0.4, 0.25), (", AVX2", "avx2", 0.25, None)):
            sides = ours.but(simd=simd), plain
            yield pair(f"Cameras: sample {size}{level}", *sides, reads, "sample", batch=batch)
            yield pair(f"Cameras: write {size}{level}", *sides, writes, "write")
        lanes = ring(frames, envs=16).but(wall=True)
        two, one = lanes("vector_write", threads=2), lanes("vector_write").named("one thread")
        yield Case(f"Cameras: vector write {size}, threads=2", [two], [one], 1.7)


def models() -> Iterator[Case]:
    held = {"steps": 10_000}
    ours, plain = (
        Entry("pixring", "models:RingLatents", held),
        Entry("NumPy", "models:ArrayLatents", held),
    )
    yield pair("Models: a 16×65 batch with 40 kB latents", ours, plain, 0.6, "sample")
    ours = ours.but(options=held | {"mutable": True})
    yield pair(
        "Models: that batch, and an update of its latents", ours, plain, None, "sample", update=True
    )
    for width, title, target in ((100, "50,000", None), (1000, "5M", 0.3)):
        side = Entry("pixring", "models:Weights", {"width": width})
        peer = side("load").named("load_state_dict")
        yield Case(
            f"Models: publish and pull {title} weights", [side("publish_and_pull")], [peer], target
        )


def loop(
    name: str, factory: str, job: dict[str, Any], *grid: dict[str, Any], place: str = ""
) -> list[Entry]:
    """A collector, at each of these settings."""
    return [
        Entry(name, factory, job | each, "steps", place=place, wall=True) for each in grid or [{}]
    ]


def _grid(envs: int, *settings: tuple[int, int]) -> list[dict[str, Any]]:
    """From workers, and the number of batches that the envs make."""
    return [
        {"workers": w, "batch_size": envs // n} for w, n in dict.fromkeys(settings) if envs % w == 0
    ]


def free_envs() -> Iterator[Case]:
    for game, size in FREE_ENVS.items():
        job = {"game": game, "envs": 16}
        grid = _grid(16, (1, 1), (CPUS, 1), (CPUS, 2), (2 * CPUS, 2))
        puffer = loop("PufferLib", "env_peers:pufferlib", job, *grid, place="peers")
        best = loop("pixring", "envs:vector_env", job, *grid, *_grid(16, (1, 2)))
        target = {"Free": 2, "Camera": 1.2, "LargeCamera": 1}[game]
        yield Case(f"Free envs: VectorEnv at its best, {size}", best, puffer, target)
        if game == "Free":
            server = loop("pixring", "envs:server", job, *grid)
            yield Case(f'Free envs: Play("server"), {size}', server, puffer, 1.2)
        stock = loop("AsyncVectorEnv", "env_peers:async_vector_env", job)
        yield Case(
            f"Free envs: VectorEnv's defaults, {size}",
            loop("pixring", "envs:defaults", job),
            stock,
            3,
        )
        grid = _grid(16, (CPUS, 1), (CPUS, 2))
        recording = loop("pixring", "envs:vector_env", job | {"record": True}, *grid)
        writing = loop("only writing", "envs:only_writing", job, {"workers": CPUS})
        target = None if game == "Free" else 0.8
        yield Case(f"Free envs: recording with ring=, {size}", recording, writing, target)


CASES = [
    case for cases in (vectors, atari, adapters, cameras, models, free_envs) for case in cases()
]
