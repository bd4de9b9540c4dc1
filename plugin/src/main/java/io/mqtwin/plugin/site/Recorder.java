package io.mqtwin.plugin.site;

import io.mqtwin.plugin.format.BodyCipher;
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
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.TimeUnit;
import java.util.stream.Collectors;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Writes the broker's changes to the store and, on a primary, records each as an event in the
 * {@link Outbox}. It also owns the site's state. Any thread may use the getters; only the committer
 * thread may write.
 *
 * <p>Invariants:
 *
 * <ul>
 *   <li>An add or a remove shares one store transaction with its frame, so a crash leaves both or
 *       neither.
 *   <li>A change that the store cannot make in a transaction, such as a new subscription, is first
 *       committed as an intent record together with its frame. The change follows, and then the
 *       intent is removed.
 *   <li>An add or a remove becomes an event only if it has an effect on the store.
 *   <li>Only a primary or an unassigned site accepts client work. A new role is on disk before it
 *       takes effect.
 * </ul>
 *
 * <p>The class errs towards repeating a change and towards reporting a break. A start that finds an
 * intent makes its change again, which is harmless. A start that finds signs of unrecorded writes
 * marks replication as broken, which only a new seed repairs.
 */
public final class Recorder implements Committer.Writer {
  private static final Logger LOG = LoggerFactory.getLogger(Recorder.class);
  private static final long INTENT_NUMBER = 1;
  private static final long TRIM_PERIOD_NANOS = TimeUnit.MILLISECONDS.toNanos(100);

  /** While clients are active, a seed rests this many times as long as its last page took. */
  private static final int SEED_REST_FACTOR = 2;

  public final BodyCipher cipher;
  private final Store store;
  private volatile SiteState state;
  private volatile Outbox outbox;
  private volatile Scope scope;
  private volatile SafeguardRules rules;
  private volatile FailoverTerms terms;

  /** Null unless a seed is being written. */
  private volatile Seeder seeder;

  private volatile long seedEnd;
  private long nextTrimNanos = System.nanoTime();
  private long nextTidyNanos = System.nanoTime();
  private long nextSeedPageNanos = System.nanoTime();

  /** True if a client has committed since the seed's last page. */
  private boolean clientsActive;

  Recorder(Store store, BodyCipher cipher) throws IOException {
    this.store = store;
    this.cipher = cipher;
    adopt(SiteState.load(store));
    if (state.role == Role.PRIMARY) {
      cipher.requireKey(rules.keyId);
    }
    boolean canBreak = state.role != Role.UNASSIGNED && !state.has(SiteState.BROKEN);
    String breakReason = canBreak ? store.findBreakSince(Destinations.STATE) : "";
    if (state.allowsOutlines() || !breakReason.isEmpty()) {
      Store.Batch batch = store.begin();
      String loss = state.allowsOutlines() ? recoverOutlines(batch) : "";
      breakReason = breakReason.isEmpty() && canBreak ? loss : breakReason;
      save(batch, breakReason.isEmpty() ? state() : state().with(SiteState.BROKEN, breakReason));
    }
    byte[] intent = InternalRecords.read(store, Destinations.INTENT, INTENT_NUMBER);
    if (intent != null) {
      Event change = Event.decode(intent);
      LOG.debug(
          "mqtwin: repeating the {} on {}, which a stop may have interrupted",
          change.kind.word,
          change.destination);
      completeIntent(change);
    }
  }

  /** Returns why some outlined frames are lost, or the empty string. */
  private String recoverOutlines(Store.Batch batch) throws IOException {
    try {
      outbox.recoverOutlines(batch);
      return "";
    } catch (Refusal damage) {
      return "the outbox could not be recovered: " + damage.getMessage();
    }
  }

  /** The current state. On a primary, its position and confirmations can be ahead of the disk. */
  public SiteState state() {
    SiteState stored = state;
    Outbox current = outbox;
    return current == null ? stored : current.describe(stored);
  }

  /** True if the stored state has that key. Cheaper than {@link #state}. */
  public boolean stores(String key) {
    return state.has(key);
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

  /**
   * The last sequence of this epoch's seed, if that ended since the broker started; otherwise 0.
   */
  public long seedEnd() {
    return seedEnd;
  }

  public FailoverTerms terms() {
    return terms;
  }

  /**
   * Saves a primary's state with changed safeguard rules, terms or peers, and puts them in force.
   */
  public void amend(SiteState next) throws IOException {
    if (state.role != Role.PRIMARY) {
      throw new Refusal("this site is " + state.role.word + ", and only a primary has rules");
    }
    String keyId = new SafeguardRules(next).keyId;
    if (keyId.isEmpty() && !rules.keyId.isEmpty()) {
      throw new Refusal("it encrypts bodies, which only `mqtwin disable` ends");
    }
    cipher.requireKey(keyId);
    save(next);
    rules = new SafeguardRules(state);
    terms = new FailoverTerms(state);
  }

  /** Discards the outbox, marks replication as broken, and records nothing until the next epoch. */
  void purge(String reason) throws IOException {
    if (state.role != Role.PRIMARY) {
      throw new Refusal(
          "this site is " + state.role.word + ", and only a primary's outbox can be purged");
    }
    SiteState now = state().without(SiteState.SEED_AT).with(SiteState.PURGED, true);
    long end = now.position(SiteState.POSITION).sequence;
    beginRole(now.with(SiteState.BROKEN, reason).with(SiteState.CONFIRMED, end), false);
  }

  /** Null unless the site is a primary, or a fenced former primary. */
  public Outbox outbox() {
    return outbox;
  }

  /**
   * Commits a batch together with a new state. The outbox, scope, rules and terms stay as they are.
   */
  public void save(Store.Batch batch, SiteState next) throws IOException {
    state = commitState(batch, next, false);
  }

  /** Also stores the outlined frames, as their outlines end with the state that they follow. */
  private SiteState commitState(Store.Batch batch, SiteState next, boolean allowsOutlines)
      throws IOException {
    if (outbox != null && next.position(SiteState.POSITION).epoch == outbox.epoch) {
      outbox.store(batch, outbox.outlines.after(next.number(SiteState.CONFIRMED)));
    }
    return commitStateAlone(batch, next.allowingOutlines(allowsOutlines));
  }

  private SiteState commitStateAlone(Store.Batch batch, SiteState next) throws IOException {
    next.write(store, batch);
    batch.commit();
    if (outbox != null) {
      outbox.outlines.clear();
    }
    return next;
  }

  /** Leaves no outlines, so that any release of the plugin can open the store. */
  @Override
  public void close() throws IOException {
    if (state.allowsOutlines()) {
      save(state);
    }
  }

  public void save(SiteState next) throws IOException {
    save(store.begin(), outbox == null ? next : outbox.describe(next));
  }

  /**
   * Saves and adopts the state of a new role or epoch, and deletes the frames of any earlier epoch.
   * If {@code seeded}, the epoch's first event begins a seed.
   */
  public void beginRole(SiteState next, boolean seeded) throws IOException {
    Store.Batch batch = store.begin();
    next = next.keeping(state, SiteState.EDITED_OVER, SiteState.BLOBS);
    next = next.role == Role.UNASSIGNED ? next : next.keeping(state, SiteState.PAUSED_UNTIL);
    if (seeded) {
      next = next.with(SiteState.SEED_AT, "");
      Outbox first = new Outbox(store, next);
      Framer framer = framer(next, first, new OutboxBatch(first, batch, SiteState.BLANK), true);
      Event seed = new Event(Event.Kind.SEED, "", "");
      seed.holders = next.text(SiteState.SCOPE).lines().collect(Collectors.toList());
      framer.append(seed);
      next = next.with(framer.finish());
    }
    adopt(commitState(batch, next, false));
    LOG.debug(
        "mqtwin: this site is now {} at {}{}",
        next.role.word,
        next.position(SiteState.POSITION),
        seeded ? ", and begins a seed" : "");
  }

  /** Rebuilds everything that derives from the state, and deletes outboxes that are not needed. */
  private void adopt(SiteState next) throws IOException {
    boolean hasOutbox = next.role == Role.PRIMARY || next.role == Role.FENCED;
    Outbox current = hasOutbox ? new Outbox(store, next) : null;
    scope = new Scope(next.text(SiteState.SCOPE));
    // Set the seeder before the outbox. Otherwise a synchronous request could see the new outbox
    // with no seed under way, and conclude that Kafka has its commit.
    seeder =
        next.has(SiteState.SEED_AT) ? new Seeder(store, scope, next.text(SiteState.SEED_AT)) : null;
    seedEnd = 0;
    terms = new FailoverTerms(next);
    outbox = current;
    state = next;
    rules = new SafeguardRules(next);
    for (String name : store.destinations()) {
      if (name.startsWith(Destinations.OUTBOX)
          && !(hasOutbox && !current.purged && name.equals(Destinations.OUTBOX + current.epoch))) {
        store.change(new Event(Event.Kind.DELETE, name, ""));
      }
    }
  }

  @Override
  public void commit(List<List<Operation>> commits) throws IOException {
    refuseUnlessOpen();
    clientsActive = true;
    List<Event> touched = new ArrayList<>();
    commits.forEach(operations -> operations.forEach(each -> touched.add(each.peek())));
    store.prefetch(touched);
    Store.Batch batch = store.begin();
    StoreOverlay overlay = new StoreOverlay(store);
    OutboxBatch frames = framesOf(batch);
    Framer framer = frames == null ? null : framer(state, outbox, frames, seeder != null);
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
        // The counter reaches the disk with the next trim of the outbox.
        state = state.plus(SiteState.MIXED_COMMITS, isMixed(operations) ? 1 : 0);
      }
    }
    finish(batch, framer, frames, touched);
  }

  /** True if a standby gets only part of a commit, because the rest is outside the scope. */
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
    boolean destinationExists =
        Destinations.isReserved(event.destination) || overlay.exists(event.destination);
    List<String> holders = destinationExists ? overlay.add(event) : null;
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
    Store.Pending remaining = overlay.remove(event);
    if (remaining != null) {
      batch.remove(event);
      event.gone = remaining.holders.isEmpty();
      record(framer, event, remaining.order);
    }
  }

  /** Makes and records a change that the store cannot make in a transaction. */
  void change(Event event) throws IOException {
    refuseUnlessOpen();
    long place = -1;
    if (event.kind == Event.Kind.UPDATE) {
      Store.Pending stored = store.find(event.destination, event.key);
      if (stored == null) {
        return;
      }
      place = stored.order;
    }
    if (outbox == null || outbox.purged || !scope.covers(event.destination)) {
      store.change(event);
      return;
    }
    Store.Batch batch = store.begin();
    batch.add(InternalRecords.add(Destinations.INTENT, INTENT_NUMBER, event.encoded()), null);
    OutboxBatch frames = framesOf(batch);
    Framer framer = framer(state, outbox, frames, seeder != null);
    record(framer, event, place);
    finish(batch, framer, frames, List.of());
    completeIntent(event);
  }

  /** Makes the change of a committed intent record, and then removes that record. */
  private void completeIntent(Event intent) throws IOException {
    store.change(intent);
    Store.Batch batch = store.begin();
    batch.remove(InternalRecords.remove(Destinations.INTENT, INTENT_NUMBER));
    batch.commit();
    if (seeder != null) {
      seeder.afterChange(intent);
    }
  }

  /** Tidies the store, trims the outbox and copies a page of the seed, each when it is due. */
  @Override
  public long runBackgroundWork() throws IOException {
    if (System.nanoTime() - nextTidyNanos >= 0) {
      nextTidyNanos = System.nanoTime() + TRIM_PERIOD_NANOS * 10;
      // Tidying may move the state, so no outline must follow it then. This also ends outlining
      // on an idle primary, which must write nothing as it stops: it may have lost the store's
      // lock.
      if (state.allowsOutlines()) {
        trim();
      }
      store.tidy(Destinations.LASTING);
    }
    if (outbox == null) {
      return TRIM_PERIOD_NANOS * 10;
    }
    if (System.nanoTime() - nextTrimNanos >= 0) {
      nextTrimNanos = System.nanoTime() + TRIM_PERIOD_NANOS;
      // Each trim stores the outlined frames that are in flight, so it is rarer while there are
      // any.
      if (!state.allowsOutlines() && outbox.hasNewConfirmation()) {
        trim();
      }
    }
    if (seeder == null || state.role != Role.PRIMARY) {
      return nextTrimNanos - System.nanoTime();
    }
    if (System.nanoTime() - nextSeedPageNanos >= 0) {
      writeSeedPage();
    }
    return Math.min(nextTrimNanos - System.nanoTime(), nextSeedPageNanos - System.nanoTime());
  }

  /** Deletes confirmed records, and stores the state. Outlines may follow while Kafka keeps up. */
  void trim() throws IOException {
    boolean keepsUp = outbox.hasNewConfirmation() && !outbox.isBackedUp();
    boolean mayOutline =
        keepsUp && store.keepsOutlines() && state.role == Role.PRIMARY && seeder == null;
    Store.Batch batch = store.begin();
    if (outbox.trim(batch)) {
      nextTrimNanos = System.nanoTime();
      mayOutline = false; // more remain, and trims are rare while outlining
    }
    state = commitState(batch, outbox.describe(state), mayOutline);
  }

  private void writeSeedPage() throws IOException {
    long startedNanos = System.nanoTime();
    if (outbox.isBackedUp()) {
      // Wait for capture, or the outbox would grow into a second copy of the store.
      seeder.pause();
      nextSeedPageNanos = startedNanos + TRIM_PERIOD_NANOS / 20;
      return;
    }
    Store.Batch batch = store.begin();
    Framer framer = framer(state, outbox, framesOf(batch), true);
    boolean ended = seeder.copyPage(framer);
    Frame.Head head = framer.finish();
    SiteState next = outbox.describe(state).with(head);
    save(
        batch,
        ended
            ? next.without(SiteState.SEED_AT)
            : next.with(SiteState.SEED_AT, seeder.currentDestination()));
    outbox.publish(head);
    seedEnd = ended ? head.position.sequence : 0;
    seeder = ended ? null : seeder;
    if (ended) {
      LOG.debug("mqtwin: the seed is complete at {}", head.position);
    }
    long now = System.nanoTime();
    nextSeedPageNanos = now + (clientsActive ? SEED_REST_FACTOR * (now - startedNanos) : 0);
    clientsActive = false;
  }

  /**
   * Appends the event to the frames, unless it is out of scope or a running seed will cover it.
   * {@code place} is the message's index position, or -1 for a change to the destination itself.
   */
  private void record(Framer framer, Event event, long place) throws IOException {
    if (framer == null || !scope.covers(event.destination)) {
      return;
    }
    if (seeder == null || seeder.hasPassed(event, place)) {
      framer.append(event);
    } else if (event.gone && !Destinations.isReserved(event.destination)) {
      // The message is gone before the seed reaches it. Record its id, so that a resend or a
      // stranded copy of it is still recognised as a duplicate.
      framer.append(new Event(Event.Kind.AUDIT, event.destination, event.key));
    }
  }

  private void finish(Store.Batch batch, Framer framer, OutboxBatch frames, List<Event> events)
      throws IOException {
    if (frames == null) {
      batch.commit();
      return;
    }
    Frame.Head head = framer.finish();
    recordAdds(events, head);
    if (frames.hasEndedOutlines()) {
      state = commitStateAlone(batch, outbox.describe(state).with(head).allowingOutlines(false));
    } else {
      batch.commit();
    }
    frames.publish(head);
  }

  private void recordAdds(List<Event> events, Frame.Head end) {
    if (!rules.hasExactBridges) {
      outbox.recentAdds.forget();
      return;
    }
    List<String> keys =
        events.stream()
            .filter(
                each -> each.kind == Event.Kind.ADD && !Destinations.isReserved(each.destination))
            .map(each -> each.key)
            .collect(Collectors.toList());
    outbox.recentAdds.record(
        keys, outbox.head().position.sequence, end.position.sequence, outbox.confirmed());
  }

  /** Null if the site records nothing. */
  private OutboxBatch framesOf(Store.Batch batch) {
    return outbox == null || outbox.purged ? null : new OutboxBatch(outbox, batch, state);
  }

  private Framer framer(SiteState state, Outbox outbox, OutboxBatch sink, boolean seeding) {
    String keyId = state.text(SafeguardRules.KEY);
    return new Framer(
            outbox.head(), state.text(SiteState.GROUP), state.text(SiteState.SITE), seeding, sink)
        .encryptingWith(event -> cipher.encrypt(event, keyId));
  }

  private void refuseUnlessOpen() throws Refusal {
    if (!state.role.takesClientWork()) {
      throw new Refusal("this site is " + state.role.word + ", and takes no client work");
    }
  }
}
