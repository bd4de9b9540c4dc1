package io.mqtwin.plugin.control;

import java.io.IOException;
import java.net.URI;
import java.net.URISyntaxException;
import javax.net.ServerSocketFactory;
import javax.net.ssl.SSLContext;
import org.apache.activemq.broker.Broker;
import org.apache.activemq.broker.BrokerService;
import org.apache.activemq.broker.Connection;
import org.apache.activemq.broker.TransportConnection;
import org.apache.activemq.broker.TransportConnector;
import org.apache.activemq.thread.TaskRunnerFactory;
import org.apache.activemq.transport.Transport;
import org.apache.activemq.transport.TransportServer;
import org.apache.activemq.transport.stomp.StompSslTransportFactory;
import org.apache.activemq.transport.tcp.TcpTransport;

/**
 * The plugin's own STOMP port, open in every role. Its connections lead to a {@link ControlChannel}
 * and never to the broker, and the broker does not list it among its connectors.
 */
public final class ReplicationConnector extends TransportConnector {
  private final BrokerService service;

  /** Null unless the plugin has certificates of its own. */
  private final SSLContext tls;

  private Broker channel;

  public ReplicationConnector(BrokerService service, URI listen, SSLContext tls) {
    this.tls = tls;
    this.service = service;
    setName("mqtwin");
    setUri(listen);
    setBrokerService(service);
  }

  /** Call before the connector starts. */
  public void leadTo(Broker controlChannel) {
    channel = controlChannel;
  }

  @Override
  protected TransportServer createTransportServer() throws IOException, URISyntaxException {
    if (tls == null) {
      return super.createTransportServer();
    }
    StompSslTransportFactory factory =
        new StompSslTransportFactory() {
          @Override
          protected ServerSocketFactory createServerSocketFactory() {
            return tls.getServerSocketFactory();
          }
        };
    factory.setBrokerService(service);
    String options = getUri().getQuery() == null ? "?" : "&";
    return factory.doBind(new URI(getUri() + options + "needClientAuth=true"));
  }

  @Override
  protected Connection createConnection(Transport transport) {
    // With Nagle's algorithm, a reply's end waits 40 ms for the peer to acknowledge its start.
    transport.narrow(TcpTransport.class).setTcpNoDelay(true);
    // Without a task runner, a connection's start can deadlock with a prompt STOMP login.
    TaskRunnerFactory tasks = service.getTaskRunnerFactory();
    return new TransportConnection(this, transport, channel, tasks, tasks);
  }
}
