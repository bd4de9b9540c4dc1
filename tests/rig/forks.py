"""Runs the `mqtwin` command in a fork of a process that has done its imports already.

A command spends about a second on imports, and the tests run hundreds. A fork is still a process
of its own, with its own output, threads and exit code. `pair.mqtwin` starts a new interpreter.
"""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

_PRELOADED = [
    "__main__",
    __name__,
    "mqtwin.cli.app",
    "mqtwin.history",
    "mqtwin.jobs.capture",
    "mqtwin.jobs.replay",
    "mqtwin.monitor.check",
    "mqtwin.monitor.status",
    "mqtwin.operations.drill",
    "mqtwin.operations.rejoin",
    "mqtwin.operations.restore",
]
_TIMEOUT_SECONDS = 400

_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload(_PRELOADED)


def forked_mqtwin(*arguments):
    """Returns what `subprocess.run` would, with no input and with the output as text."""
    words = ["mqtwin", *map(str, arguments)]
    with tempfile.TemporaryDirectory() as scratch:
        outputs = [Path(scratch, name) for name in ("stdout", "stderr")]
        child = _forks.Process(target=_run, args=(words, dict(os.environ), outputs))
        child.start()
        try:
            child.join(_TIMEOUT_SECONDS)
            if child.exitcode is None:
                raise subprocess.TimeoutExpired(words, _TIMEOUT_SECONDS)
        finally:
            child.kill()
        return subprocess.CompletedProcess(words, child.exitcode, *map(Path.read_text, outputs))


def _run(words, environment, outputs):
    from mqtwin.cli.app import main

    os.environ.clear()
    os.environ.update(environment)
    for stream, path in zip((sys.stdout, sys.stderr), outputs, strict=True):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND), stream.fileno())
    sys.argv = words
    main()
