"""What one worker imported, for the keeper to import before it forks the others."""

import contextlib
import importlib
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

Imports: TypeAlias = list[tuple[str, int]]  # each module, and the settings that it found


def _settings(ignored: Mapping[str, str]) -> int:
    """A forked worker's hashes are its keeper's."""
    return hash((*sys.path, *sorted(item for item in os.environ.items() if item[0] not in ignored)))


class _Witness:
    """A finder that finds nothing."""

    def __init__(self, ignored: Mapping[str, str]) -> None:
        self.ignored = ignored
        self.seen: Imports = []

    def find_spec(self, name: str, *_: Any) -> None:
        self.seen.append((name, _settings(self.ignored)))


@contextlib.contextmanager
def noted(own_variables: Mapping[str, str]) -> Iterator[Imports]:
    witness = _Witness(own_variables)
    sys.meta_path.insert(0, witness)
    try:
        yield witness.seen
    finally:
        sys.meta_path.remove(witness)
        witness.seen[:] = [each for each in witness.seen if each[0] in sys.modules]


def repeat(imports: Sequence[tuple[str, int]], own_variables: Mapping[str, str]) -> None:
    """Up to the first that came after the worker had changed a setting, such as MUJOCO_GL."""
    for name, settings in imports:
        if name not in sys.modules:
            if settings != _settings(own_variables):
                return
            with contextlib.suppress(Exception):  # then each worker tries, and reports it
                importlib.import_module(name)
