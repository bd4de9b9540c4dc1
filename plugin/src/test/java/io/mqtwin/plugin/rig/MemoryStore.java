package io.mqtwin.plugin.rig;

import io.mqtwin.plugin.format.Event;
import io.mqtwin.plugin.format.Frame;
import io.mqtwin.plugin.format.Framer;
import io.mqtwin.plugin.store.Journal;
import java.io.IOException;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.IdentityHashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.OptionalLong;
import java.util.Set;
import java.util.SortedSet;
import java.util.TreeSet;
import java.util.UUID;
import java.util.function.Consumer;
import java.util.function.Predicate;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.apache.activemq.command.MessageAck;

/**
 * A store in memory that passes the same contract as KahaDB. Like KahaDB it keeps a journal of its
 * writes, and {@link #reopen} replays the part of that journal which was synced.
 *
 * <p>The store has no broker, so it does not implement the hiding of messages from cursors.
 */
public final class MemoryStore implements Journal {
  private final String name;
  private final CrashPoint crashPoint;
  private final List<Consumer<MemoryStore>> journal = new ArrayList<>();
  private final MemoryIndex index = new MemoryIndex();
  private final Map<String, Consumer<MemoryStore>> undecided = new LinkedHashMap<>();
  private final Set<String> everPrepared = new HashSet<>();
  private final Map<String, List<Frame>> outlinesByAnchor = new LinkedHashMap<>();
  private int syncedWrites;

  public MemoryStore() {
    this("memory", CrashPoint.never());
  }

  public MemoryStore(String name, CrashPoint crashPoint) {
    this.name = name;
    this.crashPoint = crashPoint;
  }

  /** A new store with what a crash would leave of this one now. This one is not changed. */
  public MemoryStore reopen() {
    return reopen(CrashPoint.never());
  }

  public synchronized MemoryStore reopen(CrashPoint nextCrash) {
    MemoryStore next = new MemoryStore(name, nextCrash);
    journal.subList(0, syncedWrites).forEach(next::append);
    next.append(store -> store.index.restart());
    next.syncedWrites = next.journal.size();
    return next;
  }

  private void append(Consumer<MemoryStore> command) {
    journal.add(command);
    command.accept(this);
  }

  private synchronized void write(Consumer<MemoryStore> command, boolean syncs) throws IOException {
    crashPoint.write(
        () -> {
          append(command);
          // A crash just after a write finds it on the disk, as can happen without a sync.
          syncedWrites = syncs || crashPoint.wasReached() ? journal.size() : syncedWrites;
        });
  }

  private final class Transaction implements Branch {
    private final String id = UUID.randomUUID().toString();
    private final List<Event> events = new ArrayList<>();
    private final Map<Event, Placed> listeners = new IdentityHashMap<>();
    private final List<Map.Entry<String, Frame>> outlines = new ArrayList<>();

    /** Fails for some frames, as KahaDB does when it starts a new file. */
    @Override
    public boolean outline(Frame frame, String anchorQueue) {
      return frame.first % 7 != 0 && outlines.add(Map.entry(anchorQueue, frame));
    }

    @Override
    public void add(Event event, Placed placed) {
      Event add = Events.copy(event);
      events.add(add);
      listeners.put(add, placed);
    }

    @Override
    public void remove(Event event) {
      events.add(Events.copy(event));
    }

    @Override
    public void commit() throws IOException {
      write(this::applyTo, true);
    }

    @Override
    public void rollback() {
      events.clear();
    }

    @Override
    public String prepare() throws IOException {
      write(
          store -> {
            store.undecided.put(id, this::applyTo);
            store.everPrepared.add(id);
          },
          true);
      return id + " prepared";
    }

    @Override
    public void complete() throws IOException {
      write(store -> store.undecided.remove(id).accept(store), false);
    }

    private void applyTo(MemoryStore store) {
      for (Map.Entry<String, Frame> outline : outlines) {
        store
            .outlinesByAnchor
            .computeIfAbsent(outline.getKey(), anchor -> new ArrayList<>())
            .add(outline.getValue());
      }
      for (Event event : events) {
        if (event.kind == Event.Kind.ADD) {
          store.outlinesByAnchor.remove(event.destination);
          Placed listener = store == MemoryStore.this ? listeners.get(event) : null;
          OptionalLong order = store.index.add(event);
          if (listener != null && order.isPresent()) {
            listener.at(order.getAsLong(), () -> {});
          }
        } else {
          store.index.remove(event);
        }
      }
    }
  }

  @Override
  public Branch begin() {
    return new Transaction();
  }

  @Override
  public boolean keepsOutlines() {
    return true;
  }

  @Override
  public void readOutlines(String anchorQueue, Framer.Sink sink) throws IOException {
    for (Frame frame : outlinesByAnchor.getOrDefault(anchorQueue, List.of())) {
      sink.accept(frame);
    }
  }

  @Override
  public void change(Event event) throws IOException {
    Event change = Events.copy(event);
    write(store -> store.index.change(change), true);
  }

  @Override
  public String name() {
    return name;
  }

  @Override
  public synchronized boolean hasPrepared(String receipt) {
    return everPrepared.contains(receipt.substring(0, receipt.indexOf(' ')));
  }

  @Override
  public synchronized void resolve(Predicate<String> isCommitted) throws IOException {
    for (String id : List.copyOf(undecided.keySet())) {
      if (isCommitted.test(id)) {
        write(store -> store.undecided.remove(id).accept(store), true);
      } else {
        write(store -> store.undecided.remove(id), true);
      }
    }
  }

  @Override
  public synchronized void recover() throws IOException {
    if (!undecided.isEmpty()) {
      throw new IOException("the store has prepared transactions that nobody resolved");
    }
  }

  @Override
  public synchronized SortedSet<String> destinations() {
    return new TreeSet<>(index.destinations.keySet());
  }

  @Override
  public synchronized boolean exists(String destination) {
    return index.destinations.containsKey(destination);
  }

  @Override
  public synchronized long count(String destination) {
    return index.get(destination).messages.size();
  }

  @Override
  public synchronized long bytes(String destination) {
    return entries(destination).mapToLong(entry -> entry.message.body.length).sum();
  }

  @Override
  public long freeBytes() {
    return Long.MAX_VALUE;
  }

  @Override
  public synchronized List<Event> subscriptions(String destination) {
    List<Event> events = new ArrayList<>();
    for (Event stored : index.get(destination).subscriptions.values()) {
      Event subscribe = new Event(Event.Kind.SUBSCRIBE, destination, "");
      subscribe.subscription = stored.subscription;
      subscribe.body = stored.body;
      events.add(subscribe);
    }
    return events;
  }

  @Override
  public synchronized Pending find(String destination, String key) {
    MemoryIndex.Entry entry = index.get(destination).messages.get(key);
    return entry == null ? null : entry.describe();
  }

  @Override
  public synchronized Event read(String destination, String key) {
    MemoryIndex.Entry entry = index.get(destination).messages.get(key);
    if (entry == null) {
      return null;
    }
    Event add = new Event(Event.Kind.ADD, destination, key);
    add.priority = entry.message.priority;
    add.prioritized = entry.message.prioritized;
    add.body = entry.message.body;
    return add;
  }

  @Override
  public synchronized List<Pending> page(String destination, long order, int limit) {
    return entries(destination)
        .filter(entry -> entry.order > order)
        .limit(limit)
        .map(MemoryIndex.Entry::describe)
        .collect(Collectors.toList());
  }

  @Override
  public synchronized String lastKey(String destination) {
    return entries(destination)
        .map(entry -> entry.message)
        .filter(message -> !message.prioritized || message.priority == Events.DEFAULT_PRIORITY)
        .reduce((older, newer) -> newer)
        .map(message -> message.key)
        .orElse(null);
  }

  private Stream<MemoryIndex.Entry> entries(String destination) {
    return index.get(destination).messages.values().stream();
  }

  @Override
  public void hide(List<MessageAck> acks) {
    throw new UnsupportedOperationException("no cursor reads this store");
  }

  @Override
  public void reveal(List<MessageAck> acks, boolean rolledBack) {
    throw new UnsupportedOperationException("no cursor reads this store");
  }

  @Override
  public boolean isLockedByCaller() {
    return Thread.holdsLock(this);
  }

  @Override
  public synchronized boolean isBlank() {
    return !index.wasUsed;
  }

  @Override
  public String findBreakSince(String queue) {
    return lastKey(queue) == null ? "the store has no record in " + queue : "";
  }

  @Override
  public void tidy(List<String> queues) {
    // There are no files to free.
  }
}
