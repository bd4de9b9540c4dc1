package io.mqtwin.plugin.format;

import java.util.List;
import org.apache.activemq.command.ActiveMQDestination;
import org.apache.activemq.command.ActiveMQQueue;
import org.apache.activemq.command.ActiveMQTopic;

/**
 * Destinations as events name them, and the queues that the plugin keeps in the store. Those are
 * never loaded into the broker, so no client, wildcard or bridge can reach them.
 */
public final class Destinations {
  public static final String QUEUE = "queue://";
  public static final String TOPIC = "topic://";

  private static final String RESERVED = QUEUE + "mqtwin.internal.";
  private static final String LOCAL = RESERVED + "local.";

  public static final String STATE = LOCAL + "state";
  public static final String INTENT = LOCAL + "intent";
  public static final String PIECES = LOCAL + "pieces";
  public static final String DUPLICATE_CHECK = LOCAL + "audit";
  public static final String MARK = LOCAL + "mark";
  public static final String DECIDED = LOCAL + "decided";
  public static final String SCHEDULE_REMINDERS = LOCAL + "jobs";
  public static final String OUTBOX = LOCAL + "outbox.";

  // Replicated like a user's queue, which is how a standby comes to hold their notes.
  public static final String PREPARED = RESERVED + "prepared";
  public static final String SCHEDULED = RESERVED + "scheduled";
  public static final String POLICIES = RESERVED + "policies";
  public static final String MERGED = RESERVED + "merged";
  public static final String CANARY = RESERVED + "canary";
  public static final String PAUSED = RESERVED + "memory.paused";
  public static final String WILDCARDS = RESERVED + "memory.wildcards";
  public static final String SELECTORS = RESERVED + "memory.selectors";
  public static final String RETAINED = RESERVED + "memory.retained";

  /** Those whose notes can stay unchanged for as long as the site runs. */
  public static final List<String> LASTING =
      List.of(
          STATE, MARK, DECIDED, PREPARED, SCHEDULED, POLICIES, MERGED, CANARY, PAUSED, WILDCARDS,
          SELECTORS, RETAINED);

  /** An ordinary queue, but in every scope. */
  public static final String PARKED = QUEUE + "mqtwin.parked";

  private Destinations() {}

  public static String nameOf(ActiveMQDestination destination) {
    return (destination.isTopic() ? TOPIC : QUEUE) + destination.getPhysicalName();
  }

  public static ActiveMQDestination parse(String name) {
    return isTopic(name) ? new ActiveMQTopic(physical(name)) : new ActiveMQQueue(physical(name));
  }

  public static String physical(String name) {
    return name.substring(QUEUE.length());
  }

  public static boolean isTopic(String name) {
    return name.startsWith(TOPIC);
  }

  public static boolean isReserved(String name) {
    return name.startsWith(RESERVED);
  }

  /** True for the plugin's queues that belong to this site alone. */
  public static boolean isLocal(String name) {
    return name.startsWith(LOCAL);
  }
}
