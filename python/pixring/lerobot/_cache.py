"""A dataset's frames in a ring on disk, which is built once and then only read.

Each dataset has a folder. A file in it is named STATE-OPTIONS-EPISODES.ring, by digests of what it
was made from, and gets that name only once it is whole and synced.
"""

import contextlib
import fcntl
import hashlib
import json
import logging
import os
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .. import _core
from .._errors import Corrupt
from ..datasets import _signals
from ..datasets._faults import warn
from ..datasets._importer import Source, import_source
from ..datasets._lerobot_depth import Depth
from ..datasets._lerobot_folder import Folder
from ..datasets._paths import cannot_write
from ..datasets._pictures import Pictures, cores
from ..ring._ring import Ring
from ..values._spaces import Array

_AS_STORED = Depth(1, np.arange(4096, dtype=np.uint16))  # LeRobot converts it, to either unit
_log = logging.getLogger(__package__)


def _digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=repr).encode()).hexdigest()[:16]


def _state(source: Folder) -> str:
    """A file's ctime changes with any write, even if its mtime is then put back."""
    videos = str(source.info.get("video_path") or "videos").partition("/")[0]
    tops = {"meta/episodes", "data", "images", "." if "{" in videos else videos}
    walks = (os.walk(source.root / top, followlinks=True) for top in tops)
    paths = [Path(folder, name) for walk in walks for folder, _, names in walk for name in names]
    found = ((str(path), path.stat()) for path in sorted([source.info_path, *paths]))
    return _digest(_core.VERSION, [(p, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for p, s in found])


def starts(ring: Ring) -> dict[int, int]:
    """The index of each episode's first step, by the episode's number."""
    first = ring.episode_table()["index"]
    numbers = ring.gather(first, fields=["obs.episode_index"]).obs["episode_index"]
    return dict(zip(numbers.tolist(), first.tolist(), strict=True))


def ring_of(root: Path, episodes: Collection[int], cache: Path, options: Mapping[str, Any]) -> Ring:
    """A ring with at least these episodes. Each feature is an observation, under its own name."""
    source = Folder(root.resolve())
    folder, state = cache / f"{source.root.name:.40}-{_digest(str(source.root))}", _state(source)
    stem = f"{state}-{_digest(options)}"
    if ring := _find(folder, stem, episodes, may_remove=False):
        return ring
    with _locked(folder):
        if ring := _find(folder, stem, episodes, may_remove=True):  # another rank was first
            return ring
        for path in folder.glob("*.ring"):
            if not path.name.startswith(state):  # of the dataset as it was, or a dead builder's
                path.unlink()
        draft, path = folder / "draft.ring", folder / f"{stem}-{_digest(sorted(episodes))}.ring"
        _log.info("Decoding %s once, into %s", source.root, path)
        _build(source, episodes, {**options, "path": draft})
        return Ring.open(path=draft.replace(path))


def _find(folder: Path, stem: str, episodes: Collection[int], may_remove: bool) -> Ring | None:
    for path in sorted(folder.glob(f"{stem}-*.ring")):
        try:
            with contextlib.ExitStack() as unless_returned:
                ring = unless_returned.enter_context(Ring.open(path=path))
                if starts(ring).keys() >= set(episodes):
                    _log.info("Reading frames from %s", path)
                    unless_returned.pop_all()
                    return ring
        except FileNotFoundError:
            continue
        except Corrupt as error:
            if may_remove:
                warn(f"the cache is made again, as {str(error).split('. ')[0]}.")
                path.unlink()
    return None


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """The kernel ends the lock of a builder that is killed."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = (folder / "lock").open("a")
    except OSError as error:
        raise cannot_write(folder, error) from None
    with lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


@_signals.stoppable()
def _build(source: Folder, episodes: Collection[int], options: Mapping[str, Any]) -> None:
    """Steps need no order here, so each core takes whole episodes from decoding to storing."""
    features = {
        key: each._replace(depth=each.depth and _AS_STORED)
        for key, each in source.features.items()
        if not each.fault()
    }
    chosen = source.survey(source.choose(episodes), features)
    count, left = min(cores(), len(chosen)), iter(chosen)
    with contextlib.ExitStack() as stack:
        lanes = []
        for _ in range(count):
            found = source.read(left, features, -(-cores() // count))
            stack.callback(found.close)
            lanes.append((number, _as_read(values)) for number, values in found)
        spaces = _as_read(source.arrays(chosen[0], features))
        steps = sum(episode.length for episode in chosen)
        # Each lane leaves a block partly empty. One that suits raw frames is far too large for
        # lossy ones, and blocks shrink with the root of `streams`.
        sizing = {"streams": min(256 * count, 2**14)} if "quality" in options else {}
        whole = Source(lanes, spaces, {"final_obs": "repeated"}, steps)
        import_source(whole, {**options, **sizing}).close()


def _as_read(values: Mapping[str, Any]) -> dict[str, Any]:
    """An episode or its spaces. Pictures get their channels first once, and not at every read."""

    def turned(value: Any) -> Any:
        if isinstance(value, Pictures):
            return Pictures.of(lambda picture: np.moveaxis(picture, -1, 0), value)
        if isinstance(value, Array) and value.image:
            return Array((value.shape[-1], *value.shape[:-1]), value.dtype, image=True)
        return value

    return {"obs": {key: turned(value) for key, value in values.items()}, "action": {}}
