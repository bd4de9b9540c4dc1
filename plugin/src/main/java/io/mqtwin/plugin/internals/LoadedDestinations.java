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

/** Looks up the destinations that a running broker has loaded and that have a message store. */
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

  /** The destination without its filters, or null if it is not loaded or has no store. */
  public Destination find(ActiveMQDestination name) {
    Region region = name.isTopic() ? region().getTopicRegion() : region().getQueueRegion();
    Destination found = region.getDestinationMap().get(name);
    return found == null || found.getMessageStore() == null ? null : plain(found);
  }

  /** Like {@link #find}, but first has the broker load or create the destination. */
  public Destination create(ActiveMQDestination name) throws Exception {
    service.getDestination(name);
    return find(name);
  }

  public RegionBroker region() {
    return (RegionBroker) service.getRegionBroker();
  }

  /** The queue or topic inside any {@link DestinationFilter} wrappers. */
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
