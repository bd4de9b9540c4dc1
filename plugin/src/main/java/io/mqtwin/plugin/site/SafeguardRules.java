package io.mqtwin.plugin.site;

import io.mqtwin.plugin.format.Destinations;
import io.mqtwin.plugin.format.Refusal;
import io.mqtwin.plugin.format.Request;
import io.mqtwin.plugin.format.Scope;
import java.util.Map;

/** What the settings ask of a primary beyond its scope. They are stored with its state. */
public final class SafeguardRules {
  private static final String PREFIX = "rule.";

  /** Null if no destination is synchronous. */
  private final Scope synchronous;

  public final long confirmMillis;
  public final boolean failsUnconfirmed;

  /** 0 stands for half of the broker's store limit. */
  final long maxOutboxBytes;

  public final boolean blocksWhenFull;

  SafeguardRules(SiteState state) {
    String patterns = state.text(PREFIX + "synchronous");
    synchronous = patterns.isEmpty() ? null : new Scope(patterns);
    confirmMillis = state.number(PREFIX + "timeout_ms");
    failsUnconfirmed = state.text(PREFIX + "on_timeout").equals("fail");
    maxOutboxBytes = state.number(PREFIX + "max_outbox_bytes");
    blocksWhenFull = state.text(PREFIX + "when_full").equals("block");
  }

  /** A state with the rules of a request in the place of its own. */
  public static SiteState replace(SiteState state, Request request) throws Refusal {
    SiteState next = state;
    for (String key : state.fields.keySet()) {
      next = key.startsWith(PREFIX) ? next.without(key) : next;
    }
    for (Map.Entry<String, String> field : request.fields.entrySet()) {
      next = field.getKey().startsWith(PREFIX) ? next.with(field.getKey(), field.getValue()) : next;
    }
    try {
      new SafeguardRules(next);
    } catch (RuntimeException unreadable) {
      throw new Refusal("the rules cannot be read: " + unreadable);
    }
    return next;
  }

  public boolean hasSynchronous() {
    return synchronous != null;
  }

  public boolean isSynchronous(String destination) {
    return synchronous != null
        && !Destinations.isReserved(destination)
        && !destination.equals(Destinations.PARKED)
        && synchronous.covers(destination);
  }
}
