package io.mqtwin.plugin;

import java.util.Timer;
import java.util.TimerTask;
import org.apache.activemq.broker.BrokerService;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Acts when an open primary's outbox is full. */
final class Warden extends TimerTask {
  private static final Logger LOG = LoggerFactory.getLogger(Warden.class);
  private static final long PERIOD_MILLIS = 100;

  private final Site site;
  private final Gate gate;
  private final Valve valve;
  private final Vitals vitals;

  Warden(Site site, Gate gate, Valve valve, Vitals vitals) {
    this.site = site;
    this.gate = gate;
    this.valve = valve;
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
      if (gate.isServing() && !site.isStopping()) {
        checkOutbox();
      }
    } catch (Exception failure) {
      LOG.warn("mqtwin: could not check the outbox: {}", failure.toString());
    }
  }

  private void checkOutbox() throws Exception {
    Rules rules = site.recorder().rules();
    long cap = vitals.getOutboxMaxBytes();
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
