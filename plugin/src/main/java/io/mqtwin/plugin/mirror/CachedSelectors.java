package io.mqtwin.plugin.mirror;

import io.mqtwin.plugin.format.AvroReader;
import io.mqtwin.plugin.format.AvroWriter;
import io.mqtwin.plugin.format.Destinations;
import io.mqtwin.plugin.format.Refusal;
import io.mqtwin.plugin.format.Scope;
import io.mqtwin.plugin.internals.BrokerInternals;
import io.mqtwin.plugin.site.Site;
import java.io.IOException;
import java.util.Arrays;
import java.util.Collections;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeSet;
import java.util.stream.Collectors;
import org.apache.activemq.broker.BrokerService;
import org.apache.activemq.broker.region.virtual.VirtualDestinationInterceptor;
import org.apache.activemq.broker.region.virtual.VirtualTopic;
import org.apache.activemq.command.ActiveMQDestination;
import org.apache.activemq.command.ActiveMQQueue;
import org.apache.activemq.filter.DestinationFilter;
import org.apache.activemq.plugin.SubQueueSelectorCacheBroker;

/**
 * Replicates the selectors that ActiveMQ's selector cache plugin remembers for the consumer queues
 * of selector-aware virtual topics. Without them, a promoted standby would drop the messages for a
 * consumer that has not reconnected yet.
 */
final class CachedSelectors extends MemoryMirror<List<String>> {
  private final BrokerService service;
  private final SubQueueSelectorCacheBroker cache;
  private final Map<String, Set<String>> selectors;

  CachedSelectors(Site site, SubQueueSelectorCacheBroker cache) throws Refusal {
    super(site, Destinations.SELECTORS);
    this.cache = cache;
    service = cache.getBrokerService();
    selectors = BrokerInternals.selectorsOf(cache);
  }

  /** Call after a consumer has been added to the queue. */
  void changed(ActiveMQDestination queue, Scope scope) throws IOException {
    String name = queue.getQualifiedName();
    if (selectors.containsKey(name) && isMirrored(name, scope, consumerQueues())) {
      updateRecord(name, () -> sorted(name));
    }
  }

  @Override
  Map<String, List<String>> current(Scope scope) {
    List<DestinationFilter> consumerQueues = consumerQueues();
    return selectors.keySet().stream()
        .filter(name -> isMirrored(name, scope, consumerQueues))
        .collect(Collectors.toMap(name -> name, this::sorted));
  }

  @Override
  byte[] encode(List<String> all) {
    return new AvroWriter(256).texts(all).toBytes();
  }

  @Override
  void restore(String name, byte[] content) throws IOException {
    List<String> all = new AvroReader(content, 0).array(AvroReader::text);
    selectors.put(name, Collections.synchronizedSet(new HashSet<>(all)));
  }

  private List<String> sorted(String name) {
    return List.copyOf(new TreeSet<>(cache.getSelectorsForDestination(name)));
  }

  private static boolean isMirrored(
      String name, Scope scope, List<DestinationFilter> consumerQueues) {
    return name.startsWith(Destinations.QUEUE)
        && consumerQueues.stream().anyMatch(each -> each.matches(Destinations.parse(name)))
        && scope.covers(name);
  }

  private List<DestinationFilter> consumerQueues() {
    return Arrays.stream(service.getDestinationInterceptors())
        .filter(VirtualDestinationInterceptor.class::isInstance)
        .flatMap(
            each -> Arrays.stream(((VirtualDestinationInterceptor) each).getVirtualDestinations()))
        .filter(each -> each instanceof VirtualTopic && ((VirtualTopic) each).isSelectorAware())
        .map(each -> new ActiveMQQueue(((VirtualTopic) each).getPrefix() + ">"))
        .map(DestinationFilter::parseFilter)
        .collect(Collectors.toList());
  }
}
