"""A ring as the three parts of a TorchRL replay buffer: storage, writer and prioritized sampler."""

import functools
import json
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
import torch
from tensordict import TensorDictBase
from torchrl.data.replay_buffers import Sampler, Storage, Writer

from .. import _store
from .._convert import as_index, as_numpy
from .._loader import Loader
from ._lanes import Lanes
from ._layout import Key, Layout

_RING_EPS = 1e-6  # what the ring adds to every priority
_EMPTY = "the replay buffer is empty. Call extend() or add() first."


class RingStorage(Storage):  # type: ignore[misc]
    """Positions count round from 0 to `max_size`, as in TorchRL's storages, and map to tickets."""

    def __init__(
        self,
        max_size: int,
        device: torch.device | None,
        ignored: frozenset[Key],
        ring_options: dict[str, Any],
        read_options: dict[str, Any],
    ) -> None:
        super().__init__(max_size)
        self.device = device
        self._ignored = ignored
        self._ring_options = ring_options
        self._read_options = read_options
        self._layout: Layout | None = None
        self.store: _store.Store | None = None
        self._origin = 0  # the ticket at position 0

    def _make_store(self, layout: Layout, reserve: bool = True) -> _store.Store:
        options = self._ring_options if reserve else self._ring_options | {"memory": None}
        return _store.Store(
            layout.observation,
            layout.action,
            functools.partial(Lanes, self._ring_options["streams"]),
            capacity=self.max_size,
            extras=layout.extras,
            **options,
        )

    def filled(self) -> _store.Store:
        if self.store is None or not len(self.store):
            raise RuntimeError(_EMPTY)
        return self.store

    def __len__(self) -> int:
        return 0 if self.store is None else len(self.store)

    def append(self, data: TensorDictBase) -> torch.Tensor:
        """Store each step, and return the positions in the shape of `data`."""
        if 0 in data.shape:
            return torch.zeros(data.shape, dtype=torch.int64)
        layout = self._layout or Layout.of(data, self._ignored)
        steps = layout.split(data, self._ignored)
        if self.store is None:
            self.store, self._layout = self._make_store(layout), layout
        self.store.write(steps)
        tickets = np.arange(self.store.head - len(steps.terminated), self.store.head)
        self._bump_mutation_revision()
        return self.positions(tickets).reshape(data.shape)

    def positions(self, tickets: npt.NDArray[np.int64]) -> torch.Tensor:
        return torch.from_numpy((tickets - self._origin) % len(self))

    def tickets(self, index: Any) -> npt.NDArray[np.int64]:
        held = len(self)
        if isinstance(index, slice):
            index = np.arange(*index.indices(held))
        index = as_numpy(index, "index")
        positions = np.flatnonzero(index) if index.dtype == bool else as_index(index)
        outside = (positions >= held) | (positions < -held)
        if outside.any():
            raise IndexError(f"index {positions[outside][0]} is outside the {held} steps held.")
        oldest = self.filled().head - held
        return np.asarray(oldest + (positions + self._origin - oldest) % held)

    def get(self, index: Any) -> TensorDictBase:
        tickets = self.tickets(index)
        assert self._layout is not None
        device = "cpu" if self.device is None else _store.choose_device(self.device)
        batch = self.filled().gather(
            tickets, fields=self._layout.fields, device=device, **self._read_options
        )
        return self._layout.join(batch, tickets.shape, self.device)

    def set(self, cursor: Any, data: Any, *, set_cursor: bool = True) -> None:
        raise TypeError(
            "steps in a pixring buffer cannot be changed. Change them before extend(), or with "
            "a transform."
        )

    def contains(self, item: Any) -> Any:
        return (item >= 0) & (item < len(self))

    def _empty(self) -> None:
        if self.store is not None:
            self.store.clear()
            self._origin = self.store.head

    def _header(self) -> dict[str, Any]:
        layout = self._layout and self._layout.to_json()
        return {"layout": layout, "origin": self._origin, "max_size": self.max_size}

    def _load(self, header: dict[str, Any], fill: Any) -> None:
        if "layout" not in header:
            raise ValueError(
                "this state is from another kind of buffer. Load it into one of that kind, and "
                "extend() this one with its steps."
            )
        if header["max_size"] != self.max_size:
            raise ValueError(
                f"the saved buffer holds {header['max_size']} steps and this one {self.max_size}. "
                "Give it the same capacity."
            )
        layout = store = None
        if header["layout"] is not None:
            layout = Layout.from_json(header["layout"])
            # The snapshot brings its own ring, so this first one need reserve nothing.
            store = self._make_store(layout, reserve=False)
            fill(store)
        self._layout, self.store, self._origin = layout, store, header["origin"]
        self._bump_mutation_revision()

    def state_dict(self) -> dict[str, Any]:
        snapshot = None if self.store is None else torch.from_numpy(self.store.snapshot())
        return {**self._header(), "snapshot": snapshot}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._load(state_dict, lambda store: store.restore(state_dict["snapshot"].cpu().numpy()))

    def dumps(self, path: str | Path) -> None:
        folder = Path(path)
        folder.mkdir(exist_ok=True)
        if self.store is not None:
            self.store.save(folder / "steps.pixring")
        (folder / "storage.json").write_text(json.dumps(self._header()))

    def loads(self, path: str | Path) -> None:
        folder = Path(path)
        header = json.loads((folder / "storage.json").read_text())
        self._load(header, lambda store: store.load(folder / "steps.pixring"))

    def __repr__(self) -> str:
        return f"RingStorage({len(self)} of {self.max_size} steps)"


class RingWriter(Writer):  # type: ignore[misc]
    _storage: RingStorage

    def __init__(self, flattens: bool) -> None:
        super().__init__()
        self._flattens = flattens
        self._write_count = 0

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
        if data.ndim > 1 and not self._flattens:
            raise ValueError(
                f"a storage with ndim=1 would keep each row of this {list(data.shape)} batch as "
                "one item, and a pixring buffer holds single steps. Pass data.reshape(-1), or "
                "give capacity= in place of storage=."
            )
        index = self._storage.append(data)
        self._write_count += index.numel()
        return index

    def _empty(self, empty_write_count: bool = True) -> None:
        if empty_write_count:
            self._write_count = 0

    def state_dict(self) -> dict[str, Any]:
        return {"write_count": self._write_count}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._write_count = state_dict["write_count"]

    def dumps(self, path: str | Path) -> None:
        Path(path).write_text(json.dumps(self.state_dict()))

    def loads(self, path: str | Path) -> None:
        self.load_state_dict(json.loads(Path(path).read_text()))


class RingSampler(Sampler):  # type: ignore[misc]
    """Prioritized sampling by the ring, which also holds the priorities.

    `settings` has alpha and beta. It may be the user's own sampler, which a scheduler changes.
    """

    def __init__(self, settings: Any, eps: float, reduction: str) -> None:
        self._settings = settings
        self._extra_eps = max(eps - _RING_EPS, 0.0)
        self.reduction = reduction
        self._loader: Loader | None = None
        self._made_for: tuple[str, int, float] | None = None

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

    def sample(self, storage: RingStorage, batch_size: int) -> tuple[torch.Tensor, dict[str, Any]]:
        ring = storage.filled().current
        wanted = ring.name, batch_size, self.alpha
        if self._loader is None or self._made_for != wanted:
            device = "cpu" if self._rng is None else self._rng.device
            self._loader = ring.transitions(
                batch_size,
                prioritized=True,
                alpha=self.alpha,
                fields=("index", "weight"),
                seed=int(torch.randint(2**62, (), generator=self._rng, device=device)),
            )
            self._made_for = wanted
        self._loader.beta = self.beta
        drawn = next(self._loader)
        return storage.positions(drawn.index), {
            "priority_weight": torch.from_numpy(drawn.weight),
            "index_generation": torch.from_numpy(drawn.index),
        }

    def update_priority(self, index: Any, priority: Any, *, storage: Any = None) -> None:
        if np.prod(np.shape(index)):
            self.update_tickets(storage, storage.tickets(index), priority)

    def update_tickets(self, storage: RingStorage, tickets: Any, priority: Any) -> None:
        tickets = as_index(tickets)
        priority = torch.as_tensor(priority).detach()
        if priority.numel() == 1:
            priority = priority.reshape(())
        elif priority.shape[: tickets.ndim] == tickets.shape and priority.ndim > tickets.ndim:
            parts = priority.reshape(*tickets.shape, -1).float()
            reduced = getattr(torch, self.reduction)(parts, dim=-1)
            priority = reduced if self.reduction in ("mean", "sum") else reduced.values
        if self._extra_eps:
            priority = torch.where(priority < 0, priority, priority + self._extra_eps)
        if storage.store is not None:
            storage.store.current.update_priorities(tickets, priority)

    def _empty(self) -> None:
        self._loader = None

    def state_dict(self) -> dict[str, Any]:
        return {"alpha": self.alpha, "beta": self.beta}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.alpha, self.beta = state_dict["alpha"], state_dict["beta"]
        self._loader = None

    def dumps(self, path: str | Path) -> None:
        Path(path).write_text(json.dumps(self.state_dict()))

    def loads(self, path: str | Path) -> None:
        self.load_state_dict(json.loads(Path(path).read_text()))

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_loader": None}
