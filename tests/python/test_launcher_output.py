"""The launcher's output when its reader is slow, stalled or missing."""

import contextlib
import json
import os
import pty
import select
import signal
import socket
import subprocess
import termios

import pytest
from launcher_support import (
    await_line,
    binary,
    job_fixture,  # noqa: F401
    python_line,
    wait_until,
)

CHATTER = ["--", "sh", "-c", "yes out & yes error >&2"]


def fill(fd):
    os.set_blocking(fd, False)
    with contextlib.suppress(BlockingIOError):
        while True:
            os.write(fd, bytes(4096))
    os.set_blocking(fd, True)


@pytest.fixture
def stalled(request):
    """A descriptor that takes no more output."""
    kind = getattr(request, "param", "pipe")
    if kind == "socket":
        reader, writer = (end.detach() for end in socket.socketpair())
    else:
        reader, writer = pty.openpty() if kind == "terminal" else os.pipe()
    if kind == "terminal":
        termios.tcflow(writer, termios.TCOOFF)  # as Ctrl-S does
    else:
        fill(writer)
    yield writer
    os.close(reader)
    os.close(writer)


@pytest.mark.parametrize("stalled", ["pipe", "socket", "terminal"], indirect=True)
def test_time_limit_holds_when_nobody_reads(job, stalled):
    words = ["--seconds", 0.2, "--grace", 0.1, *CHATTER]
    assert job.start(*words, stdout=stalled, stderr=stalled).wait(30) == 0
    assert os.get_blocking(stalled)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_stop_signal_holds_when_nobody_reads_and_the_loss_is_reported(job, stalled, number):
    process = job.start("--grace", 0.1, "--", "yes", stdout=stalled)
    wait_until(lambda: len(job.descendants("yes")) == 2)
    process.send_signal(number)
    assert "of standard output, which was not being read" in process.communicate(timeout=30)[1]
    assert process.returncode == 128 + number


def test_learner_saves_although_its_output_is_not_read(job, stalled, tmp_path):
    learner = python_line("""
import os, pixring
for batch in pixring.Ring.open(os.environ["PIXRING_NAME"]).transitions(8):
    pass
print("saving\\n" * 200_000)
open("saved", "w")
""")
    process = job.start("--seconds", 0.1, "--learner", learner, stdout=stalled, cwd=tmp_path)
    assert process.wait(30) == 0 and (tmp_path / "saved").exists()


def test_json_arrives_although_the_log_is_not_read(job, stalled):
    process = job.start("--json", "--seconds", 0.2, "--grace", 0.1, *CHATTER, stderr=stalled)
    assert json.loads(process.communicate(timeout=30)[0])["exit_status"] == 0


def test_json_that_cannot_be_delivered_is_a_failure(job, stalled):
    assert job.start("--json", "--seconds", 0.1, stdout=stalled).wait(30) == 1


@pytest.mark.parametrize("command", ["top", "bench"])
def test_other_timed_commands_end_when_nobody_reads(make_ring, stalled, command):
    words = [make_ring().name] if command == "top" else ["-n", "1", "--memory", "16MiB"]
    words = [binary(), command, "--seconds", "0.1", *words]
    done = subprocess.run(words, stdout=stalled, stderr=subprocess.PIPE, text=True, timeout=30)
    assert "not being read" in done.stderr


@pytest.mark.parametrize("blocking", [True, False])
def test_late_reader_loses_nothing(job, blocking):
    reader, writer = os.pipe()
    os.set_blocking(writer, blocking)
    process = job.start("-n", 1, "--", "seq", 200_000, stdout=writer)
    wait_until(lambda: not select.select([], [writer], [], 0)[1])
    os.close(writer)
    with open(reader) as output:
        assert output.read().splitlines()[1:] == [str(n + 1) for n in range(200_000)]
    assert process.wait() == 0


def test_full_disk_is_a_failure(job):
    with open("/dev/full", "w") as full:
        process = job.start("--seconds", 0.1, stdout=full)
    assert "cannot write to standard output" in process.communicate()[1]
    assert process.returncode == 1


def test_stopped_bench_does_not_wait_for_the_reader_of_its_plot(tmp_path):
    os.mkfifo(tmp_path / "plot")
    words = ["-n", "1," * 99, "--seconds", "0.1", "--memory", "16MiB", "--plot", tmp_path / "plot"]
    with subprocess.Popen([binary(), "bench", *words], stdout=subprocess.PIPE) as process:
        try:
            await_line(process.stdout, b"round 1")
            process.terminate()
            assert process.wait(30) != 0
        finally:
            process.kill()


def test_closed_standard_streams_never_become_pipes_or_the_ring(job, tmp_path):
    learner = f"readlink /proc/$LAUNCHER/fd/[012] > {tmp_path}/streams"
    command = 'export LAUNCHER=$$; exec "$@" <&- >&- 2>&-'
    words = ["sh", "-c", command, "sh", binary(), "run", *job.words(["--learner", learner])]
    subprocess.run(words, check=True)
    assert (tmp_path / "streams").read_text().split() == 3 * ["/dev/null"]
