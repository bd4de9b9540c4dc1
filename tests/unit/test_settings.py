import pytest

from mqtwin.connectors.delta.table import Table
from mqtwin.connectors.settings_file import load_settings, password_of
from mqtwin.schemas.durations import describe_seconds, parse_seconds
from mqtwin.schemas.errors import SettingsError
from tests.rig.pair import mqtwin

GOOD = """\
kafka:
  bootstrap: one:9092,two:9092
storage: delta
groups:
  pay:
    topic: log
    sites:
      no:
        endpoints: [a:1]
        password: 007
      west:
        endpoints: b:2
        password: ${SECRET}
compact:
  trigger: 2s
"""


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setenv("SECRET", "a: #b")
    monkeypatch.delenv("MQTWIN_CONFIG", raising=False)
    path = tmp_path / "mqtwin.yaml"
    path.write_text(GOOD)
    return path


def test_values_stay_as_written_and_paths_start_at_the_file(file):
    settings = load_settings(file)
    sites = settings.groups["pay"].sites
    assert [password_of(name, site) for name, site in sites.items()] == ["007", "a: #b"]
    assert list(sites) == ["no", "west"]
    assert settings.kafka.bootstrap == ["one:9092", "two:9092"]
    assert Table(settings).location == str(file.parent / "delta" / "events")
    assert settings.compact.trigger == 2
    assert "007" not in repr(sites)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(file, encoding):
    expected = load_settings(file)
    file.write_bytes(GOOD.replace("\n", "\r\n").encode(encoding))
    assert load_settings(file) == expected


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("trigger", "triger", "compact.triger: unknown key; did you mean 'trigger'?"),
        ("kafka:", "Kafka:", "Kafka: unknown key; did you mean 'kafka'?"),
        ("2s", "2", "compact.trigger: '2' is not a duration"),
        ("storage: delta\n", "", "storage: this key is required"),
        ("storage: delta\n", "storage:\n", "storage: this key is required"),
        ("b:2", "b", "groups.pay.sites.west.endpoints: 'b' is not an address"),
        ("b:2", "b:99999", "groups.pay.sites.west.endpoints: 'b:99999' is not an address"),
        ("SECRET", "UNSET", "groups.pay.sites.west.password: the environment variable UNSET"),
        ("        password: 007\n", "", "groups.pay.sites.no: give either 'password' or"),
        ("  pay:", "  ../pay:", "'../pay' is not a name"),
        ("topic: log", "topic: log\n    include: [a*]", "groups.pay.include: in 'a*', put *"),
        ("topic: log", "topic: log\n    exclude: a.>.b", "groups.pay.exclude: in 'a.>.b'"),
        ("topic: log", "topic: log\n    exclude: a,b", "groups.pay.exclude: 'a,b' is not a"),
        ("topic: log", "topic:\xa0log", "line 6: YAML takes a no-break space for text"),
        ("west:", "no:", "line 11: the key 'no' is given twice"),
        ("  trigger", "\ttrigger", "line 15: YAML allows no tab here"),
        ("compact:\n  trigger: 2s", "compact: fast", "compact: it must hold keys"),
        (GOOD, "", "kafka: this key is required"),
        (GOOD, "[" * 5000, "nested too deeply"),
        (GOOD, "#" * (2 << 20), "over 1 MiB"),
    ],
    ids=lambda value: value[:20],
)
def test_a_mistake_is_named(file, old, new, message):
    file.write_text(GOOD.replace(old, new))
    with pytest.raises(SettingsError) as raised:
        load_settings(file)
    assert message in str(raised.value)


def test_aliases_that_multiply_are_refused(file):
    lines = [f"k{n + 1}: &k{n + 1} [{', '.join([f'*k{n}'] * 9)}]" for n in range(12)]
    file.write_text("\n".join(["k0: &k0 x", *lines]))
    with pytest.raises(SettingsError, match="aliases expand"):
        load_settings(file)


def test_the_flag_comes_before_the_variable_and_that_before_the_folder(file, monkeypatch):
    monkeypatch.chdir(file.parent)
    assert load_settings() == load_settings(file)
    monkeypatch.setenv("MQTWIN_CONFIG", "absent.yaml")
    assert load_settings(file).compact.trigger == 2
    with pytest.raises(SettingsError, match=r"absent\.yaml: No such file"):
        load_settings()


@pytest.mark.parametrize("command", ["status", "wait", "run compact", "failover --to west --yes"])
def test_wrong_settings_exit_2_and_name_the_key(file, command):
    file.write_text(GOOD.replace("topic:", "topik:"))
    done = mqtwin(*command.split(), "--config", file)
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr == f"mqtwin: {file}: groups.pay.topik: unknown key; did you mean 'topic'?\n"


@pytest.mark.parametrize(
    ("flags", "named"),
    [([], "the primary (site no, if there is none yet)"), (["--primary", "west"], "site west")],
)
def test_enable_names_the_site_that_it_would_copy_before_it_asks(file, flags, named):
    done = mqtwin("enable", *flags, "--config", file)
    assert (done.returncode, done.stdout) == (4, "")
    assert done.stderr.startswith(f"Copy {named} to the other sites of group pay, and close those?")


def test_patterns_become_a_scope(file):
    file.write_text(
        GOOD.replace("    topic:", "    include: a.>\n    exclude: [topic://a.*]\n    topic:")
    )
    assert load_settings(file).groups["pay"].scope == "+queue://a.>\n+topic://a.>\n-topic://a.*"


@pytest.mark.parametrize("text", ["250ms", "30s", "1.5m", "2h", "7d"])
def test_a_duration_is_shown_as_it_is_written(text):
    assert describe_seconds(parse_seconds(text)) == text
