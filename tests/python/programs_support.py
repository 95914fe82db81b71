"""Runs a script in a fork of a process that has imported torch, which takes seconds.

That process is this file, run as a script. It has done nothing else, whereas a fork of pytest would
inherit the threads, rings and patches of other tests.
"""

import atexit
import functools
import gc
import importlib
import os
import runpy
import signal
import subprocess
import sys
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from tempfile import TemporaryDirectory


@functools.cache
def start_server():
    ours, theirs = Pipe()
    with theirs:
        command = [sys.executable, __file__, str(theirs.fileno())]
        server = subprocess.Popen(command, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()])
    atexit.register(lambda: (ours.close(), server.wait()))
    return ours


def run_with_torch(script, *arguments, timeout=110):
    """As subprocess.run() of `python script arguments`, with its output captured as text."""
    server, words = start_server(), [str(word) for word in (script, *arguments)]
    with TemporaryDirectory() as folder:
        outputs = Path(folder, "stdout"), Path(folder, "stderr")
        server.send((words, os.getcwd(), dict(os.environ), outputs))
        pid = server.recv()
        try:
            in_time = server.poll(timeout)
        finally:
            if not server.poll():
                os.kill(pid, signal.SIGKILL)
            status = server.recv()
        done = subprocess.CompletedProcess(words, status, *map(Path.read_text, outputs))
    assert in_time, f"no end after {timeout} s\n{done.stdout}{done.stderr}"
    return done


def serve(client):
    """Returns only in a fork, with its request."""
    importlib.import_module("torch._dynamo")  # as the first optimizer does
    gc.freeze()  # or collecting would copy every shared page
    with client:
        while True:
            try:
                request = client.recv()
            except EOFError:
                os._exit(0)
            if not (pid := os.fork()):
                return request
            client.send(pid)
            client.send(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))


def become(words, folder, environment, outputs):
    for number, path in enumerate(outputs, 1):
        with path.open("w") as file:
            os.dup2(file.fileno(), number)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv, sys.path[0] = words, str(Path(words[0]).resolve().parent)
    runpy.run_path(words[0], run_name="__main__")


if __name__ == "__main__":
    become(*serve(Connection(int(sys.argv[1]))))
