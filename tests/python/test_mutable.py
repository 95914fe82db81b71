"""Mutable fields, and bfloat16 extras."""

import pickle

import numpy as np
import pytest
import torch
from support import FRAME, NUMBER, frame, in_thread, open_relay, play

import pixring
from pixring import Array

EXTRAS = {
    "latent": {"deter": Array(3, "float32"), "stoch": (Array((2, 2), "uint8"),)},
    "value": Array((), "float32"),
    "plain": NUMBER,
}
HALF = {"half": Array(4, "bfloat16")}
VALUE = {"extras": {"value": Array((), "float32")}, "mutable": ["value"]}


def latents(numbers):
    numbers = np.asarray(numbers)
    stoch = np.broadcast_to(numbers[..., None, None] % 256, (*numbers.shape, 2, 2))
    return {"deter": numbers[..., None] + np.arange(3), "stoch": (stoch,)}


def write(writer, count, **extras):
    """Steps whose extras are these functions of their number."""
    writer.reset(frame(0))
    return [
        writer.step(i, frame(i + 1), 1.0, **{name: make(i) for name, make in extras.items()})
        for i in range(count)
    ]


@pytest.fixture(params=["replay", "queue"])
def ring(request, make_ring):
    """Twelve steps. Each has its number as its value, and no latent."""
    ring = make_ring(extras=EXTRAS, mutable=["latent", "value", "reward"], mode=request.param)
    with ring.writer() as writer:
        write(writer, 12, plain=int, value=float)
    return ring


def read(ring, index, **options):
    return ring.gather(index, fields=["latent", "value", "plain", "reward"], **options)


def contents(ring):
    batch = read(ring, np.arange(12))
    leaves = batch.latent["deter"], batch.latent["stoch"][0], batch.value, batch.reward
    return [leaf.tolist() for leaf in leaves]


def test_a_mutable_extra_is_what_was_written_or_else_zero(ring):
    assert ring.mutable == ["latent", "value", "reward"]
    deter, stoch, value, reward = contents(ring)
    assert not np.any(deter)
    assert not np.any(stoch)
    assert (value, reward) == (list(range(12)), [1.0] * 12)


@pytest.mark.parametrize("index", [5, [7, 2], [[1, 2, 3], [9, 8, 0]], np.zeros((0, 2), int)])
def test_an_update_takes_an_index_of_any_shape_and_nested_values(ring, index):
    index = np.asarray(index)
    ring.update(index, latent=latents(index + 100))
    expected = np.zeros((12, 3))
    expected[index] = latents(index + 100)["deter"]
    deter, stoch, value, _ = contents(ring)
    assert deter == expected.tolist()
    assert [each[1][1] for each in stoch] == expected[:, 0].tolist()
    assert value == list(range(12))


def test_an_update_takes_tensors_and_comes_through_any_handle(ring):
    with pickle.loads(pickle.dumps(ring)) as other:
        values = torch.tensor([[0.5, 1.5], [2.5, 3.5]], requires_grad=True)
        other.update(torch.tensor([[0, 1], [2, 3]]), value=values.double().T)
    assert read(ring, [0, 1, 2, 3]).value.tolist() == [0.5, 2.5, 1.5, 3.5]


def test_padding_is_ignored_and_the_last_duplicate_wins(ring):
    ring.update([3, -1, 3, 4], value=[10, 20, 30, 40])
    assert read(ring, np.arange(12)).value.tolist() == [0, 1, 2, 30, 40, *range(5, 12)]


def test_an_evicted_step_is_ignored(make_ring):
    ring = make_ring(capacity=10, **VALUE)
    index = play(ring.writer(), range(26))
    ring.update(index[:15], value=np.ones(15))
    assert not ring.gather(index[15:], fields=["value"]).value.any()


@pytest.mark.parametrize(
    ("index", "fields", "kind", "words"),
    [
        ([1], {"plain": [1]}, ValueError, r"'plain' is not mutable.*\['latent', 'value', 'rew"),
        ([1], {"action": [1]}, ValueError, "'action' is not mutable"),
        ([1, 2], {"value": [1, 2, 3]}, ValueError, r"shape \(3,\), but must have \(2,\)"),
        ([1, 2], {"latent": latents([[1, 2]])}, ValueError, r"latent.deter has shape \(1, 2, 3\)"),
        ([1], {"latent": {"deter": [[1, 2, 3]]}}, ValueError, "lacks the key 'stoch'"),
        ([1], {"value": [1e300]}, ValueError, "cannot hold"),
        ([1], {"value": ["a"]}, TypeError, "real numbers"),
        ([1, 12], {"value": [1, 2]}, IndexError, "12 at position 1 was never written"),
        ([1, -2], {"value": [1, 2]}, IndexError, "-2 at position 1"),
        ([1.0], {"value": [1]}, TypeError, "index must hold integers"),
    ],
)
def test_a_refused_update_changes_nothing(ring, index, fields, kind, words):
    before = contents(ring)
    with pytest.raises(kind, match=words):
        ring.update(index, reward=np.full(len(index), 9), **fields)
    assert contents(ring) == before


@pytest.mark.parametrize(
    ("options", "kind", "words"),
    [
        ({"mutable": "value"}, TypeError, "a list of names"),
        ({"mutable": ["obs"]}, ValueError, "mutable names 'obs'.*'latent', 'value', 'plain'"),
        ({"mutable": [["value"]]}, ValueError, "mutable names"),
        (
            {"extras": {"wide": Array(1 << 20, "uint8")}, "mutable": ["wide"], "memory": "16MiB"},
            ValueError,
            "mutable fields are not compressed.*One writer needs memory=",
        ),
    ],
)
def test_a_ring_that_cannot_have_these_mutable_fields_says_why(make_ring, options, kind, words):
    with pytest.raises(kind, match=words):
        make_ring(**{"extras": EXTRAS} | options)


def test_processes_must_agree_on_what_is_mutable(ring):
    same = {"name": ring.name, "mode": ring.stats()["mode"], "exist_ok": True}
    same["extras"] = EXTRAS
    pixring.Ring(FRAME, NUMBER, mutable=["reward", "value", "latent", "reward"], **same).close()
    for mutable in (["latent", "value"], ["latent", "reward"]):
        with pytest.raises(ValueError, match="mutable"):
            pixring.Ring(FRAME, NUMBER, mutable=mutable, **same)


def test_connect_takes_mutable():
    with pixring.connect(FRAME, NUMBER, capacity=10, **VALUE) as ring:
        assert ring.mutable == ["value"]


def test_returns_use_the_new_rewards(ring):
    ring.update([3, 5], reward=[8, -4])
    assert read(ring, [2, 3, 4], n_step=3, gamma=0.5).reward.tolist() == [5.25, 7.5, -0.75]


@pytest.mark.parametrize("settings", [{}, {"capacity": 20, "codec": "raw"}])
def test_a_snapshot_keeps_the_values(ring, tmp_path, settings):
    ring.update([3, 5], reward=[8, -4], latent=latents([30, 50]))
    ring.save(tmp_path / "snapshot")
    with pixring.Ring.load(tmp_path / "snapshot", **settings) as loaded:
        assert contents(loaded) == contents(ring)
        loaded.update(0, reward=2)
        assert read(loaded, 0).reward == 2


def test_a_vector_writer_may_leave_a_mutable_extra_out(make_ring):
    ring = make_ring(**VALUE)
    writer = ring.vector_writer(2, "disabled")
    frames = np.stack([frame(0)] * 2)
    writer.reset(frames)
    index = [writer.step([0, 0], frames, [0, 0], **extras) for extras in ({"value": [4, 5]}, {})]
    assert ring.gather(index, fields=["value"]).value.tolist() == [[4, 5], [0, 0]]


def test_a_server_may_leave_a_mutable_extra_out(make_ring):
    ring = make_ring(extras=HALF, mutable=["half", "reward"])
    server, writer = ring.server(1), ring.writer()
    writer.reset(frame(0))
    for extras in ({"half": [[1.0, 2, 3, 4]]}, {}):
        action = in_thread(writer.act, 20)
        next(server).reply([0], **extras)
        writer.step(action.result(20), frame(1), 3.0)
    batch = ring.gather([0, 1], fields=["half", "reward"], device="cpu")
    assert batch.half.tolist() == [[1, 2, 3, 4], [0, 0, 0, 0]]
    assert batch.reward.tolist() == [3, 3]


# Queues


@pytest.mark.parametrize("size", [{"capacity": 16}, {"capacity": 16, "memory": "1MiB"}])
def test_a_slow_streams_steps_keep_their_values_while_a_queue_laps_them(make_ring, tmp_path, size):
    ring = make_ring(mode="queue", **size, **VALUE)
    slow, fast = ring.writer(), ring.writer()
    held = write(slow, 3, value=lambda i: -i - 1)
    with ring.rollouts(1, 4, release="manual", fields=["value", "index"]) as loader:
        for lap in range(200):
            index = write(fast, 4, value=lambda i, lap=lap: lap + i)
            assert next(loader).value.tolist() == [[lap + i for i in range(4)]]
            ring.update(index, value=np.full(4, 0.5))
            assert ring.gather(index, fields=["value"]).value.tolist() == [0.5] * 4
            loader.release()
            ring.update(index, value=np.full(4, 9))
        ring.update(held[1], value=7)
        slow.step(0, frame(0), 0.0)
        ring.save(tmp_path / "snapshot")
        assert next(loader).value.tolist() == [[-1, 7, -3, 0]]
    with pixring.Ring.load(tmp_path / "snapshot") as loaded:
        assert next(loaded.rollouts(1, 4, fields=["value"])).value.tolist() == [[-1, 7, -3, 0]]


@pytest.mark.parametrize("observation", [NUMBER, FRAME, Array((64, 64, 3), "uint8")])
@pytest.mark.parametrize("width", [1, 5000])
def test_a_queue_with_mutable_fields_holds_its_capacity(make_ring, observation, width):
    extras = {"wide": Array(width, "int32")}
    ring = make_ring(observation, mode="queue", capacity=300, extras=extras, mutable=["wide"])
    obs, writer = np.zeros(observation.shape, observation.dtype), ring.writer(timeout=0)
    index = [writer.add(obs, 0, 0, obs, True, wide=np.full(width, i)) for i in range(300)]
    assert (np.arange(300) == ring.gather(index, fields=["wide"]).wide.T).all()
    assert ring.stats()["bytes_reserved"] < 64 << 20


def test_packets_carry_the_values(make_ring):
    options = {"extras": EXTRAS, "mutable": ["latent", "value", "reward"]}
    source, target = make_ring(mode="queue", **options), make_ring(**options)
    with source.writer() as writer:
        write(writer, 12, plain=int, latent=latents)
    source.update([3, 5], reward=[8, -4], value=[1, 2])
    expected = contents(source)
    exporter, importer = open_relay(source, target)
    importer.write(exporter.next(1, 0))
    assert contents(target) == expected


# bfloat16

FLOATS = [[1.0, -0.0, 1 + 2**-8, 1 + 3 * 2**-8], [np.inf, np.nan, 1e-40, 3.38e38]]


def bits(tensor):
    return tensor.nan_to_num(7, np.inf).view(torch.int16).tolist()


@pytest.mark.parametrize("mutable", [[], ["half"]])
@pytest.mark.parametrize(
    "make",
    [
        list,
        np.float32,
        np.float64,
        lambda row: torch.tensor(row, requires_grad=True),
        lambda row: torch.tensor([row, row]).T.contiguous().bfloat16()[:, 0],
    ],
)
def test_floats_go_into_bfloat16_as_torch_rounds_them(make_ring, mutable, make):
    ring = make_ring(extras=HALF, mutable=mutable)
    index = write(ring.writer(), 2, half=lambda i: make(FLOATS[i]))
    half = ring.gather(index, fields=["half"], device="cpu").half
    assert half.dtype == torch.bfloat16
    assert bits(half) == bits(torch.tensor(FLOATS).bfloat16())


@pytest.mark.parametrize("value", [3, 2.5, True, 1 << 70, np.float32(4), torch.tensor(-6.0)])
def test_a_lone_number_goes_into_bfloat16(make_ring, value):
    ring = make_ring(extras={"half": Array((), torch.bfloat16)}, mutable=["half"])
    index = write(ring.writer(), 2, half=lambda i: 0 if i else value)
    ring.update(index[1], half=value)
    assert ring.gather(index, fields=["half"], device="cpu").half.tolist() == [float(value)] * 2


@pytest.mark.parametrize("value", [257, 2**60 + 1, 10**400, 3.4e38, 1e300, torch.tensor(-3.4e38)])
def test_bfloat16_refuses_what_it_cannot_hold(make_ring, value):
    ring = make_ring(extras={"half": Array((), "bfloat16")})
    with pytest.raises(ValueError, match="half is bfloat16, which cannot hold"):
        write(ring.writer(), 1, half=lambda i: value)


def test_only_an_extra_can_be_bfloat16(make_ring):
    ring = make_ring(extras=HALF)
    assert pickle.loads(pickle.dumps(ring.extras)) == HALF
    assert repr(HALF["half"]) == "Array((4,), 'bfloat16')"
    with pytest.raises(ValueError, match="Only an extra can be bfloat16"):
        make_ring(HALF)


def test_numpy_reads_bfloat16_through_ml_dtypes(make_ring):
    ml_dtypes = pytest.importorskip("ml_dtypes", reason="NumPy's bfloat16 is in ml_dtypes")
    ring = make_ring(extras=HALF | VALUE["extras"], mutable=["half", "value"])
    given = np.array([1.5, 2, 3, 4], ml_dtypes.bfloat16)
    index = write(ring.writer(), 2, half=lambda i: given)
    ring.update(index[1], half=given[::-1], value=given[0])
    batch = ring.gather(index, fields=["half", "value"])
    assert batch.half.dtype == ml_dtypes.bfloat16
    assert batch.half.tolist() == [[1.5, 2, 3, 4], [4, 3, 2, 1.5]]
    assert batch.value.tolist() == [0, 1.5]
