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
 * Turns the broker's writes to one destination into events. It sits below routing, so it sees
 * physical effects: each copy of a virtual topic, each id of a range ack, purges, expiry and moves.
 */
public final class DestinationWrites {
  private final Site site;
  private final Transactions transactions;
  private final SynchronousSends synchronousSends;
  private final Lease lease;
  private final UnansweredSends unanswered;
  private final String destination;
  private final MessageStore plain;
  private volatile IndexListener listener;
  private volatile UnansweredSends.Waiting waiting;

  /** The newest write that a read must wait for. */
  private volatile Commit newest;

  DestinationWrites(
      Site site,
      Transactions transactions,
      SynchronousSends synchronousSends,
      Lease lease,
      UnansweredSends unanswered,
      String destination,
      MessageStore plain) {
    this.site = site;
    this.transactions = transactions;
    this.synchronousSends = synchronousSends;
    this.lease = lease;
    this.unanswered = unanswered;
    this.destination = destination;
    this.plain = plain;
  }

  void tell(IndexListener queue) {
    listener = queue;
    waiting = queue instanceof Queue ? unanswered.new Waiting((Queue) queue) : null;
  }

  void add(ConnectionContext context, Message message) throws IOException {
    Event event = describe(Event.Kind.ADD, message);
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
    synchronousSends.storing(id, destination);
    TransactionId transaction = transactionOf(context, message);
    if (transaction != null) {
      transactions.add(transaction, event, message, placed);
      return;
    }
    event = event.with(OpenWire.marshal(message));
    // The thread of such a send may also run others' sends, which flow control has deferred.
    boolean isUnanswered = unanswered.isSending() && !message.isResponseRequired();
    if (isUnanswered && event.isOnTopic()) {
      site.refuseUnlessRoleServes();
      synchronized (this) {
        newest = site.committer().commitUnanswered(new Operation(event));
      }
    } else if (isUnanswered && queue != null && waiting != null) {
      site.refuseUnlessRoleServes();
      waiting.add(new Operation(event, null, placed), message);
    } else {
      site.committer().commit(List.of(new Operation(event, null, placed)));
      if (message.isResponseRequired() && context != null && context.getConnection() != null) {
        lease.awaitHeld(); // a send that flow control has deferred is answered past the valve
      }
    }
  }

  private static TransactionId transactionOf(ConnectionContext context, Message message) {
    boolean isFiring =
        context != null && context.getTransaction() instanceof SchedulerFirings.Firing;
    return isFiring ? context.getTransaction().getTransactionId() : message.getTransactionId();
  }

  /** {@code subscription} is empty in a queue, and {@code ack} may be null in a topic. */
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
        // A purge ignores an IOException, and would try for ever.
        throw new IllegalStateException(failure.getMessage(), failure);
      }
      throw failure;
    }
  }

  /** Removes a topic's message from each subscription that still holds it, in one commit. */
  void removeForAll(MessageId id) throws IOException {
    settle();
    Store.Pending held = site.store.find(destination, id.toProducerKey());
    List<Operation> removes = new ArrayList<>();
    for (String subscription : held == null ? List.<String>of() : held.holders) {
      Event event = new Event(Event.Kind.REMOVE, destination, held.key);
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
      newest = site.committer().commitSoon(new Operation(event));
    }
  }

  void update(Message message) throws IOException {
    site.change(describe(Event.Kind.UPDATE, message).with(OpenWire.marshal(message)));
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

  /** Call before a read, which must see all that the broker takes for written. */
  void settle() throws IOException {
    site.committer().settle(newest);
  }

  void settleUnchecked() {
    try {
      settle();
    } catch (Refusal stopping) {
      // Nothing is waiting any more, or the caller is inside a read that has settled already.
    } catch (IOException failure) {
      throw new UncheckedIOException(failure);
    }
  }

  public static String subscription(String clientId, String name) {
    return clientId + ":" + name;
  }

  private Event describe(Event.Kind kind, Message message) {
    Event event = new Event(kind, destination, message.getMessageId().toProducerKey());
    event.prioritized = plain.isPrioritizedMessages();
    return event.describing(message);
  }
}
