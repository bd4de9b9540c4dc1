package io.mqtwin.plugin.jdbc;

import java.util.LinkedHashSet;
import java.util.Set;

/**
 * For one queue or subscription, the messages that a prepared XA transaction has acknowledged, and
 * those that a rollback has given back since.
 */
final class Hidden {
  private final Set<String> keys = new LinkedHashSet<>();
  private final Set<String> returned = new LinkedHashSet<>();

  synchronized void hide(String key) {
    keys.add(key);
  }

  synchronized void reveal(String key, boolean rolledBack) {
    if (keys.remove(key) && rolledBack) {
      returned.add(key);
    }
  }

  synchronized int count() {
    return keys.size();
  }

  synchronized boolean contains(String key) {
    return keys.contains(key);
  }

  /** The oldest key that was given back, or null. */
  synchronized String takeReturned() {
    String key = returned.isEmpty() ? null : returned.iterator().next();
    returned.remove(key);
    return key;
  }
}
