"""Paths as people give them, and outputs that appear whole or not at all."""

import contextlib
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from .. import _options
from . import _signals


def as_path(name: str, value: _options.Path) -> Path:
    return Path(os.fsdecode(_options.path(name, value))).absolute()


def file_draft(path: Path, overwrite: bool) -> contextlib.AbstractContextManager[Path]:
    return draft_of(path, lambda: _options.check_replace(path, "other", overwrite, "overwrite"))


@contextlib.contextmanager
def draft_of(path: Path, check_free: Callable[[], None], new_levels: int = 0) -> Iterator[Path]:
    """A path in a scratch folder. It takes the place of `path` if the block succeeds.

    As many as `new_levels` of the folders above `path` may not exist yet, and are made at the end.
    """
    check_free()
    path = Path(os.path.realpath(path))  # a link stays, and what it points to is replaced
    near = path.parents[: new_levels + 1]
    parent = next((each for each in near if each.exists()), path.parent)
    try:
        scratch = tempfile.TemporaryDirectory(prefix=".pixring-", dir=parent)
    except OSError as error:
        raise cannot_write(path, error) from None
    with scratch as folder:
        draft = Path(folder, "draft")
        try:
            yield draft
            _sync(draft)
        except OSError as error:
            if not str(error.filename).startswith(folder):
                raise
            raise cannot_write(path, error) from None
        check_free()
        _signals.commit()
        try:
            _replace(path, draft)
        except OSError as error:
            raise cannot_write(path, error) from None


def _sync(draft: Path) -> None:
    """Or a power cut could leave an empty file where the earlier one was."""
    for file in draft.iterdir() if draft.is_dir() else [draft]:
        with file.open("rb") as opened:
            os.fsync(opened.fileno())


def _replace(path: Path, draft: Path) -> None:
    earlier = draft.with_name("earlier")
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.is_dir():
        path.rename(earlier)
    try:
        draft.replace(path)
    except OSError:
        if earlier.exists():
            earlier.rename(path)
        raise


def cannot_write(path: Path, error: OSError) -> OSError:
    remedy = "Name a place in a writable folder with free space."
    return OSError(error.errno, f"cannot write {str(path)!r}: {error.strerror}. {remedy}")
