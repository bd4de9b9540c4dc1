package io.mqtwin.plugin.gate;

import io.mqtwin.plugin.format.Destinations;
import io.mqtwin.plugin.format.Refusal;
import io.mqtwin.plugin.format.Scope;
import io.mqtwin.plugin.intercept.Transactions;
import io.mqtwin.plugin.site.Role;
import io.mqtwin.plugin.site.Site;
import java.util.concurrent.Callable;
import org.apache.activemq.advisory.AdvisorySupport;
import org.apache.activemq.broker.Broker;
import org.apache.activemq.broker.BrokerFilter;
import org.apache.activemq.broker.ConnectionContext;
import org.apache.activemq.broker.ProducerBrokerExchange;
import org.apache.activemq.broker.region.Destination;
import org.apache.activemq.broker.region.RegionBroker;
import org.apache.activemq.broker.region.Subscription;
import org.apache.activemq.command.ActiveMQDestination;
import org.apache.activemq.command.ConsumerInfo;
import org.apache.activemq.command.Message;
import org.apache.activemq.command.ProducerInfo;
import org.apache.activemq.command.TransactionId;
import org.apache.activemq.state.ProducerState;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Refuses a client's request on a primary if it would exceed what mqtwin replicates: the size of a
 * message, the size of a transaction, or the number of destinations. The refusal comes before the
 * broker acts on the request.
 *
 * <p>What the broker itself sends or creates is never refused, because the broker would drop a
 * refused dead letter.
 */
public final class ClientLimits extends BrokerFilter {
  private static final Logger LOG = LoggerFactory.getLogger(ClientLimits.class);

  /** The limits, which the plugin's XML properties of the same names set. */
  public static final class Values {
    public long maxMessageBytes = 128L << 20;
    public long maxTransactionBytes = 512L << 20;
    public long maxDestinations = 10_000;
  }

  private final Site site;
  private final Transactions transactions;
  private final Values values;

  /**
   * The destination that the current thread's request names. Only its creation can be refused, not
   * that of a destination which routing creates on the way.
   */
  private final ThreadLocal<ActiveMQDestination> requested = new ThreadLocal<>();

  public ClientLimits(Broker next, Site site, Transactions transactions, Values values) {
    super(next);
    this.site = site;
    this.transactions = transactions;
    this.values = values;
  }

  @Override
  public void send(ProducerBrokerExchange exchange, Message message) throws Exception {
    if (isMovedByBroker(exchange, message) || !isReplicated(message.getDestination())) {
      super.send(exchange, message);
      return;
    }
    try {
      if (message.isPersistent()) {
        checkSize(message);
      }
      whileRequesting(
          message.getDestination(),
          () -> {
            super.send(exchange, message);
            return null;
          });
    } catch (Refusal refusal) {
      LOG.debug(
          "mqtwin: refusing a send to {}: {}", message.getDestination(), refusal.getMessage());
      if (message.getTransactionId() == null || message.isResponseRequired()) {
        throw refusal;
      }
      // The sender waits for no answer to this send, so its commit reports the refusal.
      transactions.markRollbackOnly(message.getTransactionId(), refusal);
    }
  }

  @Override
  public int prepareTransaction(ConnectionContext context, TransactionId id) throws Exception {
    rollBackIfMarked(context, id);
    return super.prepareTransaction(context, id);
  }

  @Override
  public void commitTransaction(ConnectionContext context, TransactionId id, boolean onePhase)
      throws Exception {
    rollBackIfMarked(context, id);
    super.commitTransaction(context, id, onePhase);
  }

  /**
   * True for a message that the broker moves, such as a dead letter. A client can set the original
   * destination too, but a client's producer has an id.
   */
  private static boolean isMovedByBroker(ProducerBrokerExchange exchange, Message message) {
    ProducerState producer = exchange.getProducerState();
    return message.getOriginalDestination() != null
        && producer != null
        && producer.getInfo().getProducerId() == null;
  }

  private void rollBackIfMarked(ConnectionContext context, TransactionId id) throws Exception {
    Refusal refusal = transactions.rollbackReason(id);
    if (refusal != null) {
      super.rollbackTransaction(context, id);
      throw new Refusal("the transaction was rolled back: " + refusal.getMessage());
    }
  }

  @Override
  public void addProducer(ConnectionContext context, ProducerInfo info) throws Exception {
    whileRequesting(
        info.getDestination(),
        () -> {
          super.addProducer(context, info);
          return null;
        });
  }

  @Override
  public Subscription addConsumer(ConnectionContext context, ConsumerInfo info) throws Exception {
    return whileRequesting(info.getDestination(), () -> super.addConsumer(context, info));
  }

  @Override
  public Destination addDestination(
      ConnectionContext context, ActiveMQDestination destination, boolean createIfTemporary)
      throws Exception {
    if (destination.equals(requested.get())
        && isReplicated(destination)
        && exceedsMaxDestinations(destination)) {
      LOG.debug("mqtwin: refusing to create {}, as maxDestinations is reached", destination);
      throw new Refusal(
          "mqtwin replicates at most "
              + values.maxDestinations
              + " destinations; delete or exclude some, or raise the plugin's maxDestinations");
    }
    return super.addDestination(context, destination, createIfTemporary);
  }

  private void checkSize(Message message) throws Refusal {
    if (message.getSize() > values.maxMessageBytes) {
      throw tooBig("message", values.maxMessageBytes, "maxMessageBytes");
    }
    if (message.getTransactionId() != null
        && transactions.bytesOf(message.getTransactionId()) + message.getSize()
            > values.maxTransactionBytes) {
      throw tooBig("transaction", values.maxTransactionBytes, "maxTransactionBytes");
    }
  }

  private static Refusal tooBig(String what, long limit, String property) {
    return new Refusal(
        String.format(
            "mqtwin replicates a %s of at most %d bytes; split it, or raise the plugin's %s",
            what, limit, property));
  }

  /**
   * Lists the store's destinations only if the cheap count of loaded ones has reached the limit.
   */
  private boolean exceedsMaxDestinations(ActiveMQDestination destination) throws Exception {
    RegionBroker region = (RegionBroker) getBrokerService().getRegionBroker();
    int loaded =
        region.getQueueRegion().getDestinationMap().size()
            + region.getTopicRegion().getDestinationMap().size();
    if (loaded < values.maxDestinations || site.store.exists(Destinations.nameOf(destination))) {
      return false;
    }
    Scope scope = site.recorder().scope();
    return site.store.destinations().stream()
            .filter(name -> !Destinations.isReserved(name) && scope.covers(name))
            .count()
        >= values.maxDestinations;
  }

  private boolean isReplicated(ActiveMQDestination destination) throws Exception {
    return site.recorder().role() == Role.PRIMARY
        && !destination.isTemporary()
        && !AdvisorySupport.isAdvisoryTopic(destination)
        && site.recorder().scope().covers(Destinations.nameOf(destination));
  }

  private <T> T whileRequesting(ActiveMQDestination destination, Callable<T> request)
      throws Exception {
    ActiveMQDestination outer = requested.get();
    requested.set(destination);
    try {
      return request.call();
    } finally {
      requested.set(outer);
    }
  }
}
