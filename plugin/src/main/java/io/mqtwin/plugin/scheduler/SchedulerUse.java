package io.mqtwin.plugin.scheduler;

import io.mqtwin.plugin.format.AvroReader;
import io.mqtwin.plugin.format.AvroWriter;
import io.mqtwin.plugin.format.Destinations;
import io.mqtwin.plugin.format.Scope;
import io.mqtwin.plugin.site.Site;
import io.mqtwin.plugin.store.InternalRecords;
import java.io.IOException;
import java.util.Map;
import java.util.TreeMap;

/**
 * Remembers, in the message store, which of a site's scheduler's stores have copies of the records,
 * and which was in use last. A master and its slave can each have their own.
 */
final class SchedulerUse {
  private static final long NUMBER = 1;
  private static final String LAST = "last";
  private static final String SINCE = "since";
  private static final String SCOPE = "scope.";

  private final Site site;
  private final String identity;
  private final Map<String, String> fields = new TreeMap<>();

  /** {@code identity} is that of this broker's scheduler's store. */
  SchedulerUse(Site site, String identity) throws IOException {
    this.site = site;
    this.identity = identity;
    byte[] stored = InternalRecords.read(site.store, Destinations.SCHEDULERS, NUMBER);
    if (stored != null) {
      fields.putAll(new AvroReader(stored, 0).map());
    }
  }

  boolean wasHere() {
    return identity.equals(fields.get(LAST));
  }

  /** When the store that was in use last took over. */
  long sinceMillis() {
    return Long.parseLong(fields.getOrDefault(SINCE, "0"));
  }

  /** The scope in which this store's scheduled messages have had records, or null. */
  Scope scopeHere() {
    return fields.containsKey(SCOPE + identity) ? new Scope(fields.get(SCOPE + identity)) : null;
  }

  void setScopeHere(Scope scope) throws IOException {
    fields.put(SCOPE + identity, scope.text);
    save();
  }

  /** Call when this store equals the records, and before any of its messages fires. */
  void takeOver(Scope scope) throws IOException {
    if (!wasHere()) {
      fields.put(LAST, identity);
      fields.put(SINCE, Long.toString(System.currentTimeMillis()));
    }
    setScopeHere(scope);
  }

  /** The record stays until the other broker has dropped its outdated copies too. */
  void leave() throws IOException {
    if (fields.remove(SCOPE + identity) == null) {
      return;
    }
    if (fields.keySet().stream().anyMatch(key -> key.startsWith(SCOPE))) {
      save();
    } else {
      site.removeInternalRecord(Destinations.SCHEDULERS, NUMBER);
    }
  }

  private void save() throws IOException {
    byte[] content = new AvroWriter(256).map(fields).toBytes();
    site.putInternalRecord(Destinations.SCHEDULERS, NUMBER, content);
  }
}
