package io.mqtwin.plugin.intercept;

import io.mqtwin.plugin.format.Destinations;
import io.mqtwin.plugin.format.Position;
import io.mqtwin.plugin.format.Refusal;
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
 * Makes a client's request on a synchronous destination wait until Kafka has it.
 *
 * <p>The wait is outside the broker's locks, and is for the outbox's end, which also covers a
 * resend that the store ignored. Nothing counts as confirmed during a seed. After a timeout the
 * site is stalled until Kafka has what timed out. Meanwhile requests go on at once or, if they are
 * to fail, sends wait before they store anything.
 */
public final class SynchronousSends {
  private static final Logger LOG = LoggerFactory.getLogger(SynchronousSends.class);
  private static final long SLICE_MILLIS = 50;

  private final Site site;
  private final Transactions transactions;
  private final AtomicLong timeouts = new AtomicLong();

  /** For each send under way, whether it has reached a synchronous destination, on any thread. */
  private final Map<MessageId, AtomicBoolean> sending = new ConcurrentHashMap<>();

  private volatile Position stalledAt = Position.START;

  /** The newest that was waited for; null if none was since the broker's start. */
  private final AtomicReference<Position> awaited = new AtomicReference<>();

  public SynchronousSends(Site site, Transactions transactions) {
    this.site = site;
    this.transactions = transactions;
  }

  public long timeouts() {
    return timeouts.get();
  }

  public boolean isStalled() throws IOException {
    Outbox outbox = site.recorder().outbox();
    Position at = stalledAt;
    return outbox != null
        && at.epoch == outbox.epoch
        && (site.recorder().isSeeding() || !outbox.hasConfirmed(at.sequence));
  }

  public boolean isPrepared(TransactionId id) {
    return transactions.isPrepared(id);
  }

  /** {@code answered} is true if the client waits for an answer. */
  public void send(ConnectionContext context, Message message, boolean answered, Callable<?> work)
      throws Exception {
    boolean matters = rules().hasSynchronous(); // a plugin behind this one may make it persistent
    boolean named =
        matters && message.isPersistent() && covers(Destinations.nameOf(message.getDestination()));
    TransactionId transaction = message.getTransactionId();
    if (!matters || transaction != null || !answered) {
      work.call();
      if (named && transaction != null) {
        transactions.markSynchronous(transaction); // a scheduled message goes to no store yet
      }
      return;
    }
    if (named && rules().failsUnconfirmed && isStalled() && !isConfirmed(context, stalledAt)) {
      throw new Refusal("mqtwin: Kafka confirms nothing, so the message was not stored; retry");
    }
    MessageId id = message.getMessageId().copy();
    AtomicBoolean owes = sending.computeIfAbsent(id, unused -> new AtomicBoolean());
    try {
      work.call();
    } finally {
      sending.remove(id);
    }
    if (named || owes.get()) {
      await(context);
    }
  }

  /** A prepare, a commit, or the rollback of what was prepared. */
  public <T> T end(ConnectionContext context, TransactionId id, Callable<T> work) throws Exception {
    boolean synchronous = rules().hasSynchronous() && transactions.touches(id, this::covers);
    T result = work.call();
    if (synchronous) {
      await(context);
    }
    return result;
  }

  /** For what was recorded about a destination after its send. */
  public void awaitIfCovered(ConnectionContext context, ActiveMQDestination to) throws IOException {
    if (rules().hasSynchronous() && covers(Destinations.nameOf(to))) {
      await(context);
    }
  }

  /** Called for each copy of a message that is on its way into the store. */
  void storing(MessageId id, String destination) {
    AtomicBoolean owes = sending.isEmpty() ? null : sending.get(id);
    if (owes != null && covers(destination)) {
      owes.set(true);
    }
  }

  /**
   * The broker answers a resend that it knows before any plugin sees it. So a producer that returns
   * first waits for the synchronous requests that Kafka lacks, one of which may be its own.
   */
  public void reconnecting(ConnectionContext context, ActiveMQDestination to) throws IOException {
    Outbox outbox = site.recorder().outbox();
    boolean isPlain = to != null && to.isQueue() && !to.isComposite();
    if (outbox == null
        || !rules().hasSynchronous()
        || (isPlain && !covers(Destinations.nameOf(to)))) {
      return;
    }
    Position goal = Objects.requireNonNullElse(awaited.get(), outbox.head().position);
    while (goal.epoch == site.recorder().state().position(SiteState.POSITION).epoch
        && (rules().failsUnconfirmed || !isStalled())
        && !isConfirmed(context, goal)
        && rules().failsUnconfirmed) {
      if (context.getStopping().get()) {
        throw new Refusal("site " + site.name + " has closed the connection");
      }
    }
  }

  private void await(ConnectionContext context) throws IOException {
    Outbox outbox = site.recorder().outbox();
    if (outbox == null) {
      return;
    }
    Position goal = outbox.head().position;
    awaited.updateAndGet(newest -> newest == null || newest.isBefore(goal) ? goal : newest);
    boolean fails = rules().failsUnconfirmed;
    boolean wasStalled = isStalled();
    if ((fails || !wasStalled) && !isConfirmed(context, goal)) {
      timeouts.incrementAndGet();
      if (!wasStalled) {
        stalledAt = goal;
        LOG.error("mqtwin: Kafka has not confirmed a synchronous request in time; check capture");
      }
      if (fails || site.recorder().role() != Role.PRIMARY) {
        throw new Refusal(
            "mqtwin: Kafka has not confirmed this in time. It is stored on site "
                + site.name
                + ", and a failover may lose it");
      }
    }
  }

  /** Waits for at most the timeout. */
  private boolean isConfirmed(ConnectionContext context, Position goal) throws IOException {
    long deadline = System.nanoTime() + TimeUnit.MILLISECONDS.toNanos(rules().confirmMillis);
    try {
      do {
        if (awaitConfirmed(goal, SLICE_MILLIS)) {
          return true;
        }
      } while (deadline - System.nanoTime() > 0 && !context.getStopping().get());
    } catch (InterruptedException stopping) {
      Thread.currentThread().interrupt();
      throw new Refusal("the broker is stopping");
    }
    return false;
  }

  /** Returns false if Kafka does not have all up to a position, after at most that time. */
  public boolean awaitConfirmed(Position goal, long millis) throws InterruptedException {
    Recorder recorder = site.started();
    Outbox outbox = recorder.outbox();
    if (outbox == null || recorder.isSeeding()) {
      Thread.sleep(millis);
      return false;
    }
    // What was stored before a seed's end is safe only with all of the seed.
    boolean isOwn = outbox.epoch == goal.epoch;
    return outbox.awaitConfirmed(Math.max(isOwn ? goal.sequence : 0, recorder.seedEnd()), millis);
  }

  private boolean covers(String destination) {
    Recorder recorder = site.started();
    return recorder.rules().isSynchronous(destination) && recorder.scope().covers(destination);
  }

  private SafeguardRules rules() throws IOException {
    return site.recorder().rules();
  }
}
