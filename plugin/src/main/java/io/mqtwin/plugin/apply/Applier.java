package io.mqtwin.plugin.apply;

import io.mqtwin.plugin.format.BodyCipher;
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
 * Writes one {@link SegmentPart} from replay into a standby's store. It runs on the committer
 * thread.
 *
 * <p>Invariants:
 *
 * <ul>
 *   <li>Adds and removes commit in the same store transaction as the standby's new position, so a
 *       crash leaves both or neither.
 *   <li>A part is applied only if it starts exactly at that position. An older part is skipped and
 *       a later one is refused, so each event takes effect once.
 *   <li>Every commit raises {@code dirty_until} to the end of the part's range. Before that
 *       position the store may be in a state that no primary ever had, so the standby cannot be
 *       promoted.
 *   <li>A change that the store cannot make in a transaction, such as a new subscription, divides
 *       the part: the events before it are committed first, and the position passes it only
 *       afterwards.
 * </ul>
 *
 * <p>The class errs towards repeating and towards refusing promotion: after a crash, a
 * non-transactional change is made again, which is harmless. A remove of a message that the standby
 * lacks does not stop replication; it is logged and counted in {@code unknown_removes}.
 */
public final class Applier {
  private static final Logger LOG = LoggerFactory.getLogger(Applier.class);

  private final Store store;
  private final Recorder recorder;
  private final long epoch;

  /** False for events that undo stranded commits, which have no positions of their own. */
  private final boolean movesPosition;

  /**
   * The end of a range that an earlier part left unfinished. Compaction may have dropped adds and
   * first pieces from that range, so up to here a remove or a later piece without them is expected.
   * So is a remove that a former primary had already made in a stranded commit.
   */
  private final Position lenientUntil;

  /** The pieces of a large event that have arrived since the last commit. */
  private final List<Event> pieces = new ArrayList<>();

  /** How many earlier pieces of that event are in the store. */
  private long storedPieces;

  private SiteState state;
  private Store.Batch batch;
  private StoreOverlay overlay;
  private long appliedEvents;
  private long unknownRemoves;

  private Applier(Store store, Recorder recorder, SiteState first, long epoch, Position until)
      throws IOException {
    this.store = store;
    this.recorder = recorder;
    this.epoch = epoch;
    movesPosition = first.role == Role.STANDBY;
    Position dirtyUntil = first.position(SiteState.DIRTY_UNTIL);
    lenientUntil = movesPosition ? dirtyUntil : until;
    state = first.with(SiteState.DIRTY_UNTIL, dirtyUntil.isBefore(until) ? until : dirtyUntil);
    storedPieces = store.count(Destinations.PIECES);
    batch = store.begin();
    overlay = new StoreOverlay(store);
  }

  /**
   * Moves the standby from the part's start to its end, and returns true. Returns false, with
   * nothing changed, if the standby is already past the part's start.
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
      LOG.debug(
          "mqtwin: skipping the part ({}, {}], as the standby is already at {}",
          part.from,
          part.to,
          position);
      return false;
    }
    if (state.has(SiteState.BROKEN) && !part.startsSeed()) {
      throw new Refusal(state.text(SiteState.BROKEN) + "; run `mqtwin reseed`");
    }
    boolean isUnfinished =
        state.isDirty() && state.position(SiteState.DIRTY_UNTIL).epoch == position.epoch;
    if (part.to.epoch > position.epoch && isUnfinished && !part.startsSeed()) {
      throw new Refusal("the standby has not finished epoch " + position.epoch);
    }
    new Applier(store, recorder, state, part.to.epoch, part.until).applyAll(part.events, part.to);
    LOG.debug(
        "mqtwin: applied {} events in ({}, {}]; their range ends at {}",
        part.events.size(),
        part.from,
        part.to,
        part.until);
    return true;
  }

  /**
   * Writes events into a fenced site's or a rehearsal's store, and leaves its position as it is.
   */
  public static void applyInPlace(
      Store store, Recorder recorder, SiteState state, Position until, List<Event> events)
      throws IOException {
    Position position = state.position(SiteState.POSITION);
    new Applier(store, recorder, state, position.epoch, until).applyAll(events, position);
  }

  private void applyAll(List<Event> events, Position end) throws IOException {
    store.prefetch(events);
    try {
      for (Event event : events) {
        applyEvent(event);
      }
    } catch (Refusal refusal) {
      batch.rollback();
      throw refusal;
    }
    commit(end);
  }

  private void applyEvent(Event piece) throws IOException {
    Event whole = piece.pieces > 1 ? collectPiece(piece) : piece;
    if (whole == null) {
      return;
    }
    Event event = decrypt(whole);
    switch (event.kind) {
      case ADD:
        add(event);
        break;
      case REMOVE:
        remove(event);
        break;
      case AUDIT:
        // Storing the id, however briefly, enters it in KahaDB's duplicate check for resends.
        batch.add(new Event(Event.Kind.ADD, Destinations.DUPLICATE_CHECK, event.key), null);
        batch.remove(new Event(Event.Kind.REMOVE, Destinations.DUPLICATE_CHECK, event.key));
        return;
      case SEED:
        beginSeed(event);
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
    appliedEvents++;
  }

  /** Once bodies are encrypted, a plain one cannot have come from the primary. */
  private Event decrypt(Event event) throws Refusal {
    if (movesPosition && event.body.length > 0) {
      String keyId = BodyCipher.keyOf(event.body);
      if (keyId.isEmpty() && state.has(SiteState.LAST_KEY)) {
        throw new Refusal(
            "the body of event "
                + new Position(epoch, event.sequence)
                + " is not encrypted, although those before it were; run `mqtwin reseed`");
      }
      if (!keyId.equals(state.text(SiteState.LAST_KEY))) {
        state = state.with(SiteState.LAST_KEY, keyId);
      }
    }
    return recorder.cipher.decrypt(event);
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
      // KahaDB gives a new message to every subscription, but some may already have acknowledged
      // a message that comes from a seed.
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
      unknownRemoves++;
      LOG.warn(
          "mqtwin: event {}:{} removes {} from {}, but this standby has no such message",
          epoch,
          event.sequence,
          event.key,
          event.destination);
    }
  }

  /**
   * Begins a seed: deletes the destinations in the seed's scope and in the previous scope. The
   * standby cannot be promoted from here until the whole seed has been applied.
   */
  private void beginSeed(Event seed) throws IOException {
    state =
        state
            .without(SiteState.BROKEN)
            .without(SiteState.BOOKMARK)
            .without(SiteState.LAST_KEY)
            .with(SiteState.LOADING_SEED, true);
    commit(new Position(epoch, seed.sequence - 1));
    String text = String.join("\n", seed.holders);
    Scope scope = new Scope(text);
    Scope previousScope =
        state.has(SiteState.SCOPE) ? new Scope(state.text(SiteState.SCOPE)) : scope;
    for (String name : store.destinations()) {
      if (scope.covers(name) || previousScope.covers(name) || name.equals(Destinations.PIECES)) {
        LOG.debug("mqtwin: deleting {}, as the seed of epoch {} begins", name, epoch);
        store.change(new Event(Event.Kind.DELETE, name, ""));
      }
    }
    state = state.with(SiteState.SCOPE, text);
    storedPieces = 0;
  }

  /** Keeps one piece of a large event. Returns the whole event after the last piece, else null. */
  private Event collectPiece(Event piece) throws IOException {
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
    // Before a non-transactional change, the position is committed as "sequence - pieces". Leave
    // the stored pieces out of that count, so that replay resumes after them if a crash follows.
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

  /** Commits the open batch with the collected pieces and the new position, and opens another. */
  private void commit(Position position) throws IOException {
    for (Event piece : pieces) {
      batch.add(InternalRecords.add(Destinations.PIECES, ++storedPieces, piece.encoded()), null);
    }
    pieces.clear();
    state =
        (movesPosition ? state.with(SiteState.POSITION, position) : state)
            .plus(SiteState.APPLIED_EVENTS, appliedEvents)
            .plus(SiteState.UNKNOWN_REMOVES, unknownRemoves);
    appliedEvents = 0;
    unknownRemoves = 0;
    recorder.save(batch, state);
    batch = store.begin();
    overlay = new StoreOverlay(store);
  }
}
