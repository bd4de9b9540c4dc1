package io.mqtwin.plugin.site;

import java.util.Locale;

/** A site's role in its group. The role is kept in the message store, never in the broker's XML. */
public enum Role {
  /** In no group: the role of a blank store, and of a site after {@code mqtwin disable}. */
  UNASSIGNED,
  /** Serves clients, and records their changes. */
  PRIMARY,
  /** Closed to clients; applies the primary's changes to its store. */
  STANDBY,
  /** A former primary, closed to clients because another site replaces it. It keeps its outbox. */
  FENCED;

  /** The role as it is stored and reported. */
  public final String word = name().toLowerCase(Locale.ROOT);

  public boolean takesClientWork() {
    return this == UNASSIGNED || this == PRIMARY;
  }
}
