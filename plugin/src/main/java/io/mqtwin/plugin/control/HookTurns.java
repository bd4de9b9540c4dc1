package io.mqtwin.plugin.control;

import io.mqtwin.plugin.format.Fields;
import io.mqtwin.plugin.format.Protocol.Announced;
import io.mqtwin.plugin.format.Protocol.Claim;
import io.mqtwin.plugin.format.Protocol.ClaimAnswer;
import io.mqtwin.plugin.format.Protocol.ClaimOutcome;
import io.mqtwin.plugin.format.Protocol.Outcome;
import io.mqtwin.plugin.format.Refusal;
import io.mqtwin.plugin.format.Request;
import io.mqtwin.plugin.site.Site;
import io.mqtwin.plugin.site.SiteState;
import java.io.IOException;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.TimeUnit;

/**
 * Lets one of the commands and watchers that take part in a change of primary run its hooks. The
 * class errs towards running a hook twice: a claim ends by itself, and with the broker.
 */
final class HookTurns {
  private final Site site;

  /** When each claim ends, by {@link System#nanoTime}. */
  private final Map<String, Long> claims = new HashMap<>();

  HookTurns(Site site) {
    this.site = site;
  }

  synchronized Request claim(Request request) throws Refusal {
    long now = System.nanoTime();
    claims.values().removeIf(endNanos -> endNanos - now <= 0);
    long endNanos = now + TimeUnit.MILLISECONDS.toNanos(request.get(Claim.MILLIS));
    boolean isFree = claims.putIfAbsent(request.get(Claim.NAME), endNanos) == null;
    return new Fields()
        .put(ClaimAnswer.OUTCOME, isFree ? ClaimOutcome.GRANTED : ClaimOutcome.BUSY)
        .withVerb(Outcome.DONE);
  }

  void markAnnounced(Request request) throws IOException {
    String change = request.get(Announced.CHANGE);
    if (site.recorder().state().text(SiteState.UNANNOUNCED).equals(change)) {
      site.updateState(
          state ->
              state.text(SiteState.UNANNOUNCED).equals(change)
                  ? state.without(SiteState.UNANNOUNCED)
                  : state);
    }
  }
}
