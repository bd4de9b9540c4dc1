package io.mqtwin.plugin.mirror;

import io.mqtwin.plugin.format.FailureText;
import io.mqtwin.plugin.format.Refusal;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.TreeMap;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.apache.activemq.broker.BrokerService;
import org.apache.activemq.broker.BrokerServiceAware;
import org.apache.activemq.broker.region.CompositeDestinationInterceptor;
import org.apache.activemq.broker.region.DestinationInterceptor;
import org.apache.activemq.broker.region.RegionBroker;
import org.apache.activemq.broker.region.policy.PolicyEntry;
import org.apache.activemq.broker.region.policy.PolicyMap;
import org.apache.activemq.command.ActiveMQDestination;
import org.apache.activemq.filter.DestinationMapNode;
import org.apache.activemq.filter.DestinationNode;

/**
 * Reads a broker's destination policies and destination interceptors as a flat map of text (see
 * {@link BeanProperties}), and puts such a map in force. Each policy entry and each interceptor is
 * called a part.
 */
final class Policies {
  private static final String ENTRY = "policy[";
  private static final String DEFAULT_ENTRY = "defaultPolicy";
  private static final String INTERCEPTORS = "destinationInterceptors";

  /**
   * The suffix for the destination under which Java code put an entry into the policy map, when the
   * entry's own destination does not say.
   */
  private static final String KEY = ".key";

  /** Policies that have been built from text and are not yet in force. */
  static final class Built {
    private final PolicyMap map = new PolicyMap();
    private final List<DestinationInterceptor> interceptors = new ArrayList<>();
  }

  private final BrokerService service;

  Policies(BrokerService service) {
    this.service = service;
  }

  /** The policies now in force, whether the XML or a change to the running broker set them. */
  Map<String, String> describe() throws Refusal {
    Map<String, String> out = new TreeMap<>();
    describe(out);
    return out;
  }

  /** Writes the policies in force to {@code out}, and returns each part by its path. */
  private Map<String, Object> describe(Map<String, String> out) throws Refusal {
    Map<String, Object> parts = new TreeMap<>();
    PolicyMap map = service.getDestinationPolicy();
    if (map != null) {
      parts.put(DEFAULT_ENTRY, map.getDefaultEntry());
      synchronized (map) {
        collect("queue://", map.getQueueRootNode(), parts, out);
        collect("topic://", map.getTopicRootNode(), parts, out);
        collect("temp-queue://", map.getTempQueueRootNode(), parts, out);
        collect("temp-topic://", map.getTempTopicRootNode(), parts, out);
      }
    }
    DestinationInterceptor[] interceptors = service.getDestinationInterceptors();
    out.put(INTERCEPTORS, Integer.toString(interceptors.length));
    for (int index = 0; index < interceptors.length; index++) {
      parts.put(INTERCEPTORS + "[" + index + "]", interceptors[index]);
    }
    try {
      for (Map.Entry<String, Object> part : parts.entrySet()) {
        BeanProperties.write(part.getKey(), part.getValue(), out);
      }
    } catch (ReflectiveOperationException failure) {
      throw new Refusal(
          "mqtwin cannot read the broker's policies: " + FailureText.describe(failure));
    }
    return parts;
  }

  private static void collect(
      String prefix, DestinationMapNode node, Map<String, Object> parts, Map<String, String> out) {
    for (DestinationNode each : node.getChildren()) {
      DestinationMapNode child = (DestinationMapNode) each;
      String name = prefix + child.getPath();
      for (Object value : child.getValues()) {
        ActiveMQDestination own = ((PolicyEntry) value).getDestination();
        boolean namesItself = own != null && partsOf(own).contains(name);
        String text = namesItself ? BeanProperties.textOf(own) : name;
        String path = ENTRY + text + "]";
        for (int number = 2; parts.getOrDefault(path, value) != value; number++) {
          path = ENTRY + text + "#" + number + "]";
        }
        parts.put(path, value);
        if (!namesItself) {
          out.put(path + KEY, name);
        }
      }
      collect(name + ".", child, parts, out);
    }
  }

  private static List<String> partsOf(ActiveMQDestination destination) {
    Stream<ActiveMQDestination> parts =
        destination.isComposite()
            ? Arrays.stream(destination.getCompositeDestinations())
            : Stream.of(destination);
    return parts.map(BeanProperties::textOf).collect(Collectors.toList());
  }

  /**
   * Builds the policies that {@code wanted} describes, without changing the broker. A part that
   * this broker already has with the same settings is reused, and only the others are created.
   *
   * @throws Refusal if a part cannot be created with all of its settings
   */
  Built build(Map<String, String> wanted) throws Refusal {
    Map<String, String> current = new TreeMap<>();
    Map<Map<String, String>, Object> existing = new HashMap<>();
    describe(current).forEach((path, part) -> existing.put(section(current, path), part));
    Built built = new Built();
    built.map.setDefaultEntry(part(DEFAULT_ENTRY, PolicyEntry.class, wanted, existing));
    String entry = null;
    for (String path : new TreeMap<>(wanted).keySet()) {
      if (path.startsWith(ENTRY) && (entry == null || !path.startsWith(entry + "."))) {
        entry = path;
        PolicyEntry policy = part(path, PolicyEntry.class, wanted, existing);
        String key = wanted.get(path + KEY);
        built.map.put(
            key == null
                ? policy.getDestination()
                : ActiveMQDestination.createDestination(key, ActiveMQDestination.QUEUE_TYPE),
            policy);
      }
    }
    for (int index = 0; index < Integer.parseInt(wanted.get(INTERCEPTORS)); index++) {
      String path = INTERCEPTORS + "[" + index + "]";
      built.interceptors.add(part(path, DestinationInterceptor.class, wanted, existing));
    }
    built.interceptors.removeIf(Objects::isNull);
    return built;
  }

  private static <T> T part(
      String path,
      Class<T> type,
      Map<String, String> wanted,
      Map<Map<String, String>, Object> existing)
      throws Refusal {
    Map<String, String> section = section(wanted, path);
    if (type.isInstance(existing.get(section))) {
      return type.cast(existing.remove(section));
    }
    Map<String, String> unread = new TreeMap<>();
    section.forEach((key, value) -> unread.put(path + key, value));
    unread.remove(path + KEY);
    T part = type.cast(BeanProperties.read(path, type, unread));
    if (!unread.isEmpty()) {
      throw new Refusal("it has no setting " + unread.keySet().iterator().next());
    }
    return part;
  }

  /**
   * Completes policies that an older release recorded without some settings. A part is completed
   * from this site's own part only if that agrees with every recorded setting.
   */
  static void fillIn(Map<String, String> partial, Map<String, String> own) {
    for (String path : List.copyOf(partial.keySet())) {
      Map<String, String> whole = section(own, path);
      if (whole.entrySet().containsAll(section(partial, path).entrySet())) {
        whole.forEach((key, value) -> partial.put(path + key, value));
      }
    }
  }

  /** The entries of the object at {@code path}, with that path cut from their keys. */
  private static Map<String, String> section(Map<String, String> all, String path) {
    Map<String, String> section = new TreeMap<>();
    all.forEach(
        (key, value) -> {
          if (key.equals(path) || key.startsWith(path + ".")) {
            section.put(key.substring(path.length()), value);
          }
        });
    return section;
  }

  /** Call before any destination is loaded. */
  void putInForce(Built built) {
    List<DestinationInterceptor> own = List.of(service.getDestinationInterceptors());
    for (DestinationInterceptor interceptor : built.interceptors) {
      if (interceptor instanceof BrokerServiceAware && !own.contains(interceptor)) {
        ((BrokerServiceAware) interceptor).setBrokerService(service);
      }
    }
    CompositeDestinationInterceptor inForce =
        (CompositeDestinationInterceptor)
            ((RegionBroker) service.getRegionBroker()).getDestinationInterceptor();
    // Keep the interceptors that other plugins have added to the region broker only. One of them
    // authorizes wildcard consumers.
    List<DestinationInterceptor> all = new ArrayList<>(List.of(inForce.getInterceptors()));
    all.removeAll(own);
    all.addAll(0, built.interceptors);
    service.setDestinationPolicy(built.map);
    service.setDestinationInterceptors(built.interceptors.toArray(new DestinationInterceptor[0]));
    inForce.setInterceptors(all.toArray(new DestinationInterceptor[0]));
  }
}
