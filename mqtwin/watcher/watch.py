"""Watch: fail over when a primary is lost, and carry out what is asked for through JMX.

A watcher stores nothing, and takes the same steps as an operator's command. So any number may run.
For each group, one thread keeps in touch with each site, one keeps a ledger, and one decides.
"""

import contextlib
from collections.abc import Callable
from functools import cache, partial

from mqtwin.runtime.lifecycle import Run, supervise
from mqtwin.schemas.errors import SettingsError
from mqtwin.watcher.contacts import Contacts
from mqtwin.watcher.judge import Judge
from mqtwin.watcher.recent_ledger import RecentLedger


def watch(run: Run) -> None:
    if run.once:
        raise SettingsError("a watcher has no backlog to work off", next_step="drop --once")

    def judge(contacts: Contacts, recent: RecentLedger) -> None:
        with contextlib.closing(Judge(run, contacts, recent)) as own:
            own.serve()

    @cache
    def workers_of(group: str) -> dict[str, Callable[[], None]]:
        contacts, wanted = Contacts(run, group), run.settings.groups[group]
        recent = RecentLedger(run, contacts)
        return {
            group: partial(judge, contacts, recent),
            **({f"{group} ledger": recent.keep_current} if wanted.auto_failover else {}),
            **{f"{group}/{name}": partial(contacts.keep_in_touch, name) for name in wanted.sites},
        }

    def workers() -> dict[str, Callable[[], None]]:
        return {name: own for group in run.groups for name, own in workers_of(group).items()}

    supervise("watch", run, workers)
