"""A ring as the three parts of a TorchRL replay buffer: storage, writer and prioritized sampler."""

import functools
import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NoReturn, cast

import numpy as np
import numpy.typing as npt
import torch
from tensordict import TensorDictBase
from torchrl.data.replay_buffers import PrioritizedSampler, Sampler, Storage, Writer

from .. import _released
from ..buffers import _saved, _store
from ..read._loader import Loader
from ..values._convert import as_index, as_numpy
from ._lanes import Lanes
from ._layout import Key, Layout
from ._overrides import override

_RING_EPS = 1e-6  # what the ring adds to every priority
_EMPTY = "the replay buffer is empty. Call extend() or add() first."
_FOREIGN = (
    "this state is from another kind of buffer. Load it into one of that kind, and extend() this "
    "one with its steps."
)
_FLATTENED = (
    "these steps came in batches of several rows, which were stored one after another, so a slice "
    "could run from one row into the next. Give the slice sampler as sampler= to a new buffer."
)


def refuse_change(member: str) -> NoReturn:
    raise TypeError(
        f"{member} cannot be served, as steps in a pixring buffer cannot be changed. Change them "
        "before extend(), or with a transform."
    )


def _refuse_hook(member: str) -> NoReturn:
    raise TypeError(
        f"{member} cannot be served, as a pixring buffer is saved as its ring. Convert the steps "
        "with a transform."
    )


def _read_json(path: Path) -> dict[str, Any]:
    """TorchRL's own parts leave a folder, or nothing, where these leave a file."""
    if path.parent.is_dir() and not path.is_file():
        raise ValueError(_FOREIGN)
    return cast(dict[str, Any], json.loads(path.read_text()))


def _seed(generator: torch.Generator | None) -> int:
    device = "cpu" if generator is None else generator.device
    return int(torch.randint(2**62, (), generator=generator, device=device))


class RingStorage(Storage):  # type: ignore[misc]
    """A ReplayBuffer's `storage`. Positions count round, as in TorchRL's, and map to tickets."""

    __module__ = "pixring.torchrl"

    # Pickles hold plain data in the place of these.
    _OWN = (
        *("sample_device", "_pid", "_ignored", "_ring_options", "_read_options", "_layout"),
        *("store", "_origin", "shape_is_len", "_is_sliced", "_is_flattened", "rows", "outline"),
    )

    shape_is_len = False  # as for TorchRL's tensor storages; its list storages give max_size
    # For a slice sampler. [rows, T] batches are then stored a time step at a time, as in TorchRL.
    _is_sliced = False
    _is_flattened = False  # whether it holds rows that were stored one after another instead
    rows = 0
    outline: tuple[Any, int] | None = None  # see _slices, and the first ticket that it lacks

    def __init__(
        self,
        max_size: int,
        device: torch.device | None,
        ignored: frozenset[Key],
        ring_options: dict[str, Any],
        read_options: dict[str, Any],
    ) -> None:
        super().__init__(max_size)
        self.sample_device = device
        self._pid = os.getpid()
        self._ignored = ignored
        self._ring_options = ring_options
        self._read_options = read_options
        self._layout: Layout | None = None
        self.store: _store.Store | None = None
        self._origin = 0  # the ticket at position 0

    def __getstate__(self) -> dict[str, Any]:
        return _saved.packed(
            super().__getstate__(),
            self._OWN,
            **self._header(),
            snapshot=None if self.store is None else self.store.for_pickle(),
            device=self.sample_device,
            ignored=self._ignored,
            options=self._ring_options,
            read_options=self._read_options,
            shape_is_len=self.shape_is_len,
            sliced=self._is_sliced,
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        saved = _saved.unpack(_released.torchrl_storage(state), self, super())
        directory = _saved.usable_directory(saved["options"]["directory"], saved["snapshot"])
        self._ring_options = saved["options"] | {"directory": directory}
        self._read_options, self._ignored = saved["read_options"], saved["ignored"]
        self.shape_is_len, self._is_sliced = saved["shape_is_len"], saved["sliced"]
        self.sample_device, self._pid = saved["device"], os.getpid()
        self._load(saved, lambda store: store.restore(saved["snapshot"]))

    @property
    def device(self) -> torch.device | None:
        """TorchRL draws indices here, and reading them back from a GPU would wait for its work."""
        if self._rng is not None and self._rng.device.type != "cpu":
            return torch.device(self._rng.device)  # the only place where that generator can draw
        is_cpu = self.sample_device is not None and self.sample_device.type == "cpu"
        return self.sample_device if is_cpu else None

    @device.setter
    def device(self, device: Any) -> None:
        self.sample_device = None if device is None else torch.device(device)

    @property
    def shape(self) -> torch.Size:
        return torch.Size([len(self) if self.shape_is_len else self.max_size])

    @property
    def _is_full(self) -> bool:
        """Whether positions have come round, which `memory` can make them do before max_size."""
        written = 0 if self.store is None else self.store.head - self._origin
        return written > len(self) or written == self.max_size

    @property
    def _last_cursor_index(self) -> int | None:
        return (self.filled().head - 1 - self._origin) % len(self) if len(self) else None

    _last_cursor = _last_cursor_index

    @property
    def checkpointer(self) -> Any:
        return self._checkpointer

    @checkpointer.setter
    def checkpointer(self, checkpointer: Any) -> None:
        if checkpointer is not None:
            _refuse_hook("checkpointer")
        self._checkpointer = self._default_checkpointer()

    def register_save_hook(self, hook: Any) -> None:
        _refuse_hook("register_save_hook")

    def register_load_hook(self, hook: Any) -> None:
        _refuse_hook("register_load_hook")

    def _note_change(self) -> None:
        if hasattr(self, "_bump_mutation_revision"):  # an older TorchRL has none
            self._bump_mutation_revision()

    def _make_store(self, layout: Layout) -> _store.Store:
        return _store.Store(
            layout.observation,
            layout.action,
            functools.partial(Lanes, self._ring_options["streams"]),
            capacity=self.max_size,
            extras=layout.extras,
            **self._ring_options,
        )

    def filled(self) -> _store.Store:
        if self.store is None or not len(self.store):
            raise RuntimeError(_EMPTY)
        if self._pid != os.getpid() and self.store.current.stats()["written"] != self.store.head:
            raise RuntimeError(
                "the buffer was extended after this process was forked, and it belongs to one "
                "process. Sample it there, or give the DataLoader num_workers=0."
            )
        return self.store

    def __len__(self) -> int:
        return 0 if self.store is None else len(self.store)

    def serve_slices(self) -> None:
        if self._is_flattened:
            raise ValueError(_FLATTENED)
        self._is_sliced = True

    def append(self, data: TensorDictBase) -> torch.Tensor:
        """Store each step, and return the positions in the shape of `data`."""
        if 0 in data.shape:
            return torch.zeros(data.shape, dtype=torch.int64)
        if self._is_sliced and self._rows_of(data):
            index = self._append(data.transpose(0, 1))  # type: ignore[no-untyped-call]
            self.rows = len(data)
            return index.T
        index = self._append(data)
        self._is_flattened |= data.ndim > 1 and data.numel() > data.shape[-1]
        return index

    def _rows_of(self, data: TensorDictBase) -> int:
        rows = len(data) if data.ndim > 1 else 0
        if data.ndim > 2 or (len(self) and rows != self.rows):
            wanted = f"[{self.rows}, T]" if self.rows else "[T]"
            raise ValueError(
                f"a slice sampler cannot follow trajectories from {wanted} batches into this "
                f"{list(data.shape)} one. Give every batch as [T], or every batch as [envs, T]."
            )
        if rows and self.max_size % rows:
            raise ValueError(
                f"a slice sampler needs a capacity that the {rows} rows of a batch divide. Use "
                f"{self.max_size - self.max_size % rows + rows}."
            )
        return rows

    def _append(self, data: TensorDictBase) -> torch.Tensor:
        layout = self._layout or Layout.of(data, self._ignored)
        steps = layout.split(data, self._ignored)
        if self.store is None:
            self._check_images(layout)
            self.store, self._layout = self._make_store(layout), layout
        self.store.write(steps)
        tickets = np.arange(self.store.head - len(steps.terminated), self.store.head)
        self._note_change()
        return self.positions(tickets).reshape(data.shape)

    def _check_images(self, layout: Layout) -> None:
        losses = {name: self._ring_options.get(name) for name in ("max_error", "quality")}
        options = self._read_options | losses
        for name, value in options.items():
            if value and not layout.images and not isinstance(value, Mapping):
                raise ValueError(
                    f"{name} would change nothing, as it applies to an image that is both at the "
                    'root and under "next", and these steps have none. Leave it out.'
                )

    def positions(self, tickets: npt.NDArray[np.int64]) -> torch.Tensor:
        return torch.from_numpy((tickets - self._origin) % len(self))

    def tickets(self, index: Any) -> npt.NDArray[np.int64]:
        held = len(self)
        if isinstance(index, slice):
            index = np.arange(*index.indices(held))
        index = as_numpy(index, "index")
        if index.dtype == bool and index.shape != (held,):
            raise IndexError(f"a mask of shape {index.shape} does not fit the {held} steps held.")
        positions = np.flatnonzero(index) if index.dtype == bool else as_index(index)
        outside = (positions >= held) | (positions < -held)
        if outside.any():
            raise IndexError(f"index {positions[outside][0]} is outside the {held} steps held.")
        oldest = self.filled().head - held
        return np.asarray(oldest + (positions + self._origin - oldest) % held)

    def get(self, index: Any) -> TensorDictBase:
        parts = index if isinstance(index, tuple) else (index,)
        if any(part is None or part is ... or isinstance(part, str) for part in parts):
            return cast(TensorDictBase, self.get(slice(None))[index])
        tickets = self.tickets(parts[0] if len(parts) == 1 else index)
        assert self._layout is not None
        target = self.sample_device
        device = "cpu" if target is None else _store.choose_device(target)
        options: Any = self._read_options | {"fields": self._layout.fields, "device": device}
        if options["shift"] and self._rng is not None:
            options["seed"] = _seed(self._rng)
        store = self.filled()
        is_by_key = any(isinstance(value, Mapping) for value in options.values())
        batch = (store.current if is_by_key else store).gather(tickets, **options)
        return self._layout.join(batch, tickets.shape, target)

    def marks(self, tickets: npt.NDArray[np.int64], traj_key: Any) -> TensorDictBase:
        """The keys of these steps that hold one number each, such as flags and ids."""
        assert self._layout is not None
        self._layout.check_traj_key(traj_key)
        return self._layout.marks(functools.partial(self.filled().gather, tickets), len(tickets))

    def set(self, cursor: Any, data: Any, *, set_cursor: bool = True) -> None:
        refuse_change("storage.set()")

    def contains(self, item: Any) -> Any:
        return (item >= -len(self)) & (item < len(self))

    def _empty(self) -> None:
        if self.store is not None:
            self.store.clear()
            self._origin, self.outline = self.store.head, None
            self.rows, self._is_flattened = 0, False
            self._note_change()

    def _header(self) -> dict[str, Any]:
        return {
            "layout": self._layout and self._layout.plain(),
            "origin": self._origin,
            "max_size": self.max_size,
            "rows": self.rows,
            "flattened": self._is_flattened,
        }

    def _load(self, header: dict[str, Any], fill: Callable[[_store.Store], None]) -> None:
        header = _released.torchrl_storage_state(_saved.checked(header))
        if "layout" not in header:
            raise ValueError(_FOREIGN)
        if header["max_size"] != self.max_size:
            raise ValueError(
                f"the saved buffer holds {header['max_size']} steps and this one {self.max_size}. "
                "Give it the same capacity."
            )
        if self._is_sliced and header["flattened"]:
            raise ValueError(_FLATTENED)
        layout = store = None
        if header["layout"] is not None:
            layout = Layout.from_plain(header["layout"])
            store = self._make_store(layout)
            fill(store)
        self._layout, self.store, self._origin = layout, store, header["origin"]
        self.rows, self._is_flattened, self.outline = header["rows"], header["flattened"], None
        self._note_change()

    def state_dict(self) -> dict[str, Any]:
        snapshot = None if self.store is None else torch.from_numpy(self.store.snapshot())
        return _saved.stamped(**self._header(), snapshot=snapshot)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._load(
            state_dict,
            lambda store: store.restore(state_dict["snapshot"].cpu().numpy(), as_saved=False),
        )

    def dumps(self, path: str | Path) -> None:
        folder = Path(path)
        folder.mkdir(exist_ok=True)
        if self.store is not None:
            self.store.save(folder / "steps.pixring")
        _saved.write_json(folder / "storage.json", _saved.stamped(**self._header()))

    def loads(self, path: str | Path) -> None:
        header = _read_json(Path(path, "storage.json"))
        self._load(header, lambda store: store.load(Path(path, "steps.pixring")))

    def __repr__(self) -> str:
        return f"RingStorage({len(self)} of {self.max_size} steps)"


class _AsJson:
    """dumps() and loads(), for a part whose state is a few numbers."""

    state_dict: Callable[[], dict[str, Any]]
    load_state_dict: Callable[[dict[str, Any]], None]

    def dumps(self, path: str | Path) -> None:
        _saved.write_json(path, self.state_dict())

    def loads(self, path: str | Path) -> None:
        self.load_state_dict(_read_json(Path(path)))


class RingWriter(_AsJson, Writer):  # type: ignore[misc]
    """A ReplayBuffer's `writer`."""

    __module__ = "pixring.torchrl"

    _storage: RingStorage

    def __init__(self, most_axes: float) -> None:
        super().__init__()
        self._most_axes = most_axes
        self._write_count = 0

    def __getstate__(self) -> dict[str, Any]:
        return _saved.packed(super().__getstate__(), ["_most_axes"], most_axes=self._most_axes)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._most_axes = _saved.unpack(_released.torchrl_writer(state), self)["most_axes"]

    def add(self, data: Any) -> int:
        if not isinstance(data, TensorDictBase):
            raise TypeError(f"add() takes a TensorDict, not {data!r:.80}.")
        if data.ndim:
            raise ValueError(
                f"add() takes one step, and this TensorDict has batch_size {list(data.shape)}. "
                "Use extend()."
            )
        return int(self.extend(data.unsqueeze(0))[0])

    def extend(self, data: Any) -> torch.Tensor:
        if not data.ndim:
            raise ValueError("extend() takes a batch of steps. For one step, use add().")
        if data.ndim > self._most_axes:
            raise ValueError(
                f"a storage with ndim={self._most_axes} would keep each row of this "
                f"{list(data.shape)} batch as one item, and a pixring buffer holds single steps. "
                "Pass data.reshape(-1), or give capacity= in place of storage=."
            )
        index = self._storage.append(data)
        self._write_count += index.numel()
        for buffer in self._storage._attached_entities:
            buffer.mark_update(index.reshape(-1))
        return index

    def _empty(self, empty_write_count: bool = True) -> None:
        if empty_write_count:
            self._write_count = 0

    def state_dict(self) -> dict[str, Any]:
        return _saved.stamped(write_count=self._write_count)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._write_count = _saved.checked(state_dict)["write_count"]


class RingSampler(_AsJson, Sampler):  # type: ignore[misc]
    """A prioritized ReplayBuffer's `sampler`. The ring holds the priorities, and draws by them.

    `settings` has alpha and beta. It may be the user's own sampler, which a scheduler changes.
    """

    __module__ = "pixring.torchrl"

    storage: RingStorage  # set by the buffer
    _loader: Loader | None = None
    _made_for: tuple[Any, ...] = ()
    _largest: float | None = 1.0  # of the priorities ever given, if that is known

    def __init__(self, settings: Any, eps: float, reduction: str) -> None:
        self._follow(settings)
        self._extra_eps = max(eps - _RING_EPS, 0.0)
        self.reduction = reduction

    def _follow(self, settings: Any) -> None:
        self._settings = settings
        if isinstance(settings, PrioritizedSampler):
            override(settings, update_priority=self._update_through)

    def _update_through(
        self, theirs: Any, index: Any, priority: Any, *, storage: Any = None
    ) -> None:
        """Users who keep their sampler may call it, with the storage that stays empty too."""
        if storage is None or storage is self.storage or not len(storage):
            self.update_priority(index, priority)
        else:
            type(theirs).update_priority(theirs, index, priority, storage=storage)

    def __getstate__(self) -> dict[str, Any]:
        own = ("_settings", "_extra_eps", "_largest", "_loader", "_made_for")
        saved = {"settings": self._settings, "extra_eps": self._extra_eps, "largest": self._largest}
        return _saved.packed(super().__getstate__(), own, **saved)

    def __setstate__(self, state: dict[str, Any]) -> None:
        saved = _saved.unpack(_released.torchrl_sampler(state), self)
        self._extra_eps, self._largest = saved["extra_eps"], saved["largest"]
        self._follow(saved["settings"])

    @property
    def alpha(self) -> float:
        return float(self._settings.alpha)

    @alpha.setter
    def alpha(self, alpha: float) -> None:
        self._settings.alpha = alpha

    @property
    def beta(self) -> float:
        return float(self._settings.beta)

    @beta.setter
    def beta(self, beta: float) -> None:
        self._settings.beta = beta

    @property
    def default_priority(self) -> float:
        if self._largest is None:
            self._largest = 1.0
            if len(self.storage):
                held = self.storage.filled().current.priorities(self.storage.tickets(slice(None)))
                self._largest = max(1.0, float(held.max()) - self._extra_eps)
        return self._largest

    def sample(self, storage: RingStorage, batch_size: int) -> tuple[torch.Tensor, dict[str, Any]]:
        ring = storage.filled().current
        wanted = ring.name, batch_size, self.alpha, self._rng
        if self._loader is None or self._made_for != wanted:
            self._loader = ring.transitions(
                batch_size,
                prioritized=True,
                alpha=self.alpha,
                fields=("index", "weight"),
                seed=_seed(self._rng),
            )
            self._made_for = wanted
        self._loader.beta = self.beta
        drawn = next(self._loader)
        return storage.positions(drawn.index), {
            "priority_weight": torch.from_numpy(drawn.weight),
            "index_generation": torch.from_numpy(drawn.index),
        }

    def mark_update(self, index: Any, *, storage: Any = None) -> None:
        self.update_priority(index, self.default_priority)

    def update_priority(self, index: Any, priority: Any, *, storage: Any = None) -> None:
        if np.prod(np.shape(index)):
            self.update_tickets(self.tickets(index), priority)

    def tickets(self, index: Any) -> Any:
        """TorchRL skips a negative index here, as the ring skips the ticket -1."""
        if isinstance(index, slice) or (index := as_numpy(index, "index")).dtype == bool:
            return self.storage.tickets(index)
        return np.where(index < 0, -1, self.storage.tickets(np.maximum(index, 0)))

    def update_tickets(self, tickets: Any, priority: Any) -> None:
        store, tickets = self.storage.store, as_index(tickets)
        if store is None:
            return
        priority = torch.as_tensor(priority).detach().float().cpu()
        if priority.numel() == 1:
            priority = priority.reshape(())
        elif priority.shape[: tickets.ndim] == tickets.shape and priority.ndim > tickets.ndim:
            parts = priority.reshape(*tickets.shape, -1)
            reduced = getattr(torch, self.reduction)(parts, dim=-1)
            priority = reduced if self.reduction in ("mean", "sum") else reduced.values
        given, largest = priority.numpy(), self.default_priority
        store.current.update_priorities(
            tickets, np.where(given < 0, given, given + self._extra_eps)
        )
        given = np.broadcast_to(given.ravel(), tickets.size)
        is_held = tickets.ravel() >= store.head - len(store)
        self._largest = max(largest, float(given[is_held].max(initial=0)))

    def _empty(self) -> None:
        self._loader = None
        self._largest = 1.0

    def state_dict(self) -> dict[str, Any]:
        return _saved.stamped(
            alpha=self.alpha, beta=self.beta, extra_eps=self._extra_eps, largest=self._largest
        )

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if "alpha" not in _saved.checked(state_dict):
            raise ValueError(_FOREIGN)
        saved = _released.torchrl_sampler_state(state_dict, self._extra_eps)
        self.alpha, self.beta = saved["alpha"], saved["beta"]
        self._extra_eps, self._largest, self._loader = saved["extra_eps"], saved["largest"], None
