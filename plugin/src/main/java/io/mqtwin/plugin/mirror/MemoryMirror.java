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
 * One kind of state that ActiveMQ keeps outside its store, as a replicated note for each name. A
 * primary keeps the notes equal to its memory, and any site takes them back as it opens.
 */
abstract class MemoryMirror<T> {
  private static final Logger LOG = LoggerFactory.getLogger(MemoryMirror.class);
  private static final int MAX_OPERATIONS = 1024;

  private final Site site;
  private final String queue;

  /** What each note holds; an empty value stands for one that has not been compared yet. */
  private Map<String, Optional<T>> noted;

  MemoryMirror(Site site, String queue) {
    this.site = site;
    this.queue = queue;
  }

  /** All of it that the open broker has, by name. */
  abstract Map<String, T> current(Scope scope) throws IOException;

  abstract byte[] encode(T value) throws IOException;

  abstract void restore(String name, byte[] content) throws Exception;

  /** Call when the destinations are loaded. */
  final synchronized void restoreAll() throws IOException {
    for (Map.Entry<String, byte[]> note : readAll().entrySet()) {
      try {
        restore(note.getKey(), note.getValue());
      } catch (IOException failure) {
        throw failure;
      } catch (Exception refused) { // such as by rejectDurableConsumers
        LOG.error("mqtwin: this broker does not take {} of {}", note.getKey(), queue, refused);
      }
    }
  }

  final synchronized void noteAll(Scope scope) throws IOException {
    Map<String, T> now = current(scope);
    Set<String> names = new HashSet<>(noted().keySet());
    names.addAll(now.keySet());
    note(names, now);
  }

  /** The value is asked for under the lock, so that an older one never replaces a newer. */
  final synchronized void note(String name, Supplier<T> value) throws IOException {
    note(Set.of(name), Collections.singletonMap(name, value.get()));
  }

  /** Call when the notes may have been deleted. */
  final synchronized void forgetNotes() {
    noted = null;
  }

  private void note(Set<String> names, Map<String, T> now) throws IOException {
    Map<String, Optional<T>> known = noted();
    noted = null; // until the commits have succeeded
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
        changes.add(new Operation(InternalRecords.remove(queue, number)));
        if (content != null) {
          changes.add(new Operation(InternalRecords.add(queue, number, content)));
        }
      }
      if (changes.size() >= MAX_OPERATIONS) {
        site.committer().commit(changes);
        changes = new ArrayList<>();
      }
    }
    if (!changes.isEmpty()) {
      site.committer().commit(changes);
    }
    noted = known;
  }

  private boolean isSame(Optional<T> before, T value) {
    return Optional.of(value).equals(before);
  }

  private Map<String, Optional<T>> noted() throws IOException {
    if (noted == null) {
      Map<String, Optional<T>> unknown = new HashMap<>();
      readAll().keySet().forEach(name -> unknown.put(name, Optional.empty()));
      noted = unknown;
    }
    return noted;
  }

  private Map<String, byte[]> readAll() throws IOException {
    Map<String, byte[]> all = new LinkedHashMap<>();
    for (Store.Pending held : site.store.page(queue, -1, Integer.MAX_VALUE)) {
      AvroReader in =
          new AvroReader(InternalRecords.contentOf(site.store.read(queue, held.key)), 0);
      all.put(in.text(), in.bytes());
    }
    return all;
  }
}
