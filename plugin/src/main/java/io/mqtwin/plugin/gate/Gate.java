package io.mqtwin.plugin.gate;

import io.mqtwin.plugin.format.FailureText;
import io.mqtwin.plugin.format.Fields;
import io.mqtwin.plugin.format.Refusal;
import io.mqtwin.plugin.intercept.Transactions;
import io.mqtwin.plugin.internals.BrokerInternals;
import io.mqtwin.plugin.lease.Lease;
import io.mqtwin.plugin.mirror.MirroredState;
import io.mqtwin.plugin.relay.Relay;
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
 * Keeps a site closed to clients unless its role lets it serve. The gate is the outermost broker
 * filter, so it starts and stops the broker and every other plugin.
 *
 * <p>Invariants:
 *
 * <ul>
 *   <li>A site that starts closed does not start the broker behind this filter at all: that broker
 *       listens on no client port (though the {@link Relay} may), loads no destination, recovers no
 *       transaction and runs no timer. Opening is the broker's ordinary start, done late.
 *   <li>A broker opens at most once. After it has closed, or failed during its opening, only a
 *       restart lets it open again.
 *   <li>Only a broker that belongs to no group and whose store is not blank opens by itself at its
 *       start. A primary may have been replaced while it was down, and a blank store may belong to
 *       a site that has lost its disk. Any other site waits for a call of {@link #open}.
 *   <li>Dropping the clients never waits for the store or the scheduler, so a stuck disk cannot
 *       keep the ports open.
 * </ul>
 *
 * <p>The gate errs toward staying closed: it accepts an outage rather than risk two sites serving
 * at once (split brain).
 */
public final class Gate extends BrokerFilter {
  private static final Logger LOG = LoggerFactory.getLogger(Gate.class);

  /** The longest that {@link #dropClients} waits for the connectors to stop taking clients. */
  private static final long CLOSE_MILLIS = 3000;

  /** The time allowed after that for acks that have already arrived. */
  private static final long LAST_ACKS_MILLIS = 100;

  private static final long POLL_MILLIS = 50;

  /**
   * How long a {@code vm://} client that connects during the opening is held; see {@link
   * #awaitOpening}.
   */
  private static final long PLUGIN_WAIT_NANOS = TimeUnit.SECONDS.toNanos(5);

  /**
   * The wait between a failed opening and the restart that tries again. It gives a switchover time
   * to turn back.
   */
  private static final long RETRY_NANOS = TimeUnit.SECONDS.toNanos(30);

  private final Site site;
  private final ClientThrottle throttle;
  private final Lease lease;
  private final MirroredState mirrors;
  private final TransportConnector controlConnector;
  private final Relay relay;
  private final JmxViews views;
  private final AbsentSubscribers absentSubscribers = new AbsentSubscribers();

  /**
   * Guards {@link #dropClients}. The gate's own monitor cannot, as its holder may be waiting for
   * the store.
   */
  private final Object dropLock = new Object();

  private Runnable onListening;
  private Boolean opensAtStart;
  private DetachedConnectors detached;
  private volatile PortCheck ports;

  /** True until {@link #start}. The broker creates the destinations in its XML before then. */
  private volatile boolean beforeStart = true;

  /** True once the opening has begun, even if it failed or the site has closed since. */
  private volatile boolean opened;

  /**
   * True once a late opening has restored policies, scheduled messages and prepared transactions.
   */
  private volatile boolean mirrorsPrepared;

  /** True once the broker behind the gate has started and its state in memory is restored. */
  private volatile boolean loaded;

  /** True from the end of a successful opening until the clients are dropped. */
  private volatile boolean serving;

  private volatile boolean closed;
  private volatile long failedAtNanos;
  private volatile String openFailure = "";
  private boolean schedulerStopped;

  public Gate(
      Broker next,
      Site site,
      Lease lease,
      ClientThrottle throttle,
      MirroredState mirrors,
      Transactions transactions,
      TransportConnector controlConnector,
      Relay relay) {
    super(next);
    this.relay = relay;
    this.throttle = throttle;
    views = new JmxViews(this, site, lease, transactions);
    this.lease = lease;
    this.mirrors = mirrors;
    this.site = site;
    this.controlConnector = controlConnector;
    site.setSlave(true); // a vm:// client makes even a slave install its plugins
  }

  /**
   * Sets a task to run once the broker's store has started, just before the plugin's control port
   * opens.
   */
  public void beforeListening(Runnable task) {
    onListening = task;
  }

  public boolean hasOpened() {
    return opened;
  }

  public boolean hasClosed() {
    return closed;
  }

  /** Why the site could not take clients if it were opened now; empty if no reason is known. */
  public String obstacle() {
    return opened ? openFailure : ports.obstacle();
  }

  public void refuseIfUnableToOpen() throws Refusal {
    String obstacle = obstacle();
    if (!obstacle.isEmpty()) {
      LOG.debug("mqtwin: site {} cannot open: {}", site.name, obstacle);
      throw new Refusal(obstacle);
    }
  }

  /** True if an opening failed long enough ago that the broker should restart and try again. */
  public boolean shouldTryAgain() {
    return !openFailure.isEmpty() && System.nanoTime() - failedAtNanos > RETRY_NANOS;
  }

  public boolean isServing() {
    return serving;
  }

  /** Adds to a request for a promise where this site takes clients, while it does. */
  public void advertise(Fields promise) throws IOException {
    if (serving) {
      relay.advertise(promise);
    }
  }

  /** Adds the state of the relay to a reply. */
  public void describeRelay(Fields fields) {
    relay.describe(fields);
  }

  @Override
  public void start() throws Exception {
    site.setSlave(false);
    beforeStart = false;
    mirrors.start();
    relay.findPorts();
    if (opensAtStart()) {
      opened = true;
      load();
    } else {
      detached = new DetachedConnectors(getBrokerService());
      ports = new PortCheck(detached.addresses(), relay);
      relay.allow();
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

  /**
   * ActiveMQ calls this as the last step of its start. The control port opens here, in any role.
   */
  @Override
  public void nowMasterBroker() {
    if (opened) {
      super.nowMasterBroker();
      serving = true;
    }
    onListening.run();
    try {
      controlConnector.start();
    } catch (Exception failure) {
      throw new IllegalStateException(
          "mqtwin cannot listen on " + controlConnector.getUri() + ": " + failure.getMessage(),
          failure);
    }
  }

  /**
   * Runs every step of the stop even if one fails. On a failing disk, the scheduler's store and the
   * temporary store fail to close; ActiveMQ would abandon its stop at that point, and hang with the
   * message store locked.
   */
  @Override
  public void stop() throws Exception {
    BrokerService service = getBrokerService();
    lease.end();
    mirrors.stop();
    ServiceStopper stopper = new ServiceStopper();
    stopper.stop(controlConnector);
    stopper.run(relay::stop);
    if (opened) {
      stopper.run(mirrors::stopFiring);
    }
    stopper.stop(service.getJobSchedulerStore());
    stopper.stop(next);
    Broker cache = getAdaptor(SubQueueSelectorCacheBroker.class);
    if (cache != null) {
      stopper.stop(((BrokerFilter) cache).getNext()); // that plugin does not pass stop() on
    }
    stopper.stop(service.getTempDataStore());
    site.stop();
    stopper.throwFirstException();
  }

  /**
   * Opens the site, and returns when it takes clients.
   *
   * @throws Refusal if its role forbids that, it needs a restart first, or the opening fails
   */
  public synchronized void open() throws Exception {
    if (serving) {
      return;
    }
    site.refuseUnlessRoleServes();
    if (opened || closed) {
      LOG.debug("mqtwin: site {} stays closed, as a broker opens only once", site.name);
      throw new Refusal("site " + site.name + " must be restarted before it can open");
    }
    refuseIfUnableToOpen();
    LOG.debug("mqtwin: site {} is opening, as its role allows and its ports are free", site.name);
    opened = true;
    try {
      relay.stop();
      mirrors.beforeOpen();
      mirrorsPrepared = true;
      BrokerInternals.startDestinations(getBrokerService());
      load();
      detached.attachAndStart();
      super.brokerServiceStarted();
      super.nowMasterBroker();
    } catch (Exception | LinkageError failure) {
      // The broker stays up, so that the command which promoted it can ask why and fence it.
      LOG.error("mqtwin: site {} could not open", site.name, failure);
      failedAtNanos = System.nanoTime();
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

  /** Drops the clients, and stops scheduled messages from firing. Call before the role changes. */
  public synchronized void close() throws Exception {
    dropClients();
    if (opened && !schedulerStopped) {
      schedulerStopped = true;
      // ActiveMQ's scheduler deletes a due message even when its send is refused.
      stopScheduler();
    }
  }

  /**
   * Closes the connectors and ends the lease. Waits neither for the store nor for the scheduler.
   */
  public void dropClients() throws InterruptedException {
    synchronized (dropLock) {
      if (!opened || closed) {
        return;
      }
      closed = true;
      serving = false;
      throttle.stopAdmitting();
      // A failover: client moves to another site only when its connection closes. The closing runs
      // on its own thread, so that a stuck connection cannot delay a fence.
      CountDownLatch dropped = new CountDownLatch(1);
      Thread closing = new Thread(() -> closeConnectors(dropped), "mqtwin-close");
      closing.setDaemon(true);
      closing.start();
      dropped.await(CLOSE_MILLIS, TimeUnit.MILLISECONDS);
      closing.join(LAST_ACKS_MILLIS);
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
        relay.allow();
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
    site.setSlave(false); // only the broker's own start gets here first, and it has the lock
    if (beforeStart && !opensAtStart()) {
      return null; // open() creates the XML's destinations later
    }
    refuseIfStartedClosed();
    if (beforeStart) {
      mirrors.beforeOpen();
    }
    Destination added = super.addDestination(context, destination, createIfTemporary);
    if (added != null && added.getMessageStore() != null) {
      mirrors.policies.overrides.rememberInitial(added);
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
    site.setSlave(false); // as in addDestination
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
        && (beforeStart || !opensAtStart())
        && context.getConnection() != null
        && DetachedConnectors.isInProcess(context.getConnection())) {
      awaitOpening(context);
    }
    refuseUnlessOpen();
    super.addConnection(context, info);
  }

  /**
   * Holds a {@code vm://} client until the site opens. Such a client has no other site to go to,
   * and its failure could end the broker's process.
   */
  private void awaitOpening(ConnectionContext context) throws Exception {
    LOG.info("mqtwin: a vm:// client waits until site {} opens", site.name);
    // A plugin that connects as it starts would block the opening, so its wait has a limit.
    boolean mayBeAPlugin = opened;
    long deadlineNanos = System.nanoTime() + PLUGIN_WAIT_NANOS;
    while (!loaded && !(mayBeAPlugin && mirrorsPrepared && System.nanoTime() - deadlineNanos > 0)) {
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

  /**
   * Decided only once, because the broker's start may itself put destinations into a blank store.
   */
  private boolean opensAtStart() throws IOException {
    if (opensAtStart == null) {
      Role role = site.recorder().role();
      opensAtStart = role == Role.UNASSIGNED && !site.store.isBlank();
      if (opensAtStart) {
        LOG.debug("mqtwin: site {} opens at its start, as it is in no group", site.name);
      } else if (role == Role.UNASSIGNED) {
        LOG.debug("mqtwin: site {} starts closed, as its store is blank", site.name);
      } else {
        LOG.debug("mqtwin: site {} starts closed, as it is in a group ({})", site.name, role.word);
      }
    }
    return opensAtStart;
  }

  private void refuseIfStartedClosed() throws IOException {
    if (!beforeStart && !opened) {
      throw site.closedToClients();
    }
  }

  private void refuseUnlessOpen() throws IOException {
    refuseIfStartedClosed();
    site.refuseUnlessRoleServes();
  }
}
