"""A dataset that the real lerobot package records at its defaults, read by it and by a ring."""

import ctypes
import itertools
import json
import mmap
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import av
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import torch
from harness.work import Work, closing, expect
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from torch.utils.data import DataLoader, RandomSampler

import pixring

REPO_ID = "pixring/benchmark"
FPS, EPISODES, LENGTH, JOINTS = 30, 4, 125, 6
CAMERAS = {"observation.images.top": "vtest.avi", "observation.images.wrist": "bikes.mp4"}
BATCH, CHUNK = 8, 50  # the batch of lerobot-train, and the chunk of its pi0 and SmolVLA
READ: dict[str, Any] = {
    "offsets": {"action": range(CHUNK)},
    "edge": "clamp",
    "fields": ["obs", "action", "padded", "index"],
    "device": "cpu",
    "channels_first": True,
}


def _film(clip: str, height: int, width: int) -> Iterator[Any]:
    """A clip that is too short starts again."""
    while True:
        with av.open(str(Path(os.environ["PIXRING_CLIPS"]) / clip)) as video:
            for frame in video.decode(video=0):
                yield frame.to_ndarray(height=height, width=width, format="rgb24")


def record(folder: Path, height: int, width: int) -> None:
    camera = {
        "dtype": "video",
        "shape": (height, width, 3),
        "names": ["height", "width", "channels"],
    }
    joints = {"dtype": "float32", "shape": (JOINTS,), "names": None}
    features = dict.fromkeys(CAMERAS, camera) | {"observation.state": joints, "action": joints}
    draft = folder.with_suffix(".draft")
    shutil.rmtree(draft, ignore_errors=True)
    dataset = LeRobotDataset.create(
        REPO_ID, FPS, {key: dict(each) for key, each in features.items()}, root=draft
    )
    random = np.random.default_rng(0)
    pictures = zip(*(_film(clip, height, width) for clip in CAMERAS.values()), strict=True)
    for _ in range(EPISODES):
        for pair in itertools.islice(pictures, LENGTH):
            state, action = random.normal(size=(2, JOINTS)).astype(np.float32)
            others = {"observation.state": state, "action": action, "task": "Watch the street"}
            dataset.add_frame(dict(zip(CAMERAS, pair, strict=True)) | others)
        dataset.save_episode()
    dataset.finalize()
    draft.rename(folder)


def repeat(source: Path, folder: Path, times: int) -> Path:
    """A larger dataset, whose further episodes show the same videos again."""
    shutil.copytree(source, folder)
    steps = EPISODES * LENGTH
    shifts = dict.fromkeys(("index", "dataset_from_index", "dataset_to_index"), steps)
    shifts["episode_index"] = EPISODES
    for files in ("data/*/*", "meta/episodes/*/*"):
        (path,) = folder.glob(files)
        copies = [pq.read_table(path)] * times
        for turn, (place, name) in itertools.product(
            range(times), enumerate(copies[0].schema.names)
        ):
            if name in shifts:
                shifted = pc.add(copies[turn][name], turn * shifts[name])
                copies[turn] = copies[turn].set_column(place, name, shifted)
        pq.write_table(pa.concat_tables(copies), path)
    info = json.loads((folder / "meta/info.json").read_text())
    info |= {"total_episodes": times * EPISODES, "total_frames": times * steps}
    (folder / "meta/info.json").write_text(json.dumps(info))
    return folder


def _folder(size: str) -> Path:
    return Path(sys.prefix, "datasets", size)  # it goes with the release that recorded it


def _as_lance(size: str) -> Path:
    return _folder(f"{size}-lance")


def share(size: str, **_: Any) -> None:
    if not _as_lance(size).exists():  # in a process of its own, as recording starts threads
        subprocess.run([sys.executable, "-m", __name__, size], check=True)


def _one_core() -> None:
    """Threads that the decoders start from here on share it, and so do workers."""
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])


def _read_from_disk() -> int:
    return int(re.findall(r"read_bytes: (\d+)", Path("/proc/self/io").read_text())[0])


def _load(kind: Any, folder: Path, floats: bool = False, **options: Any) -> Any:
    chunk = {"action": [k / FPS for k in range(CHUNK)]}
    return kind(REPO_ID, root=folder, delta_timestamps=chunk, return_uint8=not floats, **options)


def _cached(folder: Path, **options: Any) -> Any:
    return _load(pixring.lerobot.LeRobotDataset, folder, cache=tempfile.mkdtemp(), **options)


def _expect_item(got: dict[str, Any], item: dict[str, Any], is_lossy: bool) -> None:
    for key in ("action", "action_is_pad", "observation.state"):
        expect(torch.equal(got[key], item[key]), f"{key} matches")
    for key in CAMERAS:
        expect(got[key].dtype == item[key].dtype, f"{key} has its dtype")
        error = (got[key].float() - item[key]).abs() * (255 if item[key].is_floating_point() else 1)
        expect(error.mean() < 3 if is_lossy else error.max() < 0.01, f"{key} matches")


class Videos:
    """Through a stock DataLoader."""

    is_lossy = False

    def __init__(self, size: str, decoder: str = "torchcodec") -> None:
        _one_core()
        self.size, self.folder, self.decoder = size, _folder(size), decoder

    def stock(self, floats: bool) -> Any:
        return _load(LeRobotDataset, self.folder, floats, video_backend=self.decoder)

    def dataset(self, floats: bool) -> Any:
        return self.stock(floats)

    def bytes(self) -> float:
        on_disk = sum(path.stat().st_size for path in self.folder.rglob("*") if path.is_file())
        return on_disk / (EPISODES * LENGTH)

    def sample(self, floats: bool = False, workers: int = 0) -> Work:
        dataset, stock = self.dataset(floats), self.stock(floats)
        sampler = RandomSampler(dataset, replacement=True, num_samples=10**9)
        how = (
            {"multiprocessing_context": "spawn"} if workers else {}
        )  # as lerobot-train starts them
        batches = iter(DataLoader(dataset, BATCH, sampler=sampler, num_workers=workers, **how))

        def check(batch: Any) -> None:
            expect(len(batch["action"]) == BATCH, "it is full")
            for row, index in enumerate(batch["index"].tolist()[:3]):
                item = stock[index % len(stock)]
                _expect_item({key: batch[key][row] for key in item}, item, self.is_lossy)

        return Work(batches.__next__, BATCH, check)


class Lance(Videos):
    def dataset(self, floats: bool) -> Any:
        return _load(LeRobotDataset, _as_lance(self.size), floats)


class Cached(Videos):
    def __init__(self, size: str, times: int = 1, **options: Any) -> None:
        folder = repeat(_folder(size), Path(tempfile.mkdtemp(), "set"), times)
        self.cached, self.is_lossy = _cached(folder, **options), "quality" in options
        super().__init__(size)

    def dataset(self, floats: bool) -> Any:
        return self.cached

    def bytes(self) -> float:
        """Of the disk, with the unused ends of its blocks."""
        return float(self.cached.cache_file.stat().st_blocks * 512 / len(self.cached))

    def _drop_pages(self) -> None:
        madvise, path = ctypes.CDLL(None).madvise, self.cached.cache_file
        mapped = rf"(?m)^(\w+)-(\w+) .* {re.escape(str(path))}$"
        for start, end in re.findall(mapped, Path("/proc/self/maps").read_text()):
            length = int(end, 16) - int(start, 16)
            madvise(ctypes.c_void_p(int(start, 16)), ctypes.c_size_t(length), mmap.MADV_DONTNEED)
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def sample_cold(self) -> Work:
        """The whole file leaves the page cache each time that a quarter of it has been read."""
        with pixring.Ring.open(path=self.cached.cache_file) as ring:
            expect(ring.transitions(1).stats()["feed"] == "uring", "io_uring reads the file")
        warm, turns = self.sample(), itertools.cycle(range(len(self.cached) // 4 // BATCH))

        def call() -> Any:
            if not next(turns):
                self._drop_pages()
            return warm.call()

        def check(batch: Any) -> None:
            warm.check(batch)
            expect(_read_from_disk() > before + self.bytes() * BATCH / 2, "the disk was read")

        before = _read_from_disk()
        return Work(call, BATCH, check)

    def worker_bytes(self, epochs: int) -> int:
        """What a forked worker has written to or copied, and so shares with nobody."""
        how: dict[str, Any] = {"persistent_workers": True, "multiprocessing_context": "fork"}
        loader = DataLoader(self.cached, BATCH, shuffle=True, num_workers=1, **how)
        for _ in range(epochs):
            expect(sum(len(b["index"]) for b in loader) == len(self.cached), "an epoch is whole")
        (worker,) = loader._iterator._workers  # type: ignore[union-attr]
        sizes = Path(f"/proc/{worker.pid}/smaps_rollup").read_text()
        return int(re.findall(r"Private_Dirty:\s*(\d+)", sizes)[0]) << 10


class Builder:
    def __init__(self, size: str, one_core: bool = False) -> None:
        if one_core:
            _one_core()
        self.folder = _folder(size)

    def build(self) -> Work:
        """All that making the dataset takes, of two episodes."""

        def call() -> Any:
            dataset = _cached(self.folder, episodes=[0, 1])
            shutil.rmtree(dataset.cache_file.parent)
            return dataset

        item = _load(LeRobotDataset, self.folder)[200]
        return Work(call, 2 * LENGTH, lambda dataset: _expect_item(dataset[200], item, False))


class Imported(Videos):
    """Through a ring's own loader."""

    def __init__(self, size: str, **options: Any) -> None:
        self.ring = closing.enter_context(pixring.datasets.from_lerobot(_folder(size), **options))
        self.is_lossy = "quality" in options
        super().__init__(size)

    def bytes(self) -> float:
        return float(self.ring.stats()["bytes_used"] / len(self.ring))

    def sample(self, floats: bool = False, workers: int = 0) -> Work:
        stock = self.stock(floats)

        def check(batch: Any) -> None:
            for row, index in enumerate(batch.index.tolist()[:3]):
                got = {f"observation.{key}": value[row] for key, value in batch.obs.items()}
                got |= {"action": batch.action[row], "action_is_pad": batch.padded["action"][row]}
                _expect_item(got, stock[index], self.is_lossy)

        loader = self.ring.transitions(BATCH, **READ, image_dtype="float32" if floats else None)
        return Work(loader.__next__, BATCH, check)


if __name__ == "__main__":
    from lerobot_lancedb.convert import convert

    videos, lance = _folder(sys.argv[1]), _as_lance(sys.argv[1])
    if not videos.exists():
        videos.parent.mkdir(exist_ok=True)
        record(videos, *map(int, sys.argv[1].split("x")))
    shutil.rmtree(draft := lance.with_suffix(".draft"), ignore_errors=True)
    convert(draft, root=videos)
    draft.rename(lance)
