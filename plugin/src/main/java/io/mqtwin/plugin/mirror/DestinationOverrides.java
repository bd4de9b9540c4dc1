package io.mqtwin.plugin.mirror;

import io.mqtwin.plugin.internals.LoadedDestinations;
import java.util.Collections;
import java.util.Map;
import java.util.WeakHashMap;
import org.apache.activemq.broker.region.Destination;
import org.apache.activemq.usage.MemoryUsage;
import org.apache.activemq.util.IntrospectionSupport;

/** What an operator has set on single destinations through JMX, as a flat map of text. */
public final class DestinationOverrides {
  private static final String ADJUSTED = "destination[";
  private static final String MEMORY_LIMIT = "memoryLimit";

  /** The limit of a destination that has none of its own, and follows the broker's. */
  private static final Object BROKERS_LIMIT = new Object();

  private final LoadedDestinations loaded;
  private final Map<Destination, Map<String, Object>> asCreated =
      Collections.synchronizedMap(new WeakHashMap<>());

  DestinationOverrides(LoadedDestinations loaded) {
    this.loaded = loaded;
  }

  static boolean isOne(String path) {
    return path.startsWith(ADJUSTED);
  }

  /** Remembers a destination's attributes before anyone can have changed them. */
  public Map<String, Object> noteCreated(Destination destination) {
    return asCreated.computeIfAbsent(
        LoadedDestinations.plain(destination), DestinationOverrides::attributes);
  }

  void write(Map<String, String> out) {
    for (Destination destination : loaded.all()) {
      Map<String, Object> first = noteCreated(destination);
      attributes(destination)
          .forEach(
              (name, value) -> {
                if (!value.equals(first.get(name)) && value != BROKERS_LIMIT) {
                  out.put(pathOf(destination, name), value.toString());
                }
              });
    }
  }

  /** Call when the destinations are loaded. */
  void apply(Map<String, String> in) {
    for (Destination destination : loaded.all()) {
      for (String name : noteCreated(destination).keySet()) {
        String value = in.get(pathOf(destination, name));
        if (value != null && name.equals(MEMORY_LIMIT)) {
          destination.getMemoryUsage().setLimit(Long.parseLong(value));
        } else if (value != null) {
          IntrospectionSupport.setProperty(destination, name, value);
        }
      }
    }
  }

  private static Map<String, Object> attributes(Destination destination) {
    MemoryUsage memory = destination.getMemoryUsage();
    return Map.of(
        MEMORY_LIMIT,
        memory.getUsagePortion() == 1 ? BROKERS_LIMIT : memory.getLimit(),
        "alwaysRetroactive",
        destination.isAlwaysRetroactive(),
        "blockedProducerWarningInterval",
        destination.getBlockedProducerWarningInterval(),
        "enableAudit",
        destination.isEnableAudit(),
        "maxAuditDepth",
        destination.getMaxAuditDepth(),
        "maxPageSize",
        destination.getMaxPageSize(),
        "maxProducersToAudit",
        destination.getMaxProducersToAudit(),
        "producerFlowControl",
        destination.isProducerFlowControl(),
        "useCache",
        destination.isUseCache());
  }

  private static String pathOf(Destination destination, String attribute) {
    return ADJUSTED + destination.getActiveMQDestination().getQualifiedName() + "]." + attribute;
  }
}
