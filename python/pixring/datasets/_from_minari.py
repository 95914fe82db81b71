"""From a Minari dataset to a ring, with all that an export needs to give the dataset back."""

from collections.abc import Iterable, Mapping
from typing import Any, Unpack

import minari
import numpy as np

from .. import _options
from ..ring._ring import Ring
from ..values import _nests
from ..values._nests import Path, dotted
from ..values._spaces import DTYPES, Array, Text, as_field, text_like
from . import _signals
from ._choosing import Exclusions
from ._faults import cannot_hold, damaged
from ._filling import ImportOptions, check_metadata, check_options
from ._importer import Source, import_source
from ._minari import EXACT_REWARD, RING_NOTES, stored_name
from ._minari_folder import MINARI_FAILS, Folder, open_space
from ._pictures import Pictures

# An export works these out again.
_OF_THE_FILES = frozenset({
    "observation_space", "action_space", "total_episodes", "total_steps", "dataset_size",
    "data_format", "jpeg_encoding", "minari_version", RING_NOTES,
})  # fmt: skip
_REWARDS: Path = ("rewards",)
_EXACT: Path = (EXACT_REWARD,)
_FLAGS: list[Path] = [("terminations",), ("truncations",)]


@_signals.stoppable()
def from_minari(
    dataset: minari.MinariDataset | _options.Path,
    *,
    episodes: Iterable[int] | str | None = None,
    exclude: str | Iterable[str] = (),
    **options: Unpack[ImportOptions],
) -> Ring:
    """A ring with every step of a Minari dataset, given as an object, a local id or a folder.

    `episodes` chooses some by id, and `exclude` names parts to leave out, such as "infos" or
    "observations.mission". The other options are from_episodes's.

    The extra `infos` goes with `obs`, and `next_infos` with `next_obs`. The keys of
    `ring.metadata["episode_metadata"]` are the indices of the episodes' first steps, as text.
    """
    check_options(options, "episodes", "exclude")
    source = Folder(dataset, episodes)
    lengths, notes, has_statistics = source.survey()
    layout = _Layout(source, exclude)
    metadata = source.ring_metadata | {
        "minari": {key: item for key, item in source.metadata.items() if key not in _OF_THE_FILES},
        "minari_export": layout.for_export() | {"reward_statistics": has_statistics},
    }
    if "episode_metadata" not in layout.excluded:
        metadata["episode_metadata"] = notes
    check_metadata(metadata, ["episode_metadata"])
    stream = (
        (number, layout.episode(number, length))
        for number, length in zip(source.numbers, lengths, strict=True)
    )
    spaces = layout.arrange(layout.arrays, layout.arrays, layout.arrays)
    return import_source(Source([stream], spaces, metadata, sum(lengths)), options)


def _kept(nest: Any, path: Path, values: Mapping[Path, Any]) -> Any:
    """The nest with these values, less the leaves that have none. A tuple closes up."""
    if open_space(nest) is None:
        return values.get(path)
    parts = {k: _kept(part, (*path, k), values) for k, part in _nests.children(nest, open_space)}
    kept = {key: part for key, part in parts.items() if part is not None}
    return (kept if isinstance(nest, Mapping) else tuple(kept.values())) or None


class _Layout:
    """The fields of the ring, by the paths of the dataset's parts. Episode one sets them."""

    def __init__(self, source: Folder, exclude: str | Iterable[str]) -> None:
        self._source = source
        first = source.episode(source.numbers[0])
        rewards = np.asarray(first[_REWARDS])
        declared = dict(_nests.walk(source.spaces, (), open_space))
        infos = {path: value for path, value in first.items() if path[0] == "infos"}
        self._nests = source.spaces | {"infos": {}} | _nests.grown(dict.fromkeys(infos))
        parts = [*declared, *infos, _EXACT]
        # Later episodes may have infos that the first lacks.
        self.excluded = Exclusions(exclude, [*map(dotted, parts), "episode_metadata"], "infos")
        self._reward_dtype = rewards.dtype.name
        self._declared_dtypes: dict[str, str] = {}
        self.arrays: dict[Path, Array] = {}
        self.has_last: set[Path] = set()  # those with a row after the last step
        unfit = {}
        for path in parts:
            if dotted(path) in self.excluded:
                continue
            try:
                self._add(path, declared.get(path), first.get(path), len(rewards))
            except TypeError as error:
                unfit[dotted(path)] = str(error)
        if unfit:
            raise cannot_hold(unfit)

    def _add(self, path: Path, space: Any, value: Any, steps: int) -> None:
        value = np.asarray(None if isinstance(value, Pictures) else value)
        if path == _EXACT:
            array = Array((), "float64")
        elif space is not None:
            try:
                array = as_field(space, dotted(path))
            except (TypeError, ValueError):
                raise TypeError(f"which is a {type(space).__name__} space: {space!r:.60}") from None
            # Environments often give float64 where they declare float32, and Minari keeps that.
            if value.dtype.kind == array.dtype.kind == "f" and value.dtype > array.dtype:
                self._declared_dtypes[stored_name(path)] = array.dtype.name
                array = Array(array.shape, value.dtype, bounds=array.bounds)
        elif value.dtype.name not in DTYPES and not (value.ndim and text_like(value)):
            raise TypeError("which holds neither numbers nor text")
        elif value.shape[:1] not in ((steps,), (steps + 1,)) or 0 in value.shape[1:]:
            raise TypeError("which does not have a value for each step")
        else:
            array = text_like(value) or Array(value.shape[1:], value.dtype)
        self.arrays[path] = array
        if path[0] == "observations" or (path[0] == "infos" and len(value) > steps):
            self.has_last.add(path)

    def for_export(self) -> dict[str, Any]:
        return {"reward_dtype": self._reward_dtype, "declared_dtypes": self._declared_dtypes}

    def episode(self, number: int, length: int) -> dict[str, Any]:
        values = self._checked(self._source.episode(number), number, length)
        infos = {path: rows for path, rows in values.items() if path[0] == "infos"}
        earlier = {path: rows[:length] for path, rows in infos.items()}
        later = {path: rows[1:] for path, rows in infos.items()}
        reward, terminated, truncated = (values[path] for path in (_REWARDS, *_FLAGS))
        scalars = {"reward": reward, "terminated": terminated, "truncated": truncated}
        return self.arrange(values, earlier, later) | scalars

    def _checked(self, given: dict[Path, Any], number: int, length: int) -> dict[Path, Any]:
        """The episode's arrays, each in its field's dtype and with nothing lost."""
        given[_EXACT] = given[_REWARDS]
        arrays = {_REWARDS: Array((), "float64")} | dict.fromkeys(_FLAGS, Array((), "bool"))
        arrays |= self.arrays
        values = {}
        for path in {**arrays, **given}:
            if (name := dotted(path)) in self.excluded:
                continue
            if path in arrays and path in given:
                shape = (length + (path in self.has_last), *arrays[path].shape)
                values[path] = _exactly(given[path], shape, arrays[path])
            if values.get(path) is not None:
                continue
            if path[0] == "infos":
                raise cannot_hold({name: f"which differs in kind or presence in episode {number}"})
            problem = f"its {name} are not {length} steps that fit their space"
            is_needed = path in (_REWARDS, *_FLAGS)
            remedy = MINARI_FAILS if is_needed else f"Leave them out with exclude={name!r}"
            raise damaged(self._source.file(number), problem, remedy, number)
        return values

    def arrange(
        self, values: Mapping[Path, Any], earlier: Mapping[Path, Any], later: Mapping[Path, Any]
    ) -> dict[str, Any]:
        """The observation, action and extras, with the infos from before and after each step."""
        later = {path: later[path] for path in self.has_last & later.keys()}
        observation, action, infos, next_infos = (
            _kept(self._nests[part], (part,), source)
            for part, source in (
                ("observations", values), ("actions", values), ("infos", earlier), ("infos", later),
            )
        )  # fmt: skip
        extras = {"infos": infos or {}, "next_infos": next_infos or {}}
        # An export put a ring's own extras among the infos, with the step that they belong to.
        for name in self._source.ring_extras:
            extras["infos"].pop(name, None)
            extras[name] = extras["next_infos"].pop(name, {})
        extras[EXACT_REWARD] = values.get(_EXACT, {})
        return {
            "obs": {} if observation is None else observation,
            "action": {} if action is None else action,
            **{name: part for name, part in extras.items() if not isinstance(part, dict) or part},
        }


def _exactly(value: Any, shape: tuple[int, ...], space: Array) -> Any:
    """The value in this shape and dtype, or None if that would change it."""
    if isinstance(value, Pictures):
        return value if len(value) == shape[0] else None
    if isinstance(space, Text):  # the writer says if one does not fit
        return list(value) if text_like(value) and len(value) == shape[0] else None
    value, dtype = np.asarray(value), space.dtype
    if value.dtype.name not in DTYPES or value.squeeze().shape != tuple(n for n in shape if n != 1):
        return None
    if value.dtype == dtype:
        return value.reshape(shape)
    with np.errstate(all="ignore"):
        cast = value.astype(dtype)
    return cast.reshape(shape) if np.array_equal(cast, value, equal_nan=True) else None
