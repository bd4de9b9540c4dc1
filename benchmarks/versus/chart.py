"""The README's chart: a panel for each question, with medians and their range."""

from collections.abc import Mapping
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.figures import Spread

Report = Mapping[str, Mapping[str, Spread]]

FOLLOWING = "mqtwin, following the log"
_SYSTEMS = {
    "mqtwin": ("mqtwin", "#0072b2"),
    FOLLOWING: (FOLLOWING, "#56b4e9"),
    "Artemis": ("Artemis mirroring", "#e69f00"),
}
_PANELS = {
    "Share of its own rate that the primary keeps\n%, more is better": {
        "1 producer": "share: 1 producer",
        "8 producers": "share: 8 producers",
        "transactions, 1": "share: transactions, 1 producer",
        "transactions, 8": "share: transactions, 8 producers",
        "1 consumer": "share: 1 consumer",
    },
    "Catch-up: 200,000 sent, 95% consumed\nseconds, less is better": {"": "catch-up: seconds"},
    "Bytes out of the region, 1 KiB of JSON\nfor each message, less is better": {
        "single sends": "bytes: single",
        "transactions": "bytes: transactions",
    },
    "Sustained, until the replica has all\nmessages/s, more is better": {
        "": "sustained: per second"
    },
    "Synchronous sends\nmessages/s, more is better": {
        "1 producer": "synchronous: 1 producer",
        "8 producers": "synchronous: 8 producers",
    },
    "Delay at 1,000 messages/s, p99\nms, less is better": {
        "until safe": "delay: exposure p99 ms",
        "until on the replica": "delay: to replica p99 ms",
    },
}


def draw(report: Report, path: Path) -> None:
    figure = Figure(figsize=(12, 6), layout="constrained")
    for axes, (title, bars) in zip(figure.subplots(2, 3).flat, _PANELS.items(), strict=True):
        _panel(axes, report, bars, 100 if title.startswith("Share") else 1)
        axes.set_title(title, fontsize=10, loc="left")
    figure.legend(*figure.axes[-1].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    path.parent.mkdir(exist_ok=True)
    figure.savefig(path, dpi=90)


def _panel(axes: Axes, report: Report, bars: Mapping[str, str], scale: int) -> None:
    systems = [each for each in _SYSTEMS if each in report[next(iter(bars.values()))]]
    height = 0.8 / len(systems)
    for side, system in enumerate(systems):
        label, colour = _SYSTEMS[system]
        spreads = [report[name][system] for name in bars.values()]
        medians = [each["median"] * scale for each in spreads]
        ranges = [
            [abs(each[end] - each["median"]) * scale for each in spreads] for end in ("low", "high")
        ]
        places = [place - 0.4 + (side + 0.5) * height for place in range(len(bars))]
        drawn = axes.barh(places, medians, height * 0.95, xerr=ranges, color=colour, label=label)
        texts = [f"{each:,.0f}" if each >= 10 else f"{each:.1f}" for each in medians]
        axes.bar_label(drawn, texts, padding=3, fontsize=9)
    axes.set_yticks(range(len(bars)), list(bars))
    axes.set_ylim(len(bars) - 0.5, -0.5)
    axes.margins(x=0.25)
    axes.locator_params(axis="x", nbins=4)
    axes.spines[["top", "right"]].set_visible(False)
