package io.mqtwin.plugin.intercept;

import io.mqtwin.plugin.format.Destinations;
import io.mqtwin.plugin.format.Position;
import io.mqtwin.plugin.format.Refusal;
import io.mqtwin.plugin.lease.StandbyPositions;
import io.mqtwin.plugin.site.Outbox;
import io.mqtwin.plugin.site.Recorder;
import io.mqtwin.plugin.site.Role;
import io.mqtwin.plugin.site.SafeguardRules;
import io.mqtwin.plugin.site.Site;
import io.mqtwin.plugin.site.SiteState;
import java.io.IOException;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.Callable;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.atomic.AtomicReference;
import org.apache.activemq.broker.ConnectionContext;
import org.apache.activemq.command.ActiveMQDestination;
import org.apache.activemq.command.Message;
import org.apache.activemq.command.MessageId;
import org.apache.activemq.command.TransactionId;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Holds a client's send or commit on a synchronous destination until Kafka has confirmed it, so
 * that a failover cannot lose a confirmed request (an RPO of zero). Under {@code until: standby}, a
 * request counts as confirmed only when a standby has stored it too.
 *
 * <p>Invariants:
 *
 * <ul>
 *   <li>The request is stored on this site first. The wait comes afterwards, outside the broker's
 *       locks.
 *   <li>The wait is for the end of the outbox, not for the request's own event. That also covers a
 *       resend which the store ignored as a duplicate, and whose first copy Kafka may still lack.
 *   <li>Nothing counts as confirmed during a seed, because a standby can use no part of an
 *       unfinished seed.
 *   <li>After a timeout the site is <em>stalled</em> until Kafka confirms the position that timed
 *       out.
 * </ul>
 *
 * <p>The class errs toward waiting for more than a request needs. What a timeout does is the
 * operator's choice. If unconfirmed requests are set to fail, the client gets an error although its
 * request is stored, and while the site is stalled a send waits before it stores anything.
 * Otherwise the client is answered without confirmation, and while the site is stalled no request
 * waits.
 */
public final class SynchronousSends {
  private static final Logger LOG = LoggerFactory.getLogger(SynchronousSends.class);
  private static final long WAIT_SLICE_MILLIS = 50;

  private final Site site;
  private final Transactions transactions;
  private final StandbyPositions standbys;
  private final AtomicLong timeouts = new AtomicLong();

  /**
   * For each answered send under way: whether routing has stored a copy in a synchronous
   * destination. Routing may do that on another thread, so this is not a thread-local.
   */
  private final Map<MessageId, AtomicBoolean> sendsUnderWay = new ConcurrentHashMap<>();

  /** The position whose timeout began the latest stall. */
  private volatile Position stalledAt = Position.START;

  /**
   * The newest position that a request has waited for; null if none has since the broker started.
   */
  private final AtomicReference<Position> newestAwaited = new AtomicReference<>();

  public SynchronousSends(Site site, Transactions transactions, StandbyPositions standbys) {
    this.standbys = standbys;
    this.site = site;
    this.transactions = transactions;
  }

  public long timeouts() {
    return timeouts.get();
  }

  /** True while requests wait only for Kafka, although they should wait for a standby too. */
  public boolean lacksStandby() {
    return standbys.lacksStandby();
  }

  /** True from a timeout until the position that timed out is confirmed. */
  public boolean isStalled() throws IOException {
    Outbox outbox = site.recorder().outbox();
    Position at = stalledAt;
    return outbox != null
        && at.epoch == outbox.epoch
        && (site.recorder().isSeeding()
            || !outbox.hasConfirmed(at.sequence)
            || !standbys.haveReached(at));
  }

  public boolean isPrepared(TransactionId id) {
    return transactions.isPrepared(id);
  }

  /**
   * Runs a send, and waits for Kafka if the send was addressed or routed to a synchronous
   * destination. A send in a transaction waits at the commit instead, and a send whose client
   * expects no answer does not wait.
   */
  public void send(
      ConnectionContext context, Message message, boolean expectsAnswer, Callable<?> work)
      throws Exception {
    // Non-persistent messages are tracked too, as a plugin further in may make them persistent.
    boolean hasSynchronous = rules().hasSynchronous();
    boolean isAddressedToSynchronous =
        hasSynchronous
            && message.isPersistent()
            && isSynchronous(Destinations.nameOf(message.getDestination()));
    TransactionId transaction = message.getTransactionId();
    if (!hasSynchronous || transaction != null || !expectsAnswer) {
      work.call();
      if (isAddressedToSynchronous && transaction != null) {
        // A scheduled message adds no store operation by which the commit could know this.
        transactions.markSynchronous(transaction);
      }
      return;
    }
    if (isAddressedToSynchronous
        && rules().failsUnconfirmed
        && isStalled()
        && !isConfirmedInTime(context, stalledAt)) {
      LOG.debug("mqtwin: refusing a synchronous send, as Kafka still lacks {}", stalledAt);
      throw new Refusal(
          "mqtwin: "
              + slowPart(stalledAt)
              + " confirms nothing, so the message was not stored; retry");
    }
    MessageId id = message.getMessageId().copy();
    AtomicBoolean reachedSynchronous =
        sendsUnderWay.computeIfAbsent(id, unused -> new AtomicBoolean());
    try {
      work.call();
    } finally {
      sendsUnderWay.remove(id);
    }
    if (isAddressedToSynchronous || reachedSynchronous.get()) {
      awaitKafka(context);
    }
  }

  /**
   * Runs a prepare, a commit, or the rollback of a prepared transaction, and waits for Kafka if the
   * transaction touches a synchronous destination.
   */
  public <T> T endTransaction(ConnectionContext context, TransactionId id, Callable<T> work)
      throws Exception {
    boolean synchronous = rules().hasSynchronous() && transactions.touches(id, this::isSynchronous);
    T result = work.call();
    if (synchronous) {
      awaitKafka(context);
    }
    return result;
  }

  /**
   * Waits for what was recorded about a destination after a send to it, such as its retained
   * message.
   */
  public void awaitIfSynchronous(ConnectionContext context, ActiveMQDestination to)
      throws IOException {
    if (rules().hasSynchronous() && isSynchronous(Destinations.nameOf(to))) {
      awaitKafka(context);
    }
  }

  /** Called for each copy of a message that routing is about to store. */
  void onStoring(MessageId id, String destination) {
    AtomicBoolean reachedSynchronous = sendsUnderWay.isEmpty() ? null : sendsUnderWay.get(id);
    if (reachedSynchronous != null && isSynchronous(destination)) {
      reachedSynchronous.set(true);
    }
  }

  /**
   * Holds a reconnecting producer until Kafka has the synchronous requests made so far, one of
   * which may be its own. The broker answers a resend that it recognizes as a duplicate before any
   * plugin sees it, so the wait cannot be left to the resend.
   *
   * <p>If unconfirmed requests are set to fail, the wait lasts until the confirmation, a new epoch
   * or the end of the connection. Otherwise it lasts for one timeout at most.
   */
  public void awaitBeforeResends(ConnectionContext context, ActiveMQDestination to)
      throws IOException {
    Outbox outbox = site.recorder().outbox();
    boolean isSingleQueue = to != null && to.isQueue() && !to.isComposite();
    if (outbox == null
        || !rules().hasSynchronous()
        || (isSingleQueue && !isSynchronous(Destinations.nameOf(to)))) {
      return;
    }
    Position goal = Objects.requireNonNullElse(newestAwaited.get(), outbox.head().position);
    while (goal.epoch == site.recorder().state().position(SiteState.POSITION).epoch
        && (rules().failsUnconfirmed || !isStalled())
        && !isConfirmedInTime(context, goal)
        && rules().failsUnconfirmed) {
      if (context.getStopping().get()) {
        throw new Refusal("site " + site.name + " has closed the connection");
      }
    }
  }

  /**
   * Waits until Kafka has everything that is now in the outbox, and handles a timeout. A site that
   * is no longer the primary fails the request at a timeout, whatever the settings say.
   */
  private void awaitKafka(ConnectionContext context) throws IOException {
    Outbox outbox = site.recorder().outbox();
    if (outbox == null) {
      return;
    }
    Position goal = outbox.head().position;
    newestAwaited.updateAndGet(newest -> newest == null || newest.isBefore(goal) ? goal : newest);
    boolean fails = rules().failsUnconfirmed;
    boolean wasStalled = isStalled();
    if (wasStalled && !fails) {
      LOG.debug("mqtwin: answering without Kafka's confirmation, as it still lacks {}", stalledAt);
    }
    if ((fails || !wasStalled) && !isConfirmedInTime(context, goal)) {
      timeouts.incrementAndGet();
      LOG.debug("mqtwin: Kafka did not confirm {} in time (set to fail: {})", goal, fails);
      if (!wasStalled) {
        stalledAt = goal;
        LOG.error(
            "mqtwin: {} has not confirmed a synchronous request in time; see `mqtwin status`",
            slowPart(goal));
      }
      if (fails || site.recorder().role() != Role.PRIMARY) {
        throw new Refusal(
            "mqtwin: "
                + slowPart(goal)
                + " has not confirmed this in time. It is stored on site "
                + site.name
                + ", and a failover may lose it");
      }
    }
  }

  /**
   * Waits until Kafka confirms {@code goal}, the configured timeout passes, or the connection ends.
   */
  private boolean isConfirmedInTime(ConnectionContext context, Position goal) throws IOException {
    long deadlineNanos = System.nanoTime() + TimeUnit.MILLISECONDS.toNanos(rules().confirmMillis);
    try {
      do {
        if (awaitConfirmed(goal, WAIT_SLICE_MILLIS)
            && standbys.await(inPresentEpoch(goal), WAIT_SLICE_MILLIS)) {
          return true;
        }
      } while (deadlineNanos - System.nanoTime() > 0 && !context.getStopping().get());
    } catch (InterruptedException stopping) {
      Thread.currentThread().interrupt();
      throw new Refusal("the broker is stopping");
    }
    return false;
  }

  /**
   * Waits at most {@code millis} for Kafka to confirm everything up to {@code goal}, and returns
   * whether it has.
   */
  public boolean awaitConfirmed(Position goal, long millis) throws InterruptedException {
    Recorder recorder = site.startedRecorder();
    Outbox outbox = recorder.outbox();
    if (outbox == null || recorder.isSeeding()) {
      Thread.sleep(millis);
      return false;
    }
    return outbox.awaitConfirmed(inPresentEpoch(goal).sequence, millis);
  }

  /** What was stored before a seed ended is safe only with the whole seed. */
  private Position inPresentEpoch(Position goal) {
    Recorder recorder = site.startedRecorder();
    Outbox outbox = recorder.outbox();
    long epoch = outbox == null ? goal.epoch : outbox.epoch;
    return new Position(
        epoch, Math.max(epoch == goal.epoch ? goal.sequence : 0, recorder.seedEnd()));
  }

  /** Who has not confirmed a position, for a message. */
  private String slowPart(Position goal) throws IOException {
    Outbox outbox = site.recorder().outbox();
    boolean isInKafka = outbox != null && outbox.hasConfirmed(inPresentEpoch(goal).sequence);
    return isInKafka && rules().waitsForStandby ? "the standby" : "Kafka";
  }

  private boolean isSynchronous(String destination) {
    Recorder recorder = site.startedRecorder();
    return recorder.rules().isSynchronous(destination) && recorder.scope().covers(destination);
  }

  private SafeguardRules rules() throws IOException {
    return site.recorder().rules();
  }
}
