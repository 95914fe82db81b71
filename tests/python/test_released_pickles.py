"""The values that versions 0.1 and 0.2 pickled still load."""

import pickle
import subprocess
import sys
import uuid

import numpy as np
import pytest
from released_support import archives, assert_step, replaced, story, unpack

import pixring

# isort: split
import make_pickles


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return unpack("pickles", tmp_path_factory.mktemp("pickles"))


@pytest.fixture
def name():
    return f"test-{uuid.uuid4().hex}"[: len(make_pickles.RING_NAME)]


@pytest.fixture(params=make_pickles.PROTOCOLS, ids="protocol {}".format)
def load(request, folder, name):
    def load(title):
        data = (folder / f"{title}.{request.param}.pkl").read_bytes()
        return pickle.loads(replaced(data, make_pickles.RING_NAME, name))

    return load


@pytest.fixture
def ring(make_ring, name):
    return make_ring(*make_pickles.cartpole_spaces(), name=name)


def test_arrays_keep_their_shape_dtype_and_image(load, make_ring):
    observation, action, extras = load("spaces")
    assert (observation, action, extras) == (story.OBSERVATION, story.ACTION, story.EXTRAS)
    assert make_ring(observation, action, extras=extras).observation_space == story.OBSERVATION
    for array, image in zip(load("arrays"), (None, True, False), strict=True):
        new = pixring.Array((16, 16), "float16", image)
        assert (array, array.image, repr(array), hash(array)) == (new, image, repr(new), hash(new))
        assert make_ring(array).observation_space == new


@pytest.mark.parametrize("title", ["batch", "tensors"])
def test_a_batch_keeps_every_field(load, title):
    batch = load(title)
    assert type(batch) is pixring.Batch and len(batch) == 2 and "reward" in repr(batch)
    assert isinstance(batch.reward, np.ndarray) == (title == "batch")
    assert dict(batch)["index"].tolist() == make_pickles.INDEX.tolist()
    for position, ticket in np.ndenumerate(make_pickles.INDEX):
        time, env = divmod(int(ticket), story.ENVS)
        assert_step(batch, position, env, time)


def test_errors_keep_their_class_and_message(load):
    errors = load("errors")
    for title in make_pickles.ERRORS:
        assert (type(errors[title]), str(errors[title])) == (getattr(pixring, title), f"a {title}")
    error = load("use after close")
    assert isinstance(error, pixring.Closed) and isinstance(error, ValueError)
    assert "closed" in str(error)


def test_bounds_and_bfloat16_of_0_2_are_kept(tmp_path):
    folder = archives.unpack(archives.GOLDEN.parents[1] / "v2/python/pickles.tar.gz", tmp_path)
    code = """
import pickle, sys
observation, action, extras = pickle.load(open(f"{sys.argv[1]}/spaces.pkl", "rb"))
batch = pickle.load(open(f"{sys.argv[1]}/batch.pkl", "rb"))
import pixring
assert (observation.bounds.low.tolist(), action.bounds.high) == ([-1, -1], 2)
assert extras == {"half": pixring.Array((2,), "bfloat16")} and extras["half"].dtype.itemsize == 2
assert batch.half.tolist() == [[1.5, -2]] and batch.padded["action"].tolist() == [[False, True]]
"""
    subprocess.run([sys.executable, "-c", code, folder], check=True, timeout=60)
    assert pickle.loads((folder / "tensors.pkl").read_bytes()).half.tolist() == [[1.5, -2]]


def test_a_ring_opens_by_its_name(load, ring):
    with load("ring") as other:
        assert isinstance(other, pixring.Ring) and other.name == ring.name
        other.writer().add(np.zeros(4), 1, 0.5, np.ones(4))
        assert next(other.transitions(1, seed=0)).action.tolist() == [1]
    assert ring.gather(0).next_obs.tolist() == [1, 1, 1, 1]
