package io.mqtwin.plugin.store;

import io.mqtwin.plugin.format.AvroReader;
import io.mqtwin.plugin.format.AvroWriter;
import io.mqtwin.plugin.format.Destinations;
import io.mqtwin.plugin.format.Event;
import io.mqtwin.plugin.format.Refusal;
import java.io.IOException;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.SortedSet;
import java.util.TreeMap;
import java.util.TreeSet;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Function;
import org.apache.activemq.command.ActiveMQDestination;
import org.apache.activemq.command.MessageAck;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Presents the journals of an mKahaDB as one store with atomic batches. The journal that contains
 * the site's state is called the home journal, and coordinates a two-phase commit:
 *
 * <ol>
 *   <li>Every other journal in the batch prepares its branch, and syncs.
 *   <li>The home journal commits its own branch together with a decision record, which names the
 *       prepared branches, and syncs. This write is the commit point.
 *   <li>The other journals complete their branches, without a sync.
 * </ol>
 *
 * <p>Invariants:
 *
 * <ul>
 *   <li>A batch has happened exactly if its decision record is on disk. A start commits the
 *       prepared branches that the record names, and rolls back any other. (A batch within one
 *       journal is an ordinary transaction of that journal.)
 *   <li>A journal's next prepare also syncs its last completion, so the decision record needs only
 *       the newest branch of each journal.
 *   <li>Every journal but the home contains a mark, rewritten when the state is first saved after a
 *       start. The next start searches from that mark for writes that were made without the plugin.
 * </ul>
 *
 * <p>The class errs towards stopping replication: a journal that is missing, new, or older than the
 * decision record is reported as a break, and filters that would move an internal queue to another
 * journal are refused.
 */
public final class MultiJournalStore implements Store {
  private static final Logger LOG = LoggerFactory.getLogger(MultiJournalStore.class);
  private static final int MAX_CACHED_ROUTES = 20_000;

  private final List<Journal> all;
  private final Function<ActiveMQDestination, Journal> filters;
  private final Map<String, Journal> routes = new ConcurrentHashMap<>();
  private final Journal home;
  private final List<Journal> others;

  /** True once this run of the broker has written the marks. */
  private boolean isMarked;

  /** The decision record: by journal name, the receipt of its newest committed branch, or "". */
  private Map<String, String> decided = new TreeMap<>();

  /** {@code filters} must map every destination to one of the journals in {@code all}. */
  public MultiJournalStore(List<Journal> all, Function<ActiveMQDestination, Journal> filters) {
    this.all = all;
    this.filters = filters;
    home = journalOf(Destinations.STATE);
    others = new ArrayList<>(all);
    others.remove(home);
  }

  @Override
  public void recover() throws IOException {
    for (Journal journal : all) {
      if (journal.lastKey(Destinations.MARK) != null && home.lastKey(Destinations.STATE) == null) {
        throw new Refusal(
            "the journal "
                + home.name()
                + " lacks the site's state; restore it and the filters of mKahaDB, or start on an"
                + " empty store");
      }
      for (String name : journal.destinations()) {
        if (Destinations.isReserved(name) && !bypassesFilters(name) && journalOf(name) != journal) {
          throw new Refusal(
              "the filters of mKahaDB no longer send "
                  + name
                  + " to the journal that holds it; restore them, or start on an empty store");
        }
      }
    }
    byte[] decisionRecord = InternalRecords.only(home, Destinations.DECIDED);
    decided = decisionRecord == null ? decided : new AvroReader(decisionRecord, 0).map();
    for (Journal journal : all) {
      journal.resolve(this::isCommitted);
      journal.recover();
    }
  }

  private boolean isCommitted(String branch) {
    boolean committed = decided.values().stream().anyMatch(each -> each.startsWith(branch + " "));
    LOG.info("mqtwin: the prepared branch {} is {}", branch, committed ? "completed" : "undone");
    return committed;
  }

  @Override
  public Batch begin() {
    return new SpanningBatch();
  }

  /** A batch that opens a branch in each journal that it touches. */
  private final class SpanningBatch implements Batch {
    private final Map<Journal, Journal.Branch> branches = new LinkedHashMap<>();
    private boolean savesState;

    @Override
    public void add(Event event, Placed placed) throws IOException {
      savesState |= event.destination.equals(Destinations.STATE);
      branchIn(journalOf(event.destination)).add(event, placed);
    }

    @Override
    public void remove(Event event) throws IOException {
      branchIn(journalOf(event.destination)).remove(event);
    }

    @Override
    public void commit() throws IOException {
      boolean writesMarks = savesState && !isMarked;
      if (writesMarks) {
        for (Journal journal : others) {
          InternalRecords.replace(journal, branchIn(journal), Destinations.MARK, new byte[1]);
        }
        isMarked = true;
      }
      if (branches.size() == 1 && !writesMarks) {
        branches.values().iterator().next().commit();
        return;
      }
      Batch homeBranch = branchIn(home);
      branches.remove(home);
      Map<String, String> next = new TreeMap<>();
      for (Journal journal : others) {
        Journal.Branch branch = branches.get(journal);
        next.put(
            journal.name(),
            branch == null ? decided.getOrDefault(journal.name(), "") : branch.prepare());
      }
      InternalRecords.replace(
          home, homeBranch, Destinations.DECIDED, new AvroWriter(256).map(next).toBytes());
      homeBranch.commit();
      decided = next;
      for (Journal.Branch branch : branches.values()) {
        branch.complete();
      }
    }

    @Override
    public void rollback() throws IOException {
      for (Batch branch : branches.values()) {
        branch.rollback();
      }
    }

    private Journal.Branch branchIn(Journal journal) {
      return branches.computeIfAbsent(journal, Journal::begin);
    }
  }

  @Override
  public boolean isBlank() throws IOException {
    for (Journal journal : all) {
      if (!journal.isBlank()) {
        return false;
      }
    }
    return true;
  }

  @Override
  public String findBreakSince(String queue) throws IOException {
    String breakReason = home.findBreakSince(queue);
    for (Journal journal : others) {
      breakReason = breakReason.isEmpty() ? journal.findBreakSince(Destinations.MARK) : breakReason;
      String receipt = decided.getOrDefault(journal.name(), "");
      if (breakReason.isEmpty() && !receipt.isEmpty() && !journal.hasPrepared(receipt)) {
        breakReason =
            "the journal " + journal.name() + " is older than the others, as a restored one is";
      }
    }
    return breakReason.isEmpty() && decided.size() != others.size()
        ? "a journal has gone"
        : breakReason;
  }

  @Override
  public void tidy(List<String> queues) throws IOException {
    for (Journal journal : all) {
      journal.tidy(queues);
    }
  }

  @Override
  public SortedSet<String> destinations() throws IOException {
    SortedSet<String> names = new TreeSet<>();
    for (Journal journal : all) {
      journal.destinations().stream()
          .filter(name -> journalOf(name) == journal)
          .forEach(names::add);
    }
    return names;
  }

  @Override
  public void change(Event event) throws IOException {
    if (List.of(Destinations.STATE, Destinations.DECIDED).contains(event.destination)) {
      // The site is leaving its group. Deleting a mark also syncs that journal's last completion.
      for (Journal journal : others) {
        journal.change(new Event(Event.Kind.DELETE, Destinations.MARK, ""));
      }
      isMarked = false;
    }
    journalOf(event.destination).change(event);
  }

  @Override
  public boolean exists(String destination) throws IOException {
    return journalOf(destination).exists(destination);
  }

  @Override
  public long count(String destination) throws IOException {
    return journalOf(destination).count(destination);
  }

  @Override
  public long bytes(String destination) throws IOException {
    return journalOf(destination).bytes(destination);
  }

  @Override
  public long freeBytes() {
    return all.stream().mapToLong(Store::freeBytes).min().orElseThrow();
  }

  @Override
  public List<Event> subscriptions(String destination) throws IOException {
    return journalOf(destination).subscriptions(destination);
  }

  @Override
  public Pending find(String destination, String key) throws IOException {
    return journalOf(destination).find(destination, key);
  }

  @Override
  public Event read(String destination, String key) throws IOException {
    return journalOf(destination).read(destination, key);
  }

  @Override
  public List<Pending> page(String destination, long order, int limit) throws IOException {
    return journalOf(destination).page(destination, order, limit);
  }

  @Override
  public String lastKey(String destination) throws IOException {
    return journalOf(destination).lastKey(destination);
  }

  @Override
  public void hide(List<MessageAck> acks) throws IOException {
    for (MessageAck ack : acks) {
      filters.apply(ack.getDestination()).hide(List.of(ack));
    }
  }

  @Override
  public void reveal(List<MessageAck> acks, boolean rolledBack) throws IOException {
    for (MessageAck ack : acks) {
      filters.apply(ack.getDestination()).reveal(List.of(ack), rolledBack);
    }
  }

  @Override
  public boolean isLockedByCaller() {
    return all.stream().anyMatch(Store::isLockedByCaller);
  }

  private Journal journalOf(String destination) {
    if (routes.size() > MAX_CACHED_ROUTES) {
      routes.clear();
    }
    return routes.computeIfAbsent(destination, name -> filters.apply(Destinations.parse(name)));
  }

  /**
   * True for the queues that this class writes to a journal of its choice, ignoring the filters.
   */
  private static boolean bypassesFilters(String name) {
    return name.equals(Destinations.MARK) || name.equals(Destinations.DECIDED);
  }
}
