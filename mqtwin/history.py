"""A group's history as pandas DataFrames, for notebooks. It needs the Delta table, and no Spark.

Each call reads the table's newest version. A time is a datetime, ISO 8601 text, or like `10m ago`;
times in results are UTC.
"""

from dataclasses import asdict
from datetime import datetime
from pathlib import Path

import pandas as pd

from mqtwin.connectors.delta.event_table import EventTable
from mqtwin.connectors.delta.table import arrow_schema
from mqtwin.connectors.scratch import load, scratch_database
from mqtwin.connectors.settings_file import load_settings
from mqtwin.queries.arrivals import load_arrivals
from mqtwin.queries.blanks import refuse_losses, whole_since
from mqtwin.queries.past import state_at
from mqtwin.queries.trace import trace
from mqtwin.schemas import tables
from mqtwin.schemas.control import INTERNAL
from mqtwin.schemas.durations import parse_seconds, parse_time
from mqtwin.schemas.errors import SettingsError
from mqtwin.schemas.positions import PLACE, Position
from mqtwin.schemas.records import now_ms

Time = str | datetime

_USER_EVENTS = (
    f"{tables.VIEWS['history']} and destination != '' and destination not like '{INTERNAL}%'"
)
_DESCRIBED = ("time", "message_id", "correlation_id", "priority", "expiry", "size")

_PROGRESS = f"""
    with timed as (
        select destination, epoch, {PLACE} as place, e.time as committed, log_time as logged,
            b.time as stored
        from events e join (select batch, time from aside where kind = 'batch') b using (batch)
    ),
    delays as (
        select committed, destination, 'capture' as stage, null as site, logged - committed as delay
        from timed
        union all
        select committed, destination, 'compact', null, stored - logged from timed
        union all
        select committed, destination, 'replay', standbys.site, applied.time - stored
        from timed cross join (select distinct site from applied) standbys
        anti join leaders on leaders.epoch = timed.epoch and leaders.site = standbys.site
        asof join applied on applied.site = standbys.site and timed.place <= applied.place
    )
    select committed // $step * $step as time, stage, site, destination, count(*) as events,
        avg(greatest(delay, 0)) / 1000 as mean_seconds,
        max(greatest(delay, 0)) / 1000 as max_seconds
    from delays group by all order by time, stage, site, destination
"""


class History:
    def __init__(self, config: Path | str | None = None, group: str | None = None) -> None:
        """`config` is a settings file or a sandbox's folder; by default, as for the commands."""
        is_folder = config is not None and Path(config).is_dir()
        settings = load_settings(Path(config or "", "mqtwin.yaml") if is_folder else config)
        self._settings = settings
        self.group = settings.choose_group(group)
        self._table = EventTable(settings, self.group).existing()

    def progress(self, since: Time | None = None, every: str = "10s") -> pd.DataFrame:
        """How long events spent in each stage, by the interval in which they were committed."""
        step, start = _step_ms(every), self._start(since)
        ledger = self._table.refresh().ledger
        events = ("batch", "epoch", "sequence", "destination", "time", "log_time")
        with scratch_database() as database:
            rows = self._table.read(events, f"{_USER_EVENTS} and time >= {start:d}")
            load(database, "events", arrow_schema(events), rows)
            load_arrivals(database, self._table, ledger, f"time >= {start:d}")
            return _with_datetimes(database.execute(_PROGRESS, {"step": step}).df(), "time")

    def savings(self, since: Time | None = None, every: str = "10s") -> pd.DataFrame:
        """The events and bytes of each interval and destination, and how many Spark dropped."""
        step, start = _step_ms(every), self._start(since)
        size = "case when piece = 0 then size else 0 end"
        frame = self._frame(
            f"""select time / {step:d} * {step:d} as slot, destination, count(*) as total,
                count(died), sum({size}), sum(case when died is null then 0 else {size} end)
            from events where {_USER_EVENTS} and time >= {start:d} group by 1, 2 order by 1, 2""",
            ["time", "destination", "events", "saved_events", "bytes", "saved_bytes"],
        )
        return _with_datetimes(frame, "time")

    def depths(self, at: Time | None = None) -> pd.DataFrame:
        """The number of messages that waited in each queue and subscription."""
        with state_at(self._settings, self._table, _optional_time_ms(at)) as (_, database):
            return database.execute(f"""
                select destination, subscription, count(*) as messages
                from living left join holdings using (born)
                where destination not like '{INTERNAL}%' group by all order by all
            """).df()

    def pending(self, destination: str, at: Time | None = None) -> pd.DataFrame:
        """The messages that waited in a destination, oldest first; in a topic, for each holder."""
        time_ms = _optional_time_ms(at)
        with state_at(self._settings, self._table, time_ms, destination) as (moment, database):
            names = ("epoch", "sequence", *_DESCRIBED)
            ((name, first),) = database.execute(
                "select any_value(destination), min(born) from living"
            ).fetchall()
            start = Position.at(first - 1) if first else moment.position
            adds = (
                f"{_USER_EVENTS} and kind = 'add' and destination = {tables.text(name or '')} "
                f"and {tables.after(start)} and {tables.up_to(moment.position)}"
            )
            load(database, "adds", arrow_schema(names), self._table.read(names, adds))
            frame = database.execute(f"""
                select destination, subscription, epoch || ':' || sequence as position,
                    {", ".join(_DESCRIBED)}
                from living join adds on born = {PLACE} left join holdings using (born)
                order by born, subscription
            """).df()
        return _with_datetimes(
            frame.assign(expiry=frame["expiry"].where(frame["expiry"] > 0)), "time", "expiry"
        )

    def trace(self, identifier: str) -> pd.DataFrame:
        """Every event of the messages that have a message id or correlation id."""
        frame = pd.DataFrame(map(asdict, trace(self._settings, self._table.existing(), identifier)))
        return frame.assign(time=pd.to_datetime(frame["time"], utc=True))

    def events(self, since: Time | None = None, limit: int = 1000) -> pd.DataFrame:
        """The newest events, without their bodies, in order."""
        names = ["epoch", "sequence", "kind", "destination", "subscription", "fate", *_DESCRIBED]
        frame = self._frame(
            f"select {', '.join(names)} from events where {_USER_EVENTS} and "
            f"time >= {self._start(since):d} order by epoch desc, sequence desc limit {limit:d}",
            names,
        )
        return _with_datetimes(frame.drop(columns="expiry")[::-1].reset_index(drop=True), "time")

    def rejects(self) -> pd.DataFrame:
        """The records of the Kafka log that could not be read, and why."""
        self._table.refresh()
        frame = self._frame(
            f"select log_time, log_offset, size, note from events where {tables.VIEWS['rejects']} "
            "order by log_offset",
            ["time", "log_offset", "size", "reason"],
        )
        return _with_datetimes(frame, "time")

    def _start(self, since: Time | None) -> int:
        """By default an hour ago, or the end of the last time for which events are missing."""
        start = max(_time_ms(since or "1h ago"), self._table.existing().floor.time)
        if since is None:
            return whole_since(self._table, start)
        refuse_losses(self._table, start)
        return start

    def _frame(self, sql: str, names: list[str]) -> pd.DataFrame:
        rows = [
            tuple(row.values()) for batch in self._table.query(sql) for row in batch.to_pylist()
        ]
        return pd.DataFrame(rows, columns=names)


def _time_ms(written: Time) -> int:
    try:
        return parse_time(written, now_ms())
    except ValueError as wrong:
        raise SettingsError(str(wrong)) from wrong


def _optional_time_ms(written: Time | None) -> int | None:
    return None if written is None else _time_ms(written)


def _step_ms(every: str) -> int:
    try:
        return max(round(parse_seconds(every) * 1000), 1)
    except ValueError as wrong:
        raise SettingsError(f"every: {wrong}") from wrong


def _with_datetimes(frame: pd.DataFrame, *names: str) -> pd.DataFrame:
    return frame.assign(**{name: _datetimes(frame[name]) for name in names})


def _datetimes(milliseconds: pd.Series) -> pd.Series:
    """NaT for what is missing, or beyond the years that pandas holds.

    Only integers reach `to_datetime`: given a NaN, pandas 2 rounds unset memory, and now and then
    raises FloatingPointError (pandas-dev/pandas#58419).
    """
    known = milliseconds.astype("float64").abs() <= pd.Timestamp.max.value // 1_000_000
    whole = milliseconds[known].astype("int64")
    return pd.to_datetime(whole, unit="ms", utc=True).reindex(milliseconds.index)
