"""Pauses and resumes automatic failover. The sites store the pause, as a watcher stores nothing."""

from mqtwin.connectors.activemq.site_client import SiteClient
from mqtwin.monitor.survey import ANSWER_SECONDS, ask_sites
from mqtwin.schemas.control import Role
from mqtwin.schemas.errors import MqtwinError, RefusedError
from mqtwin.schemas.settings import Settings

MAX_SECONDS = 30 * 86400


def pause(settings: Settings, group: str, seconds: float) -> dict[str, MqtwinError]:
    """0 seconds ends a pause. Returns why each site that could not be told could not."""
    answers = ask_sites(settings, group, list(settings.groups[group].sites))
    untold = {name: each for name, each in answers.items() if isinstance(each, MqtwinError)}
    members = [
        name
        for name, each in answers.items()
        if not isinstance(each, MqtwinError) and each.role != Role.UNASSIGNED
    ]
    if not (members or untold):
        raise RefusedError(f"no site of group {group} has a role", next_step="run `mqtwin enable`")
    for name in members:
        try:
            with SiteClient(settings, group, name, ANSWER_SECONDS) as site:
                site.pause(seconds)
        except MqtwinError as error:
            untold[name] = error
    return untold
