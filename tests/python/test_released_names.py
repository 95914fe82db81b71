"""Every public Python name, parameter and key of version 0.1 is still there, as is every flag."""

import inspect
import json

import pytest
from released_support import archives
from support import FRAME, NUMBER, exists, play, unique_name

import pixring

# isort: split
import surface

RECORDED = json.loads((archives.GOLDEN / "surface.json").read_text())
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")
# Signatures show these only as **options.
READ_OPTIONS = {
    **dict.fromkeys(("device", "image_dtype", "normalize", "fields", "seed", "timeout")),
    "channels_first": False,
    "shift": 0,
    "min_steps": 1,
    "prefetch": None,
    "threads": 1,
    "feed": "auto",
}
RING_OPTIONS = {
    "capacity": 100,
    "memory": "1MiB",
    "mode": "replay",
    "codec": "delta",
    "level": 1,
    "frame_stack": 1,
    "stack_axis": 0,
    "extras": None,
    "replay_ratio": None,
    "streams": 16,
    "name": None,
    "path": None,
    "keep": False,
    "exist_ok": True,
}
# None stands for 0.99, which the golden buffers' test checks.
HARMLESS = {
    "ReplayBuffer the default of gamma went from ['0.99'] to ['None']",
    # It needs the same main guard, and starts faster.
    """Collector the default of start_method went from ["'spawn'"] to ["'forkserver'"]""",
}
# None is False, except that a file stays.
HARMLESS |= {
    f"{name} the default of keep went from ['False'] to ['None']" for name in ("Ring", "Ring.load")
}
# None means the same, and lets an option that would be ignored be refused.
HARMLESS |= {
    f"Ring.{read} the default of {name} went from ['{old}'] to ['None']"
    for read in ("transitions", "sequences")
    for name, old in (("prioritized", False), ("alpha", 0.6), ("beta", 0.4))
}
FLAG_VALUES = {
    "N": "2",
    "LIST": "1,2",
    "SIZE": "2GiB",
    "STEPS": "1e6",
    "CODEC": "zstd",
    "B": "32",
    "DEVICE": "cpu",
    "FEED": "pread",
    "T": "1.5",
    "GYM_ID": "CartPole-v1",
}
# It gives back the same values as the old one did.
NEW_DEFAULT = ("codec", "'auto'")


def parameter_changes(released, today):
    """What a call that worked could notice. A parameter may gain a default or a way to be given."""
    by_name = {name: (position, *rest) for position, (name, *rest) in enumerate(today)}
    kinds = {kind for _, kind, *_ in today}
    lists_ring_options = by_name.keys() >= RING_OPTIONS.keys()
    for position, (name, kind, *default) in enumerate(released):
        if kind.startswith("VAR_"):
            # A signature may list the options that it takes.
            yield from () if kind in kinds or lists_ring_options else [f"no longer takes *{name}"]
        elif name not in by_name:
            yield f"lost {name}"
        else:
            now_at, now_kind, *now_default = by_name[name]
            if now_kind not in (kind, "POSITIONAL_OR_KEYWORD"):
                yield f"{name} became {now_kind}"
            if kind in POSITIONAL and now_at != position:
                yield f"{name} moved"
            if default and now_default != default and (name, *now_default) != NEW_DEFAULT:
                yield f"the default of {name} went from {default} to {now_default}"
    known = {name for name, *_ in released}
    for name, kind, *default in today:
        if not (name in known or default or kind.startswith("VAR_")):
            yield f"needs {name}"


def changes(module, path, recorded):
    name, _, member = path.partition(".")
    if name not in module.__all__ or not hasattr(getattr(module, name), member or "__doc__"):
        yield "is gone"
        return
    value = getattr(module, name)
    if member:
        today = surface.member(value, member)
    elif inspect.isclass(value):
        bases = [base.__name__ for base in value.__mro__]
        yield from (f"is no {base}" for base in recorded["bases"] if base not in bases)
        today = {"parameters": (surface.parameters(value.__init__) or [])[1:]}
    else:
        today = {"parameters": surface.parameters(value)}
    if recorded.get("settable") and today.get("settable") is False:
        yield "cannot be set"
    if recorded.get("parameters") is not None:
        if today.get("parameters") is None:
            yield "has no signature"
        else:
            yield from parameter_changes(recorded["parameters"], today["parameters"])


@pytest.mark.parametrize("title", surface.MODULES)
def test_names_and_parameters_are_kept(title):
    module = surface.module(title)
    assert module is (pixring if title == "pixring" else getattr(pixring, title))
    entries = {
        path.split(":")[1]: entry
        for path, entry in RECORDED["names"].items()
        if path.startswith(f"{title}:")
    }
    assert entries
    found = [f"{path} {why}" for path in entries for why in changes(module, path, entries[path])]
    assert [change for change in found if change not in HARMLESS] == []


def test_the_package_has_its_version():
    assert surface.launcher("--version").stdout == f"pixring {pixring.__version__}\n"


def test_every_read_takes_the_released_options(make_ring):
    replay, queue = make_ring(), make_ring(mode="queue")
    for ring in (replay, queue):
        play(ring.writer(), [1, 2, 3], terminated=True)
    assert next(replay.transitions(1, **READ_OPTIONS)).obs.shape == (1, 16, 16)
    assert next(replay.sequences(1, 2, **READ_OPTIONS)).action.tolist() == [[1, 2]]
    assert replay.gather([1], **READ_OPTIONS).action.tolist() == [2]
    replay.server(1, **READ_OPTIONS).close()
    queue.rollouts(1, 2, **READ_OPTIONS).close()
    assert next(queue.episodes(**READ_OPTIONS)).action.tolist() == [1, 2]


def test_connect_and_node_ring_take_the_released_options(monkeypatch):
    monkeypatch.setenv("PIXRING_NAME", name := unique_name())
    with pixring.connect(FRAME, NUMBER, **RING_OPTIONS) as ring:
        assert exists(name) and ring.capacity == 100
    with pixring.distributed.node_ring(FRAME, NUMBER, **RING_OPTIONS) as ring:
        assert ring.capacity == 100


def test_reports_keep_their_keys():
    today = surface.keys()
    lost = {title: set(keys) - set(today[title]) for title, keys in RECORDED["keys"].items()}
    assert not any(lost.values()), lost


@pytest.mark.parametrize("command", RECORDED["flags"])
def test_the_launcher_takes_every_released_flag(command):
    """Words before --help are parsed, and nothing is run."""
    assert surface.launcher(command, "--no-such-flag", "--help").returncode == 2
    assert surface.launcher("help", command).returncode == 0
    for flag, kind in RECORDED["flags"][command].items():
        value = FLAG_VALUES.get(kind, kind)
        spellings = [[flag, value]] if kind else [[flag]]
        if kind and flag.startswith("--"):
            spellings.append([f"{flag}={value}"])
        for words in spellings:
            done = surface.launcher(command, *words, "--help")
            assert done.returncode == 0, (words, done.stderr)


@pytest.mark.parametrize("word", ["--help", "-h", "help", "--version", "-V", "version"])
def test_the_launcher_answers_without_a_command(word):
    done = surface.launcher(word)
    assert (done.returncode, done.stdout.split()[0]) == (0, "pixring")
