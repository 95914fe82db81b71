"""The parts of a run: who takes part in each, and the settings that are tried for them."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from .games import Doom, Free, Game, Pong
from .trial import Contender

CPUS = len(os.sched_getaffinity(0))
CROWD = 4 * CPUS

IN_STEP = Contender("pixring step", "ours:vector_env", records=True)
FIRST_READY = Contender("pixring send/recv", "ours:first_ready", records=True)
SERVER = Contender("pixring act/server", "ours:server", records=True)
COLLECTORS = Contender("pixring Collectors", "ours:collectors", records=True)
RECORD = Contender("pixring Record", "ours:recorded_envpool", records=True)
SYNC = Contender("SyncVectorEnv", "peers:sync_vector_env")
ASYNC = Contender("AsyncVectorEnv", "peers:async_vector_env")
SUBPROC = Contender("SubprocVecEnv", "peers:subproc_vec_env")
PUFFERLIB = Contender("PufferLib", "peers:pufferlib")
TORCHRL = Contender("TorchRL", "peers:torchrl")
ENVPOOL = Contender("EnvPool", "peers:envpool")
SAMPLE_FACTORY = Contender(
    "Sample Factory", "sample_factory_peer:sampler", path_variable="SAMPLE_FACTORY_PATH"
)

Settings = dict[str, Any]


@dataclass(frozen=True)
class Entry:
    """Each setting gets one turn, and the fastest goes on to the rounds."""

    contender: Contender
    envs: int
    grid: list[Settings]


@dataclass(frozen=True)
class Part:
    game: type[Game]
    network: bool
    turn: float  # seconds
    rounds: int
    entries: list[Entry]


def _batches(envs: int, workers: int) -> list[int]:
    """One worker's envs, half of all, and all."""
    return sorted({envs // workers, max(envs // 2, envs // workers), envs})


def _grid(contender: Contender, envs: int, workers: int) -> list[Settings]:
    grid: list[Settings] = [{}]
    if contender is FIRST_READY:
        grid = [{"batch_size": size} for size in sorted({envs // max(workers, 2), envs // 2})]
    elif contender in (SERVER, PUFFERLIB):
        grid = [{"batch_size": size} for size in _batches(envs, workers)]
    elif contender is SAMPLE_FACTORY:
        grid = [
            {"batched": batched, "splits": splits}
            for batched, splits in [(True, 1), (True, 2), (False, 2)]
            if splits <= envs // workers
        ]
    return [{"workers": workers} | settings for settings in grid]


def _worker_counts(envs: int, *wanted: int) -> list[int]:
    """Those that share the envs evenly, as most peers require."""
    return sorted({count for count in wanted if envs % count == 0})


def _free_entries(envs: int, counts: list[int]) -> Iterator[Entry]:
    yield Entry(SYNC, envs, [{"workers": 0}])
    for workers in counts:
        for contender in (IN_STEP, FIRST_READY, PUFFERLIB, SERVER, SAMPLE_FACTORY, TORCHRL):
            yield Entry(contender, envs, _grid(contender, envs, workers))
    for workers in sorted({CROWD, envs}):  # these two have a process for each env
        for contender in (ASYNC, SUBPROC):
            yield Entry(contender, workers, [{"workers": workers}])


def _game_entries(envs: int) -> Iterator[Entry]:
    fewer, *more = _worker_counts(envs, CPUS, 2 * CPUS) or [envs]
    for contender in (IN_STEP, SAMPLE_FACTORY, FIRST_READY, TORCHRL, SERVER, PUFFERLIB, COLLECTORS):
        others = [_grid(contender, envs, workers)[0] for workers in more]  # games start slowly
        yield Entry(contender, envs, _grid(contender, envs, fewer) + others)
    for contender in (ASYNC, SUBPROC):
        yield Entry(contender, envs, [{"workers": envs}])


def _envpool_grid(envs: int) -> list[Settings]:
    return [{"workers": CPUS, "batch_size": envs // share} for share in (2, 4)]


def _recording_entries(envs: int) -> Iterator[Entry]:
    for settings in _envpool_grid(envs):
        yield Entry(ENVPOOL, envs, [settings])
        yield Entry(RECORD, envs, [settings])


_FEW_COUNTS = _worker_counts(16, 1, 2, 4, 8, 16)
_MANY_COUNTS = _worker_counts(256, 1, CPUS, CROWD)
PARTS = {
    "free16": Part(Free, False, 0.15, 5, [*_free_entries(16, _FEW_COUNTS)]),
    "free256": Part(Free, False, 0.3, 5, [*_free_entries(256, _MANY_COUNTS)]),
    "pong": Part(Pong, True, 0.5, 7, [*_game_entries(16), Entry(ENVPOOL, 16, _envpool_grid(16))]),
    "vizdoom": Part(Doom, True, 0.5, 7, [*_game_entries(8)]),
    "envpool": Part(Pong, False, 0.4, 11, [*_recording_entries(16)]),
}
