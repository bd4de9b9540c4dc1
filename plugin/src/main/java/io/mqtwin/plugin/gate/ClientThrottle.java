package io.mqtwin.plugin.gate;

import io.mqtwin.plugin.bridge.BridgeAnswers;
import io.mqtwin.plugin.format.Destinations;
import io.mqtwin.plugin.format.Refusal;
import io.mqtwin.plugin.intercept.BlockingFlowControl;
import io.mqtwin.plugin.intercept.SynchronousSends;
import io.mqtwin.plugin.intercept.UnansweredSends;
import io.mqtwin.plugin.lease.Lease;
import io.mqtwin.plugin.site.Commit;
import io.mqtwin.plugin.site.Site;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.concurrent.Callable;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.activemq.broker.Broker;
import org.apache.activemq.broker.BrokerFilter;
import org.apache.activemq.broker.Connection;
import org.apache.activemq.broker.ConnectionContext;
import org.apache.activemq.broker.ConsumerBrokerExchange;
import org.apache.activemq.broker.ProducerBrokerExchange;
import org.apache.activemq.broker.TransportConnection;
import org.apache.activemq.broker.region.Subscription;
import org.apache.activemq.command.ConnectionInfo;
import org.apache.activemq.command.ConsumerInfo;
import org.apache.activemq.command.Message;
import org.apache.activemq.command.MessageAck;
import org.apache.activemq.command.MessageDispatch;
import org.apache.activemq.command.MessagePull;
import org.apache.activemq.command.ProducerInfo;
import org.apache.activemq.command.Response;
import org.apache.activemq.command.SessionInfo;
import org.apache.activemq.command.TransactionId;
import org.apache.activemq.state.ProducerState;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Holds clients' requests while this site may not answer them, and slows or blocks producers when
 * replication asks for that. What the broker sends by itself, such as a dead letter, is not slowed
 * or held here.
 *
 * <p>Invariants:
 *
 * <ul>
 *   <li>While the lease has lapsed, no send, commit or ack is answered and no message is delivered.
 *       The lease is checked before a request and again before its answer, so a broker that wakes
 *       from a long pause cannot answer beside a new primary (split brain).
 *   <li>Once the site begins to close, no new send or commit starts. Those under way get up to a
 *       second to be answered.
 *   <li>A closing site does not answer a send or commit with an error, which a {@code failover:}
 *       client would hand to its application. The request is held until the connection closes, and
 *       the client takes it to the next site.
 *   <li>A connection's unanswered sends are stored before its next send, commit or close is
 *       answered.
 * </ul>
 *
 * <p>The class errs toward silence. A request that is already durable may never be answered, and a
 * {@code failover:} client then sends it again.
 */
public final class ClientThrottle extends BrokerFilter {
  private static final Logger LOG = LoggerFactory.getLogger(ClientThrottle.class);
  private static final long POLL_MILLIS = 5;

  /** How long a closing site waits for requests that are under way. */
  private static final long DRAIN_NANOS = TimeUnit.SECONDS.toNanos(1);

  /** The time allowed for the answers to those requests to leave the broker. */
  private static final long LAST_ANSWERS_MILLIS = 25;

  private final Site site;
  private final Lease lease;
  private final SynchronousSends synchronousSends;
  private final UnansweredSends unanswered;
  private final BridgeAnswers bridges;
  private final AtomicInteger requestsUnderWay = new AtomicInteger();

  /**
   * True while a thread runs an admitted request. Calls nested in that request are the broker's
   * own, and must not be held again.
   */
  private final ThreadLocal<Boolean> insideRequest = ThreadLocal.withInitial(() -> false);

  private volatile boolean closing;
  private volatile boolean blocking;
  private volatile long pacedUntilNanos = System.nanoTime();

  /** The time between two sends while producers are paced. */
  private long gapNanos;

  private long nextSendAtNanos = System.nanoTime();

  public ClientThrottle(
      Broker next,
      Site site,
      Lease lease,
      SynchronousSends synchronousSends,
      UnansweredSends unanswered,
      BridgeAnswers bridges) {
    super(next);
    this.unanswered = unanswered;
    this.bridges = bridges;
    this.site = site;
    this.lease = lease;
    this.synchronousSends = synchronousSends;
  }

  /** Holds all new sends and commits, and waits briefly for those under way to be answered. */
  void stopAdmitting() throws InterruptedException {
    closing = true;
    LOG.debug(
        "mqtwin: site {} holds new requests, with {} under way", site.name, requestsUnderWay.get());
    if (lease.hasLapsed()) {
      return; // no request may be answered, so there is nothing to wait for
    }
    long deadlineNanos = System.nanoTime() + DRAIN_NANOS;
    while ((requestsUnderWay.get() > 0 || bridges.areWaiting())
        && deadlineNanos - System.nanoTime() > 0) {
      Thread.sleep(1);
    }
    Thread.sleep(LAST_ANSWERS_MILLIS);
  }

  /**
   * Blocks or releases persistent sends to replicated destinations, as the outbox fills or drains.
   */
  void block(boolean isFull) {
    if (blocking != isFull) {
      LOG.debug("mqtwin: the outbox {}", isFull ? "is full, so sends are held" : "has room again");
    }
    blocking = isFull;
  }

  public boolean isBlocking() {
    return blocking;
  }

  /**
   * Limits all producers together to {@code perSecond} replicated sends, for {@code millis}. The
   * limit expires by itself, so producers are not left slowed if the process that asked for it
   * dies.
   */
  public synchronized void pace(long perSecond, long millis) {
    LOG.debug("mqtwin: pacing producers to {} sends a second for {} ms", perSecond, millis);
    gapNanos = TimeUnit.SECONDS.toNanos(1) / Math.max(perSecond, 1);
    pacedUntilNanos = System.nanoTime() + TimeUnit.MILLISECONDS.toNanos(millis);
    nextSendAtNanos = millis == 0 ? pacedUntilNanos : nextSendAtNanos;
  }

  public boolean isPacing() {
    return pacedUntilNanos - System.nanoTime() > 0;
  }

  @Override
  public void addProducer(ConnectionContext context, ProducerInfo info) throws Exception {
    if (isFromClient(context) && context.isReconnect()) {
      synchronousSends.awaitBeforeResends(context, info.getDestination());
    }
    if (isFromClient(context) && context.isNetworkConnection()) {
      bridges.awaitEarlierSends(context);
    }
    super.addProducer(context, info);
  }

  @Override
  public void send(ProducerBrokerExchange exchange, Message message) throws Exception {
    ConnectionContext context = exchange.getConnectionContext();
    ProducerState producer = exchange.getProducerState();
    // The broker sends a dead letter or an advisory in a client's context, but with no producer id.
    if (!isFromClient(context) || producer == null || producer.getInfo().getProducerId() == null) {
      site.refuseUnlessRoleServes();
      super.send(exchange, message);
      return;
    }
    if ((blocking || isPacing()) && isReplicated(message)) {
      awaitTurn(context);
    }
    if (!message.isPersistent() && message.getDestination().isQueue()) {
      unanswered.awaitStored(context); // so that it cannot overtake earlier persistent sends
    }
    bridges.expect(context, message);
    boolean expectsAnswer = message.isResponseRequired();
    boolean hasSynchronous = site.recorder().rules().hasSynchronous();
    boolean mustWaitHere =
        hasSynchronous && expectsAnswer && message.isPersistent() && !message.isInTransaction();
    ProducerBrokerExchange used =
        mustWaitHere ? BlockingFlowControl.of(exchange, message) : exchange;
    Callable<Void> work =
        () -> {
          super.send(used, message);
          return null;
        };
    admit(
        context,
        () -> {
          if (expectsAnswer || message.isInTransaction()) {
            synchronousSends.send(context, message, expectsAnswer, work);
            if (expectsAnswer) {
              unanswered.awaitStored(context);
            }
          } else if (message.isPersistent()) {
            unanswered.send(context, work);
          } else {
            work.call();
          }
          return null;
        });
  }

  /**
   * Records what a request has changed outside the store. If that fails while the site is closing,
   * the client is held instead of getting the error.
   */
  void recordOrHold(ConnectionContext context, Commit.Task recording) throws Exception {
    try {
      recording.run();
    } catch (IOException failure) {
      while (isFromClient(context) && (mustHold() || site.hasStopped())) {
        holdBriefly(context);
      }
      throw failure;
    }
  }

  @Override
  public Subscription addConsumer(ConnectionContext context, ConsumerInfo info) throws Exception {
    unanswered.awaitStored(context);
    return super.addConsumer(context, info);
  }

  @Override
  public Response messagePull(ConnectionContext context, MessagePull pull) throws Exception {
    unanswered.awaitStored(context);
    return super.messagePull(context, pull);
  }

  @Override
  public void removeSession(ConnectionContext context, SessionInfo info) throws Exception {
    unanswered.awaitStored(context);
    super.removeSession(context, info);
  }

  @Override
  public void removeConnection(ConnectionContext context, ConnectionInfo info, Throwable error)
      throws Exception {
    try {
      unanswered.awaitStored(context);
    } finally {
      super.removeConnection(context, info, error);
    }
  }

  /**
   * Only a lapsed lease holds an ack. One that arrives during a planned close is still applied,
   * which saves a redelivery.
   */
  @Override
  public void acknowledge(ConsumerBrokerExchange exchange, MessageAck ack) throws Exception {
    ConnectionContext context = exchange.getConnectionContext();
    boolean isFromClient = isFromClient(context);
    if (LOG.isDebugEnabled() && isFromClient && lease.hasLapsed()) {
      logHeld(context, "an ack");
    }
    while (isFromClient && lease.hasLapsed()) {
      holdBriefly(context);
    }
    super.acknowledge(exchange, ack);
    if (ack.isResponseRequired() && !ack.isInTransaction()) {
      site.committer().settle(); // one sync for the whole range of the ack
      while (isFromClient && lease.hasLapsed()) {
        holdBriefly(context);
      }
      site.refuseUnlessRoleServes();
    }
  }

  /**
   * Holds a delivery while the lease has lapsed. An exception here ends the consumer's connection,
   * and the message stays in the store.
   */
  @Override
  public void preProcessDispatch(MessageDispatch dispatch) {
    super.preProcessDispatch(dispatch);
    try {
      lease.awaitValid();
    } catch (IOException closed) {
      throw new UncheckedIOException(closed);
    }
  }

  @Override
  public int prepareTransaction(ConnectionContext context, TransactionId id) throws Exception {
    return endTransaction(context, id, () -> super.prepareTransaction(context, id));
  }

  @Override
  public void commitTransaction(ConnectionContext context, TransactionId id, boolean onePhase)
      throws Exception {
    endTransaction(
        context,
        id,
        () -> {
          super.commitTransaction(context, id, onePhase);
          return null;
        });
  }

  @Override
  public void rollbackTransaction(ConnectionContext context, TransactionId id) throws Exception {
    Callable<Void> work =
        () -> {
          super.rollbackTransaction(context, id);
          return null;
        };
    if (synchronousSends.isPrepared(id)) {
      endTransaction(context, id, work);
    } else {
      work.call(); // an unprepared transaction has stored nothing
    }
  }

  private <T> T endTransaction(ConnectionContext context, TransactionId id, Callable<T> work)
      throws Exception {
    if (!isFromClient(context)) {
      return work.call();
    }
    unanswered.awaitStored(context);
    return admit(context, () -> synchronousSends.endTransaction(context, id, work));
  }

  /**
   * Runs a send or the end of a transaction when the site may serve, and returns its result only
   * while the lease is valid.
   */
  private <T> T admit(ConnectionContext context, Callable<T> work) throws Exception {
    if (LOG.isDebugEnabled() && mustHold()) {
      logHeld(context, "a request");
    }
    while (true) {
      // Count first and check second, so that stopAdmitting cannot miss a request that gets in.
      requestsUnderWay.incrementAndGet();
      if (!mustHold()) {
        break;
      }
      requestsUnderWay.decrementAndGet();
      holdBriefly(context);
    }
    T result;
    try {
      try {
        insideRequest.set(true);
        result = work.call();
      } finally {
        insideRequest.set(false);
        requestsUnderWay.decrementAndGet();
      }
    } catch (Exception failure) {
      // On a closing site the work may be durable despite the failure, so report no error.
      while (mustHold() || site.hasStopped()) {
        holdBriefly(context);
      }
      throw failure;
    }
    if (LOG.isDebugEnabled() && lease.hasLapsed()) {
      logHeld(context, "the answer to a request");
    }
    while (lease.hasLapsed()) {
      holdBriefly(context); // another site may be the primary by now
    }
    return result;
  }

  /** Holds a send while the outbox is full, or until its turn under {@link #pace}. */
  private void awaitTurn(ConnectionContext context) throws Exception {
    long turnNanos;
    synchronized (this) {
      long now = System.nanoTime();
      turnNanos = nextSendAtNanos - now > 0 ? nextSendAtNanos : now;
      nextSendAtNanos = turnNanos + (isPacing() ? gapNanos : 0);
    }
    while (blocking || (isPacing() && turnNanos - System.nanoTime() > 0)) {
      holdBriefly(context);
    }
  }

  private boolean mustHold() throws IOException {
    return closing || lease.hasLapsed() || !site.recorder().role().takesClientWork();
  }

  private void logHeld(ConnectionContext context, String what) {
    LOG.debug(
        "mqtwin: holding {} of client {} (role: {}, closing: {}, lease lapsed: {})",
        what,
        context.getClientId(),
        site.startedRecorder().role().word,
        closing,
        lease.hasLapsed());
  }

  private boolean isFromClient(ConnectionContext context) {
    return context != null && context.getConnection() != null && !insideRequest.get();
  }

  private boolean isReplicated(Message message) throws IOException {
    return message.isPersistent()
        && !message.getDestination().isTemporary()
        && site.recorder().scope().covers(Destinations.nameOf(message.getDestination()));
  }

  /** One step of holding a request: sleeps, or throws once the client's connection is closing. */
  private void holdBriefly(ConnectionContext context) throws Refusal, InterruptedException {
    if (context.getStopping().get()) {
      throw new Refusal("site " + site.name + " has closed the connection");
    }
    if (closing || site.hasStopped() || getBrokerService().isStopping()) {
      dropIfInProcess(context.getConnection());
    }
    Thread.sleep(POLL_MILLIS);
  }

  /**
   * Closes a {@code vm://} connection. A stopping broker closes those last, and first waits for
   * their owners, such as a JMS bridge, so holding their requests would hang the stop.
   */
  private static void dropIfInProcess(Connection connection) {
    if (connection instanceof TransportConnection && DetachedConnectors.isInProcess(connection)) {
      ((TransportConnection) connection).stopAsync();
    }
  }
}
