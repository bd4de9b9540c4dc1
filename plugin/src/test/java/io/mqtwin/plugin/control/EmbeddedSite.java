package io.mqtwin.plugin.control;

import io.mqtwin.plugin.bridge.BridgeAnswers;
import io.mqtwin.plugin.bridge.KafkaWait;
import io.mqtwin.plugin.gate.ClientThrottle;
import io.mqtwin.plugin.gate.Gate;
import io.mqtwin.plugin.intercept.MemoryCursors;
import io.mqtwin.plugin.intercept.SynchronousSends;
import io.mqtwin.plugin.intercept.Transactions;
import io.mqtwin.plugin.intercept.UnansweredSends;
import io.mqtwin.plugin.lease.Lease;
import io.mqtwin.plugin.lease.PromiseRequests;
import io.mqtwin.plugin.lease.Promises;
import io.mqtwin.plugin.lease.StandbyPositions;
import io.mqtwin.plugin.mirror.MirroredState;
import io.mqtwin.plugin.relay.Relay;
import io.mqtwin.plugin.rig.Keys;
import io.mqtwin.plugin.rig.MemoryStore;
import io.mqtwin.plugin.scheduler.SchedulerMirror;
import io.mqtwin.plugin.site.Site;
import io.mqtwin.plugin.site.SiteState;
import java.io.IOException;
import org.apache.activemq.broker.Broker;
import org.apache.activemq.broker.BrokerPlugin;
import org.apache.activemq.broker.BrokerService;
import org.apache.activemq.broker.TransportConnector;

/**
 * A site's role changes, gate and mirrors in a real broker that has no connector, with the site's
 * own records in a {@link MemoryStore}. The broker's destinations are not kept in that store.
 */
final class EmbeddedSite {
  final MemoryStore store;
  final Site site;
  final Promises promises;
  final Lease lease;
  Gate gate;
  RoleChanges roles;

  private final BrokerService service = new BrokerService();

  /** Starts the broker on a store. */
  EmbeddedSite(MemoryStore store) throws Exception {
    this.store = store;
    site = new Site("east", store, Keys.NONE, service);
    promises = new Promises(site);
    lease = new Lease(site, promises);
    service.setPersistent(false);
    service.setUseJmx(false);
    service.setUseShutdownHook(false);
    service.setAdvisorySupport(false);
    service.setRestartAllowed(false);
    service.setPlugins(new BrokerPlugin[] {this::install});
    service.start();
  }

  SiteState state() throws IOException {
    return site.recorder().state();
  }

  /** Stops the broker. After a failed write, the plugin may have begun that already. */
  void stop() throws Exception {
    service.stop();
    service.waitUntilStopped();
  }

  private Broker install(Broker next) throws Exception {
    SchedulerMirror scheduler = new SchedulerMirror(site, null);
    Transactions transactions =
        new Transactions(site, scheduler, new MemoryCursors(service), Transactions.Purge.NEVER);
    SynchronousSends synchronous =
        new SynchronousSends(site, transactions, new StandbyPositions(site, service, null));
    UnansweredSends unanswered = new UnansweredSends(site, service.getTaskRunnerFactory());
    BridgeAnswers bridges = new BridgeAnswers(site, lease, new KafkaWait(site, lease, synchronous));
    ClientThrottle throttle =
        new ClientThrottle(next, site, lease, synchronous, unanswered, bridges);
    MirroredState mirrors = new MirroredState(site, throttle, transactions, scheduler, null);
    Relay relay = new Relay(site, promises, service);
    gate =
        new Gate(
            throttle, site, lease, throttle, mirrors, transactions, new NoControlPort(), relay);
    gate.beforeListening(promises::start);
    PromiseRequests requests =
        new PromiseRequests(site, lease, promises, service, null, gate::advertise);
    roles = new RoleChanges(site, gate, mirrors, lease, promises, requests);
    return gate;
  }

  /** The tests call the role changes directly, so nothing has to listen. */
  private static final class NoControlPort extends TransportConnector {
    @Override
    public void start() {}

    @Override
    public void stop() {}
  }
}
