package io.mqtwin.plugin.format;

import java.io.IOException;
import java.util.List;
import java.util.Locale;
import org.apache.activemq.command.CommandTypes;
import org.apache.activemq.command.Message;

/**
 * One change to a broker's durable state, such as a message added to a queue or removed from it.
 *
 * <p>The fields and their order on the wire are those of {@code Event} in {@code
 * schemas/record.avsc}, which documents them.
 */
public final class Event implements Cloneable {
  /** What an event does. The name in lower case is what Kafka and Delta store. */
  public enum Kind {
    /** Stores a message. */
    ADD,
    /** Removes a message from a queue, or from one durable subscription of a topic. */
    REMOVE,
    /** Replaces the content of a stored message. */
    UPDATE,
    /** Creates a destination. */
    CREATE,
    /** Deletes a destination and its messages. */
    DELETE,
    SUBSCRIBE,
    UNSUBSCRIBE,
    /** Begins a seed. The event's {@code holders} carry the lines of the scope. */
    SEED,
    /** Ends a seed. */
    SEEDED,
    /** An id-only event: the key of a message that has come and gone, for the duplicate check. */
    AUDIT;

    private static final Kind[] ALL = values();
    public final String word = name().toLowerCase(Locale.ROOT);

    static Kind of(String word) throws Refusal {
      for (Kind kind : ALL) {
        if (kind.word.equals(word)) {
          return kind;
        }
      }
      throw new Refusal("this plugin does not know events of kind '" + word + "'; upgrade it");
    }
  }

  /**
   * Message ids and correlation ids are copied only for searching, so longer ones are truncated.
   */
  private static final int MAX_SEARCH_CHARS = 1024;

  private static final byte[] NO_BODY = {};

  public long sequence;
  public Kind kind;
  boolean commitEnd;
  long time;
  public String destination;
  public String key;

  /** On an add: the destination did not contain this key before. */
  public boolean fresh;

  /** On a remove: the message has left the store, as no subscription still waits for it. */
  public boolean gone;

  /** On an add to a topic: the durable subscriptions that wait for the message. */
  public List<String> holders = List.of();

  public String subscription = "";
  public boolean unmatched;
  public boolean retroactive;
  public boolean prioritized;
  String messageId = "";
  long timestamp;
  public long expiry;
  public int priority;
  String correlationId = "";
  long size;
  public int piece;
  public int pieces = 1;
  public byte[] body = NO_BODY;

  /** Where a store that keeps outlines has written this add, or 0. This is not sent. */
  public long storedAt;

  public Event(Kind kind, String destination, String key) {
    this.kind = kind;
    this.destination = destination;
    this.key = key;
  }

  /** Copies from the message the headers by which the history can be searched. Returns this. */
  public Event describing(Message message) {
    messageId = searchable(message.getMessageId().toString());
    timestamp = message.getTimestamp();
    expiry = message.getExpiration();
    priority = message.getPriority();
    correlationId = searchable(message.getCorrelationId());
    return this;
  }

  /** A copy of this event with another body. */
  public Event with(byte[] newBody) {
    Event copy = copy();
    copy.body = newBody;
    copy.size = newBody.length;
    return copy;
  }

  Event copy() {
    try {
      return (Event) clone();
    } catch (CloneNotSupportedException impossible) {
      throw new IllegalStateException(impossible);
    }
  }

  public boolean isOnTopic() {
    return Destinations.isTopic(destination);
  }

  /**
   * True for the add of a blob message, whose content is on a file server. In OpenWire the byte
   * that gives a command's type follows its four-byte length.
   */
  public boolean addsBlob() {
    return kind == Kind.ADD
        && body.length > Integer.BYTES
        && body[Integer.BYTES] == CommandTypes.ACTIVEMQ_BLOB_MESSAGE;
  }

  public byte[] encoded() {
    AvroWriter out = new AvroWriter(body.length + 256);
    write(out);
    return out.toBytes();
  }

  public static Event decode(byte[] encoded) throws IOException {
    return read(new AvroReader(encoded, 0));
  }

  public void write(AvroWriter out) {
    out.number(sequence).text(kind.word).flag(commitEnd).number(time);
    out.text(destination).text(key).flag(fresh).flag(gone).texts(holders).text(subscription);
    out.flag(unmatched).flag(retroactive).flag(prioritized);
    out.text(messageId).number(timestamp).number(expiry).number(priority).text(correlationId);
    out.number(size).number(piece).number(pieces).bytes(body);
  }

  public static Event read(AvroReader in) throws Refusal {
    long sequence = in.number();
    Event event = new Event(Kind.of(in.text()), "", "");
    event.sequence = sequence;
    event.commitEnd = in.flag();
    event.time = in.number();
    event.destination = in.text();
    event.key = in.text();
    event.fresh = in.flag();
    event.gone = in.flag();
    event.holders = in.array(AvroReader::text);
    event.subscription = in.text();
    event.unmatched = in.flag();
    event.retroactive = in.flag();
    event.prioritized = in.flag();
    event.messageId = in.text();
    event.timestamp = in.number();
    event.expiry = in.number();
    event.priority = (int) in.number();
    event.correlationId = in.text();
    event.size = in.number();
    event.piece = (int) in.number();
    event.pieces = (int) in.number();
    event.body = in.bytes();
    return event;
  }

  private static String searchable(String id) {
    return id == null ? "" : id.substring(0, Math.min(id.length(), MAX_SEARCH_CHARS));
  }
}
