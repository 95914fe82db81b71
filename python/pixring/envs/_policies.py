"""The ways in which Play chooses actions. Each turns a batch of observations into a Choice."""

import copy
import itertools
import sys
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from ..ring import _weights
from ..ring._ring import Ring
from ..values import _nests, _schema
from ..values._convert import AnyArray

Batch: TypeAlias = dict[int, AnyArray]  # by the number of the field
Choice: TypeAlias = tuple[Any, Mapping[str, Any]]  # actions and extras


def from_callable(policy: Any, ring: Ring, schema: _schema.Schema) -> Callable[[Batch], Choice]:
    """A method has its object's weights, so `agent.act` works as `agent` does."""
    torch: Any = sys.modules.get("torch")
    model = getattr(policy, "__self__", policy)
    is_torch = isinstance(model, getattr(getattr(torch, "nn", None), "Module", ()))
    tensors = list(itertools.chain(model.parameters(), model.buffers())) if is_torch else []
    if _weights.is_shared(tensors):
        model, policy = copy.deepcopy((model, policy))  # or pulls would write to the learner's
    device = tensors[0].device if tensors else "cpu"
    has_weights = hasattr(model, "state_dict") and hasattr(model, "load_state_dict")

    def choose(batch: Batch) -> Choice:
        if has_weights:
            ring.pull(model)
        if not is_torch:
            return _split(policy(_nests.build(schema.observation, batch)), schema.action)
        obs = {field: torch.from_numpy(array).to(device) for field, array in batch.items()}
        with torch.no_grad():
            return _split(policy(_nests.build(schema.observation, obs)), schema.action)

    return choose


def _split(chosen: Any, action: _nests.Tree) -> Choice:
    """The action may itself be a pair that ends in a dict. With extras there is one pair more."""
    return chosen if _pairs(chosen) > _pairs(action) else (chosen, {})


def _pairs(value: Any) -> int:
    is_pair = isinstance(value, tuple) and len(value) == 2 and isinstance(value[1], Mapping)
    return 1 + _pairs(value[0]) if is_pair else 0
