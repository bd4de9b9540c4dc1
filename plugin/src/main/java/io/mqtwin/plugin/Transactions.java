package io.mqtwin.plugin;

import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Predicate;
import org.apache.activemq.command.Message;
import org.apache.activemq.command.TransactionId;
import org.apache.activemq.command.XATransactionId;
import org.apache.activemq.store.TransactionRecoveryListener;
import org.apache.activemq.store.TransactionStore;

/**
 * Clients' transactions. Their operations wait here and reach the store at commit, together, so one
 * that is open or rolled back leaves no trace in the store or in the log.
 */
final class Transactions implements TransactionStore {
  /** The broker keeps a transaction's messages in memory; past this we keep no second copy. */
  private static final long MAX_MARSHALLED_BYTES = 8 << 20;

  private static final class Open {
    final List<Operation> operations = new ArrayList<>();
    long bytes;
    Refusal refusal;
    volatile boolean synchronous;
  }

  private final Site site;
  private final Map<TransactionId, Open> open = new ConcurrentHashMap<>();
  private final Map<TransactionId, Prepared> prepared = new ConcurrentHashMap<>();

  Transactions(Site site) {
    this.site = site;
  }

  void add(TransactionId id, Event event, Message message, Store.Placed placed) throws IOException {
    Open transaction = open.computeIfAbsent(id, unused -> new Open());
    synchronized (transaction) {
      transaction.bytes += message.getSize();
      transaction.operations.add(
          transaction.bytes > MAX_MARSHALLED_BYTES
              ? new Operation(event, message, placed)
              : new Operation(event.with(OpenWire.marshal(message)), null, placed));
    }
  }

  void addNote(TransactionId id, Event note) {
    append(id, note);
  }

  void remove(TransactionId id, Event event) {
    append(id, event);
  }

  void markSynchronous(TransactionId id) {
    open.computeIfAbsent(id, unused -> new Open()).synchronous = true;
  }

  boolean isPrepared(TransactionId id) {
    return prepared.containsKey(id);
  }

  /** True if a transaction, open or prepared, changes any of some destinations. */
  boolean touches(TransactionId id, Predicate<String> destinations) {
    Predicate<Operation> matches = each -> destinations.test(each.peek().destination);
    Open transaction = open.get(id);
    if (transaction != null) {
      synchronized (transaction) {
        return transaction.synchronous || transaction.operations.stream().anyMatch(matches);
      }
    }
    Prepared ready = prepared.get(id);
    return ready != null && ready.toCommit().stream().anyMatch(matches);
  }

  private void append(TransactionId id, Event event) {
    Open transaction = open.computeIfAbsent(id, unused -> new Open());
    synchronized (transaction) {
      transaction.operations.add(new Operation(event));
    }
  }

  long bytesOf(TransactionId id) {
    Open transaction = open.get(id);
    return transaction == null ? 0 : transaction.bytes;
  }

  /** Why a transaction must not commit, or null. */
  Refusal doomOf(TransactionId id) {
    Open transaction = open.get(id);
    return transaction == null ? null : transaction.refusal;
  }

  void doom(TransactionId id, Refusal refusal) {
    open.computeIfAbsent(id, unused -> new Open()).refusal = refusal;
  }

  @Override
  public void prepare(TransactionId id) throws IOException {
    Prepared transaction = new Prepared((XATransactionId) id, take(id));
    site.committer().commit(transaction.toPrepare());
    prepared.put(id, transaction);
  }

  @Override
  public void commit(TransactionId id, boolean wasPrepared, Runnable before, Runnable after)
      throws IOException {
    if (before != null) {
      before.run();
    }
    Prepared transaction = prepared.get(id);
    List<Operation> operations = transaction == null ? take(id) : transaction.toCommit();
    if (!operations.isEmpty()) {
      site.committer().commit(operations);
    }
    if (after != null) {
      after.run();
    }
    if (prepared.remove(id) != null) {
      site.store.reveal(transaction.hidden, false);
    }
  }

  @Override
  public void rollback(TransactionId id) throws IOException {
    open.remove(id);
    Prepared transaction = prepared.get(id);
    if (transaction != null) {
      site.committer().commit(transaction.toRollBack());
      prepared.remove(id);
      site.store.reveal(transaction.hidden, true);
    }
  }

  /** Called once, when the site opens: after a restart and after a promotion alike. */
  @Override
  public void recover(TransactionRecoveryListener listener) throws IOException {
    for (Store.Held note : site.store.page(Destinations.PREPARED, -1, Integer.MAX_VALUE)) {
      Prepared transaction = Prepared.read(site.store.read(Destinations.PREPARED, note.key));
      prepared.put(transaction.id, transaction);
      transaction.recover(site.store, listener);
    }
  }

  @Override
  public void start() {}

  @Override
  public void stop() {}

  private List<Operation> take(TransactionId id) {
    Open transaction = open.remove(id);
    if (transaction == null) {
      return List.of();
    }
    synchronized (transaction) {
      return transaction.operations;
    }
  }
}
