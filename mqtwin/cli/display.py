"""Reports, as people read them. Names go in as plain text, never as markup."""

from rich.text import Text

from mqtwin.cli.role_views import failover_lines as failover_lines
from mqtwin.cli.status_view import status_view as status_view
from mqtwin.monitor.findings import Finding, Level
from mqtwin.monitor.verify import Verification
from mqtwin.runtime.terminal import console as console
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
    lines += [f"Site {done.standby} takes no more events: {done.broken}."] if done.broken else []
    lines += [] if done.is_equal else ["Run `mqtwin reseed` to mend it."]
    return [printable(line) for line in lines]
