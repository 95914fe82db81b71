"""LeRobot's depth maps, in the millimetres that LeRobotDataset gives."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from .. import _options
from ..values._convert import AnyArray

_CODES = 4096  # a depth video has 12 bits
_MILLIMETRES = {"m": 1000, "mm": 1}
_DEFAULTS = {"depth_min": 0.01, "depth_max": 10.0, "shift": 3.5, "use_log": True}


class Depth(NamedTuple):
    scale: int  # from the unit that was recorded, which images and statistics are in
    by_code: AnyArray  # for a video

    @classmethod
    def of(cls, key: str, feature: Mapping[str, Any]) -> Self | None:
        """From a feature of info.json, which has had three ways to mark one."""
        info, older = (feature.get(name) or {} for name in ("info", "video_info"))
        flags = info.get("is_depth_map"), *(i.get("video.is_depth_map") for i in (info, older))
        if not any(flags):
            return None
        unit = _options.choice(f"{key}'s depth_unit", info.get("depth_unit") or "mm", _MILLIMETRES)
        given = {name: info.get(f"video.{name}") for name in _DEFAULTS}
        settings: dict[str, Any] = _DEFAULTS | {k: v for k, v in given.items() if v is not None}
        try:
            return cls(_MILLIMETRES[unit], _millimetres(**settings))
        except (TypeError, ValueError):
            raise ValueError(f"{key!r} has no range of depths: {settings!r:.200}") from None

    def of_image(self, picture: AnyArray) -> AnyArray:
        return picture if self.scale == 1 else picture.astype(np.float32) * np.float32(self.scale)


def _millimetres(depth_min: float, depth_max: float, shift: float, use_log: bool) -> AnyArray:
    """Codes are evenly spaced in metres, or in log(metres + shift). LeRobot works in float32."""
    low, high = depth_min, depth_max
    if _options.flag("use_log", use_log):
        low, high = math.log(low + shift), math.log(high + shift)
    metres = np.arange(_CODES, dtype=np.float32) * np.float32((high - low) / (_CODES - 1))
    metres += np.float32(low)
    if use_log:
        metres = np.exp(metres, dtype=np.float64).astype(np.float32) - np.float32(shift)
    millimetres: AnyArray = np.rint(metres.clip(depth_min, depth_max) * np.float32(1000))
    return millimetres.clip(0, 65535).astype(np.uint16)
