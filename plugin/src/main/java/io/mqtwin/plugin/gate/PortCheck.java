package io.mqtwin.plugin.gate;

import io.mqtwin.plugin.format.FailureText;
import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.Socket;
import java.net.URI;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import org.apache.activemq.transport.TransportFactory;
import org.apache.activemq.transport.tcp.TcpTransportFactory;

/** Finds out whether a closed broker could bind its client ports, without letting a client in. */
final class PortCheck {
  /** A name server that is down must not make the site look silent. */
  private static final long WAIT_MILLIS = 300;

  private final List<URI> addresses;
  private CompletableFuture<String> newest = CompletableFuture.completedFuture("");
  private volatile String found = "";

  PortCheck(List<URI> addresses) {
    this.addresses = addresses;
  }

  /** Why a port could not be opened, or nothing. */
  synchronized String obstacle() {
    if (newest.isDone()) {
      newest = CompletableFuture.supplyAsync(() -> found = tryAll(), PortCheck::runApart);
    }
    return newest.copy().completeOnTimeout(found, WAIT_MILLIS, TimeUnit.MILLISECONDS).join();
  }

  private static void runApart(Runnable check) {
    Thread thread = new Thread(check, "mqtwin-ports");
    thread.setDaemon(true);
    thread.start();
  }

  private String tryAll() {
    for (URI address : addresses) {
      try {
        tryToBind(address);
      } catch (IOException | RuntimeException | LinkageError failure) {
        // Without its options, which may hold a password.
        String where = address.getScheme() + "://" + address.getAuthority();
        return "it cannot listen on " + where + " (" + FailureText.describe(failure) + ")";
      }
    }
    return "";
  }

  private static void tryToBind(URI address) throws IOException {
    TransportFactory factory = TransportFactory.findTransportFactory(address);
    boolean isTcp =
        factory instanceof TcpTransportFactory || address.getScheme().matches("(http|ws)s?");
    if (isTcp && address.getPort() >= 0) {
      try (Socket probe = new Socket()) { // bound as a server's is, but it never listens
        probe.setReuseAddress(true);
        probe.bind(
            new InetSocketAddress(InetAddress.getByName(address.getHost()), address.getPort()));
      }
    }
  }
}
