package io.mqtwin.plugin.control;

import io.mqtwin.plugin.format.Fields;
import io.mqtwin.plugin.format.Protocol.Pause;
import io.mqtwin.plugin.format.Protocol.Watch;
import io.mqtwin.plugin.format.Protocol.Watching;
import io.mqtwin.plugin.format.Refusal;
import io.mqtwin.plugin.format.Request;
import io.mqtwin.plugin.site.Role;
import io.mqtwin.plugin.site.Site;
import io.mqtwin.plugin.site.SiteState;
import java.io.IOException;
import java.util.concurrent.TimeUnit;

/**
 * What the watchers have told this site, for {@code status} and for each other, as a watcher stores
 * nothing itself. Only a pause of automatic failover outlasts a restart of the broker.
 */
public final class Watchers {
  private final Site site;

  // Readings of System.nanoTime; null for never.
  private Long heardNanos;
  private Long armedNanos;

  private String trouble;
  private Long exposureMillis;

  public Watchers(Site site) {
    this.site = site;
  }

  synchronized void recordContact(Request watch) throws Refusal {
    heardNanos = System.nanoTime();
    armedNanos = watch.get(Watch.ARMED) ? heardNanos : armedNanos;
    trouble = watch.find(Watch.TROUBLE).orElse(watch.get(Watch.ARMED) ? null : trouble);
    exposureMillis = watch.find(Watch.EXPOSURE_MILLIS).orElse(exposureMillis);
  }

  synchronized boolean wereHeardWithin(long millis) {
    return heardNanos != null && millisSince(heardNanos) <= millis;
  }

  void pause(Request request) throws IOException {
    if (site.recorder().role() == Role.UNASSIGNED) {
      throw new Refusal("it is in no group");
    }
    long millis = request.get(Pause.MILLIS);
    site.updateState(
        state ->
            millis == 0
                ? state.without(SiteState.PAUSED_UNTIL)
                : state.with(SiteState.PAUSED_UNTIL, System.currentTimeMillis() + millis));
  }

  void describe(Fields fields) throws IOException {
    long leftMillis =
        site.recorder().state().number(SiteState.PAUSED_UNTIL) - System.currentTimeMillis();
    synchronized (this) {
      fields
          .put(Watching.SILENT_MILLIS, millisSince(heardNanos))
          .put(Watching.ARMED_SILENT_MILLIS, millisSince(armedNanos))
          .put(Watching.TROUBLE, trouble)
          .put(Watching.EXPOSURE_MILLIS, exposureMillis)
          .put(Watching.PAUSE_MILLIS, leftMillis > 0 ? leftMillis : null);
    }
  }

  private static Long millisSince(Long nanos) {
    return nanos == null ? null : TimeUnit.NANOSECONDS.toMillis(System.nanoTime() - nanos);
  }
}
