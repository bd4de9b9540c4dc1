"""Log output, and the flags that `mqtwin run` shares with the five scripts."""

import json
import logging
import signal
import subprocess
import sys

import pytest
import typer

from mqtwin.cli.app import app, main
from mqtwin.connectors.settings_file import load_settings
from mqtwin.runtime.command_line import JobOptions
from mqtwin.runtime.lifecycle import run_script
from mqtwin.runtime.logs import LogFormat, LogLevel, Reminder, log
from mqtwin.runtime.masking import masked
from mqtwin.schemas.errors import Problem, RefusedError

SETTINGS = """\
kafka:
  bootstrap: localhost:9092
  sasl:
    mechanism: oauthbearer
    password: secret-1
    token_url: https://login.example/token?key=secret-2
  properties: {ssl.key.pem: secret-3}
storage: s3://key:secret-4@bucket/delta
compact:
  spark: {spark.any: secret-5}
  kafka: {sasl.jaas.config: secret-6}
groups:
  pay:
    topic: log
    sites:
      east: {endpoints: "localhost:1", password: secret-7}
      west: {endpoints: "localhost:2", password: secret-8, tls: {key_password: secret-9}}
"""


@pytest.fixture(autouse=True)
def process(tmp_path, monkeypatch):
    """A folder with settings, and a logger and signal handlers that outlive no test."""
    (tmp_path / "mqtwin.yaml").write_text(SETTINGS)
    monkeypatch.chdir(tmp_path)
    for name in ("MQTWIN_CONFIG", "MQTWIN_LOG_FORMAT", "MQTWIN_LOG_LEVEL", "PYSPARK_GATEWAY_PORT"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(log, "handlers", [])
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)
    # A thread that another test left waiting would make the command end this whole process.
    monkeypatch.setattr("os._exit", sys.exit)
    yield
    log.setLevel(logging.NOTSET)


@pytest.fixture(params=["script", "mqtwin run"])
def start(request, monkeypatch, capsys):
    """Starts a job in either way, and returns its exit code and its lines on standard error."""

    def started(job, *flags):
        with pytest.raises(SystemExit) as ending:
            if request.param == "script":
                monkeypatch.setattr(sys, "argv", ["capture.py", *flags])
                run_script(job, "Does a job.")
            else:
                monkeypatch.setattr("mqtwin.jobs.capture.capture", job)
                monkeypatch.setattr(sys, "argv", ["mqtwin", "run", "capture", *flags])
                main()
        return ending.value.code, capsys.readouterr().err.splitlines()

    return started


def decide(_run):
    log.debug("a decision")


def refuse(_run):
    raise RefusedError("west is behind", next_step="wait") from OSError("the first cause")


def test_a_job_needs_no_flag(start):
    runs = []

    assert start(runs.append) == (0, [])
    assert (runs[0].sites, runs[0].once) == ([("pay", "east"), ("pay", "west")], False)


def test_the_flags_that_submit_line_writes_reach_the_job(start):
    options = JobOptions(LogFormat.JSON, LogLevel.ERROR, group="pay", site="west", once=True)
    runs = []

    assert start(runs.append, "--config", "mqtwin.yaml", *options.arguments()) == (0, [])
    assert (runs[0].sites, runs[0].once, log.level) == ([("pay", "west")], True, logging.ERROR)


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        (["--log-level", "loud"], "'debug'"),
        (["--log-format", "xml"], "'json'"),
        (["--onse"], "--onse"),
        (["--site", "wets"], "did you mean 'west'?"),
        (["--config", "absent.yaml"], "absent.yaml"),
        (["--metrics", "nowhere"], "HOST:PORT"),
    ],
)
def test_a_wrong_flag_exits_2_before_the_job_starts(start, flags, named):
    code, lines = start(refuse, *flags)

    assert code == 2
    assert named in lines[-1]


def test_a_wrong_level_in_the_environment_is_named_with_the_choices(start, monkeypatch):
    monkeypatch.setenv("MQTWIN_LOG_LEVEL", "loud")

    assert start(decide) == (
        2,
        [
            "mqtwin: MQTWIN_LOG_LEVEL is 'loud', which is not a log level; "
            "choose from debug, info, warning, error"
        ],
    )
    monkeypatch.setenv("MQTWIN_LOG_FORMAT", "jsonl")
    assert start(decide) == (
        2,
        ["mqtwin: MQTWIN_LOG_FORMAT is 'jsonl', which is not a log format; choose from text, json"],
    )


@pytest.mark.parametrize(
    ("variable", "flags", "is_debug"),
    [
        ("", [], False),
        ("DEBUG", [], True),
        ("debug", ["--log-level", "info"], False),
        ("loud", ["--log-level", "DEBUG"], True),
    ],
)
def test_the_flag_comes_before_the_variable(start, monkeypatch, variable, flags, is_debug):
    monkeypatch.setenv("MQTWIN_LOG_LEVEL", variable)

    code, lines = start(decide, *flags)

    assert (code, any(line.endswith("DEBUG a decision") for line in lines)) == (0, is_debug)


def test_an_error_is_one_line_and_sets_the_exit_code(start):
    assert start(refuse) == (4, ["mqtwin: west is behind; wait"])


def test_at_debug_the_causes_come_before_the_error(start):
    code, lines = start(refuse, "--log-level", "debug")

    assert (code, lines[-1]) == (4, "mqtwin: west is behind; wait")
    assert "OSError: the first cause" in lines


def test_in_json_the_next_step_is_a_key_and_the_causes_stay_in_one_line(start):
    _, lines = start(refuse, "--log-level", "debug", "--log-format", "json")

    *_, causes, error = map(json.loads, lines)
    assert "OSError: the first cause" in causes["exception"]
    assert (error["message"], error["next_step"]) == ("west is behind; wait", "wait")


def test_a_lasting_problem_is_logged_once_and_again_when_it_returns(start):
    def job(_run):
        reminder, problem = Reminder("group pay"), Problem("a hole", "reseed")
        for each in (problem, problem, None, problem):
            reminder.report(each)

    _, lines = start(job, "--log-format", "json")

    assert [json.loads(line)["next_step"] for line in lines] == ["reseed", "reseed"]


def test_at_debug_a_job_logs_its_settings_without_a_secret(start):
    _, lines = start(decide, "--log-level", "debug")

    assert json.dumps(masked(load_settings())) in lines[0]
    assert "secret-" not in lines[0]


def test_masked_settings_keep_defaults_hosts_and_the_names_of_properties():
    shown = masked(load_settings())

    assert shown["groups"]["pay"]["lease"] == 20
    assert shown["storage"] == "s3://***@bucket/delta"
    assert shown["kafka"]["properties"] == {"ssl.key.pem": "***"}


def test_every_command_takes_the_log_flags():
    commands = dict(typer.main.get_command(app).commands)
    commands |= commands.pop("sandbox").commands

    for name, command in commands.items():
        flags = {flag for each in command.params for flag in each.opts}
        assert {"--log-format", "--log-level"} <= flags, name


def test_the_command_line_loads_no_slow_library_before_a_command_runs():
    script = "import sys, mqtwin.cli.app; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()

    slow = {"confluent_kafka", "deltalake", "duckdb", "pandas", "prometheus_client", "pyspark"}
    assert slow.isdisjoint(loaded)
