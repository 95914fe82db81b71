"""A STORED FORMAT: what pixring 0.1 and 0.2 saved, and how it becomes what is saved today.

Their pickles name private modules and classes, and hold those classes' attributes. So every name
and key here is fixed for good, and tests/golden has saves that need each one.
"""

import json
import math
import sys
import warnings
from collections.abc import Mapping
from types import ModuleType
from typing import Any, TypeAlias

from .buffers import _saved, _stacking
from .values import _spaces

State: TypeAlias = dict[str, Any]


class _Attributes:
    """Takes an object's attributes, or stands for a function that is no longer called."""


class _Tuple(tuple[Any, ...]):
    def __new__(cls, *parts: Any) -> Any:
        return parts


class _Bfloat16:
    def __new__(cls, _name: str) -> Any:
        return _spaces.numpy_dtype("bfloat16")


def _provide(modules: dict[str, dict[str, Any]]) -> None:
    """Where a name is still in use, its class takes the attributes just as well."""
    for path, names in modules.items():
        module = sys.modules.setdefault(f"pixring.{path}", ModuleType(f"pixring.{path}"))
        for name, value in names.items():
            vars(module).setdefault(name, value)


def provide_names() -> None:
    _provide(
        {
            "_bfloat16": {"Dtype": _Bfloat16},
            "_spaces": {"Bounds": _spaces.Bounds},
            "_store": {"Store": _Attributes, "_Spool": _saved.Spool},
        }
    )


def provide_sb3_names() -> None:
    provide_names()
    _provide(
        {
            "sb3": {"_open_writer": _Attributes},
            "sb3._buffer": {"_open_writer": _Attributes},
            "sb3._episodes": {"Episodes": _Attributes},
        }
    )


def provide_torchrl_names(identity: Any, **parts: Any) -> None:
    def update_priority(_theirs: Any, ours: Any, *arguments: Any, **options: Any) -> None:
        ours.update_priority(*arguments, **options)

    provide_names()
    _provide(
        {
            "torchrl._buffer": {"_as_it_is": identity},
            "torchrl._given": {
                "_update_priority": update_priority,
                "_attach_unless_claimed": parts["RingStorage"].attach,  # TorchRL's own
            },
            "torchrl._lanes": {"Lanes": _Attributes},
            "torchrl._layout": {"Layout": _Attributes, "_Leaf": _Tuple},
            "torchrl._slices": dict.fromkeys(
                ("_sample", "_mark_update", "_sampleable_count"), _Attributes
            ),
            "torchrl._storage": parts,
        }
    )


def _served(options: State) -> State:
    """A level was ignored without zstd, and is now refused."""
    codec = options["codec"]
    has_zstd = "zstd" in (codec.values() if isinstance(codec, Mapping) else [codec])
    return options if has_zstd else options | {"level": 1}


def _read_options(options: State, layout: Any) -> State:
    """They were ignored with no image, and changed every image even if one might be none."""
    images = _stacking.images(vars(layout)["observation"]) if layout else [None]
    if not images:
        return {"image_dtype": None, "channels_first": False, "shift": 0}
    named = [name for name in ("image_dtype", "shift") if options[name] and len(images) > 1]
    return options | {name: {"obs": options[name]} for name in named}


# Each of these takes a pickle's state of any version, and gives today's.


def sb3_buffer(state: State) -> State:
    if _saved.KEY in state:
        return state
    store = vars(state["_store"])
    saved = {
        "options": _served(store["options"])
        | {"directory": store["directory"], "mutable": ["reward"]},
        "snapshot": store["snapshot"],
        "left_at": state.get("_left_at"),
        "not_done": state.get("_not_done"),
    }
    if "_episodes" in state:
        saved |= {"episodes": vars(state["_episodes"]), "infos": state["_infos"]}
        saved["cut"] = state["_cut"]
    if not state.get("_has_gamma") and state["n_steps"] == 1:
        state["gamma"] = None
    elif not state.get("_has_gamma", state["gamma"] != 0.99):
        warnings.warn(
            f"this buffer was saved with n_steps={state['n_steps']} and the default gamma, so it "
            "discounts by 0.99. If the algorithm's gamma is another, set buffer.gamma to it.",
            stacklevel=3,
        )
    own = ("_store", "_parts", "_action", "_is_dict", "_has_gamma", "_left_at", "_not_done")
    return _saved.packed(state, (*own, "_episodes", "_infos", "_cut"), **saved)


def torchrl_storage(state: State) -> State:
    if _saved.KEY in state:
        return state
    layout, store = state.pop("_layout"), state.pop("store")
    device = state.pop("sample_device") if "sample_device" in state else state.pop("device")
    saved = {
        "layout": layout and [list(vars(layout)[name].items()) for name in ("_leaves", "_nodes")],
        "origin": state.pop("_origin"),
        "max_size": state["max_size"],
        "rows": state.pop("rows", 0),
        "flattened": False,
        "snapshot": store and vars(store)["snapshot"],
        "device": device,
        "ignored": state.pop("_ignored"),
        "options": _served({"max_error": 0} | state.pop("_ring_options")),
        "read_options": _read_options(state.pop("_read_options"), layout),
        "shape_is_len": state.pop("shape_is_len", False),
        "sliced": state.pop("is_sliced", False),
    }
    return _saved.packed(state, ("_pid", "outline"), **saved)


def torchrl_writer(state: State) -> State:
    if _saved.KEY in state:
        return state
    most_axes = state.pop("_most_axes", math.inf if state.pop("_flattens", True) else 1)
    return _saved.packed(state, (), most_axes=most_axes)


def torchrl_sampler(state: State) -> State:
    if _saved.KEY in state:
        return state
    saved = {name: state.pop(f"_{name}", None) for name in ("settings", "extra_eps", "largest")}
    return _saved.packed(state, ("_loader", "_made_for"), **saved)


# The same for a state_dict() or the JSON of dumps().


def torchrl_storage_state(state: State) -> State:
    if "format" in state or "layout" not in state:
        return state
    layout = state["layout"] and json.loads(state["layout"])
    return {"rows": 0, "flattened": False} | state | {"layout": layout}


def torchrl_sampler_state(state: State, extra_eps: float) -> State:
    return {"extra_eps": extra_eps, "largest": None} | state
