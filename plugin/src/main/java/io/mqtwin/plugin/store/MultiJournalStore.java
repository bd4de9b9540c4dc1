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
 * Several journals as one store. The one that holds the site's state is the home.
 *
 * <p>A batch that spans journals commits in three steps:
 *
 * <ol>
 *   <li>each journal but the home prepares its branch, and syncs;
 *   <li>the home commits its own with a note of those branches, and syncs: that is the commit;
 *   <li>the others complete theirs, with no sync.
 * </ol>
 *
 * <p>A start commits the prepared branches that the note names, and undoes any other. A journal's
 * next prepare syncs its last completion, so the note needs just one branch for each.
 *
 * <p>Each journal but the home also holds a mark, from which a start looks for writes that were
 * made without the plugin. The marks are written with the first state of each run.
 */
public final class MultiJournalStore implements Store {
  private static final Logger LOG = LoggerFactory.getLogger(MultiJournalStore.class);
  private static final int MAX_ROUTES = 20_000;

  private final List<Journal> all;
  private final Function<ActiveMQDestination, Journal> filters;
  private final Map<String, Journal> routes = new ConcurrentHashMap<>();
  private final Journal home;
  private final List<Journal> others;
  private boolean isMarked;
  private Map<String, String> decided = new TreeMap<>();

  /** {@code filters} gives one of {@code all} for every destination. */
  public MultiJournalStore(List<Journal> all, Function<ActiveMQDestination, Journal> filters) {
    this.all = all;
    this.filters = filters;
    home = of(Destinations.STATE);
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
        if (Destinations.isReserved(name) && !isMeta(name) && of(name) != journal) {
          throw new Refusal(
              "the filters of mKahaDB no longer send "
                  + name
                  + " to the journal that holds it; restore them, or start on an empty store");
        }
      }
    }
    byte[] note = InternalRecords.only(home, Destinations.DECIDED);
    decided = note == null ? decided : new AvroReader(note, 0).map();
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
    return new Spanning();
  }

  private final class Spanning implements Batch {
    private final Map<Journal, Journal.Branch> branches = new LinkedHashMap<>();
    private boolean savesState;

    @Override
    public void add(Event event, Placed placed) throws IOException {
      savesState |= event.destination.equals(Destinations.STATE);
      in(of(event.destination)).add(event, placed);
    }

    @Override
    public void remove(Event event) throws IOException {
      in(of(event.destination)).remove(event);
    }

    @Override
    public void commit() throws IOException {
      boolean marks = savesState && !isMarked;
      if (marks) {
        for (Journal journal : others) {
          InternalRecords.replace(journal, in(journal), Destinations.MARK, new byte[1]);
        }
        isMarked = true;
      }
      if (branches.size() == 1 && !marks) {
        branches.values().iterator().next().commit();
        return;
      }
      Batch deciding = in(home);
      branches.remove(home);
      Map<String, String> next = new TreeMap<>();
      for (Journal journal : others) {
        Journal.Branch branch = branches.get(journal);
        next.put(
            journal.name(),
            branch == null ? decided.getOrDefault(journal.name(), "") : branch.prepare());
      }
      InternalRecords.replace(
          home, deciding, Destinations.DECIDED, new AvroWriter(256).map(next).toBytes());
      deciding.commit();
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

    private Journal.Branch in(Journal journal) {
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
    String doubt = home.findBreakSince(queue);
    for (Journal journal : others) {
      doubt = doubt.isEmpty() ? journal.findBreakSince(Destinations.MARK) : doubt;
      String receipt = decided.getOrDefault(journal.name(), "");
      if (doubt.isEmpty() && !receipt.isEmpty() && !journal.hasPrepared(receipt)) {
        doubt = "the journal " + journal.name() + " is older than the others, as a restored one is";
      }
    }
    return doubt.isEmpty() && decided.size() != others.size() ? "a journal has gone" : doubt;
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
      journal.destinations().stream().filter(name -> of(name) == journal).forEach(names::add);
    }
    return names;
  }

  @Override
  public void change(Event event) throws IOException {
    if (List.of(Destinations.STATE, Destinations.DECIDED).contains(event.destination)) {
      // The site is being released. This also syncs each journal's last completion.
      for (Journal journal : others) {
        journal.change(new Event(Event.Kind.DELETE, Destinations.MARK, ""));
      }
      isMarked = false;
    }
    of(event.destination).change(event);
  }

  @Override
  public boolean exists(String destination) throws IOException {
    return of(destination).exists(destination);
  }

  @Override
  public long count(String destination) throws IOException {
    return of(destination).count(destination);
  }

  @Override
  public long bytes(String destination) throws IOException {
    return of(destination).bytes(destination);
  }

  @Override
  public long freeBytes() {
    return all.stream().mapToLong(Store::freeBytes).min().orElseThrow();
  }

  @Override
  public List<Event> subscriptions(String destination) throws IOException {
    return of(destination).subscriptions(destination);
  }

  @Override
  public Pending find(String destination, String key) throws IOException {
    return of(destination).find(destination, key);
  }

  @Override
  public Event read(String destination, String key) throws IOException {
    return of(destination).read(destination, key);
  }

  @Override
  public List<Pending> page(String destination, long order, int limit) throws IOException {
    return of(destination).page(destination, order, limit);
  }

  @Override
  public String lastKey(String destination) throws IOException {
    return of(destination).lastKey(destination);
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

  private Journal of(String destination) {
    if (routes.size() > MAX_ROUTES) {
      routes.clear();
    }
    return routes.computeIfAbsent(destination, name -> filters.apply(Destinations.parse(name)));
  }

  private static boolean isMeta(String name) {
    return name.equals(Destinations.MARK) || name.equals(Destinations.DECIDED);
  }
}
