"""Offsets, future steps and the options of runs, against the plain list.

PIXRING_SEEDS=300 makes a deep run.
"""

import os
from dataclasses import asdict, replace

import numpy as np
import pytest
from property_support import Run, fits, random_offsets, random_sequences, take
from reference import Images, Leaf, Runs, Step, at_offset, map_nest, pick
from released_support import archives, story, unpack

import pixring

SEEDS = int(os.environ.get("PIXRING_SEEDS", "6"))

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def check_time_axis(run, images, runs, name, got, padded, windows, low):
    """`got` and `padded` have a leading axis of positions, and then one of offsets."""
    found = [[at_offset(name, window, k, low) for k in runs.offsets[name]] for window in windows]
    amiss = np.array([[problem is not None for _, problem in each] for each in found])
    np.testing.assert_array_equal(padded[: len(windows)], amiss, strict=True)
    assert padded[len(windows) :].all()
    blank = padded.copy()
    if runs.edge == "clamp":
        blank[: len(windows)] = False
    values = [found[position][time][0] for position, time in zip(*np.nonzero(~blank), strict=True)]
    map_nest(lambda array: np.testing.assert_array_equal(array[blank], -(name == "index")), got)
    real = map_nest(lambda array: array[~blank], got)
    if values and name.endswith("obs"):
        run.check_observations(images, real, values)
    elif values:
        map_nest(lambda array, *each: np.testing.assert_array_equal(array, each), real, *values)


def check_row(run, images, runs, row, windows, low, gamma):
    """Checks what has offsets, and lets the plain read's check see the rest."""
    for name in runs.offsets or {}:
        check_time_axis(run, images, runs, name, row[name], row["padded"][name], windows, low)
    run.check_row(images, row, windows, gamma, skipped=runs.offsets or ())
    if "mask" in row:
        assert row["mask"].tolist() == [i < len(windows) for i in range(runs.length)]
    if "last_obs" in row:
        last_obs = map_nest(lambda array: array[None], row["last_obs"])
        run.check_observations(images, last_obs, [windows[-1][0].next_obs])


def given(runs, *names):
    return {name: value for name, value in asdict(runs).items() if name in names}


def check_sampler(run, runs, open_loader, held):
    """The starts that are drawn are those of the list, and each sample is as the list has it."""
    low = held[0].index
    open_streams = {writer.stream for writer in run.writers}
    starts = {step.index for step in held if runs.can_start(step, low, open_streams)}
    images, options = run.read_options()
    prioritized = run.rng.random() < 0.3
    options |= {"prioritized": prioritized, "timeout": 0, "gamma": 0.5}
    with open_loader(4, **options) as loader:
        if not starts:
            with pytest.raises(TimeoutError):
                next(loader)
            return
        batch = next(loader)
    for i, index in enumerate(batch.index.reshape(4, -1)[:, 0]):
        assert index in starts
        row = take(batch, i if "mask" in batch else slice(i, i + 1))
        check_row(run, images, runs, row, runs.windows(run.steps[index]), low, 0.5)
        if runs.future:
            step = run.steps[index]
            goal = step.episode[step.position + row["future_steps"][0]]
            assert row["future_steps"][0] >= 0
            run.check_observations(images, row["future"], [goal.next_obs])

    # Observations would be slow to decode so often.
    fields = ["index", *(runs.offsets or ())]
    if not any(name.endswith("obs") for name in fields) and not runs.future:
        many = 40 * len(starts)
        with open_loader(many, fields=fields, prioritized=prioritized, seed=1) as loader:
            assert set(next(loader).index.reshape(many, -1)[:, 0]) == starts


def check_transitions(run, held):
    rng = run.rng
    runs = Runs(n_step=pick(rng, [1, 2, 4]), future=pick(rng, [None, ["obs"]]))
    runs = without_index(replace(runs, **random_offsets(run)))
    own = given(runs, "n_step", "offsets", "edge", "future")
    if runs.future:
        own["future_gamma"] = pick(rng, [None, 0.8])
    if fits(run, runs):
        check_sampler(run, runs, lambda n, **more: run.ring.transitions(n, **own, **more), held)


def check_sequences(run, held):
    runs = without_index(random_sequences(run))
    own = asdict(runs)
    del own["future"]
    if fits(run, runs):
        check_sampler(run, runs, lambda n, **more: run.ring.sequences(n, **own, **more), held)


def without_index(runs):
    """A sampler's check finds its steps by their index."""
    offsets = {name: steps for name, steps in (runs.offsets or {}).items() if name != "index"}
    return replace(runs, offsets=offsets or None, edge=runs.edge if offsets else "inside")


def check_gather(run, held):
    rng = run.rng
    runs = Runs(pick(rng, [1, 4]), pad=True, **random_offsets(run))
    index = [held[0].index, held[-1].index, *rng.choice([step.index for step in held], 3), -1]
    n_steps = rng.integers(1, 5, len(index))
    images, options = run.read_options()
    own = given(runs, "length", "pad", "offsets", "edge")
    batch = run.ring.gather(index, n_steps, 0.9, **own, **options)
    low = held[0].index
    for i, (start, n_step) in enumerate(zip(index[:-1], n_steps, strict=False)):
        windows = runs.windows(run.steps[start], n_step)
        check_row(run, images, runs, take(batch, i), windows, low, 0.9)
    padding = take(batch, -1)
    assert (padding.pop("index") == -1).all()
    assert all(each.all() for each in padding.pop("padded", {}).values())
    map_nest(lambda array: np.testing.assert_array_equal(array, 0), padding)


def check_all(run, rounds=2):
    held = run.steps[len(run.steps) - len(run.ring) :]
    for _ in range(rounds):
        check_transitions(run, held)
        check_sequences(run, held)
        check_gather(run, held)


def update_some(run):
    for step in run.steps[-len(run.ring) :: 3]:
        step.reward, step.extras = np.float32(run.rng.normal()), run.noise(run.extras)
        run.ring.update(step.index, reward=step.reward, **step.extras)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_runs_match_a_plain_list(make_ring, seed):
    size = [{"capacity": 40}, {"memory": "256KiB", "capacity": 150}][seed % 2]
    mutable = seed % 4 < 2
    run = Run(make_ring, seed, mutable, **size)
    for _ in range(2):
        for _ in range(run.rng.integers(50, 100)):
            run.write()
        if mutable:
            update_some(run)
        check_all(run)
        run.replace_a_writer()


@pytest.mark.parametrize("seed", range(SEEDS // 3))
def test_a_gather_from_a_queue_pads_what_was_released(make_ring, seed):
    run = Run(make_ring, seed, seed % 2, mode="queue", capacity=200)
    for _ in range(100):
        run.write()
    with run.ring.rollouts(1, 3, timeout=0) as loader:
        released = {index for _ in range(5) for index in next(loader).index[0]}
    assert len(released) == 15
    held = [step for step in run.steps if step.index not in released]
    runs = Runs(offsets={"obs": [-9, -1, 1], "action": [-2, 30]}, edge="clamp")
    images = Images(run.rng, run.observation)
    index = [step.index for step in held[:20]]
    batch = run.ring.gather(index, offsets=runs.offsets, edge="clamp", **images.options)
    for i, step in enumerate(held[:20]):
        low = min(each.index for each in held if each.stream == step.stream)
        check_row(run, images, runs, take(batch, slice(i, i + 1)), [[step]], low, 0.99)


class Story(Run):
    """A ring of version 0.1, and the list of what was written to it."""

    def __init__(self, ring):
        self.ring, self.rng, self.feed, self.writers = ring, np.random.default_rng(0), "map", []
        self.observation, self.action, self.extras = (
            map_nest(Leaf, nest) for nest in (story.OBSERVATION, story.ACTION, story.EXTRAS)
        )
        self.observation["pixels"].height_axis, self.observation["camera"].height_axis = 1, 0
        self.steps = []
        for index in range(ring.stats()["written"]):
            time, env = divmod(index, story.ENVS)
            values = story.step(env, time)
            extras = {name: values.pop(name) for name in story.EXTRAS}
            step = Step(
                **values, extras=extras, stream=env, version=story.version(time), priority=1
            )
            step.index, step.last = index, bool(step.terminated or step.truncated)
            step.follow(self.steps[index - story.ENVS] if time else None)
            self.steps.append(step)
        for step in self.steps[-story.ENVS :]:
            step.last = True


def test_a_snapshot_of_the_first_version_serves_every_run(tmp_path):
    name = "unfilled.snapshot"
    with pixring.Ring.load(unpack(name, tmp_path) / name, replay_ratio=None) as ring:
        check_all(Story(ring))


def test_a_kept_ring_of_the_first_version_says_how_to_get_positions(tmp_path):
    """Its writers were killed, and its oldest episodes have lost their starts."""
    name = "killed.shm"
    with archives.placed(unpack(name, tmp_path) / name) as opener, opener() as ring:
        for options in ({"offsets": {"obs": [1]}}, {"future": ["obs"]}):
            with pytest.raises(ValueError, match=f"{next(iter(options))} needs .* Save it"):
                ring.transitions(1, **options)
        ring.save(tmp_path / "saved")
    with pixring.Ring.load(tmp_path / "saved") as ring:
        run = Story(ring)
        held = run.steps[-len(ring) :]
        for _ in range(3):
            check_transitions(run, held)
            check_gather(run, held)
