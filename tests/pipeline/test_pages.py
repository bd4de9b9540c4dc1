"""`mqtwin serve` and `mqtwin report`, in a real browser."""

import getpass
import json
import time
from datetime import UTC, datetime

import pytest
from selenium.webdriver.common.by import By

from mqtwin.connectors.settings_file import load_settings
from mqtwin.sandbox.client import StompClient
from mqtwin.sandbox.layout import GROUP
from tests.rig.browser import browser, serving, status_of
from tests.rig.waiting import eventually
from tests.rig.written import maintain_group

MARKUP = "<img src=x onerror=alert(1)>{{7*7}}"


@pytest.fixture(scope="module")
def chromium():
    with browser() as opened:
        yield opened


def text_of(chromium, selector):
    return eventually(lambda: chromium.find_elements(By.CSS_SELECTOR, selector))[0].text


def test_the_pages_show_the_group_and_users_text_as_text(pair, queue, chromium):
    name = f"{queue}.<b>bold</b>"
    with StompClient(pair.stomp()) as client:
        headers = {"correlation-id": MARKUP, "card": "secret-property"}
        client.send(f"/queue/{name}", [b"secret-body"] * 3, **headers)
        client.subscribe(f"/queue/{name}")
        client.receive(1)
    pair.wait()
    with serving(pair.layout.settings_file) as address:
        chromium.get(f"http://{address}/")
        assert f"{GROUP} replicating {pair.primary}" in text_of(chromium, "#fleet")

        chromium.find_element(By.LINK_TEXT, GROUP).click()
        assert f"queue://{name} 2 2" in text_of(chromium, "#depths")
        assert f"{pair.standby}\nstandby" in text_of(chromium, "#pipeline")
        sources = chromium.page_source

        chromium.find_element(By.LINK_TEXT, "Find a message").click()
        text_of(chromium, "form")
        chromium.find_element(By.ID, "id").send_keys(f"{MARKUP}\n")
        steps = text_of(chromium, "#steps")
        assert (steps.count("stored"), steps.count("removed"), steps.count(MARKUP)) == (3, 1, 4)
        assert chromium.find_element(By.ID, "id").get_property("value") == MARKUP
        assert chromium.find_elements(By.CSS_SELECTOR, "main img, #steps b") == []
        assert "secret" not in sources + chromium.page_source
        loaded = chromium.execute_script(
            "return performance.getEntriesByType('resource').map(each => each.name)"
        )
        assert loaded == [f"http://{address}/static/style.css"]
        assert chromium.get_log("browser") == []

        assert status_of(address, "/", "POST") == 405
        assert status_of(address, "/", Host="elsewhere.example.com") == 403
        assert status_of(address, f"/health/{GROUP}", Host="balancer.example.com") == 200
        assert status_of(address, "/groups/other") == 404
        assert status_of(address, f"/health/{GROUP}/other") == 404


def test_health_and_the_report_follow_a_disaster(pair, jms, queue, chromium, tmp_path):
    def healthy_sites():
        return [s for s in ("east", "west") if status_of(address, f"/health/{GROUP}/{s}") == 200]

    def report(*flags, start=None):
        done = pair.cli(
            "report", "--since", (start or since).isoformat(), "--json", *flags, config=strict
        )
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)["groups"][GROUP]

    since, old = datetime.now(UTC), pair.primary
    strict = pair.settings_plus(objective="2s", maintain={"keep_history": "0s"})
    pair.kill("capture")
    jms.send(pair.url(), queue, 10)
    sent_at = time.monotonic()
    with serving(pair.layout.settings_file) as address:
        assert healthy_sites() == [old]
        eventually(lambda: (pair.status()[1]["exposure"]["seconds"] or 0) > 2)
        least_exposure = time.monotonic() - sent_at
        pair.start("capture")
        pair.wait()
        most_exposure = time.monotonic() - sent_at
        assert pair.cli("verify").returncode == 0
        pair.kill("capture")
        jms.send(pair.url(), queue, 4, batch=2)
        pair.kill(old)
        killed_at = time.monotonic()
        eventually(lambda: healthy_sites() == [])
        assert status_of(address, f"/health/{GROUP}") == 503
        chromium.get(f"http://{address}/groups/{GROUP}")
        assert "mqtwin failover --to" in text_of(chromium, "#problems")
        assert pair.cli("verify", "--timeout", "1s").returncode == 5
        pair.fail_over()
        outage = time.monotonic() - killed_at
        eventually(lambda: healthy_sites() == [pair.primary])
    pair.start("capture", old)
    assert report()["changes"][0]["stranded_events"] is None
    assert pair.cli("rejoin", old, "--yes").returncode == 0
    pair.switch_over()
    pair.wait()

    found = report()

    failover, switchover = found["changes"]
    assert (failover["kind"], failover["old_primary"]) == ("failover", old)
    assert (failover["cause"], failover["by"].split("@")[0]) == ("operator", getpass.getuser())
    assert outage - 1 < failover["outage_seconds"] < outage + 15  # replay looks every 10 s
    counts = "stranded_events", "merged_commits", "parked_commits"
    assert [failover[name] for name in counts] == [4, 2, 0]
    assert [switchover[name] for name in counts] == [0, 0, 0]
    assert 0 < switchover["outage_seconds"] < 60
    assert least_exposure <= found["rpo"]["worst_seconds"] <= most_exposure + 1
    assert found["lag"]["worst_seconds"] >= found["rpo"]["worst_seconds"]
    assert (found["rpo"]["within_objective"], len(found["rpo"]["breaches"])) == (False, 1)
    done = [(each["kind"], each["passed"]) for each in found["activities"]]
    assert done == [("verify", True), ("verify", None), ("rejoin", True)]
    assert [each["reason"] for each in found["unknown"]] == [
        f"site {old} may have had more commits"
    ]

    # Trimming keeps the figures of whole minutes, and the first may have an earlier test's commits.
    by_minutes = report(start=since.replace(second=0, microsecond=0))
    assert maintain_group(load_settings(strict), GROUP).trimmed_events > 0
    trimmed = report("--out", tmp_path / "report.html")

    for part in ("changes", "activities", "unknown"):
        assert trimmed[part] == found[part]
    worst = [each["rpo"]["worst_seconds"] for each in (trimmed, by_minutes, found)]
    assert worst[0] == worst[1] >= worst[2]
    chromium.get_log("browser")
    chromium.get((tmp_path / "report.html").as_uri())
    assert "OVER the objective" in text_of(chromium, "table")
    plots = chromium.find_elements(By.TAG_NAME, "img")
    assert [plot.get_property("naturalWidth") > 0 for plot in plots] == [True, True]
    assert chromium.execute_script("return performance.getEntriesByType('resource')") == []
    assert chromium.get_log("browser") == []
