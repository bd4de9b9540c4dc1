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
 * The plugin's own records. Each is an ordinary bytes message, so a broker without the plugin still
 * opens the store. All share one producer and have negative numbers, which the store's audit of
 * resends ignores: they take one of its slots and no more.
 */
public final class InternalRecords {
  private static final String PRODUCER = "ID:mqtwin:0:0:-";

  private InternalRecords() {}

  /** The key of note {@code number}, which is at least 1. */
  public static String key(long number) {
    return PRODUCER + number;
  }

  public static long numberOf(String key) {
    return Long.parseLong(key.substring(PRODUCER.length()));
  }

  /** A number for a note that is found by a name. */
  public static long numberFor(String name) {
    byte[] hash = Frame.sha256(name.getBytes(StandardCharsets.UTF_8), 0);
    return (ByteBuffer.wrap(hash).getLong() >>> 1) | 1;
  }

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

  /** The content of the one note of a queue that {@link #replace} writes, or null. */
  public static byte[] only(Store store, String queue) throws IOException {
    String key = store.lastKey(queue);
    return key == null ? null : read(store, queue, numberOf(key));
  }

  /** Under a new key, which no old remove names if the store should apply that again. */
  public static void replace(Store store, Store.Batch batch, String queue, byte[] content)
      throws IOException {
    String key = store.lastKey(queue);
    long number = key == null ? 0 : numberOf(key);
    if (key != null) {
      batch.remove(remove(queue, number));
    }
    batch.add(add(queue, number + 1, content), null);
  }

  /** The note's content, or null if there is no such note. */
  public static byte[] read(Store store, String queue, long number) throws IOException {
    Event stored = store.read(queue, key(number));
    return stored == null ? null : contentOf(stored);
  }

  public static byte[] contentOf(Event note) throws IOException {
    return OpenWire.bytesOf(OpenWire.unmarshal(note.body, Message.class).getContent());
  }
}
