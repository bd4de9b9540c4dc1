package io.mqtwin.plugin.control;

import java.io.IOException;
import java.util.List;
import java.util.Map;

/** What the plugin shows through JMX, as {@code io.mqtwin:type=Site,name="SITE"}, in any role. */
public interface SiteMXBean {
  String getRole() throws IOException;

  boolean isServing();

  long getEpoch() throws IOException;

  /** What a primary has committed, or a standby has applied. */
  long getSequence() throws IOException;

  /** Why the site must be reseeded. Empty while replication is whole. */
  String getBroken() throws IOException;

  /** Events that Kafka has not confirmed. */
  long getOutboxEvents() throws IOException;

  /** The size of the outbox's frames in the store. */
  long getOutboxBytes() throws IOException;

  /** The size at which the outbox is full; 0 if it has no limit. */
  long getOutboxMaxBytes() throws IOException;

  /** The age of the oldest frame that Kafka has not confirmed. */
  long getOutboxMillis() throws IOException;

  /** True from a timeout on a synchronous destination until that request is confirmed. */
  boolean isSynchronousStalled() throws IOException;

  long getSynchronousTimeouts();

  /** The time since capture's last contact, or else since the broker's start. */
  long getCaptureSilentMillis();

  /** The time since replay's last contact, or else since the broker's start. */
  long getReplaySilentMillis();

  /** The number of stored messages in each destination. */
  Map<String, Long> getDepths() throws IOException;

  /**
   * The headers and properties of a destination's stored messages that match a selector, which may
   * be empty. {@code after} is -1, or the {@code place} of the last message of the page before.
   */
  List<Map<String, String>> browse(String destination, String selector, long after, int limit);

  /** Asks a watcher to fail over to this standby. Returns at once, with {@link #getLastChange}. */
  String failover() throws IOException;

  /** Asks a watcher to switch over to this standby. Returns as {@link #failover} does. */
  String switchover() throws IOException;

  /** The progress or the outcome of the last call of those two; empty if there was none. */
  String getLastChange();
}
