import shutil

import pytest

from mqtwin.connectors.jvm.jars import find_jars
from mqtwin.schemas.errors import IntegrityError, UnavailableError


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A folder of jars, and an empty cache."""
    folder = tmp_path / "mirror"
    folder.mkdir()
    for jar in find_jars("spark"):
        shutil.copy(jar, folder)
    monkeypatch.setenv("MQTWIN_MAVEN", str(folder))
    monkeypatch.setenv("MQTWIN_CACHE", str(tmp_path / "cache"))
    return folder


def test_jars_come_from_a_folder_and_a_damaged_one_is_fetched_again(mirror, tmp_path):
    first, *_ = find_jars("spark")
    assert first.parent == tmp_path / "cache" / "jars"
    first.write_bytes(b"damaged")
    assert find_jars("spark")[0].read_bytes() == (mirror / first.name).read_bytes()


def test_a_jar_that_is_not_the_pinned_one_is_refused_and_not_kept(mirror, tmp_path):
    jar = next(mirror.glob("delta-storage*"))
    jar.write_bytes(jar.read_bytes()[:-1] + b"\1")
    with pytest.raises(IntegrityError, match=f"{jar.name} is not the pinned one"):
        find_jars("spark")
    assert not list((tmp_path / "cache").rglob(jar.name))


def test_a_jar_that_cannot_be_had_is_named_with_the_way_out(mirror):
    next(mirror.glob("delta-storage*")).unlink()
    with pytest.raises(UnavailableError, match=r"cannot fetch delta-storage.*set MQTWIN_MAVEN"):
        find_jars("spark")
