package io.mqtwin.plugin;

import java.util.Timer;
import java.util.TimerTask;
import org.apache.activemq.broker.BrokerService;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Acts when an open primary's lease has lapsed, or its outbox is full. */
final class Warden extends TimerTask {
  private static final Logger LOG = LoggerFactory.getLogger(Warden.class);
  private static final long PERIOD_MILLIS = 100;

  private final Site site;
  private final Gate gate;
  private final Valve valve;
  private final Lease lease;
  private final Vitals vitals;
  private long closedAt = System.nanoTime();

  Warden(Site site, Gate gate, Valve valve, Lease lease, Vitals vitals) {
    this.site = site;
    this.gate = gate;
    this.valve = valve;
    this.lease = lease;
    this.vitals = vitals;
  }

  void watch(BrokerService service) {
    Timer timer = new Timer("mqtwin-warden", true);
    timer.schedule(this, PERIOD_MILLIS, PERIOD_MILLIS);
    service.addShutdownHook(timer::cancel);
  }

  @Override
  public void run() {
    try {
      if (!gate.isServing() || gate.getBrokerService().isStopping()) {
        closedAt = System.nanoTime();
      } else if (lease.hasLapsed() && System.nanoTime() - closedAt > lease.nanos()) {
        // A slow opening may outlast the lease. The valve holds clients until its first renewal.
        LOG.error("mqtwin: the lease of site {} has lapsed; it restarts closed", site.name);
        gate.close();
        site.stopBroker(true);
      } else {
        checkOutbox();
      }
    } catch (Exception failure) {
      LOG.warn("mqtwin: could not check the lease and the outbox: {}", failure.toString());
    }
  }

  private void checkOutbox() throws Exception {
    Recorder recorder = site.recorder();
    Rules rules = recorder.rules();
    long limit = gate.getBrokerService().getSystemUsage().getStoreUsage().getLimit();
    long cap = rules.maxOutboxBytes > 0 ? rules.maxOutboxBytes : limit / 2;
    boolean full = cap > 0 && vitals.getOutboxBytes() > cap;
    if (full && rules.blocksWhenFull && !valve.isBlocking()) {
      LOG.error("mqtwin: the outbox is over {} bytes, so producers wait; check capture", cap);
    }
    valve.block(full && rules.blocksWhenFull);
    if (full && !rules.blocksWhenFull) {
      site.purgeOutbox("its outbox grew past " + cap + " bytes");
    }
  }
}
