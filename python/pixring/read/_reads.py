"""The methods of a ring that read it."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Unpack

import numpy.typing as npt

from .._options import Count
from ..values._attachment import Attachment
from ..values._schema import Schema
from ._arrays import import_torch
from ._batch import Batch
from ._loader import Gatherer, Loader, Server
from ._read_options import Read, ReadOptions, resolve, resolve_gather
from ._run_options import Offsets

if TYPE_CHECKING:
    from ._dataset import Dataset


class Reads:
    """The base of Ring."""

    _attachment: Attachment
    _schema: Schema
    _gatherer: Gatherer

    def _read(self, kind: str, arguments: Mapping[str, Any]) -> Read:
        """From all of a method's arguments, so that its signature is the one list of them."""
        own = {name: arguments[name] for name in arguments if name not in ("self", "options")}
        return resolve(self._schema, {"read": kind, **own}, arguments["options"])

    def transitions(
        self,
        batch_size: Count,
        n_step: npt.ArrayLike = 1,
        gamma: float = 0.99,
        *,
        offsets: Offsets | None = None,
        edge: str | None = None,
        future: Iterable[Any] | None = None,
        future_gamma: float | None = None,
        prioritized: bool | None = None,
        alpha: float | None = None,
        beta: float | None = None,
        among: Any = None,
        epochs: Count | None = None,
        shard: tuple[int, int] | None = None,
        **options: Unpack[ReadOptions],
    ) -> Loader:
        """[B] batches of random steps, each with its `n_step` return. Endless, but for `epochs`.

        A step is drawn once its window is whole, for the largest `n_step`, or its episode ends.
        `offsets` gives fields a time axis, and skips steps that need evicted or unwritten ones.
        `future` adds a later observation of the episode, with a shift and a crop of its own.

        With `among` or `epochs` it can read a queue. It then releases nothing, is not counted as
        delivered, and goes on after a shutdown. An epoch never waits for a window to be whole.
        """
        return Loader(self._attachment, self._read("transitions", locals()))

    def sequences(
        self,
        batch_size: Count,
        length: Count,
        cross_episodes: bool = False,
        *,
        n_step: npt.ArrayLike | None = None,
        offsets: Offsets | None = None,
        edge: str | None = None,
        stride: int = 1,
        pad: bool | None = None,
        layout: str = "departure",
        fresh_first: bool = False,
        gamma: float = 0.99,
        prioritized: bool | None = None,
        alpha: float | None = None,
        beta: float | None = None,
        among: Any = None,
        epochs: Count | None = None,
        shard: tuple[int, int] | None = None,
        **options: Unpack[ReadOptions],
    ) -> Loader:
        """[B, T] batches of random runs, each from one stream. Endless, but for `epochs`.

        A run lies within one episode, unless `cross_episodes` or `layout` frees it. If no whole run
        reaches an episode's end, for its length, `stride` or `among`, one masked run does, unless
        `pad` is given. Such batches have `mask`, whatever `fields` is.

        `fresh_first` cuts each stream into runs that do not overlap. Steps from a snapshot or an
        earlier job are not fresh, and a fresh run has the `weight` that it would have if drawn. The
        "arrival" layout has no `next_obs` or `last_obs`, and its extras are zero where the action
        is. The other options are as for transitions().
        """
        return Loader(self._attachment, self._read("sequences", locals()))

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
        """Queue mode: [B, T] batches of the next runs, across episodes, each step once.

        `per_stream` waits for a full or flushed run from every stream, and gives them in the order
        of their ids. With release="manual", steps are held until release() or close(). They go to
        the next consumer if the loader is dropped, or an exception leaves its `with` block.
        """
        return Loader(self._attachment, self._read("rollouts", locals()))

    def episodes(
        self, *, gamma: float = 0.99, release: str = "auto", **options: Unpack[ReadOptions]
    ) -> Loader:
        """Each finished episode, as a [T] batch.

        Of a replay ring, it makes one pass over those whose first step is still held, and ignores
        `replay_ratio` and a shutdown. In a queue, an episode that is open at a shutdown comes only
        if its writer closes before the queue is drained.
        """
        return Loader(self._attachment, self._read("episodes", locals()))

    def gather(
        self,
        index: Any,
        n_step: npt.ArrayLike = 1,
        gamma: float = 0.99,
        *,
        length: Count | None = None,
        pad: bool = False,
        offsets: Offsets | None = None,
        edge: str | None = None,
        **options: Unpack[ReadOptions],
    ) -> Batch:
        """One batch of exactly these steps, in the shape of `index`. It never waits.

        With `length`, each is the start of a run, which is masked where its episode has no more.
        A window is shorter, and an offset padded, where its steps are not held.
        """
        own = n_step, gamma, length, pad, offsets, edge
        return self._gatherer.gather(index, resolve_gather(self._schema, own, options))

    def dataset(
        self,
        among: Any = None,
        *,
        n_step: int = 1,
        gamma: float = 0.99,
        length: Count | None = None,
        pad: bool = False,
        offsets: Offsets | None = None,
        edge: str | None = None,
        **options: Unpack[ReadOptions],
    ) -> "Dataset":
        """The steps held now, or those `among`, for torch's DataLoader. The options are gather's.

        An item is a dict of tensors. It pickles by the ring's name, and steps are never copied.
        A batch is read at once, and a collate_fn of your own or a ConcatDataset is slower. Each
        worker, rank and epoch draws its own shifts, which `seed` and torch.manual_seed() repeat.
        """
        import_torch("ring.dataset")
        from ._dataset import Dataset

        if options.get("device") is None:
            options["device"] = "cpu"
        own = n_step, gamma, length, pad, offsets, edge
        return Dataset(self, among, resolve_gather(self._schema, own, options))

    def server(
        self, batch_size: Count, max_wait: float = 0.002, **options: Unpack[ReadOptions]
    ) -> Server:
        """Requests from writers' act() calls: up to `batch_size`, gathered for `max_wait` s.

        "prev_action" and "prev_reward" in `fields` are zero at an episode's start. Clients' steps
        get this process's `ring.version` or, while that is 0, the version that it last published.
        A new server gets every request that is unanswered.
        """
        return Server(self._attachment, self._read("server", locals()))
