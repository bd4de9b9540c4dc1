package io.mqtwin.plugin.lease;

import io.mqtwin.plugin.format.Fields;
import io.mqtwin.plugin.format.Protocol.Outcome;
import io.mqtwin.plugin.format.Protocol.Promise;
import io.mqtwin.plugin.format.Protocol.PromiseAnswer;
import io.mqtwin.plugin.format.Protocol.TrialPromise;
import io.mqtwin.plugin.format.Refusal;
import io.mqtwin.plugin.format.Request;
import io.mqtwin.plugin.site.Role;
import io.mqtwin.plugin.site.Site;
import io.mqtwin.plugin.site.SiteState;
import java.io.IOException;
import java.util.concurrent.TimeUnit;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * The standby's side of promises. Each promise tells the primary that this site will not be
 * promoted for the length of one lease, and a promotion checks that the last one has run out.
 *
 * <p>A site that knows of a later epoch gives the old primary no more promises. Promises are not
 * stored, so a broker that starts behaves as if it had just given one. Nothing here waits for the
 * store.
 */
public final class Promises {
  private static final Logger LOG = LoggerFactory.getLogger(Promises.class);

  private final Site site;
  private long promisedNanos = System.nanoTime();
  private volatile long promisedEpoch;
  private volatile long heardEpoch;

  public Promises(Site site) {
    this.site = site;
  }

  /**
   * Counts this moment as a promise. Call when the broker has got the store's lock, because the
   * previous master on that store may have promised just before.
   */
  public synchronized void start() {
    promisedNanos = System.nanoTime();
  }

  /** Gives or refuses a promise to a primary. A trial request only tests the connection. */
  public synchronized Request answer(Request promise) throws IOException {
    if (promise.has(TrialPromise.TRIAL) && promise.get(TrialPromise.TRIAL)) {
      return new Fields().withVerb(Outcome.DONE);
    }
    SiteState state = site.recorder().state();
    if (state.role == Role.UNASSIGNED
        || !state.text(SiteState.GROUP).equals(promise.get(Promise.GROUP))) {
      throw new Refusal("it is not a site of this group yet");
    }
    long epoch = promise.get(Promise.EPOCH);
    learnOf(epoch);
    long newest = newestEpoch(state);
    boolean promises = state.role != Role.PRIMARY && newest <= epoch;
    if (promises) {
      promisedNanos = System.nanoTime();
      promisedEpoch = epoch;
    }
    LOG.debug(
        "mqtwin: {} the primary of epoch {} a promise; this site is {} and knows of epoch {}",
        promises ? "giving" : "refusing",
        epoch,
        state.role.word,
        newest);
    return Fields.reason("it is " + state.role.word + ", and knows of epoch " + newest)
        .put(PromiseAnswer.ROLE, state.role.word)
        .put(PromiseAnswer.NEWEST_EPOCH, newest)
        .withVerb(promises ? Outcome.DONE : Outcome.REFUSED);
  }

  /**
   * Records, in memory, that an epoch has begun. A standby then stops promising to the primaries of
   * earlier epochs, and such a primary loses its lease.
   */
  public synchronized void learnOf(long epoch) {
    heardEpoch = Math.max(heardEpoch, epoch);
  }

  /** Call when the site leaves its group, as its next group may start at a lower epoch. */
  public synchronized void forgetEpochs() {
    heardEpoch = 0;
    promisedEpoch = 0;
  }

  /** The newest epoch that the broker has been told of since its start. */
  public long heardEpoch() {
    return heardEpoch;
  }

  /** The epoch of the last promise since the broker's start, or 0. */
  public long promisedEpoch() {
    return promisedEpoch;
  }

  /** The newest epoch that the site knows of, from its stored state or from another site. */
  public long newestEpoch(SiteState state) {
    long stored =
        Math.max(state.number(SiteState.NEWEST_EPOCH), state.position(SiteState.POSITION).epoch);
    return Math.max(stored, heardEpoch);
  }

  /** The time since the last promise, or since the start if there has been none. */
  public synchronized long millisSinceLast() {
    return TimeUnit.NANOSECONDS.toMillis(System.nanoTime() - promisedNanos);
  }
}
