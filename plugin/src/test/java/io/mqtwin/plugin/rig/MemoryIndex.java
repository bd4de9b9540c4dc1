package io.mqtwin.plugin.rig;

import io.mqtwin.plugin.format.Event;
import io.mqtwin.plugin.store.Store;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.OptionalLong;
import java.util.Set;
import java.util.SortedSet;
import java.util.TreeMap;
import java.util.TreeSet;

/** The destinations, subscriptions and messages of a {@link MemoryStore}, by KahaDB's rules. */
final class MemoryIndex {
  static final class Entry {
    final long order;
    final SortedSet<String> holders;
    Event message;

    Entry(long order, Set<String> holders, Event message) {
      this.order = order;
      this.holders = new TreeSet<>(holders);
      this.message = message;
    }

    Store.Pending describe() {
      return new Store.Pending(message.key, order, List.copyOf(holders));
    }
  }

  static final class Destination {
    final Map<String, Event> subscriptions = new TreeMap<>();

    /** By key, oldest first. */
    final Map<String, Entry> messages = new LinkedHashMap<>();

    private long nextOrder;
  }

  final Map<String, Destination> destinations = new HashMap<>();
  boolean wasUsed;

  /** An absent destination reads as an empty one. */
  Destination get(String name) {
    return destinations.getOrDefault(name, new Destination());
  }

  /** Returns the message's place, or nothing if the add has no effect. */
  OptionalLong add(Event event) {
    Destination destination = create(event.destination);
    boolean isUnwanted = event.isOnTopic() && destination.subscriptions.isEmpty();
    if (isUnwanted || destination.messages.containsKey(event.key)) {
      return OptionalLong.empty();
    }
    Entry entry = new Entry(destination.nextOrder++, destination.subscriptions.keySet(), event);
    destination.messages.put(event.key, entry);
    return OptionalLong.of(entry.order);
  }

  void remove(Event event) {
    Map<String, Entry> messages = get(event.destination).messages;
    Entry entry = messages.get(event.key);
    if (entry != null) {
      entry.holders.remove(event.subscription);
      if (entry.holders.isEmpty()) {
        messages.remove(event.key);
      }
    }
  }

  void change(Event event) {
    switch (event.kind) {
      case CREATE:
        create(event.destination);
        break;
      case DELETE:
        destinations.remove(event.destination);
        break;
      case SUBSCRIBE:
        subscribe(event);
        break;
      case UNSUBSCRIBE:
        unsubscribe(event);
        break;
      case UPDATE:
        Entry entry = get(event.destination).messages.get(event.key);
        if (entry != null) {
          entry.message = event;
        }
        break;
      default:
        throw new IllegalArgumentException(event.kind + " belongs in a transaction");
    }
  }

  /** A start numbers on from the newest message, so the places of removed ones are used again. */
  void restart() {
    for (Destination destination : destinations.values()) {
      destination.nextOrder = 0;
      destination.messages.values().forEach(entry -> destination.nextOrder = entry.order + 1);
    }
  }

  private Destination create(String name) {
    wasUsed = true;
    return destinations.computeIfAbsent(name, unused -> new Destination());
  }

  private void subscribe(Event event) {
    Destination topic = create(event.destination);
    topic.subscriptions.put(event.subscription, event);
    if (event.retroactive) {
      topic.messages.values().forEach(entry -> entry.holders.add(event.subscription));
    }
  }

  private void unsubscribe(Event event) {
    Destination topic = get(event.destination);
    topic.subscriptions.remove(event.subscription);
    topic.messages.values().forEach(entry -> entry.holders.remove(event.subscription));
    topic.messages.values().removeIf(entry -> entry.holders.isEmpty());
    if (topic.subscriptions.isEmpty()) {
      destinations.remove(event.destination);
    }
  }
}
