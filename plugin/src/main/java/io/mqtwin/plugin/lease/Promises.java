package io.mqtwin.plugin.lease;

import io.mqtwin.plugin.format.Refusal;
import io.mqtwin.plugin.format.Request;
import io.mqtwin.plugin.site.Role;
import io.mqtwin.plugin.site.Site;
import io.mqtwin.plugin.site.SiteState;
import java.io.IOException;
import java.util.List;
import java.util.Map;
import java.util.concurrent.TimeUnit;

/**
 * A standby's promises to the primary: each says that it will not be promoted for one lease.
 *
 * <p>A site that knows of a later epoch promises nothing more. No promise is stored, so a broker
 * that starts counts as having just made one. Nothing here waits for the store.
 */
public final class Promises {
  private final Site site;
  private long promisedAt = System.nanoTime();
  private volatile long promisedEpoch;
  private volatile long heardEpoch;

  public Promises(Site site) {
    this.site = site;
  }

  /** Call when the broker has the store's lock, as the master before it may have promised. */
  public synchronized void start() {
    promisedAt = System.nanoTime();
  }

  /** Answers a primary. A trial checks only the link. */
  public synchronized Request answer(Request promise) throws IOException {
    if (promise.flag("trial")) {
      return new Request("done", Map.of(), List.of());
    }
    SiteState state = site.recorder().state();
    if (state.role == Role.UNASSIGNED
        || !state.text(SiteState.GROUP).equals(promise.text("group"))) {
      throw new Refusal("it is not a site of this group yet");
    }
    long epoch = promise.number("epoch");
    learnOf(epoch);
    long newest = newestEpoch(state);
    boolean promises = state.role != Role.PRIMARY && newest <= epoch;
    if (promises) {
      promisedAt = System.nanoTime();
      promisedEpoch = epoch;
    }
    Map<String, String> fields =
        Map.of(
            SiteState.ROLE,
            state.role.word,
            SiteState.NEWEST_EPOCH,
            Long.toString(newest),
            "reason",
            "it is " + state.role.word + ", and knows of epoch " + newest);
    return new Request(promises ? "done" : "refused", fields, List.of());
  }

  /** Ends the promises to each earlier epoch's primary; or, on such a primary, its lease. */
  public synchronized void learnOf(long epoch) {
    heardEpoch = Math.max(heardEpoch, epoch);
  }

  /** For a site that leaves its group. */
  public synchronized void forgetEpochs() {
    heardEpoch = 0;
    promisedEpoch = 0;
  }

  /** The newest epoch that the broker has been told of since its start. */
  long heardEpoch() {
    return heardEpoch;
  }

  /** The epoch of the last promise since the broker's start, or 0. */
  public long promisedEpoch() {
    return promisedEpoch;
  }

  public long newestEpoch(SiteState state) {
    long stored =
        Math.max(state.number(SiteState.NEWEST_EPOCH), state.position(SiteState.POSITION).epoch);
    return Math.max(stored, heardEpoch);
  }

  public synchronized long millisSinceLast() {
    return TimeUnit.NANOSECONDS.toMillis(System.nanoTime() - promisedAt);
  }
}
