"""One Spark streaming query over some groups' topics, from where their ledgers are."""

import contextlib
import threading
import uuid
from collections.abc import Callable, Sequence
from typing import Any

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.streaming.query import StreamingQuery

from mqtwin.connectors import spark as engine
from mqtwin.jobs.compaction import transforms
from mqtwin.jobs.compaction.member import Member
from mqtwin.runtime.lifecycle import Run

_STOP_SECONDS = 1.0
_MAX_STOP_ATTEMPTS = 100


class Stream:
    def __init__(self, members: Sequence[Member], limit: int, on_end: threading.Event) -> None:
        self.members = members
        self.limit = limit
        """The most records in a batch."""
        self.is_stale = False
        """Set when the stream must end. None of its batches is committed after that."""
        self.has_ended = False
        self.failure: Exception | None = None
        self._on_end = on_end
        self._stopping: threading.Thread | None = None

    def start(
        self,
        spark: SparkSession,
        run: Run,
        checkpoints: str,
        tasks: int,
        on_batch: Callable[[DataFrame], None],
    ) -> None:
        """Each batch is divided among at least `tasks` tasks, also if it has only one topic."""
        offsets = {each.topic: each.ledger.offset for each in self.members}
        checkpoint = f"{checkpoints}/{uuid.uuid4().hex}"
        interval = f"{round(run.settings.compact.trigger * 1000)} milliseconds"
        trigger: Any = {"availableNow": True} if run.once else {"processingTime": interval}
        query = (
            transforms.decoded(engine.read_log(spark, run.settings, offsets, self.limit, tasks))
            .writeStream.foreachBatch(lambda batch, _: on_batch(batch))
            .option("checkpointLocation", engine.for_hadoop(checkpoint))
            .trigger(**trigger)
            .start()
        )

        def stop() -> None:
            for _ in range(_MAX_STOP_ATTEMPTS):  # Kafka's client can miss an interrupt
                with contextlib.suppress(*engine.SPARK_FAILURES, AttributeError):
                    query.stop()
                    engine.clear_folder(spark, checkpoint)
                    return

        self._stopping = threading.Thread(target=stop, daemon=True)
        threading.Thread(target=self._await_end, args=[query], daemon=True).start()

    def stop(self) -> None:
        """Waits only briefly: during an outage of Kafka, Spark can take minutes to stop a query."""
        self.is_stale = True
        if self._stopping is not None:
            stopping, self._stopping = self._stopping, None
            stopping.start()
            stopping.join(_STOP_SECONDS)

    def _await_end(self, query: StreamingQuery) -> None:
        try:
            query.awaitTermination()
        except engine.SPARK_FAILURES as failure:
            self.failure = self.failure or failure
        self.has_ended = True
        self._on_end.set()
