"""Snapshots, kept rings and packets of version 0.1 open whole, and can be written on."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from released_support import archives, assert_same, assert_step, story, take, unpack
from support import in_thread

import pixring

# isort: split
import make_rings
import packets
import seeded

RECORDED = json.loads((archives.GOLDEN / "rings.json").read_text())
QUEUES = [case for case in RECORDED if RECORDED[case]["stats"]["mode"] == "queue"]
REPLAYS = [case for case in RECORDED if case not in QUEUES]
SETTINGS = ("mode", "codec", "level", "capacity", "replay_ratio", "keep", "shut_down")
COUNTS = ("steps", "written", "delivered", "episodes", "stale_updates", "weights_version")
FIELDS = (*story.step(0, 0), "index", "last", "version", "stream", "mask")


@pytest.fixture
def open_ring(case, tmp_path):
    with archives.placed(unpack(case, tmp_path) / case) as opener:
        yield opener


def assert_tickets(ring, first, end, *breaks):
    breaks = (make_rings.REPLAY_TIMES.stop, *breaks)
    batch = ring.gather(np.arange(first, end))
    for row, ticket in enumerate(range(first, end)):
        time, env = divmod(ticket, story.ENVS)
        assert_step(batch, row, env, time, breaks)
    return batch


def resume_writers(ring, time):
    writers = [ring.writer(timeout=10) for _ in range(story.ENVS)]
    for env, writer in enumerate(writers):
        writer.reset(story.step(env, time)["obs"])
    return writers


def drain(ring, *breaks):
    """The times that each environment's steps have, in the order of delivery."""
    times = {env: [] for env in range(story.ENVS)}
    ring.shutdown()
    with ring.rollouts(2, 5, fields=FIELDS, timeout=10) as loader:
        for batch in loader:
            for position in zip(*np.nonzero(batch.mask), strict=True):
                env, time = divmod(int(batch.action["move"][position]), 1000)
                assert_step(batch, position, env, time, breaks)
                times[env].append(time)
    ring.resume()
    return times


def each_env(times):
    return {env: list(times) for env in range(story.ENVS)}


@pytest.mark.parametrize("case", RECORDED)
def test_spaces_settings_counts_and_weights_are_kept(case, open_ring):
    recorded = RECORDED[case]["stats"]
    with open_ring() as ring:
        assert (ring.observation_space, ring.action_space) == (story.OBSERVATION, story.ACTION)
        assert ring.extras == story.EXTRAS
        stats = ring.stats()
        for key in (*SETTINGS, *COUNTS, "writers", "writers_died"):
            assert stats[key] == recorded[key], key
        if "memory" in make_rings.CASES[case]:
            assert stats["bytes_limit"] == recorded["bytes_limit"]
        model = {}
        if not case.endswith(".snapshot"):
            assert ring.pull(model) == 2
            assert_same(model, story.weights(2))
        assert ring.publish(story.weights(3)) == 3
        assert ring.pull(model) == 3
        assert_same(model, story.weights(3))


@pytest.mark.parametrize("case", REPLAYS)
def test_a_replay_ring_has_every_step_and_is_written_on(case, open_ring, tmp_path):
    end, held = (RECORDED[case]["stats"][key] for key in ("written", "steps"))
    with open_ring() as ring:
        tickets = np.arange(end - held, end)
        batch = assert_tickets(ring, end - held, end)
        assert batch.stream.tolist() == (tickets % story.ENVS).tolist()
        written = story.priority(tickets // story.ENVS)
        priorities = np.where(tickets % 10, written, story.UPDATED_PRIORITY)
        assert ring.priorities(tickets).tolist() == priorities.tolist()

        # A few steps beside the old ones, and then enough to reuse every block.
        time = end // story.ENVS
        writers = resume_writers(ring, time)
        assert min(writer.stream for writer in writers) >= story.ENVS
        for times in (range(time, time + 2), range(time + 2, time + 70)):
            end = story.play(ring, writers, times)[-1] + 1
            assert end == times.stop * story.ENVS
            assert len(ring) >= held // 3  # new writers take blocks, and old ones must make room
            assert_tickets(ring, end - min(len(ring), 150), end)
        ring.update_priorities(end - 1, 77.0)
        held = len(ring)
        ring.save(tmp_path / "again")
    reopened = [] if case.endswith(".snapshot") else [open_ring]
    for opener in (*reopened, lambda: pixring.Ring.load(tmp_path / "again")):
        with opener() as ring:
            assert (len(ring), ring.priorities(end - 1)) == (held, 77)
            assert_tickets(ring, end - 30, end, end // story.ENVS)


@pytest.mark.parametrize("case", [case for case in RECORDED if RECORDED[case]["seeded"]])
def test_seeded_loaders_give_the_released_batches(case, open_ring):
    with open_ring() as ring:
        for read, recorded in RECORDED[case]["seeded"].items():
            # 0.1 never drew an episode that was shorter than the run.
            whole_runs = {"pad": False} if seeded.READS[read][0] == "sequences" else {}
            drawn = seeded.draw(ring, read, **whole_runs)
            assert drawn["index"] == recorded["index"], read
            assert drawn["weight"] == pytest.approx(recorded["weight"], abs=2e-5), read
            assert drawn["digest"] == recorded["digest"], read


@pytest.mark.parametrize("case", QUEUES)
def test_a_queue_delivers_what_was_not_released_and_then_new_steps(case, open_ring):
    end = make_rings.QUEUE_TIMES.stop
    first = end - RECORDED[case]["stats"]["steps"] // story.ENVS
    with open_ring() as ring:
        writers = resume_writers(ring, end)
        for _ in range(12):
            story.play(ring, writers, range(end, end := end + 8))
            for writer in writers:
                writer.flush()
            assert drain(ring, make_rings.QUEUE_TIMES.stop) == each_env(range(first, end))
            first = end
        assert len(ring) == 0


def test_a_snapshot_loads_into_a_file(tmp_path):
    snapshot = unpack("memory.snapshot", tmp_path) / "memory.snapshot"
    stats = RECORDED["memory.snapshot"]["stats"]
    with pixring.Ring.load(snapshot, ring_path=tmp_path / "ring") as ring:
        assert (ring.stats()["backing"], len(ring)) == ("file", stats["steps"])
        assert_tickets(ring, stats["written"] - stats["steps"], stats["written"])


@pytest.mark.parametrize("case", ["large.ring"])
def test_a_ring_of_many_gigabytes_opens_in_place(open_ring, tmp_path):
    path = tmp_path / "large.ring"
    before = path.stat()
    assert before.st_size > 16 << 30
    with open_ring() as ring, ring.writer() as writer:
        maps = [line.split() for line in Path("/proc/self/maps").read_text().splitlines()]
        assert {fields[1] for fields in maps if fields[-1] == str(path)} >= {"rw-s"}
        writer.reset(story.large_frame(20))
        assert writer.step(20, story.large_frame(21), 1.0) == 20
    with open_ring() as ring:
        batch = ring.gather(np.arange(21))
    frames = np.stack([story.large_frame(time) for time in range(22)])
    assert_same((batch.obs, batch.next_obs, batch.action), (frames[:-1], frames[1:], np.arange(21)))
    after = path.stat()
    assert (after.st_ino, os.listdir(tmp_path)) == (before.st_ino, [path.name])
    assert after.st_blocks * 512 < before.st_size // 100


@pytest.mark.parametrize("codec", ["delta", "raw", "zstd"])
def test_packets_are_imported_and_the_ring_is_written_on(codec, tmp_path):
    files = sorted(unpack("packets", tmp_path).glob(f"{codec}-*.packet"))
    with make_rings.new_ring(mode="queue", capacity=100, codec=codec) as ring:
        packets.import_all(ring, [file.read_bytes() for file in files])
        assert drain(ring, 24) == each_env(range(24))
        writers = resume_writers(ring, 24)
        story.play(ring, writers, range(24, 28))
        for writer in writers:
            writer.close()
        assert drain(ring, 24, 28) == each_env(range(24, 28))


@pytest.mark.parametrize("case", ["memory.ring"])
def test_a_kept_ring_serves_actions(open_ring):
    with open_ring() as ring, ring.server(1, timeout=10) as server:
        client, step = resume_writers(ring, 100)[0], story.step(0, 100)
        asked = in_thread(client.act)
        request = next(server)
        assert_same(take(request.obs, 0), step["obs"])
        request.reply({key: np.asarray(part)[None] for key, part in step["action"].items()})
        assert_same(asked.result(10), step["action"])
