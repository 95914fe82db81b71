"""Where the lerobot package keeps the dataset that an id names."""

import os
import re
from pathlib import Path

from .. import _options
from ._paths import as_path

INFO = "meta/info.json"


def home() -> Path:
    cache = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    hub = os.environ.get("HF_HOME") or f"{cache}/huggingface"
    return as_path("HF_LEROBOT_HOME", os.environ.get("HF_LEROBOT_HOME") or f"{hub}/lerobot")


def find(name: str, dataset: _options.Path) -> Path:
    """The folder that this names, unless it has no dataset and an id of that name has one."""
    folder, text = as_path(name, dataset), os.fsdecode(dataset).rstrip("/")
    places = [folder]
    if re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", text):
        places.append(home() / text)
        # A download is a snapshot, which the tag of its format points to.
        downloaded = home() / "hub" / f"datasets--{text.replace('/', '--')}"
        for tag in [
            *sorted(downloaded.glob("refs/v[23].*"), reverse=True),
            downloaded / "refs/main",
        ]:
            if tag.is_file():
                places.append(downloaded / "snapshots" / tag.read_text().strip())
    return next((place for place in places if (place / INFO).exists()), folder)
