"""pixring.ray. Only cluster/ray_cases.py starts Ray."""

import pytest
from cluster import nodes
from support import run_python

import pixring

pytest.importorskip("ray")


@pytest.mark.parametrize(
    ("change", "kind", "message"),
    [
        ({"ring": "name"}, TypeError, "ring must be"),
        ({"collect": None}, TypeError, "collect must be"),
        ({"args": "Pong"}, TypeError, "args must be a tuple"),
        ({"n": 0}, ValueError, "n must"),
        ({"n": 5000}, ValueError, "n=5000"),
        ({"queue_steps": 0}, ValueError, "queue_steps"),
        ({"max_restarts": -2}, ValueError, "max_restarts"),
        ({"codec": "png"}, ValueError, "codec"),
        ({"options": [{}]}, ValueError, "1 dicts for 2 collectors"),
        ({"options": "fast"}, TypeError, "options must be"),
        ({"options": {"max_restarts": 1}}, ValueError, "pass max_restarts= to Collectors"),
        ({"options": {"cpus": 1}}, ValueError, "cpus"),
        ({}, RuntimeError, r"ray\.init\(\)"),
    ],
)
def test_bad_arguments_are_refused_by_name(make_ring, change, kind, message):
    with pytest.raises(kind, match=message):
        pixring.ray.Collectors(**{"ring": make_ring(), "collect": print, "n": 2} | change)


def test_a_missing_ray_says_what_to_install():
    code = """
import sys
sys.modules["ray"] = None
try:
    import pixring.ray
except ImportError as error:
    print(error)
"""
    assert "pip install 'pixring[ray]'" in run_python(code)


@pytest.mark.timeout(600)
def test_on_two_nodes():
    nodes.run_in_private_network("ray_cases.py")
