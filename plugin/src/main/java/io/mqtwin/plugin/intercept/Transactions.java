package io.mqtwin.plugin.intercept;

import io.mqtwin.plugin.format.Event;
import io.mqtwin.plugin.format.OpenWire;
import io.mqtwin.plugin.format.Refusal;
import io.mqtwin.plugin.scheduler.SchedulerMirror;
import io.mqtwin.plugin.site.Operation;
import io.mqtwin.plugin.site.Site;
import io.mqtwin.plugin.store.SchedulerStore;
import io.mqtwin.plugin.store.Store;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.TreeMap;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Predicate;
import org.apache.activemq.command.Message;
import org.apache.activemq.command.TransactionId;
import org.apache.activemq.command.XATransactionId;
import org.apache.activemq.store.TransactionRecoveryListener;
import org.apache.activemq.store.TransactionStore;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * The broker's transaction store, in the place of KahaDB's.
 *
 * <p>Invariants:
 *
 * <ul>
 *   <li>An open transaction exists only in memory here. One that is rolled back, or open at a
 *       crash, leaves no trace in the store or in Kafka.
 *   <li>A transaction's sends, acks and scheduled messages reach the store as one commit, so a
 *       failover keeps all of its replicated work or none.
 *   <li>A prepared XA transaction is one replicated record ({@link PreparedTransaction}), so a
 *       promoted standby recovers it as a restarted broker would.
 *   <li>A prepared transaction is forgotten only after its commit or rollback is durable.
 * </ul>
 *
 * <p>The class errs toward leaving work undone or in doubt. It never decides the outcome of a
 * prepared transaction, unless the operator has asked for that with {@link Purge}.
 */
public final class Transactions implements TransactionStore {
  /**
   * Up to this size, a transaction's messages are marshalled as they arrive. Later ones are
   * marshalled when the transaction ends, because the broker keeps them in memory too and a second
   * copy would double that.
   */
  private static final long MAX_MARSHALLED_BYTES = 8 << 20;

  private static final Logger LOG = LoggerFactory.getLogger(Transactions.class);

  /**
   * KahaDB's {@code purgeRecoveredXATransactionStrategy}: what to do with the prepared transactions
   * that a site finds when it opens.
   */
  public enum Purge {
    NEVER,
    COMMIT,
    ROLLBACK
  }

  private static final class OpenTransaction {
    final List<Operation> operations = new ArrayList<>();
    final List<SchedulerStore.Schedule> schedules = new ArrayList<>();

    /** The size of the messages sent so far, scheduled ones included. */
    long bytes;

    /** Why the transaction must roll back; null if it may commit. */
    Refusal refusal;

    /** True if the client has addressed a send to a synchronous destination. */
    volatile boolean synchronous;
  }

  private final Site site;
  private final SchedulerMirror scheduler;
  private final MemoryCursors cursors;
  private final Purge purge;

  /**
   * The transactions that {@link #load} has found and {@link #recover} has yet to report to the
   * broker.
   */
  private final List<PreparedTransaction> recovered = new ArrayList<>();

  private final Map<TransactionId, OpenTransaction> open = new ConcurrentHashMap<>();
  private final Map<TransactionId, PreparedTransaction> prepared = new ConcurrentHashMap<>();

  public Transactions(Site site, SchedulerMirror scheduler, MemoryCursors cursors, Purge purge) {
    this.cursors = cursors;
    this.scheduler = scheduler;
    this.purge = purge;
    this.site = site;
  }

  void add(TransactionId id, Event event, Message message, Store.Placed placed) throws IOException {
    OpenTransaction transaction = open.computeIfAbsent(id, unused -> new OpenTransaction());
    synchronized (transaction) {
      transaction.bytes += message.getSize();
      transaction.operations.add(
          transaction.bytes > MAX_MARSHALLED_BYTES
              ? new Operation(event, message, placed)
              : new Operation(event.with(OpenWire.marshal(message)), null, placed));
    }
  }

  /** Makes the add or remove of an internal record part of a transaction. */
  public void addInternalRecord(TransactionId id, Event record) {
    append(id, record);
  }

  void addSchedule(TransactionId id, SchedulerStore.Schedule schedule) {
    OpenTransaction transaction = open.computeIfAbsent(id, unused -> new OpenTransaction());
    synchronized (transaction) {
      transaction.schedules.add(schedule);
    }
  }

  void addBytes(TransactionId id, long bytes) {
    OpenTransaction transaction = open.computeIfAbsent(id, unused -> new OpenTransaction());
    synchronized (transaction) {
      transaction.bytes += bytes;
    }
  }

  public void remove(TransactionId id, Event event) {
    append(id, event);
  }

  void markSynchronous(TransactionId id) {
    open.computeIfAbsent(id, unused -> new OpenTransaction()).synchronous = true;
  }

  boolean isPrepared(TransactionId id) {
    return prepared.containsKey(id);
  }

  /**
   * True if an open or prepared transaction changes a destination that the predicate accepts. Also
   * true if an open one is marked synchronous, or a prepared one has scheduled messages, whose
   * destinations are not examined.
   */
  boolean touches(TransactionId id, Predicate<String> destinations) {
    Predicate<Operation> matches = each -> destinations.test(each.peek().destination);
    OpenTransaction transaction = open.get(id);
    if (transaction != null) {
      synchronized (transaction) {
        return transaction.synchronous || transaction.operations.stream().anyMatch(matches);
      }
    }
    PreparedTransaction preparedTransaction = prepared.get(id);
    return preparedTransaction != null
        && (!preparedTransaction.schedules.isEmpty()
            || preparedTransaction.toCommit().stream().anyMatch(matches));
  }

  private void append(TransactionId id, Event event) {
    OpenTransaction transaction = open.computeIfAbsent(id, unused -> new OpenTransaction());
    synchronized (transaction) {
      transaction.operations.add(new Operation(event));
    }
  }

  public long bytesOf(TransactionId id) {
    OpenTransaction transaction = open.get(id);
    return transaction == null ? 0 : transaction.bytes;
  }

  /** Why a transaction must not commit, or null if it may. */
  public Refusal rollbackReason(TransactionId id) {
    OpenTransaction transaction = open.get(id);
    return transaction == null ? null : transaction.refusal;
  }

  /**
   * Makes {@code ClientLimits} roll the transaction back when its client prepares or commits it.
   */
  public void markRollbackOnly(TransactionId id, Refusal refusal) {
    LOG.debug("mqtwin: transaction {} will be rolled back: {}", id, refusal.getMessage());
    open.computeIfAbsent(id, unused -> new OpenTransaction()).refusal = refusal;
  }

  @Override
  public void prepare(TransactionId id) throws IOException {
    OpenTransaction work = take(id);
    PreparedTransaction transaction =
        new PreparedTransaction((XATransactionId) id, work.operations, work.schedules);
    site.committer().commit(transaction.toPrepare());
    prepared.put(id, transaction);
  }

  @Override
  public void commit(TransactionId id, boolean wasPrepared, Runnable before, Runnable after)
      throws IOException {
    if (before != null) {
      before.run();
    }
    Runnable committed = after == null ? () -> {} : after;
    PreparedTransaction transaction = prepared.get(id);
    if (transaction == null) {
      OpenTransaction work = take(id);
      scheduler.commit(work.operations, work.schedules, committed);
      return;
    }
    scheduler.commit(
        transaction.toCommit(),
        scheduler.fromNow(transaction.schedules),
        () -> {
          committed.run();
          prepared.remove(id);
        });
    site.store.reveal(transaction.hiddenAcks, false);
    cursors.offer(transaction.withheldFromBroker(Event.Kind.ADD));
  }

  @Override
  public void rollback(TransactionId id) throws IOException {
    open.remove(id);
    PreparedTransaction transaction = prepared.get(id);
    if (transaction != null) {
      site.committer().commit(transaction.toRollBack());
      prepared.remove(id);
      site.store.reveal(transaction.hiddenAcks, true);
      cursors.offer(transaction.withheldFromBroker(Event.Kind.REMOVE));
    }
  }

  /**
   * Reads the prepared transactions from the store. Call once when the site opens, after a restart
   * or a promotion, and before any destination is loaded.
   */
  public void load() throws IOException {
    for (PreparedTransaction transaction : PreparedTransaction.allIn(site.store)) {
      prepared.put(transaction.id, transaction);
      if (purge == Purge.NEVER) {
        transaction.hideAcked(site.store);
        recovered.add(transaction);
        LOG.debug(
            "mqtwin: transaction {} is prepared, and waits for its XA outcome", transaction.id);
        continue;
      }
      if (purge == Purge.COMMIT) {
        commit(transaction.id, true, null, null);
      } else {
        rollback(transaction.id);
      }
      LOG.warn(
          "mqtwin: {} of the recovered {}, as the store's settings ask", purge, transaction.id);
    }
  }

  @Override
  public void recover(TransactionRecoveryListener listener) throws IOException {
    for (PreparedTransaction transaction : recovered) {
      transaction.recover(listener, cursors);
    }
    recovered.clear();
  }

  /**
   * Lists the open and prepared transactions for JMX, each with its counts of adds and removes, in
   * KahaDB's format. Works in any role.
   */
  public String describe() throws IOException {
    List<String> lines = new ArrayList<>();
    open.forEach(
        (id, transaction) -> {
          synchronized (transaction) {
            lines.add(describe(id, transaction.operations));
          }
        });
    PreparedTransaction.allIn(site.store)
        .forEach(each -> lines.add(describe(each.id, each.operations())));
    return lines.toString();
  }

  private static String describe(TransactionId id, List<Operation> operations) {
    Map<String, int[]> counts = new TreeMap<>();
    for (Operation operation : operations) {
      int[] count = counts.computeIfAbsent(operation.peek().destination, unused -> new int[2]);
      count[operation.peek().kind == Event.Kind.ADD ? 0 : 1]++;
    }
    StringBuilder line = new StringBuilder(id + ";\n");
    counts.forEach((name, count) -> line.append(name + "+" + count[0] + ",-" + count[1] + ";"));
    return line.toString();
  }

  @Override
  public void start() {}

  @Override
  public void stop() {}

  /**
   * Removes an open transaction. Taking its monitor makes other threads' additions visible to the
   * caller.
   */
  private OpenTransaction take(TransactionId id) {
    OpenTransaction transaction =
        Objects.requireNonNullElseGet(open.remove(id), OpenTransaction::new);
    synchronized (transaction) {
      return transaction;
    }
  }
}
