import pytest

from mqtwin.connectors.jvm.jars import pins_of
from mqtwin.connectors.spark_home import find_spark
from mqtwin.schemas.errors import SettingsError


@pytest.fixture
def install(tmp_path, monkeypatch):
    def make(*names):
        (tmp_path / "jars").mkdir()
        for name in names:
            (tmp_path / "jars" / f"{name}.jar").touch()
        monkeypatch.setenv("SPARK_HOME", str(tmp_path))

    return make


@pytest.mark.parametrize("version", ["4.0.1", "4.1.0-vendor-2", "4.2.0"])
def test_each_spark_gets_the_connectors_of_its_line(install, version):
    install(f"spark-core_2.13-{version}")
    names = [pin.name for each in find_spark().jar_sets(s3=False)["spark"] for pin in pins_of(each)]
    fitted = [name for name in names if "spark" in name]
    assert (len(fitted), [name for name in fitted if version[:3] not in name]) == (4, [])


@pytest.mark.parametrize("jar", ["spark-core_2.12-3.5.6", "spark-core_2.13-4.3.0"])
def test_another_spark_is_refused_by_name(install, jar):
    install(jar)
    with pytest.raises(SettingsError, match=f"has Spark {jar[-5:-2]}, and compact needs 4.0"):
        find_spark()


def test_s3_is_refused_where_hadoop_cannot_write_conditionally(install):
    install("spark-core_2.13-4.1.0", "hadoop-client-api-3.4.1")
    with pytest.raises(SettingsError, match="conditionally"):
        find_spark().jar_sets(s3=True)


def test_spark_connect_is_refused(monkeypatch):
    monkeypatch.setenv("SPARK_REMOTE", "sc://127.0.0.1:1")
    with pytest.raises(SettingsError, match="Spark Connect"):
        find_spark()
