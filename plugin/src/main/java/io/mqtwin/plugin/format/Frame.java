package io.mqtwin.plugin.format;

import java.security.MessageDigest;
import java.security.NoSuchAlgorithmException;
import java.util.Arrays;
import java.util.List;
import java.util.Map;

/**
 * A record of the log that carries events: a frame from a primary, or a part of a segment from
 * replay. {@code docs/formats.md} describes the envelope, and {@code schemas/record.avsc} the rest.
 */
public final class Frame {
  static final int MAX_BYTES = 512 * 1024;
  private static final byte[] MAGIC = {'M', 'Q', 'T', 'W', 1};
  private static final int HASH_BYTES = 32;
  private static final int PAYLOAD_AT = MAGIC.length + HASH_BYTES;

  public final byte[] bytes;
  public final String group;
  public final long epoch;
  public final long first;
  public final long last;
  public final long time;
  private final AvroReader rest;

  private Frame(byte[] bytes) throws Refusal {
    this.bytes = bytes;
    rest = new AvroReader(bytes, PAYLOAD_AT);
    rest.text(); // kind
    group = rest.text();
    rest.text(); // site
    epoch = rest.number();
    first = rest.number();
    last = rest.number();
    rest.flag(); // whole
    time = rest.number();
    rest.bytes(); // previous
    rest.map(); // attributes
  }

  /** Checks the envelope before anything inside it is decoded. */
  public static Frame parse(byte[] bytes) throws Refusal {
    if (bytes.length < PAYLOAD_AT
        || !Arrays.equals(bytes, 0, MAGIC.length, MAGIC, 0, MAGIC.length)) {
      throw new Refusal("a record is not of format version 1; upgrade the plugin");
    }
    if (!Arrays.equals(bytes, MAGIC.length, PAYLOAD_AT, sha256(bytes, PAYLOAD_AT), 0, HASH_BYTES)) {
      throw new Refusal("a record does not match its checksum");
    }
    return new Frame(bytes);
  }

  /** Makes the frame that follows {@code head}, from {@code count} encoded events. */
  static Frame after(
      Head head, String group, String site, AvroWriter events, int count, boolean whole)
      throws Refusal {
    AvroWriter out = new AvroWriter(events.size() + 256);
    out.raw(Arrays.copyOf(MAGIC, PAYLOAD_AT), PAYLOAD_AT).text("frame").text(group).text(site);
    long sequence = head.position.sequence;
    out.number(head.position.epoch).number(sequence + 1).number(sequence + count).flag(whole);
    // Readers rely on a time that never falls along the chain to tell a fork from an old repeat.
    out.number(Math.max(head.time, System.currentTimeMillis())).bytes(head.hash).map(Map.of());
    byte[] bytes = out.block(count).append(events).number(0).toBytes();
    System.arraycopy(sha256(bytes, PAYLOAD_AT), 0, bytes, MAGIC.length, HASH_BYTES);
    return new Frame(bytes);
  }

  public Head head() {
    byte[] hash = Arrays.copyOfRange(bytes, MAGIC.length, PAYLOAD_AT);
    return new Head(new Position(epoch, last), hash, time);
  }

  /** Decodes the events. It can be called once. */
  public List<Event> events() throws Refusal {
    return rest.array(Event::read);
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

  /** The end of a hash chain. */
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
