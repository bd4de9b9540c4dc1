package io.mqtwin.plugin.jdbc;

import io.mqtwin.plugin.format.Destinations;
import io.mqtwin.plugin.format.Event;
import io.mqtwin.plugin.format.OpenWire;
import java.io.IOException;
import org.apache.activemq.broker.ConnectionContext;
import org.apache.activemq.command.ActiveMQDestination;
import org.apache.activemq.command.Message;
import org.apache.activemq.command.MessageAck;
import org.apache.activemq.command.MessageId;
import org.apache.activemq.store.AbstractMessageStore;
import org.apache.activemq.store.MessageRecoveryListener;
import org.apache.activemq.store.MessageStoreStatistics;

/** How the broker reads a destination of a {@link JdbcStore}. Its writes never come here. */
class QueueReader extends AbstractMessageStore {
  final JdbcStore store;
  final JdbcReaders readers;
  final String name;
  private final Cursor cursor;

  QueueReader(JdbcStore store, JdbcReaders readers, ActiveMQDestination destination) {
    super(destination);
    this.store = store;
    this.readers = readers;
    name = Destinations.nameOf(destination);
    cursor = newCursor("");
  }

  final Cursor newCursor(String subscription) {
    return new Cursor(store, name, subscription, readers.hiddenIn(name, subscription));
  }

  /** The broker asks only in order to choose how a topic's messages expire. */
  @Override
  public StoreType getType() {
    return StoreType.KAHADB;
  }

  @Override
  public Message getMessage(MessageId id) throws IOException {
    Event stored = store.read(name, id.toProducerKey());
    return stored == null ? null : OpenWire.unmarshal(stored.body, Message.class);
  }

  @Override
  public MessageStoreStatistics getMessageStoreStatistics() {
    long count = store.count(name) - readers.hiddenIn(name, "").count();
    MessageStoreStatistics statistics = new MessageStoreStatistics();
    statistics.getMessageCount().setCount(Math.max(count, 0));
    statistics.getMessageSize().setTotalSize(store.bytes(name));
    return statistics;
  }

  @Override
  public boolean isEmpty() {
    return store.count(name) == 0;
  }

  @Override
  public void recover(MessageRecoveryListener listener) throws Exception {
    if (listener.hasSpace()) {
      newCursor("")
          .walk(
              Integer.MAX_VALUE,
              message -> {
                listener.recoverMessage(message);
                return listener.hasSpace();
              });
    }
  }

  @Override
  public void recoverNextMessages(int limit, MessageRecoveryListener listener) throws Exception {
    int[] taken = {0};
    cursor.resume(
        limit,
        message -> {
          listener.recoverMessage(message);
          return ++taken[0] < limit && listener.canRecoveryNextMessage();
        });
  }

  @Override
  public void resetBatching() {
    cursor.moveTo(-1);
  }

  @Override
  public void setBatch(MessageId id) {
    StoredDestination stored = store.stored(name);
    long end = stored == null ? Long.MAX_VALUE : stored.firstUnreleased();
    cursor.moveTo(Math.min((Long) id.getFutureOrSequenceLong(), end - 1));
  }

  @Override
  public void addMessage(ConnectionContext context, Message message) {
    throw onlyReads();
  }

  @Override
  public void removeMessage(ConnectionContext context, MessageAck ack) {
    throw onlyReads();
  }

  @Override
  public void removeAllMessages(ConnectionContext context) {
    throw onlyReads();
  }

  static RuntimeException onlyReads() {
    return new UnsupportedOperationException("a write has bypassed mqtwin");
  }
}
