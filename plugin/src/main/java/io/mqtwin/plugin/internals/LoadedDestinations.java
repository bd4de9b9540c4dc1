package io.mqtwin.plugin.internals;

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
public final class LoadedDestinations {
  private final BrokerService service;

  public LoadedDestinations(BrokerService service) {
    this.service = service;
  }

  public List<Destination> all() {
    List<Destination> all = new ArrayList<>(queues());
    all.addAll(topics());
    return all;
  }

  public List<Queue> queues() {
    return stored(region().getQueueRegion(), Queue.class);
  }

  public List<Topic> topics() {
    return stored(region().getTopicRegion(), Topic.class);
  }

  /** Null unless it is loaded. */
  public Destination find(ActiveMQDestination name) {
    Region region = name.isTopic() ? region().getTopicRegion() : region().getQueueRegion();
    Destination found = region.getDestinationMap().get(name);
    return found == null || found.getMessageStore() == null ? null : plain(found);
  }

  /** Loads it if need be. */
  public Destination create(ActiveMQDestination name) throws Exception {
    service.getDestination(name);
    return find(name);
  }

  public RegionBroker region() {
    return (RegionBroker) service.getRegionBroker();
  }

  public static Destination plain(Destination destination) {
    return destination instanceof DestinationFilter
        ? plain(((DestinationFilter) destination).getNext())
        : destination;
  }

  private static <T> List<T> stored(Region region, Class<T> type) {
    return region.getDestinationMap().values().stream()
        .filter(destination -> destination.getMessageStore() != null)
        .map(LoadedDestinations::plain)
        .filter(type::isInstance)
        .map(type::cast)
        .collect(Collectors.toList());
  }
}
