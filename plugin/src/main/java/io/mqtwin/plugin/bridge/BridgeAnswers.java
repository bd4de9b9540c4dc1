package io.mqtwin.plugin.bridge;

import io.mqtwin.plugin.format.Position;
import io.mqtwin.plugin.internals.BrokerInternals;
import io.mqtwin.plugin.lease.Lease;
import io.mqtwin.plugin.site.Outbox;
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
 * Holds the answer to a network bridge's send until Kafka has the message and the lease is valid.
 * The broker at the other end removes its copy on that answer, so after an earlier answer a
 * failover here could lose the message on both brokers.
 *
 * <p>The answer is held in the connection's transport, on its way out. The bridge can therefore go
 * on sending, and an answer that flow control gives from another thread is held too.
 */
public final class BridgeAnswers {
  private static final Logger LOG = LoggerFactory.getLogger(BridgeAnswers.class);

  /** A held answer. It may leave when Kafka has confirmed {@code goal}. */
  private static final class Answer {
    final long heldAtNanos = System.nanoTime();
    final ConnectionContext context;
    final Response response;
    final Position goal;
    final Map<Integer, ?> expected;

    Answer(ConnectionContext context, Response response, Position goal, Map<Integer, ?> expected) {
      this.expected = expected;
      this.context = context;
      this.response = response;
      this.goal = goal;
    }
  }

  /**
   * Wraps a bridge's transport to catch the successful answers to its sends. Errors pass at once.
   */
  private final class HoldingTransport extends TransportFilter {
    /** The sends whose answers must be held, by command id. */
    final Map<Integer, ConnectionContext> expected = new ConcurrentHashMap<>();

    HoldingTransport(Transport next) {
      super(next);
    }

    @Override
    public void oneway(Object command) throws IOException {
      Response response = command instanceof Response ? (Response) command : null;
      ConnectionContext context =
          response == null ? null : expected.get(response.getCorrelationId());
      Outbox outbox = site.recorder().outbox();
      if (context != null && !response.isException() && outbox != null) {
        // The id stays expected: each full queue that a send fans out to answers separately.
        hold(new Answer(context, response, outbox.head().position, expected));
        return;
      }
      if (context != null) {
        expected.remove(response.getCorrelationId());
      }
      super.oneway(command);
    }
  }

  private final Site site;
  private final Lease lease;
  private final KafkaWait kafka;
  private final Deque<Answer> held = new ArrayDeque<>();
  private boolean isStarted;

  public BridgeAnswers(Site site, Lease lease, KafkaWait kafka) {
    this.site = site;
    this.lease = lease;
    this.kafka = kafka;
  }

  /**
   * Arranges to hold the answer if a bridge sent this persistent message. Call on the connection's
   * thread, before each send from a client.
   */
  public void expect(ConnectionContext context, Message message) throws IOException {
    // The end that opened a duplex bridge delivers through an ordinary connection, so only the
    // message's broker path shows the bridge.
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
    if (!(transport instanceof HoldingTransport)) {
      transport = new HoldingTransport(transport);
      BrokerInternals.setTransport(connection, transport);
    }
    ((HoldingTransport) transport).expected.put(message.getCommandId(), context);
  }

  /**
   * Holds a bridge's new producer until Kafka has everything that the bridge may have sent over an
   * earlier connection. Where the broker checks a bridge's sends for duplicates, it answers a
   * resend before any plugin sees it, so that answer could not be held.
   */
  public void awaitEarlierSends(ConnectionContext context)
      throws IOException, InterruptedException {
    Outbox outbox = site.recorder().outbox();
    boolean checksDuplicates =
        context.getConnector() instanceof TransportConnector
            && ((TransportConnector) context.getConnector()).isAuditNetworkProducers();
    if (outbox == null || !(checksDuplicates || context.isReconnect())) {
      return;
    }
    Position goal = outbox.head().position;
    LOG.debug("mqtwin: a bridge's producer may resend, so it waits until Kafka has {}", goal);
    kafka.await(goal, context);
  }

  public synchronized boolean areWaiting() {
    return !held.isEmpty();
  }

  /** How long the oldest answer has been held; 0 if none is held. */
  public synchronized long waitMillis() {
    return held.isEmpty()
        ? 0
        : TimeUnit.NANOSECONDS.toMillis(System.nanoTime() - held.peek().heldAtNanos);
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
        if (oldest != null && (oldest.context.getStopping().get() || tryToAnswer(oldest))) {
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
      wait(KafkaWait.SLICE_MILLIS * 20);
    }
    return held.peek();
  }

  /**
   * Sends the answer if Kafka and the lease allow it. Otherwise waits briefly and returns false.
   */
  private boolean tryToAnswer(Answer answer) throws InterruptedException {
    if (!kafka.awaitBriefly(answer.goal)) {
      return false;
    }
    if (lease.hasLapsed()) {
      Thread.sleep(KafkaWait.SLICE_MILLIS);
      return false;
    }
    answer.expected.remove(answer.response.getCorrelationId());
    try {
      answer.context.getConnection().dispatchAsync(answer.response);
    } catch (RuntimeException closed) {
      LOG.debug("mqtwin: could not answer a bridge", closed);
    }
    return true;
  }
}
