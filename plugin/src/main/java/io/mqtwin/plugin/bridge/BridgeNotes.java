package io.mqtwin.plugin.bridge;

import io.mqtwin.plugin.format.AvroReader;
import io.mqtwin.plugin.format.AvroWriter;
import io.mqtwin.plugin.format.Destinations;
import io.mqtwin.plugin.format.Event;
import io.mqtwin.plugin.intercept.Transactions;
import io.mqtwin.plugin.site.Site;
import io.mqtwin.plugin.store.InternalRecords;
import io.mqtwin.plugin.store.Store;
import java.io.IOException;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.TimeUnit;
import org.apache.activemq.command.TransactionId;

/**
 * The replicated notes of the messages that have come over exact bridges.
 *
 * <p>A note is an internal record, numbered by a hash of the crossing that it describes. Only the
 * store says whether a note exists. Memory holds just each route's numbers, oldest first, in order
 * to remove the old ones. A route is one bridge and one destination.
 *
 * <p>The class errs towards taking a message again: a crossing counts as a repeat only if a stored
 * note has its whole text.
 */
public final class BridgeNotes {
  /** How many notes are kept for each route. */
  static final int KEPT = 10_000;

  /** A route that has had no message for this long gives up its notes, a few with each new one. */
  private static final long IDLE_MILLIS = TimeUnit.DAYS.toMillis(7);

  private static final int PAGE = 2000;

  /** The content of a note, whose format is in brokers' stores. */
  private static final class Note {
    final String route;
    final String crossing;
    final long timeMillis;

    Note(String route, String crossing, long timeMillis) {
      this.route = route;
      this.crossing = crossing;
      this.timeMillis = timeMillis;
    }

    static Note decode(byte[] content) throws IOException {
      AvroReader in = new AvroReader(content, 0);
      return new Note(in.text(), in.text(), in.number());
    }

    byte[] encoded() {
      return new AvroWriter(256).text(route).text(crossing).number(timeMillis).toBytes();
    }
  }

  private static final class Route {
    final Deque<Long> numbers = new ArrayDeque<>();
    long lastUsedMillis;
  }

  /** The sole right to take one crossing. Close it when its transaction has ended. */
  public final class Claim implements AutoCloseable {
    public final boolean isRepeat;
    private final Note note;
    private final long number;
    private final List<Long> removed = new ArrayList<>();
    private boolean isAdded;

    private Claim(Note note, long number) throws IOException {
      this.note = note;
      this.number = number;
      byte[] stored = InternalRecords.read(site.store, Destinations.BRIDGED, number);
      isRepeat = stored != null && Note.decode(stored).crossing.equals(note.crossing);
    }

    /** Makes the note, and the removal of old ones, part of a transaction. */
    public void addTo(TransactionId id) throws IOException {
      removed.addAll(takeOld(note.route));
      for (long old : removed) {
        transactions.remove(id, InternalRecords.remove(Destinations.BRIDGED, old));
      }
      transactions.addInternalRecord(
          id, InternalRecords.add(Destinations.BRIDGED, number, note.encoded()));
      isAdded = true;
    }

    /** After a rollback memory has a number too many, and lacks some until the next start. */
    @Override
    public void close() {
      synchronized (BridgeNotes.this) {
        if (isAdded) {
          remember(note, number);
        }
        release(number);
      }
    }
  }

  private final Site site;
  private final Transactions transactions;
  private final Set<Long> claimed = new HashSet<>();

  /** The least recently used first. Null until the store has been read. */
  private Map<String, Route> routes;

  public BridgeNotes(Site site, Transactions transactions) {
    this.site = site;
    this.transactions = transactions;
  }

  Claim claim(String route, String crossing) throws IOException, InterruptedException {
    return claim(new Note(route, crossing, System.currentTimeMillis()));
  }

  /** Claims the crossing of a note that an old primary has stranded. */
  public Claim claim(Event strandedNote) throws IOException, InterruptedException {
    return claim(Note.decode(InternalRecords.contentOf(strandedNote)));
  }

  private Claim claim(Note note) throws IOException, InterruptedException {
    long number = InternalRecords.numberFor(note.crossing);
    synchronized (this) {
      loadOnce();
      while (!claimed.add(number)) {
        wait(); // the bridge's earlier connection is still storing the same message
      }
    }
    try {
      return new Claim(note, number);
    } catch (IOException | RuntimeException failure) {
      release(number);
      throw failure;
    }
  }

  private synchronized void release(long number) {
    claimed.remove(number);
    notifyAll();
  }

  private void loadOnce() throws IOException {
    if (routes != null) {
      return;
    }
    routes = new LinkedHashMap<>();
    List<Store.Pending> page;
    for (long after = -1;
        !(page = site.store.page(Destinations.BRIDGED, after, PAGE)).isEmpty();
        after = page.get(page.size() - 1).order) {
      for (Store.Pending each : page) {
        long number = InternalRecords.numberOf(each.key);
        remember(
            Note.decode(InternalRecords.read(site.store, Destinations.BRIDGED, number)), number);
      }
    }
  }

  private void remember(Note note, long number) {
    Route known = routes.remove(note.route);
    Route route = known == null ? new Route() : known;
    route.numbers.add(number);
    route.lastUsedMillis = Math.max(route.lastUsedMillis, note.timeMillis);
    routes.put(note.route, route);
  }

  /** Forgets the notes that make way for a route's next one, and returns their numbers. */
  private synchronized List<Long> takeOld(String name) {
    List<Long> old = new ArrayList<>();
    Route own = routes.get(name);
    while (own != null && own.numbers.size() >= KEPT) {
      old.add(own.numbers.remove());
    }
    Route idlest = routes.values().stream().findFirst().orElse(own);
    if (idlest != own && System.currentTimeMillis() - idlest.lastUsedMillis > IDLE_MILLIS) {
      while (old.size() < 3 && !idlest.numbers.isEmpty()) {
        old.add(idlest.numbers.remove());
      }
      if (idlest.numbers.isEmpty()) {
        routes.values().remove(idlest);
      }
    }
    return old;
  }
}
