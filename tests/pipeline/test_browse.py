"""`mqtwin browse`, against what clients have sent and get."""

import json

from mqtwin.operations.reseed import reseed
from mqtwin.sandbox.client import StompClient
from mqtwin.sandbox.layout import GROUP
from tests.rig.clients import id_of


def browse(pair, *arguments):
    done = pair.cli("browse", *arguments, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def ids_of(sent):
    return [id_of(each) for each in sent]


def found(pair, *arguments):
    return [each["id"] for each in browse(pair, *arguments)["messages"]]


def test_each_site_shows_its_messages_by_selector_and_in_pages_and_nothing_changes(
    pair, jms, queue
):
    topic = f"topic://{queue}.news"
    common = jms.send(pair.url(), queue, 2100, size=10, batch=700, properties={"n": 1})
    rare = jms.send(pair.url(), queue, 3, properties={"n": 2})
    for name in ("a", "b"):
        jms.subscribe(pair.url(), topic, queue + name)
    published = jms.send(pair.url(), topic, 2)
    assert jms.rest(pair.url(), topic, f"{queue}a", least=2, count=2) == published
    with jms.connect(pair.url()) as client:
        kinds = client.call("send_every_kind", destination=f"{queue}.kinds", detail="full")
    with StompClient(pair.stomp()) as client:
        client.send(f"/queue/{queue}.text", [b"\x1b[2Jcard"], note="a\x1b[0m")
    position = str(pair.wait())

    for site, role in ((pair.primary, "primary"), (pair.standby, "standby")):
        report = browse(pair, site)
        assert (report["role"], report["position"], report["consistent"]) == (role, position, True)
        assert report["destinations"][f"queue://{queue}"] == {"depth": 2103, "replicated": True}
        assert not [name for name in report["destinations"] if "mqtwin.internal" in name]
        first = browse(pair, site, queue, "--limit", 2050)
        rest = browse(pair, site, queue, "--after", first["next_after"])
        assert [m["id"] for m in first["messages"] + rest["messages"]] == ids_of(common + rare)
        assert rest["next_after"] is None
        assert found(pair, site, queue, "--selector", "n > 1") == ids_of(rare)
    site = pair.standby
    assert found(pair, site, topic, "--subscription", f"{queue}a:{queue}a") == []
    assert found(pair, site, topic, "--subscription", f"{queue}b:{queue}b") == ids_of(published)
    messages = browse(pair, site, f"{queue}.kinds", "--bodies")["messages"]
    assert [(m["id"], m["priority"], m["expiry"], m["correlation_id"]) for m in messages] == [
        (k["id"], k["priority"], k["expiration"], k["correlation"]) for k in kinds
    ]
    assert messages[0]["body"] == "text \0 € 😀"
    assert messages[0]["properties"]["aString"] == "zü中\n:\\"
    plain, full = (pair.cli("browse", site, f"{queue}.text", *f).stdout for f in ([], ["--bodies"]))
    assert ("card" in plain, "card" in full, "\x1b" in plain + full) == (False, True, False)
    wrong = {
        "did you mean": [f"{queue}x"],
        "not valid JMS": [queue, "--selector", "n >"],
        "no subscription": [topic, "--subscription", "nobody"],
        "name a destination": ["--selector", "n > 1"],
    }
    for cause, arguments in wrong.items():
        done = pair.cli("browse", site, *arguments)
        assert (done.returncode, cause in done.stderr) == (2, True), done.stderr
    assert (str(pair.wait()), pair.state(site).loaded) == (position, False)


def test_move_brings_over_what_a_switchover_left_behind_and_nothing_that_is_replicated(
    pair, jms, queue
):
    local, old = f"{queue}.local", pair.primary
    with pair.configured(exclude=local):
        pair.begin_epoch()
        jms.send(pair.url(), queue, 2)
        early = jms.send(pair.url(), local, 3, ttl=10**7, properties={"n": 1}, detail="full")
        big = jms.send(pair.url(), local, 2, size=5_000_000, properties={"n": 2}, detail="full")
        assert pair.cli("browse", old, "--move", "--yes").returncode == 4
        pair.switch_over()
        assert browse(pair, old)["destinations"][f"queue://{local}"]["replicated"] is False
        assert pair.cli("browse", old, queue, "--move", "--yes").returncode == 4
        assert pair.cli("browse", old, "--move").returncode == 4

        moved = browse(pair, old, local, "--move", "--yes", "--selector", "n = 1")["moved"]
        assert moved == {f"queue://{local}": 3}
        assert browse(pair, old, "--move", "--yes")["moved"] == {f"queue://{local}": 2}

        pair.kill(old)
        pair.start(old)
        assert (pair.state(old).broken, browse(pair, old, "--move")["moved"]) == (None, {})
        assert jms.drain(pair.url(), local, detail="full") == early + big
        assert len(jms.drain(pair.url(), queue)) == 2
    pair.start("capture")
    reseed(pair.settings, GROUP)
