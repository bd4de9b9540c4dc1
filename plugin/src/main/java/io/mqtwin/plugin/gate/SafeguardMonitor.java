package io.mqtwin.plugin.gate;

import io.mqtwin.plugin.site.SafeguardRules;
import io.mqtwin.plugin.site.Site;
import java.util.Timer;
import java.util.TimerTask;
import org.apache.activemq.broker.BrokerService;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Watches the size of a serving primary's outbox. Over its limit, the {@code when_full} setting
 * decides: either producers are blocked until the outbox drains, or the outbox is purged, which
 * breaks replication until a reseed.
 */
public final class SafeguardMonitor extends TimerTask {
  private static final Logger LOG = LoggerFactory.getLogger(SafeguardMonitor.class);
  private static final long PERIOD_MILLIS = 100;

  private final Site site;
  private final Gate gate;
  private final ClientThrottle throttle;

  public SafeguardMonitor(Site site, Gate gate, ClientThrottle throttle) {
    this.site = site;
    this.gate = gate;
    this.throttle = throttle;
  }

  public void watch(BrokerService service) {
    Timer timer = new Timer("mqtwin-safeguards", true);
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
    SafeguardRules rules = site.recorder().rules();
    long maxBytes = site.outboxMaxBytes();
    boolean full = maxBytes > 0 && site.outboxBytes() > maxBytes;
    if (full && rules.blocksWhenFull && !throttle.isBlocking()) {
      LOG.error("mqtwin: the outbox is over {} bytes, so producers wait; check capture", maxBytes);
    }
    throttle.block(full && rules.blocksWhenFull);
    if (full && !rules.blocksWhenFull) {
      site.purgeOutbox("its outbox grew past " + maxBytes + " bytes");
    }
  }
}
