package io.mqtwin.plugin.gate;

import io.mqtwin.plugin.internals.BrokerInternals;
import java.net.URI;
import java.util.List;
import java.util.Objects;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.apache.activemq.Service;
import org.apache.activemq.broker.BrokerService;
import org.apache.activemq.broker.Connection;
import org.apache.activemq.broker.TransportConnection;
import org.apache.activemq.broker.TransportConnector;
import org.apache.activemq.network.NetworkConnector;
import org.apache.activemq.network.jms.JmsConnector;
import org.apache.activemq.proxy.ProxyConnector;
import org.apache.activemq.util.ServiceStopper;

/**
 * A broker's transport, network, proxy and JMS connectors and its extra services, removed from the
 * broker before it starts them and kept until the site opens. Leaving them in place unstarted is
 * not enough, because the broker binds a connector's port just to learn its name.
 */
final class DetachedConnectors {
  private final BrokerService service;
  private final List<TransportConnector> transports;
  private final List<NetworkConnector> networks;
  private final List<ProxyConnector> proxies;
  private final List<JmsConnector> bridges;
  private final Service[] services;

  DetachedConnectors(BrokerService service) throws Exception {
    this.service = service;
    transports = service.getTransportConnectors();
    networks = service.getNetworkConnectors();
    proxies = service.getProxyConnectors();
    bridges = List.copyOf(BrokerInternals.jmsConnectors(service));
    services = service.getServices();
    for (TransportConnector transport : transports) {
      service.removeConnector(transport);
    }
    networks.forEach(service::removeNetworkConnector);
    BrokerInternals.clearProxyConnectors(service);
    BrokerInternals.jmsConnectors(service).clear();
    service.setServices(new Service[0]);
  }

  /** The addresses that the connectors have yet to bind. */
  List<URI> addresses() {
    return Stream.concat(
            transports.stream()
                .filter(each -> !BrokerInternals.hasServer(each))
                .map(TransportConnector::getUri),
            proxies.stream().map(ProxyConnector::getBind))
        .filter(Objects::nonNull)
        .collect(Collectors.toList());
  }

  void attachAndStart() throws Exception {
    service.setTransportConnectors(transports);
    service.setNetworkConnectors(networks);
    service.setProxyConnectors(proxies);
    BrokerInternals.jmsConnectors(service).addAll(bridges); // the public way registers them twice
    service.setServices(services);
    service.startAllConnectors();
  }

  /**
   * Returns once no client can connect or be answered. Does not wait for the connections to end,
   * which may take a second each.
   */
  static void dropClients(BrokerService service) throws Exception {
    ServiceStopper stopper = new ServiceStopper();
    for (TransportConnector connector : service.getTransportConnectors()) {
      if (BrokerInternals.hasServer(connector)) { // getServer would otherwise bind the port
        stopper.stop(connector.getServer());
      }
    }
    for (TransportConnector connector : service.getTransportConnectors()) {
      connector.getConnections().forEach(TransportConnection::stopAsync);
    }
    // After a start that failed halfway, the service does not list the connectors that did start.
    for (Connection client : service.getBroker().getClients()) {
      if (client instanceof TransportConnection && !isInProcess(client)) {
        ((TransportConnection) client).stopAsync();
      }
    }
    stopper.throwFirstException();
  }

  static boolean isInProcess(Connection connection) {
    return String.valueOf(connection.getRemoteAddress()).startsWith("vm:");
  }

  static void stopAll(BrokerService service) throws Exception {
    ServiceStopper stopper = new ServiceStopper();
    service.stopAllConnectors(stopper);
    stopper.throwFirstException();
  }
}
