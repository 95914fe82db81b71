"""Weights from the learner to collectors, and inference in the learner."""

import contextlib
import itertools

import numpy as np
import pytest
import torch
from support import FRAME, NUMBER, frame, in_thread, numbers, play, python
from torch.nn.parallel import DataParallel, DistributedDataParallel

import pixring
from pixring import Array
from pixring.ring._ring import attachment_of, puller_of


def network(width=4):
    return torch.nn.Sequential(torch.nn.Linear(3, width), torch.nn.BatchNorm1d(width))


def assert_same_weights(one, other):
    torch.testing.assert_close(one.state_dict(), other.state_dict(), rtol=0, atol=0)


def test_each_model_pulls_each_version_once_and_stamps_its_steps(make_ring):
    ring = make_ring()
    learner, actor, target = network(), network(), network()
    writer = ring.writer()
    assert ring.pull(actor) is None
    assert ring.publish(network().state_dict()) == 1
    assert ring.publish(learner.state_dict()) == 2
    play(writer, range(2))
    assert (ring.pull(actor), ring.pull(actor), ring.pull(target)) == (2, None, 2)
    play(writer, range(2))
    assert_same_weights(actor, learner)
    assert ring.gather([0, 1]).version.tolist() == [0, 2]


def test_arrays_load_into_a_module_and_tensors_into_arrays(make_ring):
    ring, learner, actor = make_ring(), network(), network()
    ring.publish({name: tensor.numpy() for name, tensor in learner.state_dict().items()})
    ring.pull(actor)
    assert_same_weights(actor, learner)
    ring.publish(learner.bfloat16())
    ring.pull(arrays := {"0.bias": (bias := np.zeros(4, np.float32))})
    assert arrays["0.bias"] is bias and bias.tolist() == learner[0].bias.tolist()


def test_tensors_of_any_dtype_and_layout_arrive_exactly(make_ring):
    dtypes = [torch.bfloat16, torch.float16, torch.bool, torch.complex64, torch.float8_e4m3fn]
    state = {str(dtype): torch.randn(3, 5).to(dtype).T for dtype in dtypes}
    state |= {"scalar": torch.tensor(2**53 + 1), "empty": torch.zeros(0, 3)}
    state |= {'a "strided" one': torch.arange(9.0)[::9], "leaf": torch.ones(2, requires_grad=True)}
    ring, pulled = make_ring(), {}
    ring.publish(state)
    assert (ring.pull(pulled), ring.pull(pulled)) == (1, None)
    assert pulled.keys() == state.keys()
    for name, tensor in state.items():
        assert (pulled[name].dtype, pulled[name].shape) == (tensor.dtype, tensor.shape)
        assert pulled[name].tolist() == tensor.tolist()


def test_a_dict_of_arrays_is_filled_and_then_updated_in_place(make_ring):
    ring, pulled = make_ring(), {}
    ring.publish({"w": np.arange(6.0).reshape(2, 3).T, "step": 5})
    assert ring.pull(pulled) == 1
    weights = pulled["w"]
    assert weights.tolist() == [[0, 3], [1, 4], [2, 5]]
    ring.publish({"w": np.ones((3, 2)), "step": 6})
    assert (ring.pull(pulled), ring.pull(pulled), ring.pull({})) == (2, None, 2)
    assert pulled["w"] is weights and (weights == 1).all() and pulled["step"] == 6


@pytest.mark.parametrize("other", [network(5), network()[:1]], ids=["shape", "keys"])
def test_a_model_that_does_not_fit_keeps_its_weights_and_the_stamp(make_ring, other):
    ring = make_ring()
    ring.publish(network().state_dict())
    before = {name: tensor.clone() for name, tensor in other.state_dict().items()}
    with pytest.raises(ValueError, match="Pull into a model like"):
        ring.pull(other)
    torch.testing.assert_close(dict(other.state_dict()), before)
    assert ring.version == 0


class Policy(torch.nn.Module):
    """It has a layer of its own called "module", as DataParallel has."""

    def __init__(self):
        super().__init__()
        self.module, self.head = network(), network()


def compiled(model):
    return torch.compile(model, backend="eager")


def with_head(wrap):
    def wrapped(model):
        model.head = wrap(model.head)
        return model

    return wrapped


WRAPPERS = {
    "plain": lambda model: model,
    "compiled": compiled,
    "DataParallel": DataParallel,
    "DDP": DistributedDataParallel,
    "compiled DDP": lambda model: compiled(DistributedDataParallel(model)),
    "DDP of compiled": lambda model: DistributedDataParallel(compiled(model)),
    "compiled head": with_head(compiled),
    "parallel head": with_head(DataParallel),
    "compiled twice": lambda model: compiled(with_head(compiled)(model)),
}


@pytest.fixture
def process_group(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    store = torch.distributed.HashStore()
    torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    yield
    torch.distributed.destroy_process_group()


def test_wrappers_on_either_side_do_not_matter(make_ring, process_group):
    for sent, received, as_dicts in itertools.product(WRAPPERS, WRAPPERS, (False, True)):
        learner, actor = WRAPPERS[sent](Policy()), WRAPPERS[received](Policy())
        target = actor.state_dict() if as_dicts else actor
        with make_ring() as ring:
            ring.publish(learner.state_dict() if as_dicts else learner)
            assert ring.pull(target) == 1
        pulled = target if as_dicts else actor.state_dict()
        for got, wanted in zip(pulled.values(), learner.state_dict().values(), strict=True):
            assert torch.equal(got.cpu(), wanted.cpu()), (sent, received)


def test_layers_that_differ_only_by_a_wrappers_name_are_not_confused(make_ring):
    def model():
        outer = torch.nn.Linear(2, 2)
        outer.module = torch.nn.Linear(2, 2)
        return outer

    ring, learner, actor = make_ring(), model(), model()
    ring.publish(DataParallel(learner))
    ring.pull(actor)
    assert_same_weights(actor, learner.cpu())
    ring.pull(as_published := {})
    assert list(as_published) == list(DataParallel(learner).state_dict())
    with pytest.raises(ValueError, match="differ in their keys"):
        ring.pull(DataParallel(torch.nn.Linear(2, 2)))


def test_what_would_need_pickle_is_refused_by_name(make_ring):
    ring = make_ring()
    with pytest.raises(TypeError, match="'config'"):
        ring.publish({"w": np.zeros(3), "config": object()})
    assert ring.pull({}) is None


def packed(header):
    return len(header).to_bytes(8, "little") + header + bytes(128)


@pytest.mark.parametrize(
    "data",
    [
        b"raw floats from a C program",
        packed(b'[["w", "numpy", "|O", [1]]]'),
        packed(b'[["w", "numpy", "<f4", [99999999999]]]'),
        packed(b'[["w", "numpy", "<f4", [-1]]]'),
        packed(b'[["w", "torch", "load", [1]]]'),
        packed(b"[" * 100_000),
    ],
    ids=["foreign", "objects", "huge", "negative", "function", "deep"],
)
def test_foreign_weights_are_corrupt(make_ring, data):
    ring = make_ring()
    attachment_of(ring).handle.publish((data,))
    with pytest.raises(pixring.Corrupt):
        ring.pull({})
    assert puller_of(ring).newest()[1].tobytes() == data
    assert ring.version == 0


def test_pull_can_wait(make_ring):
    ring = make_ring()
    with pytest.raises(TimeoutError):
        ring.pull({}, wait=True, timeout=0.01)
    pulled = in_thread(ring.pull, {}, True)
    ring.publish({"w": np.zeros(3)})
    assert pulled.result(20) == 1


def test_weights_are_never_torn(make_ring):
    ring = make_ring()
    publisher = in_thread(lambda: [ring.publish({"w": np.full(50_000, v)}) for v in range(1, 400)])
    state, version = {}, 0
    while version < 399:
        version = ring.pull(state, wait=True, timeout=20)
        assert (state["w"] == version).all()
    assert publisher.result(20) == list(range(1, 400))


def serve(server):
    """The action is the frame's number, and the extra its negative."""
    sizes = []
    for request in server:
        sizes.append(len(request))
        actions = torch.as_tensor(numbers(request.obs))
        request.reply(actions, logp=-actions.to(torch.bfloat16).requires_grad_())
    return sizes


def test_clients_get_their_own_actions_and_the_extras_go_with_the_step(make_ring):
    ring = make_ring(extras={"logp": Array((), "float32")})
    sizes = in_thread(serve, ring.server(4, device="cpu"))

    def client(start):
        writer = ring.writer()
        writer.reset(frame(start))
        for number in range(start, start + 30):
            action = writer.act(timeout=20)
            assert isinstance(action, np.int64) and action == number
            writer.step(action, frame(number + 1), 0)

    def vector_client():
        writer = ring.vector_writer(3, "next_step")
        writer.reset([frame(number) for number in (150, 180, 210)])
        for _ in range(30):
            actions = writer.act(timeout=20)
            writer.step(actions, [frame(number + 1) for number in actions], np.zeros(3))

    for done in [in_thread(vector_client), *(in_thread(client, start) for start in (0, 50, 100))]:
        done.result(60)
    ring.shutdown()
    assert sum(sizes.result(20)) == len(ring) == 180 and max(sizes.result()) <= 4
    batch = ring.gather(range(180))
    assert numbers(batch.obs) == batch.action.tolist() == (-batch.logp).tolist()


def test_a_request_names_its_client_and_survives_a_bad_reply(make_ring):
    ring = make_ring(action_space={"move": NUMBER, "aim": Array((2,), "float32")})
    writer, server = ring.writer(), ring.server(8, max_wait=0, image_dtype="float32")
    writer.reset(frame(51))
    with pytest.raises(TimeoutError):
        writer.act(timeout=0.01)
    request = next(server)
    assert (request.stream.tolist(), request.first.tolist()) == ([writer.stream], [True])
    assert (request.obs == np.float32(0.2)).all()
    with pytest.raises(ValueError, match=r"action\.aim"):
        request.reply({"move": [1], "aim": [0.5]})
    request.reply({"move": [1], "aim": [[0.5, 2]]})
    np.testing.assert_equal(writer.act(timeout=20), {"move": 1, "aim": [0.5, 2]})


def test_shutdown_frees_a_waiting_client(make_ring):
    ring = make_ring()
    writer = ring.writer()
    writer.reset(frame(0))
    with contextlib.closing(ring.server(1)) as server:
        action = in_thread(writer.act)
        next(server)
        ring.shutdown()
        assert isinstance(action.exception(20), pixring.Closed)


def test_a_request_has_what_led_to_it_across_blocks_and_resets(make_ring):
    action = {"move": NUMBER, "aim": pixring.Array((2,), "float32")}
    ring, steps = make_ring(FRAME, action, memory="256KiB", codec="raw"), 400

    def client():
        with ring.writer(timeout=60) as writer:
            for step in range(steps):
                if step % 150 == 0:
                    writer.reset(frame(step))
                writer.step(writer.act(), frame(step + 1), step + 0.5)

    done = in_thread(client)
    server = ring.server(1, fields=["prev_action", "prev_reward"], timeout=60)
    for step, request in zip(range(steps), server, strict=False):
        move, reward = (step, step - 0.5) if step % 150 else (0, 0)
        assert (request.prev_action["move"][0], request.prev_reward[0]) == (move, reward)
        assert request.prev_action["aim"].tolist() == [[move, -move]]
        request.reply({"move": [step + 1], "aim": [[step + 1, -step - 1]]})
    done.result(60)
    with pytest.raises(ValueError, match="prev_action"):
        ring.transitions(1, fields=["prev_action"])


@pytest.mark.parametrize("how", ["set", "published"])
def test_a_clients_steps_have_the_servers_version(make_ring, how):
    ring = make_ring()
    code = """
import sys, numpy as np, pixring
writer = pixring.Ring.open(sys.argv[1]).writer()
writer.reset(obs := np.zeros((16, 16), np.uint8))
for _ in range(3):
    writer.step(writer.act(), obs, 0)
"""
    with ring.server(1, timeout=60) as server, python(code, ring.name) as client:
        for version, request in zip((1, 2, 3), server, strict=False):
            if how == "set":
                ring.version = version
            else:
                ring.publish({"weight": np.zeros(1)})
            request.reply([0])
        assert client.wait(60) == 0
    assert ring.gather([0, 1, 2], fields=["version"]).version.tolist() == [1, 2, 3]
