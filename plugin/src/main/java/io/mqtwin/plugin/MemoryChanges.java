package io.mqtwin.plugin;

import org.apache.activemq.broker.Broker;
import org.apache.activemq.broker.BrokerFilter;
import org.apache.activemq.broker.ConnectionContext;
import org.apache.activemq.broker.ProducerBrokerExchange;
import org.apache.activemq.broker.region.Subscription;
import org.apache.activemq.command.ConsumerInfo;
import org.apache.activemq.command.Message;
import org.apache.activemq.command.RemoveSubscriptionInfo;

/** Records what a client's request has changed in the broker's memory, before it is answered. */
final class MemoryChanges extends BrokerFilter {
  private final Mirrors mirrors;
  private final Valve valve;
  private final Synchrony synchrony;

  MemoryChanges(Broker next, Mirrors mirrors, Valve valve, Synchrony synchrony) {
    super(next);
    this.synchrony = synchrony;
    this.mirrors = mirrors;
    this.valve = valve;
  }

  @Override
  public Subscription addConsumer(ConnectionContext context, ConsumerInfo info) throws Exception {
    Subscription added = super.addConsumer(context, info);
    valve.record(
        context,
        () -> {
          if (info.isDurable()) {
            mirrors.subscriptionChanged(context.getClientId(), info.getSubscriptionName());
          }
          mirrors.consumersChanged(info.getDestination());
        });
    return added;
  }

  @Override
  public void removeSubscription(ConnectionContext context, RemoveSubscriptionInfo info)
      throws Exception {
    super.removeSubscription(context, info);
    valve.record(
        context, () -> mirrors.subscriptionChanged(info.getClientId(), info.getSubscriptionName()));
  }

  /**
   * A retained message whose sender waits for no confirmation is noted with the next comparison.
   */
  @Override
  public void send(ProducerBrokerExchange exchange, Message message) throws Exception {
    boolean isOwed =
        message.isPersistent()
            && message.isResponseRequired()
            && RetainedMessages.isToBeRetained(message);
    super.send(exchange, message);
    if (isOwed) {
      valve.record(
          exchange.getConnectionContext(),
          () -> {
            mirrors.retainedChanged(message.getDestination());
            synchrony.awaitIfCovered(exchange.getConnectionContext(), message.getDestination());
          });
    }
  }
}
