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

        `offsets` gives fields a time axis, and `future` adds a later observation of the episode.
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

        A run lies within one episode, unless `cross_episodes` or `layout` frees it. By default an
        episode that is too short for a run is drawn whole, and `batch.mask` marks its steps.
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
        """Queue mode: [B, T] batches of the next runs, across episodes, each step once."""
        return Loader(self._attachment, self._read("rollouts", locals()))

    def episodes(
        self, *, gamma: float = 0.99, release: str = "auto", **options: Unpack[ReadOptions]
    ) -> Loader:
        """Each finished episode, as a [T] batch. Of a replay ring, one pass over those it holds."""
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
        """Requests from writers' act() calls: up to `batch_size`, gathered for `max_wait` s."""
        return Server(self._attachment, self._read("server", locals()))
