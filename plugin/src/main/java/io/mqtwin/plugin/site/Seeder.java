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
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Writes a seed: a snapshot of the primary's store, as ordinary events, while clients keep working.
 * It scans the destinations in order of name, each from its oldest message, and copies one page at
 * a time between client commits. Only the committer thread calls it.
 *
 * <p>Invariants:
 *
 * <ul>
 *   <li>A client's change is recorded only if the scan has already passed the place that it
 *       changes. Otherwise the scan will copy the result of the change later.
 *   <li>So a standby that applies the seed's events and the clients' events in one pass, in their
 *       recorded order, ends with the primary's state.
 *   <li>Each page grows by what clients added ahead of the scan in the current destination, so that
 *       the scan reaches the end of a busy queue.
 * </ul>
 *
 * <p>The class errs towards copying again. Only the name of the current destination is saved,
 * because KahaDB may reuse index positions after a restart. The resumed seed deletes that
 * destination on the standby, and copies it from its start.
 */
final class Seeder {
  private static final Logger LOG = LoggerFactory.getLogger(Seeder.class);
  private static final int PAGE_MESSAGES = 256;
  private static final int PAGE_BYTES = 1 << 20;
  private static final long NOT_BEGUN = -2;

  private final Store store;
  private final Scope scope;
  private String destination;

  /** The index position of the last copied message; -1 before the destination's first message. */
  private long order = NOT_BEGUN;

  /**
   * True if a standby may have an outdated part of the current destination, to be deleted first.
   */
  private boolean partlyCopied;

  /** How many more messages the current page, or else the next one, may copy. */
  private long budgetMessages;

  private long budgetBytes;

  /** Starts or resumes the scan at a destination. The empty name comes before all destinations. */
  Seeder(Store store, Scope scope, String destination) {
    this.scope = scope;
    this.store = store;
    this.destination = destination;
    partlyCopied = !destination.isEmpty();
  }

  String currentDestination() {
    return destination;
  }

  /**
   * True if the scan is past a client's change, which must then be recorded. {@code place} is the
   * message's index position, or -1 for a change to the destination itself.
   */
  boolean hasPassed(Event event, long place) {
    int comparison = event.destination.compareTo(destination);
    boolean passed = comparison < 0 || (comparison == 0 && place <= order);
    if (comparison == 0 && !passed && event.kind == Event.Kind.ADD) {
      // Enlarge the next page by this add, or the scan might never catch up with producers.
      budgetMessages++;
      budgetBytes += event.body.length;
    }
    return passed;
  }

  /**
   * Call after a non-transactional change. If the change removed the current destination's index,
   * the scan starts that destination again.
   */
  void afterChange(Event event) throws IOException {
    if (event.destination.equals(destination) && !store.exists(destination)) {
      partlyCopied = true;
      order = NOT_BEGUN;
    }
  }

  /** Resets the budget, so that the next page is of ordinary size. */
  void pause() {
    budgetMessages = 0;
    budgetBytes = 0;
  }

  /** Records one page of the snapshot, and returns true if that completed the seed. */
  boolean copyPage(Framer framer) throws IOException {
    budgetMessages += PAGE_MESSAGES;
    budgetBytes += PAGE_BYTES;
    SortedSet<String> names = null;
    while (budgetMessages > 0 && budgetBytes > 0) {
      if (order == NOT_BEGUN) {
        beginDestination(framer);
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
      budgetMessages--;
    }
    pause();
    return false;
  }

  /** Records the current destination itself and its durable subscriptions. */
  private void beginDestination(Framer framer) throws IOException {
    if (partlyCopied) {
      record(framer, new Event(Event.Kind.DELETE, destination, ""));
    }
    if (!destination.isEmpty() && store.exists(destination)) {
      LOG.debug("mqtwin: the seed copies {}{}", destination, partlyCopied ? " again" : "");
      record(framer, new Event(Event.Kind.CREATE, destination, ""));
      for (Event subscribe : store.subscriptions(destination)) {
        record(framer, subscribe.with(subscribe.body));
      }
    }
    partlyCopied = false;
    order = -1;
  }

  /** Records the current destination's next messages, and returns true if none is left. */
  private boolean copyMessages(Framer framer) throws IOException {
    List<Store.Pending> page = store.page(destination, order, PAGE_MESSAGES);
    for (Store.Pending pending : page) {
      if (budgetBytes <= 0) {
        return false;
      }
      Event stored = store.read(destination, pending.key);
      Event add =
          stored.with(stored.body).describing(OpenWire.unmarshal(stored.body, Message.class));
      add.fresh = true;
      add.holders = pending.holders;
      if (!add.isOnTopic() || !pending.holders.isEmpty()) {
        record(framer, add);
      }
      order = pending.order;
      budgetMessages--;
      budgetBytes -= add.body.length;
    }
    return page.size() < PAGE_MESSAGES;
  }

  private static void record(Framer framer, Event event) throws IOException {
    framer.append(event);
    framer.endCommit();
  }
}
