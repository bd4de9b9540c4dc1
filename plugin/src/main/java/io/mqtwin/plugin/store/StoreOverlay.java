package io.mqtwin.plugin.store;

import io.mqtwin.plugin.format.Event;
import java.io.IOException;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;

/**
 * A view of the store as it will be once the open batch commits.
 *
 * <p>KahaDB silently ignores an add whose key is present and a remove whose key is absent. The
 * overlay shows which operations of a batch will have an effect, so that only those become events.
 */
public final class StoreOverlay {
  /** The index position of a message that is not committed yet: after every stored message. */
  public static final long UNPLACED = Long.MAX_VALUE;

  private final Store store;

  /** By destination and key, the messages that the batch has changed; null for a removed one. */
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

  /**
   * Applies an add to the view. Returns the subscriptions that get the message (none in a queue),
   * or null if the add has no effect.
   */
  public List<String> add(Event event) throws IOException {
    List<String> holders = subscribers(event.destination);
    if ((event.isOnTopic() && holders.isEmpty()) || find(event) != null) {
      return null;
    }
    changed.put(keyOf(event), new Store.Pending(event.key, UNPLACED, holders));
    return holders;
  }

  /**
   * Applies a remove to the view. Returns the message with the subscriptions that still wait for
   * it, or null if the remove has no effect.
   */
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
