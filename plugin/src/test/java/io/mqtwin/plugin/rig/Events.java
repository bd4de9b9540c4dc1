package io.mqtwin.plugin.rig;

import io.mqtwin.plugin.format.Destinations;
import io.mqtwin.plugin.format.Event;
import io.mqtwin.plugin.format.OpenWire;
import io.mqtwin.plugin.store.Store;
import java.io.IOException;
import java.util.Random;
import org.apache.activemq.command.ActiveMQBytesMessage;
import org.apache.activemq.command.MessageId;
import org.apache.activemq.command.SubscriptionInfo;
import org.apache.activemq.util.ByteSequence;

/** Makes the events that a broker's writes would become. Messages are named by a number. */
public final class Events {
  public static final int DEFAULT_PRIORITY = 4;

  private Events() {}

  public static String key(int number) {
    return "ID:test-1:1:1:" + number;
  }

  public static Event add(String destination, int number) throws IOException {
    return add(destination, number, 16);
  }

  public static Event add(String destination, int number, int contentBytes) throws IOException {
    return message(Event.Kind.ADD, destination, key(number), contentBytes, DEFAULT_PRIORITY);
  }

  /** An add to a destination that has {@code prioritizedMessages} set. */
  public static Event prioritized(String destination, int number, int priority) throws IOException {
    Event add = message(Event.Kind.ADD, destination, key(number), 16, priority);
    add.prioritized = true;
    return add;
  }

  public static Event update(String destination, String key, int contentBytes) throws IOException {
    return message(Event.Kind.UPDATE, destination, key, contentBytes, DEFAULT_PRIORITY);
  }

  /** An update that keeps a stored message's priority, as the broker's updates do. */
  public static Event update(Event stored, int contentBytes) throws IOException {
    Event update =
        message(Event.Kind.UPDATE, stored.destination, stored.key, contentBytes, stored.priority);
    update.prioritized = stored.prioritized;
    return update;
  }

  public static Event remove(String queue, int number) {
    return remove(queue, key(number), "");
  }

  /** {@code subscription} is empty in a queue. */
  public static Event remove(String destination, String key, String subscription) {
    Event remove = new Event(Event.Kind.REMOVE, destination, key);
    remove.subscription = subscription;
    return remove;
  }

  public static Event create(String destination) {
    return new Event(Event.Kind.CREATE, destination, "");
  }

  public static Event delete(String destination) {
    return new Event(Event.Kind.DELETE, destination, "");
  }

  /** {@code subscription} is a client id, a colon and a name. */
  public static Event subscribe(String topic, String subscription) throws IOException {
    String[] parts = subscription.split(":");
    SubscriptionInfo info = new SubscriptionInfo(parts[0], parts[1]);
    info.setDestination(Destinations.parse(topic));
    Event subscribe = new Event(Event.Kind.SUBSCRIBE, topic, "").with(OpenWire.marshal(info));
    subscribe.subscription = subscription;
    return subscribe;
  }

  public static Event unsubscribe(String topic, String subscription) {
    Event unsubscribe = new Event(Event.Kind.UNSUBSCRIBE, topic, "");
    unsubscribe.subscription = subscription;
    return unsubscribe;
  }

  /** True for an add or a remove. A store makes every other change outside a transaction. */
  public static boolean isTransactional(Event event) {
    return event.kind == Event.Kind.ADD || event.kind == Event.Kind.REMOVE;
  }

  /** Writes straight to a store. Neighbouring adds and removes share one transaction. */
  public static void write(Store store, Event... events) throws IOException {
    Store.Batch batch = null;
    for (Event event : events) {
      if (isTransactional(event)) {
        batch = batch == null ? store.begin() : batch;
        if (event.kind == Event.Kind.ADD) {
          batch.add(event, null);
        } else {
          batch.remove(event);
        }
      } else {
        commit(batch);
        batch = null;
        store.change(event);
      }
    }
    commit(batch);
  }

  public static Event copy(Event event) {
    return event.with(event.body);
  }

  private static void commit(Store.Batch batch) throws IOException {
    if (batch != null) {
      batch.commit();
    }
  }

  private static Event message(
      Event.Kind kind, String destination, String key, int contentBytes, int priority)
      throws IOException {
    byte[] content = new byte[contentBytes];
    new Random(key.hashCode()).nextBytes(content);
    ActiveMQBytesMessage message = new ActiveMQBytesMessage();
    message.setMessageId(new MessageId(key));
    message.setDestination(Destinations.parse(destination));
    message.setPersistent(true);
    message.setPriority((byte) priority);
    message.setContent(new ByteSequence(content));
    return new Event(kind, destination, key).describing(message).with(OpenWire.marshal(message));
  }
}
