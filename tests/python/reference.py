"""A plain list of what was written, and what each read should make of it."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from pixring import Array

DTYPES = ["bool", "uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64"]
DTYPES += ["float16", "float32", "float64"]
KEYS = ["image", "a.b", "a", "", "ünï code", 'quo"te\n', 7]


def map_nest(function, nest, *others):
    if isinstance(nest, dict):
        assert all(other.keys() == nest.keys() for other in others)
        return {key: map_nest(function, nest[key], *(o[key] for o in others)) for key in nest}
    if isinstance(nest, tuple):
        assert all(isinstance(other, tuple) for other in others)
        return tuple(map_nest(function, *parts) for parts in zip(nest, *others, strict=True))
    return function(nest, *others)


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def noise(rng, shape, dtype):
    dtype = np.dtype(dtype)
    if dtype.kind == "f":
        return np.asarray(rng.normal(size=shape), dtype)
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return np.asarray(rng.integers(low, high, shape, dtype, endpoint=True))


@dataclass
class Leaf:
    array: Array
    stack: int = 1
    axis: int = 0
    height_axis: int | None = None  # of an image

    @property
    def channels(self):
        return math.prod(self.array.shape) // math.prod(self.array.shape[self.height_axis :][:2])

    def noise(self, rng):
        return noise(rng, self.array.shape, self.array.dtype)

    def after(self, rng, previous):
        """Mostly the last stack moved on by one slightly changed frame."""
        if not self.array.shape or rng.random() < 0.1:
            return self.noise(rng)
        frames = np.split(previous, self.stack, self.axis)
        newest = frames[-1].copy()
        changed = rng.random(newest.shape) < pick(rng, [0, 0.02, 0.3])
        newest[changed] = noise(rng, newest.shape, newest.dtype)[changed]
        return np.concatenate([*frames[1:], newest], self.axis)


def random_vector(rng):
    return Leaf(Array(pick(rng, [(), (1,), (5,), (2, 3), (70,)]), pick(rng, DTYPES)))


def random_observation(rng):
    if rng.random() < 0.3:
        stacked = Leaf(Array((3, 5), "float32"), 3)
        return stacked if rng.random() < 0.3 else random_vector(rng)
    h, w = (int(side) for side in rng.integers(16, 22, 2))
    shape, stack, axis, height_axis = pick(
        rng,
        [
            ((h, w), 1, 0, 0),
            ((h, w, 3), 1, 0, 0),
            ((4, h, w), 4, 0, 1),
            ((6, h, w), 2, 0, 1),
            ((h, w, 4), 4, -1, 0),
            ((h, w, 6), 2, 2, 0),
            ((2, h, w, 3), 2, 0, 1),
        ],
    )
    dtype = pick(rng, ["uint8", "uint8", "uint8", "float32", "int16", "float16"])
    return Leaf(Array(shape, dtype, image=True), stack, axis, height_axis)


def random_nest(rng, leaf, depth=2):
    if depth == 0 or rng.random() < 0.5:
        return leaf(rng)
    parts = [random_nest(rng, leaf, depth - 1) for _ in range(rng.integers(1, 3))]
    if rng.random() < 0.3:
        return tuple(parts)
    return {KEYS[i]: part for i, part in zip(rng.permutation(len(KEYS)), parts, strict=False)}


def by_key(nest, function):
    """An option for each leaf, as nested dicts. Leaves that give None are left out."""
    if isinstance(nest, Leaf):
        return function(nest)
    parts = nest.items() if isinstance(nest, dict) else enumerate(nest)
    options = {key: by_key(part, function) for key, part in parts}
    return {key: option for key, option in options.items() if option is not None} or None


@dataclass
class Step:
    obs: object
    action: object
    extras: dict
    reward: np.float32
    next_obs: object
    terminated: bool
    truncated: bool
    first: bool
    stream: int
    version: int
    priority: float | None
    last: bool = False
    index: int = -1
    following: "Step | None" = field(default=None, repr=False)  # in its stream
    preceding: "Step | None" = field(default=None, repr=False)
    episode: list = field(default_factory=list, repr=False)  # its steps so far, shared by them all
    position: int = 0

    def follow(self, previous):
        """Become the step after `previous`, which is None for a stream's first."""
        if previous:
            previous.following, self.preceding = self, previous
        if not self.first:
            self.episode, self.position = previous.episode, previous.position + 1
        self.episode.append(self)

    def run(self, length, cross_episodes=False):
        steps = [self]
        while len(steps) < length and steps[-1].following:
            if steps[-1].last and not cross_episodes:
                break
            steps.append(steps[-1].following)
        return steps


def in_arrival_layout(start, length):
    """Each position as a step with the reward and flags that led to it. A final one is `last`."""
    rows = []
    for step in start.run(length, cross_episodes=True):
        reward = step.episode[step.position - 1].reward if step.position else np.float32(0)
        rows.append(replace(step, reward=reward, terminated=False, truncated=False, last=False))
        if step.last:
            action, extras = (map_nest(np.zeros_like, nest) for nest in (step.action, step.extras))
            final = {"obs": step.next_obs, "action": action, "extras": extras}
            rows.append(replace(step, **final, first=False, index=-1))
    rows[0].first = True
    return rows[:length]


def at_offset(name, window, offset, low):
    """A field's value some steps from a window, or the nearest that is held, and what is amiss:
    None, "outside" its episode, or "missing" from a ring whose oldest index is `low`."""
    episode = window[0].episode
    held = [step.position for step in episode if step.index >= low]
    if name == "next_obs":
        name, number = "obs", window[-1].position + 1 + offset
    else:
        number = window[0].position + offset
    most = held[-1] + (name == "obs")
    nearest = min(max(number, held[0]), most)
    if number == nearest:
        amiss = None
    else:
        amiss = "outside" if (nearest == 0 if number < nearest else episode[-1].last) else "missing"
    if nearest == len(episode):
        return episode[-1].next_obs, amiss
    step = episode[nearest]
    return step.extras[name] if name in step.extras else getattr(step, name), amiss


@dataclass
class Runs:
    """The options that shape a read's runs, and the windows that they stand for."""

    length: int = 1
    n_step: int = 1
    cross_episodes: bool = False
    stride: int = 1
    pad: bool | None = None
    layout: str = "departure"
    offsets: dict | None = None
    edge: str = "inside"
    future: list | None = None

    def windows(self, start, n_step=None):
        if self.layout == "arrival":
            return [[row] for row in in_arrival_layout(start, self.length)]
        steps = start.run(self.length, self.cross_episodes)
        return [step.run(n_step or self.n_step) for step in steps]

    def is_first_to_reach_end(self, start, low, among, crosses):
        longer = replace(self, length=self.length + 1)
        while start.preceding and (crosses or not start.first):
            later, start = start, start.preceding
            if len(longer.windows(start)) > self.length:
                break
            if start.index < low:
                return later.first or among is not None
            if start.position % self.stride == 0 and (among is None or start.index in among):
                return False
        return True

    def can_start(self, start, low, open_streams, among=None):
        windows = self.windows(start)
        crosses = self.cross_episodes or self.layout == "arrival"
        pads = self.pad is None and self.is_first_to_reach_end(start, low, among, crosses)
        has_ended = start.stream not in open_streams if crosses else windows[-1][0].last
        refused = {"missing", "outside"} if self.edge == "inside" else {"missing"}
        before = start.episode[max(start.position - 1, 0)]
        return (
            start.position % self.stride == 0
            and (len(windows) == self.length or ((self.pad or pads) and has_ended))
            and (len(windows[-1]) == self.n_step or windows[-1][-1].last)
            and (self.layout != "arrival" or before.index >= low)
            and (not self.future or start.episode[-1].last)
            and not any(
                at_offset(name, window, offset, low)[1] in refused
                for name, offsets in (self.offsets or {}).items()
                for offset in offsets
                for window in windows
            )
        )


class Images:
    """Random image options, and the plain NumPy that they stand for."""

    def __init__(self, rng, observation):
        self.dtype = pick(rng, [None, None, "float32", "float16"])
        self.channels_first = rng.random() < 0.4
        self.shift = pick(rng, [0, 0, 2])
        if not by_key(observation, lambda leaf: None if leaf.height_axis is None else [leaf]):
            self.dtype, self.channels_first, self.shift = None, False, 0
        self.norms = {}
        self.options = {"image_dtype": self.dtype, "channels_first": self.channels_first}
        self.options["shift"] = self.shift
        if rng.random() < 0.4:
            self.options["normalize"] = by_key(observation, lambda leaf: self._norm(rng, leaf))

    def _norm(self, rng, leaf):
        if leaf.height_axis is not None:
            count = pick(rng, [1, leaf.channels])
        elif leaf.array.dtype == np.float32 and len(leaf.array.shape) == 1:
            count = leaf.array.shape[0]
        else:
            return None
        self.norms[id(leaf)] = tuple(rng.uniform(0.5, 2, (2, count)).astype(np.float32))
        return self.norms[id(leaf)]

    def candidates(self, leaf, written):
        """What `written`, with any leading axes, may come out as: one array for each shift."""
        norm = self.norms.get(id(leaf))
        if leaf.height_axis is None:
            return [written if norm is None else (written - norm[0]) / norm[1]]
        shape = leaf.array.shape
        front = written.shape[: written.ndim - len(shape)]
        h, w = shape[leaf.height_axis :][:2]
        lead = math.prod(shape[: leaf.height_axis])
        image = written.reshape(-1, lead, h, w, leaf.channels // lead)
        if self.dtype or norm is not None:
            image = image.astype(np.float32) / np.float32(255 if image.dtype == np.uint8 else 1)
            if norm is not None:
                mean, std = (np.resize(n, leaf.channels).reshape(lead, 1, 1, -1) for n in norm)
                image = (image - mean) / std
            with np.errstate(over="ignore"):
                image = image.astype(self.dtype or "float32")
        s = self.shift
        padded = np.pad(image, [(0, 0), (0, 0), (s, s), (s, s), (0, 0)], "edge") if s else image
        span = range(2 * s + 1)
        shifted = [padded[:, :, y : y + h, x : x + w] for y in span for x in span]
        if self.channels_first and len(shape) > leaf.height_axis + 2:
            return [np.moveaxis(a, 4, 2).reshape(*front, leaf.channels, h, w) for a in shifted]
        return [a.reshape(written.shape) for a in shifted]
