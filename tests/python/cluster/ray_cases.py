"""pixring.ray on a cluster of two nodes. The last test kills one of them."""

import contextlib
import itertools
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import nodes
import numpy as np
import pytest
from support import FRAME, frame, numbers, play, wait_until

import pixring

pytestmark = pytest.mark.timeout(240)

NEAR, FAR = ({"num_cpus": 0, "resources": {name: 0.01}} for name in ("near", "far"))
STACK = {"image": pixring.Array((4, 32, 32), "uint8"), "count": pixring.Array((2,), "int64")}


def keep_ray_local(home):
    """Switch off all that would make Ray look for, or talk to, another address."""
    # Without this file Ray asks the clouds' metadata servers where it is, usage stats or not.
    Path(home, "ray_bootstrap_config.yaml").write_text("{}")
    os.environ.update(
        HOME=home,
        RAY_TMPDIR=home,
        RAY_USAGE_STATS_ENABLED="0",
        RAY_USAGE_STATS_REPORT_URL="",  # or it reports that reporting is off
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # 127.0.0.1, with no probe for the node's address
        RAY_worker_niceness="0",  # or the tests that run beside these starve the actors
        RAY_health_check_period_ms="500",
        RAY_health_check_failure_threshold="3",
        RAY_health_check_initial_delay_ms="1000",
        PYTHONPATH=os.pathsep.join(map(os.path.abspath, sys.path)),  # actors import this file
    )


@pytest.fixture(scope="module")
def far_node():
    nodes.start_network()
    # Not pytest's folder, whose name is too long for a socket.
    with tempfile.TemporaryDirectory() as home, nodes.Node() as far:
        keep_ray_local(home)
        import ray.cluster_utils  # only now, as it reads those settings

        cluster = ray.cluster_utils.Cluster(shutdown_at_exit=False)
        local = {"node_ip_address": "127.0.0.1", "include_dashboard": False}
        try:
            cluster.add_node(resources={"near": 1}, no_monitor=True, **local)
            cluster.connect()  # first, or Ray may attach this process to the node that is killed
            far.run(cluster.add_node, resources={"far": 1}, **local)
            yield far
        finally:
            ray.shutdown()
            cluster.shutdown()
    nodes.assert_gone()
    nodes.assert_nothing_was_sent_outside()


@pytest.fixture
def start(far_node):
    started = []

    def start(ring, collect, *places, **options):
        started.append(
            pixring.ray.Collectors(ring, collect, len(places), options=places, **options)
        )
        return started[-1]

    yield start
    assert nodes.bound_addresses() <= nodes.LOOPBACK
    for collectors in started:
        collectors.close()
    nodes.assert_gone("ray::Collector")


def rank():
    return int(os.environ["PIXRING_RANK"])


def observe(source, now):
    image = np.stack([np.random.default_rng(source).integers(0, 256, (32, 32), np.uint8)] * 4)
    for age in range(4):
        image[age, (now + age) % 32, :8] = (now + age) % 256
    return {"image": image, "count": np.array([source, now])}


def count_up(ring, steps=sys.maxsize):
    """Episodes of 50 steps, in which everything follows from the rank and the step's number."""
    writer = ring.writer()
    for now in range(steps):
        if now % 50 == 0:
            writer.reset(observe(rank(), now))
        ends = now % 100 == 49, now % 100 == 99
        writer.step(now, observe(rank(), now + 1), now / 2, *ends)
    return rank(), os.environ["PIXRING_WORKERS"], os.stat("/dev/shm").st_dev


def check(batch, arrived):
    """Each real step is exact, and is the next one of its collector."""
    for row in zip(*np.nonzero(batch.mask), strict=True):
        source, now = batch.obs["count"][row].tolist()
        assert now == arrived[source] == batch.action[row] == 2 * batch.reward[row]
        assert (batch.obs["image"][row] == observe(source, now)["image"]).all()
        assert (batch.next_obs["image"][row] == observe(source, now + 1)["image"]).all()
        flags = batch.first[row], batch.terminated[row], batch.truncated[row]
        assert flags == (now % 50 == 0, now % 100 == 49, now % 100 == 99)
        arrived[source] += 1


def rollouts(ring):
    fields = "obs next_obs action reward first terminated truncated mask"
    return ring.rollouts(2, 16, fields=fields, timeout=60)


def test_the_example_learns_from_both_nodes(far_node):
    example = nodes.ROOT / "examples/ray_collectors.py"
    output = subprocess.check_output([sys.executable, example, "--updates=300"])
    report = json.loads(output.splitlines()[-1])
    assert report["lanes_learnt"] == 4
    near, far = sorted(report["collectors"], key=lambda each: each["relayed"])
    assert (near["relayed"], near["steps_relayed"], far["relayed"]) == (False, 0, True)
    assert 0 < far["bytes_relayed"] < far["steps_relayed"] * 32 * 32 / 2
    for each in (near, far):
        assert each["sampled"] > 0 and each["restarts"] == 0
        assert 1 < each["newest_version"] <= report["version"]
    nodes.assert_gone("ray::Collector")


def test_every_step_arrives_once_exact_and_encoded(start, make_ring, far_node):
    ring = make_ring(STACK, mode="queue", capacity=200, frame_stack=4)
    collectors = start(ring, count_up, NEAR, FAR, args=(640,), codec="zstd", queue_steps=64)
    arrived = [0, 0]
    loader = rollouts(ring)
    while arrived != [640, 640]:
        check(next(loader), arrived)
    near, far = collectors.join(60)
    assert (near[:2], far[:2]) == ((0, "2"), (1, "2"))
    assert near[2] == os.stat("/dev/shm").st_dev != far[2]
    stats = collectors.stats()
    assert [each["steps_relayed"] for each in stats] == [0, 640]
    assert [each["state"] for each in stats] == ["finished"] * 2
    assert far_node.rings() == []
    assert stats[1]["bytes_relayed"] < 640 * 32 * 32 / 2
    assert [ring.stats()[key] for key in ("written", "writers", "writers_died")] == [1280, 0, 0]


def test_an_interrupted_start_leaves_no_collector_running(start, make_ring, monkeypatch):
    begin = threading.Thread.start

    def begin_all_but_the_second(thread):
        if thread.name == "pixring-collector-1":
            raise KeyboardInterrupt
        begin(thread)

    monkeypatch.setattr(threading.Thread, "start", begin_all_but_the_second)
    with pytest.raises(KeyboardInterrupt):
        start(make_ring(STACK), count_up, NEAR, NEAR, args=(10**9,))
    assert "pixring-collector-0" not in [thread.name for thread in threading.enumerate()]


def write_until_weights_come(ring, done):
    writer, written = ring.writer(timeout=0.3), 0
    writer.reset(frame(0))
    while True:
        try:
            writer.step(written, frame(written + 1), 0)
            written += 1
        except TimeoutError:
            if ring.pull({}):
                break
    done.touch()
    ring.shutdown()
    return written


def test_a_full_ring_holds_back_the_other_node_but_not_its_weights(start, make_ring, tmp_path):
    ring, done = make_ring(mode="queue", capacity=40), tmp_path / "done"
    collectors = start(ring, write_until_weights_come, FAR, args=(done,), queue_steps=16)
    wait_until(lambda: len(ring) == 40, 60)
    with pytest.raises(TimeoutError, match="collector 0 is still running"):
        collectors.join(1)
    ring.publish({"w": np.zeros(1)})
    wait_until(done.exists, 60)
    # The loader ends because the collector's shutdown() follows its last step.
    arrived = [batch.action[batch.mask] for batch in ring.rollouts(1, 8, timeout=60)]
    (written,) = collectors.join(60)
    assert 40 + 16 <= written <= 40 + 3 * 16
    assert np.concatenate(arrived).tolist() == list(range(written))


def echo_weights(ring):
    """Writes the weights' value as an action, and as a frame."""
    model, writer = {}, ring.writer()
    assert (ring.pull({}), ring.pull(model), ring.pull(model)) == (3, 3, None)
    while True:
        value = int(model["w"][0])
        assert (model["w"] == value).all()
        writer.add(frame(value), value, 0, frame(value), True, False)
        assert ring.pull(model, wait=True) == ring.version > value - 100


def test_weights_and_their_versions_are_the_same_on_both_nodes(start, make_ring):
    ring = make_ring(mode="queue", capacity=100)

    def publish(count):
        for _ in range(count):
            version = ring.publish({"w": np.full(100_000, ring.stats()["weights_version"] + 101)})
        return version

    newest = publish(3)
    collectors = start(ring, echo_weights, NEAR, FAR)
    episodes = ring.episodes(timeout=60)
    for _ in range(3):
        up_to_date = set()
        while len(up_to_date) < 2:
            step = next(episodes)
            assert step.action.tolist() == numbers(step.obs) == [step.version[0] + 100]
            if step.version[0] == newest:
                up_to_date.add(step.stream[0])
        newest = publish(5)
    ring.shutdown()
    assert collectors.join(60) == [None, None]


def play_in_rounds(ring):
    """As for synchronous PPO: ten steps of two environments for each version, then a flush."""
    model, writer = {}, ring.vector_writer(2, "disabled")
    writer.reset(np.stack([frame(0)] * 2))
    for start in itertools.count(0, 10):
        ring.pull(model, wait=True)
        for now in range(start, start + 10):
            writer.step([now] * 2, np.stack([frame(now + 1)] * 2), [0, 0])
        writer.flush()


def test_synchronous_rounds_get_one_flushed_run_from_every_stream(start, make_ring):
    ring = make_ring(mode="queue", capacity=64)
    start(ring, play_in_rounds, NEAR, FAR)
    version = ring.publish({"w": np.zeros(1)})
    wait_until(lambda: ring.stats()["writers"] == 4, 60)
    loader = ring.rollouts(4, 16, per_stream=True, timeout=60)
    for first in (0, 10, 20):
        batch = next(loader)
        assert batch.action[:, :10].tolist() == [list(range(first, first + 10))] * 4
        assert batch.version[batch.mask].tolist() == [version] * 40
        assert numbers(batch.last_obs) == [first + 10] * 4
        version = ring.publish({"w": np.zeros(1)})


def play_with_weights(ring):
    ring.pull({}, wait=True)
    with ring.vector_writer(2, "disabled") as writer:
        writer.reset(np.stack([frame(1), frame(11)]))
        writer.step([1, 11], np.stack([frame(2), frame(12)]), [0, 0], [True, False])


def start_a_child(ring):
    child = multiprocessing.get_context("spawn").Process(target=play_with_weights, args=(ring,))
    child.start()
    child.join()
    writer = ring.writer()
    writer.reset(frame(21))
    changes = ring.clear, ring.publish, ring.update_priorities, ring.update
    for call in (writer.act, ring.transitions, ring.indices, *changes):
        with pytest.raises(pixring.Error, match="on another node"):
            call()
    writer.step(21, frame(22), 0, priority=3)
    ring.close()


def test_a_far_collector_can_share_its_ring_and_is_told_what_stays_behind(start, make_ring):
    ring = make_ring(FRAME)
    ring.publish({"w": np.zeros(1)})
    ring.publish({"w": np.zeros(1)})
    start(ring, start_a_child, FAR).join(60)
    assert ring.priorities([0, 1, 2]).tolist() == [1, 1, 3]
    batch = ring.gather([0, 1, 2])
    assert (numbers(batch.obs), numbers(batch.next_obs)) == ([1, 11, 21], [2, 12, 22])
    assert batch.version.tolist() == [2, 2, 0]
    assert len(set(batch.stream.tolist())) == 3


def test_play_gives_every_env_of_both_nodes_its_own_seed(start, make_ring):
    from play_support import Walk

    ring = make_ring(Walk.observation_space, Walk.action_space, mode="queue", capacity=64)
    start(ring, pixring.gymnasium.Play(Walk, envs=2, seed=0), NEAR, FAR)
    seeds = {}
    for episode in ring.episodes(timeout=60):
        assert episode.next_obs["at"][:, 1].tolist() == episode.action.tolist()
        seeds[episode.stream[0]] = episode.obs["seed"][0]
        if len(seeds) == 4:
            break
    assert len(set(seeds.values())) == 4


def fail_after_a_step(ring):
    play(ring.writer(), [rank(), rank() + 1], terminated=True)
    raise KeyError("no such level")


def test_the_learner_gets_the_error_when_no_collector_is_left(start, make_ring):
    ring = make_ring(mode="queue", capacity=100)
    collectors = start(ring, fail_after_a_step, NEAR, FAR, max_restarts=1)
    assert sorted(step.action[0] for step in ring.episodes(timeout=60)) == [0, 0, 1, 1]
    with pytest.raises(pixring.WriterDied, match=r"(?s)2 of 2.*fail_after_a_step.*no such level"):
        collectors.close()
    assert [(each["state"], each["restarts"]) for each in collectors.stats()] == [("failed", 1)] * 2


def die_once(ring):
    writer = ring.writer()
    play(writer, [writer.stream, 9], terminated=True)
    if writer.stream == 0:
        os._exit(1)


def test_a_read_waits_for_a_killed_collector_to_restart(start, make_ring):
    ring = make_ring(mode="queue", capacity=100)
    collectors = start(ring, die_once, NEAR, max_restarts=-1)
    episodes = ring.episodes(timeout=60)
    assert [next(episodes).action[0] for _ in range(2)] == [0, 1]
    collectors.join(60)
    assert (ring.stats()["writers_died"], collectors.stats()[0]["restarts"]) == (1, 1)


def count_until_closed(ring):
    with contextlib.suppress(pixring.Closed):
        count_up(ring)
    return rank()


CARELESS_LEARNER = """
from ray import shutdown
import os, ray, pixring, ray_cases as cases
ray.init("auto")
ring = pixring.Ring(cases.STACK, pixring.Array((), "int64"), mode="queue", capacity=100)
places = [cases.NEAR, cases.FAR]
collectors = pixring.ray.Collectors(ring, cases.count_until_closed, 2, options=places)
cases.wait_until(lambda: ring.stats()["writers"] == 2, 60)
"""


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("pass", 0),
        # The results can only have come while Ray was still there.
        ("ray.shutdown(); assert collectors.join(0) == [0, 1]", 0),
        ("shutdown(); assert collectors.join(0) == [0, 1]; collectors.close()", 0),
        ("os.kill(os.getpid(), 9)", -9),
    ],
)
def test_no_actor_outlives_a_learner_that_never_closes_them(far_node, ending, status):
    assert subprocess.run([sys.executable, "-c", CARELESS_LEARNER + ending]).returncode == status
    nodes.assert_gone("ray::Collector")


LEARNER_WITH_GARBAGE = """
import contextlib, gc, ray, pixring, ray_cases as cases
gc.disable()
ray.init("auto")
ring = pixring.Ring(cases.FRAME, pixring.Array((), "int64"), capacity=100)
cycle = [pixring.ray.Collectors(ring, cases.fail_after_a_step, 2, options=[cases.NEAR, cases.FAR])]
cycle.append(cycle)
with contextlib.suppress(pixring.WriterDied):
    cycle[0].join()
assert len(ring) == 2
del cycle
ray.shutdown()
gc.set_debug(gc.DEBUG_SAVEALL)
gc.collect()
assert not [each for each in gc.garbage if type(each) in (ray.ObjectRef, ray.actor.ActorHandle)]
"""


def test_failures_leave_nothing_for_another_thread_to_free_during_shutdown(far_node):
    subprocess.run([sys.executable, "-c", LEARNER_WITH_GARBAGE], check=True)
    nodes.assert_gone("ray::Collector")


def test_collectors_stop_when_the_thread_that_sends_weights_frees_them(
    far_node, make_ring, monkeypatch
):
    ring = make_ring(STACK, mode="queue", capacity=100)
    held = [pixring.ray.Collectors(ring, count_up, 1, options=FAR)]
    wait_until(lambda: len(ring) > 0, 60)
    # As the garbage collector would, in whichever thread it happens to run.
    monkeypatch.setattr("ray.put", lambda weights: held.clear())
    ring.publish({"w": np.zeros(1)})
    wait_until(lambda: not held and not ring.stats()["writers"], 60)
    nodes.assert_gone("ray::Collector")


def test_the_run_goes_on_when_a_node_is_killed(start, make_ring, far_node):
    ring = make_ring(STACK, mode="queue", capacity=200, frame_stack=4)
    nowhere = {"resources": {"missing": 1}}
    collectors = start(ring, count_up, NEAR, FAR, nowhere)
    arrived, loader = [0, 0], rollouts(ring)
    while min(arrived) < 300:
        check(next(loader), arrived)
    far_node.kill()
    deadline = time.monotonic() + 60
    while collectors.stats()[1]["state"] != "failed":
        assert time.monotonic() < deadline
        check(next(loader), arrived)
    assert ring.stats()["writers"] == 1
    goal = arrived[0] + 500
    while arrived[0] < goal:
        check(next(loader), arrived)
    assert [each["state"] for each in collectors.stats()] == ["running", "failed", "starting"]

    with pytest.raises(pixring.WriterDied, match="1 of 3 collectors failed"):
        collectors.close()
    assert [ring.stats()[key] for key in ("writers", "writers_died", "shut_down")] == [0, 0, False]
    ring.shutdown()
    for batch in loader:
        check(batch, arrived)
    assert arrived[1] == collectors.stats()[1]["steps_relayed"]
    assert sum(arrived) == ring.stats()["written"]
