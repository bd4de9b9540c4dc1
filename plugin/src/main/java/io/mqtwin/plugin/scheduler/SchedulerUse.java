package io.mqtwin.plugin.scheduler;

import io.mqtwin.plugin.format.AvroReader;
import io.mqtwin.plugin.format.AvroWriter;
import io.mqtwin.plugin.format.Destinations;
import io.mqtwin.plugin.format.Scope;
import io.mqtwin.plugin.site.Site;
import io.mqtwin.plugin.store.InternalRecords;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;

/**
 * Remembers, in the message store, which of a site's scheduler's stores have copies of the records,
 * and which was in use last. A master and its slave can each have their own.
 */
final class SchedulerUse {
  private static final long NUMBER = 1;
  private static final String LAST = "last";
  private static final String UNTIL = "until.";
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

  /** When the site left its group, if it has done so since this store was last in use. */
  long recordedUntilMillis() {
    return Long.parseLong(fields.getOrDefault(UNTIL + identity, Long.toString(Long.MAX_VALUE)));
  }

  /** The scope in which this store's scheduled messages have had records, or null. */
  Scope scopeHere() {
    return fields.containsKey(SCOPE + identity) ? new Scope(fields.get(SCOPE + identity)) : null;
  }

  void setScopeHere(Scope scope) throws IOException {
    fields.put(SCOPE + identity, scope.text);
    fields.remove(UNTIL + identity);
    save();
  }

  /** Call when this store equals the records, and before any of its messages fires. */
  void takeOver(Scope scope) throws IOException {
    fields.put(LAST, identity);
    setScopeHere(scope);
  }

  /** The record stays until the other broker has dropped its outdated copies too. */
  void leave() throws IOException {
    if (fields.remove(SCOPE + identity) == null) {
      return;
    }
    fields.remove(UNTIL + identity);
    List<String> others = new ArrayList<>(fields.keySet());
    others.removeIf(key -> !key.startsWith(SCOPE));
    for (String key : others) {
      // The scheduler rounds a message's start up, by less than a second.
      String until = Long.toString(System.currentTimeMillis() + 1000);
      fields.putIfAbsent(UNTIL + key.substring(SCOPE.length()), until);
    }
    if (!others.isEmpty()) {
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
