package io.mqtwin.plugin.store;

import io.mqtwin.plugin.format.Event;
import java.io.IOException;
import java.util.List;
import java.util.SortedSet;
import org.apache.activemq.command.MessageAck;

/**
 * All that depends on the kind of message store. One thread writes; any may read, and no read moves
 * a cursor that the broker uses or creates a destination.
 */
public interface Store {
  /** Changes that become durable together or not at all. */
  interface Batch {
    /** Adds a message, creating its destination if need be. {@code placed} may be null. */
    void add(Event event, Placed placed) throws IOException;

    void remove(Event event) throws IOException;

    /** Returns when the changes are on disk. No reader sees them before that. */
    void commit() throws IOException;

    void rollback() throws IOException;
  }

  /** Told of a message's place in its destination, in the order of those places. */
  interface Placed {
    /** The store hides the message from the broker's cursors until {@code release} is run. */
    void at(long order, Runnable release);
  }

  /** A message that the store holds. */
  final class Pending {
    public final String key;
    public final long order;

    /** The subscriptions that still wait for it; empty in a queue. */
    public final List<String> holders;

    public Pending(String key, long order, List<String> holders) {
      this.key = key;
      this.order = order;
      this.holders = holders;
    }
  }

  /** Ends what a crash left undone in a started store, or refuses it for its content. */
  void recover() throws IOException;

  Batch begin();

  /** Makes, durably, a change that the store cannot make in a transaction. Repeating it is safe. */
  void change(Event event) throws IOException;

  SortedSet<String> destinations() throws IOException;

  boolean exists(String destination) throws IOException;

  long count(String destination) throws IOException;

  /** The size of a destination's messages in the store. */
  long bytes(String destination) throws IOException;

  /** What is left on its fullest disk. */
  long freeBytes();

  /** A subscribe event for each durable subscription of a topic. */
  List<Event> subscriptions(String destination) throws IOException;

  /** Null if the destination does not hold the key. */
  Pending find(String destination, String key) throws IOException;

  /** The add event that would store the message again, or null. */
  Event read(String destination, String key) throws IOException;

  /** Up to {@code limit} messages placed after {@code order}, oldest first. */
  List<Pending> page(String destination, long order, int limit) throws IOException;

  /** The key of the newest message of default priority, or null. */
  String lastKey(String destination) throws IOException;

  /** Hides messages whose acks are prepared from the broker's cursors. */
  void hide(List<MessageAck> acks) throws IOException;

  /** Undoes {@link #hide}. After a rollback the messages are delivered again. */
  void reveal(List<MessageAck> acks, boolean rolledBack) throws IOException;

  /** True if the calling thread holds a lock that the writing thread needs. */
  boolean isLockedByCaller();

  /** True if the store has never held a destination or a message. */
  boolean isBlank() throws IOException;

  /** At a start: why messages may have come or gone unrecorded since a queue's note; or nothing. */
  String findBreakSince(String queue) throws IOException;

  /** Does its upkeep, and moves these queues' messages on, so that they keep no old file in use. */
  void tidy(List<String> queues) throws IOException;
}
