"""Brings a call's CUDA tensors to the host together. One at a time, each would wait for the GPU."""

import sys
from collections.abc import Collection, Mapping
from typing import Any

from ..values._convert import is_tensor
from ._infos import FINAL_KEYS


def may_use_cuda() -> bool:
    """Without importing torch, which another thread may also be halfway through."""
    cuda = sys.modules.get("torch.cuda")
    return cuda is not None and getattr(cuda, "is_initialized", bool)()


class Pinned:
    """Each tensor of a call gets the pinned memory that the same one had in the last call."""

    def __init__(self, extras: Collection[Any]) -> None:
        named = {*extras, *FINAL_KEYS}
        self._info_keys = {*named, *(f"_{key}" for key in named)}
        self._buffers: list[Any] = []

    def on_host(self, values: tuple[Any, ...], info: Any = None) -> tuple[Any, ...]:
        """The values and then the info, valid until the next call. Of the info, only what a writer
        reads is copied."""
        devices: list[Any] = []  # of each tensor so far
        moved = *self._moved(values, devices), self._moved_info(info, devices)
        for device in set(devices):
            sys.modules["torch"].cuda.current_stream(device).synchronize()
        return moved

    def _moved_info(self, info: Any, devices: list[Any]) -> Any:
        if isinstance(info, list | tuple):
            return [self._moved_info(each, devices) for each in info]
        if not isinstance(info, Mapping):
            return info
        moved = {key: self._moved(info[key], devices) for key in info if key in self._info_keys}
        if "final_info" in info:
            moved["final_info"] = self._moved_info(info["final_info"], devices)
        return moved

    def _moved(self, value: Any, devices: list[Any]) -> Any:
        if isinstance(value, Mapping):
            return {key: self._moved(part, devices) for key, part in value.items()}
        if isinstance(value, tuple):
            return tuple(self._moved(part, devices) for part in value)
        if isinstance(value, list) and any(map(is_tensor, value)):
            return [self._moved(part, devices) for part in value]
        if not (is_tensor(value) and value.is_cuda):
            return value
        torch = sys.modules["torch"]
        if value.layout != torch.strided or value.is_nested or value.is_quantized:
            return value  # for the converter to refuse
        number = len(devices)
        devices.append(value.device)
        if number == len(self._buffers) or len(self._buffers[number]) < value.nbytes:
            # One made in inference mode could not be written outside it.
            with torch.inference_mode(False):
                room = torch.empty(value.nbytes, dtype=torch.uint8, device="cpu", pin_memory=True)
            self._buffers[number : number + 1] = [room]
        host = self._buffers[number][: value.nbytes].view(value.dtype).view(value.shape)
        return host.copy_(value.detach(), non_blocking=True)
