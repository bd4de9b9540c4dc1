package org.apache.activemq.store.kahadb;

import io.mqtwin.plugin.Destinations;
import io.mqtwin.plugin.Event;
import io.mqtwin.plugin.OpenWire;
import io.mqtwin.plugin.Refusal;
import io.mqtwin.plugin.Store;
import java.io.IOException;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.Iterator;
import java.util.List;
import java.util.Map;
import java.util.SortedSet;
import java.util.TreeSet;
import org.apache.activemq.command.ActiveMQDestination;
import org.apache.activemq.command.MessageAck;
import org.apache.activemq.store.PersistenceAdapter;
import org.apache.activemq.store.kahadb.MessageDatabase.MessageKeys;
import org.apache.activemq.store.kahadb.MessageDatabase.StoredDestination;
import org.apache.activemq.store.kahadb.data.KahaAddMessageCommand;
import org.apache.activemq.store.kahadb.data.KahaCommitCommand;
import org.apache.activemq.store.kahadb.data.KahaDestination;
import org.apache.activemq.store.kahadb.data.KahaRemoveDestinationCommand;
import org.apache.activemq.store.kahadb.data.KahaRollbackCommand;
import org.apache.activemq.store.kahadb.data.KahaSubscriptionCommand;
import org.apache.activemq.store.kahadb.data.KahaTransactionInfo;
import org.apache.activemq.store.kahadb.data.KahaUpdateMessageCommand;
import org.apache.activemq.store.kahadb.disk.index.BTreeIndex;
import org.apache.activemq.store.kahadb.disk.journal.Journal.JournalDiskSyncStrategy;
import org.apache.activemq.store.kahadb.disk.journal.Location;
import org.apache.activemq.store.kahadb.disk.page.Transaction;
import org.apache.activemq.store.kahadb.disk.util.SequenceSet;

/**
 * {@link Store} on one KahaDB journal. It lives in KahaDB's package because the public stores can
 * neither tell a message's holders nor page without moving the broker's own cursor.
 */
public final class MqtwinStore implements Store {
  /** Reads one destination's indexes. */
  private interface Query<T> {
    T run(Transaction tx, StoredDestination stored) throws IOException;
  }

  private final KahaDBStore store;
  private final MqtwinJournal journal = new MqtwinJournal();

  private MqtwinStore(KahaDBStore store) {
    this.store = store;
  }

  /** Refuses, by name, a store or a setting on which the promises cannot hold. */
  public static Store of(PersistenceAdapter adapter) throws Refusal {
    if (!(adapter instanceof KahaDBPersistenceAdapter)) {
      throw new Refusal(
          "mqtwin cannot replicate the store "
              + adapter.getClass().getSimpleName()
              + "; use one <kahaDB> persistence adapter and persistent=\"true\"");
    }
    if (MqtwinStore.class.getClassLoader() != KahaDBStore.class.getClassLoader()) {
      throw new Refusal("put the mqtwin jar in the same folder as activemq-kahadb-store");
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
    return new MqtwinStore(store);
  }

  @Override
  public void checkContent() throws Refusal {
    if (!OpenWire.isSameAs(store.metadata.openwireVersion)) {
      throw new Refusal(
          "mqtwin needs a storeOpenWireVersion of 11 or 12, and this store has "
              + store.metadata.openwireVersion
              + "; move its messages to a new store");
    }
    if (!store.preparedTransactions.isEmpty()) {
      throw new Refusal(
          "the store holds XA transactions that were prepared without mqtwin; start the broker"
              + " without the plugin, and commit or roll them back first");
    }
  }

  @Override
  public Batch begin() {
    KahaTransactionInfo transaction = journal.newTransaction();
    return new Batch() {
      private String created = "";

      @Override
      public void add(Event event, Placed placed) throws IOException {
        KahaAddMessageCommand command = MqtwinJournal.add(event).setTransactionInfo(transaction);
        KahaDestination destination = command.getDestination();
        if (!event.destination.equals(created)) {
          // KahaDB silently drops an add to a destination that it has no index for.
          locked(tx -> store.getStoredDestination(destination, tx));
          created = event.destination;
        }
        store.store(
            command,
            false,
            placed == null ? null : order -> place(destination, order, placed),
            null);
        command.clearMessage(); // the open transaction keeps the command
      }

      @Override
      public void remove(Event event) throws IOException {
        store.store(MqtwinJournal.remove(event).setTransactionInfo(transaction));
      }

      @Override
      public void commit() throws IOException {
        store.store(new KahaCommitCommand().setTransactionInfo(transaction), true, null, null);
      }

      @Override
      public void rollback() throws IOException {
        store.store(new KahaRollbackCommand().setTransactionInfo(transaction));
      }
    };
  }

  private void place(KahaDestination destination, long order, Placed placed) {
    StoredDestination stored = store.storedDestinations.get(keyOf(destination));
    stored.trackPendingAdd(order);
    placed.at(order, () -> stored.trackPendingAddComplete(order));
  }

  @Override
  public void change(Event event) throws IOException {
    KahaDestination destination = MqtwinJournal.destination(event.destination);
    switch (event.kind) {
      case CREATE:
        create(event.destination);
        break;
      case DELETE:
        write(new KahaRemoveDestinationCommand().setDestination(destination));
        break;
      case SUBSCRIBE:
      case UNSUBSCRIBE:
        write(MqtwinJournal.subscription(event));
        break;
      case UPDATE:
        if (find(event.destination, event.key) != null) { // KahaDB would add an absent one
          write(new KahaUpdateMessageCommand().setMessage(MqtwinJournal.add(event)));
        }
        break;
      default:
        throw new IllegalArgumentException(event.kind + " belongs in a transaction");
    }
  }

  /** KahaDB journals no creation, but recovery creates the destination of any add, even this. */
  private void create(String destination) throws IOException {
    Batch batch = begin();
    batch.add(new Event(Event.Kind.ADD, destination, "ID:mqtwin:0:0:-1"), null);
    batch.rollback();
    begin().commit();
  }

  private void write(JournalCommand<?> command) throws IOException {
    store.store(command, true, null, null);
  }

  @Override
  public SortedSet<String> destinations() {
    SortedSet<String> names = new TreeSet<>();
    for (ActiveMQDestination destination : store.getDestinations()) {
      if (!destination.isTemporary()) {
        String type = destination.isTopic() ? Destinations.TOPIC : Destinations.QUEUE;
        names.add(type + destination.getPhysicalName());
      }
    }
    return names;
  }

  @Override
  public boolean exists(String destination) throws IOException {
    return query(destination, false, (tx, stored) -> true);
  }

  @Override
  public long count(String destination) throws IOException {
    return query(
        destination,
        0L,
        (tx, stored) -> {
          var statistics = stored.messageStoreStatistics.get(tx);
          if (statistics != null) {
            return statistics.getMessageCount().getCount();
          }
          long count = 0;
          for (var keys = stored.messageIdIndex.iterator(tx); keys.hasNext(); keys.next()) {
            count++;
          }
          return count;
        });
  }

  @Override
  public long bytes(String destination) throws IOException {
    return query(
        destination,
        0L,
        (tx, stored) -> {
          var statistics = stored.messageStoreStatistics.get(tx);
          return statistics == null ? 0 : statistics.getMessageSize().getTotalSize();
        });
  }

  @Override
  public List<Event> subscriptions(String destination) throws IOException {
    List<Event> events = new ArrayList<>();
    if (!Destinations.isTopic(destination)) {
      return events;
    }
    return query(
        destination,
        events,
        (tx, stored) -> {
          for (var entries = stored.subscriptions.iterator(tx); entries.hasNext(); ) {
            KahaSubscriptionCommand command = entries.next().getValue();
            Event event = new Event(Event.Kind.SUBSCRIBE, destination, "");
            event.subscription = command.getSubscriptionKey();
            event.body = command.getSubscriptionInfo().toByteArray();
            events.add(event);
          }
          return events;
        });
  }

  @Override
  public Held find(String destination, String key) throws IOException {
    return query(
        destination,
        null,
        (tx, stored) -> {
          Long order = stored.messageIdIndex.get(tx, key);
          return order == null ? null : held(tx, stored, key, order);
        });
  }

  @Override
  public Event read(String destination, String key) throws IOException {
    // Under the lock, or the journal file could be reclaimed between the look-up and the read.
    return locked(
        tx -> {
          Location location = locate(destination, key);
          return location == null
              ? null
              : MqtwinJournal.addEvent(destination, store.load(location));
        });
  }

  @Override
  public List<Held> page(String destination, long order, int limit) throws IOException {
    return query(
        destination,
        List.of(),
        (tx, stored) -> {
          List<Map.Entry<Long, MessageKeys>> entries = new ArrayList<>();
          for (BTreeIndex<Long, MessageKeys> index :
              List.of(
                  stored.orderIndex.highPriorityIndex,
                  stored.orderIndex.defaultPriorityIndex,
                  stored.orderIndex.lowPriorityIndex)) {
            Iterator<Map.Entry<Long, MessageKeys>> next = index.iterator(tx, order + 1);
            for (int taken = 0; taken < limit && next.hasNext(); taken++) {
              Map.Entry<Long, MessageKeys> entry = next.next();
              entries.add(Map.entry(entry.getKey(), entry.getValue()));
            }
          }
          entries.sort(Comparator.comparing(Map.Entry::getKey));
          List<Held> page = new ArrayList<>();
          for (var entry : entries.subList(0, Math.min(limit, entries.size()))) {
            page.add(held(tx, stored, entry.getValue().messageId, entry.getKey()));
          }
          return page;
        });
  }

  @Override
  public String lastKey(String destination) throws IOException {
    return query(
        destination,
        null,
        (tx, stored) -> {
          var last = stored.orderIndex.defaultPriorityIndex.getLast(tx);
          return last == null ? null : last.getValue().messageId;
        });
  }

  @Override
  public void hide(List<MessageAck> acks) throws IOException {
    store.trackRecoveredAcks(new ArrayList<>(acks));
  }

  @Override
  public void reveal(List<MessageAck> acks, boolean rolledBack) throws IOException {
    store.forgetRecoveredAcks(new ArrayList<>(acks), rolledBack);
  }

  @Override
  public boolean isLockedByCaller() {
    return store.indexLock.isHeldByCurrentThread();
  }

  @Override
  public boolean wasWrittenByOthersSince(String destination, String key) throws IOException {
    return MqtwinJournal.hasForeignWrite(store, locate(destination, key));
  }

  private Location locate(String destination, String key) throws IOException {
    return query(
        destination,
        null,
        (tx, stored) -> {
          Long order = stored.messageIdIndex.get(tx, key);
          return order == null ? null : stored.orderIndex.get(tx, order).location;
        });
  }

  private static Held held(Transaction tx, StoredDestination stored, String key, long order)
      throws IOException {
    List<String> holders = new ArrayList<>();
    for (String subscription : stored.subscriptionCache) {
      SequenceSet waiting = stored.ackPositions.get(tx, subscription);
      if (waiting != null && waiting.contains(order)) {
        holders.add(subscription);
      }
    }
    return new Held(key, order, holders);
  }

  private <T> T query(String destination, T ifAbsent, Query<T> query) throws IOException {
    return locked(
        tx -> {
          StoredDestination stored =
              store.getExistingStoredDestination(MqtwinJournal.destination(destination), tx);
          return stored == null ? ifAbsent : query.run(tx, stored);
        });
  }

  private <T> T locked(Transaction.CallableClosure<T, IOException> work) throws IOException {
    store.indexLock.lock();
    try {
      return store.pageFile.tx().execute(work);
    } finally {
      store.indexLock.unlock();
    }
  }

  private static String keyOf(KahaDestination destination) {
    return destination.getType().getNumber() + ":" + destination.getName();
  }
}
