package org.apache.activemq.store.kahadb;

import io.mqtwin.plugin.format.Destinations;
import io.mqtwin.plugin.format.Event;
import io.mqtwin.plugin.format.Frame;
import io.mqtwin.plugin.format.Framer;
import io.mqtwin.plugin.format.OpenWire;
import io.mqtwin.plugin.format.Refusal;
import io.mqtwin.plugin.internals.BrokerInternals;
import io.mqtwin.plugin.store.Journal;
import io.mqtwin.plugin.store.Store;
import java.io.IOException;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.Iterator;
import java.util.List;
import java.util.Map;
import java.util.SortedSet;
import java.util.TreeSet;
import java.util.concurrent.locks.Lock;
import java.util.concurrent.locks.ReentrantLock;
import java.util.concurrent.locks.ReentrantReadWriteLock;
import java.util.function.BooleanSupplier;
import java.util.function.Predicate;
import org.apache.activemq.command.ActiveMQDestination;
import org.apache.activemq.command.MessageAck;
import org.apache.activemq.command.TransactionId;
import org.apache.activemq.store.kahadb.MessageDatabase.MessageKeys;
import org.apache.activemq.store.kahadb.MessageDatabase.StoredDestination;
import org.apache.activemq.store.kahadb.data.KahaAddMessageCommand;
import org.apache.activemq.store.kahadb.data.KahaCommitCommand;
import org.apache.activemq.store.kahadb.data.KahaDestination;
import org.apache.activemq.store.kahadb.data.KahaPrepareCommand;
import org.apache.activemq.store.kahadb.data.KahaRemoveDestinationCommand;
import org.apache.activemq.store.kahadb.data.KahaRollbackCommand;
import org.apache.activemq.store.kahadb.data.KahaSubscriptionCommand;
import org.apache.activemq.store.kahadb.data.KahaTraceCommand;
import org.apache.activemq.store.kahadb.data.KahaTransactionInfo;
import org.apache.activemq.store.kahadb.data.KahaUpdateMessageCommand;
import org.apache.activemq.store.kahadb.disk.index.BTreeIndex;
import org.apache.activemq.store.kahadb.disk.journal.Location;
import org.apache.activemq.store.kahadb.disk.page.Transaction;
import org.apache.activemq.store.kahadb.disk.util.SequenceSet;

/**
 * {@link Store} on one KahaDB journal. The class is in KahaDB's package because the public stores
 * can neither list the subscriptions that wait for a message, nor page through a destination
 * without moving the broker's own cursor.
 *
 * <p>Invariants:
 *
 * <ul>
 *   <li>Only KahaDB's own journal commands are written, so a broker without the plugin can open the
 *       store.
 *   <li>Every add and remove is in a KahaDB transaction whose id marks it as the plugin's. Any
 *       other add or remove in the journal shows that the broker ran without the plugin.
 *   <li>A commit, a prepare or a non-transactional change returns only when it, and everything
 *       written before it, is on disk; see {@link MqtwinFiles}.
 *   <li>Every read of an index takes KahaDB's index lock, and creates no destination.
 * </ul>
 *
 * <p>The class errs towards refusing and towards reporting a break. It refuses a store with another
 * OpenWire version, or with XA transactions that were prepared without the plugin. If a start finds
 * that messages may have changed without events, it reports that, even if none did.
 */
final class MqtwinStore implements Journal {
  /** Reads one destination's indexes. */
  private interface Query<T> {
    T run(Transaction tx, StoredDestination stored) throws IOException;
  }

  /** How much of one queue a call of {@link #tidy} rewrites, give or take one message. */
  private static final long MAX_REWRITTEN_BYTES = 1 << 20;

  private final KahaDBStore store;
  private final MqtwinJournal journal = new MqtwinJournal();
  private final MqtwinIndexUpdate indexUpdate;
  private final Lock indexLock;
  private final BooleanSupplier callerOwnsLock;
  private MqtwinFiles files;

  MqtwinStore(KahaDBStore store) throws Refusal {
    this.store = store;
    indexUpdate = new MqtwinIndexUpdate(store);
    Object lock = BrokerInternals.indexLock(store);
    if (lock instanceof ReentrantLock) {
      indexLock = (ReentrantLock) lock;
      callerOwnsLock = ((ReentrantLock) lock)::isHeldByCurrentThread;
    } else {
      ReentrantReadWriteLock readWriteLock = (ReentrantReadWriteLock) lock;
      indexLock = readWriteLock.writeLock();
      callerOwnsLock =
          () ->
              readWriteLock.isWriteLockedByCurrentThread() || readWriteLock.getReadHoldCount() > 0;
    }
  }

  @Override
  public String name() {
    return store.getDirectory().getName();
  }

  @Override
  public boolean hasPrepared(String receipt) throws IOException {
    return files().containsWrite(receipt.substring(receipt.indexOf(' ') + 1));
  }

  @Override
  public void resolve(Predicate<String> isCommitted) throws IOException {
    for (TransactionId id : List.copyOf(store.preparedTransactions.keySet())) {
      KahaTransactionInfo transaction = TransactionIdConversion.convert(id);
      if (!MqtwinJournal.isForeign(transaction)) {
        write(
            isCommitted.test(MqtwinJournal.idOf(transaction))
                ? new KahaCommitCommand().setTransactionInfo(transaction)
                : new KahaRollbackCommand().setTransactionInfo(transaction));
      }
    }
  }

  @Override
  public void recover() throws IOException {
    files(); // records the current journal file before the first write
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
  public Branch begin() {
    KahaTransactionInfo transaction = journal.newTransaction();
    return new Branch() {
      private String created = "";

      @Override
      public void add(Event event, Placed placed) throws IOException {
        KahaAddMessageCommand command = MqtwinJournal.add(event).setTransactionInfo(transaction);
        KahaDestination destination = command.getDestination();
        if (!event.destination.equals(created)) {
          // KahaDB silently drops an add to a destination that it has no index for.
          underIndexLock(tx -> store.getStoredDestination(destination, tx));
          created = event.destination;
        }
        Location written =
            store.store(
                command,
                false,
                placed == null ? null : order -> place(destination, order, placed),
                null);
        event.storedAt = MqtwinOutlines.placeOf(written);
        command.clearMessage(); // the open transaction keeps the command
      }

      @Override
      public void remove(Event event) throws IOException {
        store.store(MqtwinJournal.remove(event).setTransactionInfo(transaction));
      }

      @Override
      public boolean outline(Frame frame, String anchorQueue) throws IOException {
        Location anchor = newestLocation(anchorQueue);
        return anchor != null && MqtwinOutlines.write(store, transaction, frame, anchor);
      }

      @Override
      public void commit() throws IOException {
        indexUpdate.begin(transaction);
        write(new KahaCommitCommand().setTransactionInfo(transaction));
        indexUpdate.end();
      }

      @Override
      public String prepare() throws IOException {
        KahaPrepareCommand command = new KahaPrepareCommand().setTransactionInfo(transaction);
        return MqtwinJournal.idOf(transaction) + " " + files().writeForReceipt(command);
      }

      @Override
      public void complete() throws IOException {
        store.store(new KahaCommitCommand().setTransactionInfo(transaction));
      }

      @Override
      public void rollback() throws IOException {
        store.store(new KahaRollbackCommand().setTransactionInfo(transaction));
      }
    };
  }

  @Override
  public boolean keepsOutlines() {
    return true;
  }

  @Override
  public void readOutlines(String anchorQueue, Framer.Sink sink) throws IOException {
    MqtwinOutlines.readAfter(store, newestLocation(anchorQueue), sink);
  }

  private Location newestLocation(String queue) throws IOException {
    return query(
        queue,
        null,
        (tx, stored) -> {
          var last = stored.locationIndex.getLast(tx);
          return last == null ? null : last.getKey();
        });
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

  /**
   * Creates a destination durably. KahaDB has no journal command for that, but its recovery creates
   * the destination of any add, even one that was rolled back. The empty commit syncs the journal.
   */
  private void create(String destination) throws IOException {
    Batch batch = begin();
    batch.add(new Event(Event.Kind.ADD, destination, "ID:mqtwin:0:0:-1"), null);
    batch.rollback();
    begin().commit();
  }

  private void write(JournalCommand<?> command) throws IOException {
    files().write(command);
  }

  /**
   * Created on first use. If KahaDB is about to write into a file of copied acks, starts a new
   * file.
   */
  private MqtwinFiles files() throws IOException {
    if (files == null) {
      files = new MqtwinFiles(store);
      if (MqtwinFiles.sourceOf(store, files.current()) != MqtwinFiles.NO_COPY) {
        files.passCopiedAcks(journal.newTransaction());
      }
    }
    return files;
  }

  @Override
  public void tidy(List<String> queues) throws IOException {
    if (underIndexLock(files()::mustPassCopiedAcks)) {
      files().passCopiedAcks(journal.newTransaction());
    }
    for (String queue : queues) {
      List<Event> old = messagesToRewrite(queue);
      for (Event message : old) {
        store.store(new KahaUpdateMessageCommand().setMessage(MqtwinJournal.add(message)));
      }
      if (!old.isEmpty()) {
        write(new KahaTraceCommand().setMessage("mqtwin"));
      }
    }
  }

  /**
   * The queue's messages that are due to be rewritten into the newest journal file. A larger queue
   * may stay in older files, so that these copies are at most a quarter of all writes.
   */
  private List<Event> messagesToRewrite(String queue) throws IOException {
    long firstRecentFile = files().current() - 4 * bytes(queue) / store.getJournalMaxFileLength();
    List<Event> found = new ArrayList<>();
    return query(
        queue,
        found,
        (tx, stored) -> {
          long remainingBytes = MAX_REWRITTEN_BYTES;
          for (var each = stored.locationIndex.iterator(tx);
              each.hasNext() && remainingBytes > 0; ) {
            Location location = each.next().getKey();
            if (location.getDataFileId() >= firstRecentFile) {
              break;
            }
            found.add(MqtwinJournal.addEvent(queue, store.load(location)));
            remainingBytes -= location.getSize();
          }
          return found;
        });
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
  public long freeBytes() {
    return store.getDirectory().getUsableSpace();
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
  public Pending find(String destination, String key) throws IOException {
    return query(
        destination,
        null,
        (tx, stored) -> {
          Long order = stored.messageIdIndex.get(tx, key);
          return order == null ? null : pendingOf(tx, stored, key, order);
        });
  }

  @Override
  public Event read(String destination, String key) throws IOException {
    // Keep the lock, or KahaDB could delete the journal file between the look-up and the read.
    return underIndexLock(
        tx -> {
          Location location = locate(destination, key);
          return location == null
              ? null
              : MqtwinJournal.addEvent(destination, store.load(location));
        });
  }

  @Override
  public List<Pending> page(String destination, long order, int limit) throws IOException {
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
          List<Pending> page = new ArrayList<>();
          for (var entry : entries.subList(0, Math.min(limit, entries.size()))) {
            page.add(pendingOf(tx, stored, entry.getValue().messageId, entry.getKey()));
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
    return callerOwnsLock.getAsBoolean();
  }

  @Override
  public boolean isBlank() throws IOException {
    return destinations().isEmpty() && !MqtwinJournal.hasEverStored(store);
  }

  @Override
  public String findBreakSince(String queue) throws IOException {
    String key = lastKey(queue);
    if (key == null) {
      return "a journal of the store is new, or has been emptied";
    }
    if (MqtwinJournal.hasForeignWrite(store, locate(queue, key))) {
      return "the broker ran on this store without the plugin";
    }
    return files().hasAppliedCopiedAcks ? "KahaDB applied old acks again as it started" : "";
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

  /** Describes a stored message, with the durable subscriptions that have not acknowledged it. */
  private static Pending pendingOf(Transaction tx, StoredDestination stored, String key, long order)
      throws IOException {
    List<String> holders = new ArrayList<>();
    for (String subscription : stored.subscriptionCache) {
      SequenceSet waiting = stored.ackPositions.get(tx, subscription);
      if (waiting != null && waiting.contains(order)) {
        holders.add(subscription);
      }
    }
    return new Pending(key, order, holders);
  }

  /**
   * Runs a query under the index lock, or returns {@code ifAbsent} if the destination does not
   * exist.
   */
  private <T> T query(String destination, T ifAbsent, Query<T> query) throws IOException {
    return underIndexLock(
        tx -> {
          StoredDestination stored =
              store.getExistingStoredDestination(MqtwinJournal.destination(destination), tx);
          return stored == null ? ifAbsent : query.run(tx, stored);
        });
  }

  private <T> T underIndexLock(Transaction.CallableClosure<T, IOException> work)
      throws IOException {
    indexLock.lock();
    try {
      return store.pageFile.tx().execute(work);
    } finally {
      indexLock.unlock();
    }
  }

  private static String keyOf(KahaDestination destination) {
    return destination.getType().getNumber() + ":" + destination.getName();
  }
}
