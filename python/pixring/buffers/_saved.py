"""Saved buffers as plain data, which docs/internals/formats.md describes."""

import json
import os
import tempfile
import warnings
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

FORMAT = 1
KEY = "pixring"  # in a pickle's state, beside the attributes of the other library and the user

_PIECE_BYTES = 1024  # pickle's oldest protocols write an integer in digits, and allow 4,300


def stamped(**data: Any) -> dict[str, Any]:
    return {"format": FORMAT, **data}


def checked(saved: dict[str, Any]) -> dict[str, Any]:
    if saved.get("format", 0) > FORMAT:
        raise ValueError(
            f"this buffer was saved in format {saved['format']}, and this pixring reads up to "
            f"format {FORMAT}. Run: pip install --upgrade pixring"
        )
    return saved


def packed(attributes: Mapping[str, Any], own: Collection[str], **data: Any) -> dict[str, Any]:
    """A pickle's state, in which `data` stands for the attributes that are pixring's own."""
    others = {name: value for name, value in attributes.items() if name not in own}
    return others | {KEY: stamped(**data)}


def unpack(state: dict[str, Any], thing: Any, base: Any = None) -> dict[str, Any]:
    """Give back pixring's data. The rest goes to `thing`, by way of its `base` class if need be."""
    saved, others = checked(state[KEY]), {name: state[name] for name in state if name != KEY}
    getattr(base, "__setstate__", vars(thing).update)(others)
    return saved


def write_json(path: str | Path, saved: dict[str, Any]) -> None:
    path = Path(path)
    if path.is_file() and path.stat().st_size:
        try:
            is_ours = json.loads(path.read_bytes()).keys() <= saved.keys()
        except (ValueError, AttributeError):
            is_ours = False
        if not is_ours:
            raise FileExistsError(
                f"{str(path)!r} is not part of a saved pixring buffer, and would be replaced. "
                "Save to another folder."
            )
    path.write_text(json.dumps(saved))


def usable_directory(directory: str | None, snapshot: Any = None) -> str | None:
    """A pickle's directory, unless it is of no use on this machine."""
    if isinstance(snapshot, Spool):
        return snapshot.directory
    if directory is not None:
        try:
            os.makedirs(directory, exist_ok=True)
            tempfile.TemporaryFile(dir=directory).close()
        except OSError as error:
            warnings.warn(
                f"this buffer was saved with directory={directory!r}, which cannot be used here "
                f"({error.strerror}), so it is loaded without one.",
                RuntimeWarning,
                stacklevel=2,
            )
            return None
    return directory


class Pieces:
    """Pickles a snapshot of any size in constant memory, and unpickles as a Spool.

    Pickle holds on to all the bytes that pass through it, but not to integers. They are slower.
    """

    def __init__(self, snapshot: npt.NDArray[np.uint8], directory: str) -> None:
        self.data, self._directory = snapshot.data, directory

    def __reduce__(self) -> tuple[Any, ...]:
        starts = range(0, len(self.data), _PIECE_BYTES)
        pieces = (int.from_bytes(self.data[at : at + _PIECE_BYTES], "little") for at in starts)
        return Spool, (self._directory, len(self.data), _PIECE_BYTES), None, pieces


class Spool:
    """The unnamed file in which pickle puts together the steps of a buffer with a `directory`."""

    __module__ = "pixring.buffers"

    def __init__(self, directory: str, size: int, piece_bytes: int) -> None:
        self.directory = usable_directory(directory)
        self.file = tempfile.TemporaryFile(dir=self.directory)  # noqa: SIM115
        self._left, self._piece_bytes = size, piece_bytes

    def append(self, piece: int) -> None:
        self._left -= self.file.write(piece.to_bytes(min(self._piece_bytes, self._left), "little"))
