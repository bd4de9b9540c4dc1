package io.mqtwin.plugin.intercept;

import io.mqtwin.plugin.format.Refusal;
import io.mqtwin.plugin.internals.BrokerInternals;
import io.mqtwin.plugin.scheduler.SchedulerMirror;
import io.mqtwin.plugin.site.Operation;
import io.mqtwin.plugin.site.Site;
import io.mqtwin.plugin.store.SchedulerStore;
import io.mqtwin.plugin.store.SchedulerStore.Schedule;
import java.io.IOException;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.activemq.broker.ConnectionContext;
import org.apache.activemq.broker.scheduler.CronParser;
import org.apache.activemq.broker.scheduler.SchedulerBroker;
import org.apache.activemq.command.ConnectionId;
import org.apache.activemq.command.LocalTransactionId;
import org.apache.activemq.transaction.LocalTransaction;
import org.apache.activemq.transaction.Transaction;
import org.apache.activemq.util.ByteSequence;
import org.apache.activemq.util.IdGenerator;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Fires each scheduled message once. The messages that a firing sends and the change to the
 * scheduled message's record are one commit, so a crash or a failover keeps both or neither. A
 * firing that cannot commit leaves nothing behind, and the scheduled message stays due.
 *
 * <p>ActiveMQ's scheduler first calls {@link #fire} for everything that is due, and then {@link
 * #advance} for each of them.
 */
public final class SchedulerFirings implements SchedulerStore.Watcher {
  private static final Logger LOG = LoggerFactory.getLogger(SchedulerFirings.class);
  private static final long NO_REMINDER = -1;

  /**
   * The transaction of one firing. The scheduler's messages carry no transaction id, so {@link
   * DestinationWrites} finds this transaction in their connection context.
   */
  static final class Firing extends LocalTransaction {
    Firing(Transactions transactions, LocalTransactionId id, ConnectionContext context) {
      super(transactions, id, context);
    }

    boolean isStored() {
      return postCommitTask.isDone();
    }
  }

  /** What a firing has committed, kept until {@link #advance} updates the scheduler's store. */
  private static final class CommittedFiring {
    /** The scheduled message with its next due time; null if it has ended or has no record. */
    Schedule successor;

    long reminder = NO_REMINDER;
  }

  private final ConnectionId owner = new ConnectionId(new IdGenerator().generateId());
  private final Site site;
  private final SchedulerMirror mirror;
  private final Transactions transactions;
  private final SchedulerStore store;
  private final SchedulerBroker scheduler;
  private final ConnectionContext context;

  // Only the scheduler's thread uses the next four fields.
  private final Map<String, CommittedFiring> fired = new HashMap<>();
  private final Set<String> failed = new HashSet<>();
  private final Deque<Schedule> seriesToBegin = new ArrayDeque<>();
  private long firingCount;

  public SchedulerFirings(
      Site site,
      SchedulerMirror mirror,
      Transactions transactions,
      SchedulerStore store,
      SchedulerBroker scheduler)
      throws Refusal {
    this.site = site;
    this.mirror = mirror;
    this.transactions = transactions;
    this.store = store;
    this.scheduler = scheduler;
    context = BrokerInternals.contextOf(scheduler);
    context.setTransactions(new ConcurrentHashMap<>());
    // With flow control, a full destination would keep the fired message in memory only, while the
    // scheduler deletes its stored copy.
    context.setProducerFlowControl(false);
  }

  /**
   * Routes the scheduler's firings through this class. Call before the broker behind the gate
   * starts, or scheduled messages would fire while it loads.
   */
  public void takeOver() throws IOException {
    BrokerInternals.setJobScheduler(scheduler, store.watch(this));
  }

  public void start() throws Exception {
    store.startFiring();
  }

  /**
   * Stops firing until the broker restarts. A scheduled message that is waiting for space in its
   * destination stays due.
   */
  public void stop() throws Exception {
    store.stopFiring(() -> context.getStopping().set(true));
  }

  @Override
  public void fire(String id, ByteSequence message) {
    Firing firing = new Firing(transactions, new LocalTransactionId(owner, ++firingCount), context);
    try {
      refuseIfStopping();
      Schedule recorded = mirror.beginFiring(id);
      context.setTransaction(firing);
      try {
        scheduler.scheduledJob(id, message); // logs a failure, and throws nothing
      } finally {
        context.setTransaction(null);
      }
      refuseIfStopping();
      CommittedFiring outcome = new CommittedFiring();
      if (recorded != null) {
        List<Operation> change = new ArrayList<>();
        outcome.successor = successorOf(recorded);
        outcome.reminder = mirror.records.writeAhead(change, id, outcome.successor);
        change.forEach(
            each -> transactions.addInternalRecord(firing.getTransactionId(), each.peek()));
      }
      commit(firing);
      fired.put(id, outcome);
    } catch (Exception failure) {
      LOG.debug("mqtwin: scheduled message {} could not fire, and stays due", id, failure);
      failed.add(id);
      abandon(firing);
    }
  }

  /**
   * A failure after the store's commit is a failed dispatch, and must not cause a second firing.
   */
  private void commit(Firing firing) throws Exception {
    try {
      firing.commit(true);
    } catch (Exception failure) {
      if (!firing.isStored()) {
        throw failure;
      }
      LOG.warn("mqtwin: a scheduled message is stored, but was not dispatched", failure);
    }
  }

  private void abandon(Firing firing) {
    try {
      if (firing.getState() != Transaction.FINISHED_STATE) {
        firing.rollback();
      }
    } catch (Exception failure) {
      LOG.warn("mqtwin: could not undo the firing of a scheduled message: {}", failure.toString());
    }
  }

  @Override
  public void beginSeries(Schedule schedule) {
    seriesToBegin.add(schedule);
  }

  @Override
  public void advance(String id, long next, SchedulerStore.Advance advance) throws IOException {
    try {
      CommittedFiring outcome = fired.remove(id);
      if (failed.remove(id)) {
        return;
      }
      outcome = outcome == null ? commitSeries(id, next) : outcome;
      boolean hasRecord = outcome.successor != null && next != SchedulerStore.ENDED;
      mirror.advance(id, hasRecord ? outcome.successor.nextMillis : next, advance);
      if (outcome.reminder != NO_REMINDER) {
        mirror.records.removeReminder(outcome.reminder);
      }
    } catch (Refusal closing) {
      LOG.debug("mqtwin: scheduled message {} is left for the site's next opening", id, closing);
    } finally {
      mirror.endFiring(id);
    }
  }

  /**
   * Handles a cron schedule with repeats, which ActiveMQ does not fire. Each time it is due, it
   * creates a second scheduled message for the series of repeats, and moves to its next time. Both
   * changes are one commit.
   */
  private CommittedFiring commitSeries(String id, long next) throws IOException {
    Schedule begun = next == SchedulerStore.ENDED ? null : seriesToBegin.poll();
    CommittedFiring outcome = new CommittedFiring();
    List<Operation> change = new ArrayList<>();
    // Without the lock, the record of a message that is being cancelled could be written back.
    synchronized (store) {
      Schedule recorded = mirror.beginFiring(id);
      if (recorded != null) {
        outcome.successor = next == SchedulerStore.ENDED ? null : recorded.movedTo(next);
        outcome.reminder = mirror.records.writeAhead(change, id, outcome.successor);
      }
      mirror.commit(change, begun == null ? List.of() : List.of(begun), () -> {});
    }
    return outcome;
  }

  @Override
  public void schedule(Schedule schedule) throws IOException {
    mirror.schedule(schedule);
  }

  @Override
  public void cancelled(String id) throws IOException {
    mirror.cancelled(id);
  }

  @Override
  public void cancelledMany() throws IOException {
    mirror.updateAllRecords();
  }

  /** The scheduled message as it is after this firing; null if this firing is its last. */
  private static Schedule successorOf(Schedule schedule) throws Exception {
    long now = System.currentTimeMillis();
    if (!schedule.cron.isEmpty()) {
      return schedule.movedTo(CronParser.getNextScheduledTime(schedule.cron, now));
    }
    return schedule.repeat == 0 ? null : schedule.movedTo(now + schedule.periodMillis);
  }

  private void refuseIfStopping() throws Refusal {
    if (context.getStopping().get() || site.hasStopped()) {
      throw new Refusal("the broker is stopping");
    }
  }
}
