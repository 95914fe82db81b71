"""For Record: simulators that return the first environments that are ready, named by env_id."""

import functools
import itertools
import operator
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..ring._infos import FINAL_KEYS
from ..ring._ring import Ring, attachment_of
from ..ring._writer import VectorWriter
from ..values import _nests
from ..values._convert import AnyArray, as_env_id, as_numpy

_IDLE, _RESETTING, _STEPPING = range(3)


class InFlight:
    """Keeps each environment's action and extras from its send to its result."""

    def __init__(self, ring: Ring, writer: VectorWriter, count: int) -> None:
        attachment = attachment_of(ring).for_envs()
        self._schema, self._converter = attachment.schema, attachment.converter
        self._extras = tuple(ring.extras)
        self._mutable = frozenset(ring.mutable).intersection(self._extras)
        self._writer, self._all = writer, np.arange(count)
        self._latest = self._all
        self._doing = np.full(count, _IDLE, np.uint8)
        self._kept: dict[int, AnyArray] = {}  # by field, with a row for each environment
        self._given: dict[str, Any] = {}  # the extras of the sends, each with its tree of fields

    def expect_resets(self, mask: Any = None) -> None:
        self._doing[self._all if mask is None else np.asarray(mask, bool)] = _RESETTING

    def keep(self, actions: Any, env_id: Any, extras: Mapping[str, Any]) -> AnyArray:
        """Check and keep what is about to be sent. Returns the environments, for sent()."""
        ids = self._targets(actions) if env_id is None else as_env_id(env_id, len(self._all))
        if self._doing[ids].any() or len(set(ids.tolist())) < len(ids):
            raise ValueError(
                f"env_id={ids.tolist()} repeats an environment, or names one whose result has not "
                "come yet. Send only to those that recv() has returned."
            )
        plans = self._converter.plans
        extras = {name: value for name, value in extras.items() if value is not None}
        for name in self._mutable.intersection(self._given).difference(extras):
            extras[name] = self._schema.zeros(self._given[name], len(ids))
        if extras.keys() != self._given.keys():
            self._given = self._trees_of(extras)
        values = self._converter.convert_all(plans["action"], actions, len(ids))
        for name, value in extras.items():
            plan = plans["priority"] if name == "priority" else plans["extras"][name]
            values |= self._converter.convert_all(plan, value, len(ids))
        for field, value in values.items():
            if field not in self._kept:
                self._kept[field] = np.zeros((len(self._all), *value.shape[1:]), value.dtype)
            self._kept[field][ids] = value
        return ids

    def _targets(self, actions: Any) -> AnyArray:
        """With no env_id, actions are for every environment, or else for the last received."""
        path, field = next(_nests.walk(self._schema.action))
        actions = functools.reduce(operator.getitem, path, actions)
        is_text = self._schema.fields[field].is_text
        is_whole = (
            np.shape(actions if is_text else as_numpy(actions, "action"))[:1] == self._all.shape
        )
        return self._all if is_whole else self._latest

    def _trees_of(self, extras: Mapping[str, Any]) -> dict[str, Any]:
        known = {**self._schema.extras, "priority": self._converter.plans["priority"]}
        for name in extras.keys() - known.keys():
            raise TypeError(f"the ring has no extra {name!r}. It takes {list(known)}.")
        if (extras.keys() ^ self._given.keys()) - self._mutable and self.is_waiting():
            raise TypeError(
                f"this call has the extras {list(extras)}, and those still on their way have "
                f"{list(self._given)}. Give the same ones each time."
            )
        return {name: known[name] for name in extras}

    def is_waiting(self) -> bool:
        return _STEPPING in self._doing

    def sent(self, ids: AnyArray) -> None:
        self._doing[ids] = _STEPPING

    def store(self, obs: Any, *outcome: Any, info: Any) -> None:
        """`outcome` is the rewards and both flags, or nothing after a reset()."""
        if isinstance(info, Mapping):
            named = info.get("env_id", self._all)
        else:  # a list, as DictInfoToList gives
            named = [each.get("env_id", row) for row, each in enumerate(info)]
        self._latest = ids = as_env_id(named, len(self._all))
        doing = self._doing[ids]
        self._doing[ids] = _IDLE
        stepped = doing == _STEPPING
        if not stepped.all():
            fresh = doing == _RESETTING
            self._writer.reset(_nests.take(obs, fresh), env_id=ids[fresh])
            if not (outcome and stepped.any()):
                return
            info = self._rows_of(info, stepped)
            ids, (obs, outcome) = ids[stepped], _nests.take((obs, outcome), stepped)
        kept = {field: values[ids] for field, values in self._kept.items()}
        extras = {name: _nests.build(tree, kept) for name, tree in self._given.items()}
        if len(ids) < len(self._all) or (ids != self._all).any():
            if "env_id" in self._extras:
                raise ValueError(
                    "the ring has an extra called env_id, so it cannot take a part of the "
                    "environments. Rename it: batch.stream tells them apart."
                )
            extras["env_id"] = ids
        rewards, terminated, truncated = outcome
        actions = _nests.build(self._schema.action, kept)
        self._writer.step(actions, obs, rewards, terminated, truncated, info, **extras)

    def _rows_of(self, info: Any, rows: AnyArray) -> Any:
        """Of the parts that the writer uses."""
        if not isinstance(info, Mapping):
            return list(itertools.compress(info, rows))
        used = {*FINAL_KEYS, "final_info", *self._extras}
        return _nests.take({k: v for k, v in info.items() if str(k).lstrip("_") in used}, rows)
