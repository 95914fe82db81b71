"""What to say about a dataset that cannot be read: the file, the cause, and a remedy that fits."""

import contextlib
import errno
import json
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from .. import _process
from .._errors import Corrupt

COPY_AGAIN = "The file is cut or damaged, so copy it again"
FETCH = "Copy or download the rest of the dataset"
CORRECT = "Correct that file"

# These are faults of the machine, and not of the dataset.
_OF_THE_MACHINE = {
    errno.EACCES: "Ask for permission to read it",
    errno.EAGAIN: "Wait until the program that is writing it has finished",
    errno.EMFILE: "Raise the limit with ulimit -n",
    errno.ESTALE: "Try again",
}


def warn(message: str) -> None:
    warnings.warn(message, RuntimeWarning, _process.callers_level())


def cannot_hold(reasons: Mapping[str, str]) -> ValueError:
    listed = "; ".join(f"{name!r}, {reason}" for name, reason in reasons.items())
    return ValueError(
        f"a ring cannot hold {listed}. Leave {'them' if len(reasons) > 1 else 'it'} out with "
        f"exclude={list(reasons)} (--exclude on the command line)."
    )


def damaged(path: Path, problem: str, remedy: str, episode: int | None = None) -> Corrupt:
    where = "" if episode is None else f"episode {episode} in "
    others = "" if episode is None else ", or choose other episodes with episodes="
    return Corrupt(f"cannot read {where}{str(path)!r}: {problem.rstrip('.')}. {remedy}{others}.")


@contextlib.contextmanager
def reading(path: Path, episode: int | None = None, remedy: str = COPY_AGAIN) -> Iterator[None]:
    """Around a library that parses `path`: each has many ways to say that a file is bad."""
    try:
        yield
    except (ImportError, MemoryError, Warning, Corrupt):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno in _OF_THE_MACHINE:
            advice = f"{error.strerror!s:.200}. {_OF_THE_MACHINE[error.errno]}."
            raise OSError(error.errno, f"cannot read {str(path)!r}: {advice}") from error
        raise damaged(path, *_diagnosis(path, error, remedy), episode) from error


def _diagnosis(path: Path, error: Exception, remedy: str) -> tuple[str, str]:
    if not path.exists():
        return "it is missing", FETCH
    if path.is_file() and path.stat().st_size < 1024 and b"git-lfs" in path.read_bytes():
        return "it is only a Git LFS pointer", "Run `git lfs pull` in the dataset's folder"
    if isinstance(error, json.JSONDecodeError | UnicodeError) and path.suffix.startswith(".json"):
        return f"it is not JSON ({error})", f"{CORRECT}, and save it as UTF-8"
    if isinstance(error, KeyError):
        return f"an entry is missing ({error!s:.200})", remedy
    return f"{str(error) or type(error).__name__!s:.300}", remedy


def read_json(path: Path) -> dict[str, Any]:
    """NaN and Infinity, which Python writes but JSON lacks, become None."""
    with reading(path, remedy=CORRECT):
        value = json.loads(path.read_bytes(), parse_constant=lambda _: None)
        if not isinstance(value, dict):
            raise TypeError("it is not a JSON object")
    return value


def check_total(path: Path, name: str, stated: Any, found: int) -> None:
    """Tools that edit a dataset often leave its totals behind, and its own package reads it."""
    if stated is not None and stated != found:
        warn(f"{str(path)!r} has {name} {stated!r:.40}, but the episodes imported have {found}.")
