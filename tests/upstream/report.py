"""Prints what a run has found."""

from collections import Counter
from collections.abc import Sequence

from tests.upstream.comparison import COMPARED, Comparison, Finding, Verdict
from tests.upstream.lists import Accepted

_MAX_DETAIL = 300


def print_progress(done: Comparison) -> None:
    others = [each for each in Verdict if each is not Verdict.SAME and done.count(each)]
    counts = [f"{done.count(*COMPARED)} compared"]
    counts += [f"{done.count(each)} {each.value}" for each in others]
    print(f"{done.plugin_seconds:4.0f} s  {done.tested.name}: {', '.join(counts)}", flush=True)


def print_report(results: Sequence[Comparison], accepted: Sequence[Accepted]) -> bool:
    """True if each class was compared in full, and each difference is an accepted one."""
    _print_counts(results)
    refused = Counter(finding.detail for _, finding in _having(results, Verdict.REFUSED))
    _section("Settings refused on purpose", [f"{n:4} {what}" for what, n in refused.most_common()])
    for title, verdict in [("Fail on stock", Verdict.FAILS_ON_STOCK), ("Flaky", Verdict.FLAKY)]:
        _section(title, [_describe(*each) for each in _having(results, verdict)])

    differing = _having(results, Verdict.DIFFERS)
    names = {result.tested.name for result in results}
    reasons: dict[str, list[str]] = {}
    stale = []
    for entry in (entry for entry in accepted if entry.class_name in names):
        if tests := [f"{name} {f.test}" for name, f in differing if entry.covers(name, f.test)]:
            reasons.setdefault(entry.reason, []).extend(tests)
        else:
            stale.append(f"{entry.class_name} {entry.tests}")
    _section("Accepted differences", ["\n      ".join([why, *of]) for why, of in reasons.items()])
    _section("Accepted, but no longer different; remove them from accepted.toml", stale)

    incomplete = [
        f"{result.tested.name}: {result.stock_trouble or 'no test ran against a primary'}"
        for result in results
        if result.stock_trouble or not result.count(*COMPARED, Verdict.REFUSED)
    ]
    _section("NOT COMPARED IN FULL", incomplete)
    unexpected = [
        _describe(name, finding)
        for name, finding in differing
        if not any(entry.covers(name, finding.test) for entry in accepted)
    ]
    _section("PASS ON STOCK AND FAIL WITH THE PLUGIN", unexpected)
    print(f"\nDifferences: {len(differing)}, of which not accepted: {len(unexpected)}.")
    return not unexpected and not incomplete


def _print_counts(results: Sequence[Comparison]) -> None:
    columns = {"compared": COMPARED, **{each.value: (each,) for each in Verdict}}
    print("\n" + " " * 12 + "".join(f"  {title:>6}" for title in columns))
    for area in [*dict.fromkeys(result.tested.area for result in results), "all"]:
        own = [result for result in results if area in (result.tested.area, "all")]
        cells = [
            f"  {sum(result.count(*verdicts) for result in own):{max(len(title), 6)}}"
            for title, verdicts in columns.items()
        ]
        print(f"{area:12}{''.join(cells)}")


def _having(results: Sequence[Comparison], verdict: Verdict) -> list[tuple[str, Finding]]:
    return [
        (r.tested.name, each) for r in results for each in r.findings if each.verdict is verdict
    ]


def _describe(class_name: str, finding: Finding) -> str:
    return f"{class_name} {finding.test}\n      {finding.detail[:_MAX_DETAIL]}"


def _section(title: str, lines: Sequence[str]) -> None:
    if lines:
        print(f"\n{title}:", *lines, sep="\n  ")
