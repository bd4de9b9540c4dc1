package io.mqtwin.plugin.format;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.activemq.command.ActiveMQDestination;
import org.apache.activemq.filter.DestinationFilter;

/**
 * The destinations that an epoch replicates. Each line of its text is a sign and a pattern, such as
 * {@code +queue://orders.>}. With no {@code +} line all are included, and a {@code -} always wins.
 */
public final class Scope {
  private static final int MAX_REMEMBERED = 100_000;

  private final List<DestinationFilter> included = new ArrayList<>();
  private final List<DestinationFilter> excluded = new ArrayList<>();
  private final Map<String, Boolean> remembered = new ConcurrentHashMap<>();

  public Scope(String text) {
    text.lines().forEach(this::add);
  }

  private void add(String line) {
    DestinationFilter filter = DestinationFilter.parseFilter(Destinations.parse(line.substring(1)));
    (line.startsWith("+") ? included : excluded).add(filter);
  }

  public boolean covers(String name) {
    if (Destinations.isReserved(name)) {
      return !Destinations.isLocal(name);
    }
    if ((included.isEmpty() && excluded.isEmpty()) || name.equals(Destinations.PARKED)) {
      return true;
    }
    if (remembered.size() > MAX_REMEMBERED) {
      remembered.clear();
    }
    return remembered.computeIfAbsent(name, unused -> covers(Destinations.parse(name)));
  }

  public boolean covers(ActiveMQDestination destination) {
    return (included.isEmpty() || included.stream().anyMatch(each -> each.matches(destination)))
        && excluded.stream().noneMatch(each -> each.matches(destination));
  }
}
