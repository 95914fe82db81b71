"""lerobot-train --dataset.discover_packages_path=pixring.lerobot.plugin ...

LeRobot imports the package that such an argument names, and this one makes its trainer use
pixring's dataset. PIXRING_LEROBOT may hold that class's options, as a JSON object.
"""

import functools
import json
import os
from typing import Any, NoReturn

from lerobot.datasets import factory

from .. import LeRobotDataset
from .._dataset import OPTIONS


def _options() -> dict[str, Any]:
    text = os.environ.get("PIXRING_LEROBOT") or "{}"
    try:
        options = json.loads(text)
    except ValueError:
        options = None
    if not isinstance(options, dict) or options.keys() - {"cache", *OPTIONS}:
        raise ValueError(
            f"PIXRING_LEROBOT is {text!r:.200}. Give a JSON object in single quotes, such as "
            f"""'{{"resize": [224, 224]}}', with any of cache, {", ".join(OPTIONS)}."""
        )
    return options


def _refuse_streaming(*_: object, **__: object) -> NoReturn:
    raise ValueError("pixring caches a dataset that is on disk. Leave out --dataset.streaming.")


factory.LeRobotDataset = functools.partial(LeRobotDataset, **_options())
factory.StreamingLeRobotDataset = _refuse_streaming
