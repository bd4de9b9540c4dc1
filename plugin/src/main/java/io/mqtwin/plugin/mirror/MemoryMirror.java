package io.mqtwin.plugin.mirror;

import io.mqtwin.plugin.format.AvroReader;
import io.mqtwin.plugin.format.AvroWriter;
import io.mqtwin.plugin.format.Scope;
import io.mqtwin.plugin.site.Operation;
import io.mqtwin.plugin.site.Site;
import io.mqtwin.plugin.store.InternalRecords;
import io.mqtwin.plugin.store.Store;
import java.io.IOException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.HashMap;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.function.Supplier;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Replicates one kind of state that ActiveMQ keeps outside its message store, as one internal
 * record for each named item. A primary keeps the records equal to the broker's memory, and any
 * site restores its memory from them when it opens.
 *
 * @param <T> an item's value, whose {@code equals} decides whether the item may have changed
 */
abstract class MemoryMirror<T> {
  private static final Logger LOG = LoggerFactory.getLogger(MemoryMirror.class);
  private static final int MAX_OPERATIONS_PER_COMMIT = 1024;

  private final Site site;
  private final String queue;

  /**
   * A cache of the records' values by name; null if it must be read from the store again. An empty
   * value means that the record exists and has not been compared yet.
   */
  private Map<String, Optional<T>> recorded;

  MemoryMirror(Site site, String queue) {
    this.site = site;
    this.queue = queue;
  }

  /** Every item that the open broker now has, by name. */
  abstract Map<String, T> current(Scope scope) throws IOException;

  abstract byte[] encode(T value) throws IOException;

  /** Puts one item, as {@link #encode} wrote it, into the broker's memory. */
  abstract void restore(String name, byte[] content) throws Exception;

  /**
   * Restores every recorded item, and logs and skips one that the broker rejects. Call after the
   * destinations have loaded.
   */
  final synchronized void restoreAll() throws IOException {
    for (Map.Entry<String, byte[]> record : readAll().entrySet()) {
      try {
        restore(record.getKey(), record.getValue());
      } catch (IOException failure) {
        throw failure;
      } catch (Exception refused) { // for example under rejectDurableConsumers
        LOG.error(
            "mqtwin: this broker refused to restore {} from {}", record.getKey(), queue, refused);
      }
    }
  }

  final synchronized void updateAllRecords(Scope scope) throws IOException {
    Map<String, T> now = current(scope);
    Set<String> names = new HashSet<>(recorded().keySet());
    names.addAll(now.keySet());
    updateRecords(names, now);
  }

  /**
   * Updates one item's record, or removes it if the value is null. The value is read under this
   * object's lock, so that an older value never replaces a newer one.
   */
  final synchronized void updateRecord(String name, Supplier<T> value) throws IOException {
    updateRecords(Set.of(name), Collections.singletonMap(name, value.get()));
  }

  /** Drops the cache. Call when the records may have been deleted. */
  final synchronized void forgetRecorded() {
    recorded = null;
  }

  private void updateRecords(Set<String> names, Map<String, T> now) throws IOException {
    Map<String, Optional<T>> known = recorded();
    recorded = null; // a failed commit must not leave the cache ahead of the store
    List<Operation> changes = new ArrayList<>();
    for (String name : names) {
      T value = now.get(name);
      if (value == null
          ? known.remove(name) == null
          : isSame(known.put(name, Optional.of(value)), value)) {
        continue;
      }
      long number = InternalRecords.numberFor(name);
      byte[] content =
          value == null ? null : new AvroWriter(256).text(name).bytes(encode(value)).toBytes();
      if (!Arrays.equals(content, InternalRecords.read(site.store, queue, number))) {
        LOG.debug("mqtwin: {} has changed in memory, so updating {}", name, queue);
        changes.add(new Operation(InternalRecords.remove(queue, number)));
        if (content != null) {
          changes.add(new Operation(InternalRecords.add(queue, number, content)));
        }
      }
      if (changes.size() >= MAX_OPERATIONS_PER_COMMIT) {
        site.committer().commit(changes);
        changes = new ArrayList<>();
      }
    }
    if (!changes.isEmpty()) {
      site.committer().commit(changes);
    }
    recorded = known;
  }

  private boolean isSame(Optional<T> before, T value) {
    return Optional.of(value).equals(before);
  }

  private Map<String, Optional<T>> recorded() throws IOException {
    if (recorded == null) {
      Map<String, Optional<T>> unknown = new HashMap<>();
      readAll().keySet().forEach(name -> unknown.put(name, Optional.empty()));
      recorded = unknown;
    }
    return recorded;
  }

  private Map<String, byte[]> readAll() throws IOException {
    Map<String, byte[]> all = new LinkedHashMap<>();
    for (Store.Pending stored : site.store.page(queue, -1, Integer.MAX_VALUE)) {
      AvroReader in =
          new AvroReader(InternalRecords.contentOf(site.store.read(queue, stored.key)), 0);
      all.put(in.text(), in.bytes());
    }
    return all;
  }
}
