package io.mqtwin.plugin.format;

/** A key that may be absent. Its own type makes every reader decide what absence means. */
public final class OptionalKey<T> {
  final Key<T> key;

  OptionalKey(Key<T> key) {
    this.key = key;
  }
}
