"""A group as compact serves it: where it is, and what one micro-batch does to its ledger."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from pyspark.sql import Row

from mqtwin.connectors.kafka.kafka_log import log_verdict
from mqtwin.jobs.compaction import transforms
from mqtwin.jobs.compaction.backlog import Backlog
from mqtwin.jobs.compaction.transforms import AsideRow, Span
from mqtwin.protocol.ledger import Ledger, Verdict
from mqtwin.runtime import metrics
from mqtwin.runtime.logs import Reminder
from mqtwin.schemas import records, tables
from mqtwin.schemas.errors import Problem
from mqtwin.schemas.records import Header


@dataclass
class Step:
    """What a batch adds for one group."""

    ledger: Ledger
    spans: list[Span] = field(default_factory=list)
    aside: list[AsideRow] = field(default_factory=list)

    def rows_aside(self) -> list[AsideRow]:
        """With the row that stores the ledger."""
        checkpoint = {
            "kind": "batch",
            "log_offset": self.ledger.offset,
            **self.ledger.head._asdict(),
            "time": records.now_ms(),
            "note": self.ledger.to_json(),
        }
        return [{**row, tables.GROUP: self.ledger.group} for row in [*self.aside, checkpoint]]


class Member:
    def __init__(self, topic: str, ledger: Ledger, batch: int, *, is_stored: bool) -> None:
        self.group = ledger.group
        self.topic = topic
        self.ledger = ledger
        self.batch = batch
        """The newest batch that has rows of this group; 0 if there is none."""
        self.is_stored = is_stored
        """False while the table lacks a change of the ledger's fault."""
        self.backlog = Backlog()
        self.leaderless_since: float | None = None
        self._faults = Reminder(f"group {self.group} is halted")

    def judge(self, rows: Sequence[Row]) -> Step:
        """Fold the headers of a batch's records, in order, into a copy of the ledger."""
        step, epochs = Step(self.ledger.copy()), []
        ledger, spans = step.ledger, step.spans
        for row in rows:
            header = transforms.header_of(row)
            verdict = ledger.admit(row.offset, header)
            log_verdict(ledger, row.offset, header, verdict)
            common = {"kind": verdict, "log_offset": row.offset, "log_time": row.log_time}
            if verdict == Verdict.REJECTED:
                step.aside.append({**common, "size": row.bytes, "note": ledger.objection(header)})
            elif verdict == Verdict.STRANDED and isinstance(header, Header):
                step.aside.append({**common, "epoch": header.epoch, "sequence": header.first})
            elif verdict == Verdict.NO_EVENTS and isinstance(header, Header):
                step.aside += [
                    {"kind": "applied", **at._asdict(), "time": when, "note": header.site}
                    for at, when in records.applied_in(header)
                ]
            elif verdict == Verdict.ACCEPTED:
                if not spans or spans[-1]["high"] != row.offset - 1:
                    spans.append(Span(low=row.offset, high=0, cut=0))
                    epochs.append(ledger.epoch)
                spans[-1]["high"] = row.offset
            if ledger.offset <= row.offset:
                break  # a hole was filled, so the deferred records are read again
        for span, epoch in zip(spans, epochs, strict=True):
            span["cut"] = epoch.cut
        return step

    def show_backlog(self, oldest_ms: int | None = None) -> None:
        metrics.BACKLOG.labels(self.group).set(self.backlog.records)
        seconds = metrics.COMPACT_SECONDS.labels(self.group)
        if oldest_ms is not None:
            seconds.set_function(lambda: records.age_of(oldest_ms))
        elif not self.backlog.records:
            seconds.set_function(lambda: 0)

    def show_faults(self) -> None:
        fault = self.ledger.fault
        metrics.HALTED.labels(self.group).set(bool(fault))
        metrics.REJECTS.labels(self.group).set(self.ledger.rejected)
        self._faults.report(Problem(str(fault), "run `mqtwin reseed`") if fault else None)
