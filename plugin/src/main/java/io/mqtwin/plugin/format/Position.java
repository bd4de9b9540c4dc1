package io.mqtwin.plugin.format;

/**
 * An event's place in its group's order, written {@code epoch:sequence}. An epoch is one site's
 * time as primary, and the sequence counts that epoch's events from 1.
 */
public final class Position {
  /** The position before any event. */
  public static final Position START = new Position(0, 0);

  public final long epoch;
  public final long sequence;

  public Position(long epoch, long sequence) {
    this.epoch = epoch;
    this.sequence = sequence;
  }

  public static Position parse(String text) {
    int colon = text.indexOf(':');
    return new Position(
        Long.parseLong(text.substring(0, colon)), Long.parseLong(text.substring(colon + 1)));
  }

  public boolean isBefore(Position other) {
    return epoch != other.epoch ? epoch < other.epoch : sequence < other.sequence;
  }

  public boolean isAt(Position other) {
    return epoch == other.epoch && sequence == other.sequence;
  }

  @Override
  public String toString() {
    return epoch + ":" + sequence;
  }
}
