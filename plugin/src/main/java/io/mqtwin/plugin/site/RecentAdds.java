package io.mqtwin.plugin.site;

import java.util.Iterator;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

/**
 * For each message that Kafka may still lack, the end of the commit that added it. An exact bridge
 * waits for just that, where a wait for the outbox's end would cost each message a round trip.
 *
 * <p>The class errs towards a later sequence for a message that it has forgotten or never saw.
 */
public final class RecentAdds {
  private static final int MAX_MESSAGES = 50_000;

  /** By the message's key, oldest first. */
  private final Map<String, Long> ends = new LinkedHashMap<>();

  /** Every other message was added by this sequence. -1 while no commit is being recorded. */
  private long floor = -1;

  RecentAdds() {}

  /** Call for each group of commits in (start, end], before any of them can be dispatched. */
  synchronized void record(List<String> keys, long start, long end, long confirmed) {
    floor = floor < 0 ? start : floor;
    for (String key : keys) {
      ends.remove(key);
      ends.put(key, end);
    }
    for (Iterator<Long> oldest = ends.values().iterator(); oldest.hasNext(); oldest.remove()) {
      long sequence = oldest.next();
      if (sequence > confirmed && ends.size() <= MAX_MESSAGES) {
        break;
      }
      floor = Math.max(floor, sequence);
    }
  }

  /** Call for a commit that is not recorded. */
  synchronized void forget() {
    if (floor >= 0) {
      ends.clear();
      floor = -1;
    }
  }

  public synchronized boolean has(String key) {
    return ends.containsKey(key);
  }

  /** A sequence by which the message was added; -1 if only the outbox's end is known to be one. */
  synchronized long endOf(String key) {
    return ends.getOrDefault(key, floor);
  }
}
