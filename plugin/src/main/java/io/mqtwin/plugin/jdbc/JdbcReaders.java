package io.mqtwin.plugin.jdbc;

import io.mqtwin.plugin.format.Destinations;
import io.mqtwin.plugin.store.Readers;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.stream.Collectors;
import org.apache.activemq.command.ActiveMQDestination;
import org.apache.activemq.command.ActiveMQQueue;
import org.apache.activemq.command.ActiveMQTopic;
import org.apache.activemq.command.MessageAck;
import org.apache.activemq.store.MessageStore;
import org.apache.activemq.store.TopicMessageStore;

/** Makes the broker's readers of a {@link JdbcStore}, and keeps what they share with it. */
final class JdbcReaders implements Readers {
  private static final Hidden NOTHING = new Hidden();

  private final JdbcStore store;

  /** By destination and subscription. It is filled before any destination is loaded. */
  private final Map<List<String>, Hidden> hidden = new ConcurrentHashMap<>();

  private final Set<String> prioritizedTopics = new HashSet<>();
  private Map<String, Boolean> newPolicies = new HashMap<>();

  JdbcReaders(JdbcStore store) {
    this.store = store;
  }

  @Override
  public Set<ActiveMQDestination> destinations() {
    return store.destinations().stream().map(Destinations::parse).collect(Collectors.toSet());
  }

  @Override
  public MessageStore queue(ActiveMQQueue queue) {
    return new QueueReader(store, this, queue);
  }

  @Override
  public TopicMessageStore topic(ActiveMQTopic topic) {
    return new TopicReader(store, this, topic);
  }

  Hidden hiddenBy(MessageAck ack) {
    String destination = Destinations.nameOf(ack.getDestination());
    String subscription = ack.getConsumerId().getConnectionId();
    return hidden.computeIfAbsent(List.of(destination, subscription), unused -> new Hidden());
  }

  Hidden hiddenIn(String destination, String subscription) {
    return hidden.getOrDefault(List.of(destination, subscription), NOTHING);
  }

  synchronized void setPrioritized(String topic, boolean isPrioritized) {
    newPolicies.put(topic, isPrioritized);
    if (isPrioritized) {
      prioritizedTopics.add(topic);
    } else {
      prioritizedTopics.remove(topic);
    }
  }

  synchronized boolean isPrioritized(String topic) {
    return prioritizedTopics.contains(topic);
  }

  /** For each topic that was loaded or changed since the last call, whether it is prioritized. */
  synchronized Map<String, Boolean> takeNewPolicies() {
    Map<String, Boolean> taken = newPolicies;
    newPolicies = new HashMap<>();
    return taken;
  }
}
