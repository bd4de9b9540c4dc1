package io.mqtwin.plugin.gate;

import io.mqtwin.plugin.format.Destinations;
import io.mqtwin.plugin.format.Refusal;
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

/**
 * Slows, blocks or holds what clients send and commit, and never what the broker itself does. While
 * the lease has lapsed, it also holds every delivery and every ack.
 *
 * <p>A site that is closing does not answer with an error, which a {@code failover:} client would
 * hand to its application. It holds the request until the connection closes, and the client takes
 * it to the next site.
 */
public final class ClientThrottle extends BrokerFilter {
  private static final long POLL_MILLIS = 5;
  private static final long FINISH_NANOS = TimeUnit.SECONDS.toNanos(1);

  /** For the answers to the last requests to leave. */
  private static final long ANSWER_MILLIS = 25;

  private final Site site;
  private final Lease lease;
  private final SynchronousSends synchronousSends;
  private final UnansweredSends unanswered;
  private final BridgeAnswers bridges;
  private final AtomicInteger working = new AtomicInteger();
  private final ThreadLocal<Boolean> inside = ThreadLocal.withInitial(() -> false);
  private volatile boolean shut;
  private volatile boolean blocking;
  private volatile long pacedUntil = System.nanoTime();
  private long gapNanos;
  private long nextSendAt = System.nanoTime();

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

  /** Lets nothing more begin, and gives what has begun a moment to be answered. */
  void shut() throws InterruptedException {
    shut = true;
    if (lease.hasLapsed()) {
      return; // nothing may be answered
    }
    long deadline = System.nanoTime() + FINISH_NANOS;
    while ((working.get() > 0 || bridges.areWaiting()) && deadline - System.nanoTime() > 0) {
      Thread.sleep(1);
    }
    Thread.sleep(ANSWER_MILLIS);
  }

  void block(boolean isFull) {
    blocking = isFull;
  }

  public boolean isBlocking() {
    return blocking;
  }

  /** It ends by itself, so producers run free when whoever asked for it is gone. */
  public synchronized void pace(long perSecond, long millis) {
    gapNanos = TimeUnit.SECONDS.toNanos(1) / Math.max(perSecond, 1);
    pacedUntil = System.nanoTime() + TimeUnit.MILLISECONDS.toNanos(millis);
    nextSendAt = millis == 0 ? pacedUntil : nextSendAt;
  }

  public boolean isPacing() {
    return pacedUntil - System.nanoTime() > 0;
  }

  @Override
  public void addProducer(ConnectionContext context, ProducerInfo info) throws Exception {
    if (isClients(context) && context.isReconnect()) {
      synchronousSends.reconnecting(context, info.getDestination());
    }
    if (isClients(context) && context.isNetworkConnection()) {
      bridges.awaitEarlier(context);
    }
    super.addProducer(context, info);
  }

  @Override
  public void send(ProducerBrokerExchange exchange, Message message) throws Exception {
    ConnectionContext context = exchange.getConnectionContext();
    ProducerState producer = exchange.getProducerState();
    // A dead letter or an advisory comes in a client's context, and with no producer's id.
    if (!isClients(context) || producer == null || producer.getInfo().getProducerId() == null) {
      site.refuseUnlessRoleServes();
      super.send(exchange, message);
      return;
    }
    if ((blocking || isPacing()) && isReplicated(message)) {
      awaitTurn(context);
    }
    if (!message.isPersistent() && message.getDestination().isQueue()) {
      unanswered.settle(context); // or it would overtake them
    }
    bridges.expect(context, message);
    boolean answered = message.isResponseRequired();
    boolean isGuarded = site.recorder().rules().hasSynchronous();
    boolean mustWaitHere =
        isGuarded && answered && message.isPersistent() && !message.isInTransaction();
    ProducerBrokerExchange used = mustWaitHere ? undeferred(exchange, message) : exchange;
    Callable<Void> work =
        () -> {
          super.send(used, message);
          return null;
        };
    pass(
        context,
        () -> {
          if (answered || message.isInTransaction()) {
            synchronousSends.send(context, message, answered, work);
            if (answered) {
              unanswered.settle(context);
            }
          } else if (message.isPersistent()) {
            unanswered.send(context, work);
          } else {
            work.call();
          }
          return null;
        });
  }

  /** Records what a request has changed outside the store. If it cannot, its client is held. */
  void record(ConnectionContext context, Commit.Task recording) throws Exception {
    try {
      recording.run();
    } catch (IOException failure) {
      while (isClients(context) && (isShut() || site.hasStopped())) {
        pause(context);
      }
      throw failure;
    }
  }

  @Override
  public Subscription addConsumer(ConnectionContext context, ConsumerInfo info) throws Exception {
    unanswered.settle(context);
    return super.addConsumer(context, info);
  }

  @Override
  public Response messagePull(ConnectionContext context, MessagePull pull) throws Exception {
    unanswered.settle(context);
    return super.messagePull(context, pull);
  }

  @Override
  public void removeSession(ConnectionContext context, SessionInfo info) throws Exception {
    unanswered.settle(context);
    super.removeSession(context, info);
  }

  @Override
  public void removeConnection(ConnectionContext context, ConnectionInfo info, Throwable error)
      throws Exception {
    try {
      unanswered.settle(context);
    } finally {
      super.removeConnection(context, info, error);
    }
  }

  /**
   * A full destination would answer the send later, from a thread of its own, past every check.
   * With no answer asked for and no window, it makes this thread wait.
   */
  private static ProducerBrokerExchange undeferred(
      ProducerBrokerExchange exchange, Message message) {
    message.setResponseRequired(false);
    if (exchange.getProducerState().getInfo().getWindowSize() == 0) {
      return exchange;
    }
    ProducerBrokerExchange copy = exchange.copy();
    copy.setConnectionContext(exchange.getConnectionContext()); // a copy never hears of a stop
    copy.setProducerState(new ProducerState(exchange.getProducerState().getInfo().copy()));
    copy.getProducerState().getInfo().setWindowSize(0);
    return copy;
  }

  /** An ack that arrives as the site closes by plan still counts, which saves a redelivery. */
  @Override
  public void acknowledge(ConsumerBrokerExchange exchange, MessageAck ack) throws Exception {
    ConnectionContext context = exchange.getConnectionContext();
    boolean isClients = isClients(context);
    while (isClients && lease.hasLapsed()) {
      pause(context);
    }
    super.acknowledge(exchange, ack);
    if (ack.isResponseRequired() && !ack.isInTransaction()) {
      site.committer().settle(); // one sync for the whole range of the ack
      while (isClients && lease.hasLapsed()) {
        pause(context);
      }
      site.refuseUnlessRoleServes();
    }
  }

  /** A failure here ends the consumer's connection, and the message stays in the store. */
  @Override
  public void preProcessDispatch(MessageDispatch dispatch) {
    super.preProcessDispatch(dispatch);
    try {
      lease.awaitHeld();
    } catch (IOException closed) {
      throw new UncheckedIOException(closed);
    }
  }

  @Override
  public int prepareTransaction(ConnectionContext context, TransactionId id) throws Exception {
    return end(context, id, () -> super.prepareTransaction(context, id));
  }

  @Override
  public void commitTransaction(ConnectionContext context, TransactionId id, boolean onePhase)
      throws Exception {
    end(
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
      end(context, id, work);
    } else {
      work.call(); // nothing of it was stored
    }
  }

  private <T> T end(ConnectionContext context, TransactionId id, Callable<T> work)
      throws Exception {
    if (!isClients(context)) {
      return work.call();
    }
    unanswered.settle(context);
    return pass(context, () -> synchronousSends.end(context, id, work));
  }

  private <T> T pass(ConnectionContext context, Callable<T> work) throws Exception {
    while (true) {
      working.incrementAndGet();
      if (!isShut()) {
        break;
      }
      working.decrementAndGet();
      pause(context);
    }
    T result;
    try {
      try {
        inside.set(true);
        result = work.call();
      } finally {
        inside.set(false);
        working.decrementAndGet();
      }
    } catch (Exception failure) {
      while (isShut() || site.hasStopped()) { // the work may be durable, whatever the failure says
        pause(context);
      }
      throw failure;
    }
    while (lease.hasLapsed()) {
      pause(context); // another site may be the primary by now
    }
    return result;
  }

  private void awaitTurn(ConnectionContext context) throws Exception {
    long turn;
    synchronized (this) {
      long now = System.nanoTime();
      turn = nextSendAt - now > 0 ? nextSendAt : now;
      nextSendAt = turn + (isPacing() ? gapNanos : 0);
    }
    while (blocking || (isPacing() && turn - System.nanoTime() > 0)) {
      pause(context);
    }
  }

  private boolean isShut() throws IOException {
    return shut || lease.hasLapsed() || !site.recorder().role().takesClientWork();
  }

  private boolean isClients(ConnectionContext context) {
    return context != null && context.getConnection() != null && !inside.get();
  }

  private boolean isReplicated(Message message) throws IOException {
    return message.isPersistent()
        && !message.getDestination().isTemporary()
        && site.recorder().scope().covers(Destinations.nameOf(message.getDestination()));
  }

  private void pause(ConnectionContext context) throws Refusal, InterruptedException {
    if (context.getStopping().get()) {
      throw new Refusal("site " + site.name + " has closed the connection");
    }
    if (shut || site.hasStopped() || getBrokerService().isStopping()) {
      dropIfInProcess(context.getConnection());
    }
    Thread.sleep(POLL_MILLIS);
  }

  /** A stop closes these last, and first waits for their owners, such as a JMS bridge. */
  private static void dropIfInProcess(Connection connection) {
    if (connection instanceof TransportConnection && DetachedConnectors.isInProcess(connection)) {
      ((TransportConnection) connection).stopAsync();
    }
  }
}
