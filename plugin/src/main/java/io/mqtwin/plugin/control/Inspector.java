package io.mqtwin.plugin.control;

import io.mqtwin.plugin.format.AvroWriter;
import io.mqtwin.plugin.format.Destinations;
import io.mqtwin.plugin.format.Event;
import io.mqtwin.plugin.format.Fields;
import io.mqtwin.plugin.format.Frame;
import io.mqtwin.plugin.format.Protocol.Traits;
import io.mqtwin.plugin.format.Scope;
import io.mqtwin.plugin.internals.LoadedDestinations;
import io.mqtwin.plugin.mirror.MirroredState;
import io.mqtwin.plugin.site.Site;
import io.mqtwin.plugin.store.Store;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.TreeSet;
import org.apache.activemq.broker.BrokerService;
import org.apache.activemq.broker.region.Destination;
import org.apache.activemq.broker.region.DestinationInterceptor;
import org.apache.activemq.broker.region.policy.DeadLetterStrategy;
import org.apache.activemq.broker.region.virtual.CompositeDestination;
import org.apache.activemq.broker.region.virtual.FilteredDestination;
import org.apache.activemq.broker.region.virtual.MirroredQueue;
import org.apache.activemq.broker.region.virtual.VirtualDestination;
import org.apache.activemq.broker.region.virtual.VirtualDestinationInterceptor;
import org.apache.activemq.broker.region.virtual.VirtualTopic;
import org.apache.activemq.command.ActiveMQDestination;
import org.apache.activemq.command.ActiveMQMessage;
import org.apache.activemq.command.ActiveMQQueue;
import org.apache.activemq.command.ActiveMQTopic;
import org.apache.activemq.filter.DestinationFilter;

/** Answers questions about a site, in any role, and changes nothing. */
public final class Inspector {
  private static final int MAX_PAGE = 2000;
  private static final int MAX_PAGE_BYTES = 8 << 20;

  private final Site site;
  private final BrokerService service;
  private final MirroredState mirrors;
  private final BrokerConfiguration configuration;

  public Inspector(
      Site site, BrokerService service, BrokerConfiguration configuration, MirroredState mirrors) {
    this.site = site;
    this.service = service;
    this.configuration = configuration;
    this.mirrors = mirrors;
  }

  /**
   * Counts each destination's messages in the store, as a standby's destinations are not loaded and
   * have no JMX entry. {@code unrecordedSchedules} are scheduled messages that have no internal
   * record yet, because the site is unassigned.
   */
  byte[] depths(Scope scope, long unrecordedSchedules) throws IOException {
    Map<String, String> depths = new TreeMap<>();
    for (String name : site.store.destinations()) {
      if (scope.covers(name)) {
        depths.put(name, Long.toString(site.store.count(name)));
      }
    }
    if (unrecordedSchedules > 0) {
      depths.put(Destinations.SCHEDULED, Long.toString(unrecordedSchedules));
    }
    return new AvroWriter(1024).map(depths).toBytes();
  }

  /**
   * Lists the key, the place and a digest of a page of the messages after a place. The first page
   * of a topic begins with its subscriptions, which have the place -1.
   */
  byte[] scan(String destination, long after) throws IOException {
    AvroWriter rows = new AvroWriter(1 << 16);
    int count = 0;
    for (Event subscribe : after < 0 ? site.store.subscriptions(destination) : List.<Event>of()) {
      rows.text(subscribe.subscription).number(-1).number(digest(subscribe, List.of()));
      count++;
    }
    long bytes = 0;
    for (Store.Pending pending : site.store.page(destination, after, MAX_PAGE)) {
      Event stored = site.store.read(destination, pending.key);
      if (stored != null && !(stored.isOnTopic() && pending.holders.isEmpty())) {
        rows.text(pending.key).number(pending.order).number(digest(stored, pending.holders));
        count++;
        bytes += stored.body.length;
      }
      if (bytes > MAX_PAGE_BYTES) {
        break;
      }
    }
    return new AvroWriter(rows.size() + 16).block(count).append(rows).number(0).toBytes();
  }

  /**
   * The records that {@code Facts} in {@code schemas/control.py} describes: the broker's
   * configuration, its XML's policies, the leaks, the group's policies, and the traits.
   */
  List<byte[]> facts(Scope scope) throws IOException {
    Map<String, String> groupPolicies = mirrors.policies.groupPolicies();
    boolean schedulesInMemory = service.isSchedulerSupport() && !mirrors.scheduler.hasScheduler();
    Fields traits =
        new Fields()
            .put(Traits.BROKER_NAME, service.getBrokerName())
            .put(Traits.BRIDGED, configuration.isBridged())
            .put(Traits.CHECKS_BRIDGE_DUPLICATES, configuration.checksBridgeDuplicates())
            .put(Traits.XML_IS_NEWER, mirrors.policies.isXmlNewerThan(groupPolicies))
            .put(Traits.SCHEDULES_IN_MEMORY, schedulesInMemory);
    List<byte[]> maps = new ArrayList<>();
    for (Map<String, String> map :
        List.of(
            configuration.describe(),
            mirrors.policies.xmlPolicies,
            leaks(scope),
            groupPolicies == null ? Map.<String, String>of() : groupPolicies,
            traits.toMap())) {
      maps.add(new AvroWriter(1024).map(map).toBytes());
    }
    return maps;
  }

  /** Each excluded destination that is fed from a replicated one, and what it gets. */
  private Map<String, String> leaks(Scope scope) {
    Map<String, String> leaks = new TreeMap<>();
    List<Destination> loaded = new LoadedDestinations(service).all();
    for (Destination destination : loaded) {
      ActiveMQDestination from = destination.getActiveMQDestination();
      DeadLetterStrategy strategy = destination.getDeadLetterStrategy();
      if (strategy != null && from.isQueue()) {
        ActiveMQMessage sample = new ActiveMQMessage();
        sample.setDestination(from);
        sample.setRegionDestination(destination);
        addIfLeak(leaks, scope, "dead letters", from, strategy.getDeadLetterQueueFor(sample, null));
      }
    }
    for (DestinationInterceptor interceptor : service.getDestinationInterceptors()) {
      if (interceptor instanceof VirtualDestinationInterceptor) {
        for (VirtualDestination virtual :
            ((VirtualDestinationInterceptor) interceptor).getVirtualDestinations()) {
          for (ActiveMQDestination to : copiesOf(virtual, loaded)) {
            addIfLeak(leaks, scope, "virtual copies", virtual.getVirtualDestination(), to);
          }
        }
      } else if (interceptor instanceof MirroredQueue) {
        MirroredQueue mirror = (MirroredQueue) interceptor;
        for (Destination queue : loaded) {
          String name = mirror.getPrefix() + queue.getName() + mirror.getPostfix();
          if (queue.getActiveMQDestination().isQueue()) {
            addIfLeak(
                leaks,
                scope,
                "mirrored copies",
                queue.getActiveMQDestination(),
                new ActiveMQTopic(name));
          }
        }
      }
    }
    return leaks;
  }

  private static List<ActiveMQDestination> copiesOf(
      VirtualDestination virtual, List<Destination> loaded) {
    List<ActiveMQDestination> copies = new ArrayList<>();
    if (virtual instanceof CompositeDestination) {
      Collection<?> targets = ((CompositeDestination) virtual).getForwardTo();
      for (Object to : targets == null ? List.of() : targets) {
        copies.add(
            to instanceof FilteredDestination
                ? ((FilteredDestination) to).getDestination()
                : (ActiveMQDestination) to);
      }
    } else if (virtual instanceof VirtualTopic) {
      VirtualTopic topic = (VirtualTopic) virtual;
      DestinationFilter consumers =
          DestinationFilter.parseFilter(
              new ActiveMQQueue(topic.getPrefix() + topic.getName() + topic.getPostfix()));
      loaded.stream()
          .map(Destination::getActiveMQDestination)
          .filter(consumers::matches)
          .forEach(copies::add);
    }
    return copies;
  }

  private static void addIfLeak(
      Map<String, String> leaks,
      Scope scope,
      String what,
      ActiveMQDestination from,
      ActiveMQDestination to) {
    if (to != null && scope.covers(from) && !scope.covers(to)) {
      leaks.putIfAbsent(to.getQualifiedName(), what + " of " + from.getQualifiedName());
    }
  }

  private static long digest(Event stored, List<String> holders) {
    AvroWriter out = new AvroWriter(stored.body.length + 64).bytes(stored.body);
    out.flag(stored.prioritized).texts(List.copyOf(new TreeSet<>(holders)));
    return ByteBuffer.wrap(Frame.sha256(out.toBytes(), 0)).getLong();
  }
}
