package io.mqtwin.plugin.control;

import io.mqtwin.plugin.bridge.BridgeAnswers;
import io.mqtwin.plugin.format.Fields;
import io.mqtwin.plugin.format.Protocol.Address;
import io.mqtwin.plugin.format.Protocol.Fetch;
import io.mqtwin.plugin.format.Protocol.Job;
import io.mqtwin.plugin.format.Protocol.State;
import io.mqtwin.plugin.format.Protocol.Vitals;
import io.mqtwin.plugin.format.Refusal;
import io.mqtwin.plugin.format.Request;
import io.mqtwin.plugin.gate.ClientThrottle;
import io.mqtwin.plugin.gate.Gate;
import io.mqtwin.plugin.intercept.SynchronousSends;
import io.mqtwin.plugin.mirror.PolicyMirror;
import io.mqtwin.plugin.site.Outbox;
import io.mqtwin.plugin.site.Site;
import java.io.IOException;
import java.util.concurrent.TimeUnit;

/** The site's figures for {@code status} and JMX. None of them is stored. */
public final class SiteMetrics {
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

  /** Records which job has made a request, and what the request says of Kafka. */
  synchronized void recordContact(Request request) throws Refusal {
    String mark = request.find(State.LOG_MARK).orElse(logMark);
    if (!mark.equals(logMark)) {
      logMark = mark;
      logMarkedAt = System.nanoTime();
    }
    if (request.find(Fetch.READS_LOG).orElse(false)) {
      logHeardAt = System.nanoTime();
    }
    String job = request.find(Address.JOB).orElse(null);
    if (Job.CAPTURE.equals(job)) {
      captureHeardAt = System.nanoTime();
    } else if (Job.REPLAY.equals(job)) {
      replayHeardAt = System.nanoTime();
    }
  }

  /** Adds every key of {@link Vitals} to a reply. */
  void describe(Fields fields) throws IOException {
    fields
        .put(Vitals.CAPTURE_SILENT_MILLIS, captureSilentMillis())
        .put(Vitals.REPLAY_SILENT_MILLIS, replaySilentMillis())
        .put(Vitals.LOG_SILENT_MILLIS, millisSince(logHeardAt))
        .put(Vitals.OUTBOX_MILLIS, outboxMillis())
        .put(Vitals.OUTBOX_BYTES, site.outboxBytes())
        .put(Vitals.OUTBOX_MAX_BYTES, site.outboxMaxBytes())
        .put(Vitals.FREE_BYTES, site.store.freeBytes())
        .put(Vitals.PACED, throttle.isPacing())
        .put(Vitals.BLOCKING, throttle.isBlocking())
        .put(Vitals.STALLED, synchronousSends.isStalled())
        .put(Vitals.LACKS_STANDBY, synchronousSends.lacksStandby())
        .put(Vitals.BRIDGE_WAIT_MILLIS, bridges.waitMillis())
        .put(Vitals.SHORTAGE, shortageOfDisk())
        .put(Vitals.OBSTACLE, gate.obstacle())
        .put(Vitals.KEYS, String.join(",", site.keys.ids()))
        .put(Vitals.POLICY_TROUBLE, policies.trouble());
    gate.describeRelay(fields);
    synchronized (this) { // a failover deducts this age from its wait, so it must be this mark's
      fields.put(Vitals.LOG_MARK, logMark).put(Vitals.LOG_MARK_MILLIS, millisSince(logMarkedAt));
    }
  }

  /**
   * Why a standby must apply nothing more, or null if it has room. A standby stops short of a full
   * disk, on which its broker would stop.
   */
  String shortageOfDisk() {
    long free = site.store.freeBytes();
    return free < minFreeBytes ? "the disk of its store has less than minFreeBytes left" : null;
  }

  long outboxMillis() throws IOException {
    Outbox outbox = site.recorder().outbox();
    return outbox == null ? 0 : outbox.ageMillis();
  }

  long captureSilentMillis() {
    return millisSince(captureHeardAt);
  }

  long replaySilentMillis() {
    return millisSince(replayHeardAt);
  }

  private static long millisSince(long nanoTime) {
    return TimeUnit.NANOSECONDS.toMillis(System.nanoTime() - nanoTime);
  }
}
