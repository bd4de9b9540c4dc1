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

/** Finds the {@link Store} for a broker's persistence adapter, which it does not open. */
public final class MqtwinAdapters {
  private MqtwinAdapters() {}

  /** Refuses, by name, a store or a setting on which the promises cannot hold. */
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
              + "; use <kahaDB> or <mKahaDB>, and persistent=\"true\"");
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
    // One old record holds its file, and through their acks every later one. By default KahaDB
    // breaks that chain only while its journal does not grow, which a busy primary's always does.
    store.setCompactAcksIgnoresStoreGrowth(true);
    return new MqtwinStore(store);
  }

  private static Store journalsOf(MultiKahaDBPersistenceAdapter multi) throws Refusal {
    boolean takesTheRest = false;
    for (Object entry : multi.destinationMap.get(MultiKahaDBPersistenceAdapter.matchAll)) {
      FilteredKahaDBPersistenceAdapter filter = (FilteredKahaDBPersistenceAdapter) entry;
      takesTheRest |= filter.getDestination() == MultiKahaDBPersistenceAdapter.matchAll;
      if (filter.isPerDestination()) {
        throw new Refusal(
            "mqtwin cannot replicate perDestination=\"true\", whose journals come and go;"
                + " give mKahaDB a fixed set of filters");
      }
    }
    if (!takesTheRest) {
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
   * What a start is to do with prepared transactions: NEVER, COMMIT or ROLLBACK. Older versions
   * have a flag in the place of that setting.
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
