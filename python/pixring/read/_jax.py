"""The makers of JAX arrays. It is imported only for a `device=` of JAX's."""

import errno
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .. import _core
from ..values._convert import AnyArray
from ..values._nests import dotted
from ._arrays import Fill, Maker, Spec

_ALIGNMENT = 256  # of each field in a GPU's scratch
_ADOPTED_BYTES = 256 << 10  # less is copied sooner than JAX takes an array over
_SCRATCHES = 2  # so that the next batch is expanded while JAX still has to copy the last

# Under a user's jax.disable_jit(), a function that is meant to copy would return its argument.
_always_compiled = jax.disable_jit(False)


def _narrowed(array: AnyArray, path: Any) -> AnyArray:
    """In the dtype that JAX would give it. JAX itself lets a value overflow unasked."""
    dtype = jax.dtypes.canonicalize_dtype(array.dtype)
    if dtype == array.dtype:
        return array
    if array.dtype.kind == "f":
        with np.errstate(over="ignore"):
            narrow = array.astype(dtype)
        lost = np.isinf(narrow) != np.isinf(array)
    else:
        narrow = array.astype(dtype)
        lost = narrow != array
    if np.count_nonzero(lost):
        raise OverflowError(
            f"{dotted(path)} holds {array[lost][0]}, and JAX makes it {dtype} while 64-bit types "
            "are off. Call jax.config.update('jax_enable_x64', True), or leave it out with "
            "fields=[...]. No batch was lost."
        )
    return narrow


class _Plan:
    """The specs of one loader's arrays, and what a maker keeps for as long as their shapes stay."""

    def __init__(self, specs: Sequence[Spec], paths: Sequence[Any]) -> None:
        self.specs, self.paths = specs, paths
        self.batches = 0
        self.scratches: list[_Scratch] = []


class _Jax(Maker):
    def __init__(self, place: Any) -> None:
        self._place = place
        self.name = f"JAX arrays on {place}"
        sharding = jax.device_put(np.int32(0), place).sharding  # its class differs by version
        self._copy = _always_compiled(jax.jit(lambda arrays: arrays, out_shardings=sharding))

    def plan(self, specs: list[Spec], paths: Sequence[Any]) -> _Plan:
        return _Plan(specs, paths)

    def misfit(self, array: Any, shape: tuple[int, ...], dtype: str) -> str:
        return f"cannot be refilled: this loader gives {self.name}, which never change"

    def _put(self, plan: _Plan, arrays: dict[int, AnyArray]) -> dict[int, Any]:
        """One compiled call is several times faster, but only worth it for shapes that repeat."""
        plan.batches += 1
        put = self._copy(arrays) if plan.batches > 2 else jax.device_put(arrays, self._place)
        return dict(put)


class JaxCpu(_Jax):
    """Large arrays are pooled pages, which meet XLA's alignment, so JAX takes them with no copy.

    JAX holds them until its queued work is done, and only then do they return to their pool.
    """

    def make(self, plan: _Plan, fill: Fill, sources: Sequence[int] = ()) -> list[Any]:
        large, small = {}, {}
        for place, array in enumerate(super().make(plan.specs, fill, sources)):
            narrow = _narrowed(array, plan.paths[place]) if array.itemsize == 8 else array
            if narrow is array and array.nbytes >= _ADOPTED_BYTES:
                large[place] = self._adopt(array)
            else:
                small[place] = narrow
        arrays = large | self._put(plan, small)
        return [arrays[place] for place in range(len(arrays))]

    def _adopt(self, array: AnyArray) -> Any:
        if array.dtype == jnp.bfloat16:  # NumPy cannot export it by DLPack
            return jax.device_put(array, self._place, may_alias=True)
        return jax.dlpack.from_dlpack(array, device=self._place)


class _Slot(NamedTuple):
    """Where a field lies in a scratch's bytes."""

    place: int
    start: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def stop(self) -> int:
        return self.start + math.prod(self.shape) * self.dtype.itemsize


class _Area:
    """Bytes from JAX's allocator, which has reserved most of the GPU's memory."""

    def __init__(self, fields: dict[int, Spec], place: Any) -> None:
        slots, size = [], 0
        for number, (shape, dtype) in fields.items():
            slots.append(_Slot(number, size, shape, dtype))
            size = slots[-1].stop + -slots[-1].stop % _ALIGNMENT
        self.slots = tuple(slots)
        self.memory: Any = jnp.zeros(max(size, 1), jnp.uint8, device=place).block_until_ready()

    def pointers(self) -> dict[int, int]:
        address = self.memory.unsafe_buffer_pointer()
        return {slot.place: address + slot.start for slot in self.slots}


class _Scratch:
    """Where one batch is expanded. Fields of 64 bits lie apart, as the host reads them."""

    def __init__(self, specs: Sequence[Spec], place: Any) -> None:
        wide = {number: spec for number, spec in enumerate(specs) if spec[1].itemsize == 8}
        rest = {number: spec for number, spec in enumerate(specs) if number not in wide}
        self.wide, self.rest = _Area(wide, place), _Area(rest, place)
        found = self.wide.pointers() | self.rest.pointers()
        self.pointers = [found[number] for number in range(len(specs))]
        self.in_use_until = self.rest.memory  # is ready


class _Producer:
    """An area's side of DLPack. The consumer names a stream, and `write` queues its work there."""

    def __init__(self, area: _Area, write: Callable[[Any], None]) -> None:
        self._memory, self._write = area.memory, write

    def __dlpack_device__(self) -> Any:
        return self._memory.__dlpack_device__()

    def __dlpack__(self, stream: Any = None, **options: Any) -> Any:
        self._write(stream)
        return self._memory.__dlpack__(**options)


@_always_compiled
@functools.partial(jax.jit, static_argnums=1)
def _split(data: Any, slots: tuple[_Slot, ...]) -> tuple[dict[int, Any], Any]:
    """Each field as an array of its own, and one more that is ready once they all are."""
    fields = {}
    for slot in slots:
        part = data[slot.start : slot.stop]
        typed = part != 0 if slot.dtype == np.bool_ else part.view(slot.dtype)
        fields[slot.place] = typed.reshape(slot.shape)
    return fields, data[0]


class JaxGpu(_Jax):
    """Batches are expanded into a scratch, which JAX takes by DLPack and copies from.

    JAX calls a DLPack deleter when the last use of an array is queued, not when it is done. So the
    user's arrays cannot be the scratch: nothing would say when it is safe to write there again.
    """

    def __init__(self, place: Any) -> None:
        super().__init__(place)
        self.device = place.local_hardware_id

    def spec(self, shape: tuple[int, ...], dtype: str, size: int, pool: _core.Pool) -> Spec:
        return shape, jnp.dtype(dtype)

    def check(self) -> None:
        try:
            self._place.get_stream_for_external_ready_events()
        except RuntimeError as error:
            raise OSError(
                errno.ENODEV,
                f"this JAX names no stream for DLPack on {self._place} ({error}). Pass "
                "device=jax.devices('cpu')[0], and move each batch with jax.device_put().",
            ) from error

    def make(self, plan: _Plan, fill: Fill, sources: Sequence[int] = ()) -> list[Any]:
        scratch = self._idle_scratch(plan)
        producer = _Producer(scratch.rest, functools.partial(fill, scratch.pointers))
        scratch.in_use_until = data = self.consume(producer)
        arrays, scratch.in_use_until = _split(data, scratch.rest.slots)
        if scratch.wide.slots:
            data.block_until_ready()  # the expansion only, and none of the work that JAX has queued
            arrays |= self._put(plan, self._read_wide(plan, scratch.wide, sources))
        return [arrays[place] for place in range(len(arrays))]

    def consume(self, producer: _Producer) -> Any:
        """JAX records an event on the stream that it named, and all its uses wait for that."""
        return jax.dlpack.from_dlpack(producer)

    def _idle_scratch(self, plan: _Plan) -> _Scratch:
        if len(plan.scratches) < _SCRATCHES:
            plan.scratches.insert(0, _Scratch(plan.specs, self._place))
        plan.scratches = [*plan.scratches[1:], plan.scratches[0]]
        plan.scratches[-1].in_use_until.block_until_ready()
        return plan.scratches[-1]

    def _read_wide(self, plan: _Plan, area: _Area, sources: Sequence[int]) -> dict[int, AnyArray]:
        # Through a new array, as JAX keeps the host's copy of each one that it has read.
        data = np.array(self.consume(_Producer(area, lambda _: None)))
        fields = {
            s.place: data[s.start : s.stop].view(s.dtype).reshape(s.shape) for s in area.slots
        }
        if sources:
            self.number_rows(fields[len(plan.specs) - 1], sources)
        return {place: _narrowed(array, plan.paths[place]) for place, array in fields.items()}


@functools.cache
def maker_for(device: Any) -> Maker:
    if device.process_index != device.client.process_index():
        raise ValueError(f"{device} belongs to another process. Pass one of jax.local_devices().")
    if device.platform == "cpu":
        return JaxCpu(device)
    if device.platform == "gpu" and "cuda" in device.client.platform_version.lower():
        return JaxGpu(device)
    raise ValueError(
        f"batches cannot be made on {device}, which is neither a CPU nor a CUDA GPU. Pass "
        "device=jax.devices('cpu')[0], and move each batch with jax.device_put()."
    )
