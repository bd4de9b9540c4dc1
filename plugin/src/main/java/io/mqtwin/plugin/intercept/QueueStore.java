package io.mqtwin.plugin.intercept;

import java.io.IOException;
import org.apache.activemq.broker.ConnectionContext;
import org.apache.activemq.command.Message;
import org.apache.activemq.command.MessageAck;
import org.apache.activemq.command.MessageId;
import org.apache.activemq.store.AbstractMessageStore;
import org.apache.activemq.store.IndexListener;
import org.apache.activemq.store.ListenableFuture;
import org.apache.activemq.store.MessageRecoveryListener;
import org.apache.activemq.store.MessageStore;
import org.apache.activemq.store.ProxyMessageStore;

/**
 * The message store that the broker gets for a queue. Writes go through {@link DestinationWrites}.
 * Reads first wait for earlier removes, which do not wait for the disk themselves.
 */
final class QueueStore extends ProxyMessageStore {
  private final DestinationWrites writes;

  QueueStore(MessageStore unwrapped, DestinationWrites writes) {
    super(unwrapped);
    this.writes = writes;
  }

  @Override
  public void registerIndexListener(IndexListener listener) {
    writes.setIndexListener(listener);
    super.registerIndexListener(listener); // mKahaDB gives the queue its journal's limit here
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
  public ListenableFuture<Object> asyncAddQueueMessage(ConnectionContext context, Message message)
      throws IOException {
    return asyncAddQueueMessage(context, message, false);
  }

  @Override
  public ListenableFuture<Object> asyncAddQueueMessage(
      ConnectionContext context, Message message, boolean hint) throws IOException {
    writes.add(context, message);
    return AbstractMessageStore.FUTURE;
  }

  @Override
  public ListenableFuture<Object> asyncAddTopicMessage(ConnectionContext context, Message message)
      throws IOException {
    return asyncAddQueueMessage(context, message, false);
  }

  @Override
  public ListenableFuture<Object> asyncAddTopicMessage(
      ConnectionContext context, Message message, boolean hint) throws IOException {
    return asyncAddQueueMessage(context, message, hint);
  }

  @Override
  public void removeMessage(ConnectionContext context, MessageAck ack) throws IOException {
    writes.remove(ack.getLastMessageId(), "", ack);
  }

  @Override
  public void removeAsyncMessage(ConnectionContext context, MessageAck ack) throws IOException {
    removeMessage(context, ack);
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
  public void recover(MessageRecoveryListener listener) throws Exception {
    writes.awaitWrites();
    super.recover(listener);
  }

  @Override
  public void recoverNextMessages(int limit, MessageRecoveryListener listener) throws Exception {
    writes.awaitWrites();
    super.recoverNextMessages(limit, listener);
  }

  @Override
  public void resetBatching() {
    writes.awaitWritesUnchecked();
    super.resetBatching();
  }
}
