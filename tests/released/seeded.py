"""Seeded reads, in a form that can be kept as JSON."""

import hashlib
import itertools

import numpy as np

READS = {
    "uniform": ("transitions", {}),
    "n_step": ("transitions", {"n_step": 3, "gamma": 0.5}),
    "prioritized": ("transitions", {"prioritized": True, "alpha": 0.7, "beta": 0.5}),
    "shifted": ("transitions", {"shift": 2, "image_dtype": "float32", "channels_first": True}),
    "sequences": ("sequences", {"length": 4, "shift": 1}),
    "across episodes": ("sequences", {"length": 8, "cross_episodes": True}),
    "prioritized sequences": ("sequences", {"length": 3, "prioritized": True}),
}
_FIELDS = (
    *("obs", "action", "reward", "next_obs", "terminated", "truncated", "discount", "first"),
    *("last", "mask", "last_obs", "stream", "version", "logp", "state"),
)


def leaves(nest, path=""):
    if not isinstance(nest, dict | tuple):
        return {path: np.asarray(nest)}
    items = nest.items() if isinstance(nest, dict) else enumerate(nest)
    return {p: leaf for key, item in items for p, leaf in leaves(item, f"{path}/{key!r}").items()}


def _digest(nests):
    digest = hashlib.sha256()
    for path, leaf in sorted(leaves(nests).items()):
        digest.update(f"{path} {leaf.dtype} {leaf.shape}".encode() + leaf.tobytes())
    return digest.hexdigest()[:12]


def draw(ring, read, **more):
    """Two batches. Weights are kept as numbers, since pow() may round differently elsewhere."""
    method, options = READS[read]
    with getattr(ring, method)(4, seed=2024, timeout=10, **options, **more) as loader:
        batches = list(itertools.islice(loader, 2))
    index = np.concatenate([batch.index.ravel() for batch in batches])
    rest = tuple({name: batch[name] for name in _FIELDS if name in batch} for batch in batches)
    weights = np.concatenate([batch.weight.ravel() for batch in batches]).astype(float)
    return {"index": index.tolist(), "weight": weights.round(5).tolist(), "digest": _digest(rest)}
