package io.mqtwin.plugin;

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
final class Recorder implements Committer.Writer {
  private static final long INTENT_NOTE = 1;
  private static final long TEND_NANOS = TimeUnit.MILLISECONDS.toNanos(100);

  /** While clients are active, a seed rests this many times as long as it works. */
  private static final int SEED_REST = 2;

  private final Store store;
  private volatile State state;
  private volatile Outbox outbox;
  private volatile Scope scope;
  private volatile Rules rules;
  private volatile Terms terms;
  private volatile Seeder seeder;
  private volatile long seedEnd;
  private long trimAt = System.nanoTime();
  private long tidyAt = System.nanoTime();
  private long seedAt = System.nanoTime();
  private boolean clientsActive;

  Recorder(Store store) throws IOException {
    this.store = store;
    adopt(State.load(store));
    if (state.role != Role.UNASSIGNED && !state.has(State.BROKEN)) {
      String doubt = store.doubtSince(Destinations.STATE);
      if (!doubt.isEmpty()) {
        save(state.with(State.BROKEN, doubt));
      }
    }
    byte[] intent = Notes.read(store, Destinations.INTENT, INTENT_NOTE);
    if (intent != null) {
      fulfil(Event.decode(intent));
    }
  }

  /** The state as of now, which on a primary is ahead of the stored one. */
  State state() {
    State stored = state;
    Outbox current = outbox;
    return current == null ? stored : current.describe(stored);
  }

  Role role() {
    return state.role;
  }

  Scope scope() {
    return scope;
  }

  Rules rules() {
    return rules;
  }

  boolean isSeeding() {
    return seeder != null;
  }

  /** The last sequence of a seed that ended since the broker's start; or else 0. */
  long seedEnd() {
    return seedEnd;
  }

  Terms terms() {
    return terms;
  }

  /** Saves a primary's state with other rules, terms or peers. */
  void amend(State next) throws IOException {
    if (state.role != Role.PRIMARY) {
      throw new Refusal("this site is " + state.role.word + ", and only a primary has rules");
    }
    save(next);
    rules = new Rules(state);
    terms = new Terms(state);
  }

  void purge(String reason) throws IOException {
    if (state.role != Role.PRIMARY) {
      throw new Refusal("this site is " + state.role.word + ", and only a primary's can be purged");
    }
    State now = state().without(State.SEED_AT).with(State.PURGED, true);
    long end = now.position(State.POSITION).sequence;
    restart(now.with(State.BROKEN, reason).with(State.CONFIRMED, end), false);
  }

  /** Null unless the site is, or was last, a primary. */
  Outbox outbox() {
    return outbox;
  }

  /** Commits a batch with a new state of the same epoch and outbox. */
  void save(Store.Batch batch, State next) throws IOException {
    next.write(store, batch);
    batch.commit();
    state = next;
  }

  void save(State next) throws IOException {
    save(store.begin(), outbox == null ? next : outbox.describe(next));
  }

  /** Takes a new role or epoch. The frames of any earlier epoch are given up. */
  void restart(State next, boolean seeded) throws IOException {
    Store.Batch batch = store.begin();
    next = next.keeping(state, State.EDITED_OVER, State.BLOBS);
    if (seeded) {
      next = next.with(State.SEED_AT, "");
      Outbox first = new Outbox(store, next);
      Framer framer = framer(batch, next, first, true);
      Event seed = new Event(Event.Kind.SEED, "", "");
      seed.holders = next.text(State.SCOPE).lines().collect(Collectors.toList());
      framer.append(seed);
      next = next.with(framer.finish());
    }
    next.write(store, batch);
    batch.commit();
    adopt(next);
  }

  private void adopt(State next) throws IOException {
    boolean exports = next.role == Role.PRIMARY || next.role == Role.FENCED;
    Outbox current = exports ? new Outbox(store, next) : null;
    scope = new Scope(next.text(State.SCOPE));
    // Before the outbox, or a synchronous request could take the new one for confirmed.
    seeder = next.has(State.SEED_AT) ? new Seeder(store, scope, next.text(State.SEED_AT)) : null;
    seedEnd = 0;
    terms = new Terms(next);
    outbox = current;
    state = next;
    rules = new Rules(next);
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
    Overlay overlay = new Overlay(store);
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
        state = state.plus(State.MIXED_COMMITS, isMixed(operations) ? 1 : 0);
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
      Store.Batch batch, Overlay overlay, Framer framer, Event event, Store.Placed placed)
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
        state = state.with(State.BLOBS, event.destination); // stored with the next trim
      }
      record(framer, event, Overlay.UNPLACED);
    }
  }

  private void remove(Store.Batch batch, Overlay overlay, Framer framer, Event event)
      throws IOException {
    Store.Held left = overlay.remove(event);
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
      Store.Held held = store.find(event.destination, event.key);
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
    batch.add(Notes.add(Destinations.INTENT, INTENT_NOTE, event.encoded()), null);
    Framer framer = framer(batch, state, outbox, seeder != null);
    record(framer, event, place);
    finish(batch, framer);
    fulfil(event);
  }

  private void fulfil(Event intent) throws IOException {
    store.change(intent);
    Store.Batch batch = store.begin();
    batch.remove(Notes.remove(Destinations.INTENT, INTENT_NOTE));
    batch.commit();
    if (seeder != null) {
      seeder.noteChange(intent);
    }
  }

  @Override
  public long tend() throws IOException {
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
    State next = outbox.describe(state).with(head);
    save(batch, ended ? next.without(State.SEED_AT) : next.with(State.SEED_AT, seeder.at()));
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

  private static Framer framer(Store.Batch batch, State state, Outbox outbox, boolean seeding) {
    if (outbox == null || outbox.purged) {
      return null;
    }
    return new Framer(
        outbox.head(),
        state.text(State.GROUP),
        state.text(State.SITE),
        seeding,
        frame -> outbox.write(batch, frame));
  }

  private void refuseUnlessOpen() throws Refusal {
    if (!state.role.takesClientWork()) {
      throw new Refusal("this site is " + state.role.word + ", and takes no client work");
    }
  }
}
