package io.mqtwin.plugin.bridge;

import io.mqtwin.plugin.format.Destinations;
import io.mqtwin.plugin.intercept.BlockingFlowControl;
import io.mqtwin.plugin.site.Site;
import java.io.IOException;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.activemq.broker.Broker;
import org.apache.activemq.broker.BrokerFilter;
import org.apache.activemq.broker.ConnectionContext;
import org.apache.activemq.broker.ProducerBrokerExchange;
import org.apache.activemq.command.LocalTransactionId;
import org.apache.activemq.command.Message;
import org.apache.activemq.command.TransactionId;
import org.apache.activemq.state.ProducerState;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * The receiving end of an exact bridge. It drops a persistent message that has crossed before, and
 * answers it like any other.
 *
 * <p>Each message is stored in a transaction, together with its note. So a failover keeps the note
 * only with all the copies that routing has made of the message.
 */
public final class BridgeRepeats extends BrokerFilter {
  private static final Logger LOG = LoggerFactory.getLogger(BridgeRepeats.class);

  private final Site site;
  private final BridgeNotes notes;

  /** Counts down, as a connection's own transactions count up from 1. */
  private final AtomicLong lastTransaction = new AtomicLong();

  public BridgeRepeats(Broker next, Site site, BridgeNotes notes) {
    super(next);
    this.site = site;
    this.notes = notes;
  }

  @Override
  public void send(ProducerBrokerExchange exchange, Message message) throws Exception {
    if (!hasCrossedAnExactBridge(exchange, message)) {
      super.send(exchange, message);
      return;
    }
    ConnectionContext context = exchange.getConnectionContext();
    String destination = Destinations.nameOf(message.getDestination());
    // A bridge's client id is made of the brokers' names, so it is the same after a failover.
    String route = context.getClientId() + " " + destination;
    try (BridgeNotes.Claim claim = notes.claim(route, crossingOf(destination, message))) {
      if (claim.isRepeat) {
        LOG.debug(
            "mqtwin: dropping {}, which has crossed {} before", message.getMessageId(), route);
        return;
      }
      TransactionId id =
          new LocalTransactionId(context.getConnectionId(), lastTransaction.decrementAndGet());
      super.beginTransaction(context, id);
      try {
        message.setTransactionId(id);
        super.send(BlockingFlowControl.of(exchange, message), message);
        claim.addTo(id);
      } catch (Exception failure) {
        super.rollbackTransaction(context, id);
        throw failure;
      }
      super.commitTransaction(context, id, true);
    }
  }

  /** What the broker sends by itself, such as a dead letter, has a producer with no id. */
  private boolean hasCrossedAnExactBridge(ProducerBrokerExchange exchange, Message message)
      throws IOException {
    ProducerState producer = exchange.getProducerState();
    return message.getBrokerPath() != null
        && site.recorder().rules().hasExactBridges
        && message.isPersistent()
        && !message.isInTransaction()
        && !message.getDestination().isTemporary()
        && exchange.getConnectionContext().getConnection() != null
        && producer != null
        && producer.getInfo().getProducerId() != null;
  }

  /**
   * Names one crossing of a message. One that goes back and comes again is no repeat: it has more
   * hops, and entered the sending broker at another time. The ids in its path are of no use, as
   * each start of a broker has a new one.
   */
  private static String crossingOf(String destination, Message message) {
    return String.join(
        " ",
        message.getMessageId().toProducerKey(),
        Integer.toString(message.getBrokerPath().length),
        Long.toString(message.getBrokerInTime()),
        destination);
  }
}
