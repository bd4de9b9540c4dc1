"""The faults. Some last for a while, and may overlap; others are an operator's commands."""

import contextlib
import resource
import shutil
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import psutil

from mqtwin.connectors.spark import checkpoints_of
from mqtwin.sandbox.layout import GROUP, JOBS, SITES
from tests.campaign.checker import Change, Disaster
from tests.campaign.stage import NEAR_SECONDS
from tests.rig.pair import MQTWIN, STOPPED
from tests.rig.waiting import eventually

LASTING = {"kill": 6, "kill_several": 2, "pause": 4, "full_disk": 2, "lose_checkpoint": 1}
OF_A_FULL_STAGE = {"cut": 3, "slow": 2, "lose_leader": 2}
OF_DATABASES = {"cut_commit": 4, "restart_database": 2}
OF_SLAVES = {"freeze_master": 2}
COMMANDS = {"maintain": 1.5, "reseed": 0.7, "switchover": 1.5, "disaster": 1.2, "split": 0.8}
"""Each fault's weight."""
_KEEP_NOTHING = {"keep_history": "0s", "keep_log": "0s", "keep_files": "0s"}
_TRIES = 5


class Faults:
    def __init__(self, stage, record, dice):
        self._stage, self._pair, self._record, self._dice = stage, stage.pair, record, dice
        self._lasting = LASTING | (OF_A_FULL_STAGE if stage.links else {})
        self._lasting |= OF_DATABASES if stage.database_links else {}
        self._lasting |= (
            OF_SLAVES if stage.database_links and stage.pair.layout.shape.slaves else {}
        )
        self._all = self._lasting | COMMANDS
        if not stage.links:
            del self._all["split"]
        self.counts = Counter()

    def strike(self, name=None):
        """One fault, at times with another on top of it. Every part runs again at the return."""
        name = name or self._draw(self._all)
        if name in COMMANDS:
            getattr(self, name)()
        else:
            with getattr(self, name)():
                self._linger()
                if self._dice.random() < 0.3:
                    others = {k: v for k, v in self._lasting.items() if k != "lose_leader"}
                    with getattr(self, self._draw(others))():
                        self._linger()
        self._stage.revive()

    def command(self, *arguments, interrupt=0.3, config=None, down=()):
        """Until it succeeds, as every command may be killed and run again."""
        line = [*MQTWIN, *arguments, "--config", str(config or self._pair.layout.settings_file)]
        output = self._pair.layout.log_of("commands")
        with output.open("a") as log:

            def run(seconds):
                print(time.strftime("%X"), *arguments, file=log, flush=True)
                streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
                return subprocess.run(line, timeout=seconds, **streams).returncode

            is_killed, after = self._dice.random() < interrupt, self._dice.uniform(0.8, 4)
            if is_killed:
                try:
                    run(after)
                except subprocess.TimeoutExpired:
                    self._note("kill_command", arguments[0])
            for _ in range(_TRIES):
                if (code := run(400)) == 0:
                    return
                last_line = output.read_text().splitlines()[-1]
                print(f"  {arguments[0]} exited {code}: {last_line}", file=sys.stderr)
                # After an earlier fault, the standby may still wait for its database's lock.
                eventually(
                    lambda: self._stage.revive(but=down) or self._pair.state(self._pair.standby)
                )
        raise AssertionError(f"`mqtwin {' '.join(arguments)}` failed {_TRIES} times")

    @contextlib.contextmanager
    def kill(self):
        self._kill("kill", self._dice.choice(self._stage.parts))
        yield

    @contextlib.contextmanager
    def kill_several(self):
        self._kill("kill_several", *self._dice.sample(self._stage.parts, self._dice.randint(2, 4)))
        yield

    @contextlib.contextmanager
    def lose_leader(self):
        self._kill("lose_leader", self._stage.leading_node())
        self._linger(4, 7)  # until another has been elected
        yield

    @contextlib.contextmanager
    def lose_checkpoint(self):
        self._note("lose_checkpoint")
        shutil.rmtree(Path(checkpoints_of(self._pair.settings, GROUP)), ignore_errors=True)
        yield

    @contextlib.contextmanager
    def cut_commit(self):
        """The connection ends at a statement of a commit, which the database gets or does not."""
        site = self._dice.choice(list(self._stage.database_links))
        requests, is_delivered = self._dice.choice([0, 1, 2, 2, 2]), self._dice.random() < 0.7
        link = self._stage.database_links[site]
        if link.cut_after(b"ID:mqtwin", requests, is_delivered=is_delivered).wait(10):
            self._note("cut_commit", site, requests, is_delivered)
        yield

    @contextlib.contextmanager
    def restart_database(self):
        part = self._dice.choice(self._stage.databases)
        self._note("restart_database", part)
        self._stage.process(part).end(grace_seconds=self._dice.choice([0, 1]))
        yield

    @contextlib.contextmanager
    def freeze_master(self):
        """For long enough that its slave takes over. The master then wakes to find that out."""
        site = self._dice.choice(list(self._stage.database_links))
        master = self._stage.master_of(site) or site
        suspend, resume = psutil.Process.suspend, psutil.Process.resume
        with self._affecting("freeze_master", master, suspend, resume):
            self._linger(11, 18)
            yield

    def pause(self, among=None):
        part = self._dice.choice(among or self._stage.parts)
        return self._affecting("pause", part, psutil.Process.suspend, psutil.Process.resume)

    def full_disk(self):
        """Each write to a file fails, by a limit on the process, which needs no privilege."""
        soft, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
        return self._affecting(
            "full_disk",
            self._dice.choice([*SITES, *SITES, "compact", *self._stage.nodes]),
            lambda process: process.rlimit(resource.RLIMIT_FSIZE, (0, hard)),
            lambda process: process.rlimit(resource.RLIMIT_FSIZE, (soft, hard)),
        )

    @contextlib.contextmanager
    def cut(self, name=None):
        name = name or self._dice.choice(list(self._stage.links))
        self._note("cut", name)
        with contextlib.ExitStack() as stack:
            for link in self._stage.links[name]:
                stack.enter_context(link.severed())
            yield

    @contextlib.contextmanager
    def slow(self):
        name, seconds = self._dice.choice(list(self._stage.links)), self._dice.uniform(0.1, 1)
        self._note("slow", name)
        for link in self._stage.links[name]:
            link.round_trip_seconds = seconds
        yield
        for link in self._stage.links[name]:
            link.round_trip_seconds = NEAR_SECONDS

    def maintain(self):
        self._note("maintain")
        self.command("maintain", config=self._pair.settings_plus(maintain=_KEEP_NOTHING))

    def reseed(self):
        self._note("reseed")
        self.command("reseed", "--yes")

    def switchover(self):
        self._note("switchover", self._pair.standby)
        self._record.changes.append(Change(self._pair.standby, time.time()))
        with self._with_a_job_stopped():
            self.command("switchover", "--to", self._pair.standby, "--yes")
        self._pair.swap()

    def disaster(self):
        """The primary dies, with commits that Kafka lacks."""
        with self._losing_the_primary("disaster") as old:
            with self.cut("kafka") if self._stage.links else self.pause(["capture"]):
                self._linger()
                for broker in reversed(self._stage.brokers_of(old)):
                    self._stage.process(broker).end()
                self._stage.process("capture").end()
            self._fail_over(STOPPED, down=self._stage.brokers_of(old))

    def split(self):
        """The primary lives and keeps clients, while neither a job nor the operator reaches it."""
        with self._losing_the_primary("split") as old, self.cut(old):
            self._fail_over()

    @contextlib.contextmanager
    def _losing_the_primary(self, name):
        self._stage.revive()
        disaster = Disaster(self._pair.primary, time.time())
        self._record.disasters.append(disaster)
        self._record.changes.append(Change(self._pair.standby, disaster.begun))
        self._note(name, disaster.site)
        yield disaster.site
        self._stage.revive()
        self.command("rejoin", disaster.site, "--yes")
        disaster.ended = time.time()

    def _fail_over(self, *flags, down=()):
        with self._with_a_job_stopped():
            self.command("failover", "--to", self._pair.standby, "--yes", *flags, down=down)
        self._pair.swap()
        self._linger(1, 4)

    @contextlib.contextmanager
    def _with_a_job_stopped(self):
        with self.pause(JOBS) if self._dice.random() < 0.4 else contextlib.nullcontext():
            yield

    def _kill(self, name, *parts):
        self._note(name, *parts)
        for part in parts:
            self._stage.process(part).end()

    @contextlib.contextmanager
    def _affecting(self, name, part, begin, end):
        def each(action):
            for process in self._stage.process(part).family():
                with contextlib.suppress(psutil.NoSuchProcess, ProcessLookupError):
                    action(process)

        self._note(name, part)
        each(begin)
        try:
            yield
        finally:
            each(end)

    def _draw(self, weights):
        return self._dice.choices(list(weights), list(weights.values()))[0]

    def _linger(self, least=0.3, most=2.5):
        time.sleep(self._dice.uniform(least, most))

    def _note(self, name, *targets):
        self.counts[name] += 1
        print(time.strftime("%X"), name, *targets, file=sys.stderr, flush=True)
