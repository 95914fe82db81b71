"""Snapshots, kept rings, packets and loader states with all that version 0.3 added open whole."""

import json
import struct

import loader_states
import numpy as np
import pytest
from released_support import archives, packets

import pixring

# isort: split
import make_rings_3 as made

GOLDEN = archives.GOLDEN.parents[1] / "v2/0.3"
LEVELS = ["portable", "avx2", "avx512"]
KINDS = ["snapshot", "ring"]
DIVIDED_OLDEST = 1218


@pytest.fixture
def frames(tmp_path):
    return archives.unpack(GOLDEN / "frames.tar.gz", tmp_path)


@pytest.fixture
def divided(tmp_path):
    return archives.unpack(GOLDEN / "divided.tar.gz", tmp_path)


def number(data, offset, kind="I"):
    return struct.unpack_from(f"<{kind}", data, offset)[0]


def assert_steps(ring, folder):
    steps = range(made.STEPS)
    assert ring.indices().tolist() == list(steps)
    batch = ring.gather(ring.indices())
    assert made.digests(batch) == json.loads((folder / "digests.json").read_text())
    for part, later in ((batch.obs, 0), (batch.next_obs, 1)):
        each = [made.observation(made.time_of(index) + later) for index in steps]
        written = {key: [observation[key] for observation in each] for key in each[0]}
        assert set(part) == set(written)
        for key, bound in (made.MAX_ERROR | {"noise": 0}).items():
            assert np.abs(part[key].astype(int) - written[key]).max() == bound, key
        for key in made.QUALITY:
            assert np.abs(part[key].astype(int) - written[key]).mean() < 6, key
        for key in ("mission", "short"):
            assert part[key].tolist() == written[key]
    assert batch.action.tolist() == [made.word(index + 1) for index in steps]
    for key in ("said", "tag"):
        assert batch[key].tolist() == [made.extras(index)[key] for index in steps]
    assert batch.note.tolist() == [made.note(index) for index in steps]
    assert batch.reward.tolist() == [index / 2 for index in steps]
    assert batch.terminated.tolist() == [index == made.EPISODE - 1 for index in steps]
    assert not batch.truncated.any()
    if ring.stats()["mode"] == "replay":
        assert ring.priorities(ring.indices()).tolist() == [made.priority(i) or 3 for i in steps]


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("case", ["queue", "replay", "dropped"])
def test_banded_and_lossy_frames_and_text_are_all_there(case, kind, level, frames, monkeypatch):
    monkeypatch.setenv("PIXRING_SIMD", level)
    with archives.placed(frames / f"{case}.{kind}") as open_ring, open_ring() as ring:
        assert_steps(ring, frames)
        assert ring.extras["tag"].characters == made.CHARACTERS
        fields = ring.stats()["fields"]
        for key, quality in made.QUALITY.items():
            assert fields[f"obs.{key}"]["quality"] == (None if case == "dropped" else quality)
        with ring.writer() as writer:
            added = ring.gather([made.add(writer, 0)])
    written = made.observation(0)
    np.testing.assert_array_equal(added.obs["packed"][0], written["packed"])
    assert np.array_equal(added.obs["colour"][0], written["colour"]) == (case == "dropped")


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("mode", ["queue", "replay"])
def test_packets_of_version_3_deliver_every_value(mode, level, frames, monkeypatch):
    monkeypatch.setenv("PIXRING_SIMD", level)
    sent = [path.read_bytes() for path in sorted(frames.glob("*.packet"))]
    assert [packet[8:16] for packet in sent] == [b"XPACKET\x03"] * 2
    with made.new_ring(mode=mode) as ring:
        packets.import_all(ring, sent)
        assert_steps(ring, frames)


def test_a_ring_whose_quality_was_dropped_remembers_that_it_had_one(frames):
    with pytest.raises(ValueError, match="no max_error can hold"):
        pixring.Ring.load(frames / "dropped.snapshot", max_error={"colour": 4})


@pytest.mark.parametrize("case", ["queue", "replay", "dropped"])
def test_a_kept_ring_goes_on_with_its_id_and_origin_and_a_load_gets_its_own(case, frames):
    def id_and_origin(ring):
        ring.save(frames / "again")
        return struct.unpack_from("<QQ", (frames / "again").read_bytes(), 16 + 368)

    def checksum(name):
        return number((frames / f"{name}.snapshot").read_bytes(), -8, "Q")

    saved_id = number((frames / f"{case}.snapshot").read_bytes(), 16 + 368, "Q")
    with archives.placed(frames / f"{case}.ring") as open_ring, open_ring() as ring:
        assert id_and_origin(ring) == (saved_id, checksum("replay") if case == "dropped" else 0)
    with pixring.Ring.load(frames / f"{case}.snapshot") as ring:
        new_id, origin = id_and_origin(ring)
    assert saved_id and new_id not in (0, saved_id) and origin == checksum(case)


def pieces(snapshot):
    """Each image's keys and deltas in the first record, as docs/internals/formats.md has them."""
    config, schema = snapshot[16:], snapshot[528:]
    record = schema[number(config, 48) :]
    rows, data = number(record, 20), record[32:]
    # The action and "said" are frames, "tag" is not, and "note" lies in a column.
    offset, places = 20 + 20 + 20 + 8, {}
    for field in range(number(config, 44)):
        name = schema[344 * field :].split(b"\0", 1)[0].decode()
        if name.startswith("obs."):
            places[name.removeprefix("obs.")], offset = offset, offset + 20
    for row in range(rows):
        for key, place in places.items():
            for is_delta in (False, True):
                at = number(record, 28) + row * offset + place + 8 * is_delta
                start, length = struct.unpack_from("<II", data, at)
                if length and key in made.QUALITY | made.MAX_ERROR:
                    yield key, is_delta, length >> 29, data[start : start + length % 2**29]


@pytest.mark.parametrize("case", ["queue", "replay"])
def test_the_files_hold_every_new_kind_of_piece(case, frames):
    packed, lossy, zstd = 1, 2, 4
    found = list(pieces((frames / f"{case}.snapshot").read_bytes()))
    kinds = {(key, is_delta, tag) for key, is_delta, tag, _ in found}
    tags = dict.fromkeys(made.QUALITY, lossy) | dict.fromkeys(made.MAX_ERROR, packed)
    for key, tag in (tags | {"wrapped": lossy | zstd}).items():
        wanted = {(key, False, 0)} if key == "noise" else {(key, False, tag), (key, True, tag)}
        assert wanted <= kinds
    keys = {key: piece for key, is_delta, _, piece in found if not is_delta}
    assert (number(keys["packed"], 6, "H"), number(keys["depth"], 6, "H")) == (40, 96)  # band_rows
    assert keys["packed"][8 + 2 * 4] & 3 == 2  # a first row that is summed from the left
    assert keys["grey"][4 + 4 + 1] > 0  # high lines


def assert_flat_steps(ring, end):
    index = ring.indices()
    assert index.tolist() == list(range(index[0], end))
    batch = ring.gather(index)
    np.testing.assert_array_equal(batch.obs, [made.flat_frame(each) for each in index])
    np.testing.assert_array_equal(batch.next_obs, [made.flat_frame(each + 1) for each in index])
    assert (batch.action.tolist(), batch.reward.tolist()) == (index.tolist(), (index / 2).tolist())
    assert not (batch.terminated | batch.truncated).any()
    old = index < made.DIVIDED_STEPS
    np.testing.assert_array_equal(batch.latent[old], made.latent(index[old]))
    assert (batch.latent[~old] == index[~old, None]).all()


def test_the_divided_ring_has_gone_round_fewer_cells_than_it_has_slots(divided):
    data = (divided / "divided.ring").read_bytes()
    assert number(data, 352, "Q") >> 10 & 3 == 3  # PRIORITY_MARKS and DIVISION
    assert number(data, 512 + 1504) < min(number(data, 64, "Q"), made.DIVIDED_STEPS / 2)


@pytest.mark.parametrize("kind", KINDS)
def test_a_divided_ring_has_every_value_and_laps_again(kind, divided):
    with archives.placed(divided / f"divided.{kind}") as open_ring, open_ring() as ring:
        index = ring.indices()
        assert (index[0], ring.replay_ratio) == (DIVIDED_OLDEST, 1000)
        wanted = [made.divided_priority(each) or made.SPIKE_PRIORITY for each in index]
        assert ring.priorities(index).tolist() == wanted
        assert_flat_steps(ring, made.DIVIDED_STEPS)
        with ring.writer() as writer:
            for end in range(made.DIVIDED_STEPS, 2 * made.DIVIDED_STEPS):
                made.add_flat(writer, end)
                if end % 250 == 99:
                    assert_flat_steps(ring, end + 1)


@pytest.mark.parametrize("kind", KINDS)
def test_priorities_that_were_inherited_do_not_pass_a_spike_on(kind, divided):
    with archives.placed(divided / f"divided.{kind}") as open_ring, open_ring() as ring:
        ring.update_priorities([made.SPIKE], [2])
        with ring.writer() as writer:
            assert ring.priorities([made.add_flat(writer, made.DIVIDED_STEPS)]).tolist() == [3]


@pytest.mark.parametrize("read", loader_states.READS_SINCE_0_3)
@pytest.mark.parametrize("case", loader_states.LENGTHS)
def test_a_loader_state_of_version_2_goes_on_with_the_same_batches(case, read):
    saved = json.loads((GOLDEN / f"states/{case}.json").read_text())[read]
    with loader_states.filled(loader_states.LENGTHS[case]) as ring:
        loader = loader_states.READS_SINCE_0_3[read](ring)
        loader.load_state_dict(saved["state"])
        assert loader_states.starts(loader, 3) == saved["then"]
