package io.mqtwin.plugin.gate;

import io.mqtwin.plugin.format.Position;
import io.mqtwin.plugin.intercept.SynchronousSends;
import io.mqtwin.plugin.internals.BrokerInternals;
import io.mqtwin.plugin.lease.Lease;
import io.mqtwin.plugin.site.Outbox;
import io.mqtwin.plugin.site.Recorder;
import io.mqtwin.plugin.site.Role;
import io.mqtwin.plugin.site.Site;
import java.io.IOException;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.TimeUnit;
import org.apache.activemq.broker.ConnectionContext;
import org.apache.activemq.broker.TransportConnection;
import org.apache.activemq.broker.TransportConnector;
import org.apache.activemq.command.Message;
import org.apache.activemq.command.Response;
import org.apache.activemq.transport.Transport;
import org.apache.activemq.transport.TransportFilter;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Answers a network bridge's send only when Kafka has the message. The broker at the other end
 * removes it at that answer, so an earlier one would let a failover here lose it on both.
 *
 * <p>The answer is held on its way out of the connection, so the bridge goes on sending meanwhile,
 * and an answer that flow control gives from another thread is held too.
 */
public final class BridgeAnswers {
  private static final Logger LOG = LoggerFactory.getLogger(BridgeAnswers.class);
  private static final long SLICE_MILLIS = 50;

  private static final class Answer {
    final long heldAt = System.nanoTime();
    final ConnectionContext context;
    final Response response;
    final Position goal;
    final Map<Integer, ?> owed;

    Answer(ConnectionContext context, Response response, Position goal, Map<Integer, ?> owed) {
      this.owed = owed;
      this.context = context;
      this.response = response;
      this.goal = goal;
    }
  }

  private final class Holding extends TransportFilter {
    final Map<Integer, ConnectionContext> owed = new ConcurrentHashMap<>();

    Holding(Transport next) {
      super(next);
    }

    @Override
    public void oneway(Object command) throws IOException {
      Response response = command instanceof Response ? (Response) command : null;
      ConnectionContext context = response == null ? null : owed.get(response.getCorrelationId());
      Outbox outbox = site.recorder().outbox();
      if (context != null && !response.isException() && outbox != null) {
        // It stays owed: each full queue that a send fans out to gives an answer of its own.
        hold(new Answer(context, response, outbox.head().position, owed));
        return;
      }
      if (context != null) {
        owed.remove(response.getCorrelationId());
      }
      super.oneway(command);
    }
  }

  private final Site site;
  private final Lease lease;
  private final SynchronousSends synchronousSends;
  private final Deque<Answer> held = new ArrayDeque<>();
  private boolean isStarted;

  public BridgeAnswers(Site site, Lease lease, SynchronousSends synchronousSends) {
    this.site = site;
    this.lease = lease;
    this.synchronousSends = synchronousSends;
  }

  /** Call before each send of a client's, on its connection's thread. */
  void expect(ConnectionContext context, Message message) throws IOException {
    // A duplex bridge's own end delivers through an ordinary connection.
    boolean isBridged = context.isNetworkConnection() || message.getBrokerPath() != null;
    if (!isBridged
        || !message.isPersistent()
        || !message.isResponseRequired()
        || message.getDestination().isTemporary()
        || !(context.getConnection() instanceof TransportConnection)) {
      return;
    }
    TransportConnection connection = (TransportConnection) context.getConnection();
    Transport transport = BrokerInternals.transportOf(connection);
    if (!(transport instanceof Holding)) {
      transport = new Holding(transport);
      BrokerInternals.setTransport(connection, transport);
    }
    ((Holding) transport).owed.put(message.getCommandId(), context);
  }

  /**
   * Where the broker audits a bridge's resends, it answers them before any plugin sees them. So
   * such a bridge may begin only when Kafka has all that it sent over an earlier connection.
   */
  void awaitEarlier(ConnectionContext context) throws IOException, InterruptedException {
    Outbox outbox = site.recorder().outbox();
    boolean isAudited =
        context.getConnector() instanceof TransportConnector
            && ((TransportConnector) context.getConnector()).isAuditNetworkProducers();
    if (outbox == null || !(isAudited || context.isReconnect())) {
      return;
    }
    Position goal = outbox.head().position;
    while (!isUnprotected() && !synchronousSends.awaitConfirmed(goal, SLICE_MILLIS)) {
      if (context.getStopping().get()) {
        throw site.closedToClients();
      }
    }
  }

  synchronized boolean areWaiting() {
    return !held.isEmpty();
  }

  /** How long the oldest answer has been held, or 0. */
  public synchronized long waitMillis() {
    return held.isEmpty()
        ? 0
        : TimeUnit.NANOSECONDS.toMillis(System.nanoTime() - held.peek().heldAt);
  }

  private synchronized void hold(Answer answer) {
    held.add(answer);
    notifyAll();
    if (!isStarted) {
      isStarted = true;
      Thread thread = new Thread(this::run, "mqtwin-bridges");
      thread.setDaemon(true);
      thread.start();
    }
  }

  private void run() {
    try {
      while (!site.isStopping()) {
        Answer oldest = awaitOldest();
        if (oldest != null && (oldest.context.getStopping().get() || answer(oldest))) {
          synchronized (this) {
            held.remove();
          }
        }
      }
    } catch (InterruptedException stopping) {
      Thread.currentThread().interrupt();
    }
  }

  private synchronized Answer awaitOldest() throws InterruptedException {
    if (held.isEmpty()) {
      wait(SLICE_MILLIS * 20);
    }
    return held.peek();
  }

  /** Returns false, after a short wait, if it is not yet time. */
  private boolean answer(Answer answer) throws InterruptedException {
    if (!isUnprotected() && !synchronousSends.awaitConfirmed(answer.goal, SLICE_MILLIS)) {
      return false;
    }
    if (lease.hasLapsed()) {
      Thread.sleep(SLICE_MILLIS);
      return false;
    }
    answer.owed.remove(answer.response.getCorrelationId());
    try {
      answer.context.getConnection().dispatchAsync(answer.response);
    } catch (RuntimeException closed) {
      LOG.debug("mqtwin: could not answer a bridge", closed);
    }
    return true;
  }

  /** An operator has chosen to serve without Kafka, or replication has been given up. */
  private boolean isUnprotected() {
    Recorder recorder = site.started();
    Outbox outbox = recorder.outbox();
    return recorder.role() == Role.UNASSIGNED
        || (outbox != null && outbox.purged)
        || lease.isAlone();
  }
}
