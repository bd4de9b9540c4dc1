"""How a report joins its sources."""

from mqtwin.connectors.delta.logbook import Deed, Entry
from mqtwin.protocol.ledger import Epoch
from mqtwin.queries.delays import Delays, Unknown, Worst
from mqtwin.report.changes import changes_of


def epoch(number, site, head):
    return Epoch(number, site, False, "", 0, head=head, began=number * 1000)


def test_a_failover_that_was_led_elsewhere_names_the_site_that_really_served():
    epochs = [epoch(1, "east", 9), epoch(2, "west", 0), epoch(3, "north", 5)]
    told = {"epoch": 3, "primary": "north", "old_primary": "east", "kind": "failover"}
    told |= {"closed": 500, "opened": 3500, "stranded_events": None, "given_up": None}
    counts = {"stranded_events": 4, "merged_commits": 1, "parked_commits": 2}
    entries = [
        Entry(Deed.CHANGE, True, "", told),
        Entry(Deed.REJOIN, True, "", {"site": "east", "epoch": 1, **counts}),
    ]

    abandoned, made = changes_of(epochs, entries, since_ms=0)

    assert (abandoned.primary, abandoned.opened, abandoned.merged_commits) == ("west", None, None)
    assert (made.old_primary, made.opened, made.outage_seconds) == ("east", True, 3)
    assert (made.stranded_events, made.merged_commits, made.parked_commits) == (4, 1, 2)


def test_figures_keep_the_worst_of_a_minute_and_can_be_added_twice():
    found = Delays({0: Worst(5, None)}, [Unknown(1, 4, "lost")], [(0, 10)])
    later = Delays({0: Worst(3, 7)}, [Unknown(4, 6, "lost")], [(10, 20), (30, 40)])

    found.add(later)
    found.add(later)

    assert found == Delays({0: Worst(5, 7)}, [Unknown(1, 6, "lost")], [(0, 20), (30, 40)])
