"""A broker on which the promises cannot hold does not start."""

import re
import zipfile

import pytest

from mqtwin.connectors.jvm.jars import find_jars
from mqtwin.sandbox.shape import Shape
from tests.rig.stock import Broker

STORE = r"(?s)<kahaDB .*</kahaDB>"
REST = "<filteredKahaDB><persistenceAdapter><kahaDB/></persistenceAdapter></filteredKahaDB>"


def multi(old, new):
    filters = f"<filteredPersistenceAdapters>{REST.replace(old, new)}</filteredPersistenceAdapters>"
    return f'<mKahaDB directory="data/kahadb">{filters}</mKahaDB>'


@pytest.mark.parametrize(
    ("old", "new", "name"),
    [
        ("<kahaDB ", '<kahaDB journalDiskSyncStrategy="periodic" ', "journalDiskSyncStrategy"),
        ("<kahaDB ", '<kahaDB enableJournalDiskSyncs="false" ', "journalDiskSyncStrategy"),
        ("<kahaDB ", '<kahaDB ignoreMissingJournalfiles="true" ', "ignoreMissingJournalfiles"),
        ("<broker ", '<broker deleteAllMessagesOnStartup="true" ', "deleteAllMessagesOnStartup"),
        ("<broker ", '<broker storeOpenWireVersion="6" ', "storeOpenWireVersion"),
        (STORE, "<memoryPersistenceAdapter/>", "MemoryPersistenceAdapter"),
        (
            STORE,
            multi("<filteredKahaDB", '<filteredKahaDB perDestination="true"'),
            "perDestination",
        ),
        (STORE, multi("<filteredKahaDB", '<filteredKahaDB queue="a.>"'), "every destination"),
        (STORE, multi("<kahaDB", '<kahaDB purgeRecoveredXATransactionStrategy="COMMIT"'), "purge"),
        ('<property name="passwordFile"[^>]*>', "", "passwordFile"),
    ],
    ids=lambda value: value[:30],
)
def test_the_refusal_names_the_store_or_the_setting(tmp_path, old, new, name):
    broker = Broker(tmp_path / "broker", lambda xml: re.sub(old, new, xml), shape=Shape())
    assert name in broker.refusal()


@pytest.mark.parametrize("version", ["5.18.6", "6.1.3"])
def test_a_version_that_is_known_to_be_bad_is_refused_by_name(tmp_path, version):
    """A broker takes its version from the manifest of the jar that defines its root package."""
    (client,) = (jar for jar in find_jars("activemq") if jar.name.startswith("activemq-client"))
    older = tmp_path / "older.jar"
    with zipfile.ZipFile(client) as source, zipfile.ZipFile(older, "w") as archive:
        archive.writestr("META-INF/MANIFEST.MF", f"Implementation-Version: {version}\n")
        for name in filter(re.compile(r"org/apache/activemq/[^/]+").fullmatch, source.namelist()):
            archive.writestr(name, source.read(name))
    broker = Broker(tmp_path / "broker", str, shape=Shape())
    assert f"does not support ActiveMQ {version}" in broker.refusal(older)


def test_a_broker_that_lacks_a_member_which_only_a_promotion_needs_is_refused(tmp_path):
    (jar,) = (jar for jar in find_jars("activemq") if jar.name.startswith("activemq-broker"))
    name = "org/apache/activemq/broker/region/cursors/StoreDurableSubscriberCursor.class"
    upgraded = tmp_path / "upgraded.jar"
    with zipfile.ZipFile(jar) as source, zipfile.ZipFile(upgraded, "w") as archive:
        archive.writestr(name, source.read(name).replace(b"storePrefetches", b"storePrefetched"))
    broker = Broker(tmp_path / "broker", str, shape=Shape())
    assert "cannot reach StoreDurableSubscriberCursor.storePrefetches" in broker.refusal(upgraded)


@pytest.mark.parametrize(
    ("interface", "known"),
    [("MessageStore", b"setMemoryUsage"), ("PersistenceAdapter", b"checkpoint")],
)
def test_a_store_with_a_method_that_the_plugin_does_not_know_is_refused(tmp_path, interface, known):
    (jar,) = (jar for jar in find_jars("activemq") if jar.name.startswith("activemq-broker"))
    name, new = f"org/apache/activemq/store/{interface}.class", known[:-1] + b"X"
    upgraded = tmp_path / "upgraded.jar"
    with zipfile.ZipFile(jar) as source, zipfile.ZipFile(upgraded, "w") as archive:
        archive.writestr(name, source.read(name).replace(known, new))
    broker = Broker(tmp_path / "broker", str, shape=Shape())
    assert f"does not know what {interface}.{new.decode()}(" in broker.refusal(upgraded)
