"""The global generators of random, NumPy and torch, which must differ from worker to worker."""

import itertools
import random
import sys
from typing import NamedTuple, Self

import numpy as np

from .. import _process
from ..values import _nests

_draws = itertools.count()


class Seeds(NamedTuple):
    python: int
    numpy: int
    torch: int

    @classmethod
    def for_workers(cls) -> Self:
        """From this process's generators, which stay as they are. So a seeded run repeats."""
        key = _process.rank(), next(_draws)
        numpy = _nests.mapped(lambda part: np.asarray(part).tolist(), np.random.get_state(False))
        torch = sys.modules.get("torch")
        states = random.getstate(), numpy, torch.get_rng_state().tolist() if torch else numpy
        return cls(*(_process.digest(key, state) for state in states))

    def mixed(self, *key: int) -> Self:
        return type(self)(*(_process.digest(seed, key) for seed in self))

    def sow(self) -> None:
        random.seed(self.python)
        np.random.seed(self.numpy % 2**32)
        if torch := sys.modules.get("torch"):
            torch.manual_seed(self.torch)
