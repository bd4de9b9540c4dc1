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

/** Translates between events and the commands in KahaDB's journal. */
final class MqtwinJournal {
  private static final String OWNER = "mqtwin-";

  private final String run = OWNER + UUID.randomUUID().toString().substring(24);
  private long transactions;

  KahaTransactionInfo newTransaction() {
    return new KahaTransactionInfo()
        .setLocalTransactionId(
            new KahaLocalTransactionId().setConnectionId(run).setTransactionId(++transactions));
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
    // KahaDB tells a selector miss by the identity of this buffer.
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
   * Looks for an add or a remove, from {@code start} on, that is not in one of our transactions.
   */
  static boolean hasForeignWrite(KahaDBStore store, Location start) throws IOException {
    Journal journal = store.getJournal();
    int copied = -1; // the newest file of old acks that KahaDB has copied forward
    for (Location at = start; at != null; at = journal.getNextLocation(at)) {
      JournalCommand<?> command = store.load(at);
      if (command instanceof KahaRewrittenDataFileCommand) {
        copied = at.getDataFileId();
      }
      if (command instanceof KahaAddMessageCommand
          && isForeign(((KahaAddMessageCommand) command).getTransactionInfo())) {
        return true;
      }
      if (command instanceof KahaRemoveMessageCommand
          && at.getDataFileId() != copied
          && isForeign(((KahaRemoveMessageCommand) command).getTransactionInfo())) {
        return true;
      }
    }
    return false;
  }

  /** True if the journal shows that a message or a destination has been, and may have gone. */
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
        || !transaction.getLocalTransactionId().getConnectionId().startsWith(OWNER);
  }
}
