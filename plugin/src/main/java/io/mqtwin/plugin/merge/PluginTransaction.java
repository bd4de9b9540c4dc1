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

/** A transaction of the plugin's on the open broker. It replicates like a client's. */
final class PluginTransaction {
  private static final IdGenerator IDS = new IdGenerator();

  /** What is done in it. */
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
    context.getStopping().set(true); // so that a full store fails it, and does not hold it
    context.setTransactions(new ConcurrentHashMap<>());
    exchange.setConnectionContext(context);
    exchange.setProducerState(new ProducerState(new ProducerInfo()));
    exchange.setMutable(true);
  }

  /** Commits the work, or none of it. */
  static void run(Gate gate, Work work) throws Exception {
    if (!gate.isServing()) {
      throw new Refusal("this site is closed to clients");
    }
    PluginTransaction own = new PluginTransaction(gate.getBrokerService().getBroker());
    own.broker.beginTransaction(own.context, own.id);
    try {
      work.run(own);
    } catch (Exception failure) {
      own.broker.rollbackTransaction(own.context, own.id);
      throw failure;
    }
    own.broker.commitTransaction(own.context, own.id, true);
  }

  /** The destination itself, below any routing. It is made if need be. */
  BaseDestination physical(ActiveMQDestination destination) throws Exception {
    Destination found = broker.addDestination(context, destination, false);
    return found instanceof DestinationFilter
        ? ((DestinationFilter) found).getAdaptor(BaseDestination.class)
        : (BaseDestination) found;
  }

  /** To that one destination: no plugin, schedule or virtual destination acts on it again. */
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

  /** As the broker makes a dead letter: with its old destination, and no expiry. */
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
