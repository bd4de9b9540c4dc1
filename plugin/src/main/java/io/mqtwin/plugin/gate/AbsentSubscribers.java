package io.mqtwin.plugin.gate;

import io.mqtwin.plugin.format.Refusal;
import io.mqtwin.plugin.internals.BrokerInternals;
import java.util.Collections;
import java.util.Set;
import java.util.WeakHashMap;
import org.apache.activemq.broker.region.Destination;
import org.apache.activemq.broker.region.DurableTopicSubscription;
import org.apache.activemq.broker.region.Subscription;
import org.apache.activemq.broker.region.cursors.AbstractStoreCursor;
import org.apache.activemq.broker.region.cursors.StoreDurableSubscriberCursor;

/**
 * Turns off the cursor cache of durable subscribers that have not connected since the broker
 * opened, as after every promotion. Until such a subscriber connects, its cursor has no duplicate
 * check, so it would read its cached messages from the store again and deliver them twice.
 */
final class AbsentSubscribers {
  private final Set<Destination> handledTopics =
      Collections.synchronizedSet(Collections.newSetFromMap(new WeakHashMap<>()));

  /**
   * Call before any send to the topic. Once for each topic is enough, as a topic gets absent
   * subscribers only when it loads.
   */
  void stopCaching(Destination topic) throws Refusal {
    if (handledTopics.contains(topic)) {
      return;
    }
    for (Subscription each : topic.getConsumers()) {
      if (each instanceof DurableTopicSubscription) {
        stopCaching(((DurableTopicSubscription) each).getPending());
      }
    }
    handledTopics.add(topic);
  }

  private static void stopCaching(Object pending) throws Refusal {
    if (!(pending instanceof StoreDurableSubscriberCursor)) {
      return;
    }
    StoreDurableSubscriberCursor subscriber = (StoreDurableSubscriberCursor) pending;
    synchronized (subscriber) {
      for (Object cursor : BrokerInternals.cursorsOf(subscriber)) {
        if (!subscriber.isStarted() && cursor instanceof AbstractStoreCursor) {
          ((AbstractStoreCursor) cursor).setCacheEnabled(false);
        }
      }
    }
  }
}
