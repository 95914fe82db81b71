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


def unseeded_generators() -> list[np.random.Generator]:
    """Those that modules made with default_rng(), of which every fork would get the same copy."""
    found = (value for module in list(sys.modules.values()) for value in _globals_of(module))
    generators = (value for value in found if type(value) is np.random.Generator)
    # The operating system gives 128 bits, and people far fewer.
    return [each for each in generators if _entropy(each) >> 96]


def _globals_of(module: object) -> list[object]:
    return list(vars(module).values()) if type(module) is type(sys) else []


def _entropy(generator: np.random.Generator) -> int:
    entropy = getattr(getattr(generator.bit_generator, "seed_seq", None), "entropy", 0)
    return entropy if isinstance(entropy, int) else 0


def reseed(generator: np.random.Generator) -> None:
    generator.bit_generator.state = type(generator.bit_generator)().state
