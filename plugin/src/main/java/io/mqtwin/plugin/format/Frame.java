package io.mqtwin.plugin.format;

import java.security.MessageDigest;
import java.security.NoSuchAlgorithmException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;

/**
 * A run of consecutive events with a header and a checksum. A primary's frames become Kafka records
 * unchanged, and replay sends compacted events to a standby in the same format.
 *
 * <p>Each frame of a primary contains the hash of the one before it, so readers of the Kafka log
 * can detect a missing or conflicting frame. {@code docs/internals.md} describes the envelope, and
 * {@code schemas/record.avsc} the content.
 */
public final class Frame {
  static final int MAX_BYTES = 512 * 1024;
  private static final byte[] MAGIC = {'M', 'Q', 'T', 'W', 1};
  private static final int HASH_BYTES = 32;
  private static final int PAYLOAD_OFFSET = MAGIC.length + HASH_BYTES;

  public final byte[] bytes;
  public final String group;
  public final long epoch;

  /** The first sequence that the frame covers. */
  public final long first;

  /** The last sequence that the frame covers. */
  public final long last;

  /** When the frame was made, in milliseconds since 1970. */
  public final long time;

  /** The bodies that the store also has, in order. Only a frame that was just made knows them. */
  public final List<Body> bodies = new ArrayList<>();

  private final AvroReader reader;

  private Frame(byte[] bytes) throws Refusal {
    this.bytes = bytes;
    reader = new AvroReader(bytes, PAYLOAD_OFFSET);
    reader.text(); // kind
    group = reader.text();
    reader.text(); // site
    epoch = reader.number();
    first = reader.number();
    last = reader.number();
    reader.flag(); // whole
    time = reader.number();
    reader.bytes(); // previous
    reader.map(); // attributes
  }

  /** Checks the format version and the checksum, and then decodes the header. */
  public static Frame parse(byte[] bytes) throws Refusal {
    if (bytes.length < PAYLOAD_OFFSET
        || !Arrays.equals(bytes, 0, MAGIC.length, MAGIC, 0, MAGIC.length)) {
      throw new Refusal("a record is not of format version 1; upgrade the plugin");
    }
    if (!Arrays.equals(
        bytes, MAGIC.length, PAYLOAD_OFFSET, sha256(bytes, PAYLOAD_OFFSET), 0, HASH_BYTES)) {
      throw new Refusal("a record does not match its checksum");
    }
    return new Frame(bytes);
  }

  /**
   * Builds the frame that follows {@code head} in the hash chain, from {@code count} encoded
   * events. {@code whole} says that the frame ends at a point where a standby may be promoted.
   */
  static Frame after(
      Head head, String group, String site, AvroWriter events, int count, boolean whole)
      throws Refusal {
    AvroWriter out = new AvroWriter(events.size() + 256);
    out.raw(Arrays.copyOf(MAGIC, PAYLOAD_OFFSET), 0, PAYLOAD_OFFSET)
        .text("frame")
        .text(group)
        .text(site);
    long sequence = head.position.sequence;
    out.number(head.position.epoch).number(sequence + 1).number(sequence + count).flag(whole);
    // The time never decreases along the chain: readers use it to tell a fork from an old repeat.
    out.number(Math.max(head.time, System.currentTimeMillis())).bytes(head.hash).map(Map.of());
    byte[] bytes = out.block(count).append(events).number(0).toBytes();
    System.arraycopy(sha256(bytes, PAYLOAD_OFFSET), 0, bytes, MAGIC.length, HASH_BYTES);
    return new Frame(bytes);
  }

  /** The end of the hash chain when this frame is the newest. */
  public Head head() {
    byte[] hash = Arrays.copyOfRange(bytes, MAGIC.length, PAYLOAD_OFFSET);
    return new Head(new Position(epoch, last), hash, time);
  }

  /** Decodes the events. Call it only once, as it consumes the frame's reader. */
  public List<Event> events() throws Refusal {
    return reader.array(Event::read);
  }

  public static byte[] sha256(byte[] bytes, int from) {
    try {
      MessageDigest digest = MessageDigest.getInstance("SHA-256");
      digest.update(bytes, from, bytes.length - from);
      return digest.digest();
    } catch (NoSuchAlgorithmException impossible) {
      throw new IllegalStateException(impossible);
    }
  }

  /** A message's body, or a piece of one, inside a frame. */
  public static final class Body {
    /** Where it begins in the frame's bytes. */
    public final int start;

    public final int length;

    /** The {@link Event#storedAt} of its add. */
    public final long storedAt;

    /** How many bytes of the stored body precede this piece. */
    public final int skipped;

    Body(int start, int length, long storedAt, int skipped) {
      this.start = start;
      this.length = length;
      this.storedAt = storedAt;
      this.skipped = skipped;
    }
  }

  /** The end of a hash chain: the position, hash and time from which the next frame continues. */
  public static final class Head {
    public final Position position;
    public final byte[] hash;
    public final long time;

    public Head(Position position, byte[] hash, long time) {
      this.position = position;
      this.hash = hash;
      this.time = time;
    }
  }
}
