package io.mqtwin.plugin;

import java.util.Locale;

/** What a site is to its group. It is kept in the store; a blank store is unassigned. */
enum Role {
  UNASSIGNED,
  PRIMARY,
  STANDBY,
  FENCED;

  final String word = name().toLowerCase(Locale.ROOT);

  boolean takesClientWork() {
    return this == UNASSIGNED || this == PRIMARY;
  }
}
