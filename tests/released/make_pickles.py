"""make_pickles.py FOLDER: write golden pickles of the package's own objects. See README.md."""

import functools
import pickle

import archives
import gymnasium
import numpy as np
import story

import pixring

# Tests put a name of the same length in its place.
RING_NAME = "golden-pickled-ring"
PROTOCOLS = (2, 5)
ERRORS = ("Error", "Closed", "Full", "Corrupt", "WriterDied", "Deadlock")
BY_REFERENCE = (
    *("Array", "Batch", "Loader", "Request", "Ring", "Server", "VectorWriter", "Writer"),
    *("connect", "Ring.open", "Ring.load", "Ring.close", "Writer.act", "Loader.close"),
    *("distributed.node_ring", "gymnasium.Record", "ray.Collectors", "sb3.ReplayBuffer"),
    *("torchrl.Collector", "torchrl.ReplayBuffer"),
)
INDEX = np.array([[0, 14], [4, 25]])


def find(dotted):
    found = pixring
    for name in dotted.split("."):
        found = getattr(found, name)
    return found


def cartpole_spaces():
    return pixring.Array((4,), "float32"), pixring.Array((), "int64")


def use_after_close(ring):
    ring.close()
    try:
        ring.writer()
    except pixring.Closed as error:
        return error


def values():
    with pixring.Ring(story.OBSERVATION, story.ACTION, capacity=100, **story.LAYOUT) as ring:
        story.play(ring, [ring.writer() for _ in range(story.ENVS)], range(10))
        return {
            "spaces": (ring.observation_space, ring.action_space, ring.extras),
            "arrays": [pixring.Array((16, 16), "float16", image) for image in (None, True, False)],
            "batch": ring.gather(INDEX),
            "tensors": ring.gather(INDEX, device="cpu"),
            "errors": {name: find(name)(f"a {name}") for name in ERRORS},
            "use after close": use_after_close(ring),
        }


def handles(ring):
    vector = gymnasium.vector.SyncVectorEnv([functools.partial(gymnasium.make, "CartPole-v1")] * 2)
    records = {
        "record": pixring.gymnasium.Record(gymnasium.make("CartPole-v1"), ring, timeout=5),
        "vector record": pixring.gymnasium.Record(vector, ring),
    }
    for record in records.values():
        record.reset(seed=0)
    node_ring = pixring.distributed.node_ring(*cartpole_spaces(), capacity=100, name=ring.name)
    return {"ring": ring, "node ring": node_ring, **records}


def write(folder):
    with pixring.Ring(*cartpole_spaces(), capacity=100, name=RING_NAME) as ring:
        objects = values() | handles(ring) | {name: find(name) for name in BY_REFERENCE}
        for name, value in objects.items():
            for protocol in PROTOCOLS:
                (folder / f"{name}.{protocol}.pkl").write_bytes(pickle.dumps(value, protocol))


if __name__ == "__main__":
    archives.make("pickles", write)
