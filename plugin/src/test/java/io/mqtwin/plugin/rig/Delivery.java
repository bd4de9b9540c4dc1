package io.mqtwin.plugin.rig;

import java.util.ArrayList;
import java.util.List;
import org.apache.activemq.command.Message;
import org.apache.activemq.command.MessageId;
import org.apache.activemq.store.MessageRecoveryListener;
import org.apache.activemq.store.MessageStore;
import org.apache.activemq.store.TopicMessageStore;

/** Collects the keys of the messages that a store hands to the broker. */
public final class Delivery implements MessageRecoveryListener {
  private final List<String> keys = new ArrayList<>();

  private Delivery() {}

  public static List<String> next(MessageStore queue, int limit) throws Exception {
    Delivery delivery = new Delivery();
    queue.recoverNextMessages(limit, delivery);
    return delivery.keys;
  }

  /** Everything that the subscription is offered from its start. */
  public static List<String> all(TopicMessageStore topic, String subscription) throws Exception {
    String[] name = subscription.split(":");
    Delivery delivery = new Delivery();
    topic.resetBatching(name[0], name[1]);
    topic.recoverNextMessages(name[0], name[1], 1000, delivery);
    return delivery.keys;
  }

  @Override
  public boolean recoverMessage(Message message) {
    return keys.add(message.getMessageId().toProducerKey());
  }

  @Override
  public boolean recoverMessageReference(MessageId id) {
    throw new UnsupportedOperationException();
  }

  @Override
  public boolean hasSpace() {
    return true;
  }

  @Override
  public boolean isDuplicate(MessageId id) {
    return false;
  }
}
