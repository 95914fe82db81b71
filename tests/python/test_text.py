"""Fields of text: in every role, through every way in, and out of every read."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from launcher_support import cli, cli_json
from support import FRAME, NUMBER, frame, in_thread, open_relay

import pixring
from pixring import Text

WORDS = ["", "go", "go ", "öffne die Tür", "赤い箱を拾う 🟥", "a\n\t\x1b[31m\\x00", "x" * 40]
OBS = {"image": FRAME, "mission": Text(203), "short": Text(20)}
EXTRAS = {"said": Text(40), "note": Text(64)}


def word(number):
    return WORDS[number % len(WORDS)]


def observation(mission):
    return {"image": frame(len(mission)), "mission": mission * 5, "short": mission[:2]}


@pytest.fixture
def new(make_ring):
    def new(**options):
        return make_ring(OBS, Text(41), extras=EXTRAS, mutable=["note"], **options)

    return new


def fill(ring, count, seed=0):
    """Each text mostly repeats. Returns the texts of each step, by index."""
    rng, steps = np.random.default_rng(seed), {}
    writers, now = {}, {}
    for _ in range(count):
        env = rng.integers(3)
        texts = [word(rng.integers(99)) if rng.random() < 0.3 else t for t in now.get(env, "abcd")]
        if env not in writers:
            writers[env] = ring.writer()
        mission, action, said, note = texts
        before = now.get(env, "a")[0] if rng.random() < 0.9 else "elsewhere"
        pair = observation(before), action, 0.0, observation(mission), rng.random() < 0.1
        index = writers[env].add(*pair, said=said, note=note)
        steps[index], now[env] = (before * 5, before[:2], mission * 5, action, said, note), texts
        if rng.random() < 0.02:
            writers.pop(env).close()
    for writer in writers.values():
        writer.close()
    return steps


def texts_of(batch):
    columns = batch.obs["mission"], batch.obs["short"], batch.next_obs["mission"]
    columns += batch.action, batch.said, batch.note
    for column in columns:
        assert type(column) is np.ndarray and {type(text) for text in column.flat} == {str}
    return list(zip(*(column.ravel().tolist() for column in columns), strict=True))


def assert_holds(batch, steps):
    index = np.asarray(batch.index).ravel().tolist()
    assert texts_of(batch) == [steps[i] if i >= 0 else ("",) * 6 for i in index]


@pytest.mark.parametrize("codec", ["auto", "raw", "zstd", "packed"])
def test_text_comes_back_through_eviction_and_snapshots(new, tmp_path, codec):
    ring = new(capacity=700, codec=codec)
    steps = fill(ring, 1500)
    assert ring.stats()["blocks"] > 8
    assert_holds(ring.gather(ring.indices()), steps)
    ring.save(tmp_path / "saved")
    for settings in ({}, {"codec": "delta", "capacity": 300}):
        with pixring.Ring.load(tmp_path / "saved", **settings) as loaded:
            assert (loaded.observation_space, loaded.extras) == (OBS, EXTRAS)
            assert_holds(loaded.gather(loaded.indices()), steps)


def test_text_crosses_to_another_ring(new):
    source, target = new(mode="queue"), new()
    exporter, importer = open_relay(source, target)
    steps = fill(source, 400)
    assert importer.write(exporter.next()) == 400
    assert sorted(texts_of(target.gather(target.indices()))) == sorted(steps.values())
    exporter.close(), importer.close()


@pytest.mark.parametrize("device", [None, "cpu"])
def test_every_read_gives_arrays_of_str(new, device):
    if device:
        pytest.importorskip("torch")
    ring, queue = new(), new(mode="queue")
    steps, _ = fill(ring, 200), fill(queue, 200)
    names = ["obs", "next_obs", "action", "said", "note", "index"]
    for loader in (
        ring.transitions(9, prefetch=2, device=device),
        ring.sequences(4, 6, pad=True, n_step=1, device=device),
        queue.rollouts(2, 5, fields=names, device=device),
        pixring.mix(*(ring.transitions(n, device=device) for n in (2, 3))),
    ):
        assert_holds(batch := next(loader), steps)
        kept = batch.action
        assert_holds(loader.next(out=batch), steps)
        assert batch.action is kept
    batch.said = np.zeros(5)
    with pytest.raises(ValueError, match=r"out\.said is float64\[5\].*object\[5\]"):
        loader.next(out=batch)
    for batch in (next(ring.episodes(device=device)), ring.gather(7, device=device)):
        assert_holds(batch, steps)
    assert ring.gather([], device=device).action.shape == (0,)

    offsets = {"action": [-1, 0, 1], "obs.mission": [1], "index": [-1, 0, 1]}
    batch = next(ring.transitions(99, offsets=offsets, edge="zero", future=["mission"]))
    assert batch.action.tolist() == [
        [steps[i][3] if i >= 0 else "" for i in r] for r in batch.index
    ]
    assert batch.obs["mission"][:, 0].tolist() == [steps[i][2] for i in batch.index[:, 1]]
    now = batch.future_steps == 0
    assert now.any() and (batch.future["mission"] == batch.next_obs["mission"])[now].all()


def test_jax_batches_keep_text_in_numpy():
    pytest.importorskip("jax")
    program = """if True:
        import jax, pixring
        with pixring.Ring(pixring.Text(99), pixring.Text(9), capacity=9) as ring:
            ring.writer().add("hé", "go", 1.0, "")
            loader = ring.transitions(2, device=jax.devices("cpu")[0])
            for _, batch in zip(range(4), loader):
                assert isinstance(batch.reward, jax.Array) and batch.obs.dtype == object
                assert (batch.obs.tolist(), batch.action.tolist()) == (["hé"] * 2, ["go"] * 2)
    """
    subprocess.run([sys.executable, "-c", program], check=True, timeout=100)


def test_a_data_loader_collates_text_as_it_does_any_str(new):
    torch = pytest.importorskip("torch")
    ring = new()
    steps = fill(ring, 20)
    data = ring.dataset(offsets={"said": [0, 1]}, edge="clamp")
    assert data[3]["action"] == steps[3][3] and type(data[3]["action"]) is str
    (batch,) = torch.utils.data.DataLoader(data, 20, num_workers=1, multiprocessing_context="fork")
    assert batch["action"] == [each[3] for each in steps.values()]
    assert batch["said"] == torch.utils.data.default_collate(list(data))["said"]
    assert ring.gather([3]).to("meta").action.tolist() == [steps[3][3]]


@pytest.mark.parametrize("role", ["obs", "action", "said"])
def test_text_that_repeats_costs_the_same_few_bytes_at_any_width(make_ring, role):
    def bytes_a_step(width):
        spaces = dict.fromkeys(["obs", "action", "said"], Text(1)) | {role: Text(width)}
        *own, said = spaces.values()
        ring = make_ring(*own, extras={"said": said}, capacity=20_000, streams=1)
        writer = ring.writer()
        for t in range(20_000):
            texts = dict.fromkeys(spaces, "") | {role: f"open door {t // 200}"[:width]}
            writer.add(**texts, reward=0, next_obs=texts["obs"], terminated=t % 200 == 199)
        return ring.stats()["bytes_used"] / 20_000

    least = bytes_a_step(1)
    assert bytes_a_step(100) < least + 24 and bytes_a_step(2000) < least + 30


@pytest.mark.parametrize("threads", [1, 2])
def test_a_vector_writer_takes_lists_tuples_arrays_and_infos(make_ring, threads):
    ring = make_ring(Text(50), Text(50), extras={"said": Text(50)})
    writer = ring.vector_writer(2, "same_step", threads=threads)
    writer.reset(("a", "é"))
    info = {"said": np.array(["new", "s"], object), "final_obs": np.array(["end", None])}
    info["final_info"] = {"said": np.array(["last", None]), "_said": np.array([True, False])}
    writer.step(np.array(["x", "y"]), ["b", "é"], [0, 0], [True, False], [False] * 2, info)
    writer.step(["x", "ü".encode()], np.array([b"c", b"d"]), [0, 0], said=("t", "s"))
    batch = ring.gather(range(4))
    assert batch.obs.tolist() == ["a", "é", "b", "é"] and batch.action.tolist() == [*"xyxü"]
    assert batch.next_obs.tolist() == ["end", "é", "c", "d"]
    assert batch.said.tolist() == ["last", "s", "t", "s"]


def test_a_server_reads_and_answers_with_text(make_ring):
    ring = make_ring(Text(300), Text(300), extras={"why": Text(300), "n": NUMBER}, memory="200kB")
    server = ring.server(1, fields=["obs", "prev_action"], timeout=20)

    def client():
        with ring.writer(20) as writer:
            for t in range(300):
                if t % 100 == 0:
                    writer.reset(f"at {t}")
                action = writer.act()
                assert type(action) is str
                writer.step(action, f"at {t + 1}", 0.0)

    playing = in_thread(client)
    for t in range(300):
        request = next(server)
        assert request.obs.tolist() == [f"at {t}"]
        assert request.prev_action.tolist() == [word((t - 1) // 2) * 7 if t % 100 else ""]
        request.reply([word(t // 2) * 7], why=[word(t) * 3], n=[t])
    playing.result(20)
    batch = ring.gather(ring.indices())
    assert batch.why.tolist() == [word(t) * 3 for t in batch.n]
    assert batch.action.tolist() == [word(t // 2) * 7 for t in batch.n]


def test_mutable_text_starts_empty_and_can_be_changed(make_ring):
    ring = make_ring(NUMBER, extras={"label": Text(30)}, mutable=["label"])
    index = [ring.writer().add(0, 0, 0, 0) for _ in range(2)]
    ring.update(index[:1], label=["relabelled"])
    assert ring.gather(index).label.tolist() == ["relabelled", ""]


@pytest.mark.parametrize(
    ("value", "error", "words"),
    [
        ("ééé", ValueError, r"action holds 5 bytes.*has 6.*pixring.Text\(6\)"),
        ("a\0", ValueError, "action has a NUL.*Take it out"),
        ("\udc80", ValueError, "not UTF-8"),
        (b"\xff", ValueError, "not UTF-8"),
        (["a", "b"], ValueError, "action has shape"),
        (None, TypeError, "must be a str"),
        (1, TypeError, "must be a str"),
        (np.ones(5, np.uint8), TypeError, "must be a str"),
    ],
)
def test_what_is_no_such_text_is_refused_and_nothing_is_written(make_ring, value, error, words):
    ring = make_ring(NUMBER, Text(5))
    with pytest.raises(error, match=words):
        ring.writer().add(0, value, 0.0, 1)
    assert len(ring) == 0


def test_text_is_no_image_and_a_joiner_must_declare_it_too(make_ring):
    for options in ({"frame_stack": {"obs": 2}}, {"max_error": {"obs": 2}}):
        with pytest.raises(ValueError, match="text"):
            make_ring(Text(32), **options)
    with pytest.raises(ValueError, match="max_bytes must be at least 1"):
        Text(0)
    ring = make_ring(Text(32))
    for other in (pixring.Array(32, "uint8"), Text(33)):
        with pytest.raises(ValueError, match=r'"obs" text \(32\)'):
            make_ring(other, name=ring.name, exist_ok=True)
    with pickle.loads(pickle.dumps(ring)) as joined:
        assert pickle.loads(pickle.dumps(joined.observation_space)) == Text(32) != Text(33)


def test_info_and_peek_show_text_as_text(make_ring, tmp_path):
    ring = make_ring({"image": FRAME, "mission": Text(40)}, Text(9))
    writer = ring.writer()
    for mission in ("öffne 赤", "a\x1b[31m\n"):
        obs = {"image": frame(0), "mission": mission}
        writer.add(obs, "007", 0.0, obs)
    ring.save(saved := tmp_path / "saved")
    for name in (ring.name, saved):
        assert "obs.mission: text (40)" in cli("info", name).stdout
        assert [each["dtype"] for each in cli_json("info", name)["fields"]][1:] == ["text"] * 2
        shown = cli("peek", name, "--field", "mission").stdout
        assert shown.splitlines() == ["0  öffne 赤", r"1  a\x1b[31m\x0a"]
    assert cli("peek", ring.name, "--field", "action", "--count", 1).stdout == "1  007\n"
    assert "add -o" in cli("peek", ring.name, "--field", "image", status=1).stderr
    drawn = cli("peek", ring.name, "--field", "mission", "-o", tmp_path / "a.png", status=1)
    assert "no -o" in drawn.stderr


def test_an_import_takes_columns_of_text():
    from pixring.datasets import from_episodes

    episode = {"obs": ["a", "é", "c"], "action": np.array(["x", "yy"]), "task": [b"lift"] * 2}
    with from_episodes([episode]) as ring:
        batch = ring.gather([0, 1])
        assert (batch.obs.tolist(), batch.action.tolist()) == (["a", "é"], ["x", "yy"])
        assert batch.task.tolist() == ["lift"] * 2
    with pytest.raises(ValueError, match="episode 1: obs holds 256 bytes"):
        from_episodes([episode, episode | {"obs": ["a" * 300] * 3}])
