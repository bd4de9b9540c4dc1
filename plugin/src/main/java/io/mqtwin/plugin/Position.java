package io.mqtwin.plugin;

/** An event's place in its group. */
final class Position {
  static final Position START = new Position(0, 0);

  final long epoch;
  final long sequence;

  Position(long epoch, long sequence) {
    this.epoch = epoch;
    this.sequence = sequence;
  }

  static Position parse(String text) {
    int colon = text.indexOf(':');
    return new Position(
        Long.parseLong(text.substring(0, colon)), Long.parseLong(text.substring(colon + 1)));
  }

  boolean isBefore(Position other) {
    return epoch != other.epoch ? epoch < other.epoch : sequence < other.sequence;
  }

  boolean isAt(Position other) {
    return epoch == other.epoch && sequence == other.sequence;
  }

  @Override
  public String toString() {
    return epoch + ":" + sequence;
  }
}
