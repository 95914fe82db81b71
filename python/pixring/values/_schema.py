"""Between nested spaces and the library's flat list of fields.

A tree has the nesting of a space, with a field's number at each leaf. The trees are stored with
the ring as JSON, so that every process sees the nesting that its creator gave.
"""

import functools
import itertools
import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from .. import _core, _options
from .._errors import Corrupt
from . import _notes
from ._nests import Key, Tree, build, children, find, leaves
from ._spaces import Array, Bounds, Characters, Text, as_field, numpy_dtype

MAX_DEPTH = 16
_ROLES = ("obs", "action", "extra")  # in the order of the stored trees
_IMAGE = {None: "auto", True: "yes", False: "no"}
_MARK = '{"pixring.python":1,'

_PARAMETERS = {"self", "actions", "rewards", "info", "priority"}
_BATCH_METHODS = {"keys", "items", "reply"}
# An extra may have the name of a part that only an option adds.
_ADDED_PARTS = ("future", "future_steps", "padded", "prev_action", "prev_reward")
_PLAIN_PARTS = [part for part in _core.PARTS if part not in _ADDED_PARTS]
RESERVED = frozenset({*_PLAIN_PARTS, *_PARAMETERS, *_BATCH_METHODS})


class Field(NamedTuple):
    """As the extension takes and gives it."""

    name: str
    role: str
    dtype: str
    shape: tuple[int, ...]
    image: str = "auto"
    frame_stack: int = 1
    stack_axis: int = 0
    has_codec: bool = False  # otherwise it gets the ring's
    codec: str = "raw"
    is_mutable: bool = False
    max_error: int = 0  # with 0 it gets the ring's
    quality: int = 0  # likewise

    @property
    def is_image(self) -> bool:
        return self.image == "yes"

    @property
    def is_text(self) -> bool:
        return self.dtype == "text"

    def form(self, *leading: int) -> tuple[tuple[int, ...], np.dtype[Any]]:
        """The shape and dtype of an array of its values, as they are stored."""
        if self.is_text:
            return leading, np.dtype(f"S{self.shape[0]}")
        return leading + self.shape, numpy_dtype(self.dtype)


class Schema:
    """A ring's fields and their nesting. It pickles, to make a ring like it elsewhere."""

    doubtful: tuple[int, ...] = ()  # the fields that were taken for images, and may be none

    def __init__(self, fields: Sequence[Field], metadata: str) -> None:
        self.fields = tuple(fields)
        self.metadata = metadata
        self.observation: Tree
        self.action: Tree
        self.extras: dict[Key, Tree]
        if metadata.startswith(_MARK):
            self._read_nesting()
            return
        obs, action, self.extras = (self._of_role(role) for role in _ROLES)
        self.observation, self.action = (
            next(iter(named.values())) if len(named) == 1 else named for named in (obs, action)
        )

    @classmethod
    def described(cls, fields: list[dict[str, Any]], metadata: str) -> Self:
        """From what the extension gives."""
        return cls([Field(**field) for field in fields], metadata)

    def describe(self) -> tuple[list[dict[str, Any]], str]:
        """As the extension takes it."""
        return [field._asdict() for field in self.fields], self.metadata

    def _of_role(self, role: str) -> dict[Key, Any]:
        return {field.name: i for i, field in enumerate(self.fields) if field.role == role}

    def _read_nesting(self) -> None:
        try:
            record = json.loads(self.metadata)
            observation, action, extras = map(_decode, record["trees"])
            self.doubtful = tuple(
                i for i in range(len(self.fields)) if i in record.get("doubtful", ())
            )
            if not isinstance(extras, dict) or any(map(_is_reserved, extras)):
                raise ValueError("bad extras")
            for role, tree in zip(_ROLES, (observation, action, extras), strict=True):
                if sorted(leaves(tree)) != list(self._of_role(role).values()):
                    raise ValueError("the nesting does not match the fields")
        except (ValueError, TypeError, KeyError, RecursionError) as error:
            raise Corrupt(
                f"the ring's record of its nesting is damaged ({error}). Make the ring again, or "
                "load an earlier snapshot."
            ) from None
        self.observation, self.action, self.extras = observation, action, extras

    @functools.cached_property
    def _arrays(self) -> list[Array]:
        arrays = [
            Text(each.shape[0]) if each.is_text else Array(each.shape, each.dtype, each.is_image)
            for each in self.fields
        ]
        return _notes.with_bounds(self._record, arrays)

    @property
    def _record(self) -> str:
        return self.metadata if self.metadata.startswith(_MARK) else "{}"

    def spaces(self, tree: Tree) -> Any:
        return build(tree, self._arrays)

    def user_metadata(self) -> dict[str, Any]:
        return _notes.user_metadata(self._record)

    def mutable(self) -> dict[str, Tree]:
        """The tree of each name that Ring.update() takes."""
        named = {str(name): tree for name, tree in self.extras.items()}
        for number in self._of_role("reward").values():
            named["reward"] = number
        return {
            name: tree
            for name, tree in named.items()
            if all(self.fields[number].is_mutable for number in leaves(tree))
        }

    def zeros(self, tree: Tree, *leading: int) -> Any:
        """What a mutable extra that was left out stands for."""
        return build(tree, {i: np.zeros(*self.fields[i].form(*leading)) for i in leaves(tree)})

    def batch_trees(self) -> dict[str, tuple[str, Tree]]:
        """The part and the tree of each name that a batch can have. -1 is no schema field."""
        nests = dict.fromkeys(("obs", "next_obs", "last_obs"), self.observation)
        nests["action"] = self.action
        trees = {part: (part, nests.get(part, -1)) for part in _PLAIN_PARTS if part != "extras"}
        for key, tree in self.extras.items():
            trees.setdefault(str(key), ("extras", tree))
        trees.setdefault("prev_action", ("prev_action", self.action))
        trees.setdefault("prev_reward", ("prev_reward", -1))
        return trees

    def find_in_batch(self, option: str, name: Any) -> tuple[str, Tree]:
        """The part and the tree of a name in a batch, or of a dotted path into one."""
        trees = self.batch_trees()
        if isinstance(name, str) and name in trees:
            return trees[name]
        for own, (part, tree) in trees.items():
            found = find({own: tree}, str(name))
            if found is not None:
                return part, found
        raise ValueError(
            f"{option} names {name!r}, which batches of this ring do not have. Choose from "
            f"{', '.join(trees)}, or one part of a nest, as in 'obs.image'."
        )

    def assign(self, option: str, value: Any, tree: "Tree | None" = None) -> dict[int, Any]:
        """Spread an option over observation fields: by key if it is a dict, else over images."""
        if tree is None:
            tree = self.observation
        if isinstance(value, Mapping):
            assigned: dict[int, Any] = {}
            for key, item in value.items():
                found = find(tree, key)
                if found is None and tree is self.observation:
                    found = find({"obs": tree}, key)
                if found is None:
                    known = [own for own, _ in children(tree)]
                    remedy = f"Its keys are {known}" if known else "It has none, so give no dict"
                    raise ValueError(
                        f"{option} names {key!r}, which is not a key of the observation. {remedy}."
                    )
                assigned |= self.assign(option, item, found)
            return assigned
        if isinstance(tree, int):
            return {tree: value}
        images = [index for index in leaves(tree) if self.fields[index].is_image]
        if not images:
            raise ValueError(
                f"{option} applies to images, and there is none here. Name the fields, as in "
                f"{option}={{key: ...}}, or mark one with pixring.Array(..., image=True)."
            )
        return dict.fromkeys(images, value)

    def check_nesting(self, wanted: "Schema", ring_name: str) -> None:
        """The library compares fields; only Python can tell a tuple from a dict."""
        if not self.metadata.startswith(_MARK):
            return
        for name in ("observation", "action", "extras"):
            has, wants = getattr(self, name), getattr(wanted, name)
            if has != wants:
                raise ValueError(
                    f"the {name} of ring {ring_name!r} is {self.spaces(has)}, but "
                    f"{wanted.spaces(wants)} here. Give every process the same spaces and extras."
                )


def _is_reserved(name: Any) -> bool:
    return not isinstance(name, str) or not name or name.startswith("_") or name in RESERVED


def _encode(tree: Tree) -> Any:
    if isinstance(tree, dict):
        return {"dict": [[key, _encode(child)] for key, child in tree.items()]}
    return tree if isinstance(tree, int) else [_encode(child) for child in tree]


def _decode(node: Any, depth: int = 0) -> Tree:
    if type(node) is int:
        return node
    if depth >= MAX_DEPTH:
        raise ValueError("nested too deeply")
    if isinstance(node, list):
        return tuple(_decode(child, depth + 1) for child in node)
    tree = {key: _decode(child, depth + 1) for key, child in node["dict"]}
    if any(type(key) not in (str, int) for key in tree):
        raise ValueError("a key is neither text nor a number")
    return tree


class _Flattener:
    def __init__(self) -> None:
        self.fields: list[Field] = []
        self.bounds: list[Bounds | Characters | None] = []

    def add(self, space: Any, role: str, label: str, depth: int = 0) -> Tree:
        space = getattr(space, "spaces", space) if _is_nest_space(space) else space
        if not isinstance(space, Mapping | tuple):
            return self._add_array(as_field(space, label), role, label)
        if depth >= MAX_DEPTH:
            raise ValueError(f"{label} is nested past the limit of {MAX_DEPTH} levels. Flatten it.")
        if not space and depth:
            raise ValueError(f"{label} is empty. Leave it out.")
        prefix = f"{label}." if label else ""
        if isinstance(space, tuple):
            return tuple(
                self.add(child, role, f"{prefix}{i}", depth + 1) for i, child in enumerate(space)
            )
        named = {_plain_key(key, label): child for key, child in space.items()}
        # Fields are numbered in sorted order, so that the order of a dict's keys never matters.
        added = {
            key: self.add(named[key], role, f"{prefix}{key}", depth + 1)
            for key in sorted(named, key=lambda key: (isinstance(key, str), key))
        }
        return {key: added[key] for key in named}

    def make_mutable(self, names: Any, extras: Tree) -> None:
        if isinstance(names, str | bytes) or not np.iterable(names):
            raise TypeError(f"mutable must be a list of names, as in ['latent'], not {names!r}.")
        known = dict(children(extras))
        for name in names:
            if isinstance(name, str) and name == "reward" and name not in known:
                known[name] = self._add_array(Array((), "float32"), "reward", name)
            if not isinstance(name, str) or name not in known:
                raise ValueError(
                    f"mutable names {name!r}, but only 'reward' and the extras can be mutable. The "
                    f"extras are {[key for key, _ in children(extras)]}."
                )
            for number in leaves(known[name]):
                self.fields[number] = self.fields[number]._replace(is_mutable=True)

    def _add_array(self, array: Array, role: str, label: str) -> int:
        if len(self.fields) == _core.MAX_FIELDS:
            raise ValueError(
                f"{label} is past the limit of {_core.MAX_FIELDS} fields in a step. Merge some "
                "fields into one array."
            )
        # The name is for people and for C. The exact keys are in the metadata.
        printable = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in label)
        name = printable.encode()[: _core.MAX_FIELD_NAME - 8].decode(errors="ignore")
        while any(field.name == name for field in self.fields):
            name += f"#{len(self.fields)}"
        if isinstance(array, Text):
            self.fields.append(Field(name, role, "text", (array.max_bytes,)))
            self.bounds.append(array.characters)
        else:
            image = _IMAGE[array.image]
            self.fields.append(Field(name, role, array.dtype.name, array.shape, image))
            self.bounds.append(array.bounds)
        return len(self.fields) - 1


def _is_nest_space(space: Any) -> bool:
    return any(kind.__name__ in ("Dict", "Tuple") for kind in type(space).__mro__)


def _plain_key(key: Any, label: str) -> Key:
    if isinstance(key, str):
        return str.__str__(key)
    if isinstance(key, int | np.integer):
        return int(key)
    raise TypeError(f"{label or 'extras'} has the key {key!r}. Keys must be text or integers.")


def _stack(field: Field, frames: Any, axis: Any) -> Field:
    frames = _options.count("frame_stack", frames)
    axis = _options.count("stack_axis", axis, low=-_options.INT32_MAX)
    if frames == 1:
        return field
    if axis not in (0, -1, len(field.shape) - 1):
        raise ValueError(
            f"stack_axis={axis} is neither the first nor the last axis of {field.name}, whose "
            f"shape is {field.shape}. Use 0 or -1."
        )
    return field._replace(frame_stack=frames, stack_axis=-1 if axis else 0)


def _is_doubtful(given: Field, settled: Field) -> bool:
    """An image by its shape alone. Bytes pass for pictures, and so do channels of large squares."""
    square = len(given.shape) > 2 and any(a == b >= 32 for a, b in itertools.pairwise(given.shape))
    return settled.is_image and not (given.is_image or square or given.dtype == "uint8")


def from_spaces(
    observation_space: Any,
    action_space: Any,
    extras: Any = None,
    frame_stack: Any = 1,
    stack_axis: Any = 0,
    *,
    metadata: Any = None,
    mutable: Any = None,
) -> Schema:
    extras = {} if extras is None else extras
    if not isinstance(extras, Mapping):
        raise TypeError(f"extras must be a dict such as {{'logp': Array(...)}}, not {extras!r}.")
    for name in filter(_is_reserved, extras):
        raise ValueError(
            f"an extra cannot be named {name!r}. Choose text that does not start with an "
            f"underscore and is none of {', '.join(sorted(RESERVED))}."
        )
    flattener = _Flattener()
    trees = [
        flattener.add(observation_space, "obs", "obs"),
        flattener.add(action_space, "action", "action"),
        flattener.add(extras, "extra", ""),
    ]
    flattener.make_mutable(() if mutable is None else mutable, trees[-1])
    settled = [Field(**each) for each in _core.settle([f._asdict() for f in flattener.fields])[0]]
    doubtful = [i for i, given in enumerate(flattener.fields) if _is_doubtful(given, settled[i])]
    noted = f',"doubtful":{doubtful}' if doubtful else ""
    record = _MARK + f'"trees":{json.dumps([_encode(tree) for tree in trees])}{noted}}}'
    metadata = _notes.add(record, metadata, flattener.bounds)
    plain = Schema(settled, metadata)

    stacked = isinstance(frame_stack, Mapping) or _options.count("frame_stack", frame_stack) > 1
    stacks = plain.assign("frame_stack", frame_stack) if stacked else {}
    if isinstance(stack_axis, Mapping):
        axes = plain.assign("stack_axis", stack_axis)
    else:
        axes = dict.fromkeys(stacks, _options.count("stack_axis", stack_axis, -_options.INT32_MAX))
    fields = list(plain.fields)
    for index in stacks.keys() | axes.keys():
        fields[index] = _stack(fields[index], stacks.get(index, 1), axes.get(index, 0))
    return Schema(fields, metadata)
