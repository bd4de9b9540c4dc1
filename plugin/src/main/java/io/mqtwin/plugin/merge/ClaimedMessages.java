package io.mqtwin.plugin.merge;

import io.mqtwin.plugin.format.Destinations;
import io.mqtwin.plugin.format.Event;
import io.mqtwin.plugin.format.OpenWire;
import io.mqtwin.plugin.intercept.DestinationWrites;
import io.mqtwin.plugin.internals.BrokerInternals;
import io.mqtwin.plugin.store.Store;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.IdentityHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.activemq.broker.ConnectionContext;
import org.apache.activemq.broker.region.BaseDestination;
import org.apache.activemq.broker.region.DurableTopicSubscription;
import org.apache.activemq.broker.region.LockOwner;
import org.apache.activemq.broker.region.Queue;
import org.apache.activemq.broker.region.QueueMessageReference;
import org.apache.activemq.broker.region.Topic;
import org.apache.activemq.command.Message;
import org.apache.activemq.command.MessageId;

/**
 * Pending messages of an open broker, taken out of its consumers' reach so that a merge can remove
 * them. A queue dispatches nothing from its first claim until {@link #end}.
 */
final class ClaimedMessages implements LockOwner {
  /** A queue must hold in memory all that lies before a message that is looked for. */
  private static final int MAX_DEPTH = 10_000;

  /** Ends a search. */
  private static final class Found extends RuntimeException {
    private static final long serialVersionUID = 1;
  }

  private final Store store;
  private final List<Queue> paused = new ArrayList<>();
  private final Map<QueueMessageReference, Queue> locked = new IdentityHashMap<>();
  private final Map<Message, DurableTopicSubscription> published = new IdentityHashMap<>();

  ClaimedMessages(Store store) {
    this.store = store;
  }

  /** Returns why the message cannot be removed; or null, when it is claimed. */
  String claim(PluginTransaction transaction, Event remove) throws Exception {
    Store.Pending held = store.find(remove.destination, remove.key);
    if (held == null || (remove.isOnTopic() && !held.holders.contains(remove.subscription))) {
      return "a message that it removed was consumed again";
    }
    BaseDestination source = transaction.physical(Destinations.parse(remove.destination));
    return source instanceof Queue ? claim((Queue) source, remove) : claim((Topic) source, remove);
  }

  /** If the store has removed the messages, so do the broker's cursors. */
  void end(boolean removed, ConnectionContext context) throws Exception {
    try {
      for (Map.Entry<QueueMessageReference, Queue> each : locked.entrySet()) {
        if (!removed) {
          each.getKey().unlock();
        } else if (!each.getKey().isDropped()) {
          BrokerInternals.remove(each.getValue(), context, each.getKey());
        }
      }
      for (Map.Entry<Message, DurableTopicSubscription> each : published.entrySet()) {
        if (removed) {
          each.getValue().removePending(each.getKey());
        }
      }
    } finally {
      paused.forEach(Queue::resumeDispatch);
    }
  }

  private String claim(Queue queue, Event remove) throws Exception {
    if (!queue.isDispatchPaused()) {
      queue.pauseDispatch();
      paused.add(queue);
    }
    MessageId id = new MessageId(remove.key);
    QueueMessageReference found = BrokerInternals.pagedIn(queue, id);
    found = found == null ? pageIn(queue, id) : found;
    if (found == null) {
      return "a message that it removed lies too deep in its queue";
    }
    if (found.isAcked() || !found.lock(this)) {
      return "a message that it removed is being delivered again";
    }
    locked.put(found, queue);
    return null;
  }

  /** A search for messages to remove pages them in. This one ends before it removes any. */
  private static QueueMessageReference pageIn(Queue queue, MessageId id) throws Exception {
    Set<MessageId> passed = new HashSet<>();
    try {
      queue.removeMatchingMessages(
          (context, each) -> {
            passed.add(each.getMessageId());
            if (passed.contains(id) || passed.size() > MAX_DEPTH) {
              throw new Found();
            }
            return false;
          },
          1);
    } catch (Found ended) {
      // It is in memory now, or too deep.
    }
    return BrokerInternals.pagedIn(queue, id);
  }

  private String claim(Topic topic, Event remove) throws Exception {
    for (var each : topic.getDurableTopicSubs().entrySet()) {
      String name =
          DestinationWrites.subscription(
              each.getKey().getClientId(), each.getKey().getSubscriptionName());
      if (name.equals(remove.subscription)) {
        Event stored = store.read(remove.destination, remove.key);
        if (each.getValue().isActive() || stored == null) {
          return "a message that it removed is being delivered again";
        }
        published.put(OpenWire.unmarshal(stored.body, Message.class), each.getValue());
      }
    }
    return null;
  }

  @Override
  public int getLockPriority() {
    return 0;
  }

  @Override
  public boolean isLockExclusive() {
    return false;
  }
}
