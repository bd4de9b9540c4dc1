package io.mqtwin.plugin.control;

import io.mqtwin.plugin.format.Protocol.Kind;
import io.mqtwin.plugin.gate.Gate;
import io.mqtwin.plugin.intercept.SynchronousSends;
import io.mqtwin.plugin.site.Outbox;
import io.mqtwin.plugin.site.Site;
import io.mqtwin.plugin.site.SiteState;
import java.io.IOException;
import java.util.List;
import java.util.Map;
import javax.management.MBeanOperationInfo;
import javax.management.MBeanParameterInfo;
import javax.management.ObjectName;
import javax.management.StandardMBean;
import org.apache.activemq.broker.BrokerService;

/** The plugin's MBean. */
public final class SiteBean extends StandardMBean implements SiteMXBean {
  private static final int MAX_BROWSED = 1000;
  private static final List<String> BROWSE_PARAMETERS =
      List.of("destination", "selector", "after", "limit");

  private final Site site;
  private final Gate gate;
  private final SiteMetrics metrics;
  private final SynchronousSends synchronousSends;
  private final ChangeRequests changes;

  public SiteBean(
      Site site,
      Gate gate,
      SiteMetrics metrics,
      SynchronousSends synchronousSends,
      ChangeRequests changes) {
    super(SiteMXBean.class, true);
    this.site = site;
    this.gate = gate;
    this.metrics = metrics;
    this.synchronousSends = synchronousSends;
    this.changes = changes;
  }

  /** Registers this MBean, if JMX is on. The broker unregisters it when it stops. */
  public void register(BrokerService service) throws Exception {
    if (service.isUseJmx()) {
      ObjectName name = new ObjectName("io.mqtwin:type=Site,name=" + ObjectName.quote(site.name));
      service.getManagementContext().registerMBean(this, name);
    }
  }

  /** A console would otherwise show p0, p1 and so on. */
  @Override
  protected String getParameterName(MBeanOperationInfo of, MBeanParameterInfo info, int index) {
    return BROWSE_PARAMETERS.get(index);
  }

  @Override
  public String failover() throws IOException {
    return changes.ask(Kind.FAILOVER);
  }

  @Override
  public String switchover() throws IOException {
    return changes.ask(Kind.SWITCHOVER);
  }

  @Override
  public String getLastChange() {
    return changes.lastChange();
  }

  @Override
  public Map<String, Long> getDepths() throws IOException {
    return new Browser(site).depths();
  }

  @Override
  public List<Map<String, String>> browse(
      String destination, String selector, long after, int limit) {
    if (limit < 1 || limit > MAX_BROWSED) {
      throw new IllegalArgumentException("the limit must be from 1 to " + MAX_BROWSED);
    }
    try {
      return new Browser(site).rows(destination, selector, after, limit);
    } catch (Exception failure) {
      // With no cause, as a JMX client lacks the plugin's classes.
      throw new IllegalStateException("cannot browse " + site.name + ": " + failure.getMessage());
    }
  }

  @Override
  public String getRole() throws IOException {
    return site.recorder().role().word;
  }

  @Override
  public boolean isServing() {
    return gate.isServing();
  }

  @Override
  public long getEpoch() throws IOException {
    return site.recorder().state().position(SiteState.POSITION).epoch;
  }

  @Override
  public long getSequence() throws IOException {
    return site.recorder().state().position(SiteState.POSITION).sequence;
  }

  @Override
  public String getBroken() throws IOException {
    return site.recorder().state().text(SiteState.BROKEN);
  }

  @Override
  public long getOutboxEvents() throws IOException {
    Outbox outbox = site.recorder().outbox();
    return outbox == null ? 0 : outbox.unconfirmedEvents();
  }

  @Override
  public long getOutboxBytes() throws IOException {
    return site.outboxBytes();
  }

  @Override
  public long getOutboxMaxBytes() throws IOException {
    return site.outboxMaxBytes();
  }

  @Override
  public long getOutboxMillis() throws IOException {
    return metrics.outboxMillis();
  }

  @Override
  public boolean isSynchronousStalled() throws IOException {
    return synchronousSends.isStalled();
  }

  @Override
  public long getSynchronousTimeouts() {
    return synchronousSends.timeouts();
  }

  @Override
  public long getCaptureSilentMillis() {
    return metrics.captureSilentMillis();
  }

  @Override
  public long getReplaySilentMillis() {
    return metrics.replaySilentMillis();
  }
}
