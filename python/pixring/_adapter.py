"""What the adapters share: a library that is missing or too old says what to install."""

import contextlib
import functools
import importlib.metadata
import re
from collections.abc import Iterator

_GYMNASIUM = {"gymnasium": "1.1"}
_TORCH = {"torch": "2.3"}
_AV = {"av": "15"}

# By extra, as pyproject.toml declares them. A test holds the two together.
OLDEST = {
    "torch": _TORCH,
    "jax": {"jax": "0.8"},
    "gymnasium": _GYMNASIUM,
    "atari": _GYMNASIUM | {"ale-py": "0.10", "opencv-python-headless": "4.10.0.84"},
    "sb3": {"stable-baselines3": "2.7"},
    "torchrl": {"torchrl": "0.13.1"},
    "ray": {"ray": "2.30"},
    "minari": _GYMNASIUM | {"minari": "0.5.4", "pillow": "10"},
    "lerobot": _AV | {"pyarrow": "16", "pillow": "10"},
    "lerobot-train": {"lerobot": "0.7.1"},
    "video": _AV,
    "resize": {"pillow": "10"},
}


def _release(version: str) -> list[int]:
    """2.3.0a0+git1 counts as 2.3.0. A build from source that has no version gives nothing."""
    numbers = re.match(r"\d+(\.\d+)*", version)
    return [int(each) for each in numbers[0].split(".")] if numbers else []


@functools.cache
def _too_old(extra: str) -> str | None:
    for package, oldest in OLDEST[extra].items():
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found = importlib.metadata.version(package)
            if any(_release(found)) and _release(found) < _release(oldest):
                return f"{package} {oldest} or newer, and this is {found}"
    return None


@contextlib.contextmanager
def needs(extra: str, user: str | None = None) -> Iterator[None]:
    """Around the imports of an extra's libraries. `user` is what needs them, if not its module."""
    user, remedy = user or f"pixring.{extra}", f"Run: pip install 'pixring[{extra}]'"
    if wanted := _too_old(extra):
        raise ImportError(f"{user} needs {wanted}. {remedy}")
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{user} needs {error.name}. {remedy}", name=error.name
        ) from error
