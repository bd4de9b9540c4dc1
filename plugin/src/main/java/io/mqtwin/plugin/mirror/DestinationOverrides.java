package io.mqtwin.plugin.mirror;

import io.mqtwin.plugin.internals.LoadedDestinations;
import java.util.Collections;
import java.util.Map;
import java.util.WeakHashMap;
import org.apache.activemq.broker.region.Destination;
import org.apache.activemq.usage.MemoryUsage;
import org.apache.activemq.util.IntrospectionSupport;

/**
 * The attributes that an operator has changed on single destinations through JMX, as a flat map of
 * text. A change is found by comparing each attribute with its value when the destination was
 * loaded.
 */
public final class DestinationOverrides {
  private static final String PATH_PREFIX = "destination[";
  private static final String MEMORY_LIMIT = "memoryLimit";

  /**
   * Stands for the memory limit of a destination that has none of its own and shares the broker's.
   */
  private static final Object NO_OWN_LIMIT = new Object();

  private final LoadedDestinations loaded;
  private final Map<Destination, Map<String, Object>> initialAttributes =
      Collections.synchronizedMap(new WeakHashMap<>());

  DestinationOverrides(LoadedDestinations loaded) {
    this.loaded = loaded;
  }

  static boolean isOverride(String path) {
    return path.startsWith(PATH_PREFIX);
  }

  /**
   * Returns a destination's attributes as the first call saw them. Make that call before JMX can
   * have changed them.
   */
  public Map<String, Object> rememberInitial(Destination destination) {
    return initialAttributes.computeIfAbsent(
        LoadedDestinations.plain(destination), DestinationOverrides::attributes);
  }

  void write(Map<String, String> out) {
    for (Destination destination : loaded.all()) {
      Map<String, Object> initial = rememberInitial(destination);
      attributes(destination)
          .forEach(
              (name, value) -> {
                if (!value.equals(initial.get(name)) && value != NO_OWN_LIMIT) {
                  out.put(pathOf(destination, name), value.toString());
                }
              });
    }
  }

  /** Sets the overrides in {@code in} on the loaded destinations. Call after they have loaded. */
  void apply(Map<String, String> in) {
    for (Destination destination : loaded.all()) {
      for (String name : rememberInitial(destination).keySet()) {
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
        memory.getUsagePortion() == 1 ? NO_OWN_LIMIT : memory.getLimit(),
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
    return PATH_PREFIX + destination.getActiveMQDestination().getQualifiedName() + "]." + attribute;
  }
}
