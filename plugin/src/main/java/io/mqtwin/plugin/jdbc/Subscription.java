package io.mqtwin.plugin.jdbc;

import io.mqtwin.plugin.format.OpenWire;
import java.io.IOException;
import java.util.Arrays;
import java.util.List;
import java.util.Objects;
import org.apache.activemq.command.SubscriptionInfo;

/**
 * A durable subscription.
 *
 * <p>ActiveMQ keeps only a mark for it: the id of its last ack. So a stock broker loses the older
 * messages when a newer one is acknowledged or expires first. Here the subscription holds a message
 * whose id is above its mark and has no row in MQTWIN_ACKED, and a mark never passes a message that
 * is held. A broker without the plugin may then repeat messages, and loses none.
 */
final class Subscription {
  /** Its id is the subscription's number in MQTWIN_ACKED, and its content a SubscriptionInfo. */
  final Entry entry;

  /** As in events: the client's id, a colon and the subscription's name. */
  final String name;

  final String selector;
  final StoredDestination topic;

  /** For each priority. They are all equal unless {@link #hasRowPerPriority}. */
  final long[] marks = new long[Row.PRIORITIES];

  /** A stock broker needs ten rows on a prioritized topic, and exactly one on any other. */
  boolean hasRowPerPriority;

  long count;
  long bytes;

  Subscription(StoredDestination topic, Entry entry) throws IOException {
    this.topic = topic;
    this.entry = entry;
    SubscriptionInfo info = info();
    name = info.getClientId() + ":" + info.getSubscriptionName();
    selector = info.getSelector();
  }

  /** CONTAINER, CLIENT_ID, SUB_NAME, SUB_DEST and SELECTOR, with empty text for a NULL. */
  static List<String> columns(
      String container, String client, String name, String subscribed, String selector) {
    return List.of(
        container,
        client,
        name,
        Objects.requireNonNullElse(subscribed, ""),
        Objects.requireNonNullElse(selector, ""));
  }

  SubscriptionInfo info() throws IOException {
    return OpenWire.unmarshal(entry.content, SubscriptionInfo.class);
  }

  long lowestMark() {
    return Arrays.stream(marks).min().orElseThrow();
  }

  void count(Row row, int sign) {
    count += sign;
    bytes += sign * row.size;
  }

  long hash() {
    return Catalog.hash(entry.columns + Arrays.toString(marks) + hasRowPerPriority);
  }
}
