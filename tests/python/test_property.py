"""Random schemas, streams, episode ends and wraps: every read against a plain list."""

import pytest
from property_support import Run, take
from reference import pick

import pixring

# The kernel may refuse io_uring, and small rings may run out of memory first.
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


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
