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
 * Durable subscribers that have not connected since the broker opened. Their cursors have no audit
 * yet, so what they cached meanwhile they would read again from the store, and deliver twice.
 */
final class AbsentSubscribers {
  private final Set<Destination> seen =
      Collections.synchronizedSet(Collections.newSetFromMap(new WeakHashMap<>()));

  /** Call before any send to the topic. A topic gets such subscribers only as it loads. */
  void stopCaching(Destination topic) throws Refusal {
    if (seen.contains(topic)) {
      return;
    }
    for (Subscription each : topic.getConsumers()) {
      if (each instanceof DurableTopicSubscription) {
        stopCaching(((DurableTopicSubscription) each).getPending());
      }
    }
    seen.add(topic);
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
