package io.mqtwin.plugin.site;

import io.mqtwin.plugin.format.Destinations;
import io.mqtwin.plugin.format.Protocol;
import io.mqtwin.plugin.format.Protocol.Rule;
import io.mqtwin.plugin.format.Refusal;
import io.mqtwin.plugin.format.Request;
import io.mqtwin.plugin.format.Scope;
import java.util.Map;

/**
 * The safeguards that a primary enforces, such as which destinations are synchronous, and what
 * happens when the outbox is full. They come from mqtwin's settings, and are stored in the
 * primary's state.
 */
public final class SafeguardRules {
  private static final String PREFIX = Protocol.RULE_PREFIX;

  /** The key of the state under which {@link #keyId} is stored. */
  public static final String KEY = PREFIX + Rule.KEY;

  /** The key with which bodies are encrypted; empty if they are not. */
  public final String keyId;

  /** The destinations whose clients are answered only once Kafka has their commit; null if none. */
  private final Scope synchronous;

  /** How long a synchronous request waits for Kafka before it times out. */
  public final long confirmMillis;

  /** True if a synchronous request that times out fails. */
  public final boolean failsUnconfirmed;

  /** The outbox's cap; 0 means half of the broker's store limit. */
  final long maxOutboxBytes;

  /** True if producers wait when the outbox reaches its cap; false if the outbox is then purged. */
  public final boolean blocksWhenFull;

  /** True if a synchronous request waits for a standby as well as for Kafka. */
  public final boolean waitsForStandby;

  public final boolean hasExactBridges;

  private final SiteState state;

  SafeguardRules(SiteState state) {
    this.state = state;
    keyId = state.text(KEY);
    waitsForStandby = state.has(PREFIX + Rule.UNTIL);
    hasExactBridges = state.has(PREFIX + Rule.BRIDGES);
    String patterns = state.text(PREFIX + Rule.SYNCHRONOUS);
    synchronous = patterns.isEmpty() ? null : new Scope(patterns);
    confirmMillis = state.number(PREFIX + Rule.TIMEOUT_MS);
    failsUnconfirmed = state.text(PREFIX + Rule.ON_TIMEOUT).equals("fail");
    maxOutboxBytes = state.number(PREFIX + Rule.MAX_OUTBOX_BYTES);
    blocksWhenFull = state.text(PREFIX + Rule.WHEN_FULL).equals("block");
  }

  /** Returns the state with the request's rules instead of its own. Refuses unreadable rules. */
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

  /** A site's hosts, with commas between them; empty if no site should relay to it. */
  public String relayHostsOf(String site) {
    return state.text(PREFIX + Rule.RELAY + "." + site);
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
