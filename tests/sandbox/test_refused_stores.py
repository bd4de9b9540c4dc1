"""A broker on which the promises cannot hold does not start."""

import re

import pytest

from tests.rig.stock import Broker
from tests.rig.waiting import eventually

STORE = r"<kahaDB [^>]*>"
MULTI = """<mKahaDB directory="data/kahadb"><filteredPersistenceAdapters>
    <filteredKahaDB><persistenceAdapter><kahaDB/></persistenceAdapter></filteredKahaDB>
    </filteredPersistenceAdapters></mKahaDB>"""


@pytest.mark.parametrize(
    ("old", "new", "name"),
    [
        ("<kahaDB ", '<kahaDB journalDiskSyncStrategy="periodic" ', "journalDiskSyncStrategy"),
        ("<kahaDB ", '<kahaDB enableJournalDiskSyncs="false" ', "journalDiskSyncStrategy"),
        ("<kahaDB ", '<kahaDB ignoreMissingJournalfiles="true" ', "ignoreMissingJournalfiles"),
        ("<broker ", '<broker deleteAllMessagesOnStartup="true" ', "deleteAllMessagesOnStartup"),
        ("<broker ", '<broker storeOpenWireVersion="6" ', "storeOpenWireVersion"),
        (STORE, "<memoryPersistenceAdapter/>", "MemoryPersistenceAdapter"),
        (STORE, MULTI, "MultiKahaDBPersistenceAdapter"),
        ('<property name="passwordFile"[^>]*>', "", "passwordFile"),
    ],
    ids=lambda value: value[:30],
)
def test_the_refusal_names_the_store_or_the_setting(tmp_path, old, new, name):
    broker = Broker(tmp_path / "broker", edit=lambda xml: re.sub(old, new, xml))
    broker.launch()
    try:
        eventually(lambda: broker.process.leader() is None, 60)
    finally:
        broker.process.end()
    last_line = broker.process.output().splitlines()[-1]
    assert last_line.startswith("the broker did not start")
    assert name in last_line
