package org.apache.activemq.store.kahadb;

import io.mqtwin.plugin.format.Refusal;
import io.mqtwin.plugin.store.Journal;
import io.mqtwin.plugin.store.MultiJournalStore;
import io.mqtwin.plugin.store.Store;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import org.apache.activemq.command.ActiveMQDestination;
import org.apache.activemq.store.PersistenceAdapter;
import org.apache.activemq.store.kahadb.disk.journal.Journal.JournalDiskSyncStrategy;
import org.apache.activemq.util.IntrospectionSupport;

/** Builds the {@link Store} for a broker's persistence adapter, without opening the adapter. */
public final class MqtwinAdapters {
  private MqtwinAdapters() {}

  /** Returns the store, or refuses an adapter or a setting that would void mqtwin's guarantees. */
  public static Store storeOf(PersistenceAdapter adapter) throws Refusal {
    if (MqtwinAdapters.class.getClassLoader() != KahaDBStore.class.getClassLoader()) {
      throw new Refusal("put the mqtwin jar in the same folder as activemq-kahadb-store");
    }
    return adapter instanceof MultiKahaDBPersistenceAdapter
        ? journalsOf((MultiKahaDBPersistenceAdapter) adapter)
        : journalOf(adapter);
  }

  private static Journal journalOf(PersistenceAdapter adapter) throws Refusal {
    if (!(adapter instanceof KahaDBPersistenceAdapter)) {
      throw new Refusal(
          "mqtwin cannot replicate the store "
              + adapter.getClass().getSimpleName()
              + "; use <kahaDB>, <mKahaDB> or <jdbcPersistenceAdapter>, and persistent=\"true\"");
    }
    KahaDBStore store = ((KahaDBPersistenceAdapter) adapter).getStore();
    if (store.getJournalDiskSyncStrategyEnum() != JournalDiskSyncStrategy.ALWAYS) {
      throw new Refusal(
          "mqtwin needs journalDiskSyncStrategy=\"always\": with \""
              + store.getJournalDiskSyncStrategy()
              + "\" a power cut can take back what was already replicated");
    }
    if (store.isIgnoreMissingJournalfiles()) {
      throw new Refusal(
          "mqtwin needs ignoreMissingJournalfiles=\"false\": otherwise the store can drop"
              + " messages with no event");
    }
    // One old message keeps its journal file in use, and each later file is kept for its acks of
    // the file before. By default KahaDB compacts those acks only while the journal is not growing,
    // and a busy primary's journal always grows.
    store.setCompactAcksIgnoresStoreGrowth(true);
    return new MqtwinStore(store);
  }

  private static Store journalsOf(MultiKahaDBPersistenceAdapter multi) throws Refusal {
    boolean hasCatchAll = false;
    for (Object entry : multi.destinationMap.get(MultiKahaDBPersistenceAdapter.matchAll)) {
      FilteredKahaDBPersistenceAdapter filter = (FilteredKahaDBPersistenceAdapter) entry;
      hasCatchAll |= filter.getDestination() == MultiKahaDBPersistenceAdapter.matchAll;
      if (filter.isPerDestination()) {
        throw new Refusal(
            "mqtwin cannot replicate perDestination=\"true\", whose journals come and go;"
                + " give mKahaDB a fixed set of filters");
      }
    }
    if (!hasCatchAll) {
      throw new Refusal(
          "mqtwin needs a journal for every destination; add a <filteredKahaDB> that names none");
    }
    Map<PersistenceAdapter, Journal> journals = new LinkedHashMap<>();
    for (PersistenceAdapter adapter : multi.getAdapters()) {
      journals.put(adapter, journalOf(adapter));
      refusePurging(adapter);
    }
    return new MultiJournalStore(
        List.copyOf(journals.values()), destination -> journals.get(choose(multi, destination)));
  }

  private static PersistenceAdapter choose(
      MultiKahaDBPersistenceAdapter multi, ActiveMQDestination destination) {
    Object filter = multi.destinationMap.chooseValue(destination);
    return ((FilteredKahaDBPersistenceAdapter) filter).getPersistenceAdapter();
  }

  /**
   * What the adapter is set to do with prepared XA transactions at a start: NEVER (keep them),
   * COMMIT or ROLLBACK. Older versions of ActiveMQ have a boolean instead of that setting.
   */
  public static String purgeStrategyOf(PersistenceAdapter adapter) {
    Map<String, Object> settings = new HashMap<>();
    IntrospectionSupport.getProperties(adapter, settings, null);
    boolean rollsBack = "true".equals(settings.get("purgeRecoveredXATransactions"));
    return settings
        .getOrDefault("purgeRecoveredXATransactionStrategy", rollsBack ? "ROLLBACK" : "NEVER")
        .toString();
  }

  private static void refusePurging(PersistenceAdapter adapter) throws Refusal {
    if (!purgeStrategyOf(adapter).equals("NEVER")) {
      throw new Refusal(
          "mqtwin needs mKahaDB without purgeRecoveredXATransactionStrategy: after a crash it"
              + " could commit a transaction in only some journals");
    }
  }
}
