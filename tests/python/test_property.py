"""Random schemas, streams, episode ends and wraps: every read against a plain list."""

import numpy as np
import pytest
import reference
from reference import Images, Step, by_key, map_nest, pick

import pixring

CODECS = ["raw", "delta", "zstd", "packed", "auto"]
FEEDS = ["map", "uring", "pread"]

# The kernel may refuse io_uring, and small rings may run out of memory first.
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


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


def check_replay_reads(run):
    ring, rng = run.ring, run.rng
    held = run.steps[len(run.steps) - len(ring) :]
    n_step, gamma = int(rng.integers(1, 5)), pick(rng, [0.5, 0.99, 1.0])

    images, options = run.read_options()
    index = [held[0].index, held[-1].index, *rng.choice([step.index for step in held], 6)]
    batch = ring.gather(index, n_step, gamma, **options)
    assert batch.index.tolist() == index
    run.check_transitions(images, batch, n_step, gamma)
    for missing in (held[0].index - 1, held[-1].index + 1):
        with pytest.raises(IndexError):
            ring.gather([index[0], missing])

    images, options = run.read_options()
    prioritized, prefetch = rng.random() < 0.5, pick(rng, [0, 2])
    options |= {"prioritized": prioritized, "prefetch": prefetch, "timeout": 20}
    with ring.transitions(8, n_step, gamma, **options) as loader:
        windows = run.check_transitions(images, batch := next(loader), n_step, gamma)
    assert batch.index.min() >= held[0].index
    assert all(len(window) == n_step or window[-1].last for window in windows)
    run.check_weights(batch.weight, [window[0] for window in windows], prioritized)

    images, options = run.read_options()
    length, cross = int(rng.integers(1, 7)), rng.random() < 0.5
    if not any(len(step.run(length, cross)) == length for step in held):
        length = 1
    if rng.random() < 0.5:
        options["fields"] = [*batch, "mask", "last_obs"]
    options |= {"prioritized": prioritized, "gamma": gamma, "timeout": 20}
    with ring.sequences(3, length, cross, pad=False, **options) as loader:
        batch = next(loader)
    assert ("next_obs" in batch) == ("fields" in options)
    assert batch.mask.shape == batch.weight.shape == (3, length)
    runs = [run.check_run(images, take(batch, row), gamma) for row in range(3)]
    for steps in runs:
        assert steps[0].index >= held[0].index
        assert len(steps) == len(steps[0].run(length, cross)) == length
    run.check_weights(batch.weight[:, 0], [steps[0] for steps in runs], prioritized)


@pytest.mark.parametrize("seed", range(45))
def test_replay_reads_match_a_plain_list(make_ring, seed, tmp_path):
    capacity = [23, 100, 1000][seed // 9 % 3]
    backing = {"path": tmp_path / "ring"} if seed % 7 == 0 else {}
    run = Run(make_ring, seed, capacity=capacity, **backing)
    for _ in range(3):
        for _ in range(run.rng.integers(30, 120)):
            run.write()
        assert len(run.ring) == min(capacity, len(run.steps))
        check_replay_reads(run)
        run.replace_a_writer()
    if seed % 4 == 0:
        for writer in run.writers:
            writer.close()
            run.end_episode(writer.stream)
        run.ring.save(tmp_path / "snapshot")
        with pixring.Ring.load(tmp_path / "snapshot") as run.ring:
            assert len(run.ring) == min(capacity, len(run.steps))
            check_replay_reads(run)


@pytest.mark.parametrize("seed", range(101, 110))
def test_a_ring_bounded_by_memory_holds_the_newest_steps(make_ring, seed):
    run = Run(make_ring, seed, memory="256KiB")
    while len(run.steps) < 2 * len(run.ring) + 1:
        run.write()
    stats = run.ring.stats()
    assert stats["bytes_used"] <= stats["bytes_limit"] <= 256 << 10
    check_replay_reads(run)


@pytest.mark.parametrize("read", ["rollouts", "episodes"])
@pytest.mark.parametrize("seed", range(200, 218))
def test_queue_reads_give_each_step_of_the_list_once(make_ring, read, seed):
    run = Run(make_ring, seed, mode="queue", capacity=48 if read == "rollouts" else 400)
    images, options = run.read_options()
    options |= {"gamma": 0.9, "timeout": 0, "release": "manual"}
    length = int(run.rng.integers(1, 9))
    if read == "rollouts":
        loader = run.ring.rollouts(2, length, **options)
    else:
        run.end_chance = 0.2
        loader = run.ring.episodes(**options)
    delivered = []

    def drain():
        try:
            for batch in loader:
                rows = (
                    [take(batch, i) for i in range(len(batch))] if read == "rollouts" else [batch]
                )
                for row in (row for row in rows if row["mask"].any()):
                    steps = run.check_run(images, row, 0.9)
                    delivered.extend(steps)
                    if read == "episodes":
                        assert row["mask"].all() and steps[0].first and steps[-1].last
                        assert not any(step.last for step in steps[:-1])
                    else:
                        assert row["mask"].shape == (length,)
                minibatch = run.ring.gather([delivered[-1].index], **images.options)
                run.check_transitions(images, minibatch, 1, 0.99)
                loader.release()
        except TimeoutError:
            pass

    for _ in range(500 if read == "episodes" else 200):
        try:
            run.write()
        except TimeoutError:
            drain()
        chance = run.rng.random()
        if chance < 0.03:
            drain()
        elif chance < 0.04:
            run.replace_a_writer()
        elif chance < 0.06:
            run.writers[0].flush()
    for writer in run.writers:
        writer.close()
        run.end_episode(writer.stream)
    run.ring.shutdown()
    drain()
    assert sorted(step.index for step in delivered) == list(range(len(run.steps)))
    for stream in run.latest:
        order = [step.index for step in delivered if step.stream == stream]
        assert order == sorted(order)
