"""examples/vector_ppo.py, in which pixring is only the line that makes the envs."""

import functools
import importlib
from pathlib import Path

import pytest

pytest.importorskip("torch", reason="the example trains with torch")
gym = pytest.importorskip("gymnasium", reason="the example plays Gymnasium environments")

import pixring.gymnasium  # noqa: E402

OPTIONS = "--env catch --length 32 --gamma 0.9 --gae-lambda 0.8 --lr 3e-3 --steps 8192 --device cpu"


def test_vector_ppo_learns_and_gives_the_numbers_of_gymnasiums_own_envs(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).resolve().parents[2] / "examples")
    example = importlib.import_module("vector_ppo")

    def reports(vector_env):
        found = []
        monkeypatch.setattr(pixring.gymnasium, "VectorEnv", vector_env)
        args = example.parser.parse_args(OPTIONS.split())
        example.train(args, lambda agent, **figures: found.append(figures))
        return found

    # Spawned workers would each import torch.
    ours = reports(functools.partial(pixring.gymnasium.VectorEnv, workers=2, start_method="fork"))
    assert ours == reports(gym.vector.SyncVectorEnv)
    assert ours[0]["episode_return"] < 1
    assert ours[-1]["episode_return"] > 2 * ours[0]["episode_return"]
