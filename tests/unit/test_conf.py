"""The files of conf/, by the tools that read them."""

import json
import re
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import pytest
import yaml
from prometheus_client import REGISTRY

import mqtwin.runtime.metrics  # noqa: F401
from tests.rig.platform import CONF, program

RULES = CONF / "prometheus" / "alerts.yml"
DASHBOARD = json.loads((CONF / "grafana" / "dashboard.json").read_text())
QUERIES = [target["expr"] for panel in DASHBOARD["panels"] for target in panel["targets"]]


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def test_the_rules_and_the_dashboard_name_real_metrics():
    used = re.findall(r"mqtwin_\w+", " ".join([RULES.read_text(), *QUERIES]))
    real = {family.name for family in REGISTRY.collect()}
    assert {re.sub("_(total|bucket)$", "", name) for name in used} <= real


@pytest.mark.platform
def test_promtool_accepts_the_rules_and_the_queries_and_the_right_alerts_fire(tmp_path):
    promtool = program("promtool")
    run(promtool, "check", "config", CONF / "prometheus" / "prometheus.yml")
    queries = [{"record": "q", "expr": each.replace("$__rate_interval", "1m")} for each in QUERIES]
    (tmp_path / "queries.yml").write_text(yaml.dump({"groups": [{"name": "q", "rules": queries}]}))
    run(promtool, "check", "rules", "--lint=none", tmp_path / "queries.yml")

    healthy = {
        'up{job="mqtwin"}': "1x20",
        'mqtwin_halted{group="g"}': "0x20",
        'mqtwin_site_role{group="g",site="a",role="primary"}': "1x20",
        'mqtwin_replay_lag_events{group="g",site="b"}': "0x20",
        # Capture and replay both report a site, and a reseed is no change of primary.
        'mqtwin_site_serving{group="g",site="a",instance="capture"}': "1x20",
        'mqtwin_site_serving{group="g",site="a",instance="replay"}': "1x20",
        'mqtwin_primary_epoch{group="g",site="a"}': "1x5 2x14",
    }
    up, halted, primary, standby, *_ = healthy
    faults = {
        None: {},
        "MqtwinJobDown": {up: "0x20"},
        "MqtwinHalted": {halted: "1x20"},
        "MqtwinNoPrimary": {primary: "1 stale"},
        "MqtwinNoStandby": {standby: "0 stale"},
        "MqtwinExposure": {"mqtwin_exposure_seconds": "0+60x20"},
        "MqtwinCompactLag": {"mqtwin_compact_lag_seconds": "0+60x20"},
        "MqtwinReplayLag": {"mqtwin_replay_lag_seconds": "0+60x20"},
        "MqtwinStandbyLag": {"mqtwin_standby_lag_seconds": "0+60x20"},
        "MqtwinMaintenanceFails": {'mqtwin_errors_total{stage="maintain"}': "0+2x20"},
        "MqtwinReseedNear": {"mqtwin_reseed_deadline_timestamp_seconds": "86400x20"},
        "MqtwinErrors": {"mqtwin_errors_total": "0+30x20"},
        "MqtwinRejects": {"mqtwin_rejected_records": "0 0 1x18"},
        "MqtwinSynchronousStalled": {"mqtwin_synchronous_stalled": "1x20"},
        "MqtwinProducersSlowed": {"mqtwin_producers_slowed": "1x20"},
        "MqtwinSplitBrain": {'mqtwin_site_serving{group="g",site="b"}': "1x20"},
        "MqtwinPrimaryChanged": {'mqtwin_primary_epoch{group="g",site="a"}': "0x5 2x14"},
        "MqtwinLeaseSourceLost": {'mqtwin_lease_source_up{site="a",source="log"}': "0x20"},
        "MqtwinOutboxFilling": {"mqtwin_outbox_fill_ratio": "0.6x20"},
        "MqtwinAutoFailoverDisarmed": {'mqtwin_auto_failover_armed{group="g"}': "0x20"},
        "MqtwinAuditFailed": {"mqtwin_audit_failures": "1x20"},
    }
    firing = {"expr": 'count by (alertname) (ALERTS{alertstate="firing"})', "eval_time": "10m"}
    tests = [
        {
            "interval": "1m",
            "input_series": [{"series": k, "values": v} for k, v in (healthy | series).items()],
            "promql_expr_test": [
                firing
                | {"exp_samples": [{"labels": f'{{alertname="{name}"}}', "value": 1}] * bool(name)}
            ],
        }
        for name, series in faults.items()
    ]
    (tmp_path / "tests.yml").write_text(yaml.dump({"rule_files": [str(RULES)], "tests": tests}))
    run(promtool, "test", "rules", tmp_path / "tests.yml")


@pytest.mark.platform
def test_systemd_accepts_the_units(tmp_path):
    for unit in (CONF / "systemd").iterdir():
        text = unit.read_text().replace("/opt/mqtwin/bin", str(Path(sys.executable).parent))
        (tmp_path / unit.name.replace("@", "@east")).write_text(text)
    assert "mqtwin" not in run(program("systemd-analyze"), "verify", *tmp_path.iterdir())


def test_the_example_settings_are_those_that_init_writes():
    assert (CONF / "mqtwin.yaml").samefile(files("mqtwin.install") / "settings.yaml")
