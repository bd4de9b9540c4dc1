package io.mqtwin.plugin.relay;

import io.mqtwin.plugin.format.FailureText;
import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.NetworkInterface;
import java.net.ServerSocket;
import java.net.Socket;
import java.net.SocketTimeoutException;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * One client port of the relay, with the thread that listens on it.
 *
 * <p>The port listens only while the primary's port can be reached from here. A {@code failover:}
 * client would otherwise return to this address for ever, and never try the primary's own.
 */
final class RelayedPort {
  private static final Logger LOG = LoggerFactory.getLogger(RelayedPort.class);
  private static final int CHECK_MILLIS = 100;
  private static final int RETRY_MILLIS = 1000;
  private static final int BACKLOG = 1000;

  /** Each connection takes two threads. */
  private static final int MAX_CONNECTIONS = 2000;

  final ClientPort own;
  private final Relay relay;
  private final Set<Pipe> pipes = ConcurrentHashMap.newKeySet();

  // These two are guarded by the relay's monitor.
  private Thread thread;
  private ServerSocket server;

  /** Why the last connection to the primary failed, if none has been made since. */
  private volatile IOException unreachable;

  private volatile String trouble;

  RelayedPort(Relay relay, ClientPort own) {
    this.relay = relay;
    this.own = own;
  }

  /** The thread ends by itself when the relay has no route. */
  void start() {
    if (thread == null) {
      thread = new Thread(this::run, "mqtwin-relay-" + own.number);
      thread.setDaemon(true);
      thread.start();
    }
  }

  /** Wakes the thread. The port is free only when {@link #isBound} is false. */
  void close() {
    Pipe.closeQuietly(server);
    pipes.forEach(Pipe::close);
  }

  boolean isBound() {
    return server != null;
  }

  Optional<String> trouble() {
    return Optional.ofNullable(trouble);
  }

  private void run() {
    String lastTarget = "";
    for (Relay.Route route; (route = routeOrEnd()) != null; ) {
      if (!targetOf(route).equals(lastTarget)) {
        lastTarget = targetOf(route);
        pipes.forEach(Pipe::close); // they lead to an earlier primary
      }
      try {
        listen(route, reach(route));
      } catch (IOException | RuntimeException failure) {
        if (relay.route() != null) {
          report("its port " + own.number + " is closed: " + FailureText.describe(failure));
          pause();
        }
      }
    }
  }

  private Relay.Route routeOrEnd() {
    synchronized (relay) {
      Relay.Route route = relay.route();
      if (route == null) {
        pipes.forEach(Pipe::close);
        thread = null;
        trouble = null;
      }
      return route;
    }
  }

  private String targetOf(Relay.Route route) {
    return route.hosts + ":" + own.counterpartIn(route.ports).map(each -> each.number).orElse(0);
  }

  /** The address at which the primary answers. Of a master and its slave, only one listens. */
  private InetSocketAddress reach(Relay.Route route) throws IOException {
    ClientPort far =
        own.counterpartIn(route.ports)
            .orElseThrow(() -> new IOException("the primary has no connector of that name"));
    IOException last = null;
    for (String host : route.hosts) {
      InetSocketAddress address = new InetSocketAddress(host, far.number);
      try (Socket probe = new Socket()) {
        if (isOwnAddress(address)) {
          throw new IOException("that is this site's own port");
        }
        probe.connect(address, Pipe.CONNECT_MILLIS);
        return address;
      } catch (IOException failure) {
        last =
            new IOException(
                "cannot reach " + host + ":" + far.number + ", " + FailureText.describe(failure));
      }
    }
    throw last;
  }

  /** True for a primary that the settings name by a tunnel's end on this machine. */
  private boolean isOwnAddress(InetSocketAddress address) throws IOException {
    InetAddress host = address.getAddress();
    if (host == null || !relay.isOwnPort(address.getPort())) {
      return false;
    }
    InetAddress bound = InetAddress.getByName(own.host);
    boolean isLocal = host.isLoopbackAddress() || NetworkInterface.getByInetAddress(host) != null;
    return bound.isAnyLocalAddress() ? isLocal : bound.equals(host);
  }

  /** Returns when the route has ended or changed. */
  private void listen(Relay.Route route, InetSocketAddress primary) throws IOException {
    InetSocketAddress address = new InetSocketAddress(InetAddress.getByName(own.host), own.number);
    try (ServerSocket socket = new ServerSocket()) {
      synchronized (relay) {
        if (!isCurrent(route)) {
          return;
        }
        socket.setReuseAddress(true);
        socket.setSoTimeout(CHECK_MILLIS);
        socket.bind(address, BACKLOG);
        server = socket;
      }
      unreachable = null;
      trouble = null;
      LOG.info("mqtwin: port {} relays {} to {}", own.number, own.scheme, primary);
      while (isCurrent(route)) {
        if (unreachable != null) {
          throw unreachable;
        }
        accept(socket, primary);
      }
    } finally {
      synchronized (relay) {
        server = null;
        relay.notifyAll();
      }
    }
  }

  private boolean isCurrent(Relay.Route route) {
    Relay.Route now = relay.route();
    return now != null && targetOf(now).equals(targetOf(route));
  }

  private void accept(ServerSocket socket, InetSocketAddress primary) throws IOException {
    Pipe pipe;
    try {
      pipe = new Pipe(socket.accept());
    } catch (SocketTimeoutException idle) {
      return;
    }
    if (pipes.size() >= MAX_CONNECTIONS) {
      pipe.close();
      throw new IOException("it has " + MAX_CONNECTIONS + " connections, which is the most");
    }
    pipes.add(pipe);
    try {
      pipe.start(primary, failure -> unreachable = failure, () -> pipes.remove(pipe));
    } catch (OutOfMemoryError noThread) {
      pipes.remove(pipe);
      pipe.close();
      throw new IOException("the broker can start no more threads");
    }
  }

  private void report(String now) {
    if (!now.equals(trouble)) {
      LOG.warn("mqtwin: the relay cannot lead to the primary, so {}", now);
    }
    trouble = now;
  }

  private static void pause() {
    try {
      Thread.sleep(RETRY_MILLIS);
    } catch (InterruptedException ignored) {
      // Only the end of the route ends this thread.
    }
  }
}
