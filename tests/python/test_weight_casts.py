"""Pulling into a model of another dtype follows the rule for steps."""

import numpy as np
import pytest

torch = pytest.importorskip("torch")


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_a_model_of_another_float_gets_what_torch_would_round_to(make_ring, dtype):
    ring, learner, actor = make_ring(), torch.nn.BatchNorm1d(9), torch.nn.BatchNorm1d(9).to(dtype)
    torch.nn.init.normal_(learner.weight)
    ring.publish(learner)
    assert ring.pull(actor) == 1
    assert torch.equal(actor.weight, learner.weight.to(dtype))
    assert ring.pull(actor) is None


@pytest.mark.parametrize(
    ("published", "own"),
    [
        (torch.tensor([0.5]), torch.zeros(1, dtype=torch.int64)),
        (torch.tensor([1e6]), torch.zeros(1, dtype=torch.float16)),
        (np.array([300]), np.zeros(1, np.int8)),
        (np.array([0.5]), np.zeros(1, np.int64)),
    ],
)
def test_a_value_that_the_model_cannot_hold_changes_nothing(make_ring, published, own):
    ring, model = make_ring(), {"first": np.zeros(1), "second": own}
    ring.publish({"first": np.ones(1), "second": published})
    with pytest.raises(ValueError, match=r"'second' was published as .* cannot hold"):
        ring.pull(model)
    assert model["first"] == model["second"].item() == ring.version == 0


def test_a_model_that_could_not_take_every_tensor_is_refused(make_ring):
    def pair(tied=False):
        model = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.Linear(3, 3)).bfloat16()
        if tied:
            model[1].weight = model[0].weight
        return model

    ring, tied = make_ring(), pair(tied=True)
    ring.publish(pair())
    with pytest.raises(ValueError, match="tied only in the model"):
        ring.pull(tied)
    with pytest.raises(ValueError, match="meta tensor"):
        ring.pull(pair().to("meta"))
    ring.publish(learner := pair(tied=True))
    assert ring.pull(tied) == 2
    assert torch.equal(tied[1].weight, learner[0].weight)
