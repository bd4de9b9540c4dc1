package io.mqtwin.plugin.control;

import io.mqtwin.plugin.format.Fields;
import io.mqtwin.plugin.format.Protocol.Configuration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.TreeSet;
import org.apache.activemq.ActiveMQConnectionMetaData;
import org.apache.activemq.broker.BrokerPlugin;
import org.apache.activemq.broker.BrokerService;
import org.apache.activemq.broker.TransportConnector;

/** A broker's settings other than its policies, which {@code check} compares between sites. */
public final class BrokerConfiguration {
  private final BrokerService service;
  private final String transportConnectors;
  private final String pluginNames;
  private final boolean schedulerSupport;
  private final boolean advisorySupport;
  private final boolean populateUserId;
  private final int networkConnectors;
  private final boolean checksBridgeDuplicates;

  /** Call before the gate detaches the broker's connectors. */
  public BrokerConfiguration(BrokerService service) {
    this.service = service;
    networkConnectors = service.getNetworkConnectors().size();
    checksBridgeDuplicates =
        service.getTransportConnectors().stream()
                .anyMatch(TransportConnector::isAuditNetworkProducers)
            || service.getNetworkConnectors().stream()
                .anyMatch(each -> each.isCheckDuplicateMessagesOnDuplex());
    Set<String> protocols = new TreeSet<>();
    for (TransportConnector each : service.getTransportConnectors()) {
      protocols.add(each.getUri() == null ? "unnamed" : each.getUri().getScheme());
    }
    List<String> plugins = new ArrayList<>();
    for (BrokerPlugin plugin :
        Objects.requireNonNullElse(service.getPlugins(), new BrokerPlugin[0])) {
      plugins.add(plugin.getClass().getSimpleName());
    }
    transportConnectors = String.join(", ", protocols);
    pluginNames = String.join(", ", plugins);
    schedulerSupport = service.isSchedulerSupport();
    advisorySupport = service.isAdvisorySupport();
    populateUserId = service.isPopulateJMSXUserID();
  }

  /** JMX can change the network connectors and the memory limit, so those are read each time. */
  Map<String, String> describe() {
    return new Fields()
        .put(Configuration.VERSION, String.valueOf(ActiveMQConnectionMetaData.PROVIDER_VERSION))
        .put(Configuration.TRANSPORT_CONNECTORS, transportConnectors)
        .put(Configuration.NETWORK_CONNECTORS, (long) networkConnectors())
        .put(Configuration.PLUGINS, pluginNames)
        .put(Configuration.SCHEDULER_SUPPORT, schedulerSupport)
        .put(Configuration.ADVISORY_SUPPORT, advisorySupport)
        .put(Configuration.POPULATE_USER_ID, populateUserId)
        .put(Configuration.MEMORY_USAGE, service.getSystemUsage().getMemoryUsage().getLimit())
        .toMap();
  }

  /** True if this broker has a network connector, or another broker has one to it. */
  boolean isBridged() {
    return networkConnectors() > 0 || service.getRegionBroker().getPeerBrokerInfos().length > 0;
  }

  /**
   * True if ActiveMQ drops a bridge's message that is not above its producer's highest sequence
   * number.
   */
  boolean checksBridgeDuplicates() {
    return checksBridgeDuplicates;
  }

  private int networkConnectors() {
    return service.isSlave() ? networkConnectors : service.getNetworkConnectors().size();
  }
}
