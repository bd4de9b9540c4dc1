package io.mqtwin.plugin.mirror;

import io.mqtwin.plugin.format.Destinations;
import io.mqtwin.plugin.format.OpenWire;
import io.mqtwin.plugin.format.Scope;
import io.mqtwin.plugin.intercept.DestinationWrites;
import io.mqtwin.plugin.internals.LoadedDestinations;
import io.mqtwin.plugin.site.Site;
import java.io.IOException;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.activemq.broker.ConnectionContext;
import org.apache.activemq.broker.region.DurableTopicSubscription;
import org.apache.activemq.broker.region.TopicRegion;
import org.apache.activemq.command.ActiveMQDestination;
import org.apache.activemq.command.ConsumerInfo;
import org.apache.activemq.command.SubscriptionInfo;

/**
 * Durable subscriptions to a wildcard. ActiveMQ stores one with each topic that it matches, and so
 * not at all while it matches none.
 */
final class WildcardSubscriptions extends MemoryMirror<List<Object>> {
  private final LoadedDestinations loaded;

  WildcardSubscriptions(Site site, LoadedDestinations loaded) {
    super(site, Destinations.WILDCARDS);
    this.loaded = loaded;
  }

  /** Call after a client has made, changed or ended a durable subscription. */
  void changed(String clientId, String name) throws IOException {
    note(
        DestinationWrites.subscription(clientId, name),
        () -> termsOf(topics().lookupSubscription(name, clientId)));
  }

  @Override
  Map<String, List<Object>> current(Scope scope) {
    Map<String, List<Object>> all = new HashMap<>();
    topics()
        .getDurableSubscriptions()
        .forEach(
            (key, subscription) -> {
              List<Object> terms = termsOf(subscription);
              if (terms != null) {
                all.put(
                    DestinationWrites.subscription(key.getClientId(), key.getSubscriptionName()),
                    terms);
              }
            });
    return all;
  }

  /** Null unless it is to a wildcard. A SubscriptionInfo would be equal by its name alone. */
  private static List<Object> termsOf(DurableTopicSubscription subscription) {
    ConsumerInfo info = subscription == null ? null : subscription.getConsumerInfo();
    if (info == null || !info.getDestination().isPattern()) {
      return null;
    }
    return Arrays.asList(
        subscription.getSubscriptionKey().getClientId(),
        info.getSubscriptionName(),
        info.getDestination(),
        info.getSelector(),
        info.isNoLocal());
  }

  @Override
  byte[] encode(List<Object> terms) throws IOException {
    SubscriptionInfo info = new SubscriptionInfo((String) terms.get(0), (String) terms.get(1));
    info.setSubscribedDestination((ActiveMQDestination) terms.get(2));
    info.setSelector((String) terms.get(3));
    info.setNoLocal((Boolean) terms.get(4));
    return OpenWire.marshal(info);
  }

  /** With no user's rights, so a broker that authorizes gives it no topic that was denied to it. */
  @Override
  void restore(String name, byte[] content) throws Exception {
    SubscriptionInfo stored = OpenWire.unmarshal(content, SubscriptionInfo.class);
    if (topics().lookupSubscription(stored.getSubscriptionName(), stored.getClientId()) != null) {
      return;
    }
    ConsumerInfo absent = topics().createInactiveConsumerInfo(stored);
    ConnectionContext context = new ConnectionContext();
    context.setBroker(loaded.region().getRoot());
    context.setClientId(stored.getClientId());
    context.setConnectionId(absent.getConsumerId().getParentId().getParentId());
    topics().addConsumer(context, absent);
    topics().removeConsumer(context, absent);
  }

  private TopicRegion topics() {
    return (TopicRegion) loaded.region().getTopicRegion();
  }
}
