package io.mqtwin.plugin.lease;

import io.mqtwin.plugin.site.FailoverTerms;
import io.mqtwin.plugin.site.Site;
import java.io.IOException;
import java.util.Map;
import java.util.UUID;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;

/**
 * A primary's right to deliver messages and to answer clients. Either of two sources renews it.
 *
 * <ul>
 *   <li>The log: capture takes a reading of this broker's clock, appends a record to Kafka, finds
 *       no seal before that record, and hands the reading back.
 *   <li>Promises: every member has promised not to be promoted for one lease.
 * </ul>
 *
 * <p>Both count from before the request, so a late answer extends nothing, and no two clocks are
 * compared. Nothing here takes a lock or waits for the store.
 */
public final class Lease {
  private static final long NEVER = -1;
  private static final long POLL_MILLIS = 5;

  /** With no lease: how recent a renewal must be to open a primary that has started closed. */
  private static final long FRESH_MILLIS = 20_000;

  private final String run = UUID.randomUUID() + "@";
  private final long origin = System.nanoTime();
  private final Site site;
  private final Promises promises;
  private final AtomicLong loggedAt = new AtomicLong(NEVER);
  private final AtomicLong aloneSince = new AtomicLong(NEVER);
  private final Map<String, Long> promisedAt = new ConcurrentHashMap<>();
  private volatile boolean ended;

  public Lease(Site site, Promises promises) {
    this.site = site;
    this.promises = promises;
  }

  public long now() {
    return System.nanoTime() - origin;
  }

  public String clock() {
    return run + now();
  }

  /** A reading from before the broker's last start is ignored. */
  public void renewFromLog(String reading) {
    if (reading != null && reading.startsWith(run)) {
      long at = Math.min(Long.parseLong(reading.substring(run.length())), now());
      loggedAt.accumulateAndGet(at, Math::max);
    }
  }

  void recordPromise(String peer, long askedAt) {
    promisedAt.merge(peer, askedAt, Math::max);
  }

  /** An operator's word that no other site was promoted. It counts until the next renewal. */
  public void suspend() {
    aloneSince.set(now());
  }

  /** The site's clients have been dropped. Only a restart lets it serve again. */
  public void end() {
    ended = true;
  }

  public boolean isAlone() {
    long since = aloneSince.get();
    if (since != NEVER && renewedAt(terms()) >= since) {
      aloneSince.compareAndSet(since, NEVER);
    }
    return aloneSince.get() != NEVER;
  }

  /** True on a primary that has heard of a later epoch. */
  public boolean isSuperseded() {
    long epoch = terms().epoch;
    return epoch > 0 && promises.heardEpoch() > epoch;
  }

  /** True if another site may be the primary by now. */
  public boolean hasLapsed() {
    return ended || isSuperseded() || (terms().leaseApplies() && !isVouchedFor());
  }

  /** True if there is recent evidence that no other site was promoted. */
  public boolean isVouchedFor() {
    FailoverTerms terms = terms();
    long millis = terms.leaseMillis > 0 ? terms.leaseMillis : FRESH_MILLIS;
    return !isSuperseded() && (isWithin(renewedAt(terms), millis) || isAlone());
  }

  /** True if every member has promised within that time. */
  boolean isPromisedWithin(long millis) {
    return isWithin(promisedByAllAt(terms()), millis);
  }

  /** Waits while the lease has lapsed, and refuses once the site has closed for that. */
  public void awaitValid() throws IOException {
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
    return Math.max(loggedAt.get(), promisedByAllAt(terms));
  }

  private long promisedByAllAt(FailoverTerms terms) {
    if (terms.needed == null || terms.needed.isEmpty()) {
      return NEVER;
    }
    long oldest = Long.MAX_VALUE;
    for (String member : terms.needed) {
      oldest = Math.min(oldest, promisedAt.getOrDefault(member, NEVER));
    }
    return oldest;
  }

  private boolean isWithin(long reading, long millis) {
    return reading != NEVER && now() - reading <= TimeUnit.MILLISECONDS.toNanos(millis);
  }

  private FailoverTerms terms() {
    return site.startedRecorder().terms();
  }
}
