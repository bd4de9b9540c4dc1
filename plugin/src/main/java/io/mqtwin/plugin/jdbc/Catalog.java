package io.mqtwin.plugin.jdbc;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.HashMap;
import java.util.HashSet;
import java.util.LinkedHashSet;
import java.util.Map;
import java.util.NavigableMap;
import java.util.Set;
import java.util.concurrent.ConcurrentSkipListMap;
import java.util.zip.CRC32;

/**
 * What the plugin keeps in memory about the database, so that most questions need no query. A write
 * changes it before the commit, under the store's lock. If that write fails, the broker restarts
 * and reads the catalog anew.
 */
final class Catalog {
  private static final int BUCKETS = 1 << 16;

  /** By name. May be read without the lock. */
  final NavigableMap<String, StoredDestination> destinations = new ConcurrentSkipListMap<>();

  final Map<String, StoredDestination> byContainer = new HashMap<>();

  /** The subscriptions whose marks may be able to move, with the longest waiting first. */
  final Set<Subscription> withNewAcks = new LinkedHashSet<>();

  /** The highest id that a message or an entry has had. */
  long lastId;

  /** The sum of the hashes of all messages and subscriptions. */
  long checksum;

  /**
   * For each hash of a destination and a producer, a bound on the sequence numbers that were
   * stored. A producer counts upwards, so most new messages are known to be new without a query.
   */
  private final long[] sequenceBounds = new long[BUCKETS];

  private final Set<StoredDestination> changed = new HashSet<>();

  static long hash(String text) {
    CRC32 crc = new CRC32();
    crc.update(text.getBytes(UTF_8));
    return crc.getValue();
  }

  StoredDestination create(String name, String container) {
    StoredDestination destination = new StoredDestination(name, container);
    destinations.put(name, destination);
    byContainer.put(container, destination);
    return destination;
  }

  void drop(StoredDestination destination) {
    destinations.remove(destination.name);
    byContainer.remove(destination.container);
    checksum -= destination.checksum;
    for (Subscription subscription : destination.subscriptions.values()) {
      checksum -= subscription.hash();
      withNewAcks.remove(subscription);
    }
  }

  void added(StoredDestination destination, Row row) {
    if (destination.counts[row.band] == 0) {
      destination.floors[row.band] = row.id - 1;
    }
    int bucket = bucketOf(row.key);
    sequenceBounds[bucket] = Math.max(sequenceBounds[bucket], magnitudeOf(row.key));
    count(destination, row, 1);
  }

  void removed(StoredDestination destination, Row row) {
    count(destination, row, -1);
  }

  /** Counts a row, or with a sign of -1 stops counting it. */
  void count(StoredDestination destination, Row row, int sign) {
    long hash = sign * row.hash();
    destination.counts[row.band] += sign;
    destination.bytes += sign * row.size;
    destination.checksum += hash;
    checksum += hash;
    row.holders.forEach(holder -> holder.count(row, sign));
    changed.add(destination);
  }

  boolean mayContain(StoredDestination destination, Key key) {
    return magnitudeOf(key) <= sequenceBounds[bucketOf(key)] && destination.count() > 0;
  }

  /** Call after each commit. */
  void publish() {
    for (StoredDestination destination : changed) {
      destination.committedCount = destination.count();
      destination.committedBytes = destination.bytes;
    }
    changed.clear();
  }

  private static int bucketOf(Key key) {
    return (key.container.hashCode() * 31 + key.producer.hashCode()) & (BUCKETS - 1);
  }

  /** The plugin's own records count downwards from -1. */
  private static long magnitudeOf(Key key) {
    return key.sequence < 0 ? ~key.sequence : key.sequence;
  }
}
