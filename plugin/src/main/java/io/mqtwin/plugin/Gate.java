package io.mqtwin.plugin;

import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import java.util.Timer;
import java.util.TimerTask;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import org.apache.activemq.broker.Broker;
import org.apache.activemq.broker.BrokerFilter;
import org.apache.activemq.broker.BrokerService;
import org.apache.activemq.broker.ConnectionContext;
import org.apache.activemq.broker.ConsumerBrokerExchange;
import org.apache.activemq.broker.ProducerBrokerExchange;
import org.apache.activemq.broker.region.Destination;
import org.apache.activemq.broker.scheduler.SchedulerBroker;
import org.apache.activemq.command.ActiveMQDestination;
import org.apache.activemq.command.ConnectionInfo;
import org.apache.activemq.command.Message;
import org.apache.activemq.command.MessageAck;
import org.apache.activemq.util.ServiceStopper;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Keeps a site closed to clients unless its role lets it serve.
 *
 * <p>A site that starts closed does not start the broker behind this filter at all: it loads no
 * destination, recovers no transaction and runs no timer. Opening is the broker's own start, done
 * late. A broker that has opened can close, and opens again only after a restart.
 */
final class Gate extends BrokerFilter {
  private static final Logger LOG = LoggerFactory.getLogger(Gate.class);
  private static final long CLOSE_MILLIS = 3000;

  private final Site site;
  private final Valve valve;
  private final Mirrors mirrors;
  private final ReplicationConnector replication;
  private final long graceMillis;
  private final List<ActiveMQDestination> configured = new ArrayList<>();
  private final Timer graceTimer = new Timer("mqtwin-grace", true);
  private final AbsentSubscribers absentSubscribers = new AbsentSubscribers();
  private HeldConnectors held;
  private volatile boolean starting = true;
  private volatile boolean opened;
  private volatile boolean serving;
  private boolean closed;

  /** A negative grace is endless. */
  Gate(Valve next, Site site, Mirrors mirrors, ReplicationConnector replication, long graceMillis) {
    super(next);
    valve = next;
    this.mirrors = mirrors;
    this.site = site;
    this.replication = replication;
    this.graceMillis = graceMillis;
  }

  boolean hasOpened() {
    return opened;
  }

  synchronized boolean hasClosed() {
    return closed;
  }

  boolean isServing() {
    return serving;
  }

  @Override
  public void start() throws Exception {
    starting = false;
    if (opensAtStart()) {
      opened = true;
      mirrors.beforeOpen();
      super.start();
      mirrors.afterOpen();
    } else {
      held = new HeldConnectors(getBrokerService());
    }
  }

  @Override
  public void brokerServiceStarted() {
    if (opened) {
      super.brokerServiceStarted();
    }
  }

  /** The last step of the broker's start. */
  @Override
  public void nowMasterBroker() {
    if (opened) {
      super.nowMasterBroker();
      serving = true;
    }
    try {
      if (!opened && site.recorder().role() == Role.PRIMARY) {
        awaitVouch();
      }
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
    graceTimer.cancel();
    mirrors.stop();
    ServiceStopper stopper = new ServiceStopper();
    stopper.stop(replication);
    if (opened) {
      stopper.run(mirrors::stopFiring);
    }
    stopper.stop(service.getJobSchedulerStore());
    stopper.stop(next);
    stopper.stop(service.getTempDataStore());
    site.stop();
    stopper.throwFirstException();
  }

  /** Opens the site if its role allows, and returns when it takes clients. */
  synchronized void open() throws Exception {
    if (serving) {
      return;
    }
    site.refuseUnlessRoleServes();
    if (opened || closed) {
      throw new Refusal("site " + site.name + " must be restarted before it can open");
    }
    opened = true;
    try {
      ConnectionContext admin = getBrokerService().getAdminConnectionContext();
      mirrors.beforeOpen();
      super.start();
      for (ActiveMQDestination destination : configured) {
        getBrokerService().getBroker().addDestination(admin, destination, true);
      }
      mirrors.afterOpen();
      held.start();
    } catch (Exception failure) {
      LOG.error("mqtwin: site {} could not open, so the broker stops", site.name, failure);
      site.stopBroker(false);
      throw failure;
    }
    super.brokerServiceStarted();
    super.nowMasterBroker();
    serving = true;
    LOG.info("mqtwin: site {} takes clients", site.name);
  }

  synchronized void close() throws Exception {
    if (opened && !closed) {
      closed = true;
      serving = false;
      stopScheduler(); // it deletes a due job even when the job's send is refused
      valve.shut();
      // Only a closed connection moves a failover client. One that is stuck must not delay a fence.
      CountDownLatch dropped = new CountDownLatch(1);
      Thread closing = new Thread(() -> closeConnectors(dropped), "mqtwin-close");
      closing.setDaemon(true);
      closing.start();
      dropped.await(CLOSE_MILLIS, TimeUnit.MILLISECONDS);
      closing.join(CLOSE_MILLIS / 30); // for acks that have arrived
      LOG.warn("mqtwin: site {} is closed to clients", site.name);
    }
  }

  private void closeConnectors(CountDownLatch dropped) {
    try {
      try {
        HeldConnectors.dropClients(getBrokerService());
      } finally {
        dropped.countDown();
        HeldConnectors.stopAll(getBrokerService());
      }
    } catch (Exception failure) {
      LOG.error("mqtwin: a connector of site {} did not close", site.name, failure);
    }
  }

  private void stopScheduler() throws Exception {
    Broker scheduler = getAdaptor(SchedulerBroker.class);
    if (opened && scheduler != null && !mirrors.stopFiring()) {
      ((SchedulerBroker) scheduler).getJobScheduler().stopDispatching();
    }
  }

  @Override
  public Destination addDestination(
      ConnectionContext context, ActiveMQDestination destination, boolean createIfTemporary)
      throws Exception {
    if (starting && !opensAtStart()) {
      configured.add(destination); // from the broker's XML
      return null;
    }
    refuseIfStartedClosed();
    if (starting) {
      mirrors.beforeOpen();
    }
    Destination added = super.addDestination(context, destination, createIfTemporary);
    if (added != null && added.getMessageStore() != null) {
      mirrors.policies.noteCreated(added);
      if (destination.isTopic()) {
        absentSubscribers.stopCaching(added);
      }
    }
    return added;
  }

  @Override
  public Set<ActiveMQDestination> getDurableDestinations() {
    return opened ? super.getDurableDestinations() : Set.of();
  }

  @Override
  public void addConnection(ConnectionContext context, ConnectionInfo info) throws Exception {
    refuseUnlessOpen(); // vm:// clients come through no connector
    super.addConnection(context, info);
  }

  @Override
  public void send(ProducerBrokerExchange exchange, Message message) throws Exception {
    refuseIfStartedClosed();
    super.send(exchange, message);
  }

  @Override
  public void acknowledge(ConsumerBrokerExchange exchange, MessageAck ack) throws Exception {
    super.acknowledge(exchange, ack);
    if (ack.isResponseRequired() && !ack.isInTransaction()) {
      site.committer().settle(); // one sync for the whole range of the ack
      site.refuseUnlessRoleServes();
    }
  }

  private boolean opensAtStart() throws IOException {
    Role role = site.recorder().role();
    return role == Role.UNASSIGNED || (role == Role.PRIMARY && grace() == 0);
  }

  private long grace() throws IOException {
    return site.recorder().leaseMillis() > 0 ? -1 : graceMillis;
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

  /** Another site may have been promoted while this one was down, and only the log can tell. */
  private void awaitVouch() throws IOException {
    LOG.info("mqtwin: site {} stays closed until capture finds no seal for its epoch", site.name);
    if (grace() < 0) {
      return;
    }
    graceTimer.schedule(
        new TimerTask() {
          @Override
          public void run() {
            try {
              if (!opened && site.recorder().role() == Role.PRIMARY && grace() >= 0) {
                LOG.warn("mqtwin: capture has not vouched for site {}; opening anyway", site.name);
                open();
              }
            } catch (Exception failure) {
              LOG.error("mqtwin: site {} stays closed", site.name, failure);
            }
          }
        },
        graceMillis);
  }
}
