package io.mqtwin.plugin.site;

import java.util.Locale;

/** What a site is to its group. It is kept in the store; a blank store is unassigned. */
public enum Role {
  UNASSIGNED,
  PRIMARY,
  STANDBY,
  FENCED;

  public final String word = name().toLowerCase(Locale.ROOT);

  public boolean takesClientWork() {
    return this == UNASSIGNED || this == PRIMARY;
  }
}
