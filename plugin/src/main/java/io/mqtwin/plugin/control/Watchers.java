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
 * nothing itself. What would stop a failover, a pause or a risk, outlasts a restart of the broker.
 */
public final class Watchers {
  private final Site site;

  // Readings of System.nanoTime; null for never.
  private Long heardNanos;
  private Long armedNanos;

  private String trouble;

  public Watchers(Site site) {
    this.site = site;
  }

  void recordContact(Request watch) throws IOException {
    synchronized (this) {
      heardNanos = System.nanoTime();
      armedNanos = watch.get(Watch.ARMED) ? heardNanos : armedNanos;
      trouble = watch.find(Watch.TROUBLE).orElse(watch.get(Watch.ARMED) ? null : trouble);
    }
    SiteState now = site.recorder().state();
    String risk = watch.find(Watch.RISK).orElse(now.text(SiteState.RISK));
    if (now.role == Role.STANDBY && !risk.equals(now.text(SiteState.RISK))) {
      site.updateState(
          state ->
              risk.isEmpty() ? state.without(SiteState.RISK) : state.with(SiteState.RISK, risk));
    }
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
    SiteState state = site.recorder().state();
    long leftMillis = state.number(SiteState.PAUSED_UNTIL) - System.currentTimeMillis();
    synchronized (this) {
      fields
          .put(Watching.SILENT_MILLIS, millisSince(heardNanos))
          .put(Watching.ARMED_SILENT_MILLIS, millisSince(armedNanos))
          .put(Watching.TROUBLE, trouble)
          .put(Watching.RISK, state.fields.get(SiteState.RISK))
          .put(Watching.PAUSE_MILLIS, leftMillis > 0 ? leftMillis : null);
    }
  }

  private static Long millisSince(Long nanos) {
    return nanos == null ? null : TimeUnit.NANOSECONDS.toMillis(System.nanoTime() - nanos);
  }
}
