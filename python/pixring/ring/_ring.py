"""The ring, and everything that starts from one."""

import enum
import functools
from collections.abc import Callable
from typing import Any, NoReturn, Self, TypeVar, Unpack

import numpy as np
import numpy.typing as npt

from .. import _core, _options
from .._options import Count, Path
from ..read._loader import Gatherer
from ..read._reads import Reads
from ..values._attachment import Attachment
from ..values._convert import as_index, as_priorities
from . import _ring_options, _snapshot, _weight_bytes, _weights
from ._ring_options import LoadOptions, RingOptions
from ._writer import VectorWriter, Writer

_Kind = TypeVar("_Kind", bound="Ring")
_EPISODE = np.dtype(  # a pxr_episode
    [("index", "i8"), ("length", "i8"), ("return", "f8"), ("stream", "i8"), ("terminated", "?")],
    align=True,
)


def _listed(fill: Callable[[Any], int], count: int, dtype: npt.DTypeLike) -> npt.NDArray[Any]:
    """`fill` says how many items it has, and `count` is a guess."""
    while True:
        items = np.empty(count + count // 8 + 1024, dtype)  # writers may add some meanwhile
        count = fill(items)
        if count <= len(items):
            return items[:count].copy()


class Ring(Reads):
    """Steps of experience in shared memory, written by collectors and read by learners.

    A space is a Gymnasium space, a pixring.Array, or a dict or tuple of these. Give `capacity`
    (steps), `memory` (bytes, or text such as "2GiB"), or both. Images are compressed by `codec`,
    and come back exactly unless `max_error` or `quality` is set. Set `frame_stack` for stacks: it
    changes only what is stored, and on a nest a number means its images.

    A ring pickles as its name, so it can be passed to any process on this machine. Unless `keep`
    is set, it is removed when its last user closes it or exits. A file at `path` stays, unless
    keep=False is given. With `exist_ok`, a ring that is there must have the settings asked for.
    A path may start with ~, and a choice such as `mode` may be in either case.
    """

    __module__ = "pixring"

    @_ring_options.shows_options
    def __init__(
        self, observation_space: Any, action_space: Any, **options: Unpack[RingOptions]
    ) -> None:
        schema, rest = _ring_options.divide(observation_space, action_space, options)
        self._attach(_ring_options.create(schema, rest))

    def _attach(self, attachment: Attachment) -> None:
        self._attachment, self._handle = attachment, attachment.handle
        self._schema, self._gatherer = attachment.schema, Gatherer(attachment)
        self._puller = _weights.Puller(attachment.handle)

    @classmethod
    def open(cls, name: str | None = None, *, path: Path | None = None) -> Self:
        """Attach to a ring by its name, or to one in a file by its path."""
        if (name is None) == (path is None):
            raise TypeError("Ring.open() takes either a name or path=.")
        if path is not None:
            return wrap(cls, Attachment(_core.open_ring(_options.path("path", path))))
        try:
            return wrap(cls, Attachment(_core.open_ring(_options.ring_name("name", name))))
        except FileNotFoundError as error:
            # Every pickle of a ring comes here.
            raise FileNotFoundError(
                error.errno,
                f"{error.strerror} A pickle of a ring holds only its name: to keep its steps, use "
                "ring.save(path) and Ring.load(path).",
            ) from None

    def __reduce__(self) -> tuple[Callable[[str], Self], tuple[str]]:
        self._handle.length()  # a closed ring raises here, not in the receiving process
        return type(self).open, (self.name,)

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
        self._handle.__exit__(*exception)
        self.close()

    # Looking

    @property
    def name(self) -> str:
        return self._attachment.name

    @property
    def path(self) -> str | None:
        """The file that backs the ring, if one does."""
        return self._attachment.path

    @property
    def closed(self) -> bool:
        return self._handle.closed

    @property
    def capacity(self) -> int:
        """As asked for; with `memory` alone, the most steps that the ring could ever hold."""
        return int(self._handle.stats()["capacity"])

    @property
    def observation_space(self) -> Any:
        """The observation's nesting, with a pixring.Array at each leaf.

        In a ring made from C it is one Array, or a dict by name if there are several.
        """
        return self._schema.spaces(self._schema.observation)

    @property
    def action_space(self) -> Any:
        return self._schema.spaces(self._schema.action)

    @property
    def extras(self) -> dict[str, Any]:
        return dict(self._schema.spaces(self._schema.extras))

    @property
    def metadata(self) -> dict[str, Any]:
        """A copy of the JSON that the ring was made with."""
        return self._schema.user_metadata()

    @property
    def mutable(self) -> list[str]:
        """The names that update() takes.

        Each such array costs its size and 24 bytes: once for every step and for each of 64
        updaters, and twice for each of `writers_max`.
        """
        return list(self._schema.mutable())

    def __len__(self) -> int:
        return self._handle.length()

    def __bool__(self) -> bool:
        """A ring is true even while it is empty."""
        return True

    def __repr__(self) -> str:
        return f"<pixring.Ring {self.name!r}, {'closed' if self.closed else f'{len(self)} steps'}>"

    def stats(self) -> dict[str, Any]:
        """The ring's settings, and these counts:

        steps, written, delivered, episodes: held now; and three totals since it was made.
        episode_return, episode_length: means over the last `recent_episodes`, at most 100, that
            were terminated or truncated, or None. They use rewards as first written.
        bytes_used, bytes_reserved, bytes_limit: by the steps held; taken so far; at most.
        memory_limited: whether memory ran out before `capacity`.
        blocks, blocks_open, block_bytes: in all; owned by a writer; the size of each.
        fields: bytes_per_step, encoding, codec, max_error and quality of each image, stack and
            long text.
        writers, writers_waiting, writers_max, writers_died: open; blocked; at most; lost so far.
        stale_updates: priorities ignored because their step was gone.
        weights_version: the last published.
        reader_wait_ns: the loaders' total wait.
        backing, shut_down: "shm", "memfd" or "file"; whether the run has ended.
        """
        stats = self._handle.stats()
        self._handle.warn(2)
        stats |= {name: stats[name] or None for name in ("replay_ratio", "quality")}
        if not stats["recent_episodes"]:
            stats["episode_return"] = stats["episode_length"] = None
        stats["fields"] = self._attachment.field_stats()
        return stats

    def streams(self) -> list[dict[str, Any]]:
        """One dict for each open stream, in the order of their ids."""
        return self._handle.streams()

    def indices(self, episodes: Any = None) -> npt.NDArray[np.int64]:
        """The index of every step held, oldest first. A queue holds those not yet released.

        With `episodes`, the steps of those that start at these indices, one after another.
        """
        starts = None if episodes is None else as_index(episodes, "episodes")
        return _listed(functools.partial(self._handle.indices, starts), len(self), np.int64)

    def episode_table(self) -> dict[str, npt.NDArray[Any]]:
        """For each whole episode, oldest first: its first step's `index`, and its `length`,
        `return`, `stream` and whether it `terminated`."""
        rows = _listed(self._handle.episodes, len(self) // 8, _EPISODE)
        return {name: rows[name].copy() for name in _EPISODE.names or ()}

    # Controlling

    @property
    def replay_ratio(self) -> float | None:
        """Steps delivered per step written, or None.

        It applies once `min_steps` is reached. A new one holds in every process, and counts from
        that moment.
        """
        return self._handle.stats()["replay_ratio"] or None

    @replay_ratio.setter
    def replay_ratio(self, ratio: float | None) -> None:
        options = _ring_options.check_options({"replay_ratio": ratio})
        self._handle.set_replay_ratio(options.get("replay_ratio", 0))

    def __setattr__(self, name: str, value: Any) -> None:
        """A misspelt setting must not seem to work."""
        if type(self) is Ring and not name.startswith("_") and not hasattr(Ring, name):
            raise AttributeError(
                f"a ring has no setting {name!r}. Only replay_ratio and version can be set. To "
                "keep attributes of your own on a ring, subclass Ring or start their names with _."
            )
        super().__setattr__(name, value)

    def clear(self) -> None:
        """Drop all steps. Indices go on counting."""
        self._handle.clear()

    def shutdown(self) -> None:
        """End the run: writers get Closed, replay loaders stop, and queue loaders drain first."""
        self._handle.shutdown()

    def resume(self) -> None:
        """Undo a shutdown, to start another run on the same ring."""
        self._handle.resume()

    def save(self, path: Path, *, force: bool = False) -> None:
        """Write a snapshot while writers run. `path` is replaced only once that is complete.

        A file that is neither empty nor a snapshot is replaced only with `force`.
        """
        _snapshot.save(self._handle, _options.path("path", path), _options.flag("force", force))

    @classmethod
    def load(
        cls,
        path: Path,
        name: str | None = None,
        keep: bool | None = None,
        *,
        ring_path: Path | None = None,
        **settings: Unpack[LoadOptions],
    ) -> Self:
        """Make a new ring from a snapshot. `ring_path` is a file to back that ring.

        With another `capacity`, `memory`, `codec`, `max_error`, `quality` or `replay_ratio`, it
        holds the newest steps that fit, with the indices that they had.
        """
        options = _ring_options.check_options({"name": name, "keep": keep})
        if ring_path is not None:
            options["path"] = _options.path("ring_path", ring_path)
        return wrap(cls, _snapshot.load(_options.path("path", path), options, settings))

    # Writing

    def writer(self, timeout: float | None = None) -> Writer:
        """Open a stream for one environment. `timeout` bounds each of its waits, in seconds."""
        return Writer(self._attachment, timeout)

    def vector_writer(
        self,
        n: Count,
        autoreset: str | enum.Enum,
        timeout: float | None = None,
        *,
        final_obs: str = "required",
        threads: Count = 1,
    ) -> VectorWriter:
        """Open a stream for each of `n` environments.

        `autoreset` is Gymnasium's AutoresetMode, or "next_step", "same_step" or "disabled". If a
        simulator resets in the same step and gives no final observation, final_obs="repeat" lets
        the one before stand in. `threads` encode the environments' frames, the caller's included,
        and do not change what is stored.
        """
        return VectorWriter(self._attachment, timeout, n, autoreset, final_obs, threads)

    # Updating

    def update(self, index: Any, **fields: Any) -> None:
        """Change mutable fields. Each array has the shape of `index`, and then its field's.

        Evicted or released steps and -1 are ignored, and the last duplicate wins. Give a nested
        extra whole. Batches that were already prefetched keep the old values.
        """
        index = as_index(index)
        self._handle.update(index, self._attachment.converter.convert_update(fields, index.shape))

    def update_priorities(self, index: Any, p: Any) -> None:
        """Set priorities: one for each index, or one for all.

        Evicted steps and -1 are ignored, and the last duplicate wins.
        """
        index = as_index(index)
        self._handle.priorities(index, as_priorities(p, index.shape), True)

    def priorities(self, index: Any) -> npt.NDArray[np.float32]:
        """The priorities of these steps, in the shape of `index`."""
        index = as_index(index)
        priorities = np.empty(index.shape, np.float32)
        self._handle.priorities(index, priorities, False)
        return priorities

    # Weights

    def publish(self, state_dict: Any) -> int:
        """Share a dict of tensors or arrays, nested or not, and return its version, from 1.

        A list of equal shapes directly under a key is published as one array.
        """
        return self._handle.publish(_weight_bytes.pack(state_dict))

    def pull(self, model: Any, wait: bool = False, timeout: float | None = None) -> int | None:
        """Load weights newer than those `model` last pulled, and return their version.

        `model` is a torch module or a dict. A dict's arrays are updated in place, or replaced if
        they are JAX's, and those that it lacks are added. Other dtypes are converted as a step's
        are. With nothing newer, this returns None. With `wait` it waits for up to `timeout`
        seconds, and raises Closed if the publisher dies.
        """
        if wait is False and timeout is None and self._puller.is_current(model):
            return None
        return self._puller.pull(model, lambda after: self._puller.newest(after, wait, timeout))

    @property
    def version(self) -> int:
        """The version stamped on this process's steps. Set it for weights got another way."""
        return self._handle.version()

    @version.setter
    def version(self, version: int) -> None:
        self._handle.set_version(_options.count("version", version, 0, _core.MAX_WEIGHTS_VERSION))


# For adapters. As members of Ring these would be public.


def wrap(kind: type[_Kind], attachment: Attachment) -> _Kind:
    ring = kind.__new__(kind)
    ring._attach(attachment)  # noqa: SLF001
    return ring


def attachment_of(ring: Ring) -> Attachment:
    return ring._attachment  # noqa: SLF001


def puller_of(ring: Ring) -> _weights.Puller:
    return ring._puller  # noqa: SLF001


def gatherer_of(ring: Ring) -> Gatherer:
    return ring._gatherer  # noqa: SLF001


@_ring_options.shows_shared_options
def connect(observation_space: Any, action_space: Any, **options: Unpack[RingOptions]) -> Ring:
    """For processes started by `pixring run`: open its ring, creating it if this one is first.

    The options are Ring's. The launcher's --memory, --capacity, --codec, --max-error and
    --quality take their place. With no launcher, this makes a private ring, of 512 MiB if
    it is given no size.
    """
    options = _ring_options.shared(options)
    schema, rest = _ring_options.divide(observation_space, action_space, options)
    return wrap(Ring, _ring_options.create(schema, rest, connect=True))
