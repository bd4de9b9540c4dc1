package io.mqtwin.plugin;

import java.util.Map;

/** What the settings ask of a primary beyond its scope. They are stored with its state. */
final class Rules {
  private static final String PREFIX = "rule.";

  /** Null if no destination is synchronous. */
  private final Scope synchronous;

  final long confirmMillis;
  final boolean failsUnconfirmed;

  /** 0 stands for half of the broker's store limit. */
  final long maxOutboxBytes;

  final boolean blocksWhenFull;

  Rules(State state) {
    String patterns = state.text(PREFIX + "synchronous");
    synchronous = patterns.isEmpty() ? null : new Scope(patterns);
    confirmMillis = state.number(PREFIX + "timeout_ms");
    failsUnconfirmed = state.text(PREFIX + "on_timeout").equals("fail");
    maxOutboxBytes = state.number(PREFIX + "max_outbox_bytes");
    blocksWhenFull = state.text(PREFIX + "when_full").equals("block");
  }

  /** A state with the rules of a request in the place of its own. */
  static State replace(State state, Request request) throws Refusal {
    State next = state;
    for (String key : state.fields.keySet()) {
      next = key.startsWith(PREFIX) ? next.without(key) : next;
    }
    for (Map.Entry<String, String> field : request.fields.entrySet()) {
      next = field.getKey().startsWith(PREFIX) ? next.with(field.getKey(), field.getValue()) : next;
    }
    try {
      new Rules(next);
    } catch (RuntimeException unreadable) {
      throw new Refusal("the rules cannot be read: " + unreadable);
    }
    return next;
  }

  boolean hasSynchronous() {
    return synchronous != null;
  }

  boolean isSynchronous(String destination) {
    return synchronous != null
        && !Destinations.isReserved(destination)
        && !destination.equals(Destinations.PARKED)
        && synchronous.covers(destination);
  }
}
