package io.mqtwin.plugin.format;

import java.util.List;
import org.apache.activemq.command.ActiveMQDestination;
import org.apache.activemq.command.ActiveMQQueue;
import org.apache.activemq.command.ActiveMQTopic;

/**
 * Destination names as events spell them ({@code queue://NAME} or {@code topic://NAME}), and the
 * names of the queues in which the plugin keeps its internal records.
 *
 * <p>The internal queues exist only in the store. They are never loaded into the broker, so no
 * client, wildcard or bridge can reach them. Those named {@code local} belong to one site. The
 * others are replicated like a user's queue, which is how their records reach a standby.
 */
public final class Destinations {
  public static final String QUEUE = "queue://";
  public static final String TOPIC = "topic://";

  private static final String RESERVED = QUEUE + "mqtwin.internal.";
  private static final String LOCAL = RESERVED + "local.";

  /** The site's role, position and other state, as one record. */
  public static final String STATE = LOCAL + "state";

  /** A non-transactional change that has been recorded and may not have been made yet. */
  public static final String INTENT = LOCAL + "intent";

  /** On a standby: the first pieces of a large event whose last piece has not arrived. */
  public static final String PIECES = LOCAL + "pieces";

  /** On a standby: ids are added and at once removed here, so that KahaDB rejects their resends. */
  public static final String DUPLICATE_CHECK = LOCAL + "audit";

  /** On mKahaDB: where, in each journal, a start begins to look for writes without the plugin. */
  public static final String MARK = LOCAL + "mark";

  /** On mKahaDB: the last committed branch in each journal other than the one with the state. */
  public static final String DECIDED = LOCAL + "decided";

  /** Committed changes to scheduled messages that the scheduler's own store may still lack. */
  public static final String SCHEDULE_REMINDERS = LOCAL + "jobs";

  /** Which scheduler's stores, of a master and its slave, have copies of the scheduled messages. */
  public static final String SCHEDULERS = LOCAL + "schedulers";

  /** With an epoch appended: that epoch's frames, kept until Kafka has confirmed them. */
  public static final String OUTBOX = LOCAL + "outbox.";

  /** Prepared XA transactions. */
  public static final String PREPARED = RESERVED + "prepared";

  /** Scheduled messages. */
  public static final String SCHEDULED = RESERVED + "scheduled";

  /** The group's destination policies and destination interceptors. */
  public static final String POLICIES = RESERVED + "policies";

  /** For each old epoch, how far {@code mqtwin rejoin} has merged its stranded commits. */
  public static final String MERGED = RESERVED + "merged";

  /** A note of each recent message that has come over an exact bridge. */
  public static final String BRIDGED = RESERVED + "bridged";

  /** A token that a command writes on the primary to test replication from end to end. */
  public static final String CANARY = RESERVED + "canary";

  // State that ActiveMQ itself keeps only in memory.
  public static final String PAUSED = RESERVED + "memory.paused";
  public static final String WILDCARDS = RESERVED + "memory.wildcards";
  public static final String SELECTORS = RESERVED + "memory.selectors";
  public static final String RETAINED = RESERVED + "memory.retained";

  /**
   * The internal queues whose records can stay unchanged for as long as the site runs. The plugin
   * rewrites those records from time to time, so that they keep no old journal file in use.
   */
  public static final List<String> LASTING =
      List.of(
          STATE,
          MARK,
          DECIDED,
          PREPARED,
          SCHEDULED,
          POLICIES,
          MERGED,
          BRIDGED,
          CANARY,
          PAUSED,
          WILDCARDS,
          SELECTORS,
          RETAINED,
          SCHEDULERS);

  /** Receives stranded commits that cannot be merged. An ordinary queue, but always replicated. */
  public static final String PARKED = QUEUE + "mqtwin.parked";

  private Destinations() {}

  public static String nameOf(ActiveMQDestination destination) {
    return (destination.isTopic() ? TOPIC : QUEUE) + destination.getPhysicalName();
  }

  public static ActiveMQDestination parse(String name) {
    return isTopic(name) ? new ActiveMQTopic(physical(name)) : new ActiveMQQueue(physical(name));
  }

  /** The name without its {@code queue://} or {@code topic://} prefix, which are equally long. */
  public static String physical(String name) {
    return name.substring(QUEUE.length());
  }

  public static boolean isTopic(String name) {
    return name.startsWith(TOPIC);
  }

  /** True for each of the plugin's internal queues. */
  public static boolean isReserved(String name) {
    return name.startsWith(RESERVED);
  }

  /** True for the internal queues that belong to this site alone, and are never replicated. */
  public static boolean isLocal(String name) {
    return name.startsWith(LOCAL);
  }
}
