package io.mqtwin.plugin.format;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.activemq.command.ActiveMQDestination;
import org.apache.activemq.filter.DestinationFilter;

/**
 * A set of destinations given by patterns, such as those that an epoch replicates.
 *
 * <p>Each line of the text is a sign and an ActiveMQ wildcard pattern, such as {@code
 * +queue://orders.>}. With no {@code +} line every destination is included. A {@code -} line always
 * wins over a {@code +} line.
 */
public final class Scope {
  private static final int MAX_CACHED_NAMES = 100_000;

  private final List<DestinationFilter> included = new ArrayList<>();
  private final List<DestinationFilter> excluded = new ArrayList<>();
  private final Map<String, Boolean> cachedAnswers = new ConcurrentHashMap<>();

  public final String text;

  public Scope(String text) {
    this.text = text;
    text.lines().forEach(this::add);
  }

  private void add(String line) {
    DestinationFilter filter = DestinationFilter.parseFilter(Destinations.parse(line.substring(1)));
    (line.startsWith("+") ? included : excluded).add(filter);
  }

  /**
   * True if the named destination is replicated. Whatever the patterns say, the parking queue and
   * the shared internal queues are, and the site's local queues are not.
   */
  public boolean covers(String name) {
    if (Destinations.isReserved(name)) {
      return !Destinations.isLocal(name);
    }
    if ((included.isEmpty() && excluded.isEmpty()) || name.equals(Destinations.PARKED)) {
      return true;
    }
    if (cachedAnswers.size() > MAX_CACHED_NAMES) {
      cachedAnswers.clear();
    }
    return cachedAnswers.computeIfAbsent(name, unused -> covers(Destinations.parse(name)));
  }

  /** True if the patterns alone include the destination. */
  public boolean covers(ActiveMQDestination destination) {
    return (included.isEmpty() || included.stream().anyMatch(each -> each.matches(destination)))
        && excluded.stream().noneMatch(each -> each.matches(destination));
  }
}
