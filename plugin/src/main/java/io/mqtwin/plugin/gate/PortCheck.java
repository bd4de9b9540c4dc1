package io.mqtwin.plugin.gate;

import io.mqtwin.plugin.format.FailureText;
import io.mqtwin.plugin.relay.Relay;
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
  /**
   * The longest wait for a check, so that a DNS outage cannot make the site appear not to answer.
   */
  private static final long WAIT_MILLIS = 300;

  /** The wait for the first check, which loads the transports' classes. */
  private static final long FIRST_WAIT_MILLIS = 10_000;

  private final List<URI> addresses;
  private final Relay relay;
  private CompletableFuture<String> latestCheck = CompletableFuture.completedFuture("");
  private volatile String lastResult = "the check of its client ports has not ended; look at DNS";

  /** Makes the first check, so that there is a result by the time that anyone can ask. */
  PortCheck(List<URI> addresses, Relay relay) {
    this.relay = relay;
    this.addresses = addresses;
    check(FIRST_WAIT_MILLIS);
  }

  /**
   * Why a client port could not be bound; empty if all could. If the check is slow, returns the
   * previous result.
   */
  String obstacle() {
    return check(WAIT_MILLIS);
  }

  private synchronized String check(long waitMillis) {
    if (latestCheck.isDone()) {
      latestCheck =
          CompletableFuture.supplyAsync(() -> lastResult = tryAll(), PortCheck::runOnOwnThread);
    }
    return latestCheck
        .copy()
        .completeOnTimeout(lastResult, waitMillis, TimeUnit.MILLISECONDS)
        .join();
  }

  private static void runOnOwnThread(Runnable check) {
    Thread thread = new Thread(check, "mqtwin-ports");
    thread.setDaemon(true);
    thread.start();
  }

  private String tryAll() {
    for (URI address : addresses) {
      try {
        tryToBind(address);
      } catch (IOException | RuntimeException | LinkageError failure) {
        // Leave out the URI's options, which may contain a password.
        String where = address.getScheme() + "://" + address.getAuthority();
        return "it cannot listen on " + where + " (" + FailureText.describe(failure) + ")";
      }
    }
    return "";
  }

  private void tryToBind(URI address) throws IOException {
    TransportFactory factory = TransportFactory.findTransportFactory(address);
    boolean isTcp =
        factory instanceof TcpTransportFactory || address.getScheme().matches("(http|ws)s?");
    if (isTcp && address.getPort() >= 0) {
      InetAddress host = InetAddress.getByName(address.getHost());
      relay.unlessRelayed(
          address.getPort(),
          () -> {
            try (Socket probe = new Socket()) { // binds like a server socket, but never listens
              probe.setReuseAddress(true);
              probe.bind(new InetSocketAddress(host, address.getPort()));
            }
          });
    }
  }
}
