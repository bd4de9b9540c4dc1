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
 * Fires each scheduled message once: its copies and the change to its job's note are one commit. A
 * firing that cannot commit leaves nothing, and its job stays due.
 */
public final class SchedulerFirings implements SchedulerStore.Watcher {
  private static final Logger LOG = LoggerFactory.getLogger(SchedulerFirings.class);
  private static final long NO_REMINDER = -1;

  /** The scheduler's messages name no transaction, so the store finds this one in the context. */
  static final class Firing extends LocalTransaction {
    Firing(Transactions transactions, LocalTransactionId id, ConnectionContext context) {
      super(transactions, id, context);
    }

    boolean isStored() {
      return postCommitTask.isDone();
    }
  }

  /** A committed firing, until the scheduler has moved or removed its job. */
  private static final class Fired {
    Schedule next;
    long reminder = NO_REMINDER;
  }

  private final ConnectionId owner = new ConnectionId(new IdGenerator().generateId());
  private final Site site;
  private final SchedulerMirror mirror;
  private final Transactions transactions;
  private final SchedulerStore store;
  private final SchedulerBroker scheduler;
  private final ConnectionContext context;

  // Only the scheduler's thread uses these.
  private final Map<String, Fired> fired = new HashMap<>();
  private final Set<String> failed = new HashSet<>();
  private final Deque<Schedule> series = new ArrayDeque<>();
  private long count;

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
    // Or a full destination would keep the message in memory only, while its job is deleted.
    context.setProducerFlowControl(false);
  }

  /** Call before the broker behind the gate starts, which would let jobs fire as it loads. */
  public void takeOver() throws IOException {
    BrokerInternals.setJobScheduler(scheduler, store.watch(this));
  }

  public void start() throws Exception {
    store.startFiring();
  }

  /** Ends the firing for good. A job that waits for space stays, to fire later. */
  public void stop() throws Exception {
    store.stopFiring(() -> context.getStopping().set(true));
  }

  @Override
  public void fire(String id, ByteSequence message) {
    Firing firing = new Firing(transactions, new LocalTransactionId(owner, ++count), context);
    try {
      refuseIfStopping();
      Schedule noted = mirror.beginFiring(id);
      context.setTransaction(firing);
      try {
        scheduler.scheduledJob(id, message); // it logs a failure, and throws nothing
      } finally {
        context.setTransaction(null);
      }
      refuseIfStopping();
      Fired outcome = new Fired();
      if (noted != null) {
        List<Operation> change = new ArrayList<>();
        outcome.next = successorOf(noted);
        outcome.reminder = mirror.notes.writeAhead(change, id, outcome.next);
        change.forEach(each -> transactions.addNote(firing.getTransactionId(), each.peek()));
      }
      commit(firing);
      fired.put(id, outcome);
    } catch (Exception failure) {
      LOG.debug("mqtwin: job {} stays due", id, failure);
      failed.add(id);
      abandon(firing);
    }
  }

  /** What fails after the store's commit is a delivery, and is no reason to fire again. */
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
      LOG.warn("mqtwin: could not undo the firing of a job: {}", failure.toString());
    }
  }

  @Override
  public void beginSeries(Schedule job) {
    series.add(job);
  }

  @Override
  public void advance(String id, long next, SchedulerStore.Advance advance) throws IOException {
    try {
      Fired outcome = fired.remove(id);
      if (failed.remove(id)) {
        return;
      }
      outcome = outcome == null ? commitSeries(id, next) : outcome;
      boolean isNoted = outcome.next != null && next != SchedulerStore.ENDED;
      mirror.advance(id, isNoted ? outcome.next.next : next, advance);
      if (outcome.reminder != NO_REMINDER) {
        mirror.notes.forget(outcome.reminder);
      }
    } catch (Refusal closing) {
      LOG.debug("mqtwin: job {} is left for the site's next opening", id, closing);
    } finally {
      mirror.endFiring(id);
    }
  }

  /** A cron job with repeats does not fire: each time it begins a series, and moves on. */
  private Fired commitSeries(String id, long next) throws IOException {
    Schedule begun = next == SchedulerStore.ENDED ? null : series.poll();
    Fired outcome = new Fired();
    List<Operation> change = new ArrayList<>();
    synchronized (store) { // or the note of a job that is cancelled meanwhile would come back
      Schedule noted = mirror.beginFiring(id);
      if (noted != null) {
        outcome.next = next == SchedulerStore.ENDED ? null : noted.movedTo(next);
        outcome.reminder = mirror.notes.writeAhead(change, id, outcome.next);
      }
      mirror.commit(change, begun == null ? List.of() : List.of(begun), () -> {});
    }
    return outcome;
  }

  @Override
  public void schedule(Schedule job) throws IOException {
    mirror.schedule(job);
  }

  @Override
  public void cancelled(String id) throws IOException {
    mirror.cancelled(id);
  }

  @Override
  public void cancelledMany() throws IOException {
    mirror.noteAll();
  }

  /** Null if this firing is the job's last. */
  private static Schedule successorOf(Schedule job) throws Exception {
    long now = System.currentTimeMillis();
    if (!job.cron.isEmpty()) {
      return job.movedTo(CronParser.getNextScheduledTime(job.cron, now));
    }
    return job.repeat == 0 ? null : job.movedTo(now + job.period);
  }

  private void refuseIfStopping() throws Refusal {
    if (context.getStopping().get() || site.hasStopped()) {
      throw new Refusal("the broker is stopping");
    }
  }
}
