package io.mqtwin.plugin.site;

import io.mqtwin.plugin.format.Event;
import io.mqtwin.plugin.format.Framer;
import io.mqtwin.plugin.format.OpenWire;
import io.mqtwin.plugin.format.Scope;
import io.mqtwin.plugin.store.Store;
import java.io.IOException;
import java.util.List;
import java.util.SortedSet;
import org.apache.activemq.command.Message;

/**
 * Copies the whole state into the log as ordinary events, while clients go on.
 *
 * <p>It walks the destinations by name, and each from its oldest message, a page at a time between
 * commits. A live change is recorded only if the walk has passed its place; otherwise the walk will
 * meet its outcome. So the events apply in one pass, in their own order, and leave the primary's
 * state. Only the destination's name is stored: after a restart that one is deleted and copied
 * again, as KahaDB may hand out a place a second time.
 */
final class Seeder {
  private static final int PAGE_MESSAGES = 256;
  private static final int PAGE_BYTES = 1 << 20;
  private static final long NOT_BEGUN = -2;

  private final Store store;
  private final Scope scope;
  private String destination;
  private long order = NOT_BEGUN;
  private boolean partlyCopied;
  private long owedMessages;
  private long owedBytes;

  /** Resumes at a destination; the empty name is before all. */
  Seeder(Store store, Scope scope, String destination) {
    this.scope = scope;
    this.store = store;
    this.destination = destination;
    partlyCopied = !destination.isEmpty();
  }

  String at() {
    return destination;
  }

  /** Says whether a live change, to the message at {@code place} if to any, must be recorded. */
  boolean hasPassed(Event event, long place) {
    int comparison = event.destination.compareTo(destination);
    boolean passed = comparison < 0 || (comparison == 0 && place <= order);
    if (comparison == 0 && !passed && event.kind == Event.Kind.ADD) {
      // The next page makes up for it, or the walk might never reach the end.
      owedMessages++;
      owedBytes += event.body.length;
    }
    return passed;
  }

  /** Call after a change that may have taken a destination's index away. */
  void noteChange(Event event) throws IOException {
    if (event.destination.equals(destination) && !store.exists(destination)) {
      partlyCopied = true;
      order = NOT_BEGUN;
    }
  }

  /** Forgets what is owed, so that the page after a pause is of ordinary size. */
  void pause() {
    owedMessages = 0;
    owedBytes = 0;
  }

  /** Records one page, and returns true if that ended the seed. */
  boolean copyPage(Framer framer) throws IOException {
    owedMessages += PAGE_MESSAGES;
    owedBytes += PAGE_BYTES;
    SortedSet<String> names = null;
    while (owedMessages > 0 && owedBytes > 0) {
      if (order == NOT_BEGUN) {
        begin(framer);
      }
      if (!destination.isEmpty() && !copyMessages(framer)) {
        continue;
      }
      names = names == null ? store.destinations() : names;
      String next =
          names.tailSet(destination + '\0').stream().filter(scope::covers).findFirst().orElse(null);
      if (next == null) {
        record(framer, new Event(Event.Kind.SEEDED, "", ""));
        return true;
      }
      destination = next;
      order = NOT_BEGUN;
      owedMessages--;
    }
    pause();
    return false;
  }

  private void begin(Framer framer) throws IOException {
    if (partlyCopied) {
      record(framer, new Event(Event.Kind.DELETE, destination, ""));
    }
    if (!destination.isEmpty() && store.exists(destination)) {
      record(framer, new Event(Event.Kind.CREATE, destination, ""));
      for (Event subscribe : store.subscriptions(destination)) {
        record(framer, subscribe.with(subscribe.body));
      }
    }
    partlyCopied = false;
    order = -1;
  }

  /** Returns true at the destination's end. */
  private boolean copyMessages(Framer framer) throws IOException {
    List<Store.Pending> page = store.page(destination, order, PAGE_MESSAGES);
    for (Store.Pending held : page) {
      if (owedBytes <= 0) {
        return false;
      }
      Event stored = store.read(destination, held.key);
      Event add =
          stored.with(stored.body).describing(OpenWire.unmarshal(stored.body, Message.class));
      add.fresh = true;
      add.holders = held.holders;
      if (!add.isOnTopic() || !held.holders.isEmpty()) {
        record(framer, add);
      }
      order = held.order;
      owedMessages--;
      owedBytes -= add.body.length;
    }
    return page.size() < PAGE_MESSAGES;
  }

  private static void record(Framer framer, Event event) throws IOException {
    framer.append(event);
    framer.endCommit();
  }
}
