package io.mqtwin.plugin.site;

import io.mqtwin.plugin.format.Destinations;
import io.mqtwin.plugin.format.Event;
import io.mqtwin.plugin.format.Frame;
import io.mqtwin.plugin.format.Framer;
import io.mqtwin.plugin.format.Refusal;
import io.mqtwin.plugin.format.Scope;
import io.mqtwin.plugin.store.InternalRecords;
import io.mqtwin.plugin.store.Store;
import io.mqtwin.plugin.store.StoreOverlay;
import java.io.IOException;
import java.util.List;
import java.util.concurrent.TimeUnit;
import java.util.stream.Collectors;

/**
 * Makes the broker's changes and, on a primary, records them. Only the writing thread calls it.
 *
 * <p>An add or a remove shares a store transaction with its frame, so a crash leaves both or
 * neither. A change that the store cannot make in a transaction is committed first as an intent,
 * with its frame, and is made again at start if the intent is still there.
 */
public final class Recorder implements Committer.Writer {
  private static final long INTENT_NOTE = 1;
  private static final long TEND_NANOS = TimeUnit.MILLISECONDS.toNanos(100);

  /** While clients are active, a seed rests this many times as long as it works. */
  private static final int SEED_REST = 2;

  private final Store store;
  private volatile SiteState state;
  private volatile Outbox outbox;
  private volatile Scope scope;
  private volatile SafeguardRules rules;
  private volatile FailoverTerms terms;
  private volatile Seeder seeder;
  private volatile long seedEnd;
  private long trimAt = System.nanoTime();
  private long tidyAt = System.nanoTime();
  private long seedAt = System.nanoTime();
  private boolean clientsActive;

  Recorder(Store store) throws IOException {
    this.store = store;
    adopt(SiteState.load(store));
    if (state.role != Role.UNASSIGNED && !state.has(SiteState.BROKEN)) {
      String doubt = store.findBreakSince(Destinations.STATE);
      if (!doubt.isEmpty()) {
        save(state.with(SiteState.BROKEN, doubt));
      }
    }
    byte[] intent = InternalRecords.read(store, Destinations.INTENT, INTENT_NOTE);
    if (intent != null) {
      fulfil(Event.decode(intent));
    }
  }

  /** The state as of now, which on a primary is ahead of the stored one. */
  public SiteState state() {
    SiteState stored = state;
    Outbox current = outbox;
    return current == null ? stored : current.describe(stored);
  }

  public Role role() {
    return state.role;
  }

  public Scope scope() {
    return scope;
  }

  public SafeguardRules rules() {
    return rules;
  }

  public boolean isSeeding() {
    return seeder != null;
  }

  /** The last sequence of a seed that ended since the broker's start; or else 0. */
  public long seedEnd() {
    return seedEnd;
  }

  public FailoverTerms terms() {
    return terms;
  }

  /** Saves a primary's state with other rules, terms or peers. */
  public void amend(SiteState next) throws IOException {
    if (state.role != Role.PRIMARY) {
      throw new Refusal("this site is " + state.role.word + ", and only a primary has rules");
    }
    save(next);
    rules = new SafeguardRules(state);
    terms = new FailoverTerms(state);
  }

  void purge(String reason) throws IOException {
    if (state.role != Role.PRIMARY) {
      throw new Refusal("this site is " + state.role.word + ", and only a primary's can be purged");
    }
    SiteState now = state().without(SiteState.SEED_AT).with(SiteState.PURGED, true);
    long end = now.position(SiteState.POSITION).sequence;
    beginRole(now.with(SiteState.BROKEN, reason).with(SiteState.CONFIRMED, end), false);
  }

  /** Null unless the site is, or was last, a primary. */
  public Outbox outbox() {
    return outbox;
  }

  /** Commits a batch with a new state of the same epoch and outbox. */
  public void save(Store.Batch batch, SiteState next) throws IOException {
    next.write(store, batch);
    batch.commit();
    state = next;
  }

  public void save(SiteState next) throws IOException {
    save(store.begin(), outbox == null ? next : outbox.describe(next));
  }

  /** Takes a new role or epoch. The frames of any earlier epoch are given up. */
  public void beginRole(SiteState next, boolean seeded) throws IOException {
    Store.Batch batch = store.begin();
    next = next.keeping(state, SiteState.EDITED_OVER, SiteState.BLOBS);
    if (seeded) {
      next = next.with(SiteState.SEED_AT, "");
      Outbox first = new Outbox(store, next);
      Framer framer = framer(batch, next, first, true);
      Event seed = new Event(Event.Kind.SEED, "", "");
      seed.holders = next.text(SiteState.SCOPE).lines().collect(Collectors.toList());
      framer.append(seed);
      next = next.with(framer.finish());
    }
    next.write(store, batch);
    batch.commit();
    adopt(next);
  }

  private void adopt(SiteState next) throws IOException {
    boolean exports = next.role == Role.PRIMARY || next.role == Role.FENCED;
    Outbox current = exports ? new Outbox(store, next) : null;
    scope = new Scope(next.text(SiteState.SCOPE));
    // Before the outbox, or a synchronous request could take the new one for confirmed.
    seeder =
        next.has(SiteState.SEED_AT) ? new Seeder(store, scope, next.text(SiteState.SEED_AT)) : null;
    seedEnd = 0;
    terms = new FailoverTerms(next);
    outbox = current;
    state = next;
    rules = new SafeguardRules(next);
    for (String name : store.destinations()) {
      if (name.startsWith(Destinations.OUTBOX)
          && !(exports && !current.purged && name.equals(Destinations.OUTBOX + current.epoch))) {
        store.change(new Event(Event.Kind.DELETE, name, ""));
      }
    }
  }

  @Override
  public void commit(List<List<Operation>> commits) throws IOException {
    refuseUnlessOpen();
    clientsActive = true;
    Store.Batch batch = store.begin();
    StoreOverlay overlay = new StoreOverlay(store);
    Framer framer = framer(batch, state, outbox, seeder != null);
    for (List<Operation> operations : commits) {
      for (Operation operation : operations) {
        Event event = operation.event();
        if (event.kind == Event.Kind.ADD) {
          add(batch, overlay, framer, event, operation.placed);
        } else {
          remove(batch, overlay, framer, event);
        }
      }
      if (framer != null) {
        framer.endCommit();
        // It is stored with the next trim of the outbox.
        state = state.plus(SiteState.MIXED_COMMITS, isMixed(operations) ? 1 : 0);
      }
    }
    finish(batch, framer);
  }

  /** True if a standby gets only part of a commit, as the rest is out of scope. */
  private boolean isMixed(List<Operation> operations) {
    boolean inside = false;
    boolean outside = false;
    for (Operation operation : operations) {
      String destination = operation.peek().destination;
      inside |= scope.covers(destination) && !Destinations.isReserved(destination);
      outside |= !scope.covers(destination) && !Destinations.isReserved(destination);
    }
    return inside && outside;
  }

  private void add(
      Store.Batch batch, StoreOverlay overlay, Framer framer, Event event, Store.Placed placed)
      throws IOException {
    // As in KahaDB, an add to a destination that has been deleted meanwhile does nothing.
    boolean wanted =
        Destinations.isReserved(event.destination) || overlay.exists(event.destination);
    List<String> holders = wanted ? overlay.add(event) : null;
    if (holders != null) {
      batch.add(event, placed);
      event.fresh = true;
      event.holders = holders;
      if (event.addsBlob() && scope.covers(event.destination)) {
        state = state.with(SiteState.BLOBS, event.destination); // stored with the next trim
      }
      record(framer, event, StoreOverlay.UNPLACED);
    }
  }

  private void remove(Store.Batch batch, StoreOverlay overlay, Framer framer, Event event)
      throws IOException {
    Store.Pending left = overlay.remove(event);
    if (left != null) {
      batch.remove(event);
      event.gone = left.holders.isEmpty();
      record(framer, event, left.order);
    }
  }

  /** Makes and records a change that the store cannot make in a transaction. */
  void change(Event event) throws IOException {
    refuseUnlessOpen();
    long place = -1;
    if (event.kind == Event.Kind.UPDATE) {
      Store.Pending held = store.find(event.destination, event.key);
      if (held == null) {
        return;
      }
      place = held.order;
    }
    if (outbox == null || outbox.purged || !scope.covers(event.destination)) {
      store.change(event);
      return;
    }
    Store.Batch batch = store.begin();
    batch.add(InternalRecords.add(Destinations.INTENT, INTENT_NOTE, event.encoded()), null);
    Framer framer = framer(batch, state, outbox, seeder != null);
    record(framer, event, place);
    finish(batch, framer);
    fulfil(event);
  }

  private void fulfil(Event intent) throws IOException {
    store.change(intent);
    Store.Batch batch = store.begin();
    batch.remove(InternalRecords.remove(Destinations.INTENT, INTENT_NOTE));
    batch.commit();
    if (seeder != null) {
      seeder.noteChange(intent);
    }
  }

  @Override
  public long runBackgroundWork() throws IOException {
    if (System.nanoTime() - tidyAt >= 0) {
      tidyAt = System.nanoTime() + TEND_NANOS * 10;
      store.tidy(Destinations.LASTING);
    }
    if (outbox == null) {
      return TEND_NANOS * 10;
    }
    if (System.nanoTime() - trimAt >= 0) {
      trimAt = System.nanoTime() + TEND_NANOS;
      if (outbox.needsTrim()) {
        Store.Batch batch = store.begin();
        trimAt -= outbox.trim(batch) ? TEND_NANOS : 0;
        save(batch, outbox.describe(state));
      }
    }
    if (seeder == null || state.role != Role.PRIMARY) {
      return trimAt - System.nanoTime();
    }
    if (System.nanoTime() - seedAt >= 0) {
      seed();
    }
    return Math.min(trimAt - System.nanoTime(), seedAt - System.nanoTime());
  }

  private void seed() throws IOException {
    long started = System.nanoTime();
    if (outbox.isBackedUp()) {
      seeder.pause(); // or the outbox would come to hold a second copy of the store
      seedAt = started + TEND_NANOS / 20;
      return;
    }
    Store.Batch batch = store.begin();
    Framer framer = framer(batch, state, outbox, true);
    boolean ended = seeder.copyPage(framer);
    Frame.Head head = framer.finish();
    SiteState next = outbox.describe(state).with(head);
    save(
        batch, ended ? next.without(SiteState.SEED_AT) : next.with(SiteState.SEED_AT, seeder.at()));
    outbox.publish(head);
    seedEnd = ended ? head.position.sequence : 0;
    seeder = ended ? null : seeder;
    long now = System.nanoTime();
    seedAt = now + (clientsActive ? SEED_REST * (now - started) : 0);
    clientsActive = false;
  }

  private void record(Framer framer, Event event, long place) throws IOException {
    if (framer == null || !scope.covers(event.destination)) {
      return;
    }
    if (seeder == null || seeder.hasPassed(event, place)) {
      framer.append(event);
    } else if (event.gone && !Destinations.isReserved(event.destination)) {
      // The seed will not have it, yet a resend or a stranded copy of it must be known as one.
      framer.append(new Event(Event.Kind.AUDIT, event.destination, event.key));
    }
  }

  private void finish(Store.Batch batch, Framer framer) throws IOException {
    Frame.Head head = framer == null ? null : framer.finish();
    batch.commit();
    if (head != null) {
      outbox.publish(head);
    }
  }

  private static Framer framer(Store.Batch batch, SiteState state, Outbox outbox, boolean seeding) {
    if (outbox == null || outbox.purged) {
      return null;
    }
    return new Framer(
        outbox.head(),
        state.text(SiteState.GROUP),
        state.text(SiteState.SITE),
        seeding,
        frame -> outbox.write(batch, frame));
  }

  private void refuseUnlessOpen() throws Refusal {
    if (!state.role.takesClientWork()) {
      throw new Refusal("this site is " + state.role.word + ", and takes no client work");
    }
  }
}
