package io.mqtwin.plugin.merge;

import io.mqtwin.plugin.format.Refusal;
import io.mqtwin.plugin.gate.Gate;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.activemq.broker.Broker;
import org.apache.activemq.broker.ConnectionContext;
import org.apache.activemq.broker.ProducerBrokerExchange;
import org.apache.activemq.broker.region.BaseDestination;
import org.apache.activemq.broker.region.Destination;
import org.apache.activemq.broker.region.DestinationFilter;
import org.apache.activemq.command.ActiveMQDestination;
import org.apache.activemq.command.ConnectionId;
import org.apache.activemq.command.LocalTransactionId;
import org.apache.activemq.command.Message;
import org.apache.activemq.command.ProducerInfo;
import org.apache.activemq.command.TransactionId;
import org.apache.activemq.security.SecurityContext;
import org.apache.activemq.state.ProducerState;
import org.apache.activemq.util.IdGenerator;

/**
 * A local transaction that the plugin itself runs on the serving broker, for a merge or a restore.
 * It is recorded and replicated like a client's transaction.
 */
final class PluginTransaction {
  private static final IdGenerator IDS = new IdGenerator();

  /** The body of the transaction. */
  interface Work {
    void run(PluginTransaction transaction) throws Exception;
  }

  final TransactionId id = new LocalTransactionId(new ConnectionId(IDS.generateId()), 1);
  private final Broker broker;
  private final ConnectionContext context = new ConnectionContext();
  private final ProducerBrokerExchange exchange = new ProducerBrokerExchange();

  private PluginTransaction(Broker broker) {
    this.broker = broker;
    context.setBroker(broker);
    context.setSecurityContext(SecurityContext.BROKER_SECURITY_CONTEXT);
    context.setProducerFlowControl(false);
    context.getStopping().set(true); // so that a send to a full store fails, not waits
    context.setTransactions(new ConcurrentHashMap<>());
    exchange.setConnectionContext(context);
    exchange.setProducerState(new ProducerState(new ProducerInfo()));
    exchange.setMutable(true);
  }

  /** Runs the work and commits it, or rolls it back if it throws. Refuses on a closed site. */
  static void run(Gate gate, Work work) throws Exception {
    if (!gate.isServing()) {
      throw new Refusal("this site is closed to clients");
    }
    PluginTransaction transaction = new PluginTransaction(gate.getBrokerService().getBroker());
    transaction.broker.beginTransaction(transaction.context, transaction.id);
    try {
      work.run(transaction);
    } catch (Exception failure) {
      transaction.broker.rollbackTransaction(transaction.context, transaction.id);
      throw failure;
    }
    transaction.broker.commitTransaction(transaction.context, transaction.id, true);
  }

  /** The queue or topic itself, below any routing. It is created if it does not exist. */
  BaseDestination physical(ActiveMQDestination destination) throws Exception {
    Destination found = broker.addDestination(context, destination, false);
    return found instanceof DestinationFilter
        ? ((DestinationFilter) found).getAdaptor(BaseDestination.class)
        : (BaseDestination) found;
  }

  /**
   * Sends straight to that destination, bypassing plugins, the scheduler and virtual destinations,
   * which have acted on the message once already.
   */
  void send(ActiveMQDestination destination, Message message) throws Exception {
    BaseDestination target = physical(destination);
    message.setTransactionId(id);
    message.setResponseRequired(false);
    context.setTransaction(context.getTransactions().get(id));
    try {
      target.send(exchange, message);
    } finally {
      context.setTransaction(null);
    }
  }

  /**
   * Sends the message to another destination the way the broker moves a dead letter: the original
   * destination is kept in a header, and the message no longer expires.
   */
  void divert(ActiveMQDestination destination, Message message) throws Exception {
    if (message.getExpiration() != 0) {
      message.setProperty("originalExpiration", message.getExpiration());
      message.setExpiration(0);
    }
    message.setOriginalDestination(message.getDestination());
    message.setDestination(destination);
    send(destination, message);
  }
}
