"""The report as one HTML file, with its plots inside it."""

import base64
import io
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from importlib.resources import files

import jinja2
from matplotlib import dates
from matplotlib.figure import Figure

from mqtwin.report.gather import GroupReport, Measure
from mqtwin.schemas.durations import describe_seconds

_LOWEST_SECONDS = 0.001


@dataclass(frozen=True)
class Report:
    since: str
    until: str
    objective_seconds: float
    groups: Mapping[str, GroupReport]


def html(report: Report) -> str:
    pages = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    pages.filters["duration"] = describe_seconds
    template = files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    return pages.from_string(template).render(report=report, plot=_plot)


def _plot(report: Report, group: GroupReport, measure: Measure) -> str:
    """A data URL. A PNG stays small with a point for each minute of a year."""
    figure = Figure(figsize=(10, 2.4), layout="constrained")
    axes = figure.subplots()
    values = [max(seconds, _LOWEST_SECONDS) for seconds in measure.minutes.values()]
    times = list(map(_number_of, measure.minutes))
    size = 6 if len(times) < 300 else 2
    axes.plot(times, values, ".", markersize=size, color="#1f5fa8", label="worst of a minute")
    axes.axhline(report.objective_seconds, color="#b3261e", linestyle="--", label="objective")
    for number, period in enumerate(group.unknown):
        span = _number_of(period.start), _number_of(period.end)
        axes.axvspan(*span, color="#dddddd", zorder=0, label=None if number else "unknown")
    for number, change in enumerate(group.changes):
        label = None if number else "change of primary"
        axes.axvline(_number_of(change.time), color="#b26a00", linewidth=1, label=label)
    locator = dates.AutoDateLocator()  # type: ignore[no-untyped-call]
    axes.xaxis.set_major_locator(locator)
    axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
    start, end = min([_number_of(report.since), *times]), _number_of(report.until)
    axes.set_xlim(start, end + (end - start) / 100)
    axes.set_yscale("log")
    axes.set_yticks([0.01, 1, 60, 3600, 86400])
    axes.minorticks_off()
    axes.set_ylim(_LOWEST_SECONDS / 2, max([report.objective_seconds, 1, *values]) * 5)
    axes.yaxis.set_major_formatter(lambda seconds, _: describe_seconds(seconds))
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper right", ncols=4, frameon=False)
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=150, metadata={"Software": None})
    return f"data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}"


def _number_of(time: str) -> float:
    return float(dates.date2num(datetime.fromisoformat(time)))  # type: ignore[no-untyped-call]
