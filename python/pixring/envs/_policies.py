"""The ways in which Play chooses actions. Each turns a batch of observations into a Choice."""

import itertools
import sys
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from ..ring import _weights
from ..ring._ring import Ring, puller_of
from ..values import _nests, _schema
from ..values._convert import AnyArray
from ._models import is_torch_module, models_in, outermost

Choice: TypeAlias = tuple[Any, Mapping[str, Any]]  # actions and extras
Choose: TypeAlias = Callable[[dict[int, AnyArray]], Choice]  # from observations, by field

_OTHERWISE = "If the policy needs none of them, or gets them itself, give Play pull=False."


def blind(choose_actions: Callable[[], Any]) -> Choose:
    return lambda _: (choose_actions(), {})


class Chooser:
    """A method has its object's weights, so `agent.act` works as `agent` does."""

    def __init__(
        self, policy: Any, ring: Ring, schema: _schema.Schema, train: bool, pull: bool
    ) -> None:
        self._policy, self._ring, self._schema, self._pulls = policy, ring, schema, pull
        self._models, self._model = models_in(policy), None
        for module in filter(is_torch_module, outermost(self._models)):
            module.train(train)
        owner = getattr(policy, "__self__", policy)
        self._torch: Any = sys.modules["torch"] if is_torch_module(owner) else None
        self._device = next((each.device for each in _tensors(owner)), "cpu")

    def __call__(self, batch: dict[int, AnyArray]) -> Choice:
        if self._pulls and self._model is None:
            self._model = self._taker()
        if self._model is not None:
            self._ring.pull(self._model)
        torch, tree = self._torch, self._schema.observation
        if torch is None:
            return self._split(self._policy(_nests.build(tree, batch)))
        obs = {
            field: array if array.dtype == object else torch.from_numpy(array).to(self._device)
            for field, array in batch.items()
        }
        with torch.no_grad():
            return self._split(self._policy(_nests.build(tree, obs)))

    def _taker(self) -> Any:
        """The one model that the published weights are for, or None while there are none."""
        if (newest := puller_of(self._ring).newest()) is None:
            return None
        fitting = outermost([model for model in self._models if _weights.fits(newest[1], model)])
        if not fitting and len(whole := outermost(self._models)) == 1 and is_torch_module(whole[0]):
            fitting = whole  # so that the pull says how they differ
        if len(fitting) != 1:
            found = ", ".join(type(model).__name__ for model in fitting or self._models) or "none"
            raise ValueError(
                f"weights are published, and {len(fitting) or 'none'} of the models that the "
                f"policy uses ({found}) could take them. Make it a torch module or a method of "
                f"one, or give it state_dict() and load_state_dict(). {_OTHERWISE}"
            )
        for tensor in _tensors(fitting[0]):
            if _weights.is_shared([tensor]):
                tensor.data = tensor.data.clone()  # or pulls would write to the learner's
        return fitting[0]

    def _split(self, chosen: Any) -> Choice:
        """The action may itself be a pair that ends in a dict. With extras there is one more."""
        return chosen if _pairs(chosen) > _pairs(self._schema.action) else (chosen, {})


def _tensors(model: Any) -> list[Any]:
    if not is_torch_module(model):
        return []
    return list(itertools.chain(model.parameters(), model.buffers()))


def _pairs(value: Any) -> int:
    is_pair = isinstance(value, tuple) and len(value) == 2 and isinstance(value[1], Mapping)
    return 1 + _pairs(value[0]) if is_pair else 0
