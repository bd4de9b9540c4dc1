package io.mqtwin.plugin;

import java.net.URI;
import org.apache.activemq.broker.Broker;
import org.apache.activemq.broker.BrokerService;
import org.apache.activemq.broker.Connection;
import org.apache.activemq.broker.TransportConnection;
import org.apache.activemq.broker.TransportConnector;
import org.apache.activemq.thread.TaskRunnerFactory;
import org.apache.activemq.transport.Transport;
import org.apache.activemq.transport.tcp.TcpTransport;

/**
 * The plugin's own STOMP port, open in every role. Its connections lead to a {@link ControlChannel}
 * and never to the broker, and the broker does not list it among its connectors.
 */
final class ReplicationConnector extends TransportConnector {
  private final BrokerService service;
  private Broker channel;

  ReplicationConnector(BrokerService service, URI listen) {
    this.service = service;
    setName("mqtwin");
    setUri(listen);
    setBrokerService(service);
  }

  void leadTo(Broker controlChannel) {
    channel = controlChannel;
  }

  @Override
  protected Connection createConnection(Transport transport) {
    // Or the end of a reply waits 40 ms for the peer to acknowledge its start.
    transport.narrow(TcpTransport.class).setTcpNoDelay(true);
    // Without a task runner, a connection's start can deadlock with a prompt STOMP login.
    TaskRunnerFactory tasks = service.getTaskRunnerFactory();
    return new TransportConnection(this, transport, channel, tasks, tasks);
  }
}
