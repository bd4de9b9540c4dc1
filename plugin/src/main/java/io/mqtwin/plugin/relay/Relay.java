package io.mqtwin.plugin.relay;

import io.mqtwin.plugin.format.Fields;
import io.mqtwin.plugin.format.Protocol.Promise;
import io.mqtwin.plugin.format.Protocol.Vitals;
import io.mqtwin.plugin.format.Request;
import io.mqtwin.plugin.lease.Promises;
import io.mqtwin.plugin.site.Site;
import java.io.IOException;
import java.net.URISyntaxException;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.TimeUnit;
import java.util.stream.Collectors;
import org.apache.activemq.broker.BrokerService;

/**
 * Decides when this site's client ports lead to the primary.
 *
 * <p>Invariants:
 *
 * <ul>
 *   <li>The ports listen only while a primary that serves has asked for a promise within its lease,
 *       and the site knows of no later epoch. So relays never form a loop.
 *   <li>They are closed, with all their connections, before the broker's own connectors start.
 * </ul>
 *
 * <p>The class errs towards closed ports, at which a client tries its other addresses.
 */
public final class Relay {
  /** How long a primary with no lease is relayed to after its last request. */
  private static final long UNLEASED_MILLIS = 20_000;

  /** Where a primary takes clients, as it last said. */
  static final class Route {
    final List<String> hosts;
    final List<ClientPort> ports;
    private final long epoch;
    private final long endNanos;

    private Route(Request promise, String hosts) throws IOException {
      this.hosts = List.of(hosts.split(","));
      ports = ClientPort.parseAll(promise.find(Promise.RELAY_PORTS).orElse(""));
      epoch = promise.get(Promise.EPOCH);
      long millis = promise.find(Promise.LEASE_MS).orElse(UNLEASED_MILLIS);
      endNanos = System.nanoTime() + TimeUnit.MILLISECONDS.toNanos(millis);
    }
  }

  /** Work that needs the client ports to stay as they are. */
  public interface PortTask {
    void run() throws IOException;
  }

  private final Site site;
  private final Promises promises;
  private final BrokerService service;

  /** Each binds and closes its port under this object's monitor. */
  private final List<RelayedPort> ports = new ArrayList<>();

  private volatile Route route;
  private volatile boolean mayListen;

  public Relay(Site site, Promises promises, BrokerService service) {
    this.site = site;
    this.promises = promises;
    this.service = service;
  }

  /** Call at the broker's start, while it still lists its connectors and has started none. */
  public synchronized void findPorts() throws IOException, URISyntaxException {
    ClientPort.allOf(service).forEach(port -> ports.add(new RelayedPort(this, port)));
  }

  /** Call when the broker's own connectors do not listen, and will not before {@link #stop}. */
  public void allow() {
    mayListen = true;
  }

  /** Returns when the ports are free. */
  public synchronized void stop() throws InterruptedException {
    mayListen = false;
    route = null;
    ports.forEach(RelayedPort::close);
    while (ports.stream().anyMatch(RelayedPort::isBound)) {
      wait();
    }
  }

  /** On a primary that serves: tells a peer where to relay to, if the group's settings want it. */
  public void advertise(Fields promise) throws IOException {
    String hosts = site.recorder().rules().relayHostsOf(site.name);
    if (hosts.isEmpty()) {
      return;
    }
    long leaseMillis = site.recorder().terms().leaseMillis;
    try {
      promise
          .put(Promise.RELAY_PORTS, ClientPort.format(ClientPort.allOf(service)))
          .put(Promise.RELAY_HOSTS, hosts)
          .put(Promise.LEASE_MS, leaseMillis == 0 ? null : leaseMillis);
    } catch (URISyntaxException unlikely) {
      throw new IOException(unlikely);
    }
  }

  /** Call with each request that has got a promise. */
  public synchronized void follow(Request promise) throws IOException {
    String hosts = promise.find(Promise.RELAY_HOSTS).orElse(null);
    route = hosts == null ? null : new Route(promise, hosts);
    if (route() != null) {
      ports.forEach(RelayedPort::start);
    }
  }

  /** Runs the task unless the relay itself has that port, which it will give up in time. */
  public synchronized void unlessRelayed(int number, PortTask task) throws IOException {
    if (!isBound(number)) {
      task.run();
    }
  }

  public synchronized void describe(Fields fields) {
    if (route() != null) {
      String relayed =
          ports.stream()
              .filter(RelayedPort::isBound)
              .map(each -> each.own.scheme)
              .collect(Collectors.joining(","));
      String trouble =
          ports.stream().flatMap(each -> each.trouble().stream()).findFirst().orElse(null);
      fields.put(Vitals.RELAYED, relayed).put(Vitals.RELAY_TROUBLE, trouble);
    }
  }

  /** Null while nothing may be relayed. */
  Route route() {
    Route last = route;
    boolean isValid =
        last != null
            && mayListen
            && last.endNanos - System.nanoTime() > 0
            && promises.heardEpoch() <= last.epoch
            && !site.isStopping();
    return isValid ? last : null;
  }

  synchronized boolean isOwnPort(int number) {
    return ports.stream().anyMatch(each -> each.own.number == number);
  }

  private boolean isBound(int number) {
    return ports.stream().anyMatch(each -> each.own.number == number && each.isBound());
  }
}
