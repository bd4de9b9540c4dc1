package io.mqtwin.plugin.jdbc;

import io.mqtwin.plugin.format.Destinations;
import java.util.Arrays;
import java.util.Map;
import java.util.NavigableSet;
import java.util.TreeMap;
import java.util.concurrent.ConcurrentSkipListSet;

/** What the {@link Catalog} knows of one destination. Its size does not grow with the backlog. */
final class StoredDestination {
  final String name;

  /** The value in the column CONTAINER: the name, or an alias. */
  final String container;

  /** Null unless the container is an alias. */
  Entry alias;

  final Map<String, Subscription> subscriptions = new TreeMap<>();

  /** The ids of new messages that the broker's cursors must not see yet. Needs no lock. */
  final NavigableSet<Long> unreleased = new ConcurrentSkipListSet<>();

  /** For each priority, the number of messages. */
  final long[] counts = new long[Row.PRIORITIES];

  /**
   * For each priority, an id below every message. A query begins there, and so skips the deleted
   * rows that the database has not cleaned up yet.
   */
  final long[] floors = new long[Row.PRIORITIES];

  long bytes;

  /** The sum of its rows' hashes. */
  long checksum;

  // These two change only after a commit, and need no lock.
  volatile long committedCount;
  volatile long committedBytes;

  StoredDestination(String name, String container) {
    this.name = name;
    this.container = container;
  }

  boolean isTopic() {
    return Destinations.isTopic(name);
  }

  long count() {
    return Arrays.stream(counts).sum();
  }

  /** Cursors stop below this id. */
  long firstUnreleased() {
    Long first = unreleased.ceiling(Long.MIN_VALUE);
    return first == null ? Long.MAX_VALUE : first;
  }
}
