package io.mqtwin.plugin;

import java.util.List;
import org.apache.activemq.Service;
import org.apache.activemq.broker.BrokerService;
import org.apache.activemq.broker.TransportConnection;
import org.apache.activemq.broker.TransportConnector;
import org.apache.activemq.network.NetworkConnector;
import org.apache.activemq.network.jms.JmsConnector;
import org.apache.activemq.proxy.ProxyConnector;
import org.apache.activemq.util.ServiceStopper;

/**
 * Every way into or out of a broker, taken from it before it starts them. Leaving them in place
 * unstarted is not enough, as the broker binds a connector's port just to name it.
 */
final class HeldConnectors {
  private final BrokerService service;
  private final List<TransportConnector> transports;
  private final List<NetworkConnector> networks;
  private final List<ProxyConnector> proxies;
  private final List<JmsConnector> bridges;
  private final Service[] services;

  HeldConnectors(BrokerService service) throws Exception {
    this.service = service;
    transports = service.getTransportConnectors();
    networks = service.getNetworkConnectors();
    proxies = service.getProxyConnectors();
    bridges = List.copyOf(Hooks.jmsConnectors(service));
    services = service.getServices();
    for (TransportConnector transport : transports) {
      service.removeConnector(transport);
    }
    networks.forEach(service::removeNetworkConnector);
    Hooks.clearProxyConnectors(service);
    Hooks.jmsConnectors(service).clear();
    service.setServices(new Service[0]);
  }

  void start() throws Exception {
    service.setTransportConnectors(transports);
    service.setNetworkConnectors(networks);
    service.setProxyConnectors(proxies);
    Hooks.jmsConnectors(service).addAll(bridges); // the public way registers them twice
    service.setServices(services);
    service.startAllConnectors();
  }

  /**
   * Returns once no client can connect or be answered. Each connection may take a second to end.
   */
  static void dropClients(BrokerService service) throws Exception {
    ServiceStopper stopper = new ServiceStopper();
    for (TransportConnector connector : service.getTransportConnectors()) {
      if (connector.isStarted()) { // or asking for its server would bind one
        stopper.stop(connector.getServer());
      }
    }
    for (TransportConnector connector : service.getTransportConnectors()) {
      connector.getConnections().forEach(TransportConnection::stopAsync);
    }
    stopper.throwFirstException();
  }

  static void stopAll(BrokerService service) throws Exception {
    ServiceStopper stopper = new ServiceStopper();
    service.stopAllConnectors(stopper);
    stopper.throwFirstException();
  }
}
