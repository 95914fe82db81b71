"""Walking nests. A step's are mappings and tuples; parameters may be any pytree."""

import copy
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

Key: TypeAlias = str | int
Path: TypeAlias = tuple[Key, ...]
Tree: TypeAlias = "int | dict[Key, Tree] | tuple[Tree, ...]"  # a nest of numbers, as of fields


class Node(NamedTuple):
    keys: Sequence[Any]
    children: Sequence[Any]
    rebuild: Callable[[list[Any]], Any]


Opener: TypeAlias = Callable[[Any], Node | None]  # gives None for a leaf


def open_plain(nest: Any) -> Node | None:
    """Mappings, which are rebuilt as dicts, and tuples."""
    if isinstance(nest, tuple):
        return Node(range(len(nest)), nest, tuple)
    if isinstance(nest, Mapping):
        return Node(list(nest), list(nest.values()), lambda new: dict(zip(nest, new, strict=True)))
    return None


def open_pytree(nest: Any) -> Node | None:
    """Lists too, and whatever else JAX knows. Each is rebuilt in its own class."""
    if isinstance(nest, np.ndarray):
        return None
    if isinstance(nest, list | tuple):
        return Node(range(len(nest)), nest, getattr(type(nest), "_make", type(nest)))
    trees = getattr(sys.modules.get("jax"), "tree_util", None)
    if trees and not isinstance(nest, dict) and not trees.all_leaves([nest]):
        found, structure = trees.tree_flatten_with_path(nest, lambda child: child is not nest)
        keys = [_plain_key(_key_of(path[0])) for path, _ in found]
        return Node(keys, [child for _, child in found], structure.unflatten)
    if isinstance(nest, Mapping):
        keys = [_plain_key(key) for key in nest]
        return Node(keys, list(nest.values()), lambda new: _like(nest, new))
    return None


def _key_of(entry: Any) -> Any:
    """JAX has one kind of entry for dicts, one for sequences and one for attributes."""
    return next((getattr(entry, a) for a in ("key", "idx", "name") if hasattr(entry, a)), entry)


def _plain_key(key: Any) -> Key:
    return key if type(key) is int else str(key)


def _like(mapping: Mapping[Any, Any], children: list[Any]) -> dict[Any, Any]:
    made = copy.copy(mapping) if isinstance(mapping, dict) else {}
    made.update(zip(mapping, children, strict=True))
    return made


def children(nest: Any, opener: Opener = open_plain) -> list[tuple[Any, Any]]:
    """Each key with its part. A leaf has none."""
    node = opener(nest)
    return list(zip(node.keys, node.children, strict=True)) if node else []


def walk(nest: Any, path: Path = (), opener: Opener = open_plain) -> Iterator[tuple[Path, Any]]:
    """Each leaf with its path, which starts with `path`. As in JAX, None is no leaf."""
    if node := opener(nest):
        for key, child in zip(node.keys, node.children, strict=True):
            yield from walk(child, (*path, key), opener)
    elif nest is not None:
        yield path, nest


def leaves(nest: Any) -> list[Any]:
    return [leaf for _, leaf in walk(nest)]


def mapped(function: Callable[..., Any], nest: Any, *others: Any) -> Any:
    """A nest like this one, of `function(leaf, ...)` with the same part of each of `others`."""
    node = open_plain(nest)
    if node is None:
        return None if nest is None else function(nest, *others)
    pairs = zip(node.keys, node.children, strict=True)
    return node.rebuild([mapped(function, part, *(o[key] for o in others)) for key, part in pairs])


def build(tree: "Tree | None", items: Sequence[Any] | Mapping[int, Any]) -> Any:
    """The tree with each leaf replaced by its item: a quick mapped(), for each batch and step."""
    if isinstance(tree, int):
        return items[tree]
    if isinstance(tree, dict):
        return {key: build(child, items) for key, child in tree.items()}
    return tree and tuple([build(child, items) for child in tree])


def take(batch: Any, rows: Any) -> Any:
    """The same rows of each array. Gymnasium's batch of text is a tuple."""
    if isinstance(batch, tuple) and batch and isinstance(batch[0], str):
        batch = np.array(batch, object)
    if node := open_plain(batch):
        return node.rebuild([take(part, rows) for part in node.children])
    return None if batch is None else batch[rows]


def pruned(function: Callable[[Path, Any], Any], nest: Any, path: Path = ()) -> Any:
    """A nest of `function(path, leaf)`. What becomes None or empty is left out of a dict.

    In a tuple it is None, so that the other parts keep their numbers.
    """
    if open_plain(nest) is None:
        return function(path, nest)
    parts = {key: pruned(function, part, (*path, key)) for key, part in children(nest)}
    kept = {key: part for key, part in parts.items() if part is not None}
    return (tuple(parts.values()) if isinstance(nest, tuple) else kept) if kept else None


def replaced(nest: Any, path: Path, new: Mapping[Path, Any]) -> Any:
    """A pytree like this one, with `new` leaves. The parts that have none are the same objects."""
    node = None if path in new else open_pytree(nest)
    if node is None:
        return new.get(path, nest)
    pairs = zip(node.keys, node.children, strict=True)
    parts = [replaced(child, (*path, key), new) for key, child in pairs]
    same = all(a is b for a, b in zip(parts, node.children, strict=True))
    return nest if same else node.rebuild(parts)


def grown(found: Mapping[Path, Any]) -> Any:
    """Dicts and lists that hold these leaves."""
    if () in found:
        return found[()]
    below: dict[Key, dict[Path, Any]] = {}
    for (key, *rest), leaf in found.items():
        below.setdefault(key, {})[tuple(rest)] = leaf
    nest = {key: grown(part) for key, part in below.items()}
    return list(nest.values()) if nest and list(nest) == list(range(len(nest))) else nest


def find(tree: Tree, key: Any) -> "Tree | None":
    """The subtree at one key, or at a dotted path of keys."""
    text = str(key)
    parts: list[tuple[Key, Tree]] = children(tree)
    for matches in (lambda own: own == key, lambda own: str(own) == text):
        for own, child in parts:
            if matches(own):
                return child
    for own, child in parts:
        if text.startswith(f"{own}."):
            found = find(child, text.removeprefix(f"{own}."))
            if found is not None:
                return found
    return None


def dotted(path: Sequence[Any]) -> str:
    return ".".join(map(str, path))
