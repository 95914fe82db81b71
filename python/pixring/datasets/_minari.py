"""What the import from Minari and the export to it share."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from minari.dataset.minari_dataset import DATASET_ID_RE
from minari.storage import get_dataset_path

from .. import _options
from ._paths import as_path

# A ring's reward is float32, and Minari's is usually float64.
EXACT_REWARD = "exact_reward"

MAIN_FILE = "main_data.hdf5"

# In a dataset's metadata: what the ring had that Minari has no place for.
RING_NOTES = "pixring"


def is_id(name: object) -> bool:
    match = DATASET_ID_RE.fullmatch(name) if isinstance(name, str) else None
    return match is not None and match["version"] is not None


def id_of(dataset: _options.Path) -> str | None:
    """With a slash at its end, as a shell adds one, it is an id unless there is such a folder."""
    if not isinstance(dataset, str) or (dataset.endswith("/") and os.path.isdir(dataset)):
        return None
    return name if is_id(name := dataset.rstrip("/")) else None


def folder_of(name: str, dataset: _options.Path) -> Path:
    """An id names a folder under Minari's root. Anything else is a path."""
    if found := id_of(dataset):
        return Path(get_dataset_path(found)).absolute()
    return as_path(name, dataset)


def stored_name(path: Iterable[Any]) -> str:
    """Dots would give {"a.b": x} and {"a": {"b": y}} one name, and HDF5's keys have no slash."""
    return "/".join(map(str, path))
