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
 * Clients' transactions. Their operations wait here and reach the store at commit, together, so one
 * that is open or rolled back leaves no trace in the store or in the log.
 */
public final class Transactions implements TransactionStore {
  /** The broker keeps a transaction's messages in memory; past this we keep no second copy. */
  private static final long MAX_MARSHALLED_BYTES = 8 << 20;

  private static final Logger LOG = LoggerFactory.getLogger(Transactions.class);

  /** What the store's settings say to do with the prepared transactions that a start finds. */
  public enum Purge {
    NEVER,
    COMMIT,
    ROLLBACK
  }

  private static final class Open {
    final List<Operation> operations = new ArrayList<>();
    final List<SchedulerStore.Schedule> jobs = new ArrayList<>();
    long bytes;
    Refusal refusal;
    volatile boolean synchronous;
  }

  private final Site site;
  private final SchedulerMirror jobs;
  private final MemoryCursors cursors;
  private final Purge purge;
  private final List<PreparedTransaction> recovered = new ArrayList<>();
  private final Map<TransactionId, Open> open = new ConcurrentHashMap<>();
  private final Map<TransactionId, PreparedTransaction> prepared = new ConcurrentHashMap<>();

  public Transactions(Site site, SchedulerMirror jobs, MemoryCursors cursors, Purge purge) {
    this.cursors = cursors;
    this.jobs = jobs;
    this.purge = purge;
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

  public void addNote(TransactionId id, Event note) {
    append(id, note);
  }

  void addJob(TransactionId id, SchedulerStore.Schedule job) {
    Open transaction = open.computeIfAbsent(id, unused -> new Open());
    synchronized (transaction) {
      transaction.jobs.add(job);
    }
  }

  void weigh(TransactionId id, long bytes) {
    Open transaction = open.computeIfAbsent(id, unused -> new Open());
    synchronized (transaction) {
      transaction.bytes += bytes;
    }
  }

  public void remove(TransactionId id, Event event) {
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
    PreparedTransaction ready = prepared.get(id);
    return ready != null && (!ready.jobs.isEmpty() || ready.toCommit().stream().anyMatch(matches));
  }

  private void append(TransactionId id, Event event) {
    Open transaction = open.computeIfAbsent(id, unused -> new Open());
    synchronized (transaction) {
      transaction.operations.add(new Operation(event));
    }
  }

  public long bytesOf(TransactionId id) {
    Open transaction = open.get(id);
    return transaction == null ? 0 : transaction.bytes;
  }

  /** Why a transaction must not commit, or null. */
  public Refusal doomOf(TransactionId id) {
    Open transaction = open.get(id);
    return transaction == null ? null : transaction.refusal;
  }

  public void doom(TransactionId id, Refusal refusal) {
    open.computeIfAbsent(id, unused -> new Open()).refusal = refusal;
  }

  @Override
  public void prepare(TransactionId id) throws IOException {
    Open work = take(id);
    PreparedTransaction transaction =
        new PreparedTransaction((XATransactionId) id, work.operations, work.jobs);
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
      Open work = take(id);
      jobs.commit(work.operations, work.jobs, committed);
      return;
    }
    jobs.commit(
        transaction.toCommit(),
        jobs.fromNow(transaction.jobs),
        () -> {
          committed.run();
          prepared.remove(id);
        });
    site.store.reveal(transaction.hidden, false);
    cursors.offer(transaction.untold(Event.Kind.ADD));
  }

  @Override
  public void rollback(TransactionId id) throws IOException {
    open.remove(id);
    PreparedTransaction transaction = prepared.get(id);
    if (transaction != null) {
      site.committer().commit(transaction.toRollBack());
      prepared.remove(id);
      site.store.reveal(transaction.hidden, true);
      cursors.offer(transaction.untold(Event.Kind.REMOVE));
    }
  }

  /** Call once as the site opens, after a restart or a promotion, before a destination loads. */
  public void load() throws IOException {
    for (PreparedTransaction transaction : PreparedTransaction.allIn(site.store)) {
      prepared.put(transaction.id, transaction);
      if (purge == Purge.NEVER) {
        transaction.hideAcked(site.store);
        recovered.add(transaction);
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

  /** The open and the prepared ones, in any role, each with its adds and removes as KahaDB's. */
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

  private Open take(TransactionId id) {
    Open transaction = Objects.requireNonNullElseGet(open.remove(id), Open::new);
    synchronized (transaction) {
      return transaction;
    }
  }
}
