package io.mqtwin.plugin.store;

import io.mqtwin.plugin.format.Destinations;
import io.mqtwin.plugin.rig.KahaDbFiles;
import io.mqtwin.plugin.rig.Workload;
import java.io.File;
import java.util.List;
import org.apache.activemq.broker.BrokerService;
import org.apache.activemq.store.PersistenceAdapter;
import org.apache.activemq.store.kahadb.FilteredKahaDBPersistenceAdapter;
import org.apache.activemq.store.kahadb.MultiKahaDBPersistenceAdapter;

/** Runs the contract on mKahaDB, with one of the contract's queues in a journal of its own. */
final class MultiKahaDbStoreTest extends KahaDbStoreTest {
  @Override
  PersistenceAdapter newAdapter(BrokerService broker, File directory) {
    FilteredKahaDBPersistenceAdapter orders = new FilteredKahaDBPersistenceAdapter();
    orders.setDestination(Destinations.parse(Workload.ORDERS));
    orders.setPersistenceAdapter(KahaDbFiles.newAdapter());
    FilteredKahaDBPersistenceAdapter rest = new FilteredKahaDBPersistenceAdapter();
    rest.setPersistenceAdapter(KahaDbFiles.newAdapter());

    MultiKahaDBPersistenceAdapter multi = new MultiKahaDBPersistenceAdapter();
    multi.setDirectory(directory);
    multi.setJournalMaxFileLength(KahaDbFiles.JOURNAL_FILE_BYTES);
    multi.setJournalWriteBatchSize(KahaDbFiles.JOURNAL_FILE_BYTES / 4);
    multi.setUseLock(false);
    multi.setBrokerService(broker);
    multi.setFilteredPersistenceAdapters(List.of(orders, rest));
    return multi;
  }
}
