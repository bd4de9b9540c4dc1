package io.mqtwin.plugin.scheduler;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.mqtwin.plugin.format.Destinations;
import io.mqtwin.plugin.format.Scope;
import io.mqtwin.plugin.site.Site;
import io.mqtwin.plugin.store.InternalRecords;
import java.io.IOException;

/** Remembers, in the message store, which scheduler's store the records were last equal to. */
final class SchedulerUse {
  private final Site site;
  private final long number;

  /** {@code identity} is that of this broker's scheduler's store. */
  SchedulerUse(Site site, String identity) {
    this.site = site;
    number = InternalRecords.numberFor(identity);
  }

  boolean wasHere() throws IOException {
    return InternalRecords.key(number).equals(site.store.lastKey(Destinations.SCHEDULERS));
  }

  /** The scope with which this broker last kept the records, or null if it never has. */
  Scope scopeHere() throws IOException {
    byte[] text = InternalRecords.read(site.store, Destinations.SCHEDULERS, number);
    return text == null ? null : new Scope(new String(text, UTF_8));
  }

  void note(Scope scope) throws IOException {
    site.putInternalRecord(Destinations.SCHEDULERS, number, scope.text.getBytes(UTF_8));
  }
}
