package io.mqtwin.plugin.jdbc;

import io.mqtwin.plugin.format.Event;
import io.mqtwin.plugin.format.OpenWire;
import io.mqtwin.plugin.store.Store;
import java.io.IOException;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.ToLongFunction;
import org.apache.activemq.broker.ConnectionContext;
import org.apache.activemq.command.ActiveMQTopic;
import org.apache.activemq.command.Message;
import org.apache.activemq.command.MessageAck;
import org.apache.activemq.command.MessageId;
import org.apache.activemq.command.SubscriptionInfo;
import org.apache.activemq.store.MessageRecoveryListener;
import org.apache.activemq.store.MessageStoreSubscriptionStatistics;
import org.apache.activemq.store.TopicMessageStore;
import org.apache.activemq.util.SubscriptionKey;

/** How the broker reads a topic of a {@link JdbcStore}, and each of its durable subscriptions. */
final class TopicReader extends QueueReader implements TopicMessageStore {
  private final Map<String, Cursor> cursors = new ConcurrentHashMap<>();

  TopicReader(JdbcStore store, JdbcReaders readers, ActiveMQTopic topic) {
    super(store, readers, topic);
  }

  private static String nameOf(String clientId, String subscription) {
    return clientId + ":" + subscription;
  }

  @Override
  public void start() {
    readers.setPrioritized(name, isPrioritizedMessages());
  }

  @Override
  public void setPrioritizedMessages(boolean prioritized) {
    super.setPrioritizedMessages(prioritized);
    readers.setPrioritized(name, prioritized);
  }

  @Override
  public SubscriptionInfo[] getAllSubscriptions() throws IOException {
    List<SubscriptionInfo> all = new ArrayList<>();
    for (Event subscribe : store.subscriptions(name)) {
      all.add(OpenWire.unmarshal(subscribe.body, SubscriptionInfo.class));
    }
    return all.toArray(new SubscriptionInfo[0]);
  }

  @Override
  public SubscriptionInfo lookupSubscription(String clientId, String subscription)
      throws IOException {
    Subscription found = store.locked(open -> find(clientId, subscription));
    return found == null ? null : found.info();
  }

  private Subscription find(String clientId, String subscription) {
    StoredDestination topic = store.stored(name);
    return topic == null ? null : topic.subscriptions.get(nameOf(clientId, subscription));
  }

  @Override
  public int getMessageCount(String clientId, String subscription) throws IOException {
    return (int) measure(clientId, subscription, found -> found.count);
  }

  @Override
  public long getMessageSize(String clientId, String subscription) throws IOException {
    return measure(clientId, subscription, found -> found.bytes);
  }

  private long measure(String clientId, String subscription, ToLongFunction<Subscription> measure)
      throws IOException {
    return store.locked(
        open -> {
          Subscription found = find(clientId, subscription);
          return found == null ? 0 : measure.applyAsLong(found);
        });
  }

  @Override
  public MessageStoreSubscriptionStatistics getMessageStoreSubStatistics() {
    return new MessageStoreSubscriptionStatistics(false);
  }

  @Override
  public void recoverSubscription(
      String clientId, String subscription, MessageRecoveryListener listener) throws Exception {
    newCursor(nameOf(clientId, subscription))
        .walk(
            Integer.MAX_VALUE,
            message -> {
              listener.recoverMessage(message);
              return true;
            });
  }

  @Override
  public void recoverNextMessages(
      String clientId, String subscription, int limit, MessageRecoveryListener listener)
      throws Exception {
    int[] taken = {0};
    cursors
        .computeIfAbsent(nameOf(clientId, subscription), this::newCursor)
        .resume(
            limit,
            message -> {
              taken[0] += listener.recoverMessage(message) ? 1 : 0;
              return taken[0] < limit && listener.hasSpace();
            });
  }

  @Override
  public void resetBatching(String clientId, String subscription) {
    cursors.remove(nameOf(clientId, subscription));
  }

  @Override
  public Map<SubscriptionKey, List<Message>> recoverExpired(
      Set<SubscriptionKey> subscriptions, int limit, MessageRecoveryListener listener)
      throws Exception {
    Map<SubscriptionKey, List<Message>> expired = new HashMap<>();
    int[] seen = {0};
    Cursor.Taker taker =
        message -> {
          if (message.isExpired() && addToHolders(message, subscriptions, expired)) {
            listener.recoverMessage(message);
          }
          return ++seen[0] < limit && listener.hasSpace();
        };
    if (limit > 0 && listener.hasSpace()) {
      newCursor("").walk(limit, taker);
    }
    return expired;
  }

  /** Returns true if one of the subscriptions holds the message. */
  private boolean addToHolders(
      Message message, Set<SubscriptionKey> keys, Map<SubscriptionKey, List<Message>> held)
      throws IOException {
    Store.Pending stored = store.find(name, message.getMessageId().toProducerKey());
    boolean isHeld = false;
    for (SubscriptionKey key : stored == null ? Set.<SubscriptionKey>of() : keys) {
      if (stored.holders.contains(nameOf(key.getClientId(), key.getSubscriptionName()))) {
        held.computeIfAbsent(key, unused -> new ArrayList<>()).add(message);
        isHeld = true;
      }
    }
    return isHeld;
  }

  @Override
  public void acknowledge(
      ConnectionContext context, String clientId, String name, MessageId id, MessageAck ack) {
    throw onlyReads();
  }

  @Override
  public void addSubscription(SubscriptionInfo info, boolean retroactive) {
    throw onlyReads();
  }

  @Override
  public void deleteSubscription(String clientId, String subscription) {
    throw onlyReads();
  }
}
