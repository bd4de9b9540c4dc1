package io.mqtwin.plugin.intercept;

import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.activemq.broker.ConnectionContext;
import org.apache.activemq.command.Message;
import org.apache.activemq.command.MessageAck;
import org.apache.activemq.command.MessageId;
import org.apache.activemq.command.SubscriptionInfo;
import org.apache.activemq.store.AbstractMessageStore;
import org.apache.activemq.store.ListenableFuture;
import org.apache.activemq.store.MessageRecoveryListener;
import org.apache.activemq.store.ProxyTopicMessageStore;
import org.apache.activemq.store.TopicMessageStore;
import org.apache.activemq.util.SubscriptionKey;

/**
 * The message store that the broker gets for a topic. Writes go through {@link DestinationWrites}.
 * Reads first wait for earlier acks and unanswered sends, which do not wait for the disk
 * themselves.
 */
final class TopicStore extends ProxyTopicMessageStore {
  private final DestinationWrites writes;

  TopicStore(TopicMessageStore unwrapped, DestinationWrites writes) {
    super(unwrapped);
    this.writes = writes;
  }

  @Override
  public void addMessage(ConnectionContext context, Message message) throws IOException {
    writes.add(context, message);
  }

  @Override
  public void addMessage(ConnectionContext context, Message message, boolean hint)
      throws IOException {
    writes.add(context, message);
  }

  @Override
  public ListenableFuture<Object> asyncAddTopicMessage(ConnectionContext context, Message message)
      throws IOException {
    return asyncAddTopicMessage(context, message, false);
  }

  @Override
  public ListenableFuture<Object> asyncAddTopicMessage(
      ConnectionContext context, Message message, boolean hint) throws IOException {
    writes.add(context, message);
    return AbstractMessageStore.FUTURE;
  }

  @Override
  public ListenableFuture<Object> asyncAddQueueMessage(ConnectionContext context, Message message)
      throws IOException {
    return asyncAddTopicMessage(context, message, false);
  }

  @Override
  public ListenableFuture<Object> asyncAddQueueMessage(
      ConnectionContext context, Message message, boolean hint) throws IOException {
    return asyncAddTopicMessage(context, message, hint);
  }

  @Override
  public void acknowledge(
      ConnectionContext context, String clientId, String name, MessageId id, MessageAck ack)
      throws IOException {
    writes.remove(id, DestinationWrites.subscription(clientId, name), ack);
  }

  /**
   * Called when JMX removes a message from one subscription. KahaDB then removes it from every
   * subscription, and so does the plugin.
   */
  @Override
  public void removeMessage(ConnectionContext context, MessageAck ack) throws IOException {
    writes.removeForAll(ack.getLastMessageId());
  }

  @Override
  public void removeAsyncMessage(ConnectionContext context, MessageAck ack) throws IOException {
    removeMessage(context, ack);
  }

  @Override
  public void addSubscription(SubscriptionInfo info, boolean retroactive) throws IOException {
    writes.subscribe(info, retroactive);
  }

  @Override
  public void deleteSubscription(String clientId, String name) throws IOException {
    writes.unsubscribe(clientId, name);
  }

  @Override
  public void updateMessage(Message message) throws IOException {
    writes.update(message);
  }

  @Override
  public void removeAllMessages(ConnectionContext context) throws IOException {
    writes.delete();
  }

  @Override
  public Message getMessage(MessageId id) throws IOException {
    writes.awaitWrites();
    return super.getMessage(id);
  }

  @Override
  public int getMessageCount() throws IOException {
    writes.awaitWrites();
    return super.getMessageCount();
  }

  @Override
  public boolean isEmpty() throws Exception {
    writes.awaitWrites();
    return super.isEmpty();
  }

  @Override
  public void recoverNextMessages(int limit, MessageRecoveryListener listener) throws Exception {
    writes.awaitWrites();
    super.recoverNextMessages(limit, listener);
  }

  @Override
  public int getMessageCount(String clientId, String name) throws IOException {
    writes.awaitWrites();
    return super.getMessageCount(clientId, name);
  }

  @Override
  public void recover(MessageRecoveryListener listener) throws Exception {
    writes.awaitWrites();
    super.recover(listener);
  }

  @Override
  public void recoverNextMessages(
      String clientId, String name, int limit, MessageRecoveryListener listener) throws Exception {
    writes.awaitWrites();
    super.recoverNextMessages(clientId, name, limit, listener);
  }

  @Override
  public Map<SubscriptionKey, List<Message>> recoverExpired(
      Set<SubscriptionKey> keys, int limit, MessageRecoveryListener listener) throws Exception {
    writes.awaitWrites();
    return super.recoverExpired(keys, limit, listener);
  }

  /**
   * Reads all the messages first, and passes them on afterwards. The listener may write to the
   * store, which is impossible under the store's lock. The list costs little, as the listener keeps
   * every message anyway.
   */
  @Override
  public void recoverSubscription(String clientId, String name, MessageRecoveryListener listener)
      throws Exception {
    writes.awaitWrites();
    List<Message> messages = new ArrayList<>();
    super.recoverSubscription(
        clientId,
        name,
        new MessageRecoveryListener() {
          @Override
          public boolean recoverMessage(Message message) {
            return messages.add(message);
          }

          @Override
          public boolean recoverMessageReference(MessageId id) throws Exception {
            return listener.recoverMessageReference(id);
          }

          @Override
          public boolean hasSpace() {
            return true;
          }

          @Override
          public boolean isDuplicate(MessageId id) {
            return listener.isDuplicate(id);
          }
        });
    for (Message message : messages) {
      listener.recoverMessage(message);
    }
  }
}
