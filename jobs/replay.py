"""Replay: apply what Spark kept to each standby, exactly once.

Replay stores nothing. It asks the standby where it is, and sends parts that start there; the
standby commits each part with its position. So a crash at any line, or a second replay, can only
cause a part to be sent again, which the standby ignores.
"""

import contextlib

from mqtwin.connectors.delta.commit_feed import CommitFeed
from mqtwin.jobs.applying.follower import Follower
from mqtwin.jobs.applying.succession import Succession
from mqtwin.runtime.imports import forgo_pandas
from mqtwin.runtime.lifecycle import Run, run_script, serve_sites


def replay(run: Run) -> None:
    feed = CommitFeed(run.settings)
    successions: dict[str, Succession] = {}

    def replay_site(run: Run, group: str, name: str) -> None:
        succession = successions.setdefault(group, Succession())
        with contextlib.closing(Follower(run, group, name, feed, succession)) as follower:
            follower.follow()

    with contextlib.nullcontext() if run.once else feed:
        serve_sites("replay", run, replay_site)


if __name__ == "__main__":
    forgo_pandas()
    run_script(replay, __doc__)
