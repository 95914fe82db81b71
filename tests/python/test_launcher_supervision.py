"""`pixring run` when things crash, hang or are killed. The `job` fixture checks for leftovers."""

import json
import os
import re
import signal
import subprocess
from pathlib import Path

import pytest
from launcher_support import (
    await_line,
    cli_json,
    job_fixture,  # noqa: F401
    python,
    python_line,
    refusing,
    wait_until,
)

# A child, and a daemon in a session of its own. Both ignore SIGTERM.
STUBBORN = "trap '' TERM; (setsid sleep 100 &); sleep 100"


def start_stubborn(job, *words):
    process = job.start("--learner", STUBBORN, *words)
    wait_until(lambda: job.writers() == 2 and len(job.descendants("sleep")) == 2)
    wait_until(lambda: cli_json("info", job.name)["written"])
    return process


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_stop_signal_ends_everything_and_still_reports(job, number):
    if signal.getsignal(number) == signal.SIG_IGN and number == signal.SIGHUP:
        pytest.skip("under nohup, SIGHUP is meant to be ignored")
    process = start_stubborn(job, "--json", "--grace", 0.1)
    os.killpg(process.pid, number)
    output, _ = process.communicate()
    assert process.returncode == 128 + number
    assert json.loads(output)["written"] > 0


def test_second_ctrl_c_skips_the_grace(job):
    process = start_stubborn(job, "--grace", "1h")
    wait_until(lambda: process.send_signal(signal.SIGINT) or process.poll() is not None)
    assert process.returncode == 130


def test_killed_launcher_leaves_no_descendant_and_no_segment(job):
    process = start_stubborn(job)
    os.killpg(process.pid, signal.SIGKILL)
    wait_until(job.is_gone)


def test_killed_keepers_leave_no_descendant(job):
    process = start_stubborn(job)
    # Or the launcher, on seeing one die, could end the rest before they are killed.
    process.send_signal(signal.SIGSTOP)
    for pid in job.descendants("pxr-keeper"):
        os.kill(pid, signal.SIGKILL)
    process.send_signal(signal.SIGCONT)
    process.communicate()
    assert process.returncode == 137


def test_closed_pipe_ends_the_run(job):
    process = job.start("--learner", "yes", "--grace", 0.1)
    process.stdout.readline()
    process.stdout.close()
    assert process.wait() == 128 + signal.SIGPIPE


def test_ctrl_z_stops_the_children_too(job):
    def stopped():
        stats = [Path(f"/proc/{pid}/stat").read_text() for pid in job.descendants("pxr-game")]
        return sum(") T " in stat for stat in stats)

    process = job.start()
    wait_until(lambda: job.writers() == 2)
    process.send_signal(signal.SIGTSTP)
    wait_until(lambda: stopped() == 2 and ") T " in Path(f"/proc/{process.pid}/stat").read_text())
    process.send_signal(signal.SIGCONT)
    wait_until(lambda: stopped() == 0)
    process.terminate()
    process.communicate()


def test_killed_collector_is_restarted(job):
    process = job.start("--json")
    wait_until(lambda: job.writers() == 2)
    victim = job.descendants("pxr-game")[0]
    os.kill(victim, signal.SIGKILL)
    wait_until(lambda: len(set(job.descendants("pxr-game")) - {victim}) == 2 == job.writers())
    process.terminate()
    output, errors = process.communicate()
    assert json.loads(output)["restarts"] == 1
    assert re.search(r"collector \d: Killed .*Restarting", errors)


def test_crash_loop_backs_off_then_shows_the_error(job):
    crash = "sleep 100 & printf 'no such rom' >&2; exit 3"
    errors = job.run("-n", 1, "--", "sh", "-c", crash, status=1).stderr
    assert re.findall(r"Restarting it in (\S+) s", errors) == ["0.1", "0.2", "0.4", "0.8"]
    assert re.search(r"giving up.* 5 times.*status 3.*\n\[collector 0\] no such rom", errors)


def test_missing_program_is_not_retried(job):
    errors = job.run("--", "./no-such-program", status=1).stderr
    assert "cannot run ./no-such-program" in errors and "Restarting" not in errors


@pytest.mark.parametrize(("learner", "status"), [("true", 0), ("exit 7", 7), ("kill -9 $$", 137)])
def test_learner_exit_status_is_passed_on(job, learner, status):
    assert job.json("--learner", learner, status=status)["exit_status"] == status


def test_time_limit_ends_commands_that_never_write(job):
    done = job.run("--seconds", 0.1, "--learner", "sleep 100", "--", "sleep", 100, status=143)
    assert "the learner was still running" in done.stderr


def test_learner_may_finish_its_work_after_the_time_limit(job):
    learner = python_line("""
import os, sys, pixring
count = sum(1 for _ in pixring.Ring.open(os.environ["PIXRING_NAME"]).transitions(8))
print("checkpoint saved")
sys.exit(5)
""")
    done = job.run("--seconds", 0.2, "--grace", 60, "--learner", learner, status=5)
    assert "checkpoint saved" in done.stdout


LEARNER = """
import os, signal, sys, time, pixring
ring = pixring.Ring.open(os.environ["PIXRING_NAME"])
"""


def test_learner_has_longer_to_save_than_collectors_have_to_stop(job):
    learner = LEARNER + "sum(1 for _ in ring.transitions(8)); input(); print('saved')"
    process = job.start("--seconds", 0.1, "--learner", python_line(learner), stdin=subprocess.PIPE)
    assert "up to 30 s" in process.stderr.readline()  # comes when the collectors' grace is over
    assert "saved" in process.communicate("\n")[0] and process.returncode == 0


@pytest.mark.parametrize(
    ("handler", "status"), [("exit 0", 143), ("exit 3", 3), ("-", 143), ("", 137)]
)
def test_learner_that_must_be_signalled_fails_the_run(job, tmp_path, handler, status):
    # With --env the time limit counts from the first step, so this holds it until the trap is set.
    collector = python_line("""
import pixring, signal
writer = pixring.connect(pixring.Array((1,), "uint8"), pixring.Array((), "int64")).writer()
open("trapped").read()
writer.add([0], 0, 0.0, [1], False, False)
signal.pause()
""")
    (tmp_path / "python").write_text(f"#!/bin/sh\nexec {collector}")
    (tmp_path / "python").chmod(0o700)
    os.mkfifo(tmp_path / "trapped")
    learner = f"trap '{handler}' TERM; : > trapped; sleep 100 & wait"
    words = ["-n", 1, "--env", "any", "--seconds", 0.01, "--grace", 1, "--learner", learner]
    done = job.run(*words, env={"PIXRING_PYTHON": "./python"}, cwd=tmp_path, status=status)
    assert "the learner was still running" in done.stderr


def test_learner_saves_on_sigterm_although_its_shell_dies_of_it(job):
    learner = python_line("""
import signal, sys, time
def save(*_):
    time.sleep(1)  # longer than strays are given
    sys.exit(print("saved"))
signal.signal(signal.SIGTERM, save)
print("ready")
time.sleep(100)
""")
    process = job.start("--grace", "1h", "--learner", f"{learner}; exit", "--", "sleep", 100)
    await_line(process.stdout, "ready")
    process.terminate()  # with no ring to shut down, SIGTERM is passed on at once
    assert "saved" in process.communicate()[0]


@pytest.mark.parametrize("number", [signal.SIGUSR1, signal.SIGUSR2, signal.SIGXCPU, signal.SIGURG])
def test_schedulers_warning_reaches_the_learner_and_not_its_shell_or_workers(job, number):
    learner = f"""
import os, signal, sys, time
signal.signal({number:d}, lambda *_: os.write(1, b"warned %d\\n" % os.getpid()))
if os.fork():
    print("ready", os.getpid())
    input()
else:
    time.sleep(100)
"""
    process = job.start("--learner", f"cd . && {python_line(learner)}; exit", stdin=subprocess.PIPE)
    pid = await_line(process.stdout, "ready").split()[1]
    process.send_signal(number)
    assert await_line(process.stdout, "warned").split()[1] == pid
    process.stdin.write("\n")
    process.stdin.close()
    assert "warned" not in process.stdout.read() and process.wait() == 0


@pytest.mark.parametrize(
    "learner",
    [
        "trap 'exit 9' USR1; echo ready; sleep 100 & wait",
        python_line(
            "import signal as s; s.pthread_sigmask(s.SIG_BLOCK, [s.SIGUSR1]); print('ready'); "
            "s.sigwait([s.SIGUSR1]); exit(9)"
        ),
    ],
    ids=["trap", "sigwait"],
)
def test_warning_reaches_other_kinds_of_handler(job, learner):
    process = job.start("--learner", learner)
    await_line(process.stdout, "ready")
    process.send_signal(signal.SIGUSR1)
    assert process.wait(30) == 9


def test_warning_that_nobody_handles_is_reported_and_the_run_goes_on(job):
    process = job.start("--json", "--learner", "read line", stdin=subprocess.PIPE)
    wait_until(lambda: job.writers() == 2)
    for pid in [*job.descendants("pxr-keeper"), process.pid]:
        os.kill(pid, signal.SIGUSR1)
    await_line(process.stderr, "no learner has a handler")
    assert json.loads(process.communicate("\n")[0])["restarts"] == 0 == process.returncode


def test_stop_signal_that_was_inherited_blocked_still_stops(job):
    process = job.start(
        preexec_fn=lambda: signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    )
    wait_until(lambda: job.writers() == 2)
    process.terminate()
    assert process.wait(30) == 143


def test_refused_system_calls_are_reported(job):
    prctl, setpriority = 157, 141
    assert "may outlive the run" in job.run("--", "true", preexec_fn=refusing(prctl)).stderr
    words = ["-n", 2 * len(os.sched_getaffinity(0)), "--memory", "256MiB", "--seconds", 0.05]
    errors = job.run(*words, preexec_fn=refusing(setpriority)).stderr
    assert errors.count("cannot make the collectors nicer") == 1


def test_shutdown_by_a_child_is_not_a_crash(job):
    collector = python("""
import pixring
ring = pixring.connect(pixring.Array((1,), "uint8"), pixring.Array((), "int64"))
writer = ring.writer()
writer.reset([0])
writer.step(0, [1], 0.0)
ring.shutdown()
writer.step(0, [2], 0.0)
""")
    done = job.run("--json", "-n", 1, "--", *collector)
    assert json.loads(done.stdout)["restarts"] == 0
    assert "Traceback" not in done.stderr


def test_output_of_many_children_is_kept_whole_by_line(job):
    chatter = 'for n in $(seq 300); do printf "$PIXRING_RANK:"; echo $n; done'
    lines = job.run("-n", 4, "--", "sh", "-c", chatter).stdout.splitlines()[1:]
    assert sorted(lines) == sorted(f"{rank}:{n}" for rank in range(4) for n in range(1, 301))


def test_a_crowd_of_builtin_collectors_yields_to_the_learner(job):
    own = os.getpriority(os.PRIO_PROCESS, 0)
    cpus = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cpus)})
    try:
        process = job.start("-n", 3)
    finally:
        os.sched_setaffinity(0, cpus)
    wait_until(lambda: job.writers() == 3)
    levels = {os.getpriority(os.PRIO_PROCESS, pid) for pid in job.descendants("pxr-game")}
    process.terminate()
    process.communicate()
    assert levels == {min(own + 5, 19)}  # 1.25 ** 5 is about 3
