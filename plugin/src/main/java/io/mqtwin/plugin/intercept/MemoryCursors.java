package io.mqtwin.plugin.intercept;

import io.mqtwin.plugin.format.Destinations;
import io.mqtwin.plugin.format.Event;
import io.mqtwin.plugin.internals.BrokerInternals;
import io.mqtwin.plugin.internals.LoadedDestinations;
import java.util.List;
import org.apache.activemq.broker.BrokerService;
import org.apache.activemq.broker.region.Destination;
import org.apache.activemq.broker.region.DurableTopicSubscription;
import org.apache.activemq.broker.region.Queue;
import org.apache.activemq.broker.region.Topic;
import org.apache.activemq.broker.region.policy.PolicyEntry;
import org.apache.activemq.broker.region.policy.PolicyMap;
import org.apache.activemq.broker.region.policy.StorePendingDurableSubscriberMessageStoragePolicy;
import org.apache.activemq.broker.region.policy.StorePendingQueueMessageStoragePolicy;
import org.apache.activemq.command.ActiveMQDestination;
import org.apache.activemq.command.Message;
import org.apache.activemq.command.MessageId;
import org.apache.activemq.filter.NonCachedMessageEvaluationContext;
import org.apache.activemq.util.SubscriptionKey;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Completes a recovered XA transaction for destinations that use a vm cursor or a file cursor.
 *
 * <p>When such a transaction ends, ActiveMQ tells each cursor to read the store again, which these
 * two kinds cannot do: until the next restart they would deliver nothing more, or drop the messages
 * that they have. So the plugin does not report these destinations' operations to the broker at
 * recovery, and adds the messages to the cursors itself.
 */
public final class MemoryCursors {
  private static final Logger LOG = LoggerFactory.getLogger(MemoryCursors.class);

  private final BrokerService service;
  private final LoadedDestinations loaded;

  public MemoryCursors(BrokerService service) {
    this.service = service;
    loaded = new LoadedDestinations(service);
  }

  /**
   * True if the destination's policy chooses a cursor other than the store cursor. The destination
   * need not be loaded.
   */
  boolean areUsedBy(String destination) {
    ActiveMQDestination name = Destinations.parse(destination);
    PolicyMap policies = service.getDestinationPolicy();
    PolicyEntry entry = policies == null ? null : policies.getEntryFor(name);
    if (entry == null) {
      return false;
    }
    Object cursor =
        name.isQueue() ? entry.getPendingQueuePolicy() : entry.getPendingDurableSubscriberPolicy();
    return cursor != null
        && !(cursor instanceof StorePendingQueueMessageStoragePolicy)
        && !(cursor instanceof StorePendingDurableSubscriberMessageStoragePolicy);
  }

  /**
   * Adds to the cursors the messages that a commit has stored, or that a rollback has left
   * unacknowledged.
   */
  void offer(List<Event> events) {
    for (Event event : events) {
      try {
        offer(event);
      } catch (Exception failure) {
        LOG.warn(
            "mqtwin: {} is stored, but will be delivered only after a restart", event.key, failure);
      }
    }
  }

  private void offer(Event event) throws Exception {
    Destination destination = loaded.find(Destinations.parse(event.destination));
    Message message =
        destination == null
            ? null
            : destination.getMessageStore().getMessage(new MessageId(event.key));
    if (message == null) {
      return;
    }
    message.setRegionDestination(destination);
    if (destination instanceof Queue) {
      BrokerInternals.addToCursor((Queue) destination, message);
      destination.getDestinationStatistics().getMessages().increment();
      destination.wakeup();
      return;
    }
    NonCachedMessageEvaluationContext context = new NonCachedMessageEvaluationContext();
    context.setDestination(destination.getActiveMQDestination());
    context.setMessageReference(message);
    for (DurableTopicSubscription each : ((Topic) destination).getDurableTopicSubs().values()) {
      SubscriptionKey key = each.getSubscriptionKey();
      String name = DestinationWrites.subscription(key.getClientId(), key.getSubscriptionName());
      boolean isAdded = event.kind == Event.Kind.ADD;
      if (isAdded ? each.matches(message, context) : name.equals(event.subscription)) {
        each.add(message);
      }
    }
  }
}
