package io.mqtwin.plugin.store;

import io.mqtwin.plugin.format.Event;
import java.io.IOException;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;

/**
 * The store as it will be when the open transaction commits. It tells which adds and removes have
 * an effect: KahaDB ignores an add whose key is present, and a remove whose key is not.
 */
public final class StoreOverlay {
  /** The place of a message that is not in the index yet: after all that are. */
  public static final long UNPLACED = Long.MAX_VALUE;

  private final Store store;
  private final Map<List<String>, Store.Pending> changed = new HashMap<>();
  private final Map<String, List<String>> subscribers = new HashMap<>();
  private final Map<String, Boolean> existing = new HashMap<>();

  public StoreOverlay(Store store) {
    this.store = store;
  }

  public boolean exists(String destination) throws IOException {
    if (!existing.containsKey(destination)) {
      existing.put(destination, store.exists(destination));
    }
    return existing.get(destination);
  }

  /** Notes an add, and returns its holders; or null if it would have no effect. */
  public List<String> add(Event event) throws IOException {
    List<String> holders = subscribers(event.destination);
    if ((event.isOnTopic() && holders.isEmpty()) || find(event) != null) {
      return null;
    }
    changed.put(keyOf(event), new Store.Pending(event.key, UNPLACED, holders));
    return holders;
  }

  /** Notes a remove, and returns the message as it leaves it; or null if it has no effect. */
  public Store.Pending remove(Event event) throws IOException {
    Store.Pending before = find(event);
    if (before == null) {
      return null;
    }
    List<String> holders = new ArrayList<>(before.holders);
    if (event.isOnTopic() && !holders.remove(event.subscription)) {
      return null;
    }
    Store.Pending after = new Store.Pending(event.key, before.order, holders);
    changed.put(keyOf(event), holders.isEmpty() ? null : after);
    return after;
  }

  private Store.Pending find(Event event) throws IOException {
    List<String> key = keyOf(event);
    return changed.containsKey(key) ? changed.get(key) : store.find(event.destination, event.key);
  }

  private List<String> subscribers(String destination) throws IOException {
    List<String> names = subscribers.get(destination);
    if (names == null) {
      names = new ArrayList<>();
      for (Event subscribe : store.subscriptions(destination)) {
        names.add(subscribe.subscription);
      }
      subscribers.put(destination, names);
    }
    return names;
  }

  private static List<String> keyOf(Event event) {
    return List.of(event.destination, event.key);
  }
}
