package io.mqtwin.plugin.format;

import java.io.IOException;
import java.util.List;
import java.util.Locale;
import org.apache.activemq.command.CommandTypes;
import org.apache.activemq.command.Message;

/**
 * One change to a broker's durable state. The fields and their order are those of {@code Event} in
 * {@code schemas/record.avsc}, which says what each means.
 */
public final class Event implements Cloneable {
  /** What an event does. */
  public enum Kind {
    ADD,
    REMOVE,
    UPDATE,
    CREATE,
    DELETE,
    SUBSCRIBE,
    UNSUBSCRIBE,
    SEED,
    SEEDED,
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

  /** Ids are copied into an event for searching only, so a long one is cut. */
  private static final int MAX_SEARCH_CHARS = 1024;

  private static final byte[] NOTHING = {};

  public long sequence;
  public Kind kind;
  boolean commitEnd;
  long time;
  public String destination;
  public String key;
  public boolean fresh;
  public boolean gone;
  public List<String> holders = List.of();
  public String subscription = "";
  public boolean unmatched;
  public boolean retroactive;
  public boolean prioritized;
  String messageId = "";
  long timestamp;
  long expiry;
  public int priority;
  String correlationId = "";
  long size;
  public int piece;
  public int pieces = 1;
  public byte[] body = NOTHING;

  public Event(Kind kind, String destination, String key) {
    this.kind = kind;
    this.destination = destination;
    this.key = key;
  }

  /** Fills the fields that people search by. */
  public Event describing(Message message) {
    messageId = searchable(message.getMessageId().toString());
    timestamp = message.getTimestamp();
    expiry = message.getExpiration();
    priority = message.getPriority();
    correlationId = searchable(message.getCorrelationId());
    return this;
  }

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

  /** True for a message whose content lies on a file server. Its type follows its length. */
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
