"""`pixring bench` with a user's own programs, and the worker that it and `top` find slow."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from launcher_support import (
    cli,
    cli_json,
    job_fixture,  # noqa: F401
    python,
    python_line,
    wait_until,
)

import pixring

CONNECT = """
import contextlib, os, time, pixring
number = pixring.Array((), "int64")
rank = int(os.environ["PIXRING_RANK"])
ring = pixring.connect(number, number, **{})
"""
LEARNER = CONNECT.format({}) + "for batch in ring.transitions(8): time.sleep(0.001)"
QUICK = ["--seconds", 0.2, "--repeats", 1, "--memory", "16MiB"]


def collector(pause="0.001", first="", **options):
    loop = f"""
{first}
writer = ring.writer()
with contextlib.suppress(pixring.Closed):
    while True:
        writer.add(0, 0, 0.0, 0)
        time.sleep({pause})
"""
    return ["--", *python(CONNECT.format(options) + loop)]


def test_bench_measures_a_users_collector_and_learner_at_each_count():
    rows = cli_json("bench", *QUICK, "-n", "1,2", "--learner", python_line(LEARNER), *collector())
    assert [(row["workers"], row["feed"]) for row in rows] == [(1, None), (2, None)]
    assert all(row["steps_per_s"] > 0 and row["samples_per_s"] > 0 for row in rows)


def test_bench_names_the_slow_worker_even_if_it_starts_last():
    command = collector("1 if rank == 1 else 0.001", "time.sleep(rank == 1)")
    done = cli("bench", "--json", *QUICK, "-n", 3, *command)
    assert json.loads(done.stdout)[0]["slow_worker"]["rank"] == 1
    assert "Of 3 workers, one is far slower than the rest. It is collector 1, pid" in done.stderr


def test_bench_goes_on_after_a_learner_that_fails_only_at_the_shutdown():
    learner = python_line(LEARNER + "\nraise SystemExit(3)")
    assert len(cli_json("bench", *QUICK, "-n", "1,1", "--learner", learner, *collector())) == 2


@pytest.mark.parametrize("words", [["--", "true"], ["--learner", "true", *collector()]])
def test_bench_gives_no_figure_for_programs_that_end_early(words):
    done = cli("bench", "--json", *QUICK, "-n", 1, *words, status=1)
    assert json.loads(done.stdout) == [] and "exited before 0.2 s were measured" in done.stderr


def test_bench_leaves_no_ring_that_a_collector_asked_to_keep():
    (row,) = cli_json("bench", *QUICK, "-n", 1, *collector(keep=True))
    assert row["name"] not in [ring["name"] for ring in cli_json("ls")]


def test_top_names_the_slow_worker(job):
    running = job.start("-n", 3, *collector("1 if rank == 2 else 0.001"))

    def slow():
        if job.name in [ring["name"] for ring in cli_json("ls")]:
            return cli_json("top", job.name, "--seconds", 0.2)["slow_worker"]

    found = wait_until(slow)
    assert found["rank"] == 2 and 3 * found["steps_per_s"] < found["usual_steps_per_s"]
    shown = cli("top", job.name, "--seconds", 0.2).stdout
    assert f"far slower collector 2, pid {found['pid']}:" in shown
    running.terminate()
    running.communicate()


def test_the_streams_of_one_process_are_one_worker():
    number = pixring.Array((), "int64")
    with pixring.Ring(number, number, capacity=100) as ring, ring.writer() as idle:
        idle.add(0, 0, 0.0, 0)
        with ring.writer() as busy, ThreadPoolExecutor() as pool:
            view = pool.submit(cli_json, "top", ring.name, "--seconds", 0.1)
            while not view.done():
                busy.add(0, 0, 0.0, 0)
    assert view.result()["steps_per_s"] > 0 and view.result()["slow_worker"] is None
