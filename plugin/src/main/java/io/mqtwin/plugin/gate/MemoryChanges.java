package io.mqtwin.plugin.gate;

import io.mqtwin.plugin.intercept.SynchronousSends;
import io.mqtwin.plugin.mirror.MirroredState;
import io.mqtwin.plugin.mirror.RetainedMessages;
import org.apache.activemq.broker.Broker;
import org.apache.activemq.broker.BrokerFilter;
import org.apache.activemq.broker.ConnectionContext;
import org.apache.activemq.broker.ProducerBrokerExchange;
import org.apache.activemq.broker.region.Subscription;
import org.apache.activemq.command.ConsumerInfo;
import org.apache.activemq.command.Message;
import org.apache.activemq.command.RemoveSubscriptionInfo;

/**
 * Records what a client's request has changed in the broker's memory, before the client is
 * answered: wildcard durable subscriptions, cached selectors and retained messages.
 */
public final class MemoryChanges extends BrokerFilter {
  private final MirroredState mirrors;
  private final ClientThrottle throttle;
  private final SynchronousSends synchronousSends;

  public MemoryChanges(
      Broker next,
      MirroredState mirrors,
      ClientThrottle throttle,
      SynchronousSends synchronousSends) {
    super(next);
    this.synchronousSends = synchronousSends;
    this.mirrors = mirrors;
    this.throttle = throttle;
  }

  @Override
  public Subscription addConsumer(ConnectionContext context, ConsumerInfo info) throws Exception {
    Subscription added = super.addConsumer(context, info);
    throttle.recordOrHold(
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
    throttle.recordOrHold(
        context, () -> mirrors.subscriptionChanged(info.getClientId(), info.getSubscriptionName()));
  }

  /**
   * Records a retained message at once only if it is persistent and its sender waits for an answer.
   * {@link MirroredState#compare} records the others within about a second.
   */
  @Override
  public void send(ProducerBrokerExchange exchange, Message message) throws Exception {
    boolean mustRecord =
        message.isPersistent()
            && message.isResponseRequired()
            && RetainedMessages.isToBeRetained(message);
    super.send(exchange, message);
    if (mustRecord) {
      throttle.recordOrHold(
          exchange.getConnectionContext(),
          () -> {
            mirrors.retainedChanged(message.getDestination());
            synchronousSends.awaitIfSynchronous(
                exchange.getConnectionContext(), message.getDestination());
          });
    }
  }
}
