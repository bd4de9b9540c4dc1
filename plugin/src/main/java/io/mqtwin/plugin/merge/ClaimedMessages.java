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
 * The messages that a merge is about to remove from a running broker, kept from consumers until the
 * merge has ended. A queue's dispatch is paused from its first claim until {@link #end}.
 */
final class ClaimedMessages implements LockOwner {
  /** How deep a queue is searched. The queue must page in every message before the wanted one. */
  private static final int MAX_DEPTH = 10_000;

  /** Thrown to leave the queue's search early. */
  private static final class SearchEnded extends RuntimeException {
    private static final long serialVersionUID = 1;
  }

  private final Store store;
  private final List<Queue> pausedQueues = new ArrayList<>();

  /** The claimed messages of queues. */
  private final Map<QueueMessageReference, Queue> queueMessages = new IdentityHashMap<>();

  /** The claimed messages of topics, each with the offline subscription that it is removed from. */
  private final Map<Message, DurableTopicSubscription> topicMessages = new IdentityHashMap<>();

  ClaimedMessages(Store store) {
    this.store = store;
  }

  /**
   * Claims the message of a remove event. Returns null on success, or else why that is impossible.
   */
  String claim(PluginTransaction transaction, Event remove) throws Exception {
    Store.Pending stored = store.find(remove.destination, remove.key);
    if (stored == null || (remove.isOnTopic() && !stored.holders.contains(remove.subscription))) {
      return "a message that it removed was consumed again";
    }
    BaseDestination source = transaction.physical(Destinations.parse(remove.destination));
    return source instanceof Queue ? claim((Queue) source, remove) : claim((Topic) source, remove);
  }

  /**
   * Releases all claims and resumes dispatch. If the merge {@code removed} the messages from the
   * store, they are also taken out of the broker's cursors.
   */
  void end(boolean removed, ConnectionContext context) throws Exception {
    try {
      for (Map.Entry<QueueMessageReference, Queue> each : queueMessages.entrySet()) {
        if (!removed) {
          each.getKey().unlock();
        } else if (!each.getKey().isDropped()) {
          BrokerInternals.remove(each.getValue(), context, each.getKey());
        }
      }
      for (Map.Entry<Message, DurableTopicSubscription> each : topicMessages.entrySet()) {
        if (removed) {
          each.getValue().removePending(each.getKey());
        }
      }
    } finally {
      pausedQueues.forEach(Queue::resumeDispatch);
    }
  }

  private String claim(Queue queue, Event remove) throws Exception {
    if (!queue.isDispatchPaused()) {
      queue.pauseDispatch();
      pausedQueues.add(queue);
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
    queueMessages.put(found, queue);
    return null;
  }

  /**
   * Makes the queue page a message into memory, and returns it; or null if it is too deep. The
   * queue's search for messages to remove does the paging, with a filter that matches none.
   */
  private static QueueMessageReference pageIn(Queue queue, MessageId id) throws Exception {
    Set<MessageId> passed = new HashSet<>();
    try {
      queue.removeMatchingMessages(
          (context, each) -> {
            passed.add(each.getMessageId());
            if (passed.contains(id) || passed.size() > MAX_DEPTH) {
              throw new SearchEnded();
            }
            return false;
          },
          1);
    } catch (SearchEnded ended) {
      // The message is in memory now, or lies too deep.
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
        topicMessages.put(OpenWire.unmarshal(stored.body, Message.class), each.getValue());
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
