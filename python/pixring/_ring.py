"""The ring, and everything that starts from one."""

import enum
from collections.abc import Callable, Mapping
from typing import Any, NoReturn, Self, Unpack

import numpy as np
import numpy.typing as npt

from . import _core, _loader, _options, _process, _schema, _snapshot, _weights
from ._batch import Batch
from ._convert import Converter, as_index, as_priorities
from ._create import BACKINGS, CODECS, MODES, create
from ._loader import Loader, Server
from ._options import Count, Path
from ._read_options import ReadOptions, resolve
from ._writer import VectorWriter, Writer


class Ring:
    """Steps of experience in shared memory, written by collectors and read by learners.

    A space is a Gymnasium space, a pixring.Array, or a dict or tuple of these. Give `capacity`
    (steps), `memory` (bytes, or text such as "2GiB"), or both.

    A ring pickles as its name, so it can be passed to any process on this machine. Unless `keep`
    is set, it is removed when its last user closes it or exits.
    """

    __module__ = "pixring"

    def __init__(
        self,
        observation_space: Any,
        action_space: Any,
        *,
        capacity: Count | None = None,
        memory: Count | None = None,
        mode: str = "replay",
        codec: str = "delta",
        level: int = 1,
        frame_stack: int | Mapping[Any, Any] = 1,
        stack_axis: int | Mapping[Any, Any] = 0,
        extras: Mapping[str, Any] | None = None,
        replay_ratio: float | None = None,
        streams: Count = 16,
        name: str | None = None,
        path: Path | None = None,
        keep: bool = False,
        exist_ok: bool = False,
    ) -> None:
        handle = create(
            _schema.from_spaces(observation_space, action_space, extras, frame_stack, stack_axis),
            False,
            capacity=capacity,
            memory=memory,
            mode=mode,
            codec=codec,
            level=level,
            replay_ratio=replay_ratio,
            streams=streams,
            name=name,
            path=path,
            keep=keep,
            exist_ok=exist_ok,
        )
        self._attach(handle)

    def _attach(self, handle: _core.Ring) -> None:
        self._handle = handle
        try:
            self._name, self._path, described = handle.describe()
            self._schema = _schema.Schema(*described)
            handle.warn(3)
        except BaseException:
            handle.close()
            raise
        self._converter = Converter(self._schema)
        self._gatherer = _loader.Gatherer(handle, self._schema, self._converter)
        self._pulled = _weights.Versions()
        _process.watch_exit()

    @classmethod
    def _wrap(cls, handle: _core.Ring) -> Self:
        ring = cls.__new__(cls)
        ring._attach(handle)
        return ring

    @classmethod
    def _from_schema(cls, schema: _schema.Schema, **options: Any) -> Self:
        """A new ring with the fields and nesting of another ring's `_schema`."""
        return cls._wrap(create(schema, False, **options))

    @classmethod
    def open(cls, name: str | None = None, *, path: Path | None = None) -> Self:
        """Attach to a ring by its name, or to one in a file by its path."""
        if name is None and path is not None:
            return cls._wrap(_core.open_ring_path(_options.path("path", path)))
        if path is not None or (name := _options.ring_name(name)) is None:
            raise TypeError("Ring.open() takes either a name or path=.")
        try:
            return cls._wrap(_core.open_ring(name))
        except FileNotFoundError as error:
            # Every pickle of a ring comes here, those of earlier versions too.
            raise FileNotFoundError(
                error.errno,
                f"{error.strerror} A pickle of a ring holds only its name: to keep its steps, use "
                "ring.save(path) and Ring.load(path).",
            ) from None

    def __reduce__(self) -> tuple[Callable[[str], Self], tuple[str]]:
        self._handle.length()  # a closed ring raises here, not in the receiving process
        return type(self).open, (self._name,)

    def __deepcopy__(self, memo: dict[int, Any]) -> NoReturn:
        raise TypeError(
            "a ring cannot be deep-copied, as the copy would share its steps. Use ring.save(path) "
            "and Ring.load(path) for a second ring, or copy.copy(ring) for a handle on this one."
        )

    def close(self) -> None:
        """Detach this handle, and close the writers and loaders made from it."""
        self._handle.close()
        self._gatherer.close()

    def __enter__(self) -> Self:
        self._handle.__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        if exception and exception[0] is not None:
            self._handle._keep_steps()
        self.close()

    # Looking

    @property
    def name(self) -> str:
        return self._name

    @property
    def path(self) -> str | None:
        """The file that backs the ring, if one does."""
        return self._path

    @property
    def closed(self) -> bool:
        return self._handle.closed

    @property
    def capacity(self) -> int:
        """As asked for; with `memory` alone, the most steps that the ring could ever hold."""
        return int(self._handle.stats()["capacity"])

    @property
    def observation_space(self) -> Any:
        """The observation's nesting, with a pixring.Array at each leaf."""
        return self._schema.spaces(self._schema.observation)

    @property
    def action_space(self) -> Any:
        return self._schema.spaces(self._schema.action)

    @property
    def extras(self) -> dict[str, Any]:
        return dict(self._schema.spaces(self._schema.extras))

    def __len__(self) -> int:
        return self._handle.length()

    def __bool__(self) -> bool:
        """A ring is true even while it is empty."""
        return True

    def __repr__(self) -> str:
        return f"<pixring.Ring {self._name!r}, {'closed' if self.closed else f'{len(self)} steps'}>"

    def stats(self) -> dict[str, Any]:
        """Counts of steps, bytes and writers, and the ring's settings."""
        stats = self._handle.stats()
        self._handle.warn(2)
        for key, names in (("mode", MODES), ("codec", CODECS), ("backing", BACKINGS)):
            stats[key] = names[stats[key]]
        for key in ("memory_limited", "shut_down", "keep"):
            stats[key] = bool(stats[key])
        stats["replay_ratio"] = stats["replay_ratio"] or None
        return stats

    def streams(self) -> list[dict[str, Any]]:
        """One dict for each open stream, in the order of their ids."""
        return self._handle.streams()

    # Controlling

    def clear(self) -> None:
        """Drop all steps. Indices go on counting."""
        self._handle.clear()

    def shutdown(self) -> None:
        """End the run: writers get Closed, replay loaders stop, and queue loaders drain first."""
        self._handle.shutdown()

    def resume(self) -> None:
        """Undo a shutdown, to start another run on the same ring."""
        self._handle.resume()

    def save(self, path: Path) -> None:
        """Write a snapshot while writers run. `path` is replaced only once it is complete."""
        with _core.begin_save(self._handle, _options.path("path", path)) as transfer:
            _snapshot.complete(transfer, "saving")

    @classmethod
    def load(
        cls,
        path: Path,
        name: str | None = None,
        keep: bool = False,
        *,
        ring_path: Path | None = None,
    ) -> Self:
        """Make a new ring from a snapshot. `ring_path` is a file to back that ring."""
        name, keep = _options.ring_name(name), _options.flag("keep", keep)
        backing = () if ring_path is None else (_options.path("ring_path", ring_path),)
        with _core.begin_load(_options.path("path", path), name, keep, *backing) as transfer:
            _snapshot.complete(transfer, "loading")
            return cls._wrap(transfer.take_ring())

    # Writing

    def writer(self, timeout: float | None = None) -> Writer:
        """Open a stream for one environment. `timeout` bounds each of its waits, in seconds."""
        return Writer(self._handle, self._schema, self._converter, timeout)

    def vector_writer(
        self, n: Count, autoreset: str | enum.Enum, timeout: float | None = None
    ) -> VectorWriter:
        """Open a stream for each of `n` environments.

        `autoreset` is Gymnasium's AutoresetMode, or "next_step", "same_step" or "disabled".
        """
        return VectorWriter(self._handle, self._schema, self._converter, timeout, n, autoreset)

    # Reading

    def _read(self, options: ReadOptions, read: int, **native: Any) -> Loader:
        checked = resolve(self._schema, read, native, options)
        return Loader(self._handle, self._schema, self._converter, checked)

    def transitions(
        self,
        batch_size: Count,
        n_step: int = 1,
        gamma: float = 0.99,
        *,
        prioritized: bool = False,
        alpha: float = 0.6,
        beta: float = 0.4,
        **options: Unpack[ReadOptions],
    ) -> Loader:
        """Endless [B] batches of random steps, each with its `n_step` return."""
        return self._read(
            options,
            _loader.TRANSITIONS,
            batch_size=batch_size,
            n_step=n_step,
            gamma=gamma,
            prioritized=prioritized,
            alpha=alpha,
            beta=beta,
        )

    def sequences(
        self,
        batch_size: Count,
        length: Count,
        cross_episodes: bool = False,
        *,
        gamma: float = 0.99,
        prioritized: bool = False,
        alpha: float = 0.6,
        beta: float = 0.4,
        **options: Unpack[ReadOptions],
    ) -> Loader:
        """Endless [B, T] batches of random full runs, each from one stream."""
        return self._read(
            options,
            _loader.SEQUENCES,
            batch_size=batch_size,
            length=length,
            cross_episodes=cross_episodes,
            gamma=gamma,
            prioritized=prioritized,
            alpha=alpha,
            beta=beta,
        )

    def rollouts(
        self,
        batch_size: Count,
        length: Count,
        per_stream: bool = False,
        *,
        gamma: float = 0.99,
        release: str = "auto",
        **options: Unpack[ReadOptions],
    ) -> Loader:
        """Queue mode: [B, T] batches of the next runs, across episodes, each step once."""
        return self._read(
            options,
            _loader.ROLLOUTS,
            batch_size=batch_size,
            length=length,
            per_stream=per_stream,
            gamma=gamma,
            release=release,
        )

    def episodes(
        self, *, gamma: float = 0.99, release: str = "auto", **options: Unpack[ReadOptions]
    ) -> Loader:
        """Queue mode: each finished episode, as a [T] batch."""
        return self._read(options, _loader.EPISODES, batch_size=1, gamma=gamma, release=release)

    def gather(
        self, index: Any, n_step: int = 1, gamma: float = 0.99, **options: Unpack[ReadOptions]
    ) -> Batch:
        """One batch of exactly these steps, in the shape of `index`. It never waits."""
        native = {"n_step": n_step, "gamma": gamma}
        return self._gatherer.gather(index, resolve(self._schema, _loader.GATHER, native, options))

    def update_priorities(self, index: Any, p: Any) -> None:
        """Set priorities. Evicted steps and -1 are ignored, and the last duplicate wins."""
        tickets = as_index(index)
        self._handle.priorities(tickets, as_priorities(p, tickets.shape), True)

    def priorities(self, index: Any) -> npt.NDArray[np.float32]:
        """The priorities of these steps, in the shape of `index`."""
        tickets = as_index(index)
        priorities = np.empty(tickets.shape, np.float32)
        self._handle.priorities(tickets, priorities, False)
        return priorities

    # Policies

    def server(
        self, batch_size: Count, max_wait: float = 0.002, **options: Unpack[ReadOptions]
    ) -> Server:
        """Requests from writers' act() calls: up to `batch_size`, gathered for `max_wait` s."""
        native = {"batch_size": batch_size, "max_wait": max_wait}
        checked = resolve(self._schema, _loader.REQUESTS, native, options)
        return Server(self._handle, self._schema, self._converter, checked)

    def publish(self, state_dict: Any) -> int:
        """Share a dict of tensors or NumPy arrays, and return its version, counted from 1."""
        return self._handle.publish(_weights.pack(state_dict))

    def pull(self, model: Any, wait: bool = False, timeout: float | None = None) -> int | None:
        """Load weights newer than those `model` last pulled, and return their version.

        `model` is a torch module or a dict. With nothing newer, this returns None, or with `wait`
        waits for up to `timeout` seconds.
        """
        pulled = self._pull_bytes(self._pulled.get(model), wait, timeout)
        if pulled is None:
            return None
        version, packed = pulled
        _weights.load(packed, model)
        self._handle.set_version(version)
        self._pulled.set(model, version)  # last, so that an interrupted pull is made again
        return version

    @property
    def version(self) -> int:
        """The version stamped on this process's steps. Set it for weights got another way."""
        return self._handle.version()

    @version.setter
    def version(self, version: int) -> None:
        self._handle.set_version(_options.count("version", version, 0, _core.MAX_WEIGHTS_VERSION))

    # Between machines, for adapters

    def _publish_bytes(self, packed: Any) -> int:
        return self._handle.publish((packed,))

    def _pull_bytes(
        self, after: int = 0, wait: bool = False, timeout: float | None = None
    ) -> tuple[int, npt.NDArray[np.uint8]] | None:
        """The newest version above `after`, and its bytes. The stamp on steps stays as it is."""
        wait = _options.flag("wait", wait)
        capacity = self._handle.await_weights(after, wait, _options.seconds(timeout))
        if capacity is None:
            return None
        buffer = np.empty(capacity, np.uint8)
        version, size = self._handle.pull(buffer)
        return version, buffer[:size]

    def _exporter(self) -> _core.Exporter:
        return _core.open_exporter(self._handle)

    def _importer(self) -> _core.Importer:
        return _core.open_importer(self._handle)


def connect(
    observation_space: Any,
    action_space: Any,
    *,
    frame_stack: int | Mapping[Any, Any] = 1,
    stack_axis: int | Mapping[Any, Any] = 0,
    extras: Mapping[str, Any] | None = None,
    **options: Any,
) -> Ring:
    """For processes started by `pixring run`: open its ring, creating it if this one is first.

    The options are Ring's. The launcher's --memory, --capacity and --codec take their place.
    """
    schema = _schema.from_spaces(observation_space, action_space, extras, frame_stack, stack_axis)
    return Ring._wrap(create(schema, True, **options))
