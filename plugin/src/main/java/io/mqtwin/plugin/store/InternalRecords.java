package io.mqtwin.plugin.store;

import io.mqtwin.plugin.format.Destinations;
import io.mqtwin.plugin.format.Event;
import io.mqtwin.plugin.format.Frame;
import io.mqtwin.plugin.format.OpenWire;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import org.apache.activemq.command.ActiveMQBytesMessage;
import org.apache.activemq.command.Message;
import org.apache.activemq.command.MessageId;
import org.apache.activemq.util.ByteSequence;

/**
 * Reads and builds the records that the plugin keeps for itself in the message store, such as the
 * site's state and the outbox's frames. A record is identified by its queue and a number.
 *
 * <p>Each record is an ordinary bytes message, so a broker without the plugin can still open the
 * store. All records share one producer id and have negative sequence numbers, which KahaDB's
 * duplicate check ignores. So they take up just one of the producers that the check tracks.
 */
public final class InternalRecords {
  private static final String PRODUCER = "ID:mqtwin:0:0:-";

  private InternalRecords() {}

  /** The store's key for record {@code number}, which is at least 1. */
  public static String key(long number) {
    return PRODUCER + number;
  }

  public static long numberOf(String key) {
    return Long.parseLong(key.substring(PRODUCER.length()));
  }

  /** A positive record number derived from a hash, for a record that is looked up by name. */
  public static long numberFor(String name) {
    byte[] hash = Frame.sha256(name.getBytes(StandardCharsets.UTF_8), 0);
    return (ByteBuffer.wrap(hash).getLong() >>> 1) | 1;
  }

  /** The event that stores a record. Nothing is written until the caller commits the event. */
  public static Event add(String queue, long number, byte[] content) throws IOException {
    ActiveMQBytesMessage message = new ActiveMQBytesMessage();
    message.setMessageId(new MessageId(key(number)));
    message.setDestination(Destinations.parse(queue));
    message.setPersistent(true);
    message.setContent(new ByteSequence(content));
    return new Event(Event.Kind.ADD, queue, key(number)).with(OpenWire.marshal(message));
  }

  public static Event remove(String queue, long number) {
    return new Event(Event.Kind.REMOVE, queue, key(number));
  }

  /** The content of the single record that {@link #replace} keeps in a queue, or null. */
  public static byte[] only(Store store, String queue) throws IOException {
    String key = store.lastKey(queue);
    return key == null ? null : read(store, queue, numberOf(key));
  }

  /**
   * Replaces a queue's single record as part of a batch. The new record gets a new key, so that it
   * survives if KahaDB's recovery applies an old remove again.
   */
  public static void replace(Store store, Store.Batch batch, String queue, byte[] content)
      throws IOException {
    String key = store.lastKey(queue);
    long number = key == null ? 0 : numberOf(key);
    if (key != null) {
      batch.remove(remove(queue, number));
    }
    batch.add(add(queue, number + 1, content), null);
  }

  /** The record's content, or null if there is no such record. */
  public static byte[] read(Store store, String queue, long number) throws IOException {
    Event stored = store.read(queue, key(number));
    return stored == null ? null : contentOf(stored);
  }

  public static byte[] contentOf(Event stored) throws IOException {
    return OpenWire.bytesOf(OpenWire.unmarshal(stored.body, Message.class).getContent());
  }
}
