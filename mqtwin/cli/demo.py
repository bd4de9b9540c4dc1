"""The demo: sends traffic to a sandbox, kills the primary, fails over, and counts the messages.

The counts do not rely on mqtwin's own records. An ordinary client reads the promoted standby, and
its messages are compared with the sends and acknowledgements that the old primary confirmed.
"""

import signal
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn
from rich.table import Table

from mqtwin.connectors.activemq.site_client import SiteClient
from mqtwin.connectors.delta.event_table import EventTable
from mqtwin.connectors.waiting import poll
from mqtwin.operations.failover import carry_out, plan
from mqtwin.operations.failover_text import failover_lines
from mqtwin.runtime import terminal
from mqtwin.sandbox.client import StompClient
from mqtwin.sandbox.layout import GROUP
from mqtwin.sandbox.reaper import reaping
from mqtwin.sandbox.sandbox import Sandbox
from mqtwin.schemas import tables
from mqtwin.schemas.errors import Exit, UnavailableError

_QUEUE = "/queue/payments"
_BATCH_MESSAGES = 50
_CONSUMED_SHARE = 0.6
_MESSAGES_PER_SECOND = 1000
_CAPTURE_SECONDS = 60


@dataclass(frozen=True)
class Tally:
    """How the messages that consumers got, before and after the failover, differ from the sent."""

    lost: int
    doubled: int
    in_order: bool

    @classmethod
    def of(
        cls, sent: Sequence[bytes], consumed: Sequence[bytes], found: Sequence[bytes]
    ) -> "Tally":
        expected, delivered = Counter(sent), Counter([*consumed, *found])
        return cls(
            lost=(expected - delivered).total(),
            doubled=(delivered - expected).total(),
            in_order=[*consumed, *found] == list(sent),
        )

    @property
    def exit_code(self) -> Exit:
        return Exit.DONE if self.in_order else Exit.FAILED


class _Stages:
    """One bar per stage: how many of the primary's events have come that far."""

    def __init__(
        self, east: SiteClient, west: SiteClient, table: EventTable, console: Console
    ) -> None:
        self._east, self._west, self._table = east, west, table
        self._console = console
        self._printed_at = 0.0
        columns = TextColumn("{task.description}"), BarColumn(), TextColumn("{task.completed:,}")
        self.bars = Progress(*columns, console=console, disable=not console.is_terminal)
        names = ("committed on east", "safe in Kafka", "compacted into Delta", "applied on west")
        self._tasks = {name: self.bars.add_task(name) for name in names}

    def refresh(self, total: int) -> bool:
        """Redraw the bars. Returns True if Kafka has everything that the primary has committed."""
        applied = self._west.state().position.sequence
        compacted = self._table.refresh().ledger.head.sequence
        east = self._east.barrier()
        counts = (east.position.sequence, east.confirmed, compacted, applied)
        for task, count in zip(self._tasks.values(), counts, strict=True):
            self.bars.update(task, completed=count, total=max(total, counts[0]))
        if self.bars.disable and time.monotonic() - self._printed_at > 2:
            self._printed_at = time.monotonic()
            figures = (f"{n:,} {name}" for name, n in zip(self._tasks, counts, strict=True))
            self._console.print("   events: " + ", ".join(figures))
        return east.confirmed == east.position.sequence


def run_demo(messages: int) -> Exit:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda caught, _: sys.exit(128 + caught))
    narrator = terminal.console(stderr=True)
    folder = Path(tempfile.mkdtemp(prefix="mqtwin-demo-"))
    with reaping(folder, temporary=True):
        narrator.print(
            "1. Starting two stock ActiveMQ brokers, Kafka, Spark and Delta", style="bold"
        )
        sandbox = Sandbox(folder)
        sandbox.up()
        narrator.print(
            f"2. Sending {messages:,} payments to east, and consuming some", style="bold"
        )
        sent, consumed = _traffic(sandbox, messages, narrator)
        narrator.print("3. Killing east with kill -9, once Kafka has its last commit", style="bold")
        sandbox.kill("east")
        narrator.print("4. mqtwin failover --to west", style="bold")
        started = time.monotonic()
        chosen = plan(sandbox.settings, GROUP, "west")
        for step in chosen.steps:
            narrator.print(f"   {step}", markup=False)
        done = carry_out(sandbox.settings, chosen)
        narrator.print(f"   {failover_lines(done)[0]} ({time.monotonic() - started:.1f} s)")
        narrator.print("5. Reading every message on west, as an ordinary client", style="bold")
        with StompClient(sandbox.layout.endpoints()["sites"]["west"]["stomp"]) as reader:
            found = [delivery.body for delivery in reader.drain(_QUEUE)]
        table = EventTable(sandbox.settings, GROUP)
        table.refresh()
        compacted = table.count(f"{tables.VIEWS['compacted_away']} and kind = 'add'")
    tally = Tally.of(sent, consumed, found)
    _print_result(
        tally, sent=len(sent), consumed=len(consumed), compacted=compacted, found=len(found)
    )
    return tally.exit_code


def _traffic(sandbox: Sandbox, messages: int, narrator: Console) -> tuple[list[bytes], list[bytes]]:
    settings, address = sandbox.settings, sandbox.layout.endpoints()["sites"]["east"]["stomp"]
    sent: list[bytes] = []
    consumed: list[bytes] = []
    to_consume = int(messages * _CONSUMED_SHARE)
    with (
        SiteClient(settings, GROUP, "east") as east,
        SiteClient(settings, GROUP, "west") as west,
        StompClient(address) as client,
    ):
        stages = _Stages(east, west, EventTable(settings, GROUP), narrator)
        client.subscribe(_QUEUE)
        started = time.monotonic()
        with stages.bars:
            while len(sent) < messages:
                numbers = range(len(sent), min(len(sent) + _BATCH_MESSAGES, messages))
                bodies = [f"payment {number} ".encode().ljust(1024, b".") for number in numbers]
                client.send(_QUEUE, bodies)
                sent += bodies
                if due := min(len(sent), to_consume) - len(consumed):
                    consumed += [delivery.body for delivery in client.receive(due)]
                if len(sent) % (4 * _BATCH_MESSAGES) == 0:
                    stages.refresh(messages + to_consume)
                time.sleep(max(started + len(sent) / _MESSAGES_PER_SECOND - time.monotonic(), 0))
            if not poll(lambda: stages.refresh(messages + to_consume), _CAPTURE_SECONDS, 0.02):
                raise UnavailableError(
                    "capture has stopped moving events", next_step="run the demo again"
                )
    return sent, consumed


def _print_result(tally: Tally, *, sent: int, consumed: int, compacted: int, found: int) -> None:
    table = Table("", "messages", box=box.SIMPLE_HEAD)
    table.columns[1].justify = "right"
    rows = {
        "sent": sent,
        "consumed": consumed,
        "compacted away": compacted,
        "found on the standby": found,
        "lost": tally.lost,
        "doubled": tally.doubled,
    }
    for name, count in rows.items():
        table.add_row(name, f"{count:,}")
    out = terminal.console()
    out.print(table)
    if tally.in_order:
        out.print("Every message is where it should be, once, in order.", style="bold green")
    else:
        out.print("The standby is NOT what the primary was.", style="bold red")
