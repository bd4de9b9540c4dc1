"""The deployment files, each with its own tools."""

import json
import subprocess

import pytest
import yaml

from mqtwin.sandbox.layout import JOBS, free_ports
from tests.rig.pair import MQTWIN, fetch
from tests.rig.platform import CONF, kubernetes_api, program, running
from tests.rig.waiting import eventually

pytestmark = pytest.mark.platform
CHECKOUT = CONF.parent


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def test_kubernetes_takes_the_chart_and_each_pods_command_passes_its_probes(pair, tmp_path):
    chart = CONF / "helm" / "mqtwin"
    values = "image=mqtwin:1,capture.replicas=1,watch.replicas=2,storageClaim=delta"
    run(program("helm"), "lint", "--strict", chart, "--set", values)
    with kubernetes_api(tmp_path) as helm:
        assert "PodSecurity" not in run(*helm, "install", "dr", chart, "--set", values)
        installed = list(yaml.safe_load_all(run(*helm, "get", "manifest", "dr")))

    pods = [each["spec"]["template"] for each in installed if each and each["kind"] == "Deployment"]
    assert len(pods) == 5
    environment = {"MQTWIN_CONFIG": str(pair.settings_with(auto_failover=True))}
    for (container,) in (pod["spec"]["containers"] for pod in pods):
        listed, address = container["ports"][0]["containerPort"], f"127.0.0.1:{free_ports(1)[0]}"
        arguments = [each.replace(f"0.0.0.0:{listed}", address) for each in container["args"]]
        with running(tmp_path / container["name"], [*MQTWIN, *arguments], address, **environment):
            for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
                assert fetch(f"http://{address}{container[probe]['httpGet']['path']}")


def test_compose_reads_its_file():
    read = run(program("docker-compose"), "config", "--format", "json", cwd=CHECKOUT)
    (port,) = json.loads(read)["services"]["trial"]["ports"]
    assert port["host_ip"] == "127.0.0.1"


def test_a_real_prometheus_fires_the_alerts_of_an_outage(pair, jms, queue, tmp_path):
    def firing():
        alerts = json.loads(fetch(f"http://{address}/api/v1/alerts"))["data"]["alerts"]
        return {each["labels"]["alertname"] for each in alerts if each["state"] == "firing"}

    def targets_up():
        targets = json.loads(fetch(f"http://{address}/api/v1/targets"))["data"]["activeTargets"]
        return [each["health"] for each in targets] == ["up"] * len(JOBS)

    settings = yaml.safe_load((CONF / "prometheus" / "prometheus.yml").read_text())
    targets = [pair.metrics_url(job).split("/")[2] for job in JOBS]
    settings["scrape_configs"][0]["static_configs"] = [{"targets": targets}]
    settings["rule_files"] = [str(CONF / "prometheus" / "alerts.yml")]
    (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(settings))
    address = f"127.0.0.1:{free_ports(1)[0]}"
    command = [program("prometheus"), "--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    with running(tmp_path, [*command, f"--web.listen-address={address}"], "Server is ready"):
        eventually(targets_up)
        assert firing() == set()

        pair.kill("kafka", "replay")
        sent = jms.send(pair.url(), queue, 10)
        eventually(lambda: {"MqtwinExposure", "MqtwinJobDown"} <= firing(), 150)
        assert not {"MqtwinSplitBrain", "MqtwinNoPrimary"} & firing()

        pair.start("kafka")
        eventually(lambda: "MqtwinExposure" not in firing(), 90)
        pair.start("replay")
        assert pair.drain_both(jms, queue) == sent
        pair.switch_over()
        eventually(lambda: "MqtwinPrimaryChanged" in firing(), 60)
