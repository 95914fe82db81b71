"""Every public member of TorchRL's classes is compared with the original, or refused by name.

A member that a new TorchRL adds fails here until it is put into one of these tables.
"""

import copy
import inspect
import tempfile
from operator import attrgetter, methodcaller
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import torchrl.collectors
from tensordict import TensorDict, TensorDictBase
from tensordict.nn import TensorDictModule
from torchrl import data as rl
from torchrl.envs import PendulumEnv, RenameTransform
from torchrl_support import need_torchrls_priorities

from pixring.torchrl import Collector, ReplayBuffer

# Python's bookkeeping, and hooks that pickle and the garbage collector call.
MACHINERY = {
    *dir(object),
    *("__dict__", "__module__", "__weakref__", "__slots__", "__slotnames__", "__annotations__"),
    *("__abstractmethods__", "__orig_bases__", "__parameters__", "__class_getitem__"),
    *("__firstlineno__", "__static_attributes__", "__setstate__", "__del__"),
    *("__annotate_func__", "__annotations_cache__"),
}


def members(*things):
    names = {name for thing in things for name in dir(thing)} - MACHINERY
    return {name for name in names if not name.startswith("_") or name.endswith("__")}


def plain(value):
    """What can be compared with ==. TorchRL stores the "index" key, and we do not."""
    if isinstance(value, TensorDictBase):
        value = dict(value.exclude("index", "index_generation", "td_error").items())
    if isinstance(value, dict):
        return {key: plain(each) for key, each in value.items() if key != "index_generation"}
    if isinstance(value, list | tuple):
        return [plain(each) for each in value]
    return value.tolist() if isinstance(value, torch.Tensor) else value


def outcome(use, thing):
    try:
        return plain(use(thing))
    except (NotImplementedError, RuntimeError, IndexError) as error:
        return type(error)


def read(names):
    return {name: attrgetter(name) for name in names.split()}


def call(names, *arguments, **options):
    return {name: methodcaller(name, *arguments, **options) for name in names.split()}


def fails(use):
    """Marks a use that TorchRL refuses as well."""
    return SimpleNamespace(use=use)


def assert_alike(use, ours, theirs):
    if isinstance(use, SimpleNamespace):
        error = outcome(use.use, theirs)
        assert isinstance(error, type) and outcome(use.use, ours) is error
    else:
        assert plain(use(ours)) == plain(use(theirs))


def assert_refused(name, use, thing):
    with pytest.raises(
        (TypeError, AttributeError), match=name.strip("_").replace("setitem", "cannot")
    ):
        use(thing)


# Buffers


def steps(first, count):
    number = torch.arange(first, first + count)
    done = (number % 3 == 2)[:, None]
    entries = {"a": number.float(), "episode": number // 3, "t": number % 3, ("next", "done"): done}
    return TensorDict(entries, [count])


def filled(kind, prioritized, count):
    options = {"alpha": 1.0, "beta": 0.5} if prioritized else {}
    if prioritized and kind is not ReplayBuffer:
        need_torchrls_priorities()
        kind = rl.TensorDictPrioritizedReplayBuffer
    generator = torch.Generator().manual_seed(0)
    buffer = kind(storage=rl.LazyTensorStorage(8), batch_size=4, generator=generator, **options)
    buffer.extend(steps(0, 4))
    buffer.extend(steps(4, count - 4))
    return buffer


def priorities(buffer):
    buffer = getattr(buffer, "sampler", buffer)
    if isinstance(buffer, rl.PrioritizedSampler):
        held = [buffer._sum_tree[position] for position in range(8)]
    else:
        ring = buffer.storage.store.current
        held = ring.priorities(buffer.storage.tickets(slice(None))).tolist()
    return [round(priority, 3) for priority in held if priority]


def then(use, look=lambda thing: thing[:]):
    return lambda thing: (use(thing), look(thing))[1]


def saving(dump, load, change, look):
    def use(thing):
        with tempfile.TemporaryDirectory() as folder:
            getattr(thing, dump)(Path(folder, "saved"))
            change(thing)
            getattr(thing, load)(Path(folder, "saved"))
            return plain(look(thing))

    return use


def checkpoints(change, look):
    def through_state(thing):
        state = copy.deepcopy(thing.state_dict())
        change(thing)
        thing.load_state_dict(state)
        return look(thing)

    return {
        **dict.fromkeys(["state_dict", "load_state_dict"], through_state),
        **dict.fromkeys(["dumps", "loads"], saving("dumps", "loads", change, look)),
        **dict.fromkeys(["dump", "load"], saving("dump", "load", change, look)),
        "save": saving("save", "load", change, look),
    }


def saved_count(writer):
    """TorchRL 0.13 leaves it out of a checkpoint."""
    return None if torchrl.__version__.startswith("0.13.") else writer._write_count


def indexing(thing):
    indices = (0, -1, slice(1, None, 2), [3, 1], torch.tensor([[0, 1]]), "a")
    return [thing[index] for index in indices], outcome(lambda each: each[99], thing)


def masking(storage):
    too_short = methodcaller("get", torch.tensor([True, False]))
    return storage[torch.arange(len(storage)) % 2 == 0], outcome(too_short, storage)


def with_other_sampler(buffer):
    need_torchrls_priorities()
    buffer.set_sampler(rl.PrioritizedSampler(8, 1.0, 0.5))
    buffer.set_rng(torch.Generator().manual_seed(0))
    buffer.empty()
    buffer.extend(steps(0, 3))
    buffer.update_priority(torch.arange(3), torch.tensor([1.0, 2, 3]))
    buffer.extend(steps(3, 2))
    buffer.update_tensordict_priority(buffer.sample().set("td_error", torch.full((4,), 7.0)))
    return priorities(buffer), buffer.sample()


def with_other_storage(buffer):
    buffer.set_storage(rl.TensorStorage(steps(50, 3)))
    return buffer[:]


def exported(buffer):
    exporter = SimpleNamespace(to_external=lambda rows: [rows[i] for i in range(len(rows))])
    return buffer.export(exporter), buffer.export(exporter, trajectory_key="episode", step_key="t")


PATCH = {"index": [0], "generation": [0], "patch": {"a": torch.ones(1)}}
BUFFER = {
    **read("batch_size dim_extend initialized is_alive priority_key service_backend shared"),
    **read("write_count"),
    **call("__len__ can_sample next read_all_in_order synchronize wait_until_sampleable"),
    **checkpoints(
        lambda b: b.extend(steps(90, 1)), lambda b: (b[:], saved_count(b.writer), b.sample())
    ),
    "__getitem__": indexing,
    "__iter__": lambda b: [batch for batch, _ in zip(b, range(3), strict=False)],
    "add": lambda b: (b.add(steps(70, 1)[0]), b[:]),
    "extend": lambda b: (b.extend(steps(70, 5)), b[:]),
    "append_transform": then(lambda b: b.append_transform(RenameTransform(["a"], ["b"]))),
    "insert_transform": then(lambda b: b.insert_transform(0, RenameTransform(["a"], ["b"]))),
    "transform": lambda b: len(b.transform),
    "as_dataset": lambda b: list(b.as_dataset(num_batches=2)),
    "as_remote": lambda b: b.as_remote.__func__,  # it only hands the class to Ray
    "client": lambda b: b.client() is b,
    "start": lambda b: b.start() is b,
    "shutdown": then(methodcaller("shutdown"), attrgetter("is_alive")),
    "empty": lambda b: (b.empty(False), len(b), b.write_count, b.extend(steps(0, 2)), b[:]),
    "export": exported,
    "query": lambda b: [each["a"] for each in b.query(trajectory_key="episode")],
    "sample": lambda b: (b.sample(), b.sample(return_info=True)),
    "set_rng": then(lambda b: b.set_rng(torch.Generator().manual_seed(5)), methodcaller("sample")),
    "set_sampler": with_other_sampler,
    "set_storage": with_other_storage,
    "stats": then(methodcaller("sample"), methodcaller("stats")),
    "sampler": lambda b: type(b.sampler),
    "storage": lambda b: b.storage[:],
    "writer": lambda b: b.writer.add(steps(0, 1)[0]),
    "update_if_present": fails(lambda b: b.update_if_present(**PATCH)),
    "submit_update_if_present": fails(lambda b: b.submit_update_if_present(**PATCH).result()),
}
BUFFER_REFUSED = {
    **call("register_load_hook register_save_hook", print),
    **read("prioritized_sampler"),
    "__setitem__": lambda b: b.__setitem__("a", torch.ones(len(b))),
    "set_": lambda b: b.set_("a", torch.ones(len(b))),
    "set_at_": lambda b: b.set_at_("a", 1.0, 0),
    "update_": lambda b: b.update_({"a": torch.ones(len(b))}),
    "write_all": lambda b: b.write_all(b[:]),
    "set_writer": lambda b: b.set_writer(rl.RoundRobinWriter()),
    "share": lambda b: b.share(),
}


def updated(thing):
    thing.update_priority(torch.tensor([1, -1, 2]), torch.tensor([5.0, 9, 0.5]))
    return thing


def updated_from_sample(buffer):
    batch = steps(0, 2).set("index", torch.tensor([3, 0]))
    buffer.update_tensordict_priority(batch.set("td_error", torch.tensor([[1.0, 4], [2, 0]])))
    before = priorities(buffer)
    buffer.update_tensordict_priority(batch.exclude("td_error"))
    return before, priorities(buffer)


def refilled(buffer):
    updated(buffer).empty()
    buffer.extend(steps(0, 3))


MARKED = then(lambda thing: updated(thing).mark_update(torch.tensor([2])), priorities)
PRIORITIZED_BUFFER = {
    "update_priority": then(updated, priorities),
    "update_tensordict_priority": updated_from_sample,
    "mark_update": MARKED,
    "extend": then(lambda b: updated(b).extend(steps(70, 1)), priorities),
    "empty": then(refilled, priorities),
}
STORAGE = {
    **read("device max_size ndim shape"),
    **call("__len__"),
    **checkpoints(lambda s: s._empty(), lambda s: s[:]),
    "__getitem__": indexing,
    "__iter__": list,
    "__contains__": lambda s: [index in s for index in (0, -1, 7, 8, -9)],
    "contains": lambda s: s.contains(torch.tensor([0, -1, 7, 8, -9])),
    "get": lambda s: (s.get(1), s.get(...), s.get(range(2)), s.get((2,)), masking(s)),
    "flatten": lambda s: s.flatten()[:],
    "as_dataset": lambda s: (len(s.as_dataset()), s.as_dataset()[2]),
    "attach": lambda s: rl.TensorDictReplayBuffer(storage=s, collate_fn=lambda batch: batch)[:],
}
STORAGE_REFUSED = {
    **call("register_load_hook register_save_hook", print),
    **call("__setitem__ set", 0, steps(0, 1)[0]),
    # Where and how TorchRL's storages keep their tensors.
    **read("cleanup cleanup_memmap consolidated existsok initialized scratch_dir shared_init"),
    "checkpointer": lambda s: setattr(s, "checkpointer", rl.FlatStorageCheckpointer()),
    "supports_conditional_update": None,  # it is False, which is the refusal
}
SAMPLER = {
    **read("alpha beta ran_out reduction requires_shared_state"),
    **call("add extend", torch.tensor([0])),
    **checkpoints(lambda s: setattr(s, "beta", 0.1), attrgetter("beta")),
    "can_sample": lambda s: [s.can_sample(held, 4) for held in ([], [0])],
    "default_priority": lambda s: float(updated(s).default_priority),
    "mark_update": MARKED,
    "update_priority": then(updated, priorities),
}
SAMPLER_REFUSED = {
    **read("device dtype max_size"),
    "sample": None,  # it draws other numbers; test_torchrl_buffer checks their distribution
}
WRITER = {
    **read("tracks_generations"),
    **checkpoints(lambda w: w._empty(), saved_count),
    "add": methodcaller("add", steps(0, 1)[0]),
    "extend": lambda w: w.extend(steps(0, 5)),
    "generations_of": methodcaller("generations_of", torch.tensor([0, 1])),
    "register_storage": lambda w: (w.register_storage(w._storage), w.extend(steps(0, 2))),
}
PARTS = {  # each one's path from the buffer, whether that is prioritized, and its two tables
    "buffer": (lambda b: b, False, BUFFER, BUFFER_REFUSED),
    "prioritized buffer": (lambda b: b, True, PRIORITIZED_BUFFER, {}),
    "storage": (attrgetter("storage"), False, STORAGE, STORAGE_REFUSED),
    "sampler": (attrgetter("sampler"), True, SAMPLER, SAMPLER_REFUSED),
    "writer": (attrgetter("writer"), False, WRITER, read("write_at")),
}


def test_every_member_of_a_buffer_and_its_parts_is_listed():
    theirs = filled(rl.TensorDictReplayBuffer, False, 6)
    assert members(theirs, rl.TensorDictPrioritizedReplayBuffer) <= {
        *BUFFER,
        *BUFFER_REFUSED,
        *PRIORITIZED_BUFFER,
    }
    storages = theirs.storage, rl.ListStorage(1), rl.LazyMemmapStorage(1)
    assert members(*storages) <= {*STORAGE, *STORAGE_REFUSED}
    assert members(theirs.writer) <= {*WRITER, "write_at"}
    assert members(filled(rl.TensorDictReplayBuffer, True, 6).sampler) <= {
        *SAMPLER,
        *SAMPLER_REFUSED,
    }


@pytest.mark.parametrize(
    ("part", "name"), [(part, name) for part in PARTS for name in PARTS[part][2]]
)
def test_a_member_of_a_buffer_does_what_torchrls_does(part, name):
    find, prioritized, table, _ = PARTS[part]
    for count in (6, 11):  # before and after positions come round
        kinds = ReplayBuffer, rl.TensorDictReplayBuffer
        ours, theirs = (find(filled(kind, prioritized, count)) for kind in kinds)
        if name not in dir(theirs):
            assert name not in dir(ours)
        else:
            assert_alike(table[name], ours, theirs)


@pytest.mark.parametrize("part", PARTS)
def test_the_other_members_of_a_buffer_are_refused_by_name_and_change_nothing(part):
    find, prioritized, _, table = PARTS[part]
    buffer = filled(ReplayBuffer, prioritized, 6)
    for name, use in table.items():
        if use is not None:
            assert_refused({"share": "one process"}.get(name, name), use, find(buffer))
    assert not getattr(buffer.storage, "supports_conditional_update", False)
    assert plain(buffer[:]) == plain(steps(0, 6))


# Options of what is passed in. Those in the first table are tried beside TorchRL.

SERVED = {
    "storage": {
        "max_size": 6,
        "device": "cpu",
        "ndim": 1,
        "compilable": True,
        "consolidated": True,
        "shared_init": False,
        "cleanup_memmap": False,
        "existsok": True,
        "stack_dim": -1,
        "auto_cleanup": True,
        "scratch_dir": "made for each",
        "compression_level": 9,
    },
    "sampler": {
        "drop_last": True,
        "shuffle": False,
        "max_capacity": 6,
        "alpha": 1.0,
        "beta": 0.5,
        "eps": 0.25,
        "dtype": torch.float32,
        "reduction": "mean",
        "device": "cpu",
    },
    "writer": {"compilable": True},
}
NOT_SERVED = {
    "storage": {"compression_fn": bytes, "decompression_fn": bytes},
    "sampler": {"max_priority_within_buffer": True},
    "writer": {"track_generations": True},
}
STORAGES = rl.LazyTensorStorage, rl.LazyMemmapStorage, rl.ListStorage, rl.LazyStackStorage
ACCEPTED = [
    *(("storage", kind) for kind in (*STORAGES, rl.CompressedListStorage)),
    *(("sampler", kind) for kind in (rl.SamplerWithoutReplacement, rl.PrioritizedSampler)),
    *(("writer", kind) for kind in (rl.RoundRobinWriter, rl.TensorDictRoundRobinWriter)),
]


def options_of(kind):
    parameters = list(inspect.signature(kind.__init__).parameters.values())[1:]
    named = (
        each for each in parameters if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
    )
    return {each.name: each.default for each in named}


@pytest.mark.parametrize(("role", "kind"), ACCEPTED)
def test_each_option_of_what_is_passed_in_is_served_or_named(role, kind, tmp_path):
    if kind is rl.PrioritizedSampler:
        need_torchrls_priorities()
    names = options_of(kind)
    assert names.keys() <= {*SERVED[role], *NOT_SERVED[role]}
    assert not options_of(rl.RandomSampler)

    def make(buffer, **more):
        options = {name: value for name, value in SERVED[role].items() if name in names}
        if "scratch_dir" in options:
            options["scratch_dir"] = tempfile.mkdtemp(dir=tmp_path)
        parts = {"storage": rl.LazyTensorStorage(6), role: kind(**options | more)}
        if kind is rl.CompressedListStorage and buffer is not ReplayBuffer:
            parts["storage"] = rl.LazyTensorStorage(6)  # which needs no zstandard
        return buffer(batch_size=4, generator=torch.Generator().manual_seed(0), **parts)

    def use(buffer):
        buffer.extend(steps(0, 5))
        buffer.extend(steps(5, 4))
        if kind is not rl.PrioritizedSampler:
            return buffer[:], buffer.sample(), buffer.sample()
        batch = steps(0, 2).set("index", torch.arange(2)).set("td_error", torch.eye(2))
        buffer.update_tensordict_priority(batch)
        return priorities(buffer)

    assert_alike(use, make(ReplayBuffer), make(rl.TensorDictReplayBuffer))
    for name in names.keys() & NOT_SERVED[role].keys():
        named = pytest.warns if role == "storage" else pytest.raises
        with named(UserWarning if role == "storage" else TypeError, match=name):
            make(ReplayBuffer, **{name: NOT_SERVED[role][name]})


BUFFER_KINDS = rl.ReplayBuffer, rl.PrioritizedReplayBuffer, rl.TensorDictPrioritizedReplayBuffer
PASSED_ON = {"batch_size", "transform", "prefetch", "pin_memory", "generator", "collate_fn"}


@pytest.mark.parametrize("kind", BUFFER_KINDS)
def test_a_buffers_options_are_accepted_at_their_defaults_and_otherwise_served_or_refused(kind):
    defaults = {k: v for k, v in options_of(kind).items() if v is not inspect.Parameter.empty}
    assert len(ReplayBuffer(4, **defaults)) == 0
    for name in defaults.keys() - options_of(ReplayBuffer).keys() - PASSED_ON:
        with pytest.raises((TypeError, ValueError), match=name.replace("_", ".")):
            ReplayBuffer(4, **{name: {"odd": 3} if name.endswith("_options") else 3})


# Collectors


class Push(torch.nn.Module):
    def __init__(self, weight=0.5):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.tensor(weight))

    def forward(self, th):
        return self.weight * torch.ones_like(th)[..., None]


def pushing(weight=0.5):
    return TensorDictModule(Push(weight), ["th"], ["action"])


def hooked(collector):
    calls = []
    collector.pre_collect_hook = lambda: calls.append("before")
    collector.set_post_collect_hook(lambda batch: calls.append(batch["action"].tolist()))
    collector.next()
    collector.pre_collect_hook = collector.post_collect_hook = None
    return calls


def sending(method, weight):
    weights = TensorDict.from_module(pushing(weight)).data
    return then(methodcaller(method, weights), lambda c: c.next()["action"])


def restored(collector):
    state = copy.deepcopy(collector.state_dict())
    collector.next()
    collector.load_state_dict(state)
    has_stats = hasattr(torchrl.collectors.BaseCollector, "stats")
    return collector.stats() if has_stats else collector.state_dict()["frames"]


def paused(collector):
    with collector.pause():
        pass


# In order, on one collector of each kind, as starting workers is slow.
COLLECTOR = {
    **read("frames_per_batch requested_frames_per_batch total_frames reset_at_each_iter postproc"),
    **read("profile_config replay_buffer set_truncated split_trajs storing_device traj_format"),
    **read("trajs_per_batch verbose"),
    **call("__len__ disable_profile init_updater"),
    **call("cascade_execute get_distant_attr", "frames_per_batch"),
    **call("map_fn", "__len__"),
    "init_random_frames": lambda c: c.init_random_frames > 0,
    "policy": lambda c: c.policy.state_dict(),
    "set_seed": lambda c: (c.set_seed(1), c.reset(), c.next()["action"]),
    "reset": then(methodcaller("reset"), lambda c: c.next()["action"]),
    "next": lambda c: c.next()["action"],
    "__iter__": lambda c: next(iter(c))["action"],
    "iterator": lambda c: next(c.iterator())["action"],
    "__add__": lambda c: type(c + c),
    "__getitem__": fails(lambda c: c[0]),
    **dict.fromkeys(["pre_collect_hook", "post_collect_hook", "set_post_collect_hook"], hooked),
    "receive_weights": sending("receive_weights", 0.25),
    "update_policy_weights_": sending("update_policy_weights_", 0.75),
    "stats": methodcaller("stats"),
    **dict.fromkeys(["state_dict", "load_state_dict"], restored),
    "pause": fails(paused),
    "async_shutdown": methodcaller("async_shutdown"),
    "shutdown": methodcaller("shutdown"),
    "closed": attrgetter("closed"),
}
COLLECTOR_REFUSED = {
    **call("enable_profile start"),
    **call("register_scheme_receiver", {}),
    **read("worker_idx"),
    "weight_updater": lambda c: setattr(c, "weight_updater", print),
    "replay_write_mode": lambda c: setattr(c, "replay_write_mode", "trajectory"),
    "trajs_per_write": lambda c: setattr(c, "trajs_per_write", 2),
}


@pytest.fixture
def collectors():
    options = {"frames_per_batch": 2, "total_frames": 200}
    ours = Collector(
        PendulumEnv, pushing(), start_method="fork", update_at_each_batch=False, **options
    )
    theirs = torchrl.collectors.Collector(PendulumEnv, pushing(), **options)
    yield ours, theirs
    ours.shutdown()
    theirs.shutdown()


def test_every_member_of_a_collector_does_what_torchrls_does_or_is_refused_by_name(collectors):
    ours, theirs = collectors
    # What ours lacks is refused by Python, with an AttributeError that names it.
    shared = members(theirs, torchrl.collectors.MultiSyncCollector) & members(ours)
    assert shared <= {*COLLECTOR, *COLLECTOR_REFUSED}
    for name in shared & COLLECTOR_REFUSED.keys():
        with pytest.raises((TypeError, RuntimeError), match=name):
            COLLECTOR_REFUSED[name](ours)
    differing = {}
    for name, use in COLLECTOR.items():
        try:
            if name in shared:
                assert_alike(use, ours, theirs)
        except Exception as error:
            differing[name] = error
    assert not differing


def test_a_collectors_options_are_accepted_at_their_defaults():
    kinds = torchrl.collectors.Collector, torchrl.collectors.MultiSyncCollector
    defaults = options_of(kinds[0]) | options_of(kinds[1])
    defaults |= {"create_env_fn": PendulumEnv, "frames_per_batch": 2, "num_workers": 1}
    collector = Collector(start_method="fork", **defaults)
    try:
        assert collector.next().shape == (1, 2)
        for use in (
            methodcaller("map_fn", "reset"),
            methodcaller("get_distant_attr", "policy"),
            methodcaller("stats", "per_worker"),
        ):
            with pytest.raises(TypeError, match="workers"):
                use(collector)
    finally:
        collector.shutdown()
