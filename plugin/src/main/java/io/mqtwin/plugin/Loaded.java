package io.mqtwin.plugin;

import java.util.ArrayList;
import java.util.List;
import java.util.stream.Collectors;
import org.apache.activemq.broker.BrokerService;
import org.apache.activemq.broker.region.Destination;
import org.apache.activemq.broker.region.DestinationFilter;
import org.apache.activemq.broker.region.Queue;
import org.apache.activemq.broker.region.Region;
import org.apache.activemq.broker.region.RegionBroker;
import org.apache.activemq.broker.region.Topic;
import org.apache.activemq.command.ActiveMQDestination;

/** The destinations that an open broker has loaded, and that have a store. */
final class Loaded {
  private final BrokerService service;

  Loaded(BrokerService service) {
    this.service = service;
  }

  List<Destination> all() {
    List<Destination> all = new ArrayList<>(queues());
    all.addAll(topics());
    return all;
  }

  List<Queue> queues() {
    return stored(region().getQueueRegion(), Queue.class);
  }

  List<Topic> topics() {
    return stored(region().getTopicRegion(), Topic.class);
  }

  /** Null unless it is loaded. */
  Destination find(ActiveMQDestination name) {
    Region region = name.isTopic() ? region().getTopicRegion() : region().getQueueRegion();
    Destination found = region.getDestinationMap().get(name);
    return found == null || found.getMessageStore() == null ? null : plain(found);
  }

  /** Loads it if need be. */
  Destination create(ActiveMQDestination name) throws Exception {
    service.getDestination(name);
    return find(name);
  }

  RegionBroker region() {
    return (RegionBroker) service.getRegionBroker();
  }

  static Destination plain(Destination destination) {
    return destination instanceof DestinationFilter
        ? plain(((DestinationFilter) destination).getNext())
        : destination;
  }

  private static <T> List<T> stored(Region region, Class<T> type) {
    return region.getDestinationMap().values().stream()
        .filter(destination -> destination.getMessageStore() != null)
        .map(Loaded::plain)
        .filter(type::isInstance)
        .map(type::cast)
        .collect(Collectors.toList());
  }
}
