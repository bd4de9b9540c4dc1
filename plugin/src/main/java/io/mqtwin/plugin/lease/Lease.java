package io.mqtwin.plugin.lease;

import io.mqtwin.plugin.site.FailoverTerms;
import io.mqtwin.plugin.site.Site;
import java.io.IOException;
import java.util.Map;
import java.util.UUID;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * A primary's time-limited right to deliver messages and answer clients. The lease prevents split
 * brain: a failover from a primary that cannot be reached waits until the lease has run out.
 *
 * <p>Either of two sources renews the lease:
 *
 * <ul>
 *   <li>Kafka: capture reads this broker's {@link #clock}, appends a record to the Kafka log, finds
 *       no seal before that record, and passes the reading back.
 *   <li>Promises: every member has promised not to be promoted for the length of one lease.
 * </ul>
 *
 * <p>Invariants:
 *
 * <ul>
 *   <li>A renewal counts from this broker's monotonic clock before the request. So a late answer
 *       extends nothing, and the clocks of two machines are never compared.
 *   <li>No renewal is stored, so a broker that has just started has no valid lease.
 *   <li>Once the primary has heard of a later epoch, no renewal makes the lease valid.
 *   <li>Checking the lease takes no lock and never waits for the store, so a stuck disk cannot hide
 *       a lapse.
 * </ul>
 *
 * <p>The class errs towards not serving: without recent evidence that no other site was promoted,
 * the lease has lapsed. Only an operator can override that, with {@code mqtwin open --alone}.
 */
public final class Lease {
  private static final Logger LOG = LoggerFactory.getLogger(Lease.class);
  private static final long NEVER = -1;
  private static final long POLL_MILLIS = 5;

  /** In a group with no lease: how recent a renewal must be to open a primary after its start. */
  private static final long FRESH_MILLIS = 20_000;

  /** Marks the clock readings of this run of the broker. */
  private final String runPrefix = UUID.randomUUID() + "@";

  private final long originNanos = System.nanoTime();
  private final Site site;
  private final Promises promises;

  /**
   * The newest renewal through Kafka. This time, like all in this class, is a reading of {@link
   * #now}.
   */
  private final AtomicLong kafkaRenewalNanos = new AtomicLong(NEVER);

  /** When an operator suspended the lease, if no renewal has followed. */
  private final AtomicLong suspendedNanos = new AtomicLong(NEVER);

  /** By site, when the primary asked for the newest promise that the site gave. */
  private final Map<String, Long> promiseNanos = new ConcurrentHashMap<>();

  private volatile boolean ended;

  public Lease(Site site, Promises promises) {
    this.site = site;
    this.promises = promises;
  }

  /** Nanoseconds on this broker's monotonic clock. */
  public long now() {
    return System.nanoTime() - originNanos;
  }

  /** A reading of the clock, for capture to pass back to {@link #renewFromLog}. */
  public String clock() {
    return runPrefix + now();
  }

  /**
   * Renews the lease as of a {@link #clock} reading. Ignores one from before the broker's start.
   */
  public void renewFromLog(String reading) {
    if (reading != null && reading.startsWith(runPrefix)) {
      long readingNanos = Math.min(Long.parseLong(reading.substring(runPrefix.length())), now());
      kafkaRenewalNanos.accumulateAndGet(readingNanos, Math::max);
      if (LOG.isDebugEnabled()) {
        LOG.debug("mqtwin: the lease was renewed through Kafka {}", ageOf(readingNanos));
      }
    }
  }

  void recordPromise(String peer, long askedNanos) {
    promiseNanos.merge(peer, askedNanos, Math::max);
    if (LOG.isDebugEnabled()) {
      LOG.debug("mqtwin: site {} has promised; {}", peer, describeRenewals());
    }
  }

  /**
   * Lets the primary serve without renewals, because an operator states that no other site was
   * promoted. The suspension ends with the next renewal.
   */
  public void suspend() {
    suspendedNanos.set(now());
    LOG.debug("mqtwin: an operator has suspended the lease until its next renewal");
  }

  /**
   * Ends the lease after the site has disconnected its clients. Only a restart lets it serve again.
   */
  public void end() {
    ended = true;
  }

  /** True from {@link #suspend} until the next renewal. */
  public boolean isAlone() {
    long since = suspendedNanos.get();
    if (since != NEVER && renewedAt(terms()) >= since) {
      suspendedNanos.compareAndSet(since, NEVER);
    }
    return suspendedNanos.get() != NEVER;
  }

  /** True on a primary that has heard of a later epoch. */
  public boolean isSuperseded() {
    long epoch = terms().epoch;
    return epoch > 0 && promises.heardEpoch() > epoch;
  }

  /** True if the site must not serve, because another site may be the primary by now. */
  public boolean hasLapsed() {
    return ended || isSuperseded() || (terms().leaseApplies() && !isVouchedFor());
  }

  /** True if a recent renewal, or an operator, shows that no other site was promoted. */
  public boolean isVouchedFor() {
    FailoverTerms terms = terms();
    long millis = terms.leaseMillis > 0 ? terms.leaseMillis : FRESH_MILLIS;
    return !isSuperseded() && (isWithin(renewedAt(terms), millis) || isAlone());
  }

  /** True if every member has promised within the last {@code millis}. */
  boolean isPromisedWithin(long millis) {
    return isWithin(promisedByAllAt(terms()), millis);
  }

  /**
   * Blocks while the lease has lapsed. Throws once the site has closed, or the broker is stopping.
   */
  public void awaitValid() throws IOException {
    // Not logged in hasLapsed(): the thread that disconnects clients must not wait for a log file.
    if (LOG.isDebugEnabled() && hasLapsed()) {
      LOG.debug(
          "mqtwin: holding a request, as {}; {}",
          isSuperseded() ? "a later epoch has begun" : "the lease has lapsed",
          describeRenewals());
    }
    while (hasLapsed()) {
      if (ended || site.isStopping()) {
        throw site.closedToClients();
      }
      try {
        Thread.sleep(POLL_MILLIS);
      } catch (InterruptedException stopping) {
        Thread.currentThread().interrupt();
        throw site.closedToClients();
      }
    }
  }

  private long renewedAt(FailoverTerms terms) {
    return Math.max(kafkaRenewalNanos.get(), promisedByAllAt(terms));
  }

  /** The oldest of the members' newest promises, as promises renew only when all have given one. */
  private long promisedByAllAt(FailoverTerms terms) {
    if (terms.needed == null || terms.needed.isEmpty()) {
      return NEVER;
    }
    long oldest = Long.MAX_VALUE;
    for (String member : terms.needed) {
      oldest = Math.min(oldest, promiseNanos.getOrDefault(member, NEVER));
    }
    return oldest;
  }

  private boolean isWithin(long reading, long millis) {
    return reading != NEVER && now() - reading <= TimeUnit.MILLISECONDS.toNanos(millis);
  }

  private String describeRenewals() {
    return "last renewal through Kafka: "
        + ageOf(kafkaRenewalNanos.get())
        + ", through all members' promises: "
        + ageOf(promisedByAllAt(terms()));
  }

  private String ageOf(long readingNanos) {
    return readingNanos == NEVER
        ? "never"
        : TimeUnit.NANOSECONDS.toMillis(now() - readingNanos) + " ms ago";
  }

  private FailoverTerms terms() {
    return site.startedRecorder().terms();
  }
}
