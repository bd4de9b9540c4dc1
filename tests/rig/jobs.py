"""Jobs beside the sandbox's own."""

import contextlib
import tempfile
from pathlib import Path

from mqtwin.runtime.lifecycle import RUNNING
from mqtwin.sandbox.process import Process
from tests.rig.pair import MQTWIN
from tests.rig.waiting import eventually


@contextlib.contextmanager
def running(config, job, *flags):
    """Gives the job's process once it has started. Its log file lies beside the settings."""
    home = Path(tempfile.mkdtemp(prefix=f"{job}-", dir=config.parent))
    process = Process(home, home / "log")
    command = [*MQTWIN, "run", job, "--config", str(config), *flags]
    process.start(command, {"SPARK_LOCAL_IP": "127.0.0.1"})
    try:
        eventually(lambda: RUNNING in process.output() or not process.leader())
        assert process.leader(), process.output()[-2000:]
        yield process
    finally:
        process.end()
