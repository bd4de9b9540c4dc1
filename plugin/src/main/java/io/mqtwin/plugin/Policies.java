package io.mqtwin.plugin;

import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.WeakHashMap;
import org.apache.activemq.broker.BrokerService;
import org.apache.activemq.broker.BrokerServiceAware;
import org.apache.activemq.broker.region.CompositeDestinationInterceptor;
import org.apache.activemq.broker.region.Destination;
import org.apache.activemq.broker.region.DestinationFilter;
import org.apache.activemq.broker.region.DestinationInterceptor;
import org.apache.activemq.broker.region.RegionBroker;
import org.apache.activemq.broker.region.policy.PolicyEntry;
import org.apache.activemq.broker.region.policy.PolicyMap;
import org.apache.activemq.command.ActiveMQDestination;
import org.apache.activemq.util.IntrospectionSupport;

/**
 * A broker's destination policies and virtual destinations as a flat map of text, with whatever was
 * set on single destinations through JMX.
 */
final class Policies {
  private static final String ENTRY = "policy[";
  private static final String ADJUSTED = "destination[";
  private static final String DEFAULT_ENTRY = "defaultPolicy";
  private static final String INTERCEPTORS = "destinationInterceptors";
  private static final String MEMORY_LIMIT = "memoryLimit";
  private static final List<String> EVERYWHERE =
      List.of("queue://>", "topic://>", "temp-queue://>", "temp-topic://>");

  private final BrokerService service;
  private final Map<Destination, Map<String, Object>> asCreated =
      Collections.synchronizedMap(new WeakHashMap<>());

  Policies(BrokerService service) {
    this.service = service;
  }

  /** What the XML, or a change to the running broker's policies, has set. */
  Map<String, String> configured() throws ReflectiveOperationException {
    Map<String, String> out = new TreeMap<>();
    PolicyMap policies = service.getDestinationPolicy();
    if (policies != null) {
      Beans.write(DEFAULT_ENTRY, policies.getDefaultEntry(), out);
      for (String pattern : EVERYWHERE) {
        ActiveMQDestination all = ActiveMQDestination.createDestination(pattern, (byte) 0);
        for (Object each : policies.get(all)) {
          PolicyEntry entry = (PolicyEntry) each;
          Beans.write(ENTRY + Beans.textOf(entry.getDestination()) + "]", entry, out);
        }
      }
    }
    Beans.write(INTERCEPTORS, service.getDestinationInterceptors(), out);
    return out;
  }

  Map<String, String> inForce() throws ReflectiveOperationException {
    Map<String, String> out = configured();
    for (Destination destination : loaded()) {
      Map<String, Object> first = noteCreated(destination);
      attributes(destination)
          .forEach(
              (name, value) -> {
                if (!value.equals(first.get(name))) {
                  out.put(pathOf(destination, name), value.toString());
                }
              });
    }
    return out;
  }

  static Map<String, String> withoutAdjustments(Map<String, String> inForce) {
    Map<String, String> configured = new TreeMap<>(inForce);
    configured.keySet().removeIf(path -> path.startsWith(ADJUSTED));
    return configured;
  }

  /** Remembers a destination's attributes before anyone can have changed them. */
  Map<String, Object> noteCreated(Destination destination) {
    return asCreated.computeIfAbsent(plain(destination), Policies::attributes);
  }

  /** Call before any destination is loaded. After a failure nothing has changed. */
  void configure(Map<String, String> in) throws ReflectiveOperationException {
    PolicyMap policies = new PolicyMap();
    policies.setDefaultEntry((PolicyEntry) Beans.read(DEFAULT_ENTRY, PolicyEntry.class, in));
    for (String path : in.keySet()) {
      if (path.startsWith(ENTRY) && in.containsKey(path + ".destination")) {
        PolicyEntry entry = (PolicyEntry) Beans.read(path, PolicyEntry.class, in);
        policies.put(entry.getDestination(), entry);
      }
    }
    DestinationInterceptor[] interceptors =
        (DestinationInterceptor[]) Beans.read(INTERCEPTORS, DestinationInterceptor[].class, in);
    for (DestinationInterceptor interceptor : interceptors) {
      if (interceptor instanceof BrokerServiceAware) {
        ((BrokerServiceAware) interceptor).setBrokerService(service);
      }
    }
    CompositeDestinationInterceptor inForce =
        (CompositeDestinationInterceptor) region().getDestinationInterceptor();
    // Other plugins add theirs to the region alone. One of them authorizes wildcard consumers.
    List<DestinationInterceptor> all = new ArrayList<>(List.of(inForce.getInterceptors()));
    all.removeAll(List.of(service.getDestinationInterceptors()));
    all.addAll(0, List.of(interceptors));
    service.setDestinationPolicy(policies);
    service.setDestinationInterceptors(interceptors);
    inForce.setInterceptors(all.toArray(new DestinationInterceptor[0]));
  }

  /** Call when the destinations are loaded. */
  void adjust(Map<String, String> in) {
    for (Destination destination : loaded()) {
      for (String name : noteCreated(destination).keySet()) {
        String value = in.get(pathOf(destination, name));
        if (value != null && name.equals(MEMORY_LIMIT)) {
          destination.getMemoryUsage().setLimit(Long.parseLong(value));
        } else if (value != null) {
          IntrospectionSupport.setProperty(plain(destination), name, value);
        }
      }
    }
  }

  /** The loaded destinations that have a store. */
  List<Destination> loaded() {
    List<Destination> all = new ArrayList<>(region().getQueueRegion().getDestinationMap().values());
    all.addAll(region().getTopicRegion().getDestinationMap().values());
    all.removeIf(destination -> destination.getMessageStore() == null);
    return all;
  }

  private static Map<String, Object> attributes(Destination destination) {
    return Map.of(
        MEMORY_LIMIT,
        destination.getMemoryUsage().getLimit(),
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

  private static Destination plain(Destination destination) {
    return destination instanceof DestinationFilter
        ? plain(((DestinationFilter) destination).getNext())
        : destination;
  }

  private RegionBroker region() {
    return (RegionBroker) service.getRegionBroker();
  }
}
