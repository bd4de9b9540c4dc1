package io.mqtwin.plugin.mirror;

import io.mqtwin.plugin.format.Destinations;
import io.mqtwin.plugin.format.OpenWire;
import io.mqtwin.plugin.format.Scope;
import io.mqtwin.plugin.internals.BrokerInternals;
import io.mqtwin.plugin.internals.LoadedDestinations;
import io.mqtwin.plugin.site.Site;
import java.io.IOException;
import java.util.HashMap;
import java.util.Map;
import org.apache.activemq.broker.region.Topic;
import org.apache.activemq.broker.region.policy.RetainedMessageSubscriptionRecoveryPolicy;
import org.apache.activemq.command.ActiveMQDestination;
import org.apache.activemq.command.Message;

/**
 * Replicates each topic's retained message, which MQTT clients set and ActiveMQ keeps only in
 * memory.
 */
public final class RetainedMessages extends MemoryMirror<Message> {
  private final LoadedDestinations loaded;

  RetainedMessages(Site site, LoadedDestinations loaded) {
    super(site, Destinations.RETAINED);
    this.loaded = loaded;
  }

  /** Call before the send, because the topic removes the retain property from the message. */
  public static boolean isToBeRetained(Message message) {
    try {
      return message.getDestination().isTopic()
          && message.getProperty(RetainedMessageSubscriptionRecoveryPolicy.RETAIN_PROPERTY) != null;
    } catch (IOException | RuntimeException damaged) {
      return false; // the topic handles unreadable properties itself
    }
  }

  /** Call after the send of a message for which {@link #isToBeRetained} was true. */
  void changed(ActiveMQDestination topic, Scope scope) throws IOException {
    String name = Destinations.nameOf(topic);
    if (scope.covers(name)) {
      updateRecord(name, () -> retainedBy((Topic) loaded.find(topic)));
    }
  }

  @Override
  Map<String, Message> current(Scope scope) {
    Map<String, Message> all = new HashMap<>();
    for (Topic topic : loaded.topics()) {
      Message retained = retainedBy(topic);
      String name = Destinations.nameOf(topic.getActiveMQDestination());
      if (retained != null && scope.covers(name)) {
        all.put(name, retained);
      }
    }
    return all;
  }

  @Override
  byte[] encode(Message retained) throws IOException {
    return OpenWire.marshal(retained.copy());
  }

  /**
   * Creates the topic if it is missing, because at any unsubscribe KahaDB forgets every topic that
   * has no durable subscription.
   */
  @Override
  void restore(String name, byte[] content) throws Exception {
    Topic topic = (Topic) loaded.create(Destinations.parse(name));
    if (policyOf(topic) != null) {
      Message message = OpenWire.unmarshal(content, Message.class);
      message.setRegionDestination(topic);
      BrokerInternals.retain(policyOf(topic), message);
    }
  }

  private static Message retainedBy(Topic topic) {
    return policyOf(topic) == null ? null : BrokerInternals.retainedBy(policyOf(topic));
  }

  private static RetainedMessageSubscriptionRecoveryPolicy policyOf(Topic topic) {
    Object policy = topic == null ? null : topic.getSubscriptionRecoveryPolicy();
    return policy instanceof RetainedMessageSubscriptionRecoveryPolicy
        ? (RetainedMessageSubscriptionRecoveryPolicy) policy
        : null;
  }
}
