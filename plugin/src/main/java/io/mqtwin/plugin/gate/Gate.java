package io.mqtwin.plugin.gate;

import io.mqtwin.plugin.format.FailureText;
import io.mqtwin.plugin.format.Refusal;
import io.mqtwin.plugin.intercept.Transactions;
import io.mqtwin.plugin.internals.BrokerInternals;
import io.mqtwin.plugin.lease.Lease;
import io.mqtwin.plugin.mirror.MirroredState;
import io.mqtwin.plugin.site.Role;
import io.mqtwin.plugin.site.Site;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.Set;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import org.apache.activemq.broker.Broker;
import org.apache.activemq.broker.BrokerFilter;
import org.apache.activemq.broker.BrokerService;
import org.apache.activemq.broker.ConnectionContext;
import org.apache.activemq.broker.ProducerBrokerExchange;
import org.apache.activemq.broker.TransportConnector;
import org.apache.activemq.broker.region.Destination;
import org.apache.activemq.broker.region.virtual.VirtualDestination;
import org.apache.activemq.broker.scheduler.SchedulerBroker;
import org.apache.activemq.command.ActiveMQDestination;
import org.apache.activemq.command.ConnectionInfo;
import org.apache.activemq.command.Message;
import org.apache.activemq.plugin.SubQueueSelectorCacheBroker;
import org.apache.activemq.util.ServiceStopper;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Keeps a site closed to clients unless its role lets it serve. It is the outermost filter, so that
 * it starts and stops every other plugin.
 *
 * <p>A site that starts closed does not start the broker behind this filter at all: it loads no
 * destination, recovers no transaction and runs no timer. Opening is the broker's own start, done
 * late. A broker that has opened can close, and opens again only after a restart.
 *
 * <p>Only a broker that is in use and belongs to no group opens at its start. A primary may have
 * been replaced while it was down, and a blank store may be that of a site which has lost its disk.
 */
public final class Gate extends BrokerFilter {
  private static final Logger LOG = LoggerFactory.getLogger(Gate.class);
  private static final long CLOSE_MILLIS = 3000;
  private static final long POLL_MILLIS = 50;
  private static final long PLUGIN_WAIT_NANOS = TimeUnit.SECONDS.toNanos(5);

  /** After a failed opening: time for a switchover to turn back, before a restart tries again. */
  private static final long RETRY_NANOS = TimeUnit.SECONDS.toNanos(30);

  private final Site site;
  private final ClientThrottle throttle;
  private final Lease lease;
  private final MirroredState mirrors;
  private final TransportConnector replication;
  private final JmxViews views;
  private final AbsentSubscribers absentSubscribers = new AbsentSubscribers();

  /** Not the gate's own monitor, whose holder may be waiting for the store. */
  private final Object dropping = new Object();

  private Runnable onListening;
  private Boolean opensAtStart;
  private DetachedConnectors held;
  private volatile PortCheck ports;
  private volatile boolean starting = true;
  private volatile boolean opened;
  private volatile boolean prepared;
  private volatile boolean loaded;
  private volatile boolean serving;
  private volatile boolean closed;
  private volatile long failedAt;
  private volatile String openFailure = "";
  private boolean schedulerStopped;

  public Gate(
      Broker next,
      Site site,
      Lease lease,
      ClientThrottle throttle,
      MirroredState mirrors,
      Transactions transactions,
      TransportConnector replication) {
    super(next);
    this.throttle = throttle;
    views = new JmxViews(this, site, lease, transactions);
    this.lease = lease;
    this.mirrors = mirrors;
    this.site = site;
    this.replication = replication;
  }

  /** Run once the broker has its store, just before the plugin's port opens. */
  public void beforeListening(Runnable task) {
    onListening = task;
  }

  public boolean hasOpened() {
    return opened;
  }

  public boolean hasClosed() {
    return closed;
  }

  /** Why the site could not take clients if it were opened now; or nothing. */
  public String obstacle() {
    return opened ? openFailure : ports.obstacle();
  }

  public void refuseIfUnableToOpen() throws Refusal {
    String obstacle = obstacle();
    if (!obstacle.isEmpty()) {
      throw new Refusal(obstacle);
    }
  }

  /** True once a failed opening lies long enough ago. */
  public boolean shouldTryAgain() {
    return !openFailure.isEmpty() && System.nanoTime() - failedAt > RETRY_NANOS;
  }

  public boolean isServing() {
    return serving;
  }

  @Override
  public void start() throws Exception {
    starting = false;
    mirrors.start();
    if (opensAtStart()) {
      opened = true;
      load();
    } else {
      held = new DetachedConnectors(getBrokerService());
      ports = new PortCheck(held.addresses());
    }
  }

  @Override
  public void brokerServiceStarted() {
    if (opened) {
      super.brokerServiceStarted();
    }
    try {
      if (!opened) {
        BrokerInternals.setSlave(getBrokerService());
      }
      views.install();
    } catch (Exception failure) {
      throw new IllegalStateException("mqtwin cannot adapt the broker's MBeans", failure);
    }
  }

  /** The last step of the broker's start. */
  @Override
  public void nowMasterBroker() {
    if (opened) {
      super.nowMasterBroker();
      serving = true;
    }
    onListening.run();
    try {
      replication.start();
    } catch (Exception failure) {
      throw new IllegalStateException(
          "mqtwin cannot listen on " + replication.getUri() + ": " + failure.getMessage(), failure);
    }
  }

  /**
   * On a failing disk, the stores of jobs and of temporary data fail to close. ActiveMQ would give
   * up its whole stop at that, and hang with the store locked. Here a failure ends its step only.
   */
  @Override
  public void stop() throws Exception {
    BrokerService service = getBrokerService();
    lease.end();
    mirrors.stop();
    ServiceStopper stopper = new ServiceStopper();
    stopper.stop(replication);
    if (opened) {
      stopper.run(mirrors::stopFiring);
    }
    stopper.stop(service.getJobSchedulerStore());
    stopper.stop(next);
    Broker cache = getAdaptor(SubQueueSelectorCacheBroker.class);
    if (cache != null) {
      stopper.stop(((BrokerFilter) cache).getNext()); // that plugin passes no stop on
    }
    stopper.stop(service.getTempDataStore());
    site.stop();
    stopper.throwFirstException();
  }

  /** Opens the site if its role allows, and returns when it takes clients. */
  public synchronized void open() throws Exception {
    if (serving) {
      return;
    }
    site.refuseUnlessRoleServes();
    if (opened || closed) {
      throw new Refusal("site " + site.name + " must be restarted before it can open");
    }
    refuseIfUnableToOpen();
    opened = true;
    try {
      mirrors.beforeOpen();
      prepared = true;
      BrokerInternals.startDestinations(getBrokerService());
      load();
      held.start();
      super.brokerServiceStarted();
      super.nowMasterBroker();
    } catch (Exception | LinkageError failure) {
      // The broker stays up, so that the command which promoted it can ask why and fence it.
      LOG.error("mqtwin: site {} could not open", site.name, failure);
      failedAt = System.nanoTime();
      openFailure = "its broker failed to open (" + FailureText.describe(failure) + ")";
      dropClients();
      throw new Refusal(openFailure);
    }
    serving = true;
    LOG.info("mqtwin: site {} takes clients", site.name);
  }

  private void load() throws Exception {
    mirrors.beforeOpen();
    super.start();
    mirrors.afterOpen();
    loaded = true;
  }

  /** Drops the clients, and ends the firing of scheduled messages. Call before the role changes. */
  public synchronized void close() throws Exception {
    dropClients();
    if (opened && !schedulerStopped) {
      schedulerStopped = true;
      stopScheduler(); // it deletes a due job even when the job's send is refused
    }
  }

  /** Closes the connectors. It waits neither for the store nor for the scheduler. */
  public void dropClients() throws InterruptedException {
    synchronized (dropping) {
      if (!opened || closed) {
        return;
      }
      closed = true;
      serving = false;
      throttle.shut();
      // Only a closed connection moves a failover client. One that is stuck must not delay a fence.
      CountDownLatch dropped = new CountDownLatch(1);
      Thread closing = new Thread(() -> closeConnectors(dropped), "mqtwin-close");
      closing.setDaemon(true);
      closing.start();
      dropped.await(CLOSE_MILLIS, TimeUnit.MILLISECONDS);
      closing.join(CLOSE_MILLIS / 30); // for acks that have arrived
      lease.end();
      LOG.warn("mqtwin: site {} is closed to clients", site.name);
    }
  }

  private void closeConnectors(CountDownLatch dropped) {
    try {
      try {
        BrokerInternals.setSlave(getBrokerService());
        DetachedConnectors.dropClients(getBrokerService());
      } finally {
        dropped.countDown();
        DetachedConnectors.stopAll(getBrokerService());
      }
    } catch (Exception failure) {
      LOG.error("mqtwin: a connector of site {} did not close", site.name, failure);
    }
  }

  private void stopScheduler() throws Exception {
    Broker scheduler = getAdaptor(SchedulerBroker.class);
    if (scheduler != null && !mirrors.stopFiring()) {
      ((SchedulerBroker) scheduler).getJobScheduler().stopDispatching();
    }
  }

  @Override
  public Destination addDestination(
      ConnectionContext context, ActiveMQDestination destination, boolean createIfTemporary)
      throws Exception {
    if (starting && !opensAtStart()) {
      return null; // the opening asks again
    }
    refuseIfStartedClosed();
    if (starting) {
      mirrors.beforeOpen();
    }
    Destination added = super.addDestination(context, destination, createIfTemporary);
    if (added != null && added.getMessageStore() != null) {
      mirrors.policies.adjustments.noteCreated(added);
      if (destination.isTopic()) {
        absentSubscribers.stopCaching(added);
      }
    }
    return added;
  }

  @Override
  public void removeDestination(
      ConnectionContext context, ActiveMQDestination destination, long timeout) throws Exception {
    refuseIfStartedClosed();
    super.removeDestination(context, destination, timeout);
  }

  @Override
  public void virtualDestinationAdded(ConnectionContext context, VirtualDestination destination) {
    try {
      if (opened || opensAtStart()) {
        super.virtualDestinationAdded(context, destination);
      }
    } catch (IOException failure) {
      throw new UncheckedIOException(failure);
    }
  }

  @Override
  public Set<ActiveMQDestination> getDurableDestinations() {
    return opened ? super.getDurableDestinations() : Set.of();
  }

  @Override
  public void addConnection(ConnectionContext context, ConnectionInfo info) throws Exception {
    if (!loaded
        && !opensAtStart()
        && context.getConnection() != null
        && DetachedConnectors.isInProcess(context.getConnection())) {
      awaitOpening(context);
    }
    refuseUnlessOpen();
    super.addConnection(context, info);
  }

  /** A vm:// client has no other site to go to, and its failure could end the broker's process. */
  private void awaitOpening(ConnectionContext context) throws Exception {
    LOG.info("mqtwin: a vm:// client waits until site {} opens", site.name);
    boolean mayBeAPlugin = opened; // one that connects as it starts would hold up the opening
    long deadline = System.nanoTime() + PLUGIN_WAIT_NANOS;
    while (!loaded && !(mayBeAPlugin && prepared && System.nanoTime() - deadline > 0)) {
      if (closed || site.isStopping() || context.getStopping().get()) {
        throw site.closedToClients();
      }
      Thread.sleep(POLL_MILLIS);
    }
  }

  @Override
  public void send(ProducerBrokerExchange exchange, Message message) throws Exception {
    refuseIfStartedClosed();
    super.send(exchange, message);
  }

  /** Decided once, as the broker's start itself may fill a store. */
  private boolean opensAtStart() throws IOException {
    if (opensAtStart == null) {
      opensAtStart = site.recorder().role() == Role.UNASSIGNED && !site.store.isBlank();
    }
    return opensAtStart;
  }

  private void refuseIfStartedClosed() throws IOException {
    if (!starting && !opened) {
      throw site.closedToClients();
    }
  }

  private void refuseUnlessOpen() throws IOException {
    refuseIfStartedClosed();
    site.refuseUnlessRoleServes();
  }
}
