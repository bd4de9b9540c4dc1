package io.mqtwin.plugin;

import java.util.List;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.activemq.broker.Broker;
import org.apache.activemq.broker.BrokerService;
import org.apache.activemq.broker.ConnectionContext;
import org.apache.activemq.broker.ProducerBrokerExchange;
import org.apache.activemq.command.ActiveMQDestination;
import org.apache.activemq.command.ConnectionId;
import org.apache.activemq.command.LocalTransactionId;
import org.apache.activemq.command.Message;
import org.apache.activemq.command.ProducerInfo;
import org.apache.activemq.command.TransactionId;
import org.apache.activemq.security.SecurityContext;
import org.apache.activemq.state.ProducerState;
import org.apache.activemq.util.IdGenerator;

/** Sends messages out of the history to a queue. They go through the broker, and so replicate. */
final class Restorer {
  private static final IdGenerator IDS = new IdGenerator();

  private final Site site;
  private final Gate gate;

  Restorer(Site site, Gate gate) {
    this.site = site;
    this.gate = gate;
  }

  /** One transaction. A message that the queue holds is skipped, so a request can be repeated. */
  void restore(String queue, List<byte[]> stored) throws Exception {
    if (!gate.isServing()) {
      throw new Refusal("this site is closed to clients");
    }
    ActiveMQDestination target = Destinations.parse(Destinations.QUEUE + queue);
    if (target.isComposite() || target.isPattern() || target.getOptions() != null) {
      throw new Refusal("'" + queue + "' is not the name of one queue");
    }
    BrokerService service = gate.getBrokerService();
    Broker broker = service.getBroker();
    ProducerBrokerExchange exchange = exchange(broker);
    ConnectionContext context = exchange.getConnectionContext();
    TransactionId transaction = new LocalTransactionId(new ConnectionId(IDS.generateId()), 1);
    broker.addDestination(context, target, false);
    broker.beginTransaction(context, transaction);
    try {
      for (byte[] bytes : stored) {
        Message message = OpenWire.unmarshal(bytes, Message.class);
        String key = message.getMessageId().toProducerKey();
        if (site.store.find(Destinations.nameOf(target), key) == null) {
          broker.send(exchange, redirected(message, target, transaction));
        }
      }
    } catch (Exception failure) {
      broker.rollbackTransaction(context, transaction);
      throw failure;
    }
    broker.commitTransaction(context, transaction, true);
  }

  /** As the broker makes a dead letter: with its old destination, and no expiry. */
  private static Message redirected(Message message, ActiveMQDestination to, TransactionId id)
      throws Exception {
    if (message.getExpiration() != 0) {
      message.setProperty("originalExpiration", message.getExpiration());
      message.setExpiration(0);
    }
    message.setOriginalDestination(message.getDestination());
    message.setDestination(to);
    message.setTransactionId(id);
    message.setResponseRequired(false);
    return message;
  }

  private static ProducerBrokerExchange exchange(Broker broker) {
    ConnectionContext context = new ConnectionContext();
    context.setBroker(broker);
    context.setSecurityContext(SecurityContext.BROKER_SECURITY_CONTEXT);
    context.setProducerFlowControl(false);
    context.setTransactions(new ConcurrentHashMap<>());
    ProducerBrokerExchange exchange = new ProducerBrokerExchange();
    exchange.setConnectionContext(context);
    exchange.setProducerState(new ProducerState(new ProducerInfo()));
    exchange.setMutable(true);
    return exchange;
  }
}
