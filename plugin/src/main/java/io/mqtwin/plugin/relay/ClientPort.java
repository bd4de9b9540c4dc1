package io.mqtwin.plugin.relay;

import java.io.IOException;
import java.net.URI;
import java.net.URISyntaxException;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import java.util.stream.Collectors;
import org.apache.activemq.broker.BrokerService;
import org.apache.activemq.broker.TransportConnector;

/** One of a broker's transport connectors that listens on a TCP port. */
final class ClientPort {
  final int number;
  final String scheme;

  /** Empty for a connector that the XML gives no name. */
  final String name;

  /** The address that the connector binds; null for a port of another site. */
  final String host;

  private ClientPort(int number, String scheme, String name, String host) {
    this.number = number;
    this.scheme = scheme;
    this.name = name;
    this.host = host;
  }

  /** A started connector gives the port that it really has, and any other the one in the XML. */
  static List<ClientPort> allOf(BrokerService service) throws IOException, URISyntaxException {
    List<ClientPort> ports = new ArrayList<>();
    for (TransportConnector connector : service.getTransportConnectors()) {
      URI uri = connector.getConnectUri();
      if (uri != null && uri.getPort() > 0 && !uri.getScheme().matches("udp|multicast")) {
        // Without a name, ActiveMQ uses the URI, whose options may contain a password.
        String name = connector.getName().matches("(?s).*(://|\\R).*") ? "" : connector.getName();
        ports.add(new ClientPort(uri.getPort(), uri.getScheme(), name, uri.getHost()));
      }
    }
    return ports;
  }

  static List<ClientPort> parseAll(String lines) {
    return lines
        .lines()
        .map(line -> line.split(" ", 3))
        .map(words -> new ClientPort(Integer.parseInt(words[0]), words[1], words[2], null))
        .collect(Collectors.toList());
  }

  static String format(List<ClientPort> ports) {
    return ports.stream()
        .map(each -> each.number + " " + each.scheme + " " + each.name)
        .collect(Collectors.joining("\n"));
  }

  /** The primary's connector of the same name, or else its only one with the same scheme. */
  Optional<ClientPort> counterpartIn(List<ClientPort> others) {
    List<ClientPort> alike = new ArrayList<>(others);
    alike.removeIf(each -> !each.scheme.equals(scheme));
    return others.stream()
        .filter(each -> !name.isEmpty() && each.name.equals(name))
        .findFirst()
        .or(() -> alike.size() == 1 ? Optional.of(alike.get(0)) : Optional.empty());
  }
}
