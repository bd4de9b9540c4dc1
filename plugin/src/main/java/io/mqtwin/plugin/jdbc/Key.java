package io.mqtwin.plugin.jdbc;

/** What identifies a message in ActiveMQ's table: CONTAINER, MSGID_PROD and MSGID_SEQ. */
final class Key {
  final String container;
  final String producer;
  final long sequence;

  Key(String container, String producer, long sequence) {
    this.container = container;
    this.producer = producer;
    this.sequence = sequence;
  }

  /** From the key of an event, which is a producer's id, a colon and a sequence number. */
  static Key of(String container, String key) {
    return new Key(container, Names.fit(producerOf(key), Names.STOCK_CHARS), sequenceOf(key));
  }

  static String producerOf(String key) {
    return key.substring(0, key.lastIndexOf(':'));
  }

  static long sequenceOf(String key) {
    return Long.parseLong(key.substring(key.lastIndexOf(':') + 1));
  }

  @Override
  public boolean equals(Object other) {
    return other instanceof Key
        && sequence == ((Key) other).sequence
        && producer.equals(((Key) other).producer)
        && container.equals(((Key) other).container);
  }

  @Override
  public int hashCode() {
    return (container.hashCode() * 31 + producer.hashCode()) * 1_000_003 + Long.hashCode(sequence);
  }
}
