"""Every recipe of the manual runs, and gives what its text says."""

import contextlib
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from support import play

import pixring

PAGE = (Path(__file__).parents[2] / "docs/recipes.md").read_text()
OPENING, *SECTIONS = PAGE.split("\n## ")
CODE = re.compile(r"```python\n(.*?)```", re.DOTALL)
RECIPES = {text.partition("\n")[0]: CODE.search(text)[1] for text in SECTIONS if "```" in text}


def dreamer(it):
    assert it.batch.obs.shape == (16, 65, 64, 64, 3)
    assert it.batch.first[:, 0].all()
    assert (it.batch.index[it.batch.last] == -1).all() and it.batch.terminated.any()
    written = it.batch.index[-1, 1:]
    stored = it.ring.gather(written[written >= 0])
    for name in ("deter", "stoch"):
        expected = getattr(it, name)[-1, written >= 0].astype("float16")
        np.testing.assert_array_equal(stored[name], expected)


def shifted_apart(obs):
    """A shift repeats the rows or columns of an edge, which noise does not do by itself."""
    rows = (obs[..., 1:, :] == obs[..., :-1, :]).all((2, 4))
    columns = (obs[..., 1:] == obs[..., :-1]).all((2, 3))
    edges = np.concatenate([rows, columns], 2)
    return (edges[:, 0] != edges[:, 1]).any(1)


def td_mpc2(it):
    assert it.batch.obs.shape == (256, 4, 9, 64, 64)
    assert it.batch.terminated.shape == (256, 3) and not it.batch.terminated[:, :2].any()
    assert shifted_apart(it.batch.obs).mean() > 0.9
    assert it.batch.action.shape == (256, 3, 6)
    assert it.batch.reward.tolist() == [[1, 1, 1]] * 256


def drq_v2(it):
    assert it.batch.next_obs.shape == (256, 9, 84, 84)
    assert it.target.max() == pytest.approx(1 + 0.99 + 0.99**2)


def bbf(it):
    assert it.batch.discount.max() == pytest.approx(0.997**3)
    assert it.batch.obs.shape == (32, 6, 4, 84, 84)
    assert shifted_apart(it.batch.obs).mean() > 0.7 and it.loader.beta == 0.5
    np.testing.assert_array_equal(it.counts, it.batch.index[:, None] % 200 + range(6) <= 200)


def r2d2(it):
    starts = it.batch.index[:, 0] % 200
    assert not (starts % 40).any()
    assert it.batch.mask.sum(1).tolist() == np.minimum(200 - starts, 120).tolist()
    assert it.batch.discount[:, 0] == pytest.approx(0.997**5)
    assert it.batch.next_obs.shape == (8, 120, 64, 64, 3)


def rlpd(it):
    assert it.batch.source.tolist() == [0] * 128 + [1] * 128


def act(it):
    assert it.batch.obs["wrist"].shape == (8, 3, 64, 64)
    assert it.batch.action.shape == (8, 100, 6)
    assert it.counts.shape == (8, 100) and it.counts[:, 0].all()
    assert not it.batch.action[~it.counts].any()


def split(it):
    trained, tested = np.concatenate(it.trained), np.concatenate(it.tested)
    assert sorted([*trained, *tested]) == list(range(500)) and len(it.training) == 7
    assert len(tested) == 100 and len(set(tested // 50)) == 2


def her(it):
    reached = it.ring.gather(it.batch.index + it.batch.future_steps).next_obs["achieved_goal"]
    np.testing.assert_array_equal(it.batch.future["achieved_goal"], reached)
    assert set(it.reward) <= {-1, 0}


CHECKS = {
    "DreamerV3": dreamer,
    "TD-MPC2": td_mpc2,
    "DrQ-v2": drq_v2,
    "BBF": bbf,
    "R2D2": r2d2,
    "RLPD": rlpd,
    "ACT": act,
    "A split by episode": split,
    "HER": her,
}


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_gives_what_it_says(name):
    names = {}
    exec(CODE.search(OPENING)[1] + RECIPES[name], names)
    with contextlib.ExitStack() as closing:
        for value in names.values():
            if isinstance(value, pixring.Ring):
                closing.enter_context(value)
        CHECKS[name](SimpleNamespace(**names))


def test_a_step_of_priority_0_is_still_drawn(make_ring):
    ring = make_ring()
    index = play(ring.writer(), range(3))
    ring.update_priorities(index, [0, 1])
    assert (
        index[0] in next(ring.transitions(50_000, prioritized=True, seed=0, fields=["index"])).index
    )
