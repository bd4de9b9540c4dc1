package io.mqtwin.plugin.control;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.TreeMap;
import java.util.TreeSet;
import org.apache.activemq.ActiveMQConnectionMetaData;
import org.apache.activemq.broker.BrokerPlugin;
import org.apache.activemq.broker.BrokerService;
import org.apache.activemq.broker.TransportConnector;

/** How a broker is set up, apart from its policies, for `check` to compare between sites. */
public final class BrokerConfiguration {
  private final BrokerService service;
  private final Map<String, String> fixed = new TreeMap<>();
  private final int networkConnectors;
  private final boolean auditsBridges;

  /** Call before the gate takes the connectors away. */
  public BrokerConfiguration(BrokerService service) {
    this.service = service;
    networkConnectors = service.getNetworkConnectors().size();
    auditsBridges =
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
    fixed.put("version", String.valueOf(ActiveMQConnectionMetaData.PROVIDER_VERSION));
    fixed.put("transportConnectors", String.join(", ", protocols));
    fixed.put("plugins", String.join(", ", plugins));
    fixed.put("schedulerSupport", Boolean.toString(service.isSchedulerSupport()));
    fixed.put("advisorySupport", Boolean.toString(service.isAdvisorySupport()));
    fixed.put("populateJMSXUserID", Boolean.toString(service.isPopulateJMSXUserID()));
  }

  /** With what JMX may have changed since the start. */
  Map<String, String> describe() {
    Map<String, String> facts = new TreeMap<>(fixed);
    facts.put("networkConnectors", Integer.toString(networkConnectors()));
    facts.put("memoryUsage", Long.toString(service.getSystemUsage().getMemoryUsage().getLimit()));
    return facts;
  }

  /** True if it has a network connector, or another broker has one to it. */
  boolean isBridged() {
    return networkConnectors() > 0 || service.getRegionBroker().getPeerBrokerInfos().length > 0;
  }

  /** True if it drops what a bridge sends by the producers' highest numbers. */
  boolean auditsBridges() {
    return auditsBridges;
  }

  private int networkConnectors() {
    return service.isSlave() ? networkConnectors : service.getNetworkConnectors().size();
  }
}
