package io.mqtwin.plugin.apply;

import io.mqtwin.plugin.format.Destinations;
import io.mqtwin.plugin.format.Event;
import io.mqtwin.plugin.format.EventPieces;
import io.mqtwin.plugin.format.Position;
import io.mqtwin.plugin.format.Refusal;
import io.mqtwin.plugin.format.Scope;
import io.mqtwin.plugin.site.Recorder;
import io.mqtwin.plugin.site.Role;
import io.mqtwin.plugin.site.SiteState;
import io.mqtwin.plugin.store.InternalRecords;
import io.mqtwin.plugin.store.Store;
import io.mqtwin.plugin.store.StoreOverlay;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Applies one part of a segment to a standby's store, on the writing thread.
 *
 * <p>The changes and the new position share a transaction, so a crash leaves both or neither. A
 * change that the store cannot make in a transaction divides the part: what precedes it is
 * committed, with {@code dirty_until} raised, and the change is repeated if a crash follows it.
 */
public final class Applier {
  private static final Logger LOG = LoggerFactory.getLogger(Applier.class);
  private static final String APPLIED_EVENTS = "applied_events";
  private static final String UNKNOWN_REMOVES = "unknown_removes";

  private final Store store;
  private final Recorder recorder;
  private final long epoch;

  /** Up to here a compacted range may have skipped the add of a remove, or its first pieces. */
  private final Position lenientUntil;

  private final List<Event> pieces = new ArrayList<>();
  private long storedPieces;
  private SiteState state;
  private Store.Batch batch;
  private StoreOverlay overlay;
  private long applied;
  private long unknown;

  private Applier(Store store, Recorder recorder, long epoch, Position until) throws IOException {
    this.store = store;
    this.recorder = recorder;
    this.epoch = epoch;
    state = recorder.state();
    lenientUntil = state.position(SiteState.DIRTY_UNTIL);
    state = state.with(SiteState.DIRTY_UNTIL, lenientUntil.isBefore(until) ? until : lenientUntil);
    storedPieces = store.count(Destinations.PIECES);
    batch = store.begin();
    overlay = new StoreOverlay(store);
  }

  /**
   * Moves the standby from {@code from} to {@code to} and returns true; or returns false, with
   * nothing changed, if it is no longer at {@code from}.
   */
  public static boolean apply(Store store, Recorder recorder, SegmentPart part) throws IOException {
    SiteState state = recorder.state();
    Position position = state.position(SiteState.POSITION);
    if (state.role != Role.STANDBY) {
      throw new Refusal("this site is " + state.role.word + ", and only a standby applies events");
    }
    if (!part.group.equals(state.text(SiteState.GROUP))) {
      throw new Refusal("this site belongs to group '" + state.text(SiteState.GROUP) + "'");
    }
    if (position.isBefore(part.from)) {
      throw new Refusal("a part from " + part.from + " skips ahead: the standby is at " + position);
    }
    if (!position.isAt(part.from)) {
      return false;
    }
    if (state.has(SiteState.BROKEN) && !part.startsSeed()) {
      throw new Refusal(state.text(SiteState.BROKEN) + "; run `mqtwin reseed`");
    }
    if (part.to.epoch > position.epoch && state.isDirty() && !part.startsSeed()) {
      throw new Refusal("the standby has not finished epoch " + position.epoch);
    }
    Applier applier = new Applier(store, recorder, part.to.epoch, part.until);
    try {
      for (Event event : part.events) {
        applier.take(event);
      }
    } catch (Refusal refusal) {
      applier.batch.rollback();
      throw refusal;
    }
    applier.commit(part.to);
    return true;
  }

  private void take(Event piece) throws IOException {
    Event event = piece.pieces > 1 ? collect(piece) : piece;
    if (event == null) {
      return;
    }
    switch (event.kind) {
      case ADD:
        add(event);
        break;
      case REMOVE:
        remove(event);
        break;
      case AUDIT:
        // Storing an id, however briefly, teaches the store to suppress its producer's resend.
        batch.add(new Event(Event.Kind.ADD, Destinations.DUPLICATE_CHECK, event.key), null);
        batch.remove(new Event(Event.Kind.REMOVE, Destinations.DUPLICATE_CHECK, event.key));
        return;
      case SEED:
        clear(event);
        break;
      case SEEDED:
        state = state.without(SiteState.LOADING_SEED);
        break;
      default:
        commit(new Position(epoch, Math.max(event.sequence - event.pieces, 0)));
        store.change(event);
        dropStoredPieces();
        commit(new Position(epoch, event.sequence));
    }
    applied++;
  }

  private void add(Event event) throws IOException {
    dropStoredPieces();
    List<String> subscribers = overlay.add(event);
    if (subscribers == null) {
      return;
    }
    batch.add(event, null);
    if (event.addsBlob()) {
      state = state.with(SiteState.BLOBS, event.destination);
    }
    if (!subscribers.equals(event.holders)) {
      // The store gives a new message to every subscription, and a seed's may be past some.
      for (String subscription : subscribers) {
        if (!event.holders.contains(subscription)) {
          Event ack = new Event(Event.Kind.REMOVE, event.destination, event.key);
          ack.subscription = subscription;
          remove(ack);
        }
      }
    }
  }

  private void remove(Event event) throws IOException {
    if (overlay.remove(event) != null) {
      batch.remove(event);
    } else if (!isLenient(event)) {
      unknown++;
      LOG.warn(
          "mqtwin: event {}:{} removes {} from {}, which this standby does not hold",
          epoch,
          event.sequence,
          event.key,
          event.destination);
    }
  }

  /**
   * Empties what the standby is to replicate, and what it has replicated so far. It is dirty from
   * here until the whole seed has been applied.
   */
  private void clear(Event seed) throws IOException {
    state =
        state
            .without(SiteState.BROKEN)
            .without(SiteState.BOOKMARK)
            .with(SiteState.LOADING_SEED, true);
    commit(new Position(epoch, seed.sequence - 1));
    String text = String.join("\n", seed.holders);
    Scope scope = new Scope(text);
    Scope earlier = state.has(SiteState.SCOPE) ? new Scope(state.text(SiteState.SCOPE)) : scope;
    for (String name : store.destinations()) {
      if (scope.covers(name) || earlier.covers(name) || name.equals(Destinations.PIECES)) {
        store.change(new Event(Event.Kind.DELETE, name, ""));
      }
    }
    state = state.with(SiteState.SCOPE, text);
    storedPieces = 0;
  }

  /** Keeps a piece, and returns the whole event when it is the last. */
  private Event collect(Event piece) throws IOException {
    if (piece.piece == 0) {
      dropStoredPieces();
      pieces.clear();
    }
    if (piece.piece != storedPieces + pieces.size()) {
      if (isLenient(piece)) {
        return null;
      }
      throw new Refusal("piece " + piece.piece + " of " + piece.key + " came without those before");
    }
    pieces.add(piece);
    if (piece.piece < piece.pieces - 1) {
      return null;
    }
    List<Event> all = new ArrayList<>();
    for (long number = 1; number <= storedPieces; number++) {
      all.add(Event.decode(InternalRecords.read(store, Destinations.PIECES, number)));
    }
    all.addAll(pieces);
    pieces.clear();
    Event whole = EventPieces.join(all);
    // A crash before a change outside a transaction resumes after the pieces that are stored.
    whole.pieces -= (int) storedPieces;
    return whole;
  }

  private void dropStoredPieces() throws IOException {
    for (; storedPieces > 0; storedPieces--) {
      batch.remove(InternalRecords.remove(Destinations.PIECES, storedPieces));
    }
  }

  private boolean isLenient(Event event) {
    return !lenientUntil.isBefore(new Position(epoch, event.sequence));
  }

  private void commit(Position position) throws IOException {
    for (Event piece : pieces) {
      batch.add(InternalRecords.add(Destinations.PIECES, ++storedPieces, piece.encoded()), null);
    }
    pieces.clear();
    state =
        state
            .with(SiteState.POSITION, position)
            .plus(APPLIED_EVENTS, applied)
            .plus(UNKNOWN_REMOVES, unknown);
    applied = 0;
    unknown = 0;
    recorder.save(batch, state);
    batch = store.begin();
    overlay = new StoreOverlay(store);
  }
}
