"""From a `device=` to its array maker."""

import functools
import sys
from typing import Any

from .. import _adapter
from ._arrays import Maker, TorchCpu, TorchGpu, import_torch

_torch_cpu, _torch_gpu = functools.cache(TorchCpu), functools.cache(TorchGpu)


def maker_for(value: Any) -> Maker:
    """The maker for a `device=` other than None. A device always gets the same one."""
    jax = sys.modules.get("jax")
    if isinstance(value, getattr(jax, "Device", ())):
        with _adapter.needs("jax", "device="):
            from . import _jax

        return _jax.maker_for(value)
    if isinstance(value, getattr(getattr(jax, "sharding", None), "Sharding", ())):
        raise ValueError(
            "device must be one JAX device, not a sharding. Pass jax.devices()[0], and shard "
            "each batch with jax.device_put(batch, sharding)."
        )
    torch = import_torch("device=")
    try:
        device = torch.device(value)
    except (RuntimeError, TypeError, ValueError):
        device = None
    if device is None or device.type not in ("cpu", "cuda"):
        raise ValueError(
            "device must be None, 'cpu', 'cuda', 'cuda:N', such a torch.device or a JAX device, "
            f"not {value!r}."
        )
    if device.type == "cpu":
        return _torch_cpu()
    index = device.index
    # torch keeps the number in 8 bits, and would take "cuda:256" for "cuda:0".
    number = value.partition(":")[2] if isinstance(value, str) else str(value)
    if number.isdecimal() and int(number) != index:
        raise ValueError(
            f"device={value!r} is past the GPUs that torch can number. Use a lower one."
        )
    if index is None:
        index = torch.cuda.current_device() if torch.cuda.is_initialized() else 0
    return _torch_gpu(index)
