package io.mqtwin.plugin.control;

import io.mqtwin.plugin.format.Fields;
import io.mqtwin.plugin.format.Protocol.Progress;
import io.mqtwin.plugin.format.Protocol.Watching;
import io.mqtwin.plugin.format.Refusal;
import io.mqtwin.plugin.format.Request;
import io.mqtwin.plugin.site.Role;
import io.mqtwin.plugin.site.Site;
import java.io.IOException;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.UUID;
import java.util.concurrent.TimeUnit;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * A change of primary that was asked for through JMX. The plugin never promotes itself: it shows
 * the request in its state, and one watcher takes it, carries it out and reports back.
 *
 * <p>A request that waits lapses, so that it cannot move the primary long after its caller has
 * given up.
 */
public final class ChangeRequests {
  private static final Logger LOG = LoggerFactory.getLogger(ChangeRequests.class);
  private static final long WATCHER_HEARD_MILLIS = 5000;
  private static final long LAPSE_NANOS = TimeUnit.SECONDS.toNanos(30);

  private final Site site;
  private final Watchers watchers;
  private final boolean isAllowed;

  /** Null unless a request waits or is being carried out. */
  private String openId;

  private String kind;
  private String heading = "";
  private String progress = "";

  /** The watcher that has taken the request; null while it waits. */
  private String taker;

  /** The time of the request, and then of the last report. */
  private long heardNanos;

  public ChangeRequests(Site site, Watchers watchers, boolean isAllowed) {
    this.site = site;
    this.watchers = watchers;
    this.isAllowed = isAllowed;
  }

  /**
   * Returns {@link #lastChange}. A refusal is an IllegalStateException, because a JMX client lacks
   * the plugin's classes.
   */
  synchronized String ask(String wanted) throws IOException {
    lapseIfDue();
    if (openId != null) {
      throw new IllegalStateException("a change is under way: " + lastChange());
    }
    heading = wanted + " to " + site.name + " at " + Instant.now().truncatedTo(ChronoUnit.SECONDS);
    String obstacle = obstacle();
    if (obstacle != null) {
      progress = "refused: " + obstacle;
      throw new IllegalStateException(obstacle);
    }
    LOG.warn("mqtwin: a {} to site {} was asked for through JMX", wanted, site.name);
    openId = UUID.randomUUID().toString();
    kind = wanted;
    taker = null;
    heardNanos = System.nanoTime();
    progress = "waiting: for a watcher to take it";
    return lastChange();
  }

  private String obstacle() throws IOException {
    if (!isAllowed) {
      return "the mqtwin plugin's property jmxFailover is not true in this broker's XML";
    }
    Role role = site.recorder().role();
    if (role != Role.STANDBY) {
      return "site " + site.name + " is " + role.word + "; call the standby that should lead";
    }
    return watchers.wereHeardWithin(WATCHER_HEARD_MILLIS)
        ? null
        : "no watcher is in touch with site " + site.name + "; start `mqtwin run watch`";
  }

  /** The newest request and what has become of it; empty if there has been none. */
  synchronized String lastChange() {
    lapseIfDue();
    return progress.isEmpty() ? "" : progress + " (" + heading + ")";
  }

  synchronized void report(Request report) throws Refusal {
    lapseIfDue();
    String watcher = report.get(Progress.WATCHER);
    if (!report.get(Progress.REQUEST_ID).equals(openId)
        || (taker != null && !taker.equals(watcher))) {
      throw new Refusal("that request has lapsed, or another watcher has taken it");
    }
    taker = watcher;
    heardNanos = System.nanoTime();
    progress = report.get(Progress.TEXT);
    openId = report.get(Progress.ENDED) ? null : openId;
  }

  synchronized void describe(Fields fields) {
    lapseIfDue();
    if (openId != null && taker == null) {
      long ageMillis = TimeUnit.NANOSECONDS.toMillis(System.nanoTime() - heardNanos);
      fields
          .put(Watching.REQUEST_ID, openId)
          .put(Watching.REQUEST_KIND, kind)
          .put(Watching.REQUEST_MILLIS, ageMillis);
    }
  }

  private void lapseIfDue() {
    if (openId != null && System.nanoTime() - heardNanos > LAPSE_NANOS) {
      openId = null;
      progress =
          taker == null
              ? "lapsed: no watcher took it, and nothing was changed"
              : "unknown: its watcher has gone silent; see `mqtwin status`";
    }
  }
}
