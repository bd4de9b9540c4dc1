package io.mqtwin.plugin.store;

import io.mqtwin.plugin.format.Event;
import io.mqtwin.plugin.format.Frame;
import io.mqtwin.plugin.format.Framer;
import io.mqtwin.plugin.format.Refusal;
import java.io.IOException;
import java.util.List;
import java.util.SortedSet;
import org.apache.activemq.command.MessageAck;
import org.apache.activemq.store.PersistenceAdapter;

/**
 * The plugin's view of a message store. Everything that depends on the kind of store is behind this
 * interface.
 *
 * <p>Only the committer thread writes. Any thread may read, and a read never creates a destination
 * or moves a cursor that the broker uses. Destinations are named as in events, such as {@code
 * queue://orders}.
 */
public interface Store {
  /** Changes that become durable together or not at all. */
  interface Batch {
    /** Adds a message, creating its destination if necessary. {@code placed} may be null. */
    void add(Event event, Placed placed) throws IOException;

    void remove(Event event) throws IOException;

    /**
     * Writes the frame's outline: just enough for {@link Store#readOutlines} to make the frame
     * again from this batch's adds. The outline lasts until the single message of {@code
     * anchorQueue} is replaced or tidied.
     *
     * <p>If this returns false, the outline must not be relied on, and the batch must replace that
     * message.
     */
    default boolean outline(Frame frame, String anchorQueue) throws IOException {
      return false;
    }

    /** Returns when the changes are on disk. No reader sees them earlier. */
    void commit() throws IOException;

    void rollback() throws IOException;
  }

  /** Learns the index position of an added message. Calls come in the order of those positions. */
  interface Placed {
    /** The store hides the message from the broker's cursors until {@code release} is run. */
    void at(long order, Runnable release);
  }

  /** A stored message, without its content. */
  final class Pending {
    public final String key;

    /** The message's position in its destination's index. Later messages have higher numbers. */
    public final long order;

    /** The durable subscriptions that have not acknowledged the message; empty in a queue. */
    public final List<String> holders;

    public Pending(String key, long order, List<String> holders) {
      this.key = key;
      this.order = order;
      this.holders = holders;
    }
  }

  /**
   * Call first, once the broker has opened the store. Finishes what a crash left undone, and
   * refuses a store whose content the plugin cannot work with.
   */
  void recover() throws IOException;

  /** Call last, even after a failure. */
  default void close() {}

  /** Fails while a database is out of reach, so that a restart would fail too. */
  default void probe() throws IOException {}

  /** What the broker reads through. {@code stock} is its persistence adapter. */
  default Readers readers(PersistenceAdapter stock) {
    return Readers.of(stock);
  }

  Batch begin();

  /** Refuses a body that {@link Batch#add} would refuse. Does not wait for the store. */
  default void refuseIfTooBig(long bytes) throws Refusal {}

  /**
   * Says that {@link #find} is about to be called for these adds and removes, so that a database
   * can answer with one query. Only the committer thread may call this.
   */
  default void prefetch(List<Event> events) throws IOException {}

  /** False if {@link Batch#outline} never succeeds. */
  default boolean keepsOutlines() {
    return false;
  }

  /** Gives the frames that committed batches have outlined since the anchor, oldest first. */
  default void readOutlines(String anchorQueue, Framer.Sink sink) throws IOException {}

  /**
   * Makes a change that the store cannot make in a transaction: create, delete, subscribe,
   * unsubscribe or update. Returns when it is on disk. Repeating a change is safe.
   */
  void change(Event event) throws IOException;

  SortedSet<String> destinations() throws IOException;

  boolean exists(String destination) throws IOException;

  long count(String destination) throws IOException;

  /** The total size of a destination's stored messages. */
  long bytes(String destination) throws IOException;

  /** The free space on the fullest of the store's disks; Long.MAX_VALUE if that is unknown. */
  long freeBytes();

  /** A subscribe event for each durable subscription of a topic. */
  List<Event> subscriptions(String destination) throws IOException;

  /** The stored message with that key, or null if the destination has none. */
  Pending find(String destination, String key) throws IOException;

  /** An add event with the stored message's content, or null if there is no such message. */
  Event read(String destination, String key) throws IOException;

  /**
   * Up to {@code limit} messages after index position {@code order}, oldest first; -1 for the
   * start.
   */
  List<Pending> page(String destination, long order, int limit) throws IOException;

  /** The key of the newest message of default priority, or null. */
  String lastKey(String destination) throws IOException;

  /** Hides from the broker's cursors the messages that a prepared XA transaction acknowledges. */
  void hide(List<MessageAck> acks) throws IOException;

  /** Undoes {@link #hide}. After a rollback the messages are delivered again. */
  void reveal(List<MessageAck> acks, boolean rolledBack) throws IOException;

  /** True if the calling thread owns a lock that the committer needs, so must not wait for it. */
  boolean isLockedByCaller();

  /** True if the store has never contained a destination or a message. */
  boolean isBlank() throws IOException;

  /**
   * Call at a start. Returns a reason to believe that messages were added or removed without an
   * event since the newest record of {@code queue} was written, or the empty string if there is
   * none.
   */
  String findBreakSince(String queue) throws IOException;

  /**
   * Does the store's periodic upkeep, and rewrites old messages of these queues so that they keep
   * no old journal file in use.
   */
  void tidy(List<String> queues) throws IOException;
}
