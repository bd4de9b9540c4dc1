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
 * Replicates durable subscriptions to wildcard topics. ActiveMQ stores such a subscription with
 * each topic that it matches, so one that matches no topic yet exists only in memory.
 */
final class WildcardSubscriptions extends MemoryMirror<List<Object>> {
  private final LoadedDestinations loaded;

  WildcardSubscriptions(Site site, LoadedDestinations loaded) {
    super(site, Destinations.WILDCARDS);
    this.loaded = loaded;
  }

  /** Call after a client has created, changed or removed a durable subscription. */
  void changed(String clientId, String name) throws IOException {
    updateRecord(
        DestinationWrites.subscription(clientId, name),
        () -> definitionOf(topics().lookupSubscription(name, clientId)));
  }

  @Override
  Map<String, List<Object>> current(Scope scope) {
    Map<String, List<Object>> all = new HashMap<>();
    topics()
        .getDurableSubscriptions()
        .forEach(
            (key, subscription) -> {
              List<Object> definition = definitionOf(subscription);
              if (definition != null) {
                all.put(
                    DestinationWrites.subscription(key.getClientId(), key.getSubscriptionName()),
                    definition);
              }
            });
    return all;
  }

  /**
   * A subscription's client id, name, destination, selector and noLocal flag; null unless its
   * destination is a wildcard. The result is a list because SubscriptionInfo's {@code equals}
   * compares only the name.
   */
  private static List<Object> definitionOf(DurableTopicSubscription subscription) {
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
  byte[] encode(List<Object> definition) throws IOException {
    SubscriptionInfo info =
        new SubscriptionInfo((String) definition.get(0), (String) definition.get(1));
    info.setSubscribedDestination((ActiveMQDestination) definition.get(2));
    info.setSelector((String) definition.get(3));
    info.setNoLocal((Boolean) definition.get(4));
    return OpenWire.marshal(info);
  }

  /**
   * Recreates the subscription by adding and removing a consumer. That consumer has no user's
   * rights, so a broker with authorization cannot attach it to a topic that its owner was denied.
   */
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
