"""Shared by the tests of the TorchRL buffer and collector."""

import pytest
import torch
from record_support import SIDE, Chase
from tensordict.nn import TensorDictModule
from torchrl.envs import CatFrames, GymWrapper, SerialEnv, StepCounter, TransformedEnv
from torchrl.envs.transforms import PermuteTransform

PIXELS = 4 * SIDE * SIDE


def need_torchrls_priorities():
    pytest.importorskip(
        "torchrl._torchrl",
        reason="TorchRL's sum tree was compiled for another torch",
        exc_type=ImportError,
    )


def chase():
    """Steps with a uint8 stack of four frames under "image", a state and a step count."""
    env = TransformedEnv(GymWrapper(Chase(as_dict=True), categorical_action_encoding=True))
    env.append_transform(PermuteTransform([-1, -3, -2], in_keys=["image"]))
    env.append_transform(CatFrames(4, dim=-3, in_keys=["image"]))
    return env.append_transform(StepCounter())


def chases(count=3):
    return SerialEnv(count, chase)


class Net(torch.nn.Module):
    def __init__(self, outputs):
        super().__init__()
        self.hidden, self.output = torch.nn.Linear(PIXELS, 16), torch.nn.Linear(16, outputs)

    def forward(self, image):
        return self.output(self.hidden((image.flatten(-3) > 99).float()).relu())


def head(outputs, key):
    return TensorDictModule(Net(outputs), ["image"], [key])


def assert_same(ours, theirs):
    assert ours.batch_size == theirs.batch_size
    assert set(ours.keys(True)) == set(theirs.keys(True))
    for key, wanted in theirs.items(True):
        if isinstance(wanted, torch.Tensor):
            torch.testing.assert_close(ours[key], wanted, rtol=0, atol=0, msg=f"{key} differs")
        else:
            assert ours[key].batch_size == wanted.batch_size
