"""Ends a sandbox whose owner has gone, even by kill -9.

The reaper is a separate process that reads a pipe from the owner. The pipe closes however the owner
ends, and the reaper then ends every part, unless the owner wrote `keep`.
"""

import contextlib
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from mqtwin.sandbox.layout import Layout
from mqtwin.sandbox.process import Process


@contextlib.contextmanager
def reaping(folder: Path, *, temporary: bool) -> Iterator[None]:
    """If the block fails, end the sandbox. A temporary one is ended and deleted in any case."""
    command = [sys.executable, "-P", "-m", __name__, str(folder)]
    if temporary:
        command.append("delete")
    reaper = subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        start_new_session=True,
    )
    verdict = b""
    try:
        yield
        verdict = b"" if temporary else b"keep"
    finally:
        reaper.communicate(verdict)


if __name__ == "__main__" and sys.stdin.read() != "keep":
    _layout = Layout(Path(sys.argv[1]))
    for _part in _layout.parts:
        Process(_layout.home_of(_part), _layout.log_of(_part)).end()
    if sys.argv[2:] == ["delete"]:
        shutil.rmtree(_layout.folder, ignore_errors=True)
