package io.mqtwin.plugin.control;

import io.mqtwin.plugin.format.Request;
import io.mqtwin.plugin.gate.BridgeAnswers;
import io.mqtwin.plugin.gate.ClientThrottle;
import io.mqtwin.plugin.gate.Gate;
import io.mqtwin.plugin.intercept.SynchronousSends;
import io.mqtwin.plugin.mirror.PolicyMirror;
import io.mqtwin.plugin.site.Outbox;
import io.mqtwin.plugin.site.Site;
import io.mqtwin.plugin.site.SiteState;
import java.io.IOException;
import java.util.concurrent.TimeUnit;
import javax.management.ObjectName;
import org.apache.activemq.broker.BrokerService;

/** The site's figures for {@code status} and JMX. None of them is stored. */
public final class SiteMetrics implements SiteMXBean {
  private final Site site;
  private final Gate gate;
  private final ClientThrottle throttle;
  private final SynchronousSends synchronousSends;
  private final BridgeAnswers bridges;
  private final PolicyMirror policies;
  private final long minFreeBytes;
  private volatile long captureHeardAt = System.nanoTime();
  private volatile long replayHeardAt = System.nanoTime();
  private volatile long logHeardAt = System.nanoTime();
  private String logMark = "";
  private long logMarkedAt = System.nanoTime();

  public SiteMetrics(
      Site site,
      Gate gate,
      ClientThrottle throttle,
      SynchronousSends synchronousSends,
      BridgeAnswers bridges,
      PolicyMirror policies,
      long minFreeBytes) {
    this.bridges = bridges;
    this.policies = policies;
    this.throttle = throttle;
    this.synchronousSends = synchronousSends;
    this.minFreeBytes = minFreeBytes;
    this.site = site;
    this.gate = gate;
  }

  /** The broker takes the bean away again when it stops. */
  public void register(BrokerService service) throws Exception {
    if (service.isUseJmx()) {
      ObjectName name = new ObjectName("io.mqtwin:type=Site,name=" + ObjectName.quote(site.name));
      service.getManagementContext().registerMBean(this, name);
    }
  }

  synchronized void heard(Request request) {
    String job = request.fields.get("job");
    String mark = request.fields.getOrDefault("log_mark", logMark);
    if (!mark.equals(logMark)) {
      logMark = mark;
      logMarkedAt = System.nanoTime();
    }
    if (request.flag("reads_log")) {
      logHeardAt = System.nanoTime();
    }
    if ("capture".equals(job)) {
      captureHeardAt = System.nanoTime();
    } else if ("replay".equals(job)) {
      replayHeardAt = System.nanoTime();
    }
  }

  SiteState describe(SiteState state) throws IOException {
    return state
        .with("capture_silent_ms", getCaptureSilentMillis())
        .with("replay_silent_ms", getReplaySilentMillis())
        .with("outbox_bytes", getOutboxBytes())
        .with("outbox_max_bytes", getOutboxMaxBytes())
        .with("free_bytes", site.store.freeBytes())
        .with("outbox_ms", getOutboxMillis())
        .with("paced", throttle.isPacing())
        .with("blocking", throttle.isBlocking())
        .with("stalled", isSynchronousStalled())
        .with("bridge_wait_ms", bridges.waitMillis())
        .with("policy_trouble", policies.trouble())
        .with("shortage", shortageOfDisk())
        .with("obstacle", gate.obstacle())
        .with("log_silent_ms", millisSince(logHeardAt));
  }

  /** With the log offset that replay has reported last, and for how long that has stood. */
  synchronized SiteState withLogMark(SiteState state) {
    return state.with("log_mark", logMark).with("log_mark_ms", millisSince(logMarkedAt));
  }

  /** A standby stops short of a full disk, on which its broker would stop. Empty if it has room. */
  String shortageOfDisk() {
    long free = site.store.freeBytes();
    return free < minFreeBytes ? "the disk of its store has less than minFreeBytes left" : "";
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
    Outbox outbox = site.recorder().outbox();
    return outbox == null ? 0 : outbox.ageMillis();
  }

  @Override
  public long getCaptureSilentMillis() {
    return millisSince(captureHeardAt);
  }

  @Override
  public long getReplaySilentMillis() {
    return millisSince(replayHeardAt);
  }

  private static long millisSince(long nanoTime) {
    return TimeUnit.NANOSECONDS.toMillis(System.nanoTime() - nanoTime);
  }
}
