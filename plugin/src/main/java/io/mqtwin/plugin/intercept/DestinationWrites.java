package io.mqtwin.plugin.intercept;

import io.mqtwin.plugin.format.Event;
import io.mqtwin.plugin.format.OpenWire;
import io.mqtwin.plugin.format.Refusal;
import io.mqtwin.plugin.lease.Lease;
import io.mqtwin.plugin.site.Commit;
import io.mqtwin.plugin.site.Operation;
import io.mqtwin.plugin.site.Site;
import io.mqtwin.plugin.store.Store;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.ArrayList;
import java.util.List;
import org.apache.activemq.broker.ConnectionContext;
import org.apache.activemq.broker.region.Queue;
import org.apache.activemq.command.Message;
import org.apache.activemq.command.MessageAck;
import org.apache.activemq.command.MessageId;
import org.apache.activemq.command.SubscriptionInfo;
import org.apache.activemq.command.TransactionId;
import org.apache.activemq.store.IndexListener;
import org.apache.activemq.store.MessageStore;

/**
 * Turns the broker's writes to one destination's store into events, and hands them to the writing
 * thread or to their transaction. This is where a send enters replication.
 *
 * <p>The class sits below ActiveMQ's routing, so it sees physical effects: each copy that a virtual
 * topic makes, each message of a range ack, purges, expiry and moves.
 */
public final class DestinationWrites {
  private final Site site;
  private final Transactions transactions;
  private final SynchronousSends synchronousSends;
  private final Lease lease;
  private final UnansweredSends unanswered;
  private final String destination;
  private final MessageStore unwrapped;
  private volatile IndexListener listener;

  /** Null unless the destination is a queue that has registered its listener. */
  private volatile UnansweredSends.QueueBacklog backlog;

  /** The newest write that returned before it was on disk. Reads must wait for it. */
  private volatile Commit newestWrite;

  DestinationWrites(
      Site site,
      Transactions transactions,
      SynchronousSends synchronousSends,
      Lease lease,
      UnansweredSends unanswered,
      String destination,
      MessageStore unwrapped) {
    this.site = site;
    this.transactions = transactions;
    this.synchronousSends = synchronousSends;
    this.lease = lease;
    this.unanswered = unanswered;
    this.destination = destination;
    this.unwrapped = unwrapped;
  }

  /**
   * A queue registers a listener to learn each message's place in the store, and dispatches in that
   * order.
   */
  void setIndexListener(IndexListener queue) {
    listener = queue;
    backlog = queue instanceof Queue ? unanswered.new QueueBacklog((Queue) queue) : null;
  }

  /**
   * Stores a message. Returns when the message is on disk, unless it belongs to a transaction or
   * its sender asked for no answer (see {@link UnansweredSends}).
   */
  void add(ConnectionContext context, Message message) throws IOException {
    Event event = eventOf(Event.Kind.ADD, message);
    MessageId id = message.getMessageId();
    IndexListener queue = id.getFutureOrSequenceLong() == null ? listener : null;
    Store.Placed placed =
        (order, release) -> {
          id.setFutureOrSequenceLong(order);
          if (queue == null) {
            release.run();
          } else {
            queue.onAdd(new IndexListener.MessageContext(context, message, release));
          }
        };
    synchronousSends.onStoring(id, destination);
    TransactionId transaction = transactionOf(context, message);
    if (transaction != null) {
      transactions.add(transaction, event, message, placed);
      return;
    }
    event = event.with(OpenWire.marshal(message));
    // Check the message too: the thread of an unanswered send may also run other clients' sends
    // that producer flow control had postponed.
    boolean isUnanswered = unanswered.isSending() && !message.isResponseRequired();
    if (isUnanswered && event.isOnTopic()) {
      site.refuseUnlessRoleServes();
      synchronized (this) {
        newestWrite = site.committer().commitUnanswered(new Operation(event));
      }
    } else if (isUnanswered && queue != null && backlog != null) {
      site.refuseUnlessRoleServes();
      backlog.add(new Operation(event, null, placed), message);
    } else {
      site.committer().commit(List.of(new Operation(event, null, placed)));
      if (message.isResponseRequired() && context != null && context.getConnection() != null) {
        // A send that flow control postponed is answered without ClientThrottle's lease check.
        lease.awaitValid();
      }
    }
  }

  private static TransactionId transactionOf(ConnectionContext context, Message message) {
    boolean isFiring =
        context != null && context.getTransaction() instanceof SchedulerFirings.Firing;
    return isFiring ? context.getTransaction().getTransactionId() : message.getTransactionId();
  }

  /**
   * Removes an acknowledged message, without waiting for the disk. {@code subscription} is empty
   * for a queue, and {@code ack} may be null for a topic.
   */
  void remove(MessageId id, String subscription, MessageAck ack) throws IOException {
    Event event = new Event(Event.Kind.REMOVE, destination, id.toProducerKey());
    event.subscription = subscription;
    event.unmatched = ack != null && ack.isUnmatchedAck();
    if (ack != null && ack.getTransactionId() != null) {
      transactions.remove(ack.getTransactionId(), event);
      return;
    }
    try {
      removeSoon(event);
    } catch (IOException failure) {
      if (ack != null && ack.getConsumerId() == null) {
        // A purge, whose acks name no consumer, ignores an IOException and would retry forever.
        throw new IllegalStateException(failure.getMessage(), failure);
      }
      throw failure;
    }
  }

  /** Removes a topic's message from every subscription that has it pending, in one commit. */
  void removeForAll(MessageId id) throws IOException {
    awaitWrites();
    Store.Pending stored = site.store.find(destination, id.toProducerKey());
    List<Operation> removes = new ArrayList<>();
    for (String subscription : stored == null ? List.<String>of() : stored.holders) {
      Event event = new Event(Event.Kind.REMOVE, destination, stored.key);
      event.subscription = subscription;
      event.unmatched = true; // so that the subscription's last ack does not move past older ones
      removes.add(new Operation(event));
    }
    if (!removes.isEmpty()) {
      site.committer().commit(removes);
    }
  }

  private void removeSoon(Event event) throws IOException {
    site.refuseUnlessRoleServes();
    synchronized (this) {
      newestWrite = site.committer().commitSoon(new Operation(event));
    }
  }

  void update(Message message) throws IOException {
    site.change(eventOf(Event.Kind.UPDATE, message).with(OpenWire.marshal(message)));
  }

  void delete() throws IOException {
    site.change(new Event(Event.Kind.DELETE, destination, ""));
  }

  void subscribe(SubscriptionInfo info, boolean retroactive) throws IOException {
    Event event = new Event(Event.Kind.SUBSCRIBE, destination, "").with(OpenWire.marshal(info));
    event.subscription = subscription(info.getClientId(), info.getSubscriptionName());
    event.retroactive = retroactive;
    site.change(event);
  }

  void unsubscribe(String clientId, String name) throws IOException {
    Event event = new Event(Event.Kind.UNSUBSCRIBE, destination, "");
    event.subscription = subscription(clientId, name);
    site.change(event);
  }

  /** Call before each read, which must see every write that the broker believes to be done. */
  void awaitWrites() throws IOException {
    site.committer().settle(newestWrite);
  }

  void awaitWritesUnchecked() {
    try {
      awaitWrites();
    } catch (Refusal stopping) {
      // Either the writing thread has stopped and no write is outstanding, or the caller is inside
      // another read, which has already waited.
    } catch (IOException failure) {
      throw new UncheckedIOException(failure);
    }
  }

  /** The name of a durable subscription in events. */
  public static String subscription(String clientId, String name) {
    return clientId + ":" + name;
  }

  private Event eventOf(Event.Kind kind, Message message) {
    Event event = new Event(kind, destination, message.getMessageId().toProducerKey());
    event.prioritized = unwrapped.isPrioritizedMessages();
    return event.describing(message);
  }
}
