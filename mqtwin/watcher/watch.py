"""Watch: fail over when a primary is lost, and carry out what is asked for through JMX.

A watcher stores nothing, and takes the same steps as an operator's command. So any number may run.
For each group, one thread keeps in touch with each site, and one more decides.
"""

import contextlib
from collections.abc import Callable
from functools import partial

from mqtwin.runtime.lifecycle import Run, supervise
from mqtwin.schemas.errors import SettingsError
from mqtwin.watcher.contacts import Contacts
from mqtwin.watcher.judge import Judge


def watch(run: Run) -> None:
    if run.once:
        raise SettingsError("a watcher has no backlog to work off", next_step="drop --once")
    all_contacts: dict[str, Contacts] = {}

    def judge(contacts: Contacts) -> None:
        with contextlib.closing(Judge(run, contacts)) as own:
            own.serve()

    def workers() -> dict[str, Callable[[], None]]:
        found: dict[str, Callable[[], None]] = {}
        for group in run.groups:
            contacts = all_contacts.setdefault(group, Contacts(run, group))
            found[group] = partial(judge, contacts)
            for name in run.settings.groups[group].sites:
                found[f"{group}/{name}"] = partial(contacts.keep_in_touch, name)
        return found

    supervise("watch", run, workers)
