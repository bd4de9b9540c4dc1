"""The text of `check`, `preflight` and `verify`. Names are printed as text, never as markup."""

from rich.text import Text

from mqtwin.monitor.findings import Finding, Level
from mqtwin.monitor.verify import Verification
from mqtwin.runtime.terminal import printable


def finding_line(finding: Finding) -> Text:
    colour = {Level.OK: "green", Level.WARNING: "yellow", Level.FAILED: "red"}[finding.level]
    text = printable(f"{finding.subject}: {finding.text}")
    return Text.assemble((f"{finding.level:8}", colour), text)


def verification_lines(done: Verification) -> list[str]:
    verdict = "differs from" if done.differences else "equals"
    lines = [
        f"Site {done.standby} {verdict} site {done.primary}: {done.compared:,} messages compared "
        f"in {done.destinations:,} destinations; {done.changing:,} changed meanwhile."
    ]
    for each in done.differences:
        examples = f", such as {', '.join(each.examples)}" if each.examples else ""
        lines.append(f"{each.destination}: {each.count:,} {each.kind}{examples}")
    lines += [f"{name}: not compared, as it was restructured meanwhile" for name in done.skipped]
    if done.broken:
        lines.append(f"Site {done.standby} takes no more events: {done.broken}.")
    if not done.is_equal:
        lines.append("Run `mqtwin reseed` to repair the standby.")
    return [printable(line) for line in lines]
