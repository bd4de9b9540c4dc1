package org.apache.activemq.store.kahadb;

import io.mqtwin.plugin.format.Destinations;
import io.mqtwin.plugin.format.Event;
import java.io.IOException;
import java.util.UUID;
import org.apache.activemq.protobuf.Buffer;
import org.apache.activemq.store.kahadb.data.KahaAddMessageCommand;
import org.apache.activemq.store.kahadb.data.KahaDestination;
import org.apache.activemq.store.kahadb.data.KahaLocalTransactionId;
import org.apache.activemq.store.kahadb.data.KahaRemoveDestinationCommand;
import org.apache.activemq.store.kahadb.data.KahaRemoveMessageCommand;
import org.apache.activemq.store.kahadb.data.KahaRewrittenDataFileCommand;
import org.apache.activemq.store.kahadb.data.KahaSubscriptionCommand;
import org.apache.activemq.store.kahadb.data.KahaTransactionInfo;
import org.apache.activemq.store.kahadb.data.KahaUpdateMessageCommand;
import org.apache.activemq.store.kahadb.disk.journal.Journal;
import org.apache.activemq.store.kahadb.disk.journal.Location;

/**
 * Translates between events and KahaDB's journal commands, and searches the journal for writes that
 * the plugin did not make.
 */
final class MqtwinJournal {
  /** Begins the connection id of each of the plugin's transactions, and so identifies them. */
  private static final String CONNECTION_PREFIX = "mqtwin-";

  private final String connectionId =
      CONNECTION_PREFIX + UUID.randomUUID().toString().substring(24);
  private long transactionCount;

  KahaTransactionInfo newTransaction() {
    return new KahaTransactionInfo()
        .setLocalTransactionId(
            new KahaLocalTransactionId()
                .setConnectionId(connectionId)
                .setTransactionId(++transactionCount));
  }

  static String idOf(KahaTransactionInfo transaction) {
    KahaLocalTransactionId id = transaction.getLocalTransactionId();
    return id.getConnectionId() + ":" + id.getTransactionId();
  }

  static KahaDestination destination(String name) {
    return new KahaDestination()
        .setName(Destinations.physical(name))
        .setType(
            Destinations.isTopic(name)
                ? KahaDestination.DestinationType.TOPIC
                : KahaDestination.DestinationType.QUEUE);
  }

  static KahaAddMessageCommand add(Event event) {
    return new KahaAddMessageCommand()
        .setDestination(destination(event.destination))
        .setMessageId(event.key)
        .setPriority(event.priority)
        .setPrioritySupported(event.prioritized)
        .setMessage(new Buffer(event.body));
  }

  static KahaRemoveMessageCommand remove(Event event) {
    KahaRemoveMessageCommand command =
        new KahaRemoveMessageCommand()
            .setDestination(destination(event.destination))
            .setMessageId(event.key);
    if (Destinations.isTopic(event.destination)) {
      command.setSubscriptionKey(event.subscription);
    }
    // KahaDB recognises an ack for a selector that did not match by this very buffer object.
    return event.unmatched ? command.setAck(MessageDatabase.UNMATCHED) : command;
  }

  static KahaSubscriptionCommand subscription(Event event) {
    KahaSubscriptionCommand command =
        new KahaSubscriptionCommand()
            .setDestination(destination(event.destination))
            .setSubscriptionKey(event.subscription);
    if (event.kind == Event.Kind.SUBSCRIBE) {
      command.setRetroactive(event.retroactive).setSubscriptionInfo(new Buffer(event.body));
    }
    return command;
  }

  static Event addEvent(String destination, JournalCommand<?> stored) {
    KahaAddMessageCommand command =
        stored instanceof KahaUpdateMessageCommand
            ? ((KahaUpdateMessageCommand) stored).getMessage()
            : (KahaAddMessageCommand) stored;
    Event event = new Event(Event.Kind.ADD, destination, command.getMessageId());
    event.priority = command.getPriority();
    event.prioritized = command.getPrioritySupported();
    event.body = command.getMessage().toByteArray();
    return event;
  }

  /**
   * True if an add or a remove from {@code start} on is outside the plugin's transactions. Acks
   * that KahaDB's compaction has copied do not count.
   */
  static boolean hasForeignWrite(KahaDBStore store, Location start) throws IOException {
    Journal journal = store.getJournal();
    int copiedAcksFile = -1; // the newest file of old acks that KahaDB has copied forward
    for (Location at = start; at != null; at = journal.getNextLocation(at)) {
      JournalCommand<?> command = store.load(at);
      if (command instanceof KahaRewrittenDataFileCommand) {
        copiedAcksFile = at.getDataFileId();
      }
      if (command instanceof KahaAddMessageCommand
          && isForeign(((KahaAddMessageCommand) command).getTransactionInfo())) {
        return true;
      }
      if (command instanceof KahaRemoveMessageCommand
          && at.getDataFileId() != copiedAcksFile
          && isForeign(((KahaRemoveMessageCommand) command).getTransactionInfo())) {
        return true;
      }
    }
    return false;
  }

  /** True if the journal shows that the store once had a message or a destination. */
  static boolean hasEverStored(KahaDBStore store) throws IOException {
    Journal journal = store.getJournal();
    for (Location at = journal.getNextLocation(null);
        at != null;
        at = journal.getNextLocation(at)) {
      JournalCommand<?> command = store.load(at);
      if (at.getDataFileId() > 1
          || command instanceof KahaAddMessageCommand
          || command instanceof KahaRemoveDestinationCommand) {
        return true;
      }
    }
    return false;
  }

  static boolean isForeign(KahaTransactionInfo transaction) {
    return transaction == null
        || !transaction.hasLocalTransactionId()
        || !transaction.getLocalTransactionId().getConnectionId().startsWith(CONNECTION_PREFIX);
  }
}
