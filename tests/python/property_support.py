"""Random rings and random reads, for the tests that compare them with a plain list."""

from dataclasses import replace

import numpy as np
import reference
from reference import Images, Runs, Step, by_key, map_nest, pick

CODECS = ["raw", "delta", "zstd", "packed", "auto"]
FEEDS = ["map", "uring", "pread"]
OF_ONE_STEP = ["reward", "terminated", "truncated", "first", "last", "index", "stream", "version"]


class Run:
    """A ring, a few writers of unequal speed, and the list of all that they wrote."""

    def __init__(self, make_ring, seed, mutable=False, **options):
        rng = self.rng = np.random.default_rng(seed)
        self.feed = FEEDS[seed // 3 % 3]
        self.observation = reference.random_nest(rng, reference.random_observation)
        self.action = reference.random_nest(rng, reference.random_vector, 1)
        names = ["logp", "odd.name"][: rng.integers(3)]
        self.extras = {n: reference.random_nest(rng, reference.random_vector, 1) for n in names}
        self.ring = make_ring(
            *(map_nest(lambda leaf: leaf.array, nest) for nest in (self.observation, self.action)),
            extras=map_nest(lambda leaf: leaf.array, self.extras),
            frame_stack=by_key(self.observation, lambda leaf: leaf.stack),
            stack_axis=by_key(self.observation, lambda leaf: leaf.axis),
            codec=CODECS[seed % len(CODECS)],
            streams=4,
            mutable=["reward", *names] if mutable else [],
            **options,
        )
        self.writers = [self.ring.writer(timeout=0) for _ in range(rng.integers(1, 4))]
        self.end_chance = pick(rng, [0.02, 0.1, 0.3])
        self.steps = []
        self.latest = {}  # each stream's last step
        self.at = {}  # and its observation, while an episode is open

    def noise(self, nest):
        return map_nest(lambda leaf: leaf.noise(self.rng), nest)

    def end_episode(self, stream):
        if self.at.pop(stream, None) is not None and stream in self.latest:
            self.latest[stream].last = True

    def replace_a_writer(self):
        writer = self.writers.pop(self.rng.integers(len(self.writers)))
        writer.close()
        self.end_episode(writer.stream)
        self.writers.append(self.ring.writer(timeout=0))

    def write(self):
        rng = self.rng
        writer = self.writers[min(rng.geometric(0.7) - 1, len(self.writers) - 1)]
        stream = writer.stream
        if stream not in self.at or rng.random() < self.end_chance / 3:
            start = self.noise(self.observation)
            self.reset(writer, start)
            self.at[stream] = start
        obs = self.at[stream]
        previous = self.latest.get(stream)
        step = Step(
            obs=obs,
            action=self.noise(self.action),
            extras=self.noise(self.extras),
            reward=np.float32(rng.normal()),
            next_obs=map_nest(lambda leaf, old: leaf.after(rng, old), self.observation, obs),
            terminated=rng.random() < self.end_chance / 2,
            truncated=rng.random() < self.end_chance / 2,
            first=previous is None or previous.last,
            stream=stream,
            version=len(self.steps) // 50,
            priority=pick(rng, [0.25, 1.0, 3.0]),
        )
        self.ring.version = step.version
        rest = {"terminated": step.terminated, "truncated": step.truncated, **step.extras}
        if rng.random() < 0.2:
            arguments = obs, step.action, step.reward, step.next_obs
            step.index = writer.add(*arguments, priority=step.priority, **rest)
        else:
            arguments = step.action, step.next_obs, step.reward
            step.index = writer.step(*arguments, priority=step.priority, **rest)
        assert step.index == len(self.steps)
        self.steps.append(step)
        step.follow(previous)
        self.latest[stream] = step
        self.at[stream] = step.next_obs
        if step.terminated or step.truncated:
            self.end_episode(stream)

    def reset(self, writer, start):
        writer.reset(start)
        self.end_episode(writer.stream)

    def read_options(self):
        images = Images(self.rng, self.observation)
        threads = pick(self.rng, [1, 1, 3])
        return images, {**images.options, "feed": self.feed, "threads": threads, "seed": 1}

    def check_observations(self, images, got, written):
        """`got` has one leading axis and one shift, with any padding after the real steps."""

        def check(leaf, actual, *each):
            candidates = images.candidates(leaf, np.stack(each))
            assert actual.dtype == candidates[0].dtype
            assert any(np.array_equal(actual[: len(each)], c) for c in candidates)
            assert not actual[len(each) :].any()

        map_nest(check, self.observation, got, *written)

    def check_row(self, images, row, windows, gamma, skipped=()):
        """`row` holds arrays with one leading axis; `windows` has the steps behind each entry."""
        steps, ends = [w[0] for w in windows], [w[-1] for w in windows]
        count, padding = len(steps), [0] * (len(row["weight"]) - len(steps))

        def check(actual, *expected):
            np.testing.assert_array_equal(actual[:count], np.stack(expected), strict=True)
            assert not actual[count:].any()

        if "obs" not in skipped:
            self.check_observations(images, row["obs"], [step.obs for step in steps])
        if "next_obs" in row and "next_obs" not in skipped:
            self.check_observations(images, row["next_obs"], [step.next_obs for step in ends])
        for name in {"action", "first", "last", "stream", "version"}.difference(skipped):
            map_nest(check, row[name], *(getattr(step, name) for step in steps))
        for name in self.extras.keys() - skipped:
            map_nest(check, row[name], *(step.extras[name] for step in steps))
        for name in {"terminated", "truncated"}.difference(skipped):
            check(row[name], *(getattr(step, name) for step in ends))
        if "index" not in skipped:
            assert row["index"].tolist() == [step.index for step in steps] + [-1] * len(padding)
        returns = [sum(gamma**k * float(step.reward) for k, step in enumerate(w)) for w in windows]
        discounts = [0 if w[-1].terminated else gamma ** len(w) for w in windows]
        assert row["reward"].dtype == row["discount"].dtype == row["weight"].dtype == np.float32
        if "reward" not in skipped:
            np.testing.assert_allclose(row["reward"], returns + padding, rtol=1e-5, atol=1e-5)
        np.testing.assert_allclose(row["discount"], discounts + padding, rtol=1e-6)

    def check_transitions(self, images, batch, n_step, gamma):
        windows = [self.steps[index].run(n_step) for index in batch.index]
        for i, window in enumerate(windows):
            self.check_row(images, take(batch, slice(i, i + 1)), [window], gamma)
        return windows

    def check_run(self, images, row, gamma):
        steps = self.steps[row["index"][0]].run(row["mask"].sum(), cross_episodes=True)
        assert row["mask"][: len(steps)].all()
        self.check_row(images, row, [[step] for step in steps], gamma)
        last_obs = map_nest(lambda array: array[None], row["last_obs"])
        self.check_observations(images, last_obs, [steps[-1].next_obs])
        return steps

    def check_weights(self, weights, starts, prioritized):
        chance = np.array([(step.priority + 1e-6) ** 0.6 if prioritized else 1 for step in starts])
        np.testing.assert_allclose(weights, (chance / chance.min()) ** -0.4, rtol=1e-3)


def take(batch, where):
    return map_nest(lambda array: array[where, ...], dict(batch))


def random_offsets(run):
    rng = run.rng
    names = ["obs", "next_obs", "action", *run.extras, pick(rng, OF_ONE_STEP), "reward"]
    low, high = pick(rng, [(-2, 3), (0, 4), (-3, 1), (-12, 40)])
    offsets = {
        name: pick(rng, [rng.integers(low, high, rng.integers(1, 4)), range(low, min(high, 4))])
        for name in names
        if rng.random() < 0.4
    }
    edge = pick(rng, ["inside", "clamp", "zero"])
    return {"offsets": offsets, "edge": edge} if offsets else {}


def random_sequences(run):
    rng = run.rng
    pad = pick(rng, [None, None, False, True])
    runs = Runs(int(rng.integers(1, 8)), stride=pick(rng, [1, 1, 3]), pad=pad)
    if rng.random() < 0.3:
        return replace(runs, layout="arrival")
    offsets = random_offsets(run) if rng.random() < 0.6 else {}
    return replace(runs, n_step=pick(rng, [1, 3]), cross_episodes=rng.random() < 0.5, **offsets)


def fits(run, runs):
    """Offsets that are further apart than the ring is long are refused, as another test shows."""
    steps = [0, *(k for offsets in (runs.offsets or {}).values() for k in offsets)]
    return runs.edge != "inside" or max(steps) - min(steps) + runs.length < run.ring.capacity
